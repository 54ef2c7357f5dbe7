"""From the sandbox to the host. The host walks the tree, and asks only for what it may write."""

import contextlib
import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bashward.config import format_size
from bashward.errors import SandboxError
from bashward.files.transfer.destination import Destination
from bashward.files.transfer.helper import MAX_PATH, PIECE, Helper, Refused, batches, off_loop
from bashward.files.transfer.rules import Rules, failure, resolve
from bashward.sandbox.protocol import Sandbox, SandboxSpec

MAX_ENTRIES = 1_000_000
_MALFORMED = "the sandbox's answer is malformed"


@dataclass(frozen=True, slots=True)
class _Entry:
    remote: bytes
    path: Path
    facts: bytes
    mode: int
    size: int

    @classmethod
    def parse(cls, remote: bytes, path: Path, facts: bytes) -> "_Entry":
        try:
            mode, size, _ = facts.split(b" ", 2)
            return cls(remote, path, facts, int(mode, 16) & 0o177777, abs(int(size)))
        except ValueError:
            raise SandboxError(_MALFORMED) from None


async def download(sandbox: Sandbox, source: str, target: Path) -> dict[str, str]:
    """Copy a file or folder from `source`, which is absolute or relative to the workspace, to the host.

    Writes nothing outside `target`, makes no link that leads out of it, and leaves alone hidden files, our
    own, and what `protect_git` covers. Takes `limits.disk` bytes at most. Raises SandboxError.
    """
    try:
        if not source or "\0" in source:
            raise SandboxError("the source is empty or holds a NUL")
        async with Helper.running(sandbox) as helper:
            answer = await helper.ask("locate", os.fsencode(posixpath.join(sandbox.workspace, source)))
            remote, _, facts = answer.removesuffix(b"\0").partition(b"\0")
            top = _Entry.parse(remote, await off_loop(resolve, target, sandbox.spec.workspace), facts)
            fetch = await off_loop(_Fetch, helper, sandbox.spec, top)
            await fetch.run()
    except (SandboxError, OSError, ValueError) as error:
        raise failure(f"cannot download {source!r} to {str(target)!r}", error) from None
    return fetch.left_out


