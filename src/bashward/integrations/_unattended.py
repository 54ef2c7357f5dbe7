"""Settings for an evaluation, where nobody is there to approve a command."""

import os
from pathlib import Path

from bashward.config import Config, changed_keys, with_values
from bashward.config.layers import keys_in
from bashward.errors import ConfigError


def unattended(config: object) -> Config:
    """From a file, or None. Unless it names a policy, the sandbox alone decides what commands may do."""
    if isinstance(config, str | os.PathLike):
        file = Path(config).expanduser()
        config, names_preset = Config.load(file), "policy.preset" in keys_in([file])
    elif isinstance(config := Config() if config is None else config, Config):
        names_preset = "preset" in changed_keys(config.policy)
    else:
        raise ConfigError(f"config should be the path of a bashward config file, not {config!r:.80}")
    return config if names_preset else with_values(config, {"policy.preset": "sandbox-only"})
