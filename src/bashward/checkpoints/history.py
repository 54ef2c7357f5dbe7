"""A workspace's changes in order, and which of them an undo takes back. Pure."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from bashward.checkpoints.values import Checkpoint
from bashward.errors import BashwardError
from bashward.files.entries import Delta, Entry, is_git_state, is_in_git, same, visible

_BEYOND_GITS_STATE = re.compile(r"/(?:objects/|hooks/|info/|config$|description$)")


class Author(StrEnum):
    CALL = "call"
    JOB = "job"
    UNSURE = "unsure"
    """It may be the user's or another tool's, so only force takes it back."""
    OPENED = "opened"
    """The checkpoint with which a tool begins."""
    MARK = "mark"
    """A checkpoint that was asked for."""
    INTENT = "intent"
    """An undo as it was planned. It stays only if that undo was cut short."""
    UNDO = "undo"


@dataclass(slots=True)
class Step:
    """One entry in the history. A change that is known to be the user's own is not recorded."""

    author: Author
    label: str
    time: float
    tools: dict[str, float]
    """Each tool that may have made it, with the start of its running call, or 0 outside a call."""
    id: int = 0
    """Also the id of the checkpoint from just before this step."""
    has_changes: bool = False
    """Whether it changed anything that is shown to people; see `has_news`."""
    undone: list[int] = field(default_factory=list)
    """For an undo: every step that is not in effect after it."""
    left: list[int] = field(default_factory=list)
    """For an undo: the steps that it passed over for want of force."""
    pruned: bool = False
    """It stands for many old steps, and the store no longer keeps their content."""
    delta: Delta = field(default_factory=dict)
    """Empty until `Store.load` has filled it in."""

    @property
    def is_call(self) -> bool:
        return self.author is Author.CALL or (self.author is Author.UNSURE and any(self.tools.values()))

    @property
    def is_mark(self) -> bool:
        return self.author in (Author.OPENED, Author.MARK)

    def checkpoint(self) -> Checkpoint:
        label = self.label if self.is_mark else f"before {self.label}"
        return Checkpoint(self.id, label, self.time, automatic=self.author is not Author.MARK)


@dataclass(slots=True)
class Trail:
    """What some steps did to one path."""

    first: Entry | None
    last: Entry | None
    foreign: bool = False
    """Whether someone else changed the path between two of the steps."""
    halfway: list[Entry | None] = field(default_factory=list)
    """Other states that an undo which was cut short may have left."""

    def explains(self, entry: Entry | None) -> bool:
        if self.halfway and (entry is None or entry.is_folder):
            return True
        return same(entry, self.last) or any(same(entry, other) for other in self.halfway)

    def is_only_ours(self, now: Entry | None) -> bool:
        return not self.foreign and self.explains(now)


def trails(steps: Iterable[Step]) -> dict[str, Trail]:
    """The trail of each path that the steps leave changed."""
    # Someone else's change begins a new stretch. One that ends as it began, as after an undo, does not count.
    stretches: dict[str, list[Trail]] = {}
    for step in steps:
        for path, (before, after) in step.delta.items():
            if same(before, after):
                continue
            own = stretches.setdefault(path, [])
            if not (own and own[-1].explains(before)):
                own.append(Trail(before, before))
            own[-1].last, own[-1].halfway = after, [before] if step.author is Author.INTENT else []
            if same(own[-1].first, after) and not own[-1].halfway:
                own.pop()
    found = {
        path: Trail(own[0].first, own[-1].last, len(own) > 1, own[-1].halfway)
        for path, own in stretches.items()
        if own
    }
    return {path: each for path, each in found.items() if each.halfway or not same(each.first, each.last)}


def is_beyond_gits_state(path: str, before: Entry | None) -> bool:
    """For a file in a git folder: whether an undo puts it back as a file. New objects always stay."""
    is_new_object = before is None and "/objects/" in path
    return bool(_BEYOND_GITS_STATE.search(path)) and "/refs/" not in path and not is_new_object


def has_news(delta: Delta) -> bool:
    """Whether people would call this a change. It is not one that git refreshed its index, for example."""
    return bool(visible(delta)) or any(
        is_git_state(path) or (is_in_git(*pair) and is_beyond_gits_state(path, pair[0]))
        for path, pair in delta.items()
    )


def net_change(steps: Iterable[Step]) -> Delta:
    return {path: (trail.first, trail.last) for path, trail in trails(steps).items()}


