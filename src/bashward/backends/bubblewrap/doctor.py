"""For `bashward doctor`: start a real sandbox, and report what it was seen to enforce."""

from bashward.backends.bubblewrap.sandbox import Bubblewrap
from bashward.config import Config
from bashward.errors import BashwardError, StartError
from bashward.host.child import run_child
from bashward.sandbox.backend import Backend, Diagnosis, Guard, trial

_NAME = "bubblewrap"
# Each line prints its name if that guard holds. $1 is a file beside the workspace.
_TRIAL = r"""
echo >made && echo workspace
[[ -e $1 ]] || echo outside
[[ -w /usr || -w /etc ]] || echo system
status=$(</proc/self/status)
[[ $status == *CapEff:?0000000000000000* ]] && echo capabilities
[[ $status == *NoNewPrivs:?1* ]] && echo no-new-privileges
[[ $status == *Seccomp:?2* ]] && echo seccomp
chmod u+s made 2>/dev/null || echo setuid
[[ -w /proc/sys/kernel/core_pattern ]] || echo root
"""
_CLAIMS = (
    (
        "files",
        {"workspace", "outside", "system"},
        "a mount namespace with the workspace, a private /tmp and home, and read-only system folders",
    ),
    (
        "privileges",
        {"capabilities", "no-new-privileges", "seccomp", "setuid", "root"},
        "never the host's root; no capabilities, no new privileges, a seccomp filter",
    ),
)


async def diagnose(backend: Backend, config: Config) -> Diagnosis:
    try:
        async with trial(backend, config) as sandbox:
            assert isinstance(sandbox, Bubblewrap)
            return await _examine(sandbox)
    except StartError as error:
        return Diagnosis(_NAME, False, error.cause, error.remedy)
    except BashwardError as error:
        return Diagnosis(_NAME, False, str(error))


async def _examine(sandbox: Bubblewrap) -> Diagnosis:
    beside = sandbox.spec.workspace.with_name("beside")
    beside.touch()
    _, output = await sandbox.execute(["bash", "-c", _TRIAL, "-", str(beside)], max_output=4096, timeout=30)
    limits = [*sandbox.limiter.guards(), sandbox.egress.guard()]
    held = set(output.decode(errors="replace").split())
    guards = [
        Guard(name, "hard", how)
        if checks <= held
        else Guard(name, "none", f"failed: {', '.join(sorted(checks - held))}", "share less in [sandbox]")
        for name, checks, how in _CLAIMS
    ]
    if sandbox.spec.config.sandbox.protect_git:
        guards.append(
            Guard("git", "soft", "commands work in a private repository, and your git takes over their work")
        )
    else:
        guards.append(Guard("git", "none", "sandbox.protect_git is false"))
    _, printed = await run_child([sandbox.program, "--version"], {}, patience=10)
    version = printed.decode(errors="replace").strip()
    if not sandbox.bounds_shm:
        remedy = "install bubblewrap 0.7 or newer, without the setuid bit"
        guards.append(Guard("/dev/shm", "none", "it has no size limit of its own", remedy))
    return Diagnosis(_NAME, True, f"{version} at {sandbox.program}", guards=(*guards, *limits))
