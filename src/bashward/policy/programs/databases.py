"""Database shells, clients and servers: whether a call destroys data, and where that data lies."""

import re
from collections.abc import Iterator
from urllib.parse import unquote

from bashward.policy.programs.effects import Call, Concern, Effect, Level, Reaches, RunsScript
from bashward.policy.programs.files import table_effects
from bashward.policy.programs.network import LOOPBACK, reaches_another_machine
from bashward.policy.programs.options import parse_options
from bashward.policy.values import Argument, is_known

_DESTROYS = re.compile(
    r"\bdrop\s+(?:table|database|schema)\b|\btruncate\s+table\b|\bdelete\s+from\s+\S+\s*(?:;|\Z)", re.I
)
_SHELL_ESCAPE = re.compile(r"^[ \t]*(?:\.sh\w*|\.sy\w*|\\!)[ \t]+(.*)", re.M)
_OPENS_ANOTHER_FILE = re.compile(r"\battach\b|^[ \t]*\.(?:op|co)", re.I | re.M)
# A database's URL, or settings such as "host=db user=me". Both can name a host or a socket.
_CONNECTION = re.compile(r"(?:--[\w-]+=)?(?:unix://([^?]*)|(?!https?:)[\w+]+://(?:[^/@]*@)?([^/?]*)|\w+=)")
_SERVER_SETTING = re.compile(r"\b(?:host|hostaddr|socket)=([^\s&]+)")
_ONLY_EXPLAINS = (["--version"], ["-V"], ["--help"])


def file_shell(call: Call) -> Iterator[Effect]:
    """A shell for a database that is one file, which its first operand names."""
    names = [each.value.removeprefix("file:") for each in parse_options(call.arguments, call.spec).operands]
    if not any(_OPENS_ANOTHER_FILE.search(source.value) for source in _sources(call)):
        yield Reaches(tuple(name for name in names[:1] if name not in ("", ":memory:")))
    yield from _statements(call, via="")


def client(call: Call) -> Iterator[Effect]:
    parsed = parse_options(call.arguments, call.spec)
    named = [value.value for value in parsed.values(*call.spec.servers)]
    servers = [server for server in named if not _CONNECTION.match(server)]
    for argument in call.arguments:
        if found := _CONNECTION.match(argument.value):
            servers += map(unquote, [*filter(None, found.groups()), *_SERVER_SETTING.findall(argument.value)])
    servers = [server for server in servers if server != "::1" and not LOOPBACK.fullmatch(server)]
    sockets = [each for each in servers if ("/" in each and "://" not in each) or not is_known(each)]
    if is_remote := sockets != servers:
        yield reaches_another_machine(call)
    yield Reaches(tuple(sockets), ("PGHOST", "MYSQL_UNIX_PORT"), "client", is_remote)
    yield from table_effects(parsed, call.spec)
    yield from _statements(call, via=call.program)


def server(call: Call) -> Iterator[Effect]:
    """PostgreSQL cannot see from inside a sandbox that the user's own server has the same folder open."""
    folders = tuple(each.value for each in parse_options(call.arguments, call.spec).values(*call.spec.data))
    reads_variable = "-D" in call.spec.data and not folders
    if folders or (reads_variable and [each.value for each in call.arguments] not in _ONLY_EXPLAINS):
        yield Reaches(folders, ("PGDATA",) * reads_variable, "server")
        why = "opens a data folder that may be the user's; keep your own in $TMPDIR"
        yield Concern(Level.RISK, why, call.program, unless_confined=True)


def _sources(call: Call) -> list[Argument]:
    return [*call.arguments, *filter(None, [call.stdin])]


def _statements(call: Call, via: str) -> Iterator[Effect]:
    for source in _sources(call):
        if _DESTROYS.search(source.value):
            yield Concern(Level.RISK, "destroys a table's data", via, unless_confined=True)
        yield from (RunsScript(source.holding(command)) for command in _SHELL_ESCAPE.findall(source.value))
