"""The host folder that a download writes to. What the sandbox says is not trusted, nor is what lies here.

Every path is opened a name at a time, following no link, and a file gets its name only when it is whole.
"""

import contextlib
import errno
import os
import secrets
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from bashward.files.transfer.rules import Rules, open_folder

_OUTSIDE = "it is a link that leads outside the target"


class Destination:
    """Methods take absolute paths below `root`, and raise OSError with a reason fit to show."""

    def __init__(self, root: Path, workspace: Path, rules: Rules) -> None:
        self.root = root
        self._base = workspace if root.is_relative_to(workspace) else root
        self._rules = rules
        self._links: list[Path] = []
        os.close(open_folder(root, workspace, create=True))

    @contextlib.contextmanager
    def _folder(self, path: Path) -> Iterator[int]:
        descriptor = open_folder(path, self._base)
        try:
            yield descriptor
        finally:
            os.close(descriptor)

    def make_folder(self, path: Path, mode: int) -> None:
        with self._folder(path.parent) as parent:
            try:
                os.mkdir(path.name, 0o700, dir_fd=parent)
            except FileExistsError:
                if not stat.S_ISDIR(os.lstat(path.name, dir_fd=parent).st_mode):
                    raise OSError(errno.ENOTDIR, "a file or a link on the host has its name") from None
                return
            with self._folder(path) as made:
                _hand_over(made, parent, mode | 0o700)

    def write(self, path: Path, mode: int, content: bytes | memoryview) -> None:
        with self.writing(path, mode) as file:
            file.write(content)

    @contextlib.contextmanager
    def writing(self, path: Path, mode: int) -> Iterator[BinaryIO]:
        with self._folder(path.parent) as parent, _spare_name(parent) as spare:
            with open(
                os.open(spare, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=parent), "w+b"
            ) as file:
                yield file
                file.flush()
                _hand_over(file.fileno(), parent, mode)
                # Fetching a whole workspace back should not make every file in it look new.
                if _already_there(file, path.name, parent):
                    return
            os.rename(spare, path.name, src_dir_fd=parent, dst_dir_fd=parent)

    def make_link(self, path: Path, text: str) -> None:
        with self._folder(path.parent) as parent:
            with contextlib.suppress(OSError):
                if os.readlink(path.name, dir_fd=parent) == text:
                    return
            if reason := self._against_link(path, text):
                raise OSError(errno.EPERM, reason)
            with _spare_name(parent) as spare:
                os.symlink(text, spare, dir_fd=parent)
                os.rename(spare, path.name, src_dir_fd=parent, dst_dir_fd=parent)
        self._links.append(path)

    def remove_stray_links(self) -> dict[Path, str]:
        """A link that dangled when it was made may lead anywhere once the later ones are there."""
        strays = {path: why for path in self._links if (why := self._against_link(path, os.readlink(path)))}
        for path in strays:
            with self._folder(path.parent) as parent:
                os.unlink(path.name, dir_fd=parent)
        return strays

    def _against_link(self, path: Path, text: str) -> str | None:
        steps = [step for step in text.split("/") if step not in ("", ".")]
        climbs = steps.count("..")
        # Climbing is safe only at the start, through real folders: after a link, ".." may be anywhere.
        if text.startswith("/") or ".." in steps[climbs:] or climbs >= len(path.relative_to(self.root).parts):
            return _OUTSIDE
        end = Path(os.path.realpath(path.parent / text))
        if not end.is_relative_to(self.root):
            return _OUTSIDE
        return self._rules.against_linking(path, end)


@contextlib.contextmanager
def _spare_name(parent: int) -> Iterator[str]:
    name = f".bashward-{secrets.token_hex(6)}"
    try:
        yield name
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)


def _hand_over(descriptor: int, parent: int, mode: int) -> None:
    """No setuid, nothing writable by all, and nothing of root's in a user's folder."""
    if os.geteuid() == 0:
        owner = os.fstat(parent)
        with contextlib.suppress(PermissionError):  # root has no say on some network file systems
            os.fchown(descriptor, owner.st_uid, owner.st_gid)
    os.fchmod(descriptor, mode & 0o775)


def _already_there(new: BinaryIO, name: str, parent: int) -> bool:
    try:
        found, wanted = os.lstat(name, dir_fd=parent), os.fstat(new.fileno())
        if (found.st_mode & ~0o002, found.st_size) != (wanted.st_mode, wanted.st_size):
            return False
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent), "rb") as old:
            new.seek(0)
            return all(piece == old.read(len(piece)) for piece in iter(lambda: new.read(1 << 20), b""))
    except OSError:
        return False
