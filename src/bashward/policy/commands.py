"""Follows one command to all that it starts: functions, aliases, builtins, wrappers and scripts."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bashward.policy.builtins import BUILTINS
from bashward.policy.calls import Standing, is_installed, judge_program, lift_for
from bashward.policy.decision import Verdict
from bashward.policy.programs import effects_of, has_effects
from bashward.policy.programs.effects import (
    Call,
    Concern,
    Effect,
    Links,
    Reaches,
    Removes,
    Runs,
    RunsFile,
    RunsScript,
    Wraps,
    Writes,
)
from bashward.policy.programs.options import NO_SPEC, specs, without_version
from bashward.policy.review import Review, Span
from bashward.policy.rules import Rule
from bashward.policy.scope import SHELL_INTERNALS, Definition
from bashward.policy.syntax import Lines
from bashward.policy.syntax.nodes import Node, Text, Word
from bashward.policy.values import ANY, DIGITS, INHERITED, MANY, Argument, is_known, is_open
from bashward.policy.variables import judge_assignment, store
from bashward.policy.writes import is_confined, judge_removal, judge_write, locate, note_link, stopped_write

_INSTANT = frozenset(
    {"cd", "export", "declare", "local", "readonly", "unset", "alias", "echo", "printf", ":"}
)
_RESERVED_FUNCTIONS = frozenset({"builtin", "exit", "command_not_found_handle"})
_NOT_IN_SH = re.compile(r"(?<!\$)\(\(|\$['\[]|\[\[|&>|\w\[")
_UNKNOWN_PROGRAM = "runs a program whose name is known only at run time; spell the name out"


class Commands(ABC):
    def __init__(self, review: Review) -> None:
        self.review = review
        self.scope = review.scope
        self.arrived: tuple[str, ...] = ()
        """Where the last command, if it was a `cd`, went on success."""
        self.left_directories: tuple[str, ...] = ()
        self.downloaded = False
        self.piped: tuple[Word, Sequence[Argument]] | None = None
        """The first word of a command in a pipeline, and the command that feeds it."""
        self.in_function = False
        self._expanding: tuple[str, ...] = ()
        """The functions, aliases and traps being followed."""

    @abstractmethod
    def run(self, nodes: Sequence[Node]) -> None: ...

    def read(self, text: str) -> None:
        """Judge a whole script, which is the review's current text."""
        review, scope = self.review, self.scope
        lines = Lines(text, review.budget)
        starts_line = True
        for line in lines:
            if starts_line:
                defined, review.may_abort = scope.defined, False
            self.run(line)
            starts_line = not lines.goes_on
            if starts_line and lines.several:
                scope.end_line(defined, review.may_abort)
        if error := lines.error:
            line_start = text.rfind("\n", 0, max(error.position - 1, 0)) + 1
            review.unseen((max(line_start, error.position - 60), len(text)), f"could not be read: {error}")
            scope.forget_values()

    def script(self, text: str, origin: Span, trusted: bool = False) -> None:
        """Judge text that bash will run. If `trusted`, unknown stretches are taken for plain words."""
        review = self.review
        if not trusted and not is_known(text.replace(DIGITS, "")):
            review.unseen(origin, "runs text that is known only at run time; give the commands directly")
        review.budget.descend()
        may_abort = review.may_abort
        with review.reading(text, origin), self.scope.branch():
            self.read(text)
        review.may_abort |= may_abort
        review.budget.depth -= 1

    def trap(self, text: str, origin: Span, lasting: bool) -> None:
        self._follow_trap(text, origin)
        self.scope.trap(text, lasting)

    def fire_traps(self, origin: Span) -> None:
        """Judge the traps again, since what they name may have changed after they were set."""
        scope = self.scope
        traps, values = scope.traps, scope.since_trap
        if traps and (values or len(scope.visited) > 1 or scope.functions):
            with scope.subshell():
                scope.take_any_moment(values)
                for text in traps:
                    self._follow_trap(text, origin)

    @contextmanager
    def subshell(self) -> Iterator[None]:
        with self.scope.subshell():
            yield
            self.fire_traps((0, len(self.review.text)))

    def assign(self, name: str, value: str, span: Span, certain: bool = True, exported: bool = False) -> None:
        if judge_assignment(self.review, name, value, span, exported):
            with self.subshell():
                self.script(value, span)
        store(self.review, name, value, certain)

    def command(self, arguments: Sequence[Argument], span: Span, stdin: Argument | None) -> None:
        """A command as bash looks it up: an alias, a function, a builtin, a program."""
        scope, head = self.scope, arguments[0]
        name = head.value
        if self.review.provisional and name not in BUILTINS and self._awaits_parameters(arguments):
            return
        if head.word.plain is None and not self._is_named(head):
            self.review.unseen(span, _UNKNOWN_PROGRAM)
            return
        is_alias = name in scope.aliases and _is_bare(head) and f"alias {name}" not in self._expanding
        is_function, certain = name in scope.functions, name in scope.defined
        if is_alias:
            self._follow_alias(name, (head.word.end, span[1]), span)
        if is_function:
            self._follow_function(name, arguments[1:], span)
        if not certain:
            self.call(
                arguments, span, stdin, (is_alias or is_function) and self.review.book.preset.trust_values
            )

    def call(
        self,
        arguments: Sequence[Argument],
        span: Span,
        stdin: Argument | None,
        lenient: bool = False,
        vouched: Sequence[Rule] = (),
    ) -> None:
        """A builtin or a program. If `lenient`, it needs no rule of its own."""
        review, head = self.review, arguments[0]
        path = head.value
        rules = review.book.outright.get(path)
        if rules and not (has_effects(path) or path in BUILTINS or review.losses):
            # Most calls, such as those of `ls` or `grep`, need no more than this.
            review.report(span, Verdict.ALLOW, rules[0].label, "is allowed")
            self.scope.interruptible |= path not in _INSTANT
            return
        name = path.rpartition("/")[2] if "/" in path else path
        if not path.isascii() and not self._can_place(path, name):
            review.unseen(span, _UNKNOWN_PROGRAM)
            return
        if name.startswith(SHELL_INTERNALS):
            review.unseen(span, "calls on the shell's own machinery")
        table = specs()
        program = name if has_effects(name) else without_version(name)
        call = Call(program, arguments[1:], table.get(program, NO_SPEC), head, stdin, self.downloaded)
        if self.piped and self.piped[0] is head.word and review.book.preset.trust_values:
            call.feeder = self.piped[1]
        effects = [*effects_of(call)]
        wraps = path == "eval" or (
            bool(effects) and Wraps() in effects and name == program and is_installed(path)
        )
        confined = next((is_confined(review, each) for each in effects if isinstance(each, Reaches)), None)
        if confined:
            effects = [each for each in effects if not (isinstance(each, Concern) and each.unless_confined)]
        standing = judge_program(review, call, span, not (wraps or lenient), vouched, confined)
        if builtin := BUILTINS.get(path):
            builtin(self, call, span)
        if name not in _INSTANT:
            self.scope.interruptible = True
        for effect in effects:
            review.budget.spend(4)
            self._apply(effect, call, standing, span, lenient)
        if review.losses:
            review.losses.note(review, call, effects, span)

    def source(self, file: Argument, call: Call, span: Span) -> None:
        """Sourcing a file is running it, unless the user's own rule allows `source`."""
        rules = self.review.book.allow.for_program(call.program)
        values = [argument.value for argument in call.arguments]
        if not any(rule.leads(values) for rule in rules) or file.value.startswith(("/dev/", "/proc/")):
            self._run_file(RunsFile(file, ()), span)

    def define(self, name: str, definition: Definition, span: Span) -> None:
        """A body is judged where it is defined, and again at each call, with that call's arguments."""
        review, scope = self.review, self.scope
        if name in _RESERVED_FUNCTIONS or name.startswith(SHELL_INTERNALS):
            review.unseen(span, "defines a function that bash calls unasked")
        review.budget.spend(len(definition.source) // 4 + len(scope.functions))
        scope.define(name, definition)
        saved = self._expanding, scope.interruptible, review.provisional
        self._expanding, review.provisional = (*self._expanding, name), True
        with scope.subshell():
            self._walk_function(definition, (), exact=False)
        self._expanding, scope.interruptible, review.provisional = saved

    def _walk_function(self, definition: Definition, parameters: Sequence[str], exact: bool) -> None:
        outer, self.in_function = self.in_function, True
        with self.scope.given(parameters, exact):
            self.run([definition.body])
        self.in_function = outer

    def _awaits_parameters(self, arguments: Sequence[Argument]) -> bool:
        """Whether to leave a command in a function's definition until a call supplies its arguments."""
        return self.review.book.trusts_text and not all(is_known(argument.value) for argument in arguments)

    def _is_named(self, head: Argument) -> bool:
        """Whether a word that is not plain text names a program all the same."""
        if "/" in head.value or all(isinstance(piece, Text) for piece in head.word.pieces):
            return True
        return is_known(head.value) and self.review.book.trusts_text

    def _follow_trap(self, text: str, origin: Span) -> None:
        """A trap can fire between any two commands, so what it sets is never known again."""
        if f"trap {text}" in self._expanding:
            return
        outer, self._expanding = self._expanding, (*self._expanding, f"trap {text}")
        with self.scope.branch() as assigned:
            self.script(text, origin, trusted=self.review.book.trusts_text)
        self._expanding = outer
        for name, value in assigned.items():
            if value not in (DIGITS, INHERITED):
                self.scope.mark(name, "v")

    def _can_place(self, path: str, name: str) -> bool:
        """Whether enough is known of a program's path to judge it."""
        if is_known(name):
            return MANY not in path or self.review.book.trusts_text
        return "/" in path and not is_open(path) and self.review.book.trusts_text

    def _follow_function(self, name: str, arguments: Sequence[Argument], span: Span) -> None:
        review = self.review
        if name in self._expanding:
            # Recursion without an argument is more likely a fork bomb than an algorithm.
            if not (arguments and self.review.book.trusts_text):
                review.unseen(span, "calls itself, which cannot be followed to an end")
                return
            if self._expanding.count(name) > 1:
                return
        review.report(span, Verdict.ALLOW, "built in: functions", "is a function, judged by its body")
        outer, self._expanding = self._expanding, (*self._expanding, name)
        for definition in self.scope.functions[name]:
            with review.reading(definition.text, span, in_place=definition.text is review.text):
                self._walk_function(definition, *_as_parameters(arguments))
        self._expanding = outer

    def _follow_alias(self, name: str, rest: Span, span: Span) -> None:
        outer, self._expanding = self._expanding, (*self._expanding, f"alias {name}")
        for text in self.scope.aliases[name]:
            self.script(text + self.review.text[rest[0] : rest[1]], span)
        self._expanding = outer

    def _apply(self, effect: Effect, call: Call, standing: Standing, span: Span, lenient: bool) -> None:
        review = self.review
        if isinstance(effect, Runs):
            self._launch(effect, call, standing, span, lenient)
        elif isinstance(effect, RunsScript):
            self._run_script(effect)
        elif isinstance(effect, RunsFile):
            if not any(rule.words for rule in standing.users):
                self._run_file(effect, span)
        elif isinstance(effect, Links):
            note_link(review, effect)
        elif isinstance(effect, Concern):
            if not standing.lifts(effect.via, call.program):
                review.concern(span, effect.level, effect.why, lift_for(call, effect.via))
        elif isinstance(effect, Writes | Removes):
            path = effect.path if isinstance(effect, Writes) else effect.target.value
            if standing.lifts(call.program if effect.own_job else effect.via, call.program):
                stopped_write(review, locate(review, path, wary=True), span)
            elif effect.own_job and not standing.presets and not lenient and "/" not in call.head.value:
                # Either the program itself is a question already, or the preset allows everything.
                stopped_write(review, locate(review, path, wary=True), span)
            elif isinstance(effect, Writes):
                judge_write(review, path, span, by_program=True)
            else:
                judge_removal(review, effect.target, effect.recursive, span)

    def _launch(self, effect: Runs, call: Call, standing: Standing, outer: Span, lenient: bool) -> None:
        if not effect.arguments:
            return
        review, scope, head = self.review, self.scope, effect.arguments[0]
        span = (head.word.start, max(head.word.end, effect.arguments[-1].word.end))
        review.budget.descend()
        review.budget.spend(len(effect.arguments))
        with scope.branch() if call.program in ("command", "builtin") else self.subshell():
            self._enter(effect.directory)
            for setting in effect.environment:
                name, _, value = setting.value.partition("=")
                if is_known(name):
                    self.assign(name, value, (setting.word.start, setting.word.end), exported=True)
                else:
                    review.unseen(outer, "sets a variable whose name is known only at run time")
            lenient = effect.lenient or lenient
            if lenient and not is_known(head.value) and self.review.book.trusts_text:
                pass
            elif not self._is_named(head):
                review.unseen(span, _UNKNOWN_PROGRAM)
            else:
                stdin = call.stdin if effect.keeps_stdin else None
                self.call(effect.arguments, span, stdin, lenient, standing.naming(call, head))
        review.budget.depth -= 1

    def _enter(self, directory: str) -> None:
        if directory:
            possible, expected = (locate(self.review, directory, wary) or [ANY] for wary in (True, False))
            self.scope.move(tuple(possible), tuple(expected))

    def _run_script(self, effect: RunsScript) -> None:
        text, origin = effect.script.value, (effect.script.word.start, effect.script.word.end)
        if not effect.bash and not self.review.book.trusts_text and _NOT_IN_SH.search(text):
            self.review.unseen(origin, "has syntax that `sh` may read differently from bash; use `bash -c`")
        with self.subshell():
            outer, self.in_function = self.in_function, False
            self.scope.enter_new_shell()
            self._enter(effect.directory)
            self.scope.restore("0", ANY)
            with self.scope.given(*_as_parameters(effect.parameters)):
                self.script(text, origin, trusted=self.review.book.trusts_text)
            self.in_function = outer

    def _run_file(self, effect: RunsFile, span: Span) -> None:
        path = effect.path.value
        paths = locate(self.review, path) or [path]
        if any(each.startswith(("/dev/", "/proc/")) and not each.startswith("/dev/shm/") for each in paths):
            self.review.unseen(span, "runs whatever a pipe or device holds; give the commands directly")
        else:
            as_program = path if "/" in path or is_open(path) or INHERITED in path else f"./{path}"
            self.call([effect.path.holding(as_program), *effect.arguments], span, None)


def _is_bare(argument: Argument) -> bool:
    return all(isinstance(piece, Text) and not piece.quoted for piece in argument.word.pieces)


def _as_parameters(arguments: Sequence[Argument]) -> tuple[list[str], bool]:
    """Their values, and whether each is certainly one word."""
    values = [MANY if each.several and len(arguments) > 1 else each.value for each in arguments]
    return values, not any(each.several or each.fragile for each in arguments)
