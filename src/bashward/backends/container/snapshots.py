"""A container's whole file system as an image, for forks to start from."""

import asyncio
import contextlib
import json
import secrets
from collections.abc import Callable, Mapping
from typing import Any

from bashward.backends.container.engine import Engine, EngineError
from bashward.errors import SandboxError
from bashward.host.cancelling import to_the_end

REPOSITORY = "localhost/bashward-fork"
_COMMIT_SECONDS = 1800
# An engine removes a container a moment after it says so, and keeps its image until then.
_REMOVAL_PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2)


class Snapshot:
    """Removed when the last of its holders lets go. It holds the snapshot that it was made on top of."""

    def __init__(self, engine: Engine, base: "Snapshot | None") -> None:
        self._tag = secrets.token_hex(8)
        self.image = f"{REPOSITORY}:{self._tag}"
        self._engine = engine
        self._base = base.hold() if base else None
        self._holders = 1

    async def take(self, container: str) -> None:
        """The container is not paused, since that would look like a lost connection."""
        query = {"container": container, "repo": REPOSITORY, "tag": self._tag, "pause": "false"}
        # The engine goes on regardless, and only what exists can be removed.
        await to_the_end(self._engine.request("POST", "/commit", {}, seconds=_COMMIT_SECONDS, **query))

    def hold(self) -> "Snapshot":
        self._holders += 1
        return self

    async def release(self) -> None:
        self._holders -= 1
        if self._holders:
            return
        # What stays is for `bashward cleanup`.
        with contextlib.suppress(SandboxError):
            for pause in _REMOVAL_PAUSES:
                if await _remove(self._engine, self.image):
                    break
                await asyncio.sleep(pause)
        if self._base:
            await self._base.release()


async def remove_abandoned(engine: Engine, is_abandoned: Callable[[Mapping[str, Any]], bool]) -> list[str]:
    """Returns the names of those that were removed."""
    images = await engine.request("GET", "/images/json", filters=json.dumps({"reference": [REPOSITORY]}))
    names = [
        name
        # A fork's fork goes before the image that it lies on.
        for image in sorted(images, key=lambda image: (image["Created"], image["Size"]), reverse=True)
        for name in image.get("RepoTags") or ()
        if name.startswith(f"{REPOSITORY}:") and is_abandoned(image)
    ]
    return [name for name in names if await _remove(engine, name)]


async def _remove(engine: Engine, image: str) -> bool:
    """False while a container uses it."""
    try:
        await engine.request("DELETE", f"/images/{image}", noprune="true")
    except EngineError as error:
        return error.status == 404
    return True
