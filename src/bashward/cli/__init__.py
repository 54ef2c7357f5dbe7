"""The `bashward` command. Each subcommand is a module, which loads what it needs only when it runs."""

import atexit
import gc
import importlib
import io
import os
import re
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated, NoReturn

import typer

from bashward.errors import BashwardError

_COMMANDS = (
    "init",
    "run",
    "diff",
    "undo",
    "exec",
    "sessions",
    "serve",
    "mcp",
    "check",
    "doctor",
    "audit",
    "cleanup",
)
_USAGE_ERROR = 2
_OBJECTS_BETWEEN_COLLECTIONS = 100_000
"""At Python's own rate, a tenth of the start goes into searching new modules for garbage."""


def main() -> None:
    if sys.platform == "win32":
        sys.exit("bashward: it does not run on Windows itself; install it inside WSL 2 (`wsl --install`)")
    asked = sys.argv[1] if sys.argv[1:] and sys.argv[1] in _COMMANDS else None
    warnings.showwarning = lambda message, *where, **more: _say(f"warning: {message}")
    # As an exception, so that the sandbox is closed and the log gets its last record.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _exit_on_signal)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO())
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # Python would spend over a tenth of a short run on taking its modules apart.
    if asked == "exec":
        from bashward.output import preload

        preload()  # It takes as long as all the rest, and little of that needs the interpreter.
    try:
        app = _app([asked] if asked else _COMMANDS)
        if sys.stdout is None:
            raise BashwardError("stdout is closed; send it to /dev/null instead")
        app(prog_name="bashward")
    except BrokenPipeError:
        _drop_output()
        sys.exit(128 + signal.SIGPIPE)
    except (BashwardError, OSError) as error:
        _say(str(error))
        try:
            print(end="", flush=True)
        except OSError:  # such as a full disk
            _drop_output()
        sys.exit(getattr(sys.modules.get(f"{__name__}.{asked}"), "BROKEN", _USAGE_ERROR))


def _drop_output() -> None:
    """Python would try to flush it once more at exit, and complain."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _app(names: Sequence[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in names:
        module = importlib.import_module(f"{__name__}.{name}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            # Left to itself, typer cuts the first sentence off at the end of the line.
            sentence = re.split(r"(?<=\.)\s", module.command.__doc__ or "")[0]
            app.command(name, short_help=sentence)(module.command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"bashward {version('bashward')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """The host side of Claude's bash tool: one persistent shell in a sandbox, guarded and audited."""


def _say(text: str) -> None:
    from bashward.output import printable

    print(f"bashward: {printable(text)}", file=sys.stderr)


def _exit_on_signal(number: int, frame: object) -> NoReturn:
    sys.exit(128 + number)
