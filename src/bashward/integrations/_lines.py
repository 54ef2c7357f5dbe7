"""JSON Lines from a client, none of which can fill the host's memory."""

import json
from collections.abc import Iterator
from typing import BinaryIO

# Room for a 4 MB command in which every character is escaped.
MAX_LINE_BYTES = 32 << 20


class BadLine(Exception):
    """The text says why, for the client's author."""


def lines_of(stream: BinaryIO) -> Iterator[bytes | None]:
    """Each line that is not blank, or None for one that is too long to hold."""
    while line := stream.readline(MAX_LINE_BYTES):
        if len(line) < MAX_LINE_BYTES or line.endswith(b"\n"):
            if not line.isspace():
                yield line
            continue
        while line and not line.endswith(b"\n"):
            line = stream.readline(1 << 20)
        yield None


def decoded(line: bytes | None) -> object:
    if line is None:
        raise BadLine(f"the line is longer than {MAX_LINE_BYTES >> 20} MB")
    try:
        return json.loads(line.decode("utf-8-sig"))
    except ValueError as error:
        raise BadLine(f"the line is not JSON in UTF-8: {error}") from None
    except RecursionError:
        raise BadLine("the line is nested too deeply") from None
