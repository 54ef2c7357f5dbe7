"""The files under $BASHWARD_OUTPUT, which hold what was cut from results."""

import asyncio
from collections import deque
from collections.abc import Callable

from bashward.config import changed_keys
from bashward.config.output import OutputConfig
from bashward.errors import BashwardError
from bashward.host.threads import on_thread
from bashward.output import Captured
from bashward.sandbox import Sandbox
from bashward.session.call import Call

_MOST_UNSTORED = 3
"""Each holds its output in memory."""


class KeptOutput:
    """Redacts and stores after the result has gone out, while the model thinks. The oldest files give way."""

    def __init__(self, sandbox: Sandbox, config: OutputConfig, notify: Callable[[str], None]) -> None:
        self.bytes_per_call = min(config.keep_per_call, config.keep_per_shell)
        if sandbox.traits.most_kept and "keep_per_call" not in changed_keys(config):
            self.bytes_per_call = min(self.bytes_per_call, sandbox.traits.most_kept)
        self._bytes_per_shell = config.keep_per_shell
        self._sandbox = sandbox
        self._notify = notify
        self._files: deque[tuple[str, int]] = deque()
        self._storing: dict[asyncio.Task[None], str] = {}
        """With the name of each one's file, oldest first."""
        self._redacting: asyncio.Task[bytes] | None = None
        self._is_read = False
        self._closed = False

    def path_of(self, name: str) -> str | None:
        return f"$BASHWARD_OUTPUT/{name}" if self.bytes_per_call else None

    def keep(self, name: str, captured: Captured) -> None:
        if self.bytes_per_call:
            task = asyncio.create_task(self._store(name, captured, list(self._storing)))
            self._storing[task] = name
            task.add_done_callback(self._storing.pop)

    async def wait_for_files(self, call: Call, seconds: float, command: str | None = None) -> None:
        """Wait that long at most for the files that results have named. Raises Interrupted.

        A command waits only if it, or an earlier one, has named their folder.
        """
        self._is_read = self._is_read or "BASHWARD_OUTPUT" in (command or "")
        may_read = self._is_read or command is None
        if not self._storing or not (may_read or len(self._storing) > _MOST_UNSTORED):
            return
        tasks = list(self._storing)[: None if may_read else 1]
        _, late = await call.wait(lambda: asyncio.wait(tasks, timeout=seconds))
        for task in late if may_read else ():
            if name := self._storing.get(task):
                self._notify(f"{self.path_of(name)} was still being saved when this call began")

    async def close(self) -> None:
        """Give up the files that are not being written yet."""
        self._closed = True
        if self._redacting:
            self._redacting.cancel()
        if self._storing:
            await asyncio.wait(list(self._storing))

    async def _store(self, name: str, captured: Captured, earlier: list[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)
        if self._closed:
            return
        try:
            self._redacting = asyncio.create_task(on_thread("keep", captured.kept))
            try:
                data = await self._redacting
            finally:
                self._redacting = None
            while self._files and sum(size for _, size in self._files) + len(data) > self._bytes_per_shell:
                await self._sandbox.keep_output(self._files.popleft()[0], None)
            await self._sandbox.keep_output(name, data)
            self._files.append((name, len(data)))
        except BashwardError as error:
            self._notify(f"{self.path_of(name)} could not be saved: {error}")
