"""`bashward run`: its options. The work is in cli/running/, which is too heavy to load for `--help`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bashward.cli.options import BackendName, ConfigFile, Workspace

_PLATFORMS = "anthropic (the default), aws, bedrock, bedrock-mantle, vertex, google-cloud or foundry."


def command(
    task: Annotated[
        str | None,
        typer.Argument(
            metavar="TASK",
            help="What to do; - reads it from stdin. Without one, a chat.",
            show_default=False,
        ),
    ] = None,
    workspace: Workspace = Path(),
    config: ConfigFile = None,
    backend: BackendName = None,
    model: Annotated[str | None, Option(metavar="NAME", help="Default: the platform's own.")] = None,
    platform: Annotated[str | None, Option(metavar="NAME", help=_PLATFORMS)] = None,
    system: Annotated[str | None, Option(metavar="TEXT", help="Add this to the system prompt.")] = None,
    max_turns: Annotated[int, Option(min=1, metavar="N", help="Replies that one task may take.")] = 200,
    token_budget: Annotated[
        int | None, Option(min=1, metavar="N", help="Stop once a task has used this many tokens.")
    ] = None,
    max_tokens: Annotated[int | None, Option(min=1, metavar="N", help="The length of one reply.")] = None,
    resume: Annotated[
        bool, Option("--resume", help="Go on with this workspace's last conversation, or with --transcript.")
    ] = False,
    transcript: Annotated[
        Path | None, Option(metavar="FILE", help="Default: a new file in your state directory.")
    ] = None,
    no_editor: Annotated[bool, Option("--no-editor", help="Offer bash without the text editor.")] = False,
    explicit_schema: Annotated[
        bool, Option("--explicit-schema", help="For servers that lack the built-in tools, such as llama.cpp.")
    ] = False,
    json: Annotated[bool, Option("--json", help="Print events as JSON Lines.")] = False,
) -> None:
    """Have Claude do a task in the sandbox, or chat with it."""
    arguments = dict(locals())
    from bashward.cli.running.start import Options, start

    raise typer.Exit(start(Options(**arguments)))
