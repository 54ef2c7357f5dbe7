"""What a program's arguments make it do, besides being that program."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Literal

from bashward.policy.programs.options import Spec
from bashward.policy.values import Argument


@dataclass(slots=True)
class Call:
    program: str
    """Its base name, without a version."""
    arguments: Sequence[Argument]
    spec: Spec
    head: Argument
    stdin: Argument | None = None
    """The text of a heredoc or here-string."""
    downloaded: bool = False
    """Its input is piped from a download."""
    feeder: Sequence[Argument] = ()
    """The command whose output is its input, where the preset trusts what programs print."""


class Level(Enum):
    DOUBT = auto()
    """It might write or launch. Passes where the preset trusts run-time values."""
    RISK = auto()
    """It does more than its rule suggests. Passes where everything is allowed."""
    UNSEEN = auto()
    """It runs commands that cannot be read here. Never passes unasked."""


@dataclass(frozen=True, slots=True)
class Concern:
    level: Level
    why: str
    via: str = ""
    """The option at fault. An allow rule that spells it out lifts the question."""
    unless_confined: bool = False
    """It does not matter if the call's `Reaches` holds nothing of the user's."""


@dataclass(frozen=True, slots=True)
class Reaches:
    """Everything that the call can destroy. If none of that is the user's, the call is *confined*."""

    paths: tuple[str, ...]
    variables: tuple[str, ...] = ()
    """Variables that can name one more path."""
    role: Literal["", "client", "server"] = ""
    """A client's paths are sockets, and it reaches any server that the sandbox can. A server's hold data."""
    is_remote: bool = False
    """The client names another machine."""


@dataclass(frozen=True, slots=True)
class Links:
    """A symbolic link. `target` starts at the current directory."""

    path: str
    target: str


@dataclass(frozen=True, slots=True)
class Writes:
    path: str
    via: str = ""
    own_job: bool = False
    """Writing is the program's purpose, so a user's rule for the program covers it."""


@dataclass(frozen=True, slots=True)
class Removes:
    target: Argument
    recursive: bool
    via: str = ""
    own_job: bool = False


@dataclass(frozen=True, slots=True)
class Runs:
    arguments: Sequence[Argument]
    lenient: bool = False
    """The program comes from the project's environment: only ask and deny rules apply."""
    directory: str = ""
    environment: Sequence[Argument] = ()
    keeps_stdin: bool = True


@dataclass(frozen=True, slots=True)
class RunsScript:
    script: Argument
    parameters: Sequence[Argument] = ()
    bash: bool = False
    """Otherwise it is `sh`, which reads some of bash's syntax in another way."""
    directory: str = ""


@dataclass(frozen=True, slots=True)
class RunsFile:
    path: Argument
    arguments: Sequence[Argument]


@dataclass(frozen=True, slots=True)
class Wraps:
    """The program does nothing but what the other effects say, so it needs no rule of its own."""


Effect = Concern | Reaches | Links | Writes | Removes | Runs | RunsScript | RunsFile | Wraps

INERT_COMMANDS = frozenset({"", "cat", "true", ":", "false", "less", "more", "/bin/true", "/bin/cat"})
"""Pagers and editors that are named only to switch the real one off."""

UNSURE_OPTION = Concern(
    Level.DOUBT, "has an argument, known only at run time, that could make it write or launch a program"
)
