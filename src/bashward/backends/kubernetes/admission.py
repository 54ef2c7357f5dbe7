"""Whether a cluster left a pod's limits as we asked for them. GKE Autopilot lowers each to its request."""

import copy
import re
import warnings
from collections.abc import Iterator
from decimal import Decimal

from bashward.backends.kubernetes.api import PODS, Api, Json
from bashward.config import Config, changed_keys, format_size
from bashward.errors import BashwardWarning, ConfigError

_STORAGE = "ephemeral-storage"
_KEYS = {"cpu": "cpus", "memory": "memory", _STORAGE: "disk"}
_QUANTITY = re.compile(r"([+-]?[\d.]+(?:[eE][+-]?\d+)?)([a-zA-Z]*)")
_UNITS = {
    "": Decimal(1),
    **{unit: Decimal(1000) ** -power for power, unit in enumerate("mun", 1)},
    **{unit: Decimal(1000) ** power for power, unit in enumerate("kMGTPE", 1)},
    **{f"{unit}i": Decimal(1024) ** power for power, unit in enumerate("KMGTPE", 1)},
}
# Autopilot rounds to its own steps.
_TOLERANCE = Decimal("0.05")
_lowers_storage: set[str] = set()
"""The servers that were seen to."""


async def fit_to_cluster(api: Api, pod: Json) -> Json:
    """`pod`, with all its storage reserved if the cluster would otherwise evict it at its small request."""
    if api.server not in _lowers_storage:
        admitted = await api.rehearse(PODS, pod)
        if not any(kind == _STORAGE and got and got < asked for kind, asked, got in _changes(pod, admitted)):
            return pod
        _lowers_storage.add(api.server)
    pod = copy.deepcopy(pod)
    for resources in _resources(pod).values():
        if limit := resources.get("limits", {}).get(_STORAGE):
            resources.setdefault("requests", {})[_STORAGE] = limit
    return pod


def check_limits(config: Config, asked: Json, admitted: Json) -> None:
    """Raise ConfigError for a limit that the user set and the cluster changed. Warn for a default."""
    for kind, wanted, got in _changes(asked, admitted):
        key, lowered = _KEYS[kind], 0 < got < wanted
        change = f"to {_spell(kind, got)}" if got else "away"
        problem = f"limits.{key}: the cluster changed the pod's limit of {_spell(kind, wanted)} {change}"
        if lowered and kind != _STORAGE:
            problem += f"; if it sets limits to requests, raise kubernetes.{kind}_request"
        elif got:
            problem += "; set it to that, or ask the cluster's administrator"
        # At a storage limit that nobody expects, the pod is evicted and its files are lost.
        if key in changed_keys(config.limits) or (lowered and kind == _STORAGE):
            raise ConfigError(problem)
        warnings.warn(problem, BashwardWarning, stacklevel=1)


def quantity(text: object) -> Decimal:
    match = _QUANTITY.fullmatch(str(text))
    return Decimal(match[1]) * _UNITS.get(match[2], Decimal(0)) if match else Decimal(0)


def _changes(asked: Json, admitted: Json) -> Iterator[tuple[str, Decimal, Decimal]]:
    """The kind, what we asked for, and what we got. Beside the shell, only a loss of storage counts."""
    theirs = _resources(admitted)
    for index, (name, ours) in enumerate(_resources(asked).items()):
        for kind in _KEYS.keys() & ours.get("limits", {}):
            wanted = quantity(ours["limits"][kind])
            got = quantity(theirs.get(name, {}).get("limits", {}).get(kind, 0))
            matters = index == 0 or (kind == _STORAGE and 0 < got < wanted)
            if matters and abs(got - wanted) > wanted * _TOLERANCE:
                yield kind, wanted, got


def _resources(pod: Json) -> dict[str, Json]:
    containers = (*pod["spec"]["containers"], *pod["spec"].get("initContainers", ()))
    return {container["name"]: container.get("resources", {}) for container in containers}


def _spell(kind: str, amount: Decimal) -> str:
    return f"{float(amount):g}" if kind == "cpu" else format_size(int(amount))
