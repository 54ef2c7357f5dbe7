"""One tool's pod, from its making to its end."""

import asyncio
import contextlib
import dataclasses
import tempfile
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from bashward.backends.kubernetes import admission, manifests, pods
from bashward.backends.kubernetes.api import PODS, POLICIES, Api, Json
from bashward.backends.kubernetes.cleanup import ownership
from bashward.backends.kubernetes.credentials import kubeconfig_files, require_client
from bashward.backends.kubernetes.manifests import KEEPER, SHELL, WORKSPACE
from bashward.backends.kubernetes.network import require_isolation
from bashward.backends.kubernetes.streams import WebSocketStream, run_once
from bashward.config import Config, changed_keys, format_size
from bashward.errors import BashwardWarning, ConfigError, SandboxError
from bashward.guards.copy_rules import HIDDEN, PRIVATE
from bashward.guards.explain import NO_NETWORK, NO_PRIVILEGES, Explainer, Guards
from bashward.guards.git import settings as git
from bashward.guards.mounts.home import install_variables
from bashward.guards.mounts.plan import check_workspace
from bashward.guards.network.relayed import RelayedEgress
from bashward.guards.upload import upload
from bashward.host.folder import SHARED
from bashward.host.threads import on_thread
from bashward.sandbox.exec import OUTPUT, ExecSandbox, ExecStream, Receiver
from bashward.sandbox.exec.counters import CgroupCounters
from bashward.sandbox.protocol import SandboxSpec

_FILES_LOST = (
    "all files written in it are lost, and the next command gets a fresh copy of the host's workspace"
)
_FAREWELL_SECONDS = 10
_KEEP = 'head -c "$2" >"$1.part" && [[ $(stat -c %s "$1.part") == "$2" ]] && mv -f "$1.part" "$1" && exit'
_KEEP += '; rm -f "$1.part"; exit 1'


def create(spec: SandboxSpec) -> "KubernetesSandbox":
    check_settings(spec.config)
    check_workspace(spec)
    require_client()
    # With the cluster's credentials, a command could make itself an unrestricted pod.
    private = (*spec.private, *kubeconfig_files(spec.config.kubernetes))
    return KubernetesSandbox(dataclasses.replace(spec, private=private))


def check_settings(config: Config) -> None:
    if not config.sandbox.image.strip():
        raise ConfigError(
            "sandbox.image: the kubernetes back end needs an image, with bash and coreutils in it"
        )
    if config.sandbox.entry_point is True:
        raise ConfigError(
            "sandbox.entry_point: a cluster does not tell an image's entry point, so give its words, "
            'such as ["/docker-entrypoint.sh", "nginx"]'
        )
    settings, limits = config.kubernetes, config.limits
    for key, asked, most in [
        ("cpu_request", settings.cpu_request, limits.cpus),
        ("memory_request", settings.memory_request, limits.memory),
    ]:
        if key in changed_keys(settings) and 0 < most < asked:
            raise ConfigError(f"kubernetes.{key}: should be no more than its limit under [limits]")
    manifests.shell_pod(config, "bashward", ["bash"], {})


