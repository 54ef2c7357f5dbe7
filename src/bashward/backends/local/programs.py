"""What the host's programs need to size themselves by the limits, and to start as they do outside."""

import contextlib
import math
import os
import shutil
import tomllib
from collections.abc import Mapping
from pathlib import Path

from bashward.config.limits import LimitsConfig
from bashward.host.folder import publish

_CORE_COUNTS = ("OMP_NUM_THREADS", "GOMAXPROCS", "PYTHON_CPU_COUNT", "CARGO_BUILD_JOBS", "RAYON_NUM_THREADS")
"""`nproc` heeds the first."""
# Node has no setting for its cores, and test runners start a worker for each.
_NODE_SCRIPT = """const os = require("os"), cpus = os.cpus, cores = %d;
os.availableParallelism = () => cores;
os.cpus = () => cpus().slice(0, cores);
require("module").syncBuiltinESMExports();
"""
# Corepack would put its links in a read-only folder. With `--permission`, Node would refuse our script.
_WRAPPER = rb"""#!/usr/bin/env bash
case "${0##*/} $* $NODE_OPTIONS" in
'corepack enable '* | 'corepack disable '*)
    mkdir -p ~/.local/bin && set -- "$1" --install-directory ~/.local/bin "${@:2}" ;;
node\ *-permission*) NODE_OPTIONS=${NODE_OPTIONS/--require \"${0%/*/*}\/cores.cjs\"/} ;;
esac
later=$PATH:
exec "$(PATH=${later##*"${0%/*}":} type -P "${0##*/}")" "$@"
"""


def prepare_programs(limits: LimitsConfig, shared: Path, seen_at: Path) -> dict[str, str]:
    """Variables for `with_additions`. Files go to `shared`, which commands see at `seen_at`. Blocks."""
    variables, wrapped = _jj_identity(), ["corepack"]
    # Runtimes would look for a cgroup, which is out of their view, and which the sandbox may not have.
    if 0 < limits.memory < os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
        heap = limits.memory * 3 // 4
        variables["GOMEMLIMIT"] = str(heap)
        variables["NODE_OPTIONS"] = f"--max-old-space-size={max(heap >> 20, 16)}"
        # Half, since a build often has two JVMs.
        variables["JAVA_TOOL_OPTIONS"] = f"-XX:MaxRAM={limits.memory} -XX:MaxRAMPercentage=50"
    if (cores := max(math.floor(limits.cpus), 1)) < len(os.sched_getaffinity(0)):
        publish(shared / "cores.cjs", (_NODE_SCRIPT % cores).encode())
        wrapped.append("node")
        options = {
            "NODE_OPTIONS": f'--require "{seen_at}/cores.cjs"',
            "JAVA_TOOL_OPTIONS": f"-XX:ActiveProcessorCount={cores}",
        }
        variables = with_additions(variables | dict.fromkeys(_CORE_COUNTS, str(cores)), options)
    for name in filter(shutil.which, wrapped):
        (folder := shared / "bin").mkdir(exist_ok=True)
        publish(folder / name, _WRAPPER)
        for path in (folder, folder / name):
            path.chmod(0o755)
        variables["PATH"] = str(seen_at / folder.name)
    return variables


def with_additions(variables: Mapping[str, str], additions: Mapping[str, str]) -> dict[str, str]:
    """A variable that both have is a list, and `additions` go first in it."""
    joined = {**variables, **additions}
    for name in variables.keys() & additions.keys():
        joined[name] += (":" if name == "PATH" else " ") + variables[name]
    return joined


def _jj_identity() -> dict[str, str]:
    """Only the name and the address: the rest of jj's settings can name programs and keys."""
    home = Path(os.path.expanduser("~"))
    folder = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config", "jj")
    places = [home / ".jjconfig.toml", folder / "config.toml", folder / "conf.d"]
    if named := os.environ.get("JJ_CONFIG"):
        places = list(map(Path, named.split(":")))
    found: dict[str, object] = {}
    for place in places:
        for file in sorted(place.glob("*.toml")) if os.path.isdir(place) else [place]:
            with contextlib.suppress(OSError, ValueError, TypeError):
                settings = tomllib.loads(file.read_text(encoding="utf-8"))
                found |= {} if "--when" in settings else dict(settings.get("user", {}))
    pairs = (("JJ_USER", "name"), ("JJ_EMAIL", "email"))
    return {name: value for name, key in pairs if (value := os.environ.get(name) or str(found.get(key, "")))}
