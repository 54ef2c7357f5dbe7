"""Taking what commands changed out of a private repository, which may be damaged, or in use by a job."""

import contextlib
import errno
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path

from bashward.files.entries import format_paths
from bashward.guards.git import refs
from bashward.guards.git.crossing import Crossing
from bashward.guards.git.harmless import KEY, Settings, by_key
from bashward.guards.git.layout import ALTERNATES, RECORDED, TABLES, Place, Role, find_repositories
from bashward.guards.git.objects import Shipment, dissociate, store_lfs
from bashward.guards.git.pair import (
    UNFINISHED,
    Damaged,
    Pair,
    formats_of,
    lay_out,
    recorded_name,
    rescue_folder,
)
from bashward.guards.git.refs import State
from bashward.guards.git.settings import UNSIGNED, requires_signing
from bashward.host.folder import remove_tree
from bashward.host.git import GitError, parse_settings

_ROUNDS = 20
_ATTEMPTS = 3
_LOCK_SECONDS = 2
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_PASSING_TROUBLE = (".lock", "cannot lock", "No space", "quota", "Permission denied", "Read-only")
_TABLE_NAMES = rb"([\w-][\w.-]*\n)*"


class Outbound:
    """Carries out what commands changed. Every method blocks."""

    def __init__(self, pair: Pair, on_lock: Callable[[], object] = lambda: None) -> None:
        """`on_lock` is called when the user's repository is locked, since a dead host may have left that."""
        self.pair = pair
        self.has_crossed = False
        self._on_lock = on_lock
        self._states: dict[str, State] = {}
        self._waits_for = ""

    def take_over(self) -> None:
        """After a host died: find what had not crossed, by comparing all of it."""
        pair = self.pair
        pair.user.refresh()
        pair.user.remove_scraps()
        recorded = {name.removesuffix(".recorded") for name in pair.base.names()}
        pair.repositories = find_repositories(recorded)
        pair.unread |= recorded
        pair.private.changed |= recorded | {name.removesuffix(".recorded") for name in pair.latest.names()}
        pair.user.changed |= recorded
        for place in pair.places(pair.user.files):
            if place.rest == "HEAD" and pair.is_unseen(place):
                pair.unseen.add(place.repository + place.worktree)

    def forget(self) -> None:
        """Drop the refs that were read from `base`, which is about to be made anew."""
        self._states.clear()

    def hold_objects(self) -> None:
        """Put the objects that commands have made so far out of their reach. Nothing crosses."""
        pair = self.pair
        with contextlib.suppress(OSError):
            pair.private.refresh()
        for place in pair.places(pair.private.changed):
            with contextlib.suppress(OSError):
                if place.role in (Role.OBJECT, Role.LFS) and not pair.latest.has(place.name):
                    self._stage_file(place)

    def carry(self, *, last: bool = False) -> bool:
        """Whether all has crossed. Raises Damaged, once all that was sound is kept in the user's repository.

        With `last` there is no later chance, so what cannot cross counts as damage. Raises OSError or
        GitError if not even the commits can be kept.
        """
        pair = self.pair
        try:
            for attempt in range(_ATTEMPTS):
                try:
                    self._carry_once(0 if self._waits_for and not last else _LOCK_SECONDS / _ATTEMPTS)
                    self._waits_for = ""
                    return True
                except (OSError, GitError) as error:  # often, the user's git got there first
                    problem = str(error)
                    may_pass = _may_pass(error)
                    if not attempt and ".lock" in problem:
                        self._on_lock()
            if last or not may_pass:
                raise Damaged(problem)
        except Damaged as damage:
            raise Damaged(f"{damage}{self._salvage()}") from None
        finally:
            pair.restore_owner()
        if problem != self._waits_for:
            pair.news.append(f"your git changes have yet to reach the user's repository: {problem}")
        self._waits_for = problem
        return False

    def _carry_once(self, patience: float) -> None:
        pair = self.pair
        if os.path.exists(f"{pair.records}/{UNFINISHED}"):
            raise Damaged("the host was stopped while it wrote there")
        places, failures = self._stage(), list[Exception]()
        for repository in sorted({place.repository for place in places}, reverse=True):
            own = [place for place in places if place.repository == repository]
            try:
                with pair.one_tool_at_a_time(repository):
                    state = self._cross(repository, own, patience)
            except (OSError, GitError, Damaged) as error:  # one submodule does not hold up the rest
                failures.append(error)
            else:
                self._advance(own)
                self._states[repository] = state
        if failures:
            raise failures[0]
        pair.private.changed.clear()

    def _advance(self, places: list[Place]) -> None:
        """What has crossed is the base of the next change, and its objects are borrowed from now on."""
        pair = self.pair
        borrows = pair.base.has(f"{places[0].repository}{ALTERNATES}.recorded")
        with pair.unfinished():
            for place in sorted(places, key=lambda each: each.name in pair.private.files):
                if place.role is not Role.OBJECT:
                    pair.base.take(pair.latest, recorded_name(place))
                    continue
                pair.latest.remove(place.name)
                with contextlib.suppress(OSError):
                    if borrows:
                        pair.private.remove(place.name)

    def _stage(self) -> list[Place]:
        """Make `latest` what the private repository was at one moment. Returns what differs from `base`."""
        pair, differing = self.pair, dict[Place, bool]()
        try:
            if (mode := os.stat(pair.private.path).st_mode & 0o777) & 0o700 != 0o700:
                pair.private.path.chmod(mode | 0o700)
            pair.private.refresh()
            names = set(pair.private.changed)
            for _ in range(_ROUNDS):
                if not names:
                    return [place for place, differs in differing.items() if differs]
                names |= self._survey(names)
                # What has gone comes first, since the branch `a` is in the way of `a/b`.
                for place in pair.places(sorted(names, key=pair.private.files.__contains__)):
                    differing[place] = self._stage_file(place)
                names = pair.refresh(pair.private)
        except OSError as error:
            if error.errno in NO_ROOM:
                raise
            raise Damaged(f"it cannot be read: {error.strerror}") from None
        raise BlockingIOError(errno.EAGAIN, "a job keeps changing them")

    def _survey(self, names: set[str]) -> set[str]:
        """Notice new submodules and worktrees. Returns all their files, some of which were passed over."""
        pair, known = self.pair, self.pair.repositories
        found = find_repositories((name for name in names if name in pair.private.files), known)
        # What lies in the user's folder already is no new submodule's to claim.
        new = {each for each in found - known if not any(name.startswith(each) for name in pair.user.files)}
        pair.repositories = known | new
        for place in pair.places(names):
            is_known = place.rest != "gitdir" and pair.base.has(f"{place.record}HEAD")
            if place.rest == ALTERNATES and not is_known:
                dissociate(pair.private, place.repository, list(map(Path, pair.terms.writable)))
                new.add(place.repository)
            elif place.worktree and not is_known and place.record not in pair.unseen | new:
                self._note_new_worktree(place.record)
                new.add(place.record)
        inside = {name for name in pair.private.files if name.startswith((*new,))} if new else set()
        pair.private.changed |= inside
        return inside

    def _note_new_worktree(self, record: str) -> None:
        pair, checkout = self.pair, self.pair.checkout_of(record, self.pair.private)
        lasts = checkout and pair.lasts(checkout) and os.path.isfile(checkout / ".git")
        (pair.passing.discard if lasts else pair.passing.add)(record)
        if checkout and not pair.lasts(checkout):
            notice = f"the worktree {checkout} is only in the sandbox, and its files will not last"
            pair.tell_once(f"{notice}: commit to a branch, or move it into the workspace (sandbox.write)")

    def _stage_file(self, place: Place) -> bool:
        """Copy one file from the private repository to `latest`. Returns whether it has yet to cross."""
        pair, name, stamp = self.pair, place.name, self.pair.private.files.get(place.name)
        if place.role is Role.OBJECT:
            # A pack is whole once it has an index.
            pack = name.rpartition(".")[0] if "/pack/" in name else ""
            # An object that `latest` has already is not taken again: a script may have rewritten it.
            if stamp and not pair.latest.has(name) and (not pack or f"{pack}.idx" in pair.private.files):
                for each in {name, *(f"{pack}.{end}" for end in ("pack", "promisor") if pack)}:
                    pair.private.link_into(pair.latest, each)
            return pair.latest.has(name)
        if place.role is Role.LFS:
            with contextlib.suppress(FileNotFoundError), pair.private.open(name) as content:
                store_lfs(content, name.rpartition("/")[2], pair.lfs_storage(place.repository))
        elif place.role is Role.OTHER and stamp and re.fullmatch(r"hooks(/.*(?<!\.sample))?", place.rest):
            notice = f"{pair.common / name} holds in the sandbox alone: the host's git will not see it {KEY}"
            pair.tell_once(notice, stamp.modified)
        if place.role not in RECORDED:
            return False
        if place.record in pair.unseen and place.is_of_a_worktree:
            pair.user.changed.add(name)
            return False
        data = None if place.record in pair.passing else pair.private.read(name)
        if data == pair.base.read(recorded := recorded_name(place)):
            pair.latest.take(pair.base, recorded)
            return False
        if data is not None and place.rest == "commondir":  # git would look there for its config
            if not place.worktree:
                raise Damaged("it has a commondir file")
            data = b"../..\n"
        if place.rest == TABLES and not re.fullmatch(_TABLE_NAMES, data or b""):
            raise Damaged("its list of reftables is corrupt")
        pair.latest.write(recorded, data, stamp.modified if stamp else 0)
        return True

    def _cross(self, repository: str, places: list[Place], patience: float) -> State:
        """Returns the state that `latest` has."""
        pair = self.pair
        if repository and not pair.latest.has(f"{repository}HEAD") and self._put_module_away(repository):
            return State()
        self._check_shape(repository, {place.rest for place in places if not place.worktree})
        unread = [place for place in pair.places(pair.unread) if place.repository == repository]
        old = refs.read_state(pair.git(pair.base, repository), self._states.get(repository, State()), unread)
        self._states[repository] = old
        pair.unread -= {place.name for place in unread}
        new = refs.read_state(pair.git(pair.latest, repository), old, places)
        crossing = Crossing(pair, repository, places, old, new)
        try:
            crossing.run(self._shipment(repository), patience)
        except BaseException:  # the next attempt must look at what this one has left
            pair.user.changed |= crossing.files.written
            raise
        # Where the user's file has come out different, the next step copies it to the private repository.
        pair.user.changed |= {
            place.name for place in places if place.role in RECORDED
        } - crossing.files.written
        pair.news += crossing.news
        if crossing.made_commit and requires_signing(pair.common / (repository or pair.terms.worktree)):
            pair.news.append(UNSIGNED)
        self.has_crossed = True
        return new

    def _check_shape(self, repository: str, changed: set[str]) -> None:
        """Raise Damaged for what git never does to its folder. Lay out that of a new submodule."""
        pair = self.pair
        needed = ["HEAD", "config.recorded", *(changed & {"packed-refs"})]
        lost = [name.removesuffix(".recorded") for name in needed if not pair.latest.has(repository + name)]
        is_new = not pair.base.has(f"{repository}HEAD")
        if lost and is_new and repository:
            raise BlockingIOError(errno.EAGAIN, f"{repository} is only half made")
        if lost:
            raise Damaged(f"its {format_paths(lost)} had been removed")
        if ALTERNATES in changed and pair.base.has(f"{repository}{ALTERNATES}.recorded"):
            raise Damaged("its objects had been removed, or its list of alternates changed")
        if "config" not in changed:
            return
        formats = formats_of(self._commands_settings(repository))
        if is_new:
            lay_out(pair.base, repository, formats)
            lay_out(pair.latest, repository, formats)
            if pair.user.read(f"{repository}config") is None:
                lay_out(pair.user, repository, formats)
        elif formats != formats_of(pair.settings(f"{repository}config")):
            raise Damaged("its format had been changed, which only the user can do")

    def _commands_settings(self, repository: str) -> Settings:
        return by_key(parse_settings(self.pair.latest.read(f"{repository}config.recorded") or b""))

    def _put_module_away(self, repository: str) -> bool:
        """A submodule that commands have removed, checkout and all, leaves its history in another place."""
        pair = self.pair
        folder = pair.common / repository
        trees = pair.settings(f"{repository}config").get("core.worktree", ())
        if any(os.path.lexists(folder / tree / ".git") for tree in trees):
            return False
        if folder.exists():
            place = rescue_folder(pair.common, f"removed-{folder.name}")
            folder.rename(place)
            pair.news.append(f"the history of the submodule that was removed is kept in {place}")
        return True

    def _shipment(self, repository: str) -> Shipment:
        pair = self.pair
        settings = pair.settings(f"{repository}config") | self._commands_settings(repository)
        return Shipment(
            pair.git(pair.latest, repository),
            pair.git(pair.user, repository),
            pair.held.path / repository / "objects",
            partial=any(key.endswith((".promisor", ".partialclone")) for key in settings),
        )

    def _salvage(self) -> str:
        """Keep each new commit under a ref. Returns the end of a sentence that says where."""
        pair, kept = self.pair, []
        self.hold_objects()
        for repository in pair.repositories:
            ours, user = pair.latest.path / repository, pair.git(pair.user, repository)
            if not any(path.is_file() for path in ours.glob("objects/*/*")):
                continue
            # Of all that commands wrote, only the objects stay.
            for name in ("refs", "reftable", "packed-refs", "worktrees", "config.recorded"):
                remove_tree(ours / name)
            formats = formats_of(pair.settings(f"{repository}config"))
            lay_out(pair.latest, repository, {key: formats[key] for key in formats if "object" in key})
            pair.latest.write(f"{repository}HEAD", b"ref: refs/heads/unborn\n")
            try:
                shipment = self._shipment(repository)
                sound = shipment.salvage()
                tips = refs.all_tips(user) if sound else ()
                kept += refs.keep(user, refs.unreachable(user, sound, tips), expires=False)
                if sound == shipment.commits:
                    continue
            except GitError as error:
                if _may_pass(error):
                    raise
            shutil.copytree(ours / "objects", spare := rescue_folder(pair.common, "objects"))
            kept.append(f"objects that git refused, in {spare}")
        return f". The call's commits are kept as {format_paths(kept)}" if kept else ""


def _may_pass(error: OSError | GitError) -> bool:
    """Whether the trouble lies with the user's side, so that waiting may help."""
    return isinstance(error, OSError) or any(words in str(error) for words in _PASSING_TROUBLE)
