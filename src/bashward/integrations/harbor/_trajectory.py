"""A run's events as a trajectory in Harbor's format, ATIF."""

import json
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harbor.models.agent.context import AgentContext
from harbor.models.trajectories import Trajectory

from bashward.agent import events


class Recorder:
    def __init__(self, version: str, model: str, session: str | None, system: str, instruction: str) -> None:
        self._head = {
            "session_id": session,
            "agent": {"name": "bashward", "version": version, "model_name": model},
        }
        self._steps: list[dict[str, Any]] = []
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._add("system", system)
        self._add("user", instruction)

    def take(self, event: events.Event) -> None:
        step = self._steps[-1]
        match event:
            case events.Text():
                self._text.append(event.text)
            case events.Thinking():
                self._thinking.append(event.text)
            case events.TurnEnded(usage=usage):
                self._add(
                    "agent",
                    "".join(self._text),
                    reasoning_content="".join(self._thinking) or None,
                    metrics={
                        "prompt_tokens": _prompt_tokens(usage),
                        "completion_tokens": usage.output_tokens,
                        "cached_tokens": usage.cache_read_input_tokens,
                        "extra": {"cache_creation_input_tokens": usage.cache_creation_input_tokens},
                    },
                    # A reply that broke off cost tokens too, though the model never sees it again.
                    extra={"stop_reason": event.stop_reason, "kept": event.kept},
                )
                self._text, self._thinking = [], []
            case events.CallStarted():
                arguments = event.input if isinstance(event.input, dict) else {"input": event.input}
                call = {"tool_call_id": event.id, "function_name": event.name, "arguments": arguments}
                step.setdefault("tool_calls", []).append(call)
            case events.CallFinished(result=result):
                facts = {"status": str(result.status), "exit_code": result.exit_code}
                answer = {"source_call_id": event.id, "content": result.content, "extra": facts}
                step.setdefault("observation", {"results": []})["results"].append(answer)

    def report(self, usage: events.Usage, context: AgentContext, file: Path) -> None:
        context.n_input_tokens = _prompt_tokens(usage)
        context.n_cache_tokens = usage.cache_read_input_tokens
        context.n_output_tokens = usage.output_tokens
        totals = {
            "total_prompt_tokens": context.n_input_tokens,
            "total_completion_tokens": context.n_output_tokens,
            "total_cached_tokens": context.n_cache_tokens,
            "total_steps": len(self._steps),
        }
        trajectory = Trajectory.model_validate({**self._head, "steps": self._steps, "final_metrics": totals})
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(trajectory.model_dump(exclude_none=True), indent=2))

    def _add(self, source: str, message: str, **fields: Any) -> None:
        number, now = len(self._steps) + 1, datetime.now(UTC).isoformat()
        self._steps.append(
            {"step_id": number, "timestamp": now, "source": source, "message": message, **fields}
        )


def _prompt_tokens(usage: events.Usage) -> int:
    """Harbor counts cached input as input."""
    return usage.total - usage.output_tokens
