"""A deep agent that pauses for approvals, in the current folder. Needs the deepagents extra.

export ANTHROPIC_API_KEY=...
python deep_agent.py "Count the lines of Python here"
"""

import sys

from deepagents import create_deep_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from bashward import BashTool
from bashward.integrations.deepagents import BashwardBackend, pause_for_approval

task = " ".join(sys.argv[1:]) or "Describe this folder."
thread = {"configurable": {"thread_id": "example"}}

with BashTool(".", approver=pause_for_approval) as bash:
    agent = create_deep_agent(
        "anthropic:claude-opus-5-6",
        system_prompt=bash.system_prompt(),
        backend=BashwardBackend(bash),
        checkpointer=InMemorySaver(),
    )
    state = agent.invoke({"messages": task}, thread)
    while pauses := state.get("__interrupt__"):
        # With !r, no control character in the model's command can hide a part of it.
        commands = {pause.id: pause.value["command"] for pause in pauses}
        answers = {id: input(f"Run {command!r}? [y/N] ") == "y" for id, command in commands.items()}
        state = agent.invoke(Command(resume=answers), thread)
    print(state["messages"][-1].text)
