"""Why bubblewrap does not start on a machine, and what to do about it."""

from pathlib import Path

from bashward.errors import ConfigError, StartError
from bashward.host.linux import in_container
from bashward.sandbox.backend import create_sandbox, find_backend
from bashward.sandbox.protocol import SandboxSpec
from bashward.sandbox.remedies import WHAT_NONE_EXPOSES, how_to_choose

_INSTALL = "`sudo apt-get install bubblewrap`, or the package of that name from dnf, pacman or zypper"
_REFUSALS = ("not permitted", "No permissions", "amespace", "id map", "mount proc", "/ slave", "RTM_NEW")


class NoNamespaces(StartError):
    """The machine refuses what bubblewrap needs. The remedy takes an administrator."""


def not_installed(root: Path = Path("/")) -> StartError:
    cause = "bubblewrap (bwrap) is not installed"
    # Or the user would install it, only to meet a second error.
    if known := _obstacle("/usr/bin/bwrap", root):
        return NoNamespaces(f"{cause}, and {known[0]}", f"`sudo apt-get install bubblewrap`, and {known[1]}")
    return StartError(cause, _INSTALL)


def refuses_size(complaint: str) -> bool:
    """Before 0.7 it has no such option, and it never takes it when it is installed setuid."""
    return "--size" in complaint and ("Unknown option" in complaint or "setuid" in complaint)


def explain(complaint: str, program: str, root: Path = Path("/")) -> StartError:
    """`complaint` is what bubblewrap or the kernel said. `root` is where the machine's settings are read."""
    said = " ".join(complaint.split())[:400] or "it ended without a word"
    if "Unknown option" in said:
        return StartError(f"this bubblewrap is too old ({said})", "install bubblewrap 0.6 or newer")
    if not any(phrase in said for phrase in _REFUSALS):
        return StartError(said, "`bashward doctor` shows which back ends start here")
    cause, remedy = _obstacle(program, root) or ("the kernel refused bubblewrap", "allow user namespaces")
    return NoNamespaces(f"{cause} ({said})", remedy)


async def with_what_starts(error: NoNamespaces, spec: SandboxSpec) -> StartError:
    """`error`, with the back end that needs no namespaces for a remedy, if a trial shows that it starts."""
    landlock, config = find_backend("landlock"), spec.config
    found = await landlock.diagnose(config)
    if not found.starts:
        return StartError(
            f"{error.cause}; nor does the landlock back end start ({found.detail})",
            f"{error.remedy}. Or, to do without a sandbox, {how_to_choose('none', config)}; "
            f"but then {WHAT_NONE_EXPOSES}",
        )
    remedy = "use the landlock back end, which was just tried and starts here: "
    remedy += how_to_choose("landlock", config)
    try:
        create_sandbox(spec, landlock)
    except ConfigError as obstacle:
        remedy += f". Change this too: {obstacle}"
    return StartError(
        error.cause,
        f"{remedy}. It is weaker, and cannot hide .env; `bashward doctor` lists the gaps. "
        f"To have bubblewrap instead: {error.remedy}",
    )


def _obstacle(program: str, root: Path) -> tuple[str, str] | None:
    """What is known to keep user namespaces from us on this machine, and how to lift it."""

    def setting(name: str) -> str:
        try:
            return (root / "proc/sys" / name).read_text().strip()
        except OSError:
            return ""

    if in_container(root):
        return (
            "this is a container, which by default refuses the namespaces that bubblewrap needs",
            "start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined "
            "--security-opt systempaths=unconfined` and a `--user` other than root",
        )
    if setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        profile = f"abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}"
        return (
            "AppArmor keeps user namespaces from programs without a profile, as on Ubuntu 24.04",
            f"give bubblewrap a profile: `echo '{profile}' | sudo tee /etc/apparmor.d/bwrap && "
            "sudo apparmor_parser -r /etc/apparmor.d/bwrap`",
        )
    for name, value in (("kernel/unprivileged_userns_clone", 1), ("user/max_user_namespaces", 15000)):
        if setting(name) == "0":
            return "user namespaces are turned off", f"run `sudo sysctl {name.replace('/', '.')}={value}`"
    return None
