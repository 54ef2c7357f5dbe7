"""The part of a crossing that git has no command for: indexes, reflogs, settings and the files of a merge."""

import contextlib
import os
import re
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace

from bashward.files.entries import format_paths
from bashward.guards.git import harmless, index
from bashward.guards.git.folder import Folder, Store
from bashward.guards.git.harmless import KEY
from bashward.guards.git.layout import TABLES, WORKTREE_ROLES, Place, Role
from bashward.guards.git.objects import Shipment, missing
from bashward.guards.git.pair import EXCLUDED_FROM, EXCLUDED_TO, Damaged, Pair, recorded_name
from bashward.guards.git.refs import State

_LOG_ENTRY = rb"(?:([0-9a-f]{40,64}) ([0-9a-f]{40,64}) [^\n<]*<[^\n>]*> \d+ [-+]\d+(?:\t[^\n]*)?\n)"
_NO_HEAD = b"ref: refs/heads/bashward-unborn\n"
_OUR_ENTRIES = rb"(?:\w+ \w+ bashward <[^\n]*\n)*"


class FileCrossing:
    """Blocks, and raises OSError, GitError or Damaged."""

    def __init__(self, pair: Pair, repository: str, places: Sequence[Place]) -> None:
        """`places` are the repository's files that commands have changed."""
        self._pair, self._repository, self._places = pair, repository, places
        self._user = pair.git(pair.user, repository)
        self.news: list[str] = []
        self.written: set[str] = set()
        """Files that are now as they should be on both sides, though perhaps not the same."""

    @contextlib.contextmanager
    def installing_indexes(self, worktrees: list[str]) -> Iterator[None]:
        """The index goes before its branch. The other way round, a commit after a kill would revert one."""
        pair = self._pair
        with contextlib.ExitStack() as opened, contextlib.ExitStack() as on_failure:
            for place in self._places:
                if place.rest.startswith("sharedindex.") and (data := pair.latest.read(place.name)):
                    if pair.base.has(place.name):
                        raise Damaged("its index is corrupt")
                    self._write(place.name, data)
            for place in self._places:
                if place.role is not Role.INDEX or place.worktree not in worktrees:
                    continue
                data = pair.latest.read(place.name) or b""
                if part := pair.part_of(place):
                    ours, users = (
                        pair.git(side, self._repository, place.worktree) for side in (pair.latest, pair.user)
                    )
                    data = index.skipping(ours, data, part, pair.records, users)
                    if behind := index.changed_outside(part, index.entries(users), index.entries(ours)):
                        notice = f"git could not update {format_paths(behind)} outside the workspace"
                        self.news.append(
                            f"{notice}: the user must `git restore` them (sandbox.parent_repository)"
                        )
                data = index.with_owner(data, pair.algorithm(self._repository), *pair.owners[::-1])
                try:
                    status = os.fstat((former := opened.enter_context(pair.user.open(place.name))).fileno())
                    on_failure.callback(
                        pair.user.write, place.name, former, status.st_mode & 0o777, status.st_mtime_ns
                    )
                except FileNotFoundError:
                    on_failure.callback(pair.user.remove, place.name)
                # Git distrusts the entries of files that are no older than the index, so its time stays.
                self._write(place.name, data, (pair.latest.path / place.name).stat().st_mtime_ns)
            yield
            on_failure.pop_all()

    def carry_logs(self, sizes: dict[str, int], old: State, shipment: Shipment) -> None:
        """Replace the entries that the crossing made with the commands' own. The user's are never cut.

        `sizes` has the reflogs to carry, each with the length that the user's had before its ref moved.
        """
        pair = self._pair
        for place in self._places:
            if place.name not in sizes or not (self._user.folder / place.worktree / "HEAD").exists():
                continue
            known, log, users = (side.read(place.name) or b"" for side in (pair.base, pair.latest, pair.user))
            added, size = log[len(known) :], sizes[place.name]
            if not (added and log.startswith(known) and re.fullmatch(_LOG_ENTRY + b"+", added)):
                continue
            named = {each.decode() for entry in re.findall(_LOG_ENTRY, added) for each in entry}
            unknown = {name for name in named if name.strip("0") and name not in shipment}
            is_there = size > len(known) and users[:size].endswith(added)  # from an earlier attempt
            is_replaceable = re.fullmatch(_OUR_ENTRIES, users[size:]) and not is_there
            if is_replaceable and not missing(self._user, unknown - {old.commit(place.worktree)}):
                self._write(place.name, users[:size] + added)

    def carry_files(self, worktrees: list[str]) -> None:
        """The files of a merge or rebase, and notes such as `info/exclude`. `worktrees` are crossing."""
        pair = self._pair
        for place in self._places:
            stays = place.role in WORKTREE_ROLES and place.worktree not in worktrees
            if stays or not (self._user.folder / place.worktree / "HEAD").exists():
                continue
            is_note = place.role is Role.NOTE and not place.rest.startswith(("shallow", "sharedindex"))
            if is_note or place.role is Role.OPERATION or place.rest == "gitdir":
                if pair.part_of(place) and place.rest == "info/sparse-checkout":
                    continue
                if (data := pair.latest.read(place.name)) is None:
                    if place.role is Role.OPERATION or not place.rest.startswith(("info/", "description")):
                        pair.user.remove(place.name)
                    continue
                data = re.sub(rb"(?s)%b.*?%b" % (EXCLUDED_FROM, EXCLUDED_TO), b"", data)
                safe = harmless.without_programs(place.rest, data, pair.user.read(place.name) or b"")
                if safe is not None:
                    self._write(place.name, safe)
                if safe != data:
                    self.written.add(place.name)
                    self.news.append(f"what {place.rest} has git run holds in the sandbox alone {KEY}")

    def carry_settings(self, worktrees: Container[str]) -> None:
        pair = self._pair
        for place in self._places:
            if place.role is not Role.CONFIG or place.worktree not in worktrees:
                continue
            before, after = (side.read(recorded_name(place)) or b"" for side in (pair.base, pair.latest))
            changes, users = harmless.changed_settings(before, after), pair.settings(place.name)
            private = pair.private_settings.setdefault(place.name, {})
            for key in changes:
                private.pop(key, None)
            changes = {key: values for key, values in changes.items() if values != users.get(key, [])}
            unsafe = harmless.unsafe_settings(changes, self._user.folder, pair.lasts)
            (file := pair.common / place.name).parent.mkdir(parents=True, exist_ok=True)
            harmless.change_settings(file, {key: changes[key] for key in changes if key not in unsafe})
            if unsafe:
                private |= {key: changes[key] for key in unsafe}
                notice = f"the change to git's {format_paths(unsafe)} holds in the sandbox alone"
                self.news.append(f"{notice}: the host takes only settings that start no program {KEY}")

    @contextlib.contextmanager
    def moving_shallow_ends(self, shipment: Shipment) -> Iterator[None]:
        """New history may end early, and old may grow deeper. What the user has is never cut short."""
        pair, name = self._pair, f"{self._repository}shallow"

        def ends(side: Folder | Store) -> set[str]:
            return set(re.findall("[0-9a-f]{40,64}", os.fsdecode(side.read(name) or b"")))

        def change(added: set[str], removed: set[str]) -> None:
            with pair.user.locked(name, 1):
                text = "".join(f"{commit}\n" for commit in sorted((ends(pair.user) | added) - removed))
                pair.user.write(name, text.encode()) if text else pair.user.remove(name)

        old, new = (
            (ends(pair.base), ends(pair.latest))
            if Place(self._repository, "", "shallow", Role.NOTE) in self._places
            else (set(), set())
        )
        if added := missing(self._user, (new - old) & shipment.commits):
            change(added, set())
        yield
        if removed := old - new - missing(self._user, old - new):
            deeper = replace(self._user, variables={"GIT_SHALLOW_FILE": str(pair.latest.path / name)})
            deeper.lines("rev-list", "--count", "--stdin", stdin=removed)
            change(set(), removed)

    def create_worktree(self, worktree: str) -> bool:
        """Make its record, or the rest of a new submodule's git folder. False if it has a real HEAD."""
        pair, record = self._pair, self._repository + worktree
        if pair.user.read(f"{record}HEAD") not in (None, _NO_HEAD) or pair.user.read(f"{record}{TABLES}"):
            return False
        if worktree:
            self._write(f"{record}gitdir", pair.latest.read(f"{record}gitdir") or b"")
            self._write(f"{record}commondir", b"../..\n")
        if pair.latest.read(f"{record}{TABLES}") is not None:
            self._write(f"{record}refs/heads", b"this repository uses the reftable format\n")
            self._write(f"{record}{TABLES}", b"")
        self._write(f"{record}HEAD", _NO_HEAD)
        self.written -= {f"{record}HEAD", f"{record}{TABLES}"}
        return True

    def _write(self, name: str, data: bytes, modified: int = 0) -> None:
        """With the mode that the user's git gave its own files, as in a repository that a group shares."""
        self._pair.user.write(name, data, (self._pair.common / "HEAD").stat().st_mode & 0o666, modified)
        self.written.add(name)
