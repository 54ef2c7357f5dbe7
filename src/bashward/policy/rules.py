"""Rules, and how each kind meets a call.

An allow rule is narrow: it names leading arguments exactly. An ask or deny rule is wide: it holds
however the same call is spelled.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import partial
from itertools import takewhile
from typing import TypeVar

from bashward.host.pacing import give_way
from bashward.policy.paths import Glob
from bashward.policy.programs.options import Spec, specs
from bashward.policy.programs.reading import Option, Reading, is_option, read_call
from bashward.policy.rule_text import VARIABLE, split_rule
from bashward.policy.values import MANY, MARKER, is_known, may_be_option, may_equal

_T = TypeVar("_T")

_MOST_REMEMBERED = 1000
_WILDCARD = re.compile(r"[*?]")


class Match(Enum):
    NO = auto()
    PERHAPS = auto()
    """It depends on text that is known only at run time."""
    YES = auto()


@dataclass(slots=True)
class Rule:
    label: str
    program: str
    words: tuple[str, ...]
    why: str = ""
    unless: tuple[str, ...] = ()
    """Options that make the call harmless."""
    only: frozenset[str] | None = None
    """If given, the options that may follow, and nothing else. `--name=` takes a value; `#` is a number."""

    key: str = field(init=False)
    """Its first word, if a call must contain that verbatim. This alone rules out most rules."""
    _readings: dict[str, Reading] = field(default_factory=dict, init=False)
    """Its words as each program that it has met reads them."""

    def __post_init__(self) -> None:
        first = self.words[0] if self.words else ""
        self.key = "" if first[:1] == "-" or "*" in first or "?" in first else first

    def leads(self, values: Sequence[str]) -> bool:
        count = len(self.words)
        if count and (len(values) < count or not all(map(_same_word, values, self.words))):
            return False
        if self.only is None:
            return True
        return all(map(is_known, values[:count])) and _only_options(values[count:], self.only)

    def covers(self, program: str, call: Reading) -> Match:
        rule = self._read(program)
        match = _starts_with(call.words, [word for word in rule.words if not is_option(word)], call.program)
        if match is Match.NO or any(_is_set(call, option) for option in self.unless):
            return Match.NO
        wanted = [(option, call.global_options) for option in rule.global_options]
        # A long option cannot be mistaken for another, wherever it stands.
        wanted += [(each, call.options + call.global_options * (len(each.name) > 2)) for each in rule.options]
        for option, given in wanted:
            shown = _shows(call, given, option)
            if shown is Match.NO and not call.unsure:
                return Match.NO
            if shown is not Match.YES:
                match = Match.PERHAPS
        return match

    def has_option(self, option: str) -> bool:
        return option in self.words or any(each.name == option for each in self._read("").options)

    def names(self, word: str) -> bool:
        """Whether one of its operands or options is `word`, or a pattern for it."""
        return any(own != "**" and _same_word(word, own) for own in self.words)

    def _read(self, program: str) -> Reading:
        program = program if program in specs() else ""
        if program not in self._readings:
            self._readings[program] = read_call(program, self.words, is_rule=True)
        return self._readings[program]


class RuleSet:
    """The rules of one verdict: for calls, for variables (`NAME=`) and for writes (`> glob`)."""

    def __init__(self) -> None:
        self.by_program: dict[str, list[Rule]] = {}
        self.wildcards: list[Rule] = []
        self.paths: list[tuple[Glob, Rule]] = []
        self.variables: list[Rule] = []
        self.writes: list[tuple[Glob, Rule]] = []
        self.empty = True
        self._found: dict[str, list[Rule]] = {}
        """Earlier answers for a program or a variable, since trying each wildcard is slow."""

    def add(
        self,
        text: str,
        owner: str,
        *,
        by_base_name: bool = False,
        why: str = "",
        unless: Iterable[str] = (),
        only: frozenset[str] | None = None,
    ) -> None:
        """Raises ValueError, with advice, for text that is not a rule."""
        program, *words = split_rule(text)
        if words[-1:] in (["*"], ["**"]) and program != ">":
            words.pop()
        if by_base_name:
            program = program.rpartition("/")[2]
        rule = Rule(f"{owner}: {text.strip()}", program, tuple(words), why, tuple(unless), only)
        self.empty = False
        self._found.clear()
        if program == ">":
            self.writes.append((Glob(words[0]), rule))
        elif VARIABLE.fullmatch(program):
            self.variables.append(rule)
        elif "/" in program:
            self.paths.append((Glob(program), rule))
        elif _WILDCARD.search(program):
            self.wildcards.append(rule)
        else:
            self.by_program.setdefault(program, []).append(rule)

    def for_program(self, name: str) -> list[Rule]:
        if (rules := self._found.get(name)) is None:
            rules = self.by_program.get(name, []) + [
                rule for rule in self.wildcards if _same_word(name, rule.program)
            ]
            remember(self._found, name, rules)
        return rules

    def for_variable(self, name: str) -> Rule | None:
        # No program's name holds a slash.
        if (rules := self._found.get(key := f"/{name}")) is None:
            rules = [rule for rule in self.variables if fnmatchcase(name + "=", rule.program)]
            remember(self._found, key, rules)
        return rules[0] if rules else None


def remember(answers: dict[str, _T], name: str, answer: _T) -> None:
    """Cache an answer. Commands choose the names, so their length and their number are bounded."""
    if len(answers) >= _MOST_REMEMBERED:
        answers.clear()
    if len(name) <= 100:
        answers[name] = answer


def _same_word(value: str, word: str) -> bool:
    if value == word:
        return True
    if ("*" not in word and "?" not in word) or MANY in value:
        return False
    return fnmatchcase(value, word) or word == value + ":*"


def _shows(call: Reading, given: Sequence[Option], wanted: Option) -> Match:
    """Whether the option is given, in any spelling, and with its value if the rule names one."""
    names, match = call.spellings(wanted.name), Match.NO
    for option in given:
        give_way()
        if "=" in wanted.word and _same_word(option.word, wanted.word):
            return Match.YES
        if any(_is_spelling(option, name, call.spec) for name in names):
            value = option.following if option.value is None else option.value
            if wanted.value is None or _same_word(value or "", wanted.value):
                return Match.YES
            if (
                value
                and not is_known(value)
                and (_WILDCARD.search(wanted.value) or may_equal(value, wanted.value))
            ):
                match = Match.PERHAPS
    # Such as `+main`, which is how `git push` spells "force" for one branch.
    is_operand = any(_same_word(word, name) for name in names if name[0] != "-" for word in call.words)
    return Match.YES if is_operand else match


def _is_spelling(option: Option, name: str, spec: Spec) -> bool:
    if _same_word(option.name, name) or (len(name) > 2 and _same_word(option.word.partition("=")[0], name)):
        return True
    # GNU programs and git take any unique start of a long option.
    is_start = len(option.name) > 3 and option.name.startswith("--") and name.startswith(option.name)
    return is_start and not any(option.name in names for names in spec.synonyms)


def _is_set(call: Reading, name: str) -> bool:
    """Whether the option is given for certain: not as another's value, and not taken back."""
    after_dashes = call.words[call.words.index("--") :] if "--" in call.words else ()
    if any(word.startswith("--no-d") or word in ("false", f"{name}=false") for word in call.words):
        return False
    return any(
        option.name == name
        and option.value in (None, "true")
        and (option.word.startswith(name) if len(name) > 2 else len(option.word) <= 5)
        and option.word not in after_dashes
        for option in call.options
    )


