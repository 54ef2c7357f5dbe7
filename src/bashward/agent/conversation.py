"""The history, as a fold over records that are only ever added to.

The records are the lines of a transcript. A live run and a resumed one go through the same `apply`, so
a run cut short after any record can go on with a history that the API accepts.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from typing import Any

Json = dict[str, Any]

NOT_RUN = "[not run: the run was stopped before this call]"
MAY_HAVE_RUN = (
    "[interrupted: the run was stopped during this call, and its output is lost. "
    "It may have run in part or in full, and was not run again]"
)
QUESTION_LOST = (
    "[this call was waiting for approval, and its question ended with the shell. "
    "Unless it was approved before that, it was not run]"
)


class Conversation:
    def __init__(self, save: Callable[[list[Json]], None] = lambda records: None) -> None:
        """`save` is given all the records so far, and may be given the same ones twice."""
        self._save = save
        self._records: list[Json] = []
        self._reset()

    def _reset(self) -> None:
        self.messages: list[Json] = []
        self.container: Json | None = None
        self.held: list[str] = []
        """What the user said while a server tool was at work. Until that ends, the API takes only results."""
        self.awaits_reply = False
        self._calls: list[str] = []
        self._if_lost: dict[str, str] = {}
        """For each call that began or was asked about: what to tell the model if its result never comes."""
        self._results: dict[str, Json] = {}
        self._server_calls: set[str] = set()

    @property
    def server_tool_at_work(self) -> bool:
        return bool(self._server_calls)

    @property
    def latest_summary(self) -> int:
        """The index of the last message that begins with a summary, or 0."""
        firsts = reversed(list(enumerate(message["content"][0] for message in self.messages)))
        return next((at for at, first in firsts if first["type"] == "compaction" and first.get("content")), 0)

    def blocks(self) -> Iterator[Json]:
        """Every content block from the latest summary on, and the results that are about to join them."""
        for message in self.messages[self.latest_summary :]:
            yield from message["content"]
        if self._calls:
            yield from self._results.values()

    @property
    def open_calls(self) -> list[Json]:
        """The `tool_use` blocks of the last reply that have no result yet."""
        if not self._calls:
            return []
        reply = next(message for message in reversed(self.messages) if message["role"] == "assistant")
        calls = (block for block in reply["content"] if block["type"] == "tool_use")
        return [block for block in calls if block["id"] not in self._results]

    def to_store(self) -> list[Json]:
        """The messages, and then the results so far of a turn that waits for a question."""
        known = [self._results[key] for key in self._calls if key in self._results]
        return [*self.messages, {"role": "user", "content": known}] if known else self.messages

    def adopt(self, messages: list[Json]) -> None:
        """Begin with what `read_history` gave."""
        self._add({"type": "history", "messages": messages})

    def say(self, text: str) -> None:
        self._add({"type": "user", "text": text})

    def hear(self, content: list[Json], *, paused: bool, container: Json | None, usage: Json) -> None:
        self._add(
            {"type": "reply", "content": content, "paused": paused, "container": container, "usage": usage}
        )

    def begin(self, call_id: str) -> None:
        """Comes before the call does anything, so that after a crash we know which calls may have run."""
        self._add({"type": "call", "id": call_id})

    def put_off(self, call_id: str) -> None:
        self._add({"type": "question", "id": call_id})

    def answer(self, call_id: str, content: str | list[Json], *, is_error: bool) -> None:
        self._add({"type": "result", "id": call_id, "content": content, "is_error": is_error})

    def close_turn(self) -> None:
        """Give each call that is still open a result that says what is known of it."""
        for call_id in [call_id for call_id in self._calls if call_id not in self._results]:
            self.answer(call_id, self._if_lost.get(call_id, NOT_RUN), is_error=True)

    def _add(self, record: Json) -> None:
        # A copy that no caller can change, and without lone surrogates, which would fail every later request.
        record = json.loads(json.dumps(record, ensure_ascii=False).encode(errors="replace"))
        try:
            self.apply(record)
            self._save(self._records)
        except (KeyboardInterrupt, SystemExit):
            # A signal can strike between any two lines. The list of records is whole even then.
            self._reset()
            for earlier in self._records:
                self._fold(earlier)
            self._save(self._records)
            raise

    def apply(self, record: Json) -> None:
        """Raises ValueError, LookupError or TypeError for a record that is malformed or out of place."""
        self._fold(record)
        self._records.append(record)

    def _fold(self, record: Json) -> None:
        match record:
            case {"type": "user", "text": str(text)} if not self._calls:
                self.held.append(text)
            case {"type": "reply", "content": list(content), "paused": bool(paused)} if not self._calls:
                self._server_calls = open_server_calls(content, self._server_calls)
                self._calls = [block["id"] for block in content if block["type"] == "tool_use"]
                self._if_lost, self._results = {}, {}
                self.container = record["container"] or self.container
                self.awaits_reply = paused or bool(self._calls) or bool(self._server_calls)
                if content:
                    self.messages.append({"role": "assistant", "content": content})
            case {"type": "call", "id": call_id} if call_id in self._calls:
                self._if_lost[call_id] = MAY_HAVE_RUN
            case {"type": "question", "id": call_id} if call_id in self._calls:
                self._if_lost[call_id] = QUESTION_LOST
            case {"type": "result", "id": call_id, "content": str() | list()} if call_id in self._calls:
                self._results[call_id] = {
                    "type": "tool_result",
                    "tool_use_id": call_id,
                    "content": record["content"],
                    "is_error": record["is_error"],
                }
            case {"type": "history", "messages": list(messages)} if not self.messages:
                self._fold_history(messages)
            case _:
                raise ValueError("the record is malformed or out of place")
        self._release()

    def _fold_history(self, messages: list[Json]) -> None:
        self.messages = list(messages)
        for message in messages:
            self._server_calls = open_server_calls(message["content"], self._server_calls)
        last = messages[-1]
        results = {block["tool_use_id"]: block for block in last["content"] if block["type"] == "tool_result"}
        reply = messages[-2] if results else last
        calls = [block["id"] for block in reply["content"] if block["type"] == "tool_use"]
        if results.keys() < set(calls):
            # Messages do not tell whether a call without a result was begun.
            self._calls, self._if_lost, self._results = calls, dict.fromkeys(calls, MAY_HAVE_RUN), results
            del self.messages[len(messages) - bool(results) :]
        self.awaits_reply = last["role"] == "user" or bool(calls or self._server_calls)

    def _release(self) -> None:
        """A turn's results go in as one message, once all are known, and the user's words after them."""
        if self._calls and self._results.keys() == set(self._calls):
            self.messages.append({"role": "user", "content": [self._results[key] for key in self._calls]})
            self._calls = []
        if self.held and not self._calls and not self._server_calls:
            self.messages += [{"role": "user", "content": [{"type": "text", "text": t}]} for t in self.held]
            self.held = []
            self.awaits_reply = True


def open_server_calls(content: list[Json], earlier: Iterable[str] = ()) -> set[str]:
    """The server tools' calls, of `content` and from `earlier`, that have no result by its end."""
    begun = {block["id"] for block in content if block["type"] in ("server_tool_use", "mcp_tool_use")}
    return begun.union(earlier) - {block.get("tool_use_id") for block in content}
