"""The tools' methods for checkpoints, each in turn with the calls."""

import warnings
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from bashward.checkpoints.session_checkpoints import SessionCheckpoints
from bashward.checkpoints.values import Change, Checkpoint, Undone
from bashward.errors import BashwardError, BashwardWarning
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session

if TYPE_CHECKING:
    from bashward.checkpoints.diff import FileDiff
    from bashward.files.entries import Delta

_T = TypeVar("_T")

MAX_LABEL = 10_000


async def checkpoint(session: Session, call: Call, label: str) -> Checkpoint:
    if not isinstance(label, str) or len(label) > MAX_LABEL:
        raise BashwardError(f"a label must be text of {MAX_LABEL:,} characters at most, not {label!r:.80}")
    return await _in_turn(session, call, lambda keeper: keeper.checkpoint(label))


async def checkpoints(session: Session, call: Call) -> list[Checkpoint]:
    return await _in_turn(session, call, lambda keeper: keeper.checkpoints())


async def changes(session: Session, call: Call, since: object) -> list[Change]:
    return await _in_turn(session, call, lambda keeper: keeper.changes(since))


async def delta(session: Session, call: Call, since: object) -> "Delta":
    return await _in_turn(session, call, lambda keeper: keeper.delta(since))


async def diffs(session: Session, call: Call, since: object) -> "list[FileDiff]":
    return await _in_turn(session, call, lambda keeper: keeper.diffs(since))


async def diff(session: Session, call: Call, since: object) -> str:
    return "".join(each.text for each in await diffs(session, call, since))


async def undo(session: Session, call: Call, to: object, force: bool) -> Undone:
    return await _in_turn(session, call, lambda keeper: keeper.undo(to, force is True))


def warned(undone: Undone) -> Undone:
    """On the caller's own stack, for a caller who looks only at the list."""
    if undone.notes:
        warnings.warn(f"undo: {'; '.join(undone.notes)}", BashwardWarning, stacklevel=3)
    return undone


async def _in_turn(session: Session, call: Call, use: Callable[[SessionCheckpoints], Awaitable[_T]]) -> _T:
    if not session.config.checkpoints.enabled:
        raise BashwardError("checkpoints are off: set checkpoints.enabled = true")

    async def work() -> _T:
        await session.prepare_sandbox(call)
        return await use(session.use(SessionCheckpoints))

    try:
        return await session.in_turn(call, work)
    except Interrupted:
        raise BashwardError("interrupted before anything was done") from None
