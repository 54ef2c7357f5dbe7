"""A private repository: what commands see in the place of a git folder, and keeping the two in step.

What commands changed goes out through the user's own git. What the user changed then comes in as files, which
works in any format. Nothing is merged: of two changes to one thing, the user's stands.
"""

import contextlib
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Sequence, Set
from pathlib import Path

from bashward.files.repository import as_pattern
from bashward.guards.git import index, refs
from bashward.guards.git.harmless import KEY
from bashward.guards.git.layout import ALTERNATES, RECORDED, Place, Role, find_repositories, locate
from bashward.guards.git.outbound import NO_ROOM, Outbound
from bashward.guards.git.pair import (
    EXCLUDED_FROM,
    EXCLUDED_TO,
    Damaged,
    Pair,
    formats_of,
    lay_out,
    recorded_name,
)
from bashward.guards.git.settings import GitSettings, borrowed
from bashward.guards.mounts.plan import inside
from bashward.host.folder import remove_tree
from bashward.host.git import Git, GitError
from bashward.host.reading import read_file

_ROUNDS = 20
_MOST_REF_FILES = 300
"""Of loose refs, and of the reflogs of packed ones. Each file that is copied slows every start."""
_MAX_BYTES = 1 << 30
_MAX_OTHER_BYTES = 1 << 24
# Git prunes a worktree that it cannot see, unless it is locked.
_LOCKED = b"it lies outside the sandbox\n"

Content = bytes | str | None
"""A file's bytes, a link's target, or nothing."""


