"""The workspace's files, wherever they are. Paths are relative to its top, and no link is ever followed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from bashward.files.entries import Stamp

STAGING = ".bashward-undo"
"""The name under which a file is written, before it is renamed into place."""
MAX_DEPTH = 200
MAX_PATH = 3000
PIECE = 2 << 20
"""Bytes of a large file that are read, held or sent at once."""
ZEROS = bytes(PIECE)
"""The piece that stands for a hole in a sparse file."""
NEWER = "the host has a newer version of it"

_Making = Literal["file", "link", "hard_link", "pipe", "folder"]
Pulse = Callable[[], None]
"""Called often during long work, which it may end by raising."""


@dataclass(frozen=True, slots=True)
class Action:
    kind: _Making | Literal["mode", "move", "remove", "remove_folder", "remove_tree"]
    """A file, a pipe and either kind of link replace whatever is at the path, unless that is a folder."""
    path: str
    stamp: Stamp | None = None
    """The mode and owner to give it."""
    other: str = ""
    """A link's target, or the path that is moved or linked here."""
    content: Iterable[bytes] = ()
    """Long runs of zeros in it become holes."""
    expects: Stamp | Literal["anything"] | None = "anything"
    """What was last seen at the path. On the host, the action fails with `NEWER` if that has changed."""


class Tree(ABC):
    """Every method blocks, and raises OSError or SandboxError if the workspace cannot be reached."""

    @abstractmethod
    def hints(self, thorough: bool) -> dict[str, bool] | None:
        """Begin a scan. Returns the paths that may have changed, or None if all must be compared.

        A path maps to True if all below it must be compared too. Hints are repeated until `seen` is called.
        """

    @abstractmethod
    def seen(self) -> None: ...

    @abstractmethod
    def now(self) -> int:
        """The time on the files' own clock, in nanoseconds, from before any read that follows."""

    @abstractmethod
    def list(self, folder: str) -> tuple[list[str], list[Stamp]] | None:
        """The folder's names and their stamps, or None if it cannot be read."""

    @abstractmethod
    def stat(self, path: str) -> Stamp | None: ...

    @abstractmethod
    def leave_out(self, folder: str) -> None:
        """Later scans need not look inside this folder."""

    @abstractmethod
    def targets(self, links: Iterable[str]) -> dict[str, str]:
        """Each link's target. A path that is no longer a link is left out."""

    def digests(self, files: Mapping[str, Stamp]) -> dict[str, str]:
        """The files' SHA-256, where the tree can give that much more cheaply than their content."""
        return {}

    @abstractmethod
    def read(self, files: Mapping[str, Stamp], slack: int = 0) -> Iterator[tuple[str, bytes | None]]:
        """Each file's content, or None if it is unreadable. At most `slack` bytes beyond its stamp's size."""

    @abstractmethod
    def stream(self, path: str) -> Iterator[bytes]:
        """A file of any size, in pieces of `PIECE` bytes."""

    @abstractmethod
    def apply(self, actions: Iterable[Action]) -> dict[str, str]:
        """Do the actions in order, and return why each failed path failed. A full disk raises OSError."""

    @abstractmethod
    def rest(self) -> None:
        """Release the descriptors or the process that the last scan or change used."""

    def close(self) -> None:
        self.rest()
