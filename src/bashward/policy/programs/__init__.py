"""Knowledge of programs: from a call's arguments to what it writes, removes and launches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from bashward.policy.paths import join_paths
from bashward.policy.programs import (
    databases,
    files,
    git,
    interpreters,
    launchers,
    multiplexers,
    network,
    sed,
)
from bashward.policy.programs.effects import Call, Effect, Runs, RunsScript
from bashward.policy.programs.options import NO_SPEC, count_globals, parse_options, specs
from bashward.policy.values import Argument

_INSPECTORS: dict[str, Callable[[Call], Iterable[Effect]]] = {
    **dict.fromkeys(("bash", "rbash", "sh", "dash", "ash", "zsh", "ksh"), launchers.shell),
    **dict.fromkeys(("awk", "gawk", "mawk", "nawk"), interpreters.awk),
    **dict.fromkeys(("python", "pypy", "node", "ruby", "perl", "php"), interpreters.interpreter),
    **dict.fromkeys(("sqlite", "duckdb"), databases.file_shell),
    **dict.fromkeys(("ab", "wrk", "hey", "oha", "siege", "grpcurl", "websocat", "wscat"), network.probe),
    **dict.fromkeys(("bombardier", "autocannon", "h2load", "ghz"), network.probe),
    **dict.fromkeys(("k6", "locust", "vegeta", "artillery", "jmeter", "httperf"), network.any_host),
    **dict.fromkeys(("hurl", "newman", "mosquitto_pub", "mosquitto_sub"), network.any_host),
    **dict.fromkeys(("cqlsh", "cypher-shell", "sqlcmd", "clickhouse-client"), network.any_host),
    **dict.fromkeys(("sed", "gsed"), sed.inspect),
    **dict.fromkeys(("fd", "fdfind"), files.fd),
    **dict.fromkeys(("rm", "unlink", "rimraf"), files.remove),
    **dict.fromkeys(("curl", "wget"), network.transfer),
    **dict.fromkeys(("ln", "cp"), files.link),
    "chmod": files.chmod,
    "date": files.date,
    "dd": files.dd,
    "env": launchers.env,
    "find": files.find,
    "gh": network.gh,
    "git": git.inspect,
    "hyperfine": launchers.hyperfine,
    "job": multiplexers.job,
    "rsync": network.rsync,
    "tar": files.tar,
    "tmux": multiplexers.tmux,
    "truncate": files.truncate,
    "unzip": files.unzip,
    "xargs": launchers.xargs,
}


def has_effects(program: str) -> bool:
    """Whether any arguments could give it some."""
    return program in _INSPECTORS or program in specs()


def effects_of(call: Call) -> Iterable[Effect]:
    if inspector := _INSPECTORS.get(call.program):
        return inspector(call)
    if call.spec.servers or call.spec.data:
        return databases.client(call) if call.spec.servers else databases.server(call)
    return () if call.spec is NO_SPEC else _by_table(call)


def _by_table(call: Call) -> Iterator[Effect]:
    count = count_globals([argument.value for argument in call.arguments], call.spec)
    # As in `uv --directory DIR run COMMAND`.
    folders = parse_options(call.arguments[:count], call.spec).values(*call.spec.moves) if count else ()
    for effect in _by_subcommand(call, call.arguments[count:]):
        if folders and isinstance(effect, Runs | RunsScript):
            yield replace(effect, directory=join_paths(folders[-1].value, effect.directory))
        else:
            yield effect


def _by_subcommand(call: Call, rest: Sequence[Argument]) -> Iterator[Effect]:
    for count in (2, 1)[2 - min(len(rest), 2) :]:
        if spec := specs().get(" ".join([call.program, *(word.value for word in rest[:count])])):
            call = replace(call, arguments=rest[count:], spec=spec)
            break
    else:
        if call.spec.commands:
            yield from launchers.package_tool(replace(call, arguments=rest))
    yield from launchers.launcher(call) if call.spec.role else files.by_table(call)
