"""Changes to a file's mode, owner, times and attributes, which Landlock lets through for any path.

We open the path once, check where that led, and make the change on what we opened.
"""

import errno
import os

from bashward.backends.landlock.supervisor.kernel import Call, invoke, refusal

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_TWO_TIMES = 32
_LONGEST_VALUE = 1 << 16
_OF_THE_CALLER = {b"/proc/self/": b"", b"/proc/thread-self/": b"", b"/dev/fd/": b"fd/"}
# The plain call that does the same, the index of the path, and that of the flags. A folder precedes a path
# at index 1.
CALLS: dict[str, tuple[str, int, int | None]] = {
    "chmod": ("chmod", 0, None),
    "fchmodat": ("chmod", 1, None),
    "fchmodat2": ("chmod", 1, 3),
    "chown": ("chown", 0, None),
    "lchown": ("chown", 0, None),
    "fchownat": ("chown", 1, 4),
    "utimensat": ("utimensat", 1, 3),
    "setxattr": ("setxattr", 0, None),
    "lsetxattr": ("setxattr", 0, None),
    "removexattr": ("removexattr", 0, None),
    "lremovexattr": ("removexattr", 0, None),
}


def change(call: Call, name: str, writable: tuple[bytes, ...]) -> None:
    """`writable` are folders, each with a slash at its end."""
    plain, index, flags_index = CALLS[name]
    flags = 0 if flags_index is None else call.integer(flags_index)
    follows = not (name.startswith("l") or flags & _AT_SYMLINK_NOFOLLOW)
    if not (path := call.text(index)) and not flags & _AT_EMPTY_PATH:
        raise refusal(errno.ENOENT)
    folder = call.integer(0) if index else _AT_FDCWD
    target = open_as_caller(call.thread, folder, path, follows or not path)
    try:
        itself = b"/proc/self/fd/%d" % target
        if not (os.readlink(itself) + b"/").startswith(writable):
            raise refusal(errno.EACCES)
        _apply(call, plain, itself, index + 1)
    finally:
        os.close(target)
    call.finish()


def open_as_caller(thread: int, folder: int = _AT_FDCWD, path: bytes = b"", follows: bool = True) -> int:
    """A descriptor that only names what `path` means to `thread`."""
    own = b"/proc/%d/" % thread
    for prefix, rest in _OF_THE_CALLER.items():
        if path.startswith(prefix):
            path = own + rest + path.removeprefix(prefix)
    start = own + (b"cwd" if folder == _AT_FDCWD else b"fd/%d" % folder)
    return os.open(
        os.path.join(start, path) if path else start, os.O_PATH | (0 if follows else os.O_NOFOLLOW)
    )


def _apply(call: Call, plain: str, path: bytes, first: int) -> None:
    """`first` is the index of the argument that follows the path."""
    if plain == "chmod":
        invoke(plain, path, call.integer(first) & 0o1777)
    elif plain == "chown":
        invoke(plain, path, call.integer(first), call.integer(first + 1))
    elif plain == "utimensat":
        times = None if call.is_null(first) else call.memory(first, _TWO_TIMES).ljust(_TWO_TIMES, b"\xff")
        invoke(plain, _AT_FDCWD, path, times, 0)
    elif plain == "removexattr":
        invoke(plain, path, call.text(first))
    elif 0 <= (size := call.integer(first + 2)) <= _LONGEST_VALUE:
        value = call.memory(first + 1, size)
        invoke(plain, path, call.text(first), value, len(value), call.integer(first + 3))
    else:
        raise refusal(errno.E2BIG)
