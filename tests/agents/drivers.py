"""One way to use each framework. All that a conversation needs to go on is kept in the folder `state`.

As a program, it answers the open question from a new process: FRAMEWORK WORKSPACE STATE yes|no
"""

import asyncio
import sys
from pathlib import Path

from bashward import BashTool, Config, ask_later

MODEL = "claude-opus-5-6"
CONFIG = Config(policy={"ask": ["rm"]})


class ClaudeAgentSdk:
    def __init__(self, bash, state, **options):
        self._bash, self._saved, self._options = bash, state / "session", options

    def run(self, task="Go."):
        """The id of the call that waits, or None."""
        return asyncio.run(self._query(task))

    def answer(self, is_yes):
        self._bash.resolve(self._bash.pending().id, is_yes)
        return asyncio.run(self._query(None, resume=self._saved.read_text()))

    async def _query(self, task, **options):
        import claude_agent_sdk as sdk

        from bashward.integrations.claude_agent_sdk import sandboxed_options

        program = Path(sdk.__file__).with_name("_bundled") / "claude"
        options = sandboxed_options(self._bash, model=MODEL, cli_path=program, **self._options, **options)
        async with sdk.ClaudeSDKClient(options) as client:
            if task:
                await client.query(task)
            *_, result = [message async for message in client.receive_response()]
        assert not result.is_error, result
        self._saved.write_text(result.session_id)
        return result.deferred_tool_use and result.deferred_tool_use.id


class PydanticAi:
    def __init__(self, bash, state):
        from pydantic_ai import Agent, DeferredToolRequests

        from bashward.integrations.pydantic_ai import BashToolset

        self._saved = state / "messages.json"
        outputs = [str, DeferredToolRequests]
        self._agent = Agent(f"anthropic:{MODEL}", toolsets=[BashToolset(bash)], output_type=outputs)

    def run(self, task="Go.", **options):
        result = asyncio.run(self._agent.run(task, **options))
        self._saved.write_bytes(result.all_messages_json())
        self.waiting = [] if isinstance(result.output, str) else result.output.approvals
        self._saved.with_name("waiting").write_text(" ".join(call.tool_call_id for call in self.waiting))
        return self.waiting[0].tool_call_id if self.waiting else None

    def answer(self, is_yes):
        from pydantic_ai import DeferredToolResults, ModelMessagesTypeAdapter

        first, *held = self._saved.with_name("waiting").read_text().split()
        return self.run(
            None,
            message_history=ModelMessagesTypeAdapter.validate_json(self._saved.read_bytes()),
            deferred_tool_results=DeferredToolResults(approvals={first: is_yes} | dict.fromkeys(held, True)),
        )


class Deepagents:
    def __init__(self, bash, state, **options):
        self._bash, self._saved, self._options = bash, state / "graph.db", options

    def run(self, task="Go."):
        return self.invoke({"messages": task})

    def answer(self, is_yes):
        from langgraph.types import Command

        return self.invoke(Command(resume={"approved": is_yes}))

    def invoke(self, given):
        from deepagents import create_deep_agent
        from langgraph.checkpoint.sqlite import SqliteSaver

        from bashward.integrations.deepagents import BashwardBackend

        with SqliteSaver.from_conn_string(str(self._saved)) as saver:
            backend = BashwardBackend(self._bash)
            agent = create_deep_agent(
                f"anthropic:{MODEL}", backend=backend, checkpointer=saver, **self._options
            )
            pauses = agent.invoke(given, {"configurable": {"thread_id": "one"}}).get("__interrupt__", [])
        assert len({pause.id for pause in pauses}) <= 1
        return pauses[0].value["tool_call_id"] if pauses else None


DRIVERS = {"claude_agent_sdk": ClaudeAgentSdk, "pydantic_ai": PydanticAi, "deepagents": Deepagents}


def open_tool(workspace, session="ticket"):
    return BashTool(workspace, config=CONFIG, approver=ask_later, session=session)


if __name__ == "__main__":
    framework, workspace, state, word = sys.argv[1:]
    with open_tool(workspace) as bash:
        assert DRIVERS[framework](bash, Path(state)).answer(word == "yes") is None
