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
    """The file that `config` came from, or else the one that the commands would read."""
    # Saved rules and a transcript are guarded too, and come after it.
    first = next(iter(guarded_files(config)), None)
    if first and first.suffix != ".jsonl" and first.parent != config_directory() / "rules":
        return first
    return config_directory() / "config.toml"


def needs_linux(config: Config) -> tuple[str, str]:
    """A cause and a remedy."""
    return (
        "this back end needs Linux",
        'start Docker or Podman, and set `backend = "container"` and `image = "debian:12"` under [sandbox] '
        f"in {config_file(config)}",
    )
