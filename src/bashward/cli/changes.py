"""Diffs and undos as people read them, for `diff`, `undo` and `run`."""

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import typer

from bashward.checkpoints.diff import FileDiff
from bashward.checkpoints.values import Change, ChangeKind, Checkpoint, Undone
from bashward.output import printable

Row = list[tuple[str, str]]
"""One line, as pieces of text with the name of each one's style."""

STYLES: dict[str, dict[str, Any]] = {
    "file": {"bold": True},
    "hunk": {"fg": "cyan"},
    "added": {"fg": "green"},
    "removed": {"fg": "red"},
}
_BAR = 30
_LONGEST_COLUMN = 50
_TO_DO = {
    ChangeKind.ADDED: ("bring back", "added"),
    ChangeKind.MODIFIED: ("restore", "hunk"),
    ChangeKind.DELETED: ("remove", "removed"),
}


def diff_rows(diffs: Sequence[FileDiff]) -> Iterator[Row]:
    """Their text is the files' own, and must be made harmless for a terminal."""
    for each in diffs:
        in_header = True
        for line in each.text.removesuffix("\n").split("\n"):
            in_header = in_header and not line.startswith("@@")
            yield [
                (line, "file" if in_header else {"@": "hunk", "+": "added", "-": "removed"}.get(line[0], ""))
            ]


def stat_rows(diffs: Sequence[FileDiff]) -> Iterator[Row]:
    names = [one_line(each.path) for each in diffs]
    width = min(max(map(len, names), default=0), _LONGEST_COLUMN)
    most = max((each.added + each.removed for each in diffs), default=0)
    for name, each in zip(names, diffs, strict=True):
        plus, minus = (-(-count * min(most, _BAR) // max(most, 1)) for count in (each.added, each.removed))
        amount = each.remark or f"{each.added + each.removed:>{len(str(most))}} "
        yield [
            (f"{each.kind:<8} {name:<{width}} | {amount}", ""),
            ("+" * plus, "added"),
            ("-" * minus, "removed"),
        ]
    if diffs:
        added, removed = sum(each.added for each in diffs), sum(each.removed for each in diffs)
        yield [(f"{files(len(diffs))} changed, +{added:,} -{removed:,}", "")]


def undo_rows(changes: Sequence[Change], git: Sequence[str], most: int) -> Iterator[Row]:
    for change in changes[:most]:
        verb, style = _TO_DO[change.kind]
        yield [(f"{verb:<10}", style), (f" {one_line(change.path)}", "")]
    if len(changes) > most:
        yield [(f"and {len(changes) - most:,} more", "")]
    for fact in git[:most]:
        yield [(f"{'git':<10}", "hunk"), (f" {one_line(fact)}", "")]


def checkpoint_rows(checkpoints: Sequence[Checkpoint]) -> Iterator[Row]:
    for each in checkpoints:
        when = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(each.time))
        yield [(f"{each.id:>4}", "file"), (f"  {when}  {one_line(each.label)}".rstrip(), "")]


def amount(undone: Undone) -> str:
    return " and ".join([*([files(len(undone))] if undone else []), *(["git's state"] if undone.git else [])])


def files(count: int) -> str:
    return f"{count:,} file{'s' * (count != 1)}"


def one_line(text: str) -> str:
    return printable(text, keep_newlines=False)


def harmless(line: str) -> str:
    """A file's line, made safe for a terminal. The carriage return of a Windows line end is dropped."""
    return printable(line.removesuffix("\r"))


def show(rows: Iterable[Row], *, colour: bool | None = None) -> None:
    """On stdout. Only where no terminal can read it is a file's text left exact, for `patch`."""
    at_terminal = sys.stdout.isatty()
    if colour is None:
        colour = at_terminal and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    for row in rows:
        pieces = ((harmless(text) if at_terminal or colour else text, style) for text, style in row if text)
        line = "".join(
            typer.style(text, **STYLES[style]) if colour and style else text for text, style in pieces
        )
        sys.stdout.buffer.write(f"{line}\n".encode(sys.stdout.encoding, "backslashreplace"))
    sys.stdout.flush()
