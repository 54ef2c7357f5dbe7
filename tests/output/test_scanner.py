"""Loading happens once a process, so these tests start their own."""

import re
import subprocess
import sys
import textwrap

import kingfisher_sdk
import pytest

from bashward.output import needs_scanner
from bashward.output.scanner import SHORTEST_MATCH, SIGNS_AMONG_SHORT_WORDS


def python(source):
    script = "import sys\nfrom tests.support.output import *\n" + textwrap.dedent(source)
    root = __file__.removesuffix("tests/output/test_scanner.py")
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=root)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def may_be_blank(kind, value):
    if kind.name == "LITERAL":
        return chr(value).isspace()
    if kind.name == "RANGE":
        return value[0] <= ord(" ")
    if kind.name == "CATEGORY":
        return value.name not in ("CATEGORY_WORD", "CATEGORY_DIGIT", "CATEGORY_NOT_SPACE")
    if kind.name == "IN" and value[0][0].name == "NEGATE":
        return not any(getattr(each, "name", "") == "CATEGORY_SPACE" for _, each in value)
    return kind.name != "IN" or any(may_be_blank(*each) for each in value)


def shortest_last_word(items, length=0):
    """At the end of a match. SHORTEST_MATCH if every match has a word of that length anywhere."""
    for kind, value in items:
        if length >= SHORTEST_MATCH:
            break
        if kind.name == "SUBPATTERN":
            length = shortest_last_word(value[3], length)
        elif kind.name == "BRANCH":
            length = min(shortest_last_word(branch, length) for branch in value[1])
        elif kind.name.endswith("_REPEAT"):
            least, most, body = value
            length = shortest_last_word(list(body) * least, length)
            for _ in range(min(most - least, SHORTEST_MATCH)):
                length = min(length, shortest_last_word(body, length))
        elif kind.name != "AT":
            assert kind.name in ("LITERAL", "NOT_LITERAL", "IN", "ANY")
            length = 0 if may_be_blank(kind, value) else length + 1
    return length


def needs_a_sign(items):
    """Whether each way through holds a sign, or else a long word."""
    literals = "".join(chr(value) if kind.name == "LITERAL" else "\0" for kind, value in items).lower()
    return (
        shortest_last_word(items) >= SHORTEST_MATCH
        or any(sign in literals for sign in SIGNS_AMONG_SHORT_WORDS)
        or any(needs_a_sign(value[3]) for kind, value in items if kind.name == "SUBPATTERN")
        or any(all(map(needs_a_sign, value[1])) for kind, value in items if kind.name == "BRANCH")
    )


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_no_rule_matches_text_that_skips_the_scanner():
    rules = kingfisher_sdk.Rules()
    assert len(rules) > 400
    for rule in rules.metadata():
        pattern = rules.detail(rule["id"])["pattern"]
        # The same lengths, in syntax that Python reads.
        for theirs, ours in [("(?i)", ""), (r"\z", "$"), ("[[:alnum:]]", "a"), ("(?<", "(?P<")]:
            pattern = pattern.replace(theirs, ours)
        parsed = re._parser.parse(pattern)
        assert parsed.getwidth()[0] >= SHORTEST_MATCH, rule["id"]
        assert needs_a_sign(parsed), rule["id"]
    for loose in (
        r"pin \d{9}",
        r"\w{5} ?\w{5}",
        r"(?:curl|get) \w{9}",
        r"\w{5}[^,]\w{5}",
        r"(?:curl)? \w{9}",
    ):
        assert not needs_a_sign(re._parser.parse(loose))


@pytest.mark.parametrize("text", ["a 0123456789", "CURL -u a:b", "1234\u00a056789", "Kind: Secret"])
def test_a_long_word_or_a_sign_needs_the_scanner(text):
    assert needs_scanner(text)


def test_short_output_does_not_load_the_rules():
    source = """
        captured = capture("a few short words, 4711\\n", secrets={"PIN": "4711"})
        print(captured.needs_scanner, captured.excerpt(1000, None).text, "kingfisher_sdk" in sys.modules)
    """
    assert python(source) == "False a few short words, [REDACTED:PIN]\n False\n"


def test_rules_that_do_not_load_are_an_error_each_time():
    source = """
        from bashward.errors import BashwardError
        from bashward.output import ready
        sys.modules["kingfisher_sdk"] = None
        for attempt in (ready().result, lambda: shown("long-enough-to-scan"), lambda: shown("and-once-more")):
            try:
                attempt()
            except BashwardError as error:
                print(error)
    """
    assert python(source).count("cannot load the secret rules") == 3


def test_a_cancelled_waiter_does_not_cancel_the_load():
    source = """
        import asyncio
        from bashward.output import ready
        async def main():
            asyncio.wrap_future(ready()).cancel()
            await asyncio.sleep(0)
            await asyncio.wrap_future(ready())
        asyncio.run(main())
        print(shown("ghp_" + noise(36)))
    """
    assert python(source) == "[REDACTED:github-pat]\n"


def test_a_child_forked_during_the_load_can_redact():
    source = """
        import os, warnings
        from bashward.output import preload
        warnings.simplefilter("ignore", DeprecationWarning)
        preload()
        if os.fork():
            os.wait()
        print(shown("ghp_" + noise(36)), flush=True)
    """
    assert python(source) == "[REDACTED:github-pat]\n" * 2


@pytest.mark.parametrize("delay", [0, 0.15])
def test_the_interpreter_can_exit_during_the_load(delay):
    source = f"""
        import os, time
        from bashward.output import preload
        class SlowExit:  # The load ends while the interpreter is being torn down.
            def __del__(self, sleep=time.sleep, write=os.write):
                sleep(1)
                write(1, b"gone")
        sys.slow_exit = SlowExit()
        preload()
        time.sleep({delay})
    """
    assert python(source) == "gone"


def test_printable_is_imported_without_the_rest():
    script = "import sys; from bashward.output import printable; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.split()
    assert [name for name in modules if name.startswith("bashward.output.")] == ["bashward.output.printable"]
