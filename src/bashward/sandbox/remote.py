"""What the shell tells a sandbox in which every question is a slow round trip. Not part of the contract."""

from collections.abc import Callable, Collection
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

    def make_pipe(self, on_output: Callable[[bytes], None]) -> tuple["Process", str]:
        """A pipe with no program, and its path. It is made before the shell reads its next input."""

    def is_open(self, process: "Process") -> bool:
        """Whether more can come out of its pipe."""

    def note_processes(self, shell: int, noted: Callable[[frozenset[int]], None]) -> None:
        """Before the shell reads its next input, list its other processes, which `stop` takes as older."""

    async def stop(self, text: TextToStop) -> bool:
        """Do the whole sweep in the sandbox. True once the text's processes are gone."""
