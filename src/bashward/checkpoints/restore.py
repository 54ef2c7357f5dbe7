"""From the steps to take back, to what must be done to the files. It reads the index and the store."""

import json
import stat
from collections import defaultdict
from collections.abc import Iterator, Sequence

from bashward.checkpoints.authors import writing_parts
from bashward.checkpoints.history import Author, Step, trails
from bashward.checkpoints.index import Index
from bashward.checkpoints.store import Store
from bashward.errors import BashwardError
from bashward.files.entries import (
    FULL,
    GIT,
    HIDDEN,
    REASONS,
    Delta,
    Entry,
    Stamp,
    format_paths,
    is_bytecode,
    join,
    parents,
    same,
    split,
)
from bashward.files.tree import STAGING, Action

_PRUNED = "pruned to keep the store small"


class Conflict(BashwardError):
    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(
            f"nothing was undone, because someone else has changed {format_paths(paths, 20)} since"
        )


class Plan:
    def __init__(self, steps: Sequence[Step], index: Index, store: Store, *, force: bool) -> None:
        """Raises Conflict, unless `force`."""
        self.delta: Delta = {}
        """Each path as it is, and as it is to be."""
        self.notes: list[str] = []
        self._index, self._store, self._force = index, store, force
        self._moves: dict[str, str] = {}
        self._conflicts: set[str] = set()
        self._lost: dict[str, list[str]] = defaultdict(list)
        self._left: dict[str, list[str]] = defaultdict(list)

        self._aim(steps)
        self._find_moves()
        self._drop_what_is_not_kept(steps)
        self._name_unseen_changes(steps)
        self._keep_occupied_folders()
        self._provide_parents()
        if self._conflicts and not force:
            raise Conflict(sorted(self._conflicts))
        self.notes += [f"not restored: {format_paths(paths)} ({why})" for why, paths in self._lost.items()]
        self.notes += [f"left in place: {format_paths(paths)} ({why})" for why, paths in self._left.items()]

    def actions(self) -> Iterator[Action]:
        moved = {*self._moves, *self._moves.values()}
        rows = [
            (path, None if path in moved else now, then)
            for path, (now, then) in sorted(self.delta.items())
            if path not in self._moves and moved.isdisjoint(parents(path))
        ]
        for path, now, then in rows:
            if now and now.is_closed_folder:
                yield Action("remove_tree", path)
            elif now and not now.is_folder and (then is None or then.is_folder):
                yield Action("remove", path)
        for path, now, then in rows:
            if then and then.is_folder and not (now and now.is_folder):
                yield Action("folder", path)
        for path, source in self._moves.items():
            yield Action("move", path, other=source)
        for path, now, then in reversed(rows):
            if now and now.is_folder and not (then and then.is_folder):
                yield Action("remove_folder", path)
        twins = self._twins()
        for path, _, then in rows:
            if then and not then.is_folder:
                yield self._making(path, then, twins)
        # Last and from below, since a folder's mode may forbid all else.
        for path, _, then in reversed(rows):
            if then and then.is_folder:
                yield Action("mode", path, _stamp(then))

    def _aim(self, steps: Sequence[Step]) -> None:
        unsure = {path for step in steps if step.author is Author.UNSURE for path in step.delta}
        found = trails(step for step in steps if self._force or step.author is not Author.UNSURE)
        for path, trail in sorted(found.items()):
            now, then = self._index.get(path), trail.first
            if trail.halfway and (staged := self._index.get(staging := join(split(path)[0], STAGING))):
                self.delta[staging] = staged, None
            if now and then and now.omitted == then.omitted == GIT:
                self.notes += {*_moved_branches(path, then, trail.last or now)} - {*self.notes}
            elif now and then and now.is_closed_folder and then.is_closed_folder:
                if not is_bytecode(path):
                    self._lost[REASONS[then.omitted]].append(f"what changed in {path}")
            elif not same(now, then):
                self.delta[path] = now, then
                is_foreign = trail.foreign or not trail.explains(now)
                if is_foreign and not (now and now.is_closed_folder) and not _only_bytecode(path, now, then):
                    self._conflicts.add(path)
        if left := sorted(path for path in unsure - found.keys() if not is_bytecode(path)):
            self._left["a job or a person may have changed it; force takes it back too"] = left

    def _find_moves(self) -> None:
        """What is not kept can still be put back if it was only moved."""
        leaving = {_identity(now): path for path, (now, _) in self.delta.items() if now and now.inode}
        for path, (now, then) in [*self.delta.items()]:
            if not then or not then.omitted or (now and stat.S_ISDIR(now.mode)):
                continue
            source = leaving.pop(_identity(then), None)
            if source and source != path and self._is_free(source):
                self._moves[path] = source

    def _is_free(self, path: str) -> bool:
        """Whether what was there before can be put back after a move away from it."""
        then = self.delta[path][1]
        return then is None or (not then.is_folder and self._can_make(None, then))

    def _drop_what_is_not_kept(self, steps: Sequence[Step]) -> None:
        moved = {*self._moves, *self._moves.values()}
        for path, (now, then) in [*self.delta.items()]:
            if path not in moved and then and not self._can_make(now, then):
                self._drop(path)
                if not is_bytecode(path):
                    self._lost[REASONS.get(then.omitted, _PRUNED)].append(path)
        # Otherwise `gzip big` would be undone by removing the only copy.
        may_be_last_copy = bool(self._lost)
        began = int(min((step.time for step in steps), default=0) * 1e9)
        for path, (now, then) in [*self.delta.items()]:
            if path in moved or not now or not now.omitted or (is_bytecode(path) and not then):
                continue
            if now.omitted == GIT or now.is_closed_folder or (now.omitted == HIDDEN and then):
                stays = True
            elif path in self._conflicts:
                stays = self._force  # which must not cost a person's work for good
            elif then and then.omitted not in ("", FULL):
                stays = False  # only its mode is put back
            else:
                # A file that is older than the call was moved here from where we do not look.
                stays = may_be_last_copy or now.mtime < began - 50_000_000
            if stays:
                self._drop(path)
                self._left[REASONS[now.omitted]].append(path)

    def _name_unseen_changes(self, steps: Sequence[Step]) -> None:
        """We do not look into an ignored folder, but a command may say that it writes there."""
        words = {word for step in steps for word in writing_parts(step.label).split()}
        for folder in sorted(
            {each for word in words for each in parents(word.strip("'\">").removeprefix("./"))}
        ):
            entry, text = self._index.get(folder), f"what changed in {folder}"
            if entry and entry.is_closed_folder and text not in self._lost.get(REASONS[entry.omitted], ()):
                self._lost[REASONS[entry.omitted]].append(text)

    def _can_make(self, now: Entry | None, then: Entry) -> bool:
        if then.omitted not in ("", FULL):
            return bool(now and stat.S_ISREG(now.mode) and then.ref and now.ref == then.ref)
        return not then.digest or self._store.has(then.digest)

    def _keep_occupied_folders(self) -> None:
        for path, (now, then) in sorted(self.delta.items(), reverse=True):
            if not (now and now.is_folder) or (then and then.is_folder) or path in self._moves.values():
                continue
            inside = (join(path, name) for name in self._index.entries(path))
            if staying := [each for each in inside if each not in self.delta or self.delta[each][1]]:
                self._drop(path)
                if then:
                    self._conflicts.update(staying)
                    self._lost["a folder with other files has its name"].append(path)

    def _provide_parents(self) -> None:
        for path, (_, then) in sorted(self.delta.items()):
            for folder in reversed([*parents(path)]) if then else ():
                now = self._index.get(folder)
                coming = self.delta[folder][1] if folder in self.delta else now
                if coming and coming.is_folder:
                    continue
                assert then
                if now and now.omitted:
                    self._drop(path)
                    self._lost[f"{format_paths([folder])} is in the way"].append(path)
                    break
                if folder not in self.delta:
                    self._conflicts.add(folder)
                self.delta[folder] = now, then._replace(mode=stat.S_IFDIR | 0o755, ref="", omitted="")

    def _drop(self, path: str) -> None:
        del self.delta[path]
        self._conflicts.discard(path)
        if source := self._moves.pop(path, None):
            self._drop(source)

    def _twins(self) -> dict[tuple[int, int, str], str]:
        """For files that had several names: one that is as it was, to link the others to."""
        if not any(then and then.digest and then.links > 1 for _, then in self.delta.values()):
            return {}
        return {
            (entry.inode, entry.mode, entry.ref): path
            for path, entry in self._index.below("")
            if entry.digest and path not in self.delta
        }

    def _making(self, path: str, then: Entry, twins: dict[tuple[int, int, str], str]) -> Action:
        if stat.S_ISLNK(then.mode):
            return Action("link", path, _stamp(then), then.ref)
        if stat.S_ISFIFO(then.mode):
            return Action("pipe", path, _stamp(then))
        if not then.digest:
            return Action("mode", path, _stamp(then))
        if then.links > 1 and (twin := twins.setdefault((then.inode, then.mode, then.ref), path)) != path:
            return Action("twin", path, other=twin)
        if (content := self._store.get(then.digest)) is None:
            raise BashwardError(f"the earlier content of {format_paths([path])} was pruned just now")
        return Action("file", path, _stamp(then), content=[content])


