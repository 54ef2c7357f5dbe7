"""Driving a local sandbox directly, without the shell on top."""

import asyncio
import contextlib
import os
import shlex
import subprocess
from pathlib import Path

from bashward.config import Config
from bashward.sandbox import SandboxSpec, create_sandbox


class Box:
    def __init__(self, workspace, *, private=(), config=None, **settings):
        self.incidents = []
        config = config or Config(sandbox=settings)
        self.sandbox = create_sandbox(
            SandboxSpec(config, workspace.resolve(), private, self.incidents.append)
        )

    async def __aenter__(self):
        try:
            await self.sandbox.start()
        except BaseException:
            await self.sandbox.close()
            raise
        return self

    async def __aexit__(self, *_):
        await self.sandbox.close()

    async def call(self, script):
        """One call as the shell would make it, in a bash of its own: the status and the output."""
        self.incidents.clear()
        await self.sandbox.before_call()
        exports = "".join(f"export {k}={shlex.quote(v)}\n" for k, v in self.sandbox.environment().items())
        status, output = await self.sandbox.execute(
            ["bash", "-c", exports + script], max_output=1 << 20, timeout=60
        )
        text = output.decode(errors="replace")
        await self.sandbox.after_call(status != 0, text)
        return status, text

    async def output(self, script):
        """What a call that must succeed printed."""
        status, text = await self.call(script)
        assert status == 0, text
        return text

    async def failure(self, script):
        """What a call that must fail printed."""
        status, text = await self.call(script)
        assert status != 0, text
        return text

    @property
    def guards_met(self):
        return [incident.facts["wall"] for incident in self.incidents if incident.kind == "wall"]


def on_host(folder, script):
    """Run bash outside any sandbox, with a git that has a name and none of this machine's settings."""
    names = {
        f"GIT_{who}_{what}": "t@example.com" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    # While root lends its files to a container, they seem to be another user's.
    names |= {"GIT_CONFIG_PARAMETERS": "'safe.directory=*'"}
    environment = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1", **names}
    done = subprocess.run(
        ["bash", "-ec", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def processes_named(word):
    """The host's ids of the processes that have `word` in their command line."""
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if word.encode() in (entry / "cmdline").read_bytes():
                found.append(int(entry.name))
    return found


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)
