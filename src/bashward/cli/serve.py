"""`bashward serve`: the tools for any language, as JSON Lines on stdio."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from bashward.cli.options import BackendName, ConfigFile, NoWorkspace, Workspace, load_config
from bashward.errors import BashwardError


def command(
    workspace: Workspace = Path(),
    no_workspace: NoWorkspace = False,
    config: ConfigFile = None,
    backend: BackendName = None,
    checkpoints: Annotated[
        bool, typer.Option("--checkpoints", help="Record changes even if the config turns that off.")
    ] = False,
) -> None:
    """Answer JSON Lines on stdio: a tool_use block in, a tool_result block out.

    Begin with {"type": "initialize", "approvals": true} to get the system prompt and the tools, and to be
    asked about what needs approval. Other requests are interrupt, checkpoint, diff, undo and run_process.
    """
    from bashward.integrations._serve import serve

    if sys.__stdin__ is None:
        raise BashwardError("serve needs both stdin and stdout, and one is closed")
    settings = load_config(config, workspace, backend, no_workspace=no_workspace)
    if checkpoints:
        enabled = settings.checkpoints.model_copy(update={"enabled": True})
        settings = settings.model_copy(update={"checkpoints": enabled})
    # Not sys.stdin's own buffer, whose lock Python wants at exit, while a thread may still be reading.
    source = open(sys.stdin.fileno(), "rb", closefd=False)  # noqa: SIM115
    serve(None if no_workspace else workspace, settings, source, sys.stdout)
