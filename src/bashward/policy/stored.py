"""What a policy has learnt of a shell, in a form that JSON can hold."""

from collections.abc import Mapping
from typing import Any

from bashward.policy.scope import Definition, Memory
from bashward.policy.syntax import Budget, nodes, parse

NOTHING_KNOWN = Memory(suspect=True, crowded=True)
"""For a restored shell whose policy memory was lost: any variable may hold anything."""


def dump_memory(memory: Memory) -> dict[str, Any]:
    return {
        "variables": dict(memory.variables),
        "attributes": dict(memory.attributes),
        "functions": {name: [each.source for each in bodies] for name, bodies in memory.functions.items()},
        "defined": sorted(memory.defined),
        "aliases": dict(memory.aliases),
        "traps": memory.traps,
        "suspect": memory.suspect,
        "crowded": memory.crowded,
        "environment": memory.environment,
        "links": sorted(memory.links),
    }


def load_memory(stored: Mapping[str, Any]) -> Memory:
    """A function that cannot be read again is forgotten, and so counts as an unknown program."""
    functions = {}
    for name, sources in stored["functions"].items():
        definitions = tuple(filter(None, map(_definition, sources)))
        if len(definitions) == len(sources):
            functions[name] = definitions
    return Memory(
        stored["variables"],
        stored["attributes"],
        functions,
        frozenset(stored["defined"]).intersection(functions),
        {name: tuple(values) for name, values in stored["aliases"].items()},
        tuple(stored["traps"]),
        stored["suspect"],
        stored["crowded"],
        stored["environment"],
        frozenset(stored.get("links", ())),
    )


def _definition(source: str) -> Definition | None:
    """`source` starts at the function's name, and the keyword suits both ways to define one."""
    text = f"function {source}"
    match parse(text, Budget(len(text))):
        case [[nodes.Function(_, body, _)]], None:
            return Definition(body, text, source)
    return None
