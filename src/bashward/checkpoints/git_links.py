"""Bringing back a linked worktree or a submodule, whose `.git` file points at a folder that no scan keeps."""

import contextlib
import glob
import os
import stat
import tempfile
from collections.abc import Container, Sequence
from pathlib import Path

from bashward.checkpoints.git_state import FILE, FOLDER, HEAD, INDEX, State, branch_of
from bashward.files.entries import IN_GIT, Delta, Entry, stamp_of
from bashward.files.host_tree import HostTree
from bashward.files.repository import git_folder_of, is_git_folder
from bashward.files.tree import Action
from bashward.guards.git.harmless import change_settings
from bashward.guards.git.objects import missing
from bashward.guards.mounts.ownership import keeping_owner
from bashward.host.git import Git, GitError, parse_settings
from bashward.host.reading import MAX_SMALL_FILE_BYTES, read_file, read_pointer

_NOT_WRITTEN = ("hooks", "info", "lfs", "rr-cache", "annex", "modules")
"""What an undo never writes in a git folder, so it may be a link. A submodule gets its own check."""


def is_own(folder: str, name: str) -> bool:
    """Whether a part of the state is this checkout's alone. Worktrees share their refs and stash."""
    return not _is_worktree(Path(folder)) or name in (FOLDER, HEAD, INDEX) or name.startswith(FILE)


def relink(workspace: Path, repository: str, changes: Delta, guarded: Sequence[Path]) -> None:
    """Give a restored `.git` file its git folder again. Raises GitError or OSError.

    Commands cannot write the `guarded` git folders, so only those may supply a folder that was put away.
    """
    goals = {name: then.ref for name, (_, then) in changes.items() if then}
    pointer, folder = workspace / repository, Path(os.path.normpath(workspace / goals[FOLDER]))
    if any(Path(os.path.realpath(each)) != each for each in (pointer, folder)) or not pointer.is_file():
        raise GitError("its git folder is out of reach")
    commit = goals.get(HEAD, "").partition(" ")[2]
    if _is_worktree(folder):
        _relink_worktree(pointer, folder, commit, workspace)
    elif "modules" in folder.parts:
        holder = next((each for each in guarded if each in folder.parents), None)
        with keeping_owner(holder or folder):
            if holder and not folder.exists():
                _bring_back_submodule(pointer, folder, commit, holder)
            _relink_submodule(pointer, folder)


def refuse_links(git_folder: Path) -> None:
    """Through a link that a command made, git would write somewhere else. On a pipe it would wait."""
    for top, folders, files in os.walk(git_folder):
        passed_over = _NOT_WRITTEN if top == str(git_folder) else ()
        folders[:] = [name for name in folders if name not in passed_over]
        for path in (Path(top, name) for name in (*folders, *files) if name not in passed_over):
            if path.is_symlink() or path.is_fifo():
                raise GitError("its folder holds a link")


def from_present(changes: Delta, state: State, taken: Container[str]) -> Delta:
    """The same goals, from the `state` that git shows now. Other worktrees have `taken` some branches."""
    is_worktree = _is_worktree(Path(str(state[FOLDER])))
    found: Delta = {}
    for name, (_, then) in changes.items():
        now = value if isinstance(value := state.get(name), str) else None
        found[name] = None if now is None else Entry(0, 0, 0, 0, 0, 0, 0, 0, now, role=IN_GIT), then
    head = found.get(HEAD, (None, None))[1]
    if is_worktree and head and (branch := branch_of(head)):
        commit = head.ref.partition(" ")[2]
        # The branch has been used elsewhere since, and these files must not seem to revert that.
        if branch in taken or state.get(branch) != commit:
            found[HEAD] = found[HEAD][0], head._replace(ref=f" {commit}")
    return found


def _is_worktree(folder: Path) -> bool:
    return folder.parent.name == "worktrees"


def _relink_worktree(pointer: Path, record: Path, commit: str, workspace: Path) -> None:
    common = record.parents[1]
    if not is_git_folder(common) or os.path.lexists(common / "commondir"):
        raise GitError("its main repository is gone")
    refuse_links(common)
    other = Path(os.path.realpath(read_pointer(record / "gitdir") or pointer))
    if other == pointer and (record / "gitdir").exists():
        return
    # Another worktree may have taken the name, even one on a disk that is not mounted now.
    is_taken = other != pointer and (other.exists() or workspace not in other.parents)
    with keeping_owner(common):
        if is_taken or not record.exists():
            with tempfile.TemporaryDirectory() as empty:  # Git names the record after the checkout.
                checkout = Path(empty, record.name)
                Git(common).run("worktree", "add", "--detach", "--no-checkout", str(checkout), commit)
                made = record.with_name((git_folder_of(checkout) or record).name)
            if made != record:
                _replace(pointer, b"gitdir: %b\n" % bytes(record := made))
        _replace(record / "gitdir", bytes(pointer) + b"\n")


def _replace(file: Path, content: bytes) -> None:
    """In one step and through no link, with the owner and the mode of its folder."""
    with contextlib.closing(HostTree(file.parent, strict=True, keep_owners=True)) as tree:
        folder = stamp_of(file.parent.stat())
        stamp = (stat.S_IFREG | folder[0] & 0o666, *folder[1:])
        if failed := tree.apply([Action("file", file.name, stamp, content=[content])]):
            raise GitError(failed[file.name])


def _bring_back_submodule(pointer: Path, folder: Path, commit: str, holder: Path) -> None:
    """The git guard puts a removed submodule's folder away under its last name, which others may share."""

    def rank(kept: Path) -> tuple[bool, int]:
        return _checkout_of(kept / "config", folder) in (None, pointer.parent), kept.stat().st_ctime_ns

    found = holder.glob(f"bashward/removed-{glob.escape(folder.name)}-????-??-??-??????")
    for kept in sorted(found, key=rank, reverse=True):
        if not commit or not missing(Git(kept), [commit]):
            folder.parent.mkdir(parents=True, exist_ok=True)
            kept.rename(folder)
            return


def _relink_submodule(pointer: Path, folder: Path) -> None:
    if not folder.exists():
        raise GitError("its git folder is gone")
    refuse_links(folder)
    other = _checkout_of(folder / "config", folder)
    if other == pointer.parent:
        return
    if other and git_folder_of(other) == folder:
        raise GitError("another checkout uses its git folder")
    change_settings(folder / "config", {"core.worktree": [os.path.relpath(pointer.parent, folder)]})


def _checkout_of(config: Path, folder: Path) -> Path | None:
    """The checkout that `config` names, as the config of the git folder `folder`."""
    tree = dict(parse_settings(read_file(config, MAX_SMALL_FILE_BYTES))).get("core.worktree")
    return Path(os.path.realpath(folder / tree)) if tree else None
