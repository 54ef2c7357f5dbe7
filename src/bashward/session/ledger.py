"""Which calls have run and how they ended, and the question that waits: what makes a call run at most once.

The journal has an entry for each call's id, and for each question that was put off. An entry holds the digest
of the call's input, and then one of these:

- nothing more, if the call began and has not ended;
- "result", which is empty once it is no longer kept;
- "see", the key of the question under which the call went on.
"""

import hashlib
import json
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from bashward.checkpoints.values import Change, ChangeKind
from bashward.errors import BashwardError
from bashward.policy import Decision, Verdict
from bashward.policy.decision import Part
from bashward.session.approval import ApprovalRequest
from bashward.session.journal import Journal
from bashward.session.references import References
from bashward.tool.result import BlocksResult, EditorResult, Result, Status, not_run

UNFINISHED = "unfinished"
"""The key of the notice for whoever reopens the session before the present call has ended."""
QUESTION = "question"
MOST_CALLS = 5000
MOST_RESULTS = 100
_MOST_RESULT_BYTES = 16 << 20
_CALL, _ASKED = "call/", "asked/"
_KINDS = {kind.__name__: kind for kind in (Result, BlocksResult, EditorResult)}
_UNDER_WAY = (
    "interrupted: the host stopped during this call, and its output is lost. It may have run in part or in "
    "full, and was not run again"
)
_FORGOTTEN = "this call was answered earlier, and was not run again; its result is no longer kept"
_QUESTION_LOST = "not run: it was waiting for approval, and that question could not be kept"


@dataclass(frozen=True, slots=True)
class Question:
    """A call that waits for `resolve`, with all that it takes to make it again."""

    request: ApprovalRequest
    tool: str
    input: Any
    options: dict[str, Any]


@dataclass(slots=True)
class Entry:
    """One call, on its way through the ledger."""

    key: str | None = None
    """Where its outcome goes. None if nothing is kept of it."""
    digest: str = ""
    question: Question | None = None
    """The open question, if that is about this call."""


class Ledger:
    """Without a named session it keeps nothing until a question is put off. Writes raise JournalError."""

    def __init__(self, journal: Journal, references: References, *, is_durable: bool) -> None:
        self.question: Question | None = None
        self.is_on = is_durable
        self._journal = journal
        self._references = references
        self._keys: dict[str, None] = {}
        self._results: dict[str, int] = {}
        """The size of each result that is kept. This and the keys are oldest first."""

    def load(self) -> None:
        """Once the journal is open."""
        entries = {key: each for key, each in self._journal.values.items() if key.startswith((_CALL, _ASKED))}
        self._keys = dict.fromkeys(entries)
        self._results = {key: len(each["result"]) for key, each in entries.items() if each.get("result")}
        if (stored := self._journal.get(QUESTION)) is None:
            return
        if question := self._references.load(stored["text"]):
            self.question = _load_question(question)
        else:
            lost = not_run(Status.REFUSED, _QUESTION_LOST)
            self.finish(Entry(_ASKED + stored["id"]), lost, {QUESTION: None})

    def enter(self, call_id: str | None, given: object) -> Entry:
        """An id that comes with another input than before is a new call."""
        if not self.is_on or call_id is None:
            return Entry()
        key, digest = _CALL + call_id, _digest(given)
        if self._journal.get(key, {}).get("input") != digest:
            return Entry(key, digest)
        return self._follow(key, digest)

    def enter_question(self, question_id: object) -> Entry:
        """Raises BashwardError."""
        if not isinstance(question_id, str) or _ASKED + question_id not in self._keys:
            raise BashwardError(f"there is no question with the id {question_id!r:.80}")
        return self._follow(_ASKED + question_id, self._journal.get(_ASKED + question_id)["input"])

    def recall(self, entry: Entry, *, may_ask: bool = True) -> Result | None:
        """The answer to a call that must not run now: it has had its turn, or another call's question waits.

        If it `may_ask`, a call whose own question is open gets None, and goes to the approver again.
        """
        if entry.question:
            return None if may_ask else waiting(entry.question.request)
        known = self._journal.get(entry.key or "", {})
        if known.get("input") != entry.digest:
            other = self.question
            return waiting(other.request, "an earlier call is waiting for approval") if other else None
        if "result" not in known:
            return not_run(Status.INTERRUPTED, _UNDER_WAY)
        stored = self._references.load(known.get("result"))
        return _load_result(stored) if stored else not_run(Status.INVALID, _FORGOTTEN)

    def knows(self, call_id: str, given: object) -> bool:
        """Whether this call has begun, been answered, or been put off."""
        return bool(self._journal.get(_CALL + call_id, {}).get("input") == _digest(given))

    def forget(self, call_id: str) -> None:
        """For a caller who knows that this id now names a new call, as some model servers reuse theirs."""
        self._keys.pop(_CALL + call_id, None)
        self._journal.write({_CALL + call_id: None})

    def call_id_of(self, question_id: str) -> str | None:
        """Of the call that a question is or was about. Raises BashwardError."""
        last = self.enter_question(question_id).key
        calls = (key for key in reversed(self._keys) if key.startswith(_CALL))
        return next((key.removeprefix(_CALL) for key in calls if self._follow(key, "").key == last), None)

    def put_off(self, entry: Entry, question: Question, summary: str) -> None:
        """Make `question` the open one, in place of an earlier one about this call. `summary` is redacted."""
        request = question.request
        self.is_on, self.question = True, question
        digest = entry.digest or _digest(question.input)
        earlier = entry.key or (request.call_id is not None and _CALL + request.call_id)
        entries = {earlier: {"input": digest, "see": _ASKED + request.id}} if earlier else {}
        entries[_ASKED + request.id] = {"input": digest}
        text = self._dump_question(question)
        stored = {"id": request.id, "summary": summary, "text": text, "at": time.time()}
        self._write(entries, {QUESTION: stored, UNFINISHED: None})

    def link(self, entry: Entry, request: ApprovalRequest) -> None:
        """This call of one of the application's tools has the outcome of the call that `request` is about."""
        if entry.key:
            self._write({entry.key: {"input": entry.digest, "see": _ASKED + request.id}}, {})

    def begin(self, entry: Entry, more: Mapping[str, Any]) -> None:
        """Before the call does anything. If this raises, it must not."""
        entries = {entry.key: {"input": entry.digest}} if entry.key else {}
        self._write(entries, {**self._closing(entry), **more})

    def finish(self, entry: Entry, result: Result | None, more: Mapping[str, Any]) -> None:
        """With no `result`, the call did nothing and may be made again. `more` goes into the same step."""
        entries, changes = {}, dict(more)
        if result and entry.key:
            text = self._references.dump(_dump_result(result)) or ""
            entries = self._make_room(entry.key, len(text))
            entries[entry.key] = {"input": entry.digest, "result": text}
            changes |= self._closing(entry)
        self._write(entries, changes)

    def _follow(self, key: str, digest: str) -> Entry:
        while (later := self._journal.get(key).get("see")) in self._keys:
            key, digest = later, self._journal.get(later)["input"]
        is_open = self.question is not None and key == _ASKED + self.question.request.id
        return Entry(key, digest, self.question if is_open else None)

    def _closing(self, entry: Entry) -> dict[str, None]:
        if entry.question is None:
            return {}
        self.question = None
        return {QUESTION: None}

    def _make_room(self, key: str, size: int) -> dict[str, Any]:
        """The entries that lose their results to a new one of that size."""
        results, entries = self._results, {}
        results.pop(key, None)
        while results and (len(results) >= MOST_RESULTS or sum(results.values()) + size > _MOST_RESULT_BYTES):
            del results[oldest := next(iter(results))]
            if (entry := self._journal.get(oldest, {})).get("result"):
                entries[oldest] = {"input": entry["input"], "result": ""}
        results[key] = size
        return entries

    def _write(self, entries: Mapping[str, Any], changes: Mapping[str, Any]) -> None:
        for key in entries:
            self._keys.pop(key, None)
            self._keys[key] = None
        forgotten: dict[str, None] = {}
        while len(self._keys) > MOST_CALLS:
            del self._keys[oldest := next(iter(self._keys))]
            forgotten[oldest] = None
        self._journal.write({**forgotten, **entries, **changes})

    def _dump_question(self, question: Question) -> str | None:
        if self._references.holds_secret(json.dumps([question.request.command, question.input])):
            # A reason quotes the command cut short, and a piece of a secret cannot be recognised.
            decision = question.request.decision
            decision = Decision(decision.verdict, f"the rule is {decision.rule}", decision.rule)
            question = replace(question, request=replace(question.request, decision=decision))
        return self._references.dump(asdict(question))


