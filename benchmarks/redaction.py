"""Redaction: lines changed in ordinary source, the cost of known values, and time on the worst texts."""

import base64
import random
import string
import sysconfig
import time
import uuid
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from bashward.files.secret_names import SecretKind
from bashward.guards.secrets.values import secret_values
from bashward.output import Redactor, ready
from bashward.output.named import Secret
from benchmarks.measuring import print_table

PACKAGES = ("anthropic", "pydantic", "rich", "pip", "botocore", "cryptography", "kubernetes_asyncio", "mcp")
_SIZE = 1 << 20
_KNOWN = 500
_BASE32 = str.maketrans("0189", "2345")
_random = random.Random(0)


def letters(count: int) -> str:
    return "".join(_random.choices(string.ascii_letters + string.digits, k=count))


def digest(size: int) -> str:
    return _random.randbytes(size).hex()


LINES: dict[str, Callable[[], str]] = {
    "key=<40 hex digits>": lambda: f"DEBUG cache miss key={digest(20)}",
    "key=<64 hex digits>, in JSON": lambda: f'{{"key": "{digest(32)}", "size": 1}}',
    "token=<40 hex digits>, masked": lambda: f"DEBUG issued token={digest(20)}",
    "secret=<40 letters>, masked": lambda: f"secret={letters(40)}",
    "PASSWORD=<16 letters>, masked": lambda: f"DB_PASSWORD={letters(16)}",
    "session_id=<UUID>": lambda: f"session_id={uuid.UUID(digest(16))}",
    "GitHub tokens, masked": lambda: f"ghp_{letters(36)}",
    "URLs with passwords, masked": lambda: f"postgres://app:{letters(16)}@db.example.com/app",
    "curl with a header, masked": lambda: f"curl -H 'Authorization: Bearer {letters(32)}' example.com",
    "cookies, masked": lambda: f"Cookie: theme=dark; sid={letters(32)}",
    "JSON web tokens, masked": lambda: f"eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOi{letters(40)}.{letters(43)}",
    "AWS key ids, masked": lambda: f"id AKIA7{letters(15).upper().translate(_BASE32)}",
    "key=<40 hex digits>, in base64": lambda: base64.b64encode(f"miss key={digest(20)} ".encode()).decode(),
    "base64": lambda: base64.b64encode(_random.randbytes(57)).decode(),
    "the word key": lambda: "key " * 20,
}


# Words that source is full of, since a password made of them is the likeliest to cause a false mask.
_WORDS = "request response message connection default password content session object service value error"


def word() -> str:
    return _random.choice(_WORDS.split())


SETTINGS: list[Callable[[], str]] = [
    lambda: f"API_TOKEN={letters(_random.randint(20, 60))}",
    lambda: f"SECRET_KEY_BASE={digest(32)}",
    lambda: f"DB_PASSWORD={word().title()}-{_random.randrange(1950, 2050)}",
    lambda: f"SMTP_PASS='{word()} {word()} {word()} {word()}'",
    lambda: f"ADMIN_PASSWORD='{word()}_{word()}!{_random.randrange(100)}'",
    lambda: f"DATABASE_URL=postgres://app:{letters(16)}@db.example.com/app",
    lambda: f"SECRET_KEY='django-insecure-{letters(9)}&{letters(5)}(%{letters(30)}'",
    lambda: f"LOG_LEVEL=warning\nAPP_NAME={word()}_{word()}\nSESSION_DRIVER=database\nJWT_SECRET=changeme",
]


def knowing_values() -> Redactor:
    """One that has read them from a `.env`, as a tool does."""
    text = "\n".join(_random.choice(SETTINGS)() for _ in range(2 * _KNOWN))
    values = list(secret_values(text.encode(), SecretKind("dotenv"), ".env").items())[:_KNOWN]
    assert len(values) == _KNOWN
    redactor = Redactor({})
    redactor.add(Secret(name, value, "warily") for value, name in values)
    return redactor


def lines_changed(redactor: Redactor, texts: list[str]) -> int:
    return sum(
        len({text.count("\n", 0, span.start) for span in redactor.find_in_output(text)}) for text in texts
    )


def sources(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*.py")):
        if not {"site-packages", "dist-packages", "test", "tests"} & set(path.relative_to(folder).parts):
            yield path.read_text(errors="replace")


def cost(redactor: Redactor, *texts: str) -> float:
    began = time.process_time()
    for text in texts:
        redactor.find_in_output(text)
    return (time.process_time() - began) * _SIZE / sum(map(len, texts))


def measure(workspace: Path) -> None:
    ready().result()
    redactor, knowing = Redactor({}), knowing_values()
    folders = {"Python's library": Path(sysconfig.get_path("stdlib"))}
    folders |= {
        name: Path(spec.origin).parent for name in PACKAGES if (spec := find_spec(name)) and spec.origin
    }
    rows, ordinary = [], []
    for name, folder in folders.items():
        if texts := list(sources(folder)):
            ordinary += texts
            changed = lines_changed(knowing, texts)
            size = sum(map(len, texts)) / _SIZE
            rows.append([name, f"{size:.1f}", str(changed), f"{changed / size:.2f}"])
    print_table([f"source, with {_KNOWN} known values", "MB", "lines changed", "a MB"], rows)

    usual = "".join(_random.sample(ordinary, 400))[: 2 * _SIZE]
    rows = []
    for size in (2 * _SIZE, 30_000, 1_000):
        pieces = [usual[start : start + size] for start in range(0, min(len(usual), 200 * size), size)]
        turns = [(cost(knowing, *pieces), cost(redactor, *pieces)) for _ in range(5)]
        own, beside = map(min, zip(*turns, strict=True))
        rows.append(
            [f"{size:,} characters", f"{own * 1e3:.0f}", f"{beside * 1e3:.0f}", f"{own / beside:.2f}"]
        )
    print()
    print_table(["1 MB of source, in pieces of", f"{_KNOWN} known values, ms", "none, ms", "ratio"], rows)

    rows = []
    for name, line in LINES.items():
        text = "".join(f"{line()}\n" for _ in range(_SIZE // len(line())))
        turns = [(cost(redactor, text), cost(redactor, usual)) for _ in range(3)]
        own, beside = map(min, zip(*turns, strict=True))
        rows.append([name, f"{own * 1e3:.0f}", f"{beside * 1e3:.0f}", f"{own / beside:.1f}"])
    print()
    print_table(["1 MB of lines", "ms", "source, ms", "ratio"], rows)
