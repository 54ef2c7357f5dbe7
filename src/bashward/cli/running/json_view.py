"""A run as JSON Lines, for programs. docs/run.md lists the events."""

import json
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from typing import Any, TextIO

from bashward.agent import events
from bashward.checkpoints.values import Change
from bashward.cli.changes import Row
from bashward.jobs.info import Job

VERSION = 1
LIVE_CHARS = 1_000_000
_TYPES = {
    events.Text: "text",
    events.Thinking: "thinking",
    events.ServerCall: "server_call",
    events.CallDrafting: "call_drafting",
    events.TurnEnded: "turn_ended",
    events.CallStarted: "call_started",
    events.Notice: "notice",
}


class JsonView:
    def __init__(self, out: TextIO) -> None:
        self._out = out
        self._live = 0

    def started(self, **facts: Any) -> None:
        self._emit("started", version=VERSION, **facts)

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()

    asking = working

    def show(self, event: events.Event) -> None:
        self._live = 0
        if isinstance(event, events.CallFinished):
            names = ("status", "exit_code", "is_error", "duration", "content")
            facts = {name: getattr(event.result, name) for name in names}
            facts["changes"] = [asdict(change) for change in event.result.changes]
            self._emit(
                "call_finished", id=event.id, name=event.name, **facts, diff=getattr(event.result, "diff", "")
            )
        else:
            self._emit(_TYPES[type(event)], **asdict(event))

    def output(self, call_id: str, text: str) -> None:
        if (room := LIVE_CHARS - self._live) >= 0:
            self._live += len(text)
            self._emit("output", id=call_id, text=text[:room], cut=len(text) > room)

    def notice(self, message: str) -> None:
        self._emit("notice", message=message)

    def finished(
        self,
        *,
        usage: events.Usage,
        changes: Sequence[Change],
        jobs: Sequence[Job],
        next_steps: str,
        **facts: Any,
    ) -> None:
        lists = {"changes": list(map(asdict, changes)), "jobs": list(map(asdict, jobs))}
        self._emit("finished", **facts, usage=asdict(usage), **lists)

    def rows(self, rows: Iterable[Row]) -> None:
        self.notice("\n".join("".join(text for text, _ in row) for row in rows))

    def error(self, message: str) -> None:
        self._emit("error", message=message)

    def _emit(self, kind: str, **fields: Any) -> None:
        # Printable ASCII only, so the stream is as safe on a terminal as the text view.
        self._out.write(json.dumps({"type": kind, **fields}) + "\n")
        self._out.flush()
