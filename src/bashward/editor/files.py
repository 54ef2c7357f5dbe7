"""Reading and writing through a short-lived helper in the sandbox.

The helper is no child of the shell, so the shell's functions, PATH, limits and directory do not touch it.
"""

import functools
import secrets
from dataclasses import dataclass
from importlib import resources

from bashward.editor.request import MAX_FILE_BYTES
from bashward.sandbox import Sandbox

_SECONDS = 30
_REFUSED, _DAMAGED, _TIMED_OUT = 3, 4, 124
_MAX_ANSWER = MAX_FILE_BYTES + (64 << 10)


class FileError(Exception):
    """The text is the cause, such as "Permission denied". It is not redacted."""


class Unfinished(FileError):
    """The helper did not end in order, so a write may have happened."""


@dataclass(frozen=True, slots=True)
class Place:
    path: str
    """Absolute, and through no symbolic link."""
    identity: str = ""
    names: tuple[str, ...] = ()
    """Of a file with several hard links: all of them, or none if some lie outside the workspace."""


@dataclass(frozen=True, slots=True)
class Found:
    kind: str
    """Either "file", "missing", or the word of `stat`, such as "directory" or "fifo", for the rest."""
    facts: str
    size: int
    data: bytes | None
    """None if it is too large, or not a file."""
    links: int = 1


class Files:
    """Each method raises FileError, or SandboxError if the sandbox is lost."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox

    async def locate(self, path: str, *, for_writing: bool) -> Place:
        folder = [self._sandbox.workspace] if for_writing else []
        real, *others = _fields(await self._ask("locate", path, *folder))
        if not others:
            return Place(real)
        identity, *names = others
        return Place(real, identity, tuple(names) if len(names) == int(identity.split()[-1]) else ())

    async def read(self, place: Place, limit: int = MAX_FILE_BYTES) -> Found:
        kind, facts, data = (await self._ask("read_file", place.path, str(limit))).split(b"\0", 2)
        if not kind.startswith(b"regular"):
            return Found(kind.decode(), "", 0, None)
        links, size = map(int, facts.split()[2:4])
        size = max(size, len(data))  # Files under /proc claim to be empty.
        return Found("file", facts.decode(), size, data if size <= limit else None, links)

    async def entries(self, place: Place) -> tuple[list[str], int]:
        """Two levels of a directory, and how many hidden entries are left out."""
        *entries, hidden = _fields(await self._ask("list", place.path))
        return entries, int(hidden)

    async def write(self, place: Place, found: Found, data: bytes, mark: str) -> None:
        """All of `data` or nothing, and only if the file still is as it was `found`.

        `mark` goes into the names of the temporary files.
        """
        if place.names and not found.facts.startswith(f"{place.identity} "):
            raise FileError("another process changed it meanwhile")  # It has other names than were judged.
        how = "in-place" if place.names else "replace"
        words = place.path, str(len(data)), found.facts or "none", how, f".bashward-{mark}"
        await self._ask("write_file", *words, payload=data)

    async def _ask(self, *words: str, payload: bytes = b"") -> bytes:
        mark = secrets.token_hex(8)
        argv = ["timeout", "-k", "5", str(_SECONDS), "bash", "--norc", "-p", "-c", _script(), "editor", mark]
        request = "\0".join([*words, "", ""]).encode(errors="surrogateescape")
        status, output = await self._sandbox.execute(
            argv, request + payload, max_output=_MAX_ANSWER, timeout=2 * _SECONDS
        )
        _, marked, answer = output.partition(mark.encode())
        if status == _TIMED_OUT:
            raise Unfinished(f"the file system did not answer within {_SECONDS} s")
        if len(output) == _MAX_ANSWER:
            raise FileError("it is too large")
        if marked and status in (_REFUSED, _DAMAGED):
            raise (FileError if status == _REFUSED else Unfinished)(_last_line(answer))
        if status or not marked:
            # What was cut short may be a file's content, which has not been redacted.
            said = "" if marked else f": {_last_line(output)}"
            raise Unfinished(f"the editor's helper ended with status {status}{said}")
        return answer


@functools.cache
def _script() -> str:
    return resources.files(__package__).joinpath("files.bash").read_text("ascii")


def _fields(answer: bytes) -> list[str]:
    return answer.decode(errors="surrogateescape").split("\0")[:-1]


def _last_line(output: bytes) -> str:
    return output.rstrip(b"\n").rpartition(b"\n")[2].decode(errors="replace")
