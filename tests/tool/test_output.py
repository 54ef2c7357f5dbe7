"""What the model reads of a command's output, through the whole pipeline."""

import re

import pytest

from bashward import BashTool, Config
from tests.support.backends import open_config

SECRET = "fake-0123456789abcdef"


def kept_file(result):
    return re.search(r"\$BASHWARD_OUTPUT/[\w.-]+\w", result.content)[0]


@pytest.fixture
def with_secret(workspace, monkeypatch):
    monkeypatch.setenv("DEMO_TOKEN", SECRET)
    config = open_config(env={"secrets": ["DEMO_TOKEN"]}, output={"max_chars": 1000})
    with BashTool(workspace, config=config) as bash:
        yield bash


def test_cut_output_can_be_read_in_the_next_call_and_not_changed(shell):
    result = shell.run("seq 100000; echo FAILED; false")
    assert len(result.content) <= 30_000
    assert result.content.startswith("1\n2\n")
    assert result.content.endswith("100000\nFAILED\n[exit code 1]")
    assert shell.run(f"head -n 50000 {kept_file(result)} | tail -n 1").content == "50000\n"
    assert shell.run(f"echo x >>{kept_file(result)}").exit_code == 1 or shell.config.sandbox.backend == "none"


def test_the_oldest_kept_files_give_way(workspace):
    config = open_config(output={"keep_per_call": "100K", "keep_per_shell": "250K"})
    with BashTool(workspace, config=config) as bash:
        names = [kept_file(bash.run("seq 200000")).rpartition("/")[2] for _ in range(4)]
        sizes = dict(
            line.split() for line in bash.run('cd "$BASHWARD_OUTPUT"; stat -c "%n %s" *').output.splitlines()
        )
    assert sorted(sizes) == names[2:]
    assert all(90 << 10 < int(size) <= 100 << 10 for size in sizes.values())


@pytest.mark.parametrize("max_chars", [1000, 1001, 5000])
def test_notices_and_background_output_fit_within_the_limit(workspace, max_chars):
    with BashTool(workspace, config=open_config(output={"max_chars": max_chars})) as bash:
        bash.run("{ until [ -e go ]; do sleep 0.01; done; seq 9000; touch done; } &")
        result = bash.run("touch go; until [ -e done ]; do sleep 0.01; done; yes é | head -n 9000; exit 3")
    assert max_chars * 0.8 < len(result.content) <= max_chars
    assert "[background jobs printed:]" in result.content
    assert result.content.endswith("9000\n[exit code 3]")


def test_a_secret_is_masked_in_the_result_the_live_text_and_the_kept_file(with_secret):
    live = []
    command = (
        'printf %s "${DEMO_TOKEN::9}"; sleep 0.1; echo "${DEMO_TOKEN:9}"; yes "$DEMO_TOKEN" | head -n 999'
    )
    result = with_secret.run(command, on_output=live.append)
    assert result.output.startswith("[REDACTED:DEMO_TOKEN]\n")
    assert "masked" in result.notices[-1]
    assert "".join(live) == "[REDACTED:DEMO_TOKEN]\n" * 1000
    counts = with_secret.run(f"grep -c REDACTED {kept_file(result)}; grep -c 0123 {kept_file(result)}")
    assert counts.output == "1000\n0\n"


def test_a_command_that_only_reads_is_warned_of_its_placeholder(with_secret):
    result = with_secret.run("grep -rF '[REDACTED:DEMO_TOKEN]' .")
    assert "a redaction placeholder and not the real value" in result.content


@pytest.mark.parametrize(
    ("command", "content"),
    [
        ("printf '\\n\\n'", "\n\n[only white space]"),
        ("printf abc; false", "abc\n[exit code 1]"),
        ("printf '1%%\\r\\033[32m100%%\\033[0m\\nok\\r\\n'", "100%\nok\n"),
        ("printf 'a\\377b'", "a\ufffdb"),
    ],
)
def test_content_is_valid_text_that_the_api_accepts(with_secret, command, content):
    assert with_secret.run(command).content == content


def test_a_limit_is_named_even_if_the_call_goes_on_to_succeed(workspace):
    with BashTool(workspace, config=open_config(limits={"disk": "4M"})) as bash:
        result = bash.run("head -c 9M /dev/zero >big; rm big")
    assert result.exit_code == 0
    assert "the disk limit of 4M is also the most that one file may hold" in result.notices


def test_a_secret_in_a_function_stays_out_of_the_log_when_a_short_command_calls_it(workspace, monkeypatch):
    monkeypatch.setenv("DEMO_TOKEN", SECRET)
    records = []
    with BashTool(
        workspace, config=Config(env={"secrets": ["DEMO_TOKEN"]}), audit_sink=records.append
    ) as bash:
        bash.run(f"f() {{ echo {SECRET}; }}")
        assert bash.run("f").output == "[REDACTED:DEMO_TOKEN]\n"
    assert [each for each in records if SECRET[:10] in str(each)] == []
