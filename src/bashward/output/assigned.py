"""Random-looking values under a name that says secret: `DB_PASSWORD=…`, `"api_key": "…"`, `--token …`.

Both must hold. A name alone would mask source code, and a value alone every hash.
"""

import re
import string
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache, lru_cache

from bashward.host.pacing import give_way
from bashward.output.credentials import is_stand_in
from bashward.output.randomness import is_hex, is_random
from bashward.output.spans import Span, placeholder_for

# One search for each, since `re` finds a literal many times faster than one of several.
_STEMS = (
    b"key",
    b"token",
    b"secret",
    b"pass",
    b"pw",
    b"auth",
    b"cred",
    b"sess",
    b"sig",
    b"sid",
    b"_pat",
    b"jwt",
)
_AFTER_STEM = rb"""
    (?!orization:[ ](?:bearer|basic|token)[ ])                          # credentials.py has those
    [\w-]{0,40}+ (?P<closer> \\?["'`]\]? | \] | )
    (?P<sign>
        [ \t]{0,40}+ (?: :[ ]&?(?:str|string)[ ]= | => | [:?]?= | : )
        (?: [ \t]{0,40}+ | [ ]?[|>]-?\r?\n[ ]{1,40}+ )
      | (?: ,?\s{1,40}+ | , ) \\?["']?value\\?["']? [ ]?[:=][ ]?       # name: TOKEN, then value: ...
      | (?<=["']),[ ]? (?=[\\b]?["']) | > | [ \t]{1,40}+
    )
    (?: (?P<list>\[)\s{0,40}+ (?=["']) | (?:secret\w{0,6}\(|[br])(?=["']) )?
    (?: \\?["'`] (?:(?:bearer|basic|token|apikey)[ ])? (?P<quoted> (?:[^\s"'`\\]|\\[^\s"'`nr]){8,8192}+ )
      | (?:(?:bearer|basic|token|apikey)[ ])? (?=\S{8}) (?P<bare> [^\s"'`\\,;&<>(){}\[\]|]{1,8192}+ ) )
"""
_IN_NAMES = string.ascii_letters + string.digits + "_.-"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_SAYS_SECRET = re.compile(
    r".*(?:password|passwd|passphrase|secret|token|credential)s?|(?:db|ssh)?(?:pass|pwd?)|creds?|pat|jwt|auth"
    r"|authorization|(?:php|j)?sess(?:ion)?id"
)
_SECRET_KEYS = (
    "api secret private priv access auth app master encryption signing license client account subscription "
    "admin service shared session hmac jwt deploy"
)
_SECRET_KEY = re.compile(f"(?:{'|'.join(_SECRET_KEYS.split())})keys?")
_PUBLIC_KINDS = frozenset(
    re.split(
        " ",
        "public pub publishable site cache primary foreign unique idempotency partition sort row object s "
        "index lookup map hash host gpg pgp ssh socket routing dedup dedupe lock page next continuation sync "
        "cursor cancellation project issue message translation query group item node parent build commit",
    )
)
"""A key or token of such a kind names something, or is published."""
_ABOUT_A_SECRET = frozenset(
    re.split(
        " ",
        "id ids uid uuid guid hash hashed digest sha md checksum fingerprint thumbprint name names url uri "
        "endpoint domain host file path dir type kind arn ref version prefix suffix pattern regex re "
        "format chars charset alphabet address algorithm field label etag commit "
        "rev revision public pub",
    )
)
"""After the word that says secret, these make it the name of something else."""
_NOT_A_SECRET = re.compile(
    r"\$(?:\d\w?|argon2\w*|apr1|scrypt|y)\$|sha\d{1,3}[-:=]|pbkdf2|h1:|.{0,20}://|[~.]{1,2}/"
    r"|/[A-Za-z][a-z]{1,9}/"
)
_TEMPLATE = re.compile(r"\$\{\w|\{\{|\{\w*\}|%[sd]\W*%[sd]|%\(\w+\)|\(\?[:P]|\\[wsd][+*]|a-z|0-9|\\x\w\w\\x")
_CODE = re.compile(r"[!*&@-]*[A-Za-z_$]\w*(?:(?:\.|::|->|\?\.)[A-Za-z_]\w*)*[!?]?")
_CLASS_PATH = re.compile(r"(?:[a-z][a-z\d_]{1,30}+\.){2,12}+[A-Za-z\d]{0,16}?(?:[A-Z][a-z]{3,20}+){2}")
_STARTS_LINE = re.compile(r"(?:\A|[\n\t:])[ +#>-]*(?:export |ENV )?\Z")
_REST_OF_LINE = re.compile(r"""[^\s"'`]{1,128}+(?<![,;({\[\\])(?=[ \t]*+(?:[\r\n#]|\Z))""")
_NEXT_SETTING = re.compile(r"[;&,]\w{2,}=")
_NEXT_ELEMENT = re.compile(r"""["'],\s{0,40}+["']([^\s"'\\]{8,8192}+)(?=["'](?!\s?:))""")
_COOKIES = rb"""\\?["']?[ ]?[:= ][ ]?\\?["']?([\w.-]{1,80}+=[^\r\n"'\\]{12,8192}+)"""
_COOKIE = re.compile(r"=([^\s;,&]{16,}+)")
# Programs whose option for a password is a single letter.
_SHORT_OPTIONS = {
    b"mysql": rb"\w{0,8}+ [^\n]{0,120}?(?<= )-p",
    b"mariadb": rb"[\w-]{0,8}+ [^\n]{0,120}?(?<= )-p",
    b"sshpass": rb" -p ?",
    b" login ": rb"[^\n]{0,120}?(?<= )-p ",
    b"redis-cli": rb" [^\n]{0,120}?(?<= )-a ",
}
_PLACEHOLDER = placeholder_for("secret")


