"""Spans and the metric, as OpenTelemetry's own SDK records them."""

import json
import time

import pytest
from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from bashward import AsyncBashTool, BashTool, Config, TextEditorTool, ask_later
from bashward.agent import Agent, AsyncAgent
from bashward.integrations.tool_runner import runner_tool
from bashward.session import tracing
from tests.support.model_server import ModelServer, bash, reply
from tests.support.offline import offline

CONFIG = Config(policy={"ask": ["touch"], "deny": ["mkdir"]})
MODEL = "claude-opus-5-6"


@pytest.fixture
def reader():
    return InMemoryMetricReader()


@pytest.fixture
def spans(monkeypatch, reader, tmp_path):
    """Gives the spans that have ended. The API's setters work only once in a process."""
    assert not tracing.is_on()
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    monkeypatch.setattr(metrics._internal, "_METER_PROVIDER", MeterProvider([reader]))
    tracing._duration.cache_clear()
    with offline(tmp_path):
        yield exporter.get_finished_spans


def of_kind(spans, operation):
    return [span for span in spans() if span.attributes.get("gen_ai.operation.name") == operation]


def test_each_call_has_a_span_under_the_callers_and_no_text(workspace, spans, reader):
    def approve(request):
        time.sleep(0.05)
        return True

    shell = BashTool(workspace, config=CONFIG, approver=approve)
    with shell, trace.get_tracer("test").start_as_current_span("caller") as caller:
        shell.execute({"command": "touch private; echo private; exit 3"}, call_id="toolu_1")
        shell.run("mkdir private")
        TextEditorTool(shell).execute({"command": "view", "path": "private"})
    *calls, _ = spans()
    asked, denied, viewed = (dict(span.attributes) for span in calls)
    assert [span.name for span in calls] == [
        *["execute_tool bash"] * 2,
        f"execute_tool {TextEditorTool.name}",
    ]
    assert {span.parent.span_id for span in calls} == {caller.get_span_context().span_id}
    assert asked.pop("bashward.approval.wait") >= 0.05
    assert asked == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "bash",
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": "toolu_1",
        "process.exit.code": 3,
        "error.type": "tool_error",
        "bashward.status": "exited",
        "bashward.verdict": "ask",
    }
    assert (denied["bashward.verdict"], denied["error.type"]) == ("deny", "refused")
    assert not viewed.keys() & {"error.type", "gen_ai.tool.call.id", "process.exit.code"}
    assert not any("private" in span.to_json() for span in calls)
    [metric] = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
    assert (metric.name, metric.unit) == ("gen_ai.execute_tool.duration", "s")
    assert [point.count for point in metric.data.data_points] == [1, 1, 1]


def test_text_that_was_asked_for_is_redacted(workspace, spans, monkeypatch):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", "true")
    with BashTool(workspace, secrets={"KEY": "a-long-secret-value"}) as shell:
        shell.run("echo is a-long-secret-value")
    [span] = spans()
    assert json.loads(span.attributes["gen_ai.tool.call.arguments"])["command"].startswith(
        "echo is [REDACTED"
    )
    assert span.attributes["gen_ai.tool.call.result"].startswith("is [REDACTED")
    assert "secret-value" not in span.to_json()


def test_the_wait_of_a_question_that_was_put_off_spans_a_reopening(workspace, spans):
    with BashTool(workspace, config=CONFIG, approver=ask_later, session="s") as shell:
        request = shell.execute({"command": "touch f"}, call_id="toolu_1").request
    asked_at = time.time()
    with BashTool(workspace, config=CONFIG, approver=ask_later, session="s") as shell:
        waited = time.time() - asked_at
        shell.resolve(request.id, True)
    first, second = (span.attributes for span in spans())
    assert (first["bashward.status"], "error.type" in first) == ("pending", False)
    assert (second["gen_ai.tool.call.id"], second["process.exit.code"]) == ("toolu_1", 0)
    assert second["bashward.approval.wait"] >= waited


def test_a_call_under_the_tool_runner_is_counted_once(workspace, spans):
    with ModelServer(reply(bash("exit 4")), reply("Done.")) as server, BashTool(workspace) as shell:
        server.client().beta.messages.tool_runner(
            model=MODEL,
            max_tokens=99,
            messages=[{"role": "user", "content": "Go."}],
            tools=[runner_tool(shell)],
        ).until_done()
    [span] = of_kind(spans, "execute_tool")
    assert (span.attributes["process.exit.code"], span.attributes["bashward.verdict"]) == (4, "allow")


def check_run(spans):
    [run], [call] = of_kind(spans, "invoke_agent"), of_kind(spans, "execute_tool")
    assert call.parent.span_id == run.context.span_id
    assert {span.context.trace_id for span in spans()} == {run.context.trace_id}


def test_a_run_is_one_trace_whose_span_does_not_leak_to_its_reader(workspace, spans):
    with ModelServer(reply("Hm.", bash("true")), reply("Done.")) as server, BashTool(workspace) as shell:
        for _ in Agent(server.client(), shell, model=MODEL).run("Go."):
            assert not trace.get_current_span().is_recording()
    check_run(spans)


@pytest.mark.anyio
async def test_so_is_an_async_run(workspace, spans):
    with ModelServer(reply("Hm.", bash("true")), reply("Done.")) as server:
        async with AsyncBashTool(workspace) as shell, server.client(asynchronous=True) as client:
            async for _ in AsyncAgent(client, shell, model=MODEL).run("Go."):
                assert not trace.get_current_span().is_recording()
    check_run(spans)
