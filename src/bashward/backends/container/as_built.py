"""A container that runs its image as it was built: `sandbox.as_built`."""

import asyncio
import concurrent.futures
import dataclasses
import time
from collections.abc import Callable, Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Any

from bashward.backends.container import volumes
from bashward.backends.container.files import HostFiles
from bashward.backends.container.request import EngineFacts, Identity, Mount
from bashward.backends.container.sandbox import ContainerSandbox
from bashward.errors import ConfigError, SandboxError
from bashward.host.folder import SHARED, Folder
from bashward.sandbox.exec import ExecStream, Receiver
from bashward.sandbox.protocol import NO_WORKSPACE, SandboxSpec
from bashward.workspace.explain import Guards
from bashward.workspace.usage.meter import DiskMeter

_HOSTS = b"127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n127.0.1.1 bashward\n"


class AsBuiltSandbox(ContainerSandbox):
    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        if spec.config.container.tmpfs and "tmpfs" in spec.config.container.model_fields_set:
            raise ConfigError("container.tmpfs would hide the image's /tmp, which sandbox.as_built keeps")
        self._volumes_at_start = 0
        self._built: Mapping[str, Any] = {}
        """The image's own settings, as the engine lists them."""

    def _variables_of_ours(self) -> Mapping[str, str]:
        return {}

    def _describe_files(self) -> list[str]:
        lines = ["All of its files are writable, as far as their owners and modes allow."]
        return lines if self.spec.workspace == NO_WORKSPACE else [*lines, *self._describe_protection()]

    def _what_remains(self) -> str:
        if self.spec.workspace == NO_WORKSPACE:
            return "all files are again as they were when it first started"
        return "only files in the workspace are kept"

    def _guards(self, files: HostFiles) -> Guards:
        guards = super()._guards(files)
        offline = "" if self.spec.config.network.open else guards.offline
        # What the host has at a path that the image lacks is none of the model's business.
        return dataclasses.replace(
            guards, read_only="", offline=offline, unprivileged="", unshared=lambda path: None
        )

    def _settle_in(self, facts: EngineFacts) -> None:
        if not self._files:
            self.identity = Identity(0, 0)
            self._files = _FewFiles(self.spec, self.identity)

    async def _request(self, facts: EngineFacts, mounts: Sequence[Mount], init: Sequence[str]) -> Any:
        config = self.spec.config
        request = await super()._request(facts, mounts, init)
        image = await self.engine.request("GET", f"/images/{config.sandbox.image}/json")
        self._built = image.get("Config") or {}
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
            host["NetworkMode"] = "default"
        return request

    async def _check_container(self) -> None:
        [seen] = await self._show(str(SHARED / _FewFiles.SIGN))
        if not seen:
            raise self._unshared()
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
            return 0
        return int(found.get("SizeRw") or 0) + max(in_volumes - self._volumes_at_start, 0)

    def _entry_point(self) -> Sequence[str]:
        if self.spec.config.sandbox.entry_point is not True:
            return super()._entry_point()
        if argv := [*(self._built.get("Entrypoint") or ()), *(self._built.get("Cmd") or ())]:
            return argv
        raise ConfigError(f"sandbox.entry_point: the image {self.spec.config.sandbox.image} has none")

    async def _open_as_root(self, argv: Sequence[str], receiver: Receiver) -> ExecStream:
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
            if (growth := super().measure(urgent=urgent)) is None or is_first:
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
