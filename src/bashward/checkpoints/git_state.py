"""The refs, HEAD, index and stash of each repository, which the user's own git reads and writes for us.

Each is an entry of the index, so the history treats it as it does a file. Its path is "/", the path of the
repository's `.git`, and a name such as "HEAD" or "refs:heads:main".
A repository that git cannot read has none.
"""

import contextlib
import json
import os
import re
import stat
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from bashward.checkpoints.scan import Scan
from bashward.checkpoints.store import Store
from bashward.files.entries import IN_GIT, UNSAFE, Delta, Entry, is_git_state, is_young, join, same, split
from bashward.files.host_tree import HostTree
from bashward.files.repository import Checkout, find_repository, git_folder_of, object_id
from bashward.files.watcher import Watcher
from bashward.guards.git import harmless, refs
from bashward.guards.git.pointers import users_git_folder
from bashward.host.git import Git, GitError
from bashward.host.reading import read_pointer

FOLDER, HEAD, INDEX, STASH = "folder", "HEAD", "index", "stash"
REF, FILE = "refs:", "file:"
INTENDED = b"N"
"""The flag of a row in an index's listing that `git add -N` made."""
_NOT_UNDONE = ("refs/remotes/", "refs/prefetch/", "refs/bashward/")
"""Refs that say how another repository stands, or that are ours."""
# The files of a merge, cherry-pick, revert, rebase or bisect that is under way.
_UNDER_WAY = ("MERGE_", "SQUASH_MSG", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "BISECT_")
_UNDER_WAY_FOLDERS = ("rebase-merge", "rebase-apply", "sequencer")
_READ_BY_GIT = ("HEAD", "index", "config", "commondir", "packed-refs", "logs/refs/stash")

_STEERS_GIT = re.compile(
    r"^(?!.*/refs/).*/(hooks(?:/[^/]+)?|config|config\.worktree|commondir|(?:rebase-\w+|sequencer)/[^/]+)$",
    re.DOTALL,
)

State = dict[str, str | bytes]
"""Each part of a repository's state, by name. A text is held in the index, and bytes in the store."""


def key(repository: str, name: str) -> str:
    return f"/{repository}/{name}"


def by_repository(delta: Delta) -> dict[str, Delta]:
    """The part of a delta that is git's state, by each `.git` and then by name."""
    found: dict[str, Delta] = {}
    for path, pair in delta.items():
        if is_git_state(path):
            repository, name = split(path[1:])
            found.setdefault(repository, {})[name] = pair
    return found


def ref_of(name: str) -> str:
    return name.replace(":", "/")  # which no ref's name holds


def branch_of(head: Entry | None) -> str:
    """The name of the entry for the branch that HEAD is on, or nothing."""
    return head.ref.partition(" ")[0].replace("/", ":") if head else ""


