"""Telling, from what a command printed, which guard stopped it. Every back end shares these phrases."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from bashward.guards.caches import missed_caches
from bashward.guards.mounts.plan import ProtectedPath, inside, mentions, trace
from bashward.sandbox.protocol import Incident, Sandbox

# These are searched for before any pattern, to keep ordinary output cheap. Some lack their first letter,
# which programs print in either case.
_READ_ONLY = ("ead-only file system", "EROFS")
_BUSY = ("esource busy", "EBUSY")
_DENIED = ("ermission denied",)
_UNSEEN = (
    "o such file or directory",
    "does not appear to be a git repository",
    "Directory nonexistent",
    "Cannot access /",
)
_NO_REPOSITORY = ("not a git repository (or any",)
_NO_LFS = ("git-lfs: not found", "git-lfs: command not found")
OFFLINE = (
    "not resolve host", "ailure in name resolution", "ailure resolving", "etwork is unreachable", "EAI_AGAIN",
    "ENOTFOUND", "ENETUNREACH", "unable to resolve host", "n't resolve host",
    "UnknownHostException", "UnresolvedAddressException", "dial tcp: lookup", "not translate host name",
    "ame or service not known", "101] Connect call failed",
)  # fmt: skip
_NOT_FETCHED = (*OFFLINE, "Forbidden", "lookup disabled")
_UNPRIVILEGED = ("sudo: ", "are you root", "must be superuser", "superuser privilege", "not permitted")
_PRIVILEGE = re.compile(
    r"sudo: |are you root|superuser|\b(chmod|chown|install|mount|unshare|chroot)\b.*not permitted"
    r"|preserving permissions.*not permitted"
)
# `sed -i` renames a copy over the file, and names only the copy.
_SED_COPY = re.compile(r"sed: cannot rename (.*)/sed\w{6}: ")
_QUOTED = re.compile(r"['\"`\u2018]([^'\"`\u2019\n]+)['\"\u2019]")
_WORD = re.compile(r"[^\s:,'\"`\u2018\u2019]+")
# A comment, a line of a diff, or one that grep or `cat -n` has numbered. Not a compiler's file:line:column.
_LISTED = re.compile(r"\s*(#|//|[-+*|>]\s|\d+[:\t]|[^\s:]+:\d+:(?!\d+: \S)\S|[^\s:]+:\d+:\s\s)")
_WRITABLE = ("pinned", "mirrored")
_MOST_WORDS = 24
# Sharing a database's socket would give commands the user's own server.
_NEVER_SUGGESTED = tuple(map(Path, ("/proc", "/dev", "/run/postgresql", "/run/mysqld")))
_WHY = {
    "hide": "is hidden from commands (sandbox.hide)",
    "env": "is hidden from commands (sandbox.hide, sandbox.show)",
    "private": "is bashward's own, and out of commands' reach",
    "credential": "may hold credentials, and is hidden from commands",
    "git": "is read-only: the host's git takes hooks or settings from it (sandbox.protect_git)",
    "read": "is shared read-only (sandbox.read)",
}
NO_NETWORK = "the sandbox has no network beyond its own loopback (network.allow)"
NO_PRIVILEGES = "commands have no privileges: no root, mounts, user namespaces, or setuid and setgid bits"


@dataclass(frozen=True, slots=True, kw_only=True)
class Guards:
    """The guards of one sandbox. An empty notice means that the sandbox lacks that guard."""

    workspace: Path
    protected: Sequence[ProtectedPath] = ()
    read_only: str = ""
    """For a refused write that names no protected path."""
    offline: str = ""
    unprivileged: str = ""
    unshared: Callable[[Path], Path | None] | None = None
    """The outermost part of a resolved path that only the host has. Set if the workspace is the host's."""
    denies: bool = False
    """Unshared paths give "Permission denied" rather than "No such file", as on Landlock."""


class Explainer:
    """A Monitor that names the guard which a command met. `guards` is given the end of its output."""

    def __init__(self, sandbox: Sandbox, guards: Callable[[str], Guards]) -> None:
        self._sandbox = sandbox
        self._guards = guards

    async def before_call(self) -> None:
        """There is nothing to prepare."""

    async def after_call(self, failed: bool, tail: str) -> None:
        if tail and self._sandbox.alive:
            for incident in explain(
                tail, self._guards(tail), failed=failed, directory=self._sandbox.directory
            ):
                self._sandbox.spec.report(incident)
            if self._sandbox.traits.host_programs and (failed or complaints(tail, _NOT_FETCHED, failed)):
                for cache in missed_caches(tail, self._sandbox.spec):
                    notice = (
                        f"the host's {cache} may have what is missing, and is not shared (sandbox.caches)"
                    )
                    self._sandbox.spec.report(_wall("unshared", notice, cache))