def _stamp(entry: Entry) -> Stamp:
    return entry[:8]


def _identity(entry: Entry) -> tuple[int, ...]:
    return stat.S_IFMT(entry.mode), entry.inode, entry.size, entry.mtime


def _only_bytecode(path: str, now: Entry | None, then: Entry | None) -> bool:
    return is_bytecode(path) and all(entry is None or entry.omitted for entry in (now, then))


def _moved_branches(path: str, before: Entry, after: Entry) -> list[str]:
    old, new = json.loads(before.ref), json.loads(after.ref)
    place = f" in {format_paths([split(path)[0]])}" if "/" in path else ""
    facts = []
    for name in sorted(old.keys() | new.keys()):
        was, now = (_short(each.get(name, "")) for each in (old, new))
        if old.get(name) == new.get(name):
            continue
        if name == "HEAD":
            facts.append(f"HEAD moved from {was} to {now}")
        elif name.startswith("refs/"):
            how = f"moved from {was} to {now}" if was and now else f"was {'made' if now else 'deleted'}"
            facts.append(f"the branch {_short(name)} {how}" + ("" if was and now else f" at {was or now}"))
        else:
            facts.append(f".git/{name} changed")
    return [f"git's state{place} is not undone: {format_paths(facts, 3)}"] if facts else []


def _short(reference: str) -> str:
    return reference.partition("refs/heads/")[2] or reference[:10]