class PrivateRepository:
    """Every method but `may_have_changed` blocks."""

    def __init__(self, pair: Pair, settings: GitSettings, on_lock: Callable[[], object]) -> None:
        self.pair = pair
        self.outbound = Outbound(pair, on_lock)
        self.brought_in = 0
        """Counts the times that the user's git was seen to have run."""
        self._settings = settings
        self._hidden: tuple[str, ...] = ()
        self._excluded = b""
        self.is_filled = False

    def may_have_changed(self) -> bool:
        pair = self.pair
        return (
            not (self.is_filled and self.is_in_place())
            or pair.private.may_have_changed()
            or pair.user.may_have_changed()
        )

    def is_in_place(self) -> bool:
        """False once either folder has been removed or replaced on the host."""
        return self.pair.user.in_place() and self.pair.private.in_place()

    def overlook(self, hidden: Sequence[Path], unchangeable: Sequence[Path]) -> None:
        """Before `sync`: leave out the `hidden`, and have git stage none of the `unchangeable`."""
        pair, top = self.pair, Path(self.pair.terms.tree)
        names = tuple(f"{path.relative_to(pair.common)}/" for path in hidden if pair.common in path.parents)
        if names != self._hidden:
            pair.user.changed.update(
                name for name in pair.user.files if f"{name}/".startswith(names + self._hidden)
            )
        # A repository's own list of ignores displaces the one that our settings name.
        paths = [path for path in unchangeable if top in path.parents and ".git" not in path.parts]
        lines = "".join(f"/{as_pattern(str(path.relative_to(top)))}\n" for path in paths)
        displaced = lines and "core.excludesfile" in pair.settings("config")
        excluded = EXCLUDED_FROM + os.fsencode(lines) + EXCLUDED_TO if displaced else b""
        if excluded != self._excluded:
            pair.user.changed.add("info/exclude")
        self._hidden, self._excluded = names, excluded

    def sync(self) -> None:
        """Raises OSError or GitError if commands cannot be given a sound repository."""
        pair = self.pair
        try:
            if not self.is_filled:
                self._fill()
            elif self.outbound.carry():
                self._bring_in()
        except Damaged as damage:
            notice = f"{self.pair.common} was made anew from the user's repository, which is unharmed {KEY}"
            pair.news.append(f"{notice}. The call's changes to it are gone, since {damage}")
            self.is_filled = False
            self._fill()
        # What we wrote ourselves must not make the next call look again.
        pair.private.refresh()

    def restart(self) -> None:
        """No command runs, so each lock is one that a killed git left."""
        if self.is_filled:
            with contextlib.suppress(OSError):
                self.pair.private.refresh()
                for name in [name for name in self.pair.private.files if name.endswith(".lock")]:
                    self.pair.private.remove(name)

    def close(self) -> str:
        """Carry back what is left. No command may be running. Returns what went wrong, if anything did."""
        if self.is_filled:
            return finish(self.outbound)
        self.pair.close(remove=True)
        return ""

    def _fill(self) -> None:
        pair = self.pair
        for name in ("HEAD", "objects", "refs"):
            if (pair.common / name).is_symlink():
                raise GitError(f"its {name} is a link")
        with pair.unfinished():
            for top in (pair.private.path, pair.base.path, pair.latest.path):
                # A checkout inside a bare repository is mounted on a folder here, which must stay.
                for path in top.iterdir():
                    if not any(inside(Path(each), [pair.common / path.name]) for each in pair.terms.writable):
                        remove_tree(path)
            pair.private.refresh(thorough=True)
            pair.private.changed.clear()
            pair.private_settings.clear()
            pair.repositories, pair.passing, pair.unread = {""}, set(), set()
            self.outbound.forget()
            self._pack_refs()
            pair.user.changed |= pair.user.files.keys()
            left_out = self._old_reflogs()
            if not any(self._bring_in(left_out) for _ in range(_ROUNDS)):
                raise GitError("it keeps changing")
        self.is_filled = True

    def _pack_refs(self) -> None:
        """If the user has many loose refs, have their git put these in one file, as its next gc would."""
        pair = self.pair
        pair.user.refresh()
        names = (name for name in pair.user.files if "refs/" in name and "logs/refs/" not in name)
        repositories = find_repositories(pair.user.files)
        for repository, count in Counter(locate(name, repositories).repository for name in names).items():
            if count > _MOST_REF_FILES:
                with contextlib.suppress(GitError), pair.one_tool_at_a_time(repository):
                    pair.git(pair.user, repository).run("pack-refs", "--all")
                pair.restore_owner()
        pair.user.refresh()

    def _old_reflogs(self) -> set[str]:
        """The reflogs that commands do without. Those of local branches are the last to go."""
        files = self.pair.user.files
        logs = [name for name in files if re.search("logs/refs/(heads|remotes)/", name)]
        packed = [name for name in logs if name.replace("logs/refs/", "refs/", 1) not in files]
        packed.sort(key=lambda name: ("logs/refs/heads/" in name, files[name].modified))
        return set(packed[:-_MOST_REF_FILES])

    def _bring_in(self, left_out: Set[str] = frozenset()) -> bool:
        """Whether the private repository now has all that the user's has. A job's git can hold that up."""
        pair = self.pair
        pair.user.refresh()
        names, wanted = set(pair.user.changed), dict[Place, Content]()
        # A ref can move from one file to another, so all must be read while none changes.
        for _ in range(_ROUNDS):
            for place in pair.places((names | self._survey(names)) - left_out):
                if place.role is Role.OBJECT and place.name in pair.user.files:
                    pair.user.link_into(pair.held, place.name, or_copy=False)
                elif place.role not in (Role.OBJECT, Role.PASSING) and not self._is_passing(place):
                    wanted[place] = self._for_commands(place)
            names = pair.refresh(pair.user)
            if not names:
                break
        else:
            return False
        try:
            if not self._write(wanted):
                return False
        except FileExistsError as error:
            lock = str(error.strerror).replace(str(pair.private.path), str(pair.common))
            pair.tell_once(f"the user's git changes cannot come in, since {lock}")
            return False
        except (NotADirectoryError, IsADirectoryError, PermissionError) as error:
            raise Damaged(f"it cannot be written: {error.strerror}") from None
        for name in [name for name in pair.user.changed if name not in pair.user.files]:
            pair.held.remove(name)
        self.brought_in += bool(pair.user.changed)
        pair.user.changed.clear()
        return True

    def _write(self, wanted: dict[Place, Content]) -> bool:
        pair, private = self.pair, self.pair.private
        differing = [
            place
            for place, data in wanted.items()
            if not self.is_filled
            or data != private.read(place.name)
            or (place.role in RECORDED and data != pair.base.read(recorded_name(place)))
        ]
        if not differing:
            return True
        full_disk = None
        with contextlib.ExitStack() as stack:
            if self.is_filled:
                for place in differing:
                    if place.name in private.files and _takes_a_lock(place, wanted[place]):
                        stack.enter_context(private.locked(place.name))
                private.refresh()
                if any(place.role in RECORDED for place in pair.places(private.changed)):
                    return False
                stack.enter_context(pair.unfinished())
            # For a job that reads meanwhile, a ref is in its new file before it leaves the old. But the
            # branch `a` goes before `a/b` comes.
            try:
                for place in sorted(differing, key=lambda each: _write_order(each, wanted[each])):
                    self._write_file(place, wanted[place])
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                full_disk = error  # `base` still matches each private file, so it is not left unfinished
        if full_disk:
            raise full_disk
        # Our locks kept these folders from going with their last file.
        for place in differing:
            if wanted[place] is None:
                private.remove(place.name)
        return True

    def _write_file(self, place: Place, data: Content) -> None:
        pair, name, recorded = self.pair, place.name, recorded_name(place)
        stamp = pair.user.files.get(name)
        modified = stamp.modified if stamp and place.role is Role.INDEX else 0
        # Whatever takes room on the disk comes before the private file changes.
        if place.role in RECORDED:
            pair.latest.write(recorded, data if isinstance(data, bytes) else None, modified)
        if data is None:
            pair.private.remove(name)
        elif isinstance(data, str):
            with contextlib.suppress(OSError):
                pair.private.symlink(name, data)
        else:
            # Git replaces a config, and so needs no right to write it. A blind `>>` is refused at once.
            mode = 0o444 if place.role is Role.CONFIG else 0o644 | (stamp.mode & 0o111 if stamp else 0)
            try:
                pair.private.write(name, data, mode, modified)
            except OSError:
                pair.latest.take(pair.base, recorded)
                raise
        if place.role in RECORDED:
            pair.base.take(pair.latest, recorded)
            pair.unread.add(name)
        if place.rest == "config" and data is not None:
            self._lay_out(place.repository)

    def _lay_out(self, repository: str) -> None:
        """Make what a git folder has besides its files."""
        pair, formats = self.pair, formats_of(self.pair.settings(f"{repository}config"))
        lay_out(pair.base, repository, formats)
        lay_out(pair.latest, repository, formats)
        for_refs = () if "extensions.refstorage" in formats else ("refs/heads", "refs/tags")
        for name in ("objects/pack", "info", "hooks", *for_refs):
            if not (pair.common / repository / name).is_symlink():
                pair.private.make_folder(repository + name)
        if (annex := pair.common / repository / "annex").is_dir():
            pair.private.symlink(f"{repository}annex", str(borrowed(annex)))

    def _survey(self, names: set[str]) -> set[str]:
        """Notice submodules and worktrees that have come, gone or moved. Returns all their files."""
        pair, more = self.pair, set()
        known = pair.repositories
        pair.repositories = find_repositories((name for name in names if name in pair.user.files), known)
        anew = pair.repositories - known
        for place in pair.places(name for name in names if name.endswith(("HEAD", "gitdir", "config"))):
            record = place.record
            if place.rest in ("HEAD", "config") and not place.worktree:
                more |= {f"{record}config", record + ALTERNATES}
            says_where = place.rest == ("gitdir" if place.worktree else "HEAD")
            if says_where and pair.is_unseen(place) != (record in pair.unseen):
                pair.unseen ^= {record}
                anew.add(record)
                more |= {f"{record}locked"} if place.worktree else set()
        if pair.terms.part and not self.is_filled:
            more.add(f"{pair.terms.worktree}info/sparse-checkout")
        more |= {name for name in pair.user.files if name.startswith((*anew,))} if anew else set()
        pair.user.changed |= more
        return more

    def _is_passing(self, place: Place) -> bool:
        """If the user has a worktree of the same name, theirs takes its place."""
        pair, record = self.pair, place.record
        if record in pair.passing and f"{record}gitdir" in pair.user.files:
            pair.passing.remove(record)
        return record in pair.passing

    def _for_commands(self, place: Place) -> Content:
        pair, name = self.pair, place.name
        stamp, path = pair.user.files.get(name), pair.common / name
        if f"{name}/".startswith(self._hidden) and place.role is not Role.CONFIG:
            return None
        is_unseen = place.record in pair.unseen and place.is_of_a_worktree
        if is_unseen and place.role not in (Role.REF, Role.POINTER):
            return _LOCKED if place.rest == "locked" else None
        if place.rest == ALTERNATES:
            return (
                self._alternates(place.repository) if f"{place.repository}HEAD" in pair.user.files else None
            )
        if (part := pair.part_of(place)) and place.rest == "info/sparse-checkout":
            return os.fsencode(f"/{as_pattern(part)}/\n")
        if name == "info/exclude" and self._excluded:
            return self._excluded + read_file(path, _MAX_BYTES)
        if stamp is None:
            return None
        if place.role is Role.CONFIG:
            hidden = f"{name}/".startswith(self._hidden)
            return self._settings.for_repository(path, pair.private_settings.get(name, {}), hidden=hidden)
        if place.rest == "commondir":
            return b"../..\n" if place.worktree else None
        if place.role not in RECORDED and (stat.S_ISLNK(stamp.mode) or stamp.size > _MAX_OTHER_BYTES):
            return os.readlink(path) if stat.S_ISLNK(stamp.mode) else str(borrowed(path))
        data = read_file(path, _MAX_BYTES) if stat.S_ISLNK(stamp.mode) else pair.user.read(name)
        if place.role is Role.INDEX and data:
            if part:
                data = index.skipping(Git(pair.common / place.worktree), data, part, pair.records)
            return index.with_owner(data, pair.algorithm(place.repository), *pair.owners)
        return data

    def _alternates(self, repository: str) -> bytes:
        folders = [borrowed(self.pair.common / repository / "objects")]
        # LFS looks for content beside each folder of objects that is borrowed.
        if (storage := self.pair.lfs_storage(repository)) != self.pair.common / repository / "lfs":
            folders += self._settings.lfs_reference(storage)
        return os.fsencode("".join(f"{folder}\n" for folder in folders))


