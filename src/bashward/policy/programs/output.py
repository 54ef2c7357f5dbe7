"""What a few programs are known to print, so that `$(mktemp -d)` and `$(wc -l)` are not unknown."""

import re
from collections.abc import Sequence

from bashward.policy.paths import within
from bashward.policy.scope import Scope
from bashward.policy.values import ANY, DIGITS, NAME, Argument, is_number

_NUMERIC = re.compile(
    r"wc( -[lcwmL]+)+|nproc( --all)?|id -[ug]|date( -u)? \+(%\d?[sNYmdHMSjyu])+|getconf _NPROCESSORS_ONLN"
    r"|stat (-c ?|--format=)%[sYXZ] [^- ][^ ]*|git rev-list --count( [\w./^~@][\w./^~@-]*)+"
    r"|pgrep( -[fxnoc]+)* [^- ][^ ]*"
)
_LOCATES = re.compile(r"(?:which|command -v) (\w[\w.+-]*)", re.A)
"""Prints the path of the program that PATH gives, for which /usr/bin stands."""
_NAME = re.compile(
    r"date( -u)? (-I\w*|\+[\w%][\w:.%-]*)|whoami|hostname|uname -[smr]|git rev-parse( --short)? HEAD"
    r"|git merge-base( \w[\w./^~@-]*)+"
)


def printed_by(arguments: Sequence[Argument], scope: Scope, workspace: str) -> str:
    program, *rest = (argument.value for argument in arguments)
    line = " ".join([program, *rest])
    if len(line) > 1000:
        return ANY
    if _NUMERIC.fullmatch(line) or _counts_matches(program, rest):
        return DIGITS
    if (
        program in ("seq", "expr", "echo")
        and rest
        and all(is_number(value) or value in "+-*/%" for value in rest)
    ):
        return DIGITS if program != "echo" or (len(rest) == 1 and is_number(rest[0])) else ANY
    if _NAME.fullmatch(line) and not re.search("%[-_0^#]?[Dxcrnt]", line):
        return NAME
    if located := _LOCATES.fullmatch(line):
        return f"/usr/bin/{located[1]}"
    if line in ("pwd", "pwd -P", "pwd -L"):
        return scope.value("PWD")
    if line == "git rev-parse --show-toplevel" and all(within(each, workspace) for each in scope.directories):
        return workspace
    return _temporary(rest, scope) if program == "mktemp" else ANY


def _counts_matches(program: str, values: list[str]) -> bool:
    """`grep -c` on one file prints a number alone."""
    options = [value for value in values if value.startswith("-")]
    operands = [value for value in values if not value.startswith("-")]
    letters = "".join(options)
    one_file = len(operands) <= 2 and all(value.isascii() for value in operands[1:])
    return program == "grep" and "c" in letters and set(letters) <= set("-ciEFvwxP") and one_file


def _temporary(values: list[str], scope: Scope) -> str:
    options = [value for value in values if value.startswith("-")]
    templates = [value for value in values if not value.startswith("-")]
    if len(templates) > 1 or not all(
        re.fullmatch(r"-[dqut]+|--directory|--suffix=[\w.]*", each) for each in options
    ):
        return ANY
    if templates and not any(re.fullmatch(r"-\w*t\w*", option) for option in options):
        return templates[0]
    return f"{scope.value('TMPDIR')}/{templates[0] if templates else 'tmp.XXXXXXXXXX'}"
