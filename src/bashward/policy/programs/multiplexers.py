"""Programs that run commands in the background and type into them: `tmux`, and our own `job`."""

import re
from collections.abc import Iterator, Sequence

from bashward.policy.job_command import EDITS_LINE, VERBS, as_script
from bashward.policy.programs.effects import Call, Concern, Effect, Level, Runs, RunsScript, Wraps, Writes
from bashward.policy.programs.options import Parsed, Spec, parse_options
from bashward.policy.values import MANY, Argument

_UNREAD = Concern(Level.UNSEEN, "makes tmux run commands that the text does not show")
_EDITS_LINE = Concern(Level.UNSEEN, EDITS_LINE)

# Each command with its alias, what its operands are, and its options that take a value.
_COMMANDS = {
    "new-session new": ("runs", "cefFnstxy"),
    "new-window neww": ("runs", "ceFnt"),
    "split-window splitw": ("runs", "ceFlpt"),
    "respawn-pane respawnp": ("runs", "cet"),
    "respawn-window respawnw": ("runs", "cet"),
    "run-shell run": ("runs", "cdt"),
    "pipe-pane pipep": ("runs", "t"),
    "send-keys send": ("types", "cNt"),
    "save-buffer saveb": ("writes", "b"),
} | dict.fromkeys((
    "list-sessions ls", "list-windows lsw", "list-panes lsp", "has-session has", "capture-pane capturep",
    "show-buffer showb", "display-message display", "kill-session", "kill-window killw", "kill-pane killp",
    "kill-server", "select-pane selectp", "select-window selectw", "select-layout selectl",
    "resize-pane resizep", "resize-window resizew", "clear-history clearhist", "rename-session rename",
    "rename-window renamew", "show-options show", "attach-session attach", "start-server start",
    "wait-for wait",
), ("nothing", ""))  # fmt: skip
_KEYS = {"enter": "\r", "kpenter": "\r", "space": " ", "tab": "\t", "escape": "\x1b", "bspace": "\x7f"}
_OTHER_KEY = re.compile(
    r"(?:[cms]-|\^).+|up|down|left|right|home|end|btab|[dn]c|ic|delete|insert|[np]page|page(?:up|down)|pg(?:up|dn)"
    r"|f\d+|kp.|0x[0-9a-f]+",
    re.DOTALL,
)


def job(call: Call) -> Iterator[Effect]:
    """policy/jobs.py judges what it runs, since that shares the shell's functions and variables."""
    # With other arguments it may be some other program of that name, as after `command`.
    if "/" not in call.head.value and all(each.value in VERBS for each in call.arguments[:1]):
        yield Wraps()


def tmux(call: Call) -> Iterator[Effect]:
    own = _parse(call.arguments, "cfLST")
    reads_settings = any(file.value != "/dev/null" for file in own.values("-f"))
    # A format such as `#(date)` runs a command.
    if reads_settings or own.has("-C") or any("#(" in each.value for each in call.arguments):
        yield _UNREAD
    yield from map(RunsScript, own.values("-c"))
    command: list[Argument] = []
    for word in [*own.operands, call.head.holding(";")]:
        # A semicolon at the end of a word ends the command, unless a backslash keeps it.
        kept = word.value.endswith("\\;")
        ends = word.value.endswith(";") and not kept
        if word.value != ";":
            command.append(word.holding(f"{word.value[:-2]};" if kept else word.value.removesuffix(";")))
        if ends and command:
            yield from _command(command[0].value, command[1:])
            command = []


def _command(name: str, arguments: Sequence[Argument]) -> Iterator[Effect]:
    if name in ("set", "set-option", "setw", "set-window-option"):
        option = _parse(arguments, "t").operands
        harmless = ("remain-on-exit", "history-limit", "status", "mouse", "window-size", "escape-time")
        if not option or option[0].value not in harmless:
            yield _UNREAD
        return
    # tmux takes an alias, or else any start of a name that is not ambiguous.
    known = [row for names, row in _COMMANDS.items() if name in names.split()[1:]]
    known = known or [row for names, row in _COMMANDS.items() if names.split()[0].startswith(name)]
    if len(known) != 1:
        yield _UNREAD
        return
    kind, valued = known[0]
    operands = (parsed := _parse(arguments, valued)).operands
    if kind != "nothing" and any(MANY in each.value for each in arguments):
        yield _UNREAD
    elif kind == "writes":
        yield from (Writes(file.value) for file in operands if file.value != "-")
    elif kind == "types" and operands:
        text = None if parsed.has("-H", "-K", "-X", "-F") else as_script(_typed(operands, parsed.has("-l")))
        yield _EDITS_LINE if text is None else RunsScript(operands[0].holding(text.removesuffix("\n")))
        # The next keys would finish this line, and each part may look harmless alone.
        if text and not re.search(r"(?<!\\)\n\Z", text):
            yield Concern(Level.UNSEEN, "leaves a line unfinished; end it with Enter in the same command")
    elif kind == "runs" and arguments:
        if parsed.has("-C") or any("#{" in each.value for each in operands):
            yield _UNREAD
        # As a launch, so that the directory and the variables apply. With no command it starts a shell.
        word = operands[0] if operands else arguments[0]
        script = [word.holding("bash"), word.holding("-c"), *(operands or [word.holding(":")])]
        yield Runs(
            operands if operands[1:] else script,
            directory="".join(folder.value for folder in parsed.values("-c")[-1:]),
            environment=parsed.values("-e"),
            keeps_stdin=False,
        )


def _parse(arguments: Sequence[Argument], valued: str) -> Parsed:
    """`valued` are the letters of the options that take a value."""
    return parse_options(arguments, Spec(valued=frozenset(f"-{letter}" for letter in valued)), True)


def _typed(keys: Sequence[Argument], literal: bool) -> str:
    pieces = []
    for key in (each.value for each in keys):
        name = key.lower()
        if literal:
            pieces.append(key)
        elif control := re.fullmatch(r"(?:c-|\^)([a-z\\])", name):
            pieces.append(chr(ord(control[1]) & 31))
        else:
            pieces.append(_KEYS.get(name) or ("\x1b" if _OTHER_KEY.fullmatch(name) else key))
    return "".join(pieces)
