"""MCP's stdio transport, with a bound on a line's size and an error for each line that is no message."""

import asyncio
import contextlib
import sys
from collections.abc import AsyncIterator
from typing import Any, cast

import anyio.to_thread
import mcp_types as types
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage

from bashward.integrations._lines import BadLine, decoded, lines_of


@contextlib.asynccontextmanager
async def bounded_stdio() -> AsyncIterator[tuple[Any, Any]]:
    """The streams for `Server.run`. The SDK alone reads a line whole, and says nothing to one that is bad."""
    opened: asyncio.Future[Any] = asyncio.get_running_loop().create_future()

    async def messages() -> AsyncIterator[str]:
        lines = lines_of(sys.stdin.buffer)
        while (line := await anyio.to_thread.run_sync(next, lines, b"")) != b"":
            if error := _error_in(line):
                await (await opened).send(SessionMessage(error))
            elif line:
                yield line.decode("utf-8-sig")

    async with stdio_server(stdin=cast(Any, messages())) as (incoming, outgoing):
        opened.set_result(outgoing)
        yield incoming, outgoing


def _error_in(line: bytes | None) -> types.JSONRPCError | None:
    try:
        message = decoded(line)
    except BadLine as error:
        code, reason = types.PARSE_ERROR if line else types.INVALID_REQUEST, str(error)
    else:
        if isinstance(message, dict) and message.keys() & {"method", "result", "error"}:
            return None
        code, reason = types.INVALID_REQUEST, "the line is not one JSON-RPC request, notification or response"
    return types.JSONRPCError(jsonrpc="2.0", id=None, error=types.ErrorData(code=code, message=reason))
