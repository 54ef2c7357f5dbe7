"""Every decision of a run. It does no I/O: it yields events to pass on, and steps for a driver to carry out.

Two rules hold wherever a run ends. A call runs only if its reply came whole and stopped for `tool_use`.
And each call in the history has its result, unless its turn waits for the answer to a question.
"""

import copy
import random
from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import asdict, dataclass
from functools import partial

from bashward.agent.conversation import Conversation, Json, open_server_calls
from bashward.agent.events import (
    CallFinished,
    CallStarted,
    Event,
    Finished,
    Notice,
    Outcome,
    TurnEnded,
    Usage,
)
from bashward.agent.failures import Fault, ModelError, blames, classify, explain
from bashward.agent.images import within_limits
from bashward.agent.models import most_images
from bashward.agent.platforms import Platform
from bashward.agent.request import ContextEdit, Requests
from bashward.agent.steps import Call, Exchange, Forget, Recall, Step, Wait, usage_of
from bashward.agent.tools import from_code, may_call
from bashward.errors import BashwardError
from bashward.session.approval import ApprovalRequest
from bashward.tool.result import Status, model_content, not_run

RETRY_DELAYS = (0.5, 2.0, 8.0)
MAX_CUT_OFF = 3
MAX_IDLE = 20
_PAUSES = ("pause_turn", "compaction")
_VOID_IF_DECLINED = ("tool_use", "thinking", "redacted_thinking", "connector_text")
_ENDS = ("end_turn", "stop_sequence", "tool_use")

_NEW_TASK = "the user sent a new message first"

Ending = tuple[Outcome, str]


