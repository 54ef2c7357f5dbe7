"""The settings that commands find by themselves: the user's own, and a workspace's on top of them."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from bashward.config.places import config_directory, workspace_label
from bashward.config.root import Config, guarding, read_table
from bashward.errors import ConfigError


def usual_config_file() -> Path:
    return config_directory() / "config.toml"


def workspace_config_file(workspace: Path) -> Path:
    return config_directory() / "workspaces" / f"{workspace_label(workspace)}.toml"


def load_layers(files: Iterable[Path]) -> Config:
    """Those of `files` that exist. A later one replaces a value but adds to a list, so no rule is lost."""
    # A link that leads nowhere is an error, since the defaults may be looser than the lost settings.
    present = [file for file in files if os.path.lexists(file)]
    settings: dict[str, Any] = {}
    for file in present:
        settings = _merge(settings, read_table(file))
    try:
        return guarding(Config(**settings), *present)
    except ConfigError as error:
        raise ConfigError(f"{' with '.join(map(str, present))}: {error}") from None


def keys_in(files: Iterable[Path]) -> set[str]:
    """The keys that `files` set, such as "network.ask". A command's own defaults yield to these."""
    tables = [read_table(file) for file in files if os.path.lexists(file)]
    sections = [(name, keys) for table in tables for name, keys in table.items() if isinstance(keys, dict)]
    return {f"{name}.{key}" for name, keys in sections for key in keys}


def _merge(under: Any, over: Any) -> Any:
    if isinstance(under, dict) and isinstance(over, dict):
        return under | {key: _merge(under.get(key), value) for key, value in over.items()}
    if isinstance(under, list) and isinstance(over, list):
        return under + [item for item in over if item not in under]
    return over
