"""Jupyter notebooks: their embedded images, and whether they are still JSON. Pure."""

import json
import re
import zlib
from collections.abc import Iterator

from bashward.output import Span

IMAGE_PLACEHOLDER = re.compile(r"\[image [0-9a-f]{8} left out: \d+ characters\]")

_STRING = r'"(?:[^"\\\0-\x1f]++|\\[!-~])*+"'
_IMAGE = re.compile(
    rf'"(?:image/[\w.+-]++|application/pdf)"\s*+:\s*+'
    rf"(?:({_STRING})|\[\s*+({_STRING}(?:\s*+,\s*+{_STRING})*+)\s*+\])"
    r"|data:image/[\w.+-]++;base64,((?:[A-Za-z0-9+/=]++|\\[n/](?!\"))++)"
)
_SHORTEST = 16


def embedded_images(text: str) -> Iterator[Span]:
    """Outputs, attachments and data URLs. A checksum tells the placeholders of two images apart."""
    for found in _IMAGE.finditer(text):
        start, end = found.span(found.lastindex or 0)
        if text[start] == '"':
            start, end = start + 1, end - 1
        if end - start >= _SHORTEST:
            checksum = zlib.crc32(text[start:end].encode(errors="surrogateescape"))
            yield Span(start, end, f"[image {checksum:08x} left out: {end - start} characters]")


def why_not_json(text: str) -> str | None:
    try:
        json.loads(text, parse_int=len)  # `int` refuses very long numbers
    except json.JSONDecodeError as error:
        return f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    except RecursionError:
        return "it is nested too deeply"
    return None
