"""Typed, frozen settings: a module for each section of the config file."""

from bashward.config.places import config_directory, state_directory
from bashward.config.root import Config, guarded_files, guarding, with_values
from bashward.config.values import changed_keys, format_size

__all__ = [
    "Config",
    "changed_keys",
    "config_directory",
    "format_size",
    "guarded_files",
    "guarding",
    "state_directory",
    "with_values",
]
