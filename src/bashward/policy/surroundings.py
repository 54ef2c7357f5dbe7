"""What of the user's lies within the commands' reach, which decides whether a question can matter."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bashward.config import Config, state_directory
from bashward.config.hosts import WEB_PORTS, HostRule
from bashward.host.reading import read_pointer
from bashward.policy.paths import HOME, may_overlap, within
from bashward.policy.values import MARKER, is_known

_TEMPORARY = ("/tmp", "/var/tmp", "/run/postgresql", "/var/run/postgresql", "/run/mysqld", "/var/run/mysqld")
_SOCKET_FOLDERS = ("/run", "/var", "/tmp")
"""Where database clients look for a server's socket by default."""


@dataclass(frozen=True, slots=True)
class Surroundings:
    """With the defaults, every path and every server may be the user's."""

    private: tuple[str, ...] = ()
    """Folders that belong to the sandbox, apart from what is shared inside them."""
    writable: tuple[str, ...] = ()
    """The host's paths that commands can write, besides the workspace."""
    readable: tuple[str, ...] = ()
    host_homes: tuple[str, ...] = ()
    """The user's home, with and without links resolved. The private home often has the same path."""
    sealed: bool = False
    """The config opens no port or socket of the user's, other than those of web sites."""
    has_proxy: bool = True

    @classmethod
    def of(cls, config: Config, enforces: Collection[str], workspace: str) -> Self:
        """`enforces` are the config keys that the back end enforces."""
        sandbox, network = config.sandbox, config.network
        homes = tuple(home for home in _absolute(["~"], workspace) if home != "/")
        private: tuple[str, ...] = ()
        if "sandbox.write" in enforces or "sandbox.image" in enforces:
            # The repository that holds the workspace can lie anywhere in the home.
            is_home_kept = sandbox.persist_home or sandbox.parent_repository or not sandbox.protect_git
            # On Landlock, commands see a session's $TMPDIR and home at their paths in the state directory.
            sessions = os.path.realpath(state_directory() / "sessions")
            private = (*_TEMPORARY, sessions, *(() if is_home_kept else (HOME, *homes)))
        shares = _absolute((*sandbox.read, *sandbox.write), workspace)
        sealed = (
            "network" in enforces
            and sandbox.network_enforced
            and not network.open
            and all(_is_web_site(HostRule.parse(entry)) for entry in network.allow)
            and not any(may_overlap(path, folder) for path in shares for folder in _SOCKET_FOLDERS)
        )
        writable = _absolute((*sandbox.write, *_repositories_elsewhere(workspace)), workspace)
        readable = _absolute(sandbox.read, workspace)
        return cls(private, writable, readable, homes, sealed, bool(network.allow or network.ask))

    def overlaps(self, path: str, host_paths: Collection[str]) -> bool:
        """Whether `path` may hold one of `host_paths`, or lie in one."""
        spellings = [home + path[len(HOME) :] for home in self.host_homes if within(path, HOME)] or [path]
        return any(may_overlap(spelling, other) for spelling in spellings for other in host_paths)

    def is_private(self, path: str, workspace: str) -> bool:
        """Whether everything at `path` is thrown away with the sandbox."""
        is_inside = any(within(path, folder) for folder in self.private)
        return is_inside and not self.overlaps(path, (workspace, *self.writable))

    def is_whole_folder(self, path: str) -> bool:
        """Whether `path` is a private folder itself, or a glob at its top such as `~/*`."""
        return os.path.dirname(MARKER.split(path)[0] + "/" * is_known(path)) in self.private

    def shares_a_socket(self, workspace: str) -> bool:
        """Whether a server on the host now listens on a Unix socket that commands can open.

        A client can take that socket from a settings file or a sourced script, which the policy never reads.
        """
        folders = (workspace, *self.writable, *self.readable)
        with contextlib.suppress(OSError), open("/proc/net/unix", "rb") as table:
            paths = [os.fsdecode(line.split(None, 7)[-1].rstrip(b"\n")) for line in table]
            return any(within(path, folder) for path in paths if "/.git/" not in path for folder in folders)
        return False


def _absolute(paths: Collection[str], workspace: str) -> tuple[str, ...]:
    """Each path as it is spelled, and with its links resolved."""
    joined = [os.path.join(workspace, os.path.expanduser(path)) for path in paths]
    return tuple({*map(os.path.normpath, joined), *map(os.path.realpath, joined)})


def _repositories_elsewhere(workspace: str) -> list[str]:
    """What a linked git worktree or a second jj workspace writes to. A false pointer only adds questions."""
    git, jj = read_pointer(Path(workspace, ".git"), "gitdir:"), read_pointer(Path(workspace, ".jj/repo"))
    return ([str(git).partition("/worktrees/")[0]] if git else []) + ([f"{jj}/../.."] if jj else [])


def _is_web_site(rule: HostRule) -> bool:
    return (
        isinstance(rule.host, str) and rule.host != "localhost" and set(rule.ports or [0]) <= set(WEB_PORTS)
    )
