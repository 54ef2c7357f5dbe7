"""Making protected paths' mounts in a sandbox that is running, and putting back those that have fallen."""

import asyncio
import functools
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from bashward.errors import SandboxError
from bashward.guards.caches import Cache, copy_cache
from bashward.guards.git.guard import GitGuard
from bashward.guards.mounts.plan import ProtectedPath, inside
from bashward.guards.mounts.protection import Protection
from bashward.host import procfs
from bashward.host.child import python_command, run_child
from bashward.host.folder import SHARED
from bashward.host.workers import file_worker
from bashward.sandbox.protocol import SandboxSpec

COPIES = SHARED / "copies"
"""Where our helper finds the git guard's folder, to mount from it. Commands can only read it there."""

# Read now, before any command runs, in case this package is installed in the workspace.
_REMOUNT = Path(__file__).with_name("remount.py").read_text()
_ROUNDS = 4
# Bubblewrap reads the whole table of mounts for each one that it makes. Our own helper takes longer to start.
_MOST_AT_START = 64
_Mount = tuple[str, Path, Path | str]


class NamespaceProtection(Protection):
    most_hidden = 20_000
    mask_text = b"# hidden by the sandbox\n"

    def __init__(
        self, spec: SandboxSpec, shared: Path, git: GitGuard, end_sandbox: Callable[[str], None]
    ) -> None:
        super().__init__(spec, shared, git)
        self._git_guard = git
        self._end_sandbox = end_sandbox
        self._standing: dict[Path, ProtectedPath] = {}
        self._sandbox: list[str] = []
        """The helper's arguments."""

    def for_bubblewrap(self, caches: Sequence[Cache]) -> list[ProtectedPath]:
        """After `prepare`: what bubblewrap is to mount. It would follow a link, and caches come later."""
        later = [cache.path for cache in caches]
        paths = [each for each in self.paths if each.shape != "link" and not inside(each.path, later)]
        if len(paths) > _MOST_AT_START:
            paths = [each for each in paths if each.reason not in ("hide", "env") or each.kind == "pinned"]
            paths = paths if len(paths) <= _MOST_AT_START else []
        self._standing = {each.path: each for each in paths}
        return paths

    async def attach(
        self, init: int, mounts: int, owner: tuple[int, int] | None, caches: Sequence[Cache]
    ) -> None:
        """Mount the rest in the new sandbox of `init`, before it runs any command."""
        self._sandbox = [str(init), str(mounts), "root" if owner else "user"]
        await asyncio.gather(*(self._mount_cache(cache, owner) for cache in caches))
        await self._mount()

    async def _mount_cache(self, cache: Cache, owner: tuple[int, int] | None) -> None:
        if await self._ask_helper([("overlay", cache.path, "")]):
            # The kernel is too old for a user's overlay, or TMPDIR lies on one, as it does in a container.
            await file_worker.run(lambda: copy_cache(cache.path, cache.layer / "upper", owner))
            if problem := await self._ask_helper([("pinned", cache.path, cache.path / "upper")]):
                raise SandboxError(f"sandbox.caches: {cache.path}: {problem}")

    def _give_up(self, cause: str) -> None:
        self._end_sandbox(cause)

    async def _mount(self) -> None:
        problem = ""
        for attempt in range(_ROUNDS):
            if attempt:  # the host may be replacing the file again right now
                await file_worker.run(lambda: self._refresh(self._moment))
            if not (needed := self._fallen()):
                return
            request = await file_worker.run(functools.partial(self._request, needed))
            if not (said := await self._ask_helper(request)):
                self._standing.update((each.path, each) for each in needed)
            problem = f"{needed[0].path}: {said or 'it keeps changing'}"
        raise SandboxError(problem)

    async def _ask_helper(self, mounts: Sequence[_Mount]) -> str:
        """What went wrong, if anything did."""
        request = b"".join(os.fsencode(field) + b"\0" for mount in mounts for field in mount)
        status, output = await run_child(python_command(_REMOUNT, *self._sandbox), {}, request, patience=60)
        return (output.decode(errors="replace").strip() or f"status {status}") if status else ""

    def _request(self, needed: list[ProtectedPath]) -> list[_Mount]:
        mounts: list[_Mount] = []
        for each in needed:
            source = self.masks.get(each) if each.kind == "hidden" else each.source
            for ours, seen_at in (self._shared, SHARED), (self._git_guard.folders[0], COPIES):
                if source and source.is_relative_to(ours):
                    source = seen_at / source.relative_to(ours)
            mounts.append((each.kind, each.path, source or ""))
        return mounts

    def _fallen(self) -> list[ProtectedPath]:
        if not self.paths:
            return []
        table = procfs.read(f"/proc/{self._sandbox[0]}/mountinfo")
        points = {
            re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), line.split(b" ")[4])
            for line in table.split(b"\n")[:-1]
        }
        fallen = []
        replaced = {each.path for each in self.paths if each.source and bytes(each.path) not in points}
        covered: tuple[str, ...] = ()
        for each in self.paths:
            old = self._standing.get(each.path) if bytes(each.path) in points else None
            # What is borrowed from a folder must be mounted again along with the copy that covers it.
            if old == each and not str(each.path).startswith(covered) and each.source not in replaced:
                continue
            # The host's own folder is out of reach under an older copy, which moves along if it is renamed.
            is_covered = (
                old.kind == "mirrored" if old else bytes(each.path) in points and bool(self._standing)
            )
            if each.kind == "mirrored" and old != each and is_covered:
                raise SandboxError(f"{each.path} was replaced")
            fallen.append(each)
            covered += (f"{each.path}/",) if each.source else ()
        return fallen
