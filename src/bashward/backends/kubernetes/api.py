"""The API server, as plain JSON. All the tools on one event loop share one client.

The client library only reads the kubeconfig. Its models cost milliseconds for each pod, and its connections
treat proxies otherwise than kubectl does.
"""

import asyncio
import contextlib
import json
import os
import random
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from bashward.backends.kubernetes.connection import Connections
from bashward.backends.kubernetes.credentials import Credentials, kubeconfig_files
from bashward.config.kubernetes import KubernetesConfig
from bashward.errors import SandboxError
from bashward.host.child import make_room_for_descriptors

if TYPE_CHECKING:
    from aiohttp import ClientResponse, ClientWebSocketResponse

Json = dict[str, Any]
PODS = "/api/v1/namespaces/{}/pods"
POLICIES = "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies"

_ANSWER_SECONDS = 30
_CONNECT_SECONDS = 10
_AT_ONCE = 32
_ATTEMPTS = 6
_BUSY = (429, 502, 503, 504)
_NO_ACCOUNT_YET = 'serviceaccount "default" not found'
_GRANT = "deploy/kubernetes.yaml in bashward's source grants what is needed"


class ApiError(SandboxError):
    """The server said no."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(status, message)  # as pickle needs them
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])


class _Client:
    """One pool of connections, kept for as long as anyone holds it."""

    _shared: ClassVar[dict[object, "_Client"]] = {}
    pool: Connections

    def __init__(self, settings: KubernetesConfig) -> None:
        self.credentials = Credentials(settings)
        self.turns = asyncio.Semaphore(_AT_ONCE)
        self.locks: dict[object, asyncio.Lock] = {}
        self._holders = 0
        self._pools: list[Connections] = []
        """Older ones still carry the shells that they opened."""
        self._opening = asyncio.Lock()

    @classmethod
    @contextlib.asynccontextmanager
    async def held(cls, settings: KubernetesConfig) -> AsyncIterator["_Client"]:
        key = asyncio.get_running_loop(), kubeconfig_files(settings), settings.context
        self = cls._shared.setdefault(key, cls(settings))
        self._holders += 1
        try:
            async with self._opening:
                if not hasattr(self, "pool"):
                    await self.credentials.load()
                    self._open()
            yield self
        finally:
            self._holders -= 1
            if not self._holders:
                del cls._shared[key]
                for pool in self._pools:
                    await pool.session.close()

    async def headers(self, *, refused: bool) -> Any:
        """For the next request. Take `pool` after this, since a renewed certificate needs a new one."""
        from multidict import CIMultiDict

        headers = await self.credentials.headers(refused=refused)
        if self.credentials.configuration.cert_file != self.pool.certificate:
            self._open()
        return CIMultiDict(headers)

    def _open(self) -> None:
        self.pool = Connections(self.credentials.configuration)
        self._pools.append(self.pool)


class Api:
    """One namespace of one cluster. Every failure is a SandboxError."""

    def __init__(self, client: _Client, namespace: str) -> None:
        self._client = client
        self.server = str(client.credentials.configuration.host)
        self.namespace = namespace or client.credentials.namespace
        self.secret_files = client.credentials.secret_files

    @classmethod
    @contextlib.asynccontextmanager
    async def connected(cls, settings: KubernetesConfig) -> AsyncIterator["Api"]:
        async with _Client.held(settings) as client:
            yield cls(client, settings.namespace)

    def lock(self, subject: object) -> asyncio.Lock:
        """For work that one tool does on behalf of all that share the client."""
        return self._client.locks.setdefault(subject, asyncio.Lock())

    async def create(self, kind: str, manifest: Json) -> Json:
        try:
            return await self._call("POST", kind, "", {"fieldValidation": "Strict"}, manifest)
        except ApiError as error:
            # Names are random, so one that is taken is ours, from an attempt whose answer was lost.
            if (
                error.status == 409
                and kind == PODS
                and (made := await self.get(manifest["metadata"]["name"]))
            ):
                return made
            raise

    async def rehearse(self, kind: str, manifest: Json) -> Json:
        """What the cluster would make of `manifest`. Nothing is stored."""
        return await self._call("POST", kind, "", {"fieldValidation": "Strict", "dryRun": "All"}, manifest)

    async def get(self, pod: str) -> Json | None:
        with _unless_absent():
            return await self._call("GET", PODS, f"/{pod}", {})
        return None

    async def delete(self, kind: str, name: str) -> bool:
        """Whether it was there."""
        with _unless_absent():
            await self._call("DELETE", kind, f"/{name}", {})
            return True
        return False

    async def each(self, kind: str, labels: str) -> AsyncIterator[Json]:
        query = {"labelSelector": labels, "limit": "250"}
        while True:
            page = await self._call("GET", kind, "", query)
            for item in page.get("items") or ():
                yield item
            if not (more := page.get("metadata", {}).get("continue")):
                return
            query["continue"] = more

    async def next_state(self, pod: Json, seconds: float) -> Json | None:
        """The pod after its next change, or after `seconds`. None if it is gone."""
        name, version = pod["metadata"]["name"], pod["metadata"]["resourceVersion"]
        query = {"watch": "true", "fieldSelector": f"metadata.name={name}", "resourceVersion": version}
        line = b""
        with self._reaching(), contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds), await self._send("GET", PODS, "", query) as response:
                line = await response.content.readline()
        with contextlib.suppress(ValueError):
            if (event := json.loads(line))["type"] == "MODIFIED":
                changed: Json = event["object"]
                return changed
        await asyncio.sleep(0.1)  # in case a proxy ends every watch at once
        return await self.get(name)

    async def exec(self, pod: str, container: str, argv: Sequence[str]) -> "ClientWebSocketResponse":
        from aiohttp import ClientWSTimeout, WSServerHandshakeError

        path = f"/{pod}/exec"
        query = [("container", container), *((name, "true") for name in ("stdin", "stdout", "stderr"))]
        status = 0
        with self._reaching():
            for attempt in range(_ATTEMPTS):
                headers = await self._client.headers(refused=status == 401)
                pool = self._client.pool
                try:
                    async with self._client.turns, asyncio.timeout(_ANSWER_SECONDS):
                        socket: ClientWebSocketResponse = await pool.session.ws_connect(
                            self._url(PODS, path),
                            params=[*query, *(("command", word) for word in argv)],
                            headers=headers,
                            protocols=["v4.channel.k8s.io"],
                            timeout=ClientWSTimeout(ws_close=1),
                            **pool.options,
                        )
                        return socket
                except WSServerHandshakeError as error:
                    status = error.status
                if not await _may_retry(status, attempt):
                    break
        if status == 403:
            raise ApiError(status, f"no permission for pods/exec in the namespace {self.namespace}; {_GRANT}")
        raise self._refusal(status, f"cannot exec in the pod {pod} (HTTP {status})")

    async def _call(self, method: str, kind: str, path: str, query: Json, body: Json | None = None) -> Json:
        with self._reaching():
            async with self._client.turns, await self._send(method, kind, path, query, body) as response:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    answer: Json = await response.json()
                return answer

    async def _send(
        self, method: str, kind: str, path: str, query: Json, body: Json | None = None
    ) -> "ClientResponse":
        from aiohttp import ClientOSError, ClientTimeout, ServerDisconnectedError

        attempt = status = 0
        while True:
            headers = await self._client.headers(refused=status == 401)
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    response = await self._client.pool.session.request(
                        method,
                        self._url(kind, path),
                        params=query,
                        headers=headers,
                        json=body,
                        timeout=ClientTimeout(sock_connect=_CONNECT_SECONDS),
                        **self._client.pool.options,
                    )
                    if response.ok:
                        return response
                    status, words = response.status, _message(await response.read())
            except (ServerDisconnectedError, ClientOSError):
                # A pooled connection may have died while it was idle.
                if attempt:
                    raise
            else:
                # Pods that start together race to update their namespace's quota, and a new namespace gets
                # its service account a moment later.
                passing = (status == 409 and "resourcequota" in words) or _NO_ACCOUNT_YET in words
                if not await _may_retry(429 if passing else status, attempt):
                    raise self._refusal(status, words or f"HTTP {status}")
            attempt += 1

    def _url(self, kind: str, path: str) -> str:
        return self.server + kind.format(self.namespace) + path

    def _refusal(self, status: int, words: str) -> ApiError:
        if status == 401:
            return ApiError(
                status, f"the cluster at {self.server} does not accept our credentials; log in again"
            )
        if status == 403 and " cannot " in words:
            return ApiError(status, f"no permission: {words}; {_GRANT}")
        return ApiError(status, f"the cluster refused: {words}")

    @contextlib.contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            # The usual limit of 1,024 open files would stop a process at some 500 shells.
            with open(os.devnull, "rb") as lowest_free:
                make_room_for_descriptors(lowest_free.fileno())
            yield
        except self._client.pool.failures as error:
            reason = str(error) or "it did not answer in time"
            raise SandboxError(f"cannot reach the cluster at {self.server}: {reason}") from None


async def _may_retry(status: int, attempt: int) -> bool:
    if status in _BUSY and attempt + 1 < _ATTEMPTS:
        await asyncio.sleep(random.uniform(0.1, 0.3) * 2**attempt)
        return True
    return status == 401 and attempt == 0


def _message(body: bytes) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return " ".join(str(json.loads(body)["message"]).split())[:1500]
    return ""


@contextlib.contextmanager
def _unless_absent() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise
