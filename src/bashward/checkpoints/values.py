"""What callers get back."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum


class ChangeKind(StrEnum):
    ADDED = "added"
    MODIFIED = "modified"
    DELETED = "deleted"


@dataclass(frozen=True, slots=True)
class Change:
    path: str
    """Relative to the workspace. Bytes that are not UTF-8 are spelled as `os.fsdecode` does."""
    kind: ChangeKind


@dataclass(frozen=True, slots=True)
class Checkpoint:
    id: int
    label: str
    time: float
    """As `time.time` gives it."""
    automatic: bool


class Undone(list[Change]):
    """What an undo did to the files."""

    def __init__(
        self,
        changes: Iterable[Change] = (),
        notes: Iterable[str] = (),
        redo: int = 0,
        git: Iterable[str] = (),
    ) -> None:
        super().__init__(changes)
        self.notes = tuple(notes)
        """What it could not or would not take back, a sentence each."""
        self.redo = redo
        """The id of the checkpoint from just before it. 0 if there was nothing to undo."""
        self.git = tuple(git)
        """What it put back of git's state, such as "the branch main is back at 1a2b3c4d5e"."""