class _Name(Enum):
    OTHER = auto()
    VAGUE = auto()
    """`key` or `session`: it may name a hash or an id just as well."""
    SECRET = auto()


def find_assigned(text: str, lowered: bytes) -> Iterator[Span]:
    """`lowered` is `text` in lower case, with one byte for each character."""
    cookies = set()
    for lead in (b"cookie", b" -b"):  # the header, and curl's option for it
        for match in _after(lead, b"s?" + _COOKIES, 0).finditer(lowered) if lead in lowered else ():
            give_way()
            for cookie in _COOKIE.finditer(text, *match.span(1)):
                if _is_secret(cookie[1]):
                    cookies.add(cookie.start(1))
                    yield Span(*cookie.span(1), _PLACEHOLDER)
    for stem in _STEMS:
        if stem in lowered:
            yield from _find_after(stem, text, lowered, cookies)
    for program, option in _SHORT_OPTIONS.items():
        if program in lowered and (b" -p" in lowered or b" -a " in lowered):
            for match in _after(program, option + rb"""["']?([^\s"']{8,128}+)""", 0).finditer(lowered):
                if _is_secret(text[match.start(1) : match.end(1)]):
                    yield Span(*match.span(1), _PLACEHOLDER)


def _find_after(stem: bytes, text: str, lowered: bytes, masked: set[int]) -> Iterator[Span]:
    search, position, end = _after(stem, _AFTER_STEM, re.VERBOSE).search, 0, 0
    give_way()
    while match := search(lowered, position):
        is_inner = match.start() < end
        position = end = match.end()
        if masked and match.end("sign") in masked:
            continue
        if span := _judge(text, match):
            yield span
            if match["list"]:
                yield from _further_elements(text, span.end)
            continue
        give_way()
        # A value such as a URL can hold a name and value of its own. Looking only once keeps this linear.
        if not is_inner:
            position = match.end("sign")


@cache
def _after(literal: bytes, pattern: bytes, flags: int) -> re.Pattern[bytes]:
    return re.compile(re.escape(literal) + pattern, flags)


