"""Which files can go to the model as pictures. Pure.

An image that the API refuses stays in the history and fails every later request, so each is checked here.
"""

import contextlib
import re
import struct
import zlib
from collections.abc import Callable
from typing import NamedTuple

MAX_BYTES = (5 << 20) // 4 * 3
"""The API's limit is 5 MiB of base64."""
MAX_SIDE = 8000

_JPEG_FRAMES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JPEG_SCAN = 0xDA


class Image(NamedTuple):
    format: str
    width: int = 0
    height: int = 0
    whole: bool = False
    """Its structure is sound to the end. The pixels are not decoded."""

    @property
    def media_type(self) -> str:
        return f"image/{self.format.lower()}"

    def __str__(self) -> str:
        return f"a {self.format} image" + (f" of {self.width} x {self.height} pixels" if self.width else "")


_Facts = tuple[int, int, bool]


def identify(data: bytes) -> Image | None:
    """By its content, since the API refuses a media type that does not match."""
    for name, magic, read in _FORMATS:
        if re.match(magic, data, re.DOTALL):
            with contextlib.suppress(struct.error, IndexError):
                return Image(name, *read(data))
            return Image(name)
    return None


def why_unfit(image: Image, size: int) -> str | None:
    if size > MAX_BYTES or max(image.width, image.height) > MAX_SIDE:
        return (
            f"the limit for showing one is {MAX_BYTES} bytes and {MAX_SIDE} pixels a side, so make a smaller "
            "copy in bash and view that"
        )
    if not (image.whole and image.width and image.height):
        return "it is damaged or cut short, so it cannot be shown"
    return None


def _png(data: bytes) -> _Facts:
    width, height = struct.unpack_from(">II", data, 16)
    at = 8
    kinds: list[bytes] = []
    while at + 12 <= len(data) <= MAX_BYTES and kinds[-1:] != [b"IEND"]:
        end = at + 8 + int.from_bytes(data[at : at + 4])
        if zlib.crc32(data[at + 4 : end]).to_bytes(4) != data[end : end + 4]:
            break
        kinds.append(data[at + 4 : at + 8])
        at = end + 4
    return width, height, kinds[:1] == [b"IHDR"] and b"IDAT" in kinds and kinds[-1] == b"IEND"


def _jpeg(data: bytes) -> _Facts:
    at, width, height = 2, 0, 0
    while at + 4 <= len(data) and data[at] == 0xFF and (marker := data[at + 1]) != _JPEG_SCAN:
        if marker in _JPEG_FRAMES:
            height, width = struct.unpack_from(">HH", data, at + 5)
        at += 1 if marker == 0xFF else 2 + int.from_bytes(data[at + 2 : at + 4])
    return width, height, data.startswith(b"\xff\xda", at) and data.find(b"\xff\xd9", at) > 0


def _gif(data: bytes) -> _Facts:
    def colours(flags: int) -> int:
        return 6 << (flags & 7) if flags & 0x80 else 0

    width, height, flags = struct.unpack_from("<HHB", data, 6)
    at, frames = 13 + colours(flags), 0
    with contextlib.suppress(IndexError):
        while data[at] in b"!," and len(data) <= MAX_BYTES:
            is_frame = data[at] == ord(",")
            at += 11 + colours(data[at + 9]) if is_frame else 2
            while data[at]:
                at += 1 + data[at]
            at, frames = at + 1, frames + is_frame
        return width, height, frames > 0 and data[at] == ord(";")
    return width, height, False


def _webp(data: bytes) -> _Facts:
    match data[12:16]:
        case b"VP8 ":
            width, height = (side & 0x3FFF for side in struct.unpack_from("<HH", data, 26))
        case b"VP8L":
            (bits,) = struct.unpack_from("<I", data, 21)
            width, height = (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
        case b"VP8X":
            width, height = (int.from_bytes(data[at : at + 3], "little") + 1 for at in (24, 27))
        case _:
            width = height = 0
    return width, height, 8 + int.from_bytes(data[4:8], "little") <= len(data)


_FORMATS: tuple[tuple[str, bytes, Callable[[bytes], _Facts]], ...] = (
    ("PNG", rb"\x89PNG\r\n", _png),
    ("JPEG", rb"\xff\xd8\xff", _jpeg),
    ("GIF", rb"GIF8[79]a.{0,1000}\0", _gif),
    ("WebP", rb"RIFF....WEBP", _webp),
)
