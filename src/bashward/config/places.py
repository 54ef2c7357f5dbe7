"""Where bashward keeps its own files. Commands never see these folders."""

import os
import tempfile
from pathlib import Path

import platformdirs


def config_directory() -> Path:
    return platformdirs.user_config_path("bashward")


def state_directory() -> Path:
    return platformdirs.user_state_path("bashward")


def state_remedy(path: Path) -> str:
    """The end of an error about writing `path`, if the cause is a home that cannot be written."""
    nearest = next(folder for folder in path.absolute().parents if os.path.exists(folder))
    if not path.is_relative_to(state_directory()) or os.access(nearest, os.W_OK):
        return ""
    # This is a folder that `tempfile` has just written to.
    spare = Path(tempfile.gettempdir(), f"state-{os.geteuid()}")
    return (
        f". bashward keeps its records under your home, and {nearest} cannot be written. Remedy: "
        f"`export XDG_STATE_HOME={spare}`, or name a folder that lasts, outside the workspace"
    )