def _takes_a_lock(place: Place, data: Content) -> bool:
    """Whether to lock a file as git does. Not a ref that goes: `a/b.lock` would block the new branch `a`."""
    if place.rest.endswith((".ref", ".log")) or (data is None and place.rest.startswith("refs/")):
        return False
    return place.role in (Role.REF, Role.INDEX, Role.CONFIG)


def _write_order(place: Place, data: Content) -> int:
    if data is None:
        return 2
    if place.rest.endswith("tables.list"):
        return 1
    return 0 if place.rest.startswith(("packed-refs", "reftable/")) else 3


def finish(outbound: Outbound) -> str:
    """Carry back what is left, and remove the private repository. Returns what went wrong, if anything did.

    Raises OSError or GitError if the commits could not be kept, and then removes nothing. Blocks.
    """
    pair, problem, is_done = outbound.pair, "", False
    try:
        try:
            if pair.follow_move() and pair.private.in_place():
                outbound.carry(last=True)
        except Damaged as damage:
            problem = f"the sandbox's last changes to {pair.common} did not reach it, since {damage}"
        is_done = True
        for repository in pair.repositories if outbound.has_crossed else ():
            with contextlib.suppress(GitError):
                refs.expire(pair.git(pair.user, repository), pair.terms.keep_days)
    finally:
        pair.close(remove=is_done)
    return problem
