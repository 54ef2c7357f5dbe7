"""A run as people read it. All of it goes through `_write`, which lets nothing drive the terminal."""

import json
import os
import re
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TextIO

import typer
from rich.cells import chop_cells

from bashward.agent import events
from bashward.checkpoints import reports
from bashward.checkpoints.values import Change
from bashward.cli.changes import STYLES, Row, files
from bashward.cli.running.pulse import Pulse
from bashward.cli.running.wrapping import WordWrap
from bashward.jobs.info import Job
from bashward.output import printable
from bashward.session.answer import brief
from bashward.tool.result import Result, Status

LIVE_CHARS = 30_000
LAST_LINES = 20
DIFF_LINES = 200
_STYLES: dict[str, dict[str, Any]] = {
    "quiet": {"dim": True},
    "thought": {"dim": True, "italic": True},
    "call": {"fg": "cyan", "bold": True},
    "good": {"fg": "green"},
    "bad": {"fg": "red"},
    "warning": {"fg": "yellow"},
    **STYLES,
}
_EDITOR = "str_replace_based_edit_tool"
_WAITING = "waiting for the model"
# Spaces and joiners that French, Japanese, Persian and emoji need. Only in a command are they spelled out.
_OF_WRITING = re.compile("([\xa0\u2009\u202f\u3000\u200c\u200d]+)")
_DIFF_STYLES = {"+": "good", "-": "bad", "@": "quiet"}
_STATUSES = {
    Status.RUNNING: "moved to the background",
    Status.TIMED_OUT: "timed out",
    Status.INTERRUPTED: "interrupted",
    Status.REFUSED: "refused",
    Status.INVALID: "not run",
    Status.SHELL_LOST: "shell lost",
}


