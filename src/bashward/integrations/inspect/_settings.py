"""From what a task or a sample names as its sandbox's config to our own settings."""

from pathlib import Path

from inspect_ai.util import ComposeConfig, is_compose_yaml, is_dockerfile

from bashward.config import Config, with_values
from bashward.config.layers import keys_in
from bashward.errors import ConfigError
from bashward.integrations._unattended import unattended
from bashward.sandbox.backend import find_backend
from bashward.sandbox.images import KeepsImages

# Inspect's own Docker sandbox gives this to an image's ENTRYPOINT.
_IDLE = ("tail", "-f", "/dev/null")
_NO_COMPOSE = """\
the sandbox "bashward" does not run compose files, and this task has {what}. Keep Inspect's own Docker
sandbox, and give the model our shell in it:

    from bashward.integrations.inspect import bash

    Task(..., solver=[use_tools(bash()), generate()], sandbox={sandbox})"""


async def resolve(given: object, beside: list[str]) -> Config:
    """With any Dockerfile built. `beside` are the names that Inspect looks for: our own file, then others."""
    ours, *others = beside
    file = Path(given).expanduser() if isinstance(given, str) else None
    if file and file.name == ours and not {"sandbox.image", "sandbox.dockerfile"} & set(keys_in([file])):
        # Inspect stops at the first file that it finds, and limits alone must not cost a task its image.
        config = unattended(given)
        found = next((str(each) for each in map(file.with_name, others) if each.is_file()), None)
        if found and ("sandbox.backend" not in keys_in([file]) or config.sandbox.backend == "container"):
            return await _of_docker(found, config)
    if isinstance(given, ComposeConfig) or is_compose_yaml(given) or _is_dockerfile(given):
        return await _of_docker(given, unattended(None))
    config = unattended(given)
    if dockerfile := config.sandbox.dockerfile:
        path = (file.parent if file else Path()) / Path(dockerfile).expanduser()
        config, _ = await _built(config, path)
    return config


def _is_dockerfile(given: object) -> bool:
    return bool(is_dockerfile(given)) and not str(given).endswith(".toml")


async def _of_docker(given: object, config: Config) -> Config:
    if not isinstance(given, str):
        raise ConfigError(_NO_COMPOSE.format(what="a ComposeConfig", sandbox='("docker", compose_config)'))
    if not _is_dockerfile(given):
        raise ConfigError(_NO_COMPOSE.format(what=given, sandbox=f'("docker", "{Path(given).name}")'))
    config = with_values(config, {"sandbox.backend": "container", "sandbox.as_built": True})
    config, entry_point = await _built(config, Path(given))
    if entry_point and not config.sandbox.entry_point:
        return with_values(config, {"sandbox.entry_point": (*entry_point, *_IDLE)})
    return config


async def _built(config: Config, dockerfile: Path) -> tuple[Config, tuple[str, ...]]:
    """The settings with the image in the Dockerfile's place, and that image's ENTRYPOINT."""
    config = with_values(config, {"sandbox.dockerfile": str(dockerfile)})
    if not isinstance(backend := find_backend(config.sandbox.backend), KeepsImages):
        raise ConfigError('sandbox.dockerfile needs sandbox.backend = "container"')
    image, entry_point = await backend.build_image(config)
    return with_values(config, {"sandbox.dockerfile": "", "sandbox.image": image}), tuple(entry_point)
