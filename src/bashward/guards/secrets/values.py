"""Which values of a secret file are secrets. Pure.

Each is masked wherever it turns up, and a false mask breaks the model's next edit. So a value that ordinary
text could hold by chance is left alone: a short one, a stock word, a host, a path, a user's name.
"""

import base64
import binascii
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal
from urllib.parse import parse_qsl, unquote

from bashward.files.secret_names import SecretKind
from bashward.guards.secrets.formats import Setting, private_key_lines, read_settings
from bashward.host.pacing import give_way
from bashward.output.credentials import is_stand_in, is_stock_login, is_words
from bashward.output.randomness import is_random

SHORTEST = 8
LONGEST = 4096


def _set_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SAYS_SECRET = re.compile(
    r".*(?:password|passwd|passphrase|secret|token|credential)s?|(?:db|ssh|smtp|key|store)?(?:pass|pwd?)"
    r"|(?:api|secret|private|access|master|app|auth|encryption|signing|license|hmac)keys?"
    r"|creds?|pat|o?auth|authorization|salt|pepper|psk|mnemonic|(?:seed|recovery)phrase"
)
_PUBLIC_WORDS = _set_of(
    """
    public publishable id ids uid uuid guid name names user username login email from url uri endpoint
    domain host hostname server port address file path dir folder type kind arn version prefix suffix
    pattern format algorithm method mode provider driver backend engine field header label region zone
    bucket database db schema model image tag branch commit sha hash digest fingerprint env environment
    level expiry expires expiration ttl timeout lifetime length scope scopes issuer audience title
    description timezone tz locale project queue topic cert certificate helper store policy
    """
)
"""As a key's last word, these say that its value is about a secret, or has nothing to do with one."""
_STAGES = _set_of("prod production staging stage dev development test live local old new previous")
"""As a key's last word, these only say which of several it is."""
_STOCK_WORDS = _set_of(
    """
    a an the to in for of is it not no do use this me my your our own very super top some any here goes put
    insert enter set change changed replace replaced fill generate generated please todo tbd fixme xxx xxxx
    secret secrets password passwd pass passphrase key keys token tokens api apikey jwt auth access session
    secure insecure strong long random string value dummy fake mock sample example placeholder default test
    tests testing dev develop development local localhost prod production staging demo only app application
    admin administrator root user guest master private none null nil empty unset undefined unknown true
    false enabled disabled required optional unused something whatever anything keyboard cat django flask
    rails laravel homestead wordpress postgres postgresql mysql redis database db docker supersecret
    topsecret changethis letmein qwerty foo bar baz foobar unique phrase sk
    """
)
_COUNTING = re.compile(r"0?1(?:23(?:4(?:5(?:6(?:7(?:8(?:90?)?)?)?)?)?)?)?")
_REFERENCE = re.compile(
    r"\$\{\w+(?::?[-?=].*)?\}|\$\([a-z]+ |\{\{[ \w.|]+\}\}|<%=? |^`[a-z]+ "
    r"|^(?:(?:var|local|data|module|process\.env)\.|(?:op|vault|arn|env):|ENC[(\[])"
)
_PATH = re.compile(
    r"(?:~|\.{1,2}|[A-Z]:)?[/\\][\w. -]{1,24}[/\\].*|\.{1,2}/.*|[\w./-]+\.(?:json|pem|key|txt|jks)"
)
_URL = re.compile(
    r"[\w+.:-]+://(?:(?P<user>[^/:@]*)(?::(?P<password>.*))?@)?[^/?@]*(?P<path>[^?]*)\??(?P<query>.*)"
)
_INNER_SETTING = re.compile(r"(?:^|[;,\s])([\w.-]++) ?= ?((?:[^;,\s]|,(?![\w.-]+=))++)")
"""As in a connection string, a list of options or headers, or an entry of Compose's `environment`."""
_HAS_PARTS = re.compile("[:=]|-----BEGIN|^Bearer ")
_PREFIXED = re.compile(r"\w+:(.+)@(?:tcp|unix)\(|jdbc:oracle:\w+:\w+/(.+)@|(?:Bearer|Basic|Token) (\S+)$")
"""The logins of Go's and Oracle's drivers, and an Authorization header."""

_Says = Literal["secret", "public", "maybe", "nothing"]


def secret_values(data: bytes, kind: SecretKind, file_name: str) -> dict[str, str]:
    """Each secret of the file, with a name for its placeholder."""
    text = _text(data, kind)
    settings = list(read_settings(text, kind.format))
    # POSTGRES_PASSWORD=shop beside POSTGRES_USER=shop is a development login, and the project's name.
    public = {each.value for each in settings if _what_keys_say(each.keys) == "public"}
    found: dict[str, str] = {}
    for setting in settings:
        for value in _secrets_in(setting, kind.mixed):
            if _is_maskable(value) and not (value in public and is_words(value)):
                name = setting.keys[-1].rpartition(":")[2] if setting.keys else "secret"
                # Output shows the name, and a table of tokens may have them for keys.
                is_plain = name not in ("secret", "") and value not in name and not is_random(name)
                found.setdefault(value, name if is_plain and kind.format != "bare" else file_name.strip("."))
    return found


def all_values(data: bytes, kind: SecretKind) -> set[str]:
    """Whatever an example file, or a committed one, shows to everybody."""
    settings = list(read_settings(_text(data, kind), kind.format))
    inner = (value for each in settings for value in _secrets_in(each._replace(keys=("secret",)), False))
    return {*(each.value for each in settings), *inner}


