"""`Policy`, which judges commands for one workspace."""

import os
import re
import shlex
from collections.abc import Collection, Iterable, Mapping
from copy import copy
from dataclasses import dataclass, replace
from operator import attrgetter
from typing import Self

from bashward.config import Config
from bashward.config.policy import PolicyConfig
from bashward.errors import ConfigError
from bashward.policy.decision import Decision, Part, Verdict
from bashward.policy.losses import Loss, Losses, Target
from bashward.policy.preset import load_preset
from bashward.policy.review import Review, Rulebook
from bashward.policy.rules import RuleSet
from bashward.policy.scope import Memory
from bashward.policy.surroundings import Surroundings
from bashward.policy.syntax import Unreadable
from bashward.policy.syntax.nodes import Word
from bashward.policy.values import Argument
from bashward.policy.variables import SUBSCRIPTED_CODE
from bashward.policy.walk import Walker
from bashward.policy.writes import judge_write

MAX_SUGGESTIONS = 5
_MAX_REASONS = 3
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_FRESH = Memory()
_UNKNOWN = Surroundings()


@dataclass(slots=True)
class _Notes:
    """How a decision was reached, for `after`, `suggest`, `losses` and `targets`."""

    command: str
    directory: str | None
    memory: Memory | None
    lifts: list[str]
    is_write: bool = False
    """`command` is the path of a file that is to be written."""


class Policy:
    """Judges commands for one workspace. Immutable: `allowing` and `after` return copies."""

    __slots__ = ("_allows_all", "_book", "_config", "_memory")

    def __init__(self, config: PolicyConfig, workspace: str, surroundings: Surroundings = _UNKNOWN) -> None:
        allow = _rules(config.allow, "allow")
        for glob in config.write:
            _add(allow, f"> {shlex.quote(glob)}" if glob.strip() else ">", "write", glob)
        self._config = config
        self._book = Rulebook(
            load_preset(config.preset),
            allow,
            _rules(config.ask, "ask"),
            _rules(config.deny, "deny"),
            os.path.abspath(workspace),
            surroundings,
        )
        self._memory = _FRESH
        self._allows_all = self._book.preset.allow_all and not self._book.has_stops

    @classmethod
    def for_sandbox(cls, config: Config, enforces: Collection[str], workspace: str) -> Self:
        """The policy for commands in a sandbox whose back end enforces these keys."""
        return cls(config.policy, workspace, Surroundings.of(config, enforces, workspace))

    @property
    def allows_everything(self) -> bool:
        return self._allows_all

    @property
    def memory(self) -> Memory:
        """What it has learnt of the running shell."""
        return self._memory

    def with_memory(self, memory: Memory) -> Self:
        successor = copy(self)
        successor._memory = memory
        return successor

    def check(self, command: str, directory: str | None = None) -> Decision:
        """Judge `command` as run in `directory`, by default the workspace. Runs and starts nothing."""
        if self._allows_all:
            return _with_notes(self._all_allowed(), _Notes(command, directory, self._memory, []))
        return self._walk(self._review(command, directory), directory)

    def losses(self, decision: Decision) -> list[Loss] | None:
        """What a command could destroy. None if that is unknown, or if it is asked about for more."""
        notes = _notes(decision)
        if decision.verdict is not Verdict.ASK or notes is None or notes.memory is None:
            return None
        review = self._review(notes.command, notes.directory)
        review.losses = losses = Losses()
        again = self._walk(review, notes.directory)
        questions = {part for part in again.parts if part.verdict is not Verdict.ALLOW}
        is_all = again == decision and losses.bounded and questions <= losses.explained
        return losses.found if is_all else None

    def knowing(self, other: "Policy") -> Self:
        """A copy that knows the functions and variables of the shell which `other` has followed."""
        return self.with_memory(replace(other._memory, jobs={}))

    def targets(self, decision: Decision) -> list[Target]:
        """The paths that the call of a decision plainly writes or removes."""
        losses = Losses()
        if notes := _notes(decision):
            review = self._review(notes.command, notes.directory)
            review.losses = losses
            if notes.is_write:
                losses.note_target(review, _as_path(notes.command), destroys=True)
            elif notes.memory is not None:
                self._walk(review, notes.directory)
        return losses.targets

    def moved(self, workspace: str) -> Self:
        """A copy for a copy of the shell, in another workspace."""
        return type(self)(self._config, workspace, self._book.surroundings).knowing(self)

    def _walk(self, review: Review, directory: str | None) -> Decision:
        command = review.command
        try:
            if _NOT_TEXT.search(command):
                raise Unreadable("it holds a NUL or a lone surrogate")
            if SUBSCRIPTED_CODE.search(command):
                review.scope.suspect = True
            Walker(review).whole_command()
        except (Unreadable, RecursionError) as error:
            # A RecursionError comes only if the caller's own stack is nearly used up.
            review.give_up(str(error) if isinstance(error, Unreadable) else "it is nested too deeply")
        return _decide(review, directory, review.scope.remembered())

    def only_reads(self, command: str, directory: str | None = None) -> bool:
        """Whether `command` is known to write no file and to define nothing, whatever the rules allow."""
        strict = type(self)(PolicyConfig(preset="read-only"), self._book.workspace).with_memory(self._memory)
        decision = strict.check(command, directory)
        return decision.verdict is Verdict.ALLOW and strict.after(decision)._memory == self._memory

    def check_write(self, path: str, directory: str | None = None) -> Decision:
        """Judge a write to `path`, as if by a redirection."""
        if self._allows_all:
            return _with_notes(self._all_allowed(), _Notes(path, directory, None, [], is_write=True))
        review = self._review(path, directory)
        judge_write(review, _as_path(path), (0, len(path)))
        return _decide(review, directory, None, is_write=True)

    def check_read(self, path: str, directory: str | None = None) -> Decision:
        """Judge a read of `path`, as if by `cat`."""
        if self._allows_all:
            return self._all_allowed()
        review = self._review(path, directory)
        word = Word(0, len(path), [])
        Walker(review).call([Argument("cat", word), Argument(_as_path(path), word)], (0, len(path)), None)
        return _decide(review, directory, None)

    def allowing(self, rules: Iterable[str]) -> Self:
        """A copy with more allow rules. Raises ConfigError for a bad one."""
        allow = tuple(dict.fromkeys((*self._config.allow, *rules)))
        config = self._config.model_copy(update={"allow": allow})
        return type(self)(config, self._book.workspace, self._book.surroundings).with_memory(self._memory)

    def after(self, decision: Decision) -> Self:
        """The policy for the next call, knowing the functions and variables that this one leaves behind."""
        notes = _notes(decision)
        if notes is None or notes.memory is None or notes.memory is self._memory:
            return self
        return self.with_memory(notes.memory)

    def with_jobs(self, jobs: Mapping[str, bool]) -> Self:
        """A copy that knows which jobs there are, and which of them are shells."""
        return self.with_memory(replace(self._memory, jobs=jobs))

    def suggest(self, decision: Decision) -> tuple[str, ...]:
        """Short allow rules, free of values, that together lift this question. Empty if there are none."""
        notes = _notes(decision)
        if decision.verdict is not Verdict.ASK or notes is None:
            return ()
        lifts = dict.fromkeys(notes.lifts)
        if "" in lifts or len(lifts) > MAX_SUGGESTIONS:
            return ()
        # "sudo apt-get install" covers what it launches.
        launched = {lift.partition(" ")[2] for lift in lifts if lift.startswith(("sudo ", "doas "))}
        rules = tuple(lift for lift in lifts if lift not in launched)
        try:
            wider = self.allowing(rules)
        except ConfigError:
            return ()
        if notes.memory is None:  # The question is about a file, not a command.
            return rules
        return rules if wider.check(notes.command, notes.directory).verdict is Verdict.ALLOW else ()

    def _review(self, text: str, directory: str | None) -> Review:
        return Review(self._book, text, self._memory, directory or self._book.workspace)

    def _all_allowed(self) -> Decision:
        return Decision(Verdict.ALLOW, "everything is allowed", self._book.preset.label)


