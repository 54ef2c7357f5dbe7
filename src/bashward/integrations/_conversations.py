"""A shell for each conversation that a framework sends to one tool."""

import asyncio
import hashlib
from typing import Any, TypeVar

from bashward.session.call import Call
from bashward.session.extension import Extension
from bashward.session.session import Session
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import BashToolBase, runner_of, sibling_session
from bashward.tool.sync_tool import BashTool

_Bash = TypeVar("_Bash", BashTool, AsyncBashTool)

MOST_OPEN = 200
_OWNER = "conversation"
_MOST_NAME = 100
_REPLACED = (
    "the shell was closed while this conversation was idle: its directory, variables and jobs are gone, "
    "and so are its home and /tmp"
)


def tool_for(bash: _Bash, conversation: object) -> Any:
    """`bash` itself for the first conversation, and a tool like it for each other. Awaitable if `bash` is."""
    runner = runner_of(bash)
    key = hashlib.sha256(str(conversation).encode(errors="surrogatepass")).hexdigest()[:24]
    return runner.perform(lambda call: runner.session.use(_Conversations).tool_for(bash, key, call))


class _Conversations(Extension):
    """The later conversations' tools. They close with the first tool, and are named sessions if it is."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._tools: dict[str, BashToolBase[Any]] = {}
        """The least recently used first."""
        self._lost: set[str] = set()
        self._turn = asyncio.Lock()

    async def tool_for(self, bash: BashToolBase[Any], key: str, call: Call) -> BashToolBase[Any]:
        session = self._session
        if session.closed or not session.started:
            await session.in_turn(call, lambda: session.start(call))
        # The journal says which conversation came first, so that it keeps this shell after a restart.
        if session.journal.get(_OWNER, key) == key:
            session.journal.write({_OWNER: key})
            return bash
        async with self._turn:
            if key in self._tools:
                tool = self._tools.pop(key)
            else:
                await self._make_room()
                tool = self._new_tool(bash, key)
            self._tools[key] = tool
        return tool

    async def close(self) -> None:
        async with self._turn:
            tools, self._tools = self._tools, {}
            await asyncio.gather(*(runner_of(tool).session.close() for tool in tools.values()))

    def _new_tool(self, bash: BashToolBase[Any], key: str) -> BashToolBase[Any]:
        name = self._session.name and f"{self._session.name[:_MOST_NAME]}:{key}"
        session, runner = sibling_session(self._session, name), runner_of(bash)
        if key in self._lost:
            self._lost.remove(key)
            session.notices.add(_REPLACED)
        tool = type(bash).__new__(type(bash))
        BashToolBase.__init__(tool, type(runner)(session, runner.approver))
        return tool

    async def _make_room(self) -> None:
        """A sandbox that has files of its own is never closed early, since they would be lost."""
        for key, tool in list(self._tools.items()):
            session = runner_of(tool).session
            if len(self._tools) < MOST_OPEN or session.sandbox.traits.files not in ("host", "mounted"):
                return
            if not session.busy:
                del self._tools[key]
                if session.name is None:
                    self._lost.add(key)
                await session.close()
