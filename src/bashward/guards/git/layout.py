"""What each name in a git folder is to git, and so how it crosses. See gitrepository-layout(5). Pure."""

import enum
import re
from collections.abc import Container, Iterable
from typing import NamedTuple


class Role(enum.Enum):
    OBJECT = enum.auto()
    LFS = enum.auto()
    REF = enum.auto()
    """Refs in any format, HEAD among them. Only git reads and writes these."""
    LOG = enum.auto()
    INDEX = enum.auto()
    OPERATION = enum.auto()
    """A merge, rebase, pick or bisect that is under way."""
    CONFIG = enum.auto()
    NOTE = enum.auto()
    """A file that names no program, and of which the last version written is the right one."""
    POINTER = enum.auto()
    """Says where a worktree, or more objects, are."""
    PASSING = enum.auto()
    """A lock or a scrap, which means nothing on the other side."""
    OTHER = enum.auto()
    """Hooks, and other programs' files. They go in, and never come out."""


ALTERNATES = "objects/info/alternates"
TABLES = "reftable/tables.list"
WORKTREE_ROLES = (Role.INDEX, Role.OPERATION, Role.POINTER)
"""The roles of the files that cross only together with their worktree's HEAD."""
RECORDED = (Role.REF, Role.LOG, Role.INDEX, Role.OPERATION, Role.CONFIG, Role.NOTE, Role.POINTER)
"""The roles of files that may cross both ways, and whose last common version is therefore kept."""

_PART = r"[\w-][\w.-]*"
_ROLES = {
    Role.PASSING: r"(.*/)?(\.bashward-\w+|[^/]*\.lock)|gc\.(pid|log)|packed-refs\.new|fsmonitor--daemon.*"
    r"|bashward/.*|refs/bashward/dropped/.*|lfs/(?!objects/).*",
    Role.OBJECT: r"objects/([0-9a-f]{2}/[0-9a-f]{38,62}|pack/[\w-]+\.(pack|idx|promisor))",
    Role.LFS: r"lfs/objects/\w\w/\w\w/[0-9a-f]{64}",
    Role.REF: rf"HEAD|packed-refs|refs/.*|reftable/(tables\.list|{_PART}\.(ref|log))",
    Role.LOG: r"logs/(HEAD|refs/.*)",
    Role.INDEX: r"index",
    Role.OPERATION: r"(MERGE|BISECT|NOTES_MERGE)_[A-Z_]+|(CHERRY_PICK|REVERT|REBASE)_HEAD|SQUASH_MSG"
    rf"|(rebase-merge|rebase-apply|sequencer|NOTES_MERGE_WORKTREE)(/{_PART})+|info/sparse-checkout",
    Role.CONFIG: r"config(\.worktree)?",
    Role.NOTE: r"(ORIG|FETCH)_HEAD|AUTO_MERGE|description|locked|shallow|sharedindex\.[0-9a-f]+"
    rf"|info/(exclude|attributes)|rr-cache/[0-9a-f]+/{_PART}",
    Role.POINTER: r"gitdir|commondir|objects/info/alternates",
}
_ROLE = re.compile("|".join(f"(?P<{role.name}>{pattern})" for role, pattern in _ROLES.items()), re.S)
_MODULE = re.compile(r"(worktrees/[^/]+/)?modules/")
_WORKTREE = re.compile(r"worktrees/[^/]+/")
_ALWAYS_THERE = re.compile(
    r"refs(/heads|/tags)?|objects(/info|/pack)?|info|hooks|.*modules/.*/(refs|objects)"
)


class Place(NamedTuple):
    """A name, in three parts. The first two are empty or end with a slash."""

    repository: str
    """The git folder of a submodule."""
    worktree: str
    """In that, the record of a linked worktree."""
    rest: str
    role: Role

    @property
    def name(self) -> str:
        return self.repository + self.worktree + self.rest

    @property
    def record(self) -> str:
        """The folder with the HEAD of its worktree."""
        return self.repository + self.worktree

    @property
    def is_of_a_worktree(self) -> bool:
        """As opposed to what all of a repository's worktrees share."""
        return bool(self.worktree) or self.role in (Role.INDEX, Role.OPERATION) or self.rest == "logs/HEAD"


def locate(name: str, repositories: Container[str]) -> Place:
    """`repositories` are the git folders that are known, as `find_repositories` gives them."""
    repository, end = "", len(name)
    while "modules/" in name and (end := name.rfind("/", 0, end)) > 0:
        if name[: end + 1] in repositories:
            repository = name[: end + 1]
            break
    rest = name[len(repository) :]
    if _MODULE.match(rest):  # part of a submodule that is only just being made
        return Place(repository, "", rest, Role.PASSING)
    worktree = found[0] if (found := _WORKTREE.match(rest)) else ""
    rest = rest[len(worktree) :]
    match = _ROLE.fullmatch(rest)
    role = (
        Role[match.lastgroup or ""] if match else Role.PASSING if rest.startswith("objects/") else Role.OTHER
    )
    if worktree and (role in (Role.OBJECT, Role.LFS) or rest in ("config", "shallow")):
        role = Role.PASSING
    return Place(repository, worktree, rest, role)


def find_repositories(names: Iterable[str], known: Iterable[str] = ()) -> set[str]:
    """`known`, the top, and the submodules whose HEAD is among `names`.

    A git folder lies in another only under `modules`, or else its files could pass for the other's hooks.
    """
    found = {"", *known}
    for name in sorted((name for name in names if name.endswith("/HEAD") and "modules/" in name), key=len):
        folder = name.removesuffix("HEAD")
        holds_another = any(other.startswith(folder) for other in found)
        inner = locate(name, found).rest.removesuffix("HEAD")
        if (match := _MODULE.match(inner)) and match.end() < len(inner) and not holds_another:
            found.add(folder)
    return found


def is_always_there(folder: str) -> bool:
    """Whether git counts on a folder even while it is empty."""
    return _ALWAYS_THERE.fullmatch(folder) is not None
