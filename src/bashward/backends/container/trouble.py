"""What to do about an engine that cannot see our files, and how to tell that one was restarted."""

import contextlib
import json
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from bashward.backends.container.engine import Engine
from bashward.config import Config
from bashward.errors import StartError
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


async def has_forgotten(engine: Engine, container: str) -> bool:
    """Docker keeps its events in memory. So one that has no word of a container's end was restarted."""
    if engine.is_podman:
        return False
    ended = json.dumps({"container": [container], "event": ["die"]})
    events = engine.events("GET", "/events", {}, since="1", until=f"{time.time():.6f}", filters=ended)
    async with contextlib.aclosing(events):
        return await anext(events, None) is None
