"""Secrets whose values are known, in the spellings that everyday commands give them."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from ahocorasick_rs import BytesAhoCorasick

from bashward.host.pacing import give_way
from bashward.output.credentials import is_words
from bashward.output.spans import Span, placeholder_for
from bashward.output.spellings import base64_forms, escaped_signs, find_escaped, plain_forms

_HOST_CREDENTIALS = (
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_AWS_API_KEY",
    "ANTHROPIC_ENVIRONMENT_KEY",
    "ANTHROPIC_FOUNDRY_API_KEY",
    "ANTHROPIC_IDENTITY_TOKEN",
    "ANTHROPIC_WEBHOOK_SIGNING_KEY",
    "ANTHROPIC_WORK_SECRET",
    "AWS_ACCESS_KEY_ID",
    "AWS_BEARER_TOKEN_BEDROCK",
    "AWS_CONTAINER_AUTHORIZATION_TOKEN",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SECURITY_TOKEN",
    "AWS_SESSION_TOKEN",
    "AZURE_CLIENT_CERTIFICATE_PASSWORD",
    "AZURE_CLIENT_SECRET",
    "AZURE_PASSWORD",
    "CLOUDSDK_AUTH_ACCESS_TOKEN",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
)
_SHORTEST_CREDENTIAL = 8  # Anything less is a dummy, such as "test", and masking it would mangle output.
_SHORTEST_WRAPPED = 16  # with white space ignored, a short value such as 12345678 would match `seq 8`
_STEP = 6
_BLANKS = " \n\t\r"
_SHORTEST_SIGN = 3
_TOKEN = re.compile(r"[\w+/=.-]{13,}+")
_NOT_BLANK = re.compile(f"[^{_BLANKS}]|\\Z")


def host_credentials(environ: Mapping[str, str]) -> dict[str, str]:
    """The variables of `environ` that hold a credential for the API, on any platform."""
    return {
        name: environ[name]
        for name in _HOST_CREDENTIALS
        if len(environ.get(name, "")) >= _SHORTEST_CREDENTIAL
    }


class Secret(NamedTuple):
    name: str
    value: str
    match: Literal["fully", "warily", "exactly"] = "fully"
    """How to seek it. "fully" finds every spelling, and a part that was cut off. "warily" passes over a part
    that reads as words, such as "django" of "django-insecure-...". "exactly" finds only the value."""


class _Form(NamedTuple):
    """One way to find one secret."""

    how: Literal["exact", "wrapped", "escaped", "shortened"]
    """A wrapped form is sought with all white space taken out, since programs wrap and indent long values."""
    text: str
    placeholder: str
    secret: Secret

    def counts_part(self, part: str) -> bool:
        return self.secret.match == "fully" or not is_words(part)

    def least_part(self, *, at_start: bool) -> str:
        """The shortest beginning or end that counts."""
        lengths = range(_STEP, len(self.text), _STEP)
        parts = (self.text[:length] if at_start else self.text[-length:] for length in lengths)
        return next(filter(self.counts_part, parts), self.text)


class _Index:
    """Picks out, in one pass over a text, the few forms that are worth a search of their own."""

    def __init__(self, signs: Iterable[tuple[str, _Form]]) -> None:
        """Each form comes with its signs: short texts, one of which every match holds, white space aside."""
        by_sign: dict[bytes, list[_Form]] = {}
        self._always: list[_Form] = []
        for sign, form in signs:
            data = _squeezed_bytes(sign)
            (by_sign.setdefault(data, []) if len(data) >= _SHORTEST_SIGN else self._always).append(form)
        self._forms = list(by_sign.values())
        self._automaton = BytesAhoCorasick(list(by_sign)) if by_sign else None

    def candidates(self, text: str) -> list[_Form]:
        if self._automaton is None:
            return self._always
        hits = self._automaton.find_matches_as_indexes(_squeezed_bytes(text), overlapping=True)
        numbers = sorted({number for number, _, _ in hits})
        return [
            *dict.fromkeys([*self._always, *(form for number in numbers for form in self._forms[number])])
        ]


class NamedSecrets:
    """Finds known values. A search takes about as long for a thousand of them as for one. Immutable."""

    def __init__(self, secrets: Iterable[Secret] = (), earlier: "NamedSecrets | None" = None) -> None:
        """It finds those of `earlier` too. A value keeps the first name that it was given."""
        self._forms: dict[tuple[str, str], _Form] = dict(earlier._forms) if earlier else {}
        for secret in secrets:
            for form in _forms_of(secret):
                self._forms.setdefault((form.how, form.text), form)
        forms = self._forms.values()
        self._anywhere = _Index((sign, form) for form in forms for sign in _signs(form))
        literal = [form for form in forms if form.how in ("exact", "wrapped")]
        cut = [form._replace(text=_squeeze(form.text)) for form in literal if form.secret.match != "exactly"]
        self._beginnings = _Index((form.least_part(at_start=True), form) for form in cut)
        self._endings = _Index((form.least_part(at_start=False), form) for form in cut)
        self._short_beginnings = {
            form.text[:length] for form in cut if form.how == "wrapped" for length in range(1, _STEP)
        }
        self.shortest = min([_STEP, *(len(_squeeze(form.text)) for form in literal)])
        self.longest = max((len(form.text) for form in literal), default=0)

    def find(self, text: str) -> Iterator[Span]:
        wrapped = []
        for form in self._anywhere.candidates(text):
            give_way()
            if form.how == "wrapped":
                wrapped.append(form)
            elif form.how == "exact":
                for start in _occurrences(text, form.text):
                    yield Span(start, start + len(form.text), form.placeholder)
            elif form.how == "escaped":
                yield from (Span(*ends, form.placeholder) for ends in find_escaped(form.text, text))
            else:
                yield from _find_shortened(text, form)
        if wrapped:
            yield from _find_wrapped(text, wrapped)

    def find_at_end(self, text: str) -> Iterator[Span]:
        """The beginning of a secret, where the text stops short."""
        end = len(text.rstrip(_BLANKS))
        edge = text[max(end - 2 * self.longest, 0) : end]
        for form in self._beginnings.candidates(edge):
            length = _cut_off(edge, form.text)
            # A finished line that only starts as a secret does, such as "postgres", is likely just that.
            if length and (end == len(text) or length >= _SHORTEST_WRAPPED):
                start = end - _skip(edge[::-1], 0, length)
                if form.counts_part(form.text[: length - length % _STEP]):
                    yield Span(start, end, form.placeholder)

    def find_at_start(self, text: str) -> Iterator[Span]:
        """The end of a secret, where the text takes up what other text left off."""
        edge = text[: 2 * self.longest]
        for form in self._endings.candidates(edge):
            length = _cut_off(edge[::-1], form.text[::-1])
            if length and form.counts_part(form.text[length % _STEP - length :]):
                yield Span(0, _skip(edge, 0, length), form.placeholder)

    def open_start(self, text: str) -> int:
        """Where a secret starts that more lines could complete; else the length of `text`."""
        edge = text[-4 * self.longest :] if self._short_beginnings else ""
        squeezed = _squeeze(edge)
        ends = (squeezed[-length:] for length in range(1, _STEP))
        longest = max((len(end) for end in ends if end in self._short_beginnings), default=0)
        for form in self._beginnings.candidates(edge):
            whole = form.text
            start = squeezed.find(whole[:_STEP], max(len(squeezed) - len(whole) + 1, 0))
            while start >= 0 and not whole.startswith(squeezed[start:]):
                start = squeezed.find(whole[:_STEP], start + 1)
            if start >= 0 and form.how == "wrapped":
                longest = max(longest, len(squeezed) - start)
        start = len(text) - _skip(edge[::-1], 0, longest)
        # Many a line ends in a secret's first letter by chance, and should not have to wait for the next.
        line_start = text.rfind("\n", 0, start) + 1
        is_wrapped = len(line := text[line_start:].strip()) >= 60 and re.fullmatch(r"[\w+/-]+", line)
        return start if longest >= 4 or start == line_start or is_wrapped else len(text)


def _forms_of(secret: Secret) -> Iterator[_Form]:
    if not (value := secret.value.strip()):
        return
    placeholder = placeholder_for(secret.name)
    if secret.match == "exactly":
        yield _Form("exact", value, placeholder, secret)
        return
    for text in filter(None, plain_forms(secret.value)):
        if len(squeezed := _squeeze(text)) >= _SHORTEST_WRAPPED or "\n" in text:
            yield _Form("wrapped", squeezed, placeholder, secret)
        else:
            yield _Form("exact", text, placeholder, secret)
    if not re.fullmatch(r"[\w-]+", secret.value, re.ASCII):
        yield _Form("escaped", value, placeholder, secret)
    if _TOKEN.fullmatch(value):
        yield _Form("shortened", value, placeholder, secret)
    for text in base64_forms(secret.value):
        yield _Form("wrapped", text, placeholder, secret)


def _signs(form: _Form) -> Iterable[str]:
    if form.how == "escaped":
        return escaped_signs(form.text)
    return [_least_of_token(form) if form.how == "shortened" else form.text[-2 * _SHORTEST_WRAPPED :]]


def _least_of_token(form: _Form) -> str:
    """The shortest beginning that gives it away. A long token opens with a prefix that its kind shares."""
    token = form.text
    least = 4 * _STEP if len(token) >= 6 * _STEP else 2 * _STEP
    if form.secret.match == "warily" and len(token) < 4 * _STEP:  # A password has no such prefix.
        least = _SHORTEST_CREDENTIAL
    return next(filter(form.counts_part, (token[:end] for end in range(least, len(token), _STEP))), token)


def _find_wrapped(text: str, forms: Sequence[_Form]) -> Iterator[Span]:
    squeezed = _squeeze(text)
    hits = []
    for form in forms:
        give_way()
        hits += [(start, len(form.text), form.placeholder) for start in _occurrences(squeezed, form.text)]
    position = passed = 0
    for start, length, placeholder in sorted(hits):
        position = _skip(text, position, start - passed + 1) - 1
        passed = start
        yield Span(position, _skip(text, position, length), placeholder)


def _find_shortened(text: str, form: _Form) -> Iterator[Span]:
    """A token that `cut`, `ps` or an error message has shortened. See `_cut_off` on the steps."""
    token, least = form.text, _least_of_token(form)
    for start in _occurrences(text, least):
        if text.startswith(token, start):
            continue
        length = len(least)
        while length + _STEP < len(token) and text.startswith(token[: length + _STEP], start):
            length += _STEP
        spare = re.match(r"[\w+/=.-]*", text[start + length : start + length + _STEP - 1])
        yield Span(start, start + length + (spare.end() if spare else 0), form.placeholder)


def _cut_off(edge: str, form: str) -> int:
    """How many characters at the end of `edge`, white space aside, begin `form`.

    Only whole steps are compared, and what is left over may be anything. Were each character compared,
    a command could learn a secret that it was never given, by seeing which guess gets masked.
    """
    squeezed = _squeeze(edge)
    start = squeezed.find(form[:_STEP], max(len(squeezed) - len(form) + 1, 0))
    while start >= 0:
        length = len(squeezed) - start
        spare = length % _STEP
        unbroken = not spare or _squeeze(edge[-spare - 1 :]) == edge[-spare - 1 :]
        if unbroken and squeezed.startswith(form[: length - spare], start):
            return length
        start = squeezed.find(form[:_STEP], start + 1)
    return 0


def _squeezed_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass").translate(None, _BLANKS.encode())


def _squeeze(text: str) -> str:
    for blank in _BLANKS:
        text = text.replace(blank, "")
    return text


def _skip(text: str, position: int, count: int) -> int:
    """The position after `count` more characters that are not white space."""
    while count:
        if solid := _NOT_BLANK.search(text, position):
            position = solid.start()
        piece = text[position : position + count]
        position += count
        count = len(piece) - len(_squeeze(piece))
    return position


def _occurrences(text: str, form: str) -> Iterator[int]:
    start = text.find(form)
    while start >= 0:
        yield start
        start = text.find(form, start + len(form))