def _starts_with(values: Sequence[str], operands: Sequence[str], spec: Spec) -> Match:
    """Any option may come between the operands, and one that is not known may take a value."""
    reached = {0: Match.YES}
    previous = ""
    for value in values:
        give_way()
        if len(operands) in reached or not reached:
            break
        if is_option(value) or (value.startswith("+") and spec.plus_options and 0 in reached):
            if MANY in value:
                return Match.PERHAPS
            previous = value
            continue
        is_value = previous in spec.global_valued and set(reached) == {0}
        may_be_value = bool(previous) and "=" not in previous and previous not in spec.global_flags
        previous = ""
        if MANY in value:
            return Match.PERHAPS
        if is_value:
            continue
        after = dict(reached) if may_be_value else {}
        for count, match in reached.items():
            if operands[count] == "**":
                after[count] = match
                if _same_word(value, "".join(operands[count + 1 : count + 2])):
                    after[count + 2] = match
            elif _same_word(value, operands[count]):
                after[count + 1] = match
            elif not is_known(value):
                # A glob or a range can supply several operands.
                for at, _ in enumerate(takewhile(partial(may_equal, value), operands[count:]), count + 1):
                    after.setdefault(at, Match.PERHAPS)
            if not MARKER.sub("", value) and value:
                after.setdefault(count, Match.PERHAPS)
        reached = after
    return reached.get(len(operands), Match.NO)


def _only_options(values: Sequence[str], options: frozenset[str]) -> bool:
    takes_value = False
    for value in values:
        name, equals, _ = value.partition("=")
        if may_be_option(value):
            return False
        if is_option(value):
            is_bundle = name[1:].isalpha() and all(f"-{letter}" in options for letter in name[1:])
            if not (is_bundle or {name, f"{name}=", re.sub(r"(?<!\d)\d+\Z", "#", name)} & options):
                return False
            takes_value = not equals and name + "=" in options
        elif takes_value:
            takes_value = False
        else:
            return False
    return True
