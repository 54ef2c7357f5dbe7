"""How a feature that is built on a session, such as jobs or checkpoints, takes part in its life."""

from collections.abc import Awaitable, Callable
from typing import Any

from bashward.checkpoints.values import Change
from bashward.policy import Decision
from bashward.sandbox import Incident
from bashward.session.call import Call


class Extension:
    """`Session.use` makes and registers one. Every hook does nothing by default."""

    async def start(self, call: Call, start_sandbox: Callable[[], Awaitable[None]]) -> None:
        """Must await `start_sandbox`. After a failure `close` follows, and `start` may be tried again."""
        await start_sandbox()

    async def reconsider(self, call: Call, decision: Decision) -> Decision:
        """After the policy has judged a call, and before anybody is asked."""
        return decision

    async def begin_call(self, command: str, decision: Decision) -> str | None:
        """Just before a call runs: why it must not after all, or None."""
        return None

    async def after_command(self) -> None:
        """A command has ended. A notice that is added now is in its own result."""

    async def finish_call(self) -> tuple[tuple[Change, ...], dict[str, Any]]:
        """After it ran: the files that it changed, and more fields for its record in the log."""
        return (), {}

    def take_news(self) -> list[str]:
        """Notices for the result that is being made."""
        return []

    def running_jobs(self) -> list[str]:
        """A redacted line for each piece of background work that would end with this process."""
        return []

    def on_incident(self, incident: Incident) -> None:
        """A guard has seen something."""

    async def before_processes_end(self) -> None:
        """A restart or the close is about to end every process."""

    def after_processes_end(self) -> None:
        """Follows `before_processes_end`, even after a failure."""

    async def interrupt(self) -> None:
        """The session is closing: end the work that goes on beside the calls."""

    async def close(self) -> None:
        """After the last call, while the sandbox still stands."""
