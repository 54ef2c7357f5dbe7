"""Secrets known by their place: a URL's password, an Authorization header, a token's telltale prefix."""

import re
from collections.abc import Iterator

from bashward.output.randomness import is_random
from bashward.output.spans import Span, placeholder_for

# Each pattern opens with a literal, which `re` finds quickly, and no stretch of text is read twice.
_URL_PASSWORD = re.compile(
    r"""://[^\s/:?#"'`<>\[]{0,256}+:([^\s/"`<>]{1,2048})@(?!sha256:)(?=[\w\[$%{/-]|\Z)"""
)
_URL_PASSWORD_WITH_SLASH = re.compile(r"://[\w.%-]{0,256}+:(?!\d++/)([\w+=-]*+/[\w+/=-]*+)@(?!sha256:)\w")
_PORT = re.compile(r"\d{1,5}[?#,;']")
_URL_TOKEN = re.compile(r"://([\w-]{20,}+)(?::|:x-oauth-basic)?@", re.ASCII)
_URL_PASSWORD_CUT_OFF = re.compile(r"""://[\w.%-]{0,256}+:(?=\d*+[A-Za-z])([\w.%~!*+=-]{4,2048}+)\Z""")
_BEARER = re.compile(r"(?:earer|EARER)(?<=\b[Bb].{5})[ \t]{1,8}+([\w.~+/-]{8,}+=*+)(?![(\[{])", re.ASCII)
_AUTHORIZATION = re.compile(
    r"""(?:uthorization|UTHORIZATION)\\?["']?\]?[ \t]{0,8}+[:=,][ \t]{0,8}+\\?["']?"""
    r"(?i:basic|bearer|token)[ \t]{1,8}+([\w.~+/-]{8,}+=*+)(?![(\[{])",
    re.ASCII,
)
_API_KEY_HEADER = re.compile(
    r"""-(?<=(?i:api)-)(?i:key)["']?: ?["']?"""
    r"""(?=[\w-]{0,32}?[A-Za-z\d]{12})([\w-]{16,}+)(?![.(\[])"""
)
_AWS_KEY_ID = re.compile(r"IA(?<=\bA[KS]IA)(?=[A-Z]*+\d)[A-Z0-9]{16}\b(?<!EXAMPLE)")
_ANTHROPIC_KEY = re.compile(r"sk-ant-[a-z]{2,8}\d\d-([\w-]{20,}+)", re.ASCII)
_SK_KEY = re.compile(r"sk-(?<![\w./-]sk-)[\w.-]{23,512}[\w-]", re.ASCII)
_GO_ADDRESS = re.compile(r"@(?:tcp|unix)\(")
_LOGIN_BEFORE = re.compile(r"""\w:([^\s:"'`]{1,128})\Z""")
_STOCK_WORD = (
    "postgres(?:ql)?|pg|mysql|mariadb|mongo(?:db)?|redis|rabbit(?:mq)?|minio|neo4j|elastic|airflow|root|admin|guest"
    "|user|test(?:ing)?|dev|local|demo|example|default|docker|app|db|my|secret|changeme|changeit|pass(?:word|wd)?|pwd?"
)
_STOCK_PASSWORD = re.compile(f"(?:(?:{_STOCK_WORD})[_-]?){{1,3}}(?:1|123|1234)?", re.I)
_LOCAL_HOST = re.compile(r"@(?:127\.0\.0\.1|\[::1\]|[\w-]++(?!\.\w))")
_TOKEN_CUT_OFF = re.compile(
    r"\b(?:gh[opsur]_|github_pat_|glpat-|sk-ant-|sk-proj-|[sr]k_live_|xox[abpr]-|AIza|npm_|pypi-|hf_|eyJ)"
    r"([\w.-]{8,}+)\Z",
    re.ASCII,
)
_LAST_WORD = 1024

_STAND_IN = re.compile(
    r"""
      \$[A-Za-z_]+ | \$[A-Z_][A-Z_\d]* | \$\d | \$[({].* | \#?\{.*\} | <.*> | \[.*\]  # $NAME, {name}, <name>
    | %(?:\(\w+\))?[svrq] | %\w+% | __\w+__ | .*(?:'\s*\+|\(\?|\[\^|\\[wSd][+*]).*    # %s, %NAME%, source
    | (?i: (?:(?:my|your|the|db|user)[_-]?)? (?:pass(?:word|wd)?|pwd?|token|api[_-]?key) (?:[_-]?here)? ) \]?
    | (?i: x+ | redacted ) | [*.…]+
    """,
    re.VERBOSE,
)
_WORD_WITH_DIGITS = re.compile(r"(?i)oauth2|base64|rfc\d{4}")
_WORDS = re.compile(r"(?:[A-Z]?[a-z]{1,15}+(?![a-z])[_./-]?|[A-Z]{1,15}+(?:[_./-]|\Z)){1,8}+")

