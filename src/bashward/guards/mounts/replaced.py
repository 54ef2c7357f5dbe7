"""Shares that the user replaces, as editors do on saving. A mount or a rule stays with the old file."""

from collections.abc import Callable
from pathlib import Path

from bashward.files.search import inode_of
from bashward.guards.mounts.plan import Shares, inside
from bashward.sandbox.protocol import Incident, Sandbox


class ReplacedShares:
    """A Monitor that has the sandbox started afresh, at a moment when that ends nothing."""

    def __init__(self, sandbox: Sandbox, has_jobs: Callable[[], bool]) -> None:
        self._sandbox = sandbox
        self._has_jobs = has_jobs
        self._inodes: dict[Path, int | None] = {}
        self._told: set[Path] = set()

    def follow(self, shares: Shares) -> None:
        """At each start. What lies in a writable share is the protection's to follow."""
        paths = (*shares.writable[1:], *shares.readable)
        self._inodes = {
            path: inode_of(path, follow=True) for path in paths if not inside(path.parent, shares.writable)
        }
        self._told, self._sandbox.is_outdated = set(), False

    async def before_call(self) -> None:
        replaced = {
            path for path, inode in self._inodes.items() if inode_of(path, follow=True) not in (inode, None)
        }
        self._sandbox.is_outdated = bool(replaced) and not self._has_jobs()
        for path in () if self._sandbox.is_outdated else sorted(replaced - self._told):
            self._told.add(path)
            notice = f"the user has replaced {path}; commands see the new one once no job is running"
            self._sandbox.spec.report(Incident("wall", notice, {"wall": "unshared", "path": str(path)}))

    async def after_call(self, failed: bool, tail: str) -> None:
        """There is nothing to check."""
