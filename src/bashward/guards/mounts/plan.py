"""Which host paths a sandbox shares, and which parts of them it hides or makes read-only.

This reads the file system and changes nothing. Any back end can turn the result into mounts.
"""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from bashward.config import config_directory, state_directory
from bashward.errors import ConfigError
from bashward.files.hidden import HiddenPaths, is_locked_away
from bashward.files.repository import Repository, committed
from bashward.files.search import FileSearch
from bashward.guards.mounts.jj import jj_folders
from bashward.sandbox.protocol import SandboxSpec

Kind = Literal["pinned", "mirrored", "read-only", "hidden"]
Reason = Literal["hide", "env", "private", "credential", "git", "read"]
_STRENGTH: tuple[Kind, ...] = ("pinned", "mirrored", "read-only", "hidden")
_MAX_LINKS = 40
# Programs keep their own files in these, whatever else they lead to.
_WRITTEN_IN_HOME = frozenset({".cache", ".config", ".local", ".local/share", ".local/state", "go"})


class Request(NamedTuple):
    """A path to protect, with the way to it."""

    path: Path
    kind: Kind
    stand_in: Literal["file", "folder"] | None = None
    """What to make there if it does not exist."""


@dataclass(frozen=True, slots=True)
class ProtectedPath:
    """A mount over one path. What is "pinned" is mounted on itself, so that it cannot be moved."""

    path: Path
    """It exists, and only its last part can be a link."""
    kind: Kind
    shape: Literal["file", "folder", "link"]
    reason: Reason
    source: Path | None = None
    """The host's folder that commands find here, if it is not the one at `path`."""


@dataclass(frozen=True, slots=True)
class Shares:
    """Resolved host paths that commands see in the same place."""

    writable: tuple[Path, ...]
    """The workspace comes first."""
    readable: tuple[Path, ...]
    links: tuple[Path, ...] = ()
    """Links on the way from a path as the user spelled it to the path that is shared."""


@dataclass(slots=True)
class Plan:
    protected: list[ProtectedPath] = field(default_factory=list)
    """Parents come before what is in them."""
    missing: dict[Path, Literal["file", "folder"]] = field(default_factory=dict)
    """What commands must not create. Make each, empty, and plan again: only what exists can be mounted on."""
    watched: set[Path] = field(default_factory=set)
    """The plan holds for as long as none of these appears, changes or goes."""