class Repositories:
    """The repositories in one workspace on the host."""

    def __init__(self, workspace: Path, *, watched: bool, with_parent: bool) -> None:
        """`with_parent`: commands may use the repository that the workspace lies in."""
        self._workspace, self._with_parent = workspace, with_parent
        self.watcher = Watcher(watched)
        self.elsewhere: dict[str, set[str]] = {}
        """For a repository with several worktrees, the branches that the others are on."""

    def locate(self, repository: str) -> Checkout | None:
        """A pointer that a command could have written must not lead us out of the workspace."""
        top = (self._workspace / repository).parent
        if top == self._workspace and self._with_parent:
            top = next((each for each in (top, *top.parents) if os.path.lexists(each / ".git")), top)
        if (own := git_folder_of(top)) is None or Path(os.path.realpath(top)) != top:
            return None
        common = Path(os.path.realpath(read_pointer(own / "commondir") or own))
        if not (own.is_relative_to(self._workspace) and common.is_relative_to(self._workspace)):
            holder = top if repository == ".git" else self._workspace
            found = find_repository(holder, users_git_folder(holder))
            known = {(each.own, each.common) for each in found.checkouts} if found else set()
            if (own, common) not in known:
                return None
        # Git would wait for good on a pipe in the place of one of these.
        paths = (folder / name for folder in {own, common} for name in _READ_BY_GIT)
        return Checkout(top, own, common) if all(p.is_file() or not p.exists() for p in paths) else None

    def has(self, git_folder: Path) -> bool:
        own = self.locate(".git")
        return git_folder.is_relative_to(self._workspace) or (own is not None and own.common == git_folder)

    def look(self, scan: Scan, store: Store, hints: Mapping[str, bool] | None) -> list[str]:
        """Add to the scan what has changed in them. Returns those that were read."""
        paths = (f"/{path}/" for path in (*scan.updates, *scan.unread))
        touched = {f"{path.partition('/.git/')[0]}/.git"[1:] for path in paths if "/.git/" in path}
        known = {*store.index.repositories(), *touched, *([".git"] if self._with_parent else [])}
        # Where commands write a git folder, they may have done so in place, which no folder's time shows.
        # It may hold the repositories of submodules and worktrees too.
        written = known if touched else set()
        due = known if hints is None else {*hints, *written}
        return [each for each in sorted(due) if self._look_at(each, scan, store, each in touched)]

    def doubtful(self, delta: Delta) -> set[str]:
        """Worktrees share their refs and stash, so the work of another may be among these changes.

        The branches that other worktrees are on are taken out of `delta`.
        """
        found = set()
        for repository, changes in by_repository(delta).items():
            if (elsewhere := self.elsewhere.get(repository)) is None:
                continue
            own = {branch_of(head) for head in changes.get(HEAD, ())}
            for name, (before, after) in changes.items():
                if name in elsewhere - own:
                    del delta[key(repository, name)]
                elif name == STASH:
                    found |= {key(repository, name)} if stashes(after).keys() - stashes(before) else set()
                elif name.startswith(REF) and name not in own and after:
                    found.add(key(repository, name))
        return found

    def _look_at(self, repository: str, scan: Scan, store: Store, anyway: bool) -> bool:
        state: State = {}
        folder, fingerprint, changed = f"/{repository}", "", 0
        if checkout := self.locate(repository):
            stamps = sorted(self._stamps(repository, checkout))
            fingerprint, changed = f"{checkout.own} {hash(tuple(stamps))}", max(stamps, default=(0,))[0]
            if fingerprint == store.index.fingerprint(folder) and not anyway:
                return False
            with contextlib.suppress(GitError, OSError):
                state = self.read(repository, checkout)
        known = store.index.entries(folder)
        for name in known.keys() - state.keys():
            scan.replace(key(repository, name), known[name], None)
        for name, value in state.items():
            entry = Entry(0, 0, changed, changed, 0, 0, 0, 0, "", role=IN_GIT)
            if isinstance(value, str):
                entry = entry._replace(ref=value)
            else:
                # An index makes sense only with its commit, so another's commit changes it too.
                commit = f" {str(state[HEAD]).partition(' ')[2]}" if name == INDEX else ""
                entry = entry._replace(
                    mode=stat.S_IFREG | 0o644, size=len(value), ref=f"{store.put([value])}{commit}"
                )
            if name not in known or known[name].ref != entry.ref:
                scan.replace(key(repository, name), known.get(name), entry)
        is_firm = state and not is_young(changed, time.time_ns())
        scan.fingerprints[folder] = fingerprint.encode(errors="replace").decode() if is_firm else ""
        return True

    def _stamps(self, repository: str, checkout: Checkout) -> Iterator[tuple[int, int]]:
        """Stamps that change whenever the repository's state does. This also watches their folders."""
        tops = {checkout.own, checkout.common}
        waiting = [top / name for top in tops for name in ("refs", "reftable", *_UNDER_WAY_FOLDERS)]
        files = [checkout.common / "logs/refs/stash"]
        self.watcher.watch(files[0].parent, repository, as_one=True)
        while waiting or tops:
            is_top = bool(tops)
            folder = tops.pop() if tops else waiting.pop()
            self.watcher.watch(folder, repository, as_one=True)
            with contextlib.suppress(OSError), os.scandir(folder) as entries:
                files += [] if is_top else [folder]
                for entry in entries:
                    if is_top and (entry.name in _READ_BY_GIT or entry.name.startswith(_UNDER_WAY)):
                        files.append(Path(entry))
                    elif not is_top and entry.is_dir(follow_symlinks=False):
                        waiting.append(Path(entry))
        for path in files:
            with contextlib.suppress(OSError):
                yield (status := path.lstat()).st_ctime_ns, status.st_ino

    def read(self, repository: str, checkout: Checkout) -> State:
        """Raises GitError."""
        git = Git(checkout.own, checkout.tree)
        state: State = {FOLDER: os.path.relpath(checkout.own, self._workspace)}
        listing = refs.read_all(git)
        for ref, commit in listing.refs.items():
            if not (commit.startswith(refs.SYMBOLIC) or ref.startswith(_NOT_UNDONE)):
                state[ref.replace("/", ":")] = commit
        if listing.stashes:
            state[STASH] = json.dumps([" ".join(stash) for stash in listing.stashes])
        branch = listing.head.partition(refs.SYMBOLIC)[2]
        state[HEAD] = f"{branch} {listing.refs.get(branch, '') if branch else listing.head}"
        state[INDEX] = _index_listing(git)
        self.elsewhere.pop(repository, None)
        if (checkout.common / "worktrees").is_dir():
            self.elsewhere[repository] = {ref.replace("/", ":") for ref in listing.elsewhere}
        return state | dict(_files_under_way(checkout.own))


