"""Judges the setting of variables, and the places where bash evaluates a variable's text as code."""

import re

from bashward.policy.decision import Verdict
from bashward.policy.preset import variable_kinds
from bashward.policy.programs.effects import INERT_COMMANDS, Level
from bashward.policy.review import Review, Span
from bashward.policy.rules import Rule
from bashward.policy.values import ANY, DIGITS, INHERITED, MANY, NAME, is_known, is_number, join

SUBSCRIPTED_CODE = re.compile(r"\[(?<=[\w'\"}]\[)[^\[\]\n]{0,200}(?:\$\((?!\()|`|\\(?:x24|x60|0?44|140))")
"""The look of `a[$(command)]`, which runs the command wherever the text is used as a number."""

_REFERENCE = re.compile(r"([A-Za-z_]\w*)(?:\[(.*)\])?", re.A | re.S)
_IDENTIFIER = re.compile(rf"(?<![\w#])[A-Za-z_][\w{DIGITS}]*", re.A)
_PLAIN_STORE = re.compile(r"\s*=(?!=)")
_UPDATE = re.compile(r"\s*(?:\[|\+\+|--|(?:[-+*/%&|^]|<<|>>)=)")
_PROMPT_CODE = re.compile(r"`|\$[(\[]|\$\{(?![\w]+(?:\[\d\])?\})|\\[0-7]")
_SYSTEM_PATH = re.compile(r"(?:(?:/usr(?:/local)?)?/s?bin(?::(?!\Z)|\Z))+")
_SWITCH = re.compile(f"[0-9{DIGITS}]*|true|false|yes|no|on|off|never|always", re.I)


def judge_assignment(review: Review, name: str, value: str, span: Span, exported: bool = False) -> bool:
    """Returns whether the value is a command that some program will run, which the caller must judge."""
    book, kinds = review.book, variable_kinds(name)
    attributes = review.scope.attributes.get(name, "")
    if "i" in attributes:
        judge_arithmetic(review, value, span)
    if "n" in attributes:
        review.unseen(span, "sets a variable through a name reference")
    for verdict, rules in book.stops:
        if rule := rules.for_variable(name):
            review.report(span, verdict, rule.label, f"matches the rule `{rule.label}`")
            return False
    is_command = "commands" in kinds
    if is_command and value in INERT_COMMANDS:
        return False
    lift = f"{name}=" if len(name) <= 80 else ""
    if rule := book.allow.for_variable(name) or _preset_rule(review, name, value):
        review.report(span, Verdict.ALLOW, rule.label, "is allowed")
    elif "code" in kinds:
        review.unseen(span, "sets a variable that makes bash run other commands")
    elif "prompts" in kinds:
        if not is_known(value) or _PROMPT_CODE.search(value):
            review.unseen(span, "puts commands in a prompt")
    elif is_command:
        review.concern(span, Level.DOUBT, "names a program for others to launch", lift)
    elif "harmless" in kinds:
        pass
    elif "sensitive" in kinds:
        review.concern(span, Level.RISK, "sets a variable that changes what programs do", lift)
    elif (exported or "x" in attributes) and not (_SWITCH.fullmatch(value) or name.islower()):
        review.concern(span, Level.DOUBT, "passes programs a variable that is not known to be harmless", lift)
    return is_command


def _preset_rule(review: Review, name: str, value: str) -> Rule | None:
    if name == "PATH" and review.scope.value(name) not in value and not _SYSTEM_PATH.fullmatch(value):
        return None
    return review.book.preset.allow.for_variable(name)


def store(review: Review, name: str, value: str, certain: bool = True) -> None:
    scope = review.scope
    attributes = scope.attributes.get(name, "")
    if "i" in attributes:
        value = DIGITS
    elif attributes and any(letter in attributes for letter in "lucn"):
        value = ANY
    if "r" in attributes:
        review.may_abort = True
    scope.assign(name, value if certain and "r" not in attributes else join(scope.value(name), value))


def judge_reference(review: Review, reference: str, span: Span) -> str | None:
    """Judge `name` or `name[subscript]` given as text. Returns the name, if it is known."""
    parts = _REFERENCE.fullmatch(reference)
    if parts is None:
        if not is_known(reference.replace(INHERITED, "").replace(DIGITS, "")):
            _evaluates_data(review, span)
        elif "[" in reference:
            judge_arithmetic(review, reference, span)
        return None
    if parts[2] is not None and ("$" in parts[2] or "`" in parts[2]):
        plain = re.sub(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}", r" \1\2 ", parts[2])
        judge_arithmetic(review, plain, span)
    elif parts[2] is not None:
        judge_subscript(review, parts[1], parts[2], span)
    return parts[1]


def judge_subscript(review: Review, name: str, subscript: str, span: Span) -> None:
    if "A" not in review.scope.attributes.get(name, ""):
        judge_arithmetic(review, subscript, span)


def judge_arithmetic(review: Review, expression: str, span: Span) -> None:
    """Arithmetic evaluates the text of each variable that it names, subscripts and all."""
    review.may_abort = True
    pending, seen = [expression], {expression}
    while pending:
        text = pending.pop()
        review.budget.spend(len(text))
        if "$" in text or "`" in text:
            review.unseen(
                span, "evaluates text with an expansion in it as arithmetic, which can run commands"
            )
        elif ANY in text or MANY in text or NAME in text:
            _evaluates_data(review, span)
        for identifier in _IDENTIFIER.finditer(text):
            value = _use_in_arithmetic(review, identifier, span)
            if value not in seen and not is_number(value):
                seen.add(value)
                pending.append(value)


def _use_in_arithmetic(review: Review, identifier: re.Match[str], span: Span) -> str:
    """Note what this use stores, and return what it reads."""
    name, text = identifier[0], identifier.string
    if not is_known(name):
        return ANY
    value = review.scope.value(name)
    if _PLAIN_STORE.match(text, identifier.end()):
        judge_assignment(review, name, DIGITS, span)
        store(
            review, name, DIGITS, certain=identifier.start() < 80 and not text[: identifier.start()].strip()
        )
        return DIGITS
    before = text[max(0, identifier.start() - 8) : identifier.start()].rstrip()
    if _UPDATE.match(text, identifier.end()) or before.endswith(("++", "--")):
        judge_assignment(review, name, DIGITS, span)
        store(review, name, DIGITS, certain=False)
    return value


def _evaluates_data(review: Review, span: Span) -> None:
    level = Level.UNSEEN if review.scope.suspect else Level.DOUBT
    review.concern(
        span, level, "uses run-time text as a number or a name, where bash would run commands in it"
    )
