"""Tells a generated value from a name, a path or a phrase, which a person wrote."""

import re
import string
from itertools import pairwise

# For each letter, those that often follow it. These pairs make up 94% of the words in Python's library.
_FOLLOWERS = """
a:bcdfgiklmnprstuvwxy b:abceijlorsuy c:acehiklmorstuy d:adeilorstu e:abcdefgilmnopqrstuvwxy f:aefilorstu
g:aeghilnorsu h:aeiort i:abcdefglmnoprstvxz j:aeosu k:aeis l:acdeilopstuy m:abeimopsuy n:acdefgiklnopstuv
o:abcdfgiklmnoprstuvwx p:aefhiloprstuy q:u r:abcdefgiklmnoprstuvy s:acdehiklmopstuwy
t:abcdefhilmnoprstuwy u:abcdefgilmnoprst v:aei w:aehinors x:cefipt y:npst z:aei
"""
_COMMON = frozenset((entry[0], second) for entry in _FOLLOWERS.split() for second in entry[2:])
_CLASSES = bytes.maketrans(
    (string.punctuation + string.ascii_letters + string.digits).encode(),
    bytes(b"_!"[char not in "_-./:="] for char in string.punctuation) + b"a" * 26 + b"A" * 26 + b"0" * 10,
)
_HEX = re.compile(
    r"(?:0x)?(?=[\d-]*+[a-fA-F])(?=[a-fA-F-]*+\d)(?:[0-9a-fA-F]{12,}+|(?:[0-9a-fA-F]{4,12}+-?){4,}+)"
)
_PART = re.compile(r"[A-Za-z0-9+]{16,}")
_SAMPLE = 48


def is_hex(value: str) -> bool:
    """Whether it could be a hash or a UUID."""
    return _HEX.fullmatch(value) is not None


def is_random(value: str) -> bool:
    """Whether it was generated, or has a generated part, as `prod_8fK2mQ9xLw4Zt7Vb` does."""
    if not value.isascii():
        return False
    if _is_generated(value[-_SAMPLE:]):
        return True
    is_path = "/" in value and ("." in value or value[0] == "/")
    return not is_path and any(_is_generated(part[:_SAMPLE]) for part in _PART.findall(value, 0, 400))


def _is_generated(value: str) -> bool:
    """Counts the neighbours that words seldom have. Random letters and digits have them 3 times in 4."""
    lowered = value.lower()
    if (
        "12345" in lowered
        or "abcdef" in lowered
        or "example" in lowered
        or "xxxxxx" in lowered
        or "***" in value
    ):
        return False
    classes = value.encode().translate(_CLASSES)
    caseless = classes.lower()
    odd = classes.count(b"aA") + caseless.count(b"a0") + caseless.count(b"0a") + classes.count(b"!")
    enough = 0.35 * len(value) if len(value) > 11 else 4
    if odd >= enough or is_hex(value):
        return True
    if len(set(lowered)) < min(len(value) / 2, 10):
        return False
    for at, pair in enumerate(pairwise(lowered)):
        if pair not in _COMMON and classes[at : at + 2] in (b"aa", b"AA", b"Aa"):
            odd += 1
            if odd >= enough:
                return True
    # Letters of one case have no other kind of odd neighbour, so fewer must do.
    is_plain = value.isalpha() and len(value) >= 16 and (value.islower() or value.isupper())
    return is_plain and odd >= 0.3 * len(value)
