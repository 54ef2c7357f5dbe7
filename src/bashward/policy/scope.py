"""What the shell may hold at one point of a command, and what a call leaves for the next."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import reduce
from typing import TypeVar

from bashward.policy.syntax import Budget, Unreadable
from bashward.policy.syntax.nodes import Node
from bashward.policy.values import ANY, DIGITS, INHERITED, MANY, NAME, join

_V = TypeVar("_V")

MAX_NAMES = 1000
MAX_VALUE = 4096
MAX_DIRECTORIES = 64
MAX_VERSIONS = 16
"""How many bodies are kept of a function, an alias or the traps. Each was judged when it was set."""
SHELL_INTERNALS = "__bw_"
"""The start of the names that the persistent shell keeps for itself."""
POSITIONALS = (*"123456789", "@")

_GIVEN = {
    **dict.fromkeys(("#", "?", "$", "!", "RANDOM", "SRANDOM", "SECONDS", "LINENO", "PPID"), DIGITS),
    **dict.fromkeys(("UID", "EUID", "BASHPID", "EPOCHSECONDS", "PIPESTATUS", "OPTIND"), DIGITS),
    "HOME": "~",
    "USER": NAME,
    "TMPDIR": "/tmp",
    "BASHWARD_OUTPUT": f"/{NAME}",
}
_SET_BY_BASH = (SHELL_INTERNALS, "BASH_", "FUNCNAME", "REPLY", "OPTARG", "OLDPWD", "DIRSTACK", "MAPFILE")
_INTEGERS = dict.fromkeys(("RANDOM", "SRANDOM", "OPTIND", "HISTCMD", "SECONDS", "MAILCHECK"), "i")


@dataclass(frozen=True, slots=True)
class Definition:
    body: Node = field(compare=False)
    text: str = field(compare=False)
    """The script that the body's offsets point into."""
    source: str


@dataclass(frozen=True, slots=True)
class Memory:
    """Never changed once made, so policies and scopes share it."""

    variables: Mapping[str, str] = field(default_factory=dict)
    attributes: Mapping[str, str] = field(default_factory=lambda: _INTEGERS)
    """As `declare` spells them; `v` marks a variable that a trap can change at any moment."""
    functions: Mapping[str, tuple[Definition, ...]] = field(default_factory=dict)
    """Every body that a name may have."""
    defined: frozenset[str] = frozenset()
    """The names that are certainly functions."""
    aliases: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    traps: tuple[str, ...] = ()
    suspect: bool = False
    """Some variable may hold a subscript with a command in it."""
    crowded: bool = False
    """More variables were set than are followed."""
    environment: str = ""
    """The `bin` folder of the virtual environment that was activated last."""
    links: frozenset[str] = frozenset()
    """Links in the private folders that lead to the user's files."""
    jobs: Mapping[str, bool] = field(default_factory=dict)
    """For each job's number, whether it looks like a shell. The session renews this after each call."""


