"""Carrying what commands did to one repository back to the user's.

Each step first asks whether it is done already, so after a failure or a kill the whole can be run again.
"""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bashward.files.entries import format_paths
from bashward.guards.git import harmless, index, refs
from bashward.guards.git.folder import Folder, Store
from bashward.guards.git.harmless import KEY
from bashward.guards.git.layout import Place, Role
from bashward.guards.git.objects import Shipment, missing
from bashward.guards.git.pair import EXCLUDED_FROM, EXCLUDED_TO, Damaged, Pair, recorded_name
from bashward.guards.git.refs import Moves, Refs, State
from bashward.host.folder import remove_tree
from bashward.host.git import Git

_OF_A_WORKTREE = (Role.INDEX, Role.OPERATION, Role.POINTER)
# Either side may set these in passing, without having worked in the worktree.
_NO_STATE = ("ORIG_HEAD", "AUTO_MERGE")
_AUTOSTASH = "MERGE_AUTOSTASH"  # with reftable it is a ref, and otherwise a file
_LOG_ENTRY = rb"(?:([0-9a-f]{40,64}) ([0-9a-f]{40,64}) [^\n<]*<[^\n>]*> \d+ [-+]\d+(?:\t[^\n]*)?\n)"
_NO_HEAD = b"ref: refs/heads/bashward-unborn\n"
_TABLES = "reftable/tables.list"
_OUR_ENTRIES = rb"(?:\w+ \w+ bashward <[^\n]*\n)*"


