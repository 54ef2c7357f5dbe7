"""`bashward serve`: the tools for any language, as JSON Lines on stdio."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bashward.cli.options import BackendName, ConfigFile, NoWorkspace, SessionName, Workspace, load_config
from bashward.errors import BashwardError


def command(
    workspace: Workspace = Path(),
    no_workspace: NoWorkspace = False,
    config: ConfigFile = None,
    backend: BackendName = None,
    session: SessionName = None,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Record changes even if the config turns that off.")
    ] = False,
) -> None:
    """Answer JSON Lines on stdio: a tool_use block in, a tool_result block out.

    Begin with {"type": "initialize", "approvals": true} to get the system prompt and the tools, and to be
    asked about what needs approval. Any request may name a "session"; sessions run side by side.
    """
    import asyncio

    from bashward.config import Config, with_values
    from bashward.integrations._serve import serve

    if sys.__stdin__ is None:
        raise BashwardError("serve needs both stdin and stdout, and one is closed")

    def settings(folder: Path | None) -> Config:
        loaded = load_config(config, folder or workspace, backend, no_workspace=folder is None)
        return with_values(loaded, {"checkpoints.enabled": True}) if checkpoints else loaded

    # Not sys.stdin's own buffer, whose lock Python wants at exit, while a thread may still be reading.
    source = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    folder = None if no_workspace else workspace
    raise typer.Exit(asyncio.run(serve(folder, settings, session, source, sys.stdout.fileno())))