@dataclass(slots=True)
class Loop:
    """One task, from the user's words to the model's last."""

    conversation: Conversation
    requests: Requests
    platform: Platform
    runnable: Collection[str]
    max_turns: int | None
    token_budget: int | None
    turns: int = 0
    usage: Usage = Usage()  # noqa: RUF009 (frozen)
    _text: str = ""
    _cut_off: int = 0
    """Replies in a row that hit `max_tokens`."""
    _idle: int = 0
    """Replies in a row after which no call could run."""
    _question: ApprovalRequest | None = None
    _turn_waits: bool = False
    """The tool still holds a call's question or result, so the turn stays open if the run ends now."""
    _interrupted: bool = False
    """The user has interrupted a call of this turn, so its later calls are skipped."""

    def steps(
        self, task: str | None, notes: Callable[[], Sequence[str]]
    ) -> Generator[Event | Step, None, None]:
        """`notes` gives what the model must read before its next reply."""
        conversation = self.conversation
        try:
            ending = yield from self._finish_turn(has_task=task is not None)
            if not ending and (task or conversation.awaits_reply):
                for text in (*notes(), *([task] if task else [])):
                    conversation.say(text)
            while not ending and conversation.awaits_reply and not (ending := self._limit_reached()):
                reply = yield from self._ask()
                ending = reply if isinstance(reply, tuple) else (yield from self._act_on(reply))
        finally:
            if not self._turn_waits:
                conversation.close_turn()
        yield Finished(*(ending or (Outcome.DONE, "")), self._text, self.turns, self.usage, self._question)

    def _finish_turn(self, *, has_task: bool) -> Generator[Event | Step, None, Ending | None]:
        """Go on with a turn that an earlier run left open, if the tool has a record of its next call."""
        calls = self.conversation.open_calls
        self._turn_waits = bool(calls)
        known = 0
        for block in calls:
            yield (recall := Recall(block["id"], block["name"], block.get("input")))
            if recall.waits and has_task:
                raise BashwardError("a question is open; resolve it before you give another task")
            if not recall.known:
                break
            known += 1
        ending = yield from self._run(calls[:known], "")
        if known and not ending:
            ending = yield from self._run(calls[known:], _NEW_TASK if has_task else "")
        if not ending:
            self._turn_waits = False
            self.conversation.close_turn()
        return ending

    def _limit_reached(self) -> Ending | None:
        if self.max_turns is not None and self.turns >= self.max_turns:
            return Outcome.TURN_LIMIT, f"reached the limit on turns, {self.max_turns}"
        if self.token_budget is not None and self.usage.total >= self.token_budget:
            return (
                Outcome.TOKEN_LIMIT,
                f"used {self.usage.total:,} tokens of a budget of {self.token_budget:,}",
            )
        if self._idle >= MAX_IDLE:
            return Outcome.STOPPED, f"the model's turn was still unfinished after {MAX_IDLE} requests"
        return None

    def _ask(self) -> Generator[Event | Step, None, Json | Ending]:
        """A whole reply. The SDK retries a request that fails outright; a stream that breaks is up to us."""
        delays = iter(RETRY_DELAYS)
        suspects: list[ContextEdit] = []  # Edits that were dropped after a refusal that named no cause.
        while True:
            exchange = Exchange(self.requests.next(self.conversation))
            try:
                yield exchange
            finally:
                reply = exchange.reply()
                self.usage += usage_of(reply)
            if exchange.whole:
                yield from map(_not_available, suspects)
                self.turns += 1
                return reply
            streaming = exchange.stream is not None
            if streaming:
                yield TurnEnded(None, usage_of(reply), kept=False)
            error = exchange.error or EOFError("the stream ended early")
            fault = classify(error, streaming=streaming)
            if fault is Fault.CONTEXT_EDITS and self._is_users_beta(error):
                fault = Fault.BETA
            message = explain(fault, error, self.platform, self.requests.model)
            if streaming and fault in (Fault.BROKEN_STREAM, Fault.OVERLOAD) and (delay := next(delays, None)):
                yield Notice(f"the reply broke off, so none of it counts; asking again in {delay:g} s")
                yield Wait(delay * random.uniform(0.8, 1))
            elif fault is Fault.CONTEXT_EDITS and self.requests.edits:
                edit = self.requests.edits.pop(0)
                if self.requests.user_betas and not blames(error, edit.beta):
                    suspects.append(edit)
                else:
                    yield _not_available(edit)
            elif fault is Fault.TOO_LARGE and self.requests.skip_compacted(self.conversation):
                yield Notice("the request was too large; leaving out what has been summarised")
            elif fault in (Fault.TOO_LARGE, Fault.CONTEXT_FULL):
                return Outcome.CONTEXT_FULL, message
            else:
                self.requests.edits[:0] = suspects
                raise ModelError(message) from exchange.error
            if ending := self._limit_reached():
                return ending

    def _is_users_beta(self, error: Exception) -> bool:
        """Bedrock does not say which beta it refuses, so there ours must first be left out."""
        requests = self.requests
        ours = {edit.beta for edit in requests.edits}
        if any(blames(error, beta) for beta in requests.user_betas if beta not in ours):
            return True
        return bool(requests.user_betas) and not ours and "beta" in str(error).lower()

    def _act_on(self, reply: Json) -> Generator[Event | Step, None, Ending | None]:
        reason, usage, limit = reply.get("stop_reason"), usage_of(reply), self.requests.reply_limit
        content = _to_send_back(reply["content"])
        calls = [block for block in content if block["type"] == "tool_use"]
        cut_off, paused = reason == "max_tokens", reason in _PAUSES
        more_room = cut_off and self.requests.raise_reply_limit()
        self._cut_off = self._cut_off + 1 if cut_off else 0
        self._idle += 1

        keep = paused or reason in _ENDS or (cut_off and bool(calls or not more_room))
        if open_server_calls(content) and not (paused or (reason == "tool_use" and calls)):
            keep = False  # The server will never finish that call, and would refuse a history that has it.
        if malformed := not _well_formed(calls):
            keep = False
        if keep:
            self._text = "".join(block["text"] for block in content if block["type"] == "text")
            self.conversation.hear(
                content, paused=paused, container=reply.get("container"), usage=asdict(usage)
            )
        yield TurnEnded(reason, usage, keep)
        if malformed:
            return Outcome.STOPPED, "the reply's calls lack a name or an id of their own, so none ran"
        if keep and any(block["type"] == "compaction" for block in content):
            yield Notice("the server summarised the conversation so far, to make room")

        if keep and calls:
            if cut_off:
                obstacle = f"the reply was cut off at its limit of {limit:,} tokens"
            elif reason != "tool_use":
                obstacle = f"the reply stopped for {reason}, not for tool_use"
            elif self.conversation.held:
                obstacle = "a message from the user is waiting, and follows when the server tool has ended"
            else:
                obstacle, self._idle = "", 0
            self._interrupted = False
            yield Forget([call["id"] for call in calls])
            if waiting := (yield from self._run(calls, obstacle)):
                return waiting

        if cut_off and (more_room or (keep and calls)) and self._cut_off < MAX_CUT_OFF:
            yield Notice(f"the reply was cut off at {limit:,} tokens, so nothing ran; asking again")
            return None
        if cut_off:
            return Outcome.TRUNCATED, f"the reply was cut off at {limit:,} tokens"
        if keep and calls and reason in ("end_turn", "stop_sequence"):
            return Outcome.STOPPED, f"the reply had calls but stopped for {reason}, so they did not run"
        return None if keep else _ending(reason, reply.get("stop_details") or {}, self.requests.model)

    def _run(self, calls: list[Json], obstacle: str) -> Generator[Event | Step, None, Ending | None]:
        for block in calls:
            call = Call(
                block["id"], block["name"], block.get("input"), partial(self.conversation.begin, block["id"])
            )
            yield CallStarted(call.id, call.name, copy.deepcopy(call.input))
            if self._interrupted:
                obstacle = "the user interrupted an earlier call of this turn"
            if reason := obstacle or self._why_not_runnable(block):
                call.result = not_run(Status.INVALID, f"not run: {reason}")
            else:
                yield call
            result = call.result
            assert result is not None
            self._turn_waits = result.status is Status.PENDING
            if self._turn_waits:
                self._question = result.request
                self.conversation.put_off(call.id)
                yield CallFinished(call.id, call.name, result)
                return Outcome.NEEDS_APPROVAL, "a call waits for approval"
            content = model_content(result, text_only=from_code(block))
            if isinstance(content, list):
                content = within_limits(content, self.conversation.blocks(), most_images(self.requests.model))
            self.conversation.answer(call.id, content, is_error=result.is_error)
            yield CallFinished(call.id, call.name, result)
            self._interrupted |= result.status is Status.INTERRUPTED
        return None

    def _why_not_runnable(self, call: Json) -> str:
        name = call["name"]
        if toolset := call.get("toolset_name"):
            return f"there is no tool named {name!r} in a toolset {toolset!r} here"
        if name not in self.runnable:
            return f"there is no tool named {name!r}; there are {', '.join(self.runnable)}"
        if not may_call(call, next(tool for tool in self.requests.tools if tool.get("name") == name)):
            return f"{name} cannot be called {'from code' if from_code(call) else 'directly'}"
        return ""


