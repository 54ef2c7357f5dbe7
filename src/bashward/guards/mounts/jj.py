"""The repository of a second jj workspace, which lies outside it as a linked worktree's does."""

import os
from pathlib import Path

from bashward.host.reading import read_file, read_small_file

_MAX_INDEX_BYTES = 1 << 20


def jj_folders(workspace: Path) -> list[Path]:
    """jj's folder and git's. A command may have written the pointer, so the repository must point back."""
    if not (pointer := read_small_file(workspace / ".jj/repo")):
        return []
    repository = Path(os.path.realpath(workspace / ".jj" / pointer))
    if repository.parts[-2:] != (".jj", "repo") or repository.is_relative_to(workspace):
        return []
    # The index is a protocol buffer, in which a workspace's path is field 2: a tag, a length and the text.
    index = read_file(repository / "workspace_store/index", _MAX_INDEX_BYTES)
    spellings = (os.fsencode(path) for path in (workspace, os.path.relpath(workspace, repository)))
    if not any(b"\x12" + _length(path) + path in index for path in spellings):
        return []
    # Commands can write `git_target` too, so it only chooses between the two usual places.
    target = Path(os.path.realpath(repository / "store" / read_small_file(repository / "store/git_target")))
    return [repository, *({target} & {repository / "store/git", repository.parent.with_name(".git")})]


def _length(text: bytes) -> bytes:
    high, low = divmod(len(text), 128)
    return bytes([low | 128, high] if high else [low])