def _judge(text: str, match: re.Match[bytes]) -> Span | None:
    stem = match.start()
    # Only what bears on the name is passed on, so that lines which repeat it are read once.
    lead = text[stem - 40 if stem > 40 else 0 : stem].rpartition("\n")[2].rpartition("=")[2]
    kind, starts_line, placeholder = _read_place(lead, text[stem : match.start("closer")], match["sign"])
    if kind is _Name.OTHER:
        return None
    start, end = match.span(match.lastindex or 0)
    value = text[start:end]
    if match.lastgroup == "bare":
        if text[end : end + 1].strip():
            value = _whole_value(text, start, end) if starts_line else "" if text[end] in "([" else value
        if "." in value and match["sign"].startswith(b" =") and _CODE.fullmatch(value):
            return None
        value = value.rstrip(".:")
    if kind is _Name.VAGUE and (len(value) < 20 or value.islower() or is_hex(value.rpartition(":")[2])):
        return None
    return Span(start, start + len(value), placeholder) if _is_secret(value) else None


def _whole_value(text: str, start: int, end: int) -> str:
    """In an env file a password runs to the end of its line, whatever it holds. A call is no value."""
    rest = _REST_OF_LINE.match(text, start)
    if text[end] in "([" and (rest is None or rest[0][-1] in ")]"):
        return ""
    return rest[0] if rest and not _NEXT_SETTING.search(rest[0]) else text[start:end]


def _further_elements(text: str, end: int) -> Iterator[Span]:
    while (element := _NEXT_ELEMENT.match(text, end)) and _is_secret(element[1]):
        end = element.end()
        yield Span(*element.span(1), _PLACEHOLDER)


def _is_secret(value: str) -> bool:
    if len(value) < 8:
        return False
    if value.isalnum():
        # 0x and 40 digits is the public address of an account or a token on a blockchain.
        return is_random(value) and not (len(value) == 42 and value.startswith("0x"))
    is_other = _NOT_A_SECRET.match(value) or _TEMPLATE.search(value) or is_stand_in(value)
    return not is_other and not _CLASS_PATH.fullmatch(value) and is_random(value)


@lru_cache(maxsize=512)
def _read_place(lead: str, rest: str, sign: bytes) -> tuple[_Name, bool, str]:
    """For the name that `lead` ends in and `rest` completes: its kind, whether it starts a line, its mask."""
    before = lead.rstrip(_IN_NAMES)
    name = lead[len(before) :] + rest
    kind = _kind(name)
    if kind is _Name.OTHER:
        return kind, False, ""
    is_in_query = sign == b"=" and before.endswith(("?", "&", "&amp;"))
    is_phrase = before.endswith(" ") and _SECRET_KEY.search(before[-14:-1].lower() + name.lower())
    if sign.isspace() and not (name[0] == "-" or name.isupper() or name == "password"):
        kind = _Name.VAGUE  # As likely prose or a table as a setting.
    elif sign == b":" and before.endswith("/"):
        kind = _Name.VAGUE  # An image and its tag.
    elif is_in_query or is_phrase:
        kind = _Name.SECRET
    is_aws = name.lower().endswith("secret_access_key")
    placeholder = placeholder_for("aws-secret-access-key") if is_aws else _PLACEHOLDER
    return kind, _STARTS_LINE.search(before) is not None, placeholder


@lru_cache(maxsize=512)
def _kind(name: str) -> _Name:
    words = [word.lower() for word in _WORD.findall(name)]
    if words[-2:] == ["session", "id"]:
        return _Name.VAGUE
    for at in reversed(range(len(words))):
        word, qualifier = words[at], words[at - 1] if at else ""
        if word in _ABOUT_A_SECRET:
            break
        if word.endswith(("key", "keys", "token")) and qualifier in _PUBLIC_KINDS:
            break
        if _SAYS_SECRET.fullmatch(word) or _SECRET_KEY.search(word):
            if word in ("auth", "jwt", "pass", "pat") and at < len(words) - 1:
                return _Name.VAGUE  # `auth-service` is seldom a secret, unlike `TOKEN_PROD`.
            return _Name.OTHER if name == "pat" or qualifier == "hashed" else _Name.SECRET
        if word in ("key", "keys"):
            return _Name.SECRET if qualifier else _Name.VAGUE
        if word in ("session", "sid", "sig", "signature") and at == len(words) - 1:
            return _Name.VAGUE
    return _Name.OTHER
