"""Splits the text of a rule into words, and refuses what would never match."""

import re
import shlex
import unicodedata

from bashward.output.printable import printable

MAX_RULE = 1000
VARIABLE = re.compile(r"[\w*]+=", re.A)
_PLAIN_RULE = re.compile(r"[\w.+*-]+(?: [\w.+*:-]+)*|[\w*]+=", re.A)
_QUOTED = re.compile(r"""(\\.|'[^']*'|"[^"]*")""")
_ODD_SPACE = re.compile(r"[^\S\n]")
_CURLY_QUOTES = "\u2018\u2019\u201a\u201c\u201d\u201e\u00ab\u00bb"


def split_rule(text: str) -> list[str]:
    """Raises ValueError, with advice, for text that is not a rule."""
    if len(text) > MAX_RULE:
        raise ValueError(f"a rule may have {MAX_RULE} characters at most")
    if _PLAIN_RULE.fullmatch(text):
        return text.split()
    text = _as_typed(text)
    if text.lstrip().startswith(">"):
        words = shlex.split(text.lstrip().lstrip(">"))
        if len(words) != 1:
            raise ValueError('a rule for writes is ">" and one glob, such as "> build/**"')
        return [">", *words]
    try:
        words = shlex.split(text)
    except ValueError:
        raise ValueError("a quote or backslash in it is not closed") from None
    if not words or not words[0] or words[0].endswith("/"):
        raise ValueError('a rule needs a program, as in "git status"')
    unquoted = _QUOTED.sub("", text.strip())
    if operator := re.search(r"[;&|<>()`$\n]", unquoted):
        raise ValueError(
            f'a rule is one program and its leading arguments, as in "git status", without {operator[0]!r}'
        )
    # The comma of an option such as `cut -d,` is its value.
    if "," in words[0] or re.search(r"(?<! -\w),(?: |\Z)", unquoted):
        raise ValueError('give each rule a string of its own, as in ["git push", "rm"], or quote the comma')
    if re.match(r"[\w*]+=", words[0]) and (len(words) > 1 or not VARIABLE.fullmatch(words[0])):
        raise ValueError('a rule for a variable is its name and "=" alone, such as "PATH="')
    return words


def _as_typed(text: str) -> str:
    """Web pages and word processors swap characters for others that look the same. Quoted ones are meant."""
    pieces = _QUOTED.split(text)
    pieces[::2] = [_ODD_SPACE.sub(" ", piece) for piece in pieces[::2]]
    for word in " ".join(pieces[::2]).split():
        for char in word:
            if _is_impostor(char, word):
                name = unicodedata.name(char, "a control character").lower()
                raise ValueError(
                    f"it holds U+{ord(char):04X} ({name}), which a command is unlikely to; "
                    "type the rule again, or put that word in quotes"
                )
    return "".join(pieces)


def _is_impostor(char: str, word: str) -> bool:
    if printable(char) != char:
        return True
    if char.isascii():
        return False
    is_dash = unicodedata.category(char) == "Pd" or char == "\u2212"
    if is_dash or char in _CURLY_QUOTES or unicodedata.normalize("NFKC", char).isascii():
        return True
    # A Cyrillic or Greek letter in a Latin word, unless that is a file's name.
    is_mixed = "\u0370" <= char < "\u0500" and re.search("[A-Za-z]", word) is not None
    return is_mixed and not set("./") & set(word)
