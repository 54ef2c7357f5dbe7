"""An evaluation, where nobody is there to approve a command or to see that the sandbox broke."""

import os
from pathlib import Path

from bashward.config import Config, changed_keys, with_values
from bashward.config.layers import keys_in
from bashward.errors import ConfigError
from bashward.sandbox.lost_files import require_files
from bashward.tool.async_tool import AsyncBashTool
from bashward.tool.base import runner_of


def unattended(config: object) -> Config:
    """From a file, or None. Unless it names a policy, the sandbox alone decides what commands may do."""
    if isinstance(config, str | os.PathLike):
        file = Path(config).expanduser()
        config, names_preset = Config.load(file), "policy.preset" in keys_in([file])
    elif isinstance(config := Config() if config is None else config, Config):
        names_preset = "preset" in changed_keys(config.policy)
    else:
        raise ConfigError(f"config should be a Config, or the path of a config file, not {config!r:.80}")
    return config if names_preset else with_values(config, {"policy.preset": "sandbox-only"})


async def require_sandbox(bash: AsyncBashTool) -> None:
    """After a call: raise SandboxError if the task's files or processes are lost, or out of reach."""
    if not (sandbox := runner_of(bash).session.sandbox).alive:
        await bash.run_process(["true"], cwd="/")
    await require_files(sandbox, processes_too=True)
