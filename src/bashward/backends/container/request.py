"""What we ask the engine for, and whether we got it. No I/O."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from bashward.config import Config
from bashward.errors import SandboxError
from bashward.guards.devices import Device
from bashward.guards.mounts.ownership import BORROWER
from bashward.sandbox.exec import HOME, OWN_PROCESSES

SCRATCH_FOLDERS = {"tmp": "/tmp", "var-tmp": "/var/tmp", "home": HOME}

_INFO_FLAGS = {"memory": "MemoryLimit", "cpus": "CpuCfsQuota", "processes": "PidsLimit"}
_PROXIES = ("http_proxy", "https_proxy", "ftp_proxy", "no_proxy")
_IDLE_SPARES = 2
_CPU_PERIOD = 100_000
_MOST_SHARED_MEMORY = 1 << 30
_LEAST_SHARED_MEMORY = 1 << 20
# gVisor's own threads and processes count toward the limit, and it crashes when it meets it.
_GVISOR_TASKS = 400
_CSV_SYNTAX = re.compile(r'[,"\r\n]')
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


@dataclass(frozen=True, slots=True)
class Mount:
    source: str
    target: str
    writable: bool


@dataclass(frozen=True, slots=True)
class Identity:
    uid: int
    gid: int
    user_namespace: str = ""
    borrows: bool = False
    """Root's files must be lent to it."""


@dataclass(frozen=True, slots=True)
class EngineFacts:
    podman: bool
    rootless: bool
    remaps_users: bool
    default_runtime: str
    lacks: frozenset[str] = frozenset()
    """Keys of `[limits]` that it has no cgroup for. It may accept them all the same."""

    @classmethod
    def from_info(cls, info: Mapping[str, Any], podman: bool) -> "EngineFacts":
        options = info.get("SecurityOptions") or ()
        no_cgroups = info.get("CgroupDriver") == "none"
        # Podman's flags are not relied on: what it cannot do shows in the container's settings.
        lacks = (
            key for key, flag in _INFO_FLAGS.items() if no_cgroups or (info.get(flag) is False and not podman)
        )
        runtime = info.get("DefaultRuntime", "")
        return cls(podman, "name=rootless" in options, "name=userns" in options, runtime, frozenset(lacks))


def choose_identity(
    setting: str, engine: EngineFacts, me: tuple[int, int], owner: tuple[int, int]
) -> Identity:
    """Who commands run as, so that what they write in the workspace belongs to the right user."""
    if setting:
        uid, gid = map(int, setting.split(":"))
        return Identity(uid, gid)
    if engine.rootless:
        # Rootless Docker shows the user's files as root's and has no other mapping. That root is the user.
        return Identity(*me, "keep-id") if engine.podman and me[0] else Identity(0, 0)
    namespace = "host" if engine.remaps_users else ""
    uid, gid = me if me[0] else owner
    if uid in (0, BORROWER):
        return Identity(BORROWER, BORROWER, namespace, borrows=True)
    return Identity(uid, gid or uid, namespace)


def is_gvisor(runtime: str) -> bool:
    return "runsc" in runtime or "gvisor" in runtime


