"""`sandbox.devices`: which of the host's devices commands may use, and whether they can."""

import glob
import itertools
import os
import stat
from collections.abc import Sequence
from dataclasses import dataclass

from bashward.errors import ConfigError, SandboxError
from bashward.sandbox import Sandbox

GPU = "gpu"
# WSL's device serves every make, but engines pass it in only through NVIDIA's toolkit.
_NVIDIA = ("/dev/nvidia*", "/dev/nvidia-caps/*", "/dev/dxg")
# The /dev/dri/card devices are left out: they drive the screen, and computing does not need them.
_GPU_NODES = (*_NVIDIA, "/dev/kfd", "/dev/dri/renderD*")
_GPU_SIGNS = ("/dev/nvidiactl", "/dev/dxg", "/dev/kfd", "/dev/dri/renderD128")
_CHECK_SECONDS = 60
_PRINT_USABLE = (
    'for node; do [[ (-c $node || -b $node) && -r $node && -w $node ]] && printf "%s\\0" "$node"; done'
)


@dataclass(frozen=True, slots=True)
class Device:
    path: str
    """Where commands find it."""
    node: str
    """The same, with links resolved."""
    group: int
    is_gpu: bool
    """Its driver also reads /sys."""
    needs_toolkit: bool
    """A container needs NVIDIA's toolkit for it, since images lack the driver's libraries."""


def find_devices(settings: Sequence[str]) -> list[Device]:
    """A folder stands for the devices in it. Raises ConfigError for a setting that has none."""
    gpus, nvidias = (_nodes(*patterns) if settings else [] for patterns in (_GPU_NODES, _NVIDIA))
    devices = {}
    for setting in settings:
        if setting == GPU:
            paths, absent = gpus, f"this machine has no GPU: there is none of {', '.join(_GPU_NODES)}"
        elif setting.startswith("/"):
            paths, absent = _nodes_at(setting), f"{setting} is not a device of this machine"
        else:
            paths, absent = [], f"only a cluster has resources such as {setting}"
        if not paths:
            raise ConfigError(f"sandbox.devices: {absent}")
        for path in paths:
            by_toolkit = setting == GPU and path in nvidias
            devices[path] = Device(
                path, os.path.realpath(path), os.stat(path).st_gid, path in gpus, by_toolkit
            )
    return list(devices.values())


def _nodes_at(path: str) -> list[str]:
    return _nodes(spelled := glob.escape(os.path.normpath(path)), f"{spelled}/*")


def _nodes(*patterns: str) -> list[str]:
    paths = (path for pattern in patterns for path in sorted(glob.glob(pattern)) if os.path.exists(path))
    return [path for path in paths if stat.S_IFMT(os.stat(path).st_mode) in (stat.S_IFCHR, stat.S_IFBLK)]


async def check_devices(sandbox: Sandbox) -> None:
    """An engine or a cluster may drop a device without a word, and programs then fall back to the CPU."""
    # A pod's devices are not on this machine, so the usual names count too.
    candidates = {
        setting: [*_GPU_SIGNS, *_nodes(*_GPU_NODES)] if setting == GPU else [setting, *_nodes_at(setting)]
        for setting in sandbox.spec.config.sandbox.devices
        if setting == GPU or setting.startswith("/")
    }
    if not candidates:
        return
    argv = ["bash", "--norc", "-pc", _PRINT_USABLE, "bashward", *itertools.chain(*candidates.values())]
    _, printed = await sandbox.execute(argv, max_output=1 << 20, timeout=_CHECK_SECONDS)
    usable = set(os.fsdecode(printed).split("\0"))
    if closed := [setting for setting, paths in candidates.items() if usable.isdisjoint(paths)]:
        raise SandboxError(
            f"sandbox.devices: commands cannot read and write {', '.join(closed)}. Their user needs both "
            "rights. A container needs NVIDIA's toolkit for its GPUs, and a pod a device plug-in"
        )
