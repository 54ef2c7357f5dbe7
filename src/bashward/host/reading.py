"""Reading files that a command may have written, or replaced with a pipe."""

import os
import stat
from pathlib import Path

MAX_SMALL_FILE_BYTES = 1 << 20


def read_file(path: Path, most: int) -> bytes:
    """The start of a regular file, or nothing. A pipe in its place does not make this wait."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return b""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return file.read(min(os.fstat(file.fileno()).st_size, most)) or b""
    except OSError:
        return b""


def read_small_file(path: Path) -> str:
    return os.fsdecode(read_file(path, MAX_SMALL_FILE_BYTES)).replace("\0", "")


def read_pointer(file: Path, prefix: str = "") -> Path | None:
    """The path that a file such as `.git` names after `prefix`. Its links are not resolved."""
    text = read_small_file(file).rstrip("\r\n")
    return file.parent / text.removeprefix(prefix).lstrip() if text and text.startswith(prefix) else None
