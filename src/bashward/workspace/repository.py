"""Finding the files through which a git repository makes git run programs.

Everything read here may have been written by a command, so no path in it is taken on trust.
"""

import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_MAX_FILE_BYTES = 1 << 20
_MAX_INCLUDES = 32
_MAX_MODULE_DEPTH = 12
_SETTING = re.compile(
    r"""^[ \t]*(?:\[(?P<section>[\w.-]+)(?:[ \t]+"(?:[^"\\\n]|\\.)*")?\])?[ \t]*"""
    r"""(?:(?P<key>[a-zA-Z][\w-]*)[ \t]*(?:=(?P<value>(?:"(?:[^"\\\n]|\\.)*"|[^"#;\n])*))?)?""",
    re.MULTILINE,
)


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
    other_worktrees: tuple[Path, ...]
    """The records of worktrees that commands cannot see, and that git would therefore prune."""

    @property
    def common(self) -> Path:
        return self.checkouts[0].common


def find_repository(workspace: Path) -> Repository | None:
    """The repository whose top is `workspace`. One that lies elsewhere counts only if it points back."""
    entry = workspace / ".git"
    own = _real(entry) if os.path.isdir(entry) else _pointer(entry, "gitdir:")
    if own is None or not os.path.isdir(own):
        return None
    linked = own.parent.name == "worktrees" and os.path.isfile(own / "commondir")
    common = own.parent.parent if linked else own
    if not common.is_relative_to(workspace) and _tree_of(own) != workspace:
        return None
    checkouts = [Checkout(workspace, own, common)]
    others = []
    for record in _folders(common / "worktrees"):
        if record != own:
            if (tree := _tree_of(record)) and tree.is_relative_to(workspace):
                checkouts.append(Checkout(tree, record, common))
            else:
                others.append(record)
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


def read_small_file(path: Path) -> str:
    """The start of a regular file, or nothing. A pipe in its place does not make this wait."""
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            return ""
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return os.fsdecode(file.read(_MAX_FILE_BYTES) or b"").replace("\0", "")
    except OSError:
        return ""


def _settings(file: Path) -> Iterator[tuple[str, str]]:
    """`section.key` in lower case, without any subsection, and the value."""
    section = ""
    for match in _SETTING.finditer(read_small_file(file).removeprefix("\ufeff")):
        section = match["section"] or section
        if match["key"]:
            yield (
                f"{section}.{match['key']}".lower(),
                re.sub(r'\\(.)|"', r"\1", (match["value"] or "").strip()),
            )


def _pointer(file: Path, prefix: str = "") -> Path | None:
    text = read_small_file(file).rstrip("\r\n")
    return (
        _real(file.parent / text.removeprefix(prefix).lstrip()) if text and text.startswith(prefix) else None
    )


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
