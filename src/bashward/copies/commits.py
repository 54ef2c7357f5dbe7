"""Bringing the commits that were made in a copy of a repository to the original.

The copy is not trusted, so only the sandbox's git reads it. The host's git checks the pack that comes from
there, and moves each reference from the value that it expects. No commit of the user's is ever displaced.
"""

import contextlib
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from bashward.config import format_size
from bashward.errors import SandboxError
from bashward.files.entries import join
from bashward.files.repository import find_repository
from bashward.files.sandbox_tree import SandboxTree
from bashward.guards.git import harmless, refs
from bashward.guards.git.objects import store_lfs
from bashward.host.git import Git, GitError, parse_settings

References = dict[str, str]
"""Each ref's object. "HEAD" maps to a commit or a branch's name, and "stash ID" to that stash's commit."""

_KINDS = ("refs/heads/", "refs/tags/", "refs/notes/")
_ID = "[0-9a-f]{40}(?:[0-9a-f]{24})?"
_LINE = re.compile(rf"(?m)^(HEAD|stash|refs/(?:heads|tags|notes)/[^\0- ]+) ({_ID}|refs/heads/[^\0- ]+)$")
_REASON = "bashward: applied from a copy"


def references_in(tree: SandboxTree, top: str) -> References:
    """The refs of the sandbox's repository at `top`. Empty if there is no git, or it cannot read them."""
    found = _LINE.findall(os.fsdecode(tree.ask_git("references", top)))
    return {
        f"stash {value}" if name == "stash" else name: value
        for name, value in found
        if name == "HEAD" or not value.startswith("refs/")
    }


def references_on_host(checkout: Path) -> References:
    """The refs of a repository that no command has written. Empty if git cannot read them."""
    with contextlib.suppress(GitError):
        if repository := find_repository(checkout):
            return _references_of(Git(repository.checkouts[0].own, checkout))[0]
    return {}


def keep_harmless_settings(config: Path) -> None:
    """Remove all other settings from the config of a repository that the copy made. Raises GitError."""
    settings = harmless.by_key(parse_settings(config.read_bytes()))
    unsafe = [key for key, values in settings.items() if not harmless.is_harmless(key, values)]
    harmless.change_settings(config, {key: [] for key in unsafe if key not in harmless.FORMATS})


