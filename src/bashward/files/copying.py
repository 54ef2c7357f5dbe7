"""The one copier: from any tree, to the actions that make the same files in another."""

import asyncio
import errno
import hashlib
import itertools
import os
import stat
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple, TypeVar, cast

from bashward.config import format_size
from bashward.errors import SandboxError
from bashward.files.entries import Stamp, join
from bashward.files.tree import PIECE, ZEROS, Action, Pulse, Tree
from bashward.host.cancelling import shielded, to_the_end
from bashward.host.threads import on_thread

_T = TypeVar("_T")

MAX_ENTRIES = 1_000_000
MODE_BITS = 0o775
"""What a copy into the user's folders keeps of a mode: no set-id bits, and no writing by all."""

_CHANGED = "it changed while it was being copied"
_READ_WHOLE = PIECE // 2
_HASHED_WHOLE = 1 << 30
"""A larger file is hashed without its pieces of zeros, since it may be a terabyte of holes."""


class Version(NamedTuple):
    """What a path holds. A copy of it has the same version, wherever that lies."""

    mode: int
    ref: str
    """A file's digest, or a link's target."""

    @classmethod
    def of(cls, stamp: Stamp, ref: str = "") -> "Version":
        kind = stat.S_IFMT(stamp[0])
        implied = {stat.S_IFDIR: 0o700, stat.S_IFLNK: MODE_BITS}.get(kind, 0)
        return cls(kind | stamp[0] & MODE_BITS | implied, ref)


