"""Copying a file or folder out of a sandbox, without harm to what the user has there."""

import asyncio
import contextlib
import os
import posixpath
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from bashward.copies.destination import OPEN, Destination
from bashward.errors import SandboxError
from bashward.files.copying import Copier, Version, off_loop
from bashward.files.databases import database_of, files_of, is_scratch
from bashward.files.entries import Stamp, is_unchanged, parents
from bashward.files.host_tree import open_folder
from bashward.files.ledger import Ledger
from bashward.files.sandbox_tree import SandboxTree
from bashward.files.tree import NEWER, Action, Pulse
from bashward.guards.copy_rules import Rules, against_copying
from bashward.guards.upload import explained, path_inside, resolve_on_host
from bashward.sandbox import Sandbox

_OUTSIDE = "it is a link that leads outside the target"


async def download(sandbox: Sandbox, source: str, target: Path, *, force: bool = False) -> dict[str, str]:
    """Copy a file or folder from `source`, which is absolute or relative to the workspace, to the host.

    It writes nothing outside `target`, and makes no link that leads out of it. It leaves alone hidden files,
    our own, what `protect_git` covers, and unless `force` the user's newer edits. Raises SandboxError.
    """
    loop = asyncio.get_running_loop()

    def fetch(pulse: Pulse) -> dict[str, str]:
        with contextlib.closing(SandboxTree(sandbox, loop, strict=True, pulse=pulse)) as tree:
            return _Download(sandbox, tree, pulse, inside, target).run(force)

    with explained(f"cannot download {source!r} to {str(target)!r}"):
        inside = path_inside(sandbox, source)
        return await off_loop(fetch)


