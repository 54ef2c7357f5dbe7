"""Changes in words, and as the audit log holds them. Pure."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from bashward.checkpoints.risky import host_may_run
from bashward.checkpoints.values import Change, ChangeKind
from bashward.files.entries import Delta, format_paths, visible

MAX_LOGGED = 1000
_UNDID = {ChangeKind.ADDED: "brought back", ChangeKind.MODIFIED: "restored", ChangeKind.DELETED: "removed"}


def summary(changes: Sequence[Change], most: int = 5, *, undone: bool = False) -> str:
    """Such as "added a, b; deleted c"."""
    groups = ((kind, [each.path for each in changes if each.kind is kind]) for kind in ChangeKind)
    return "; ".join(
        f"{_UNDID[kind] if undone else kind} {format_paths(paths, most)}" for kind, paths in groups if paths
    )


def told_of_undo(changes: Sequence[Change]) -> str:
    return f"the user took back changes to the workspace, which {summary(changes, 4, undone=True)}"


def told_of_risks(paths: Sequence[str]) -> str:
    return f"your machine or CI may later run these, outside the sandbox: {format_paths(paths)}"


def log_fields(delta: Delta, redact: Callable[[str], str]) -> dict[str, Any]:
    def fit(paths: list[str]) -> list[str]:
        texts = [os.fsencode(path).decode(errors="backslashreplace") for path in paths[:MAX_LOGGED]]
        return texts if redact(whole := "\n".join(texts)) == whole else [*map(redact, texts)]

    changes = visible(delta)
    paths = fit([change.path for change in changes])
    fields: dict[str, Any] = {
        "changes": [
            {"path": path, "kind": each.kind.value} for path, each in zip(paths, changes, strict=False)
        ]
    }
    if len(changes) > MAX_LOGGED:
        fields["more_changes"] = len(changes) - MAX_LOGGED
    if risky := host_may_run(delta):
        fields["host_may_run"] = fit(risky)
    return fields
