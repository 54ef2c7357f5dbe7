"""OpenTelemetry's spans and metric, by the GenAI conventions. It loads nothing until a provider is set."""

import inspect
import json
import os
import sys
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, TypeVar

from bashward.session.approval import ApprovalRequest
from bashward.session.call import Call
from bashward.tool.result import Result, Status

_R = TypeVar("_R", bound=Result)
_T = TypeVar("_T")

_CONTENT = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_OPERATION, _NAME, _ID = "gen_ai.operation.name", "gen_ai.tool.name", "gen_ai.tool.call.id"
_MOST_CONTENT = 30_000
_BUCKETS = [0.01 * 2**power for power in range(14)]


def is_on() -> bool:
    """Whether the application has set a provider. The API's own stand-ins do nothing."""
    for module, getter in (
        ("opentelemetry.trace", "get_tracer_provider"),
        ("opentelemetry.metrics", "get_meter_provider"),
    ):
        provider = getattr(sys.modules.get(module), getter, None)
        if provider and not type(provider()).__module__.startswith(module):
            return True
    return False


async def traced_call(name: str, call: Call, work: Callable[[], Awaitable[_R]]) -> _R:
    """Await `work`, which answers a call of the tool `name`, within that call's span."""
    from opentelemetry import trace

    if approver := call.approver:

        async def timed(request: ApprovalRequest) -> Any:
            asked_at = time.perf_counter()
            try:
                return await answer if inspect.isawaitable(answer := approver(request)) else answer
            finally:
                call.approval_wait += time.perf_counter() - asked_at

        call.approver = timed

    labels = {_OPERATION: "execute_tool", _NAME: name, "gen_ai.tool.type": "function"}
    began_at, span = time.perf_counter(), trace.get_current_span()
    is_shared = _is_for(span, name, call.id)
    if not is_shared:
        attributes = labels | ({_ID: call.id} if call.id else {})
        span = trace.get_tracer("bashward").start_span(f"execute_tool {name}", attributes=attributes)
    try:
        with _as_current(span):
            result = await work()
        if result.is_error and result.status is not Status.PENDING:
            labels["error.type"] = "tool_error" if result.status is Status.EXITED else result.status.value
        if span.is_recording():
            span.set_attributes(_facts(name, call, result))
        return result
    except BaseException as error:
        labels["error.type"] = type(error).__qualname__
        raise
    finally:
        _duration().record(time.perf_counter() - began_at, labels)
        if error_type := labels.get("error.type"):
            _set_error(span, error_type)
        if not is_shared:
            span.end()


def traced_run(model: str, events: Generator[_T, None, None]) -> Generator[_T, None, None]:
    """An agent's events. Its span is current only while it works, and never in the code that reads them."""
    with _run_span(model) as working, closing(events):
        while True:
            with working():
                if (event := next(events, None)) is None:
                    return
            yield event


async def traced_async_run(model: str, events: AsyncGenerator[_T, None]) -> AsyncGenerator[_T, None]:
    with _run_span(model) as working:
        async with aclosing(events):
            while True:
                with working():
                    if (event := await anext(events, None)) is None:
                        return
                yield event


@contextmanager
def _run_span(model: str) -> Iterator[Callable[[], AbstractContextManager[object]]]:
    if not is_on():
        yield nullcontext
        return
    from opentelemetry import trace

    attributes = {
        _OPERATION: "invoke_agent",
        "gen_ai.provider.name": "anthropic",
        "gen_ai.request.model": model,
    }
    span = trace.get_tracer("bashward").start_span("invoke_agent", attributes=attributes)
    try:
        yield partial(_as_current, span)
    except Exception as error:
        _set_error(span, type(error).__qualname__)
        raise
    finally:
        span.end()


def _is_for(span: Any, name: str, call_id: str | None) -> bool:
    """Whether a framework has opened this span for the same call, which must not be counted twice."""
    known = getattr(span, "attributes", None) or {}
    if not span.is_recording() or known.get(_OPERATION) != "execute_tool" or call_id is None:
        return False
    return bool(known[_ID] == call_id if _ID in known else known.get(_NAME) == name)


def _facts(name: str, call: Call, result: Result) -> dict[str, Any]:
    facts = {
        _ID: call.id,
        "process.exit.code": result.exit_code if name == "bash" else None,
        "bashward.status": result.status.value,
        "bashward.verdict": call.judged.get("verdict"),
        "bashward.approval.wait": call.approval_wait if call.approval_wait else None,
    }
    if os.environ.get(_CONTENT, "").lower() in ("true", "span_only", "span_and_event"):
        if command := call.judged.get("command"):
            facts["gen_ai.tool.call.arguments"] = json.dumps({"command": command[:_MOST_CONTENT]})
        facts["gen_ai.tool.call.result"] = result.content
    return {key: value for key, value in facts.items() if value is not None}


def _as_current(span: Any) -> AbstractContextManager[object]:
    """An exception's text stays out of the span, since it is not redacted."""
    from opentelemetry import trace

    return trace.use_span(span, record_exception=False, set_status_on_exception=False)


def _set_error(span: Any, error_type: str) -> None:
    from opentelemetry import trace

    span.set_attribute("error.type", error_type)
    span.set_status(trace.StatusCode.ERROR)


@cache
def _duration() -> Any:
    from opentelemetry import metrics

    return metrics.get_meter("bashward").create_histogram(
        "gen_ai.execute_tool.duration",
        unit="s",
        description="How long a tool call took.",
        explicit_bucket_boundaries_advisory=_BUCKETS,
    )
