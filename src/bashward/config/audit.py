"""`[audit]`: where the log goes, and how it is rotated."""

from pydantic import Field, ValidationInfo, field_validator

from bashward.config.values import Count, PathText, Section, Size

_SMALLEST_ROTATION = 4 << 10


class AuditConfig(Section):
    enabled: bool = True
    path: PathText = ""
    sync: bool = False
    full_output: bool = False
    full_output_limit: Size = Field(default=64 << 20, ge=1 << 10)
    rotate_size: Size = 0
    rotate_keep: Count = Field(default=0, ge=0)

    @field_validator("path")
    @classmethod
    def _names_a_file(cls, path: str) -> str:
        if path and path.rpartition("/")[2] in ("", ".", ".."):
            raise ValueError('should name a file, such as "logs/audit.jsonl"')
        return path

    @field_validator("rotate_size")
    @classmethod
    def _has_a_unit(cls, size: int) -> int:
        # A bare 100, meant as megabytes, would rotate at every record and so delete the history.
        if 0 < size < _SMALLEST_ROTATION:
            raise ValueError('should be 0 or at least "4K", such as "100M"')
        return size

    @field_validator("rotate_keep")
    @classmethod
    def _has_something_to_keep(cls, keep: int, info: ValidationInfo) -> int:
        if keep and info.data.get("rotate_size") == 0:
            raise ValueError("should be 0 unless audit.rotate_size is set")
        return keep
