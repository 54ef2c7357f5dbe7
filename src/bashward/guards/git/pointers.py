"""Sharing what the user's repository points at: borrowed objects, and a separate git folder.

Nothing in such a target points back, and a command can write a pointer. So each place gets a note before
commands can first write it, which lists the targets that it had then. Every function blocks.
"""

import contextlib
import json
import os
import secrets
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from bashward.config.places import state_directory, workspace_label
from bashward.files.repository import Repository, find_repository, is_git_folder, separate_git_folder
from bashward.guards.git.finding import alternates_of
from bashward.guards.git.layout import ALTERNATES
from bashward.guards.mounts.plan import Shares, find_shares, inside
from bashward.host.reading import read_small_file
from bashward.sandbox.protocol import SandboxSpec

_PLACES, _DOUBTED = "places", "doubted"
_VERSION = 1


def shares_with_targets(spec: SandboxSpec, repository: Repository | None) -> Shares:
    """As `find_shares`, for a sandbox that is about to start. Raises ConfigError."""
    separate = [] if repository else users_git_folder(spec.workspace)
    repository = repository or find_repository(spec.workspace, separate)
    shares, stores = find_shares(spec, repository), users_stores(repository)
    # Without its notes, a place would pass for one that no command has written.
    if not note_places(shares.writable, [*separate, *stores]):
        return find_shares(spec, None) if separate else shares
    reached = [*shares.writable, *shares.readable, *spec.private]
    return replace(
        shares, readable=(*shares.readable, *(each for each in stores if not inside(each, reached)))
    )


def users_git_folder(top: Path) -> list[Path]:
    """The separate git folder that the user gave a checkout, if there is one."""
    folder = separate_git_folder(top)
    return [folder] if folder and _is_users(top / ".git", folder) else []


def users_stores(repository: Repository | None) -> list[Path]:
    """The folders of objects that the user had a repository borrow, and those that these borrow."""
    borrowers = [checkout.common for checkout in repository.checkouts] if repository else []
    stores: list[Path] = []
    for borrower in borrowers:
        for store in alternates_of(borrower):
            is_store = store.name == "objects" and is_git_folder(store.parent) and store == store.resolve()
            if is_store and store not in stores and _is_users(borrower / ALTERNATES, store):
                stores.append(store)
                borrowers.append(store.parent)
    return stores


def note_places(places: Iterable[Path], targets: Iterable[Path]) -> bool:
    """Before commands can write `places`. Only a place's first note counts. Whether each has one."""
    listed = list(map(str, targets))
    return all(_write_note(_PLACES, place, listed) for place in places)


def note_commands_pointers(top: Path, repositories: Iterable[Repository]) -> None:
    """Once commands have ended, so that their pointers stay unfollowed in a copy of the workspace too."""
    users_git_folder(top)
    for repository in repositories:
        users_stores(repository)


def remove_old_notes() -> None:
    """Those about what no longer exists."""
    for note in (state_directory() / "pointers").glob("*/*.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            if not os.path.lexists(json.loads(note.read_text())["path"]):
                note.unlink()


def _is_users(pointer: Path, target: Path) -> bool:
    """If not, the target is doubted from now on, wherever a pointer to it turns up."""
    above = {*pointer.parents, pointer, *(real := Path(os.path.realpath(pointer))).parents, real}
    notes = [note for place in above if os.path.lexists(note := _note(_PLACES, place))]
    if not notes:
        return not os.path.lexists(_note(_DOUBTED, target))
    with contextlib.suppress(ValueError, KeyError):
        if all(str(target) in json.loads(read_small_file(note))["targets"] for note in notes):
            return True
    _write_note(_DOUBTED, target, [])
    return False


def _note(kind: str, path: Path) -> Path:
    return state_directory() / "pointers" / kind / f"{workspace_label(path)}.json"


def _write_note(kind: str, path: Path, targets: list[str]) -> bool:
    note = _note(kind, path)
    with contextlib.suppress(OSError):
        if not note.exists():
            for folder in reversed(note.parents[:3]):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            part = note.with_suffix(f".{secrets.token_hex(4)}")
            part.write_text(json.dumps({"version": _VERSION, "path": str(path), "targets": targets}))
            part.replace(note)
        return True
    return False
