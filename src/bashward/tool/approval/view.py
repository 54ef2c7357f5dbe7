"""An approval request as rows of styled text. Pure.

The model wrote the command, so nothing of it is left out, nothing in it reaches the terminal raw, and each
of its rows has a margin, which keeps it from passing for our own words.
"""

import itertools
import re
import sys
from collections.abc import Iterator, Sequence

from rich.cells import chop_cells
from rich.syntax import Syntax
from rich.text import Text

from bashward.output import printable
from bashward.policy import Part, Verdict
from bashward.session.approval import ApprovalRequest

_IN_QUESTION = "bold underline"
_STAND_IN = "reverse"
_MARGIN = len("> | ")
_BLANK_RUNS = r"(?P<lines>(?<=\n)(?:[ \t]*+\n){3,})|(?P<blanks>[ \t]{33,})"
# The lexer is a set of regular expressions, which some texts keep busy for time quadratic in their size.
_MOST_HIGHLIGHTED = 10_000
_MOST_LISTED = 8
_ROWS_OF_QUESTION = 4
_PLAIN_COLUMNS = 100


def render(request: ApprovalRequest, width: int, height: int) -> Text:
    parts = [part for part in request.decision.parts if part.verdict is not Verdict.ALLOW]
    rows = list(_rows(_command(request.command, parts), width))
    # These come last, so that they are on the screen however long the command is.
    reasons = list(_reasons(parts, request.decision.reason, width))
    if len(rows) + len(reasons) + _ROWS_OF_QUESTION > height:
        reasons.append(Text(f"The command takes {len(rows):,} rows: scroll up to read it all.", "bold red"))
    heading = "A running command wants the network" if request.host else "Approval needed"
    title = Text.assemble((heading, "bold yellow"), " in ", _one_line(request.directory))
    return Text("\n").join([Text(), Text("\n    ").join(_fold(title, max(width, 40) - 4)), *rows, *reasons])


def as_plain_text(request: ApprovalRequest) -> str:
    """For a client that shows the question in its own way."""
    return render(request, _PLAIN_COLUMNS, sys.maxsize).plain.strip()


def _one_line(text: str) -> str:
    return re.sub(" {9,}", lambda run: f"«{len(run[0]):,} blanks»", printable(text, keep_newlines=False))


def _command(command: str, parts: Sequence[Part]) -> Text:
    hidden = "".join(char for char in set(command) if printable(char) != char)
    special = re.compile(_BLANK_RUNS + (f"|[{re.escape(hidden)}]+" if hidden else ""))
    marked = Text()
    done = 0
    for part in sorted(parts, key=lambda part: (part.start, -part.end)):
        if part.end > done:
            start = max(part.start, done)
            marked.append_text(_visible(command[done:start], special))
            offset = len(marked)
            marked.append_text(_visible(command[start : part.end], special))
            marked.stylize(_IN_QUESTION, offset)
            done = part.end
    marked.append_text(_visible(command[done:], special))
    if len(marked) <= _MOST_HIGHLIGHTED:
        coloured = Syntax("", "bash", theme="ansi_dark").highlight(marked.plain)
        # Only the colours are taken, so that no lexer has a say in what is shown.
        marked.spans = [*(span for span in coloured.spans if span.end <= len(marked)), *marked.spans]
    return marked


def _visible(piece: str, special: re.Pattern[str]) -> Text:
    text = Text()
    done = 0
    for match in special.finditer(piece):
        text.append(piece[done : match.start()].replace("\t", "    "))
        if lines := match["lines"]:
            count = lines.count("\n")
            text.append(f"«{count:,} blank lines»", _STAND_IN).append("\n")
        elif blanks := match["blanks"]:
            text.append(f"«{len(blanks):,} blanks»", _STAND_IN)
        else:
            text.append(printable(match[0]), _STAND_IN)
        done = match.end()
    return text.append(piece[done:].replace("\t", "    "))


def _rows(command: Text, width: int) -> Iterator[Text]:
    for line in command.split("\n"):
        for index, row in enumerate(_fold(line, width - _MARGIN)):
            in_question = any(span.style == _IN_QUESTION for span in row.spans)
            mark = ("> ", "bold yellow") if in_question else "  "
            yield Text.assemble(mark, (": " if index else "| ", "dim"), row)


def _fold(line: Text, width: int) -> Sequence[Text]:
    """Unlike wrapping by words, this drops no blank."""
    ends = list(itertools.accumulate(map(len, chop_cells(line.plain, max(width, 8)))))
    return list(line.divide(ends[:-1]))


def _reasons(parts: Sequence[Part], fallback: str, width: int) -> Iterator[Text]:
    distinct = list(dict.fromkeys((part.text, part.reason) for part in parts))
    lines = [_reason(text, reason) for text, reason in distinct[:_MOST_LISTED]]
    if more := len(distinct[_MOST_LISTED:]):
        lines.append(Text(f"and {more:,} more, marked above"))
    for line in lines or [Text(_shorten(fallback, 300))]:
        for index, row in enumerate(_fold(line, width - len("Why: "))):
            yield Text.assemble("     " if index else ("Why: ", "yellow"), row)


def _reason(text: str, reason: str) -> Text:
    """Most reasons open by quoting their part. One about a function's body or a script quotes that."""
    if reason.startswith(f"`{text}` "):
        return Text(_shorten(reason, 300))
    return Text.assemble((_shorten(text, 60), "bold"), ": ", _shorten(reason, 300))


def _shorten(text: str, most: int) -> str:
    shown = _one_line(text)
    return shown if len(shown) <= most else shown[: most - 3] + "..."