class Scope:
    """Errs towards knowing less: after a command that may not have run, both outcomes count."""

    def __init__(self, memory: Memory, directory: str, budget: Budget) -> None:
        self.memory = memory
        self.budget = budget
        self.variables = memory.variables
        self.attributes = memory.attributes
        self.functions = memory.functions
        self.defined = memory.defined
        self.aliases = memory.aliases
        self.traps = memory.traps
        self.suspect = memory.suspect
        self.crowded = memory.crowded
        self.environment = memory.environment
        self.links = set(memory.links)
        """Changed in place, since a link outlasts the subshell that made it."""
        self.directories: tuple[str, ...] = (directory,)
        """Wherever the shell may be, since any `cd` can fail."""
        self.expected: tuple[str, ...] = self.directories
        """Where the shell is if every `cd` worked."""
        self.visited: tuple[str, ...] = self.directories
        self.since_trap: dict[str, str] = {}
        """All that each variable has held since a trap was set, if that has changed."""
        self.parameters: Sequence[str] | None = None
        """The words of `"$@"`, while it is known how many they are."""
        self._bound_in: object = None
        self.changed = False
        self.interruptible = False
        """Something has run that could end the call before its later commands."""
        self._lasting: dict[str, str] = {}
        self._lasting_defined = memory.defined
        self._lasting_traps = memory.traps
        self._branches: list[dict[str, str]] = []
        self._line: dict[str, list[str]] = {}
        """All that each variable has held on this line."""
        self._forked = False

    @property
    def unconditional(self) -> bool:
        return not self._branches

    def value(self, name: str) -> str:
        if name in self.variables:
            return ANY if "v" in self.attributes.get(name, "") else self.variables[name]
        if name == "PWD":
            return self.expected[0] if len(self.expected) == 1 and self.expected != (ANY,) else f"/{ANY}"
        if name in _GIVEN:
            return _GIVEN[name]
        return ANY if self.crowded or name == "_" or name.startswith(_SET_BY_BASH) else INHERITED

    def is_from_earlier_call(self, name: str) -> bool:
        return name in self.memory.variables and name not in self._lasting and not self._in_branch(name)

    def assign(self, name: str, value: str) -> None:
        self.changed = True
        old, followed = self.value(name), name in self.variables
        if not followed and len(self.variables) >= MAX_NAMES and name not in _GIVEN and name != "PWD":
            self.crowded = True
            return
        if len(value) > MAX_VALUE:
            value = ANY
        if self.traps:
            self.since_trap[name] = join(self.since_trap.get(name, old), value)
        self._line.setdefault(name, [old]).append(value)
        if self._branches:
            branch = self._branches[-1]
            branch[name] = join(branch.get(name, old), value)
        elif followed and self.interruptible:
            self._lasting[name] = join(self._lasting.get(name, old), value)
        else:
            self._lasting[name] = value
        self._own_variables()[name] = value

    def restore(self, name: str, value: str) -> None:
        """Set a positional parameter for as long as a function or another shell lasts."""
        self._own_variables()[name] = value

    @contextmanager
    def given(self, parameters: Sequence[str], exact: bool) -> Iterator[None]:
        """The body of a function or script. Unless `exact`, it may get more parameters than these."""
        saved = {name: self.value(name) for name in POSITIONALS}, self.parameters, self._bound_in
        with self.branch() as self._bound_in:
            self._bind(parameters, exact)
            yield
        self._own_variables().update(saved[0])
        self.parameters, self._bound_in = saved[1:]

    def shift(self, by_one: bool, to: str) -> None:
        """After `shift` or `set --`. Unless that is certain to drop one, each parameter may hold `to`."""
        if by_one and self.parameters is not None and self._branches[-1] is self._bound_in:
            self._bind(self.parameters[1:], exact=True)
            return
        self.parameters = None
        for name in POSITIONALS:
            self.maybe_assign(name, to)

    def _bind(self, parameters: Sequence[str], exact: bool) -> None:
        self.budget.spend(len(parameters))
        spread = any(MANY in value for value in parameters)
        covering = reduce(join, parameters).replace(MANY, ANY) if parameters else INHERITED
        for at, name in enumerate(POSITIONALS):
            given = parameters[at] if at < len(parameters) else INHERITED
            self.restore(name, covering if spread or name == "@" else given)
        self.parameters = parameters if exact and not spread else None

    def state(self) -> object:
        """Equal for two scopes that would judge alike."""
        known = {name: value for name, value in self.variables.items() if value != INHERITED}
        return (
            known,
            self.parameters,
            set(self.directories),
            set(self.expected),
            self.defined,
            self.attributes,
            self.functions,
            self.aliases,
        )

    def maybe_assign(self, name: str, value: str) -> None:
        self.assign(name, join(self.value(name), value))

    def forget_values(self) -> None:
        """After code that was not read, such as a sourced file."""
        self.budget.spend(4 * len(self.variables))
        self.parameters = None
        for name, value in list(self.variables.items()):
            self.assign(name, join(value, INHERITED))

    def mark(self, name: str, attributes: str) -> None:
        had = self.attributes.get(name, "")
        if not set(attributes) <= set(had):
            self.set_attributes(name, had + attributes)

    def set_attributes(self, name: str, attributes: str) -> None:
        self.attributes = self._with(self.attributes, name, attributes)

    def define(self, name: str, definition: Definition) -> None:
        certain = self.unconditional and not self.interruptible
        others = () if certain else self.functions.get(name, ())
        if definition not in others:
            self.functions = self._with(self.functions, name, (*others, definition)[-MAX_VERSIONS:])
        self.changed = True
        self.defined |= {name}
        if certain:
            self._lasting_defined |= {name}

    def undefine(self, name: str) -> None:
        if name in self.defined:
            self.changed = True
            self.defined -= {name}
            self._lasting_defined -= {name}

    def alias(self, name: str, value: str) -> None:
        self.aliases = self._with(self.aliases, name, _latest(self.aliases.get(name, ()), value))

    def trap(self, script: str, lasting: bool) -> None:
        self.changed = True
        self.traps = _latest(self.traps, script)
        if lasting:
            self._lasting_traps = _latest(self._lasting_traps, script)

    def activate(self, folder: str) -> None:
        self.changed = True
        self.environment = folder

    def move(self, directories: tuple[str, ...], expected: tuple[str, ...] = ()) -> None:
        self.budget.spend(len(directories))
        self.directories = _distinct(directories)
        self.expected = _distinct(expected or directories)
        self.visited = _distinct(self.visited + self.directories)

    @contextmanager
    def branch(self) -> Iterator[dict[str, str]]:
        """Commands that may not run, or may stop at any point. Yields the variables that they set."""
        defined, visited, expected = self.defined, self.visited, self.expected
        self.visited = self.directories
        self._branches.append({})
        try:
            yield self._branches[-1]
        finally:
            for name, value in self._branches.pop().items():
                self.assign(name, value)
            self.defined &= defined
            self.expected = _distinct(expected + self.expected) if expected != self.expected else expected
            self.directories = self.visited
            self.visited = visited if self.visited == visited else _distinct(visited + self.visited)

    @contextmanager
    def subshell(self) -> Iterator[None]:
        """Commands whose changes end with them."""
        saved = dict(vars(self))
        self._branches, self._line, self._forked = [{}], {}, False
        self.traps, self.since_trap = (), {}
        try:
            yield
        finally:
            vars(self).update(saved, interruptible=True)

    def enter_new_shell(self) -> None:
        """Within `subshell`: another bash has only what was exported."""
        self.forget_values()
        self.defined = frozenset()

    def end_line(self, defined_before: frozenset[str], may_abort: bool) -> None:
        """After an error in an expansion, bash drops the rest of the line and runs the next."""
        line, self._line = self._line, {}
        if may_abort:
            self.parameters = None
            for name, values in line.items():
                self.assign(name, reduce(join, values))
            self.defined &= defined_before

    def take_any_moment(self, values: Mapping[str, str]) -> None:
        """Within `subshell`: become the state at any moment since a trap was set."""
        for name, value in values.items():
            self.assign(name, value)
        self.move(self.visited)
        self.parameters = None

    def remembered(self) -> Memory:
        if not self.changed and self.links == self.memory.links:
            return self.memory
        return Memory(
            {**self.memory.variables, **self._lasting},
            self.attributes,
            self.functions,
            self._lasting_defined,
            self.aliases,
            self._lasting_traps,
            self.suspect,
            self.crowded,
            self.environment,
            frozenset(self.links),
        )

    def _in_branch(self, name: str) -> bool:
        return any(name in branch for branch in self._branches)

    def _own_variables(self) -> dict[str, str]:
        if not self._forked or not isinstance(self.variables, dict):
            self.variables, self._forked = dict(self.variables), True
        return self.variables

    def _with(self, table: Mapping[str, _V], name: str, value: _V) -> dict[str, _V]:
        if len(table) >= MAX_NAMES and name not in table:
            raise Unreadable(f"it declares more than {MAX_NAMES} names")
        self.changed = True
        return {**table, name: value}


def _latest(versions: tuple[str, ...], new: str) -> tuple[str, ...]:
    return versions if new in versions else (*versions, new)[-MAX_VERSIONS:]


def _distinct(directories: tuple[str, ...]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(directories))
    is_bounded = len(distinct) <= MAX_DIRECTORIES and all(len(each) <= MAX_VALUE for each in distinct)
    return distinct if is_bounded and ANY not in distinct else (ANY,)
