"""A pod for each tool. docs/kubernetes.md says what it enforces."""

from types import MappingProxyType

from bashward.backends.kubernetes import cleanup, doctor, sandbox
from bashward.guards import network as egress
from bashward.sandbox import Backend, Config, Diagnosis, Sandbox, SandboxSpec

_NO_HOST_PATHS = "a pod cannot see the host's paths; upload the files, or mount a volume in kubernetes.pod"


class KubernetesBackend(Backend):
    name = "kubernetes"
    enforces = frozenset(
        {
            "sandbox.image",
            "sandbox.devices",
            "sandbox.as_built",
            "sandbox.entry_point",
            "network.open",
            "sandbox.hide",
            "sandbox.hide_env_files",
            "sandbox.protect_git",
            "sandbox.network_enforced",
            "network",
            *egress.KEYS,
            "limits.memory",
            "limits.cpus",
            "limits.disk",
        }
    )
    advice = MappingProxyType(
        {
            "sandbox.read": _NO_HOST_PATHS,
            "sandbox.write": _NO_HOST_PATHS,
            "sandbox.dockerfile": "a cluster builds nothing; push the image, and set sandbox.image",
            "limits.processes": "a pod cannot have its own limit on processes; set podPidsLimit on the nodes",
        }
    )

    def create(self, spec: SandboxSpec) -> Sandbox:
        return sandbox.create(spec)

    async def diagnose(self, config: Config) -> Diagnosis:
        return await doctor.diagnose(self, config)

    async def cleanup(self, config: Config) -> list[str]:
        return await cleanup.remove_abandoned(config)


backend = KubernetesBackend()
