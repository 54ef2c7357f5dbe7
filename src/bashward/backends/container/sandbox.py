"""One container for each tool, made through the Docker Engine API."""

import asyncio
import contextlib
import os
import re
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, TypeVar

from bashward.backends.container import accounts, builds, trouble, volumes
from bashward.backends.container.address import find_engine, listens
from bashward.backends.container.engine import Engine, EngineError, remove_container
from bashward.backends.container.files import HostFiles
from bashward.backends.container.images import check_name, ensure_image
from bashward.backends.container.jobs import ContainerDisk
from bashward.backends.container.owners import owner_labels
from bashward.backends.container.protection import ContainerProtection
from bashward.backends.container.request import (
    EngineFacts,
    Identity,
    Mount,
    choose_identity,
    container_request,
    device_settings,
    is_gvisor,
    own_proxies,
)
from bashward.backends.container.spares import Spares
from bashward.config import Config, format_size
from bashward.errors import ConfigError, SandboxError
from bashward.guards.devices import find_devices
from bashward.guards.explain import NO_NETWORK, NO_PRIVILEGES, Explainer, Guards
from bashward.guards.git import settings as git
from bashward.guards.limits.disk_meter import DiskMeter
from bashward.guards.mounts.home import install_variables
from bashward.guards.mounts.plan import check_workspace
from bashward.guards.network.relayed import RelayedEgress
from bashward.host.cancelling import to_the_end
from bashward.host.folder import SHARED
from bashward.host.workers import Worker, cleaner, file_worker
from bashward.sandbox.exec import HOME, ExecSandbox, ExecStream, Receiver
from bashward.sandbox.exec.counters import CgroupCounters
from bashward.sandbox.exec.session import ExecProcess
from bashward.sandbox.exec.stream import StreamPool
from bashward.sandbox.protocol import NO_WORKSPACE, Incident, Process, SandboxSpec, Traits

_T = TypeVar("_T")
_READ_ONLY = "the image's files are read-only; the workspace, /tmp and $HOME are writable (sandbox.write)"
_NO_BASH = re.compile(r"[\"`]bash[\"`].*(not found|no such file)|executable.*bash.*(not found|no such)", re.I)


async def connect(config: Config) -> Engine:
    address = find_engine(config.container.host, os.environ, Path(os.path.expanduser("~")), listens)
    engine = Engine(address)
    await engine.hello()
    return engine