def without_unsafe(delta: Delta, store: Store, workspace: Path) -> dict[str, Entry]:
    """The new entries of a command's changes that would make git run a program, as ones that are not kept.

    A scan may see them before the git guard sets them aside. An undo must not put them back as the user's.
    """
    found = {}
    for path, (before, after) in delta.items():
        if (
            after
            and after.role == IN_GIT
            and not after.omitted
            and (match := _STEERS_GIT.search(ref_of(path)))
        ):
            old, new = (store.get(each.digest) if each and each.digest else b"" for each in (before, after))
            if not (
                after.is_folder
                or same(before, after)
                or (after.digest and _is_harmless(match[1], old, new, workspace / path))
            ):
                found[path] = after._replace(omitted=UNSAFE)
    return found


def _is_harmless(name: str, old: bytes, new: bytes, file: Path) -> bool:
    if name.startswith("hooks"):
        return name.endswith((".sample", ".refused"))
    if name == "commondir":
        return new == b"../..\n"
    if not name.startswith("config"):
        return harmless.without_programs(name, new, old) == new
    try:
        unsafe = harmless.unsafe_settings(harmless.changed_settings(old, new), file.parent, lambda tree: True)
    except GitError:
        return False
    return all(key in harmless.FORMATS for key in unsafe)


def stashes(entry: Entry | None) -> dict[str, None]:
    """Each stash's commit and message, the newest first."""
    return dict.fromkeys(json.loads(entry.ref) if entry else ())


def empty_object(kind: str, row: bytes) -> str:
    """The name of the empty blob or tree, with the hash that a row of an index's listing uses."""
    return object_id(kind, (), 0, len(row.split(b" ")[2]))


def _index_listing(git: Git) -> bytes:
    """Git lists a file that is only intended to be added as an empty one, which a commit would then hold."""
    listing = git.run("ls-files", "--stage", "-v", "-z")
    if not listing or (blob := empty_object("blob", listing).encode()) not in listing:
        return listing
    words = "--cached", "--ita-invisible-in-index", "--name-only", "-z", empty_object("tree", listing)
    staged = set(git.run("diff-index", *words).split(b"\0"))
    empty_row = rb"(?<![^\0])H( \d+ %b 0\t([^\0]*))" % blob
    return re.sub(empty_row, lambda row: row[0] if row[2] in staged else INTENDED + row[1], listing)


def _files_under_way(own: Path) -> Iterator[tuple[str, bytes]]:
    with contextlib.closing(HostTree(own)) as tree:
        for folder in ("", *_UNDER_WAY_FOLDERS):
            for name, stamp in zip(*tree.list(folder) or ((), ()), strict=True):
                if stat.S_ISREG(stamp[0]) and (folder or name.startswith(_UNDER_WAY)) and ":" not in name:
                    path = join(folder, name)
                    yield FILE + path.replace("/", ":"), b"".join(tree.stream(path))
