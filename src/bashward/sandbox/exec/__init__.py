"""What the container and Kubernetes back ends share: a sandbox that is reached only by "exec"."""

from bashward.sandbox.exec.sandbox import HOME, OUTPUT, OWN_PROCESSES, ExecSandbox
from bashward.sandbox.exec.stream import ExecStream, Receiver

__all__ = ["HOME", "OUTPUT", "OWN_PROCESSES", "ExecSandbox", "ExecStream", "Receiver"]
