"""The `container` back end: Docker or Podman, through the Docker Engine API."""

from bashward.backends.container import doctor
from bashward.backends.container.sandbox import ContainerSandbox
from bashward.guards import network as egress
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
            "sandbox.hide_env_files",
            "sandbox.protect_git",
            "sandbox.parent_repository",
            "sandbox.persist_home",
            "network",
            *egress.KEYS,
            "limits.memory",
            "limits.cpus",
            "limits.processes",
            "limits.disk",
        }
    )
    ignores = frozenset({"sandbox.network_enforced"})

    def create(self, spec: SandboxSpec) -> Sandbox:
        if not spec.config.sandbox.as_built:
            return ContainerSandbox(spec)
        from bashward.backends.container.as_built import AsBuiltSandbox

        return AsBuiltSandbox(spec)

    async def diagnose(self, config: Config) -> Diagnosis:
        return await doctor.diagnose(self, config)

    async def cleanup(self, config: Config) -> list[str]:
        return await doctor.cleanup(config)


backend = ContainerBackend()