class KubernetesSandbox(ExecSandbox):
    _api: Api
    _pod: Json

    def __init__(self, spec: SandboxSpec) -> None:
        super().__init__(spec)
        self._name: str | None = None
        """Set from before the pod is asked for until it is deleted."""
        self._held = contextlib.AsyncExitStack()
        self._streams: set[WebSocketStream] = set()
        self._crashes: set[str] = set()
        self._crash: str | None = None
        self._counters = CgroupCounters(spec, self._memory_counters)
        self.egress = RelayedEgress(self, self._install_proxy_files)
        self.monitors = [self._counters, self.egress, Explainer(self, self._guards)]

    @property
    def workspace(self) -> str:
        return super().workspace if self.traits.files == "own" else WORKSPACE

    @property
    def _cut_off(self) -> bool:
        return self.spec.config.sandbox.network_enforced and not self.spec.config.network.open

    @property
    def loss(self) -> str:
        return self._crash or super().loss

    @property
    def place(self) -> str:
        """After `start`: where the pod runs, in words."""
        return f"in the namespace {self._api.namespace} at {self._api.server}"

    def describe(self) -> list[str]:
        config, limits = self.spec.config, self.spec.config.limits
        lines = [
            f"Commands run in a pod of the image {config.sandbox.image}, not as root. {WORKSPACE} is a "
            "copy of the user's folder. It, /tmp and the home directory are writable."
        ]
        if config.sandbox.as_built:
            lines = [f"Commands run in a pod of the image {config.sandbox.image}, whose files are writable."]
            lines += [f"{WORKSPACE} is a copy of the user's folder."] if self.traits.files != "own" else []
        if self.egress.enabled:
            lines += self.egress.describe()
        elif self._cut_off:
            lines.append("There is no network beyond localhost.")
        memory = f" and {format_size(limits.memory)} of memory" if limits.memory else ""
        lines.append(f"All processes share {limits.cpus:g} CPUs{memory}.")
        if limits.disk:
            lines.append(
                f"If files pass {format_size(limits.disk)} in all, the pod is ended and they are lost."
            )
        return lines

    def environment(self) -> Mapping[str, str]:
        variables = {**super().environment(), **self.egress.environment(folder=str(SHARED))}
        if self.spec.config.sandbox.as_built:
            return variables
        variables |= install_variables(variables["HOME"], variables["PATH"])
        # The image knows no user with our id, and programs that ask for a name try these first.
        return {"USER": "bashward", "LOGNAME": "bashward", **git.ENVIRONMENT, **variables}

    async def start(self) -> None:
        await super().start()
        await self._counters.attach()
        await self.egress.start()
        await self._start_entry_point()

    async def _install_proxy_files(self) -> None:
        with tempfile.TemporaryDirectory(prefix="bashward-proxy-") as folder:
            await self.egress.publish(Path(folder), SHARED)
            await upload(self, Path(folder), str(SHARED))

    async def keep_output(self, name: str, data: bytes | None) -> None:
        await self._connection()
        path = f"{OUTPUT}/{name}"
        argv = (
            ["rm", "-f", path] if data is None else ["bash", "-pc", _KEEP, "bashward", path, str(len(data))]
        )
        try:
            await run_once(self._api, self._pod["metadata"]["name"], KEEPER, argv, data or b"")
        except SandboxError as error:
            raise SandboxError(f"cannot keep output in {OUTPUT}: {error}") from None

    def _guards(self, tail: str) -> Guards:
        guards = Guards(
            workspace=Path(self.workspace),
            read_only=f"only {WORKSPACE}, /tmp and $HOME are writable",
            offline=NO_NETWORK if self._cut_off and not self.egress.proxied else "",
            unprivileged=NO_PRIVILEGES,
        )
        if self.spec.config.sandbox.as_built:
            guards = dataclasses.replace(guards, read_only="", unprivileged="")
        return guards

    async def _memory_counters(self, *paths: str) -> list[str]:
        # A fork that is refused here met the node's limit, and not the one in our settings.
        return await self._show(*(path for path in paths if "memory" in path))

    async def create(self, init: Sequence[str]) -> None:
        config = self.spec.config
        self._api = await self._held.enter_async_context(Api.connected(config.kubernetes))
        private = dict.fromkeys((*self.spec.private, *self._api.secret_files))
        self.spec = dataclasses.replace(self.spec, private=tuple(private))
        self._name, self._crash = pods.new_name(), None
        copied = self.traits.files == "copied"
        manifest = manifests.shell_pod(config, self._name, init, ownership(config), workspace=copied)
        manifest = await admission.fit_to_cluster(self._api, manifest)
        pod = await self._api.create(PODS, manifest)
        admission.check_limits(config, manifest, pod)
        # The policy needs the pod's id, to go when the pod does. No command runs until it is in place.
        if not config.network.open:
            await self._api.create(POLICIES, manifests.policy(self._name, pod))
        self._pod = await pods.wait_until_running(self._api, pod, config)

    async def prepare(self) -> None:
        if self._cut_off:
            await require_isolation(self._api, self._pod, self.spec.config)
        _warn("limits.processes is not enforced in a pod; only the node's podPidsLimit applies")
        if not self.spec.config.sandbox.as_built:
            await self._configure_git()
        if self.traits.files == "own":
            return
        left_out = await upload(self, self.spec.workspace, WORKSPACE)
        if missed := [f"{name!r}: {why}" for name, why in left_out.items() if why not in (HIDDEN, PRIVATE)]:
            more = f", and {len(missed) - 3} more" if len(missed) > 3 else ""
            _warn(f"not copied into the pod: {'; '.join(missed[:3])}{more}")

    async def _configure_git(self) -> None:
        with tempfile.TemporaryDirectory(prefix="bashward-git-") as folder:
            settings = git.GitSettings(Path(folder), self.spec.workspace)
            await on_thread("git", lambda: settings.carry_over([self.spec.workspace]))
            await upload(self, Path(folder), str(SHARED))

    async def open(self, argv: Sequence[str], receiver: Receiver) -> ExecStream:
        link = WebSocketStream(await self._api.exec(self._pod["metadata"]["name"], SHELL, argv), receiver)
        self._streams.add(link)
        link.done.add_done_callback(lambda _: self._streams.discard(link))
        return link

    def _on_break(self) -> None:
        if self.alive:
            self._crash = None
        super()._on_break()

    async def why_gone(self) -> str | None:
        pod = await self._api.get(self._pod["metadata"]["name"])
        lost = "all files written in it are lost" if self.traits.files == "own" else _FILES_LOST
        if end := pods.ending(pod) if pod else "the pod was deleted":
            self._crash = None
            return f"{end}; {lost}"
        if pod and (crash := pods.crash(pod)) and crash[0] not in self._crashes:
            self._crashes.add(crash[0])
            if self.spec.config.sandbox.as_built:  # a restarted container has the image's files again
                return f"the pod's container was killed ({crash[1]}); {lost}"
            self._crash = f"the pod's container was killed ({crash[1]}); its files are kept"
        return None

    async def destroy(self) -> None:
        name, self._name = self._name, None
        try:
            await self.egress.close()
            for link in self._streams:
                link.close()
            if name:
                # If this fails the pod ends by itself, now that nobody is connected.
                with contextlib.suppress(SandboxError, TimeoutError):
                    await asyncio.wait_for(self._api.delete(PODS, name), _FAREWELL_SECONDS)
            if self._streams:
                await asyncio.wait([link.done for link in self._streams])
        finally:
            await self._held.aclose()


def _warn(message: str) -> None:
    warnings.warn(message, BashwardWarning, stacklevel=1)
