"""Files whose content git already has are not copied, as long as no command can damage that repository.

Only the index names git's objects. One is copied into the store as soon as a step needs it, so the history
never depends on git. Until then, a commit that holds it must stay reachable, or the file is read after all.
"""

import contextlib
import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Literal

from bashward.checkpoints.git_state import Repositories
from bashward.checkpoints.scan import Scan
from bashward.checkpoints.store import PIECE, Store
from bashward.files.entries import BORROWED, GIT, UNREADABLE, Entry, identity, parents, split
from bashward.files.repository import Checkout
from bashward.host.git import Git, GitError

Mode = Literal["borrow", "keep", "return"]
"""To borrow more, to hold on to what is still safe, or to copy it all."""

_NOTE = "borrowed"
"""For each `.git`: its git folder, and the commits that hold what was borrowed."""
_WORTH_ASKING = 1 << 20
_FILE_COST = 2048
_UNFILTERED = ":(attr:!filter !ident !working-tree-encoding)"
_LISTED = re.compile(r"100\d+ (\w+) 0\t([^\0]*)\0  (ctime.*\n.*\n).*\t(ino.*)\n")
_TIMES = "ctime: %d:%d\n  mtime: %d:%d\n"
_BILLION = 1_000_000_000


def renew(scan: Scan, store: Store, repositories: Repositories, changed: list[str], mode: Mode) -> None:
    """Between a scan's look and its reading. `changed` are the repositories whose state it read."""
    loans: dict[str, tuple[str, list[str]]] = store.note(_NOTE) or {}
    lenders = {*loans, *store.index.repositories(), *changed} if mode == "borrow" else loans.keys()
    for repository in sorted(lenders & set(changed) if mode == "keep" else lenders, key=len):
        checkout = repositories.locate(repository) if mode != "return" else None
        checkout = checkout if checkout and _is_guarded(checkout, repository, scan) else None
        folder, commits = loans.get(repository, ("", []))
        if is_void := bool(commits) and not (checkout and _are_reachable(checkout, commits)):
            loans[repository] = folder, (commits := [])
            for path, entry in store.index.below(split(repository)[0]):
                if entry.is_borrowed:
                    scan.read_again(path, entry)
        if checkout and (mode == "borrow" or is_void):
            with contextlib.suppress(GitError, OSError):
                if commit := _borrow(scan, checkout, split(repository)[0]):
                    commits = [*dict.fromkeys([*commits, commit])]
        if checkout and commits:
            loans[repository] = str(checkout.own), commits
        store.set_note(_NOTE, loans)


def copy_in(entries: Mapping[str, Entry], store: Store) -> dict[str, Entry]:
    """Borrowed entries, as ones whose content the store has. Inside a transaction."""
    found: dict[str, Entry] = {}
    for repository, (folder, _) in store.note(_NOTE).items() if entries else ():
        start = repository.removesuffix(".git")
        if wanted := {
            path: each for path, each in entries.items() if path.startswith(start) and path not in found
        }:
            with contextlib.suppress(GitError, BrokenPipeError, EOFError):
                found.update(_fetch(Git(Path(folder)), wanted, store))
    missing = ((path, entries[path]) for path in entries.keys() - found.keys())
    return found | {path: each._replace(ref=identity(each[:8]), omitted=UNREADABLE) for path, each in missing}


def _fetch(git: Git, entries: Mapping[str, Entry], store: Store) -> Iterator[tuple[str, Entry]]:
    argv, environment = git.command("cat-file", "--batch")
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with subprocess.Popen(
        argv, stdin=pipe, stdout=pipe, stderr=quiet, env=environment, start_new_session=True
    ) as process:
        assert process.stdin
        assert process.stdout
        for path, entry in entries.items():
            os.write(process.stdin.fileno(), f"{entry.ref.removeprefix(BORROWED)}\n".encode())
            if len(head := process.stdout.readline().split()) == 3:
                digest = store.put(_object(process.stdout, int(head[2])))
                if digest and int(head[2]) == entry.size:
                    yield path, entry._replace(ref=digest)


def _object(answers: IO[bytes], size: int) -> Iterator[bytes]:
    while size:
        if not (piece := answers.read(min(size, PIECE))):
            raise EOFError
        size -= len(piece)
        yield piece
    answers.readline()


def _is_guarded(checkout: Checkout, repository: str, scan: Scan) -> bool:
    """A git folder that the scan looks into is one that commands can write."""
    workspace = scan.workspace
    if checkout.tree != (workspace / repository).parent:
        return False
    if not checkout.common.is_relative_to(workspace):
        return True
    path = str(checkout.common.relative_to(workspace))
    return any((entry := scan.entry(each)) and entry.omitted == GIT for each in (path, *parents(path)))


def _are_reachable(checkout: Checkout, commits: list[str]) -> bool:
    try:
        return not Git(checkout.own).run("rev-list", "-1", *commits, "--not", "--all")
    except GitError:
        return False


def _borrow(scan: Scan, checkout: Checkout, top: str) -> str:
    """The commit that holds what was borrowed, if anything was."""
    start = f"{top}/" if top else ""
    files = {path[len(start) :]: stamp for path, stamp in scan.unread.items() if path.startswith(start)}
    if sum(stamp[1] + _FILE_COST for stamp in files.values()) < _WORTH_ASKING:
        return ""
    git = Git(checkout.own, checkout.tree, {"GIT_LITERAL_PATHSPECS": "0"})
    written = (checkout.own / "index").stat().st_mtime_ns
    commit = git.text("rev-parse", "--verify", "HEAD^{commit}")
    listed = _LISTED.findall(git.text("ls-files", "-z", "--stage", "--debug", "--", _UNFILTERED))
    staged = set(git.text("diff-index", "--cached", "--name-only", "--no-renames", "-z", commit).split("\0"))
    rows = [row for row in listed if row[1] in files and row[1] not in staged]
    # With the same size, git cannot have converted any line ends.
    sizes = git.lines("cat-file", "--batch-check=%(objectsize)", "--buffer", stdin=(row[0] for row in rows))
    for (blob, name, times, number), size in zip(rows, sizes, strict=True):
        _, length, mtime, ctime, inode = files[name][:5]
        if size == str(length):
            ours = _TIMES % (*divmod(ctime, _BILLION), *divmod(mtime, _BILLION))
            # A file that is as new as the index may have been written again within the same tick.
            is_as_listed = times == ours and number == f"ino: {inode & 0xFFFF_FFFF}" and ctime < written
            scan.borrow(start + name, blob, is_as_listed)
    return commit
