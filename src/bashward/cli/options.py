"""Options that several commands share. Import-light, since `--help` loads every command's module."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from bashward.config import Config

Workspace = Annotated[
    Path, typer.Option("--workspace", "-w", metavar="DIR", help="The folder that commands work in.")
]
NoWorkspace = Annotated[
    bool, typer.Option("--no-workspace", help="With sandbox.as_built: share no folder, and use the image's.")
]
ConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--config", metavar="FILE", help="Settings. Default: your config.toml, and what `init` saved."
    ),
]
BackendName = Annotated[
    str | None,
    typer.Option("--backend", metavar="NAME", help="Such as landlock. Default: the configured one."),
]


SessionName = Annotated[
    str | None,
    typer.Option("--session", metavar="NAME", help="Go on in this session of the workspace, or begin it."),
]


def load_config(
    file: Path | None, workspace: Path, backend: str | None = None, *, no_workspace: bool = False
) -> "Config":
    """`load_settings`, with the rules saved for `workspace` and the back end that `--backend` names."""
    from bashward.tool.approval.saved_rules import with_saved_rules

    # What `init` saved is for the project in that folder, which such a tool does not work on.
    config = with_saved_rules(load_settings(file, None if no_workspace else workspace), workspace)
    if backend is None:
        return config
    [name] = backends_named(backend)
    return config.model_copy(update={"sandbox": config.sandbox.model_copy(update={"backend": name})})


def load_settings(file: Path | None, workspace: Path | None = None) -> "Config":
    """The named file. Otherwise the user's own, if any, under what `bashward init` saved for `workspace`."""
    from bashward.config import Config
    from bashward.config.layers import load_layers, usual_config_file, workspace_config_file

    if file:
        return Config.load(file)
    return load_layers([usual_config_file(), *([workspace_config_file(workspace)] if workspace else [])])


def backends_named(option: str | None) -> list[str]:
    """The back end that `--backend` names, or else all of them."""
    from bashward.config.backends import backend_names
    from bashward.errors import ConfigError

    names = backend_names()
    if option is not None and option not in names:
        raise ConfigError(f"--backend should be one of {', '.join(names)}, not {option!r}")
    return [option] if option else names
