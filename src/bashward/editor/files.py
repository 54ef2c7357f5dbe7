"""The editor's reading and writing, each by one short run of files.bash in the sandbox."""

from dataclasses import dataclass

from bashward.editor.request import MAX_FILE_BYTES
from bashward.files.helper import Helper, Refused
from bashward.sandbox import Sandbox

_SECONDS = 30
_NOTHING_CHANGED = 3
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
    """The device, inode, link count, size and time of change, which show whether the file has changed."""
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
        *entries, hidden = _fields(await self._ask("list_two_levels", place.path))
        return entries, int(hidden)

    async def search(self, place: Place, *arguments: str) -> bytes:
        return await self._ask("search", place.path, *arguments)

    async def write(self, place: Place, found: Found, data: bytes, mark: str) -> None:
        """All of `data` or nothing, and only if the file still is as it was `found`.

        `mark` goes into the names of the temporary files.
        """
        if place.names and not found.facts.startswith(f"{place.identity} "):
            raise FileError("another process changed it meanwhile")  # The policy judged another file's names.
        how = "in-place" if place.names else "replace"
        words = place.path, str(len(data)), found.facts or "none", how, f".bashward-{mark}"
        await self._ask("write_file", *words, payload=data)

    async def _ask(self, verb: str, *words: str, payload: bytes = b"") -> bytes:
        arguments = (word.encode(errors="surrogateescape") for word in words)
        try:
            return await Helper(self._sandbox).ask_once(
                verb, *arguments, payload=payload, seconds=_SECONDS, most=_MAX_ANSWER
            )
        except Refused as error:
            raise (FileError if error.status == _NOTHING_CHANGED else Unfinished)(str(error)) from None
        except TimeoutError:
            raise Unfinished(f"the file system did not answer within {_SECONDS} s") from None
        except OverflowError:
            raise FileError("it is too large") from None
        except EOFError as error:
            raise Unfinished(f"the editor's helper ended with status {error}") from None


def _fields(answer: bytes) -> list[str]:
    return answer.decode(errors="surrogateescape").split("\0")[:-1]
