"""Small real images, made without an imaging library."""

import base64
import struct
import zlib


def png(width=3, height=2, padding=0):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(bytes((width + 1) * height)))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"paDd", bytes(padding)) + pixels + chunk(b"IEND", b"")


def image_block(data, media_type="image/png"):
    source = {"type": "base64", "media_type": media_type, "data": base64.b64encode(data).decode()}
    return {"type": "image", "source": source}


# Each is 3 x 2 pixels of one colour, as Pillow saves it.
SAVED = {
    "jpeg": base64.b64decode(
        "/9j/4AAQSkZJRgABAQAAAQABAAD/2wBDAAgGBgcGBQgHBwcJCQgKDBQNDAsLDBkSEw8UHRofHh0aHBwgJC4nICIsIxwcKDcp"
        "LDAxNDQ0Hyc5PTgyPC4zNDL/wAALCAACAAMBAREA/8QAFAABAAAAAAAAAAAAAAAAAAAAB//EABQQAQAAAAAAAAAAAAAAAAAA"
        "AAD/2gAIAQEAAD8ACH//2Q=="
    ),
    "gif": base64.b64decode("R0lGODdhAwACAIEAAAkJCQAAAAAAAAAAACwAAAAAAwACAAAIBgABCBwYEAA7"),
    "webp lossy": base64.b64decode("UklGRiQAAABXRUJQVlA4IBgAAAAwAQCdASoDAAIAAUAmJaQAA3AA/vzKsAA="),
    "webp lossless": base64.b64decode("UklGRh4AAABXRUJQVlA4TBEAAAAvAkAAAAfQhCY0of+BiOh/AAA="),
    "webp extended": base64.b64decode(
        "UklGRkYAAABXRUJQVlA4WAoAAAAQAAAAAgAAAQAAQUxQSAcAAAAACQkJCQkJAFZQOCAYAAAAMAEAnQEqAwACAAFAJiWkAANw"
        "AP78yrAA"
    ),
}
