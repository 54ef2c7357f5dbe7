"""What we ask the cluster for. No I/O."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from bashward.backends.kubernetes.api import Json
from bashward.config import Config
from bashward.errors import ConfigError
from bashward.guards.devices import GPU
from bashward.host.folder import SHARED
from bashward.sandbox.exec import HOME, OUTPUT

MANAGED_BY = "app.kubernetes.io/managed-by"
POD_LABEL = "bashward/pod"
WORKSPACE = "/workspace"
SHELL, KEEPER = "shell", "output"
"""The containers' names. The keeper alone can write to $BASHWARD_OUTPUT."""

_USER = 1000
_WITNESS_SECONDS = 120
_FOLDERS = {
    "workspace": WORKSPACE,
    "tmp": "/tmp",
    "var-tmp": "/var/tmp",
    "home": HOME,
    "shm": "/dev/shm",
    "settings": str(SHARED),
}
_IDLE = ("bash", "--norc", "-p", "-c", 'trap exit TERM; read -r "$@" <> <(:); exit 0', "bashward-idle")
# The first line for an id counts, so an image that knows it keeps its name.
_WRITE_PASSWD = (
    f'''printf '%s\\n' "$(</etc/passwd)" "bashward:x:$UID:$GROUPS::{HOME}:/bin/bash" >/tmp/passwd; "$@"'''
)
# What the shell, the network policy or the pod's own end depends on.
_FIXED = ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace", "restartPolicy")


def shell_pod(
    config: Config, name: str, init: Sequence[str], annotations: Mapping[str, str], *, workspace: bool = True
) -> Json:
    """With a volume for the `workspace`. Raises ConfigError if `kubernetes.pod` undoes what we need."""
    pod = _pod(config, name, init, annotations)
    room = config.output.keep_per_shell + config.output.keep_per_call + (1 << 20)
    keeper = _container(config, KEEPER, _IDLE)
    keeper["restartPolicy"] = "Always"  # a sidecar, which ends when the shell's container does
    keeper["volumeMounts"] = [{"name": "output", "mountPath": OUTPUT}]
    keeper["resources"] = {
        "requests": {"cpu": "1m", "memory": "4Mi", "ephemeral-storage": "1Mi"},
        "limits": {"cpu": "1", "memory": "64Mi"},
    }
    if config.limits.disk:
        keeper["resources"]["limits"]["ephemeral-storage"] = str(room)
    pod["spec"]["initContainers"] = [keeper]
    _add_devices(pod["spec"], config.sandbox.devices)
    if config.sandbox.as_built:
        _leave_as_built(pod["spec"], workspace)
    else:
        _make_sticky(pod["spec"])
        if config.network.allow or config.network.ask:
            _add_account(pod["spec"])
    return _override(pod, config.kubernetes.pod)


def _add_devices(spec: Json, devices: Sequence[str]) -> None:
    """A device plug-in hands out a resource, one for each time that it is named. A path is the node's."""
    [shell] = spec["containers"]
    resources = ["nvidia.com/gpu" if name == GPU else name for name in devices if not name.startswith("/")]
    shell["resources"]["limits"] |= {name: str(resources.count(name)) for name in resources}
    for index, path in enumerate(dict.fromkeys(name for name in devices if name.startswith("/"))):
        spec["volumes"].append({"name": f"device-{index}", "hostPath": {"path": path, "type": "CharDevice"}})
        shell["volumeMounts"].append({"name": f"device-{index}", "mountPath": path})


def _make_sticky(spec: Json) -> None:
    """An empty volume is root's and is not sticky, so Ruby refuses it for /tmp. A folder in it can be ours.

    The kubelet starts the shell's container only once the keeper's hook has ended.
    """
    [shell], [keeper] = spec["containers"], spec["initContainers"]
    folders = []
    for mount in shell["volumeMounts"]:
        if mount["name"] in ("tmp", "var-tmp"):
            mount["subPath"] = "sticky"
            keeper["volumeMounts"].append({"name": mount["name"], "mountPath": mount["mountPath"]})
            folders.append(f"{mount['mountPath']}/sticky")
    keeper["lifecycle"] = {"postStart": {"exec": {"command": ["mkdir", "-p", "-m", "1777", *folders]}}}


def _add_account(spec: Json) -> None:
    """ssh refuses to start for an id that /etc/passwd lacks. The keeper's hook writes a copy that has it."""
    [shell], [keeper] = spec["containers"], spec["initContainers"]
    hook = keeper["lifecycle"]["postStart"]["exec"]
    hook["command"] = ["bash", "--norc", "-p", "-c", _WRITE_PASSWD, "bashward", *hook["command"]]
    mount = {"name": "tmp", "mountPath": "/etc/passwd", "subPath": "passwd", "readOnly": True}
    shell["volumeMounts"].append(mount)


def _leave_as_built(spec: Json, workspace: bool) -> None:
    """Take back what we impose on the image. The keeper stays as restricted as it was."""
    [shell], [keeper] = spec["containers"], spec["initContainers"]
    for key in ("runAsNonRoot", "runAsUser", "runAsGroup"):
        keeper["securityContext"][key] = spec["securityContext"].pop(key)
    for key in ("workingDir", "env", "securityContext"):
        del shell[key]
    dropped = {"tmp", "var-tmp", "home", *(() if workspace else ["workspace"])}
    shell["volumeMounts"] = [mount for mount in shell["volumeMounts"] if mount["name"] not in dropped]
    spec["volumes"] = [volume for volume in spec["volumes"] if volume["name"] not in dropped]


