"""Why bubblewrap does not start on a machine, and what to do about it."""

import os
from pathlib import Path

from bashward.errors import StartError

_OTHER_BACK_ENDS = 'set sandbox.backend = "container", or "none" if this machine is itself the sandbox'


def not_installed() -> StartError:
    return StartError(
        "bubblewrap (bwrap) is not installed",
        "`sudo apt-get install bubblewrap`, or the package of that name from dnf, pacman or zypper",
    )


def explain(complaint: str, program: str, root: Path = Path("/")) -> StartError:
    """`complaint` is what bubblewrap or the kernel said. `root` is where the machine's settings are read."""
    said = " ".join(complaint.split())[:400] or "it ended without a word"

    def setting(name: str) -> str:
        try:
            return (root / "proc/sys" / name).read_text().strip()
        except OSError:
            return ""

    if "Unknown option" in said:
        return StartError(f"this bubblewrap is too old ({said})", "install bubblewrap 0.6 or newer")
    refused = ("not permitted", "No permissions", "amespace", "id map", "mount proc", "/ slave", "RTM_NEW")
    if not any(phrase in said for phrase in refused):
        return StartError(said, "`bashward doctor` shows which back ends start here")
    if any(
        os.path.exists(root / marker)
        for marker in (".dockerenv", "run/.containerenv", "run/secrets/kubernetes.io")
    ):
        return StartError(
            f"this is a container, which does not allow the namespaces that bubblewrap needs ({said})",
            'set sandbox.backend = "none" if the container is itself the sandbox, or start it with '
            "`--security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt "
            "systempaths=unconfined` and a `--user` other than root",
        )
    if setting("kernel/apparmor_restrict_unprivileged_userns") == "1":
        profile = f"abi <abi/4.0>, profile bwrap {program} flags=(unconfined) {{ userns, }}"
        return StartError(
            f"AppArmor keeps user namespaces from programs without a profile, as on Ubuntu 24.04 ({said})",
            f"give bubblewrap one: `echo '{profile}' | sudo tee /etc/apparmor.d/bwrap && "
            "sudo apparmor_parser -r /etc/apparmor.d/bwrap`",
        )
    for name, value in (("kernel/unprivileged_userns_clone", 1), ("user/max_user_namespaces", 15000)):
        if setting(name) == "0":
            return StartError(
                f"user namespaces are turned off ({said})",
                f"`sudo sysctl {name.replace('/', '.')}={value}`, or {_OTHER_BACK_ENDS}",
            )
    return StartError(
        f"the kernel refused bubblewrap ({said})", f"allow user namespaces, or {_OTHER_BACK_ENDS}"
    )
