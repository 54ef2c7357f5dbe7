"""A kubeconfig's credential plug-in, run as kubectl runs it.

The client library hides the plug-in's prompt, looks for a relative command in the wrong folder, and tells it
nothing of the cluster. It still reads the rest of the file.
"""

import asyncio
import base64
import contextlib
import json
import os
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from bashward.errors import SandboxError

_EXTENSION = "client.authentication.k8s.io/exec"
_TOLD_OF_CLUSTER = (
    "server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url",
    "disable-compression",
)  # fmt: skip
_MOST_COMPLAINT = 1000
_MOST_AT_ONCE = 1 << 20
_LOOK_SECONDS = 0.1


@dataclass(frozen=True, slots=True)
class Granted:
    entries: dict[str, str]
    """What stands in for `exec` in the kubeconfig's user."""
    expires: float | None
    """As `time.time` counts. Without one it holds until the cluster refuses it."""


async def run_plugin(
    settings: Mapping[str, Any], folder: Path, cluster: Mapping[str, Any], cluster_folder: Path
) -> Granted:
    """Each folder is that of the kubeconfig which has the entry."""
    name, mode = settings["command"], settings.get("interactiveMode", "IfAvailable")
    # Otherwise stdin may carry a protocol, as under `bashward serve`.
    interactive = mode != "Never" and os.isatty(0)
    if mode == "Always" and not interactive:
        raise SandboxError(f"its credential plugin {name} needs a terminal; log in from one first")
    spec: dict[str, Any] = {"interactive": interactive}
    if settings.get("provideClusterInfo"):
        spec["cluster"] = _describe(cluster, cluster_folder)
    request = {"apiVersion": settings["apiVersion"], "kind": "ExecCredential", "spec": spec}
    added = {each["name"]: str(each["value"]) for each in settings.get("env") or ()}
    # Not a pipe: a browser that it opens keeps its stderr, and we would wait for that to close.
    with tempfile.TemporaryFile(buffering=0) as complaints:
        try:
            process = await asyncio.create_subprocess_exec(
                folder / name if "/" in name else name,
                *map(str, settings.get("args") or ()),
                env={**os.environ, **added, "KUBERNETES_EXEC_INFO": json.dumps(request)},
                stdin=None if interactive else asyncio.subprocess.DEVNULL,
                stdout=asyncio.subprocess.PIPE,
                stderr=None if os.isatty(2) else complaints,
            )
        except OSError as error:
            hint = " ".join(str(settings.get("installHint", "")).split())
            raise SandboxError(f"cannot run its credential plugin {name}: {error.strerror}. {hint}") from None
        running = asyncio.create_task(process.communicate())
        try:
            complaint = await _pass_on(complaints.fileno(), running)
        finally:
            running.cancel()
            with contextlib.suppress(ProcessLookupError):
                process.kill()
    (answer, _), status = running.result(), process.returncode
    if status:
        raise SandboxError(f"its credential plugin {name} ended with status {status}. {complaint}")
    try:
        return _read(json.loads(answer)["status"])
    except (ValueError, LookupError, TypeError, AttributeError):
        raise SandboxError(f"its credential plugin {name} printed no valid ExecCredential") from None


async def _pass_on(file: int, running: "asyncio.Task[Any]") -> str:
    """It may be waiting for the user to open an address that it has printed. Returns the end of it all."""
    tail, passed = b"", 0
    while not running.done():
        await asyncio.wait([running], timeout=_LOOK_SECONDS)
        data = os.pread(file, _MOST_AT_ONCE, passed)
        tail, passed = (tail + data)[-_MOST_COMPLAINT:], passed + len(data)
        with contextlib.suppress(OSError):
            os.write(2, data)
    return tail.decode(errors="replace")


def _describe(cluster: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    told = {key: cluster[key] for key in _TOLD_OF_CLUSTER if cluster.get(key)}
    if file := cluster.get("certificate-authority"):
        told.setdefault("certificate-authority-data", base64.b64encode((folder / file).read_bytes()).decode())
    for extension in cluster.get("extensions") or ():
        if extension["name"] == _EXTENSION:
            told["config"] = extension["extension"]
    return told


def _read(status: Mapping[str, Any]) -> Granted:
    entries = {"token": status["token"]} if status.get("token") else {}
    if status.get("clientCertificateData") or not entries:
        for theirs, ours in ("clientCertificateData", "certificate"), ("clientKeyData", "key"):
            entries[f"client-{ours}-data"] = base64.b64encode(status[theirs].encode()).decode()
    expiry = status.get("expirationTimestamp")
    return Granted(entries, datetime.fromisoformat(expiry).timestamp() if expiry else None)
