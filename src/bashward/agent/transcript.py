"""A conversation's records on disk, one JSON object a line. docs/run.md describes the format."""

import fcntl
import json
import os
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from bashward.agent.conversation import Conversation, Json
from bashward.config.places import state_remedy
from bashward.errors import BashwardError

VERSION = 1
FORMAT = "bashward-transcript"


class Transcript:
    """The file at `path`, made if need be. An agent that is given one with a conversation in it resumes that.

    It is readable by its owner alone, and locked while open. Keep it where commands cannot write.
    `labels` go into the header of a new file.
    """

    def __init__(self, path: str | os.PathLike[str], *, labels: Mapping[str, str] | None = None) -> None:
        self.path = Path(path).expanduser().absolute()
        self.header: Json | None = None
        """The first record, or None while the file is empty."""
        self._conversation = Conversation(self._save)
        self._new_header: Json = {"type": FORMAT, "version": VERSION, "labels": dict(labels or {})}
        self._fault = ""
        self._claimed = False
        self._saved = (0, 0)
        """How many records the file holds, and in how many bytes. One value, so that they change together."""
        try:
            self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # A link could have been planted by an earlier command.
            flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK
            self._descriptor = os.open(self.path, flags, 0o600)
        except OSError as error:
            reason = "it is a symbolic link" if os.path.islink(self.path) else error.strerror
            remedy = state_remedy(self.path)
            raise BashwardError(f"cannot open the transcript {self.path}: {reason}{remedy}") from None
        try:
            self._load()
        except BaseException:
            os.close(self._descriptor)
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Removes the file if nothing was ever written to it."""
        if self._descriptor < 0:
            return
        descriptor, self._descriptor = self._descriptor, -1
        self._fault = "it is closed"
        if self.header is None:
            self.path.unlink(missing_ok=True)
        os.close(descriptor)

    def _claim(self, header: Json) -> Conversation:
        """The conversation, for one agent to carry on. A new file gets `header` with its first record."""
        if self._claimed:
            raise BashwardError(f"the transcript {self.path} already has an agent")
        self._claimed = True
        self._new_header |= header
        return self._conversation

    def _load(self) -> None:
        try:
            if not stat.S_ISREG(os.fstat(self._descriptor).st_mode):
                raise BashwardError(f"the transcript {self.path} is not a regular file")
            fcntl.flock(self._descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with open(self._descriptor, "rb", closefd=False) as file:
                for number, line in enumerate(file, 1):
                    if not self._replay(number, line):
                        os.ftruncate(self._descriptor, file.tell() - len(line))
                    elif not line.endswith(b"\n"):
                        os.write(self._descriptor, b"\n")
            self._saved = (self._saved[0], os.fstat(self._descriptor).st_size)
            os.fchmod(self._descriptor, 0o600)
        except BlockingIOError:
            raise BashwardError(f"the transcript {self.path} is in use by another run") from None
        except OSError as error:
            raise BashwardError(f"cannot read the transcript {self.path}: {error.strerror}") from None

    def _replay(self, number: int, line: bytes) -> bool:
        """False for a last line that a crash left unfinished. No call ran because of such a line."""
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            if self.header and not line.endswith(b"\n"):
                return False
            record = None
        if self.header is None:
            self.header = self._checked_header(record)
        elif line.strip():
            try:
                self._conversation.apply(record)
            except (ValueError, LookupError, TypeError):
                raise BashwardError(f"the transcript {self.path} is damaged at line {number}") from None
            self._saved = (self._saved[0] + 1, 0)
        return True

    def _checked_header(self, record: object) -> Json:
        if not isinstance(record, dict) or record.get("type") != FORMAT:
            raise BashwardError(f"{self.path} is not a bashward transcript")
        if (version := record.get("version")) != VERSION:
            raise BashwardError(f"{self.path} has format version {version!r}; this bashward reads {VERSION}")
        fields: dict[str, type] = {"workspace": str, "platform": str, "model": str, "system": str}
        fields |= {"tools": list, "labels": dict}
        if not all(isinstance(record.get(name), kind) for name, kind in fields.items()) or not all(
            isinstance(tool, dict) for tool in record["tools"]
        ):
            raise BashwardError(f"the transcript {self.path} is damaged at line 1")
        return record

    def _save(self, records: list[Json]) -> None:
        """Doing this again after an interruption writes the same bytes to the same place."""
        count, size = self._saved
        lines = records[count:]
        if lines and not size:
            self.header = self._new_header
            lines.insert(0, self.header)
        data = "".join(json.dumps(line) + "\n" for line in lines).encode()
        try:
            # After one lost record the file no longer tells what ran, so every later write fails too.
            while data and not self._fault:
                written = os.pwrite(self._descriptor, data, size)
                data, size = data[written:], size + written
            if lines and lines[-1]["type"] == "call" and not self._fault:
                os.fsync(self._descriptor)
        except OSError as error:
            self._fault = error.strerror or str(error)
        if self._fault:
            raise BashwardError(f"cannot write the transcript {self.path}: {self._fault}")
        self._saved = (len(records), size)
