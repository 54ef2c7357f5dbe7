"""The host's end of the `job` command. broker.bash and client.bash are the other.

Anything in the sandbox can write here, so all that is held is bounded, and nothing is trusted.
"""

import asyncio
import contextlib
import os
import re
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import unquote_to_bytes

from bashward.errors import SandboxError
from bashward.sandbox import Process, Sandbox
from bashward.sandbox.scripts import load_script
from bashward.shell import script
from bashward.shell.shell import Shell

_START_SECONDS = 15
_END_SECONDS = 1
_KEEP_ALIVE_SECONDS = 5
_MAX_LINE = 4096
_MAX_REQUEST = 4 << 20
_MAX_CLIENTS = 128
_MAX_UNTAKEN = 1024
_MAX_BACKLOG = 64 << 20
_LINE = re.compile(rb"(\d{1,10})(\.\d{1,10}) (word|more|ask|got|next) (.*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Request:
    words: list[str]
    tag: int
    """The tag of the call or job that the request claims to come from."""
    state_file: str
    """For `start`: where the shell has saved its state."""


@dataclass(frozen=True, slots=True)
class Reply:
    output: str = ""
    status: int | None = None
    """None if more follows."""
    error: str = ""
    on_receipt: Callable[[], None] | None = None


Handler = Callable[[Request], AsyncIterator[Reply]]


@dataclass(slots=True)
class _Client:
    """One run of `job`. It asks for each reply in turn, so no output is lost to a client that was killed."""

    name: str
    words: list[bytearray] = field(default_factory=list)
    size: int = 0
    tag: int = 0
    step: int = 0
    replies: AsyncIterator[Reply] | None = None
    pending: asyncio.Future[Reply] | None = None
    timer: asyncio.TimerHandle | None = None
    """Set while the client waits for a reply."""
    replied_at: float = 0.0
    on_receipt: Callable[[], None] | None = None


class Channel:
    def __init__(self, sandbox: Sandbox, shell: Shell, handler: Handler) -> None:
        self._sandbox = sandbox
        self._shell = shell
        self._handler = handler
        self._broker: Process | None = None
        self._ended: asyncio.Future[Any] | None = None
        self._pid = 0
        self._unread = b""
        self._untaken: dict[bytes, int] = {}
        """The size of each file that was sent, by its receipt."""
        self._clients: dict[int, _Client] = {}
        """By process id, oldest first."""
        self._tasks: set[asyncio.Future[Any]] = set()

    @property
    def _folder(self) -> str:
        return f"{self._sandbox.scratch}/.bashward-jobs"

    async def open(self) -> None:
        """Start the broker, unless it runs. Raises SandboxError."""
        if self._ended and not self._ended.done():
            return
        await self.close()
        greeting: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

        def on_output(data: bytes) -> None:
            *lines, rest = (self._unread + data).split(b"\n")
            self._unread = rest[:_MAX_LINE]
            for line in lines:
                if greeting.done():
                    self._receive(line)
                else:
                    greeting.set_result(line)

        # -p skips the image's BASH_ENV, which may print ahead of the greeting.
        broker = self._broker = await self._sandbox.spawn(script.ARGV, on_output)
        self._ended = asyncio.create_task(broker.wait())
        client = load_script("jobs/client.bash")
        broker.write(
            script.helper("jobs/broker.bash", folder=self._folder, tag=self._shell.tags[0], client=client)
        )
        await asyncio.wait([greeting, self._ended], timeout=_START_SECONDS, return_when="FIRST_COMPLETED")
        said = greeting.result() if greeting.done() else b""
        if not (ready := re.fullmatch(rb"ready (\d+)", said)):
            await self.close()
            raise SandboxError(said.decode(errors="replace")[:200] or "its helper did not start")
        self._pid = int(ready[1])
        self._shell.spared.add(self._pid)

    async def check_broker(self) -> None:
        """After a call that names `job` but sent no request: end the broker if its files were deleted."""
        if self._broker and all(client.tag != self._shell.tag for client in self._clients.values()):
            argv = ["bash", "-pc", "[[ -s $0/client && -p $0/requests && -p $0/idle ]]", self._folder]
            with contextlib.suppress(SandboxError):
                if (await self._sandbox.execute(argv, max_output=400, timeout=_START_SECONDS))[0] == 1:
                    await self.hang_up()

    def has_listener(self, tag: int) -> bool:
        """Whether a `job` of the call with this tag still asks for replies. One that was killed stops."""
        lately = time.monotonic() - _KEEP_ALIVE_SECONDS
        clients = (client for client in self._clients.values() if client.tag == tag)
        return any(client.timer or client.replied_at > lately for client in clients)

    def abandon(self, tag: int) -> None:
        """The call with this tag was stopped, and its uses of `job` with it."""
        for pid in [pid for pid, client in self._clients.items() if client.tag == tag]:
            self._drop(self._clients[pid])

    async def hang_up(self) -> None:
        """End the broker, and wait a little for it to go."""
        if self._broker and self._ended:
            self._broker.close_input()
            await asyncio.wait([self._ended], timeout=_END_SECONDS)
            await self.close()

    async def close(self) -> None:
        for client in self._clients.values():
            self._drop(client)
        self._clients.clear()
        self._untaken.clear()
        self._shell.spared.discard(self._pid)
        broker, ended = self._broker, self._ended
        self._broker, self._ended, self._pid, self._unread = None, None, 0, b""
        if broker and ended:
            broker.release()
            ended.cancel()
            await asyncio.wait([ended, *self._tasks])

    def _receive(self, line: bytes) -> None:
        if not (parts := _LINE.fullmatch(line)):
            self._untaken.pop(line, None)
            return
        pid, name, kind, text = int(parts[1]), (parts[1] + parts[2]).decode(), parts[3], parts[4]
        client = self._clients.get(pid)
        if client is None or client.name != name:
            if kind not in (b"word", b"ask"):
                return
            client = self._admit(pid, name)
        if kind == b"got":
            if on_receipt := client.on_receipt:
                client.on_receipt = None
                on_receipt()
        elif client.replies:
            if kind == b"next":
                self._serve(pid, client)
        elif kind == b"ask":
            client.tag = int(text) if text.isdigit() else 0
            client.replies = self._replies(client)
            self._serve(pid, client)
        elif kind != b"next" and sum(each.size for each in self._clients.values()) <= _MAX_REQUEST:
            if kind == b"word" or not client.words:
                client.words.append(bytearray())
            client.words[-1] += text
            client.size += len(line)
        else:
            client.words, client.size = [], _MAX_REQUEST + 1

    def _admit(self, pid: int, name: str) -> _Client:
        if earlier := self._clients.pop(pid, None):
            self._drop(earlier)
        if len(self._clients) >= _MAX_CLIENTS:
            # Half are dropped at once, since removing their files takes a fork. Waiting clients go last.
            oldest = sorted(self._clients, key=lambda pid: bool(self._clients[pid].timer))
            del oldest[_MAX_CLIENTS // 2 :]
            for old in oldest:
                self._drop(self._clients.pop(old))
            self._put("-", " ".join(f"{old} {old}.*" for old in oldest))
        client = self._clients[pid] = _Client(name)
        return client

    async def _replies(self, client: _Client) -> AsyncIterator[Reply]:
        words = [unquote_to_bytes(bytes(word)).decode(errors="surrogateescape") for word in client.words]
        too_long, client.words, client.size = client.size > _MAX_REQUEST, [], 0
        if too_long:
            yield Reply(status=2, error="job: the arguments are too long; the limit is 4 MB\n")
            return
        async for reply in self._handler(Request(words, client.tag, f"{self._folder}/{client.name}")):
            if reply.status and words[:1] == ["start"]:
                self._put(client.name, "")  # A job that starts removes the file itself.
            yield reply

    def _serve(self, pid: int, client: _Client) -> None:
        if client.timer:
            return
        loop = asyncio.get_running_loop()
        client.timer = loop.call_later(_KEEP_ALIVE_SECONDS, self._reply, pid, client)
        if client.pending is None:
            assert client.replies is not None
            client.pending = asyncio.ensure_future(anext(client.replies, Reply(status=125)))
            self._tasks.add(client.pending)
            client.pending.add_done_callback(self._tasks.discard)
            client.pending.add_done_callback(lambda _: self._reply(pid, client))
        elif client.pending.done():
            self._reply(pid, client)

    def _reply(self, pid: int, client: _Client) -> None:
        if client.timer is None:
            return
        client.timer.cancel()
        client.timer, client.replied_at, reply = None, time.monotonic(), Reply()
        if (pending := client.pending) and pending.done():
            client.pending = None
            try:
                reply = pending.result()
            except (Exception, asyncio.CancelledError) as error:
                reply = Reply(status=125, error=f"job: failed on the host: {type(error).__name__}\n")
        client.on_receipt, token = reply.on_receipt, f"{client.name}.{client.step}"
        client.step += 1
        fields = token, "" if reply.status is None else str(reply.status), reply.error, reply.output, token
        self._put(str(pid), "".join(each.replace("\0", "") + "\0" for each in fields))

    def _put(self, name: str, content: str) -> None:
        # Unread files wait in our memory, so their size is bounded. The receipt follows the file's text, so
        # nobody in the sandbox can send it back without having read that text.
        if self._broker and len(self._untaken) < _MAX_UNTAKEN and sum(self._untaken.values()) < _MAX_BACKLOG:
            text, receipt = script.escape(content), os.urandom(8).hex().encode()
            self._untaken[receipt] = len(text)
            self._broker.write(b"%b %d\n%b%b\n" % (name.encode(), len(text), text, receipt))

    def _drop(self, client: _Client) -> None:
        if client.timer:
            client.timer.cancel()
        if client.pending and not client.pending.cancel():
            with contextlib.suppress(asyncio.CancelledError):
                client.pending.exception()
        client.timer = client.pending = client.replies = None
