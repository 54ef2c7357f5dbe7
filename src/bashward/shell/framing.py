"""Find the shell's own records in the stream of its output. Pure."""

from dataclasses import dataclass

_OPEN = b"\x1e"
_CLOSE = b"\0"
_MAX_RECORD = 4096


@dataclass(frozen=True, slots=True)
class Began:
    """Output after this belongs to the call; output before it came from background jobs."""


@dataclass(frozen=True, slots=True)
class JobEnded:
    """A job that `&` started has ended."""

    status: int
    command: str


@dataclass(frozen=True, slots=True)
class EndRecord:
    """The end of an exchange, and where the shell stands."""

    status: int
    pid: int
    last_job: int
    flags: str
    directory: str

    @property
    def exited(self) -> bool:
        return "q" in self.flags

    @property
    def exit_trap_is_due(self) -> bool:
        return "x" in self.flags

    @property
    def directory_is_gone(self) -> bool:
        return "d" in self.flags

    @property
    def directory_was_replaced(self) -> bool:
        """The path of the working directory now leads to another directory."""
        return "n" in self.flags

    @property
    def orphans_changed(self) -> bool:
        """A program may have left a daemon behind."""
        return "o" in self.flags

    @property
    def restored(self) -> bool:
        """A new shell took over some state of the last one."""
        return "r" in self.flags

    @property
    def restored_whole(self) -> bool:
        """The restored state was saved as the old shell ended, so it includes that shell's last call."""
        return "w" in self.flags

    @property
    def lost_jobs(self) -> bool:
        return "j" in self.flags

    @property
    def lost_descriptors(self) -> bool:
        return "f" in self.flags


def report_sign(marker: str) -> bytes:
    """How the `EndRecord` with this marker begins."""
    return _OPEN + marker.encode() + b">"


class Framer:
    """Splits a stream into output and records. Only the expected marker makes a record."""

    def __init__(self) -> None:
        self._prefix = b""
        self._held = b""

    def expect(self, marker: str) -> None:
        self._prefix = _OPEN + marker.encode()

    def feed(self, data: bytes) -> list[bytes | Began | JobEnded | EndRecord]:
        if self._held:
            data, self._held = self._held + data, b""
        # Looking for one byte is many times faster than looking for the marker.
        if not self._prefix or _OPEN not in data:
            return [data]
        pieces: list[bytes | Began | JobEnded | EndRecord] = []
        sent = searched = 0
        while (start := data.find(self._prefix, searched)) >= 0:
            searched = start + len(self._prefix)
            end = data.find(_CLOSE, searched, start + _MAX_RECORD)
            if end < 0 and len(data) - start < _MAX_RECORD:
                break
            if end >= 0 and (record := _parse(data[searched:end])):
                pieces += [data[sent:start], record] if start > sent else [record]
                sent = searched = end + 1
        else:
            start = data.rfind(_OPEN, max(sent, len(data) - len(self._prefix)))
            if start < 0 or not self._prefix.startswith(data[start:]):
                start = len(data)
        if start > sent:
            pieces.append(data[sent:start])
        self._held = data[start:]
        return pieces

    def flush(self) -> bytes:
        """Bytes held back because they could have begun a record."""
        held, self._held = self._held, b""
        return held


def _parse(body: bytes) -> Began | JobEnded | EndRecord | None:
    if body == b"<":
        return Began()
    try:
        if body.startswith(b"!"):
            status, command = body[1:].decode(errors="replace").split(" ", 1)
            return JobEnded(int(status), command)
        status, pid, last_job, flags, directory = body[1:].decode(errors="replace").split(" ", 4)
        return EndRecord(int(status), int(pid), int(last_job), flags, directory)
    except ValueError:
        return None
