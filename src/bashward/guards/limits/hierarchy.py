"""Where this process may make cgroups. Nothing here changes anything."""

import functools
import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Literal

CONTROLLERS = frozenset({"memory", "pids", "cpu"})
HOST_LEAF = "bashward.host"
"""On cgroup v2 a group with processes cannot have limited children, so the host moves down into this."""
_ASKING_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Mount:
    """A hierarchy as it is mounted here. Version 2 has no `controllers`."""

    controllers: frozenset[str]
    point: Path
    own: Path


@dataclass(frozen=True, slots=True)
class CgroupParent:
    kind: Literal["v1", "v2", "scope"]
    directory: Path
    """The parent of our groups; for a systemd scope, where the hierarchy is mounted."""
    controllers: frozenset[str]


def parse_mounts(mountinfo: str, membership: str) -> Iterator[Mount]:
    """Join /proc/PID/mountinfo and /proc/PID/cgroup. A container may have only a subtree mounted."""
    mounts = [line.split(" ") for line in mountinfo.splitlines() if " - cgroup" in line]
    for line in membership.splitlines():
        _, names, path = line.split(":", 2)
        controllers = frozenset(names.split(",")) - {""}
        if controllers and not controllers & CONTROLLERS:
            continue
        # A later mount hides an earlier one at the same place.
        for fields in reversed(mounts):
            kind, options = fields[fields.index("-") + 1], fields[-1].split(",")
            if not (kind == "cgroup" and controllers <= set(options) if controllers else kind == "cgroup2"):
                continue
            own, root, point = PurePosixPath(path), _unescape(fields[3]), Path(_unescape(fields[4]))
            if own.is_relative_to(root) and ".." not in (below := own.relative_to(root)).parts:
                yield Mount(controllers, point, point / below)
                break


def find_cgroup_parents() -> list[CgroupParent]:
    try:
        mounts = parse_mounts(read_text("/proc/self/mountinfo"), read_text("/proc/self/cgroup"))
    except OSError:
        return []
    parent_groups = []
    for mount in mounts:
        if not mount.controllers:
            parent_group = _delegated(mount) or _systemd_scope(mount)
        elif os.access(mount.own, os.W_OK):
            parent_group = CgroupParent("v1", mount.own, mount.controllers & CONTROLLERS)
        else:
            parent_group = None
        if parent_group and parent_group.controllers:
            parent_groups.append(parent_group)
    return parent_groups


def read_text(path: str | Path) -> str:
    """Counters are read at each call and each poll, and `open` would double the system calls."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        return os.fsdecode(b"".join(iter(lambda: os.read(descriptor, 1 << 16), b"")))
    finally:
        os.close(descriptor)


def _delegated(mount: Mount) -> CgroupParent | None:
    directory = mount.own.parent if mount.own.name == HOST_LEAF else mount.own
    try:
        if not (controllers := _controllers(directory)):
            return None
        is_root = not (directory / "cgroup.type").exists()
        others = set(read_text(directory / "cgroup.procs").split()) - {str(os.getpid())}
    except OSError:
        return None
    if not os.access(directory / "cgroup.subtree_control", os.W_OK) or (others and not is_root):
        return None
    # systemd undoes what others set in a group that it has not handed over, which would lift our limits.
    if _has_systemd() and not (_marked_delegated(directory) or _said_delegated(directory, mount.point)):
        return None
    return CgroupParent("v2", directory, controllers)


def _systemd_scope(mount: Mount) -> CgroupParent | None:
    if not _has_systemd() or not shutil.which("busctl"):
        return None
    uid = os.geteuid()
    manager = mount.point / f"user.slice/user-{uid}.slice/user@{uid}.service" if uid else mount.point
    if not os.path.exists(bus_socket()):
        return None
    try:
        return CgroupParent("scope", mount.point, _controllers(manager))
    except OSError:
        return None


def bus_socket() -> str:
    """Not from the environment: a desktop's own session bus need not have systemd on it."""
    uid = os.geteuid()
    return f"/run/user/{uid}/bus" if uid else "/run/dbus/system_bus_socket"


def _controllers(directory: Path) -> frozenset[str]:
    return CONTROLLERS.intersection(read_text(directory / "cgroup.controllers").split())


def _has_systemd() -> bool:
    return os.path.isdir("/run/systemd/system")


def _marked_delegated(directory: Path) -> bool:
    try:
        return not {"user.delegate", "trusted.delegate"}.isdisjoint(os.listxattr(directory))
    except OSError:
        return False


@functools.cache
def _said_delegated(directory: Path, top: Path) -> bool:
    """Before version 251, systemd leaves no mark that an ordinary user can read. So ask it."""
    if directory.suffix not in (".service", ".scope") or not (program := shutil.which("systemctl")):
        return False
    of_user = any(parent.name.startswith("user@") for parent in directory.parents)
    argv = [program, "--user" if of_user else "--system", "show", "-pDelegate,ControlGroup", "--"]
    try:
        answer = subprocess.run(
            [*argv, directory.name.removeprefix("_")],
            env={"XDG_RUNTIME_DIR": f"/run/user/{os.geteuid()}"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ASKING_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    wanted = {"Delegate=yes", f"ControlGroup=/{directory.relative_to(top)}"}
    return wanted <= set(os.fsdecode(answer.stdout).splitlines())


def _unescape(field: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)
