"""One shell's records, and the three places they go: the file, the caller's sink and `logging`."""

import inspect
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, TypedDict, Unpack

from bashward.audit import chain, files
from bashward.audit.writer import Writer, writer_for
from bashward.config import state_directory
from bashward.config.audit import AuditConfig
from bashward.errors import AuditError, ConfigError

AuditSink = Callable[[Mapping[str, Any]], None]
ToolName = Literal["bash", "editor", "process"]

_logger = logging.getLogger("bashward.audit")
# Records hold what commands print, so an application gets them only by setting this logger's own level.
if _logger.level == logging.NOTSET:
    _logger.setLevel(logging.WARNING)


class _CallFacts(TypedDict):
    call_id: str | None
    tool: ToolName
    directory: str
    command: str
    verdict: str | None
    rule: str | None
    reason: str
    approved_by: str | None


class _SinkError(AuditError):
    """The record is in the file, but the sink did not take it."""


def log_path(config: AuditConfig) -> Path:
    if not config.path:
        return state_directory().absolute() / "audit.jsonl"
    return Path(os.path.abspath(os.path.expanduser(config.path)))


def _call_fields(number: int, facts: Mapping[str, object]) -> dict[str, object]:
    fields = {"call": number} | {name: facts[name] for name in _CallFacts.__annotations__}
    return fields | {name: fields[name] or None for name in ("verdict", "rule", "approved_by")}


