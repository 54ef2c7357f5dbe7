"""Putting back the part of a repository's state that only the steps moved."""

import contextlib
import json
import tempfile
from pathlib import Path

from bashward.checkpoints.git_state import (
    FILE,
    FOLDER,
    HEAD,
    INDEX,
    INTENDED,
    REF,
    STASH,
    State,
    branch_of,
    empty_object,
    ref_of,
    stashes,
)
from bashward.checkpoints.store import Store
from bashward.files.entries import Delta, Entry, format_paths, split, stamp_of
from bashward.files.host_tree import HostTree
from bashward.files.repository import Checkout
from bashward.files.tree import Action
from bashward.guards.git.refs import SYMBOLIC, keep, move, unreachable
from bashward.host.git import Git, GitError

_REASON = "bashward undo"


def describe_names(changes: Delta) -> list[str]:
    return [_name(name) for name in sorted(changes) if not name.startswith(FILE) and _is_news(name, changes)]


def describe(repository: str, changes: Delta) -> list[str]:
    """Such as "the branch main is back at 1a2b3c4d5e"."""
    place = f" in {format_paths([split(repository)[0]])}" if "/" in repository else ""
    if FOLDER in changes:
        return [f"git's state{place} is restored"]
    facts = []
    for name, (_, then) in sorted(changes.items()):
        if name.startswith(REF):
            facts.append(f"{_name(name)}{place} is " + (f"back at {then.ref[:10]}" if then else "removed"))
        elif name == HEAD and then and _is_news(name, changes):
            ref, _, commit = then.ref.partition(" ")
            facts.append(f"HEAD{place} is back at {ref.removeprefix('refs/heads/') or commit[:10]}")
        elif name in (INDEX, STASH):
            facts.append(f"{_name(name)}{place} is restored")
    return facts


def restore(checkout: Checkout, changes: Delta, state: State, store: Store) -> None:
    """`state` is the present one. Git checks each ref's old value itself. Raises GitError or OSError."""
    listing, index = state[INDEX], changes.get(INDEX, (None, None))[1]
    assert isinstance(listing, bytes)
    going, coming = _differing_rows(listing, store.get(index.digest) if index else listing)
    # With no files in sight, git has no reason to run one of the repository's filters.
    with tempfile.TemporaryDirectory() as empty:
        git = Git(checkout.own, Path(empty))
        _require_objects(git, coming)
        _keep_what_goes(git, changes, state)
        _restore_refs(git, changes, state)
        _restore_index(git, going, coming)
        if STASH in changes:
            _restore_stash(git, json.loads(state.get(STASH, "[]")), *changes[STASH])
    files = {name: pair for name, pair in changes.items() if name.startswith(FILE)}
    _restore_files(checkout.own, files, store)


def _keep_what_goes(git: Git, changes: Delta, state: State) -> None:
    """A ref that only moves has its reflog, but a stash or a removed ref would leave no trace."""
    removed = {
        name: now.ref for name, (now, then) in changes.items() if name.startswith(REF) and now and not then
    }
    now, then = map(stashes, changes.get(STASH, (None, None)))
    commits = {*removed.values(), *(line.partition(" ")[0] for line in now if line not in then)}
    staying = (str(tip) for name, tip in state.items() if name.startswith(REF) and name not in removed)
    keep(git, unreachable(git, commits, staying))


def _restore_refs(git: Git, changes: Delta, state: State) -> None:
    moves = {
        ref_of(name): (now.ref if now else "", then.ref if then else "")
        for name, (now, then) in changes.items()
        # Worktrees share their refs, so the undo of another worktree may have moved it already.
        if name.startswith(REF) and state.get(name) != (then.ref if then else None)
    }
    move(git, moves, _REASON)
    if (head := changes.get(HEAD, (None, None))[1]) and _is_news(HEAD, changes):
        ref, _, commit = head.ref.partition(" ")
        move(git, {"HEAD": (SYMBOLIC, SYMBOLIC + ref if ref else commit)}, _REASON)


def _differing_rows(now: bytes, then: bytes) -> tuple[list[bytes], list[bytes]]:
    """Of two listings of "FLAG MODE OBJECT STAGE<tab>PATH": each one's rows for the paths that differ."""
    present, wanted = (set(listing.split(b"\0")[:-1]) for listing in (now, then))
    paths = set(map(_path_in, present ^ wanted))
    going, coming = (sorted(row for row in rows if _path_in(row) in paths) for rows in (present, wanted))
    return going, coming


def _path_in(row: bytes) -> bytes:
    return row.partition(b"\t")[2]


