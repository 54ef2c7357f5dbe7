"""Bringing the changes of a fork or a pod to the workspace of which it has a copy.

The changes are first fetched to a folder of the host. So a sandbox that is lost half way costs the original
nothing, and changes that conflict can be kept.
"""

import asyncio
import contextlib
import dataclasses
import os
import re
import stat
import warnings
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path

from bashward.checkpoints.outside import Recording, recording
from bashward.checkpoints.selection import is_rebuilt
from bashward.checkpoints.session_checkpoints import SessionCheckpoints
from bashward.checkpoints.values import Change
from bashward.checkpoints.waiting import aside, is_on_host
from bashward.copies.commits import Commits, References, keep_harmless_settings, references_in
from bashward.copies.destination import Destination
from bashward.copies.merging import Merge, differing
from bashward.copies.own_copy import OwnCopy
from bashward.editor.files import FileError
from bashward.editor.locking import locked
from bashward.errors import BashwardError, BashwardWarning, SandboxError
from bashward.files.copying import Copier, Version, off_loop
from bashward.files.entries import (
    Stamp,
    format_paths,
    is_unchanged,
    join,
    parents,
    split,
    stamp_of,
    with_reasons,
)
from bashward.files.host_tree import HostTree
from bashward.files.sandbox_tree import SandboxTree
from bashward.files.tree import Pulse
from bashward.guards.copy_rules import GIT, HIDDEN, Rules
from bashward.host.folder import Folder, remove_tree
from bashward.host.git import GitError
from bashward.host.workers import cleaner
from bashward.sandbox import SandboxSpec
from bashward.sandbox.lost_files import files_intact, require_files
from bashward.session.call import Call, Interrupted
from bashward.session.session import Session

_LABEL = "applying a copy's changes"
_MOST_NAMED = 20
_FROM_GITS_TEMPLATE = re.compile(r"(?s)(.*/)?\.git/(hooks/[^/]*\.sample|description|info/exclude)")


@dataclass(frozen=True, slots=True)
class Applied:
    changes: list[Change]
    notes: list[str]
    """What was left out or put elsewhere, a sentence each."""

    def warned(self) -> list[Change]:
        """The changes, after a warning with the notes. The tool calls this, so that it names the caller."""
        if self.notes:
            warnings.warn(f"apply: {'; '.join(self.notes)}", BashwardWarning, stacklevel=3)
        return self.changes


async def apply(session: Session, call: Call, force: bool, keep_in: Path | None = None) -> Applied:
    """The new folder `keep_in` is left with the fetched changes, if any of them could not be applied."""

    async def work() -> Applied:
        async with contextlib.AsyncExitStack() as held:
            async with files_intact(session.sandbox):
                await session.prepare_sandbox(call)
                await require_files(session.sandbox)
                changes = _Changes(session, asyncio.get_running_loop())
                folder = await held.enter_async_context(_staging(changes, keep_in))
                if not await call.wait(lambda: off_loop(lambda pulse: changes.fetch(folder, pulse))):
                    return Applied([], [])
            return await _write(changes, call, force is True)

    try:
        return await session.in_turn(call, work)
    except Interrupted:
        raise BashwardError("nothing was applied, since it was interrupted") from None
    except BashwardError:
        raise
    except (OSError, FileError) as error:
        raise BashwardError(
            f"cannot apply the changes: {getattr(error, 'strerror', None) or error}"
        ) from None


@contextlib.asynccontextmanager
async def _staging(changes: "_Changes", keep_in: Path | None) -> AsyncIterator[Path]:
    made: list[Folder] = []
    try:
        if keep_in is None:
            await cleaner.run(lambda: made.append(Folder()))
        yield keep_in or made[0].path
    finally:
        if made:
            await cleaner.run(made[0].remove)
        elif keep_in and not changes.is_needed:
            await cleaner.run(lambda: remove_tree(keep_in) if keep_in.exists() else None)


