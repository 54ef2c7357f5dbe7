"""What a back end that has images can offer besides the contract."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

from bashward.config import Config


@runtime_checkable
class TakesSnapshots(Protocol):
    """A `Sandbox` that can save its files."""

    async def snapshot(self, name: str) -> str:
        """Save the present files as an image that outlives this process. Returns it for `sandbox.image`."""


@runtime_checkable
class KeepsImages(Protocol):
    """A `Backend` whose images stay until they are removed on request."""

    async def build_image(self, config: Config) -> tuple[str, Sequence[str]]:
        """Build `sandbox.dockerfile`, unless that is done. Returns the image, and its ENTRYPOINT."""

    async def remove_images(self, config: Config, names: Sequence[str] | None) -> list[str]:
        """Those snapshots or built images, or with None all of them. Returns a line for each."""
