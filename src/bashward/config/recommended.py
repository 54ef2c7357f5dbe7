"""What `bashward run` and the file from `bashward init` turn on. The library's defaults leave these off."""

from typing import TypeVar

from bashward.config.root import Config

RECOMMENDED: dict[str, object] = {
    "checkpoints.enabled": True,
    "limits.on_timeout": "background",
    "sandbox.hide_env_files": True,
    "network.ask": True,
}

_C = TypeVar("_C", bound=Config)


def with_recommended(config: _C) -> _C:
    """A copy of `config` with the recommended value for each key that the user did not set.

    The keys still count as defaults, so a back end that cannot honour one does not refuse to start.
    """
    for key, value in RECOMMENDED.items():
        name, _, field = key.partition(".")
        section = getattr(config, name)
        if field not in section.model_fields_set:
            section = section.model_copy(update={field: value})
            section.model_fields_set.discard(field)
            config = config.model_copy(update={name: section})
    return config
