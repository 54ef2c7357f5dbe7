"""The arguments of `job`. The policy and the host read them here, so both take them the same way. Pure."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field

USAGE = """\
usage: job start [--terminal] TEXT    run bash text in the background
       job list
       job output N [--all]           what it printed since it was last read, or all that is kept
       job wait N [--for TEXT] [--timeout SECONDS]
       job send N [LINE] [--key ctrl-c] [--for TEXT] [--timeout SECONDS]
       job kill N
"""
EDITS_LINE = "edits or recalls a shell's line, so what it runs cannot be read; type the whole command"
_OPTIONS = {
    "start": ("--terminal",),
    "list": (),
    "output": ("--all",),
    "wait": ("--for", "--timeout"),
    "send": ("--key", "--for", "--timeout"),
    "kill": (),
    "help": (),
}
VERBS = (*_OPTIONS, "--help", "-h")
_VALUED = ("--for", "--timeout", "--key")
_KEYS = {
    **{f"ctrl-{chr(code + 96)}": chr(code) for code in range(1, 27)},
    "ctrl-\\": "\x1c",
    "enter": "\r",
    "tab": "\t",
    "space": " ",
    "escape": "\x1b",
    "backspace": "\x7f",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
}
_SHELLS = r"(?:r?ba|da|a|m?k|z|t?c|fi)?sh"
# What is typed into these goes to a shell that cannot be seen.
_RELAYS = r"ssh|mosh|tmux|screen|nix-shell"
_OWN_INPUT = r"/dev/(?:stdin|tty|fd/0)|/proc/self/fd/0"
_STARTS_SHELL = re.compile(
    rf"""(?:(?<![\w.-]){_SHELLS}|\$\{{?SHELL\}}?)["']?(?:[ \t]+-[-\w]+)*[ \t]*(?:\Z|[;&|)\n]|\d?>)"""
    rf"|(?<![\w.-])(?:{_RELAYS})(?![\w./-])"
    rf"""|(?<![\w.-])(?:source|\.|{_SHELLS})[ \t]+["']?(?:{_OWN_INPUT})"""
    # A loop that is a shell in all but name.
    r"|(?<![\w.-])read\s[\s\S]{0,200}?(?<![\w.-])eval\s"
)
# A shell edits its line with these, recalls an earlier one, or completes a word.
_EDITS_LINE = re.compile(
    r"[\x00-\x02\x05-\x09\x0b\x0e-\x19\x1b\x1d-\x1f\x7f]|(?<![$\\{])![!\w?$^*#-]|(?:\A|\n)\^"
)


class UsageError(Exception):
    pass


@dataclass(slots=True)
class JobCommand:
    verb: str
    job: str = ""
    """Its number, as it was written."""
    text: str | None = None
    """What to run, or the line to type."""
    keys: str = ""
    flags: set[str] = field(default_factory=set)
    until: str | None = None
    timeout: str | None = None

    @property
    def typed(self) -> str:
        """A line ends with Enter, unless keys are named to follow it."""
        return (self.text or "").replace("\n", "\r") + (self.keys or "\r")

    @property
    def seconds(self) -> float:
        if self.timeout is None:
            return math.inf
        if not re.fullmatch(r"(\d{1,9}\.?\d*|\.\d+)s?", self.timeout, re.ASCII):
            raise UsageError(f"--timeout takes a number of seconds, not {self.timeout[:40]!r}")
        return float(self.timeout.removesuffix("s"))


def parse(words: Sequence[str]) -> JobCommand:
    """Raises UsageError."""
    verb = "help" if words and words[0] in ("--help", "-h") else words[0] if words else ""
    if verb not in _OPTIONS:
        raise UsageError(f"there is no subcommand {verb[:40]!r}" if verb else "name a subcommand")
    command, rest = JobCommand(verb), list(reversed(words[1:]))
    operands: list[str] = []
    while rest:
        word = rest.pop()
        name, equals, value = word.partition("=")
        # Several words after `start` are a command, and its options are its own.
        if word == "--" and not (verb == "start" and operands):
            operands += reversed(rest)
            break
        if name not in _OPTIONS[verb] or (verb == "start" and operands and (operands[1:] or rest)):
            if word.startswith("-") and not (operands and verb in ("start", "send")):
                raise UsageError(f"{verb} has no option {word[:40]!r}")
            operands.append(word)
        elif name not in _VALUED:
            command.flags.add(name)
        elif not (equals or rest):
            raise UsageError(f"{name} needs a value")
        else:
            _set(command, name, value if equals else rest.pop())
    _take_operands(command, operands)
    return command


def _set(command: JobCommand, name: str, value: str) -> None:
    if name == "--timeout":
        command.timeout = value
    elif name == "--for":
        if not value:
            raise UsageError("--for needs some text")
        command.until = value
    elif key := _KEYS.get(re.sub(r"\A(?:ctrl\+|c-|\^)", "ctrl-", value.lower())):
        command.keys += key
    else:
        named = ", ".join(name for name in _KEYS if not name.startswith("ctrl-"))
        raise UsageError(f"there is no key {value[:40]!r}; the keys are ctrl-a to ctrl-z, {named}")


def _take_operands(command: JobCommand, operands: list[str]) -> None:
    if command.verb == "start":
        if not "".join(operands).strip():
            raise UsageError("start needs the text to run")
        command.text = shlex.join(operands) if operands[1:] else operands[0]
        return
    if command.verb not in ("list", "help"):
        if not operands:
            raise UsageError(f"{command.verb} needs a job's number")
        command.job = operands.pop(0)
    if command.verb == "send":
        command.text = " ".join(operands) if operands else None
    elif operands:
        raise UsageError(f"{command.verb} does not take {operands[0][:40]!r}")


def may_start_shell(text: str) -> bool:
    """Whether a job with this text looks as if it runs the commands that are typed into it."""
    return _STARTS_SHELL.search(text) is not None


def is_shell(argv: Sequence[str]) -> bool:
    """Whether a process with these arguments runs the commands that are typed into it."""
    name = argv[0].rpartition("/")[2].lstrip("-") if argv else ""
    if name == "busybox":
        return is_shell(argv[1:])
    if not re.fullmatch(_SHELLS, name):
        return re.fullmatch(_RELAYS, name.partition(":")[0]) is not None
    letters, rest = "", list(argv[1:])
    while rest and rest[0].startswith(("-", "+")):
        flag = rest.pop(0)
        letters += "" if flag.startswith("--") else flag[1:]
        if flag in ("--rcfile", "--init-file") or (not flag.startswith("--") and flag[-1] in "oO"):
            del rest[:1]
    return "c" not in letters and ("s" in letters or not rest or bool(re.fullmatch(_OWN_INPUT, rest[0])))


def as_script(typed: str) -> str | None:
    """The commands that a shell reads when `typed` is typed. None if it edits the line on the way."""
    # Ctrl-C, Ctrl-Z and Ctrl-\ drop a line or stop a program. Ctrl-D is harmless only on an empty line.
    lines = re.sub(r"[\r\x03\x1a\x1c]|(?<![^\r\n\x04])\x04", "\n", typed.replace("\x0c", ""))
    return None if "\x04" in lines or _EDITS_LINE.search(lines) else lines
