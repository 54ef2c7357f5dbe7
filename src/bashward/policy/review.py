"""The findings of one check, and where in the command each belongs."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from bashward.policy.decision import Part, Verdict
from bashward.policy.paths import within
from bashward.policy.preset import Preset
from bashward.policy.programs.effects import Call, Effect, Level
from bashward.policy.rules import Rule, RuleSet
from bashward.policy.scope import Memory, Scope
from bashward.policy.surroundings import Surroundings
from bashward.policy.syntax import Budget
from bashward.policy.values import MARKER, is_known

Span = tuple[int, int]

MAX_QUOTED = 100
MAX_WHY = 160
UNSEEN_RULE = "built in: unseen commands"


@dataclass(slots=True)
class Rulebook:
    preset: Preset
    allow: RuleSet
    ask: RuleSet
    deny: RuleSet
    workspace: str
    surroundings: Surroundings
    stops: tuple[tuple[Verdict, RuleSet], ...] = field(init=False)
    """The user's deny and ask rules, in that order, leaving out an empty set."""
    has_stops: bool = field(init=False)
    outright: dict[str, list[Rule]] = field(default_factory=dict, init=False)
    """For each program met so far, the preset's rules that allow it whatever its arguments are."""

    def __post_init__(self) -> None:
        both = (Verdict.DENY, self.deny), (Verdict.ASK, self.ask)
        self.stops = tuple((verdict, rules) for verdict, rules in both if not rules.empty)
        self.has_stops = bool(self.stops)

    @property
    def trusts_text(self) -> bool:
        """Whether unknown text passes for plain words. With ask or deny rules, it could hide a match."""
        return self.preset.trust_values and not self.has_stops


class LossNotes(Protocol):
    """What collects the paths that a command could destroy, while the command is judged."""

    def note(self, review: "Review", call: Call, effects: Sequence[Effect], span: Span) -> None: ...

    def note_target(self, review: "Review", value: str, *, destroys: bool) -> None: ...


class Review:
    def __init__(self, book: Rulebook, command: str, memory: Memory, directory: str) -> None:
        self.book = book
        self.command = command
        self.budget = Budget(len(command))
        self.scope = Scope(memory, directory, self.budget)
        self.provisional = False
        """True inside a function's definition, where unknown paths pass: each call is judged again."""
        self.findings: dict[tuple[int, int, str, str], tuple[Part, str]] = {}
        """Each part, with the allow rule that would lift it. Loops find the same part again."""
        self.losses: LossNotes | None = None
        self.may_abort = False
        """This line has an expansion whose failure would skip the rest of it."""
        self.starts_shell_job: bool | None = None
        """Whether a job that this command starts is a shell. None until it starts one."""
        self.text = command
        """The script being read, which spans point into."""
        self._shift = 0
        self._pin: Span | None = None

    @cached_property
    def shares_a_socket(self) -> bool:
        return self.book.surroundings.shares_a_socket(self.book.workspace)

    def exists_in_workspace(self, path: str) -> bool | None:
        """None for a path that leads elsewhere, since verdicts must not tell which files the host has."""
        workspace = self.book.workspace
        self.budget.spend(len(path))
        if not (is_known(path) and within(path, workspace)):
            return None
        is_inside = within(os.path.realpath(os.path.dirname(path)), os.path.realpath(workspace))
        return os.path.lexists(path) if is_inside else None

    def report(self, span: Span, verdict: Verdict, rule: str, why: str, lift: str = "") -> None:
        start, end = self._pin or (span[0] + self._shift, span[1] + self._shift)
        quoted = self.text[span[0] : span[1] if span[1] - span[0] <= MAX_QUOTED else span[0] + MAX_QUOTED + 1]
        reason = f"`{quoted}` {why}"
        if len(reason) > MAX_QUOTED or not reason.isprintable():
            reason = f"`{brief(quoted)}` {brief(why, MAX_WHY)}"
        key = (start, end, rule, reason if verdict is not Verdict.ALLOW or not self._pin else "")
        if key not in self.findings:
            # Many parts can share one long span, and each holds a copy of it.
            if end - start > 64:
                self.budget.spend((end - start) // 16)
            self.findings[key] = Part(self.command[start:end], start, end, verdict, rule, reason), lift

    def concern(self, span: Span, level: Level, why: str, lift: str = "") -> None:
        preset = self.book.preset
        if level is Level.UNSEEN:
            self.report(span, Verdict.ASK, UNSEEN_RULE, why, lift)
        elif not (preset.allow_all or (level is Level.DOUBT and preset.trust_values)):
            self.report(span, Verdict.ASK, "built in: side effects", why, lift)

    def unseen(self, span: Span, why: str) -> None:
        self.concern(span, Level.UNSEEN, why)

    def give_up(self, problem: str) -> None:
        """End the check with a question about the whole command."""
        reason = f"the command could not be read: {brief(problem)}"
        part = Part(self.command, 0, len(self.command), Verdict.ASK, UNSEEN_RULE, reason)
        self.findings[0, part.end, part.rule, reason] = part, ""
        self.scope.budget = Budget(0)
        self.scope.forget_values()

    @contextmanager
    def reading(self, text: str, origin: Span, in_place: bool = False) -> Iterator[None]:
        """Read `text`, which came from `origin`. If it is not there verbatim, its parts span all of that."""
        saved = self.text, self._shift, self._pin
        if self._pin is None and not in_place:
            offset = self.text.find(text, *origin) if origin[1] - origin[0] < 2 * len(text) + 256 else -1
            if offset < 0:
                self._pin = (origin[0] + self._shift, origin[1] + self._shift)
            self._shift += offset
        self.text = text
        try:
            yield
        finally:
            self.text, self._shift, self._pin = saved


def brief(text: str, limit: int = MAX_QUOTED) -> str:
    """One short line that is safe to print."""
    if not text.isprintable():
        text = MARKER.sub("*", text[: limit + 1])
        text = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
    return text if len(text) <= limit else text[: limit - 3] + "..."
