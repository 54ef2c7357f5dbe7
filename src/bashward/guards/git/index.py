"""An index on its way between the user and the sandbox. Git reads its entries; we only pass its bytes on."""

import hashlib
import os
import struct
from dataclasses import replace
from pathlib import Path

from bashward.guards.git.folder import Owner
from bashward.host.git import Git

_GITLINK = "160000"


def is_intact(data: bytes, algorithm: str) -> bool:
    """Git does not check an index's sum as it reads. One that is all zeros was left out on purpose."""
    body, checksum = data[: -(size := len(_digest(algorithm, b"")))], data[-size:]
    return data.startswith(b"DIRC") and checksum in (_digest(algorithm, body), bytes(size))


def with_owner(data: bytes, algorithm: str, old: Owner | None, new: Owner | None) -> bytes:
    """The index with `new` as the owner of `old`'s files. Git reads each file whose owner differs again."""
    if not (old and new) or old == new or not data.startswith(b"DIRC"):
        return data
    body = data[: -len(_digest(algorithm, b""))]
    # A mode, a user and a group: twelve bytes with NULs in them, which no name holds.
    for mode in (0o100644, 0o100755, 0o120000):
        body = body.replace(struct.pack("!3I", mode, *old), struct.pack("!3I", mode, *new))
    return body + _digest(algorithm, body)


def entries(git: Git) -> bytes:
    """What is staged. A mere refresh leaves this as it is. Blocks."""
    return git.run("ls-files", "-z", "--stage")


def staged_objects(git: Git, commit: str) -> set[str]:
    """The ids of the objects that the index names and `commit` does not. Blocks."""
    tree = commit or git.text("hash-object", "-t", "tree", "--stdin")
    # What `git add -N` names need not exist.
    words = "--cached", "--ita-invisible-in-index", "--raw", "-z", "--no-abbrev", tree, "--"
    rows = (row.split() for row in git.text("diff-index", *words).split("\0")[:-1:2])
    return {new for _, mode, _, new, _ in rows if mode != _GITLINK and new.strip("0")}


def skipping(git: Git, data: bytes, part: str, scratch: Path, like: Git | None = None) -> bytes:
    """Outside the folder `part`, have git overlook all files, or just those that the index of `like` does.

    Files that commands cannot see would otherwise count as deleted. `scratch` is a folder of ours. Blocks.
    """
    (file := scratch / "index").write_bytes(data)
    git = replace(git, variables={**git.variables, "GIT_INDEX_FILE": str(file)})
    names = _tagged(git, b"S") - _tagged(like, b"S") if like else _tagged(git, b"H")
    outside = b"".join(name + b"\0" for name in names if not name.startswith(os.fsencode(f"{part}/")))
    flag = "--no-skip-worktree" if like else "--skip-worktree"
    git.run("update-index", "--no-split-index", flag, "-z", "--stdin", stdin=outside)
    return file.read_bytes()


def changed_outside(part: str, before: bytes, after: bytes) -> list[str]:
    """The files outside the folder `part` that differ between two results of `entries`."""
    rows = set(before.split(b"\0")) ^ set(after.split(b"\0"))
    names = {os.fsdecode(row.partition(b"\t")[2]) for row in rows}
    return sorted(name for name in names if name and not name.startswith(f"{part}/"))


def _tagged(git: Git, tag: bytes) -> set[bytes]:
    return {row[2:] for row in git.run("ls-files", "-z", "-t").split(b"\0") if row[:1] == tag}


def _digest(algorithm: str, data: bytes) -> bytes:
    return hashlib.new(algorithm, data, usedforsecurity=False).digest()
