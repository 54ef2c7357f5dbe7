"""The workspace as it was last seen, folder by folder."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from bashward.checkpoints.store import Store
from bashward.files.entries import TOP, Entry, join, split


@dataclass(slots=True)
class _Folder:
    fingerprint: str = ""
    stored: str = ""
    """The digest of its listing in the store, while that is up to date."""
    entries: dict[str, Entry] | None = None


class Index:
    """A stored listing is read only when it is needed, so a start among unchanged files reads few."""

    def __init__(self, store: Store, manifest: str = "") -> None:
        self._store = store
        stored = store.manifest(manifest) if manifest else {"": ("", "")}
        self._folders = {path: _Folder(*fields) for path, fields in stored.items()}

    def has_folder(self, path: str) -> bool:
        return path in self._folders

    def fingerprint(self, folder: str) -> str:
        return self._folders[folder].fingerprint if folder in self._folders else ""

    def entries(self, path: str) -> dict[str, Entry]:
        if (folder := self._folders.get(path)) is None:
            return {}
        if folder.entries is None:
            folder.entries = self._store.listing(folder.stored) if folder.stored else {}
        return folder.entries

    def get(self, path: str) -> Entry | None:
        folder, name = split(path)
        return self.entries(folder).get(name)

    def below(self, path: str) -> Iterator[tuple[str, Entry]]:
        """All that lies in a folder, at any depth."""
        waiting = [path]
        while waiting:
            folder = waiting.pop()
            for name, entry in self.entries(folder).items():
                if name != TOP:
                    yield (inner := join(folder, name)), entry
                    if entry.is_folder:
                        waiting.append(inner)

    def digests(self) -> set[str]:
        """All that it needs of the store."""
        files = {entry.digest for _, entry in self.below("")}
        return files | {folder.stored for folder in self._folders.values()}

    def update(self, updates: Mapping[str, Entry | None], fingerprints: Mapping[str, str]) -> None:
        for path, entry in updates.items():
            if entry and entry.is_folder and path != TOP:
                self._folders.setdefault(path, _Folder())
            else:
                self._folders.pop(path, None)
        for path, entry in updates.items():
            parent, name = split(path)
            if folder := self._folders.get(parent):
                if entry:
                    self.entries(parent)[name] = entry
                else:
                    self.entries(parent).pop(name, None)
                folder.fingerprint = folder.stored = ""
        for path, fingerprint in fingerprints.items():
            if path in self._folders:
                self._folders[path].fingerprint = fingerprint

    def save(self) -> str:
        """Returns the digest of its manifest. If the transaction fails, the index is still whole."""
        for path, folder in self._folders.items():
            if not folder.stored or (folder.entries is not None and not self._store.has(folder.stored)):
                folder.stored = self._store.put_json(self.entries(path))
        return self._store.put_json(
            {path: (each.fingerprint, each.stored) for path, each in self._folders.items()}
        )