class Crossing:
    """Blocks, and raises OSError, GitError or Damaged."""

    def __init__(self, pair: Pair, repository: str, places: Sequence[Place], old: State, new: State) -> None:
        """`places` differ between the pair's `base` and `latest`, whose states are `old` and `new`."""
        self._pair, self._repository, self._places = pair, repository, places
        self._old, self._new = old, self._without_wreckage(old, new)
        self._user = pair.git(pair.user, repository)
        self._moves = refs.moves(old.refs, self._new.refs)
        self.news: list[str] = []
        self.written: set[str] = set()
        """Files that are now as they should be on both sides, though perhaps not the same."""
        self.made_commit = False

    def run(self, shipment: Shipment, patience: float) -> None:
        pair, old, new = self._pair, self._old, self._new
        worktrees = self._touched_worktrees()
        needed = refs.ids(value for _, value in self._moves.values()) | (new.tips() - old.tips())
        for worktree in worktrees:
            if self._changed(worktree, Role.INDEX):
                needed |= self._staged_objects(worktree)
        fresh = [each for each in worktrees if each not in old.worktrees and self._create_worktree(each)]
        with self._moving_shallow_ends(shipment):
            shipment.send(needed)
        self._carry_settings()
        for worktree in fresh:
            head = {"HEAD": (refs.SYMBOLIC, new.worktrees[worktree]["HEAD"])}
            refs.move(self._git(pair.user, worktree), head, "bashward: made by a command")
            pair.user.changed.add(self._name(worktree, "HEAD"))
        for stash in reversed([stash for stash in new.stashes if stash not in old.stashes]):
            if stash not in self._users_state().stashes:
                refs.add_stash(self._user, stash)
        with contextlib.ExitStack() as locks:
            # While we hold this lock, the user's git starts nothing that changes the worktree.
            for worktree in worktrees:
                if (self._user.folder / worktree / "HEAD").exists():
                    locks.enter_context(pair.user.locked(self._name(worktree, "index"), patience))
            theirs = self._users_state()
            self._move_refs_and_worktrees(worktrees, theirs, shipment)
        self.made_commit = any(new.commit(worktree) in shipment.commits for worktree in worktrees)
        # A gc that began before the refs moved does not know that it must spare the objects.
        pair.user.refresh()
        pruned = (name for name in pair.user.changed if "objects/" in name and name not in pair.user.files)
        behind_tips = shipment.commits - needed
        if self._name("", "gc.pid") in pair.user.files or any(pruned) or missing(self._user, behind_tips):
            shipment.send_history(needed | shipment.commits, theirs.tips() - needed)
            # A dropped commit that was pruned meanwhile has got no ref yet.
            refs.keep(self._user, refs.unreachable(self._user, behind_tips, new.tips()))

    def _move_refs_and_worktrees(self, touched: list[str], theirs: State, shipment: Shipment) -> None:
        own = {worktree: self._own_moves(worktree, theirs) for worktree in touched}
        crossing = {worktree: moves for worktree, moves in own.items() if moves is not None}
        removed = [worktree for worktree in self._old.worktrees if self._was_removed(worktree)]
        accepted, overruled = _judge(self._moves, theirs, {*crossing, *removed})
        for worktree in own.keys() - crossing.keys():
            overruled |= self._left_behind(worktree, overruled)
        dropped = [stash for stash in self._old.stashes if stash not in self._new.stashes]

        # Whatever the steps below let go of gets a ref first.
        kept = refs.keep(self._user, refs.ids(overruled.values()), expires=False)
        worktrees = theirs.worktrees | {name: self._new.worktrees[name] for name in crossing}
        after = State(
            theirs.refs | {name: value for name, (_, value) in accepted.items()},
            {name: worktrees[name] for name in worktrees.keys() - removed},
            tuple(stash for stash in theirs.stashes if stash not in dropped),
        )
        before, tips = theirs.tips() | self._ended_autostashes(), after.tips() | refs.ids(overruled.values())
        # Asking against every ref is slow, and the refs that moved usually lead to all that they left.
        at_risk = refs.unreachable(self._user, (shipment.commits | before) - tips, tips - before or tips)
        refs.keep(self._user, refs.unreachable(self._user, at_risk, tips))

        files = self._pair.user.files
        sizes = {place.name: files[place.name].size for place in self._places if place.name in files}
        with self._installing_indexes(list(crossing)):
            refs.move(self._user, accepted, self._message("", accepted))
        for worktree, moves in crossing.items():
            refs.move(self._git(self._pair.user, worktree), moves, self._message(worktree, moves))
        for stash in dropped:
            refs.drop_stash(self._user, stash)
        for worktree in removed:
            remove_tree(self._user.folder / worktree)
            with contextlib.suppress(OSError):
                (self._user.folder / "worktrees").rmdir()
        self._carry_files(list(crossing), set(overruled), sizes, shipment)
        if overruled:
            self.news.append(
                f"git's {format_paths(overruled)} in {self._user.folder} stayed as the user has it, who "
                "changed it at the same time or has it checked out. Your files are as you left them"
                + (f", and your commits are kept as {format_paths(kept)}" if kept else "")
            )

    def _ended_autostashes(self) -> set[str]:
        """A merge or rebase may hold the only copy of the user's uncommitted work, in no list of stashes."""
        files = (each.name for each in self._places if each.rest.lower().endswith("autostash"))
        text = b" ".join(self._pair.base.read(name) or b"" for name in files)
        return set(re.findall("[0-9a-f]{40,64}", os.fsdecode(text))) | refs.ids(
            own.get(_AUTOSTASH, "")
            for worktree, own in self._old.worktrees.items()
            if own != self._new.worktrees.get(worktree)
        )

    def _message(self, worktree: str, moves: Moves) -> str:
        """For the log. With reftable it is all that crosses of the commands' entries."""
        old, new = self._old, self._new
        if "HEAD" in moves and old.branch(worktree) != new.branch(worktree):
            # In git's own words, so that `git switch -` finds its way back.
            return f"checkout: moving from {old.place(worktree)} to {new.place(worktree)}"
        named = [name for name, (_, value) in moves.items() if value and name.startswith(("HEAD", "refs/"))]
        if len(named) == 1 and self._pair.latest.has(self._name("", _TABLES)):
            ours = self._git(self._pair.latest, worktree)
            if message := ours.text("log", "-g", "-1", "--format=%gs", named[0], "--", accept=(0, 128)):
                return message
        return "bashward: moved by a command"

    def _left_behind(self, worktree: str, overruled: Refs) -> Refs:
        """What to name of a worktree that does not cross, besides its branch."""
        head = self._new.worktrees[worktree]["HEAD"]
        if head != self._old.worktrees.get(worktree, {}).get("HEAD"):
            return {f"{worktree}HEAD": head}
        pair, places = self._pair, self._changed(worktree, *_OF_A_WORKTREE)
        # To refresh an index, or to delete it, is no work that could be missed.
        if self._new.branch(worktree) not in overruled and any(
            self._content(pair.latest, each) not in (b"", self._content(pair.base, each)) for each in places
        ):
            return {f"{worktree}index": ""}
        return {}

    def _touched_worktrees(self) -> list[str]:
        old, new = self._old, self._new
        return [
            worktree
            for worktree, own in sorted(new.worktrees.items())
            if self._repository + worktree not in self._pair.unseen
            and (
                own != old.worktrees.get(worktree)
                or new.branch(worktree) in self._moves
                or self._changed(worktree, *_OF_A_WORKTREE)
                or Place(self._repository, worktree, "logs/HEAD", Role.LOG) in self._places
            )
        ]

    def _own_moves(self, worktree: str, theirs: State) -> Moves | None:
        """How to move a worktree's own refs. None if the user has changed it too, so that it cannot cross."""
        pair, states = self._pair, (self._old, self._new)
        if (users := theirs.worktrees.get(worktree)) is None:
            return None
        old, new = (state.worktrees.get(worktree, {}) for state in states)
        name = self._name(worktree, "index")
        if pair.base.has(name) and not pair.latest.has(name):
            return None
        for name in users.keys() | old.keys():
            if name not in _NO_STATE and users.get(name) not in (old.get(name), new.get(name)):
                return None
        for place in self._users_changes():
            if place.worktree == worktree and place.role in _OF_A_WORKTREE:
                ours = (self._content(side, place) for side in (pair.base, pair.latest))
                if self._content(pair.user, place) not in ours:
                    return None
        for branch in {state.branch(worktree) for state in states}:
            if theirs.refs.get(branch) not in (state.refs.get(branch) for state in states):
                if old or not self._new.commit(worktree):
                    return None
                # A new worktree has no earlier state to stay in, so it crosses without its branch.
                new = new | {"HEAD": self._new.commit(worktree)}
        names = {name for name, _ in old.items() ^ new.items()}
        return {name: move for name, move in refs.moves(users, new).items() if name in names}

    def _content(self, side: Folder | Store, place: Place) -> bytes | None:
        if place.role is Role.INDEX:
            exists = (side.path / place.name).exists()
            return index.entries(self._git(side, place.worktree)) if exists else b""
        is_made_up = place.rest == "commondir" or (self._pair.part_of(place) and "sparse" in place.rest)
        return None if is_made_up else side.read(place.name)

    def _was_removed(self, worktree: str) -> bool:
        """Its record goes only if its files have gone."""
        if not worktree or worktree in self._new.worktrees:
            return False
        checkout = self._pair.checkout_of(self._name(worktree, ""), self._pair.user)
        return bool(checkout and self._pair.lasts(checkout) and not os.path.lexists(checkout / ".git"))

    def _without_wreckage(self, old: State, new: State) -> State:
        """A ref whose file was deleted or garbled by something other than git has not moved."""
        latest, restored = self._pair.latest.path / self._repository, dict[str, str]()
        repacked = any(place.rest == "packed-refs" for place in self._places)
        for name in (place.rest for place in self._places if not place.worktree and place.rest in old.refs):
            if (latest / name).is_file():
                is_wrecked = name not in new.refs
            else:  # git would have removed its log too, and any older value in `packed-refs`
                is_wrecked = not repacked and (name in new.refs or (latest / "logs" / name).is_file())
            restored |= {name: old.refs[name]} if is_wrecked else {}
        messages = dict(old.stashes)
        stashes = tuple((commit, text or messages.get(commit, "")) for commit, text in new.stashes)
        if not stashes and any((latest / name).exists() for name in ("refs/stash", "logs/refs/stash")):
            stashes = old.stashes
        return State(new.refs | restored if restored else new.refs, new.worktrees, stashes)

    def _staged_objects(self, worktree: str) -> set[str]:
        algorithm, name = self._pair.algorithm(self._repository), self._name(worktree, "index")
        if (data := self._pair.latest.read(name)) is None:
            return set()
        if not index.is_intact(data, algorithm):
            raise Damaged("its index is corrupt")
        return index.staged_objects(
            self._git(self._pair.latest, worktree), self._new.commit(worktree), algorithm
        )

    @contextlib.contextmanager
    def _installing_indexes(self, worktrees: list[str]) -> Iterator[None]:
        """The index goes before its branch. The other way round, a commit after a kill would revert one."""
        pair = self._pair
        with contextlib.ExitStack() as opened, contextlib.ExitStack() as on_failure:
            for place in self._places:
                if place.rest.startswith("sharedindex.") and (data := pair.latest.read(place.name)):
                    if pair.base.has(place.name):
                        raise Damaged("its index is corrupt")
                    self._write(place.name, data)
            for place in (place for worktree in worktrees for place in self._changed(worktree, Role.INDEX)):
                data = pair.latest.read(place.name) or b""
                if part := pair.part_of(place):
                    ours, users = (self._git(side, place.worktree) for side in (pair.latest, pair.user))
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

    def _carry_files(
        self, worktrees: list[str], refused: set[str], sizes: dict[str, int], shipment: Shipment
    ) -> None:
        pair = self._pair
        for place in self._places:
            if not (self._user.folder / place.worktree / "HEAD").exists():
                continue
            is_own = place.role in _OF_A_WORKTREE or place.rest == "logs/HEAD"
            if (is_own and place.worktree not in worktrees) or place.rest.startswith(
                ("shallow", "sharedindex")
            ):
                continue
            if place.role is Role.LOG and place.rest.removeprefix("logs/") not in (*refused, "refs/stash"):
                self._carry_log(place, sizes.get(place.name, 0), shipment)
            elif place.role in (Role.OPERATION, Role.NOTE) or place.rest == "gitdir":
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

    def _carry_log(self, place: Place, size: int, shipment: Shipment) -> None:
        """Put the commands' entries in the place of the one that we made. The user's own are never cut."""
        pair = self._pair
        known, log, users = (side.read(place.name) or b"" for side in (pair.base, pair.latest, pair.user))
        added = log[len(known) :]
        if not (added and log.startswith(known) and re.fullmatch(_LOG_ENTRY + b"+", added)):
            return
        named = {
            each.decode() for entry in re.findall(_LOG_ENTRY, added) for each in entry if each.strip(b"0")
        }
        unknown = {name for name in named if name not in shipment} - {self._old.commit(place.worktree)}
        is_there = size > len(known) and users[:size].endswith(added)  # from an earlier attempt
        if re.fullmatch(_OUR_ENTRIES, users[size:]) and not is_there and not missing(self._user, unknown):
            self._write(place.name, users[:size] + added)

    def _carry_settings(self) -> None:
        pair = self._pair
        for place in self._places:
            if place.role is not Role.CONFIG or place.worktree not in self._new.worktrees:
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
    def _moving_shallow_ends(self, shipment: Shipment) -> Iterator[None]:
        """New history may end early, and old may grow deeper. What the user has is never cut short."""
        pair, name = self._pair, self._name("", "shallow")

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

    def _create_worktree(self, worktree: str) -> bool:
        """Make its record, or the rest of a new submodule's git folder. False if it has a real HEAD."""
        pair, record = self._pair, self._name(worktree, "")
        if pair.user.read(f"{record}HEAD") not in (None, _NO_HEAD) or pair.user.read(f"{record}{_TABLES}"):
            return False
        if worktree:
            self._write(f"{record}gitdir", pair.latest.read(f"{record}gitdir") or b"")
            self._write(f"{record}commondir", b"../..\n")
        if pair.latest.read(f"{record}{_TABLES}") is not None:
            self._write(f"{record}refs/heads", b"this repository uses the reftable format\n")
            self._write(f"{record}{_TABLES}", b"")
        self._write(f"{record}HEAD", _NO_HEAD)
        self.written -= {f"{record}HEAD", f"{record}{_TABLES}"}
        return True

    def _users_state(self) -> State:
        self._pair.user.refresh()
        return refs.read_state(self._user, self._old, self._users_changes())

    def _users_changes(self) -> list[Place]:
        return [
            each for each in self._pair.places(self._pair.user.changed) if each.repository == self._repository
        ]

    def _changed(self, worktree: str, *roles: Role) -> list[Place]:
        return [place for place in self._places if place.worktree == worktree and place.role in roles]

    def _git(self, side: Folder | Store, worktree: str) -> Git:
        return refs.in_worktree(self._pair.git(side, self._repository), worktree)

    def _name(self, worktree: str, rest: str) -> str:
        return self._repository + worktree + rest

    def _write(self, name: str, data: bytes, modified: int = 0) -> None:
        """With the mode that the user's git gave its own files, as in a repository that a group shares."""
        self._pair.user.write(name, data, (self._pair.common / "HEAD").stat().st_mode & 0o666, modified)
        self.written.add(name)


def _judge(moves: Moves, theirs: State, crossing: set[str]) -> tuple[Moves, Refs]:
    """The moves that the user's refs can take, and the values that are overruled. Pure."""
    # A branch moves only together with the index of the worktree that has it checked out.
    stays = {theirs.branch(worktree) for worktree in theirs.worktrees.keys() - crossing}
    wanted = {name: move for name, move in moves.items() if theirs.refs.get(name, "") != move[1]}
    refused = {name for name, (old, _) in wanted.items() if name in stays or theirs.refs.get(name, "") != old}
    if made := {name for name, (old, _) in wanted.items() if not old}:
        going = {name for name in wanted.keys() - refused if not wanted[name][1]}
        refused |= refs.clashes(made, theirs.refs.keys() - going)
    accepted = {name: move for name, move in wanted.items() if name not in refused}
    return accepted, {name: wanted[name][1] for name in sorted(refused)}
