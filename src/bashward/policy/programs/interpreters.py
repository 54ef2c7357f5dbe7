"""Interpreters. Only awk counts as a reader, so only its programs are searched for side effects."""

import re
from collections.abc import Iterator

from bashward.host.pacing import give_way
from bashward.policy.programs.effects import (
    UNSURE_OPTION,
    Call,
    Concern,
    Effect,
    Level,
    Runs,
    RunsScript,
    Writes,
)
from bashward.policy.programs.options import parse_options
from bashward.policy.values import DIGITS, Argument, is_known

_AWK_TOKEN = re.compile(r'"(?:[^"\\\n]|\\.)*+"|#[^\n]*|\w+|\|\||&&|\+\+|--|\\\n|[ \t]+|.', re.S)
_AWK_REGEX = re.compile(r"/(?:[^/\\\n]|\\.)*+/")
_AWK_LITERAL = re.compile(r'[ \t]*\(?[ \t]*"([^"\\\n]*)"[ \t]*(?=[;})\n]|\Z)')
_AWK_KEYWORDS = frozenset({"print", "printf", "return", "else", "in", "do", "case"})
_AWK_ACTS = Concern(Level.DOUBT, "has a program that may write files or run commands")
_PYTHON_MODULE = re.compile(r"-[bBdEiIOPqsSuvx]*m(.*)", re.S)


def awk(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec, stop_at_operand=True)
    programs = parsed.values("-e", "--source") or parsed.operands[:1]
    if parsed.unsure:
        yield UNSURE_OPTION
    for name, _ in parsed.options:
        if not call.spec.knows(name):
            yield Concern(Level.DOUBT, f"loads code or writes files, because of `{name}`", name)
            return
    for program in programs:
        if not is_known(program.value.replace(DIGITS, "")):
            yield Concern(Level.DOUBT, "has a program that is known only at run time")
        yield from _awk_effects(program)


def _awk_effects(program: Argument) -> Iterator[Effect]:
    text, at = program.value, 0
    previous = "\n"
    brackets: list[str] = []
    printing_at: int | None = None
    while token := _AWK_TOKEN.match(text, at):
        give_way()
        word, at = token[0], token.end()
        if word[0] in " \t#" or word == "\\\n":
            continue
        if word == "/" and _expects_operand(previous):
            regex = _AWK_REGEX.match(text, token.start())
            # Awks disagree on whether a slash between square brackets ends the expression.
            if regex is None or _has_open_bracket(regex[0]):
                yield _AWK_ACTS
                return
            word, at = '"', regex.end()
        elif word == '"' or word.startswith('"/inet'):
            yield _AWK_ACTS
            return
        elif word in ("print", "printf"):
            printing_at = len(brackets)
        elif word in (";", "}") or (word == "\n" and previous not in (",", "&&", "||", "?", ":")):
            printing_at = None
        elif word == "(":
            brackets.append(previous)
        elif word == ")" and brackets and brackets.pop() in ("if", "while", "for"):
            word = ";"
        elif word == ">" and printing_at == len(brackets):
            at += text.startswith(">", at)
            target = _AWK_LITERAL.match(text, at)
            yield Writes(target[1]) if target else _AWK_ACTS
        elif word in ("system", "|", "@"):
            yield _AWK_ACTS
            if command := _AWK_LITERAL.match(text, at):
                yield RunsScript(program.holding(command[1]))
        previous = word


def _expects_operand(previous: str) -> bool:
    is_value = previous[0].isalnum() or previous[0] in '_")].' or previous in ("++", "--")
    return previous in _AWK_KEYWORDS or not is_value


def _has_open_bracket(regex: str) -> bool:
    unescaped = re.sub(r"\\.", "", regex)
    return unescaped.rfind("[") > unescaped.rfind("]")


def interpreter(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec, stop_at_operand=True)
    if call.program in ("python", "pypy"):
        for at, argument in enumerate(call.arguments[:8]):
            if module := _PYTHON_MODULE.fullmatch(argument.value):
                attached = [argument.holding(module[1])] if module[1] else []
                yield Runs([*attached, *call.arguments[at + 1 :]], lenient=True)
                return
            if not argument.value.startswith("-") and call.arguments[at - 1].value not in ("-W", "-X"):
                break
    if parsed.has("-i") and call.program in ("perl", "ruby"):
        yield from (Writes(file.value, own_job=True) for file in parsed.operands)
    from_input = not parsed.operands or parsed.operands[0].value == "-"
    if call.downloaded and from_input and not parsed.has(*call.spec.valued):
        yield Concern(Level.RISK, "runs a program straight from a download")
