"""The named session in which a conversation's shell waits for `--resume`."""

import contextlib
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from bashward import BashTool
from bashward.agent import Transcript
from bashward.config import Config
from bashward.errors import BashwardError
from bashward.session.approval import Approver
from bashward.session.store import SessionsUnsupported, remove_if_idle, remove_session, stored_sessions

_PREFIX = "bashward-run:"
_MOST_IDLE_DAYS = 30
_MOST_KEPT = 5
"""Sessions kept for one workspace. Each has a home, which may hold a package manager's whole cache."""


@contextlib.contextmanager
def conversations_tool(
    workspace: Path, config: Config, approver: Approver, transcript: Transcript
) -> Iterator[BashTool]:
    """On a back end that keeps no sessions, each run has a new shell."""
    name = _PREFIX + hashlib.sha256(os.fsencode(os.path.realpath(transcript.path))).hexdigest()[:12]
    if transcript.header is None:  # An earlier conversation may have had this path.
        _remove(workspace, name)
    try:
        bash = BashTool(workspace, config=config, approver=approver, session=name)
    except SessionsUnsupported:
        bash = BashTool(workspace, config=config, approver=approver)
    try:
        with bash:
            yield bash
    finally:
        if transcript.header is None:
            _remove(workspace, name)
        ours = [session for session in stored_sessions() if session.name.startswith(_PREFIX)]
        surplus = [session for session in ours if session.workspace == str(bash.workspace)][_MOST_KEPT:]
        for session in ours:
            remove_if_idle(session, 0 if session in surplus else _MOST_IDLE_DAYS)


def _remove(workspace: Path, name: str) -> None:
    with contextlib.suppress(BashwardError):  # There is none, or another run has it open.
        remove_session(workspace, name)
