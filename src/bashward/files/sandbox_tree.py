"""A workspace that only the sandbox can reach, as in a pod. Only changes are sent to the host.

The host keeps a copy of the sandbox's last listing. The methods block, on a thread beside the event loop.
"""

import asyncio
import concurrent.futures
import contextlib
import errno
import hashlib
import itertools
import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Coroutine, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from bashward.errors import SandboxError
from bashward.files.entries import TOP, Stamp, is_young, join, parents, split
from bashward.files.helper import Helper, Refused, batches
from bashward.files.host_tree import HostTree
from bashward.files.tree import PIECE, STAGING, ZEROS, Action, Pulse, Tree
from bashward.sandbox import Sandbox

_T = TypeVar("_T")

_KINDS = dict(zip(b"-dlpscb", (0o10, 0o04, 0o12, 0o01, 0o14, 0o02, 0o06), strict=True))
_SMALL = 48 << 10
"""Up to this size, bash writes a file sooner than it starts a program to do so."""
_PULSE_SECONDS = 0.1
_MALFORMED = "the sandbox's list of files is malformed"
_WORTH_HASHING = 256 << 10
_DONE = b"done"
_MOST_CLOSED = 500
_NOT_FILES = ("proc", "sys", "dev")


class SandboxTree(Tree):
    def __init__(
        self,
        sandbox: Sandbox,
        loop: asyncio.AbstractEventLoop,
        *,
        strict: bool = False,
        pulse: Pulse = lambda: None,
    ) -> None:
        """In a `strict` tree nothing is unlocked. `pulse` is called while we wait for the sandbox."""
        self._sandbox, self._loop, self._strict, self._pulse = sandbox, loop, strict, pulse
        self._top = os.fsencode(sandbox.workspace)
        self._folders: dict[str, dict[str, Stamp]] = {}
        self._locked: set[str] = set()
        self._closed: set[str] = set()
        self._hints: dict[str, bool] | None = None
        self._looked_again = False
        """Whether the sandbox was listed again during a scan, which may so have missed those changes."""
        self._young: list[str] = []
        self._now = 0
        self._listing = b""
        """The file in the sandbox that holds the last listing."""
        self._digests: dict[str, str] = {}
        self._helper: Helper | None = None
        self.git_path: str | None = None
        """The PATH on which commands find git, if that is not the sandbox's own."""

    def focus(self, path: str) -> tuple[str, Stamp]:
        """Make the top what an absolute path leads to, or its folder. Returns the real path and its stamp."""
        real, stamp = _parse(self._request("record_of", os.fsencode(path)).removesuffix(b"\0"))
        self._top = real if stat.S_ISDIR(stamp[0]) else posixpath.dirname(real)
        if self._top != real:
            self._folders[""] = {os.fsdecode(posixpath.basename(real)): stamp}
        return os.fsdecode(real), stamp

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
        if not self._folders:
            self._survey(is_last=True)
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

    def read(self, files: Mapping[str, Stamp], slack: int = 0) -> Iterator[tuple[str, bytes | None]]:
        left = dict(files)
        if self._digests and self._sandbox.traits.files == "copied" and not self._strict:
            # The host has the files that the sandbox began with.
            with contextlib.closing(HostTree(self._sandbox.spec.workspace)) as host:
                for path, data in host.read({path: files[path] for path in self._digests if path in files}):
                    if data is not None and hashlib.sha256(data).hexdigest() == self._digests[path]:
                        del left[path]
                        yield path, data
        for batch in batches(left, lambda path: files[path][1]):
            yield from self._read_together({path: files[path] for path in batch}, slack)

    def stream(self, path: str) -> Iterator[bytes]:
        """The path may also be absolute."""
        top, offset, piece = b"/" if path.startswith("/") else self._top, 0, None
        while piece is None or len(piece) == PIECE:
            try:
                piece = self._request(
                    "read_part", top, _remote(path.lstrip("/")), b"%d" % offset, b"%d" % PIECE
                )
            except Refused as error:
                raise PermissionError(errno.EACCES, error.reason) from None
            offset += len(piece)
            yield piece

    def ask_git(self, verb: str, top: str) -> bytes:
        """Run one of the script's git verbs on the repository in the folder `top`."""
        return self._request(verb, *self._git_arguments(top))

    def stream_git(self, verb: str, top: str, *arguments: str) -> Iterator[bytes]:
        """As `ask_git`, for an answer of any size."""
        self._request("begin_long", verb.encode(), *self._git_arguments(top, *arguments))
        held = b""
        while piece := self._request("next_piece", b"%d" % PIECE):
            held += piece
            yield held[: -len(_DONE)]
            held = held[-len(_DONE) :]
        if held != _DONE:
            raise SandboxError("git failed in the sandbox")

    def _git_arguments(self, top: str, *arguments: str) -> Iterable[bytes]:
        path = self.git_path or self._sandbox.environment().get("PATH", os.defpath)
        return self._top, _remote(top), *map(os.fsencode, (path, *arguments))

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
                path, kind = _remote(action.path), action.kind.encode()
                mode = b"%05o" % stat.S_IMODE(action.stamp[0]) if action.stamp and kind != b"link" else b""
                other = os.fsencode(action.other) if kind == b"link" else _remote(action.other)
                if isinstance(content := _small_or_pieces(action.content), bytes):
                    waiting += [kind, path, mode, content if kind == b"file" else other]
                else:
                    waiting += [b"begin", path, b"", b""]
                    send()
                    size = -1
                    try:
                        size = self._write_large(self._top, join(split(action.path)[0], STAGING), content)
                    except Refused as error:
                        fail(action.path, error.reason)
                    waiting += [b"end", path, mode, b"%d" % size]
                if len(waiting) >= 400:
                    send()
            send()
        finally:
            self.rest()
        return failed

    def add(self, folder: str, actions: Iterable[Action]) -> None:
        """Make folders, files and links in any absolute `folder`. Nothing there changes until all have come.

        It is far quicker than `apply`. Set-id bits and times are not kept, and any failure raises.
        """
        stage = posixpath.join(folder, f".bashward-{os.urandom(6).hex()}")
        by_mode: dict[int, list[bytes]] = defaultdict(list)
        waiting: list[bytes] = []
        waiting_verb, waiting_size = "", 0

        def queue(verb: str, *arguments: bytes) -> None:
            """Requests with the same verb go together."""
            nonlocal waiting_verb, waiting_size
            if waiting and (verb != waiting_verb or len(waiting) >= 1000 or waiting_size > PIECE // 2):
                self._request(waiting_verb, *waiting)
                waiting.clear()
                waiting_size = 0
            waiting.extend(arguments)
            waiting_verb, waiting_size = verb, waiting_size + sum(map(len, arguments))

        try:
            self._start_helper(stage)
            self._request("begin_stage", os.fsencode(folder))
            for action in actions:
                assert action.stamp
                path, mode = _remote(action.path), action.stamp[0] & 0o777
                if action.kind == "link":
                    queue("make_links", path, os.fsencode(action.other))
                    continue
                if action.kind == "folder":
                    mode |= 0o700  # or it could not be moved
                    queue("make_folders", path)
                elif isinstance(content := _small_or_pieces(action.content), bytes):
                    queue("write_files", path, content)
                else:
                    queue("")
                    self._write_large(os.fsencode(stage), action.path, content)
                by_mode[mode].append(path)
            queue("")
            for mode, paths in by_mode.items():
                for some in batches(paths):
                    self._request("set_mode", b"%o" % mode, *some)
            self._request("commit_stage", os.fsencode(folder))
        finally:
            self.rest()

    def rest(self) -> None:
        if helper := self._helper:
            self._helper = None
            asyncio.run_coroutine_threadsafe(helper.close(), self._loop).result()

    def _write_large(self, top: bytes, path: str, pieces: Iterable[bytes]) -> int:
        """Returns the file's size. Pieces of zeros are not sent."""
        size = written = 0

        def write(part: bytes) -> int:
            self._request("write_part", top, _remote(path), b"%d" % size, b"%d" % len(part), payload=part)
            return size + len(part)

        for piece in pieces:
            for at in range(0, len(piece), PIECE):
                if (part := piece[at : at + PIECE]) != ZEROS:
                    written = write(part)
                size += len(part)
        if written != size:
            write(b"")
        return size

    def _read_together(self, files: Mapping[str, Stamp], slack: int) -> Iterator[tuple[str, bytes | None]]:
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
                    if len(data) >= stamp[1] + slack:
                        break
            except PermissionError:
                yield path, None
            else:
                yield path, bytes(data[: stamp[1] + slack])

    def _survey(self, *, is_last: bool = False) -> None:
        """After the last survey of a tree, no listing is left in the sandbox to compare with."""
        old, self._listing = self._listing, b""
        new = (
            b""
            if is_last
            else os.fsencode(f"{self._sandbox.scratch}/.bashward-listing-{os.urandom(4).hex()}")
        )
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
        except ValueError:
            raise SandboxError(_MALFORMED) from None
        self._listing = new
        if self._hints is not None:
            self._hints |= {path: False for path in changed if self._closed.isdisjoint(parents(path))}

    def _take(self, record: bytes, present: bool) -> str:
        if record.startswith(b"! "):
            (self._locked.add if present else self._locked.discard)(path := os.fsdecode(record[4:]))
            return path
        remote, stamp = _parse(record)
        path = os.fsdecode(remote[2:]) or TOP
        if path != TOP and not {"", ".", ".."}.isdisjoint(path.split("/")):
            raise SandboxError(_MALFORMED)
        folder, name = split(path)
        if not present:
            self._folders.get(folder, {}).pop(name, None)
            return path
        self._folders.setdefault(folder, {})[name] = stamp
        if is_young(stamp[3], self._now):
            self._young.append(path)
        return path

    def _ask(self, verb: str, *arguments: bytes) -> bytes:
        return self._request(verb, self._top, *arguments)

    def _request(self, verb: str, *arguments: bytes, payload: bytes = b"") -> bytes:
        helper = self._helper or self._start_helper()
        try:
            return self._wait(helper.ask(verb, *arguments, payload=payload))
        except Refused:
            raise
        except BaseException:
            self.rest()
            raise

    def _start_helper(self, stage: str = "") -> Helper:
        self._helper = self._wait(Helper(self._sandbox, may_unlock=not self._strict, stage=stage).start())
        return self._helper

    def _wait(self, work: Coroutine[Any, Any, _T]) -> _T:
        # Work falls back to the loop's own thread once Python has begun to exit, and would wait for itself.
        if asyncio._get_running_loop() is self._loop:
            work.close()
            raise SandboxError("files cannot be copied, since no thread can be started")
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            while concurrent.futures.wait([future], _PULSE_SECONDS).not_done:
                self._pulse()
        except BaseException:
            if future.cancel():
                raise
        return future.result()


def _parse(record: bytes) -> tuple[bytes, Stamp]:
    try:
        mode, size, mtime, ctime, *numbers, path = record.split(b" ", 8)
        inode, links, uid, gid = map(int, numbers)
        return path, (_mode(mode), abs(int(size)), _time(mtime), _time(ctime), inode, links, uid, gid)
    except (ValueError, LookupError):
        raise SandboxError(_MALFORMED) from None


def _small_or_pieces(content: Iterable[bytes]) -> bytes | Iterator[bytes]:
    """A small file whole, spelled for bash's `printf %b`."""
    pieces, start = iter(content), b""
    for piece in pieces:
        if len(start := start + piece) > _SMALL:
            return itertools.chain([start], pieces)
    # A variable cannot hold NUL, and bash marks its own quoting with the other two.
    start = start.replace(b"\\", b"\\\\").replace(b"\0", rb"\x00")
    return start.replace(b"\x01", rb"\x01").replace(b"\x7f", rb"\x7f")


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
