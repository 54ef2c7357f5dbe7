"""Taking what commands changed out of a private repository, which may be damaged, or in use by a job."""

import contextlib
import datetime
import errno
import fcntl
import os
import re
import shutil
import subprocess
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from bashward.files.entries import format_paths
from bashward.guards.git import refs
from bashward.guards.git.crossing import Crossing
from bashward.guards.git.harmless import KEY, by_key
from bashward.guards.git.layout import RECORDED, Place, Role, find_repositories, locate
from bashward.guards.git.objects import Shipment, dissociate, store_lfs
from bashward.guards.git.pair import Damaged, Pair, formats_of, lay_out, recorded_name
from bashward.guards.git.refs import State
from bashward.host import fork
from bashward.host.child import SYSTEM_PATH
from bashward.host.folder import remove_tree
from bashward.host.git import GitError, parse_settings

_ROUNDS = 20
_ATTEMPTS = 3
_LOCK_SECONDS = 2
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_PASSING_TROUBLE = (".lock", "cannot lock", "No space", "quota", "Permission denied", "Read-only")
_TABLES = rb"([\w-][\w.-]*\n)*"


class Outbound:
    """Carries out what commands changed. Every method blocks."""

    def __init__(self, pair: Pair, on_lock: Callable[[], object] = lambda: None) -> None:
        """`on_lock` is called when the user's repository is locked, since a dead host may have left that."""
        self.pair = pair
        self.news: list[str] = []
        self.repositories = {""}
        self.passing: set[str] = set()
        """The records of worktrees whose files are only in the sandbox."""
        self.unread: set[str] = set()
        """Files of `base` that have changed since git was asked about them."""
        self.made_commit = self.has_crossed = False
        self._on_lock = on_lock
        self._states: dict[str, State] = {}
        self._waits_for = ""
        self._told: set[object] = set()

    def tell_once(self, notice: str, version: object = None) -> None:
        if (notice, version) not in self._told:
            self._told.add((notice, version))
            self.news.append(notice)

    def take_over(self) -> None:
        """After a host died: find what had not crossed, by comparing all of it."""
        pair = self.pair
        for folder in (pair.user, pair.private, pair.base, pair.latest):
            folder.refresh()
        pair.user.remove_scraps()
        recorded = {name.removesuffix(".recorded") for name in pair.base.files}
        self.repositories = find_repositories(recorded)
        self.unread |= recorded
        pair.private.changed |= recorded
        pair.user.changed |= recorded
        for place in self.places(pair.user.files):
            if place.rest == "HEAD" and pair.is_unseen(place):
                pair.unseen.add(place.repository + place.worktree)

    def places(self, names: Iterable[str]) -> list[Place]:
        return [locate(name, self.repositories) for name in names]

    def forget(self) -> None:
        """`base` is about to be made anew."""
        self.repositories, self.passing, self.unread, self._states = {""}, set(), set(), {}

    def carry(self, *, last: bool = False) -> bool:
        """Whether all has crossed. Raises Damaged, once all that was sound is kept in the user's repository.

        With `last` there is no later chance, so what cannot cross counts as damage. Raises OSError or
        GitError if not even the commits can be kept.
        """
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
            self._hand_back()
        if problem != self._waits_for:
            self.news.append(f"your git changes have yet to reach the user's repository: {problem}")
        self._waits_for = problem
        return False

    def _carry_once(self, patience: float) -> None:
        pair = self.pair
        if (pair.records / "unfinished").exists():
            raise Damaged("the host was stopped while it wrote there")
        places, states = self._stage(), {}
        failure: Exception | None = None
        for repository in sorted({place.repository for place in places}, reverse=True):
            own = [place for place in places if place.repository == repository]
            if any(place.role is not Role.LFS for place in own):
                try:
                    with _one_tool_at_a_time(pair.common / repository):
                        states[repository] = self._cross(repository, own, patience)
                except (OSError, GitError, Damaged) as error:  # one submodule does not hold up the rest
                    failure = failure or error
        if failure:
            raise failure
        with self.unfinished():
            self._states |= states
            for place in sorted(places, key=lambda each: each.name in pair.private.files):
                if place.role is Role.OBJECT:
                    pair.latest.remove(place.name)
                    if (pair.base.path / place.repository / "objects/info/alternates.recorded").exists():
                        with contextlib.suppress(OSError):  # it is borrowed from now on
                            pair.private.remove(place.name)
                elif place.role in RECORDED:
                    pair.latest.link_into(pair.base, recorded_name(place))
        pair.private.changed.clear()

    @contextlib.contextmanager
    def unfinished(self) -> Iterator[None]:
        """While `base` is written. If the host dies, it no longer tells what commands have changed."""
        (mark := self.pair.records / "unfinished").touch()
        yield
        mark.unlink()

    def _stage(self) -> list[Place]:
        """Make `latest` what the private repository was at one moment. Returns what differs from `base`."""
        pair = self.pair
        differing: dict[Place, bool] = {}
        try:
            if (mode := pair.private.path.stat().st_mode & 0o777) & 0o700 != 0o700:
                pair.private.path.chmod(mode | 0o700)
            pair.private.refresh()
            names = set(pair.private.changed)
            for _ in range(_ROUNDS):
                names |= self._survey(names)
                # What has gone comes first, since the branch `a` is in the way of `a/b`.
                for place in self.places(sorted(names, key=pair.private.files.__contains__)):
                    differing[place] = self._stage_file(place)
                if not (
                    names := {
                        p.name for p in self.places(pair.private.refresh()) if p.role is not Role.PASSING
                    }
                ):
                    return [place for place, differs in differing.items() if differs]
        except OSError as error:
            if error.errno in _NO_ROOM:
                raise
            raise Damaged(f"it cannot be read: {error.strerror}") from None
        raise BlockingIOError(errno.EAGAIN, "a job keeps changing them")

    def _survey(self, names: set[str]) -> set[str]:
        """Notice new submodules and worktrees. Returns all their files, some of which were passed over."""
        pair, known = self.pair, self.repositories
        found = find_repositories((name for name in names if name in pair.private.files), known)
        # What lies in the user's folder already is no new submodule's to claim.
        new = {each for each in found - known if not any(name.startswith(each) for name in pair.user.files)}
        self.repositories = known | new
        for place in self.places(names):
            record = place.repository + place.worktree
            is_known = (pair.base.path / record / "HEAD").exists() and place.rest != "gitdir"
            if place.worktree and record not in (*pair.unseen, *new) and not is_known:
                new.add(record)
                checkout = pair.checkout_of(record, pair.private)
                lasts = checkout and pair.lasts(checkout) and os.path.isfile(checkout / ".git")
                (self.passing.discard if lasts else self.passing.add)(record)
                if checkout and not pair.lasts(checkout):
                    notice = f"the worktree {checkout} is only in the sandbox, and its files will not last"
                    self.tell_once(
                        f"{notice}: commit to a branch, or move it into the workspace (sandbox.write)"
                    )
        for repository in self.repositories:
            if (
                f"{repository}objects/info/alternates" in names
                and not (pair.base.path / repository / "HEAD").exists()
            ):
                dissociate(pair.private, repository, list(map(Path, pair.terms.writable)))
                new.add(repository)
        inside = {name for name in pair.private.files if name.startswith((*new,))} if new else set()
        pair.private.changed |= inside
        return inside

    def _stage_file(self, place: Place) -> bool:
        pair, name, record = self.pair, place.name, place.repository + place.worktree
        stamp = pair.private.files.get(name)
        if place.role is Role.OBJECT:
            # A pack is whole once it has an index.
            is_whole = "/pack/" not in name or f"{name.rpartition('.')[0]}.idx" in pair.private.files
            for each in (
                name,
                *(name.removesuffix("idx") + end for end in ("pack", "promisor") if name.endswith(".idx")),
            ):
                if stamp and is_whole:
                    pair.private.link_into(pair.latest, each)
            return bool(stamp and is_whole) or (pair.latest.path / name).exists()
        if place.role is Role.LFS:
            with contextlib.suppress(FileNotFoundError), pair.private.open(name) as content:
                store_lfs(content, name.rpartition("/")[2], pair.lfs_storage(place.repository))
            return True
        if place.role is Role.OTHER and stamp and re.fullmatch(r"hooks(/.*(?<!\.sample))?", place.rest):
            notice = f"{pair.common / name} holds in the sandbox alone: the host's git will not see it {KEY}"
            self.tell_once(notice, stamp.modified)
        if place.role not in RECORDED:
            return False
        if record in pair.unseen and place.is_of_a_worktree:
            pair.user.changed.add(name)
            return False
        data = None if record in self.passing else pair.private.read(name)
        if data == pair.base.read(recorded := recorded_name(place)):
            pair.base.link_into(pair.latest, recorded)
            return False
        if data is None:
            pair.latest.remove(recorded)
        elif place.rest == "commondir":  # git would look there for its config
            if not place.worktree:
                raise Damaged("it has a commondir file")
            pair.latest.write(recorded, b"../..\n")
        elif place.rest == "reftable/tables.list" and not re.fullmatch(_TABLES, data):
            raise Damaged("its list of reftables is corrupt")
        else:
            pair.latest.write(recorded, data, modified=stamp.modified if stamp else 0)
        return True

    def _cross(self, repository: str, places: list[Place], patience: float) -> State:
        """Returns the state that `latest` has."""
        pair, changed = self.pair, {place.rest for place in places if not place.worktree}
        ours = pair.latest.path / repository
        is_new = not (pair.base.path / repository / "HEAD").exists()
        if repository and not (ours / "HEAD").exists() and self._put_module_away(repository):
            return State()
        needed = ["HEAD", "config.recorded", *(changed & {"packed-refs"})]
        if is_new and not all((ours / name).exists() for name in needed):
            raise BlockingIOError(errno.EAGAIN, f"{repository} is only half made")
        if lost := [name.removesuffix(".recorded") for name in needed if not (ours / name).exists()]:
            raise Damaged(f"its {format_paths(lost)} had been removed")
        if (
            "objects/info/alternates" in changed
            and (pair.base.path / repository / "objects/info/alternates.recorded").exists()
        ):
            raise Damaged("its objects had been removed, or its list of alternates changed")
        formats = formats_of(pair.settings(f"{repository}config"))
        if "config" in changed:
            settings = by_key(parse_settings(pair.latest.read(f"{repository}config.recorded") or b""))
            if is_new:
                formats = formats_of(settings)
                for folder in (
                    pair.base,
                    pair.latest,
                    *(() if (pair.common / repository / "config").exists() else (pair.user,)),
                ):
                    lay_out(folder, repository, formats)
            elif formats_of(settings) != formats:
                raise Damaged("its format had been changed, which only the user can do")
        unread = [place for place in self.places(self.unread) if place.repository == repository]
        old = refs.read_state(pair.git(pair.base, repository), self._states.get(repository, State()), unread)
        self._states[repository] = old
        self.unread -= {place.name for place in unread}
        new = refs.read_state(pair.git(pair.latest, repository), old, places)
        crossing = Crossing(pair, repository, places, old, new)
        # An attempt that fails halfway leaves files that the next one must look at.
        try:
            crossing.run(self._shipment(repository), self.repositories, patience)
        except BaseException:
            pair.user.changed |= crossing.written
            raise
        # What the user's side has differently, for whatever reason, comes back in.
        pair.user.changed |= {place.name for place in places if place.role in RECORDED} - crossing.written
        pair.user.changed |= {f"{repository}objects/info/alternates"} if is_new else set()
        self.news += crossing.news
        self.made_commit |= crossing.made_commit
        self.has_crossed = True
        return new

    def _put_module_away(self, repository: str) -> bool:
        """A submodule that commands have removed, checkout and all, leaves its history in another place."""
        pair = self.pair
        folder = pair.common / repository
        trees = pair.settings(f"{repository}config").get("core.worktree", ())
        if any(os.path.lexists(folder / tree / ".git") for tree in trees):
            return False
        if folder.exists():
            place = _spare_place(pair.common, f"removed-{folder.name}")
            folder.rename(place)
            self.news.append(f"the history of the submodule that was removed is kept in {place}")
        return True

    def _shipment(self, repository: str) -> Shipment:
        pair = self.pair
        settings = pair.settings(f"{repository}config").keys() | dict(
            parse_settings(pair.latest.read(f"{repository}config.recorded") or b"")
        )
        return Shipment(
            pair.git(pair.latest, repository),
            pair.git(pair.user, repository),
            pair.held.path / repository / "objects",
            partial=any(key.endswith((".promisor", ".partialclone")) for key in settings),
        )

    def _salvage(self) -> str:
        """Keep each new commit under a ref. Returns the end of a sentence that says where."""
        pair, kept = self.pair, []
        with contextlib.suppress(OSError):
            pair.private.refresh()
        for place in self.places(pair.private.files):
            with contextlib.suppress(OSError):
                if place.role in (Role.OBJECT, Role.LFS):
                    self._stage_file(place)
        for repository in self.repositories:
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
                tips = user.lines("for-each-ref", "--format=%(objectname)") if sound else []
                kept += refs.keep(user, refs.unreachable(user, sound, tips), expires=False)
                if sound == shipment.commits:
                    continue
            except GitError as error:
                if _may_pass(error):
                    raise
            shutil.copytree(ours / "objects", spare := _spare_place(pair.common, "objects"))
            kept.append(f"objects that git refused, in {spare}")
        return f". The call's commits are kept as {format_paths(kept)}" if kept else ""

    def _hand_back(self) -> None:
        """What root's git has written in another user's repository is that user's."""
        user, _ = self.pair.owners
        if os.geteuid() == 0 and user[0] and self.pair.user.may_have_changed():
            argv = ["chown", "-hR", "--from=0", "{}:{}".format(*user), "--", str(self.pair.common)]
            subprocess.run(argv, env={"PATH": SYSTEM_PATH}, stderr=subprocess.DEVNULL, check=False)


def _may_pass(error: OSError | GitError) -> bool:
    """Whether the trouble lies with the user's side, so that waiting may help."""
    return isinstance(error, OSError) or any(words in str(error) for words in _PASSING_TROUBLE)


def _spare_place(common: Path, name: str) -> Path:
    (common / "bashward").mkdir(exist_ok=True)
    return common / "bashward" / f"{name}-{datetime.date.today()}-{os.urandom(3).hex()}"


@contextlib.contextmanager
def _one_tool_at_a_time(folder: Path) -> Iterator[None]:
    """Or two tools could each delete one of the last two refs to a commit, and neither keep it."""
    if not folder.is_dir():
        yield
        return
    descriptor, deadline = fork.private(lambda: os.open(folder, os.O_RDONLY)), time.monotonic() + 10
    try:
        # Git's own locks still hold, so it is safe to go on without this one.
        while time.monotonic() < deadline:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.005)
            except OSError:
                break
        yield
    finally:
        with contextlib.suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        fork.close(descriptor)
