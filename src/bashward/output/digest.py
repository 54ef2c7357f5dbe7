"""The SHA-256 of a command's output. Hashing takes longer than reading, so a flood's is done beside it."""

import hashlib
from concurrent.futures import Future

from bashward.host.workers import Worker

_ALONE_BYTES = 4 << 20
_BATCH_BYTES = 1 << 20
_SMALL_CHUNK = 16 << 10
_hasher = Worker("bashward-hash")


class Digest:
    """Holds two batches at most: `update` waits for one before it hands over the next."""

    __slots__ = ("_batch", "_batch_size", "_hash", "_hashing", "_size")

    def __init__(self) -> None:
        self._hash = hashlib.sha256()
        self._batch: list[bytes] = []
        self._size = self._batch_size = 0
        self._hashing: Future[None] | None = None

    def update(self, data: bytes) -> None:
        self._size += len(data)
        if self._size <= _ALONE_BYTES:
            self._hash.update(data)
            return
        self._batch.append(data)
        # So that a trickle of single bytes does not pile up as a million objects.
        self._batch_size += max(len(data), _SMALL_CHUNK)
        if self._batch_size >= _BATCH_BYTES:
            batch = self._take_batch()
            try:
                self._hashing = _hasher.submit(lambda: self._add(batch))
            except RuntimeError:  # The interpreter is exiting, or the process may have no more threads.
                self._add(batch)

    def hexdigest(self) -> str:
        if self._size > _ALONE_BYTES:
            self._add(self._take_batch())
        return self._hash.hexdigest()

    def _take_batch(self) -> list[bytes]:
        if self._hashing:
            self._hashing.result()
        batch, self._batch, self._batch_size = self._batch, [], 0
        return batch

    def _add(self, batch: list[bytes]) -> None:
        for chunk in batch:
            self._hash.update(chunk)