def _require_objects(git: Git, rows: list[bytes]) -> None:
    """Git does not check what is put in its index. Submodules and skipped files need no object."""
    names = [row.split(b" ")[2].decode() for row in rows if not row.upper().startswith((b"S", b"H 160000"))]
    if names and any(
        line.endswith(" missing") for line in git.lines("cat-file", "--batch-check", stdin=names)
    ):
        raise GitError("git has pruned what was staged then")


def _restore_index(git: Git, going: list[bytes], coming: list[bytes]) -> None:
    """The other entries keep their file's stamp, so git need not read those files again."""
    removals = [b"0 %b\t%b\0" % (b"0" * len(row.split(b" ")[2]), _path_in(row)) for row in going]
    if lines := removals + [row[2:] + b"\0" for row in coming]:
        git.run("update-index", "-z", "--index-info", stdin=b"".join(lines))
    for option, flags in ("--skip-worktree", b"Ss"), ("--assume-unchanged", b"hs"):
        if flagged := [_path_in(row) + b"\0" for row in coming if row[0] in flags]:
            git.run("update-index", option, "-z", "--stdin", stdin=b"".join(flagged))
    if intended := [_path_in(row) + b"\0" for row in coming if row.startswith(INTENDED)]:
        paths = "--pathspec-from-file=-", "--pathspec-file-nul"
        git.run("reset", "-q", "-N", *paths, empty_object("tree", coming[0]), stdin=b"".join(intended))


def _restore_stash(git: Git, present: list[str], now: Entry | None, then: Entry | None) -> None:
    """Git adds stashes only on top. The oldest that match stay; the rest are added before any is dropped."""
    wanted = [*stashes(then)]
    if present == wanted:
        return
    if [*dict.fromkeys(present)] != [*stashes(now)]:
        raise GitError("the stash changed just now")
    shared = 0
    while shared < min(len(present), len(wanted)) and present[-1 - shared] == wanted[-1 - shared]:
        shared += 1
    adding, going = wanted[: len(wanted) - shared], present[: len(present) - shared]
    if not wanted:
        git.run("update-ref", "-d", "refs/stash", present[0].partition(" ")[0])
        return
    if adding and going and adding[-1].partition(" ")[0] == going[0].partition(" ")[0]:
        # Git records no move of a ref to where it stands, so that one must go first.
        _drop_stash(git, 0, is_last=len(present) == 1)
        going = going[1:]
    for line in reversed(adding):
        commit, _, message = line.partition(" ")
        git.run("update-ref", "--create-reflog", "-m", message or "restored", "refs/stash", commit)
    for _ in going:
        _drop_stash(git, len(adding), is_last=False)


def _drop_stash(git: Git, number: int, *, is_last: bool) -> None:
    if is_last:
        git.run("update-ref", "-d", "refs/stash")
    else:
        git.run("reflog", "delete", "--updateref", "--rewrite", f"refs/stash@{{{number}}}")


def _restore_files(own: Path, changes: Delta, store: Store) -> None:
    files = {
        ref_of(name.removeprefix(FILE)): then
        for name, (_, then) in changes.items()
        if not (then and then.omitted)
    }
    folder = stamp_of(own.stat())
    actions = []
    for name in {split(path)[0] for path, then in files.items() if then} - {""}:
        actions += [] if (own / name).is_dir() else [Action("folder", name), Action("mode", name, folder)]
    for path, then in files.items():
        stamp = (0o100000 | folder[0] & 0o666, *folder[1:])
        actions.append(
            Action("file", path, stamp, content=store.stream(then.digest)) if then else Action("remove", path)
        )
    with contextlib.closing(HostTree(own, keep_owners=True)) as tree:
        failed = tree.apply(actions)
        # Git takes even an empty one of these folders for work under way.
        tree.apply(Action("remove_folder", name) for name in {split(path)[0] for path in files} - {""})
    if failed:
        raise OSError(0, f"{format_paths(failed)}: {next(iter(failed.values()))}")


def _name(name: str) -> str:
    if name.startswith(REF):
        kind, _, rest = ref_of(name).removeprefix("refs/").partition("/")
        known = {"heads": "the branch", "tags": "the tag"}
        return format_paths([f"{known[kind]} {rest}" if kind in known else ref_of(name)])
    return name if name == HEAD else f"the {name}"


def _is_news(name: str, changes: Delta) -> bool:
    """Whether a change is worth naming. A HEAD that only follows its branch is not."""
    now, then = changes[name]
    return name != HEAD or not branch_of(then) or branch_of(now) != branch_of(then)
