"""Calling the user's exec function, and reading what it returns."""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
import zlib
from collections.abc import Awaitable, Callable, Iterator

from bashward.errors import SandboxError

Exec = Callable[[str], str | bytes | Awaitable[str | bytes]]
Answer = list[list[str]]

_MOST_UNPACKED_MIB = 32


async def call(function: Exec, command: str) -> str:
    """A plain function gets a thread to itself: in a pool, execs that wait would keep out those that stop."""
    value: object
    if inspect.iscoroutinefunction(function):
        value = function(command)
    else:
        future: concurrent.futures.Future[object] = concurrent.futures.Future()
        future.set_running_or_notify_cancel()

        def run() -> None:
            try:
                future.set_result(function(command))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
        value = await asyncio.wrap_future(future)
    if inspect.isawaitable(value):
        value = await value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    if not isinstance(value, str):
        raise TypeError(f"it returned {type(value).__name__}, not the command's stdout")
    return value


def unpack(data: bytes) -> Iterator[bytes]:
    """What the start of a gzip stream holds, in pieces."""
    stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
    for _ in range(_MOST_UNPACKED_MIB):
        try:
            if not (piece := stream.decompress(data, 1 << 20)):
                return
        except zlib.error as error:
            raise ValueError(error) from None
        data = stream.unconsumed_tail
        yield piece


def read_answer(printed: str, token: str) -> Answer | None:
    """The words of each of our lines. None if some are missing: an exec may cut long output anywhere."""
    lines = (line.partition(f"{token} ") for line in printed.split("\n"))
    answer = [words for _, _, rest in lines if (words := rest.split())]
    if answer and answer[-1][0] == "failed":
        raise SandboxError(" ".join(answer[-1][1:]))
    if answer[:1] != [["begin"]] or answer[-1] != ["done"]:
        return None
    for words in answer:
        # Then come the stream, the offset, the length in base64, and the base64.
        if words[0] in ("output", "packed") and (len(words) != 5 or words[3] != str(len(words[4]))):
            return None
    return answer[1:-1]
