"""Carrying what commands did to one repository back to the user's.

Each step first asks whether it is done already, so after a failure or a kill the whole can be run again.
"""

import contextlib
import os
import re
from collections.abc import Container, Sequence

from bashward.files.entries import format_paths
from bashward.guards.git import index, refs
from bashward.guards.git.crossing_files import FileCrossing
from bashward.guards.git.folder import Folder, Store
from bashward.guards.git.layout import TABLES, WORKTREE_ROLES, Place, Role
from bashward.guards.git.objects import Shipment, missing
from bashward.guards.git.pair import Damaged, Pair
from bashward.guards.git.refs import Moves, Refs, State
from bashward.host.folder import remove_tree
from bashward.host.git import Git

# Either side may set these in passing, without having worked in the worktree.
_NO_STATE = ("ORIG_HEAD", "AUTO_MERGE")
_AUTOSTASH = "MERGE_AUTOSTASH"  # with reftable it is a ref, and otherwise a file


class Crossing:
    """Blocks, and raises OSError, GitError or Damaged."""

    def __init__(self, pair: Pair, repository: str, places: Sequence[Place], old: State, new: State) -> None:
        """`places` differ between the pair's `base` and `latest`, whose states are `old` and `new`."""
        self._pair, self._repository, self._places = pair, repository, places
        self._old, self._new = old, self._without_wreckage(old, new)
        self._user = pair.git(pair.user, repository)
        self._moves = refs.moves(old.refs, self._new.refs)
        self.files = FileCrossing(pair, repository, places)
        self.news = self.files.news
        self.made_commit = False

    def run(self, shipment: Shipment, patience: float) -> None:
        pair, old, new = self._pair, self._old, self._new
        worktrees = self._touched_worktrees()
        needed = refs.ids(value for _, value in self._moves.values()) | (new.tips() - old.tips())
        for worktree in worktrees:
            if self._changed(worktree, Role.INDEX):
                needed |= self._staged_objects(worktree)
        fresh = [each for each in worktrees if each not in old.worktrees and self.files.create_worktree(each)]
        with self.files.moving_shallow_ends(shipment):
            shipment.send(needed)
        self.files.carry_settings(new.worktrees)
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

        log_sizes = self._log_sizes(crossing, overruled)
        with self.files.installing_indexes(list(crossing)):
            refs.move(self._user, accepted, self._message("", accepted))
        for worktree, moves in crossing.items():
            refs.move(self._git(self._pair.user, worktree), moves, self._message(worktree, moves))
        for stash in dropped:
            refs.drop_stash(self._user, stash)
        for worktree in removed:
            remove_tree(self._user.folder / worktree)
            with contextlib.suppress(OSError):
                (self._user.folder / "worktrees").rmdir()
        self.files.carry_logs(log_sizes, self._old, shipment)
        self.files.carry_files(list(crossing))
        if overruled:
            self.news.append(
                f"git's {format_paths(overruled)} in {self._user.folder} stayed as the user has it, who "
                "changed it at the same time or has it checked out. Your files are as you left them"
                + (f", and your commits are kept as {format_paths(kept)}" if kept else "")
            )

    def _log_sizes(self, crossing: Container[str], overruled: Refs) -> dict[str, int]:
        """The reflogs that cross, each with the length of the user's."""
        files, staying = self._pair.user.files, {f"logs/{name}" for name in (*overruled, "refs/stash")}
        return {
            place.name: files[place.name].size if place.name in files else 0
            for place in self._places
            if place.role is Role.LOG
            and place.rest not in staying
            and (place.rest != "logs/HEAD" or place.worktree in crossing)
        }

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
        """The reflog message for `moves`. With reftable, the commands' own entries do not cross."""
        old, new = self._old, self._new
        if "HEAD" in moves and old.branch(worktree) != new.branch(worktree):
            # In git's own words, so that `git switch -` finds its way back.
            return f"checkout: moving from {old.place(worktree)} to {new.place(worktree)}"
        named = [name for name, (_, value) in moves.items() if value and name.startswith(("HEAD", "refs/"))]
        if len(named) == 1 and self._pair.latest.has(self._name("", TABLES)):
            ours = self._git(self._pair.latest, worktree)
            if message := ours.text("log", "-g", "-1", "--format=%gs", named[0], "--", accept=(0, 128)):
                return message
        return "bashward: moved by a command"

    def _left_behind(self, worktree: str, overruled: Refs) -> Refs:
        """For the notice: the HEAD or index that commands changed in a worktree that cannot cross."""
        head = self._new.worktrees[worktree]["HEAD"]
        if head != self._old.worktrees.get(worktree, {}).get("HEAD"):
            return {f"{worktree}HEAD": head}
        pair, places = self._pair, self._changed(worktree, *WORKTREE_ROLES)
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
                or self._changed(worktree, *WORKTREE_ROLES)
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
            if place.worktree == worktree and place.role in WORKTREE_ROLES:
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
        """Whether commands removed a worktree. Its record is removed only if its checkout is gone too."""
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
        return index.staged_objects(self._git(self._pair.latest, worktree), self._new.commit(worktree))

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
        return self._pair.git(side, self._repository, worktree)

    def _name(self, worktree: str, rest: str) -> str:
        return self._repository + worktree + rest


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
