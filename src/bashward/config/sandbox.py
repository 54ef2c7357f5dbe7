"""`[sandbox]`: which back end, and what it shows of the host."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from bashward.config.backends import check_backend_name
from bashward.config.values import PathText, Section, Table, Text


def _check_path(value: str) -> str:
    if not value.strip():
        raise ValueError("should be a path")
    return value


def _check_pattern(value: str) -> str:
    if set(value.split("/")) <= {"", ".", "..", "**"}:
        raise ValueError('should name something in the workspace, such as ".env" or "**/*.pem"')
    # Such a pattern would match nothing, and so silently hide nothing.
    if value != value.strip() or ", " in value:
        raise ValueError('should be one path with no blanks around it; list several as [".env", "*.pem"]')
    if odd := next((char for char in value if not char.isprintable()), None):
        raise ValueError(
            f"holds the invisible character U+{ord(odd):04X}; type it again, or match that with ?"
        )
    return value


def _check_device(value: str) -> str:
    if not re.fullmatch(r"gpu|/.+|[a-z0-9-]+(\.[a-z0-9-]+)+/[\w.-]+", value):
        raise ValueError('should be "gpu", a path such as "/dev/kvm", or a resource such as "amd.com/gpu"')
    return value


_Path = Annotated[PathText, AfterValidator(_check_path)]
_Pattern = Annotated[_Path, AfterValidator(_check_pattern)]


class SandboxConfig(Section):
    backend: Annotated[str, AfterValidator(check_backend_name)] = "bubblewrap"
    image: Text = ""
    dockerfile: PathText = ""
    read: tuple[_Path, ...] = ()
    write: tuple[_Path, ...] = ()
    caches: tuple[_Path, ...] = ()
    hide: tuple[_Pattern, ...] = ()
    show: tuple[_Pattern, ...] = ()
    hide_env_files: bool = True
    protect_git: bool = True
    parent_repository: bool = False
    persist_home: bool = False
    network_enforced: bool = True
    allow_broad_workspace: bool = False
    devices: tuple[Annotated[PathText, AfterValidator(_check_device)], ...] = ()
    as_built: bool = False
    entry_point: bool | tuple[Text, ...] = False
    options: Table = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _an_image_has_a_backend(cls, given: object) -> object:
        if isinstance(given, dict) and given.get("image") and "backend" not in given:
            raise ValueError('an image needs backend = "container" or "kubernetes"')
        if isinstance(given, dict) and given.get("dockerfile") and given.get("image"):
            raise ValueError("give image or dockerfile, not both")
        return given

    @model_validator(mode="after")
    def _an_entry_point_has_an_image(self) -> Self:
        if self.entry_point and not self.as_built:
            raise ValueError("entry_point needs as_built = true")
        return self
