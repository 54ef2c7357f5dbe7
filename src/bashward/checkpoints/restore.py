"""From the steps to take back, to what must be done to the files. It reads the index and the store."""

import stat
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal

from bashward.checkpoints import git_state, git_undo
from bashward.checkpoints.git_plan import GitPlan
from bashward.checkpoints.history import Author, History, Step, Trail, trails
from bashward.checkpoints.store import Store
from bashward.errors import BashwardError
from bashward.files import databases
from bashward.files.entries import (
    FULL,
    HIDDEN,
    REASONS,
    Delta,
    Entry,
    Stamp,
    by_reason,
    format_paths,
    is_cache,
    is_git_state,
    is_in_git,
    join,
    parents,
    same,
    split,
)
from bashward.files.tree import STAGING, Action

_UNSURE = "it may be yours or another tool's; force takes it back too"
_PRUNED = "pruned to keep the store small"


class Conflict(BashwardError):
    def __init__(self, paths: Sequence[str]) -> None:
        super().__init__(
            f"nothing was undone, because someone else has changed {format_paths(paths, 20)} since"
        )


class Plan:
    def __init__(
        self, steps: Sequence[Step], history: History, store: Store, *, force: bool, on_host: bool
    ) -> None:
        """Raises Conflict, unless `force`."""
        self.delta: Delta = {}
        """Each path as it is, and as it is to be."""
        self._index, self._store, self._force = store.index, store, force
        self._moves: dict[str, str] = {}
        self._conflicts: set[str] = set()
        self._lost: dict[str, str] = {}
        """Why each of these paths cannot be restored."""
        self._left: dict[str, str] = {}
        """Why each of these paths is left in place."""

        passed_over = [step for step in steps if step.author is Author.UNSURE and not force]
        taken = [step for step in steps if force or step.author is not Author.UNSURE]
        found, unsure = trails(taken), trails(passed_over)
        self._written_by_jobs = {
            path for step in steps if step.author in (Author.JOB, Author.UNSURE) for path in step.delta
        }
        git = GitPlan(found, self._index)
        self.git = git.changes
        """As `delta`, for git's state: by the path of each `.git`, and then by name."""
        self._compare_with_present(
            {path: trail for path, trail in found.items() if git.restores_as_file(path, trail)}
        )
        self._find_moves()
        self._drop_what_is_not_kept(taken)
        self._keep_databases_whole(taken, found, unsure, on_host)
        self._keep_occupied_folders()
        self._provide_parents()
        if self._conflicts and not force:
            raise Conflict(sorted(self._conflicts))
        left = {path: trail for path, trail in unsure.items() if path not in found}
        names = _names({path: trail for path, trail in left.items() if not git.goes_whole(path)})
        self.notes = [f"not restored: {each}" for each in by_reason(self._lost)]
        self.notes += [
            f"left in place: {each}" for each in by_reason(self._left | dict.fromkeys(names, _UNSURE))
        ]
        self.notes += git.notes
        self.tools = [*dict.fromkeys(tool for step in steps for tool in step.tools if step.delta)]
        self.left = [step.id for step in passed_over if step.has_changes]
        self.undone = history.undone_after(steps)
        self.changes_anything = bool(self.delta or self.git) or set(self.undone) != history.undone_before(
            None
        )

    def is_like(self, other: "Plan") -> bool:
        ours, theirs = self.all_changes(), other.all_changes()
        return ours.keys() == theirs.keys() and all(all(map(same, ours[path], theirs[path])) for path in ours)

    def git_facts(self) -> list[str]:
        facts = [fact for name, changes in self.git.items() for fact in git_undo.describe(name, changes)]
        return facts + self.repairs()

    def repairs(self) -> list[str]:
        """A fact for each git folder in which files come back."""
        paths = (f"/{path}" for path, (now, then) in self.delta.items() if then and is_in_git(now, then))
        folders = {path.partition("/.git/")[0].removesuffix("/.git")[1:] for path in paths if "/.git" in path}
        return [f"files of {format_paths([join(each, '.git')])} are restored" for each in sorted(folders)]

    def all_changes(self) -> Delta:
        state = (
            (git_state.key(name, each), pair) for name in self.git for each, pair in self.git[name].items()
        )
        return self.delta | dict(state)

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
                yield Action("remove", path, expects=self._expected(path, now))
        for path, now, then in rows:
            if then and then.is_folder and not (now and now.is_folder):
                yield Action("folder", path)
        for path, source in self._moves.items():
            yield Action("move", path, other=source, expects=self._expected(path, self.delta[path][0]))
        for path, now, then in reversed(rows):
            if now and now.is_folder and not (then and then.is_folder):
                yield Action("remove_folder", path)
        originals = self._hard_link_sources()
        for path, now, then in rows:
            if then and not then.is_folder:
                yield replace(self._making(path, then, originals), expects=self._expected(path, now))
        # Last and from below, since a folder's mode may forbid all else.
        for path, _, then in reversed(rows):
            if then and then.is_folder:
                yield Action("mode", path, then[:8])

    def _expected(self, path: str, now: Entry | None) -> Stamp | Literal["anything"] | None:
        """What the user saves while the undo runs is in no checkpoint, and so must not be replaced."""
        if path in self._written_by_jobs or _is_nobodys_work(path, *self.delta[path]):
            return "anything"
        return now[:8] if now and not stat.S_ISDIR(now.mode) else None

    def _compare_with_present(self, found: Mapping[str, Trail]) -> None:
        for path, trail in sorted(found.items()):
            now, then = self._index.get(path), trail.first
            if trail.halfway and (staged := self._index.get(staging := join(split(path)[0], STAGING))):
                self.delta[staging] = staged, None
            if now and then and now.is_closed_folder and then.is_closed_folder:
                if not is_cache(path):
                    self._lost[f"what changed in {path}"] = REASONS[then.omitted]
            elif not same(now, then):
                self.delta[path] = now, then
                if not (trail.is_only_ours(now) or _is_nobodys_work(path, now, then)):
                    self._conflicts.add(path)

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
                if not is_cache(path):
                    self._lost[path] = REASONS.get(then.omitted, _PRUNED)
        # Otherwise `gzip big` would be undone by removing the only copy.
        may_be_last_copy = bool(self._lost)
        began = int(min((step.time for step in steps), default=0) * 1e9)
        for path, (now, then) in [*self.delta.items()]:
            if path in moved or not now or not now.omitted or (is_cache(path) and not then):
                continue
            if now.is_closed_folder or (now.omitted == HIDDEN and then):
                stays = True
            elif path in self._conflicts:
                stays = self._force  # even force must not destroy a person's only copy
            elif then and then.omitted:
                stays = False  # only its mode is put back
            elif now.omitted == FULL and not (then or self._force):
                stays = True  # no redo could bring it back
            else:
                # A file that is older than the call was moved here from where we do not look.
                stays = may_be_last_copy or now.mtime < began - 50_000_000
            if stays:
                self._drop(path)
                self._left[path] = REASONS[now.omitted]

    def _keep_databases_whole(
        self, steps: Sequence[Step], found: Mapping[str, Trail], unsure: Mapping[str, Trail], on_host: bool
    ) -> None:
        """A database and its journals all go back to the same moment, or all stay as they are."""
        names = databases.find_databases([*found, *self._index.journals()])
        names = {name for name in names if not self.delta.keys().isdisjoint(databases.files_of(name))}
        in_use = set()
        if names and on_host:
            in_use = databases.locked_inodes() | databases.open_inodes({split(name)[1] for name in names})
        for name in sorted(names):
            paths = databases.files_of(name)
            first = next(step for step in steps if not step.delta.keys().isdisjoint(paths))
            pairs = {path: (now := self._index.get(path), _before(first, path, now)) for path in paths}
            if any(entry and not stat.S_ISREG(entry.mode) for pair in pairs.values() for entry in pair):
                continue
            changing = {
                path: pair for path, pair in pairs.items() if not same(*pair) and path not in self._moves
            }
            if any(now and now.inode in in_use for now, _ in pairs.values()):
                why = f"a program has that database open; close it, and undo to checkpoint {first.id}"
            elif any(path in unsure for path in paths if not databases.is_scratch(path)):
                why = _UNSURE
            elif any(then and not self._can_make(now, then) for now, then in changing.values()) or (
                name in changing and name not in first.delta
            ):
                why = "a database comes back whole or not at all"
            else:
                expected = {path: found[path].first for path in changing if path in found}
                self._conflicts |= {
                    path
                    for path, (_, then) in changing.items()
                    if not databases.is_scratch(path)
                    and not (path in expected and same(expected[path], then))
                }
                if all(
                    path in self.delta or not (now and now.omitted) for path, (now, _) in changing.items()
                ):
                    self.delta |= changing
                    continue
                why = "a database comes back whole or not at all"
            for path in paths:
                if path in self.delta:
                    self._drop(path)
            self._lost[name] = why

    def _can_make(self, now: Entry | None, then: Entry) -> bool:
        if then.omitted:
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
                    self._lost[path] = "a folder with other files has its name"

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
                    self._lost[path] = f"{format_paths([folder])} is in the way"
                    break
                if folder not in self.delta:
                    self._conflicts.add(folder)
                self.delta[folder] = now, then._replace(mode=stat.S_IFDIR | 0o755, ref="", omitted="")

    def _drop(self, path: str) -> None:
        del self.delta[path]
        self._conflicts.discard(path)
        if source := self._moves.pop(path, None):
            self._drop(source)

    def _hard_link_sources(self) -> dict[tuple[int, int, str], str]:
        """For each file that had several names: a name that is unchanged, to link the others to."""
        if not any(then and then.digest and then.links > 1 for _, then in self.delta.values()):
            return {}
        return {
            (entry.inode, entry.mode, entry.ref): path
            for path, entry in self._index.below("")
            if entry.digest and path not in self.delta
        }

    def _making(self, path: str, then: Entry, originals: dict[tuple[int, int, str], str]) -> Action:
        if stat.S_ISLNK(then.mode):
            return Action("link", path, then[:8], then.ref)
        if stat.S_ISFIFO(then.mode):
            return Action("pipe", path, then[:8])
        if not then.digest:
            return Action("mode", path, then[:8])
        if (
            then.links > 1
            and (original := originals.setdefault((then.inode, then.mode, then.ref), path)) != path
        ):
            return Action("hard_link", path, other=original)
        return Action("file", path, then[:8], content=self._store.stream(then.digest))


def _identity(entry: Entry) -> tuple[int, ...]:
    return stat.S_IFMT(entry.mode), entry.inode, entry.size, entry.mtime


def _is_nobodys_work(path: str, now: Entry | None, then: Entry | None) -> bool:
    """Whether a path may be replaced though someone else changed it. Even `git status` writes the index."""
    if is_cache(path):
        return all(entry is None or entry.omitted for entry in (now, then))
    is_index = is_in_git(now, then) and path.endswith("/index")
    return is_index or databases.is_scratch(path) or bool(now and now.is_closed_folder)


def _before(step: Step, path: str, now: Entry | None) -> Entry | None:
    """A file of a database, as it was before a step. Those of version 1 list only the files that changed."""
    if path in step.delta:
        return step.delta[path][0]
    return now if now and now.mtime < step.time * 1e9 else None


def _names(found: Mapping[str, Trail]) -> list[str]:
    files = [path for path, each in found.items() if not (is_cache(path) or is_in_git(each.first, each.last))]
    return sorted(files) + (["git's state"] if any(map(is_git_state, found)) else [])
