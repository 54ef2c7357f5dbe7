"""The workspace's files, wherever they are. Paths are relative to its top, and no link is ever followed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from bashward.files.entries import Stamp

STAGING = ".bashward-undo"
"""Where a file is written in its folder, before it takes its name."""
MAX_DEPTH = 200
MAX_PATH = 3000
PIECE = 2 << 20
"""Bytes of a large file that are read, held or sent at once."""
ZEROS = bytes(PIECE)
"""The piece that stands for a hole in a sparse file."""
NEWER = "the host has a newer version of it"

Pulse = Callable[[], None]
"""Called often during long work, which it may end by raising."""


@dataclass(frozen=True, slots=True)
class Action:
    kind: Literal[
        "remove", "remove_folder", "remove_tree", "folder", "mode", "move", "file", "link", "twin", "pipe"
    ]
    """A "twin" is a hard link. That, a file, a link and a pipe take the place of any but a folder."""
    path: str
    stamp: Stamp | None = None
    """The mode and owner to give it."""
    other: str = ""
    """A link's target, or the path that is moved or linked here."""
    content: Iterable[bytes] = ()
    """Long runs of zeros in it become holes."""


class Tree(ABC):
    """Every method blocks, and raises OSError or SandboxError if the workspace cannot be reached."""

    @abstractmethod
    def hints(self, thorough: bool) -> dict[str, bool] | None:
        """Begin a scan. The paths that may have changed, or None if any may have, or if `thorough`.

        Each has whether all below it must be looked at too. They are given again until `seen` is called.
        """

    @abstractmethod
    def seen(self) -> None: ...

    @abstractmethod
    def now(self) -> int:
        """By the clock of the files, in nanoseconds, and no later than any later read."""

    @abstractmethod
    def list(self, folder: str) -> tuple[list[str], list[Stamp]] | None:
        """Its names and their stamps, or None if it cannot be read."""

    @abstractmethod
    def stat(self, path: str) -> Stamp | None: ...

    @abstractmethod
    def leave_out(self, folder: str) -> None:
        """What lies in this folder is of no interest."""

    @abstractmethod
    def targets(self, links: Iterable[str]) -> dict[str, str]:
        """Those that are no longer links are missing."""

    def digests(self, files: Mapping[str, Stamp]) -> dict[str, str]:
        """The SHA-256 of those files for which that costs much less than their content."""
        return {}

    @abstractmethod
    def read(self, files: Mapping[str, Stamp], slack: int = 0) -> Iterator[tuple[str, bytes | None]]:
        """Each file's content, or None. Of one that has grown, `slack` more bytes than its stamp says."""

    @abstractmethod
    def stream(self, path: str) -> Iterator[bytes]:
        """A file of any size, in pieces of `PIECE` bytes."""

    @abstractmethod
    def apply(self, actions: Iterable[Action]) -> dict[str, str]:
        """In order. Returns why each path failed. A full disk is raised, and ends it."""

    @abstractmethod
    def rest(self) -> None:
        """Let go of what the last scan or change held."""

    def close(self) -> None:
        self.rest()
