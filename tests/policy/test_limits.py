"""Any text gets a verdict, for work that grows no faster than the text."""

import sys
from contextlib import suppress

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bashward.policy.syntax import MAX_DEPTH
from tests.support.bash_scripts import damaged
from tests.support.policy import policy

JUDGE = policy(deny=["git push -f", "> secrets/**"])

NESTINGS = {
    "substitutions": ("echo $(", "ls", ")"),
    "quoted substitutions": ('echo "$(', "ls", ')"'),
    "subshells": ("( ", "ls", " )"),
    "braces": ("{ ", "ls", "; }"),
    "conditions": ("if ls; then ", "ls", "; fi"),
    "loops": ("while ls; do ", "ls", "; done"),
    "process substitutions": ("cat <( ", "ls", ")"),
    "wrappers": ("env ", "ls", ""),
    "eval": ("eval ", "ls", ""),
}


def steps(text):
    """Calls of functions, in Python and in C, during one check."""
    count = 0

    def note(frame, event, argument):
        nonlocal count
        count += event in ("call", "c_call")

    JUDGE.check(text[:200])
    sys.setprofile(note)
    try:
        JUDGE.check(text)
    finally:
        sys.setprofile(None)
    return count


def nested(kind, depth):
    opener, core, closer = NESTINGS[kind]
    return opener * depth + core + closer * depth


@pytest.mark.parametrize("kind", NESTINGS)
def test_nesting_that_people_write_is_followed(kind):
    assert JUDGE.check(nested(kind, 20)).verdict == "allow"
    assert JUDGE.check(nested(kind, 20).replace("ls", "git push -f")).verdict == "deny"


@pytest.mark.parametrize("kind", NESTINGS)
def test_deeper_nesting_is_a_question_that_names_the_limit(kind):
    decision = JUDGE.check(nested(kind, 200))
    assert decision.verdict == "ask"
    assert f"nested more than {MAX_DEPTH} levels deep" in decision.reason


@pytest.mark.parametrize("opener", ["$(", "( ", "{ ", '"$(', "${x:-", "$((", "a[$("])
def test_the_refusal_comes_before_the_rest_is_read(opener):
    assert JUDGE.check(opener * 100_000).verdict == "ask"
    assert steps(opener * 100_000) < 10_000


@pytest.mark.parametrize(
    "text",
    [
        "f0() { ls; }; " + "".join(f"f{n + 1}() {{ f{n}; f{n}; }}; " for n in range(30)) + "f30",
        "echo " + "{a,b}" * 1000,
        "$((" * 30 + "ls" + ") )" * 30,
    ],
    ids=["functions", "braces", "brackets read twice"],
)
def test_text_that_multiplies_is_a_question(text):
    decision = JUDGE.check(text)
    assert decision.verdict == "ask"
    assert "too much to follow" in decision.reason


SHAPES = {
    "lines": ("", "ls -l a\n", ""),
    "pipeline": ("", "ls | ", "ls"),
    "chain": ("", "cd a && ", "ls"),
    "arguments": ("rm", " a", ""),
    "options": ("git", " -a $x", ""),
    "quotes": ("echo ", '"a"$x', ""),
    "substitutions": ("echo", " $(ls)", ""),
    "heredocs": ("", "cat >a <<E\n$x\nE\n", ""),
    "assignments": ("", "x+=a; ", ""),
    "arms": ("case a in ", "a) ls;; ", "esac"),
    "arithmetic": ("echo $((", "a + ", "1))"),
    "sed": ("sed '", "s/[a]/b/;", "'"),
    "awk": ("awk '", "/a/ {print $1 / 2} ", "'"),
    "find": ("find .", " -name a -exec ls {} +", ""),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_work_is_linear_in_size(shape):
    head, unit, tail = SHAPES[shape]
    small, large = (head + unit * count + tail for count in (100, 1000))
    assert "could not be read" not in JUDGE.check(large).reason
    assert steps(large) < 11 * steps(small)


def test_a_quoted_heredoc_takes_no_more_steps_for_being_long():
    short, long = (f"cat >a <<'E'\n{'$(a) `b`' * 30}\n" + "text\n" * count + "E" for count in (1, 500_000))
    assert JUDGE.check(long).verdict == "allow"
    assert steps(long) <= steps(short) + 10  # it may give way to other threads


def test_a_caller_with_little_stack_left_gets_a_question():
    def dive():
        with suppress(RecursionError):
            return dive() + 1
        return 0

    def check_at(depth):
        return check_at(depth - 1) if depth else JUDGE.check(nested("substitutions", 20))

    assert "nested too deeply" in check_at(dive() - 60).reason


TOKENS = [
    *"'\"`\\$(){}[]#;&|<>= \n!*~/-a1\x1bé",
    "<<",
    "$(",
    "${",
    "if ",
    "case ",
    "ls ",
    "git ",
    "sed ",
    "f()",
]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(TOKENS), max_size=20).map("".join) | st.integers(0, 10**6).map(damaged))
@example("/ a; $PWD/tool")  # Found by fuzzing: the rule suggested for the program "/" was no rule.
def test_any_text_gets_a_well_formed_decision(text):
    for judge in (JUDGE, policy("read-only")):
        decision = judge.check(text)
        assert decision.reason.isprintable()
        assert all(text[part.start : part.end] == part.text for part in decision.parts)
        if rules := judge.suggest(decision):
            assert judge.allowing(rules).check(text).verdict == "allow"
        assert judge.after(decision).check("git push").verdict != "allow"


def test_a_long_line_is_judged_as_one_though_it_is_read_in_parts():
    filler = "ls; " * 200
    assert JUDGE.check(f"cat <<E; {filler}\n$(git push -f)\nE").verdict == "deny"
    # The failing expansion skips the rest of its line, so `d` may still be `src`.
    assert JUDGE.check(f"d=src\necho ${{x?}}; {filler} d=/tmp/x\nrm -r $d").verdict == "ask"
    assert JUDGE.check(f"d=src\necho $x; {filler} d=/tmp/x\nrm -r $d").verdict == "allow"