_URL_PLACEHOLDER = placeholder_for("url-password")
_TOKEN_PLACEHOLDER = placeholder_for("token")


def is_stand_in(value: str) -> bool:
    """Whether `value` only marks where a secret would go, as in source code and manuals."""
    return len(value) <= 200 and _STAND_IN.fullmatch(value) is not None


def is_words(value: str) -> bool:
    """Whether `value` reads as a few words: an identifier, a path or prose."""
    return _WORDS.fullmatch(_WORD_WITH_DIGITS.sub("word", value)) is not None


def is_stock_login(user: str, password: str, *, is_local: bool = False) -> bool:
    """Whether it is a login that images and manuals ship with, which hides nothing."""
    if len(password) > 40:
        return False
    return _STOCK_PASSWORD.fullmatch(password) is not None or (
        is_local and password == user and not is_random(user)
    )


def find_credentials(text: str) -> Iterator[Span]:
    """A span with no placeholder is a URL's password that is known to be no secret."""
    if "://" in text:
        for match in _URL_PASSWORD.finditer(text):
            user, is_local = (
                text[match.start() + 3 : match.start(1) - 1],
                _LOCAL_HOST.match(text, match.end(1)),
            )
            if is_stand_in(match[1]) or is_stock_login(user, match[1], is_local=bool(is_local)):
                yield Span(*match.span(1), "")
            # In `http://host:8080?to=a@b` the part before the `@` is a port and a query.
            elif not _PORT.match(match[1]):
                yield Span(*match.span(1), _URL_PLACEHOLDER)
        for match in _URL_PASSWORD_WITH_SLASH.finditer(text):
            if _looks_random(match[1]):
                yield Span(*match.span(1), _URL_PLACEHOLDER)
        for match in _URL_TOKEN.finditer(text):
            if _looks_random(match[1]):
                yield Span(*match.span(1), _TOKEN_PLACEHOLDER)
    bearers = set()
    if "earer" in text or "EARER" in text:
        for match in _BEARER.finditer(text):
            if _looks_random(match[1]):
                bearers.add(match.start(1))
                yield Span(*match.span(1), _TOKEN_PLACEHOLDER)
    if "uthorization" in text or "UTHORIZATION" in text:
        for match in _AUTHORIZATION.finditer(text):
            if match.start(1) not in bearers and not is_stand_in(match[1]) and not is_words(match[1]):
                yield Span(*match.span(1), _TOKEN_PLACEHOLDER)
    if "-" in text:
        for match in _API_KEY_HEADER.finditer(text):
            if _looks_random(match[1]):
                yield Span(*match.span(1), _TOKEN_PLACEHOLDER)
    # Kingfisher wants an AWS key's other half nearby, and an Anthropic key of one exact length.
    if "IA" in text:
        for match in _AWS_KEY_ID.finditer(text):
            yield Span(match.start() - 2, match.end(), placeholder_for("aws-access-token"))
    if "sk-ant-" in text:
        for match in _ANTHROPIC_KEY.finditer(text):
            if _looks_random(match[1]):
                yield Span(*match.span(), placeholder_for("anthropic-api-key"))
    # Many services copy this prefix, each with a form of its own.
    if "sk-" in text:
        for match in _SK_KEY.finditer(text):
            if is_random(match[0]):
                yield Span(*match.span(), placeholder_for("api-key"))
    if "@tcp(" in text or "@unix(" in text:
        for match in _GO_ADDRESS.finditer(text):
            login = _LOGIN_BEFORE.search(text, max(match.start() - 130, 0), match.start())
            if login and is_random(login[1]) and not is_stand_in(login[1]):
                yield Span(*login.span(1), _URL_PLACEHOLDER)


def find_cut_off_credential(text: str) -> Iterator[Span]:
    """A credential that `text` ends in the middle of, where the rules for a whole one would miss it."""
    if not text or text[-1].isspace():
        return
    start = len(text) - len(text[-_LAST_WORD:].rsplit(maxsplit=1)[-1])
    if (match := _URL_PASSWORD_CUT_OFF.search(text, start)) and _looks_random(match[1]):
        yield Span(*match.span(1), _URL_PLACEHOLDER)
    if (match := _TOKEN_CUT_OFF.search(text, start)) and _looks_random(match[1]):
        yield Span(*match.span(), _TOKEN_PLACEHOLDER)


def _looks_random(value: str) -> bool:
    """Tells a token from the word in "Bearer authentication" or "Bearer YOUR_ACCESS_TOKEN"."""
    return not is_words(value) and len(set(value)) > 3
