"""A workspace that only the sandbox can reach, as in a pod. Only what has changed crosses the line.

The host keeps a copy of the sandbox's last listing. The methods block, on a thread beside the event loop.
"""

import asyncio
import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from importlib import resources
from typing import Any, TypeVar

from bashward.errors import SandboxError
from bashward.files.entries import TOP, Stamp, parents, split
from bashward.files.host_tree import HostTree
from bashward.files.transfer.helper import PIECE, Helper, Refused, batches
from bashward.files.transfer.sending import for_printf
from bashward.files.tree import Action, Tree, branches
from bashward.sandbox import Sandbox

_T = TypeVar("_T")

_KINDS = dict(zip(b"-dlpscb", (0o10, 0o04, 0o12, 0o01, 0o14, 0o02, 0o06), strict=True))
_SMALL = 48 << 10
_WORTH_HASHING = 256 << 10
_YOUNG = 25_000_000
_MOST_CLOSED = 500
_NOT_FILES = ("proc", "sys", "dev")


class SandboxTree(Tree):
    def __init__(self, sandbox: Sandbox, loop: asyncio.AbstractEventLoop) -> None:
        self._sandbox, self._loop = sandbox, loop
        self._top = os.fsencode(sandbox.workspace)
        self._folders: dict[str, dict[str, Stamp]] = {}
        self._locked: set[str] = set()
        self._closed: set[str] = set()
        self._hints: dict[str, bool] | None = None
        self._looked_again = False
        """In the middle of a scan, which may have passed the paths that this found changed."""
        self._young: list[str] = []
        self._now = 0
        self._listing = b""
        """The file in the sandbox that our copy is of."""
        self._digests: dict[str, str] = {}
        self._helper: Helper | None = None
        self._held = contextlib.AsyncExitStack()

    def hints(self, thorough: bool) -> dict[str, bool] | None:
        self._survey()
        # Every path was just looked at, so these hints miss nothing.
        if self._hints == {}:
            self.rest()
        return None if self._hints is None else dict(self._hints)

    def seen(self) -> None:
        self._hints, self._looked_again = None if self._looked_again else {}, False

    def now(self) -> int:
        return self._now

    def list(self, folder: str) -> tuple[list[str], list[Stamp]] | None:
        if folder in self._closed:
            self._closed.remove(folder)
            self._looked_again = True
            self._survey()
        if folder in self._locked or (self._top == b"/" and folder in _NOT_FILES):
            return None
        found = {name: stamp for name, stamp in self._folders.get(folder, {}).items() if name != TOP}
        return [*found], [*found.values()]

    def stat(self, path: str) -> Stamp | None:
        folder, name = split(path)
        return self._folders.get(folder, {}).get(name)

    def leave_out(self, folder: str) -> None:
        # Beyond that many, they would not fit among find's arguments.
        if len(self._closed) < _MOST_CLOSED:
            self._closed.add(folder)

    def targets(self, links: Iterable[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        for batch in batches(links):
            texts = self._ask("read_targets", *map(_remote, batch)).split(b"\0")
            found |= {path: os.fsdecode(text) for path, text in zip(batch, texts, strict=False) if text}
        return found

    def digests(self, files: Mapping[str, Stamp]) -> dict[str, str]:
        self._digests = {}
        if sum(stamp[1] for stamp in files.values()) >= _WORTH_HASHING:
            for batch in batches(files):
                for line in self._ask("digests", *map(_remote, batch)).split(b"\0")[:-1]:
                    with contextlib.suppress(ValueError):
                        if (path := os.fsdecode(line[68:])) in files:
                            self._digests[path] = bytes.fromhex(line[:64].decode()).hex()
        return dict(self._digests)

    def read(self, files: Mapping[str, Stamp]) -> Iterator[tuple[str, bytes | None]]:
        left = dict(files)
        if self._digests and self._sandbox.traits.files == "copied":
            # The host has the files that the sandbox began with.
            with contextlib.closing(HostTree(self._sandbox.spec.workspace)) as host:
                for path, data in host.read({path: files[path] for path in self._digests if path in files}):
                    if data is not None and hashlib.sha256(data).hexdigest() == self._digests[path]:
                        del left[path]
                        yield path, data
        for batch in batches(left, lambda path: files[path][1]):
            yield from self._read_together({path: files[path] for path in batch})

    def stream(self, path: str) -> Iterator[bytes]:
        offset, piece = 0, None
        while piece is None or len(piece) == PIECE:
            try:
                piece = self._ask("read_part", _remote(path), b"%d" % offset, b"%d" % PIECE)
            except Refused as error:
                raise OSError(errno.EACCES, str(error).rpartition(": ")[2]) from None
            offset += len(piece)
            yield piece

    def small_file(self, path: str) -> bytes:
        with contextlib.suppress(PermissionError):
            if self.stat(path) or (path.startswith(".git/") and self.stat(".git")):
                return next(self.stream(path))
        return b""

    def repository(self, path: str) -> dict[str, str]:
        fields = self._ask("repository", _remote(path)).decode(errors="replace").split("\0")
        found = {name: text.strip() for name, text in zip(fields[::2], fields[1::2], strict=False)}
        packed = branches(found.pop("packed-refs", "").encode())
        return packed | {name: text[:300] for name, text in found.items() if not name.endswith(".sample")}

    def apply(self, actions: Iterable[Action]) -> dict[str, str]:
        failed: dict[str, str] = {}
        waiting: list[bytes] = []

        def send() -> None:
            fields = self._ask("act", *waiting).split(b"\0") if waiting else []
            waiting.clear()
            for path, why in zip(fields[::2], fields[1::2], strict=False):
                fail(os.fsdecode(path[2:]), why.decode(errors="replace"))

        def fail(path: str, why: str) -> None:
            if why.endswith(os.strerror(errno.ENOSPC)):
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            failed.setdefault(path, why or "it has changed meanwhile")

        try:
            for action in actions:
                path, kind, content = _remote(action.path), action.kind.encode(), b"".join(action.content)
                mode = b"%05o" % stat.S_IMODE(action.stamp[0]) if action.stamp and kind != b"link" else b""
                other = os.fsencode(action.other) if kind == b"link" else _remote(action.other)
                if len(content) > _SMALL:
                    waiting += [b"begin", path, b"", b""]
                    send()
                    try:
                        for at in range(0, len(content), PIECE):
                            piece = content[at : at + PIECE]
                            self._ask("add_part", path, b"%d" % len(piece), payload=piece)
                    except Refused as error:
                        fail(action.path, str(error).rpartition(": ")[2])
                    waiting += [b"end", path, mode, b"%d" % len(content)]
                else:
                    waiting += [kind, path, mode, for_printf(content) if kind == b"file" else other]
                if len(waiting) >= 400:
                    send()
            send()
        finally:
            self.rest()
        return failed

    def rest(self) -> None:
        if self._helper:
            self._helper = None
            self._wait(self._held.aclose())

    def _read_together(self, files: Mapping[str, Stamp]) -> Iterator[tuple[str, bytes | None]]:
        size = sum(stamp[1] for stamp in files.values())
        expected = b"".join(b"%d %d.%09d0\0" % (each[1], *divmod(each[2], 10**9)) for each in files.values())
        answer = b""
        if size <= PIECE:
            with contextlib.suppress(Refused):
                answer = self._ask("read_many", *map(_remote, files))
        at = 0
        for path, stamp in files.items():
            if answer[size:] == expected:
                yield path, answer[at : (at := at + stamp[1])]
                continue
            # It is large, or one of them has changed since it was listed, or cannot be read.
            data = bytearray()
            try:
                for piece in self.stream(path):
                    data += piece
                    if len(data) >= stamp[1]:
                        break
            except PermissionError:
                yield path, None
            else:
                yield path, bytes(data[: stamp[1]])

    def _survey(self) -> None:
        old, self._listing = self._listing, b""
        new = os.fsencode(f"{self._sandbox.scratch}/.bashward-listing-{os.urandom(4).hex()}")
        self._closed = {path for path in self._closed if self.stat(path)}
        closed = {*self._closed, *(_NOT_FILES if self._top == b"/" else ())}
        try:
            now, kind, listing = self._ask("survey", old, new, *map(_remote, closed)).split(b"\n", 2)
            self._now, records = int(now), listing.split(b"\0")[:-1]
            if kind == b"all":
                self._folders, self._locked, self._hints = {}, set(), None
                gone, came = [], records
            else:
                gone = [record for record in records if not record.startswith(b"\t")]
                came = [record[1:] for record in records if record.startswith(b"\t")]
            changed, self._young = self._young, []
            changed += [self._take(record, present=False) for record in gone]
            changed += [self._take(record, present=True) for record in came]
        except (ValueError, LookupError):
            raise SandboxError("the sandbox's list of files is malformed") from None
        self._listing = new
        if self._hints is not None:
            self._hints |= {path: False for path in changed if self._closed.isdisjoint(parents(path))}

    def _take(self, record: bytes, present: bool) -> str:
        if record.startswith(b"! "):
            (self._locked.add if present else self._locked.discard)(path := os.fsdecode(record[4:]))
            return path
        mode, size, mtime, ctime, *numbers, remote = record.split(b" ", 8)
        path = os.fsdecode(remote[2:]) or TOP
        if path != TOP and not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise ValueError
        folder, name = split(path)
        if not present:
            self._folders.get(folder, {}).pop(name, None)
            return path
        inode, links, uid, gid = map(int, numbers)
        stamp = _mode(mode), abs(int(size)), _time(mtime), _time(ctime), inode, links, uid, gid
        self._folders.setdefault(folder, {})[name] = stamp
        if stamp[3] > self._now - (_YOUNG if stamp[3] % 10**9 else 3 * 10**9):
            self._young.append(path)
        return path

    def _ask(self, action: str, *arguments: bytes, payload: bytes = b"") -> bytes:
        if self._helper is None:
            functions = resources.files(__package__).joinpath("sandbox_tree.bash").read_text()
            self._helper = self._wait(
                self._held.enter_async_context(Helper.running(self._sandbox, functions))
            )
        try:
            return self._wait(self._helper.ask(action, self._top, *arguments, payload=payload))
        except Refused:
            raise
        except BaseException:
            self.rest()
            raise

    def _wait(self, work: Coroutine[Any, Any, _T]) -> _T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()


def _remote(path: str) -> bytes:
    return b"./" + os.fsencode(path)


def _time(text: bytes) -> int:
    seconds, _, fraction = text.partition(b".")
    return int(seconds) * 10**9 + int(fraction[:9].ljust(9, b"0"))


def _mode(text: bytes) -> int:
    """From the spelling of `ls -l`."""
    mode = _KINDS[text[0]] << 12
    for at, letter in enumerate(text[1:10]):
        mode |= (letter not in b"-ST") << 8 - at
        mode |= (letter in b"sStT") << 11 - at // 3
    return mode