class ContainerSandbox(ExecSandbox):
    traits = Traits(files="mounted", confined=True, pid_namespace=True)
    # The engine is on this machine, so a dead host shows at once as a closed connection. The lease need
    # only be long enough for a host that is suspended.
    grace = 5
    lease = 24 * 3600

    engine: Engine
    _facts: EngineFacts
    identity: Identity
    runtime: str
    unenforced: Sequence[str] = ()
    """Keys of `[limits]` whose defaults the engine dropped."""

    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        self.image = spec.config.sandbox.image
        """Empty until `sandbox.dockerfile` is built."""
        if not spec.config.sandbox.dockerfile:
            check_name(self.image)
        check_workspace(spec)
        settings = spec.config.container
        if settings.network and not spec.config.network.open:
            raise ConfigError("container.network needs network.open, since nothing filters that network")
        self._devices = find_devices(spec.config.sandbox.devices)
        self.has_own_files = spec.config.sandbox.as_built or settings.writable_root or settings.tmpfs
        if not (spec.config.sandbox.as_built or spec.config.container.tmpfs):
            self.traits = replace(self.traits, keeps_files=True)
        self._name: str | None = None
        self._volumes: Sequence[str] = ()
        self._engine_was_away = False
        self._files: HostFiles | None = None
        self._spares = Spares()
        self._needs_spares = False
        self._pool = StreamPool(self._open_for_program)
        self._counters = CgroupCounters(spec, self._show)
        self.egress = RelayedEgress(
            self, self._install_proxy_files, writes_hosts=not spec.config.sandbox.as_built
        )
        self._disk = ContainerDisk(self.processes, self._end_jobs)
        self.monitors = [self._counters, self.egress, self._disk, Explainer(self, self._guards)]

    @property
    def loss(self) -> str:
        if self._engine_was_away:
            return f"the container engine stopped, or is restarting; {self._what_remains()}"
        return super().loss

    def environment(self) -> Mapping[str, str]:
        network = self.egress.environment(folder=str(SHARED))
        return {**super().environment(), **self._variables_of_ours(), **network}

    def _variables_of_ours(self) -> Mapping[str, str]:
        # Docker, unlike Podman, gives an unknown id no name, and many programs look here before they ask.
        name = "bashward" if self.identity.uid else "root"
        programs = self._files.programs if self._files else []
        installs = install_variables(HOME, ":".join([super().environment()["PATH"], *programs]))
        for_git = self._files.git.environment() if self._files else git.ENVIRONMENT
        return {**for_git, **installs, "USER": name, "LOGNAME": name}

    def describe(self) -> list[str]:
        config, limits = self.spec.config, self.spec.config.limits
        amounts = [f"{format_size(limits.memory)} of memory"] if limits.memory else []
        amounts += [f"{limits.cpus:g} CPUs", f"{limits.processes} processes"]
        amounts += [f"{format_size(limits.disk)} of new files"] if limits.disk else []
        network = "an open" if config.network.open else "a restricted" if self.egress.proxied else "no"
        image = f" of the image {config.sandbox.image}" if config.sandbox.image else ""
        lines = [f"Commands run in a container{image}, with {network} network."]
        lines += self.egress.describe() if self.egress.enabled else []
        return [*lines, *self._describe_files(), f"Limits: {', '.join(amounts)}."]

    def _describe_files(self) -> list[str]:
        image = "The image's files are read-only; the workspace, /tmp and $HOME are writable."
        return [*(() if self.spec.config.container.writable_root else [image]), *self._describe_protection()]

    def _describe_protection(self) -> list[str]:
        return ContainerProtection.describe(self.spec.config.sandbox)

    async def start(self) -> None:
        first = self._files is None
        try:
            await super().start()
            # After a mere reconnection the container is the old one, whose mounts nobody has checked since.
            await self.before_call()
            if not self.alive:
                await super().start()
            await self.egress.start()
            if self.spec.config.container.tmpfs:  # the host cannot reach this home
                await self.execute(git.INCLUDE_IN_HOME, max_output=0, timeout=60)
            await self._start_entry_point()
        except BaseException as error:
            if first:
                with contextlib.suppress(SandboxError):
                    await self.close()
            elif isinstance(error, ConfigError):  # the settings held once, so it is the files that changed
                raise SandboxError(f"the container did not start: {error}") from error
            raise

    async def _install_proxy_files(self) -> None:
        assert self._files
        await self.egress.publish(self._files.shared, SHARED)

    async def close(self) -> None:
        try:
            await super().close()
        except SandboxError:
            # With its connections gone, the container kills its processes and removes itself.
            self._name = None
        finally:
            files, self._files = self._files, None
            await self._disk.close()
            if files:
                await files.protection.stop_watching()
                await files.git.close()
                await _on_host("remove the container's files", files.remove, cleaner)

    async def spawn(self, argv: Sequence[str], on_output: Callable[[bytes], None]) -> Process:
        process = await super().spawn(argv, on_output)
        self._disk.wake()
        return process

    async def keep_output(self, name: str, data: bytes | None) -> None:
        if not (files := self._files):
            raise SandboxError(self.loss)
        await _on_host("keep output", lambda: files.keep(name, data))

    async def before_call(self) -> None:
        if not (files := self._files):
            return
        await files.git.before_call()
        await files.protection.before_call()
        if cause := files.protection.breach:
            files.protection.breach = ""
            await self._replace_container(cause)
        if files.should_lend_again():
            await _on_host("lend root's files", files.chown_to_sandbox)
        await super().before_call()

    async def after_call(self, failed: bool, tail: str) -> None:
        if not (files := self._files):
            return
        await super().after_call(failed, tail)
        refused = "Permission denied" in tail or "Operation not permitted" in tail
        if refused and files.borrowed and await _on_host("lend root's files", files.chown_to_sandbox) > 0:
            self._tell("files that the host had added were not writable; they are now")
        await files.git.after_call(failed, tail)
        await files.protection.after_call(failed, tail)

    async def fork_into(self, other: Self) -> bool:
        """The fork's copy of a Dockerfile may have been edited, so nothing is built for it."""
        other.image = other.image or self.image
        return False

    async def _replace_container(self, cause: str) -> None:
        await self._discard(f"{cause}; {self._what_remains()}")

    def _guards(self, tail: str) -> Guards:
        files = self._files
        assert files
        return Guards(
            workspace=self.spec.workspace,
            protected=files.protection.paths,
            read_only=_READ_ONLY,
            offline="" if self.egress.proxied else NO_NETWORK,
            unprivileged=NO_PRIVILEGES,
            unshared=files.unshared,
        )

    def _tell(self, notice: str, **facts: str) -> None:
        self.spec.report(Incident("wall", notice, facts))

    def _what_remains(self) -> str:
        settings = self.spec.config.container
        if settings.tmpfs or settings.writable_root:
            return f"only files in the workspace{'' if settings.tmpfs else ', /tmp and $HOME'} are kept"
        return "files are kept"

    async def create(self, init: Sequence[str]) -> None:
        image = await self._find_engine_and_image()
        engine, facts = self.engine, self._facts
        await _on_host("prepare the container's files", lambda: self._make_host_files(facts))
        assert self._files
        await self._files.protection.stop_watching()
        try:
            await self._files.plan()
        except OSError as error:
            raise SandboxError(f"cannot prepare the container's files: {error}") from None
        mounts = await _on_host("prepare the container's files", self._files.prepare_mounts)
        self._files.protection.watch()
        try:
            await self._files.configure_git()
        except OSError as error:
            raise SandboxError(f"cannot write the container's git settings: {error}") from None
        if self.egress.proxied and not self.spec.config.sandbox.as_built:
            mounts += await accounts.passwd_mounts(engine, image, self.identity, self._files.path, mounts)
        request = await self._request(facts, mounts, init)
        # By its id, since a snapshot's name may be given to another image at any time.
        request["Image"] = image["Id"]
        request["HostConfig"] |= device_settings(self._devices, facts)
        if facts.podman:
            request["Env"] = [*request.get("Env", ()), *own_proxies(image)]
        self._name = f"bashward-{secrets.token_hex(8)}"
        self._volumes = volumes.uncovered(image, request["HostConfig"])
        if request["HostConfig"]["ReadonlyRootfs"]:
            request["HostConfig"]["Mounts"] += volumes.read_only_mounts(self._name, self._volumes)
        async with engine.turns:
            try:
                # The engine goes on regardless of a cancellation, and only what exists can be removed.
                await to_the_end(engine.request("POST", "/containers/create", request, name=self._name))
                self.runtime, self.unenforced = await trouble.check_grant(
                    engine, self._name, request["HostConfig"], self.spec.config, facts, self.unenforced
                )
                await engine.request("POST", f"/containers/{self._name}/start")
            except EngineError as error:
                raise self._refusal(error) from None
        self._engine_was_away = False
        self._needs_spares = sys.platform == "linux" and not is_gvisor(self.runtime)

    async def _find_engine_and_image(self) -> Any:
        config = self.spec.config
        self.engine = engine = await connect(config)
        if not self.image:
            start = Path.cwd() if self.spec.workspace == NO_WORKSPACE else self.spec.workspace
            dockerfile = builds.find_dockerfile(config.sandbox.dockerfile, start)
            self.image = await builds.build(engine, dockerfile, config.container)
        info, image = await asyncio.gather(
            engine.describe_itself("/info"), ensure_image(engine, self.image, config.container)
        )
        self._facts = EngineFacts.from_info(info, engine.is_podman)
        return image

    def _refusal(self, error: EngineError) -> SandboxError:
        if _NO_BASH.search(error.message):
            return SandboxError(
                f"the image {self.image} has no bash on its PATH: choose one with bash "
                "4.4 or newer, and coreutils"
            )
        return self._unshared(error.message) if trouble.is_about_a_source(error.message) else error

    async def _request(self, facts: EngineFacts, mounts: Sequence[Mount], init: Sequence[str]) -> Any:
        assert self._files
        labels = owner_labels(self._files.path)
        request = container_request(self.spec.config, facts, self.identity, mounts, init, labels)
        if names := self.egress.names:
            request["HostConfig"]["ExtraHosts"] += [f"{each.name}:{each.address}" for each in names]
            # The relay has no privileges, and listens on ports such as 443. Docker sets this by itself.
            request["HostConfig"]["Sysctls"] = {"net.ipv4.ip_unprivileged_port_start": "0"}
        return request

    def _make_host_files(self, facts: EngineFacts) -> None:
        if not self._files:
            owner = self.spec.workspace.stat()
            me = os.geteuid(), os.getegid()
            setting = self.spec.config.container.user
            self.identity = choose_identity(setting, facts, me, (owner.st_uid, owner.st_gid))
            self._files = HostFiles(self.spec, self.identity)

    async def _check_container(self) -> None:
        ours, status = await self._show(git.ENVIRONMENT["GIT_CONFIG_SYSTEM"], "/proc/self/status")
        if not ours:
            raise self._unshared()
        if not re.search(r"CapEff:\s+0+\b", status):
            raise SandboxError(f"{self.engine.name} left the container some capabilities")

    def _unshared(self, said: str = "") -> SandboxError:
        assert self._files
        temporary = self._files.path.parents[2]
        return trouble.unseen_files(self.engine, self.spec.config, self.spec.workspace, temporary, said)

    def _disk_meter(self, folders: Sequence[Path]) -> DiskMeter:
        return DiskMeter(folders, self.spec.kept)

    async def prepare(self) -> None:
        assert self._files
        await self._check_container()
        # A user that the settings chose may have no right to the workspace, which is another fault.
        checked = self.traits.files == "mounted" and not self.spec.config.container.user
        if checked and not await trouble.sees_workspace(self.spec.workspace, self._show):
            raise self._unshared()
        await self._counters.attach()
        if self.spec.config.limits.disk and not self._disk.limit:
            folders = [
                *self._files.protection.shares.writable,
                *self._files.scratch,
                *self._files.git.folders,
            ]
            self._disk.watch(self.spec, self._disk_meter(folders))

    async def open(self, argv: Sequence[str], receiver: Receiver) -> ExecStream:
        session = await self.engine.exec(self._name or "", argv, receiver)
        if self._needs_spares and self._files:
            self._needs_spares = False
            self._spares.fork_from(session, self._files.shared)
        return session

    async def _open_for_program(self, argv: Sequence[str], receiver: Receiver) -> ExecStream:
        return self._spares.take(receiver) or await self.open(argv, receiver)

    def _plumbing(self) -> set[int]:
        return super()._plumbing() | self._spares.pids

    def _disconnect(self) -> list[ExecProcess]:
        lost = super()._disconnect()
        self._spares.close()
        return lost

    async def why_gone(self) -> str | None:
        was_away, self._engine_was_away = self._engine_was_away, True  # unless it answers
        try:
            state = (await self.engine.request("GET", f"/containers/{self._name}/json"))["State"]
            self._engine_was_away = False
            if state.get("Paused"):
                return f"the container was paused from outside, so it is replaced; {self._what_remains()}"
            if state["Running"]:
                return None
        except EngineError as error:
            if error.status != 404:
                # Such as Podman's, while it removes the container. A refusal is an answer too.
                self._engine_was_away = was_away
                raise
            was_away = was_away or await trouble.has_forgotten(self.engine, self._name or "")
            self._engine_was_away = False
        cause = "the container was stopped from outside"
        if was_away:
            cause = "the container engine was restarted, which ended the container"
        elif is_gvisor(self.runtime):
            cause = "the container ended, as it does under gVisor when it runs out of memory"
        return f"{cause}; {self._what_remains()}"

    async def destroy(self) -> None:
        await self.egress.close()
        if self._name:
            await remove_container(self.engine, self._name)
            if self._volumes:
                await volumes.remove_unused(self.engine, self._name)
            self._name = None


async def _on_host(purpose: str, work: Callable[[], _T], worker: Worker = file_worker) -> _T:
    try:
        return await worker.run(work)
    except OSError as error:
        raise SandboxError(f"cannot {purpose}: {error}") from None
