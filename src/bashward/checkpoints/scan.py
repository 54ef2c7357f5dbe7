"""One comparison of the files with the index. It stores new contents, and changes nothing else."""

import hashlib
import json
import operator
import os
import stat
import zlib
from collections.abc import Callable, Mapping

from bashward.checkpoints.index import Index
from bashward.checkpoints.selection import Selection
from bashward.checkpoints.store import Slow, Store
from bashward.files.entries import (
    FULL,
    GIT,
    HIDDEN,
    IGNORED,
    TOP,
    UNREADABLE,
    Delta,
    Entry,
    Stamp,
    join,
    parents,
    same,
    split,
)
from bashward.files.tree import Tree

_QUICK_PATHS = 16
_QUICK_BYTES = 256 << 10
_RULES = ".gitignore"
_SECOND = 1_000_000_000
_TICK = _SECOND // 40
_FORMAT, _FOLDER = 0o170000, stat.S_IFDIR
_MODE = operator.itemgetter(0)


class Scan:
    def __init__(
        self,
        tree: Tree,
        index: Index,
        selection: Selection,
        store: Store,
        *,
        hurry: bool = False,
        first: bool = False,
        pulse: Callable[[int, int], None],
    ) -> None:
        """Only a tool's `first` scan heeds new ignore rules. `pulse` gets the files read and found so far."""
        self.updates: dict[str, Entry | None] = {}
        self.fingerprints: dict[str, str] = {}
        self._tree, self._index, self._selection, self._store = tree, index, selection, store
        self._hurry, self._first, self._pulse = hurry, first, pulse
        self._unread: dict[str, Stamp] = {}
        self._links: dict[str, Stamp] = {}
        self._waiting: list[str] = []
        self._covered: set[str] = set()
        self.new_rules: set[str] = set()
        """In a first scan, the folders whose .gitignore is not the one that the index was made with."""
        self._has_twins = False
        self._now = tree.now()

    def look(self, hints: Mapping[str, bool] | None) -> None:
        if self._hurry and (hints is None or len(hints) > _QUICK_PATHS):
            raise Slow
        if hints is None or any(path.endswith((_RULES, ".git")) for path in hints):
            self._selection.forget()
        for path in sorted(hints or ()):
            if self._index.has_folder(split(path)[0]) and self._covered.isdisjoint(parents(path)):
                assert hints
                self._visit(path, self._index.get(path), self._tree.stat(path), hinted=True, deep=hints[path])
                self._walk()
        # A write through one name of a file gives no hint of its other names.
        if hints is None or self._has_twins:
            if self._hurry:
                raise Slow
            self._visit(TOP, self._index.get(TOP), self._tree.stat(TOP))
            self._waiting.append("")
            self._walk()

    def read(self, make_room: Callable[[int], bool]) -> None:
        """Store what is new. `make_room` is asked before each file, with its size."""
        if self._hurry and sum(stamp[1] for stamp in self._unread.values()) > _QUICK_BYTES:
            raise Slow
        targets = self._tree.targets(self._links) if self._links else {}
        for path, stamp in self._links.items():
            self._note(path, stamp, targets.get(path, ""), "" if path in targets else UNREADABLE)
        for path, digest in self._tree.digests(self._unread).items():
            if self._store.has(digest):
                self._note(path, self._unread.pop(path), digest)
        for count, (path, data) in enumerate(self._tree.read(self._unread)):
            self._pulse(count, len(self._unread))
            stamp = self._unread[path]
            if data is None:
                self._note(path, stamp, _identity(stamp), UNREADABLE)
                continue
            digest = hashlib.sha256(data).hexdigest()
            if make_room(len(data)):
                self._store.put(digest, data)
                self._note(path, stamp, digest)
            else:
                self._note(path, stamp, digest, "" if self._store.has(digest) else FULL)

    def delta(self) -> Delta:
        pairs = ((path, (self._index.get(path), entry)) for path, entry in self.updates.items())
        return {path: pair for path, pair in pairs if not same(*pair)}

    def _walk(self) -> None:
        while self._waiting:
            folder = self._waiting.pop()
            self._covered.add(folder)
            self._pulse(0, len(self._unread))
            # What cannot be listed is taken to be as it was, and not to be gone.
            if (listing := self._tree.list(folder)) is None:
                continue
            names, stamps = listing
            if self._hurry and len(names) + len(self._covered) > _QUICK_PATHS:
                raise Slow
            self._selection.notice(folder, names)
            fingerprint = f"{hash(tuple(stamps))} {zlib.crc32(os.fsencode('/'.join(names)))}"
            self.fingerprints[folder] = fingerprint
            if fingerprint == self._index.fingerprint(folder):
                self._enter_subfolders(folder, names, stamps)
                continue
            known = self._index.entries(folder)
            rules = stamps[names.index(_RULES)] if _RULES in names else None
            if self._first and rules != (known[_RULES][:8] if _RULES in known else None):
                self.new_rules.add(folder)
            for name, stamp in zip(names, stamps, strict=True):
                self._visit(join(folder, name), known.get(name), stamp)
            for name in known.keys() - names - {TOP}:
                self._visit(join(folder, name), known[name], None)

    def _enter_subfolders(self, folder: str, names: list[str], stamps: list[Stamp]) -> None:
        """Of a folder in which nothing has changed."""
        # A folder's mode is below a file's, and most folders hold only files.
        if min(map(_MODE, stamps), default=0) >= stat.S_IFREG and ".git" not in names:
            return
        has_new_rules = self._has_new_rules(folder)
        chosen = [at for at, stamp in enumerate(stamps) if stamp[0] & _FORMAT == _FOLDER]
        for at in {*chosen, names.index(".git")} if ".git" in names else chosen:
            path = join(folder, names[at])
            if self._index.has_folder(path) and not has_new_rules:
                self._waiting.append(path)
            else:
                self._visit(path, self._index.get(path), stamps[at])

    def _has_new_rules(self, path: str) -> bool:
        return bool(self.new_rules) and not self.new_rules.isdisjoint(("", *parents(path)))

    def _visit(
        self, path: str, old: Entry | None, stamp: Stamp | None, hinted: bool = False, deep: bool = True
    ) -> None:
        was_folder = bool(old and old.is_folder)
        if hinted and (
            (old and old.links > 1 and old.digest) or (stamp and stamp[5] > 1 and _is_file(stamp))
        ):
            self._has_twins = True
        if stamp is None:
            if old:
                self.updates[path] = None
        elif path == TOP:
            self._note(path, stamp)
            return
        elif stat.S_ISDIR(stamp[0]):
            # So that a change to .gitignore does not pass for the making or the loss of a folder's files.
            was_ignored = bool(
                old and old.is_closed_folder and (old.omitted, old.inode) == (IGNORED, stamp[4])
            )
            stays = (was_folder or was_ignored) and not self._has_new_rules(path)
            omitted = self._selection.omits(path, stamp, known_folder=stays)
            if omitted := omitted or (IGNORED if stays and was_ignored else ""):
                self._omit(path, stamp, omitted)
            else:
                self._note(path, stamp)
                if deep or not old or not was_folder or (old.inode, old.mode) != (stamp[4], stamp[0]):
                    self._waiting.append(path)
                return
        elif old and old[:8] == stamp and not hinted and old.omitted != GIT:
            return
        elif old and old.digest and not self._first and old[:3] + old[4:6] == stamp[:3] + stamp[4:6]:
            self._unread[path] = stamp  # it is only read again, and is no more of a secret than it was
        elif omitted := self._selection.omits(path, stamp):
            self._omit(path, stamp, omitted)
        elif stat.S_ISFIFO(stamp[0]):
            self._note(path, stamp)
        else:
            (self._unread if _is_file(stamp) else self._links)[path] = stamp
        if was_folder:
            self._covered.add(path)
            for inner, entry in self._index.below(path):
                self.updates[inner] = None
                self._has_twins |= hinted and entry.links > 1 and bool(entry.digest)
                if self._hurry and len(self.updates) > 4 * _QUICK_PATHS:
                    raise Slow

    def _omit(self, path: str, stamp: Stamp, why: str) -> None:
        if stat.S_ISDIR(stamp[0]):
            self._tree.leave_out(path)
        if why == GIT:
            if self._hurry:
                raise Slow
            self._note(path, stamp, json.dumps(self._tree.repository(path), sort_keys=True), why)
        elif why == HIDDEN and (stat.S_ISDIR(stamp[0]) or self._selection.is_own(path)):
            self._note(path, (stamp[0], 0, 0, 0, 0, 0, 0, 0), "", why)
        else:
            self._note(path, stamp, _identity(stamp), why)

    def _note(self, path: str, stamp: Stamp, ref: str = "", omitted: str = "") -> None:
        entry = Entry(*stamp, ref, omitted)
        # Some file systems keep only whole seconds, or every other one.
        is_young = entry.ctime > self._now - (_TICK if entry.ctime % _SECOND else 3 * _SECOND)
        if (is_young and not stat.S_ISDIR(entry.mode)) or omitted in (FULL, UNREADABLE):
            entry = entry._replace(ctime=0)
            self.fingerprints.pop(split(path)[0], None)
        if entry != self._index.get(path):
            self.updates[path] = entry


def _is_file(stamp: Stamp) -> bool:
    return stamp[0] & _FORMAT == stat.S_IFREG


def _identity(stamp: Stamp) -> str:
    """It outlasts a move, and a change of owner."""
    return f"{stamp[4]} {stamp[1]} {stamp[2]}"