def explain(tail: str, guards: Guards, *, failed: bool, directory: str = "") -> Iterator[Incident]:
    """`tail` is the end of the output, and `directory` is where its relative paths start.

    A call that succeeds may have met a guard too, behind a pipe or `|| true`.
    """

    def lines(*tables: Sequence[str]) -> str:
        return complaints(tail, [phrase for table in tables for phrase in table], failed)

    here = Path(directory) if directory else guards.workspace
    denied = _DENIED if guards.denies else ()
    unshared = _unshared(lines(_UNSEEN, denied), guards, here)
    if (refusals := lines(_READ_ONLY, _BUSY, _DENIED)) and not (unshared and guards.denies):
        yield from _refusal(refusals, guards, here, any(phrase in refusals for phrase in _READ_ONLY + denied))
    if unshared:
        yield _wall(
            "unshared", f"the host's {unshared} is not shared with the sandbox (sandbox.read)", unshared
        )
    if lines(_NO_REPOSITORY) and (top := _repository_above(guards)) and inside(here, [guards.workspace]):
        notice = f"the workspace lies inside the repository {top}, which is not shared with the sandbox"
        yield _wall("unshared", f"{notice} (sandbox.parent_repository)", top)
    if lines(_NO_LFS):
        yield _wall("git", "the user's git settings need git-lfs, which the sandbox does not have")
    if guards.offline and lines(OFFLINE):
        yield _wall("network", guards.offline)
    if guards.unprivileged and _PRIVILEGE.search(lines(_UNPRIVILEGED)):
        yield _wall("privileges", guards.unprivileged)


def _wall(name: str, notice: str, path: Path | None = None) -> Incident:
    return Incident("wall", notice, {"wall": name, "path": str(path)} if path else {"wall": name})


def complaints(tail: str, phrases: Sequence[str], failed: bool) -> str:
    """The lines of `tail` that have one of `phrases`, and seem to be errors."""
    if not (phrases := [phrase for phrase in phrases if phrase in tail]):
        return ""
    return "\n".join(
        line[-1000:]
        for line in tail.splitlines()
        if any(phrase in line and (failed or _is_a_complaint(line, phrase)) for phrase in phrases)
    )


def _is_a_complaint(line: str, phrase: str) -> bool:
    """Source and documents that a command prints have these words too, but seldom after a colon."""
    before = line[: line.index(phrase)]
    worded_so = ": " in before + phrase or "Errno" in before or before.startswith("npm ")
    return worded_so and before.count('"') % 2 == 0 and not _LISTED.match(line)


def _paths_in(lines: str, *folders: Path) -> list[Path]:
    """What the words of `lines` lead to on the host, if each is taken for a path."""
    words = [
        word
        for line in reversed(lines.splitlines())
        for word in (*_QUOTED.findall(line), *_WORD.findall(line))
        if "\0" not in word
    ]
    words.sort(key=lambda word: "/" not in word)
    kept = list(dict.fromkeys(words))[:_MOST_WORDS]
    return [trace(folder / word)[1] for word in kept for folder in dict.fromkeys(folders)]


def _refusal(lines: str, guards: Guards, here: Path, read_only: bool) -> Iterator[Incident]:
    paths, workspace = guards.protected, guards.workspace
    named = [each for each in paths if mentions(lines, each.path, workspace)]
    if not named and paths:
        spelled = {str(path) for path in _paths_in(lines, here)}
        named = [each for each in paths if str(each.path) in spelled]
    if not named and (copy := _SED_COPY.search(lines)):
        beside = [each for each in paths if each.path.parent == here / copy[1] and each.shape == "file"]
        named = beside if len(beside) == 1 else []
    for config in [each.path / "config" for each in named if each.kind == "mirrored"]:
        if _DENIED[0] in lines and mentions(lines, config, workspace):
            yield _wall("git", f"{config} takes changes through `git config` (sandbox.protect_git)", config)
    if not any(phrase in lines for phrase in _BUSY):
        named = [each for each in named if each.kind not in _WRITABLE]
    if not named and read_only:
        named = [each for each in paths if each.path == workspace]
    if named:
        found = max(named, key=lambda each: len(each.path.parts))
        why = _WHY[found.reason]
        if found.kind in _WRITABLE:
            key = why[why.rindex(" (") :] if why.endswith(")") else ""
            why = f"cannot be moved or removed: it holds a protected file{key}"
        yield _wall(found.reason, f"{found.path} {why}", found.path)
    elif read_only and guards.read_only:
        yield _wall("read-only", guards.read_only)


def _unshared(lines: str, guards: Guards, here: Path) -> Path | None:
    if not lines or guards.unshared is None:
        return None
    # A bare word means nothing in a folder that only the sandbox has.
    folder = here if inside(here, [guards.workspace]) else guards.workspace
    return next(filter(None, map(guards.unshared, _paths_in(lines, folder, guards.workspace))), None)


def _repository_above(guards: Guards) -> Path | None:
    workspace = guards.workspace
    top = next((path for path in (workspace, *workspace.parents) if os.path.lexists(path / ".git")), None)
    return top if top and guards.unshared and guards.unshared(top / ".git") else None


def find_unshared(path: Path, shared: Sequence[Path], private: Sequence[tuple[Path, Path]]) -> Path | None:
    """For `Guards.unshared`. `private` pairs a host folder with where commands see it, such as /tmp.

    Only the outermost unshared folder is named, so that a notice reveals little about the host.
    """
    if inside(path, [*shared, *_NEVER_SUGGESTED]):
        return None
    targets = [*shared, *(target for _, target in private)]
    for step in (*reversed(path.parents), path):
        if not any(inside(target, [step]) for target in targets):
            copies = [
                source / step.relative_to(target) for source, target in private if inside(step, [target])
            ]
            return step if os.path.lexists(step) and not any(map(os.path.lexists, copies)) else None
    return None
