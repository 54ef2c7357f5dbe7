"""What an image's `~/.bashrc` turns on, such as a conda environment.

Those files do their work only in an interactive bash, and ours is not one. So one is started to read them,
and says what they changed. A restart reads them again. Graders keep the reading from before the first call,
also in forks, so that the model's edits cannot change its score.
"""

import os
import re
import shlex
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from bashward.config import Config
from bashward.errors import BashwardWarning
from bashward.sandbox import Sandbox
from bashward.sandbox.scripts import load_script

_SECONDS = 60
_MOST_BYTES = 8 << 20
_VARIABLE = re.compile(r"([A-Za-z_]\w*)=(.*)", re.ASCII | re.DOTALL)
# These describe the bash that read the files, or a terminal that commands do not have.
_NOT_CARRIED = {"_", "PWD", "OLDPWD", "SHLVL", "BASHOPTS", "SHELLOPTS", "TERM", "PS1", "PROMPT_COMMAND"}
# With nobody to answer, such an alias would make the command do nothing.
_ALIAS_THAT_ASKS = re.compile(r"^alias (rm|cp|mv)='\1 -\w*[iI]\w*'\n", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class BashEnv:
    """The variable BASH_ENV, and the file that it named."""

    value: str
    path: str
    text: str


@dataclass(frozen=True, slots=True)
class Startup:
    uid: int | None = None
    """Whose files were read. None if none were."""
    variables: Mapping[str, str] = field(default_factory=dict)
    definitions: str = ""
    """Bash that defines their functions and aliases."""
    before: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The variables that the files found. A fork's settings may give others."""
    bash_env: BashEnv | None = None
    removed: frozenset[str] = frozenset()
    """The variables that the files unset."""
    before_calls: "Startup | None" = None
    """The last reading before the first call. None while there has been no call."""

    def without(self, secrets: Iterable[str]) -> "Startup":
        """Less the variables into which the files copied one of these values."""
        values = list(filter(None, secrets))
        kept = {name: text for name, text in self.variables.items() if not any(v in text for v in values)}
        return replace(
            self, variables=kept, before_calls=self.before_calls and self.before_calls.without(values)
        )

    def applied_to(self, variables: Mapping[str, str], config: Config) -> dict[str, str]:
        """The files may extend a value that the user or the proxy set, but not replace it."""
        applied = dict(variables)
        for name, value in self.variables.items():
            if (old := self.before.get(name)) and (new := variables.get(name)):
                value = f":{value}:".replace(f":{old}:", f":{new}:")[1:-1]
            is_given = name in variables and _is_given(name, config)
            if not is_given or (variables[name] and f":{variables[name]}:" in f":{value}:"):
                applied[name] = value
        return applied

    def to_unset(self, config: Config) -> list[str]:
        return sorted(name for name in self.removed if not _is_given(name, config))


def _is_given(name: str, config: Config) -> bool:
    env, credentials = config.env, (credential.env for credential in config.network.credentials)
    return name in (*env.set, *env.inherit, *env.secrets, *credentials) or name.lower().endswith("_proxy")


def probe() -> list[str]:
    """The program whose output `parse_startup` reads."""
    return ["bash", "--norc", "-pc", load_script("shell/startup.bash"), "bashward", str(_SECONDS)]


async def read_startup(
    sandbox: Sandbox, variables: Mapping[str, str], report: Callable[[str], None]
) -> Startup:
    """Nothing, unless the sandbox runs an image as it was built. Raises SandboxError."""
    if not (sandbox.spec.config.sandbox.as_built or sandbox.traits.files == "own"):
        return Startup()
    exports = os.fsencode("".join(f"export {name}={shlex.quote(text)}\n" for name, text in variables.items()))
    _, printed = await sandbox.execute(probe(), exports, max_output=_MOST_BYTES, timeout=3 * _SECONDS)
    return parse_startup(printed, report)


def warn(problem: str) -> None:
    warnings.warn(problem, BashwardWarning, stacklevel=1)


def parse_startup(printed: bytes, report: Callable[[str], None] = warn) -> Startup:
    """`report` is told if the files could not be read to their end."""
    head, _, rest = os.fsdecode(printed).partition("\0\0")
    uid, *before = head.split("\0")
    if not (uid.isdecimal() and rest.endswith("\0complete")):
        report(f"commands lack what ~/.bashrc sets: it ended bash, or took over {_SECONDS} s")
        return Startup(int(uid) if uid.isdecimal() else None)
    functions, aliases, bash_env, path, text, *after = rest.split("\0")
    changed = filter(None, map(_VARIABLE.fullmatch, sorted(set(after) - set(before))))
    had, has = ({each[1] for each in map(_VARIABLE.fullmatch, pairs) if each} for pairs in (before, after))
    # Each part is parsed by itself, since some functions can be read only once extglob is on.
    parts = ["shopt -s extglob", functions, aliases := _ALIAS_THAT_ASKS.sub("", aliases)]
    if aliases.startswith("alias "):
        parts.append("\\builtin shopt -s expand_aliases")
    return Startup(
        int(uid),
        {each[1]: each[2] for each in changed if each[1] not in _NOT_CARRIED},
        "\n".join(f"\\builtin eval {shlex.quote(part)}" for part in parts),
        dict(pair.partition("=")[::2] for pair in before),
        BashEnv(bash_env, path, text) if bash_env else None,
        frozenset(had - has - _NOT_CARRIED),
    )
