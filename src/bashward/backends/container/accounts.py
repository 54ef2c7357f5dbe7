"""A line of /etc/passwd for the commands' id, which Podman adds and Docker does not.

ssh refuses to start without one, and Maven makes its cache in a folder named "?". Reading the image's file
takes a container of its own, so it is done only for a sandbox that has a network to use them with.
"""

import contextlib
import io
import tarfile
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from bashward.backends.container.engine import Engine, EngineError
from bashward.backends.container.owners import owner_labels
from bashward.backends.container.request import Identity, Mount
from bashward.errors import SandboxError
from bashward.host.cancelling import to_the_end
from bashward.host.folder import publish
from bashward.host.workers import file_worker
from bashward.sandbox.exec import HOME

_FILE = "/etc/passwd"
_read_before: dict[str, bytes | None] = {}
"""By the image's id."""


async def passwd_mounts(
    engine: Engine, image: Mapping[str, Any], identity: Identity, folder: Path, others: Sequence[Mount]
) -> list[Mount]:
    """The file is written into `folder`, which is the sandbox's own on the host."""
    if engine.is_podman or not identity.uid:
        return []
    if any(PurePosixPath(_FILE).is_relative_to(mount.target) for mount in others):
        return []
    if image["Id"] not in _read_before:
        # Cancelled halfway, it would leave its container.
        _read_before[image["Id"]] = await to_the_end(_read(engine, image["Id"], folder))
    if (known := _read_before[image["Id"]]) is None:
        return []
    lines = known.splitlines()
    if any(line.split(b":")[2:3] == [b"%d" % identity.uid] for line in lines):
        return []
    ours = f"bashward:x:{identity.uid}:{identity.gid}::{HOME}:/bin/bash\n".encode()
    try:
        await file_worker.run(lambda: publish(folder / "passwd", b"\n".join([*lines, ours])))
    except OSError as error:
        raise SandboxError(f"cannot write the container's {_FILE}: {error}") from None
    return [Mount(str(folder / "passwd"), _FILE, False)]


async def _read(engine: Engine, image: str, folder: Path) -> bytes | None:
    """None if it is no plain file, or the engine will not give it. The container is never started."""
    labels = owner_labels(folder)
    request = {"Image": image, "Cmd": ["true"], "Labels": labels, "HostConfig": {"NetworkMode": "none"}}
    with contextlib.suppress(EngineError, tarfile.TarError):
        path = f"/containers/{(await engine.request('POST', '/containers/create', request))['Id']}"
        try:
            packed = await engine.download(f"{path}/archive", _FILE)
        finally:
            await engine.request("DELETE", path, v="true")
        with tarfile.open(fileobj=io.BytesIO(packed), mode="r:") as archive:
            if (member := archive.next()) and member.isfile() and (file := archive.extractfile(member)):
                return file.read()
    return None
