"""What the shell tells a sandbox in which every question is a slow round trip. Not part of the contract."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from bashward.sandbox.protocol import Process


@dataclass(frozen=True, slots=True, kw_only=True)
class TextToStop:
    """All that shell/stopping.py and shell/victims.py go by."""

    shell: int
    tag: int
    tags: range
    older: Collection[int]
    elapsed: float | None
    interrupt: int
    sign: bytes
    drains: bool


class Remote(Protocol):
    def expect(self, shell: "Process", sign: bytes | None) -> None:
        """`shell` owes an answer that begins with `sign`; or with None, nothing, so its output can wait."""

    async def stop(self, text: TextToStop) -> bool:
        """Do the whole sweep in the sandbox. True once the text's processes are gone."""
