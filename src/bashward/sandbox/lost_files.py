"""Keeping the application from taking a replacement sandbox for the one that it prepared.

The model gets a new shell and a notice. A grader or a copy has no way to be told, so it gets `SandboxLost`.
"""

import contextlib
from collections.abc import AsyncIterator

from bashward.errors import BashwardError, SandboxError, SandboxLost
from bashward.sandbox.protocol import Reconnects, Sandbox


async def require_files(sandbox: Sandbox) -> None:
    """Raise SandboxLost if files that existed only in the sandbox are known to be gone."""
    if not sandbox.alive and isinstance(sandbox, Reconnects):
        await sandbox.await_recovery()
    if sandbox.lost_files:
        raise SandboxLost(f"the sandbox was lost, and its files with it: {sandbox.lost_files}")


@contextlib.asynccontextmanager
async def files_intact(sandbox: Sandbox) -> AsyncIterator[None]:
    """Around work on the sandbox's files. A loss before or during it outranks its result and its error."""
    await require_files(sandbox)
    try:
        yield
    except BashwardError:
        # The work may have met the loss before our own connection to the sandbox did.
        with contextlib.suppress(SandboxError):
            if sandbox.alive:
                await sandbox.processes()
        await require_files(sandbox)
        raise
    await require_files(sandbox)
