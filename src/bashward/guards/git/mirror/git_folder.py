"""The mirror of a git folder, with its submodules and worktrees. Objects are shared, not copied."""

import contextlib
import os
import re
import stat
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from bashward.files.repository import Repository, as_pattern, has_own_excludes
from bashward.guards.git import git_config
from bashward.guards.git.git_config import Key, Settings
from bashward.guards.git.git_index import MAX_INDEX_BYTES
from bashward.guards.git.mirror import excludes, layout, merging
from bashward.guards.git.mirror.base import SMALL_BYTES, Change, Mirror, Pair, Side
from bashward.guards.git.mirror.harmless import is_harmless
from bashward.guards.git.mirror.indexes import Indexes
from bashward.guards.git.mirror.layout import Role
from bashward.guards.git.mirror.tree import File, Owner, Stamp, Tree

_MAX_TEXT_BYTES = 1 << 20
_COMPARED = {"index": MAX_INDEX_BYTES, "packed-refs": MAX_INDEX_BYTES} | dict.fromkeys(
    ("config", "config.worktree", "git-rebase-todo", "stash", "exclude"), _MAX_TEXT_BYTES
)
_MADE_UP = Stamp(0, 0, 0, stat.S_IFREG | 0o644)
# Git prunes a worktree that it cannot see, and then the commits that only it had, unless it is locked.
_LOCKED = File(_MADE_UP, b"it lies outside the sandbox\n")
_BEING_WRITTEN = re.compile(r"^(?!refs/|logs/)(.*/)?(objects/(\w+/)?\.?tmp[-_][^/]*|lfs/(tmp|incomplete))$")
_OBJECT = re.compile(r"(?:^|/)objects/(?:[0-9a-f]{2}/[0-9a-f]{38,}|pack/pack-\w+\.\w+)$")
_OBJECT_NAME = re.compile(rb"[0-9a-f]{40,64}\n")
_WORKTREE = Key("core", None, "worktree")
_KEY = " (sandbox.protect_git)"
_MOST_NAMED = 8


