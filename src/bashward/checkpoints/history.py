"""One tool's changes in order, and what it takes to go back. Pure."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from bashward.checkpoints.values import Checkpoint
from bashward.errors import BashwardError
from bashward.files.entries import Delta, Entry, same, visible


class Author(StrEnum):
    CALL = "call"
    JOB = "job"
    UNSURE = "unsure"
    """A job or a person."""
    PERSON = "person"
    MARK = "mark"
    """A checkpoint that was asked for. It changes nothing."""
    INTENT = "intent"
    """An undo as it was planned. It stays only if that undo was cut short."""
    UNDO = "undo"


_NO_CHECKPOINT = (Author.PERSON, Author.UNSURE)


@dataclass(slots=True)
class Step:
    number: int
    """Also the id of the checkpoint from just before it."""
    author: Author
    label: str
    time: float
    delta: Delta = field(default_factory=dict)
    undone: list[int] = field(default_factory=list)
    """For an undo: every step that is not in effect after it."""
    replaces: int = 0
    """For an undo: its intent."""
    pruned: bool = False
    """It stands for many old steps, and the store no longer keeps their content."""

    def encode(self) -> str:
        return json.dumps({name: getattr(self, name) for name in self.__slots__}, separators=(",", ":"))

    @classmethod
    def decode(cls, text: str) -> "Step":
        step = cls(**json.loads(text))
        step.author = Author(step.author)
        step.delta = {
            path: (before and Entry(*before), after and Entry(*after))
            for path, (before, after) in step.delta.items()
        }
        return step


@dataclass(slots=True)
class Trail:
    """What some steps did to one path."""

    first: Entry | None
    last: Entry | None
    foreign: bool = False
    """Someone else changed it between two of them."""
    halfway: list[Entry | None] = field(default_factory=list)
    """Other states that an undo which was cut short may have left."""

    def explains(self, entry: Entry | None) -> bool:
        if self.halfway and (entry is None or entry.is_folder):
            return True
        return same(entry, self.last) or any(same(entry, other) for other in self.halfway)


def trails(steps: Iterable[Step]) -> dict[str, Trail]:
    found: dict[str, Trail] = {}
    for step in steps:
        for path, (before, after) in step.delta.items():
            trail = found.get(path)
            if trail is None or (same(trail.last, trail.first) and not trail.halfway):
                trail = found[path] = Trail(before, before)
            trail.foreign |= not trail.explains(before)
            trail.last, trail.halfway = after, [before] if step.author is Author.INTENT else []
    return {path: each for path, each in found.items() if each.halfway or not same(each.first, each.last)}


class History:
    def __init__(self) -> None:
        self.steps: list[Step] = []

    @property
    def last(self) -> int:
        return self.steps[-1].number if self.steps else 0

    def add(self, step: Step) -> None:
        if step.replaces:
            self.steps = [each for each in self.steps if each.number != step.replaces]
        self.steps.append(step)

    def step(self, number: int) -> Step:
        return next(step for step in reversed(self.steps) if step.number == number)

    def checkpoints(self) -> list[Checkpoint]:
        return [checkpoint_of(step) for step in self.steps if step.author not in _NO_CHECKPOINT]

    def find(self, given: object) -> int:
        """The id of a checkpoint that the caller named."""
        known = {each.id: each for each in self.checkpoints()}
        number = given.id if isinstance(given, Checkpoint) else given
        if isinstance(number, str) and number.isascii() and number.isdecimal() and len(number) < 19:
            number = int(number)
        if type(number) is not int:
            raise BashwardError(f"a checkpoint or its id is needed, not {given!r:.80}")
        if number not in known or (isinstance(given, Checkpoint) and given != known[number]):
            was_pruned = number not in known and 0 < number < self.last and self.steps[1].pruned
            why = "was pruned to keep the store small" if was_pruned else "is not one of this tool's"
            raise BashwardError(f"checkpoint {number} {why}")
        return number

    def since(self, number: int, *, unsure: bool) -> list[Step]:
        """All that the tool did from a checkpoint on."""
        others = (Author.PERSON, Author.MARK) if unsure else (Author.PERSON, Author.MARK, Author.UNSURE)
        return [step for step in self.steps if step.number >= number and step.author not in others]

    def latest(self) -> list[Step]:
        """The last call with changes that is still in effect, and all that followed it without any."""
        undone = set(self.undone_at(self.last + 1))
        steps = [
            step
            for step in self.since(0, unsure=True)
            if step.number not in undone and step.author is not Author.UNDO
        ]
        start = None
        for at in reversed(range(len(steps))):
            step = steps[at]
            if step.author in (Author.CALL, Author.JOB) and visible(step.delta):
                start = at
                if step.author is Author.CALL:
                    break
            elif step.author is Author.CALL and start is not None:
                break  # the call that started those jobs
        return steps[start:]

    def undone_at(self, number: int) -> list[int]:
        undos = (step for step in reversed(self.steps) if step.author is Author.UNDO and step.number < number)
        return next((step.undone for step in undos), [])


def checkpoint_of(step: Step) -> Checkpoint:
    if step.author is Author.MARK:
        return Checkpoint(step.number, step.label, step.time, automatic=step.number == 1)
    return Checkpoint(step.number, f"before {step.label}", step.time, automatic=True)


def folded(steps: Sequence[Step]) -> Step:
    """One step in place of several old ones, which keeps the list of their changes true."""
    own = trails(step for step in steps if step.author not in _NO_CHECKPOINT)
    delta = {path: (trail.first, trail.last) for path, trail in own.items()}
    return Step(steps[0].number, Author.CALL, "calls that were pruned", steps[0].time, delta, pruned=True)
