"""The values in the workspace's secret files, as those files come and change."""

import contextlib
import os
import stat
import time
from collections.abc import Callable
from pathlib import Path

from bashward.errors import SandboxError
from bashward.files.hidden import HiddenPaths
from bashward.files.host_tree import HostTree
from bashward.files.repository import in_head
from bashward.files.search import FileSearch, PacedLock, Version
from bashward.files.secret_names import SecretKind, extension, listed_kind
from bashward.guards.secrets.fingerprints import Fingerprint, Fingerprints, fingerprint
from bashward.host.pacing import give_way, leave_loop
from bashward.output.named import Secret
from bashward.sandbox.protocol import SandboxSpec

MOST_VALUES = 10_000
MOST_IN_A_FILE = 2_000
_MOST_SECONDS = 10
"""Processor time for one batch of changed files, since a result waits for it."""
_MOST_HELD = 50
_MOST_BYTES = 1 << 20
_MOST_BYTES_OF_JSON = 32 << 20
_MOST_OF_THE_USERS_CHOICE = 500
"""Files that only `sandbox.hide` names. It may name a folder of a million documents."""


class WorkspaceValues:
    """Every method blocks, and threads may share it. No value is forgotten, since copies outlive a file."""

    def __init__(
        self, spec: SandboxSpec, mask: Callable[[list[Secret]], None], notify: Callable[[str], None]
    ) -> None:
        """`mask` is given each new value, and `notify` a notice of those that there is no room for."""
        self._notify = notify
        self.known: dict[str, str] = {}
        """Each value, with its name."""
        self._spec = spec
        self._mask = mask
        self._hidden = HiddenPaths(spec)
        self._search = FileSearch(spec.workspace, lambda path: self._kind(path) is not None)
        self._public = {spec.workspace.name}
        self._chosen: set[str] = set()
        self._fingerprints = Fingerprints(spec.workspace)
        self._held: dict[str, tuple[Version, SecretKind, bytes]] = {}
        self._is_opening = True
        self._lock = PacedLock()

    def catch_up(self, text: str = "") -> None:
        """Read what has changed, and recognise in `text` the values that only earlier tools have read.

        With nothing to read it takes microseconds. It is safe to stop.
        """
        try:
            with self._lock:
                self._search.update()
                if self._search.changed:
                    leave_loop()
                    self._read(self._search.changed & self._search.files.keys())
                    self._take(
                        {
                            path: self._new_values(data, kind, path)
                            for path, (_, kind, data) in self._held.items()
                            if path not in self._search.files
                        }
                    )
                    self._held.clear()
                    self._search.changed.clear()
                self._is_opening = False
                if text:
                    self._recognise(text)
        except OSError as error:
            raise SandboxError(f"cannot read the workspace's secret files: {error.strerror}") from None

    def hold_new_files(self) -> None:
        """During a command: keep each changed file's content, in case the command removes the file again.

        No value is masked yet, since git may be half way through checking out files that are committed.
        """
        with self._lock:
            self._search.update()
            for path in self._search.changed & self._search.files.keys():
                if len(self._held) >= _MOST_HELD:
                    return
                version, kind = self._search.files[path], self._kind(path)
                if (
                    kind
                    and not kind.is_example
                    and (path not in self._held or self._held[path][0] != version)
                ):
                    leave_loop()
                    if data := self._content(path, _MOST_BYTES):
                        self._held[path] = version, kind, data

    def learn(self, path: str, read: Callable[[], bytes | None]) -> None:
        if (kind := self._kind(path)) and not kind.is_example:
            with self._lock:
                self._take({path: self._new_values(read() or b"", kind, path)})

    def fingerprints(self) -> list[Fingerprint]:
        with self._lock:
            return [*self._fingerprints.all]

    def remember(self, fingerprints: list[Fingerprint]) -> None:
        with self._lock:
            self._fingerprints.add(fingerprints)

    def close(self) -> None:
        with self._lock:
            self._search.close()

    def _recognise(self, text: str) -> None:
        # A command that commits the user's secret, or copies it to an example file, does not make it public.
        found = {
            value: each
            for value, each in self._fingerprints.find(text)
            if self._kind(each.path) and (each.at_opening or value not in self._public)
        }
        if found:
            self._mask([Secret(each.name, value, "warily") for value, each in found.items()])
            self._fingerprints.add(found.values(), are_masked=True)

    def _kind(self, path: str) -> SecretKind | None:
        kind = listed_kind(path)
        if self._hidden.is_listed(path) and (kind is None or kind.is_example):
            is_bare = "." not in path.rpartition("/")[2][1:] or extension(path) == "txt"
            return SecretKind("bare" if is_bare else extension(path), hide=True, mixed=True)
        return kind if kind and (kind.is_example or not self._hidden.is_shown(path)) else None

    def _read(self, paths: set[str]) -> None:
        if not paths:
            return
        from bashward.guards.secrets.values import all_values  # Its patterns take 10 ms to compile.

        kinds = {path: kind for path in paths if (kind := self._kind(path))}
        found, contents, deadline = {}, {}, time.thread_time() + _MOST_SECONDS
        # If time runs out, it should be for a flood of large files, and not for `.env`.
        for path in sorted(kinds, key=lambda path: (not kinds[path].hide, kinds[path].mixed, path)):
            if time.thread_time() > deadline:
                self._notify(
                    f"the secrets in {path} and further files are not masked: they took too long to read"
                )
                break
            if not self._has_room_for(path):
                continue
            kind = kinds[path]
            data = self._content(path, _MOST_BYTES_OF_JSON if kind.format == "json" else _MOST_BYTES)
            if kind.is_example:
                self._public |= all_values(data, kind)
            elif values := self._new_values(data, kind, path):
                found[path], contents[path] = values, data
        workspace = self._spec.workspace
        unlisted = {workspace / path: path for path in found if not self._hidden.is_listed(path)}
        for path in map(unlisted.__getitem__, in_head(unlisted)):
            self._public |= all_values(contents[path], kinds[path])
        self._take(found)

    def _has_room_for(self, path: str) -> bool:
        if listed_kind(path) is None and len(self._chosen) < _MOST_OF_THE_USERS_CHOICE:
            self._chosen.add(path)
        return path in self._chosen or listed_kind(path) is not None

    def _content(self, path: str, limit: int) -> bytes:
        """A link is followed only if it ends inside the workspace."""
        give_way()
        end = Path(os.path.realpath(self._spec.workspace / path))
        with contextlib.closing(HostTree(end.parent, strict=True)) as tree:
            stamp = tree.stat(end.name) if self._spec.workspace in end.parents else None
            if not (stamp and stat.S_ISREG(stamp[0])):
                return b""
            [(_, data)] = tree.read({end.name: (stamp[0], min(stamp[1], limit), *stamp[2:])})
        return data or b""

    def _new_values(self, data: bytes, kind: SecretKind, path: str) -> dict[str, str]:
        from bashward.guards.secrets.values import secret_values

        values = secret_values(data, kind, path.rpartition("/")[2])
        return {value: name for value, name in values.items() if value not in self.known}

    def _take(self, found: dict[str, dict[str, str]]) -> None:
        """Small files come first, and half of the room is left for later, so a flood crowds out nothing."""
        taken: dict[str, str] = {}
        fingerprints: list[Fingerprint] = []
        for path, values in sorted(found.items(), key=lambda item: len(item[1])):
            new = [value for value in values if value not in self._public and value not in taken]
            room = min(MOST_IN_A_FILE, (MOST_VALUES - len(self.known)) // 2 - len(taken))
            taken |= {value: values[value] for value in new[:room]}
            fingerprints += (
                fingerprint(value, values[value], path, at_opening=self._is_opening) for value in new[:room]
            )
            if len(new) > room:
                self._notify(f"not all secrets in {path} are masked: there are too many (sandbox.show)")
        self._mask([Secret(name, value, "warily") for value, name in taken.items()])
        self._fingerprints.add(fingerprints, are_masked=True)
        self.known |= taken
