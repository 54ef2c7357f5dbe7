"""What the shell must know of a text before it runs it, as our parser reads it. Pure.

A comment, a quoted string or a heredoc that only mentions a program does not run it, and so counts for
nothing. The code given to `eval`, `trap` and `alias` does count. A sourced file cannot be read from here.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from bashward.policy.programs import effects_of
from bashward.policy.programs.effects import Call, Runs, RunsScript
from bashward.policy.programs.options import NO_SPEC, specs
from bashward.policy.syntax import Budget, Lines, nodes
from bashward.policy.values import Argument

# Every builtin but those that only print or send a signal.
_CHANGE_STATE = frozenset(
    ". [ alias bg bind break builtin caller cd command compgen complete compopt continue declare "  # noqa: SIM905
    "dirs disown enable eval exec exit export fc fg getopts hash history let local logout mapfile popd "
    "printf pushd read readarray readonly return set shift shopt source suspend test trap typeset ulimit "
    "umask unalias unset wait".split()
)
_PREFIXES = ("command", "builtin", "exec")
_LAUNCHERS = frozenset({"env", "xargs", "bash", "sh", "dash"})
"""Besides those that have such a role in the policy's table of programs."""
_DOES_NOT_EXPAND = re.compile(r"[\w./:+-]+", re.ASCII)
_OUR_DESCRIPTORS = range(10, 20)
_MOST_NAMES = 64
_MOST_NESTING = 8
"""Of code in `eval` and its kind, and of programs that launch programs."""


@dataclass(slots=True)
class Outline:
    programs: set[str] = field(default_factory=set)
    """The commands that the shell itself runs, by their names as written."""
    launched: set[str] = field(default_factory=set)
    """The base names of those that run through another program, such as `nohup` or `sh -c`."""
    lone_command: list[str] = field(default_factory=list)
    """If the text is one pipeline, the first two words of its first command."""
    descriptors: set[int] = field(default_factory=set)
    """The numbers from 10 to 19 that it redirects."""
    detached_at: list[int] = field(default_factory=list)
    """The offset of each command that may outlast the text."""
    is_empty: bool = True
    is_partial: bool = False
    """Bash accepts a part of it that our parser could not read."""
    changes_state: bool = False
    """It may change a variable, an option or the like, even if none of its `programs` is a function."""
    defines_code: bool = False
    """It may leave a function, an alias or a trap for later calls to run."""
    may_set_errexit: bool = False
    traps_errors: bool = False
    sets_lastpipe: bool = False
    kills_own_group: bool = False
    waits_for_all_jobs: bool = False
    pipes_to_substitution: bool = False
    """It has a `>(...)`, for which bash does not wait."""

    @property
    def may_detach(self) -> bool:
        return bool(self.detached_at) or self.is_partial

    @property
    def may_use_job(self) -> bool:
        return "job" in self.programs or self.is_partial

    def runs(self, program: str) -> bool:
        return program in self.launched or any(name.rpartition("/")[2] == program for name in self.programs)

    def read(self, text: str) -> int | None:
        """Add what `text` does. Returns the offset of its first line that cannot be read, if any."""
        return _Reader(self).read(text)

    def assume_the_worst(self) -> None:
        self.is_partial = self.changes_state = self.defines_code = self.may_set_errexit = True
        self.is_empty, self.lone_command = False, []


def detaching_lines(text: str) -> list[str]:
    """The lines of `text` that start something in the background."""
    (outline := Outline()).read(text)
    starts = sorted({text.rfind("\n", 0, offset) + 1 for offset in outline.detached_at})
    return [text[start:].partition("\n")[0] for start in starts]


