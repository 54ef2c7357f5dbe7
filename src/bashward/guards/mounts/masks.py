"""What commands see in place of hidden files and folders."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from bashward.files.repository import Checkout, Entry, tracked
from bashward.files.search import Version, version
from bashward.files.secret_names import extension, listed_kind
from bashward.guards.mounts.plan import ProtectedPath

# Every loader takes this, even `export $(cat .env)`, and a strict one passes over an empty value.
_ENV_TEXT = b"HIDDEN_BY_THE_SANDBOX=\n"
_MAX_BYTES = 1 << 24
_MOST_OF_THEIR_OWN = 64
"""With more hidden files than this, the untracked ones share a mask."""


class Masks:
    """Every method blocks."""

    def __init__(self, folder: Path, text: bytes) -> None:
        self._folder = folder
        self._text = text
        self._numbers = itertools.count()
        self._own: dict[Path, Path] = {}
        self._common: dict[bytes | None, Path] = {}
        self._hidden: list[Path] = []
        self._checkouts: Sequence[Checkout] = ()
        self._indexes: list[Version] | None = None
        self._entries: dict[Path, Entry] = {}

    def get(self, hidden: ProtectedPath) -> Path:
        path = hidden.path
        if hidden.shape == "file" and (path in self._entries or len(self._hidden) <= _MOST_OF_THEIR_OWN):
            if path not in self._own:
                self._own[path] = self._new_name()
                self._fill(self._own[path], path)
            return self._own[path]
        if (text := None if hidden.shape == "folder" else self._text_for(path)) not in self._common:
            mask = self._common[text] = self._new_name()
            if text is None:
                mask.mkdir()
                mask.chmod(0o755)
            else:
                self._fill(mask, path)
        return self._common[text]

    def follow(self, paths: Sequence[ProtectedPath], checkouts: Sequence[Checkout]) -> None:
        self._hidden = [each.path for each in paths if (each.kind, each.shape) == ("hidden", "file")]
        self._checkouts, self._indexes = checkouts, None
        self.follow_index()

    def index_has_changed(self) -> bool:
        """Quick enough for the event loop."""
        return self._index_versions() != self._indexes

    def _index_versions(self) -> list[Version]:
        return [version(checkout.own / "index") for checkout in self._checkouts if self._hidden]

    def follow_index(self) -> None:
        """Git takes a change of size or mode for a change, without asking the filter that would deny it."""
        if (indexes := self._index_versions()) != self._indexes:
            self._indexes, before = indexes, self._entries
            self._entries = {path: found[0] for path, found in tracked(self._hidden).items()}
            for path, mask in self._own.items():
                old, new = (
                    entry and (entry.size, entry.mode)
                    for entry in (before.get(path), self._entries.get(path))
                )
                if old != new:
                    self._fill(mask, path)

    def _fill(self, mask: Path, path: Path) -> None:
        """Write the mask in place, since it may be mounted."""
        text, mode = self._text_for(path), 0o644
        if entry := self._entries.get(path):
            size, mode = min(entry.size, _MAX_BYTES), mode | entry.mode & 0o111
            text = (text if len(text) <= size else b"").ljust(size, b"\n")
        with mask.open("wb") as file:
            os.fchmod(file.fileno(), mode)
            file.write(text)

    def _text_for(self, path: Path) -> bytes:
        """What the file's usual reader takes for no settings."""
        kind = listed_kind(f"{path.parent.name}/{path.name}")
        format = kind.format if kind else extension(path.name)
        if format == "json" or path.parts[-2:] == ("conda-meta", "state"):
            return b"{}\n"
        return _ENV_TEXT if format == "dotenv" else self._text

    def _new_name(self) -> Path:
        return self._folder / f"mask-{next(self._numbers)}"
