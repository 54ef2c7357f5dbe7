"""The private home: where programs install for the user, and keeping it for the workspace's next tool."""

import fcntl
import hashlib
import itertools
import os
from pathlib import Path

from bashward.config import state_directory
from bashward.sandbox.protocol import SandboxSpec

_VERSION = 1


def install_variables(home: str, path: str) -> dict[str, str]:
    """Make `npm install -g`, `cargo install` and `go install` go where `pip install --user` does."""
    programs = f"{home}/.local/bin"
    # Last, so that nothing that a command installs stands in for a program that the policy allows by name.
    folders = dict.fromkeys([*path.split(":"), programs])
    return {
        "PATH": ":".join(folders),
        "NPM_CONFIG_PREFIX": f"{home}/.local",
        "CARGO_INSTALL_ROOT": f"{home}/.local",
        "GOBIN": programs,
    }


def homes_folder() -> Path:
    return state_directory() / "homes"


class KeptHome:
    """A home that one workspace's tools have in turn. Tools that are open together get one each. Blocks."""

    def __init__(self, spec: SandboxSpec) -> None:
        settings = spec.config.sandbox
        # What was built for one image, or by one back end's user, is of no use to another.
        key = b"\0".join(map(os.fsencode, (str(spec.workspace), settings.backend, settings.image)))
        folder = homes_folder() / f"v{_VERSION}-{hashlib.sha256(key).hexdigest()[:32]}"
        homes_folder().mkdir(0o700, parents=True, exist_ok=True)
        folder.mkdir(0o700, exist_ok=True)
        (folder / "workspace").write_bytes(bytes(spec.workspace) + b"\n")
        for number in itertools.count():
            self._lock = os.open(folder / f"{number}.lock", os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(self._lock)
            else:
                self.path = folder.resolve() / str(number)
                return

    def release(self) -> None:
        fcntl.flock(self._lock, fcntl.LOCK_UN)  # closing is not enough if the host has forked meanwhile
        os.close(self._lock)
