"""Where bashward keeps its own files. Commands never see these folders."""

import hashlib
import os
import re
import tempfile
from pathlib import Path

import platformdirs


def config_directory() -> Path:
    return platformdirs.user_config_path("bashward")


def state_directory() -> Path:
    return platformdirs.user_state_path("bashward")


def workspace_label(workspace: Path) -> str:
    """For a file's name. The hash tells workspaces apart, and the rest is for whoever lists the folder."""
    real = os.path.realpath(os.path.expanduser(workspace))
    name = re.sub(r"[^A-Za-z0-9_-]+", "_", os.path.basename(real))[:40]
    return f"{name}-{hashlib.sha256(os.fsencode(real)).hexdigest()[:32]}"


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
