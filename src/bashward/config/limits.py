"""`[limits]`: what commands may use up."""

from typing import Annotated, Literal

from pydantic import Field

from bashward.config.values import Count, Number, Section, Size, zero_or_from

_MOST_PROCESSES = 4_000_000


class LimitsConfig(Section):
    timeout: Number = Field(default=120, gt=0)
    on_timeout: Literal["kill", "background"] = "kill"
    jobs: Count = Field(default=16, gt=0, le=1000)
    job_lifetime: Number = Field(default=4 * 3600, ge=0)
    memory: Annotated[Size, zero_or_from(8 << 20, "no limit")] = 4 << 30
    cpus: Number = Field(default=2, ge=0.01, le=100_000)
    processes: Count = Field(default=512, gt=0, le=_MOST_PROCESSES)
    disk: Annotated[Size, zero_or_from(64 << 10, "no limit")] = 10 << 30
