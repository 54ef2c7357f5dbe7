"""Reading and moving a repository's refs and stashes, all through git, and keeping what would be lost."""

import datetime
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from bashward.guards.git.layout import Place, Role
from bashward.host.git import Git

Refs = dict[str, str]
"""By name: an object's id, or for a symbolic ref `ref: ` and its target."""
Moves = dict[str, tuple[str, str]]
"""By name: the old value and the new. A ref that does not exist has the empty one."""
Stash = tuple[str, str]
"""The commit and the message."""

SYMBOLIC = "ref: "
_OURS = "refs/bashward/"
_STASH = "refs/stash"
PER_WORKTREE = ("refs/bisect/", "refs/worktree/", "refs/rewritten/")
_FORMAT = "--format=%(refname) %(objectname) %(symref) "
_MARKS = "%(if)%(HEAD)%(then)here%(else)%(if)%(worktreepath)%(then)elsewhere%(end)%(end)"
_MOST_PATTERNS = 100


@dataclass(frozen=True, slots=True)
class State:
    refs: Refs = field(default_factory=dict)
    """Those that all worktrees share, but for the stash and our own."""
    worktrees: dict[str, Refs] = field(default_factory=dict)
    """Each one's own refs, HEAD among them. The main worktree has the empty name."""
    stashes: tuple[Stash, ...] = ()
    """The newest comes first."""

    def branch(self, worktree: str) -> str:
        """Empty if HEAD is detached."""
        head = self.worktrees.get(worktree, {}).get("HEAD", "")
        return head.removeprefix(SYMBOLIC) if head.startswith(SYMBOLIC) else ""

    def commit(self, worktree: str) -> str:
        """Empty before a branch's first commit."""
        branch = self.branch(worktree)
        value = self.refs.get(branch, "") if branch else self.worktrees.get(worktree, {}).get("HEAD", "")
        return "" if value.startswith(SYMBOLIC) else value

    def place(self, worktree: str) -> str:
        """Where a worktree stands, as a log names it."""
        return self.branch(worktree).removeprefix("refs/heads/") or self.commit(worktree)

    def tips(self) -> set[str]:
        """All that keeps commits for good."""
        heads = (refs.get("HEAD", "") for refs in self.worktrees.values())
        return ids([*self.refs.values(), *heads, *(commit for commit, _ in self.stashes)])


class Listing(NamedTuple):
    """All refs as one worktree sees them."""

    refs: Refs
    head: str
    """HEAD's value, which is symbolic unless it is detached."""
    stashes: tuple[Stash, ...]
    elsewhere: set[str]
    """The branches that other worktrees have checked out."""


def read_all(git: Git) -> Listing:
    """It usually starts git only once, since checkpoints ask after every commit. Blocks."""
    found, marks = _read(git, marks=_MARKS)
    head = next((SYMBOLIC + name for name, mark in marks.items() if mark == "here"), "") or _head(git)
    stashes = list_stashes(git) if found.pop(_STASH, None) else ()
    return Listing(found, head, stashes, {name for name, mark in marks.items() if mark == "elsewhere"})


def ids(values: Iterable[str]) -> set[str]:
    return {value for value in values if value and not value.startswith(SYMBOLIC)}


def moves(old: Mapping[str, str], new: Mapping[str, str]) -> Moves:
    names = {name for name, _ in old.items() ^ new.items()}
    return {name: (old.get(name, ""), new.get(name, "")) for name in sorted(names)}


def read_state(git: Git, known: State, changed: Iterable[Place]) -> State:
    """The state that was `known` until some files changed. Git is asked only about those. Blocks."""
    files: dict[str, set[str]] = {}
    for place in changed:
        if place.role is Role.REF or place.rest == f"logs/{_STASH}":
            files.setdefault(place.worktree, set()).add(place.rest)
    refs, worktrees, stashes = known.refs, dict(known.worktrees), known.stashes
    for worktree, names in files.items():
        tables = any(name.startswith("reftable/") for name in names)
        if not (git.folder / worktree / "HEAD").exists():
            worktrees.pop(worktree, None)
        elif tables or any(name == "HEAD" or name.startswith(PER_WORKTREE) for name in names):
            worktrees[worktree] = own_refs(replace(git, folder=git.folder / worktree))
        if worktree:
            continue
        loose = {name for name in names if name.startswith("refs/") and _is_shared(name)}
        if tables or "packed-refs" in names or len(loose) > _MOST_PATTERNS:
            refs = list_shared(git)
        elif loose:
            refs = {name: refs[name] for name in refs.keys() - loose} | list_shared(git, *loose)
        if tables or names & {"packed-refs", _STASH, f"logs/{_STASH}"}:
            stashes = list_stashes(git)
    return State(refs, worktrees, stashes)


