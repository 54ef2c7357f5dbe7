"""Choosing records to show. A call and its result are chosen together."""

import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

from bashward.audit.reader import Line

_AGO = re.compile(r"(\d+(?:\.\d+)?) *([smhdw])")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
_RECENT_CALLS = 1000


@dataclass(slots=True, eq=False)
class Entry:
    line: Line
    record: dict[str, Any]
    time: datetime
    """In the local zone."""
    call: "Entry | None" = None
    """For a result or a piece of output, its call."""

    @property
    def kind(self) -> str:
        return str(self.record.get("kind"))


@dataclass(frozen=True, slots=True, kw_only=True)
class Filter:
    shell: str = ""
    workspace: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    since: datetime | None = None
    until: datetime | None = None
    command: str = ""
    kinds: frozenset[str] = frozenset()
    failed: bool = False
    full_output: bool = False

    def admits(self, entry: Entry) -> bool:
        record = entry.record
        labels = record.get("labels") or {}
        return (
            str(record.get("shell", "")).startswith(self.shell)
            and all(labels.get(name) == value for name, value in self.labels.items())
            and (self.since is None or entry.time >= self.since)
            and (self.until is None or entry.time < self.until)
            and self.command in str(record.get("command", ""))
            and (not self.kinds or entry.kind in self.kinds)
        )


def parse_time(text: str) -> datetime:
    """An ISO date or time, local unless it says otherwise, or an age such as `2h`. Raises ValueError."""
    try:
        if match := _AGO.fullmatch(text.strip()):
            return datetime.now(UTC) - timedelta(**{_UNITS[match[2]]: float(match[1])})
        return datetime.fromisoformat(text.strip()).astimezone()
    except (ValueError, OverflowError):
        raise ValueError("should be like 2025-03-01, 2025-03-01T14:30 or 2h (s, m, h, d, w)") from None


def select(lines: Iterable[Line], wanted: Filter) -> Iterator[Entry | Line]:
    """The entries that match, and, as themselves, the lines that are not records."""
    running: dict[str, Entry] = {}
    answered: dict[str, Entry] = {}  # The last of a long output may follow its result.
    held: dict[str, list[Entry]] = {}  # Output of calls that may yet fail.
    shells: set[str] = set()  # Those of the wanted workspace.
    for line in lines:
        entry = _entry(line)
        if entry is None:
            yield line
            continue
        if wanted.workspace:
            if entry.kind == "opened" and entry.record.get("workspace") == wanted.workspace:
                shells.add(str(entry.record.get("shell")))
            if str(entry.record.get("shell")) not in shells:
                continue
        key = f"{entry.record.get('shell')} {entry.record.get('call')}"
        if entry.kind == "output":
            entry.call = running.get(key) or answered.get(key)
            if not (wanted.full_output or "output" in wanted.kinds):
                continue
            if wanted.failed and key in running:
                held.setdefault(key, []).append(entry)
            elif entry.call or (wanted.admits(entry) and not wanted.failed):
                yield entry
            continue
        if entry.kind == "result":
            entry.call, output = running.pop(key, None), held.pop(key, [])
            if wanted.failed and not _failed(entry):
                continue
            if entry.call and wanted.failed:
                yield from (entry.call, *output)
            if entry.call and wanted.full_output:
                answered[key] = entry.call
                if len(answered) > _RECENT_CALLS:
                    del answered[next(iter(answered))]
            if entry.call or wanted.admits(entry):
                yield entry
            continue
        if entry.kind == "refused":
            running.pop(key, None)
        if not wanted.admits(entry):
            continue
        if entry.kind == "call":
            running[key] = entry
        if not wanted.failed or entry.kind == "refused":
            yield entry
    if wanted.failed:
        for key, call in running.items():
            yield from (call, *held.get(key, ()))


def last_calls(entries: Iterable[Entry], count: int) -> Iterator[Entry]:
    """Everything from the start of the last `count` calls, refused ones included."""
    groups: deque[list[Entry]] = deque([[]], maxlen=count)
    for entry in entries:
        if entry.kind in ("call", "refused"):
            groups.append([])
        groups[-1].append(entry)
    for group in groups:
        yield from group


def _entry(line: Line) -> Entry | None:
    record = line.record()
    if record is None or not all(isinstance(record.get(key, {}), dict) for key in ("labels", "facts")):
        return None
    try:
        return Entry(line, record, datetime.fromisoformat(record["time"]).astimezone())
    except (KeyError, TypeError, ValueError, OverflowError):
        return None


def _failed(result: Entry) -> bool:
    return result.record.get("status") not in ("exited", "running") or bool(result.record.get("exit_code"))
