"""A workspace's checkpoints, from a process that has no tool on it. Its tools may be open, closed or dead."""

import contextlib
import os
import time
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from bashward.audit import AuditLog
from bashward.checkpoints import pruning, reports
from bashward.checkpoints.authors import Evidence
from bashward.checkpoints.heartbeat import has_killed_tool
from bashward.checkpoints.history import Author, History
from bashward.checkpoints.recorder import Choice, Recorder
from bashward.checkpoints.restore import Plan
from bashward.checkpoints.store import FILE, Store, StoreError, explained, folder_for
from bashward.checkpoints.values import Checkpoint, Undone
from bashward.config import Config, with_values
from bashward.errors import BashwardError, BashwardWarning
from bashward.files.entries import Delta, is_cache, parents
from bashward.files.tree import Pulse
from bashward.guards.mounts.ownership import UnlentTree
from bashward.guards.secrets.tool_secrets import ToolSecrets
from bashward.sandbox import SandboxSpec

_SHARED_SETTINGS: dict[str, Any] = {
    "checkpoints": True,
    "audit": True,
    "redaction": True,
    "env": {"secrets"},
    "sandbox": {"hide", "show", "hide_env_files", "protect_git", "parent_repository"},
}


def facts_of(spec: SandboxSpec, files: str, shell: str) -> dict[str, Any]:
    """What another process needs in order to go on as this tool would."""
    return {
        "workspace": str(spec.workspace),
        "files": files,
        "private": [str(path) for path in spec.private],
        "shell": shell,
        "config": spec.config.model_dump(mode="json", include=_SHARED_SETTINGS),
    }


class Checkpoints:
    def __init__(self, recorder: Recorder, spec: SandboxSpec, given: Config) -> None:
        """`spec` is the last tool's. `given` may name more secrets."""
        self._recorder, self._config, self.store = recorder, (config := spec.config), recorder.store
        merged = {
            "env.secrets": (*config.env.secrets, *given.env.secrets),
            "env.set": given.env.set,
            "redaction.patterns": (*config.redaction.patterns, *given.redaction.patterns),
        }
        self.secrets = ToolSecrets(with_values(config, merged))
        self.secrets.open(spec, lambda notice: warnings.warn(notice, BashwardWarning, stacklevel=1))
        self.redactor = self.secrets.redactor

    def listed(self) -> list[Checkpoint]:
        """The checkpoints, without the opening ones of tools that did nothing."""
        self._look()
        history = self._recorder.history()
        active = {tool for step in history.steps if step.author is not Author.OPENED for tool in step.tools}
        idle = {step.id for step in history.steps if active.isdisjoint(step.tools)}
        return [each for each in history.checkpoints() if each.id not in idle]

    def delta(self, since: int | None) -> Delta:
        self._look()
        return self._recorder.delta(History.last_run if since is None else lambda all: all.since(since))

    def plan(self, choose: Choice, *, force: bool) -> Plan:
        return self._recorder.plan(choose, Evidence(), force=force)

    def undo(self, choose: Choice, plan: Plan, *, force: bool) -> Undone:
        """Raises if `plan` is out of date."""
        tools = self.store.tools()
        shell = next((tools[name]["shell"] for name in reversed(plan.tools) if name in tools), "")
        with contextlib.closing(AuditLog(self._config.audit, shell=shell, labels={})) as log:
            log.open()
            if done := self._recorder.undo(choose, Evidence(), force=force, shown=plan):
                [step] = self.store.load([step for step in self.store.steps() if step.id == done.redo])
                log.changed(
                    "undo", reports.log_fields(step.delta, lambda text: self.redactor.redact(text)[0])
                )
        return done

    def untold(self) -> list[str]:
        """Notices of the undos that came after the last call."""
        steps = self.store.steps()
        last_call = max((at for at, step in enumerate(steps) if step.is_call), default=0)
        undos = [step for step in steps[last_call:] if step.author is Author.UNDO]
        return [notice for step in self.store.load(undos) for notice in reports.told_of_undo(step.delta)]

    def _look(self) -> None:
        self._recorder.record(Evidence(), thorough=True)


