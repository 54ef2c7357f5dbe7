"""For `bashward doctor`: start a real sandbox, and report what it was seen to enforce on this kernel."""

import os
import socket
from collections.abc import Iterator

from bashward.backends.landlock import ruleset
from bashward.backends.landlock.sandbox import Landlock
from bashward.config import Config
from bashward.errors import BashwardError, StartError
from bashward.sandbox.backend import Backend, Diagnosis, Guard, trial

_NAME = "landlock"
_STRONGER = 'use the "bubblewrap" or "container" back end'
# Each line prints its name if that guard holds. $1 is a file beside the workspace that anyone may change,
# $2 the host's process, and $3 the port of a server in it.
_TRIAL = r"""
exec 2>/dev/null
echo >made && echo workspace
: <"$1" || : >>"$1" || touch -c "$1" || echo outside
status=$(</proc/self/status)
[[ $status == *CapEff:?0000000000000000* ]] && echo capabilities
[[ $status == *NoNewPrivs:?1* ]] && echo no-new-privileges
[[ $status == *Seccomp:?2* ]] && echo seccomp
chmod u+s made || echo setuid
[[ -w /proc/sys/kernel/core_pattern ]] || echo root
: </proc/"$2"/environ || echo environment
: </proc/"$2"/mem || echo memory
kill -0 "$2" || echo signal
[[ $( (: </dev/tcp/127.0.0.1/"$3") 2>&1) == *refused* ]] && echo loopback
: >/dev/udp/127.0.0.1/"$3" || echo udp
"""


async def diagnose(backend: Backend, config: Config) -> Diagnosis:
    try:
        async with trial(backend, config) as sandbox:
            assert isinstance(sandbox, Landlock)
            guards = tuple(_guards(sandbox, await _try_guards(sandbox)))
    except StartError as error:
        return Diagnosis(_NAME, False, error.cause, error.remedy)
    except BashwardError as error:
        return Diagnosis(_NAME, False, str(error))
    detail = f"Landlock version {sandbox.version} and seccomp, with no namespaces; weaker than bubblewrap"
    return Diagnosis(_NAME, True, detail, guards=guards)


async def _try_guards(sandbox: Landlock) -> set[str]:
    beside = sandbox.spec.workspace.with_name("beside")
    beside.touch()
    beside.chmod(0o666)
    with socket.create_server(("127.0.0.1", 0)) as server:
        argv = ["bash", "-c", _TRIAL, "-", str(beside), str(os.getpid()), str(server.getsockname()[1])]
        _, output = await sandbox.execute(argv, max_output=4096, timeout=30)
    return set(output.decode(errors="replace").split())


def _guards(sandbox: Landlock, held: set[str]) -> Iterator[Guard]:
    def seen(name: str, checks: str, how: str) -> Guard:
        if failed := sorted(set(checks.split()) - held):
            return Guard(name, "none", f"failed: {', '.join(failed)}", _STRONGER)
        return Guard(name, "hard", how)

    settings = sandbox.spec.config.sandbox
    yield seen(
        "files", "workspace outside", "the workspace, $TMPDIR and a private home; the system read-only"
    )
    yield seen(
        "privileges",
        "capabilities no-new-privileges seccomp setuid root",
        f"user {sandbox.user_id}; no capabilities, no new privileges, a seccomp filter",
    )
    yield seen("host process", "environment memory", "cannot be read or traced; command lines can be seen")
    if sandbox.version >= ruleset.SIGNALS or sandbox.user_id != os.geteuid():
        yield seen("signals", "signal", "they do not reach the host process")
    else:
        how = "`kill` is checked, but a program has other ways to signal your processes"
        yield Guard("signals", "none", how, "Linux 6.12 or newer confines them")
    reach = "their own servers" + (", and network.allow" if sandbox.egress.proxied else "")
    yield seen("network", "loopback udp", f"commands reach only {reach}")
    yield Guard(
        "loopback", "none", "shared: ports can clash, and the host's programs reach commands' servers"
    )
    yield Guard("/tmp", "none", "there is no private one; the host's is closed, and $TMPDIR stands in")
    yield Guard("/dev/shm", "none", "shared with the host, though it cannot be listed")
    yield Guard("hidden files", "none", "commands can read all of the workspace, .env too")
    if settings.protect_git:
        yield Guard(
            "git", "none", "hooks and unsafe settings can be written, but are set aside after each call"
        )
    else:
        yield Guard("git", "none", "sandbox.protect_git is false")
    how = "any path's size and times can be seen; a read-only file's mode can be changed once it is open"
    yield Guard("metadata", "none", how)
    yield from sandbox.limiter.guards()
