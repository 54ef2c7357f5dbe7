"""Bringing back a linked worktree or a submodule, whose `.git` file points at a folder that no scan keeps."""

import glob
import os
import tempfile
from collections.abc import Container
from pathlib import Path

from bashward.checkpoints.git_state import FILE, FOLDER, HEAD, INDEX, State, branch_of
from bashward.files.entries import IN_GIT, Delta, Entry
from bashward.guards.git.harmless import change_settings
from bashward.host.git import Git, GitError
from bashward.host.reading import read_pointer


def is_own(folder: str, name: str) -> bool:
    """Whether a part of the state is this checkout's alone. Worktrees share their refs and stash."""
    return not _is_worktree(Path(folder)) or name in (FOLDER, HEAD, INDEX) or name.startswith(FILE)


def relink(pointer: Path, folder: Path, head: Entry | None, *, is_guarded: bool) -> None:
    """Make `folder` the git folder of the restored `.git` file again. Raises GitError or OSError.

    Unless the repository `is_guarded`, a command could have planted what seems to be put away in it.
    """
    folder = Path(os.path.normpath(folder))
    if Path(os.path.realpath(folder)) != folder or not pointer.is_file():
        raise GitError("its git folder is out of reach")
    if _is_worktree(folder):
        _relink_worktree(pointer, folder, head.ref.partition(" ")[2] if head else "")
    elif "modules" in folder.parts:
        _relink_submodule(pointer, folder, is_guarded)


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


def _relink_worktree(pointer: Path, record: Path, commit: str) -> None:
    if not (record.parents[1] / "HEAD").is_file():
        raise GitError("its main repository is gone")
    if (other := read_pointer(record / "gitdir")) and other.exists():
        if other.samefile(pointer):
            return
        raise GitError("another worktree has taken its name")
    if not record.exists():
        with tempfile.TemporaryDirectory() as empty:  # Git names the record after the checkout.
            words = "worktree", "add", "--detach", "--no-checkout", f"{empty}/{record.name}", commit
            Git(record.parents[1]).run(*words)
    (record / "gitdir").write_bytes(bytes(pointer) + b"\n")


def _relink_submodule(pointer: Path, folder: Path, is_guarded: bool) -> None:
    if not folder.exists():
        # The git guard puts a removed submodule's folder away, and never deletes it.
        pattern = f"bashward/removed-{glob.escape(folder.name)}-????-??-??-??????"
        kept = [each for top in folder.parents if (top / "HEAD").exists() for each in top.glob(pattern)]
        if not (kept and is_guarded):
            raise GitError("its git folder is gone")
        folder.parent.mkdir(parents=True, exist_ok=True)
        max(kept, key=lambda each: each.stat().st_ctime_ns).rename(folder)
    change_settings(folder / "config", {"core.worktree": [os.path.relpath(pointer.parent, folder)]})