class Copier:
    """Every method blocks. Trouble with one path costs that path, and `left_out` says why."""

    def __init__(
        self,
        source: Tree,
        pulse: Pulse,
        relink: Callable[[str, str], str] = lambda path, text: text,
        rewrite: Callable[[bytes], bytes] = lambda data: data,
    ) -> None:
        """`relink` is given each link's path and target, and says what the copy's target is to be.

        `rewrite` does the same for the content of each small file.
        """
        self.stamps: dict[str, Stamp] = {}
        """What there is to copy, each folder before its entries."""
        self.left_out: dict[str, str] = {}
        self.copied: dict[str, Version] = {}
        self._source, self._pulse, self._relink, self._rewrite = source, pulse, relink, rewrite
        self._limit = self._bytes = 0

    def walk(
        self,
        refuse: Callable[[str, Stamp], str | None],
        on_folder: Callable[[str, list[str]], None] = lambda folder, names: None,
    ) -> None:
        """Fill `stamps`. `refuse` gives None to take a path, or else a reason, which may be empty."""
        waiting = [""]
        while waiting:
            self._pulse()
            if (listing := self._source.list(folder := waiting.pop())) is None:
                self._leave_out(folder, "Permission denied")
                continue
            on_folder(folder, listing[0])
            for name, stamp in sorted(zip(*listing, strict=True)):
                if (reason := refuse(path := join(folder, name), stamp)) is None:
                    self.stamps[path] = stamp
                    if stat.S_ISDIR(stamp[0]):
                        waiting.append(path)
                elif reason:
                    self.left_out[path] = reason

    def limit_to(self, size: int) -> None:
        """Raise SandboxError, now or while copying, if there are more bytes than that. 0 is no limit."""
        self._limit = size
        if len(self.stamps) > MAX_ENTRIES:
            raise SandboxError(f"it has more than {MAX_ENTRIES:,} entries")
        self._check_room(sum(self.stamps[path][1] for path in self._of_kind(self.stamps, stat.S_IFREG)))

    def versions(self, paths: Collection[str]) -> dict[str, Version]:
        """The version of each of these paths that can be read. They must be in `stamps`."""
        files = {path: self.stamps[path] for path in self._of_kind(paths, stat.S_IFREG)}
        refs = self._source.digests({path: each for path, each in files.items() if each[1] <= _HASHED_WHOLE})
        found: dict[str, Version] = {}
        for path, pieces in self._contents([path for path in files if path not in refs]):
            for _ in self._hashing(path, pieces, found):
                self._pulse()
        refs |= self._targets(paths)
        others = (path for path in paths if path not in files and not stat.S_ISLNK(self.stamps[path][0]))
        refs |= dict.fromkeys(others, "")
        return found | {path: Version.of(self.stamps[path], ref) for path, ref in refs.items()}

    def actions(self, paths: Collection[str], *, exact: bool = False) -> Iterator[Action]:
        """The actions that copy these paths. Files come oldest first, so that `make` sees the same order.

        An `exact` copy is for a tree that keeps times. It keeps hard links too, and folders' modes come last.
        """
        stamps = self.stamps
        folders, files = self._of_kind(paths, stat.S_IFDIR), self._of_kind(paths, stat.S_IFREG)
        for path in (*folders, *self._of_kind(paths, stat.S_IFIFO)):
            self.copied[path] = Version.of(stamps[path])
            yield Action("folder" if stat.S_ISDIR(stamps[path][0]) else "pipe", path, stamps[path])
        first_names: dict[tuple[int, int, int], str] = {}
        further_names: dict[str, str] = {}
        for path in files if exact else ():
            _, size, mtime, _, inode, links = stamps[path][:6]
            if links > 1 and (first := first_names.setdefault((inode, size, mtime), path)) != path:
                further_names[path] = first
        if not exact:
            files.sort(key=lambda path: stamps[path][2])
        for path, pieces in self._contents([path for path in files if path not in further_names]):
            content = self._hashing(path, self._counting(pieces), self.copied)
            yield Action("file", path, stamps[path], content=content)
        for path, first in further_names.items():
            if first in self.copied:
                self.copied[path] = self.copied[first]
                yield Action("hard_link", path, other=first)
            else:
                self._leave_out(path, _CHANGED)
        for path, text in self._targets(paths).items():
            self.copied[path] = Version.of(stamps[path], text)
            yield Action("link", path, stamps[path], text)
        for path in reversed(folders) if exact else ():
            yield Action("mode", path, stamps[path])

    def _of_kind(self, paths: Iterable[str], kind: int) -> list[str]:
        return [path for path in paths if stat.S_IFMT(self.stamps[path][0]) == kind]

    def _targets(self, paths: Iterable[str]) -> dict[str, str]:
        found = self._source.targets(links := self._of_kind(paths, stat.S_IFLNK))
        for path in set(links) - found.keys():
            self._leave_out(path, _CHANGED)
        return {path: self._relink(path, text) for path, text in found.items()}

    def _contents(self, files: Iterable[str]) -> Iterator[tuple[str, Iterable[bytes]]]:
        """Small files are read many at a time. The others come in pieces, which must be taken at once."""
        for is_small, run in itertools.groupby(files, lambda path: self.stamps[path][1] <= _READ_WHOLE):
            stamps = {path: self.stamps[path] for path in run}
            for path, data in self._source.read(stamps, 1) if is_small else dict.fromkeys(stamps).items():
                self._pulse()
                if data is not None and len(data) <= stamps[path][1]:
                    yield path, [self._rewrite(data)]
                    continue
                pieces = self._source.stream(path)
                try:
                    first = next(pieces, b"")
                except OSError as error:
                    self._leave_out(path, str(error.strerror))
                else:
                    yield path, itertools.chain([first], pieces)

    def _hashing(self, path: str, pieces: Iterable[bytes], versions: dict[str, Version]) -> Iterator[bytes]:
        digest, is_huge = hashlib.sha256(), self.stamps[path][1] > _HASHED_WHOLE
        for piece in pieces:
            if is_huge:
                digest.update(b"0" if piece == ZEROS else b"1" + hashlib.sha256(piece).digest())
            else:
                digest.update(piece)
            yield piece
        versions[path] = Version.of(self.stamps[path], digest.hexdigest())

    def _counting(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self._pulse()
            self._bytes += len(piece)
            self._check_room(self._bytes)
            yield piece

    def _check_room(self, size: int) -> None:
        if 0 < self._limit < size:
            raise SandboxError(f"it is larger than limits.disk ({format_size(self._limit)})")

    def _leave_out(self, path: str, reason: str) -> None:
        # What a job has removed meanwhile is no loss.
        if not path or (self._source.stat(path) and reason != os.strerror(errno.ENOENT)):
            self.left_out[path] = reason


class _Cancelled(BaseException):
    pass


async def off_loop(work: Callable[[Pulse], _T]) -> _T:
    """Do `work` on a thread. A cancellation makes its pulse raise, and waits until it has cleaned up."""
    cancelled = threading.Event()

    def pulse() -> None:
        if cancelled.is_set():
            raise _Cancelled

    def run() -> _T | None:
        try:
            return work(pulse)
        except _Cancelled:
            return None

    running = asyncio.ensure_future(on_thread("copy", run))
    try:
        return cast("_T", await shielded(running))
    except asyncio.CancelledError:
        cancelled.set()
        await to_the_end(asyncio.wait([running]))
        raise
