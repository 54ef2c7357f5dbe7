"""One edit at a time in a folder, among all tools and processes of the host.

A rename cannot be made to depend on what it replaces, so two edits that overlap would both pass their check
and one would be lost. The lock is the folder's, since a file is replaced with its lock.
"""

import asyncio
import contextlib
import fcntl
import os
import time
from collections.abc import AsyncIterator
from pathlib import Path

from bashward.editor.files import FileError
from bashward.sandbox import Sandbox
from bashward.session.call import Call

PATIENCE = 30.0
_PAUSE = 0.002
_LONGEST_PAUSE = 0.02


def host_folder(sandbox: Sandbox, path: str) -> Path | None:
    """Where the host sees the folder of a file in the sandbox. None if it is the sandbox's own."""
    folder = Path(path).parent
    if sandbox.traits.files not in ("host", "mounted"):
        return None
    if folder.is_relative_to(sandbox.workspace):
        return sandbox.spec.workspace / folder.relative_to(sandbox.workspace)
    shared = (sandbox.spec.workspace / os.path.expanduser(text) for text in sandbox.spec.config.sandbox.write)
    if not sandbox.traits.confined or any(Path(path).is_relative_to(os.path.realpath(p)) for p in shared):
        return folder
    return None


@contextlib.asynccontextmanager
async def locked(folder: Path | None, call: Call) -> AsyncIterator[None]:
    """Raises Interrupted, or FileError if the lock is not to be had in time."""
    with contextlib.ExitStack() as stack:
        # A folder that is not there yet has no file to lose, and some network file systems have no such lock.
        with contextlib.suppress(OSError):
            if folder:
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
                stack.callback(os.close, descriptor)
                await call.wait(lambda: _acquire(descriptor))
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child may hold a copy.
        yield


async def _acquire(descriptor: int) -> None:
    deadline, pause = time.monotonic() + PATIENCE, _PAUSE
    while time.monotonic() < deadline:
        with contextlib.suppress(BlockingIOError):
            return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    raise FileError(f"another process has held the lock on its folder for {PATIENCE:g} s")
