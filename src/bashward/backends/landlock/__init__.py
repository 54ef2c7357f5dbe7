"""The `landlock` back end, for machines that refuse user namespaces. See docs/landlock.md."""

from types import MappingProxyType

from bashward.backends.landlock.closed_folders import close_abandoned
from bashward.backends.landlock.sandbox import Landlock
from bashward.guards import network as egress
from bashward.guards.mounts.ownership import restore_abandoned_ownership
from bashward.host.workers import file_worker
from bashward.sandbox import Backend, Config, Diagnosis, Sandbox, SandboxSpec

_CANNOT_HIDE = "it cannot hide a file in the workspace; move such files out, and remove the key"


class LandlockBackend(Backend):
    name = "landlock"
    enforces = frozenset(
        {
            "sandbox.read",
            "sandbox.write",
            "sandbox.caches",
            "sandbox.devices",
            "sandbox.protect_git",
            "sandbox.persist_home",
            "network",
            *egress.KEYS - {"network.forward"},
            "limits.memory",
            "limits.cpus",
            "limits.processes",
            "limits.disk",
        }
    )
    ignores = frozenset({"sandbox.image", "sandbox.network_enforced"})
    advice = MappingProxyType(
        {
            "sandbox.hide": _CANNOT_HIDE,
            "sandbox.parent_repository": "make the repository's top the workspace",
            "network.forward": "commands' servers listen on the host's own loopback already; remove it",
        }
    )

    def __init__(self, *, on_trial: bool = False) -> None:
        self._on_trial = on_trial

    def create(self, spec: SandboxSpec) -> Sandbox:
        return Landlock(spec, on_trial=self._on_trial)

    async def diagnose(self, config: Config) -> Diagnosis:
        from bashward.backends.landlock.doctor import diagnose

        return await diagnose(LandlockBackend(on_trial=True), config)

    async def cleanup(self, config: Config) -> list[str]:
        done = [f"gave {tree} back to root" for tree in await file_worker.run(restore_abandoned_ownership)]
        return done + [f"closed {folder} again" for folder in await file_worker.run(close_abandoned)]


backend = LandlockBackend()