def _text(data: bytes, kind: SecretKind) -> str:
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):  # as PowerShell writes it
        return data.decode("utf-16", "replace")
    if b"\0" in data and kind.format == "bare":  # Keynote's slides are `*.key` too.
        return ""
    # PowerShell's `>>` appends UTF-16 to any file, and a terminal shows that without its NULs.
    return data.replace(b"\0", b"").decode("utf-8-sig", "surrogateescape")


def _secrets_in(setting: Setting, mixed: bool) -> Iterator[str]:
    give_way()
    value, says = setting.value.strip(), _what_keys_say(setting.keys)
    # Most of a large file ends here.
    is_unnamed = says == "public" or (mixed and says == "nothing")
    if len(value) < SHORTEST or (is_unnamed and not _HAS_PARTS.search(value)):
        return
    if value.startswith("{") and len(inner := list(read_settings(value, "json"))) > 1:
        for each in inner:
            yield from _secrets_in(each, True)
    elif "-----BEGIN" in value:
        yield from private_key_lines(value.replace("\\n", "\n"))
    elif len(value) <= LONGEST:
        yield from _secrets_in_line(
            value, "maybe" if says == "secret" and setting.in_comment else says, mixed
        )
        if url := _URL.fullmatch(value):
            is_hook = "hook" in str(setting.keys).lower()
            yield from _secrets_in_url(url, mixed or (says == "public" and not is_hook))


def _secrets_in_line(value: str, says: _Says, mixed: bool) -> Iterator[str]:
    inner = _INNER_SETTING.findall(value)
    for key, part in inner:
        if (said := _what_key_says(key)) == "secret" or (said == "maybe" and _looks_made_up(part)):
            yield part.strip("\"'")
    if _URL.fullmatch(value) or _REFERENCE.search(value):
        return
    if (found := _PREFIXED.match(value)) and (says == "secret" or not found[3] or _looks_made_up(found[3])):
        yield found[1] or found[2] or found[3]
    elif says == "secret":
        yield value
        yield from _decoded(value)
        # A list of keys, `user:password`, or a value in Node's backquotes.
        yield from filter(_looks_made_up, re.split("[,:`]", value))
    elif len(inner) < 2 and (says == "maybe" or (says == "nothing" and not mixed)):
        yield from filter(_looks_made_up, {value, value.rpartition(":")[2]})


def _secrets_in_url(url: re.Match[str], is_address: bool) -> Iterator[str]:
    if password := url["password"]:
        if password != url["user"]:
            yield from (password, unquote(password))
    elif url["user"] and is_random(url["user"]):
        yield url["user"]
    for key, value in parse_qsl(url["query"]):
        if (says := _what_key_says(key)) == "secret" or (says == "maybe" and _looks_made_up(value)):
            yield value
    # A webhook's address is its secret. Elsewhere a long random part may be one, as for many hosted services.
    least = 32 if is_address else 20
    yield from (part for part in url["path"].split("/") if len(part) >= least and is_random(part))


def _decoded(value: str) -> Iterator[str]:
    """Docker, npm and Kubernetes store logins in base64, and programs use them decoded."""
    try:
        plain = base64.b64decode(value.removeprefix("base64:"), validate=True).decode("ascii").strip()
    except (binascii.Error, ValueError):
        return
    if plain.isprintable():
        yield plain.partition(":")[2] or plain


def _what_keys_say(keys: tuple[str, ...]) -> _Says:
    says = _what_key_says(keys[-1]) if keys else "nothing"
    in_secret_table = len(keys) > 1 and _what_key_says(keys[-2]) == "secret"
    return "maybe" if says == "nothing" and in_secret_table else says


@lru_cache(maxsize=4096)
def _what_key_says(key: str) -> _Says:
    words = [word.lower() for word in _WORD.findall(key.rpartition(":")[2][-200:])]
    if len(words) > 1 and words[-1] in _STAGES:
        words.pop()
    if not words:
        return "nothing"
    if "".join(words[-2:]) in ("secretid", "passwordhash"):
        return "maybe"
    if words[-1] in ("db", "database", "user") and _SAYS_SECRET.fullmatch(words[0]) and words[0] != "auth":
        return "secret"
    if words[-1] in _PUBLIC_WORDS or {"public", "publishable"} & set(words):
        return "public"
    if _SAYS_SECRET.fullmatch(words[-1]) or _SAYS_SECRET.fullmatch("".join(words[-2:])):
        return "secret"
    # Such as DB_PASSWORD_OLD and SECRET_KEY_BASE.
    if any(re.fullmatch(".*password|passwd|secret", word) for word in words) or "pass" in words[-2:]:
        return "secret"
    return "maybe" if {"key", "keys", "sig", "token", "secret", "password"} & set(words) else "nothing"


def _looks_made_up(value: str) -> bool:
    """Whether it reads as a key or a password even where no name says so."""
    if re.search(r"\s|^\S+@\S+\.\w+$|^[\w-]+(?:\.[\w-]+)*\.[a-z]{2,6}(?::\d+)?$", value):
        return False
    has_all_kinds = all(re.search(kind, value) for kind in ("[a-z]", "[A-Z]", r"\d"))
    return (has_all_kinds and not re.search("[/.,]", value)) or (len(value) >= 12 and is_random(value))


def _is_maskable(value: str) -> bool:
    if not SHORTEST <= len(value) <= LONGEST or len(set(value)) < 4:
        return False
    if is_stock_login("", value) or _REFERENCE.search(value):
        return False
    # A generated password can look like either by chance.
    if (is_stand_in(value) or _PATH.fullmatch(value)) and not is_random(value):
        return False
    parts = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\x00-\x7f]+", value)
    if parts and parts[0].lower() == "your" and is_words(value):
        return False
    return not all(part.lower() in _STOCK_WORDS or _COUNTING.fullmatch(part) for part in parts)
