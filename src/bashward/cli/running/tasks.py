"""One task, or a chat of many, and the exit code that it ends with."""

import contextlib
import os
import re
import sys
from dataclasses import dataclass, field

from bashward import BashTool, Status
from bashward.agent import Agent, ModelError
from bashward.agent.events import CallFinished, CallStarted, Finished, Outcome, TurnEnded
from bashward.cli.running.bringing_back import BringingBack, Unapplied
from bashward.cli.running.json_view import JsonView
from bashward.cli.running.review import HELP, USAGE, Review
from bashward.cli.running.signals import Signals
from bashward.cli.running.text_view import TextView
from bashward.errors import BashwardError
from bashward.session.answer import brief

MAX_TASK_BYTES = 4 << 20
EXIT_CODES = {
    Outcome.DONE: 0,
    "failed": 1,
    Outcome.TURN_LIMIT: 3,
    Outcome.TOKEN_LIMIT: 3,
    Outcome.REFUSED: 4,
    Outcome.TRUNCATED: 5,
    Outcome.CONTEXT_FULL: 5,
    Outcome.STOPPED: 5,
}
_FAREWELLS = ("exit", "quit", "/exit", "/quit")
_LIKE_A_COMMAND = re.compile(r"/+[^/\s]*(?!\S)")
"""A path has a second slash, and goes to the model."""
_HELP = (
    f"The commands are {USAGE}, /help and /exit.",
    "A backslash continues a line. Begin with a space to send the model a message such as ` /tmp is full`.",
)


@dataclass(slots=True)
class Tasks:
    agent: Agent
    bash: BashTool
    view: JsonView | TextView
    signals: Signals
    review: Review
    outcome: str = ""
    """Of the last task."""
    _next_steps: str = "bashward diff, bashward undo"
    _copy: BringingBack = field(init=False)
    _is_applied: bool = True
    """False while a sandbox's copy of the workspace may hold work that nobody has tried to bring back."""

    def work(self, task: str | None) -> int:
        self._copy = BringingBack(self.bash)
        try:
            code = self._work(task)
        finally:
            # However the run ends, since the copy goes with it.
            if trouble := "" if self._is_applied else self._apply():
                self.view.notice(trouble)
        return code or (EXIT_CODES["failed"] if trouble else 0)

    def _apply(self) -> str:
        """Returns what went wrong, if anything did."""
        try:
            notes = self._copy.apply()
        except Unapplied as error:
            return str(error)
        for note in notes:
            self.view.notice(note)
        return ""

    def _work(self, task: str | None) -> int:
        if task is not None:
            return self._run(task)
        if not at_terminal():
            return self._run(None if self.agent.unfinished else read_task())
        self._next_steps = "/diff, /undo"
        if self.agent.unfinished:
            self._run(None)
        self.view.notice(
            "Type a task. Ctrl-C stops a command, and again the task. Ctrl-D leaves; /help has more."
        )
        if self.bash.config.checkpoints.enabled:
            self.view.notice(HELP)
        while not self.signals.terminated:
            self._is_applied = False  # jobs and /undo change files between tasks
            try:
                line = _prompt(editing=isinstance(self.view, TextView))
            except KeyboardInterrupt:
                print(file=sys.stderr)
                if not self.signals.terminated:
                    self.view.notice("Ctrl-D or `exit` leaves.")
                continue
            if line is None or line.strip() in _FAREWELLS:
                return 0
            if line.strip():
                self._take(line)
        return self.signals.exit_code

    def _take(self, line: str) -> None:
        name = line.split()[0]
        if not _LIKE_A_COMMAND.match(line):
            self._run(line)
        elif not self.review.obey(line):
            unknown = [] if name == "/help" else [f"`{brief(line)}` is no command, so nothing was sent."]
            for notice in (*unknown, *_HELP):
                self.view.notice(notice)
        elif name == "/undo" and (trouble := self._apply()):
            self.view.notice(trouble)

    def _run(self, task: str | None) -> int:
        signals, before = self.signals, self.agent.usage
        outcome, message, text, turns = "interrupted", "interrupted", "", 0
        signals.new_task()
        self._is_applied = False
        try:
            events = self.agent.run(self.review.with_news(task), on_output=self.view.output)
            with self.view.working(), contextlib.closing(events):
                for event in events:
                    signals.stop_command = None
                    if isinstance(event, Finished):
                        outcome, message, text = event.outcome, event.message, event.text
                        break
                    turns += isinstance(event, TurnEnded) and event.stop_reason is not None
                    self.view.show(event)
                    if isinstance(event, CallStarted):
                        signals.stop_command = self.bash.interrupt
                    elif isinstance(event, CallFinished) and signals.stopping:
                        break
                    elif isinstance(event, CallFinished) and event.result.status is Status.INTERRUPTED:
                        self.view.notice("The model goes on. Ctrl-C again ends the task.")
        except KeyboardInterrupt:
            pass
        except ModelError as error:
            outcome, message = "failed", str(error)
        signals.stop_command = None
        trouble, self._is_applied = self._apply(), True
        if trouble:
            outcome = "failed" if outcome == Outcome.DONE else outcome
            message = f"{message}; {trouble}" if message else trouble
        self.outcome = outcome
        code = EXIT_CODES.get(outcome, signals.exit_code)
        usage = self.agent.usage - before
        changes, risky = self.review.summary()
        self.view.finished(
            outcome=outcome,
            exit_code=code,
            message=message,
            text=text,
            turns=turns,
            usage=usage,
            jobs=[job for job in self.bash.jobs() if job.running],
            changes=changes,
            host_may_run=risky,
            next_steps="in the sandbox only" if trouble else self._next_steps,
        )
        return code


def at_terminal() -> bool:
    return os.isatty(0)


def read_task() -> str:
    """All of standard input, as one task."""
    data = sys.stdin.buffer.read(MAX_TASK_BYTES + 1) if sys.stdin else b""
    if len(data) > MAX_TASK_BYTES:
        raise BashwardError("a task may have 4 MB at most; put the rest in a file in the workspace")
    try:
        task = data.decode("utf-8-sig").replace("\r\n", "\n").strip()
    except UnicodeDecodeError:
        raise BashwardError("the task on standard input is not UTF-8 text") from None
    if "\0" in task:
        raise BashwardError("the task on standard input is not UTF-8 text: it has NUL bytes, as UTF-16 does")
    if not task:
        raise BashwardError('no task: give one, as in bashward run "fix the tests", or chat at a terminal')
    return task


def _prompt(*, editing: bool) -> str | None:
    """The user's next message, or None at the end of input. A backslash at the end of a line continues it."""
    editing = editing and sys.stdout.isatty()
    if editing:
        with contextlib.suppress(ImportError):
            import readline

            # Otherwise each line of a pasted text would be a task of its own.
            readline.parse_and_bind("set enable-bracketed-paste on")
    lines: list[str] = []
    print(file=sys.stderr)
    while not lines or lines[-1].endswith("\\"):
        prompt = "  " if lines else "> "
        if not editing:
            print(prompt, end="", file=sys.stderr, flush=True)
        try:
            lines.append(input(prompt if editing else ""))
        except EOFError:
            print(file=sys.stderr)
            return None
        except UnicodeDecodeError:
            print("That was not text in this terminal's encoding.", file=sys.stderr)
            return ""
    return "\n".join(line.removesuffix("\\") for line in lines)
