"""Whose a container or an image is, and whether that process still lives."""

import contextlib
import fcntl
import os
import socket
from collections.abc import Mapping
from pathlib import Path

MANAGED_BY = "app.kubernetes.io/managed-by"
FOLDER_LABEL = "bashward.folder"
_PLACE_LABEL = "bashward.place"


def owner_labels(folder: Path) -> dict[str, str]:
    """`folder` is a sandbox's own on the host: TMPDIR/bashward-UID/HOST/SANDBOX."""
    return {MANAGED_BY: "bashward", FOLDER_LABEL: str(folder), _PLACE_LABEL: _place(folder)}


def owner_is_alive(labels: Mapping[str, str]) -> bool | None:
    """A host holds a lock on the folder above each of its sandboxes' own. None if we cannot see that."""
    folder = Path(labels.get(FOLDER_LABEL) or "/nowhere/unknown")
    try:
        lock = os.open(folder.parent, os.O_RDONLY | os.O_DIRECTORY)
    except FileNotFoundError:
        # Every host removes the folders of dead ones. But the same path in another container means nothing.
        return False if (place := _place(folder)) and place == labels.get(_PLACE_LABEL) else None
    except OSError:
        return None
    try:
        fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return True
    finally:
        os.close(lock)
    return False


def _place(folder: Path) -> str:
    """Tells the TMPDIR of `folder` from one of the same name elsewhere. Empty if it is not there."""
    with contextlib.suppress(OSError, IndexError):
        status = folder.parents[2].stat()
        return f"{socket.gethostname()}:{status.st_dev}:{status.st_ino}"
    return ""
