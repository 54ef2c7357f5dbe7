"""Borrowing the user's terminal for a question, and handing it back as it was."""

import fcntl
import os
import select
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TextIO

_STDIN = 0
_INPUT_FLAGS, _OUTPUT_FLAGS, _LOCAL_FLAGS, _CHARACTERS = 0, 1, 3, 6
_CTRL_C = b"\x03"


class CtrlC(Exception):
    """The user pressed it at our prompt, where it sends no signal."""


class Terminal:
    def __init__(self, screen: TextIO) -> None:
        self.screen = screen

    @property
    def size(self) -> os.terminal_size:
        columns, lines = os.get_terminal_size(_STDIN)
        return os.terminal_size((columns or 80, lines or 24))

    def discard_typing(self) -> None:
        """Keys pressed before a question was on the screen are no answer to it."""
        self.screen.flush()
        termios.tcflush(_STDIN, termios.TCIFLUSH)

    def read_line(self) -> str:
        """Raises EOFError or CtrlC unless the line is ended with Enter."""
        self.screen.flush()
        # Another program may have left the terminal non-blocking. `sys.stdin` may hold old input.
        select.select([_STDIN], [], [])
        line = os.read(_STDIN, 1 << 16)
        if line.endswith(b"\n"):
            return line.decode(self.screen.encoding, errors="replace").strip()
        self.screen.write("\n")
        raise CtrlC if line.endswith(_CTRL_C) else EOFError


def is_available() -> bool:
    """Whether standard input is a terminal that we may use. A background job that tried would be stopped."""
    if not os.isatty(_STDIN):
        return False
    try:
        return os.tcgetpgrp(_STDIN) == os.getpgrp()
    except OSError:
        return True  # It is not our controlling terminal, so there is no job control.


@contextmanager
def borrow() -> Iterator[Terminal]:
    """Questions go to the terminal that answers come from, wherever stdout and stderr lead."""
    with ExitStack() as stack:
        if fcntl.fcntl(_STDIN, fcntl.F_GETFL) & (os.O_ACCMODE | os.O_NONBLOCK) == os.O_RDWR:
            descriptor = os.dup(_STDIN)
        else:
            descriptor = os.open(os.ttyname(_STDIN), os.O_WRONLY | os.O_NOCTTY)
        screen = stack.enter_context(open(descriptor, "w", errors="backslashreplace"))
        original = termios.tcgetattr(_STDIN)
        try:
            _read_by_lines()
            yield Terminal(screen)
        finally:
            with suppress(OSError, termios.error):  # The terminal may be gone.
                termios.tcsetattr(_STDIN, termios.TCSANOW, original)


def _read_by_lines() -> None:
    mode = termios.tcgetattr(_STDIN)
    mode[_INPUT_FLAGS] |= termios.ICRNL
    mode[_OUTPUT_FLAGS] |= termios.OPOST | termios.ONLCR
    mode[_LOCAL_FLAGS] |= termios.ICANON | termios.ECHO
    # Ctrl-C ends the line instead of sending a signal. A signal would leave the question open if its
    # handler does not raise, or if this is not the main thread.
    mode[_CHARACTERS][termios.VINTR] = os.fpathconf(_STDIN, "PC_VDISABLE")
    mode[_CHARACTERS][termios.VEOL] = _CTRL_C
    termios.tcsetattr(_STDIN, termios.TCSANOW, mode)