def _not_available(edit: ContextEdit) -> Notice:
    return Notice(f"server-side {edit.title} is not available here")


def _well_formed(calls: list[Json]) -> bool:
    """Other servers may send calls that no result could be matched to."""
    named = all(isinstance(call.get(key), str) and call[key] for call in calls for key in ("id", "name"))
    return named and len({call["id"] for call in calls}) == len(calls)


def _to_send_back(content: list[Json]) -> list[Json]:
    """At a `fallback` block one model declined and another took over. The first one's calls are void."""
    handover = max((index for index, block in enumerate(content) if block["type"] == "fallback"), default=0)
    unanswered = open_server_calls(content)
    declined = [
        block
        for block in content[:handover]
        if block["type"] not in _VOID_IF_DECLINED and block.get("id") not in unanswered
    ]
    return [block for block in (*declined, *content[handover:]) if _can_be_sent_back(block)]


def _can_be_sent_back(block: Json) -> bool:
    """The API sends blank text, and thinking that was cut off before it was signed, but accepts neither."""
    match block["type"]:
        case "text":
            return bool(block.get("text", "").strip())
        case "thinking":
            return bool(block.get("signature"))
    return True


def _ending(reason: str | None, details: Json, model: str) -> Ending:
    match reason:
        case "refusal":
            category = f" ({details['category']})" if details.get("category") else ""
            explanation = f": {details['explanation']}" if details.get("explanation") else ""
            return Outcome.REFUSED, f"the model declined to go on{category}{explanation}"
        case "model_context_window_exceeded":
            return (
                Outcome.CONTEXT_FULL,
                f"the conversation has filled the context window of {model}; begin a new one",
            )
    return Outcome.STOPPED, f"the reply stopped for {reason or 'no stated reason'}, so nothing in it ran"
