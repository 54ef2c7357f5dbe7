"""The files under $BASHWARD_OUTPUT, which hold what was cut from results."""

import asyncio
from collections import deque
from collections.abc import Callable

from bashward.config.output import OutputConfig
from bashward.errors import BashwardError
from bashward.host.threads import on_thread
from bashward.output import Captured
from bashward.sandbox import Sandbox


class KeptOutput:
    """Redacts and stores after the result has gone out, while the model thinks. The oldest files give way."""

    def __init__(self, sandbox: Sandbox, config: OutputConfig, notify: Callable[[str], None]) -> None:
        self.bytes_per_call = min(config.keep_per_call, config.keep_per_shell)
        self._bytes_per_shell = config.keep_per_shell
        self._sandbox = sandbox
        self._notify = notify
        self._files: deque[tuple[str, int]] = deque()
        self._storing: asyncio.Task[None] | None = None

    def path_of(self, name: str) -> str | None:
        return f"$BASHWARD_OUTPUT/{name}" if self.bytes_per_call else None

    def keep(self, name: str, captured: Captured) -> None:
        if self.bytes_per_call:
            self._storing = asyncio.create_task(self._store(name, captured, self._storing))

    async def settled(self) -> None:
        """Wait until every file that a result has named is there."""
        if self._storing:
            await asyncio.wait([self._storing])
            self._storing = None

    async def _store(self, name: str, captured: Captured, earlier: asyncio.Task[None] | None) -> None:
        if earlier:
            await earlier
        try:
            data = await on_thread("keep", captured.kept)
            while self._files and sum(size for _, size in self._files) + len(data) > self._bytes_per_shell:
                await self._sandbox.keep_output(self._files.popleft()[0], None)
            await self._sandbox.keep_output(name, data)
            self._files.append((name, len(data)))
        except (BashwardError, RuntimeError) as error:  # RuntimeError: the interpreter is exiting
            self._notify(f"{self.path_of(name)} could not be saved: {error}")