async def _write(changes: "_Changes", call: Call, force: bool) -> Applied:
    """Once the writing has begun it goes to its end, whatever interrupts the call."""
    owner = changes.owner

    async def write(recorder: contextlib.AbstractContextManager[Recording]) -> Applied:
        def work() -> Applied:
            with recorder as recorded:
                return changes.write(force, recorded)

        async with locked(changes.spec.workspace, call):
            return await aside(work)

    async def write_for_owner() -> Applied:
        assert owner
        await owner.prepare_sandbox(call)
        if checkpoints := owner.find(SessionCheckpoints):
            async with checkpoints.recording(call, _LABEL) as recorded:
                applied = await write(contextlib.nullcontext(recorded))
        else:
            applied = await write(recording(changes.spec, _LABEL))
        if paths := [change.path for change in applied.changes]:
            owner.notices.add(f"the changes of a fork were applied to {format_paths(paths)}")
        return applied

    if owner and not owner.closed:
        return await owner.in_turn(call, write_for_owner)
    return await write(recording(changes.spec, _LABEL))


class _Changes:
    """What a sandbox's copy has changed. `fetch` and `write` block."""

    def __init__(self, session: Session, loop: asyncio.AbstractEventLoop) -> None:
        sandbox, copy = session.sandbox, session.find(OwnCopy)
        if copy is None or (original := copy.ledger.original) is None:
            why = "works on the workspace itself" if is_on_host(sandbox) else "has no workspace on the host"
            raise BashwardError(f"this tool has no changes to apply: it {why}")
        self._sandbox, self._loop, self._ledger = sandbox, loop, copy.ledger
        self._git_path = session.environment().get("PATH")
        source = (copy.parent or session).sandbox
        self.spec: SandboxSpec = dataclasses.replace(source.spec, workspace=original)
        self._linked_as = source.workspace if is_on_host(source) else str(original)
        is_at_own_path = is_on_host(sandbox) and sandbox.workspace == str(sandbox.spec.workspace)
        self._temporary_path = (
            os.fsencode(sandbox.workspace) if session.is_temporary and is_at_own_path else b""
        )
        self.owner = copy.parent if is_on_host(source) else None
        """The tool that works on the original, if any. It may be closed."""
        self.is_needed = False
        """Whether the fetched files hold work that the original lacks."""
        self._theirs: dict[str, Version] = {}
        self._changed: set[str] = set()
        self._refused: dict[str, str] = {}
        """Why each path may not be written. The reason is empty if nobody would miss the path."""
        self._commits: list[Commits] = []
        self._commits_error = ""
        self._own_secrets: set[str] = set()
        self._new_repositories: dict[str, References] = {}
        self._files = Path()

    def fetch(self, folder: Path, pulse: Pulse) -> bool:
        """Returns whether there are any changes."""
        ledger, sandbox = self._ledger, self._sandbox
        rules, self._files = Rules(self.spec), folder / "files"
        records = {join(top, ".git") for top in ledger.repositories}
        base = {
            path: each for path, each in ledger.base.items() if records.isdisjoint((path, *parents(path)))
        }

        def refuse(path: str, stamp: Stamp) -> str | None:
            is_special = stat.S_IFMT(stamp[0]) not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
            return "" if path in records or (is_special and path not in base) else None

        with contextlib.ExitStack() as held:
            inside = held.enter_context(contextlib.closing(SandboxTree(sandbox, self._loop, pulse=pulse)))
            inside.git_path = self._git_path
            tree = HostTree(sandbox.spec.workspace) if is_on_host(sandbox) else inside
            held.callback(tree.close)
            copier = Copier(tree, pulse, self._relink, self._rewrite)
            copier.walk(refuse, lambda path, names: rules.notice_folder(self.spec.workspace / path, names))
            theirs = copier.versions(copier.stamps)
            changed = differing(base, theirs)
            unread = self._stage(copier, changed & theirs.keys()) | copier.left_out
            self.is_needed = bool(changed)
            try:
                self._fetch_commits(inside, folder, changed & theirs.keys())
            except SandboxError as error:  # The files matter more, and can go without them.
                self._commits, self._commits_error = [], str(error)
        if unread:  # or they would count as deleted
            raise BashwardError(f"nothing was applied: cannot read {with_reasons(unread)}")
        if not (changed or self._commits or self._commits_error):
            return False
        self._theirs = theirs | copier.copied
        vanished = theirs.keys() - copier.copied.keys()
        self._sort(changed - vanished, rules, copier)
        if deleted := sorted(self._changed & base.keys() - theirs.keys()):
            (folder / "deleted.txt").write_bytes(b"".join(os.fsencode(f"{path}\n") for path in deleted))
        self.is_needed = True
        return True

    def write(self, force: bool, recorded: Recording) -> Applied:
        workspace, ledger = self.spec.workspace, self._ledger
        if not workspace.is_dir():
            raise BashwardError(f"nothing was applied: the original workspace, {workspace}, is gone")
        # Again, since the user may have made such a file while we waited for their tool's call.
        self._refused |= dict.fromkeys(filter(self._is_users_secret, self._own_secrets), HIDDEN)
        self._own_secrets -= self._refused.keys()
        self._changed -= self._refused.keys()
        with (
            contextlib.closing(Destination(workspace, recorded.pulse, strict=False)) as host,
            contextlib.closing(HostTree(self._files)) as fetched,
        ):
            merge, spared = self._plan(host, force, recorded)
            copier = Copier(fetched, recorded.pulse)
            copier.walk(lambda path, stamp: None)
            try:
                failed = host.write(merge.removals())
                failed |= host.write(
                    copier.actions([path for path in copier.stamps if merge.steps.get(path)])
                )
            except OSError as error:
                cause = f"{error.strerror}; mend that, and apply again"
                raise BashwardError(f"the changes were applied only in part: {cause}") from None
        failed |= copier.left_out
        for path in self._changed - failed.keys() | self._refused.keys():
            ledger.base.pop(path, None)
            if path in self._theirs:
                ledger.base[path] = self._theirs[path]
        for path in self._own_secrets - failed.keys():
            with contextlib.suppress(OSError):
                ledger.secret_files[path] = stamp_of(os.lstat(workspace / path))
        if failed:
            raise BashwardError(f"the changes were applied, except to {with_reasons(failed)}")
        ledger.repositories |= self._new_repositories
        refused = {path: why for path, why in self._refused.items() if why}
        notes = [f"left out: {with_reasons(refused)}"] if refused else []
        for commits in self._commits:
            try:
                notes += commits.bring_to(workspace)
            except GitError as error:
                raise BashwardError(f"the files were applied, but not the commits: {error}") from None
            ledger.repositories[commits.top] = commits.theirs
        if self._commits_error:
            raise BashwardError(f"the files were applied, but not the commits: {self._commits_error}")
        if spared:
            notes.append(
                f"the original's {format_paths(sorted(spared))} stayed as it was, since undo could not bring "
                "it back; build it again, or apply with force=True"
            )
        self.is_needed = bool(refused)
        return Applied(merge.changes(), notes)

    def _plan(self, host: Destination, force: bool, recorded: Recording) -> tuple[Merge, set[str]]:
        """The merge, and the rebuilt folders that it leaves alone. Raises unless it can all be done."""
        ours = host.look(_with_parents(self._changed))

        def planned() -> tuple[Merge, dict[str, str]]:
            merge = Merge(self._ledger.base, self._theirs, ours)
            merge.plan(self._changed, lambda folder: (host.tree.list(folder) or (["?"],))[0])
            replaced = () if force else merge.steps.keys() & ours.keys()
            return merge, {path: why for path in replaced if (why := recorded.why_not_kept(path))}

        merge, lost = planned()
        # An `npm update` must not hold up the work on the source. Half of its changes would be of no use.
        folders = _with_parents({*lost}) & recorded.left_out.keys()
        if spared := {folder for folder in folders if is_rebuilt(host.tree, folder)}:
            self._changed = {path for path in self._changed if spared.isdisjoint((path, *parents(path)))}
            merge, lost = planned()
        if paths := merge.blocked if force else merge.blocked | merge.conflicts:
            cause = f"the original's {format_paths(sorted(paths), _MOST_NAMED)} changed too"
        elif paths := {name for name, is_open in host.databases_of(merge.steps).items() if is_open}:
            cause = (
                f"a program has the original's database {format_paths(sorted(paths))} open; close it first"
            )
        elif lost:
            cause = f"undo could not bring back the original's {with_reasons(lost)}; force=True accepts that"
        else:
            return merge, spared
        raise BashwardError(f"nothing was applied, because {cause}")

    def _stage(self, copier: Copier, paths: set[str]) -> dict[str, str]:
        """Returns why each path failed."""
        self._files.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._files.mkdir()
        wanted = _with_parents(paths)
        stage = Destination(self._files, lambda: None, strict=False)
        with contextlib.closing(stage):
            return stage.write(copier.actions([path for path in copier.stamps if path in wanted]))

    def _fetch_commits(self, inside: SandboxTree, folder: Path, written: set[str]) -> None:
        workspace = self.spec.workspace
        for top, name in map(split, written):
            if name == ".git" and not os.path.lexists(workspace / top / name):
                self._new_repositories[top] = references_in(inside, top)
        for top, then in self._ledger.repositories.items():
            if then and not (now := references_in(inside, top)).items() <= then.items():
                commits = Commits(top, then, now, folder / f"commits{len(self._commits) or ''}.bundle")
                commits.fetch(inside, workspace, self.spec.config.limits.disk)
                self._commits.append(commits)

    def _sort(self, changed: set[str], rules: Rules, copier: Copier) -> None:
        """Sort the changed paths into those that may go to the original, and those that are refused."""
        new_configs = {join(top, ".git/config") for top in self._new_repositories}
        for path in changed:
            was, theirs = self._ledger.base.get(path), self._theirs.get(path)
            reason = self._against(rules, path, theirs or was)
            if reason == GIT and path in new_configs and theirs and stat.S_ISREG(theirs.mode):
                with contextlib.suppress(GitError):
                    keep_harmless_settings(self._files / path)
                    reason = None
            elif reason == HIDDEN and self._is_own_secret(rules, path, theirs or was):
                self._own_secrets.add(path)
                reason = None
            # An empty file or a folder here is the sandbox's own placeholder.
            is_empty = theirs and (stat.S_ISDIR(theirs.mode) or not copier.stamps[path][1])
            if not reason:
                self._changed.add(path)
            elif is_empty or was == theirs or _FROM_GITS_TEMPLATE.fullmatch(path):
                self._refused[path] = ""
            else:
                self._refused[path] = reason

    def _is_own_secret(self, rules: Rules, path: str, version: Version | None) -> bool:
        """A command may make a `.env` where the user has none. It is the copy's until the user edits it."""
        is_file = bool(version and stat.S_ISREG(version.mode))
        place = self.spec.workspace / path
        return is_file and rules.is_hidden_only_by_its_name(place) and not self._is_users_secret(path)

    def _is_users_secret(self, path: str) -> bool:
        place, written = self.spec.workspace / path, self._ledger.secret_files.get(path)
        return os.path.lexists(place) and not is_unchanged(stamp_of(os.lstat(place)), written)

    def _against(self, rules: Rules, path: str, version: Version | None) -> str | None:
        place, mode = self.spec.workspace / path, version.mode if version else 0
        reason = rules.against_writing(place, folder=stat.S_ISDIR(mode))
        if version and stat.S_ISLNK(mode) and not reason:
            return rules.against_linking(place, Path(os.path.realpath(place.parent / version.ref)))
        return reason

    def _rewrite(self, data: bytes) -> bytes:
        """Installers write the fork's random path into scripts, which would break when that folder goes."""
        if self._temporary_path and self._temporary_path in data and b"\0" not in data:
            return data.replace(self._temporary_path, os.fsencode(self._linked_as))
        return data

    def _relink(self, path: str, text: str) -> str:
        """A link into the copy comes to lead into the original."""
        known, copy = self._ledger.base.get(path), self._sandbox.workspace
        if f"{text}/".startswith(f"{copy}/") and not (known and known.ref == text):
            return self._linked_as + text.removeprefix(copy)
        return text


def _with_parents(paths: set[str]) -> set[str]:
    return paths | {folder for path in paths for folder in parents(path)}