def _rules(texts: Iterable[str], key: str) -> RuleSet:
    rules = RuleSet()
    for text in texts:
        _add(rules, text, key, text)
    return rules


def _add(rules: RuleSet, text: str, key: str, given: str) -> None:
    try:
        rules.add(text, key, by_base_name=key in ("ask", "deny"))
    except (ValueError, re.error) as error:
        raise ConfigError(f"policy.{key}: {given!r:.80} is not a valid rule: {error}") from None


def _as_path(path: str) -> str:
    return _NOT_TEXT.sub("\ufffd", path)


def _notes(decision: Decision) -> _Notes | None:
    return getattr(decision, "_notes", None)


def _decide(review: Review, directory: str | None, memory: Memory | None, is_write: bool = False) -> Decision:
    parts = sorted((part for part, _ in review.findings.values()), key=attrgetter("start"))
    stopped = [part for part in parts if part.verdict is not Verdict.ALLOW]
    lifts = []
    if stopped:
        worst = [part for part in stopped if part.verdict is Verdict.DENY] or stopped
        decision = Decision(worst[0].verdict, _reasons(worst), worst[0].rule, tuple(parts))
        lifts = [lift for part, lift in review.findings.values() if part.verdict is Verdict.ASK]
    elif parts:
        reason = parts[0].reason if len(parts) == 1 else "every part is allowed"
        decision = Decision(Verdict.ALLOW, reason, parts[0].rule, tuple(parts))
    else:
        decision = Decision(Verdict.ALLOW, "it runs no program and writes no file", "built in: no effect")
    return _with_notes(decision, _Notes(review.command, directory, memory, lifts, is_write))


def _with_notes(decision: Decision, notes: _Notes) -> Decision:
    object.__setattr__(decision, "_notes", notes)
    return decision


def _reasons(parts: list[Part]) -> str:
    reasons = list(dict.fromkeys(part.reason for part in parts))
    more = len(reasons) - _MAX_REASONS
    return "; ".join(reasons[:_MAX_REASONS]) + (f"; and {more} more" if more > 0 else "")
