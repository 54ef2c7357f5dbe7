"""The tools' methods for checkpoints. Those that only read do not wait for a call that runs or asks."""

import warnings
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from bashward.checkpoints.session_checkpoints import SessionCheckpoints
from bashward.checkpoints.values import Change, Checkpoint, Undone
from bashward.errors import BashwardError, BashwardWarning
from bashward.files.entries import Delta, visible
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session

if TYPE_CHECKING:
    from bashward.checkpoints.diff import FileDiff

_T = TypeVar("_T")

MAX_LABEL = 10_000


async def checkpoint(session: Session, call: Call, label: str) -> Checkpoint:
    if not isinstance(label, str) or len(label) > MAX_LABEL:
        raise BashwardError(f"a label must be text of {MAX_LABEL:,} characters at most, not {label!r:.80}")
    return await _using(session, call, lambda own: own.checkpoint(label), in_turn=True, begins=True)


async def checkpoints(session: Session, call: Call) -> list[Checkpoint]:
    return await _using(session, call, lambda own: own.checkpoints())


async def changes(session: Session, call: Call, since: object) -> list[Change]:
    return visible(await delta(session, call, since))


async def delta(session: Session, call: Call, since: object) -> Delta:
    return await _using(session, call, lambda own: own.delta(since))


async def diffs(session: Session, call: Call, since: object) -> "list[FileDiff]":
    return await _using(session, call, lambda own: own.diffs(since))


async def diff(session: Session, call: Call, since: object) -> str:
    return "".join(each.text for each in await diffs(session, call, since))


async def undo(session: Session, call: Call, to: object, force: bool) -> Undone:
    return await _using(session, call, lambda own: own.undo(to, force is True), in_turn=True)


def warned(undone: Undone) -> Undone:
    """Warn with the notes, for a caller who looks only at the list. The tool calls this itself."""
    if undone.notes:
        warnings.warn(f"undo: {'; '.join(undone.notes)}", BashwardWarning, stacklevel=3)
    return undone


async def _using(
    session: Session,
    call: Call,
    use: Callable[[SessionCheckpoints], Awaitable[_T]],
    *,
    in_turn: bool = False,
    begins: bool = False,
) -> _T:
    """`in_turn` waits for a running call. With `begins`, a tool that does not record yet starts to."""
    if not session.config.checkpoints.enabled:
        raise BashwardError("checkpoints are off: set checkpoints.enabled = true")
    own = session.use(SessionCheckpoints)

    async def work() -> _T:
        await (session.prepare_sandbox if in_turn else session.prepare_beside_calls)(call)
        if begins and not own.is_recording:
            await own.begin(call)
        if own.failure:
            raise BashwardError(f"there are no checkpoints: {own.failure}")
        if not own.is_recording:
            raise BashwardError(
                "there are no checkpoints yet: a temporary fork, or a tool without a workspace, records from "
                "its first checkpoint() on"
            )
        return await use(own)

    try:
        return await (session.in_turn(call, work) if in_turn else work())
    except Interrupted:
        raise BashwardError("interrupted before anything was done") from None