def witness_pod(config: Config, name: str, shell: Json) -> Json:
    """A pod to aim at. It looks like the shell's, so that whatever admitted that one admits this.

    It asks only for what the keeper does, so it fits into a full cluster, and takes no GPU or volume.
    """
    plain = _pod(config, name, [*_IDLE, "-t", str(_WITNESS_SECONDS)], shell["metadata"]["annotations"])
    pod: Json = _merge(plain, config.kubernetes.pod)
    pod["metadata"]["ownerReferences"] = _owned_by(shell)
    [keeper] = (each for each in shell["spec"]["initContainers"] if each["name"] == KEEPER)
    [idler] = (each for each in pod["spec"]["containers"] if each["name"] == SHELL)
    idler |= {"resources": keeper["resources"], "volumeMounts": [], "volumeDevices": []}
    pod["spec"] |= {"containers": [idler], "initContainers": [], "volumes": []}
    return pod


def policy(name: str, pod: Json, *, ingress: Sequence[Json] = (), egress: Sequence[Json] = ()) -> Json:
    """Denies `pod` all traffic but that listed. It goes when the pod does, and no sooner."""
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": {"name": name, "labels": {MANAGED_BY: "bashward"}, "ownerReferences": _owned_by(pod)},
        "spec": {
            **selecting(pod),
            "policyTypes": ["Ingress", "Egress"],
            "ingress": list(ingress),
            "egress": list(egress),
        },
    }


def selecting(pod: Json) -> Json:
    return {"podSelector": {"matchLabels": {POD_LABEL: pod["metadata"]["name"]}}}


def _owned_by(pod: Json) -> list[Json]:
    return [
        {"apiVersion": "v1", "kind": "Pod", "name": pod["metadata"]["name"], "uid": pod["metadata"]["uid"]}
    ]


def _pod(config: Config, name: str, command: Sequence[str], annotations: Mapping[str, str]) -> Json:
    shell = _container(config, SHELL, command)
    shell["resources"] = _resources(config)
    shell["volumeMounts"] = [{"name": volume, "mountPath": path} for volume, path in _FOLDERS.items()]
    shell["volumeMounts"].append({"name": "output", "mountPath": OUTPUT, "readOnly": True})
    # It counts as memory, and would outlive the processes that the kernel killed to make room.
    shared_memory = {"medium": "Memory", "sizeLimit": str(config.limits.memory // 4 or 1 << 30)}
    spec: Json = {
        "containers": [shell],
        "volumes": [
            {"name": volume, "emptyDir": shared_memory if volume == "shm" else {}}
            for volume in (*_FOLDERS, "output")
        ],
        # With cgroup v2, running out of memory kills the whole container. Its files survive a restart.
        "restartPolicy": "OnFailure",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        **dict.fromkeys(("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace"), False),
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    if config.sandbox.network_enforced and not config.network.open:
        # The cluster's name server is out of reach, and each look-up would wait for it in vain.
        spec |= {"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}
    if config.kubernetes.runtime_class:
        spec["runtimeClassName"] = config.kubernetes.runtime_class
    metadata = {
        "name": name,
        "labels": {MANAGED_BY: "bashward", POD_LABEL: name},
        "annotations": dict(annotations),
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _container(config: Config, name: str, command: Sequence[str]) -> Json:
    return {
        "name": name,
        "image": config.sandbox.image,
        "command": [word.replace("$", "$$") for word in command],  # or the kubelet expands $(NAME)
        "workingDir": "/",
        "env": [{"name": "HOME", "value": HOME}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }


def _resources(config: Config) -> Json:
    limits, settings = config.limits, config.kubernetes
    # A limit with no request would reserve all of it.
    wanted = {
        "cpu": (round(settings.cpu_request * 1000), round(limits.cpus * 1000), "m"),
        "memory": (settings.memory_request, limits.memory, ""),
        "ephemeral-storage": (64 << 20, limits.disk, ""),
    }
    return {
        "requests": {
            name: f"{min(least, most or least)}{unit}" for name, (least, most, unit) in wanted.items()
        },
        "limits": {name: f"{most}{unit}" for name, (_, most, unit) in wanted.items() if most},
    }


def _override(pod: Json, overrides: Json) -> Json:
    merged: Json = _merge(pod, overrides)
    ours, theirs = _essentials(pod), _essentials(merged)
    if changed := [name for name in ours if ours[name] != theirs[name]]:
        raise ConfigError(f"kubernetes.pod may not change {changed[0]}: the back end relies on it")
    return merged


def _essentials(pod: Json) -> Json:
    def look(*path: str) -> object:
        found: Any = pod
        for step in path:
            found = _by_name(found) or found
            found = found.get(step) if isinstance(found, dict) else None
        return found

    paths = [
        *(("metadata", key) for key in ("name", "namespace")),
        *(("metadata", "labels", label) for label in (MANAGED_BY, POD_LABEL)),
        *(("spec", key) for key in _FIXED),
        *(("spec", "containers", SHELL, key) for key in ("command", "args")),
        *(("spec", "initContainers", KEEPER, key) for key in ("command", "args", "restartPolicy")),
    ]
    return {".".join(path): look(*path) for path in paths}


def _merge(base: Any, override: Any) -> Any:
    """Tables merge by key, and lists of named things by name. None removes a key. Anything else replaces."""
    if isinstance(base, dict) and isinstance(override, dict):
        merged = base | {key: _merge(base.get(key), value) for key, value in override.items()}
        return {key: value for key, value in merged.items() if value is not None}
    if (named := _by_name(base)) and (changes := _by_name(override)):
        return list(_merge(named, changes).values())
    return copy.deepcopy(override)


def _by_name(items: object) -> Json | None:
    if isinstance(items, list | tuple) and all(isinstance(item, dict) and "name" in item for item in items):
        # One volume may be mounted twice, so a mount is known by its path.
        return {str(item.get("mountPath", item["name"])): item for item in items}
    return None
