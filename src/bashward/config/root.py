"""The whole configuration, its file, and errors that name the key at fault."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, get_args

from pydantic import Field, PrivateAttr, SerializerFunctionWrapHandler, ValidationError, model_serializer
from pydantic_core import ErrorDetails

from bashward.config.audit import AuditConfig
from bashward.config.checkpoints import CheckpointsConfig
from bashward.config.container import ContainerConfig
from bashward.config.env import EnvConfig
from bashward.config.kubernetes import KubernetesConfig
from bashward.config.limits import LimitsConfig
from bashward.config.network import NetworkConfig
from bashward.config.output import OutputConfig, RedactionConfig
from bashward.config.policy import PolicyConfig
from bashward.config.sandbox import SandboxConfig
from bashward.config.values import Section
from bashward.errors import ConfigError

MAX_FILE_BYTES = 1 << 20
_OWN_FILES = "_own_files"
_UNSET_KEYS = "_defaults"
# The defaults that have changed since dumps listed their unset keys.
_FORMER_DEFAULTS: dict[str, dict[str, tuple[object, ...]]] = {
    "sandbox": {"hide": ([".env"], (".env",)), "hide_env_files": (False,)},
    "checkpoints": {"enabled": (False,), "max_file_size": (16 << 20,)},
}
_PLAIN_WORDS = {
    "tuple_type": 'should be a list, such as ["a", "b"]',
    "model_type": "should be a table of settings",
    "dict_type": 'should be a table, such as { NAME = "value" }',
    "string_type": "should be text in quotes",
    "float_parsing": "should be a number, without a unit",
    "int_parsing": "should be a whole number, without a unit",
}


class Config(Section):
    """Every setting, by section: `Config(limits={"memory": "1G"})`. See docs/configuration.md."""

    version: Literal[1] = 1
    sandbox: SandboxConfig = Field(default_factory=SandboxConfig)
    container: ContainerConfig = Field(default_factory=ContainerConfig)
    kubernetes: KubernetesConfig = Field(default_factory=KubernetesConfig)
    network: NetworkConfig = Field(default_factory=NetworkConfig)
    limits: LimitsConfig = Field(default_factory=LimitsConfig)
    output: OutputConfig = Field(default_factory=OutputConfig)
    redaction: RedactionConfig = Field(default_factory=RedactionConfig)
    env: EnvConfig = Field(default_factory=EnvConfig)
    policy: PolicyConfig = Field(default_factory=PolicyConfig)
    checkpoints: CheckpointsConfig = Field(default_factory=CheckpointsConfig)
    audit: AuditConfig = Field(default_factory=AuditConfig)

    _own_files: tuple[Path, ...] = PrivateAttr(default=())

    def __init__(self, /, **settings: Any) -> None:
        # Before the keys, since a later format has keys that would only be reported as unknown.
        if isinstance(version := settings.get("version"), int) and version > 1:
            raise ConfigError(f"version {version} of the config format needs a newer bashward")
        own_files = settings.pop(_OWN_FILES, ())
        if not (isinstance(own_files, list | tuple) and all(isinstance(path, str) for path in own_files)):
            raise ConfigError(f"{_OWN_FILES}: should be a list of paths")
        try:
            super().__init__(**_from_older_dump(settings))
        except ValidationError as error:
            raise ConfigError("; ".join(map(_describe, error.errors()))) from None
        self._own_files = tuple(Path(path).absolute() for path in own_files)

    @model_serializer(mode="wrap")
    def _dump(self, dump_values: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # With a return type, pydantic would drop the keys from the JSON schema.
        return dump_values(self) | ({_OWN_FILES: list(map(str, self._own_files))} if self._own_files else {})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a TOML file. Commands cannot reach that file, even if it lies in the workspace."""
        file = Path(os.path.expanduser(path))
        settings = read_table(file)
        try:
            return guarding(cls(**settings), file)
        except ConfigError as error:
            raise ConfigError(f"{file}: {error}") from None