class _Download:
    """A "path" is relative to the source folder, and a "name" to the host's. Every method blocks.

    The two differ only when a single file is downloaded under another name.
    """

    def __init__(self, sandbox: Sandbox, tree: SandboxTree, pulse: Pulse, source: str, target: Path) -> None:
        self._sandbox, self._pulse, self._ledger = sandbox, pulse, Ledger.of(sandbox)
        self._source, self._stamp = tree.focus(source)
        self._target = resolve_on_host(target, sandbox.spec.workspace)
        self._is_folder = stat.S_ISDIR(self._stamp[0])
        self._root = self._target if self._is_folder else self._target.parent
        self._rules = Rules(sandbox.spec)
        self._copier = Copier(tree, pulse, self._relink)
        self._stale_journals: dict[str, list[str]] = {}
        """For each database that is replaced: the journals that only the host has."""

    def run(self, force: bool) -> dict[str, str]:
        copier = self._copier
        self._list()
        os.close(open_folder(self._root, create=True))
        host = Destination(self._root, self._pulse, strict=True)
        with contextlib.closing(host):
            wanted, same = self._choose(host, force)
            try:
                failed = host.write(self._actions(wanted))
            finally:
                failed_links = self._remove_stray_links(host, wanted)
                for path, journals in self._stale_journals.items():
                    name = self._name_of(path)
                    if not is_unchanged(host.tree.stat(name), host.stamps.get(name)):  # it was replaced
                        host.write(Action("remove", journal) for journal in journals)
        left_out = copier.left_out | {self._path_of(name): why for name, why in failed.items()} | failed_links
        for path, version in (same | copier.copied).items():
            if path not in left_out:
                self._ledger.note(*self._places(path), self._sandbox.workspace, version)
        if left_out and (not self._is_folder or "" in left_out):
            raise SandboxError(left_out.get("") or next(iter(left_out.values())))
        return left_out

    def _list(self) -> None:
        target, rules = self._target, self._rules
        for parent in target.parents:
            rules.notice_folder(parent, [target.relative_to(parent).parts[0]])
        if reason := against_copying("", self._stamp) or rules.against_writing(
            target, folder=self._is_folder
        ):
            raise SandboxError(reason)
        if self._is_folder:
            self._copier.walk(self._refuse, lambda folder, names: rules.notice_folder(target / folder, names))
        elif target.is_dir():
            raise SandboxError("the target is a folder; name the file to write")
        else:
            self._copier.stamps[posixpath.basename(self._source)] = self._stamp
        self._copier.limit_to(self._sandbox.spec.config.limits.disk)

    def _refuse(self, path: str, stamp: Stamp) -> str | None:
        place, is_folder = self._target / path, stat.S_ISDIR(stamp[0])
        if reason := against_copying(path, stamp) or self._rules.against_writing(place, folder=is_folder):
            return reason
        if is_folder and (place.is_symlink() or (place.exists() and not place.is_dir())):
            return "a file or a link on the host has its name"
        return None

    def _choose(self, host: Destination, force: bool) -> tuple[list[str], dict[str, Version]]:
        """The paths to fetch, and the versions of those that are the same on both sides."""
        copier, workspace, base = self._copier, self._sandbox.workspace, self._ledger.base
        found = host.look([self._name_of(path) for path in copier.stamps])
        ours = {self._path_of(name): version for name, version in found.items()}
        names = {path: self._ledger.counterpart(*self._places(path), workspace) for path in copier.stamps}
        theirs = copier.versions([path for path in copier.stamps if path in ours or names[path] in base])
        wanted, same = set(), {}
        for path, stamp in copier.stamps.items():
            own, other, name = ours.get(path), theirs.get(path), names[path]
            if own and stat.S_ISDIR(own.mode) and stat.S_ISDIR(stamp[0]):
                continue
            if own and own == other:
                same[path] = own
                continue
            if own is None:  # Only a file that is asked for by name comes back after the user removed it.
                is_newer = self._is_folder and bool(name and other) and base.get(name or "") == other
            elif name:
                is_newer = own != base.get(name)
            else:
                is_newer = self._is_newer(host, self._name_of(path), own, stamp)
            if is_newer and not force:
                copier.left_out[path] = NEWER
            else:
                wanted.add(path)
        for folder in {folder for path in wanted for folder in parents(path)} - ours.keys():
            copier.left_out.pop(folder, None)
            wanted.add(folder)
        self._keep_repositories_whole(wanted)
        self._keep_databases_whole(host, wanted, force)
        return [path for path in copier.stamps if path in wanted], same

    def _is_newer(self, host: Destination, name: str, own: Version, theirs: Stamp) -> bool:
        if last := self._last_seen(name):
            return own != last
        # An empty file is nobody's work, and is often made just to receive a download.
        _, size, mtime = host.stamps[name][:3]
        came_after_its_database = self._last_seen(database_of(name)) is not None
        return size > 0 and (mtime > theirs[2] or came_after_its_database) and not stat.S_ISDIR(own.mode)

    def _last_seen(self, name: str) -> Version | None:
        return self._ledger.last_seen(str(self._root / name))

    def _keep_databases_whole(self, host: Destination, wanted: set[str], force: bool) -> None:
        """A database with another's journal is corrupt, or silently goes back to an older state."""
        stamps, left_out = self._copier.stamps, self._copier.left_out
        for name, is_open in host.databases_of(map(self._name_of, wanted)).items():
            if (path := self._path_of(name)) not in stamps:
                continue
            paths = files_of(path)
            stale = host.look(
                [each for each, own in zip(files_of(name), paths, strict=True) if own not in stamps]
            )
            is_newer = any(left_out.get(each) == NEWER for each in paths) or any(
                self._is_newer(host, each, own, stamps[path])
                for each, own in stale.items()
                if not (force or is_scratch(each))
            )
            if is_open or is_newer:
                left_out |= dict.fromkeys(wanted.intersection(paths), OPEN if is_open else NEWER)
                wanted.difference_update(paths)
            else:
                self._stale_journals[path] = [*stale]

    def _keep_repositories_whole(self, wanted: set[str]) -> None:
        """A branch that moved without its index would make the user's next commit revert it."""
        spared = (f"/{path}" for path, why in self._copier.left_out.items() if why == NEWER)
        tops = {
            path.partition("/.git/")[0] for path in spared if "/.git/" in path and "/objects/" not in path
        }
        for path in [*wanted] if tops else ():
            top, is_inside, record = f"/{path}".partition("/.git/")
            if is_inside and top in tops and "/objects/" not in f"/{record}/":
                wanted.remove(path)
                self._copier.left_out[path] = NEWER

    def _actions(self, wanted: list[str]) -> Iterator[Action]:
        for action in self._copier.actions(wanted):
            if action.kind == "link" and (reason := self._against_link(action.path, action.other)):
                self._copier.left_out[action.path] = reason
            else:
                yield replace(action, path=self._name_of(action.path))

    def _remove_stray_links(self, host: Destination, wanted: list[str]) -> dict[str, str]:
        """A link that dangled when it was made may lead anywhere once the later ones are there."""
        copier = self._copier
        links = (path for path in wanted if path in copier.copied and stat.S_ISLNK(copier.stamps[path][0]))
        made = host.tree.targets(path for path in links if path not in copier.left_out)
        strays = {path: why for path, text in made.items() if (why := self._against_link(path, text))}
        host.tree.apply(Action("remove", path) for path in strays)
        return strays

    def _against_link(self, path: str, text: str) -> str | None:
        steps = [step for step in text.split("/") if step not in ("", ".")]
        climbs = steps.count("..")
        # Climbing is safe only at the start, through real folders: after a link, ".." may be anywhere.
        if text.startswith("/") or ".." in steps[climbs:] or climbs > path.count("/"):
            return _OUTSIDE
        place = self._root / path
        end = Path(os.path.realpath(place.parent / text))
        return self._rules.against_linking(place, end) if end.is_relative_to(self._root) else _OUTSIDE

    def _relink(self, path: str, text: str) -> str:
        """`ln -s "$PWD/a" b` means the same file in the copy."""
        if f"{text}/".startswith(f"{self._source}/"):
            return posixpath.relpath(text, posixpath.dirname(f"{self._source}/{path}"))
        return text

    def _name_of(self, path: str) -> str:
        return path if self._is_folder else self._target.name

    def _path_of(self, name: str) -> str:
        return name if self._is_folder else posixpath.basename(self._source)

    def _places(self, path: str) -> tuple[str, str]:
        """The file's absolute paths on the host and in the sandbox."""
        suffix = f"/{path}" if self._is_folder else ""
        return f"{self._target}{suffix}", self._source + suffix
