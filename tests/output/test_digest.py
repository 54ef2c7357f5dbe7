import hashlib
import random
import threading

import pytest

from bashward.host.workers import Worker
from bashward.output.digest import Digest


@pytest.mark.parametrize("size", [0, 3, 4 << 20, (4 << 20) + 1, 5 << 20, 13_000_001])
def test_output_of_any_size_has_the_hash_of_its_bytes(size):
    chance = random.Random(size)
    data, digest, at = chance.randbytes(size), Digest(), 0
    while at < size:
        step = chance.choice([1, 100, 1 << 16, 1 << 18])
        digest.update(data[at : at + step])
        at += step
    assert digest.hexdigest() == hashlib.sha256(data).hexdigest()


def test_a_process_that_can_start_no_thread_still_hashes(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("bashward.output.digest._hasher", Worker("unstarted"))
    monkeypatch.setattr(threading.Thread, "start", refuse)
    digest = Digest()
    for _ in range(8):
        digest.update(bytes(1 << 20))
    assert digest.hexdigest() == hashlib.sha256(bytes(8 << 20)).hexdigest()
