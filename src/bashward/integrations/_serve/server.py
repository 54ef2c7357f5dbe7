"""Sorting a client's lines among its sessions. Approvals and interrupts overtake waiting requests."""

import asyncio
import functools
import os
import signal
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from bashward.config import Config
from bashward.errors import BashwardError
from bashward.integrations._lines import BadLine
from bashward.integrations._serve import protocol
from bashward.integrations._serve.client import Client, Outbox, Request, read_requests
from bashward.integrations._serve.protocol import Json, Options
from bashward.integrations._serve.served import Place, ServedSession
from bashward.tool.async_tool import AsyncBashTool

MOST_SESSIONS = 2000  # open at one time
_FORK = "fork/"
"""No stored session can have such a name, so a request for a lost fork never reaches the workspace."""

Settings = Callable[[Path | None], Config]
"""Gives the config for a workspace."""


async def serve(
    workspace: Path | None, settings: Settings, session: str | None, source: BinaryIO, sink: int
) -> int:
    """Until `source` ends and all of it is answered, or a signal comes. Returns the exit status."""
    loop = asyncio.get_running_loop()
    stopped: asyncio.Future[int | OSError] = loop.create_future()

    def stop(cause: int | OSError) -> None:
        if not stopped.done():
            stopped.set_result(cause)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            loop.add_signal_handler(number, stop, 128 + number)
    server = _Server(Client(Outbox(sink, stop)), workspace, settings, session)
    serving = asyncio.create_task(server.run(source))
    serving.add_done_callback(lambda _: stop(0))
    try:
        if isinstance(cause := await stopped, OSError):
            raise cause
        if serving.done():
            serving.result()
        return cause
    finally:
        serving.cancel()
        await asyncio.wait([serving])
        await server.close()


class _Server:
    def __init__(
        self, client: Client, workspace: Path | None, settings: Settings, session: str | None
    ) -> None:
        self._client = client
        self._settings = settings
        config = settings(workspace)
        self._place = Place(workspace, lambda: config)
        self._options = Options()
        """From an `initialize` that named no session."""
        self._sessions: dict[str | None, ServedSession] = {}
        self._default = self._add(session)

    async def run(self, source: BinaryIO) -> None:
        await self._default.tool()
        await read_requests(source, self._take)
        self._client.end_input()
        for session in list(self._sessions.values()):
            await session.finish()
        await self._client.outbox.drain(0)

    async def close(self) -> None:
        await asyncio.gather(*(session.stop() for session in self._sessions.values()))

    async def _take(self, message: object, size: int) -> None:
        request, session = Request(message, size, self._options), self._default
        try:
            if isinstance(message, dict):
                session = self._session_named(message.get("session"))
                self._route(request, message, session)
            else:
                session.submit(request)
        except (BadLine, BashwardError) as fault:
            request.fault = str(fault)
            session.submit(request)
        await self._client.wait_for_room()

    def _route(self, request: Request, message: Json, session: ServedSession) -> None:
        kind = protocol.kind_of(message)
        if kind == "approval":
            self._client.take_approval(message)
            return
        fields = protocol.fields_of(message) if kind else {}
        if kind == "interrupt":
            session.interrupt(fields.get("tool_use_id"))
            return
        if kind == "initialize":
            self._initialize(session, fields, for_all=request.session is None)
        request.options = session.options or self._options
        # A person needs these to decide. Clients that name no session expect every answer in order.
        is_to_decide = request.session is not None and kind in protocol.READ_ONLY and session.is_asking
        session.submit(request, at_once=fields.get("at_once", is_to_decide))

    def _initialize(self, session: ServedSession, fields: Json, *, for_all: bool) -> None:
        """Takes effect as the line is read, so that the options hold for exactly the later requests."""
        options = protocol.options_of(fields)
        if "workspace" in fields:
            folder = Path(fields["workspace"])
            session.move_to(Place(folder, functools.partial(self._settings, folder)))
        if for_all:
            self._options, session.options = options, None
        else:
            session.options = options

    def _session_named(self, name: object) -> ServedSession:
        if name is None:
            return self._default
        if not isinstance(name, str):
            raise BadLine("session must be a string")
        if name not in self._sessions and name.startswith(_FORK):
            raise BadLine("there is no such fork; one lasts until it is closed or its server ends")
        if (session := self._sessions.get(name)) and session.is_open:
            return session
        self._make_room()
        return self._sessions.get(name) or self._add(name)

    def _make_room(self) -> None:
        """A closed session with settings of its own is remembered, but does not count."""
        if len(self._sessions) < MOST_SESSIONS:
            return
        self._sessions = {
            name: each
            for name, each in self._sessions.items()
            if each is self._default or each.is_open or each.has_own_settings
        }
        if sum(each.is_open for each in self._sessions.values()) >= MOST_SESSIONS:
            raise BadLine(f"one server holds {MOST_SESSIONS} sessions at most; close one")

    def _add(self, name: str | None, tool: AsyncBashTool | None = None) -> ServedSession:
        session = self._sessions[name] = ServedSession(self._client, name, self._place, self._add_fork, tool)
        return session

    def _add_fork(self, tool: AsyncBashTool, options: Options) -> str:
        self._make_room()
        self._add(name := f"{_FORK}{os.urandom(8).hex()}", tool).options = options
        return name