class TextView:
    """The conversation goes to `out`; what bashward itself has to say goes to `err`."""

    def __init__(self, out: TextIO, err: TextIO) -> None:
        self._out, self._err = out, err
        fancy = out.isatty() and out.encoding.lower() == "utf-8"
        # A command's output stands behind a bar, so that it cannot pass for a line of ours.
        self._bar, self._tick, self._cross = ("│ ", "✓ ", "✗ ") if fancy else ("| ", "", "")
        self._in_place = out.isatty() and err.isatty() and os.environ.get("TERM") != "dumb"
        self._pulse = Pulse(err)
        self._workspace = ""
        self._began = 0.0
        self._in_line = False
        self._section = ""
        self._prose_style = ""
        self._wrap: WordWrap | None = None
        self._live = 0
        self._said = False

    def started(self, *, model: str, sandbox: str, workspace: str, resumed: bool, **_: object) -> None:
        self._workspace = workspace
        where = "no sandbox" if sandbox == "none" else f"{sandbox} sandbox"
        self._line(f"{'Resuming with ' * resumed}{model} in {workspace} ({where})", "quiet", self._err)

    def working(self) -> AbstractContextManager[None]:
        """Around a task."""
        self._began, self._section, self._said = time.monotonic(), "", False
        self._pulse.waiting_for(_WAITING)
        return self._pulse.beating() if self._in_place else nullcontext()

    def asking(self) -> AbstractContextManager[None]:
        """Around a question to the user."""
        return self._pulse.paused()

    def show(self, event: events.Event) -> None:
        match event:
            case events.Text(text):
                self._prose(text, "")
            case events.Thinking(text):
                self._prose(text, "thought")
            case events.ServerCall(_, name, input):
                self._begin_call(f"{name} (on the server) {_compact(input)}")
            case events.CallDrafting(_, name):
                self._end_line()
                self._section = ""
                what = {"bash": "a command", _EDITOR: "an edit"}.get(name, "a call")
                self._pulse.waiting_for(f"the model is writing {what}")
            case events.CallStarted(_, name, input):
                self._begin_call(_title(name, input, self._workspace))
                self._pulse.waiting_for("running")
            case events.CallFinished(_, name, result):
                self._end_call(name, result)
                self._pulse.waiting_for(_WAITING)
            case events.TurnEnded(kept=kept):
                self._end_line()
                if self._said and not kept:
                    self._line("[that reply was discarded]", "warning")
                self._section, self._said = "", False
                self._pulse.waiting_for(_WAITING)
            case events.Notice(message):
                self._line(message, "warning", self._err)

    def output(self, _call_id: str, text: str) -> None:
        if (room := LIVE_CHARS - self._live) > 0:
            self._barred(text[:room])
        if 0 <= room < len(text):
            self._line("[more output follows; its end will be shown]", "quiet")
        self._live += len(text)

    def notice(self, message: str) -> None:
        self._line(message, "quiet", self._err)

    def rows(self, rows: Iterable[Row]) -> None:
        self._end_line()
        for row in rows:
            for text, style in row:
                self._write(text.removesuffix("\r"), style, self._out, flush=False)
            self._write("\n", "", self._out, flush=False)
        self._out.flush()

    def resumable(self, command: str) -> None:
        """Left to the terminal to wrap, so that it can be copied."""
        self._write(f"to go on: {printable(command, keep_newlines=False)}\n", "quiet", self._err)

    def finished(
        self,
        *,
        outcome: str,
        message: str,
        turns: int,
        usage: events.Usage,
        changes: Sequence[Change] = (),
        jobs: Sequence[Job] = (),
        host_may_run: Sequence[str] = (),
        next_steps: str = "",
        **_: object,
    ) -> None:
        self._end_line(after_ctrl_c=outcome == "interrupted")
        self._write("\n", "", self._err)
        if message:
            self._line(f"bashward: {message}", "warning" if outcome == "interrupted" else "bad", self._err)
        if changes:
            self._line(
                f"{files(len(changes))} changed: {reports.summary(changes)} ({next_steps})", "", self._err
            )
        for job in jobs:
            facts = f"job {job.number} has run for {_duration(job.age)}, and ends when bashward does"
            self._line(f"{facts}: {brief(job.command)}", "", self._err)
        if host_may_run:
            self._line(reports.told_of_risks(host_may_run), "warning", self._err)
        if turns or usage.total:
            self.notice(
                f"{turns} turn{'s' * (turns != 1)} in {_duration(time.monotonic() - self._began)}; "
                f"tokens: {usage.input_tokens:,} in, "
                f"{usage.cache_read_input_tokens:,} cache read, "
                f"{usage.cache_creation_input_tokens:,} cache write, {usage.output_tokens:,} out"
            )

    def _prose(self, text: str, style: str) -> None:
        if self._section != f"prose {style}":
            if not (text := text.lstrip()):
                return
            self._begin(f"prose {style}")
            self._prose_style, self._wrap = style, WordWrap(width) if (width := _width(self._out)) else None
        self._said = True
        self._write(self._wrap.feed(_harmless(text)) if self._wrap else text, style, self._out)

    def _begin(self, section: str) -> None:
        self._end_line()
        self._write("\n", "", self._out)
        self._section = section

    def _begin_call(self, title: str) -> None:
        self._begin("call")
        self._live = 0
        self._write(title.rstrip("\n").replace("\n", "\n  ") + "\n", "call", self._out)

    def _end_call(self, name: str, result: Result) -> None:
        self._end_line(after_ctrl_c=result.status is Status.INTERRUPTED)
        if name == "bash":
            if self._live > LIVE_CHARS:
                self._barred(_end_of(result.output))
            elif not self._live:
                self._barred(result.output)
            self._background(result)
        elif diff := getattr(result, "diff", ""):
            self._diff(diff)
        elif result.is_error:
            self._barred(result.output)
        status = _STATUSES.get(result.status) or ("failed" if result.is_error else "done")
        if result.status is Status.EXITED and name == "bash" and result.exit_code is not None:
            status = f"exit {result.exit_code}"
        for notice in result.notices:
            if notice != f"exit code {result.exit_code}":
                self._line(f"[{notice}]", "warning" if result.is_error else "quiet")
        # For a single edit, the title and the diff already show the change.
        if result.changes and (name == "bash" or len(result.changes) > 1):
            self._line(reports.summary(result.changes, 3), "warning")
        if result.status not in (Status.REFUSED, Status.INVALID):
            status += f" in {_duration(result.duration)}"
        mark, style = (self._cross, "bad") if result.is_error else (self._tick, "good")
        self._line(mark + status, style)

    def _background(self, result: Result) -> None:
        """What jobs printed is not shown live, but the model reads it, so the user should too."""
        rest = result.content.removeprefix(result.output).lstrip("\n")
        rest = rest.removesuffix("\n".join(f"[{notice}]" for notice in result.notices))
        label, _, printed = rest.partition("\n")
        if printed:
            self._line(label, "quiet")
            self._barred(_end_of(printed))

    def _diff(self, diff: str) -> None:
        lines = diff.removesuffix("\n").split("\n")
        lines = lines[2:] if lines[0].startswith("--- ") else lines
        for line in lines[:DIFF_LINES]:
            self._barred(line.removesuffix("\r")[:2000] + "\n", _DIFF_STYLES.get(line[:1], ""))
        if len(lines) > DIFF_LINES:
            self._line(f"[{len(lines) - DIFF_LINES:,} more lines]", "quiet")

    def _barred(self, text: str, style: str = "") -> None:
        if (
            room := _width(self._out) - len(self._bar)
        ) > 1:  # A row that the terminal wrapped would lack the bar.
            lines = _harmless(text).expandtabs().split("\n")
            text = "\n".join(row for line in lines for row in chop_cells(line, room) or [""])
        *whole, rest = text.split("\n")
        for line in filter(None, [*(f"{line}\n" for line in whole), rest]):
            if not self._in_line:
                self._write(self._bar, "quiet", self._out, flush=False)
            self._write(line, style, self._out, flush=False)
        self._out.flush()

    def _line(self, text: str, style: str, stream: TextIO | None = None) -> None:
        self._end_line()
        text, stream = printable(text, keep_newlines=False) + "\n", stream or self._out
        self._write(WordWrap(width).feed(text) if (width := _width(stream)) else text, style, stream)

    def _end_line(self, *, after_ctrl_c: bool = False) -> None:
        if self._wrap:
            wrap, self._wrap = self._wrap, None
            self._write(wrap.flush(), self._prose_style, self._out)
        if self._in_line:
            self._write("\n", "", self._out)
        elif after_ctrl_c and self._in_place:
            self._pulse.erase()  # The terminal has echoed ^C.

    def _write(self, text: str, style: str, stream: TextIO, *, flush: bool = True) -> None:
        if not text:
            return
        ends_line = text.endswith("\n")
        text = printable(text) if style == "call" else _harmless(text)
        text = text.encode(stream.encoding, "backslashreplace").decode(stream.encoding)
        if style and stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb":
            text = "\n".join(line and typer.style(line, **_STYLES[style]) for line in text.split("\n"))
        with self._pulse.cleared():
            if stream is self._out:
                self._in_line, self._pulse.line_is_free = not ends_line, ends_line
            stream.write(text)
            if flush:
                stream.flush()


