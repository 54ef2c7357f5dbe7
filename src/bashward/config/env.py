"""`[env]`: the variables that a new shell starts with."""

from typing import Annotated

from pydantic import AfterValidator, Field

from bashward.config.values import Section, Text, VariableName


def _check_in_home(path: str) -> str:
    if path.startswith("~") or {"", ".", ".."} & set(path.split("/")):
        raise ValueError('should be a path beneath the home, such as ".m2/settings.xml"')
    return path


class EnvConfig(Section):
    set: dict[VariableName, Text] = Field(default_factory=dict)
    inherit: tuple[VariableName, ...] = ()
    secrets: tuple[VariableName, ...] = ()
    home_files: dict[Annotated[Text, AfterValidator(_check_in_home)], Text] = Field(default_factory=dict)
