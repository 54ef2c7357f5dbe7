"""Presets, read from their data files once a process."""

import fnmatch
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from bashward.policy.paths import Glob
from bashward.policy.programs.options import read_data
from bashward.policy.rules import RuleSet


@dataclass(frozen=True, slots=True)
class Preset:
    """The head of presets/dev.toml describes each key."""

    label: str
    allow_all: bool
    trust_values: bool
    allow: RuleSet
    sealed: RuleSet
    ask: RuleSet
    write: tuple[Glob, ...]
    protect: tuple[Glob, ...]
    unprotect: tuple[Glob, ...]
    run: tuple[Glob, ...]
    installed: tuple[Glob, ...]
    scratch: tuple[str, ...]
    disposable: tuple[str, ...]
    setup: RuleSet


@cache
def load_preset(name: str) -> Preset:
    data = _merged(name)
    label = f"preset {name}"
    allow, sealed, ask, setup = RuleSet(), RuleSet(), RuleSet(), RuleSet()
    for text in data.get("allow", ()):
        allow.add(text, label)
    for listing in data.get("listing", ()):
        for text in listing["rules"]:
            allow.add(text, label, only=frozenset(listing["options"].split()))
    for group in data.get("sealed", ()):
        for text in group["rules"]:
            sealed.add(text, f"{label}, {group['kind']}")
    for group in data.get("ask", ()):
        for text in group["rules"]:
            ask.add(text, label, why=group["why"], unless=group.get("unless", ()))
    for text in data.get("setup", ()):
        setup.add(text, label)

    def globs(key: str) -> tuple[Glob, ...]:
        return tuple(map(Glob, data.get(key, ())))

    return Preset(
        label,
        data.get("allow_all", False),
        data.get("trust_values", False),
        allow,
        sealed,
        ask,
        globs("write"),
        globs("protect"),
        globs("unprotect"),
        globs("run"),
        globs("installed"),
        tuple(data.get("scratch", ())),
        tuple(data.get("disposable", ())),
        setup,
    )


@lru_cache(maxsize=1024)
def variable_kinds(name: str) -> frozenset[str]:
    """The keys of knowledge/variables.toml that list it."""
    return frozenset(kind for kind, names in _variable_names().items() if names.match(name))


@cache
def _variable_names() -> dict[str, re.Pattern[str]]:
    data = read_data("knowledge/variables.toml")
    return {kind: any_of(names.split()) for kind, names in data.items() if kind != "version"}


def any_of(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


def _merged(name: str) -> dict[str, Any]:
    data = read_data(f"presets/{name}.toml")
    base = _merged(data["extends"]) if "extends" in data else {}
    lists = {key: base[key] + value for key, value in data.items() if isinstance(base.get(key), list)}
    return base | data | lists
