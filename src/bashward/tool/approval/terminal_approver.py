"""The approver that asks the person at the terminal."""

import os
import pwd
import signal
import termios
from pathlib import Path

from bashward.errors import ConfigError
from bashward.host import fork
from bashward.output import printable
from bashward.session.approval import Approval, ApprovalRequest
from bashward.tool.approval import saved_rules, terminal

# A process has one terminal, however many shells and approvers it has.
_one_question_at_a_time = fork.process_lock()


class TerminalApprover:
    """Shows the whole command and asks: once, always, or no with a reason for the model.

    "Always" saves a rule for `workspace`, which later approvers for that workspace honour without asking.
    If standard input is not a terminal it refuses at once. Ctrl-C refuses, and then sends this process the
    SIGINT that it would have got. A call blocks until it has an answer, and may be made on any thread.
    """

    def __init__(self, workspace: str | os.PathLike[str] = ".") -> None:
        self._workspace = Path(os.path.realpath(os.path.expanduser(workspace)))

    def __call__(self, request: ApprovalRequest) -> Approval:
        with _one_question_at_a_time:
            if self._is_saved(request):
                return Approval(True, by="saved rule", remember=request.rules)
            if not terminal.is_available():
                return Approval(False, "there is no terminal to ask the user on", by="default (no terminal)")
            try:
                with terminal.borrow() as borrowed:
                    return _Dialogue(borrowed, self._workspace).hold(request)
            except (EOFError, OSError, termios.error):
                return Approval(
                    False, "the terminal's input ended before the user answered", by="default (no answer)"
                )
            except terminal.CtrlC:
                pass
        os.kill(os.getpid(), signal.SIGINT)
        return Approval(False, "the user interrupted the question", by=_user())

    def _is_saved(self, request: ApprovalRequest) -> bool:
        try:
            saved = saved_rules.load_saved(self._workspace)
            return bool(request.rules) and set(request.rules) <= set(
                saved.hosts if request.host else saved.commands
            )
        except ConfigError:
            return False  # So the user is asked, and learns of the fault on answering "always".


class _Dialogue:
    def __init__(self, borrowed: terminal.Terminal, workspace: Path) -> None:
        from rich.console import Console

        self._terminal = borrowed
        self._workspace = workspace
        self._console = Console(file=borrowed.screen, force_jupyter=False, soft_wrap=True)

    def hold(self, request: ApprovalRequest) -> Approval:
        from bashward.tool.approval.view import render

        if not self._console.is_dumb_terminal:
            # Earlier output may have left concealed text or another character set switched on.
            self._terminal.screen.write("\x1b[0m\x1b(B\x0f")
        self._console.print(render(request, *self._terminal.size))
        # A host is asked about once, so a yes holds until the shell closes.
        question, yes = ("Connect?", "[y] yes, this run") if request.host else ("Run it?", "[y] yes, once")
        choices = f"{yes}  [n] no"
        if request.rules:
            rules = ", ".join(f'"{rule}"' for rule in request.rules)
            self._say(f"Always would allow, in this workspace: {rules}")
            choices = f"{yes}  [a] always  [n] no"
        while True:
            self._terminal.discard_typing()
            self._say(f"{question} {choices}: ", "bold", end="")
            word, _, rest = self._terminal.read_line().partition(" ")
            # "yes, but ..." is not a clear yes, so only a no may have more words after it.
            match word.lower().rstrip(",.:"), rest.strip():
                case "y" | "yes", "":
                    return Approval(True, by=_user())
                case "a" | "always", "" if request.rules:
                    self._save(request)
                    return Approval(True, by=_user(), remember=request.rules)
                case "n" | "no", reason:
                    return Approval(False, reason or self._ask_why(), by=_user())

    def _ask_why(self) -> str:
        self._say("Reason for the model (optional): ", "bold", end="")
        try:
            return self._terminal.read_line()
        except EOFError:
            return ""

    def _save(self, request: ApprovalRequest) -> None:
        rules, hosts = ((), request.rules) if request.host else (request.rules, ())
        try:
            self._say(f"Saved in {saved_rules.save_rules(self._workspace, rules, hosts=hosts)}", "dim")
        except ConfigError as error:
            self._say(f"Allowed until this shell closes, but not saved: {error}", "red")

    def _say(self, words: str, style: str = "", end: str = "\n") -> None:
        self._console.out(printable(words, keep_newlines=False), style=style, end=end, highlight=False)


def _user() -> str:
    try:
        name = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        name = f"uid {os.getuid()}"
    return f"{name} (terminal)"