class History:
    """The steps that one tool, or the user, may list and take back."""

    def __init__(self, steps: Sequence[Step], tool: str = "", open_tools: Collection[str] = ()) -> None:
        """A `tool` sees its own steps, and closed tools' from before it opened. The user sees all."""
        self._all, self._open_tools = steps, set(open_tools) - {tool}
        self._places = {step.id: at for at, step in enumerate(steps)}
        openings = (
            at for at, step in enumerate(steps) if step.author is Author.OPENED and tool in step.tools
        )
        opened = max(openings, default=0)
        self.steps = [
            step
            for at, step in enumerate(steps)
            if not tool or tool in step.tools or (at < opened and not step.tools.keys() <= self._open_tools)
        ]

    def checkpoints(self) -> list[Checkpoint]:
        """One for each call, even if it was recorded in several steps, and one for each mark or undo."""
        calls: set[tuple[str, float]] = set()
        found = []
        for step in self.steps:
            if step.is_call and calls.isdisjoint(own := _calls_of(step)):
                calls |= own
                found.append(step.checkpoint())
            elif not step.is_call and step.author is not Author.UNSURE:
                found.append(step.checkpoint())
        return found

    def since(self, given: object) -> list[Step]:
        """The steps after a checkpoint. If it is a closed tool's, they include that tool's steps."""
        start = self._find(given)
        own = {step.id for step in self.steps}
        tools = set() if start.id in own else set(start.tools)
        if tools and tools <= self._open_tools:
            raise BashwardError(
                f"checkpoint {start.id} is not one of this tool's, and its tool is still open"
            )
        later = self._all[self._places[start.id] :]
        return [step for step in later if step.id in own or not tools.isdisjoint(step.tools)]

    def of_tool(self, tool: str) -> list[Step]:
        return [step for step in self.steps if tool in step.tools]

    def last_run(self) -> list[Step]:
        """The steps of the last tool whose changes are still in effect."""
        undone = self.undone_before(None)
        changing = (step for step in reversed(self.steps) if step.has_changes and step.id not in undone)
        last = next((step for step in changing if step.is_call or step.author is Author.JOB), None)
        return self.of_tool(next(iter(last.tools))) if last else []

    def latest(self, force: bool) -> list[Step]:
        """The last call with changes that is still in effect, and what jobs may have changed after it."""
        steps = [step for step in self.steps if not step.is_mark]
        if force and (left := next((step.left for step in reversed(steps) if _is_decisive(step)), [])):
            return [step for step in steps if step.id in left]
        undone = self.undone_before(None)
        steps = [step for step in steps if step.id not in undone and step.author is not Author.UNDO]
        start = None
        for at in reversed(range(len(steps))):
            step = steps[at]
            if step.has_changes:
                start = at
            # A call without changes is a step only if it started jobs.
            if step.is_call and start is not None:
                return [*(each for each in steps[:at] if _calls_of(each) & _calls_of(step)), *steps[at:]]
        return steps[start:]

    def undone_before(self, step: Step | None) -> set[int]:
        """The steps that were not in effect just before `step`, or are not now."""
        earlier = self._all[: self._places[step.id]] if step else self._all
        return set(next((each.undone for each in reversed(earlier) if each.author is Author.UNDO), []))

    def undone_after(self, steps: Sequence[Step]) -> list[int]:
        """The ids of the steps not in effect once `steps` are undone. Undoing an undo revives some."""
        undone = self.undone_before(None)
        for step in reversed(steps):
            if step.author is Author.UNDO:
                before = self.undone_before(step)
                undone = (undone - (set(step.undone) - before)) | (before - set(step.undone))
        undone |= {step.id for step in steps if not step.is_mark and step.author is not Author.UNDO}
        return sorted(undone & self._places.keys())

    def _find(self, given: object) -> Step:
        number = given.id if isinstance(given, Checkpoint) else given
        if isinstance(number, str) and number.isascii() and number.isdecimal() and len(number) < 19:
            number = int(number)
        if type(number) is not int:
            raise BashwardError(f"a checkpoint or its id is needed, not {given!r:.80}")
        if number not in self._places:
            was_pruned = 0 < number < max(self._places, default=0)
            why = "was pruned, or is not one of this workspace's" if was_pruned else "does not exist"
            raise BashwardError(f"checkpoint {number} {why}")
        step = self._all[self._places[number]]
        if isinstance(given, Checkpoint) and given != step.checkpoint():
            raise BashwardError(f"checkpoint {number} was pruned, or is not one of this workspace's")
        return step


def _calls_of(step: Step) -> set[tuple[str, float]]:
    return {(tool, began) for tool, began in step.tools.items() if began}


def _is_decisive(step: Step) -> bool:
    """After such a step, a forced undo no longer returns to what an earlier undo left in place."""
    return step.is_call or step.author in (Author.UNDO, Author.INTENT)