@dataclass(slots=True)
class Commits:
    """What is new in the copy of one repository. Every method blocks."""

    top: str
    base: References
    theirs: References
    bundle: Path
    lfs_files: list[Path] = field(default_factory=list)

    def fetch(self, tree: SandboxTree, workspace: Path, limit: int) -> None:
        """Write the bundle, for `git fetch`, and beside it the LFS content that the original lacks."""
        revisions = [*_objects(self.theirs), *(f"^{each}" for each in _objects(self.base))]
        try:
            with self.bundle.open("wb") as file:
                file.write(self._header())
                for piece in tree.stream_git("pack_commits", self.top, "\n".join(revisions)):
                    file.write(piece)
                    if 0 < limit < file.tell():
                        raise SandboxError(f"they are larger than limits.disk ({format_size(limit)})")
        except BaseException:
            self.bundle.unlink(missing_ok=True)
            raise
        repository = find_repository(workspace / self.top)
        for path in os.fsdecode(tree.ask_git("list_lfs", self.top)).split("\0"):
            found = re.search(r"(?a)/(\w\w/\w\w/([0-9a-f]{64}))\Z", path)
            if found and not (repository and (repository.common / "lfs/objects" / found[1]).exists()):
                (stored := self.bundle.parent / "lfs" / found[2]).parent.mkdir(exist_ok=True)
                with stored.open("wb") as content:
                    content.writelines(tree.stream(path))
                self.lfs_files.append(stored)

    def bring_to(self, workspace: Path) -> list[str]:
        """Returns a sentence for each reference whose commits had to go on a new branch. Raises GitError."""
        if not (repository := find_repository(workspace / self.top)):
            raise GitError(f"{join(self.top, '.git')} is gone")
        git = Git(repository.checkouts[0].own, workspace / self.top)
        with self.bundle.open("rb", buffering=0) as pack:
            start = pack.seek(len(self._header()))
            if os.pread(pack.fileno(), 4, start + 8) != bytes(4):  # the number of objects
                git.run("index-pack", "--stdin", "--strict", stdin=pack)
        for file in self.lfs_files:
            with file.open("rb") as content:
                store_lfs(content, file.name, repository.common / "lfs")
        ours, checked_out = _references_of(git)
        new = {name: value for name, value in self._new().items() if ours.get(name) != value}
        stashes = [new.pop(name) for name in [*new] if name.startswith("stash ")]
        switch = self._index_switch(git, ours)
        movable = {ours["HEAD"]} if switch else set()
        head = new.pop("HEAD", None)
        held = [
            name for name in new if ours.get(name) != self.base.get(name) or name in checked_out - movable
        ]
        if self.theirs.get("HEAD") in held:
            switch = None
            held += [name for name in new if name in movable and name not in held]
        if head and not switch and not head.startswith("refs/"):
            new["HEAD"], held = head, [*held, "HEAD"]
        moves = {name: (ours.get(name, ""), value) for name, value in new.items() if name not in held}
        moves |= {
            self._spare_branch(name): (ours.get(self._spare_branch(name), ""), new[name]) for name in held
        }
        refs.move(git, moves, _REASON)
        if switch:
            git.run("read-tree", "-m", "-i", *switch)
        if switch and head:  # No transaction can move both HEAD and the branch that it names.
            target = refs.SYMBOLIC + head if head.startswith("refs/") else head
            refs.move(git, {"HEAD": (refs.SYMBOLIC, target)}, _REASON)
        for stash in reversed(stashes):
            subject = git.text("rev-list", "-1", "--format=%s", stash).partition("\n")[2]
            refs.add_stash(git, (stash, subject))
        place = f" of {self.top}" if self.top else ""
        return [
            f"{_short(name)}{place} has changed or is in use in the original, so the copy's commits are "
            f"on the branch {_short(self._spare_branch(name))}"
            for name in held
        ]

    def _header(self) -> bytes:
        tips = {
            self._spare_branch(ref): value
            for ref, value in self._new().items()
            if not value.startswith("refs/")
        }
        is_sha256 = any(len(value) == 64 for value in tips.values())
        lines = ["# v3 git bundle", "@object-format=sha256"] if is_sha256 else ["# v2 git bundle"]
        return os.fsencode("\n".join([*lines, *(f"{value} {ref}" for ref, value in tips.items()), "", ""]))

    def _new(self) -> References:
        return {name: value for name, value in self.theirs.items() if self.base.get(name) != value}

    def _spare_branch(self, name: str) -> str:
        return f"refs/heads/bashward/{_short(name).partition(' ')[0]}-{self.theirs[name][:8]}"

    def _index_switch(self, git: Git, ours: References) -> tuple[str, str] | None:
        """The commits between which the original's index can follow the copy's HEAD, if it can."""
        if (ours["HEAD"], _head_commit(ours)) != (self.base.get("HEAD"), _head_commit(self.base)):
            return None
        nothing = git.text("hash-object", "-t", "tree", "--stdin")
        switch = _head_commit(ours) or nothing, _head_commit(self.theirs) or nothing
        try:
            git.run("read-tree", "-m", "-i", "-n", *switch)
        except GitError:  # the user has staged other changes to those files, or is merging
            return None
        return switch


def _references_of(git: Git) -> tuple[References, set[str]]:
    """The refs, and the branches that some worktree has checked out."""
    listing = refs.read_all(git)
    values = {name: value.removeprefix(refs.SYMBOLIC) for name, value in listing.refs.items()}
    found = {name: values.get(value, value) for name, value in values.items() if name.startswith(_KINDS)}
    found["HEAD"] = head = listing.head.removeprefix(refs.SYMBOLIC)
    return found | {f"stash {commit}": commit for commit, _ in listing.stashes}, {head, *listing.elsewhere}


def _head_commit(references: References) -> str | None:
    head = references.get("HEAD", "")
    return references.get(head) if head.startswith("refs/") else head


def _objects(references: References) -> set[str]:
    return {value for value in references.values() if not value.startswith("refs/")}


def _short(name: str) -> str:
    return name.split("/", 2)[-1]
