"""Phrases for the first error on a machine where a back end cannot start."""

from pathlib import Path

from bashward.config import Config, config_directory, guarded_files

WHAT_NONE_EXPOSES = (
    "commands have the whole network, all your files, and this process's environment with its API key"
)


def how_to_choose(name: str, config: Config) -> str:
    return (
        f'pass `--backend {name}` (`backend="{name}"` to BashTool), '
        f'or set `backend = "{name}"` under [sandbox] in {config_file(config)}'
    )


def config_file(config: Config) -> Path:
    """The file of `config` whose values outrank the others', or else the one that the commands would read."""
    # Saved rules and a transcript are guarded too.
    files = [
        file
        for file in guarded_files(config)
        if file.suffix != ".jsonl" and file.parent != config_directory() / "rules"
    ]
    own = [file for file in files if file.parent == config_directory() / "workspaces"]
    return [*own, *files, config_directory() / "config.toml"][0]


def needs_linux(config: Config) -> tuple[str, str]:
    """A cause and a remedy."""
    return (
        "this back end needs Linux",
        'start Docker or Podman, and set `backend = "container"` and `image = "debian:12"` under [sandbox] '
        f"in {config_file(config)}",
    )
