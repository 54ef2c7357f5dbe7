"""Reads a program's options by the table in knowledge/programs.toml."""

import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from bashward.host.pacing import give_way
from bashward.policy.values import MANY, Argument, may_be_option

SHELL_OPTIONS = frozenset(
    {"errexit", "errtrace", "functrace", "hashall", "monitor", "noclobber", "noexec", "noglob", "notify"}
    | {"nounset", "physical", "pipefail", "verbose", "xtrace", "ignoreeof", "vi", "emacs"}
)
"""Those of `set -o` that leave alone how text becomes commands."""
_VERSION_SUFFIX = re.compile(r"(?<=[a-z+])-?[0-9][0-9.]{0,12}t?\Z")


@dataclass(frozen=True, slots=True)
class Spec:
    """The head of knowledge/programs.toml describes each key."""

    flags: frozenset[str] = frozenset()
    valued: frozenset[str] = frozenset()
    attached: frozenset[str] = frozenset()
    writes: frozenset[str] = frozenset()
    runs: frozenset[str] = frozenset()
    acts: frozenset[str] = frozenset()
    moves: frozenset[str] = frozenset()
    servers: frozenset[str] = frozenset()
    data: frozenset[str] = frozenset()
    global_flags: frozenset[str] = frozenset()
    global_valued: frozenset[str] = frozenset()
    synonyms: tuple[frozenset[str], ...] = ()
    shorthands: tuple[tuple[str, ...], ...] = ()
    commands: frozenset[str] = frozenset()
    strict: bool = False
    plus_options: bool = False
    operands: str = ""
    writer: bool = False
    role: str = ""
    skip: int = 0
    as_script: bool = False

    def spellings(self, option: str) -> frozenset[str]:
        return next((names for names in self.synonyms if option in names), frozenset({option}))

    def meaning(self, option: str) -> tuple[str, ...]:
        """The options that a shorthand stands for; nothing for any other."""
        return next((names[1:] for names in self.shorthands if names[0] == option), ())

    def takes_value(self, option: str) -> bool:
        kinds = self.valued, self.writes, self.runs, self.moves, self.servers, self.data
        return any(option in kind for kind in kinds)

    def knows(self, option: str) -> bool:
        return (
            option in self.flags or option in self.attached or option in self.acts or self.takes_value(option)
        )

    def completed(self, option: str) -> str:
        """GNU programs and git take any unique start of a long option."""
        if self.knows(option):
            return option
        notable = sorted(self.writes | self.runs | self.acts | self.attached | self.moves)
        return next((name for name in notable if name.startswith(option)), option)


NO_SPEC = Spec()


@dataclass(slots=True)
class Parsed:
    options: list[tuple[str, Argument | None]] = field(default_factory=list)
    operands: list[Argument] = field(default_factory=list)
    unsure: bool = False
    """Something known only at run time could be an option."""

    def has(self, *names: str) -> bool:
        return any(name in names for name, _ in self.options)

    def values(self, *names: str) -> list[Argument]:
        return [value for name, value in self.options if value and name in names]


def parse_options(arguments: Sequence[Argument], spec: Spec, stop_at_operand: bool = False) -> Parsed:
    parsed = Parsed()
    rest = iter(arguments)
    for argument in rest:
        give_way()
        value = argument.value
        parsed.unsure |= may_be_option(value)
        # If an option that the table lacks has taken this word as its value, what follows is no value.
        last = parsed.options[-1] if parsed.options else None
        may_be_taken = last is not None and last[1] is None and not spec.knows(last[0])
        if value == "--":
            operands = list(rest)
            parsed.operands += operands
            parsed.unsure |= may_be_taken and any(_is_notable(each.value, spec) for each in operands)
        elif len(value) < 2 or value[0] != "-":
            parsed.operands.append(argument)
            if stop_at_operand:
                parsed.operands += rest
        else:
            for name, attached in _split_option(value, spec):
                given = None if attached is None else argument.holding(attached)
                if given is None and spec.takes_value(name) and (given := next(rest, None)):
                    parsed.unsure |= MANY in given.value or (may_be_taken and _is_notable(given.value, spec))
                parsed.options.append((name, given))
    return parsed


def _is_notable(word: str, spec: Spec) -> bool:
    names = [name for name, _ in _split_option(word, spec)] if word.startswith("-") and word != "--" else []
    return any(name in spec.writes or name in spec.runs or name in spec.acts for name in names)


def _split_option(word: str, spec: Spec) -> list[tuple[str, str | None]]:
    name, equals, value = word.partition("=")
    if word.startswith("--") or (len(name) > 2 and spec.knows(name)):
        return [(spec.completed(name), value if equals else None)]
    options: list[tuple[str, str | None]] = []
    for index, letter in enumerate(word[1:], 2):
        name = "-" + letter
        if spec.takes_value(name) or name in spec.attached:
            return [*options, (name, word[index:] or None)]
        options.append((name, None))
    return options


def count_globals(values: Sequence[str], spec: Spec) -> int:
    """How many arguments before the subcommand are the program's own options."""
    at = 0
    while at < len(values) and MANY not in values[at]:
        value = values[at]
        if value in spec.global_valued and at + 1 < len(values) and MANY not in values[at + 1]:
            at += 2
        elif (
            value in spec.global_flags
            or ("=" in value and value.partition("=")[0] in spec.global_valued)
            or (spec.plus_options and value.startswith("+"))
        ):
            at += 1
        else:
            break
    return at


def without_version(name: str) -> str:
    """`python3.12` is `python`, and `gcc-13` is `gcc`."""
    return _VERSION_SUFFIX.sub("", name) if name[-1:] in "0123456789t" else name


def read_data(name: str) -> dict[str, Any]:
    return tomllib.loads((Path(__file__).parent.parent / name).read_text(encoding="utf-8"))


@cache
def specs() -> dict[str, Spec]:
    table: dict[str, Spec] = {}
    for names, entry in read_data("knowledge/programs.toml")["programs"].items():
        settings: dict[str, Any] = {
            key: frozenset(value.split()) if isinstance(getattr(NO_SPEC, key), frozenset) else value
            for key, value in entry.items()
        }
        settings["synonyms"] = tuple(frozenset(group.split()) for group in entry.get("synonyms", ()))
        settings["shorthands"] = tuple(tuple(group.split()) for group in entry.get("shorthands", ()))
        table |= dict.fromkeys(names.split(", "), Spec(**settings))
    return table
