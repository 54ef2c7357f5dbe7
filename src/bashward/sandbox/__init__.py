"""The contract between bashward and a back end. A plug-in imports nothing else; see docs/plugins.md."""

from importlib import import_module
from typing import TYPE_CHECKING

from bashward.config import Config
from bashward.config.backends import BACKENDS
from bashward.errors import ConfigError, SandboxError
from bashward.sandbox.backend import Backend, Diagnosis, Guard, create_sandbox
from bashward.sandbox.protocol import (
    Forks,
    Incident,
    Monitor,
    Process,
    ProcessInfo,
    Reconnects,
    Sandbox,
    SandboxSpec,
    SpawnsAsRoot,
    Traits,
)

# Loaded on first use, since the local back ends need none of them.
_MODULES = {"ExecSandbox": "exec", "ExecStream": "exec", "Receiver": "exec", "OneShotBackend": "oneshot"}

if TYPE_CHECKING:
    from bashward.sandbox.exec import ExecSandbox, ExecStream, Receiver
    from bashward.sandbox.oneshot import OneShotBackend
else:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


__all__ = [
    "BACKENDS",
    "Backend",
    "Config",
    "ConfigError",
    "Diagnosis",
    "ExecSandbox",
    "ExecStream",
    "Forks",
    "Guard",
    "Incident",
    "Monitor",
    "OneShotBackend",
    "Process",
    "ProcessInfo",
    "Receiver",
    "Reconnects",
    "Sandbox",
    "SandboxError",
    "SandboxSpec",
    "SpawnsAsRoot",
    "Traits",
    "create_sandbox",
]
