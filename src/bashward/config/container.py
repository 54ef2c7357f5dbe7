"""`[container]`: settings of the container back end."""

import re
import sys
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from bashward.config.values import Number, Section, Text


def _check_user(value: str) -> str:
    match = re.fullmatch(r"(\d{1,10}):(\d{1,10})", value, re.ASCII)
    if value and not (match and all(int(number) < 1 << 31 for number in match.groups())):
        raise ValueError('should be a user id and a group id, such as "1000:1000"')
    return value


def _check_network(name: str) -> str:
    if name and not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,254}", name, re.ASCII):
        raise ValueError("should be the name of one of the engine's networks")
    return name


class ContainerConfig(Section):
    host: Text = ""
    runtime: Text = ""
    user: Annotated[str, AfterValidator(_check_user)] = ""
    network: Annotated[str, AfterValidator(_check_network)] = ""
    writable_root: bool = False
    # Elsewhere the engine runs in a virtual machine, whose shared folders are slow and cannot hold sockets.
    tmpfs: bool = sys.platform != "linux"
    pull: Literal["missing", "always", "never"] = "missing"
    pull_timeout: Number = Field(default=1800, gt=0)
