"""A kind of sandbox: what it can enforce, and how to find, make, try and clean up after one."""

import contextlib
import os
import tempfile
import warnings
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import MappingProxyType
from typing import Literal

from bashward.config import Config, changed_keys, with_values
from bashward.config.backends import BACKENDS, backend_names, plugins
from bashward.errors import BashwardError, BashwardWarning, ConfigError
from bashward.sandbox.protocol import Sandbox, SandboxSpec

_GUARDED_SECTIONS = ("sandbox", "network", "limits")
# bashward itself applies these, on every back end.
_APPLIED_ABOVE = {
    "sandbox.backend",
    "sandbox.allow_broad_workspace",
    "sandbox.show",
    "limits.timeout",
    "limits.on_timeout",
    "limits.jobs",
    "limits.job_lifetime",
}
# What `doctor` calls the guards that a user has by default, and the key that declares each.
_DEFAULT_GUARDS = {
    "network": "network",
    "hidden files": "sandbox.hide",
    "git": "sandbox.protect_git",
    "memory": "limits.memory",
    "cpu": "limits.cpus",
    "processes": "limits.processes",
    "disk": "limits.disk",
}


@dataclass(frozen=True, slots=True)
class Guard:
    name: str
    """Such as "files", "privileges", "network", "memory", "cpu", "processes" or "disk"."""
    strength: Literal["hard", "soft", "none"]
    how: str
    remedy: str = ""


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """What `bashward doctor` learns about a back end."""

    backend: str
    starts: bool
    detail: str
    """What was started, or why it could not be."""
    remedy: str = ""
    guards: tuple[Guard, ...] = ()


class Backend(ABC):
    """Offer one under the entry point "bashward.backends", or pass it to `BashTool(backend=...)`."""

    name: str
    enforces: frozenset[str] = frozenset()
    """Config keys, such as "limits.memory". "network" says that commands have no network by default."""
    ignores: frozenset[str] = frozenset()
    """Keys that mean nothing here, and that it is safe to pass over. Any other key is refused."""
    advice: Mapping[str, str] = MappingProxyType({})
    """For a key that is refused: why, and what the user can do instead."""

    @abstractmethod
    def create(self, spec: SandboxSpec) -> Sandbox:
        """A sandbox that is not started yet. Raises ConfigError for settings that cannot work."""

    async def diagnose(self, config: Config) -> Diagnosis:
        """For `bashward doctor`. By default: start one, and list the guards that are not declared."""
        try:
            async with trial(self, config) as sandbox:
                version = await bash_version(sandbox)
        except BashwardError as error:
            return Diagnosis(self.name, False, str(error))
        guards = tuple(
            Guard(name, "none", "this back end does not enforce it")
            for name, key in _DEFAULT_GUARDS.items()
            if key not in self.enforces
        )
        declared = ", ".join(sorted(self.enforces)) or "nothing"
        return Diagnosis(
            self.name, True, f"bash {version}; it says that it enforces {declared}", guards=guards
        )

    async def cleanup(self, config: Config) -> list[str]:
        """For `bashward cleanup`: remove what dead hosts left behind, and return a line for each thing."""
        return []


def find_backend(name: str) -> Backend:
    if name in BACKENDS:
        backend: Backend = import_module(BACKENDS[name]).backend
        return backend
    if (entry := plugins().get(name)) is None:
        raise ConfigError(f"the back end should be one of {', '.join(backend_names())}, not {name!r}")
    try:
        offered = entry.load()
        if isinstance(offered, type):
            offered = offered()
    except Exception as error:
        raise ConfigError(
            f"the back end {name!r} cannot be loaded from {entry.value}: {type(error).__name__}: {error}"
        ) from error
    if not isinstance(offered, Backend) or getattr(offered, "name", None) != name:
        raise ConfigError(f"{entry.value} should be a bashward.sandbox.Backend with the name {name!r}")
    return offered


def create_sandbox(spec: SandboxSpec, backend: Backend | None = None) -> Sandbox:
    """A sandbox of `backend`, or else of the configured one. It is not started yet."""
    backend = backend or find_backend(spec.config.sandbox.backend)
    refuse_unenforced(backend, spec.config)
    return backend.create(spec)


def honours(backend: Backend, key: str) -> bool:
    """Whether `backend` accepts a value for `key`, such as "limits.memory", other than the default."""
    return (
        key.partition(".")[0] not in _GUARDED_SECTIONS
        or key in _APPLIED_ABOVE | backend.enforces | backend.ignores
        or (key == "sandbox.options" and backend.name not in BACKENDS)
    )


def refuse_unenforced(backend: Backend, config: Config) -> None:
    """Raise ConfigError if the user asked for something that `backend` does not declare."""
    refused = [
        f"{section}.{name}"
        for section in _GUARDED_SECTIONS
        for name in sorted(changed_keys(getattr(config, section)))
        # An empty or false value asks for nothing.
        if getattr(getattr(config, section), name) and not honours(backend, f"{section}.{name}")
    ]
    if refused:
        advice = dict.fromkeys(backend.advice[key] for key in refused if key in backend.advice)
        raise ConfigError(
            f"the {backend.name!r} back end cannot honour {', '.join(refused)}: "
            f"{'; '.join(advice) or 'remove the setting, or choose another back end'}"
        )
    if config.network.open and not config.sandbox.as_built and "network.open" in backend.enforces:
        raise ConfigError("network.open needs sandbox.as_built; otherwise list hosts in network.allow")


@contextlib.asynccontextmanager
async def trial(backend: Backend, config: Config) -> AsyncIterator[Sandbox]:
    """A started sandbox on an empty workspace, which is alone in a temporary folder."""
    # Otherwise the settings were written for another back end.
    if config.sandbox.backend == backend.name:
        refuse_unenforced(backend, config)
    # Relative paths belong to a workspace, and this trial has an empty one of its own.
    paths = {
        f"sandbox.{key}": tuple(
            path for path in getattr(config.sandbox, key) if os.path.isabs(os.path.expanduser(path))
        )
        for key in ("read", "write")
    }
    config = with_values(config, {**paths, "sandbox.caches": ()})  # they may have to be copied
    with (
        tempfile.TemporaryDirectory(prefix="bashward-doctor-") as folder,
        warnings.catch_warnings(action="ignore", category=BashwardWarning),  # the diagnosis says the same
    ):
        workspace = Path(folder).resolve() / "workspace"
        workspace.mkdir()
        sandbox = backend.create(SandboxSpec(config, workspace, (), lambda incident: None))
        try:
            await sandbox.start()
            yield sandbox
        finally:
            await sandbox.close()


async def bash_version(sandbox: Sandbox) -> str:
    _, printed = await sandbox.execute(["bash", "-pc", "echo $BASH_VERSION"], max_output=100, timeout=60)
    return printed.decode(errors="replace").strip()
