"""Copying files in and out, in turn with the calls."""

import os
import posixpath
from pathlib import Path

from bashward.errors import BashwardError
from bashward.files import transfer
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session


async def copy(
    session: Session, call: Call, host: str | os.PathLike[str], inside: str, *, inwards: bool
) -> dict[str, str]:
    """Each path that was left out, and why. A relative `inside` starts at the workspace."""
    sandbox, outside = session.sandbox, Path(host).expanduser().absolute()
    inside = posixpath.normpath(posixpath.join(sandbox.workspace, inside))

    async def work() -> dict[str, str]:
        await session.prepare(call)
        if inwards:
            return await call.wait(lambda: transfer.upload(sandbox, outside, inside))
        return await call.wait(lambda: transfer.download(sandbox, inside, outside))

    try:
        return await session.in_turn(call, work)
    except Interrupted:
        raise BashwardError("the copy was interrupted") from None