def _width(stream: TextIO) -> int:
    """The terminal's width, or 0 for a pipe or a file."""
    return os.get_terminal_size(stream.fileno()).columns if stream.isatty() else 0


def _harmless(text: str) -> str:
    pieces = _OF_WRITING.split(text)
    return "".join(piece if index % 2 else printable(piece) for index, piece in enumerate(pieces))


def _end_of(output: str) -> str:
    return "\n".join(output.splitlines()[-LAST_LINES:])[-4000:]


def _title(name: str, input: Any, workspace: str) -> str:
    match name, input:
        case "bash", {"command": str(command)}:
            return "restart the shell, then\n" * bool(input.get("restart")) + f"$ {command}"
        case "bash", {"restart": True}:
            return "restart the shell"
        case "str_replace_based_edit_tool", {"command": str(verb), "path": str(path)}:
            verb = {"str_replace": "edit", "insert": "insert into"}.get(verb, verb)
            return printable(f"{verb} {path.removeprefix(workspace + '/')}", keep_newlines=False)
    return f"{name} {_compact(input)}"


def _compact(input: Any) -> str:
    text = json.dumps(input, ensure_ascii=False)
    return text if len(text) <= 300 else f"{text[:300]}..."


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{max(1, round(seconds * 1000))} ms"
    return f"{seconds:.1f} s" if seconds < 60 else f"{int(seconds // 60)} min {int(seconds % 60)} s"
