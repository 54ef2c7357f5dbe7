"""A guard is named whenever it stopped something, and not when its words are merely printed."""

import pytest

from bashward import BashTool
from bashward.guards.explain import NO_NETWORK, Guards, explain
from tests.support.backends import open_config


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("touch: cannot touch '/usr/x': Read-only file system", True),
        ("OSError: [Errno 30] Read-only file system: '/usr/x'", True),
        ("npm error code EAI_AGAIN", True),
        ("curl: (6) Could not resolve host: example.com", True),
        ("a.go:1:2: m@v1: dial tcp: lookup mirror.test: no answer", True),
        ("OSError: [Errno 101] Connect call failed ('192.0.2.1', 80)", True),
        ('    if "Read-only file system" in text:', False),
        ("docs/a.md:7:curl: (6) Could not resolve host", False),
        ("A read-only file system takes no writes.", False),
        ("# see: Temporary failure in name resolution", False),
    ],
)
def test_a_call_that_succeeds(workspace, line, named):
    guards = Guards(workspace=workspace, read_only="read-only", offline=NO_NETWORK)
    assert len(list(explain(line, guards, failed=False))) == named


def test_guards_are_named_behind_a_pipe_and_through_a_link(workspace, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (workspace / "sub").mkdir()
    (workspace / "sub/data").symlink_to(tmp_path / "elsewhere")
    (workspace / "sub/.env").touch()
    with BashTool(workspace, config=open_config()) as bash:
        for command, key in [
            ("cd sub; cat data/x", "sandbox.read"),
            ("cd data", "sandbox.read"),
            ("tee .env </dev/null", "sandbox.hide, sandbox.show"),
            ("touch /usr/x", "sandbox.write"),
            ("bash -c ': </dev/tcp/name.invalid/80'", "network.allow"),
        ]:
            result = bash.run(f"{command} 2>&1 | tail -5")
            assert (result.exit_code, f"({key})" in result.notices[-1]) == (0, True), result.content
        assert bash.run("cat missing 2>&1 | tail -5").notices == ()
