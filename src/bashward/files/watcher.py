"""Which paths the kernel saw change, through one inotify instance for the whole process.

It is only a hint: it misses writes through an open memory map, and through a hard link in another folder.
"""

import ctypes
import functools
import os
import struct
import sys
from pathlib import Path

from bashward.files.entries import TOP, join
from bashward.host import fork
from bashward.host.linux import checked, libc

Hints = dict[str, bool]
"""Each path that may have changed. True for a folder that has arrived, and for a file that was deleted."""

_WRITTEN = 0x2 | 0x4 | 0x8  # modify, attrib, close_write
_MOVED_FROM, _MOVED_TO, _CREATED, _DELETED = 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _UNWATCHED, _IS_FOLDER = 0x4000, 0x8000, 0x4000_0000
_ONLY_FOLDERS, _NOT_UNLINKED = 0x100_0000, 0x400_0000
_MASK = _WRITTEN | _MOVED_FROM | _MOVED_TO | _CREATED | _DELETED | _ONLY_FOLDERS | _NOT_UNLINKED
_EVENT = struct.Struct("iIII")
_MOST_HINTS = 50_000
# File systems that only this kernel writes. On any other, such as NFS, FUSE or WSL's drives, a change from
# elsewhere raises no event.
_LOCAL = {
    0xEF53: "ext",
    0x58465342: "xfs",
    0x9123683E: "btrfs",
    0x2FC12FC1: "zfs",
    0xF2F52010: "f2fs",
    0xCA451A4E: "bcachefs",
    0x01021994: "tmpfs",
    0x858458F6: "ramfs",
    0x794C7630: "overlay",
    0xF15F: "ecryptfs",
}

_lock = fork.process_lock()


class Watcher:
    """One listener's folders. Any thread may use it, and no method waits for the disk.

    It has no hints, so that its owner scans, where there is no inotify, where a folder's file system can
    change unseen, and once the process has used up its share of the user's watches.
    """

    def __init__(self, wanted: bool = True) -> None:
        self._inotify: _Inotify | None = None
        self._new: Hints | None = {}
        self._taken: Hints | None = None
        """The hints that were handed out, and not yet `seen`. None at first, since nothing is known yet."""
        if wanted and sys.platform == "linux":
            with _lock:
                self._inotify = _Inotify.of_this_process()

    @property
    def is_on(self) -> bool:
        return self._inotify is not None

    def watch(self, folder: int | Path, path: str, *, as_one: bool = False) -> None:
        """Call it before listing `folder`, which may be a descriptor. Its entries are named below `path`.

        With `as_one`, any change in the folder is reported as `path`. A folder that is gone is skipped.
        """
        with _lock:
            if self._inotify:
                try:
                    self._inotify.add(self, folder, path, as_one)
                except (FileNotFoundError, NotADirectoryError):
                    pass
                except OSError:
                    self._stop()

    def hints(self, thorough: bool = False) -> Hints | None:
        """All that has changed since the hints that were last `seen`. None if anything may have."""
        with _lock:
            if not self._inotify:
                return None
            self._inotify.drain()
            new, self._new = self._new, {}
            if thorough or new is None or self._taken is None or len(self._taken) > _MOST_HINTS:
                self._taken = None
            elif new:
                self._taken = new | {path: deep or new.get(path, False) for path, deep in self._taken.items()}
            return self._taken

    def is_quiet(self) -> bool:
        """Whether `hints` would be empty. This is on every call's path, and so does less than that."""
        with _lock:
            if self._inotify:
                self._inotify.drain()
            return self._inotify is not None and self._new == {} and self._taken == {}

    def seen(self) -> None:
        """The last hints are dealt with. What has happened since they were given is kept."""
        self._taken = {}

    def close(self) -> None:
        with _lock:
            self._stop()

    def _stop(self) -> None:
        inotify, self._inotify = self._inotify, None
        if inotify:
            inotify.remove(self)

    def _note(self, path: str, deep: bool) -> None:
        if self._new is None or len(self._new) > _MOST_HINTS:
            self._new = None
        elif deep or path not in self._new:
            self._new[path] = deep


class _Inotify:
    """The caller holds the lock. It is never closed, since closing one takes the kernel milliseconds."""

    _current: "_Inotify | None" = None

    def __init__(self) -> None:
        self._process = os.getpid()
        self._descriptor = fork.private(lambda: checked(libc().inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)))
        self._listeners: dict[int, dict[Watcher, tuple[str, bool]]] = {}
        self._watches: dict[Watcher, set[int]] = {}

    @classmethod
    def of_this_process(cls) -> "_Inotify | None":
        if cls._current is None or cls._current._process != os.getpid():
            try:
                cls._current = cls()
            except OSError:
                return None
        return cls._current

    def add(self, watcher: Watcher, folder: int | Path, path: str, as_one: bool) -> None:
        place = b"/proc/self/fd/%d" % folder if isinstance(folder, int) else bytes(folder)
        if isinstance(folder, int) and not _has_proc():
            raise OSError("a descriptor cannot be watched without /proc")
        watch = checked(libc().inotify_add_watch(self._descriptor, place, _MASK))
        is_new = watch not in self._listeners
        self._listeners.setdefault(watch, {})[watcher] = _shared(path, as_one)
        self._watches.setdefault(watcher, set()).add(watch)
        if is_new and (len(self._listeners) > _most_watches() or not _is_local(place)):
            raise OSError("this folder cannot be watched")

    def remove(self, watcher: Watcher) -> None:
        for watch in self._watches.pop(watcher, ()):
            del self._listeners[watch][watcher]
            if not self._listeners[watch]:
                del self._listeners[watch]
                libc().inotify_rm_watch(self._descriptor, watch)

    def drain(self) -> None:
        while self._process == os.getpid():
            try:
                self._hand_out(os.read(self._descriptor, 1 << 16))
            except BlockingIOError:
                return
        self._lose_track()  # a forked child has none of its parent's watches

    def _hand_out(self, events: bytes) -> None:
        at, last = 0, None
        while at < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, at)
            at += _EVENT.size + length
            name = os.fsdecode(events[at - length : at].rstrip(b"\0"))
            deep = bool(mask & (_MOVED_TO | _CREATED) if mask & _IS_FOLDER else mask & _DELETED)
            if mask & _OVERFLOW:
                self._lose_track()
            elif mask & _UNWATCHED:
                for watcher, (path, _) in self._listeners.pop(watch, {}).items():
                    self._watches[watcher].remove(watch)
                    if not path:  # no parent's watch tells of a new top
                        watcher._new = None
            elif last != (watch, name, deep):
                last = watch, name, deep
                for watcher, (path, as_one) in self._listeners.get(watch, {}).items():
                    if name and not as_one:
                        watcher._note(join(path, name), deep)
                    else:
                        watcher._note(path or TOP, False)

    def _lose_track(self) -> None:
        for watcher in self._watches:
            watcher._new = None


@functools.lru_cache(maxsize=20_000)
def _shared(path: str, as_one: bool) -> tuple[str, bool]:
    """Many tools on one workspace hold each folder's name once."""
    return path, as_one


@functools.cache
def _has_proc() -> bool:
    return os.path.isdir("/proc/self/fd")


@functools.cache
def _most_watches() -> int:
    """Half of the user's limit, so that their editor can still watch files."""
    try:
        return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
    except (OSError, ValueError):
        return 4096


def _is_local(place: bytes) -> bool:
    answer = ctypes.create_string_buffer(256)  # a struct statfs, which begins with the type
    checked(libc().statfs(place, answer))
    return ctypes.c_ulong.from_buffer(answer).value & 0xFFFF_FFFF in _LOCAL
