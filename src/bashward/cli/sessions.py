"""`bashward sessions`: list a workspace's named sessions, or remove some."""

import json
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from bashward.cli.options import Workspace
from bashward.errors import BashwardError

if TYPE_CHECKING:
    from bashward.session.store import StoredSession

_JSON_VERSION = 1


def command(
    workspace: Workspace = Path(),
    remove: Annotated[
        str | None, typer.Option(metavar="NAME", help="Delete this session, with its home and /tmp.")
    ] = None,
    remove_idle: Annotated[
        int | None,
        typer.Option(
            metavar="DAYS",
            min=1,
            help="Delete every workspace's sessions that are unused for so long and have no open question.",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the list as JSON.")] = False,
) -> None:
    """List a workspace's sessions, with their age, size and open question."""
    from bashward.output.printable import printable
    from bashward.session.store import remove_if_idle, remove_session, stored_sessions

    # It need not exist any more: its sessions outlive it.
    folder = Path(os.path.realpath(os.path.expanduser(workspace)))
    if remove is not None:
        remove_session(folder, remove)
        typer.echo(f"removed {remove}")
    if remove_idle:
        for each in stored_sessions():
            if remove_if_idle(each, remove_idle):
                typer.echo(printable(f"removed {each.name} of {each.workspace}", keep_newlines=False))
    if remove is not None or remove_idle:
        return
    sessions = [_describe(session) for session in stored_sessions(folder)]
    if as_json:
        typer.echo(json.dumps({"version": _JSON_VERSION, "sessions": sessions}))
        return
    width = max((len(session["name"]) for session in sessions), default=0)
    for line in [_row(session, width) for session in sessions] or [f"{folder} has no sessions"]:
        typer.echo(printable(line, keep_newlines=False))


def _describe(session: "StoredSession") -> dict[str, Any]:
    from bashward.session.ledger import QUESTION

    question, trouble = None, None
    try:
        if stored := session.read().get(QUESTION):
            question = {"id": stored["id"], "command": stored["summary"]}
    except (BashwardError, OSError) as error:
        trouble = str(error)
    except (LookupError, TypeError):
        trouble = "its question is damaged"
    return {
        "name": session.name,
        "used_at": session.used_at,
        "size": session.size(),
        "open_in": session.holder(),
        "question": question,
        "trouble": trouble,
    }


def _row(session: dict[str, Any], width: int) -> str:
    facts = [
        session["open_in"] and f"open in {session['open_in']}",
        session["question"] and f"waits for approval: {session['question']['command']}",
        session["trouble"],
    ]
    age, size = _age(time.time() - session["used_at"]), _size(session["size"])
    return f"{session['name']:<{width}}  {age:>10}  {size:>8}  {'; '.join(filter(None, facts))}".rstrip()


def _age(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= length:
            return f"{seconds // length:.0f} {unit} ago"
    return "just now"


def _size(size: int) -> str:
    for unit, shift in (("GB", 30), ("MB", 20)):
        if size >> shift:
            return f"{size / (1 << shift):.1f} {unit}"
    return f"{size / 1024:.0f} KB"