class AuditLog:
    """Writes what one shell does. Each method raises AuditError if its record was not written.

    All text must already be redacted. Making one touches no file.
    """

    def __init__(
        self,
        config: AuditConfig,
        *,
        shell: str,
        labels: Mapping[str, str],
        sink: AuditSink | None = None,
    ) -> None:
        self.path = log_path(config)
        self._config = config
        self.shell = shell
        self._labels = dict(labels)
        self._sink = sink
        self._writer: Writer | None = None
        self._closed = False
        self.latest_call: int | None = None
        self._numbers = itertools.count(1)
        self._unanswered: dict[str | None, list[int]] = {}

    @property
    def paths_to_guard(self) -> tuple[Path, ...]:
        """What a sandbox must hide. The lock is on the log itself."""
        folder = files.rotation_folder(self.path)
        return (self.path, folder) if self._config.rotate_size or os.path.lexists(folder) else (self.path,)

    def check_out_of_sight(self, visible: Iterable[str | os.PathLike[str]]) -> None:
        """Raise ConfigError if a rotated log lies in one of the folders that commands see.

        A sandbox hides a file, not a name, and each rotation puts a new file at that name.
        """
        folder = Path(os.path.realpath(self.path.parent))
        if not (self._config.enabled and self._config.rotate_size):
            return
        if folder.is_relative_to(os.path.realpath(state_directory())):
            return  # That folder is hidden whole.
        for shown in visible:
            if folder.is_relative_to(os.path.realpath(os.path.expanduser(shown))):
                raise ConfigError(
                    f"audit.path: a rotated log cannot be hidden inside {shown}, which commands can see; "
                    "put it elsewhere, or unset audit.rotate_size"
                )

    def open(self) -> None:
        """Create the file, so that it can be hidden and a bad path is found before anything runs."""
        self._closed = False
        if self._config.enabled:
            self._file().open(self._config)

    def close(self) -> None:
        """Let go of the file. A record that comes later is still written."""
        self._closed = True
        self._writer = None

    def opened(self, *, workspace: str | os.PathLike[str], backend: str) -> None:
        self._write("opened", {"workspace": os.fspath(workspace), "backend": backend, "pid": os.getpid()})

    def asked(self, *, call_id: str | None, question: str, tool: ToolName, **facts: str) -> None:
        """A question, as it is put. `facts` are those of the `call` or `refused` record that may follow."""
        self._write("asked", {"question": question, "call_id": call_id, "tool": tool, **facts})

    def call(self, **facts: Unpack[_CallFacts]) -> None:
        """Record a call before it runs. If this raises, the call must not run."""
        fields = _call_fields(number := next(self._numbers), facts)
        try:
            self._write("call", fields)
        except _SinkError as error:
            # Left at that, the file would say that the command started and never ended.
            with suppress(AuditError):
                self._write("refused", fields | {"content": f"[not run: {error}]"})
            raise
        self.latest_call = number
        self._unanswered.setdefault(facts["call_id"], []).append(number)

    def result(
        self,
        *,
        call_id: str | None,
        status: str,
        content: str,
        exit_code: int | None = None,
        duration: float = 0.0,
        output_size: int = 0,
        output_sha256: str | None = None,
        changes: Mapping[str, Any] | None = None,
    ) -> None:
        """The answer to the latest unanswered call with that id."""
        numbers = self._unanswered.pop(call_id, [])
        number = numbers.pop() if numbers else None
        if numbers:
            self._unanswered[call_id] = numbers
        fields = {
            "call": number,
            "call_id": call_id,
            "status": status,
            "exit_code": exit_code,
            "duration": round(duration, 6),
            "content": content,
            "output_size": output_size,
            "output_sha256": output_sha256 or None,
        }
        self._write("result", {**fields, **changes} if changes else fields)

    def changed(self, kind: Literal["changed", "undo"], changes: Mapping[str, Any]) -> None:
        """Files that jobs wrote between calls, or that an undo put back."""
        self._write(kind, changes)

    def output(self, *, call: int | None, text: str, left_out: int = 0) -> None:
        """The next piece of what that call printed, or with None, of what jobs did."""
        self._write("output", {"call": call, "text": text, "left_out": left_out})

    def refused(self, *, content: str, **facts: Unpack[_CallFacts]) -> None:
        """A call that did not run: denied, not approved, or malformed. `approved_by` is who said no."""
        self._write("refused", _call_fields(next(self._numbers), facts) | {"content": content})

    def restart(self, *, call_id: str | None) -> None:
        self._write("restart", {"call_id": call_id})

    def incident(
        self,
        *,
        kind: Literal["job", "limit", "egress", "wall"],
        notice: str | None,
        facts: Mapping[str, str | int | float | bool],
    ) -> None:
        self._write(kind, {"notice": notice, "facts": dict(facts)})

    def abandoned(self, content: str) -> None:
        """For a shell that can no longer be closed in order: a result for each open call, and the end."""
        for call_id in [call_id for call_id, numbers in self._unanswered.items() for _ in numbers]:
            self.result(call_id=call_id, status="interrupted", content=content)
        self.closed()

    def closed(self) -> None:
        self._write("closed", {})

    def _file(self) -> Writer:
        if self._writer:
            return self._writer
        # The folder is resolved, so that every spelling of the path shares one descriptor.
        writer = writer_for(Path(os.path.realpath(self.path.parent), self.path.name))
        if not self._closed:
            self._writer = writer
        return writer

    def _write(self, kind: str, fields: Mapping[str, Any]) -> None:
        record = chain.new_record(kind)
        record["shell"] = self.shell
        record["labels"] = self._labels
        record.update(fields)
        try:
            body = chain.encode(record)
        except (TypeError, ValueError, RecursionError) as error:
            raise AuditError(f"cannot write an audit record of kind {kind!r}: {error}") from error
        lines = self._file().append(body, self._config) if self._config.enabled else [body + b"}"]
        if self._sink is not None or _logger.isEnabledFor(logging.INFO):
            for line in lines:
                self._ship(line.decode().rstrip())

    def _ship(self, line: str) -> None:
        # Each gets a copy parsed from the line, so it sees what the file holds and can change nothing.
        if _logger.isEnabledFor(logging.INFO):
            _logger.info("%s", line, extra={"audit": json.loads(line)})
        if self._sink is None:
            return
        sink: Callable[[Mapping[str, Any]], object] = self._sink
        try:
            answer = sink(json.loads(line))
        except Exception as error:
            # Its message is not redacted, and may quote the credentials of a log service.
            raise _SinkError(f"the audit sink raised {type(error).__name__}") from error
        if inspect.iscoroutine(answer):
            answer.close()
            raise _SinkError("the audit sink must be a plain function, not a coroutine function")
