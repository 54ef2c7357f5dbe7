"""Which options a call gives, and to whom: the program or its subcommand. Rules are read in the same way.

What the table does not know is read widely, so that an ask or deny rule errs towards matching.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from bashward.host.pacing import give_way
from bashward.policy.programs.options import NO_SPEC, Spec, count_globals, specs
from bashward.policy.values import MANY, may_be_option

_LETTERS = re.compile(r"[A-Za-z0-9]*")


class Option(NamedTuple):
    name: str
    value: str | None
    word: str
    """As it was written, such as `-am` for `-m`."""
    following: str | None = None
    """The next word, which is its value if the table is silent and it takes one."""


@dataclass(slots=True)
class Reading:
    program: Spec
    spec: Spec
    """The subcommand's, or else the program's."""
    words: list[str] = field(default_factory=list)
    """The arguments, without those that are certainly an option's value."""
    global_options: list[Option] = field(default_factory=list)
    options: list[Option] = field(default_factory=list)
    unsure: bool = False
    """Something known only at run time could be an option."""

    def spellings(self, option: str) -> frozenset[str]:
        return self.spec.spellings(option) | (
            self.program.spellings(option) if not self.program.strict else set()
        )


def is_option(word: str) -> bool:
    return len(word) > 1 and word[0] == "-"


def read_call(program: str, values: Sequence[str], *, is_rule: bool = False) -> Reading:
    table = specs()
    top = table.get(program, NO_SPEC)
    reading, path, at = Reading(top, top), program, 0
    before_operands, may_be_value = True, False
    while at < len(values):
        give_way()
        word, spec = values[at], reading.spec
        at += 1
        reading.words.append(word)
        reading.unsure |= may_be_option(word)
        if word == "--" and top.strict:
            reading.words += values[at:]
            break
        if not is_option(word):
            inner = table.get(f"{path} {word}") if before_operands else None
            if inner is None and before_operands and not may_be_value and path == program:
                inner = table.get(f"{program} *")
            if inner:
                reading.spec, path = inner, f"{path} {word}"
            elif not may_be_value:
                before_operands = False
                # What follows is another program's.
                reading.spec = NO_SPEC if spec.role else spec
            may_be_value = False
            continue
        # `git -C` is git's own before the subcommand only; `kubectl -n` is kubectl's anywhere.
        owners = (spec, top) if not top.strict else (spec,)
        valued = [each.global_valued for each in owners] if before_operands or not top.strict else []
        name = word.partition("=")[0]
        is_global = (
            top.strict and before_operands and (name in spec.global_flags or name in spec.global_valued)
        )
        *flags, (name, value, needs_value) = _split(word, owners, valued, is_rule)
        following = values[at] if at < len(values) else None
        if needs_value and following is not None and not (is_rule and is_option(following)):
            value, following, at = following, None, at + 1
            reading.unsure |= MANY in value
            if MANY in value or not (top.strict or is_rule):
                reading.words.append(value)
            elif not is_rule:
                reading.words.pop()
        options = reading.global_options if is_global else reading.options
        for each in [
            *(Option(flag, None, word) for flag, _, _ in flags),
            Option(name, value, word, following),
        ]:
            meant = spec.meaning(each.name)
            options += [each._replace(name=part) for part in meant] if meant else [each]
        may_be_value = value is None and not (spec.knows(name) or name in spec.global_flags)
    return reading


def _split(
    word: str, owners: Sequence[Spec], valued: Sequence[frozenset[str]], is_rule: bool
) -> list[tuple[str, str | None, bool]]:
    """Each option of one word, with its attached value and whether the next word is its value instead."""

    def takes_value(option: str) -> bool:
        return any(spec.takes_value(option) for spec in owners) or any(option in each for each in valued)

    name, equals, value = word.partition("=")
    is_known = len(name) > 2 and (takes_value(name) or any(spec.knows(name) for spec in owners))
    # In a rule, `-rf` stands for `-r` and `-f`; a longer word, such as `-delete`, for itself.
    is_one_word = is_rule and not (len(word) <= 4 and word[1:].isalpha()) and not takes_value(word[:2])
    letters = _LETTERS.match(word, 1)
    if word[1] == "-" or is_known or is_one_word or not letters or not letters[0]:
        return [(name, value if equals else None, not equals and takes_value(name))]
    found: list[tuple[str, str | None, bool]] = []
    for index, letter in enumerate(letters[0], 2):
        option, rest = f"-{letter}", word[index:]
        if takes_value(option) or any(option in spec.attached for spec in owners):
            return [*found, (option, rest or None, not rest and takes_value(option))]
        found.append((option, None, False))
    return found


def without_globals(program: str, spec: Spec, values: list[str]) -> list[str]:
    """The arguments from the subcommand on, without the options that stand between its words."""
    if not (spec.global_flags or spec.global_valued):
        return values
    if values and values[0][:1] in "-+":
        values = values[count_globals(values, spec) :]
    if len(values) > 2 and values[1][:1] == "-" and (inner := specs().get(f"{program} {values[0]}")):
        return [values[0], *values[1 + count_globals(values[1:], inner) :]]
    return values
