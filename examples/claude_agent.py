"""The Claude Agent SDK, sandboxed in the current folder. Needs the claude-agent-sdk extra.

export ANTHROPIC_API_KEY=...
python claude_agent.py "Count the lines of Python here"
"""

import asyncio
import sys

from claude_agent_sdk import PermissionResultAllow, PermissionResultDeny, ResultMessage, query

from bashward import AsyncBashTool
from bashward.integrations.claude_agent_sdk import sandboxed_options


async def ask(name, call, context):
    # As a dict is printed, no control character in the model's command can hide a part of it.
    answer = await asyncio.to_thread(input, f"Run {call}? [y/N] ")
    return PermissionResultAllow() if answer == "y" else PermissionResultDeny(message="the user said no")


async def main(task):
    async with AsyncBashTool(".") as bash:
        options = sandboxed_options(bash, model="claude-opus-5-6", can_use_tool=ask)
        async for message in query(prompt=task, options=options):
            if isinstance(message, ResultMessage):
                print(message.result)


asyncio.run(main(" ".join(sys.argv[1:]) or "Describe this folder."))
