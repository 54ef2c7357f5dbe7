"""Text with references in place of values that must not be stored, or that another sandbox spells anew. Pure.

A reference is a variable's name between two NULs, which neither bash's state nor JSON can hold. So no
command can forge one.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bashward.output.named import NamedSecrets, Secret

Spelling = Callable[[str], str]
"""How the text would spell a value."""

_SHORTEST_SECRET = 4
"""A shorter one would be found all over."""
_ENDS_IN_PATH = re.compile(r"[\w./-]")
_GOES_ON_IN_NAME = re.compile(r"[\w.-]")


class References:
    def __init__(
        self, secrets: Mapping[str, str], places: Mapping[str, str], withheld: Mapping[str, str]
    ) -> None:
        """`secrets` are replaced wherever they stand, and `places` where they are a whole path or its start.

        A text that holds a `withheld` value after that, in any spelling, cannot be stored.
        """
        self._secrets = {name: value for name, value in secrets.items() if len(value) >= _SHORTEST_SECRET}
        self._values = {**places, **secrets}
        self._longest_first = sorted({**places, **self._secrets}.items(), key=lambda item: -len(item[1]))
        sought = [Secret(name, value) for name, value in withheld.items() if len(value) >= _SHORTEST_SECRET]
        self._withheld = NamedSecrets(sought) if sought else None

    def hide(self, text: str, spelled: Spelling) -> str | None:
        """None if it would still give a secret away."""
        for name, value in self._longest_first:
            if (form := spelled(value)) in text:
                replace = str.replace if name in self._secrets else _replace_path
                text = replace(text, form, f"\0{name}\0")
        return None if self.holds_secret("\0".join(text.split("\0")[::2])) else text

    def reveal(self, text: str, spelled: Spelling) -> str | None:
        """None if one of its references has no value here."""
        pieces = text.split("\0")
        if not all(name in self._values for name in pieces[1::2]):
            return None
        pieces[1::2] = [spelled(self._values[name]) for name in pieces[1::2]]
        return "".join(pieces)

    def holds_secret(self, text: str) -> bool:
        return self._withheld is not None and next(self._withheld.find(text), None) is not None

    def dump(self, value: object) -> str | None:
        """`hide`, for what JSON can hold."""
        return self.hide(json.dumps(value), _in_json)

    def load(self, text: str | None) -> Any:
        """What `dump` was given, or None."""
        text = text and self.reveal(text, _in_json)
        return json.loads(text) if text else None


def by_digest(values: Iterable[str], spelled: Spelling) -> dict[str, str]:
    """A reference for each value, longest first, that only a reader who knows that very value can fill in."""
    forms = sorted(map(spelled, values), key=len, reverse=True)
    return {form: f"\0{hashlib.sha256(ascii(form).encode()).hexdigest()[:16]}\0" for form in forms}


def replace_each(text: str, replacements: Mapping[str, str]) -> str:
    for old, new in replacements.items():
        text = text.replace(old, new)
    return text


def _in_json(value: str) -> str:
    return json.dumps(value)[1:-1]


def _replace_path(text: str, path: str, reference: str) -> str:
    text, *later = text.split(path)
    for piece in later:
        is_part = _ENDS_IN_PATH.match(text[-1:]) or _GOES_ON_IN_NAME.match(piece)
        text += (path if is_part else reference) + piece
    return text
