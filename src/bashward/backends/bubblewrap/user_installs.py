"""Letting commands install beside the host's toolchains, whose own folders are read-only."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from bashward.guards.git.folder import Folder, Owner

HOSTS_LOCAL = Path("/run/host-local")
"""Where commands find what the host has in ~/.local. Their own ~/.local links to it."""

# Installers add to these, so each is a folder of the sandbox's own, with a link for each entry of the host's.
_ADDED_TO = re.compile(r"bin|include|lib|libexec|lib/node_modules(/@[^/]+)?|lib/python[^/]+")
_SITE_PACKAGES = re.compile(r"lib/python[^/]+/site-packages")
_LONGEST_SHIM = 4096


def is_installed_to(path: Path, home: Path) -> bool:
    return path.parent == home / ".local" and _ADDED_TO.fullmatch(path.name) is not None


def link_into(private_home: Path, folders: Iterable[Path], owner: Owner | None) -> None:
    """Fill the private ~/.local from the host's `folders`. What commands have put there is left alone."""
    with contextlib.closing(Folder(private_home, owner)) as tree:
        waiting = [(folder, folder.name) for folder in folders]
        while waiting:
            path, name = waiting.pop()
            with contextlib.suppress(OSError):
                is_taken = os.path.lexists(private_home / ".local" / name)
                if path.is_symlink():  # it may lead out of ~/.local by a relative way
                    if not is_taken:
                        tree.symlink(f".local/{name}", os.readlink(path))
                elif _SITE_PACKAGES.fullmatch(name):
                    line = f"import site; site.addsitedir({str(HOSTS_LOCAL / name)!r})\n"
                    tree.write(f".local/{name}/host.pth", line.encode())
                elif _ADDED_TO.fullmatch(name):
                    waiting += [(entry, f"{name}/{entry.name}") for entry in path.iterdir()]
                elif not is_taken:
                    tree.symlink(f".local/{name}", str(HOSTS_LOCAL / name))


def copy_shims(shims: Path, copy: Path, owner: Owner | None) -> None:
    """A version manager rewrites its shims after each install, and fails the install if it cannot.

    Those of pyenv and its kin are hundreds of equal files, and making each would double the time of a start.
    So equal ones are links to one file, which is read-only lest a write change them all.
    """
    copied: dict[bytes, str] = {}
    linked: set[str] = set()
    copy.mkdir(exist_ok=True)
    for entry in list(os.scandir(shims)):
        target = f"{copy}/{entry.name}"
        with contextlib.suppress(FileNotFoundError):  # The host's manager may be rewriting them just now.
            if entry.is_symlink():
                os.symlink(os.readlink(entry), target)
            elif entry.is_dir():
                copy_shims(Path(entry), Path(target), owner)
            elif not entry.is_file():
                continue
            elif (script := _short_script(entry.path)) in copied:
                os.link(copied[script], target)
                linked.add(copied[script])
                continue
            else:
                shutil.copy(entry, target)
                copied |= {script: target} if script else {}
            if owner:
                os.chown(target, *owner, follow_symlinks=False)
    for target in linked:
        os.chmod(target, 0o555)


def _short_script(path: str) -> bytes:
    """The whole file, or nothing if it is long or no script."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        start = os.read(descriptor, _LONGEST_SHIM)
    finally:
        os.close(descriptor)
    return start if start.startswith(b"#!") and len(start) < _LONGEST_SHIM else b""
