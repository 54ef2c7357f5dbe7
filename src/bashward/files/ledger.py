"""What the host's files held when last copied to or from a sandbox. It shows which side has changed one."""

import weakref
from collections.abc import Collection
from pathlib import Path

from bashward.files.copying import Version
from bashward.files.entries import Stamp, parents
from bashward.sandbox import Sandbox

_ledgers: "weakref.WeakKeyDictionary[Sandbox, Ledger]" = weakref.WeakKeyDictionary()


class Ledger:
    def __init__(self) -> None:
        self.original: Path | None = None
        """The host's folder of which the sandbox's workspace is a copy, if it is one."""
        self.base: dict[str, Version] = {}
        """Each path in that folder, as it was when both sides last agreed on it."""
        self.repositories: dict[str, dict[str, str]] = {}
        """In the same way, the HEAD and references of each repository in it."""
        self.secret_files: dict[str, Stamp] = {}
        """The stamps of the applied files that the copy made under a hidden name, such as `.env`."""
        self._others: dict[str, Version] = {}
        """As `base`, for copies to or from any other place, by absolute path on the host."""

    @staticmethod
    def of(sandbox: Sandbox) -> "Ledger":
        return _ledgers.setdefault(sandbox, Ledger())

    def inherit(self, other: "Ledger") -> None:
        """For a copy of a copy, whose changes go to the same original."""
        self.original, self.base, self.repositories = other.original, {**other.base}, {**other.repositories}

    def forget(self, paths: Collection[str]) -> None:
        """The copy never got these paths or what lies in them, so it has not deleted them."""
        for path in [*self.base] if paths else ():
            if path in paths or any(folder in paths for folder in parents(path)):
                del self.base[path]

    def counterpart(self, host: str, inside: str, workspace: str) -> str | None:
        """The key in `base`, if the sandbox's path `inside` is the workspace's copy of the path `host`."""
        path = host.removeprefix(f"{self.original}/")
        return path if self.original and path != host and inside == f"{workspace}/{path}" else None

    def last_seen(self, host: str) -> Version | None:
        return self._others.get(host) or self.base.get(host.removeprefix(f"{self.original}/"))

    def note(self, host: str, inside: str, workspace: str, version: Version) -> None:
        """The two paths have just been made the same."""
        if path := self.counterpart(host, inside, workspace):
            self.base[path] = version
            self._others.pop(host, None)
        else:
            self._others[host] = version