class _Fetch:
    def __init__(self, helper: Helper, spec: SandboxSpec, top: _Entry) -> None:
        self.left_out: dict[str, str] = {}
        self._helper, self._top, self._rules = helper, top, Rules(spec)
        self._limit = spec.config.limits.disk
        self._bytes = self._entries = 0
        self._links: list[_Entry] = []
        is_folder = stat.S_ISDIR(top.mode)
        for parent in top.path.parents:
            self._rules.notice_folder(parent, [top.path.relative_to(parent).parts[0]])
        if reason := self._against(top):
            raise SandboxError(reason)
        if not is_folder and top.path.is_dir():
            raise SandboxError("the target is a folder; name the file to write")
        self._destination = Destination(
            top.path if is_folder else top.path.parent, spec.workspace, self._rules
        )

    async def run(self) -> None:
        if not stat.S_ISDIR(self._top.mode):
            await self._fetch_alone(self._top)
            return
        pending = [self._top]
        while pending:
            # Few folders at once, so that an answer stays small however full they are.
            folders, pending = pending[-32:], pending[:-32]
            listing = await self._helper.ask("list_folders", *(folder.remote for folder in folders))
            entries = await off_loop(self._admit, folders, listing)
            pending += [entry for entry in entries if stat.S_ISDIR(entry.mode)]
            self._links += [entry for entry in entries if stat.S_ISLNK(entry.mode)]
            files = [entry for entry in entries if stat.S_ISREG(entry.mode)]
            for batch in batches(files, lambda entry: entry.size):
                await self._fetch_together(batch)
        await self._fetch_links()

    def _against(self, entry: _Entry) -> str | None:
        if stat.S_IFMT(entry.mode) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            return "it is a socket, a pipe or a device"
        if len(entry.remote) > MAX_PATH:
            return f"its path is longer than {MAX_PATH} bytes"
        return self._rules.against_writing(entry.path, folder=stat.S_ISDIR(entry.mode))

    def _leave_out(self, path: Path, reason: str) -> None:
        if path == self._top.path:
            raise SandboxError(reason)
        self.left_out[str(path.relative_to(self._top.path))] = reason

    @contextlib.contextmanager
    def _or_leave_out(self, entry: _Entry) -> Iterator[None]:
        """Trouble with one entry costs that entry. A full disk, or a lost sandbox, ends the download."""
        try:
            yield
        except Refused as error:
            self._leave_out(entry.path, str(error).rpartition(": ")[2])
        except (PermissionError, IsADirectoryError, NotADirectoryError, FileNotFoundError) as error:
            self._leave_out(entry.path, str(error.strerror))

    def _admit(self, folders: list[_Entry], listing: bytes) -> list[_Entry]:
        """The listed entries that may be written. Those that are folders are made."""
        asked = {folder.remote: folder for folder in folders}
        listed: dict[Path, list[_Entry]] = defaultdict(list)
        fields = listing.split(b"\0")[:-1]
        self._entries += len(fields) // 2
        if self._entries > MAX_ENTRIES:
            raise SandboxError(f"it has more than {MAX_ENTRIES:,} entries")
        for facts, remote in zip(fields[::2], fields[1::2], strict=False):
            parent, name = posixpath.split(remote)
            if facts == b"!" and remote in asked:
                self._leave_out(asked[remote].path, "Permission denied")
            elif parent in asked and name not in (b"", b".", b".."):
                folder = asked[parent].path
                listed[folder].append(_Entry.parse(remote, folder / os.fsdecode(name), facts))
            else:
                raise SandboxError(_MALFORMED)
        admitted = []
        for folder, entries in listed.items():
            self._rules.notice_folder(folder, [entry.path.name for entry in entries])
            for entry in entries:
                if reason := self._against(entry):
                    self._leave_out(entry.path, reason)
                    continue
                with self._or_leave_out(entry):
                    if stat.S_ISDIR(entry.mode):
                        self._destination.make_folder(entry.path, entry.mode)
                    admitted.append(entry)
        return admitted

    def _check_room(self, size: int) -> None:
        if 0 < self._limit < self._bytes + size:
            raise SandboxError(f"it is larger than limits.disk ({format_size(self._limit)})")

    async def _fetch_together(self, files: list[_Entry]) -> None:
        size = sum(entry.size for entry in files)
        self._check_room(size)
        if size <= PIECE:
            with contextlib.suppress(Refused):
                answer = await self._helper.ask("read_files", *(entry.remote for entry in files))
                if answer[size:] == b"".join(entry.facts + b"\0" for entry in files):
                    self._bytes += size
                    await off_loop(self._write_together, files, memoryview(answer))
                    return
        # One of them is large, or has changed since it was listed, or cannot be read.
        for entry in files:
            await self._fetch_alone(entry)

    def _write_together(self, files: list[_Entry], contents: memoryview) -> None:
        for entry in files:
            content, contents = contents[: entry.size], contents[entry.size :]
            with self._or_leave_out(entry):
                self._destination.write(entry.path, entry.mode, content)

    async def _fetch_alone(self, entry: _Entry) -> None:
        self._check_room(entry.size)
        with self._or_leave_out(entry), contextlib.ExitStack() as stack:
            await self._helper.ask("open_file", entry.remote)
            file = await off_loop(
                lambda: stack.enter_context(self._destination.writing(entry.path, entry.mode))
            )
            piece = None
            while piece is None or len(piece) == PIECE:
                piece = await self._helper.ask("read_piece", b"%d" % PIECE)
                self._check_room(len(piece))
                self._bytes += len(piece)
                await off_loop(file.write, piece)
            await off_loop(stack.close)

    async def _fetch_links(self) -> None:
        try:
            for batch in batches(self._links):
                answer = await self._helper.ask("read_links", *(entry.remote for entry in batch))
                if len(texts := answer.split(b"\0")[:-1]) != len(batch):
                    raise SandboxError(_MALFORMED)
                await off_loop(self._make_links, batch, texts)
        finally:
            for path, reason in (await off_loop(self._destination.remove_stray_links)).items():
                self._leave_out(path, reason)

    def _make_links(self, links: list[_Entry], texts: list[bytes]) -> None:
        for entry, text in zip(links, texts, strict=True):
            # `ln -s "$PWD/a" b` means the same file in the copy.
            if (text + b"/").startswith(self._top.remote + b"/"):
                text = posixpath.relpath(text, posixpath.dirname(entry.remote))
            with self._or_leave_out(entry):
                self._destination.make_link(entry.path, os.fsdecode(text))
