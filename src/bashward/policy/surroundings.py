"""What the sandbox keeps commands from, which decides whether a question can matter."""

import contextlib
import os
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from bashward.config import Config
from bashward.config.hosts import WEB_PORTS, HostRule
from bashward.policy.paths import HOME, may_overlap, within

_SOCKET_FOLDERS = ("/run", "/var", "/tmp")
"""Where database servers put the sockets that their clients find unasked."""


@dataclass(frozen=True, slots=True)
class Surroundings:
    """The defaults claim nothing: every path and every server may be the user's."""

    private: tuple[str, ...] = ()
    """Folders that belong to the sandbox, apart from what is shared inside them."""
    shared: tuple[str, ...] = ()
    """The host's paths that commands can write, besides the workspace."""
    host_homes: tuple[str, ...] = ()
    """The spellings of the user's home. The private home may have that path, with the workspace inside it."""
    sealed: bool = False
    """No route or socket leads to a server of the user's, other than a web server that they listed."""

    @classmethod
    def of(cls, config: Config, enforces: Collection[str], workspace: str) -> Self:
        """For a back end that enforces these keys."""
        sandbox, network = config.sandbox, config.network
        private: tuple[str, ...] = ()
        if "sandbox.write" in enforces or "sandbox.image" in enforces:
            # A repository that the workspace belongs to can lie anywhere in the home.
            shares_repository = sandbox.parent_repository or not sandbox.protect_git
            private = ("/tmp", "/var/tmp", *([] if sandbox.persist_home or shares_repository else [HOME]))
        in_view = _spellings((*sandbox.read, *sandbox.write), workspace)
        sealed = (
            "network" in enforces
            and sandbox.network_enforced
            and not network.open
            and all(_is_web_site(HostRule.parse(entry)) for entry in network.allow)
            and not any(may_overlap(path, folder) for path in in_view for folder in _SOCKET_FOLDERS)
        )
        return cls(
            private,
            _spellings((*sandbox.write, *_main_jj_workspace(workspace)), workspace),
            _spellings(["~"], workspace),
            sealed,
        )

    def is_shared(self, path: str) -> bool:
        """Whether `path` may hold, or lie in, a path that the user shared for writing."""
        return any(may_overlap(real, other) for real in self._on_host(path) for other in self.shared)

    def is_private(self, path: str, workspace: str) -> bool:
        """Whether all that lies at `path` goes with the sandbox."""
        return (
            any(within(path, folder) for folder in self.private)
            and not self.is_shared(path)
            and not any(may_overlap(real, workspace) for real in self._on_host(path))
        )

    def _on_host(self, path: str) -> list[str]:
        return (
            [home.rstrip("/") + path[len(HOME) :] for home in self.host_homes]
            if within(path, HOME)
            else [path]
        )


def _spellings(paths: Collection[str], workspace: str) -> tuple[str, ...]:
    absolute = [os.path.join(workspace, os.path.expanduser(path)) for path in paths]
    return tuple({*map(os.path.normpath, absolute), *map(os.path.realpath, absolute)})


def _main_jj_workspace(workspace: str) -> list[str]:
    """A second workspace writes to the first one's repository. A false pointer only adds questions."""
    if os.path.isfile(pointer := os.path.join(workspace, ".jj", "repo")):
        with contextlib.suppress(OSError), open(pointer, "rb") as file:
            return [os.path.join(".jj", os.fsdecode(file.read(4096).replace(b"\0", b"")), "..", "..")]
    return []


def _is_web_site(rule: HostRule) -> bool:
    return (
        isinstance(rule.host, str) and rule.host != "localhost" and set(rule.ports or [0]) <= set(WEB_PORTS)
    )
