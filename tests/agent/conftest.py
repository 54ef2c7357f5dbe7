import asyncio
import contextlib

import pytest

from bashward import AsyncBashTool, BashTool, Config
from bashward.agent import Agent, AsyncAgent, loop
from tests.support.model_server import ModelServer
from tests.support.offline import offline


@pytest.fixture(autouse=True)
def stay_offline(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(loop, "RETRY_DELAYS", (0.001,) * len(loop.RETRY_DELAYS))
    with offline(tmp_path_factory.mktemp("home")):
        yield


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


class Rig:
    """A real sandbox and client, sync or async, behind one blocking face, so that a test covers both."""

    def __init__(self, server, workspace, stack, asynchronous):
        self.server, self.asynchronous, self._stack = server, asynchronous, stack
        self._runner = stack.enter_context(asyncio.Runner())
        self._workspace = workspace
        self.bash = self.own_tool(config=Config(policy={"preset": "sandbox-only"}))

    def own_tool(self, **options):
        kind = AsyncBashTool if self.asynchronous else BashTool
        return self._own(kind(self._workspace, **options), "aclose")

    def wait_for(self, outcome):
        """What a method of the tool gave, awaited if need be."""
        return self._runner.run(outcome) if self.asynchronous else outcome

    def agent(self, platform="anthropic", server=None, **options):
        client = (server or self.server).client(platform, asynchronous=self.asynchronous)
        return (AsyncAgent if self.asynchronous else Agent)(self._own(client, "close"), self.bash, **options)

    def run(self, agent, task="go", *, until=lambda event: False, **options):
        """The run's events, as far as the first for which `until` holds."""
        seen = []

        async def collect():
            async for event in agent.run(task, **options):
                seen.append(event)
                if until(event):
                    break

        if self.asynchronous:
            self._runner.run(collect())
            return seen
        for event in agent.run(task, **options):
            seen.append(event)
            if until(event):
                break
        return seen

    def _own(self, thing, closer):
        self._stack.callback(
            lambda: self._runner.run(getattr(thing, closer)()) if self.asynchronous else thing.close()
        )
        return thing


@pytest.fixture(params=["sync", "async"])
def rig(request, server, workspace):
    with contextlib.ExitStack() as stack:
        yield Rig(server, workspace, stack, request.param == "async")
