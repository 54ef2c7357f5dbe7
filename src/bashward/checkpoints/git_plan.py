"""What an undo does to the repositories. It reads the index.

One that git can read before and after gets its state back through git. One that was made, removed or wrecked
is put back file by file, which checkpoints can do wherever commands could write those files.
"""

import json
import stat
from collections.abc import Mapping

from bashward.checkpoints.git_links import is_own
from bashward.checkpoints.git_state import FILE, FOLDER, HEAD, INDEX, REF, STASH, branch_of, key, stashes
from bashward.checkpoints.git_undo import describe_names
from bashward.checkpoints.history import Trail, is_beyond_gits_state
from bashward.checkpoints.index import Index
from bashward.files.entries import Delta, Entry, format_paths, is_git_state, is_in_git, parents, same, split


class GitPlan:
    def __init__(self, found: Mapping[str, Trail], index: Index) -> None:
        self.changes: dict[str, Delta] = {}
        self.notes: list[str] = []
        self._found, self._index = found, index
        self._by_files: dict[str, bool] = {}
        """For each git folder: whether all of it is put back as files."""
        self._spared: set[str] = set()
        self._coming_back: set[str] = set()
        """The git folders that the steps removed."""
        by_name: dict[str, dict[str, Trail]] = {}
        for path in filter(is_git_state, found):
            repository, name = split(path[1:])
            by_name.setdefault(repository, {})[name] = found[path]
        for repository in index.repositories():
            if folder := index.get(key(repository, FOLDER)):
                self._by_files[folder.ref] = self._by_files[folder.ref.partition("/worktrees/")[0]] = False
        for repository, named in sorted(by_name.items()):
            now = index.entries(f"/{repository}")
            if FOLDER in named or FOLDER not in now:
                self._plan_files(repository, named, now)
            elif self._has_link(now[FOLDER].ref):
                self._note("not restored", repository, "git's state", "its folder holds a link")
            else:
                changes, staying = _choose(named, now)
                self.changes |= {repository: changes} if changes else {}
                if staying:
                    self._note(
                        "left in place", repository, format_paths(staying), "someone else has used git since"
                    )

    def restores_as_file(self, path: str, trail: Trail) -> bool:
        if is_git_state(path) or not is_in_git(trail.first, trail.last):
            return not is_git_state(path)
        folders = (path, *parents(path))
        if not self._spared.isdisjoint(folders):
            return False
        if trail.last is None and any(path in parents(each) for each in self._coming_back):
            return True  # Git removes `worktrees` with the last record in it.
        folder = next((each for each in folders if each in self._by_files), None)
        if folder is None:  # git could never read it, or it is in a pod
            folder = next((each for each in folders if split(each)[1] == ".git"), path)
        if self._by_files.get(folder, True):
            return self._was_made(folder) or trail.first is not None or "/objects/" not in path
        return is_beyond_gits_state(path, trail.first) and trail.is_only_ours(self._index.get(path))

    def goes_whole(self, path: str) -> bool:
        """Whether it is part of the state of a repository or worktree that the steps made."""
        return is_git_state(path) and self._was_made(split(path[1:])[0])

    def _plan_files(self, repository: str, named: Mapping[str, Trail], now: Mapping[str, Entry]) -> None:
        trail = named.get(FOLDER, Trail(None, None))
        folders = {repository, *(entry.ref for entry in (trail.first, trail.last) if entry)}
        self._by_files |= dict.fromkeys(folders, True)
        self._coming_back |= {trail.first.ref} if trail.first else set()
        if self._was_made(repository):
            # A linked worktree's refs and stash are the main repository's, and stay whoever moved them.
            is_linked = any("/worktrees/" in folder for folder in folders)
            own = [name for name in now if not (is_linked and name.startswith((REF, STASH)))]
            is_untouched = all(name in named and named[name].is_only_ours(now[name]) for name in own)
            inside = [entry for folder in folders for _, entry in self._index.below(folder)]
            if not is_untouched or any(entry.omitted for entry in inside):
                self._spared |= folders
                why = "too large to keep a copy of" if is_untouched else "someone else has used git since"
                self._note("left in place", repository, "the repository", why)
        elif not any(map(self._has_files_of, folders)):
            self._note("not restored", repository, "git's state", "git cannot read the repository")
        elif trail.first and repository in self._found and not self._has_files_of(trail.first.ref):
            # Its `.git` is a pointer. What that points at is no file of the workspace, so git restores it.
            parts = {name: each for name, each in named.items() if is_own(trail.first.ref, name)}
            # The user may have checked it out again. An undo that was cut short leaves any state.
            is_taken = not (trail.halfway or all(parts[name].explains(now.get(name)) for name in parts))
            if is_taken or any(each.foreign for each in parts.values()):
                self._note("left in place", repository, "git's state", "someone else has used git since")
                if is_taken and not trail.explains(now.get(FOLDER)):
                    return
                parts = {FOLDER: trail}
            self.changes[repository] = {name: (None, each.first) for name, each in parts.items()}

    def _has_files_of(self, folder: str) -> bool:
        return any(folder in (path, *parents(path)) for path in self._found if not is_git_state(path))

    def _was_made(self, folder: str) -> bool:
        return folder in self._found and self._found[folder].first is None

    def _has_link(self, folder: str) -> bool:
        """Through a link that a command made, git would write some other repository."""
        inside = self._index.below(folder.partition("/worktrees/")[0])
        return any(stat.S_ISLNK(entry.mode) and "/hooks" not in path for path, entry in inside)

    def _note(self, outcome: str, repository: str, what: str, why: str) -> None:
        place = f" in {format_paths([split(repository)[0]])}" if "/" in repository else ""
        self.notes.append(f"{outcome}: {what}{place} ({why})")


def _choose(trails: Mapping[str, Trail], now: Mapping[str, Entry]) -> tuple[Delta, list[str]]:
    """For one repository, by name: what to change, and what stays because someone else has changed it too."""
    changes = {name: (now.get(name), trail.first) for name, trail in trails.items()}
    changes = {name: pair for name, pair in changes.items() if not same(*pair)}
    staying = {name for name in changes if not trails[name].is_only_ours(now.get(name))}
    if STASH in staying:  # each side's stashes are told apart by their commits
        staying.remove(STASH)
        first, last, present = map(stashes, (trails[STASH].first, trails[STASH].last, now.get(STASH)))
        merged = [each for each in first if each not in last and each not in present]
        merged += [each for each in present if each in first or each not in last]
        entry = next(each for each in (*changes[STASH], trails[STASH].last) if each)
        changes[STASH] = now.get(STASH), entry._replace(ref=json.dumps(merged)) if merged else None
    # HEAD, its branch, the index and a merge under way belong together.
    if (head := changes.get(HEAD, (None, None))[1]) and (branch := branch_of(head)):
        tip = changes[branch][1] if branch in changes and branch not in staying else now.get(branch)
        staying |= set() if (tip.ref if tip else "") == head.ref.partition(" ")[2] else {HEAD}
    if HEAD in staying:
        staying |= {INDEX, branch_of(now.get(HEAD))}
    elif HEAD not in changes:
        staying.add(branch_of(now.get(HEAD)))
    if INDEX in staying:
        staying |= {name for name in changes if name.startswith(FILE)}
    changing = {name: pair for name, pair in changes.items() if name not in staying and not same(*pair)}
    return changing, describe_names({name: changes[name] for name in changes.keys() & staying})
