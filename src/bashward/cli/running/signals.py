"""What Ctrl-C means at each moment of a run, and the signals that end it."""

import math
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from bashward.session.approval import Approval, ApprovalRequest, Approver

AGAIN_SECONDS = 10
"""A second Ctrl-C within this time is meant for the run, even if the next command has begun."""


class Signals:
    """Between calls a signal raises KeyboardInterrupt. During one it lets the call end with a true result."""

    def __init__(self) -> None:
        self.stop_command: Callable[[], object] | None = None
        """Set while a call is under way."""
        self.stopping = False
        """The run is to end as soon as this call has."""
        self._number: int = signal.SIGINT
        self._asking = False
        self._last = -math.inf

    @property
    def exit_code(self) -> int:
        return 128 + self._number

    @property
    def terminated(self) -> bool:
        return self._number != signal.SIGINT

    def new_task(self) -> None:
        self.stop_command, self.stopping, self._last = None, False, -math.inf

    @contextmanager
    def installed(self) -> Iterator[None]:
        # Under nohup, SIGHUP is ignored and stays so.
        hangup = [] if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else [signal.SIGHUP]
        numbers = (signal.SIGINT, signal.SIGTERM, *hangup)
        before = {number: signal.signal(number, self._handle) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def around(self, approver: Approver, asking: Callable[[], AbstractContextManager[None]]) -> Approver:
        """`approver`, such that a signal during its question refuses the call and ends the run."""

        def ask(request: ApprovalRequest) -> bool | Approval:
            try:
                self._asking = True
                with asking():
                    return approver(request)
            except KeyboardInterrupt:
                return Approval(False, "the user stopped the run instead of answering")
            finally:
                self._asking = False

        return ask

    def _handle(self, number: int, _frame: object) -> None:
        if number != signal.SIGINT:
            self._number = number
        if self._asking or self.stopping or not self.stop_command:
            self.stopping = True
            raise KeyboardInterrupt
        now = time.monotonic()
        self.stopping = self.terminated or now - self._last < AGAIN_SECONDS
        self._last = now
        self.stop_command()
