"""An image's VOLUMEs. Left alone, each is writable storage on the engine that the disk limit cannot see."""

import asyncio
import contextlib
import json
import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

from bashward.backends.container.engine import Engine, EngineError

_OURS = re.compile(r"bashward-[0-9a-f]{16}-\d+")
_MEASURING_SECONDS = 60


def uncovered(image: Mapping[str, Any], host_config: Mapping[str, Any]) -> list[str]:
    """The image's volumes that no mount of ours replaces."""
    taken = {mount["Target"] for mount in host_config["Mounts"]} | set(host_config["Tmpfs"])
    taken |= {bind.split(":")[1] for bind in host_config["Binds"]}
    declared = (image.get("Config") or {}).get("Volumes") or ()
    return sorted({posixpath.normpath(posixpath.join("/", path)) for path in declared} - taken)


def read_only_mounts(container: str, paths: Sequence[str]) -> list[dict[str, Any]]:
    """The engine fills each with the image's files. Docker makes only a named volume read-only."""
    return [
        {"Type": "volume", "Source": f"{container}-{index}", "Target": path, "ReadOnly": True}
        for index, path in enumerate(paths)
    ]


async def remove_unused(engine: Engine, prefix: str = "bashward-") -> list[str]:
    """Named volumes outlast their container. Returns the names of those that were removed."""
    listed = await engine.request("GET", "/volumes", filters=json.dumps({"name": [prefix]}))
    removed = []
    for name in (volume["Name"] for volume in listed.get("Volumes") or ()):
        if _OURS.fullmatch(name) and name.startswith(prefix):
            with contextlib.suppress(EngineError):  # it is in use
                await engine.request("DELETE", f"/volumes/{name}")
                removed.append(name)
    return removed


async def size(engine: Engine, container: str, paths: Sequence[str]) -> int:
    """Bytes in volumes that must stay writable. The engine can only measure all of its volumes at once."""
    if not paths:
        return 0
    printed = _Printed()
    stream = await engine.exec(container, ["du", "-csxk", "--", *paths], printed, user="0:0")
    try:
        await asyncio.wait_for(printed.done.wait(), _MEASURING_SECONDS)
    finally:
        stream.close()
    total = re.search(rb"(\d+)\s+\S+\s*\Z", printed.tail)
    return int(total[1]) << 10 if total else 0


class _Printed:
    def __init__(self) -> None:
        self.tail = b""
        self.done = asyncio.Event()

    def output(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-200:]

    def stderr(self, data: bytes) -> None:
        pass

    def ended(self) -> None:
        self.done.set()
