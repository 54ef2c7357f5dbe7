"""Paths by their spelling alone. Links are not followed: the sandbox is what confines a write."""

import posixpath
import re
from functools import lru_cache

from bashward.policy.values import ANY, DIGITS, INHERITED, MANY, NAME, may_equal

HOME = "/~"
"""Stands for the home folder, whose real path depends on the sandbox."""

_UNBOUNDED = re.compile(f"[{ANY}{MANY}{INHERITED}]")
_MAY_BE_PARENT = re.compile(f"(?:^|/)\\.{NAME}+(?:/|$)")
_NAMED_BY_EXTENSION = re.compile(r"[^/]*\.\w+")
_GLOB_TOKEN = re.compile(r"/\*\*(?=/|$)|\*+|\?|\[!?[^\]/]+\]|.", re.S)


def resolve(value: str, directories: tuple[str, ...], home: str = "~") -> list[str] | None:
    """Each absolute path that `value` may mean, or nothing if it could be anywhere."""
    if value == "~" or value.startswith("~/"):
        value = (HOME if home == "~" else home) + value[1:]
    if value.startswith("~") or _UNBOUNDED.search(value) or _MAY_BE_PARENT.search(value):
        return None
    if value.startswith("/"):
        return [_normal(value)]
    if ANY in directories:
        return None
    return [_normal(f"{directory}/{value}") for directory in directories]


def join_paths(*values: str) -> str:
    """The path that changing to each of `values` in turn leads to. `~` starts afresh, as `/` does."""
    start = max((at for at, value in enumerate(values) if value.startswith("~")), default=0)
    return posixpath.join("", *values[start:]) or "."


def assume_names(value: str) -> str:
    """Take run-time text for a file's name where the rest says which folder it is in."""
    if _UNBOUNDED.match(value) and not _NAMED_BY_EXTENSION.fullmatch(value):
        return value
    return _UNBOUNDED.sub(NAME, value)


def _normal(path: str) -> str:
    return "/" + posixpath.normpath(path).lstrip("/")


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def may_overlap(path: str, other: str) -> bool:
    """Whether one could be the other, or lie inside it. Only `path` may hold markers."""
    pairs = zip(path.rstrip("/").split("/"), other.rstrip("/").split("/"), strict=False)
    return all(may_equal(name, real) and not _glob_skips(name, real) for name, real in pairs)


def _glob_skips(name: str, real: str) -> bool:
    return name.startswith(DIGITS) and not real[:1].isdigit()


class Glob:
    """`*` stays within a name; `**` spans folders; a relative glob starts at the workspace."""

    def __init__(self, text: str) -> None:
        self.text = text
        text = text + "**" if text.endswith("/") else text
        if text == "~" or text.startswith("~/"):
            text = HOME + text[1:]
        self._relative = not text.startswith("/")
        text = posixpath.normpath(text)
        self._levels_up = len(re.findall(r"(?:^|(?<=/))\.\.(?=/|$)", text)) if self._relative else 0
        names = [name for name in text.split("/") if name not in ("", ".", "..")]
        self._rooted = "".join(f"/{name}" for name in names)
        self._fixed = re.split(r"/[^/]*[*?\[]", self._rooted)[0]
        if "[" in text:
            _compiled(self._rooted)  # A bad range is an error now, not at the first write.

    def matches(self, path: str, workspace: str) -> bool:
        root = self._root(workspace)
        return (
            path.startswith(root)
            and _compiled(self._rooted).fullmatch(path.rstrip("/"), len(root)) is not None
        )

    def may_match(self, path: str, workspace: str) -> bool:
        return may_overlap(path, self._root(workspace) + self._fixed)

    def _root(self, workspace: str) -> str:
        if not self._relative:
            return ""
        for _ in range(self._levels_up):
            workspace = posixpath.dirname(workspace)
        return workspace.rstrip("/")


@lru_cache(maxsize=1024)
def _compiled(glob: str) -> re.Pattern[str]:
    return re.compile("".join(map(_translate, _GLOB_TOKEN.findall(glob))), re.S)


def _translate(token: str) -> str:
    if token == "/**":
        return "(?:/.*)?"
    if token.startswith("*"):
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if len(token) == 1:
        return re.escape(token)
    members = re.escape(token[1:-1].removeprefix("!")).replace("\\-", "-")
    return f"[^/{members}]" if token[1] == "!" else f"[{members}]"
