"""Where a git repository keeps things, what it tracks, and through which files it makes git run programs.

Everything read here may have been written by a command, so no path in it is taken on trust.
"""

import contextlib
import functools
import hashlib
import itertools
import os
import re
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from bashward.files.entries import parents
from bashward.host.git import Git, GitError, parse_settings
from bashward.host.reading import MAX_SMALL_FILE_BYTES, read_file, read_pointer

_MAX_INCLUDES = 32
_MAX_MODULE_DEPTH = 12
_MOST_PATHSPECS = 200
_LISTED_ENTRY = r"(?s)(\d+) (\w+) \d\t([^\0]*)\0.*?size: (\d+)[^\n]*\n"


class Entry(NamedTuple):
    """A file as the index has it."""

    mode: int
    size: int
    blob: str


@dataclass(frozen=True, slots=True)
class Checkout:
    tree: Path | None
    """Where its files are, if that is known."""
    own: Path
    """The folder with its HEAD and index."""
    common: Path
    """The folder with its config, hooks and objects. It differs from `own` in a linked worktree."""


@dataclass(frozen=True, slots=True)
class Repository:
    checkouts: tuple[Checkout, ...]
    """The workspace's, and then those of submodules and of worktrees that lie in the workspace."""
    other_worktrees: tuple[tuple[Path, Path | None], ...]
    """The records of the worktrees that lie elsewhere, each with where that is."""

    @property
    def common(self) -> Path:
        return self.checkouts[0].common


def find_repository(workspace: Path, shared: Iterable[Path] = ()) -> Repository | None:
    """The repository whose top is `workspace`. One outside it and `shared` counts only if it points back."""
    own = git_folder_of(workspace)
    if own is None or not os.path.isdir(own):
        return None
    linked = own.parent.name == "worktrees" and os.path.isfile(own / "commondir")
    common = own.parent.parent if linked else own
    if not any(map(common.is_relative_to, (workspace, *shared))) and _tree_of(own) != workspace:
        return None
    return _survey(Checkout(workspace, own, common))


def repository_at(folder: Path) -> Repository:
    """The repository of a git folder that is bare, or whose checkout is not known."""
    return _survey(Checkout(None, folder, folder))


def resurvey(repository: Repository) -> Repository:
    """With the submodules and worktrees that it has now."""
    return _survey(repository.checkouts[0])


def is_git_folder(path: Path) -> bool:
    return os.path.isfile(path / "HEAD") and os.path.isdir(path / "objects") and os.path.isdir(path / "refs")


def git_folder_of(top: Path) -> Path | None:
    entry = top / ".git"
    return _real(entry) if os.path.isdir(entry) else _pointer(entry, "gitdir:")


def separate_git_folder(top: Path) -> Path | None:
    """What `--separate-git-dir` made for `top`: it is not bare, and yet names no checkout."""
    folder = git_folder_of(top)
    if not folder or folder.name == ".git" or folder.is_relative_to(top) or not is_git_folder(folder):
        return None
    is_bare = dict(_settings(folder / "config")).get("core.bare") != "false"
    return None if is_bare or _tree_of(folder) else folder


def tracked(paths: Iterable[Path]) -> dict[Path, list[Entry]]:
    """The index's entries at or below each path, in the nearest repository above it. Blocks."""
    found: dict[Path, list[Entry]] = {}
    for top, names in _by_checkout(paths).items():
        for name, entry in _index_entries(top, names):
            while name:
                if name in names:
                    found.setdefault(names[name], []).append(entry)
                name = name.rpartition("/")[0]
    return found


def ignored(paths: Iterable[Path]) -> Iterator[Path]:
    """The files at or below `paths` that their repository ignores and does not track. Blocks."""
    for top, names in _by_checkout(paths).items():
        for name in _list_files(top, names, "--others", "--ignored", "--exclude-standard").split("\0")[:-1]:
            if not names.keys().isdisjoint((name, *parents(name))):
                yield top / name


def committed(paths: Iterable[Path]) -> set[Path]:
    """The files among `paths` whose very content git has under their name, and so shows to anyone. Blocks."""
    found = set()
    for path, (entry, *_) in tracked(paths).items():
        if stat.S_ISREG(entry.mode) and os.path.isfile(path) and not path.is_symlink():
            data = read_file(path, MAX_SMALL_FILE_BYTES + 1)
            texts = data, data.replace(b"\r\n", b"\n")
            ids = (object_id("blob", [text], len(text), len(entry.blob)) for text in texts)
            if entry.blob in ids and len(data) == os.path.getsize(path):  # an unreadable file looks empty
                found.add(path)
    return found


def in_head(paths: Iterable[Path]) -> set[Path]:
    """As `committed`, without the files that are only staged, as a careless `git add -A` leaves them."""
    found = set()
    for top, names in _by_checkout(committed(paths)).items():
        with contextlib.suppress(GitError):  # There may be no commit yet.
            git = Git(git_folder_of(top) or top, top)
            staged = os.fsdecode(git.run("diff-index", "--cached", "--name-only", "-z", "HEAD", "--"))
            found |= {names[name] for name in names.keys() - staged.split("\0")}
    return found