def read_table(file: Path) -> dict[str, Any]:
    """Raises ConfigError, which names the file."""
    try:
        with file.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
        if len(data) > MAX_FILE_BYTES:
            raise ConfigError("a config file may have 1 MB at most")
        return _parse(data.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {file}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{file} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{file} is nested too deeply") from None
    except ConfigError as error:
        raise ConfigError(f"{file}: {error}") from None


_C = TypeVar("_C", bound=Config)


def guarding(config: _C, *paths: Path) -> _C:
    """A copy of `config` whose sandbox keeps `paths` out of commands' reach."""
    copy = config.model_copy()
    copy._own_files = (*config._own_files, *(path.absolute() for path in paths))
    return copy


def with_values(config: _C, values: Mapping[str, object]) -> _C:
    """A copy of `config` with other values for keys such as "limits.timeout". They are not validated."""
    for key, value in values.items():
        name, _, field = key.partition(".")
        config = config.model_copy(update={name: getattr(config, name).model_copy(update={field: value})})
    return config


def guarded_files(config: Config) -> tuple[Path, ...]:
    return config._own_files


def _from_older_dump(settings: dict[str, Any]) -> dict[str, Any]:
    """Stored dumps may list under "_defaults" the keys that nobody set. Those take today's defaults."""
    current = {name: section for name, section in settings.items() if name != _UNSET_KEYS}
    for name, section in current.items():
        if isinstance(section, dict) and isinstance(unset := section.get(_UNSET_KEYS), list | tuple):
            former = _FORMER_DEFAULTS.get(name, {})
            current[name] = {
                key: value
                for key, value in section.items()
                if key != _UNSET_KEYS and not (key in unset and value in former.get(key, ()))
            }
    return current


def _parse(text: str) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(f"not valid TOML: {error}{_hint(text, str(error))}") from None
    except ValueError:
        raise ConfigError("a number has too many digits") from None


def _hint(text: str, complaint: str) -> str:
    """A hint at the likely mistake in a TOML file. It never quotes the line, which may hold a secret."""
    if not (place := re.search(r"line (\d+), column (\d+)", complaint)):
        return ""
    line, column = text.split("\n")[int(place[1]) - 1], int(place[2]) - 1
    if not (character := line[column : column + 1]).isascii():
        return f"; that is a {unicodedata.name(character, 'control character').lower()}, not plain ASCII"
    if "escape" in complaint.lower() or "hex value" in complaint:
        return "; put text with backslashes in 'single quotes'"
    if "=" in line[:column]:
        return '; values are written as "text", "4G", 30000, true or ["a", "b"]'
    return ""


def _describe(error: ErrorDetails) -> str:
    location = [str(part) for part in error["loc"] if isinstance(part, str) and part != "[key]"]
    key = ".".join(location)
    if error["type"] == "extra_forbidden":
        return f"unknown key {key!r}: {_suggest(location)}"
    problem = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    problem = _PLAIN_WORDS.get(error["type"], problem)
    if error["type"] == "missing":
        return f"{key} is missing"
    shown = repr(error["input"])
    # A value under [env] or in a URL may be a secret, and errors end up in logs.
    if "env" in location or "@" in shown or isinstance(error["input"], dict):
        item = "".join(f", item {part + 1}" for part in error["loc"] if isinstance(part, int))
        return f"{key}{item}: {problem}"
    return f"{key}: {problem}, not {shown:.80}"


def _suggest(location: list[str]) -> str:
    *parents, name = location
    model: Any = Config
    for parent in parents:
        model = model.model_fields[parent].annotation
        model = (get_args(model) or [model])[0]  # a list of tables
    known = list(model.model_fields)
    if close := difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.75):
        return f"did you mean {close[0]!r}?"
    homes = [
        f"[{section}]"
        for section, field in Config.model_fields.items()
        if name in getattr(field.annotation, "model_fields", ())
    ]
    if homes:
        return f"it belongs under {' or '.join(homes)}"
    if parents == ["env"]:
        return "variables go under [env.set]"
    return f"the keys here are {', '.join(known)}"
