"""Recording a workspace's changes in its store, and taking them back. Every method blocks."""

import contextlib
import dataclasses
import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from bashward.checkpoints import authors, borrowing, git_links, git_undo, heartbeat, pruning
from bashward.checkpoints.authors import Evidence
from bashward.checkpoints.git_state import FOLDER, Repositories, without_unsafe
from bashward.checkpoints.heartbeat import Heartbeat, ToolStatus
from bashward.checkpoints.history import Author, History, Step, has_news, trails
from bashward.checkpoints.restore import Plan
from bashward.checkpoints.scan import Occasion, Scan
from bashward.checkpoints.selection import Selection
from bashward.checkpoints.store import Store, StoreError
from bashward.checkpoints.values import Undone
from bashward.errors import BashwardError
from bashward.files.entries import (
    GIT,
    Delta,
    Entry,
    by_reason,
    format_paths,
    is_git_state,
    join,
    parents,
    same,
    visible,
)
from bashward.files.search import inode_of
from bashward.files.tree import NEWER, Tree
from bashward.guards.git.storage import recover
from bashward.guards.mounts.ownership import keeping_owner
from bashward.host.git import GitError
from bashward.sandbox.protocol import SandboxSpec

Choice = Callable[[History], Sequence[Step]]
"""Picks the steps to show or to take back."""

_TICK = 20_000_000
"""Nanoseconds by which a file's time may lag behind the clock."""
_FULL = 1 << 20
"""A disk with fewer free bytes counts as full, unless it reports no size at all."""


