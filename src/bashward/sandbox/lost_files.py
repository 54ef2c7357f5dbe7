"""Keeping the application from taking a replacement sandbox for the one that it prepared.

The model gets a new shell and a notice. A grader or a copy has no way to be told, so it gets `SandboxLost`.
"""

import contextlib
from collections.abc import AsyncIterator

from bashward.errors import BashwardError, SandboxError, SandboxLost
from bashward.sandbox.protocol import Reconnects, Sandbox


async def require_files(sandbox: Sandbox, *, processes_too: bool = False) -> None:
    """Raise SandboxLost if files that existed only in the sandbox are known to be gone.

    A grader needs `processes_too`, since it may ask a server. A copy does not, and must stay possible.
    """
    if not sandbox.alive and isinstance(sandbox, Reconnects):
        await sandbox.await_recovery()
    if sandbox.lost_files:
        raise SandboxLost(f"the sandbox was lost, and its files with it: {sandbox.lost_files}")
    if processes_too and sandbox.lost_processes:
        raise SandboxLost(f"the sandbox's processes were lost: {sandbox.lost_processes}")


@contextlib.asynccontextmanager
async def files_intact(sandbox: Sandbox, *, processes_too: bool = False) -> AsyncIterator[None]:
    """Around work on the sandbox's files. A loss before or during it outranks its result and its error."""
    await require_files(sandbox, processes_too=processes_too)
    try:
        yield
    except BashwardError:
        # The work may have met the loss before our own connection to the sandbox did.
        with contextlib.suppress(SandboxError):
            if sandbox.alive:
                await sandbox.processes()
        await require_files(sandbox, processes_too=processes_too)
        raise
    await require_files(sandbox, processes_too=processes_too)