def move(git: Git, wanted: Moves, message: str) -> None:
    """In one transaction, which fails unless each ref has its old value. Blocks."""
    removed = {name for name, (_, new) in wanted.items() if not new}
    # No transaction can both remove `a` and make `a/b`.
    if in_the_way := clashes(removed, wanted.keys() - removed):
        move(git, {name: wanted[name] for name in in_the_way}, message)
    steps = []
    for name, (old, new) in wanted.items():
        expected = "" if old.startswith(SYMBOLIC) else f" {old or '0' * len(new)}"
        if name not in in_the_way and not new.startswith(SYMBOLIC):
            steps.append(f"update {name} {new}{expected}" if new else f"delete {name}{expected}")
    if steps:
        git.lines("update-ref", "--no-deref", "-m", message, "--stdin", stdin=steps)
    for name, (_, new) in wanted.items():
        if new.startswith(SYMBOLIC):
            git.run("symbolic-ref", "-m", message, name, new.removeprefix(SYMBOLIC))


def clashes(names: Collection[str], others: Collection[str]) -> set[str]:
    """Those of `names` that cannot exist beside `others`, since one would be the other's folder."""

    def folders(name: str) -> list[str]:
        return [name[: slash.start()] for slash in re.finditer("/", name)]

    taken = {folder for other in others for folder in folders(other)} if names else set()
    return {name for name in names if name in taken or any(each in others for each in folders(name))}


def add_stash(git: Git, stash: Stash) -> None:
    git.run("update-ref", "--create-reflog", "-m", stash[1] or "stash", _STASH, stash[0])


def drop_stash(git: Git, stash: Stash) -> None:
    if stash in (stashes := list_stashes(git)):
        said = git.text("stash", "drop", f"stash@{{{stashes.index(stash)}}}")
        # Git drops by position, and the user may have stashed in this very moment.
        if (dropped := re.search(r"\((\w+)\)", said)) and dropped[1] != stash[0]:
            add_stash(git, (dropped[1], dict(stashes).get(dropped[1], "")))
            drop_stash(git, stash)


def unreachable(git: Git, commits: Collection[str], tips: Iterable[str]) -> set[str]:
    """The fewest of `commits` that must be kept, for all of them to be reachable beside `tips`. Blocks."""
    if not commits:
        return set()
    revisions = [*commits, *(f"^{tip}" for tip in tips)]
    rows = [
        row.split()
        for row in git.lines("rev-list", "--ignore-missing", "--parents", "--stdin", stdin=revisions)
    ]
    return {row[0] for row in rows} - {parent for row in rows for parent in row[1:]}


def keep(git: Git, commits: Iterable[str], *, expires: bool = True) -> list[str]:
    """Give each commit a ref under `refs/bashward/`, and return the names. Blocks."""
    folder = f"{_OURS}{'dropped' if expires else 'kept'}/{datetime.date.today()}"
    named = {f"{folder}-{commit[:12]}": commit for commit in sorted(commits)}
    if named:
        git.lines("update-ref", "--stdin", stdin=(f"update {name} {id}" for name, id in named.items()))
    return list(named)


def expire(git: Git, days: float) -> None:
    """Let go of the commits that were dropped over `days` ago. Blocks."""
    last = f"{_OURS}dropped/{datetime.date.today() - datetime.timedelta(days + 1)}"
    names, _ = _read(git, f"{_OURS}dropped/")
    if old := [f"delete {name}" for name in names if name < last]:
        git.lines("update-ref", "--stdin", stdin=old)


def _is_shared(name: str) -> bool:
    return name != _STASH and not name.startswith((_OURS, *PER_WORKTREE))


def _read(git: Git, *words: str, marks: str = "") -> tuple[Refs, dict[str, str]]:
    """The refs, and what the format `marks` gives for each."""
    rows = [row.split(" ") for row in git.lines("for-each-ref", _FORMAT + marks, *words)]
    found = {name: SYMBOLIC + target if target else value for name, value, target, _ in rows}
    return found, {name: mark for name, _, _, mark in rows if mark}


def _head(git: Git) -> str:
    branch = git.text("symbolic-ref", "-q", "HEAD", accept=(0, 1))
    return SYMBOLIC + branch if branch else git.text("rev-parse", "--verify", "HEAD")


def all_tips(git: Git) -> set[str]:
    return ids(_read(git)[0].values())


def list_shared(git: Git, *patterns: str) -> Refs:
    return {name: value for name, value in _read(git, *patterns)[0].items() if _is_shared(name)}


def own_refs(git: Git) -> Refs:
    """The refs that a worktree does not share, HEAD among them. Blocks."""
    refs: Refs = {}
    if (git.folder / "reftable").is_dir():  # it also holds the likes of CHERRY_PICK_HEAD
        refs, _ = _read(git, "--include-root-refs", "[A-Z]*", *PER_WORKTREE)
    elif any((git.folder / name).is_dir() for name in PER_WORKTREE):
        refs, _ = _read(git, *PER_WORKTREE)
    return refs | {"HEAD": _head(git)}


def list_stashes(git: Git) -> tuple[Stash, ...]:
    rows = git.lines("log", "--ignore-missing", "-g", "--format=%H %gs", _STASH, "--")
    return tuple((commit, message) for commit, _, message in (row.partition(" ") for row in rows))
