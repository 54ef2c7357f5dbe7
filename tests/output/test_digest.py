import hashlib
import random

import pytest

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
