"""Which paths the kernel saw change. It is only a hint: it misses writes through an open memory map."""

import os
import struct
import sys

from bashward.files.entries import TOP, join
from bashward.host.linux import checked, libc

_WRITTEN = 0x2 | 0x4 | 0x8  # modify, attrib, close_write
_LEFT = 0x40 | 0x200  # moved_from, delete
_ARRIVED = 0x80 | 0x100  # moved_to, create
_OVERFLOW, _UNWATCHED, _IS_FOLDER = 0x4000, 0x8000, 0x4000_0000
_MASK = _WRITTEN | _LEFT | _ARRIVED | 0x100_0000 | 0x400_0000  # only_dir, excl_unlink
_EVENT = struct.Struct("iIII")
_MOST_HINTS = 50_000


class Watcher:
    """Where there is no inotify, or the user's share of it is used up, every scan is a full one."""

    def __init__(self, wanted: bool) -> None:
        self._descriptor = -1
        self._folders: dict[int, tuple[str, bool]] = {}
        self._hints: dict[str, bool] | None = None
        if wanted and sys.platform == "linux":
            self._descriptor = libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)

    def watch(self, descriptor: int, path: str, *, as_one: bool = False) -> None:
        """Before the folder is listed. With `as_one`, whatever happens in it is a hint of `path` itself."""
        if self._descriptor >= 0:
            try:
                watch = libc().inotify_add_watch(self._descriptor, b"/proc/self/fd/%d" % descriptor, _MASK)
                self._folders[checked(watch)] = path, as_one
            except OSError:
                self.close()

    def hints(self, thorough: bool) -> dict[str, bool] | None:
        if self._descriptor < 0:
            return None
        try:
            while True:
                self._note(os.read(self._descriptor, 1 << 16))
        except BlockingIOError:
            pass
        if thorough or len(self._hints or ()) > _MOST_HINTS:
            self._hints = None
        return self._hints

    def seen(self) -> None:
        self._hints = {}

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, -1
        if descriptor >= 0:
            os.close(descriptor)

    def _note(self, events: bytes) -> None:
        at = 0
        while at < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            if mask & _OVERFLOW:
                self._hints = None
            elif mask & _UNWATCHED:
                self._folders.pop(watch, None)
            elif self._hints is not None and watch in self._folders:
                path, as_one = self._folders[watch]
                if length and not as_one:
                    path = join(path, os.fsdecode(events[at - length : at].rstrip(b"\0")))
                if mask & _IS_FOLDER and mask & _ARRIVED and not as_one:
                    self._hints[path] = True
                else:
                    self._hints.setdefault(path or TOP, False)
