"""Protected paths in a container, whose mounts cannot change once it is made."""

import contextlib
import os
import secrets
from collections.abc import Iterator
from pathlib import Path

from bashward.backends.container.request import Mount
from bashward.errors import SandboxError
from bashward.files.search import version
from bashward.guards.mounts.hidden_files import Moment
from bashward.guards.mounts.plan import ProtectedPath, inside
from bashward.guards.mounts.protection import GitMounts, Protection
from bashward.host.child import make_room_for_descriptors
from bashward.sandbox.protocol import Incident, SandboxSpec


class ContainerProtection(Protection):
    most_hidden = 500

    def __init__(self, spec: SandboxSpec, shared: Path, git: GitMounts) -> None:
        super().__init__(spec, shared, git)
        self.breach = ""
        """Why the container must be replaced before the next command."""
        self._standing: dict[ProtectedPath, int | None] = {}
        self._links: dict[Path, str] = {}
        self._held = contextlib.ExitStack()

    def mounts(self) -> Iterator[Mount]:
        """After `prepare`: for the new container. Blocks."""
        self.breach = ""
        self._standing = {each: _inode(each.path) for each in self.paths if each.shape != "link"}
        self._held.close()
        # While a file is open its number is not given out again, so one that is replaced twice still differs.
        for each in self._standing:
            with contextlib.suppress(OSError):
                descriptor = os.open(each.path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW | os.O_NOCTTY)
                self._held.callback(os.close, descriptor)
                make_room_for_descriptors(descriptor)
        # An engine follows a link and mounts on its target, so these are put back if they are changed.
        self._links = {
            each.path: os.readlink(each.path)
            for each in self.paths
            if each.shape == "link" and each.reason in ("git", "private")
        }
        mounts = {path: Mount(str(path), str(path), True) for path in self.shares.writable}
        mounts |= {path: Mount(str(path), str(path), False) for path in self.shares.readable}
        for each in self._standing:
            if each.kind == "hidden" and each.shape == "folder":
                mounts = {path: mount for path, mount in mounts.items() if not inside(path, [each.path])}
            if each.kind != "pinned" or each.path not in mounts:
                source = self.masks.get(each) if each.kind == "hidden" else each.source or each.path
                mounts[each.path] = Mount(str(source), str(each.path), each.kind in ("pinned", "mirrored"))
        yield from mounts.values()
        # A path that the user spelled through a link is there under that spelling too.
        settings = self._spec.config.sandbox
        for text in (*settings.read, *settings.write) if self.shares.links else ():
            spelled = Path(os.path.abspath(self._spec.workspace / os.path.expanduser(text)))
            real = spelled.resolve()
            if not any(spelled.is_relative_to(path) for path in mounts):
                for path, mount in mounts.items():
                    if path.is_relative_to(real):
                        yield Mount(mount.source, str(spelled / path.relative_to(real)), mount.writable)

    def close(self) -> None:
        try:
            self._restore_links()
        finally:
            self._held.close()
            super().close()

    def _is_due(self) -> bool:
        return super()._is_due() or bool(self._changed_links())

    def _refresh(self, moment: Moment) -> None:
        self._restore_links()
        super()._refresh(moment)

    async def _mount(self) -> None:
        for each in self.paths:
            if each.shape != "link" and self._standing.get(each, -1) != _inode(each.path):
                raise SandboxError(
                    f"{each.path} is new or was replaced, and only a new container can protect it"
                )

    def _give_up(self, cause: str) -> None:
        self.breach = cause

    def _changed_links(self) -> list[Path]:
        return [
            path for path, end in self._links.items() if not path.is_symlink() or os.readlink(path) != end
        ]

    def _restore_links(self) -> None:
        """What stood in a link's place is renamed, not lost."""
        for path in self._changed_links():
            with contextlib.suppress(FileNotFoundError):
                path.rename(path.with_name(f"{path.name}.refused-{secrets.token_hex(4)}"))
            path.symlink_to(self._links[path])
            notice = f"{path} is protected, so the change to it was undone"
            self._news.append(Incident("wall", notice, {"path": str(path)}))


def _inode(path: Path) -> int | None:
    return found[0] if (found := version(path)) else None
