"""The host's side of a container's files. It outlasts the container, so a new one finds them as they were."""

import contextlib
import functools
import os
import shutil
import stat
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from bashward.backends.container.protection import ContainerProtection
from bashward.backends.container.request import SCRATCH_FOLDERS, Identity, Mount
from bashward.guards.explain import find_unshared
from bashward.guards.git.finding import own_repository
from bashward.guards.git.guard import GitGuard
from bashward.guards.git.pointers import shares_with_targets
from bashward.guards.mounts.home import KeptHome
from bashward.guards.mounts.ownership import TemporaryOwnership, needs_chown
from bashward.guards.mounts.plan import Shares, inside, leading_folder
from bashward.host.child import find_program
from bashward.host.folder import SHARED, Folder
from bashward.host.workers import file_worker
from bashward.sandbox.exec import HOME
from bashward.sandbox.protocol import SandboxSpec

_QUICK_CHOWN_SECONDS = 0.02
# What is missing here is missing from the image, and the host's copy would be no help.
_THE_IMAGES = tuple(
    map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/run", "/sys", "/var/lib"))
)


class HostFiles:
    """Every method blocks."""

    def __init__(self, spec: SandboxSpec, identity: Identity) -> None:
        self._spec = spec
        self._identity = identity
        self._folder = Folder()
        self.path = self._folder.path
        self._ours = self.path / "ours"
        places = {} if spec.config.container.tmpfs else SCRATCH_FOLDERS
        parent = spec.kept or self.path
        self.scratch = {parent / name: place for name, place in places.items()}
        self._kept_home = KeptHome(spec) if spec.config.sandbox.persist_home else None
        if self._kept_home:
            self.scratch.pop(parent / "home", None)
            self.scratch[self._kept_home.path] = HOME
        self.git = GitGuard(spec, self._ours, mounts="at start")
        self.protection = ContainerProtection(spec, self._ours, self.git)
        self._ownerships: dict[Path, TemporaryOwnership] = {}
        self._chown_seconds = 0.0
        self._lent_at = 0
        self.programs: list[str] = []
        """Folders for the end of PATH."""

    @property
    def shared(self) -> Path:
        """What commands see, read-only, at SHARED."""
        return self._ours

    @property
    def borrowed(self) -> bool:
        return bool(self._ownerships)

    async def plan(self) -> None:
        """Before `prepare_mounts`. Unlike the rest, this runs on the loop."""
        spec, me, git = self._spec, self._identity, self.git
        shares = await file_worker.run(self._find_shares)
        # Otherwise commands are the host's own user, or whoever the image says.
        foreign = spec.config.container.user or (os.geteuid() == 0 and not spec.config.sandbox.as_built)
        git.settings.owners_change = me.borrows
        # Lending changes the owner of root's files, and leaves their group.
        await git.prepare(shares, (me.uid, me.gid) if foreign else None, (me.uid, 0) if me.borrows else None)
        await file_worker.run(lambda: self.protection.prepare(shares))
        await git.start()
        if git.is_stale:  # a repository could not be given a private one
            await file_worker.run(lambda: self.protection.prepare(shares))

    def _find_shares(self) -> Shares:
        for folder in (self._ours, self._ours / "output"):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
        return shares_with_targets(self._spec, own_repository(self._spec))

    def prepare_mounts(self) -> list[Mount]:
        """Make all ready for a new container, while none runs, and return its mounts."""
        shared = list(self.protection.mounts())
        shared += self._leading_mounts(shared)
        mounts = [Mount(str(self._ours), str(SHARED), False), *shared]
        for folder, place in self.scratch.items():
            folder.mkdir(exist_ok=True)
            folder.chmod(0o1777 if place.endswith("/tmp") else 0o700)
            self._hand_over(folder)
            if not any(PurePosixPath(place).is_relative_to(mount.target) for mount in shared):
                mounts.append(Mount(str(folder), place, True))
                self._make_mount_points(folder, place, shared)
        if self._identity.borrows:
            for tree in self.protection.shares.writable:
                if tree not in self._ownerships and needs_chown(tree):
                    self._ownerships[tree] = TemporaryOwnership(tree)
            self.chown_to_sandbox()
        return mounts

    def _leading_mounts(self, shared: Sequence[Mount]) -> list[Mount]:
        workspace, targets = self._spec.workspace, [Path(mount.target) for mount in shared]
        for place in () if self._spec.config.sandbox.as_built else SCRATCH_FOLDERS.values():
            if (top := leading_folder(workspace, Path(place))) and not inside(top, targets):
                (folder := self.path / "leading").mkdir(exist_ok=True)
                folder.chmod(0o755)
                self._make_mount_points(folder, str(top), shared)
                return [Mount(str(folder), str(top), False)]
        return []

    def should_lend_again(self) -> bool:
        """In a large tree, only when the host's git has run, since a checkout adds files of root's."""
        quick = self._chown_seconds < _QUICK_CHOWN_SECONDS
        return self.borrowed and (quick or self._lent_at != self.git.brought_in)

    def chown_to_sandbox(self) -> int:
        """Lend what root has, or has added since the last time. Returns how many entries that was."""
        began, self._lent_at = time.monotonic(), self.git.brought_in
        spared = [protected.path for protected in self.protection.paths if protected.kind == "hidden"]
        count = sum(ownership.chown_to_sandbox(spared) for ownership in self._ownerships.values())
        self._chown_seconds = time.monotonic() - began
        return count

    def unshared(self, path: Path) -> Path | None:
        if inside(path, _THE_IMAGES):
            return None
        shares = self.protection.shares
        ours = [(folder, Path(place)) for folder, place in self.scratch.items()]
        return find_unshared(path, [*shares.writable, *shares.readable, *shares.links], ours)

    def keep(self, name: str, data: bytes | None) -> None:
        path = self._ours / "output" / name
        if data is None:
            path.unlink(missing_ok=True)
        else:
            _put(path, data)

    def remove(self) -> None:
        with contextlib.ExitStack() as steps:
            steps.callback(self._folder.remove)
            while self._ownerships:
                steps.callback(self._ownerships.popitem()[1].leave)
            if self._kept_home:
                steps.callback(self._kept_home.release)
            self.protection.close()

    async def configure_git(self) -> None:
        """After `prepare_mounts`. Unlike the rest, this runs on the loop."""
        await self.git.configure()
        # The image's git may be of any age.
        for home in (folder for folder, place in self.scratch.items() if place == HOME):
            owner = (self._identity.uid, self._identity.gid) if os.geteuid() == 0 else None
            await file_worker.run(functools.partial(self.git.settings.include_in, home, owner))
        if self.git.settings.needs_lfs and sys.platform == "linux" and not self.programs:
            await file_worker.run(self._lend_lfs)

    def _lend_lfs(self) -> None:
        """Few images have it, and without it git refuses every large file. It is one program on its own."""
        if program := find_program("git-lfs", self.protection.shares.writable):
            (folder := self._ours / "bin").mkdir(exist_ok=True)
            shutil.copyfile(program, folder / "git-lfs")
            for path in (folder, folder / "git-lfs"):
                path.chmod(0o755)
            self.programs = [str(SHARED / "bin")]

    def _make_mount_points(self, folder: Path, place: str, mounts: Iterable[Mount]) -> None:
        """The engine would make them as root, and then we could not remove them."""
        targets = {PurePosixPath(mount.target): mount for mount in mounts}
        for target, mount in targets.items():
            if target.is_relative_to(place) and targets.keys().isdisjoint(target.parents):
                self._make_path(folder, target.relative_to(place).parts, os.path.isdir(mount.source))

    def _make_path(self, path: Path, parts: Sequence[str], to_folder: bool) -> None:
        for depth, part in enumerate(parts, 1):
            path /= part
            # An earlier container's command may have left a link here.
            if os.path.lexists(path) and not stat.S_ISDIR(path.lstat().st_mode):
                path.unlink()
            if to_folder or depth < len(parts):
                path.mkdir(exist_ok=True)
            else:
                path.touch()
            self._hand_over(path)

    def _hand_over(self, path: Path) -> None:
        if os.geteuid() == 0:
            os.chown(path, self._identity.uid, self._identity.gid, follow_symlinks=False)
        elif self._spec.config.container.user:
            path.chmod(0o777)  # safe, since the folders above are ours alone


def _put(path: Path, data: bytes) -> None:
    part = path.with_name(f".{path.name}.part")
    try:
        part.write_bytes(data)
        part.chmod(0o444)
        part.replace(path)
    finally:
        part.unlink(missing_ok=True)