class GitMirror(Mirror):
    def __init__(
        self,
        repository: Repository,
        copy: Path,
        owner: Owner | None,
        seen_as: Owner | None,
        lasts: Callable[[Path], bool],
        part: str,
    ) -> None:
        """`lasts` tells whether what commands write at a path is on the host.

        `part` is the one folder of the checkout that they can see, or empty if they see all of it.
        """
        super().__init__(repository.common, copy, owner)
        self._lasts = lasts
        self._top = repository.checkouts[0]
        self._modules: set[str] = set()
        self._unseen: tuple[str, ...] = ()
        """The records of the host's worktrees that commands cannot see."""
        self._copy_files: dict[str, File] = {}
        self._either_sides_folders: set[str] = set()
        self._contested: set[str] = set()
        self._excluded = b""
        self._removals_wait = self._refs_wait = False
        own = "" if self._top.own == self._top.common else f"{self._top.own.relative_to(self._top.common)}/"
        user = repository.common.stat().st_uid, repository.common.stat().st_gid
        partial = f"{own}index" if part else ""
        self._indexes = Indexes(
            self.host.path, self._modules, user, seen_as, partial, os.fsencode(f"{part}/")
        )
        patterns = File(_MADE_UP, os.fsencode(f"/{as_pattern(part)}/\n"))
        self._made_up = {f"{own}info/sparse-checkout": patterns} if part else {}
        try:
            for common in dict.fromkeys(checkout.common for checkout in repository.checkouts):
                for entry in list(os.scandir(common)):
                    name = str(Path(entry).relative_to(self.host.path))
                    records = layout.role(entry.name, ()) is Role.RECORD
                    if (
                        entry.is_dir(follow_symlinks=False)
                        and records
                        and entry.name not in layout.COPIED_FOLDERS
                    ):
                        self.live[name] = Tree(Path(entry))
                        self.copy.make_folder(name)
        except OSError:
            self.close()
            raise

    def host_files(self) -> dict[str, File]:
        return {name: host for name, (host, _) in self._known.items() if host}

    def overlook(self, paths: Iterable[Path]) -> None:
        """Before `sync`: the paths that commands cannot change."""
        top, before = self._top, self._excluded
        self._excluded = excludes.block(top.tree, paths) if top.tree and has_own_excludes(top) else b""
        if self._excluded != before and excludes.NAME in self._known:  # so that the host's seems new
            self._known[excludes.NAME] = None, self._known[excludes.NAME][1]

    def disarm(self, before: dict[str, File]) -> None:
        """After `sync`: take from the host what a command has put there since `before`. The copy keeps it."""
        for name, file in self.host_files().items():
            old, role = before.get(name), self._role(name)
            if file is old or name.endswith((".sample", ".refused")) or file.stamp == _MADE_UP:
                continue
            # A link could lead to a config or to hooks under any name.
            harmless = role in (Role.RECORD, Role.REF) or (role is Role.POINTER and file.data == b"../..\n")
            if harmless and not file.is_link and not merging.names_a_program(name, file.data):
                continue
            text, what = None, str(self.host.path / name)
            if role is Role.CONFIG:
                text = ""
                with contextlib.suppress(ValueError):  # then none of the new file is kept
                    text = _text(old) if old else ""
                    changes = git_config.changes(git_config.parse(text), git_config.parse(_text(file)))
                    if not (refused := [key for key in changes if not self._is_harmless(name, key, changes)]):
                        continue
                    text = git_config.edit(text, {key: changes[key] for key in changes if key not in refused})
                    what = f"{_names(refused)} in {what}"
            # Renamed, since it may have been the user who made it while the command ran.
            self.host.rename(name, ".refused")
            new = None if text is None else self.host.write(name, os.fsencode(text), _now(), None)
            self._known[name] = new, self._known[name][1]
            self.tell(
                f"{what} was set aside on the host, whose git could start a program from it{_KEY}", file
            )

    def _skips(self, name: str) -> bool:
        unfinished = name.endswith((".lock", "packed-refs.new")) or _BEING_WRITTEN.search(name) is not None
        return unfinished or super()._skips(name)

    def _compared_bytes(self, name: str) -> int:
        return _COMPARED.get(name.rpartition("/")[2], SMALL_BYTES)

    def _mode(self, name: str, mode: int, *, on_host: bool) -> int:
        if on_host:  # then it is no hook, whatever its folder comes to be
            return mode & ~0o111
        # Git replaces a config, and so needs no right to write it. A blind `>>` is refused at once.
        return mode & ~0o222 if self._role(name) is Role.CONFIG else mode

    def _is_watched(self, name: str, folder: bool) -> bool:
        # Git renames a file into place, which changes its folder. A log changes along with a ref.
        rest = layout.locate(name, self._modules)[1] or [""]
        if folder:
            return rest[0] not in ("logs", "objects", "lfs", "rr-cache", "branches")
        edited_in_place = ("config", "config.worktree", "FETCH_HEAD", "hooks", "info", "rebase-merge")
        return rest[0] in edited_in_place and not name.endswith(".sample")

    def _review(self, host: Side, copy: Side) -> None:
        self._removals_wait = self._refs_wait = False
        self._find_modules(host, copy)
        self._find_contested(host, copy)
        records = [
            f"{folder}/"
            for folder in host.folders | copy.folders
            if "worktrees/" in folder
            and folder not in self._modules
            and layout.locate(folder, self._modules) == (f"{folder}/", [])
        ]
        self._unseen = tuple(
            record
            for record in records
            if (tree := self._tree_of(record, host)) and not self._lasts(tree) and tree != self._top.tree
        )
        host.files |= self._made_up
        for record in self._unseen:
            host.files.setdefault(f"{record}locked", _LOCKED)
        passing = []
        for record in records:
            tree = self._tree_of(record, copy)
            if record in self._unseen or (tree and (self._lasts(tree) or tree == self._top.tree)):
                continue
            # It was the user who moved or removed it, and the copy has yet to follow.
            theirs, ours = self._known.get(f"{record}gitdir", (None, None))
            if theirs and ours is copy.files.get(f"{record}gitdir"):
                continue
            # One that has lost its pointer is being pruned, or is the host's and not yet copied.
            if tree or record[:-1] not in host.folders:
                passing.append(record)
            if tree:
                notice = f"the worktree {tree} is only in the sandbox, and its files will not last"
                self.tell(f"{notice}: commit to a branch, or move it into the workspace (sandbox.write)")
        if passing:
            copy.files = {name: file for name, file in copy.files.items() if not name.startswith((*passing,))}
            copy.folders = {name for name in copy.folders if not f"{name}/".startswith((*passing,))}
        self._copy_files, self._either_sides_folders = copy.files, host.folders | copy.folders

    def _find_contested(self, host: Side, copy: Side) -> None:
        self._contested &= {change.name for change in self._open}
        for folder in ("", *(f"{module}/" for module in self._modules)) if self._known else ():
            name = f"{folder}packed-refs"
            if (host.files.get(name), copy.files.get(name)) != self._known.get(name, (None, None)):
                old = [
                    {each: file for each, pair in self._known.items() if (file := pair[at])} for at in (0, 1)
                ]
                for ref, was in merging.moved_by_both(folder, old[0], host.files, old[1], copy.files):
                    if ref != f"{folder}refs/stash":
                        self._contested.add(ref)
                        self._tell_overruled(ref, was)

    def _tell_overruled(self, name: str, value: bytes) -> None:
        was = os.fsdecode(value).strip()[:100]
        self.tell(f"the host changed git's {name} at the same time, and its value stands; yours was {was}")

    def _find_modules(self, host: Side, copy: Side) -> None:
        """The host's come first. One that a command makes counts only if it starts from nothing there."""
        self._modules &= host.folders | copy.folders  # one that is half removed still counts
        for side in (host, copy):
            for folder in sorted(folder for folder in side.folders - self._modules if "modules/" in folder):
                has_objects = f"{folder}/objects" in side.folders or f"{folder}/objects" in self.live
                if not (has_objects and f"{folder}/config" in side.files):
                    continue
                fresh = side is host or not any(n.startswith(f"{folder}/") for n in host.files)
                if fresh and layout.may_be_module(folder, self._modules):
                    self._modules.add(folder)

    def _tree_of(self, record: str, side: Side) -> Path | None:
        file = side.files.get(f"{record}gitdir")
        text = os.fsdecode(file.data or b"").rstrip("\r\n") if file and not file.is_link else ""
        if not text or "\0" in text:
            return None
        return Path(os.path.realpath(self.host.path / record / text)).parent

    def _role(self, name: str) -> Role:
        if self.kept and f"{name}/".startswith(tuple(f"{kept}/" for kept in self.kept)):
            return Role.PRIVATE
        return layout.role(name, self._modules)

    def _shares_folder(self, name: str) -> bool:
        leads_to_module = any(module.startswith(f"{name}/") for module in self._modules)
        return not f"{name}/".startswith(self._unseen) and (
            leads_to_module or self._role(name) is Role.RECORD
        )

    def _order(self, change: Change) -> tuple[int, ...]:
        # Objects before the refs that name them, and a new git folder is one only once it has a HEAD.
        return *super()._order(change), "/objects/" not in change.name, change.name.endswith("HEAD")

    def _failed(self, change: Change, error: Exception) -> None:
        # A ref or object that is gone may have moved into a file that could not be written. But a branch
        # `a` must go before `a/b` can come.
        is_in_the_way = isinstance(error, NotADirectoryError) or change.name in self._either_sides_folders
        moves = "refs" in change.name or "objects/" in change.name
        self._removals_wait |= moves and not change.removes and not is_in_the_way
        self._refs_wait |= bool(_OBJECT.search(change.name)) and not change.removes

    def _must_wait(self, change: Change) -> bool:
        if change.removes:
            return self._removals_wait and ("refs" in change.name or "objects/" in change.name)
        return self._refs_wait and ("refs" in change.name or change.name.endswith(("HEAD", "index")))

    def _settle(self, change: Change) -> Pair:
        name, host, copy = change.name, change.host, change.copy
        by_host, by_copy = host is not change.old_host, copy is not change.old_copy
        if name.startswith(self._unseen) or name in self._made_up or name in self._contested:
            return self._bring_in(change)
        role = self._role(name)
        if role is Role.REF:
            role = Role.RECORD if not copy or _OBJECT_NAME.fullmatch(copy.data or b"") else Role.PRIVATE
        if (host and host.is_link) or (copy and (copy.is_link or merging.names_a_program(name, copy.data))):
            role = Role.PRIVATE
        if role is Role.CONFIG and (by_copy or (host and copy)):
            return self._settle_config(change)
        if not by_copy or (by_host and role is not Role.RECORD) or (by_host and not copy):
            return self._bring_in(change, self._inward(name, host))
        if role is Role.PRIVATE:
            return self._keep_private(change)
        if role is Role.POINTER:
            if not copy and self._is_gone(name):
                return self._carry_out(change)
            return (host, copy) if host else self._carry_out(change, b"../..\n")
        if by_host and host and copy:
            return self._settle_conflict(change, host, copy)
        return self._carry_out(change, self._outward(change))

    def _is_gone(self, name: str) -> bool:
        """Whether a command has removed the submodule or worktree that `name` belongs to."""
        folder = layout.locate(name, self._modules)[0]
        return bool(folder) and f"{folder}HEAD" not in self._copy_files

    def _keep_private(self, change: Change) -> Pair:
        name, copy = change.name, change.copy
        rest = layout.locate(name, self._modules)[1]
        if rest[:1] == ["modules"]:  # a clone is under way, and what it wrote is judged once it has a shape
            return change.old_host, change.old_copy
        if not copy and self._is_gone(name) and name.endswith(".sample"):
            return self._carry_out(change)
        if copy and not name.endswith(".sample"):
            notice = f"{self.host.path / name} holds in the sandbox alone: the host's git will not see it"
            self.tell(notice + _KEY, copy.stamp.modified)  # A `chmod` that follows is not news.
        return change.host, copy

    def _settle_config(self, change: Change) -> Pair:
        name, host, copy = change.name, change.host, change.copy
        if not copy:
            return self._carry_out(change) if self._is_gone(name) else self._bring_in(change)
        if copy is change.old_copy and change.old_host and copy.data == change.old_host.data:
            return self._bring_in(change)
        try:
            now_host, now_copy, old_host, old_copy = (
                git_config.parse(_text(file) if file else "")
                for file in (host, copy, change.old_host, change.old_copy)
            )
        except ValueError as error:
            self.tell(
                f"the host did not take the change to {self.host.path / name}: {error}{_KEY}", copy.stamp
            )
            return change.old_host, change.old_copy
        by_host = git_config.changes(old_host, now_host)
        by_copy = {
            key: values
            for key, values in git_config.changes(old_copy, now_copy).items()
            if key not in by_host and values != now_host.get(key, [])
        }
        carried = {key: values for key, values in by_copy.items() if self._is_harmless(name, key, by_copy)}
        if private := by_copy.keys() - carried.keys():
            notice = f"the change to git's {_names(private)} holds in the sandbox alone"
            self.tell(f"{notice}: the host takes only settings that start no program{_KEY}", copy.stamp)
        if carried or not host:
            text = git_config.edit(_text(host) if host else "", carried)
            host = self.host.write(name, os.fsencode(text), _now(host), host)
        if any(now_copy.get(key, []) != values for key, values in by_host.items()):
            copy = self.copy.write(name, os.fsencode(git_config.edit(_text(copy), by_host)), _now(copy), copy)
        return host, copy

    def _is_harmless(self, name: str, key: Key, changes: Settings) -> bool:
        if key != _WORKTREE:
            return is_harmless(key, changes[key])
        folder = layout.locate(name, self._modules)[0]
        trees = [Path(os.path.realpath(self.host.path / folder / value)) for value in changes[key]]
        return all(
            tree == self._top.tree
            or (folder and self._lasts(tree) and ".git" not in str(tree).lower().split("/"))
            for tree in trees
        )

    def _settle_conflict(self, change: Change, host: File, copy: File) -> Pair:
        name, (folder, rest) = change.name, layout.locate(change.name, self._modules)
        before = (change.old_copy and change.old_copy.data) or b""
        if host.data is not None and host.data == copy.data:
            return host, copy
        merged = None
        if rest == ["packed-refs"] and host.data is not None and copy.data is not None:
            merged = merging.merge_packed_refs(before, host.data, copy.data)
        elif rest == ["index"] and host.data and copy.data:
            self._outward(change)  # for its notice
            merged = self._indexes.merge(name, change.old_copy, host, copy)
        elif rest == ["logs", "refs", "stash"] and host.data is not None and copy.data is not None:
            merged = merging.merge_stashes(before, host.data, copy.data)
        elif rest == ["refs", "stash"]:  # its log has been merged by now
            with self.host.open(f"{folder}logs/refs/stash") as log:
                merged = merging.newest_entry(log.read()) or None
        elif rest[:1] == ["logs"]:
            with self.host.open(name) as first, self.copy.open(name) as second:
                second.seek(change.old_copy.stamp.size if change.old_copy else 0)
                added = second.read(_MAX_TEXT_BYTES)
                merged = first.read() + (added if added[40:41] == b" " or added[64:65] == b" " else b"")
        elif rest[:1] in (["refs"], ["HEAD"]):
            self._tell_overruled(name, copy.data or b"")
        if merged is not None:
            # The older time makes git distrust each entry of an index that either side would have.
            like = host.stamp._replace(modified=min(host.stamp.modified, copy.stamp.modified))
            host = self.host.write(name, merged, like, host)
        return self._bring_in(replace(change, host=host), self._inward(name, host))

    def _inward(self, name: str, host: File | None) -> bytes | None:
        if name == excludes.NAME and host and host.data is not None and not host.is_link:
            return self._excluded + host.data
        return self._indexes.inward(name, host)

    def _outward(self, change: Change) -> bytes | None:
        name, host, copy = change.name, change.host, change.copy
        if name == excludes.NAME and copy and copy.data:
            return excludes.without_block(copy.data)
        if copy and name.lower().endswith("/git-rebase-todo"):
            return merging.without_new_commands(copy.data or b"", (host and host.data) or b"")
        data, behind = self._indexes.outward(name, host, copy)
        if copy and behind:
            notice = f"git could not update {_names(behind)} outside the workspace"
            self.tell(f"{notice}: the user must `git restore` them (sandbox.parent_repository)", copy.stamp)
        return data


def _text(file: File) -> str:
    if file.data is None or file.is_link:
        raise ValueError("it is not a file of up to 1 MiB")
    return os.fsdecode(file.data)


def _now(like: File | None = None) -> Stamp:
    return (like.stamp if like else _MADE_UP)._replace(modified=time.time_ns())


def _names(names: Iterable[object]) -> str:
    listed = sorted(str(name)[:80] for name in names)
    more = f" and {len(listed) - _MOST_NAMED} more" if len(listed) > _MOST_NAMED else ""
    return ", ".join(listed[:_MOST_NAMED]) + more
