"""`[kubernetes]`: which cluster, and what its pods look like."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from bashward.config.values import Number, PathText, Section, Size, Table, Text, zero_or_from


def _check_name(name: str) -> str:
    if name and not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", name):
        raise ValueError("should be a Kubernetes name, of lower-case letters, digits and '-'")
    return name


def _check_pod(pod: dict[str, Any]) -> dict[str, Any]:
    for key, value in pod.items():
        if key not in ("metadata", "spec") or not isinstance(value, dict):
            raise ValueError(f"should have only the tables metadata and spec; perhaps you mean spec.{key}")
    return pod


_Name = Annotated[Text, AfterValidator(_check_name)]


class KubernetesConfig(Section):
    kubeconfig: PathText = ""
    context: Text = ""
    namespace: _Name = ""
    runtime_class: _Name = ""
    cpu_request: Number = Field(default=0.05, ge=0, le=100_000)
    memory_request: Annotated[Size, zero_or_from(1 << 20, "none")] = 128 << 20
    schedule_timeout: Number = Field(default=30, gt=0, le=86_400)
    start_timeout: Number = Field(default=300, gt=0, le=86_400)
    pod: Annotated[Table, AfterValidator(_check_pod)] = Field(default_factory=dict)
