"""Finding an image, and pulling it with its progress shown."""

import asyncio
import contextlib
import logging
import os
import re
import sys
import time
from pathlib import Path
from typing import Any

from bashward.backends.container.engine import Engine, EngineError
from bashward.backends.container.logins import registry_auth
from bashward.config import format_size
from bashward.config.container import ContainerConfig
from bashward.errors import ConfigError, SandboxError

logger = logging.getLogger("bashward.container")

SNAPSHOTS = "localhost/bashward-snapshot"
BUILDS = "localhost/bashward-build"
FORKS = "localhost/bashward-fork"

# Looser than a registry's grammar. It is enough that the name stays one piece of a URL's path.
_NAME = re.compile(r"\w[\w.:-]*(/\w[\w.:-]*)*(@\w+:[0-9a-f]+)?", re.ASCII)
_MAX_NAME = 512
_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 5
_FINISHED = ("Pull complete", "Download complete")


def check_name(image: str, source: str = "sandbox.image") -> None:
    if not image:
        raise ConfigError('the container back end needs sandbox.image, such as "debian:12"')
    if len(image) > _MAX_NAME or not _NAME.fullmatch(image):
        raise ConfigError(f'{source} should be a name such as "debian:12", not {image!r:.80}')


async def find_image(engine: Engine, image: str) -> Any:
    """The engine's description of it, or None."""
    try:
        return await engine.request("GET", f"/images/{image}/json")
    except EngineError as error:
        if error.status != 404:
            raise
        return None


async def ensure_image(engine: Engine, image: str, settings: ContainerConfig) -> Any:
    """Returns the engine's description of it."""
    is_ours = image.partition(":")[0] in (SNAPSHOTS, BUILDS, FORKS)
    if (is_ours or settings.pull != "always") and (found := await find_image(engine, image)):
        return found
    if is_ours:
        raise SandboxError(
            f"the image {image} was removed, or was made on another engine than {engine.address}"
        )
    if settings.pull == "never":
        raise SandboxError(f'the image {image} is not on the engine, and container.pull is "never"')
    try:
        async with asyncio.timeout(settings.pull_timeout):
            await _pull_as_the_user(engine, image)
    except TimeoutError:
        raise SandboxError(
            f"pulling {image} took more than container.pull_timeout, {settings.pull_timeout:g} s"
        ) from None
    return await engine.request("GET", f"/images/{image}/json")


async def _pull_as_the_user(engine: Engine, image: str) -> None:
    """With the user's login, and then without: a stale or unreadable one must not bar a public image."""
    advice, refusal = "if it needs a login, run `docker login` or `podman login`", ""
    try:
        login = await registry_auth(image, os.environ, Path(os.path.expanduser("~")))
    except SandboxError as error:
        login, advice = {}, f"no login was sent, since {error}"
    for headers in [login, {}] if login else [{}]:
        try:
            return await _pull(engine, image, headers)
        except EngineError as error:
            refusal = refusal or error.message
    advice = "your login to its registry was sent, and may have expired" if login else advice
    raise SandboxError(f"cannot pull the image {image}: {refusal}. Check its name; {advice}")


async def _pull(engine: Engine, image: str, headers: dict[str, str]) -> None:
    # Given no tag, Docker pulls every one.
    if not re.search("[:@]", image.rpartition("/")[2]):
        image += ":latest"
    progress = Progress(image)
    terminal = sys.stderr if sys.stderr and sys.stderr.isatty() else None
    logger.info("%s", progress)
    drawn, logged = 0.0, time.monotonic()
    try:
        pulling = engine.events("POST", "/images/create", headers, fromImage=image)
        async with contextlib.aclosing(pulling) as events:
            async for event in events:
                if problem := event.get("error") or (event.get("errorDetail") or {}).get("message"):
                    raise EngineError(500, " ".join(problem.split()))
                progress.update(event)
                now = time.monotonic()
                if terminal and now - drawn >= _REDRAW_SECONDS:
                    drawn = now
                    print(f"\r{progress}\x1b[K", end="", file=terminal, flush=True)
                if now - logged >= _LOG_SECONDS:
                    logged = now
                    logger.info("%s", progress)
    finally:
        if terminal and drawn:
            print(f"\r{progress}\x1b[K", file=terminal, flush=True)
    logger.info("%s; done", progress)


class Progress:
    """A pull's events as one line, which has none of the registry's own text in it."""

    def __init__(self, image: str) -> None:
        self._image = image
        self._layers: dict[str, tuple[int, int]] = {}
        self._finished: set[str] = set()

    def update(self, event: dict[str, Any]) -> None:
        layer, status = event.get("id", ""), event.get("status")
        detail = event.get("progressDetail") or {}
        _, size = self._layers.get(layer, (0, 0))
        if status == "Pulling fs layer":
            self._layers[layer] = (0, size)
        elif status == "Downloading":
            fetched = detail.get("current", 0)
            self._layers[layer] = (fetched, max(fetched, detail.get("total", 0)))
        elif status == "Already exists" or (status in _FINISHED and layer in self._layers):
            self._layers[layer] = (size, size)
            self._finished.add(layer)

    def __str__(self) -> str:
        line = f"pulling {self._image}"
        if self._layers:
            line += f": {len(self._finished)} of {len(self._layers)} layers"
        if total := sum(size for _, size in self._layers.values()):
            fetched = sum(fetched for fetched, _ in self._layers.values())
            line += f", {format_size(fetched)} of {format_size(total)}"
        return line
