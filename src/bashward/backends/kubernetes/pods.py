"""Reading a pod's status: whether it runs yet, why it never will, and why it ended."""

import asyncio
import re
import secrets

from bashward.backends.kubernetes.api import Api, Json
from bashward.backends.kubernetes.manifests import SHELL
from bashward.config import Config
from bashward.errors import SandboxError

_IMAGE_FAULTS = ("ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName")
_PASSING = re.compile(r"QPS exceeded|too ?many ?requests", re.IGNORECASE)
_LOOK_SECONDS = 10


def new_name() -> str:
    return f"bashward-{secrets.token_hex(8)}"


async def wait_until_running(api: Api, pod: Json, config: Config) -> Json:
    """Raises SandboxError as soon as it is plain that it will not run."""
    settings, clock = config.kubernetes, asyncio.get_running_loop().time
    began, name = clock(), pod["metadata"]["name"]
    while True:
        if end := ending(pod):
            raise SandboxError(f"{end} before it was ready")
        if fault := _fault(pod, config.sandbox.image):
            raise SandboxError(fault)
        if "running" in shell_status(pod).get("state", {}) and pod["status"].get("podIP"):
            return pod
        scheduled = bool(pod["spec"].get("nodeName"))
        left = began + (settings.start_timeout if scheduled else settings.schedule_timeout) - clock()
        if left <= 0:
            raise SandboxError(_too_slow(pod, config) if scheduled else _unscheduled(pod, config))
        if not (later := await api.next_state(pod, min(left, _LOOK_SECONDS))):
            raise SandboxError(f"the pod {name} was deleted before it was ready")
        pod = later


def shell_status(pod: Json) -> Json:
    found = (status for status in _statuses(pod) if status["name"] == SHELL)
    return next(found, {})


def ending(pod: Json) -> str | None:
    """Why the pod has ended or is about to, if so."""
    status, disruption = pod.get("status", {}), _condition(pod, "DisruptionTarget")
    if status.get("reason") == "Evicted":
        return f"the pod was evicted ({_words(status.get('message'))})"
    if pod["metadata"].get("deletionTimestamp"):
        evicted = disruption.get("status") == "True"
        return (
            f"the pod was evicted ({_words(disruption.get('message'))})" if evicted else "the pod was deleted"
        )
    if status.get("phase") == "Failed":
        return f"the pod failed ({_words(status.get('message') or status.get('reason'))})"
    if status.get("phase") == "Succeeded":
        return "the pod ended by itself, having heard nothing from this host"
    return None


def crash(pod: Json) -> tuple[str, str] | None:
    """If the shell's container has been killed: something that tells this time from others, and why."""
    if not (last := _last_end(shell_status(pod))):
        return None
    cause = "it ran out of memory" if last.get("reason") == "OOMKilled" else f"status {last.get('exitCode')}"
    return str(last.get("containerID")), cause


def _fault(pod: Json, image: str) -> str | None:
    for status in _statuses(pod):
        waiting, last = status.get("state", {}).get("waiting", {}), _last_end(status)
        reason, words = waiting.get("reason", ""), _words(waiting.get("message") or waiting.get("reason"))
        if reason in _IMAGE_FAULTS and not _PASSING.search(words):
            return (
                f"the node cannot get the image {status.get('image', image)}: {words}; check its name, "
                "and give a private registry's imagePullSecrets in kubernetes.pod"
            )
        if last.get("exitCode"):
            words = _words(last.get("message") or f"{last.get('reason')}, status {last['exitCode']}")
        elif reason not in ("CreateContainerConfigError", "CreateContainerError", "RunContainerError"):
            continue
        if "bash" in words and re.search("not found|no such file|error finding", words, re.IGNORECASE):
            return f"the image {image} has no bash on its PATH; it needs bash and coreutils"
        return f"the container {status['name']} does not start: {words}"
    return None


def _unscheduled(pod: Json, config: Config) -> str:
    words = _words(_condition(pod, "PodScheduled").get("message") or "no scheduler took it up")
    return (
        f"the pod could not be scheduled within {config.kubernetes.schedule_timeout:g} s: "
        f"{words.partition('. no new claims')[0].partition('. preemption:')[0]}; ask for less, or raise "
        "kubernetes.schedule_timeout if the cluster adds nodes on demand"
    )


def _too_slow(pod: Json, config: Config) -> str:
    states = (status.get("state", {}).get("waiting", {}) for status in _statuses(pod))
    words = next((state["message"] for state in states if state.get("message")), None)
    if not words and _condition(pod, "PodReadyToStartContainers").get("status") == "False":
        words = "the node has not set up its volumes, runtime or network, or is still pulling the image"
    return (
        f"the pod did not start within kubernetes.start_timeout ({config.kubernetes.start_timeout:g} s): "
        f"{_words(words)}; see `kubectl events --for pod/{pod['metadata']['name']}`"
    )


def _statuses(pod: Json) -> list[Json]:
    status = pod.get("status", {})
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _last_end(status: Json) -> Json:
    return status.get("state", {}).get("terminated") or status.get("lastState", {}).get("terminated") or {}


def _condition(pod: Json, kind: str) -> Json:
    return next((found for found in pod.get("status", {}).get("conditions", ()) if found["type"] == kind), {})


def _words(message: object) -> str:
    return " ".join(str(message or "no reason given").split()).rstrip(".")[:600]
