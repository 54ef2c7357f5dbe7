"""The host's few writes inside folders that commands control. None of them follows a link."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from bashward.files.host_tree import open_folder


class Placeholders:
    """Empty files and folders, made where an absent path must be protected, since a mount needs a target."""

    def __init__(self) -> None:
        self._made: list[Path] = []

    def make(self, path: Path, shape: str) -> None:
        for step in (*reversed(path.parents), path):
            if os.path.lexists(step):
                continue
            # Where the host cannot create a file, neither can a command.
            with contextlib.suppress(OSError), parent_of(step) as folder:
                if step == path and shape == "file":
                    os.mknod(step.name, 0o600, dir_fd=folder)
                else:
                    os.mkdir(step.name, dir_fd=folder)
                self._made.append(step)
                if os.geteuid() == 0:
                    owner = os.fstat(folder)
                    os.chown(step.name, owner.st_uid, owner.st_gid, dir_fd=folder, follow_symlinks=False)

    def remove(self) -> None:
        """Remove the placeholders that are still empty."""
        while self._made:
            path = self._made.pop()
            with contextlib.suppress(OSError), parent_of(path) as folder:
                status = os.lstat(path.name, dir_fd=folder)
                if stat.S_ISDIR(status.st_mode):
                    os.rmdir(path.name, dir_fd=folder)
                elif not status.st_size:
                    os.unlink(path.name, dir_fd=folder)


@contextlib.contextmanager
def parent_of(path: Path) -> Iterator[int]:
    """The folder of a resolved path, open and, if it is ours, writable: commands could make it so too."""
    folder = open_folder(path.parent)
    try:
        status, itself = os.fstat(folder), f"/proc/self/fd/{folder}"
        locked = status.st_uid == os.geteuid() and status.st_mode & 0o300 != 0o300
        if locked:
            os.chmod(itself, stat.S_IMODE(status.st_mode) | 0o300)
        try:
            yield folder
        finally:
            if locked:
                os.chmod(itself, stat.S_IMODE(status.st_mode))
    finally:
        os.close(folder)
