"""One tool's checkpoints: noticing changes, and taking them back. Every method blocks."""

import contextlib
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from bashward.checkpoints import pruning
from bashward.checkpoints.history import Author, History, Step, checkpoint_of, folded, trails
from bashward.checkpoints.index import Index
from bashward.checkpoints.restore import Plan
from bashward.checkpoints.scan import Scan
from bashward.checkpoints.selection import Selection
from bashward.checkpoints.store import Slow, Store, StoredTool
from bashward.checkpoints.values import Checkpoint, Undone
from bashward.errors import BashwardError
from bashward.files.entries import Delta, format_paths, same, visible
from bashward.files.tree import Tree
from bashward.sandbox.protocol import SandboxSpec

Blame = Callable[[Delta], list[tuple[Author, str, Delta]]]
"""Shares out what a scan found: who made each part, and the label for it."""

_OVERHEAD = 400
"""Bytes that the store needs for a file besides its content."""


class StoreError(BashwardError):
    pass


def by(author: Author, label: str = "") -> Blame:
    return lambda delta: [(author, label, delta)]


@contextlib.contextmanager
def explained(folder: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        is_damaged = type(error) is sqlite3.DatabaseError
        advice = "; remove that folder to start afresh" if is_damaged else ""
        if "I/O" in str(error):
            advice = "; perhaps the disk is full"
        raise StoreError(f"cannot use the checkpoints in {folder}: {error}{advice}") from None
    except BashwardError:
        raise
    except OSError as error:
        place = f" ({error.filename})" if isinstance(error.filename, str) else ""
        raise StoreError(f"checkpoints failed: {error.strerror or error}{place}") from None


class Recorder:
    index: Index
    tool: int

    def __init__(self, store: Store, tree: Tree, spec: SandboxSpec, *, on_host: bool) -> None:
        self.store, self.tree = store, tree
        self.history = History()
        self.selection = Selection(spec, on_host, tree.small_file)
        self.pulse: Callable[[int, int], None] = lambda done, found: None
        """Called often during a scan, which it may end by raising."""
        self.from_outside: list[Step] = []
        """Undos that another process made of this tool's calls. The owner takes them away."""
        self._settings = spec.config.checkpoints
        self._owns = False
        self._size = 0
        """An upper bound, as far as this process knows."""

    def begin(self, facts: dict[str, object], on_added: Callable[[int], None]) -> None:
        """The first checkpoint of a new tool. It starts from the last tool's index, if that fits."""
        store, self.tool = self.store, 0
        with self._scanning(hurry=False):
            fitting = [tool for tool in store.tools() if tool.facts["key"] == self.selection.key]
            self.index = Index(store, fitting[-1].manifest if fitting else "")
            hints = self.tree.hints(thorough=True)
            facts = {**facts, "key": self.selection.key, "excluded": self.selection.excluded()}
            has_new_rules = bool(fitting) and fitting[-1].facts["excluded"] != facts["excluded"]
            scan = self._scan(hints, hurry=False, first=True, has_new_rules=has_new_rules)
            self.index.update(scan.updates, scan.fingerprints)
            self.tool = store.add_tool(facts, self.index.save())
            on_added(self.tool)
            store.add_step(self.tool, opened := Step(1, Author.MARK, "opened", time.time()))
            dropped = pruning.drop_tools(store, time.time() - self._settings.max_age_days * pruning.DAY)
        self.tree.seen()
        self.history.add(opened)
        self._owns = True
        store.make_quick()
        if dropped:
            pruning.tidy(store)

    def resume(self, tool: StoredTool) -> None:
        """Go on with the history of a tool of another process."""
        self.tool, self.index = tool.id, Index(self.store, tool.manifest)
        for step in self.store.steps(tool.id):
            self._adopt(step, replay=step.number > tool.step)

    def record(
        self, blame: Blame, began: float, *, thorough: bool = False, hurry: bool = False
    ) -> list[Step]:
        """Note what has changed since the last look. In a `hurry`, raises Slow unless that is little."""
        if (hints := self.tree.hints(thorough)) == {}:
            return []
        steps: list[Step] = []
        with self._scanning(hurry):
            self._catch_up()
            scan = self._scan(hints, hurry=hurry)
            for author, label, delta in blame(found) if (found := scan.delta()) else ():
                if delta:
                    steps.append(Step(self.history.last + len(steps) + 1, author, label, began, delta))
                    self._size += self.store.add_step(self.tool, steps[-1])
        self.index.update(scan.updates, scan.fingerprints)
        self.tree.seen()
        for step in steps:
            self.history.add(step)
        if not hurry:
            self._make_room_for_more()
            self.store.flush()
        return steps

    def mark(self, label: str, author: Author = Author.MARK) -> Checkpoint:
        return checkpoint_of(self._append(Step(0, author, label, time.time())))

    def delta(self, since: object) -> Delta:
        """What the tool changed since a checkpoint, as those paths were then and as they are now."""
        steps = self.history.since(0 if since is None else self.history.find(since), unsure=True)
        pairs = ((path, (trail.first, self.index.get(path))) for path, trail in trails(steps).items())
        return {path: pair for path, pair in pairs if not same(*pair)}

    def plan(self, to: object, force: bool) -> tuple[Plan, list[int]]:
        """Also gives the steps that will not be in effect afterwards. Call `record` first, thoroughly."""
        history = self.history
        number = history.last + 1 if to is None else history.find(to)
        steps = history.latest() if to is None else history.since(number, unsure=True)
        plan = Plan(steps, self.index, self.store, force=force)
        return plan, sorted({*history.undone_at(number), *(step.number for step in steps)})

    def undo(self, plan: Plan, undone: list[int], blame: Blame) -> Undone:
        """`blame` is for what others change meanwhile."""
        if not plan.delta and undone == self.history.undone_at(self.history.last + 1):
            return Undone(notes=plan.notes)
        # Written first, so that a second try knows the first one's work from a person's.
        intent = self._append(Step(0, Author.INTENT, "an undo", time.time(), plan.delta))
        try:
            failed = self.tree.apply(plan.actions())
        except OSError as error:
            cause = error.strerror or error
            raise StoreError(f"the undo stopped half way: {cause}; mend that, and undo again") from None
        done = Step(0, Author.UNDO, "an undo", intent.time, undone=undone, replaces=intent.number)
        with self._scanning(hurry=False):
            self._catch_up()
            with self.selection.hidden.after_our_changes():
                scan = self._scan(self.tree.hints(thorough=False), hurry=False)
            found = scan.delta()
            # The owner of an open tool may have seen a part of it first.
            after = {path: scan.updates.get(path, self.index.get(path)) for path in plan.delta}
            done.delta = {
                path: (now, after[path])
                for path, (now, _) in plan.delta.items()
                if not same(now, after[path])
            }
            others = {path: pair for path, pair in found.items() if path not in plan.delta}
            steps = [Step(0, *part[:2], intent.time, part[2]) for part in (blame(others) if others else ())]
            for count, step in enumerate(steps := [done, *steps], 1):
                step.number = self.history.last + count
                self._size += self.store.add_step(self.tool, step)
        self.index.update(scan.updates, scan.fingerprints)
        self.tree.seen()
        for step in steps:
            self.history.add(step)
        reasons = dict.fromkeys(failed.values())
        notes = [
            f"not restored: {format_paths(p for p in failed if failed[p] == why)} ({why})" for why in reasons
        ]
        return Undone(visible(done.delta), [*notes, *plan.notes], done.number)

    @contextlib.contextmanager
    def _scanning(self, hurry: bool) -> Iterator[None]:
        try:
            with self.store.writing(hurry):
                if not hurry:
                    self._size = self.store.size()
                yield
        finally:
            self.tree.rest()

    def _scan(
        self, hints: dict[str, bool] | None, *, hurry: bool, first: bool = False, has_new_rules: bool = False
    ) -> Scan:
        scan = Scan(
            self.tree, self.index, self.selection, self.store, hurry=hurry, first=first, pulse=self.pulse
        )
        limit, is_pruned = self._settings.max_store_size, False

        def make_room(size: int) -> bool:
            nonlocal is_pruned
            size += _OVERHEAD
            if 0 < limit < self._size + size:
                if hurry:
                    raise Slow
                self._size = self.store.size()
                if limit < self._size + size and not is_pruned:
                    is_pruned = True
                    self._prune(limit // 2, {entry.digest for entry in scan.updates.values() if entry})
                if limit < self._size + size:
                    return False
            self._size += size
            return True

        if has_new_rules:
            scan.new_rules.add("")
        scan.look(hints)
        scan.read(make_room)
        return scan

    def _make_room_for_more(self) -> None:
        """The lists of changes take room too, and a tool may stay open for longer than the age limit."""
        steps, limit = self.history.steps, self._settings.max_store_size
        oldest = next((step.time for step in steps[1:-1] if not step.pruned), time.time())
        before = time.time() - self._settings.max_age_days * pruning.DAY
        if self._owns and oldest < before:
            with self.store.writing():
                self._fold(sum(step.time < before for step in steps), set())
        elif 0 < limit < self._size and self._has_old_steps():
            with self.store.writing():
                self._prune(limit // 2, set())

    def _prune(self, size: int, spared: set[str]) -> None:
        """Closed tools go first, and then this one's oldest calls. The last call always stays."""
        if self.tool and not self._owns:
            return
        if not self.tool:  # so far, only a closed tool holds on to what the index names
            spared |= {self.index.save(), *self.index.digests()}
        pruning.drop_tools(self.store, 0, size, spared)
        while self.store.size() > size and self._has_old_steps():
            self._fold(max(len(self.history.steps) // 2, 2 + self.history.steps[1].pruned), spared)
        self._size = self.store.size()

    def _has_old_steps(self) -> bool:
        return self._owns and any(not step.pruned for step in self.history.steps[1 : self._foldable()])

    def _foldable(self) -> int:
        steps = self.history.steps
        calls = (at for at in reversed(range(len(steps))) if steps[at].author in (Author.CALL, Author.INTENT))
        return min(next(calls, len(steps)), len(steps) - 1)

    def _fold(self, end: int, spared: set[str]) -> None:
        steps = self.history.steps
        if old := steps[1 : min(end, self._foldable())]:
            self.store.remove_steps(self.tool, old[0].number, old[-1].number)
            self.store.add_step(self.tool, step := folded(old))
            self.store.rebase(self.tool, self.index.save(), self.history.last)
            self.store.collect(spared)
            steps[1 : 1 + len(old)] = [step]

    def _append(self, step: Step) -> Step:
        with self.store.writing():
            self._catch_up()
            step.number = self.history.last + 1
            self._size += self.store.add_step(self.tool, step)
        self.history.add(step)
        return step

    def _catch_up(self) -> None:
        for step in self.store.steps(self.tool, after=self.history.last):
            self._adopt(step, replay=True)
            if step.author is Author.UNDO:
                self.from_outside.append(step)

    def _adopt(self, step: Step, replay: bool) -> None:
        self.history.add(step)
        if replay and step.author is not Author.INTENT:
            self.index.update({path: after for path, (_, after) in step.delta.items()}, {})
