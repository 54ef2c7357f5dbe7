"""Applying the work of a run whose sandbox has only a copy of the workspace, as a pod has."""

import secrets
import time
from pathlib import Path

from bashward import BashTool
from bashward.config import state_directory
from bashward.config.places import workspace_label
from bashward.errors import BashwardError
from bashward.host.folder import remove_tree
from bashward.tool.base import runner_of


class Unapplied(Exception):
    """Some of the work is not in the workspace. The text says why, and where it is."""


class BringingBack:
    def __init__(self, bash: BashTool) -> None:
        self._runner = runner_of(bash)
        self._conflicting: Path | None = None
        """Where the last attempt kept the changes that it could not apply. The next attempt replaces it."""

    def apply(self) -> list[str]:
        """Returns a sentence for each thing that was left out or put elsewhere. Raises Unapplied."""
        session = self._runner.session
        if session.sandbox.traits.files != "copied":
            return []
        from bashward.copies.applying import apply

        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
        kept = state_directory() / "unapplied" / workspace_label(session.sandbox.spec.workspace) / name
        try:
            notes = self._runner.perform(lambda call: apply(session, call, False, kept)).notes
        except (BashwardError, KeyboardInterrupt) as error:
            if kept.exists():
                self._replace_kept(kept)
            place = f"; the changes are kept in {self._conflicting}" if self._conflicting else ""
            cause = str(error) or "interrupted"
            raise Unapplied(f"the work in the sandbox is not in your folder: {cause}{place}") from None
        self._replace_kept(None)
        return [*notes, f"what was left out is kept in {kept}"] if kept.exists() else notes

    def _replace_kept(self, folder: Path | None) -> None:
        earlier, self._conflicting = self._conflicting, folder
        if earlier and earlier.exists():
            remove_tree(earlier)
