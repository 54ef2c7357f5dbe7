"""`bashward audit show` and `bashward audit verify`."""

import io
import os
import re
import sys
from collections.abc import Iterable, Iterator
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bashward.cli.options import ConfigFile, load_settings

if TYPE_CHECKING:
    from bashward.audit.query import Entry
    from bashward.audit.reader import Line

app = typer.Typer(help="Read the audit log, or check its chain.", no_args_is_help=True)

LogFile = Annotated[
    Path | None,
    typer.Argument(metavar="FILE", help="The log, or - for standard input. Default: the configured one."),
]
_COLOURS = {"heading": "1;36", "command": "1", "detail": "2", "trouble": "31"}


class Kind(StrEnum):
    CALL = "call"
    OUTPUT = "output"
    REFUSED = "refused"
    RESTART = "restart"
    JOB = "job"
    CHANGED = "changed"
    UNDO = "undo"
    LIMIT = "limit"
    EGRESS = "egress"
    WALL = "wall"
    OPENED = "opened"
    CLOSED = "closed"


@app.command()
def show(
    file: LogFile = None,
    config: ConfigFile = None,
    shell: Annotated[str, typer.Option(metavar="ID", help="Only shells whose id starts with this.")] = "",
    workspace: Annotated[
        Path | None,
        typer.Option("--workspace", "-w", metavar="DIR", help="Only shells opened in this folder."),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="NAME=VALUE", help="Only records with this label. Repeatable.")
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="From this time: 2025-03-01T14:30, or an age like 2h.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")] = None,
    grep: Annotated[str, typer.Option(metavar="TEXT", help="Only commands that contain this text.")] = "",
    kind: Annotated[
        list[Kind] | None,
        typer.Option("--kind", metavar="KIND", help=f"Only these records: {', '.join(Kind)}. Repeatable."),
    ] = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only calls that failed, were refused or never ended.")
    ] = False,
    last: Annotated[
        int | None, typer.Option("--last", "-n", min=1, metavar="N", help="Only the last N matching calls.")
    ] = None,
    no_output: Annotated[bool, typer.Option("--no-output", help="Leave out what commands printed.")] = False,
    full_output: Annotated[
        bool,
        typer.Option("--full-output", help="Show the uncut output that audit.full_output kept."),
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the matching records as JSON Lines.")
    ] = False,
) -> None:
    """Print the log as a terminal transcript."""
    import json

    from bashward.audit import query
    from bashward.audit.transcript import transcript

    wanted = query.Filter(
        shell=shell,
        workspace=os.path.realpath(workspace.expanduser()) if workspace else "",
        labels=dict(map(_label, label or ())),
        since=_time(since, "--since"),
        until=_time(until, "--until"),
        command=grep,
        kinds=frozenset(kind or ()),
        failed=failed,
        full_output=(full_output or as_json) and not no_output,
    )
    entries = _readable(query.select(_lines(file, config, workspace), wanted))
    if last:
        entries = query.last_calls(entries, min(last, sys.maxsize))
    _prepare_stdout(live=str(file) == "-")
    if as_json:
        for entry in entries:
            # Encoded afresh, since the file may hold raw control characters that we never wrote.
            print(json.dumps(entry.record, separators=(",", ":")))
        return
    colours = _COLOURS if sys.stdout.isatty() and not os.environ.get("NO_COLOR") else {}
    for style, text in transcript(entries, output=not no_output):
        print(f"\x1b[{colours[style]}m{text}\x1b[0m" if style in colours else text)


@app.command()
def verify(
    file: LogFile = None,
    config: ConfigFile = None,
    expect: Annotated[
        str | None,
        typer.Option(metavar="HASH", help="A hash noted earlier. Fail unless the chain still holds it."),
    ] = None,
) -> None:
    """Check the hash chain. Exits with 1 and names the first bad record if it is broken."""
    from bashward.audit.verify import verify
    from bashward.output import printable

    if expect is not None and not re.fullmatch("[0-9a-f]{64}", expect := expect.strip().lower()):
        raise typer.BadParameter("should be 64 hex digits, as verify prints them", param_hint="--expect")
    report = verify(_lines(file, config), expect=expect)
    count = f"{report.records:,} record{'' if report.records == 1 else 's'}"
    rows = [f"note: {note}" for note in report.notes]
    if report.fault:
        rows += [f"broken: {report.fault}", f"{count} checked before that"]
    elif report.head:
        rows += [f"ok: {count}, chain intact", f"last hash: {report.head.hash}"]
    else:
        rows += ["ok: the log has no records"]
    _prepare_stdout(live=False)
    for row in rows:
        print(printable(row, keep_newlines=False))
    if report.fault:
        raise typer.Exit(1)


def _lines(file: Path | None, config: Path | None, workspace: Path | None = None) -> "Iterator[Line]":
    from bashward.audit import log_path
    from bashward.audit.reader import read_lines

    if file is None:
        return read_lines(log_path(load_settings(config, workspace or Path.cwd()).audit))
    return read_lines(Path("/dev/stdin") if str(file) == "-" else file)


def _readable(selected: "Iterable[Entry | Line]") -> "Iterator[Entry]":
    from bashward.audit.query import Entry
    from bashward.errors import AuditError
    from bashward.output import printable

    for item in selected:
        if isinstance(item, Entry):
            yield item
        elif item.number == 1 and not item.text.startswith((b"{", b"\0")):
            raise AuditError(f"{item.file} is not an audit log: its first line is not a record")
        else:
            place = printable(item.place, keep_newlines=False)
            print(f"skipped {place}: not a whole record; see `bashward audit verify`", file=sys.stderr)


def _label(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise typer.BadParameter(f"should be NAME=VALUE, not {text!r}", param_hint="--label")
    return name, value


def _time(text: str | None, option: str) -> datetime | None:
    from bashward.audit.query import parse_time

    try:
        return None if text is None else parse_time(text)
    except ValueError as error:
        raise typer.BadParameter(f"{error}, not {text!r}", param_hint=option) from None


def _prepare_stdout(*, live: bool) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace", line_buffering=live or sys.stdout.line_buffering)
