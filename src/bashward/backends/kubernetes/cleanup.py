"""What a dead host leaves in the cluster, and its removal. A pod in use is never touched."""

import contextlib
import hashlib
import os
import time
from pathlib import Path

from bashward.backends.kubernetes.api import PODS, POLICIES, Api, Json
from bashward.backends.kubernetes.manifests import MANAGED_BY
from bashward.config import Config

_HOST, _START_BY = "bashward/host", "bashward/start-by"
_CLOCK_SKEW_SECONDS = 300


def ownership(config: Config) -> dict[str, str]:
    """Annotations by which `cleanup` can tell, later and elsewhere, that nobody waits for a pod."""
    patience = max(config.kubernetes.start_timeout, config.kubernetes.schedule_timeout)
    return {_HOST: f"{_process_space()}/{os.getpid()}", _START_BY: str(round(time.time() + patience))}


async def remove_abandoned(config: Config) -> list[str]:
    """Remove our abandoned pods and policies from the configured namespace. Returns a line for each."""
    removed, ours = [], f"{MANAGED_BY}=bashward"
    async with Api.connected(config.kubernetes) as api:
        # Policies first: each is made after its pod, so a new one's pod cannot be missing from the next list.
        policies = [policy["metadata"] async for policy in api.each(POLICIES, ours)]
        pods = {pod["metadata"]["name"]: abandonment(pod) async for pod in api.each(PODS, ours)}
        for name, reason in pods.items():
            if reason and await api.delete(PODS, name):
                removed.append(f"pod {api.namespace}/{name} ({reason})")
        # The cluster removes a policy when its pod is gone, unless that was deleted with --cascade=orphan.
        for policy in policies:
            name = policy["name"]
            if name.removesuffix("-gap") not in pods and await api.delete(POLICIES, name):
                removed.append(f"network policy {api.namespace}/{name} (its pod is gone)")
    return removed


def abandonment(pod: Json) -> str | None:
    notes, phase = pod["metadata"].get("annotations", {}), pod.get("status", {}).get("phase")
    if pod["metadata"].get("deletionTimestamp"):
        return None
    if phase in ("Succeeded", "Failed"):
        return "it has ended"
    space, _, pid = notes.get(_HOST, "").partition("/")
    if space and space == _process_space() and pid.isdecimal() and not _runs(int(pid)):
        return "its host process is gone"
    start_by = notes.get(_START_BY, "")
    if phase == "Pending" and start_by.isdecimal() and time.time() > int(start_by) + _CLOCK_SKEW_SECONDS:
        return "it never started"
    return None


def _process_space() -> str:
    """Equal for two processes only if an id means the same to both. Empty where that is unknown."""
    with contextlib.suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return hashlib.sha256(f"{boot}{os.readlink('/proc/self/ns/pid')}".encode()).hexdigest()[:16]
    return ""


def _runs(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
