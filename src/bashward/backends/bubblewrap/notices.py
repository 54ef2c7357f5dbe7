"""Telling, from what a failed command printed, which guard stopped it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from bashward.backends.bubblewrap.view import View
from bashward.sandbox.protocol import Incident
from bashward.workspace.plan import ProtectedPath, inside, mentions

# Plain searches come first: most failures have nothing to do with us, and must stay cheap.
_UNWRITABLE = ("ead-only file system", "esource busy", "EBUSY", "ermission denied")
_UNSEEN = ("o such file or directory", "does not appear to be a git repository")
_NO_REPOSITORY = "not a git repository (or any"
# `sed -i` renames a copy over the file, and names only the copy.
_SED_COPY = re.compile(r"sed: cannot rename (.*)/sed\w{6}: ")
_OFFLINE = (
    "not resolve host", "ailure in name resolution", "ailure resolving", "etwork is unreachable", "EAI_AGAIN",
    "ENOTFOUND", "ENETUNREACH", "unable to resolve host", "n't resolve host",
    "UnknownHostException", "dial tcp: lookup",
)  # fmt: skip
_UNPRIVILEGED = ("sudo: ", "are you root", "must be superuser", "superuser privilege", "not permitted")
_PRIVILEGE = re.compile(
    r"sudo: |are you root|superuser|\b(chmod|chown|install|mount|unshare|chroot)\b.*not permitted"
    r"|preserving permissions.*not permitted"
)
_ABSOLUTE_PATH = re.compile(r"(?<![\w.~/-])/[^\s:'\"`\u2018\u2019]+")
_WHY = {
    "hide": "is hidden from commands (sandbox.hide)",
    "private": "is bashward's own, and out of commands' reach",
    "credential": "may hold credentials, and is hidden from commands",
    "git": "is read-only: the repository's hooks and config are protected (sandbox.protect_git)",
    "read": "is shared read-only (sandbox.read)",
}


def explain_failure(
    tail: str, view: View, paths: Sequence[ProtectedPath], *, offline: bool
) -> Iterator[Incident]:
    workspace = view.shares.writable[0]
    if lines := _lines_with(tail, _UNWRITABLE):
        named = [protected for protected in paths if mentions(lines, protected.path, workspace)]
        if not named and (copy := _SED_COPY.search(lines)):
            beside = [protected for protected in paths if protected.path.parent == workspace / copy[1]]
            named = [protected for protected in beside if protected.shape == "file"]
            named = named if len(named) == 1 else []
        if not named and _UNWRITABLE[0] in lines:
            named = [protected for protected in paths if protected.path == workspace]
        if named:
            protected = max(named, key=lambda protected: len(protected.path.parts))
            why = (
                "cannot be moved or removed: it holds a protected file"
                if protected.kind == "pinned"
                else _WHY[protected.reason]
            )
            yield Incident(
                "wall", f"{protected.path} {why}", {"wall": protected.reason, "path": str(protected.path)}
            )
        elif _UNWRITABLE[0] in lines:
            places = ", ".join(map(str, dict.fromkeys([*view.shares.writable, Path("/tmp"), view.home])))
            yield Incident("wall", f"the sandbox is read-only outside {places}", {"wall": "read-only"})
    for text in _ABSOLUTE_PATH.findall(_lines_with(tail, _UNSEEN))[-8:]:
        if unshared := _unshared(Path(os.path.normpath(text)), view):
            notice = f"the host's {unshared} is not shared with the sandbox (sandbox.read)"
            yield Incident("wall", notice, {"wall": "unshared", "path": str(unshared)})
            break
    if _NO_REPOSITORY in tail and (top := _repository_above(view)):
        notice = f"the workspace lies inside the repository {top}, which is not shared with the sandbox"
        yield Incident("wall", notice, {"wall": "unshared", "path": str(top)})
    if offline and _lines_with(tail, _OFFLINE):
        yield Incident(
            "wall", "the sandbox has no network beyond its own loopback (network.allow)", {"wall": "network"}
        )
    if _PRIVILEGE.search(_lines_with(tail, _UNPRIVILEGED)):
        notice = "commands have no privileges: no root, mounts, user namespaces, or setuid and setgid bits"
        yield Incident("wall", notice, {"wall": "privileges"})


def _lines_with(tail: str, phrases: Sequence[str]) -> str:
    if not (found := [phrase for phrase in phrases if phrase in tail]):
        return ""
    return "\n".join(line[-1000:] for line in tail.splitlines() if any(phrase in line for phrase in found))


def _repository_above(view: View) -> Path | None:
    workspace = view.shares.writable[0]
    top = next((path for path in (workspace, *workspace.parents) if os.path.lexists(path / ".git")), None)
    return None if top is None or inside(top, [*view.shares.writable, *view.shares.readable]) else top


def _unshared(path: Path, view: View) -> Path | None:
    """The outermost part of `path` that only the host has. Looking no deeper tells little about the host."""
    shown = [*view.shares.writable, *view.shares.readable, *view.links, Path("/proc"), Path("/dev")]
    if inside(path, shown):
        return None
    targets = [*shown, *(bind.target for bind in view.binds)]
    for step in (*reversed(path.parents), path):
        if not any(inside(target, [step]) for target in targets):
            private = [bind for bind in view.binds if bind.origin == "ours" and inside(step, [bind.target])]
            if any(os.path.lexists(bind.source / step.relative_to(bind.target)) for bind in private):
                return None
            return step if os.path.lexists(step) else None
    return None