def check_workspace(spec: SandboxSpec) -> None:
    """Raise ConfigError for a workspace that would put all of the user's files in reach."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    if home.is_relative_to(spec.workspace) and not spec.config.sandbox.allow_broad_workspace:
        what = "is" if home == spec.workspace else "holds"
        raise ConfigError(
            f"the workspace {spec.workspace} {what} your home directory, so commands could read and change "
            "all of it: choose a project's folder, or set sandbox.allow_broad_workspace = true"
        )


def find_shares(spec: SandboxSpec, repository: Repository | None) -> Shares:
    """The workspace, its repository, `sandbox.write` and `sandbox.read`. Raises ConfigError."""
    settings = spec.config.sandbox
    named = [("write", text) for text in settings.write] + [("read", text) for text in settings.read]
    routes = [(key, text, *trace(spec.workspace / os.path.expanduser(text))) for key, text in named]
    writable = [spec.workspace, *(end for key, _, _, end in routes if key == "write")]
    readable = [end for key, _, _, end in routes if key == "read" and end not in writable[1:]]
    if repository and not inside(repository.common, writable):
        only_read = spec.workspace in readable or repository.common in readable
        (readable if only_read else writable).append(repository.common)
    if repository and (top := repository.checkouts[0].tree) and os.path.isfile(top / ".git"):
        readable += [] if inside(top, [*writable, *readable]) else [top / ".git"]
    for folder in (each for each in jj_folders(spec.workspace) if not inside(each, writable)):
        (readable if spec.workspace in readable or inside(folder, readable) else writable).append(folder)
    private = [trace(path)[1] for path in spec.private]
    if spec.workspace in private:
        raise ConfigError(f"the workspace {spec.workspace} is a folder of bashward's own: choose another")
    links = []
    for key, text, steps, end in routes:
        if not text or not os.path.exists(end):
            raise ConfigError(f"sandbox.{key}: {text!r} does not exist")
        if inside(end, private):
            raise ConfigError(
                f"sandbox.{key}: {text!r} is one of bashward's own files, which commands never see"
            )
        for link in filter(os.path.islink, steps):
            if not inside(link.parent, writable):
                links.append(link)
            elif not end.is_relative_to(spec.workspace):
                raise ConfigError(
                    f"sandbox.{key}: {text!r} leads through the link {link}, which commands can point "
                    f"anywhere: name {str(end)!r} instead, if that is what you mean"
                )
    return Shares(tuple(dict.fromkeys(writable)), tuple(dict.fromkeys(readable)), tuple(links))


def plan_protection(
    spec: SandboxSpec,
    shares: Shares,
    hidden: Mapping[Path, Reason],
    credentials: Iterable[Path],
    for_git: Iterable[Request],
) -> Plan:
    """The protected paths for our own files, and for all that the other arguments name."""
    planner = _Planner(shares)
    folders = config_directory(), state_directory()
    for path in spec.private:
        planner.add(path, "hidden", "private", "folder" if path in folders or not path.suffix else "file")
    for path, reason in hidden.items():
        planner.add(path, "hidden", reason)
    for path in credentials:
        planner.add(path, "hidden", "credential")
    for path in shares.readable:
        if path == spec.workspace:
            planner.put(path, "read-only", "read")
        elif inside(path.parent, shares.writable):
            planner.add(path, "read-only", "read")
    for path, kind, stand_in in for_git:
        planner.add(path, kind, "git", stand_in)
    return planner.finish()


def leading_folder(workspace: Path, private: Path) -> Path | None:
    """The outermost folder in the private /tmp or home that is there only to lead to the workspace.

    Files written beside the workspace would seem to be the user's, and vanish with the sandbox.
    """
    steps = [step for step in reversed(workspace.parents) if private in step.parents]
    return next((step for step in steps if str(step.relative_to(private)) not in _WRITTEN_IN_HOME), None)


def find_hidden(spec: SandboxSpec, shown: set[Path] | None = None) -> list[Path]:
    """What a sandbox would hide if it started now. `shown` gains what is left out since git shows it."""
    paths = HiddenPaths(spec)
    search = FileSearch(spec.workspace, paths.is_built_in, follow=False)
    search.update()
    named = name_hidden(spec.workspace, paths, search, set())
    shown = set() if shown is None else shown
    shown |= shown_by_git(named)
    return sorted(named.keys() - shown)


def name_hidden(
    workspace: Path, paths: HiddenPaths, search: FileSearch, watched: set[Path]
) -> dict[Path, Reason]:
    """All that the built-in list and `sandbox.hide` name. A locked folder may hold anything."""
    named: dict[Path, Reason] = {workspace / path: "env" for path in (*search.files, *search.locked)}
    return named | dict.fromkeys(paths.find_listed(watched), "hide")


def shown_by_git(named: Mapping[Path, Reason]) -> set[Path]:
    """A committed file is no secret. What the user listed in `sandbox.hide` is hidden all the same."""
    return committed([path for path, reason in named.items() if reason == "env"])


def trace(path: Path) -> tuple[list[Path], Path]:
    """Every folder and link passed on the way to an absolute path, and where that way ends."""
    steps: list[Path] = []
    here, ahead, links = "/", str(path).split("/")[::-1], 0
    while ahead:
        if (part := ahead.pop()) in ("", ".", ".."):
            here = os.path.dirname(here) if part == ".." else here
            continue
        step = os.path.join(here, part)
        steps.append(Path(step))
        try:
            target = os.readlink(step) if links < _MAX_LINKS else None
        except OSError:
            target = None
        if target is None:
            here = step
        else:
            links += 1
            here = "/" if target.startswith("/") else here
            ahead += target.split("/")[::-1]
    end = Path(here)
    return [step for step in steps if step != end], end


def inside(path: Path, folders: Iterable[Path]) -> bool:
    """Whether `path` is one of `folders`, or lies in one."""
    name = str(path) + "/"
    for folder in map(str, folders):
        if name.startswith(folder) and (folder == "/" or name[len(folder)] == "/"):
            return True
    return False


def mentions(lines: str, path: Path, workspace: Path) -> bool:
    """Whether `lines` name `path`, as a command run in the workspace would."""
    name = str(path.relative_to(workspace) if inside(path, [workspace]) else path)
    return name in lines and re.search(rf"(?<![\w.-]){re.escape(name)}(?![\w.~-])", lines) is not None


class _Planner:
    def __init__(self, shares: Shares) -> None:
        self.plan = Plan()
        self._shares = shares
        self._visible = (*shares.writable, *shares.readable)
        self._protection: dict[Path, ProtectedPath] = {}
        self._pinned_ways: set[Path] = set()
        """Resolved folders in view, the way to which has been pinned. A glob has many files in one."""

    def add(
        self, path: Path, kind: Kind, reason: Reason, stand_in: Literal["file", "folder"] | None = None
    ) -> None:
        if (
            kind == "hidden"
            and path.parent in self._pinned_ways
            and os.path.isfile(path)
            and not path.is_symlink()
        ):
            self.plan.watched.add(path)
            self.put(path, kind, reason)
            return
        steps, end = trace(path)
        movable = [step for step in steps if self._is_writable(step.parent)]
        wanted = inside(end, self._visible) if kind == "hidden" else self._is_writable(end)
        if not wanted and not movable:
            return
        if kind != "pinned":  # a pinned folder changes all the time, and what matters in it is watched
            self.plan.watched.update([path, end])
        if is_locked_away(end):
            # A command may have locked a folder to keep us from seeing in, and could unlock it again.
            *_, locked = filter(os.path.lexists, steps)
            if locked == self._shares.writable[0]:
                raise ConfigError(f"the workspace {locked} cannot be entered: check its permissions")
            if self._is_writable(locked):
                self.plan.watched.add(locked)
                self.put(locked, "hidden", reason)
        elif not os.path.exists(end):
            if not (stand_in and self._is_writable(end)):
                return
            self.plan.missing[end] = stand_in
        elif wanted and end != self._shares.writable[0]:
            self.put(end, kind, reason)
        for step in filter(os.path.lexists, movable):
            self.put(step, "pinned", reason)
        if end == path and inside(path.parent, self._visible):
            self._pinned_ways.add(path.parent)

    def finish(self) -> Plan:
        outers = functools.cache(
            lambda at: [self._protection[p] for p in (at, *at.parents) if p in self._protection]
        )
        for path in sorted(self._protection, key=lambda path: path.parts):
            protected, above = self._protection[path], outers(path.parent)
            if any(outer.kind == "hidden" for outer in above):
                continue
            # A writable share inside a read-only folder needs protected paths of its own again.
            share = max((root for root in self._shares.writable if inside(path, [root])), default=path)
            if protected.kind == "hidden" or not any(
                outer.kind == "read-only" and inside(outer.path, [share]) for outer in above
            ):
                self.plan.protected.append(protected)
        return self.plan

    def put(self, path: Path, kind: Kind, reason: Reason) -> None:
        known = self._protection.get(path)
        if known and _STRENGTH.index(known.kind) >= _STRENGTH.index(kind):
            return
        if os.path.islink(path):
            self._protection[path] = ProtectedPath(path, "pinned", "link", reason)
        else:
            self._protection[path] = ProtectedPath(
                path, kind, "folder" if os.path.isdir(path) else "file", reason
            )

    def _is_writable(self, path: Path) -> bool:
        return inside(path, self._shares.writable)
