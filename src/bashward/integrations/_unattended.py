"""Settings for an evaluation, where nobody is there to approve a command."""

import os

from bashward.config import Config
from bashward.errors import ConfigError


def unattended(config: object) -> Config:
    """From a file, or None. Unless it names a policy, the sandbox alone decides what commands may do."""
    if isinstance(config, str | os.PathLike):
        config = Config.load(config)
    elif not isinstance(config := Config() if config is None else config, Config):
        raise ConfigError(f"config should be the path of a bashward config file, not {config!r:.80}")
    if "preset" in config.policy.model_fields_set:
        return config
    return config.model_copy(update={"policy": config.policy.model_copy(update={"preset": "sandbox-only"})})
