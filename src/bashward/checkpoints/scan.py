"""One comparison of the files with the index. It stores new contents, and changes nothing else."""

import functools
import os
import stat
import zlib
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass

from bashward.checkpoints.pruning import Budget
from bashward.checkpoints.selection import Selection
from bashward.checkpoints.store import Store
from bashward.files import databases
from bashward.files.entries import (
    BORROWED,
    FULL,
    GIT,
    HIDDEN,
    IN_GIT,
    JOURNALS,
    TOP,
    UNREADABLE,
    UNSAFE,
    Delta,
    Entry,
    Stamp,
    identity,
    is_young,
    join,
    parents,
    same,
    split,
)
from bashward.files.host_tree import OUT_OF_RESOURCES
from bashward.files.repository import object_id
from bashward.files.tree import Tree

_READ_WHOLE = 1 << 20
_BATCH = 32 << 20
_DATABASE_TRIES = 3


@dataclass(frozen=True, slots=True)
class Occasion:
    at_start: bool = False
    """Whether this is a tool's first scan."""
    new_selection: bool = False
    """The index was made with other settings, so every path is judged again."""
    may_keep_less: bool = False
    """Whether the new settings may drop what was kept. They may not while another tool is open."""
    ours_since: int | None = None
    """When the call or the undo began that has just ended, in nanoseconds."""
    restored: Container[str] = ()
    """The folders that this undo brought back with their files."""