def container_request(
    config: Config,
    engine: EngineFacts,
    identity: Identity,
    mounts: Sequence[Mount],
    init: Sequence[str],
    labels: Mapping[str, str],
) -> dict[str, Any]:
    limits, settings = config.limits, config.container
    tasks = limits.processes + OWN_PROCESSES + _IDLE_SPARES
    if is_gvisor(settings.runtime or engine.default_runtime):
        tasks = tasks * 2 + _GVISOR_TASKS
    # A tmpfs counts as memory, and one that filled all of it would end the container.
    share = limits.memory // 4 or _MOST_SHARED_MEMORY
    size = min(share, limits.disk or share)
    scratch = SCRATCH_FOLDERS.values() if settings.tmpfs else ()
    host = {
        "AutoRemove": True,
        "CapDrop": ["ALL"],
        "SecurityOpt": ["no-new-privileges", "label=disable"],
        "ReadonlyRootfs": not settings.writable_root,
        "NetworkMode": "none",
        # Without a network an engine leaves the container's own name out of /etc/hosts.
        "ExtraHosts": ["bashward:127.0.0.1"],
        "IpcMode": "private",
        "UsernsMode": identity.user_namespace,
        "Runtime": settings.runtime,
        # Our own init is process 1, whatever the engine's default.
        "Init": False,
        "LogConfig": {"Type": "none"},
        "Memory": limits.memory,
        "MemorySwap": limits.memory,
        "CpuPeriod": _CPU_PERIOD,
        "CpuQuota": round(limits.cpus * _CPU_PERIOD),
        "PidsLimit": tasks,
        "ShmSize": max(_LEAST_SHARED_MEMORY, min(share // 2, _MOST_SHARED_MEMORY)),
        "Tmpfs": {
            place: f"rw,exec,nosuid,nodev,mode=1777,size={size}"
            for place in scratch
            if all(mount.target != place for mount in mounts)
        },
        **_spell_mounts(mounts, engine),
    }
    return {
        "Image": config.sandbox.image,
        "Entrypoint": list(init[:1]),
        "Cmd": list(init[1:]),
        "User": f"{identity.uid}:{identity.gid}",
        "WorkingDir": "/",
        "Env": [f"HOME={HOME}"],
        "Hostname": "bashward",
        "Healthcheck": {"Test": ["NONE"]},
        "StopTimeout": 0,
        "Labels": dict(labels),
        "HostConfig": host,
    }


def device_settings(devices: Sequence[Device], engine: EngineFacts) -> dict[str, Any]:
    """More of `HostConfig`. NVIDIA's libraries must match the host's driver, so its toolkit adds both."""
    nodes = [device for device in devices if not device.needs_toolkit]
    settings: dict[str, Any] = {}
    if nodes:
        settings["Devices"] = [
            {"PathOnHost": each.node, "PathInContainer": each.path, "CgroupPermissions": "rw"}
            for each in nodes
        ]
        settings["GroupAdd"] = sorted({str(each.group) for each in nodes if each.group})
    if len(nodes) < len(devices):
        by_podman = {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}
        settings["DeviceRequests"] = [
            by_podman if engine.podman else {"Count": -1, "Capabilities": [["gpu"]]}
        ]
    return settings


def own_proxies(image: Mapping[str, Any]) -> list[str]:
    """Podman passes on its service's proxies, passwords and all, in each variable that is not given.

    It cannot be told to leave one out, so those that the image lacks are empty, and launch.bash unsets them.
    """
    built = dict(each.partition("=")[::2] for each in (image.get("Config") or {}).get("Env") or ())
    return [f"{name}={built.get(name, '')}" for lower in _PROXIES for name in (lower, lower.upper())]


def _spell_mounts(mounts: Sequence[Mount], engine: EngineFacts) -> dict[str, list[Any]]:
    """A command can choose the name of a file that we must mount on, so no name may be read as syntax."""
    spelled: dict[str, list[Any]] = {"Mounts": [], "Binds": []}
    for mount in sorted(mounts, key=lambda mount: PurePosixPath(mount.target).parts):
        paths = mount.source + mount.target
        if _NOT_UTF8.search(paths):
            raise SandboxError(f"a container cannot mount {mount.target!r}, which is not UTF-8: rename it")
        # Podman joins the fields of `Mounts` with commas, unquoted, and parses them again.
        if not (engine.podman and _CSV_SYNTAX.search(paths)):
            spelled["Mounts"].append(
                {
                    "Type": "bind",
                    "Source": mount.source,
                    "Target": mount.target,
                    "ReadOnly": not mount.writable,
                }
            )
        elif ":" not in paths:
            spelled["Binds"].append(f"{mount.source}:{mount.target}:{'rw' if mount.writable else 'ro'}")
        else:
            raise SandboxError(
                f"Podman cannot mount {mount.target!r}, which has both a colon and a comma, a double quote "
                "or a line break: rename it"
            )
    return spelled


def dropped_limits(asked: Mapping[str, Any], granted: Mapping[str, Any], engine: EngineFacts) -> list[str]:
    """The keys of `[limits]` that the engine left out, as it does when it has no cgroup for them."""
    fields = {"memory": "Memory", "cpus": "CpuQuota", "processes": "PidsLimit"}
    return [
        key
        for key, field in fields.items()
        if asked[field] and (key in engine.lacks or granted.get(field) != asked[field])
    ]
