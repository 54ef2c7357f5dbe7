"""The `container` back end: Docker or Podman, through the Docker Engine API."""

from types import MappingProxyType

from bashward.backends.container import doctor
from bashward.backends.container.as_built import AsBuiltSandbox
from bashward.backends.container.sandbox import ContainerSandbox
from bashward.sandbox import Backend, Config, Diagnosis, Sandbox, SandboxSpec


class ContainerBackend(Backend):
    name = "container"
    enforces = frozenset(
        {
            "sandbox.image",
            "sandbox.as_built",
            "sandbox.entry_point",
            "network.open",
            "sandbox.read",
            "sandbox.write",
            "sandbox.hide",
            "sandbox.protect_git",
            "network",
            "limits.memory",
            "limits.cpus",
            "limits.processes",
            "limits.disk",
        }
    )
    ignores = frozenset({"sandbox.network_enforced"})
    advice = MappingProxyType(
        {"network.allow": "its containers have no network at all; remove it, or use the bubblewrap back end"}
    )

    def create(self, spec: SandboxSpec) -> Sandbox:
        return AsBuiltSandbox(spec) if spec.config.sandbox.as_built else ContainerSandbox(spec)

    async def diagnose(self, config: Config) -> Diagnosis:
        return await doctor.diagnose(self, config)

    async def cleanup(self, config: Config) -> list[str]:
        return await doctor.cleanup(config)


backend = ContainerBackend()
