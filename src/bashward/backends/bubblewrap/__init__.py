"""The default back end: Linux namespaces, set up by bubblewrap. See docs/security.md."""

from bashward.backends.bubblewrap.sandbox import Bubblewrap
from bashward.guards import network as egress
from bashward.sandbox import Backend, Config, Diagnosis, Sandbox, SandboxSpec


class BubblewrapBackend(Backend):
    name = "bubblewrap"
    enforces = frozenset(
        {
            "sandbox.read",
            "sandbox.write",
            "sandbox.caches",
            "sandbox.devices",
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
    ignores = frozenset({"sandbox.image", "sandbox.network_enforced"})

    def create(self, spec: SandboxSpec) -> Sandbox:
        return Bubblewrap(spec)

    async def diagnose(self, config: Config) -> Diagnosis:
        from bashward.backends.bubblewrap.doctor import diagnose

        return await diagnose(self, config)


backend = BubblewrapBackend()
