"""A container's whole file system as an image: a temporary one for forks, or a snapshot with a name."""

import asyncio
import base64
import contextlib
import json
import re
import secrets
import zlib
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

from bashward.backends.container.engine import Engine, EngineError
from bashward.backends.container.images import BUILDS, FORKS, SNAPSHOTS, find_image
from bashward.backends.container.owners import MANAGED_BY
from bashward.config import format_size
from bashward.errors import BashwardError, SandboxError
from bashward.host.cancelling import to_the_end

STASH_LABEL = "bashward.stash"
"""Is "yes" if the image has the files of its volumes in a folder."""
_HOSTS_LABEL = "bashward.hosts"
_MOST_HOSTS_BYTES = 128 << 10
_NAME = re.compile(r"\w[\w.-]{0,127}", re.ASCII)
_COMMIT_SECONDS = 1800
# An engine removes a container a moment after it says so, and keeps its image until then.
_REMOVAL_PAUSES = (0.05, 0.1, 0.2, 0.5, 1, 2)


class ForkImage:
    """Removed when the last of its holders lets go. It holds the one that it was made on top of."""

    def __init__(self, engine: Engine, base: "ForkImage | None") -> None:
        self.name = _temporary_name()
        self._engine = engine
        self._base = base.hold() if base else None
        self._holders = 1
        self._description: Any = None

    async def describe(self) -> Any:
        """The engine's description of it, asked for once."""
        self._description = self._description or await self._engine.request(
            "GET", f"/images/{self.name}/json"
        )
        return self._description

    def hold(self) -> "ForkImage":
        self._holders += 1
        return self

    async def release(self) -> None:
        self._holders -= 1
        if self._holders:
            return
        # What stays is for `bashward cleanup`.
        with contextlib.suppress(SandboxError):
            for pause in _REMOVAL_PAUSES:
                if await _remove_if_unused(self._engine, self.name):
                    break
                await asyncio.sleep(pause)
        if self._base:
            await self._base.release()


def _temporary_name() -> str:
    return f"{FORKS}:{secrets.token_hex(8)}"


def snapshot_image(name: object) -> str:
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise BashwardError(
            f'a snapshot needs a name of up to 128 letters, digits, "_", "." and "-", not {name!r:.80}'
        )
    return f"{SNAPSHOTS}:{name}"


def snapshot_settings(built: Mapping[str, Any], hosts: bytes, labels: Mapping[str, str]) -> dict[str, Any]:
    """What takes back our own settings, which an image inherits from its container."""
    if len(hosts) > _MOST_HOSTS_BYTES:
        raise BashwardError(f"a snapshot's /etc/hosts may have {format_size(_MOST_HOSTS_BYTES)} at most")
    entry_point = built.get("Entrypoint") or []
    return {
        "Entrypoint": entry_point,
        # Docker keeps the container's command in place of an empty one, unless there is an entry point.
        "Cmd": built.get("Cmd") or ([] if entry_point else ["bash"]),
        "Labels": {
            **labels,
            # Or `bashward cleanup` would take a container that somebody else starts from it for ours.
            MANAGED_BY: "bashward-snapshot",
            _HOSTS_LABEL: base64.b16encode(zlib.compress(hosts)).decode(),
        },
    }


def hosts_of(built: Mapping[str, Any]) -> bytes | None:
    """The /etc/hosts of a snapshot. It is a mount, and so no part of the image's files."""
    with contextlib.suppress(KeyError, ValueError, zlib.error):
        packed = base64.b16decode((built.get("Labels") or {})[_HOSTS_LABEL])
        return zlib.decompressobj().decompress(packed, _MOST_HOSTS_BYTES)
    return None


async def commit(engine: Engine, container: str, image: str, settings: Mapping[str, Any]) -> None:
    """The container is not paused, since that would look like a lost connection."""
    repository, _, tag = image.partition(":")
    query = {"container": container, "repo": repository, "tag": tag, "pause": "false"}
    if engine.is_podman:  # It takes the settings only as lines of a Dockerfile.
        lines = [f"LABEL {name}={value}" for name, value in settings["Labels"].items()]
        lines += [f"{key.upper()} {json.dumps(value)}" for key, value in settings.items() if key != "Labels"]
        query["changes"], settings = "\n".join(lines), {}
    # The engine goes on regardless of a cancellation, and only what exists can be removed.
    await to_the_end(engine.request("POST", "/commit", settings, seconds=_COMMIT_SECONDS, **query))


async def save(engine: Engine, container: str, image: str, settings: Mapping[str, Any]) -> None:
    """As `commit`. An image that loses its name goes now, or if it is in use with `bashward cleanup`."""
    replaced = await find_image(engine, image)
    await commit(engine, container, image, settings)
    if replaced and replaced["RepoTags"] == [image]:
        repository, _, tag = (retired := _temporary_name()).partition(":")
        with contextlib.suppress(EngineError):  # Another worker may have replaced it at the same time.
            if (await find_image(engine, image))["Id"] != replaced["Id"]:
                await engine.request("POST", f"/images/{replaced['Id']}/tag", repo=repository, tag=tag)
                await _remove_if_unused(engine, retired)


async def remove_abandoned(engine: Engine, is_abandoned: Callable[[Mapping[str, Any]], bool]) -> list[str]:
    """The images of dead hosts' forks. Returns the names of those that were removed."""
    names = [name for name, image in await _list(engine, FORKS) if is_abandoned(image)]
    return [name for name in names if await _remove_if_unused(engine, name)]


async def describe_kept(engine: Engine) -> list[str]:
    """A line for each snapshot and built image."""
    return [
        f"kept {name}, {format_size(image['Size'])}, made {datetime.fromtimestamp(image['Created']):%F %R}"
        for name, image in await _list(engine, SNAPSHOTS, BUILDS)
    ]


async def remove_kept(engine: Engine, names: Sequence[str] | None) -> list[str]:
    """Each of `names` is a snapshot's, or an image's in full. None stands for all. Returns a line each."""
    kept = [name for name, _ in await _list(engine, SNAPSHOTS, BUILDS)]
    wanted = kept if names is None else [name if ":" in name else f"{SNAPSHOTS}:{name}" for name in names]
    if unknown := [name for name in wanted if name not in kept]:
        raise BashwardError(f"there is no {unknown[0]} among the images that `bashward cleanup` lists")
    wanted = [name for name in kept if name in wanted]
    if used := [name for name in wanted if not await _remove_if_unused(engine, name, prune=True)]:
        raise BashwardError(f"not removed, since a container still uses it: {', '.join(used)}")
    return [f"removed the image {name}" for name in wanted]


async def _list(engine: Engine, *repositories: str) -> list[tuple[str, Mapping[str, Any]]]:
    """By name. An image comes before the one that it lies on."""
    found = [
        (name, image)
        for repository in repositories
        for image in await engine.list_all("images", filters=json.dumps({"reference": [repository]}))
        for name in image.get("RepoTags") or ()
        if name.startswith(f"{repository}:")
    ]
    return sorted(found, key=lambda each: (each[1]["Created"], each[1]["Size"]), reverse=True)


async def _remove_if_unused(engine: Engine, image: str, *, prune: bool = False) -> bool:
    """False while a container uses it. With `prune`, the nameless layers beneath it go too."""
    try:
        await engine.request("DELETE", f"/images/{image}", noprune=json.dumps(not prune))
    except EngineError as error:
        return error.status == 404
    return True
