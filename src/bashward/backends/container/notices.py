"""Telling, from what a failed command printed, which guard stopped it."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from bashward.sandbox.protocol import Incident
from bashward.workspace.plan import ProtectedPath, mentions

_READ_ONLY = "Read-only file system"
_REFUSALS = (_READ_ONLY, "esource busy", "Permission denied")
_OFFLINE = ("Network is unreachable", "not resolve host", "ailure in name resolution", "ailure resolving")
_WHY = {
    "hide": "is hidden from commands (sandbox.hide)",
    "private": "is bashward's own, and out of commands' reach",
    "git": "is protected, as the repository's hooks and config are (sandbox.protect_git)",
    "read": "is shared read-only (sandbox.read)",
}


def explain_failure(tail: str, workspace: Path, paths: Sequence[ProtectedPath]) -> Iterator[Incident]:
    refusals = "\n".join(line for line in tail.splitlines() if any(words in line for words in _REFUSALS))
    named = [protected for protected in paths if refusals and mentions(refusals, protected.path, workspace)]
    if not named and _READ_ONLY in refusals:
        named = [protected for protected in paths if protected.path == workspace]
    if named:
        protected = max(named, key=lambda protected: len(protected.path.parts))
        if protected.kind != "pinned":
            yield Incident("wall", f"{protected.path} {_WHY[protected.reason]}", {"wall": protected.reason})
        elif "esource busy" in refusals:
            notice = f"{protected.path} cannot be moved or removed: it holds a protected file"
            yield Incident("wall", notice, {"wall": protected.reason})
    elif _READ_ONLY in refusals:
        notice = "the image's files are read-only; the workspace, /tmp and $HOME are writable"
        yield Incident("wall", notice, {"wall": "read-only"})
    if any(words in tail for words in _OFFLINE):
        yield Incident("wall", "the sandbox has no network beyond its own loopback", {"wall": "network"})