def object_id(kind: str, pieces: Iterable[bytes], size: int, digits: int) -> str:
    """Git's id for a content, in a repository whose ids have that many digits."""
    digest = hashlib.new("sha1" if digits == 40 else "sha256", usedforsecurity=False)
    for piece in itertools.chain([f"{kind} {size}\0".encode()], pieces):
        digest.update(piece)
    return digest.hexdigest()


def _by_checkout(paths: Iterable[Path]) -> dict[Path, dict[str, Path]]:
    """The paths by the top of their nearest checkout, and then by their name in it."""
    top_of = functools.cache(
        lambda at: next((p for p in (at, *at.parents) if os.path.lexists(p / ".git")), None)
    )
    found: dict[Path, dict[str, Path]] = {}
    for path in paths:
        if top := top_of(path.parent):
            found.setdefault(top, {})[str(path.relative_to(top))] = path
    return found


def _index_entries(top: Path, names: Collection[str]) -> Iterator[tuple[str, Entry]]:
    for mode, blob, name, size in re.findall(_LISTED_ENTRY, _list_files(top, names, "--stage", "--debug")):
        yield name, Entry(int(mode, 8), int(size), blob)


def _list_files(top: Path, names: Collection[str], *options: str) -> str:
    """What `git ls-files` says of `names`, or of every file if there are too many names."""
    folder = git_folder_of(top)
    # Git would wait for good on a pipe in the place of one of these.
    if folder and all(
        os.path.isfile(folder / name) or not os.path.exists(folder / name)
        for name in ("index", "HEAD", "config", "commondir")
    ):
        with contextlib.suppress(GitError):
            pathspecs = names if len(names) <= _MOST_PATHSPECS else ()
            return os.fsdecode(Git(folder, top).run("ls-files", "-z", *options, "--", *pathspecs))
    return ""


def as_pattern(path: str) -> str:
    """A glob that matches just this path, for a list of ignores or the like."""
    return re.sub(r"[*?[\\ ]", r"\\\g<0>", path).replace("\n", "?")


def _survey(first: Checkout) -> Repository:
    own, common = first.own, first.common
    checkouts = [first]
    others = []
    for record in _folders(common / "worktrees"):
        if record != own:
            if (tree := _tree_of(record)) and first.tree and tree.is_relative_to(first.tree):
                checkouts.append(Checkout(tree, record, common))
            else:
                others.append((record, tree))
    for holder in dict.fromkeys([common, *(checkout.own for checkout in checkouts)]):
        checkouts += [Checkout(_tree_of(module), module, module) for module in _modules(holder / "modules")]
    return Repository(tuple(checkouts), tuple(others))


def config_files(checkout: Checkout) -> list[Path]:
    """Every config file that git reads for it, includes too. Some may not exist."""
    files = [checkout.common / "config"]
    if any(name == "extensions.worktreeconfig" for name, _ in _settings(files[0])):
        files.append(checkout.own / "config.worktree")
    for file in files:
        for name, value in _settings(file):
            if name in ("include.path", "includeif.path") and len(files) < _MAX_INCLUDES:
                files.append(file.parent / os.path.expanduser(value))
    return list(dict.fromkeys(files))


def hook_paths(checkout: Checkout) -> list[Path]:
    """Its folders of hooks, which may not exist, and the hooks in them that are links to somewhere else."""
    folders = [checkout.common / "hooks"]
    for file in config_files(checkout):
        for name, value in _settings(file):
            if name == "core.hookspath" and value and checkout.tree:
                folders.append(checkout.tree / os.path.expanduser(value))
    return folders + [Path(hook) for folder in folders for hook in _entries(folder) if hook.is_symlink()]


def _settings(file: Path) -> Iterator[tuple[str, str]]:
    """`section.key` in lower case, without any subsection, and the value."""
    with contextlib.suppress(GitError):  # git refuses such a file, and so runs nothing from it
        for key, value in parse_settings(read_file(file, MAX_SMALL_FILE_BYTES)):
            yield f"{key.partition('.')[0]}.{key.rpartition('.')[2]}", value


def _pointer(file: Path, prefix: str = "") -> Path | None:
    return (target := read_pointer(file, prefix)) and _real(target)


def _tree_of(own: Path) -> Path | None:
    if entry := _pointer(own / "gitdir"):
        return entry.parent
    return next(
        (_real(own / value) for name, value in _settings(own / "config") if name == "core.worktree"), None
    )


def _modules(folder: Path, depth: int = 0) -> Iterator[Path]:
    for child in _folders(folder) if depth < _MAX_MODULE_DEPTH else ():
        if os.path.isfile(child / "HEAD") or os.path.isfile(child / "config"):
            yield child
            child = child / "modules"
        yield from _modules(child, depth + 1)


def _folders(folder: Path) -> list[Path]:
    return sorted(Path(entry) for entry in _entries(folder) if entry.is_dir(follow_symlinks=False))


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(folder))
    except OSError:
        return []


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
