"""`[checkpoints]`: whether changes to the workspace are recorded, and how much is kept."""

from typing import Annotated

from pydantic import Field

from bashward.config.values import Number, Section, Size, Text, zero_or_from


class CheckpointsConfig(Section):
    enabled: bool = True
    max_file_size: Annotated[Size, Field(ge=1 << 10, le=512 << 20)] = 16 << 20
    max_ignored_size: Annotated[Size, zero_or_from(1 << 10, "none")] = 1 << 20
    ignore: tuple[Text, ...] = ()
    max_store_size: Annotated[Size, zero_or_from(1 << 20, "no limit")] = 2 << 30
    max_age_days: Number = Field(default=14, gt=0, le=36_500)
