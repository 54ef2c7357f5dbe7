"""`[checkpoints]`: whether changes to the workspace are recorded, and how much is kept."""

from typing import Annotated

from pydantic import Field, model_validator

from bashward.config.values import Number, Section, Size, Text, zero_or_from


class CheckpointsConfig(Section):
    enabled: bool = True
    max_file_size: Annotated[Size, zero_or_from(1 << 10, "no limit")] = 0
    ignore: tuple[Text, ...] = ()
    max_store_size: Annotated[Size, zero_or_from(1 << 20, "no limit")] = 2 << 30
    max_age_days: Number = Field(default=14, gt=0, le=36_500)

    @model_validator(mode="before")
    @classmethod
    def _without_former_key(cls, settings: object) -> object:
        """Stored settings may have a limit for the files that git ignores, which are now kept like any."""
        if isinstance(settings, dict):
            return {key: value for key, value in settings.items() if key != "max_ignored_size"}
        return settings