def waiting(request: ApprovalRequest, reason: str = "this call is waiting for approval") -> Result:
    return replace(not_run(Status.PENDING, f"not run: {reason}"), request=request)


def plain_input(given: object) -> Any:
    """A copy of a call's input that JSON can hold."""
    return json.loads(_as_json(given))


def _as_json(given: object) -> str:
    def plain(value: object) -> object:
        return dict(value) if isinstance(value, Mapping) else repr(value)

    try:
        return json.dumps(given, sort_keys=True, default=plain)
    except (TypeError, ValueError, RecursionError):
        # No model sends such a thing, and our tools read nothing but plain fields.
        fields = given.items() if isinstance(given, Mapping) else ()
        return json.dumps({k: v for k, v in fields if isinstance(k, str) and isinstance(v, str | int)})


def _digest(given: object) -> str:
    return hashlib.sha256(_as_json(given).encode()).hexdigest()[:24]


def _dump_result(result: Result) -> dict[str, Any]:
    kind = next(kind for kind in reversed(_KINDS.values()) if isinstance(result, kind))
    stored = {name: getattr(result, name) for name in kind.__dataclass_fields__ if name != "request"}
    # Most results are their output and nothing more.
    output = len(result.output) if result.content.startswith(result.output) else result.output
    changes = [(change.path, change.kind) for change in result.changes]
    return stored | {"kind": kind.__name__, "output": output, "changes": changes}


def _load_result(stored: dict[str, Any]) -> Result:
    kind, output = _KINDS[stored.pop("kind")], stored["output"]
    stored["output"] = stored["content"][:output] if isinstance(output, int) else output
    stored["status"], stored["notices"] = Status(stored["status"]), tuple(stored["notices"])
    stored["changes"] = tuple(Change(path, ChangeKind(how)) for path, how in stored["changes"])
    return kind(**stored)


def _load_question(stored: dict[str, Any]) -> Question:
    request, decision = stored["request"], stored["request"]["decision"]
    parts = tuple(Part(**part | {"verdict": Verdict(part["verdict"])}) for part in decision["parts"])
    decision = Decision(**decision | {"verdict": Verdict(decision["verdict"]), "parts": parts})
    request = ApprovalRequest(**request | {"decision": decision, "rules": tuple(request["rules"])})
    return Question(request, stored["tool"], stored["input"], stored["options"])
