"""`sandbox.dockerfile`: built by the engine, and kept under a name that stands for its inputs."""

import asyncio
import contextlib
import fcntl
import os
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from typing import IO

from bashward.backends.container import build_context
from bashward.backends.container.engine import Engine, EngineError
from bashward.backends.container.images import BUILDS, check_name, ensure_image, find_image, logger
from bashward.config.container import ContainerConfig
from bashward.errors import ConfigError, SandboxError
from bashward.host.cancelling import to_the_end
from bashward.output.printable import printable

_LOG_CHARS = 2000
_LOCK_PAUSE_SECONDS = 0.1


def find_dockerfile(setting: str, start: Path) -> Path:
    """A relative path begins at `start`."""
    file = start / os.path.expanduser(setting)
    if not os.path.isfile(file):
        raise ConfigError(f"sandbox.dockerfile: there is no file {file}")
    return file


async def build(
    engine: Engine, dockerfile: Path, settings: ContainerConfig, *, cached_only: bool = False
) -> str:
    """The image's name. With `cached_only` nothing is built, so the engine may not have it."""
    try:
        bases = build_context.base_images(dockerfile.read_text("utf-8-sig", "replace"))
        ids = []
        for base, has_platform in bases.items():
            if "$" not in base:
                check_name(base, f"an image in {dockerfile}")
                # We pull with the user's login and by container.pull, but only for the engine's own platform.
                getting = find_image(engine, base) if has_platform else ensure_image(engine, base, settings)
                ids.append((await getting or {}).get("Id", ""))
        # Only the engine's own cache can tell whether an image that we cannot name has changed.
        is_known = len(ids) == len(bases)
        paths = await asyncio.to_thread(build_context.list_context, dockerfile)
        image = f"{BUILDS}:{(await asyncio.to_thread(build_context.digest, dockerfile, paths, ids))[:24]}"
        if cached_only or (is_known and await find_image(engine, image)):
            return image
        async with asyncio.timeout(settings.pull_timeout), _only_builder(dockerfile):
            if not (is_known and await find_image(engine, image)):
                with tempfile.TemporaryFile() as context:
                    await to_the_end(asyncio.to_thread(build_context.pack, dockerfile, paths, context))
                    await _send(engine, dockerfile, context, image)
        return image
    except TimeoutError:
        raise SandboxError(
            f"building {dockerfile} took more than container.pull_timeout, {settings.pull_timeout:g} s"
        ) from None
    except OSError as error:
        raise SandboxError(
            f"cannot build {dockerfile}: {error}. A .dockerignore beside it leaves files out"
        ) from None


@contextlib.asynccontextmanager
async def _only_builder(dockerfile: Path) -> AsyncIterator[None]:
    """Workers that start together wait for one build, and so all get the same image."""
    with dockerfile.open("rb") as lock:
        while True:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                await asyncio.sleep(_LOCK_PAUSE_SECONDS)
                continue
            except OSError:  # A file system without locks costs only repeated builds.
                pass
            break
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_UN)  # A forked child may hold a copy of the descriptor.


async def _send(engine: Engine, dockerfile: Path, context: IO[bytes], image: str) -> None:
    logger.info("building %s", dockerfile)
    options = {"t": image, "dockerfile": dockerfile.name, "rm": "1", "forcerm": "1", "layers": "1"}
    log, problem = "", ""
    try:
        async with contextlib.aclosing(engine.events("POST", "/build", {}, context, **options)) as events:
            async for event in events:
                if text := event.get("stream"):
                    log = (log + text)[-_LOG_CHARS:]
                    logger.info("%s", printable(text.rstrip(), keep_newlines=True))
                problem = problem or event.get("error") or ""
    except EngineError as error:
        problem = error.message
    if problem or not await find_image(engine, image):
        said = f"cannot build {dockerfile}: {problem.strip() or 'the engine made no image'}\n{log}"
        raise SandboxError(printable(said.rstrip(), keep_newlines=True))
