"""The contract between bashward and a back end. A plug-in imports nothing else; see docs/plugins.md."""

from bashward.config import Config
from bashward.config.backends import BACKENDS
from bashward.errors import ConfigError, SandboxError
from bashward.sandbox.backend import Backend
from bashward.sandbox.diagnosis import Diagnosis, Guard
from bashward.sandbox.exec import ExecSandbox, ExecStream, Receiver
from bashward.sandbox.protocol import Incident, Monitor, Process, ProcessInfo, Sandbox, SandboxSpec, Traits
from bashward.sandbox.registry import create_sandbox

__all__ = [
    "BACKENDS",
    "Backend",
    "Config",
    "ConfigError",
    "Diagnosis",
    "ExecSandbox",
    "ExecStream",
    "Guard",
    "Incident",
    "Monitor",
    "Process",
    "ProcessInfo",
    "Receiver",
    "Sandbox",
    "SandboxError",
    "SandboxSpec",
    "Traits",
    "create_sandbox",
]
