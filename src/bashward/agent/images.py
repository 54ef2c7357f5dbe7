"""Keeping a history's images within what one request may hold. Pure.

The history is only ever added to, so one image too many would fail every request until the next summary.
"""

import base64
from collections.abc import Iterable, Iterator

from bashward.agent.conversation import Json
from bashward.editor.images import identify

MOST_CHARS = 16_000_000
"""Of base64. The smallest limit on a request, Bedrock's, is 20 MB."""
_MANY = 20
_MAX_SIDE_OF_MANY = 2000


def within_limits(blocks: list[Json], earlier: Iterable[Json], most: int) -> list[Json]:
    """`blocks`, with a notice in place of their images if those do not fit beside the `earlier` blocks."""
    if not any(_images(blocks)) or not (reason := _excess([*_images(earlier), *_images(blocks)], most)):
        return blocks
    notice = {"type": "text", "text": f"[the image is not shown: {reason}]"}
    return [notice if block["type"] == "image" else block for block in blocks]


def too_many(blocks: Iterable[Json], most: int) -> bool:
    return _excess([*_images(blocks)], most) is not None


def _images(blocks: Iterable[Json]) -> Iterator[Json]:
    for block in blocks:
        if block["type"] == "image":
            yield block
        elif block["type"] == "tool_result" and isinstance(block.get("content"), list):
            yield from _images(block["content"])


def _excess(images: list[Json], most: int) -> str | None:
    encoded = [data for image in images if isinstance(data := image["source"].get("data"), str)]
    if len(images) > most:
        return f"a conversation can hold {most} images"
    if sum(map(len, encoded)) > MOST_CHARS:
        return f"a conversation can hold {MOST_CHARS * 3 // 4_000_000} MB of images; a smaller copy may fit"
    if len(images) > _MANY and any(map(_is_large, reversed(encoded))):
        return f"a conversation can hold only {_MANY} images if one is over {_MAX_SIDE_OF_MANY} pixels a side"
    return None


def _is_large(data: str) -> bool:
    try:
        image = identify(base64.b64decode(data))
    except ValueError:
        return False
    return image is not None and max(image.width, image.height) > _MAX_SIDE_OF_MANY
