"""A container that runs its image as it was built: `sandbox.as_built`."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from bashward.backends.container import snapshots, volumes
from bashward.backends.container.engine import EngineError
from bashward.backends.container.files import HostFiles
from bashward.backends.container.request import EngineFacts, Identity, Mount, is_gvisor
from bashward.backends.container.sandbox import ContainerSandbox
from bashward.backends.container.snapshots import STASH_LABEL, ForkImage
from bashward.config import changed_keys
from bashward.errors import ConfigError, SandboxError
from bashward.guards.explain import Guards
from bashward.guards.limits.disk_meter import DiskMeter
from bashward.host.folder import SHARED, Folder
from bashward.host.workers import file_worker
from bashward.sandbox.exec import ExecStream, Receiver
from bashward.sandbox.processes import KILL
from bashward.sandbox.program import Program, Programs
from bashward.sandbox.protocol import NO_WORKSPACE, Process, SandboxSpec

_HOSTS = b"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 bashward\n"
_ASKING_SECONDS = 0.1
_VOLUMES = """
set -e; shopt -s dotglob; stash=/.bashward-volumes step=$1; shift
[[ $step != stash ]] || mkdir -p "$stash"
[[ $step != restore || -d $stash ]] || { echo 'run gVisor with --overlay2=none' >&2; exit 1; }
for volume; do
    case $step in
    stash) mkdir -p "$stash$volume" && cp -ax -- "$volume/." "$stash$volume" ;;
    restore) [[ -d $stash$volume ]] || continue
        rm -rf --one-file-system -- "$volume"/* || true; cp -a -- "$stash$volume/." "$volume" ;;
    esac
done
[[ $step == stash ]] || rm -rf "$stash"
"""


class AsBuiltSandbox(ContainerSandbox):
    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        if spec.config.container.tmpfs and "tmpfs" in changed_keys(spec.config.container):
            raise ConfigError("container.tmpfs would hide the image's /tmp, which sandbox.as_built keeps")
        self._volumes_at_start = 0
        self._earlier_growth = 0
        """Bytes that replaced containers passed on in their images. The disk limit counts them too."""
        self._has_stash = False
        self._user = ""
        self._first_hosts = _HOSTS
        self._built: Mapping[str, Any] = {}
        """The image's own settings, as the engine lists them."""
        self._origin: ForkImage | None = None
        """What a fork starts from."""
        self._is_fork = False
        self._latest: ForkImage | None = None
        self._latest_at = -1
        """The count of changes at which `_latest` was taken, unless a program was running then."""
        self._changes = 0

    async def fork_into(self, other: Self) -> bool:
        """Forks with no call between them share one image, whatever a service or a job has written since."""
        if not self._latest or self._latest_at != self._changes:
            await self._renew_fork_image()
        assert self._latest
        other._origin, other._is_fork, other._built = self._latest.hold(), True, self._built
        other.engine, other._facts, other.image = self.engine, self._facts, self.image
        other._first_hosts = await self._read_hosts()
        return True

    async def snapshot(self, name: str) -> str:
        image = snapshots.snapshot_image(name)
        async with self._volumes_stashed() as labels:
            settings = snapshots.snapshot_settings(self._built, await self._read_hosts(), labels)
            await snapshots.save(self.engine, self._name or "", image, settings)
        return image

    async def spawn(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        self._changes += 1
        return await super().spawn(argv, on_output)

    async def spawn_as_root(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        self._changes += 1
        return await super().spawn_as_root(argv, on_output)

    async def after_call(self, failed: bool, tail: str) -> None:
        self._changes += 1
        await super().after_call(failed, tail)

    async def close(self) -> None:
        try:
            await super().close()
        finally:
            held, self._latest, self._origin = (self._latest, self._origin), None, None
            for image in filter(None, held):
                await image.release()

    async def _replace_container(self, cause: str) -> None:
        """The next container starts from this one's files, as a fork would."""
        try:
            # First, since they can reach what the new container is to protect.
            pids = [process.pid for process in await self.processes()]
            await self.signal(pids, KILL)
            if len(pids) > 1:  # more than the shell
                self.lost_processes = self.lost_processes or cause
            growth = await self._layer_size()
            await self._renew_fork_image()
            self._first_hosts = await self._read_hosts()
        except SandboxError:
            await super()._replace_container(cause)
            return
        outdated, self._origin, self._latest = self._origin, self._latest, None
        self.has_own_files, self._earlier_growth = False, growth
        try:
            await self._discard(f"{cause}; files are kept")
        finally:
            self.has_own_files = True
            if outdated:
                await outdated.release()

    async def _read_hosts(self) -> bytes:
        assert isinstance(self._files, _FewFiles)
        return await file_worker.run(self._files.hosts.read_bytes)

    async def _renew_fork_image(self) -> None:
        image, outdated = ForkImage(self.engine, self._origin), self._latest
        try:
            async with self._volumes_stashed() as labels:
                changes, programs_run = self._changes, bool(self.own_programs.pids)
                await snapshots.commit(self.engine, self._name or "", image.name, {"Labels": labels})
                unchanged = not programs_run and changes == self._changes
        except BaseException:
            await image.release()
            raise
        self._latest, self._latest_at = image, self._changes if unchanged else -1
        if outdated:
            await outdated.release()

    @contextlib.asynccontextmanager
    async def _volumes_stashed(self) -> AsyncIterator[dict[str, str]]:
        """An image is made without its volumes, so their files travel in a folder. Gives the image's labels.

        Under gVisor that folder also shows whether the engine saw the container's files at all.
        """
        if not (self._volumes or is_gvisor(self.runtime)):
            yield {STASH_LABEL: "no"}
            return
        try:
            await self._move_volumes("stash")
            yield {STASH_LABEL: "yes"}
        finally:
            await self._move_volumes("drop")

    async def _move_volumes(self, step: str) -> None:
        argv = ["bash", "--norc", "-pc", _VOLUMES, "bashward", step, *self._volumes]
        done = await Programs(self).run(Program(argv, "/", {}, user="0"), None)
        if done.exit_code:
            said = done.stderr.decode(errors="replace").strip()[-300:]
            raise SandboxError(f"cannot copy the container's files: {said}")

    async def _find_engine_and_image(self) -> Any:
        if self._origin:
            image = await self._origin.describe()
        elif self._is_fork:
            raise SandboxError("this fork's container was removed, and its files with it; fork again")
        else:
            image = await super()._find_engine_and_image()
            self._built = image.get("Config") or {}
            self._first_hosts = snapshots.hosts_of(self._built) or _HOSTS
        settings = image.get("Config") or {}
        self._has_stash = (settings.get("Labels") or {}).get(STASH_LABEL) == "yes"
        self._user = settings.get("User") or ""
        return image

    def _variables_of_ours(self) -> Mapping[str, str]:
        return {}

    def _describe_files(self) -> list[str]:
        lines = ["All of its files are writable, as far as their owners and modes allow."]
        return lines if self.spec.workspace == NO_WORKSPACE else [*lines, *self._describe_protection()]

    def _what_remains(self) -> str:
        if self.spec.workspace == NO_WORKSPACE:
            return "all files are again as they were when it first started"
        return "only files in the workspace are kept"

    def _guards(self, tail: str) -> Guards:
        guards = super()._guards(tail)
        offline = "" if self.spec.config.network.open else guards.offline
        # What the host has at a path that the image lacks is none of the model's business.
        return dataclasses.replace(
            guards, read_only="", offline=offline, unprivileged="", unshared=lambda path: None
        )

    def _make_host_files(self, facts: EngineFacts) -> None:
        if not self._files:
            self.identity = Identity(0, 0)
            self._files = _FewFiles(self.spec, self.identity)
        assert isinstance(self._files, _FewFiles)
        self._files.first_hosts = self._first_hosts

    async def _request(self, facts: EngineFacts, mounts: Sequence[Mount], init: Sequence[str]) -> Any:
        config = self.spec.config
        request = await super()._request(facts, mounts, init)
        for key in ("User", "Env"):
            del request[key]
        if config.container.user:
            request["User"] = config.container.user
        # Named, since Podman makes a missing folder only then.
        request["WorkingDir"] = self._built.get("WorkingDir") or "/"
        host = request["HostConfig"]
        del host["CapDrop"], host["ExtraHosts"]
        host |= {"SecurityOpt": ["label=disable"], "ReadonlyRootfs": False, "Tmpfs": {}}
        if config.network.open:
            host["NetworkMode"] = await self._network()
        return request

    async def _network(self) -> str:
        if not (name := self.spec.config.container.network):
            return "default"
        try:
            found = await self.engine.request("GET", f"/networks/{name}")
        except EngineError as error:
            raise ConfigError(f"container.network: {error}") from None
        if found.get("Driver") == "host":
            raise ConfigError("container.network: the host's own network would put its services in reach")
        return name

    async def _check_container(self) -> None:
        [seen] = await self._show(str(SHARED / _FewFiles.SIGN))
        if not seen:
            raise self._unshared()
        if self._has_stash:
            await self._move_volumes("restore")
        self._volumes_at_start = await volumes.size(self.engine, self._name or "", self._volumes)

    def _disk_meter(self, folders: Sequence[Path]) -> DiskMeter:
        return _LayerMeter(folders, self._layer_size)

    async def _layer_size(self) -> int:
        try:
            found = await self.engine.request("GET", f"/containers/{self._name}/json", size="true")
            in_volumes = await volumes.size(self.engine, self._name or "", self._volumes)
        except SandboxError:
            if self.alive and self._name and not await self.why_gone():
                raise
            return self._earlier_growth
        in_layer = int(found.get("SizeRw") or 0)
        return self._earlier_growth + in_layer + max(in_volumes - self._volumes_at_start, 0)

    def _entry_point(self) -> Sequence[str]:
        if self.spec.config.sandbox.entry_point is not True:
            return super()._entry_point()
        if argv := [*(self._built.get("Entrypoint") or ()), *(self._built.get("Cmd") or ())]:
            return argv
        raise ConfigError(f"sandbox.entry_point: the image {self.image} has none")

    async def _open_as_root(self, argv: Sequence[str], receiver: Receiver) -> ExecStream:
        if (self.spec.config.container.user or self._user) in ("", "0", "0:0", "root"):
            return await self.open(argv, receiver)
        return await self.engine.exec(self._name or "", argv, receiver, user="0:0")


class _FewFiles(HostFiles):
    """Mounts over nothing of the image's, and tells it nothing of the host's git."""

    SIGN = "README"

    def __init__(self, spec: SandboxSpec, identity: Identity) -> None:
        # An empty folder that is never mounted stands in, so that `read` and `write` are guarded as usual.
        self._stand_in = Folder() if spec.workspace == NO_WORKSPACE else None
        if self._stand_in:
            spec = dataclasses.replace(spec, workspace=self._stand_in.path)
        super().__init__(spec, identity)
        self.scratch = {}
        self.hosts = self.path / "hosts"
        self.first_hosts = _HOSTS

    def prepare_mounts(self) -> list[Mount]:
        mounts = super().prepare_mounts()
        sign = self._ours / self.SIGN
        sign.write_text("bashward keeps the output that it cut from results here.\n")
        sign.chmod(0o444)
        # Podman would copy in the host's own, with the names of the machines that it knows.
        self.hosts.write_bytes(self.first_hosts)
        self.hosts.chmod(0o644)
        mounts.append(Mount(str(self.hosts), "/etc/hosts", True))
        if not (stand_in := self._stand_in):
            return mounts
        return [mount for mount in mounts if not Path(mount.target).is_relative_to(stand_in.path)]

    async def configure_git(self) -> None:
        pass

    def remove(self) -> None:
        try:
            super().remove()
        finally:
            if self._stand_in:
                self._stand_in.remove()


class _LayerMeter(DiskMeter):
    """Adds the container's writable layer, which only the engine can measure, to each walk."""

    def __init__(self, folders: Sequence[Path], layer_size: Callable[[], Coroutine[Any, Any, int]]) -> None:
        super().__init__(folders)
        self._layer_size = layer_size
        self._loop = asyncio.get_running_loop()
        self._asking: concurrent.futures.Future[int] | None = None
        self._in_folders = 0

    @property
    def walking(self) -> bool:
        return super().walking or self._asking is not None

    def measure(self, *, urgent: bool) -> int | None:
        if self._asking is None:
            is_first = not self.has_baseline
            if (growth := super().measure(urgent=urgent)) is None:
                return None
            if is_first:  # The layer is empty, but the rest before the next walk is that after asking for it.
                self._length = max(self._length, _ASKING_SECONDS)
                return growth
            self._in_folders = growth
            self._asking = asyncio.run_coroutine_threadsafe(self._layer_size(), self._loop)
        if not (asking := self._asking).done():
            return None
        self._asking, self._finished = None, time.monotonic()
        self._length = self._finished - self._started
        return self._in_folders + asking.result()

    def stop(self) -> None:
        super().stop()
        if asking := self._asking:
            self._asking = None
            asking.cancel()
