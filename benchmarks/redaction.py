"""Redaction: lines changed in ordinary source, and processor time on its worst texts beside that source."""

import base64
import random
import string
import sysconfig
import time
import uuid
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

from bashward.output import Redactor, ready
from benchmarks.measuring import print_table

PACKAGES = ("anthropic", "pydantic", "rich", "pip", "botocore", "cryptography", "kubernetes_asyncio", "mcp")
_SIZE = 1 << 20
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


def sources(folder: Path) -> Iterator[str]:
    for path in sorted(folder.rglob("*.py")):
        if not {"site-packages", "dist-packages", "test", "tests"} & set(path.relative_to(folder).parts):
            yield path.read_text(errors="replace")


def cost(redactor: Redactor, text: str) -> float:
    began = time.process_time()
    redactor.redact(text)
    return (time.process_time() - began) * _SIZE / len(text)


def measure(workspace: Path) -> None:
    ready().result()
    redactor = Redactor({})
    folders = {"Python's library": Path(sysconfig.get_path("stdlib"))}
    folders |= {
        name: Path(spec.origin).parent for name in PACKAGES if (spec := find_spec(name)) and spec.origin
    }
    rows, ordinary = [], []
    for name, folder in folders.items():
        if texts := list(sources(folder)):
            ordinary += texts
            changed = sum(
                len({text.count("\n", 0, span.start) for span in redactor.find(text)}) for text in texts
            )
            size = sum(map(len, texts)) / _SIZE
            rows.append([name, f"{size:.1f}", str(changed), f"{changed / size:.2f}"])
    print_table(["source", "MB", "lines changed", "a MB"], rows)

    usual = "".join(_random.sample(ordinary, 400))[: 2 * _SIZE]
    rows = []
    for name, line in LINES.items():
        text = "".join(f"{line()}\n" for _ in range(_SIZE // len(line())))
        turns = [(cost(redactor, text), cost(redactor, usual)) for _ in range(3)]
        own, beside = map(min, zip(*turns, strict=True))
        rows.append([name, f"{own * 1e3:.0f}", f"{beside * 1e3:.0f}", f"{own / beside:.1f}"])
    print()
    print_table(["1 MB of lines", "ms", "source, ms", "ratio"], rows)
