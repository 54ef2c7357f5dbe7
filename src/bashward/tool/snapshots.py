"""`snapshot()`: a prepared task as an image, for other processes to start from."""

from bashward.errors import BashwardError
from bashward.sandbox.images import TakesSnapshots
from bashward.sandbox.lost_files import files_intact, require_files
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session


async def snapshot(session: Session, call: Call, name: str) -> str:
    sandbox = session.sandbox
    if not isinstance(sandbox, TakesSnapshots):
        raise BashwardError('a snapshot needs sandbox.backend = "container" and sandbox.as_built')

    async def save() -> str:
        async with files_intact(session.sandbox):
            await session.prepare_sandbox(call)
            await require_files(session.sandbox)
            return await call.wait(lambda: sandbox.snapshot(name))

    try:
        return await session.in_turn(call, save)
    except Interrupted:
        raise BashwardError("the snapshot was interrupted") from None
