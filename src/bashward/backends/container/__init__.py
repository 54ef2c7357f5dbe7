"""The `container` back end: Docker or Podman, through the Docker Engine API."""

from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType

from bashward.backends.container import builds, doctor, snapshots
from bashward.backends.container.images import ensure_image
from bashward.backends.container.sandbox import ContainerSandbox, connect
from bashward.guards import network as egress
from bashward.sandbox import Backend, Config, Diagnosis, Sandbox, SandboxSpec


class ContainerBackend(Backend):
    name = "container"
    enforces = frozenset(
        {
            "sandbox.image",
            "sandbox.dockerfile",
            "sandbox.devices",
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
    advice = MappingProxyType(
        {"sandbox.caches": "put the dependencies into the image, or keep them with sandbox.persist_home"}
    )

    def create(self, spec: SandboxSpec) -> Sandbox:
        if not spec.config.sandbox.as_built:
            return ContainerSandbox(spec)
        from bashward.backends.container.as_built import AsBuiltSandbox

        return AsBuiltSandbox(spec)

    async def diagnose(self, config: Config) -> Diagnosis:
        return await doctor.diagnose(self, config)

    async def cleanup(self, config: Config) -> list[str]:
        return await doctor.cleanup(config)

    async def build_image(self, config: Config) -> tuple[str, Sequence[str]]:
        engine, dockerfile = (
            await connect(config),
            builds.find_dockerfile(config.sandbox.dockerfile, Path.cwd()),
        )
        image = await builds.build(engine, dockerfile, config.container)
        return image, (await ensure_image(engine, image, config.container))["Config"].get("Entrypoint") or ()

    async def remove_images(self, config: Config, names: Sequence[str] | None) -> list[str]:
        return await snapshots.remove_kept(await connect(config), names)


backend = ContainerBackend()
