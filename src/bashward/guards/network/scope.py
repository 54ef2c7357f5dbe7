"""Which requests a credential serves: its `methods` and `paths`. Pure.

Servers disagree on what a path means. So the proxy removes dot segments and sends the path that it judged,
and that path must be in scope both as it is written and as the most lenient server would read it.
"""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from urllib.parse import parse_qsl, unquote

from bashward.config.network import Credential

_METHOD_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
_PATH_OVERRIDES = (b"x-original-url", b"x-rewrite-url")
_MOST_DECODINGS = 4


def normalised(target: str) -> str:
    """A path and its query, without the path's dot segments, be they escaped or not."""
    path, mark, query = target.partition("?")
    if not path.startswith("/"):
        return target
    kept: list[str] = []
    for segment in path.split("/")[1:]:
        if (plain := unquote(segment)) == "..":
            del kept[-1:]
        elif plain != ".":
            kept.append(segment)
    if plain in (".", ".."):
        kept.append("")
    return f"/{'/'.join(kept)}{mark}{query}"


def serves(credential: Credential, method: str, target: str, headers: Iterable[tuple[bytes, bytes]]) -> bool:
    """`target` is the path and query, already `normalised`."""
    path, _, query = target.partition("?")
    # Many servers take "_" in a header's name for "-".
    named = [(name.lower().replace(b"_", b"-"), value.decode("latin-1")) for name, value in headers]
    if credential.methods and not _methods_meant(method, query, named) <= set(credential.methods):
        return False
    if not credential.paths:
        return True
    if any(name in _PATH_OVERRIDES for name, _ in named) or (lenient := _read_leniently(path)) is None:
        return False
    strict = _read_strictly(path)
    return any(
        _matches(_read_strictly(glob), strict) and _matches(_read_leniently(glob) or (), lenient)
        for glob in credential.paths
    )


def _methods_meant(method: str, query: str, headers: Sequence[tuple[bytes, str]]) -> set[str]:
    """The request's own method, and each that a server may take in its place."""
    overrides = [value for name, value in headers if name in _METHOD_OVERRIDES]
    overrides += [value for name, value in parse_qsl(query.replace(";", "&")) if name == "_method"]
    # A WebSocket opens with GET, and can then carry anything.
    if any(name == b"upgrade" and value != "h2c" for name, value in headers):
        overrides.append("POST")
    return {method, *(value.upper() for value in overrides)}


def _read_strictly(path: str) -> list[str]:
    return [unquote(segment) for segment in path.split("/")]


def _read_leniently(path: str) -> list[str] | None:
    """The segments, for a server that decodes first and splits afterwards. None if they could climb out."""
    for _ in range(_MOST_DECODINGS):
        path = unquote(path)
    if unquote(path) != path:
        return None
    segments = [segment.partition(";")[0] for segment in re.split(r"[/\\]+", path)]
    if any(re.fullmatch(r"\.\.?[\0-\x20]*", segment) for segment in segments):
        return None
    return re.split("[\0?#]", "/".join(segments))[0].split("/")


def _matches(glob: Sequence[str], segments: Sequence[str]) -> bool:
    """`*` stays within a segment unless it ends the glob, and `**` stands for one or more segments."""
    reached = {0}
    for index, part in enumerate(glob):
        reached = {at + 1 for at in reached if at < len(segments) and fnmatchcase(segments[at], part)}
        if reached and (part == "**" or (part.endswith("*") and index == len(glob) - 1)):
            reached = set(range(min(reached), len(segments) + 1))
    return len(segments) in reached
