"""Giving the copy of a workspace repositories of its own, which are sound even while a gc runs."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from bashward.errors import BashwardError
from bashward.files.entries import Stamp, stamp_of
from bashward.files.repository import Repository, find_repository
from bashward.guards.git.finding import alternates_of
from bashward.guards.git.folder import Folder
from bashward.guards.git.harmless import change_settings
from bashward.guards.git.layout import Place, Role, find_repositories, locate
from bashward.guards.git.pair import is_checkout
from bashward.guards.git.pointers import note_places, users_git_folder, users_stores
from bashward.guards.git.refs import PER_WORKTREE, move, moves, own_refs
from bashward.guards.mounts.plan import inside
from bashward.host.git import Git, parse_settings
from bashward.host.reading import read_small_file

IsHidden = Callable[[Path, Stamp], bool]

_ROUNDS = 200
_MAY_BE_EMPTY = ("objects/info", "objects/pack", "refs/heads", "refs/tags", "refs", "hooks", "info")
_OWN_FILES = ("HEAD", "ORIG_HEAD", "AUTO_MERGE", "FETCH_HEAD", "config.worktree", "sharedindex.")


def copy_repositories(source: Path, target: Path, tops: Iterable[Path], is_hidden: IsHidden) -> None:
    """`target` is a copy of `source`, without the `.git` of each of `tops`. Write those. Blocks.

    Raises BashwardError or OSError.
    """
    tops, done = sorted(tops), set[Path]()
    separate = users_git_folder(source)
    # The copy is a new place, but what it holds may be a command's work.
    note_places([target], users_stores(find_repository(source, separate)))
    for top in tops:
        # A submodule, or a worktree in the workspace, comes with its repository.
        if top not in done and (repository := find_repository(top, separate)):
            done |= _copy(repository, source, target, is_hidden)
    for top in set(tops) - done:  # what it points at is not the workspace's, so it is not the copy's either
        if os.path.isfile(top / ".git") and not os.path.islink(top / ".git"):
            _put(target, target / top.relative_to(source) / ".git", read_small_file(top / ".git"))


def _copy(repository: Repository, source: Path, target: Path, is_hidden: IsHidden) -> set[Path]:
    """Returns the checkouts that now have their `.git`."""
    first, common = repository.checkouts[0], repository.common
    assert first.tree is not None
    home = target / first.tree.relative_to(source) / ".git"
    own = f"{first.own.relative_to(common)}/" if first.own != common else ""
    others = tuple(f"{record.relative_to(common)}/" for record, _ in repository.other_worktrees)

    def renamed(place: Place) -> str | None:
        """A linked worktree becomes the main one, with its merge or rebase. The others stay behind."""
        name = place.name
        if name.startswith(others) or name.endswith(".lock"):
            return None
        if place.role is Role.PASSING and not name.startswith("refs/bashward/"):
            return None
        with contextlib.suppress(OSError):
            if place.role is not Role.OBJECT and is_hidden(common / name, stamp_of((common / name).lstat())):
                return None
        if own and name.startswith(own):
            inner = name.removeprefix(own)
            return (
                None if inner in ("gitdir", "commondir", "locked") or inner.startswith("reftable/") else inner
            )
        is_mains = place.is_of_a_worktree or place.rest.startswith((*_OWN_FILES, *PER_WORKTREE))
        return None if own and (place.repository or (is_mains and not place.worktree)) else name

    def moved(path: Path) -> Path:
        return home / path.relative_to(first.own if inside(path, [first.own]) else common)

    home.mkdir()
    with (
        contextlib.closing(Folder(common, skips=functools.partial(is_checkout, common))) as old,
        contextlib.closing(Folder(home)) as new,
    ):
        _copy_at_one_moment(old, new, renamed)
        for folder in (each.common for each in repository.checkouts if (moved(each.own) / "HEAD").exists()):
            for name in _MAY_BE_EMPTY:
                if (folder / name).is_dir() and not (folder / name).is_symlink():
                    new.make_folder(str((moved(folder) / name).relative_to(home)))
    if own and (first.own / "reftable").is_dir():  # only git can move refs between tables
        move(Git(home), moves(own_refs(Git(home)), own_refs(Git(first.own))), "fork")

    done = set()
    for checkout in repository.checkouts:
        if not (moved(checkout.own) / "HEAD").exists():
            continue
        if stores := alternates_of(checkout.common):
            _put(
                target, moved(checkout.common) / "objects/info/alternates", "".join(f"{s}\n" for s in stores)
            )
        tree = checkout.tree
        if tree and inside(tree, [source]) and os.path.lexists(tree / ".git"):
            _connect(target, moved(checkout.own), target / tree.relative_to(source))
            done.add(tree)
    return done


def _copy_at_one_moment(old: Folder, new: Folder, renamed: Callable[[Place], str | None]) -> None:
    """What changes meanwhile is copied again. Objects are only ever added, so a gc takes none away."""
    repositories = {""}
    for _ in range(_ROUNDS):
        names = old.refresh()
        repositories = find_repositories((name for name in names if name in old.files), repositories)
        places = [locate(name, repositories) for name in sorted(names, key=old.files.__contains__)]
        if not (wanted := {place: name for place in places if (name := renamed(place))}):
            return
        for place, name in wanted.items():
            stamp = old.files.get(place.name)
            if stamp and os.path.islink(path := old.path / place.name):
                new.symlink(name, os.readlink(path))
                continue
            try:
                with old.open(place.name) as file:
                    status = os.fstat(file.fileno())
                    new.write(name, file, status.st_mode & 0o777, status.st_mtime_ns)
            except (FileNotFoundError, NotADirectoryError):
                if place.role is not Role.OBJECT or "/pack/" in name:
                    new.remove(name)
    raise BashwardError(f"cannot copy {old.path}, since git never stops changing it")


def _connect(target: Path, own: Path, tree: Path) -> None:
    """Point a copied checkout and its git folder at each other, and so away from the originals."""
    is_main = own == tree / ".git"
    if (own / "gitdir").exists():
        _put(target, tree / ".git", f"gitdir: {own}\n")
        _put(target, own / "gitdir", f"{tree / '.git'}\n")
        _put(target, own / "commondir", "../..\n")
        return
    if not is_main:
        _put(target, tree / ".git", f"gitdir: {os.path.relpath(own, tree)}\n")
    for file in (own / "config", own / "config.worktree"):
        if file.is_file() and not file.is_symlink():
            found = dict(parse_settings(file.read_bytes()))
            changes = {
                "core.worktree": [] if is_main else [os.path.relpath(tree, own)],
                "core.bare": ["false"],
            }
            change_settings(
                file, {key: changes[key] for key in changes if key in found and [found[key]] != changes[key]}
            )


def _put(target: Path, path: Path, text: str) -> None:
    """Through no link, since a command may have made the links that were copied."""
    with contextlib.closing(Folder(target)) as folder:
        folder.write(str(path.relative_to(target)), os.fsencode(text))
