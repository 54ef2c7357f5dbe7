"""What an engine does not tell: that it cannot see our files, has dropped a setting, or was restarted."""

import contextlib
import json
import os
import re
import secrets
import time
import warnings
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bashward.backends.container.engine import Engine
from bashward.backends.container.request import EngineFacts, dropped_limits
from bashward.config import Config, changed_keys
from bashward.errors import BashwardWarning, ConfigError, SandboxError, StartError
from bashward.host.folder import publish
from bashward.host.linux import in_container
from bashward.sandbox.remedies import how_to_choose

_NO_SOURCE = re.compile(
    r"source path does not exist|statfs .*no such file|[Mm]ounts denied|is not shared from"
)


def is_about_a_source(message: str) -> bool:
    return _NO_SOURCE.search(message) is not None


def unseen_files(
    engine: Engine, config: Config, workspace: Path, temporary: Path, said: str = ""
) -> StartError:
    cause = f"the engine at {engine.address} does not see this machine's files{f' ({said})' if said else ''}"
    needed = f"the workspace {workspace} and {temporary}"
    if in_container():
        return StartError(
            f"{cause}. bashward runs in a container, and the engine looks for {needed} on its own host",
            "mount both at the same paths as on that host, as with `-v /srv/work:/srv/work -e "
            "TMPDIR=/srv/work/tmp` and a workspace in /srv/work/project. Or run commands in this container "
            f"itself: {how_to_choose('landlock', config)}",
        )
    return StartError(
        f"{cause}. It needs {needed}, and an engine in a virtual machine often shares only your home",
        "keep the workspace under your home, and `mkdir -p ~/.cache/tmp && export TMPDIR=~/.cache/tmp`; or "
        "add both folders to the engine's file sharing",
    )


async def sees_workspace(workspace: Path, show: Callable[[str], Awaitable[list[str]]]) -> bool:
    """Podman mounts a new, empty folder in the place of one that it cannot see. So leave a sign, briefly."""
    sign = workspace / f".bashward-{secrets.token_hex(8)}"
    try:
        publish(sign, b"seen\n")
    except OSError:  # a workspace that cannot be written cannot be checked
        return True
    try:
        return await show(str(sign)) != [""]
    finally:
        sign.unlink(missing_ok=True)


async def check_grant(
    engine: Engine,
    container: str,
    asked: Mapping[str, Any],
    config: Config,
    facts: EngineFacts,
    told: Sequence[str],
) -> tuple[str, list[str]]:
    """The container's runtime, and the default limits that it lacks. Those are warned of, unless `told`."""
    granted = (await engine.request("GET", f"/containers/{container}/json"))["HostConfig"]
    runtime = granted.get("Runtime", "")
    if engine.is_podman:
        runtime = (await engine.request("GET", f"/libpod/containers/{container}/json"))["OCIRuntime"]
    if (wanted := config.container.runtime) not in ("", runtime, os.path.basename(runtime)):
        remedy = "set `runtime` in its containers.conf" if engine.is_podman else "see its daemon.json"
        raise SandboxError(f"container.runtime is {wanted!r}, but {engine.name} chose {runtime!r}: {remedy}")
    dropped = dropped_limits(asked, granted, facts)
    problem = f"{engine.name} has no cgroup for it. A rootless engine needs cgroup v2, with delegation"
    for key in dropped:
        if key in changed_keys(config.limits):
            raise ConfigError(f"limits.{key} cannot be enforced: {problem}")
    if dropped and not told:
        names = ", ".join(f"limits.{key}" for key in dropped)
        warnings.warn(f"not enforced: {names}. {problem}", BashwardWarning, stacklevel=1)
    return runtime, dropped


async def has_forgotten(engine: Engine, container: str) -> bool:
    """Docker keeps its events in memory. So one that has no word of a container's end was restarted."""
    if engine.is_podman:
        return False
    ended = json.dumps({"container": [container], "event": ["die"]})
    events = engine.events("GET", "/events", {}, since="1", until=f"{time.time():.6f}", filters=ended)
    async with contextlib.aclosing(events):
        return await anext(events, None) is None