class Scan:
    def __init__(
        self,
        tree: Tree,
        store: Store,
        selection: Selection,
        occasion: Occasion,
        pulse: Callable[[int, int], None],
    ) -> None:
        """`pulse` gets the numbers of files read and found so far, and may end the scan by raising."""
        self.updates: dict[str, Entry | None] = {}
        self.fingerprints: dict[str, str] = {}
        self.unread: dict[str, Stamp] = {}
        self._tree, self._store, self._index, self._selection = tree, store, store.index, selection
        self._occasion, self._pulse = occasion, pulse
        self.workspace = selection.workspace
        self._olds: dict[str, Entry | None] = {}
        """The index's entry for each path that was visited."""
        self._roles: dict[str, str] = {}
        self._links: dict[str, Stamp] = {}
        self._expected: dict[str, str] = {}
        """Git's name for what a file probably holds."""
        self._waiting: list[str] = []
        self._covered: set[str] = set()
        self._rejudged: set[str] = set()
        """Folders that are now looked into or no longer are. That changes none of their files."""
        self._hidden = {_file_id(entry) for entry in self._index.hidden() if entry.inode}
        self._has_hard_links = False
        self._defers = occasion.at_start and selection.keeps_all_that_git_has
        """New files are judged only as they are read, since git probably has most of them."""
        self._done = 0
        self._now = tree.now()

    def look(self, hints: Mapping[str, bool] | None) -> None:
        has_folder = functools.cache(self._index.has_folder)
        for path, is_new_or_gone in sorted((hints or {}).items()):
            if has_folder(split(path)[0]) and self._covered.isdisjoint(parents(path)):
                old, stamp = self._index.get(path), self._tree.stat(path)
                self._has_hard_links |= self._may_be_hard_link(path, old, stamp, is_new_or_gone)
                self._visit(path, old, stamp, hinted=True, deep=is_new_or_gone)
                self._walk()
        # A write through one name of a file gives no hint of its other names.
        if hints is None or self._has_hard_links:
            self._visit(TOP, self._index.get(TOP), self._tree.stat(TOP))
            self._waiting.append("")
            self._walk()

    def entry(self, path: str) -> Entry | None:
        """The path's present entry. A changed file has one only after `read`."""
        return self.updates[path] if path in self.updates else self._index.get(path)

    def replace(self, path: str, old: Entry | None, new: Entry | None) -> None:
        self._olds[path], self.updates[path] = old, new

    def read_again(self, path: str, old: Entry) -> None:
        """Store a borrowed file after all, since git may no longer hold its content."""
        if path not in self.updates:
            self._olds[path], self._roles[path] = old, old.role
            self.unread.setdefault(path, old[:8])
            self._expected[path] = ""

    def borrow(self, path: str, blob: str, is_certain: bool) -> None:
        """Git has this unread file's content as `blob`, or may have."""
        if is_certain:
            stamp = self.unread.pop(path)
            self.updates[path] = Entry._make((*stamp, BORROWED + blob, "", self._roles.get(path, "")))
        else:
            self._expected[path] = blob

    def read(self, budget: Budget) -> None:
        """Store what is new, the smallest first."""
        for path in self.unread.keys() - self._olds.keys():
            self._visit(path, None, self.unread.pop(path))
        targets = self._tree.targets(self._links) if self._links else {}
        for path, stamp in self._links.items():
            self._note(path, stamp, targets.get(path, ""), "" if path in targets else UNREADABLE)
        found = self._databases(self.unread) if self._selection.on_host else set()
        apart = {path for database in found for path in databases.files_of(database)}
        files = {path: stamp for path, stamp in self.unread.items() if path not in apart}
        for path, digest in self._tree.digests(files).items():
            if self._store.has(digest):
                self._note(path, files.pop(path), digest)
        sizes = {path: stamp[1] for path, stamp in files.items()}
        sizes |= {path: (self._tree.stat(path) or (0, 0))[1] for path in found}
        batch: dict[str, Stamp] = {}
        waiting = 0
        for path in sorted(sizes, key=sizes.__getitem__):
            size = sizes[path]
            is_small = size <= _READ_WHOLE and path not in found
            if not (is_small and waiting < _BATCH and budget.may_fit(size, waiting + size)):
                self._read_together(batch, budget)
                batch, waiting = {}, 0
            if path in found:
                self._read_database(path, budget)
            elif not self._fits(path, files[path], budget):
                continue
            elif is_small:
                batch[path], waiting = files[path], waiting + size
            else:
                self._keep(path, files[path], functools.partial(self._tree.stream, path), budget)
        self._read_together(batch, budget)

    def delta(self) -> Delta:
        """A database's files are all in it if one is, even those that have not changed."""
        pairs = ((path, (self._olds.get(path), entry)) for path, entry in self.updates.items())
        delta = {path: pair for path, pair in pairs if not same(*pair)}
        if self._rejudged:
            delta = {path: pair for path, pair in delta.items() if self._rejudged.isdisjoint(parents(path))}
        for database in self._databases(delta):
            for path in databases.files_of(database):
                if path not in delta and (entry := self.entry(path)):
                    delta[path] = entry, entry
        return delta

    def _walk(self) -> None:
        while self._waiting:
            folder = self._waiting.pop()
            self._covered.add(folder)
            self._pulse(0, len(self.unread))
            # What cannot be listed is taken to be as it was, and not to be gone.
            if (listing := self._tree.list(folder)) is None:
                continue
            names, stamps = listing
            fingerprint = f"{hash(tuple(stamps))} {zlib.crc32(os.fsencode('/'.join(names)))}"
            if fingerprint == self._index.fingerprint(folder) and not self._occasion.new_selection:
                self._enter_subfolders(folder, names, stamps)
                continue
            self.fingerprints[folder] = fingerprint
            known = self._index.entries(folder)
            defers, start = self._defers and not known, f"{folder}/" if folder else ""
            for name, stamp in zip(names, stamps, strict=True):
                if defers and stat.S_ISREG(stamp[0]):
                    self.unread[start + name] = stamp
                else:
                    self._visit(start + name, known.get(name), stamp)
            for name in known.keys() - names - {TOP}:
                self._visit(join(folder, name), known[name], None)

    def _enter_subfolders(self, folder: str, names: list[str], stamps: list[Stamp]) -> None:
        """Go on below a folder in which nothing has changed."""
        for name, stamp in zip(names, stamps, strict=True):
            if stat.S_ISDIR(stamp[0]):
                if (old := self._index.get(path := join(folder, name))) and old.is_folder:
                    self._waiting.append(path)
                else:
                    self._visit(path, old, stamp)

    def _may_be_hard_link(self, path: str, old: Entry | None, stamp: Stamp | None, was_deleted: bool) -> bool:
        if self._selection.is_in_git(path) or path.endswith(JOURNALS):
            return False
        if old is None and stamp is None:  # it came and went since the last scan
            return was_deleted
        return any(each and stat.S_ISREG(each[0]) and each[5] > 1 for each in (old, stamp))

    def _visit(
        self, path: str, old: Entry | None, stamp: Stamp | None, hinted: bool = False, deep: bool = True
    ) -> None:
        self._olds[path] = old
        if stamp is None:
            if old:
                self.updates[path] = None
        elif path == TOP:
            self._note(path, stamp)
            return
        elif stat.S_ISDIR(stamp[0]):
            if self._visit_folder(path, old, stamp, deep):
                return
        else:
            self._visit_file(path, old, stamp, hinted)
        if old and old.is_folder:
            self._covered.add(path)
            for inner, entry in self._index.below(path):
                self.replace(inner, entry, None)
                self._has_hard_links |= hinted and entry.links > 1 and entry.is_kept and not entry.role

    def _visit_folder(self, path: str, old: Entry | None, stamp: Stamp, deep: bool) -> bool:
        """Returns whether the scan looks inside the folder."""
        is_same = bool(old and stat.S_ISDIR(old.mode) and old.inode == stamp[4])
        was_open = bool(old and old.is_folder)
        omitted = ""
        # A folder stays open, so that no command can have its files forgotten by marking it as a cache.
        if not ((was_open and is_same) or path in self._occasion.restored) or self._occasion.may_keep_less:
            omitted = self._selection.omits_folder(path, stamp, at_start=self._occasion.at_start)
            omitted = omitted or (HIDDEN if _file_id(stamp) in self._hidden and not is_same else "")
        if is_same and was_open == bool(omitted):
            self._rejudged.add(path)
        self._roles[path] = IN_GIT if self._selection.is_in_git(path) else ""
        if omitted:
            if not self._selection.is_own(path):
                self._tree.leave_out(path)
            self._omit(path, stamp, omitted)
            return False
        self._note(path, stamp)
        if deep or not (old and was_open and is_same) or old.mode != stamp[0]:
            self._waiting.append(path)
        return True

    def _visit_file(self, path: str, old: Entry | None, stamp: Stamp, hinted: bool) -> None:
        occasion = self._occasion
        is_unchanged = bool(old and old[:8] == stamp)
        # A writer through a memory map may have left the stamp as it was.
        is_suspect = hinted and stamp[1] <= _READ_WHOLE
        if is_unchanged and not (is_suspect or occasion.new_selection):
            return
        if old and old.omitted == UNSAFE and identity(old[:8]) == identity(stamp):
            omitted, role = UNSAFE, old.role
        elif old and old.is_kept and identity(old[:8]) == identity(stamp) and not occasion.may_keep_less:
            omitted, role = "", old.role  # it is no more of a secret than it was
        elif _file_id(stamp) in self._hidden and not (old and old.omitted == HIDDEN):
            omitted, role = HIDDEN, ""  # it was moved here with its folder
        else:
            omitted, role = self._selection.judge_file(path, stamp, old, occasion.ours_since)
        self._roles[path] = role
        if omitted:
            self._omit(path, stamp, omitted)
        elif old and old.is_kept and is_unchanged and not is_suspect:
            self._note(path, stamp, old.ref)
        elif stat.S_ISFIFO(stamp[0]):
            self._note(path, stamp)
        else:
            (self.unread if stat.S_ISREG(stamp[0]) else self._links)[path] = stamp

    def _read_together(self, files: Mapping[str, Stamp], budget: Budget) -> None:
        """Store small files, in sorted order so that each folder is opened once."""
        for path, data in self._tree.read(dict(sorted(files.items()))) if files else ():
            if data is None:
                self._omit(path, files[path], UNREADABLE)
            else:
                self._keep(path, files[path], functools.partial(list, [data]), budget)

    def _fits(self, path: str, stamp: Stamp, budget: Budget) -> bool:
        """Whether the file fits the budget; if not, it is omitted. Its last version may share its pieces."""
        old = self._olds.get(path)
        shared = old.size if old and old.digest and old.inode == stamp[4] else 0
        if self._git_name(path, stamp) or budget.may_fit(stamp[1], max(stamp[1] - shared, 0)):
            return True
        self._omit(path, stamp, FULL)
        return False

    def _git_name(self, path: str, stamp: Stamp) -> str:
        old = self._olds.get(path)
        borrowed = old.ref[len(BORROWED) :] if old and old.is_borrowed and old.size == stamp[1] else ""
        return self._expected.get(path, borrowed)

    def _keep(self, path: str, stamp: Stamp, content: Callable[[], Iterable[bytes]], budget: Budget) -> None:
        def pieces() -> Iterator[bytes]:
            left = stamp[1]  # a job may append faster than we read
            for piece in content():
                self._pulse(self._done, len(self.unread))
                yield piece[:left]
                if (left := left - len(piece)) <= 0:
                    return

        try:
            blob = self._git_name(path, stamp)
            if blob and object_id("blob", pieces(), stamp[1], len(blob)) == blob:
                self._note(path, stamp, BORROWED + blob)
            elif digest := self._store.put(pieces(), budget.for_file(stamp[1])):
                self._note(path, stamp, digest)
            else:
                self._omit(path, stamp, FULL)
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES:
                raise
            self._omit(path, stamp, UNREADABLE)
        self._done += 1

    def _databases(self, paths: Iterable[str]) -> set[str]:
        """The databases that any of these paths belong to."""
        paths = set(paths)
        known = databases.find_databases([*self._index.journals(), *paths]) if paths else set()
        return {each for each in known if not paths.isdisjoint(databases.files_of(each))}

    def _read_database(self, database: str, budget: Budget) -> None:
        """Store a database with its journals. They count as kept only if none was written meanwhile."""
        paths = databases.files_of(database)
        stamps = {path: self._tree.stat(path) for path in paths}
        for _ in range(_DATABASE_TRIES):
            for path, stamp in stamps.items():
                if stamp != self.unread.get(path):
                    self.unread.pop(path, None)
                    self.updates.pop(path, None)
                    if not (stamp and stat.S_ISDIR(stamp[0])):
                        self._visit(path, self._index.get(path), stamp)
                if stamp and path in self.unread and self._fits(path, stamp, budget):
                    self._keep(path, stamp, functools.partial(self._tree.stream, path), budget)
            earlier, stamps = stamps, {path: self._tree.stat(path) for path in paths}
            if all(stamps[path] == earlier[path] or databases.is_scratch(path) for path in paths):
                return
        for path in self.unread.keys() & paths:
            self._omit(path, self.unread[path], UNREADABLE)

    def _omit(self, path: str, stamp: Stamp, why: str) -> None:
        if self._selection.is_own(path):
            self._note(path, (stamp[0], 0, 0, 0, 0, 0, 0, 0), "", why)
        elif stat.S_ISDIR(stamp[0]) and why in (HIDDEN, GIT):
            self._note(path, (stamp[0], 0, 0, 0, stamp[4], 0, 0, 0), "", why)
        else:
            self._note(path, stamp, identity(stamp), why)

    def _note(self, path: str, stamp: Stamp, ref: str = "", omitted: str = "") -> None:
        entry = Entry(*stamp, ref, omitted, self._roles.get(path, ""))
        if (is_young(entry.ctime, self._now) and not stat.S_ISDIR(entry.mode)) or omitted in (
            FULL,
            UNREADABLE,
        ):
            entry = entry._replace(ctime=0)  # so that the next scan looks again
            self.fingerprints.pop(split(path)[0], None)
        if entry != self._olds[path]:
            self.updates[path] = entry
        else:
            self.updates.pop(path, None)


def _file_id(stamp: Stamp | Entry) -> tuple[object, ...]:
    """The part of a stamp that stays the same when the file is moved."""
    return (stamp[4],) if stat.S_ISDIR(stamp[0]) else (stamp[4], stamp[1], stamp[2])