@contextlib.contextmanager
def checkpoints_of(place: Path, given: Config) -> Iterator[Checkpoints]:
    """The checkpoints of `place`, or of the nearest workspace above it, under its last tool's settings."""
    place = Path(os.path.realpath(place.expanduser()))
    if not place.is_dir():
        raise BashwardError(f"the workspace {place} is not a directory")
    workspace = next((each for each in (place, *place.parents) if (folder_for(each) / FILE).exists()), None)
    missing = BashwardError(f"there are no checkpoints of {place}: no tool has used it with them on")
    if workspace is None:
        raise missing
    with explained(folder := folder_for(workspace)), contextlib.ExitStack() as held:
        store = held.enter_context(contextlib.closing(Store(folder)))
        if not (facts := next(reversed(store.tools().values()), None)):
            raise missing
        config, tree = (
            Config(**facts["config"]),
            held.enter_context(contextlib.closing(UnlentTree(workspace))),
        )
        spec = SandboxSpec(config, workspace, tuple(map(Path, facts["private"])), lambda incident: None)
        recorder = held.enter_context(_warning(Recorder(store, tree, spec, facts.get("files", "mounted"))))
        found = Checkpoints(recorder, spec, given)
        held.callback(found.secrets.close)
        yield found


def record_killed_calls(given: Config) -> Iterator[Path]:
    """Record them in every workspace, and with that carry their git work over. Yields those workspaces."""
    for folder in filter(has_killed_tool, pruning.store_folders()):
        with contextlib.suppress(BashwardError, OSError):
            with checkpoints_of(workspace := pruning.named_workspace(folder)[1], given) as checkpoints:
                checkpoints.listed()
            yield workspace


class Recording(NamedTuple):
    """For a caller that changes the workspace from the host, as an apply does."""

    left_out: Mapping[str, str]
    """Why the checkpoint lacks each of these files and folders. The key "" stands for the whole workspace."""
    pulse: Pulse = lambda: None
    """Call it often. After a kill, what was written later than the last pulse counts as the user's."""

    def why_not_kept(self, path: str) -> str | None:
        """Why an undo could not bring the path back. None if it could, or if the path is in a cache."""
        places = (path, *parents(path), "")
        if any(map(is_cache, places)):
            return None
        return next(filter(None, map(self.left_out.get, places)), None)


@contextlib.contextmanager
def recording(spec: SandboxSpec, label: str) -> Iterator[Recording]:
    """Record the caller's changes as one step, in a workspace on which it has no open tool. Blocks."""
    if not (spec.config.checkpoints.enabled and spec.workspace.is_dir()):
        yield Recording({})
        return
    folder, tool, failure = folder_for(spec.workspace), os.urandom(6).hex(), ""
    with contextlib.ExitStack() as held:
        try:
            with explained(folder):
                store = held.enter_context(opened_store(spec.workspace, spec.config))
                tree = held.enter_context(contextlib.closing(UnlentTree(spec.workspace)))
                recorder = held.enter_context(_warning(Recorder(store, tree, spec, "mounted", tool)))
                beat = held.enter_context(contextlib.closing(recorder.open(facts_of(spec, "mounted", tool))))
        except StoreError as error:
            failure = str(error)
        if failure:
            yield Recording({"": failure})
            return
        beat.in_call(label, began := time.time())
        try:
            yield Recording(store.index.left_out(), beat.touch)
        finally:
            beat.touch()
            with explained(folder):
                recorder.record(Evidence(), ours_since=began)
            beat.idle(jobs=False)


@contextlib.contextmanager
def _warning(recorder: Recorder) -> Iterator[Recorder]:
    """With no model to tell, its notices become warnings."""
    try:
        yield recorder
    finally:
        for notice in recorder.notices:
            warnings.warn(notice, BashwardWarning, stacklevel=1)


@contextlib.contextmanager
def opened_store(workspace: Path, config: Config) -> Iterator[Store]:
    """The workspace's store, dated so that no sweep removes it within `max_age_days`."""
    with contextlib.closing(Store(folder_for(workspace))) as store:
        store.keep_until(config.checkpoints.max_age_days)
        pruning.name_workspace(store.folder, workspace)
        try:
            yield store
        finally:
            store.keep_until(config.checkpoints.max_age_days)
