"""What `bashward doctor` and `bashward cleanup` ask of this back end."""

import json
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from bashward.backends.container import builds, snapshots, volumes
from bashward.backends.container.address import NoEngine
from bashward.backends.container.engine import remove_container
from bashward.backends.container.images import find_image
from bashward.backends.container.owners import MANAGED_BY, owner_is_alive
from bashward.backends.container.request import is_gvisor
from bashward.backends.container.sandbox import ContainerSandbox, connect
from bashward.config import Config, format_size, with_values
from bashward.errors import BashwardError, SandboxError, StartError
from bashward.guards.mounts.ownership import restore_abandoned_ownership
from bashward.host.folder import Folder
from bashward.host.workers import file_worker
from bashward.sandbox.backend import Backend, Diagnosis, Guard, trial

_STARTING_SECONDS = 600


async def diagnose(backend: Backend, config: Config) -> Diagnosis:
    """Start a real container on an empty workspace. Pulls and builds nothing."""
    try:
        engine = await connect(config)
    except BashwardError as error:
        return Diagnosis(
            "container", False, str(error), "start Docker or Podman's service, or set DOCKER_HOST"
        )
    if not (config.sandbox.image or config.sandbox.dockerfile):
        detail = f"{engine.name} answers at {engine.address}, but no image is chosen"
        return Diagnosis("container", False, detail, 'set sandbox.image, such as "debian:12"')
    settings = with_values(config, {"container.pull": "never", "sandbox.read": (), "sandbox.write": ()})
    try:
        if dockerfile := config.sandbox.dockerfile:
            file = builds.find_dockerfile(dockerfile, Path.cwd())
            image = await builds.build(engine, file, settings.container, cached_only=True)
            if not await find_image(engine, image):
                detail = f"{engine.name} answers, but has not built {file} yet"
                return Diagnosis("container", False, detail, "let the first command build it")
            settings = with_values(settings, {"sandbox.dockerfile": "", "sandbox.image": image})
        async with trial(backend, settings) as sandbox:
            assert isinstance(sandbox, ContainerSandbox)
            return await _examine(sandbox)
    except StartError as error:
        return Diagnosis("container", False, error.cause, error.remedy)
    except BashwardError as error:
        if "container.pull" not in str(error):
            return Diagnosis("container", False, str(error))
        detail = f"{engine.name} answers, but does not have the image {config.sandbox.image or 'in FROM'} yet"
        return Diagnosis("container", False, detail, "pull it, or let the first command do so")


async def _examine(sandbox: ContainerSandbox) -> Diagnosis:
    status, said = await sandbox.execute(["bash", "-pc", ": >probe"], max_output=500, timeout=60)
    if status and not sandbox.spec.config.sandbox.as_built:
        raise SandboxError(f"commands cannot write the workspace: {said.decode(errors='replace').strip()}")
    detail = f"{sandbox.spec.config.sandbox.image} on {sandbox.engine.name}, with {sandbox.runtime}"
    return Diagnosis("container", True, detail, guards=tuple(_guards(sandbox)))


def _guards(sandbox: ContainerSandbox) -> Iterator[Guard]:
    config, limits = sandbox.spec.config, sandbox.spec.config.limits
    writable = config.container.writable_root or config.sandbox.as_built
    image = "a writable copy of the image" if writable else "the image, read-only"
    yield Guard("files", "hard", f"the workspace, and {image}")
    if config.sandbox.as_built:
        remedy = 'for a stronger boundary, set container.runtime = "runsc" (gVisor)'
        yield Guard("privileges", "none", "the image's user, with the engine's default capabilities", remedy)
    else:
        yield Guard("privileges", "hard", f"user {sandbox.identity.uid}, no capabilities, no new privileges")
    if config.network.open:
        yield Guard("network", "none", "network.open is set")
    else:
        yield Guard("network", "hard", "no interface but loopback")
    amounts = {
        "memory": format_size(limits.memory),
        "cpus": f"{limits.cpus:g}",
        "processes": limits.processes,
    }
    for key, amount in amounts.items():
        name = "cpu" if key == "cpus" else key
        if key in sandbox.unenforced:
            yield Guard(name, "none", "the engine has no cgroup for it", "use cgroup v2, with delegation")
        elif not getattr(limits, key):
            yield Guard(name, "none", f"limits.{key} is 0")
        elif key == "processes" and is_gvisor(sandbox.runtime):
            yield Guard(name, "hard", f"{amount}, roughly: gVisor's own threads count too")
        else:
            yield Guard(name, "hard", f"{amount}, by the engine's cgroup")
    if limits.disk:
        yield Guard("disk", "soft", f"{format_size(limits.disk)}: hard for one file, watched for their sum")
    else:
        yield Guard("disk", "none", "limits.disk is 0")


async def cleanup(config: Config) -> list[str]:
    """Remove what dead hosts left, and list the images that stay. A live tool's things are never touched."""
    try:
        engine = await connect(config)
    except NoEngine:
        return ["there is no engine here, so nothing was left"]
    ours = json.dumps({"label": [f"{MANAGED_BY}=bashward"]})
    done = []
    for container in await engine.list_all("containers", all="true", filters=ours):
        if _is_abandoned(container):
            await remove_container(engine, container["Id"])
            done.append(f"removed the container {container['Names'][0].lstrip('/')}")
    images = await snapshots.remove_abandoned(engine, _is_abandoned_image)
    done += [f"removed the image {name}" for name in images]
    done += [f"removed the volume {name}" for name in await volumes.remove_unused(engine)]
    try:
        done += [f"gave {tree} back to root" for tree in await file_worker.run(restore_abandoned_ownership)]
        # Making a folder removes those of dead hosts.
        await file_worker.run(lambda: Folder().remove())
    except OSError as error:
        raise SandboxError(f"cannot clean up on this machine: {error}") from None
    return done + await snapshots.describe_kept(engine)


def _is_abandoned(container: Mapping[str, Any]) -> bool:
    alive = owner_is_alive(container["Labels"])
    if alive is not None:
        return not alive
    # Its host is out of our sight. If that is dead, a running container ends by itself.
    if container["State"] in ("created", "configured", "initialized"):
        return bool(time.time() - container["Created"] > _STARTING_SECONDS)
    return container["State"] in ("exited", "stopped", "dead")


def _is_abandoned_image(image: Mapping[str, Any]) -> bool:
    """It has the labels of the container that it was made from."""
    alive = owner_is_alive(image.get("Labels") or {})
    return bool(time.time() - image["Created"] > _STARTING_SECONDS) if alive is None else not alive
