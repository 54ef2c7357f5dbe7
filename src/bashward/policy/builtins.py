"""The builtins that run text as code, set variables, or change how later commands are read."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from bashward.policy.jobs import scripts_of_job
from bashward.policy.paths import assume_names
from bashward.policy.programs.effects import Call, Level
from bashward.policy.programs.options import SHELL_OPTIONS, parse_options
from bashward.policy.review import Review, Span
from bashward.policy.scope import MAX_DIRECTORIES, Scope
from bashward.policy.syntax.grammar import RESERVED
from bashward.policy.syntax.nodes import Array, Simple, Substitution
from bashward.policy.values import ANY, INHERITED, MANY, Argument, is_known, is_open, join, may_be_option
from bashward.policy.variables import judge_arithmetic, judge_assignment, judge_reference
from bashward.policy.writes import locate

_SAFE_SHOPTS = frozenset(
    {"nullglob", "failglob", "dotglob", "globstar", "extglob", "nocaseglob", "nocasematch", "inherit_errexit"}
    | {"checkwinsize", "histappend", "huponexit", "checkhash", "xpg_echo", "shift_verbose", "execfail"}
    | {"expand_aliases"}
)
_NOWHERE: tuple[str, ...] = (ANY,)
_DECLARED = re.compile(r"([A-Za-z_]\w*(?:\[.*?\])?)(?:(\+?)=(.*))?", re.A | re.S)
_ALTERS_WHAT_FOLLOWS = re.compile(r"[ \t\\]\Z|(?:\A|[\s;&|()])#|<<")
"""In an alias, these change how the text after its use is read."""
_STORES_COUNT = re.compile(r"%[-+ #'0-9.*hjlLtz]*n")
_UNKNOWN_NAME = "sets a variable whose name is known only at run time"
_CHANGES_READING = "changes how bash reads or finds later commands"


class ShellModel(Protocol):
    """What a builtin needs of the walk that met it. `Commands` provides it, and describes each member."""

    review: Review
    scope: Scope
    in_function: bool
    arrived: tuple[str, ...]
    left_directories: tuple[str, ...]

    def script(self, text: str, origin: Span, trusted: bool = False) -> None: ...
    def source(self, file: Argument, call: Call, span: Span) -> None: ...
    def trap(self, text: str, origin: Span, lasting: bool) -> None: ...
    def assign(self, name: str, value: str, span: Span, certain: bool = True) -> None: ...
    def subshell(self) -> AbstractContextManager[None]: ...


def _eval(shell: ShellModel, call: Call, span: Span) -> None:
    words = call.arguments[1:] if call.arguments and call.arguments[0].value == "--" else call.arguments
    if len(words) == 1 and _prints_setup(shell, words[0]):
        return
    if words:
        shell.script(" ".join(word.value for word in words), (words[0].word.start, span[1]))


def _prints_setup(shell: ShellModel, argument: Argument) -> bool:
    """Whether it is `$(pyenv init -)` or the like, which the preset takes on trust."""
    match argument.word.pieces:
        case [Substitution(body=[Simple(assignments=[], words=[program, *words])])] if program.plain:
            values = [word.plain or ANY for word in words]
            rules = shell.review.book.preset.setup.for_program(program.plain)
            return program.plain not in shell.scope.functions and any(rule.leads(values) for rule in rules)
    return False


def _source(shell: ShellModel, call: Call, span: Span) -> None:
    file = next((argument for argument in call.arguments if argument.value != "--"), None)
    if file is None:
        return
    if file.value == "/dev/stdin" and call.stdin:
        shell.script(call.stdin.value, (call.stdin.word.start, call.stdin.word.end))
    elif not _prints_setup(shell, file):
        shell.source(file, call, span)
    if file.value.endswith("/activate"):
        paths = locate(shell.review, file.value) or []
        shell.scope.activate(paths[0].removesuffix("/activate") if len(paths) == 1 else "")
    if not shell.review.book.preset.trust_values:
        shell.scope.forget_values()


def _deactivate(shell: ShellModel, call: Call, span: Span) -> None:
    shell.scope.activate("")


def _trap(shell: ShellModel, call: Call, span: Span) -> None:
    parsed = parse_options(call.arguments, call.spec, stop_at_operand=True)
    if parsed.operands and not parsed.options:
        action = parsed.operands[0]
        if action.value not in ("", "-") and (len(parsed.operands) > 1 or MANY in action.value):
            # An EXIT trap runs, and is gone, when its own call ends.
            lasting = any(signal.value not in ("EXIT", "0") for signal in parsed.operands[1:])
            shell.trap(action.value, (action.word.start, action.word.end), lasting)


def _alias(shell: ShellModel, call: Call, span: Span) -> None:
    for argument in call.arguments:
        name, equals, text = argument.value.partition("=")
        if not is_known(name) or (equals and (name in RESERVED or _ALTERS_WHAT_FOLLOWS.search(text))):
            shell.review.unseen(span, _CHANGES_READING)
        elif equals:
            with shell.subshell():
                shell.script(text, (argument.word.start, argument.word.end))
            shell.scope.alias(name, text)


def _declare(shell: ShellModel, call: Call, span: Span) -> None:
    review, scope = shell.review, shell.scope
    count = next(
        (at for at, each in enumerate(call.arguments) if each.value[:1] not in "-+"), len(call.arguments)
    )
    flags = "".join(each.value[1:] for each in call.arguments[:count] if each.value.startswith("-"))
    if not is_known("".join(each.value for each in call.arguments[:count])):
        review.unseen(span, _UNKNOWN_NAME)
    if "f" in flags or "F" in flags:
        return
    if call.program == "export":
        flags = flags.replace("n", "") + "x"
    if "n" in flags:
        review.unseen(span, "makes a name reference, through which any variable could be set")
    for argument in call.arguments[count:]:
        parts = _DECLARED.fullmatch(argument.value)
        if parts is None:
            if not is_known(argument.value):
                # `export $(cat .env)` is no riskier than sourcing that file.
                lenient = call.program == "export" and not review.book.has_stops and not scope.suspect
                review.concern(span, Level.DOUBT if lenient else Level.UNSEEN, _UNKNOWN_NAME)
                scope.forget_values()
        elif name := judge_reference(review, parts[1], span):
            _declare_one(shell, call.program, flags, name, parts, argument)


def _declare_one(
    shell: ShellModel, builtin: str, flags: str, name: str, parts: re.Match[str], argument: Argument
) -> None:
    review, scope, value = shell.review, shell.scope, parts[3]
    span = (argument.word.start, argument.word.end)
    had = scope.attributes.get(name, "")
    is_array = any(isinstance(piece, Array) for piece in argument.word.pieces)
    scope.mark(name, "".join(flag for flag in flags if flag in "ilucnx") + "a" * (is_array or "a" in flags))
    takes_effect = set(flags) <= set("aAgilrux") and (builtin != "local" or shell.in_function)
    # Only a certain `declare -A` may switch off the check of subscripts.
    if "A" in flags and takes_effect and scope.unconditional and ("A" in had or "a" not in had):
        scope.mark(name, "A")
    elif "A" in flags or ("A" in had and not scope.unconditional):
        scope.set_attributes(name, scope.attributes.get(name, "").replace("A", "") + "a" * ("a" not in had))
    if value is not None:
        if MANY in value:
            review.concern(span, Level.DOUBT, _UNKNOWN_NAME)
        if not is_array and set("aA") & set(flags + had) and (value.startswith("(") or is_open(value)):
            review.unseen(span, "gives an array its elements as text, which bash expands again")
        adds_element = "[" in parts[1] or (parts[2] if is_array else "a" in had)
        value = scope.value(name) + value if parts[2] and not is_array else value
        shell.assign(name, value.replace(MANY, ANY), span, certain=takes_effect and not adds_element)
    elif builtin == "export" and scope.value(name) != INHERITED:
        judge_assignment(review, name, scope.value(name), span, exported=True)
    elif builtin not in ("export", "readonly") and "p" not in flags and shell.in_function:
        shell.assign(name, "", span, certain=False)
    if builtin == "readonly" or "r" in flags:
        scope.mark(name, "r")


def _store_in(shell: ShellModel, target: Argument, span: Span, value: str = ANY) -> None:
    name = judge_reference(shell.review, target.value, span)
    if name:
        shell.assign(name, value, span, certain=False)
    elif not is_known(target.value):
        shell.review.unseen(span, _UNKNOWN_NAME)


def _read(shell: ShellModel, call: Call, span: Span) -> None:
    parsed = parse_options(call.arguments, call.spec, stop_at_operand=True)
    if parsed.unsure:
        shell.review.unseen(span, _UNKNOWN_NAME)
    if parsed.has("-C"):
        shell.review.unseen(span, "runs a callback on the lines that it reads")
    for target in parsed.operands + parsed.values("-a"):
        _store_in(shell, target, span)
        if parsed.has("-a") or call.program != "read":
            shell.scope.mark(target.value, "a")
    for default in ("REPLY", "MAPFILE"):
        if default in shell.scope.variables or default in shell.scope.attributes:
            shell.assign(default, ANY, span)


def _printf(shell: ShellModel, call: Call, span: Span) -> None:
    _option_names_variable(shell, call, span)
    operands = parse_options(call.arguments, call.spec, stop_at_operand=True).operands
    if operands[1:] and _STORES_COUNT.search(operands[0].value.replace("%%", "")):
        shell.review.unseen(span, "sets a variable through `%n`")
    elif operands[1:] and is_open(operands[0].value):
        shell.review.concern(span, Level.DOUBT, "has a format, known only at run time, that could hold `%n`")


def _option_names_variable(shell: ShellModel, call: Call, span: Span) -> None:
    """`printf -v name` and `wait -p name`."""
    if call.arguments and not call.arguments[0].value[:1].isalnum():
        parsed = parse_options(call.arguments, call.spec, stop_at_operand=True)
        if (
            parsed.unsure
            and call.program == "printf"
            and (call.arguments[1:] or MANY in call.arguments[0].value)
        ):
            shell.review.concern(
                span, Level.DOUBT, "has a format, known only at run time, that could be `-v`"
            )
        for target in parsed.values("-v", "-p"):
            _store_in(shell, target, span)


def _getopts(shell: ShellModel, call: Call, span: Span) -> None:
    for target in [each for each in call.arguments if each.value != "--"][1:2]:
        _store_in(shell, target, span)
    shell.assign("OPTARG", ANY, span)


def _unset(shell: ShellModel, call: Call, span: Span) -> None:
    scope = shell.scope
    parsed = parse_options(call.arguments, call.spec, stop_at_operand=True)
    for target in parsed.operands:
        scope.undefine(target.value)
        name = judge_reference(shell.review, target.value, span)
        if not is_known(target.value.partition("[")[0]):
            shell.review.concern(span, Level.DOUBT, "unsets a name that is known only at run time")
            scope.forget_values()
        elif name == "PATH":
            shell.assign(name, "", span)
        elif name and not parsed.has("-f"):
            attributes = scope.attributes.get(name, "")
            certain = name == target.value and "r" not in attributes
            scope.assign(name, "" if certain else join(scope.value(name), ""))
            if "A" in attributes and name == target.value:
                scope.set_attributes(name, attributes.replace("A", "a"))


def _let(shell: ShellModel, call: Call, span: Span) -> None:
    for argument in call.arguments:
        judge_arithmetic(shell.review, argument.value, span)


def _test(shell: ShellModel, call: Call, span: Span) -> None:
    previous = ""
    for argument in call.arguments:
        value = argument.value
        names_variable = previous in ("-v", "-R") or (may_be_option(previous) and value[:1] not in "-=!]")
        if names_variable or (MANY in value and shell.scope.suspect):
            judge_reference(shell.review, value, span)
        previous = value


def _set(shell: ShellModel, call: Call, span: Span) -> None:
    rest = iter(call.arguments)
    for argument in rest:
        flag = argument.value
        if flag in ("-", "--") or not flag.startswith(("-", "+")):
            if may_be_option(flag):
                shell.review.concern(span, Level.DOUBT, "could set any option of the shell at run time")
            _shift(shell, call, span)
            return
        names = [name.value for _, name in zip(range(flag.count("o")), rest, strict=False)]
        exports = "a" in flag or "allexport" in names
        switched_off = {"allexport", "history", "histexpand", "keyword", "posix"} if flag[0] == "+" else set()
        letters = "[+][abefhkmnptuvxCEHPTo]+|-[abefhmnptuvxBCEPTo]+"
        if not re.fullmatch(letters, flag) or set(names) - SHELL_OPTIONS - switched_off - {"allexport"}:
            shell.review.unseen(span, _CHANGES_READING)
        elif exports and flag[0] == "-":
            shell.review.concern(span, Level.DOUBT, "exports every variable that is set after it")


def _shift(shell: ShellModel, call: Call, span: Span) -> None:
    shifts = call.program == "shift"
    shell.scope.shift(shifts and not call.arguments, shell.scope.value("@") if shifts else ANY)


def _shopt(shell: ShellModel, call: Call, span: Span) -> None:
    parsed = parse_options(call.arguments, call.spec)
    safe = SHELL_OPTIONS if parsed.has("-o") else _SAFE_SHOPTS
    if parsed.unsure or (parsed.has("-s", "-u") and any(name.value not in safe for name in parsed.operands)):
        shell.review.unseen(span, _CHANGES_READING)


def _change_directory(shell: ShellModel, call: Call, span: Span) -> None:
    review, scope, book = shell.review, shell.scope, shell.review.book
    parsed = parse_options(call.arguments, call.spec, stop_at_operand=True)
    target = parsed.operands[0].value if parsed.operands else "~"
    target = assume_names(target) if book.preset.trust_values else target
    rotates = target.startswith("+") or (call.program == "pushd" and (parsed.options or not parsed.operands))
    if "CDPATH" in scope.variables or rotates:
        possible = expected = _NOWHERE
    elif call.program == "popd" or target == "-":
        possible = shell.left_directories or _NOWHERE
        expected = possible
    else:
        possible = tuple(locate(review, target, wary=True) or _NOWHERE)
        expected = tuple(locate(review, target) or _NOWHERE)
    shell.left_directories = tuple(dict.fromkeys(shell.left_directories + scope.directories))[
        -MAX_DIRECTORIES - 1 :
    ]
    shell.arrived = possible
    cannot_fail = possible in (("/tmp",), (book.workspace,)) and len(call.arguments) == 1
    scope.move(possible if cannot_fail else scope.directories + possible, expected)
    if "PWD" in scope.variables:
        scope.assign("PWD", ANY)


def _runs_code_with(*options: str) -> Callable[[ShellModel, Call, Span], None]:
    def judge(shell: ShellModel, call: Call, span: Span) -> None:
        parsed = parse_options(call.arguments, call.spec)
        if parsed.has(*options) or (call.arguments and not options):
            shell.review.unseen(span, "makes bash run commands that the text does not show")
        elif parsed.unsure:
            shell.review.concern(span, Level.DOUBT, "has an option that is known only at run time")

    return judge


def _job(shell: ShellModel, call: Call, span: Span) -> None:
    for script in scripts_of_job(shell.review, call, span):
        with shell.subshell():
            if script.is_typed:
                shell.scope.enter_new_shell()
            shell.script(script.text, (call.arguments[0].word.end, span[1]), script.is_trusted)


def _history_editor(shell: ShellModel, call: Call, span: Span) -> None:
    shell.review.unseen(span, "runs commands from the history")


BUILTINS: dict[str, Callable[[ShellModel, Call, Span], None]] = {
    **dict.fromkeys(("declare", "typeset", "local", "export", "readonly"), _declare),
    **dict.fromkeys(("read", "mapfile", "readarray"), _read),
    **dict.fromkeys(("cd", "pushd", "popd"), _change_directory),
    **dict.fromkeys(("source", "."), _source),
    **dict.fromkeys(("test", "["), _test),
    **dict.fromkeys(("compgen", "complete"), _runs_code_with("-C", "-F", "-W", "-V")),
    **dict.fromkeys(("enable", "bind"), _runs_code_with()),
    "alias": _alias,
    "deactivate": _deactivate,
    "eval": _eval,
    "fc": _history_editor,
    "getopts": _getopts,
    "hash": _runs_code_with("-p"),
    "history": _runs_code_with("-w", "-a"),
    "job": _job,
    "jobs": _runs_code_with("-x"),
    "let": _let,
    "printf": _printf,
    "set": _set,
    "shift": _shift,
    "shopt": _shopt,
    "trap": _trap,
    "unset": _unset,
    "wait": _option_names_variable,
}
