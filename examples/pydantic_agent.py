"""A Pydantic AI agent that stops for approvals, in the current folder. Needs the pydantic-ai extra.

export ANTHROPIC_API_KEY=...
python pydantic_agent.py "Count the lines of Python here"
"""

import sys

from pydantic_ai import Agent, DeferredToolRequests

from bashward import BashTool, ask_later
from bashward.integrations.pydantic_ai import BashToolset


def approves(facts):
    # A call that only waits for an earlier one is judged when its turn comes.
    # With !r, no control character in the model's command can hide a part of it.
    return "waits_for" in facts or input(f"Run {facts['command']!r}? [y/N] ") == "y"


with BashTool(".", approver=ask_later) as bash:
    agent = Agent(
        "anthropic:claude-opus-5-6", toolsets=[BashToolset(bash)], output_type=[str, DeferredToolRequests]
    )
    result = agent.run_sync(" ".join(sys.argv[1:]) or "Describe this folder.")
    while isinstance(requests := result.output, DeferredToolRequests):
        answers = requests.build_results(
            approvals={id: approves(facts) for id, facts in requests.metadata.items()}
        )
        result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=answers)
    print(result.output)