class _Reader:
    def __init__(self, outline: Outline, nesting: int = 0, offset: int | None = None) -> None:
        """`offset` is given for code within a word: the place of that word's command in the whole text."""
        self._outline = outline
        self._nesting = nesting
        self._is_whole_text = offset is None
        self._offset = offset or 0

    def read(self, text: str) -> int | None:
        outline, lines = self._outline, Lines(text, Budget(len(text)))
        for count, statement in enumerate(statement for line in lines for statement in line):
            if self._is_whole_text:
                outline.lone_command = [] if count or outline.is_partial else _first_words(statement)
                outline.is_empty = False
            self._command(statement)
        return None if lines.error is None else lines.error.line_start

    def _commands(self, commands: Iterable[nodes.Node]) -> None:
        for command in commands:
            self._command(command)

    def _command(self, node: nodes.Node) -> None:
        outline = self._outline
        match node:
            case nodes.Simple():
                self._simple(node)
            case nodes.Pipeline():
                self._commands(node.commands)
            case nodes.Chain():
                self._commands(command for _, command in node.links)
            case nodes.Group():
                self._commands(node.body)
                if node.background:
                    outline.detached_at.append(self._offset)
            case nodes.Redirected():
                self._command(node.body)
                self._redirects(node.redirects)
            case nodes.Choice():
                self._words(node.words)
                self._commands(command for branch in node.branches for command in branch)
            case nodes.Loop():
                outline.changes_state = True
                self._words(node.items or ())
                self._commands(node.body)
            case nodes.Condition() | nodes.Calculation():
                outline.changes_state = True
                self._words(node.words if isinstance(node, nodes.Condition) else [node.expression])
            case nodes.Function():
                outline.changes_state = outline.defines_code = True
                self._command(node.body)
            case nodes.Coprocess():
                outline.changes_state = True
                self._command(node.body)
                outline.detached_at.append(self._offset)

    def _simple(self, command: nodes.Simple) -> None:
        for assignment in command.assignments:
            self._outline.changes_state = True
            self._words([assignment.subscript, assignment.value])
        self._words(command.words)
        self._redirects(command.redirects)
        if self._is_whole_text:
            self._offset = command.start
        if command.words:
            fed = [each.body or each.target for each in command.redirects if each.operator.startswith("<<")]
            self._call(list(map(_argument, command.words)), fed[-1] if fed else None)

    def _call(self, words: list[Argument], stdin: nodes.Word | None) -> None:
        outline, (name, *arguments) = self._outline, [word.value for word in words]
        outline.programs.add(name)
        if name not in _CHANGE_STATE and name != "kill":
            if len(outline.programs) > _MOST_NAMES or not _DOES_NOT_EXPAND.fullmatch(name):
                outline.changes_state = True
            self._launch(words, stdin, self._nesting)
            return
        outline.changes_state |= name != "kill"
        start = next((at for at, word in enumerate(arguments) if not word.startswith("-")), len(arguments))
        options, operands = "".join(arguments[:start]), arguments[start:]
        match name:
            case _ if name in _PREFIXES and operands and "v" not in options.lower():
                if self._nesting < _MOST_NESTING:
                    self._nested()._call(words[start + 1 :], stdin)
            case "kill":
                outline.kills_own_group |= arguments[-1:] in (["0"], ["-$$"])
            case "wait":
                outline.waits_for_all_jobs |= not arguments
            case "set" | "shopt":
                outline.sets_lastpipe |= "lastpipe" in operands and "s" in options
                outline.may_set_errexit |= any(map(_may_mean_errexit, arguments))
            case "source" | ".":
                outline.may_set_errexit = True
            case "eval":
                outline.may_set_errexit = True
                self._read_code(" ".join(operands))
            case "trap" if operands[1:]:
                outline.defines_code = True
                outline.traps_errors |= "ERR" in map(str.upper, operands[1:])
                self._read_code(operands[0])
            case "alias":
                outline.defines_code = True
                for definition in operands:
                    self._read_code(definition.partition("=")[2])

    def _launch(self, words: list[Argument], stdin: nodes.Word | None, nesting: int) -> None:
        """Follow a program to what it launches, by the policy's knowledge of programs."""
        outline, program = self._outline, words[0].value.rpartition("/")[2]
        if program in ("setsid", "nohup"):
            outline.detached_at.append(self._offset)
        if nesting >= _MOST_NESTING or not (words[1:] or stdin):
            return
        spec = specs().get(program, NO_SPEC)
        if program not in _LAUNCHERS and spec.role not in ("wrapper", "launcher"):
            return
        fed = _argument(stdin) if stdin else None
        for effect in effects_of(Call(program, words[1:], spec, words[0], fed)):
            if isinstance(effect, Runs) and effect.arguments:
                outline.launched.add(effect.arguments[0].value.rpartition("/")[2])
                self._launch(list(effect.arguments), stdin, nesting + 1)
            elif isinstance(effect, RunsScript):
                # What another shell sets is its own affair, and job control is off in it.
                _Reader(child := Outline(), nesting + 1, self._offset).read(effect.script.value)
                outline.detached_at += child.detached_at
                outline.launched |= child.programs & {"job"}

    def _nested(self) -> "_Reader":
        return _Reader(self._outline, self._nesting + 1, self._offset)

    def _read_code(self, code: str) -> None:
        if self._nesting < _MOST_NESTING:
            self._nested().read(code)

    def _redirects(self, redirects: list[nodes.Redirect]) -> None:
        for redirect in redirects:
            number = redirect.descriptor
            self._outline.changes_state |= number.startswith("{")
            if len(number) == 2 and int(number) in _OUR_DESCRIPTORS:
                self._outline.descriptors.add(int(number))
            self._words([redirect.target, redirect.body])

    def _words(self, words: Iterable[nodes.Word | None]) -> None:
        for word in words:
            if word and word.pieces:
                self._pieces(word.pieces)

    def _pieces(self, pieces: list[nodes.Piece]) -> None:
        outline = self._outline
        for piece in pieces:
            match piece:
                case nodes.Text():
                    pass
                case nodes.Parameter():
                    # An operator can assign, and so can the arithmetic in a subscript.
                    outline.changes_state |= bool(piece.prefix or piece.subscript or piece.operator)
                    self._words([piece.subscript, piece.operand])
                case nodes.Substitution():
                    outline.pipes_to_substitution |= piece.process == ">"
                    self._commands(piece.body)
                case nodes.Arithmetic():
                    outline.changes_state = True
                    self._words([piece.expression])
                case nodes.Embedded():
                    _Reader(outline, self._nesting, self._offset)._pieces(piece.pieces)
                case nodes.Array():
                    self._words(word for element in piece.elements for word in element)
                case nodes.PatternGroup():
                    self._pieces(piece.pieces)


def _argument(word: nodes.Word) -> Argument:
    return Argument(_unquoted(word.pieces) if word.plain is None else word.plain, word)


def _unquoted(pieces: list[nodes.Piece]) -> str:
    """A word without its quotes. A variable stays as `$name`, and `$_` stands for any other expansion."""
    parts = []
    for piece in pieces:
        match piece:
            case nodes.Text():
                parts.append(piece.value)
            case nodes.Embedded():
                parts.append(_unquoted(piece.pieces))
            case _:
                parts.append(f"${piece.name}" if isinstance(piece, nodes.Parameter) else "$_")
    return "".join(parts)


def _first_words(statement: nodes.Node) -> list[str]:
    first = statement.commands[0] if isinstance(statement, nodes.Pipeline) else statement
    return [_argument(word).value for word in first.words[:2]] if isinstance(first, nodes.Simple) else []


def _may_mean_errexit(argument: str) -> bool:
    return argument == "errexit" or "$" in argument or (argument.startswith("-") and "e" in argument)
