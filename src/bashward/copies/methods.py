"""The tools' `upload` and `download`."""

import os
import posixpath
from pathlib import Path

from bashward.copies.download import download as copy_out
from bashward.errors import BashwardError
from bashward.guards.upload import upload as copy_in
from bashward.sandbox.lost_files import files_intact, require_files
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session


async def upload(session: Session, call: Call, source: str | os.PathLike[str], target: str) -> dict[str, str]:
    """It waits for a running call, since it changes that call's files."""

    async def work() -> dict[str, str]:
        async with files_intact(session.sandbox):
            await session.prepare(call)
            host, inside = _places(session, source, target)
            session.shell.note_setup()
            return await call.wait(lambda: copy_in(session.sandbox, host, inside))

    try:
        return await session.in_turn(call, work)
    except Interrupted:
        raise BashwardError("the copy was interrupted") from None


async def download(
    session: Session, call: Call, source: str, target: str | os.PathLike[str], force: bool
) -> dict[str, str]:
    """It does not wait for a call that runs or asks."""
    try:
        async with files_intact(sandbox := session.sandbox):
            await session.prepare_beside_calls(call)
            await require_files(sandbox)
            host, inside = _places(session, target, source)
            return await call.wait(lambda: copy_out(sandbox, inside, host, force=force is True))
    except Interrupted:
        raise BashwardError("the copy was interrupted") from None


def _places(session: Session, host: str | os.PathLike[str], inside: str) -> tuple[Path, str]:
    """Both paths, made absolute. Call it after the start, when the sandbox's workspace is known."""
    try:
        inside = posixpath.normpath(posixpath.join(session.sandbox.workspace, inside))
        return Path(host).expanduser().absolute(), inside
    except (TypeError, RuntimeError):
        raise BashwardError(f"a copy needs two paths, not {host!r:.80} and {inside!r:.80}") from None
