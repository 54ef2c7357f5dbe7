"""The checkpoints of a workspace's last tool, from another process. That tool may be open, closed or dead."""

import contextlib
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

from bashward.audit import AuditLog
from bashward.checkpoints import authors, presence, reports
from bashward.checkpoints.history import Author
from bashward.checkpoints.recorder import Blame, Recorder, by, explained
from bashward.checkpoints.restore import Plan
from bashward.checkpoints.store import FILE, Store, folder_for
from bashward.checkpoints.values import Undone
from bashward.config import Config, with_values
from bashward.errors import BashwardError, BashwardWarning
from bashward.files.entries import Delta, visible
from bashward.files.host_tree import HostTree
from bashward.guards.secrets.tool_secrets import ToolSecrets
from bashward.sandbox import SandboxSpec

_LONGEST_SILENCE = 1.5
"""Seconds after a killed tool's last sign of life in which its call may still have written."""


class LastTool:
    def __init__(self, store: Store, tree: HostTree, workspace: Path, given: Config) -> None:
        """Its own settings hold. `given` may name more secrets."""
        self._tool = tool = store.tools()[-1]
        self._config = config = Config(**tool.facts["config"])
        spec = SandboxSpec(config, workspace, tuple(map(Path, tool.facts["private"])), lambda incident: None)
        self.recorder = Recorder(store, tree, spec, on_host=True)
        self.recorder.resume(tool)
        merged = {
            "env.secrets": (*config.env.secrets, *given.env.secrets),
            "env.set": given.env.set,
            "redaction.patterns": (*config.redaction.patterns, *given.redaction.patterns),
        }
        self.secrets = ToolSecrets(with_values(config, merged))
        self.secrets.open(spec, lambda notice: warnings.warn(notice, BashwardWarning, stacklevel=1))
        self.redactor = self.secrets.redactor

    def delta(self, since: int | None) -> Delta:
        # An open tool records for itself, and knows better who changed what.
        if self._tool.facts["on_host"] and not self._sighting().alive:
            self._look()
        return self.recorder.delta(since)

    def plan(self, to: int | None, force: bool) -> tuple[Plan, list[int]]:
        if not self._tool.facts["on_host"]:
            raise BashwardError("the last tool worked on a copy in its sandbox, so nothing here was changed")
        self._look()
        return self.recorder.plan(to, force)

    def undo(self, plan: Plan, undone: list[int]) -> Undone:
        log = AuditLog(self._config.audit, shell=self._tool.facts["shell"], labels={})
        with contextlib.closing(log):
            log.open()
            done = self.recorder.undo(plan, undone, by(Author.PERSON))
            if done:
                delta = self.recorder.history.step(done.redo).delta
                log.changed("undo", reports.log_fields(delta, lambda text: self.redactor.redact(text)[0]))
        return done

    def untold(self) -> list[str]:
        """Notices of the undos that came after its last call."""
        notices = []
        for step in reversed(self.recorder.history.steps):
            if step.author is Author.CALL:
                break
            if step.author is Author.UNDO and (changes := visible(step.delta)):
                notices.append(reports.told_of_undo(changes))
        return notices[::-1]

    def _sighting(self) -> presence.ToolStatus:
        return presence.look_for(self.recorder.store.folder, self._tool.id)

    def _look(self) -> None:
        seen = self._sighting()
        if seen.alive and seen.call is not None:
            raise BashwardError("a call is running in this workspace; wait for it, or stop it")

        def by_time(delta: Delta) -> authors.Shares:
            return authors.within(delta, seen.call or "", 0, seen.time + _LONGEST_SILENCE)

        def by_jobs(delta: Delta) -> authors.Shares:
            (_, _, early), later = by_time(delta)
            return [(Author.UNSURE, "", delta if seen.alive else early), *([] if seen.alive else [later])]

        blame: Blame = by_time if seen.call is not None else by_jobs if seen.jobs else by(Author.PERSON)
        self.recorder.record(blame, seen.call_began or seen.time, thorough=True)
        if not seen.alive and (seen.call is not None or seen.jobs):
            presence.settle(self.recorder.store.folder, self._tool.id)


@contextlib.contextmanager
def last_tool(place: Path, config: Config) -> Iterator[LastTool]:
    """Of the workspace `place`, or else of the nearest one that it lies in."""
    place = Path(os.path.realpath(place.expanduser()))
    if not place.is_dir():
        raise BashwardError(f"the workspace {place} is not a directory")
    workspace = next((each for each in (place, *place.parents) if (folder_for(each) / FILE).exists()), None)
    missing = BashwardError(
        f"there are no checkpoints of {place}: `bashward run` makes them, as does checkpoints.enabled = true"
    )
    if workspace is None:
        raise missing
    with (
        explained(folder := folder_for(workspace)),
        contextlib.closing(Store(folder)) as store,
        contextlib.closing(HostTree(workspace)) as tree,
    ):
        if not store.tools():
            raise missing
        tool = LastTool(store, tree, workspace, config)
        with contextlib.closing(tool.secrets):
            yield tool
