"""`bashward exec`: run commands as Claude would, and print what it would read."""

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bashward.cli.options import BackendName, ConfigFile, NoWorkspace, SessionName, Workspace, load_config
from bashward.errors import BashwardError

if TYPE_CHECKING:
    from bashward.session.approval import Approval, ApprovalRequest
    from bashward.tool.result import Result

BROKEN = 125
_TIMED_OUT, _REFUSED, _INTERRUPTED = 124, 126, 130


def command(
    commands: Annotated[list[str], typer.Argument(metavar="COMMAND", help="Each is one call.")],
    workspace: Workspace = Path(),
    no_workspace: NoWorkspace = False,
    config: ConfigFile = None,
    backend: BackendName = None,
    session: SessionName = None,
    timeout: Annotated[float | None, typer.Option(metavar="SECONDS", help="For each call.")] = None,
) -> None:
    """Run commands in one sandboxed shell, and print what Claude would read.

    Exits with the last call's status: 124 if it timed out, 126 if it was refused, 125 if there was no shell.
    """
    from bashward.output import printable
    from bashward.tool.approval import terminal
    from bashward.tool.sync_tool import BashTool

    if not isinstance(sys.stdout, io.TextIOWrapper):
        raise BashwardError("stdout is closed")
    sys.stdout.reconfigure(errors="backslashreplace")

    def ask(request: "ApprovalRequest") -> "Approval":
        from bashward.tool.approval.terminal_approver import TerminalApprover

        return TerminalApprover(workspace)(request)

    def show(result: "Result") -> None:
        # The model needs to be told that there was no output; a shell's user does not.
        if shown := result.output if result.content == "[no output]" else result.content:
            print(printable(shown) if sys.stdout.isatty() else shown, end="" if shown[-1] == "\n" else "\n")
            sys.stdout.flush()

    settings = load_config(config, workspace, backend, no_workspace=no_workspace)
    with BashTool(
        None if no_workspace else workspace, config=settings, approver=ask, session=session
    ) as bash:
        # Without a terminal the question stays open, for whoever can answer it.
        while terminal.is_available() and (request := bash.pending()):
            show(bash.resolve(request.id, ask(request)))
        for text in commands:
            show(result := bash.run(text, timeout=timeout))
    raise typer.Exit(_exit_code(result))


def _exit_code(result: "Result") -> int:
    if result.exit_code is not None:
        return result.exit_code
    # A command that was moved to the background has been ended with the shell.
    codes = {
        "timed_out": _TIMED_OUT,
        "running": _TIMED_OUT,
        "refused": _REFUSED,
        "invalid": _REFUSED,
        "pending": _REFUSED,
        "interrupted": _INTERRUPTED,
    }
    return codes.get(result.status, BROKEN)