class Recorder:
    def __init__(
        self,
        store: Store,
        tree: Tree,
        spec: SandboxSpec,
        files: str,
        tool: str = "",
        *,
        watched: bool = False,
    ) -> None:
        """`files` is the sandbox's trait of that name. Without a `tool`, it acts for the user."""
        self.store, self.tree, self.tool = store, tree, tool
        self.selection = Selection(spec, tree, files)
        self.has_files_not_kept = False
        """Whether the last scan left out a file that may be somebody's only copy."""
        self.notices: list[str] = []
        """What went wrong as a killed tool's git work crossed. The owner tells them, and clears the list."""
        self._settings = spec.config.checkpoints
        self._protects_git = spec.config.sandbox.protect_git and self.selection.on_host
        self._repositories = None
        if self.selection.on_host:
            with_parent = spec.config.sandbox.parent_repository
            self._repositories = Repositories(spec.workspace, watched=watched, with_parent=with_parent)
        self._looked = 0.0
        self._top = inode_of(spec.workspace)

    def close(self) -> None:
        if self._repositories:
            self._repositories.watcher.close()

    def is_up_to_date(self) -> bool:
        """Whether the kernel has seen no change since the last scan. This takes microseconds."""
        now = time.time()
        if not self._repositories or self._hints(False) != {} or not self._repositories.watcher.is_quiet():
            return False
        self._looked = now
        return True

    def _hints(self, thorough: bool) -> Mapping[str, bool] | None:
        """The tree's hints, or None if the workspace was replaced, of which the kernel sends no event."""
        if self.selection.on_host:
            top, self._top = self._top, inode_of(self.selection.workspace)
            thorough |= top != self._top
        return self.tree.hints(thorough)

    def open(
        self, facts: dict[str, Any], pulse: Callable[[int, int], None] = lambda done, found: None
    ) -> Heartbeat:
        """Take a tool's first checkpoint. `pulse` is as for `Scan`."""
        store, selection = self.store, self.selection
        with contextlib.ExitStack() as failure:
            with store.alone():
                with self._scanning() as statuses:
                    others = [store.tool(name) for name, status in statuses.items() if status.alive]
                    is_new = store.note("selection") != selection.key
                    occasion = Occasion(True, is_new, may_keep_less=is_new and not others)
                    may_borrow = selection.guards_git and all(each.get("guards_git") for each in others)
                    scan = self._scan(None, occasion, "borrow" if may_borrow else "return", pulse)
                    self._write(scan, statuses, Evidence())
                    store.set_note("selection", selection.key)
                    store.set_tool(self.tool, {**facts, "guards_git": selection.guards_git})
                self._finish_killed(statuses)
                self.add(Author.OPENED, "opened")
                beat = failure.enter_context(contextlib.closing(Heartbeat(store.folder, self.tool)))
                store.use_write_ahead_log()
                self.tidy()
            failure.pop_all()
        return beat

    def record(self, evidence: Evidence, *, thorough: bool = False, ours_since: float | None = None) -> None:
        """Record what changed since any tool's last scan. `ours_since` is the start of a call that ended."""
        hints = self._hints(thorough)
        if hints == {} and (not self._repositories or self._repositories.watcher.hints() == {}):
            return
        occasion = Occasion(
            not self._looked, ours_since=int(ours_since * 1e9) - _TICK if ours_since else None
        )
        with self.store.alone():
            with self._scanning() as statuses:
                self._write(self._scan(hints, occasion), statuses, evidence)
            self._finish_killed(statuses)
        self.tidy()

    def _finish_killed(self, statuses: Mapping[str, ToolStatus]) -> None:
        """After a scan: carry over what killed commands did in their private repositories, as their work.

        Left to a later start, that would pass for the user's work, and could even come after their undo.
        """
        killed = {name: status for name, status in statuses.items() if status.was_killed_at_work}
        if not (killed and self._repositories and (problems := recover(self._repositories.has))):
            return
        self.notices += filter(None, problems.values())
        with self._scanning() as present:
            late = {name: dataclasses.replace(status, time=time.time()) for name, status in killed.items()}
            self._write(self._scan(self._hints(True), Occasion()), present | late, Evidence())

    def tidy(self) -> None:
        if pruning.is_due(self.store, self._settings):
            with self.store.writing():
                pruning.tidy(self.store, self._settings)
            self.store.shrink()

    def add(self, author: Author, label: str, began: float = 0.0) -> Step:
        """Add a step without changes, such as a named checkpoint."""
        with self.store.writing():
            return self.store.add_step(Step(author, label, began or time.time(), {self.tool: began}))

    def history(self) -> History:
        open_tools = [name for name, status in heartbeat.statuses(self.store.folder).items() if status.alive]
        return History(self.store.steps(), self.tool, open_tools)

    def delta(self, choose: Choice) -> Delta:
        """The paths that some steps changed, as they were before and as they are now."""
        with self.store.writing():
            found = trails(self.store.load(choose(self.history())))
            now = self._present(found)
        pairs = ((path, (trail.first, now[path])) for path, trail in found.items())
        return {path: pair for path, pair in pairs if not same(*pair)}

    def plan(self, choose: Choice, evidence: Evidence, *, force: bool) -> Plan:
        """Raises Conflict, unless `force`."""
        with self.store.alone():
            self.record(evidence, thorough=True)
            with self.store.writing():
                steps = self.store.load(choose(history := self.history()))
                statuses = heartbeat.statuses(self.store.folder)
                running = {
                    name for name, each in statuses.items() if each.call is not None and not each.call_ended
                }
                if any(not running.isdisjoint(step.tools) for step in steps):
                    raise BashwardError("a call is running in this workspace; wait for it, or stop it")
                self._present({path for step in steps for path in step.delta})
                return Plan(steps, history, self.store, force=force, on_host=self.selection.on_host)

    def undo(self, choose: Choice, evidence: Evidence, *, force: bool, shown: Plan | None = None) -> Undone:
        """Raises, and changes nothing, if the plan now differs from the one that the user was `shown`."""
        with self.store.alone():
            plan = self.plan(choose, evidence, force=force)
            if shown and not plan.is_like(shown):
                raise BashwardError("nothing was undone, because those files have changed meanwhile")
            if not plan.changes_anything:
                return Undone(notes=plan.notes)
            tools = dict.fromkeys([*plan.tools, *([self.tool] if self.tool else [])], 0.0)
            # Stored first, so that a retry after a kill can tell this undo's changes from the user's.
            intent = Step(
                Author.INTENT, "an undo", time.time(), tools, has_changes=True, delta=plan.all_changes()
            )
            with self.store.writing():
                self.store.add_step(intent)
            try:
                failed = self.tree.apply(plan.actions())
            except OSError as error:
                raise _stopped(error.strerror or error) from None
            notes = [f"not restored: {each}" for each in by_reason(failed)]
            intent.delta = {path: pair for path, pair in intent.delta.items() if failed.get(path) != NEWER}
            facts = self._restore_git(plan, notes) + plan.repairs()
            done = self._record_undo(plan, intent, evidence)
        return Undone(visible(done.delta), [*notes, *plan.notes], done.id, facts)

    def _restore_git(self, plan: Plan, notes: list[str]) -> list[str]:
        facts = []
        # A submodule's git folder lies in that of the repository around it, which must be back first.
        for repository, changes in sorted(plan.git.items(), key=lambda item: item[0].count("/")):
            assert self._repositories
            try:
                guarded = self._guarded_around(repository)
                if folder := changes.get(FOLDER, (None, None))[1]:
                    git_links.relink(self.selection.workspace, repository, changes, guarded)
                if not (checkout := self._repositories.locate(repository)):
                    raise GitError("it is no longer a repository")
                if not any(map(checkout.common.is_relative_to, guarded)):
                    git_links.refuse_links(checkout.common)
                state = self._repositories.read(repository, checkout)
                if folder:
                    changes = git_links.from_present(
                        changes, state, self._repositories.elsewhere.get(repository, ())
                    )
                with keeping_owner(checkout.common):
                    git_undo.restore(checkout, changes, state, self.store)
                facts += git_undo.describe(repository, changes)
            except (GitError, OSError) as error:
                # Git does not always name the cause. Once recorded as done, the undo could not be repeated.
                disk = shutil.disk_usage(self.selection.workspace)
                if "No space" in str(error) or disk.free < min(_FULL, disk.total):
                    raise _stopped("the disk is full") from None
                notes.append(f"not restored: git's state in {format_paths([repository])} ({error})")
        return facts

    def _guarded_around(self, repository: str) -> list[Path]:
        """Of the git folders of a checkout and of those around it, the ones that commands cannot write."""
        if not (self._repositories and self.selection.guards_git):
            return []
        workspace, found = self.selection.workspace, []
        for folder in {"", *parents(repository)}:
            if checkout := self._repositories.locate(join(folder, ".git")):
                entry = self.store.index.get(os.path.relpath(checkout.common, workspace))
                if (entry and entry.omitted == GIT) or not checkout.common.is_relative_to(workspace):
                    found.append(checkout.common)
        return sorted(found)

    def _record_undo(self, plan: Plan, intent: Step, evidence: Evidence) -> Step:
        folders = {path for path, (_, then) in plan.delta.items() if then and then.is_folder}
        occasion = Occasion(ours_since=int(intent.time * 1e9) - _TICK, restored=folders)
        with self._scanning() as statuses:
            scan = self._scan(self.tree.hints(False), occasion)
            found = scan.delta()
            # Git's own files and entries follow from what the plan changed.
            own = {
                path: pair
                for path, pair in found.items()
                if path in intent.delta or same(*pair) or is_git_state(path) or self.selection.is_in_git(path)
            }
            self.store.remove_step(intent)
            done = dataclasses.replace(intent, author=Author.UNDO, undone=plan.undone, left=plan.left)
            done.delta, done.has_changes = self._with_contents(own, scan), has_news(own)
            self.store.add_step(done)
            self._write(scan, statuses, evidence, recorded=own)
        return done

    @contextlib.contextmanager
    def _scanning(self) -> Iterator[dict[str, ToolStatus]]:
        """A transaction for one scan. It gives what the tools were doing as it began."""
        began = time.time()
        with self.store.alone():
            try:
                with self.store.writing():
                    yield (statuses := heartbeat.statuses(self.store.folder))
                    self.has_files_not_kept = self.store.index.has_files_not_kept()
            finally:
                self.tree.rest()
            for name, status in statuses.items():
                if not status.alive:
                    heartbeat.forget(self.store.folder, name)
        self._looked = began
        self.tree.seen()
        if self._repositories:
            self._repositories.watcher.seen()

    def _scan(
        self,
        hints: Mapping[str, bool] | None,
        occasion: Occasion,
        loans: borrowing.Mode = "keep",
        pulse: Callable[[int, int], None] = lambda done, found: None,
    ) -> Scan:
        if occasion.at_start:
            hints = self.tree.hints(thorough=True)
        scan = Scan(self.tree, self.store, self.selection, occasion, pulse)
        scan.look(hints)
        if repositories := self._repositories:
            changed = repositories.look(scan, self.store, repositories.watcher.hints(thorough=hints is None))
            borrowing.renew(scan, self.store, repositories, changed, loans)
        scan.read(pruning.Budget(self.store, self._settings.max_store_size))
        return scan

    def _write(
        self,
        scan: Scan,
        statuses: Mapping[str, ToolStatus],
        evidence: Evidence,
        recorded: Collection[str] = (),
    ) -> None:
        """Add the steps for what the scan found besides the `recorded` paths, and update the index."""
        busy = authors.busy_since(self._looked, statuses)
        delta = {path: pair for path, pair in scan.delta().items() if path not in recorded} if busy else {}
        doubtful = self._repositories.doubtful(delta) if self._repositories else ()
        for step in authors.attribute(delta, busy, self.tool, evidence, doubtful):
            step.delta = self._with_contents(step.delta, scan)
            if self._protects_git:
                for path, entry in without_unsafe(step.delta, self.store, self.selection.workspace).items():
                    step.delta[path], scan.updates[path] = (step.delta[path][0], entry), entry
            self.store.add_step(step)
        self.store.index.update(scan.updates, scan.fingerprints)

    def _with_contents(self, delta: Delta, scan: Scan) -> Delta:
        """Copy borrowed contents into the store, since the history must not depend on git's objects."""
        olds, news = (
            borrowing.copy_in(
                {path: each for path, pair in delta.items() if (each := pair[side]) and each.is_borrowed},
                self.store,
            )
            for side in (0, 1)
        )
        for path, entry in news.items():
            scan.updates[path] = entry
        return {path: (olds.get(path, old), news.get(path, new)) for path, (old, new) in delta.items()}

    def _present(self, paths: Collection[str]) -> dict[str, Entry | None]:
        """The index's entries, with their content in the store. Inside a transaction."""
        found = {path: self.store.index.get(path) for path in paths}
        borrowed = {path: entry for path, entry in found.items() if entry and entry.is_borrowed}
        self.store.index.update(copied := borrowing.copy_in(borrowed, self.store), {})
        return {**found, **copied}


def _stopped(cause: object) -> StoreError:
    return StoreError(f"the undo stopped half way: {cause}; mend that, and undo again")
