"""Database shells and clients: whether a call destroys data, and where that data lies."""

import re
from collections.abc import Iterator

from bashward.policy.programs.effects import Call, Concern, Confined, Effect, Level, RunsScript
from bashward.policy.programs.files import table_effects
from bashward.policy.programs.options import parse_options
from bashward.policy.values import Argument, is_known

_DESTROYS = re.compile(
    r"\bdrop\s+(?:table|database|schema)\b|\btruncate\s+table\b|\bdelete\s+from\s+\S+\s*(?:;|\Z)", re.I
)
_SHELL_ESCAPE = re.compile(r"^[ \t]*(?:\.sh\w*|\.sy\w*|\\!)[ \t]+(.*)", re.M)
_OPENS_ANOTHER_FILE = re.compile(r"\battach\b|^[ \t]*\.(?:op|co)", re.I | re.M)
_SOCKET_IN_ADDRESS = re.compile(r"(?:\b(?:host|socket)=|\bunix://)([^\s&?]*/[^\s&?]*)")
_SOCKET_VARIABLES = ("PGHOST", "MYSQL_UNIX_PORT")


def file_shell(call: Call) -> Iterator[Effect]:
    """A shell for a database that is one file, which its first operand names."""
    operands = parse_options(call.arguments, call.spec).operands
    if not any(_OPENS_ANOTHER_FILE.search(source.value) for source in _sources(call)):
        files = [operand.value for operand in operands[:1] if operand.value not in ("", ":memory:")]
        yield Confined(tuple(files))
    yield from _statements(call, via="")


def client(call: Call) -> Iterator[Effect]:
    """A client of a server, which it reaches over the network or through a socket."""
    parsed = parse_options(call.arguments, call.spec)
    addresses = [value.value for value in parsed.values(*call.spec.sockets)]
    sockets = [address for address in addresses if "/" in address or not is_known(address)]
    sockets += [path for argument in call.arguments for path in _SOCKET_IN_ADDRESS.findall(argument.value)]
    yield Confined(tuple(sockets), _SOCKET_VARIABLES, over_network=True)
    yield from table_effects(parsed, call.spec)
    yield from _statements(call, via=call.program)


def _sources(call: Call) -> list[Argument]:
    return [*call.arguments, *filter(None, [call.stdin])]


def _statements(call: Call, via: str) -> Iterator[Effect]:
    for source in _sources(call):
        if _DESTROYS.search(source.value):
            yield Concern(Level.RISK, "destroys a table's data", via, is_loss=True)
        yield from (RunsScript(source.holding(command)) for command in _SHELL_ESCAPE.findall(source.value))
