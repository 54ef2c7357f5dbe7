"""Where commands run: one small protocol, and a package for each back end."""

import importlib

from bashward.sandbox.protocol import Incident, Process, ProcessInfo, Sandbox, SandboxSpec

__all__ = ["BACKENDS", "Incident", "Process", "ProcessInfo", "Sandbox", "SandboxSpec", "create_sandbox"]

# Each module has `create(spec) -> Sandbox` and `async diagnose(config) -> Diagnosis`. They are imported
# on demand, since each needs libraries, or a kernel, that the others do not.
BACKENDS = {
    "bubblewrap": "bashward.backends.bubblewrap",
    "container": "bashward.backends.container",
    "kubernetes": "bashward.backends.kubernetes",
    "none": "bashward.backends.unconfined",
}


def create_sandbox(spec: SandboxSpec) -> Sandbox:
    """The configured back end, not yet started."""
    sandbox: Sandbox = importlib.import_module(BACKENDS[spec.config.sandbox.backend]).create(spec)
    return sandbox
