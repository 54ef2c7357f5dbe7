import json
import os
import re
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from bashward.cli.audit import app
from bashward.config.layers import workspace_config_file
from bashward.errors import AuditError
from tests.support.audit_logs import call_fields, check, finish, make_log, records, run, start


def invoke(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def timeless(text):
    text = re.sub(r"\d{4}-\d\d-\d\d( [+-]\d{4})?", "DATE", text)
    return re.sub(r"\d\d:\d\d:\d\d", "hh:mm:ss", text)


@pytest.fixture
def history(path):
    one = make_log(path, shell="aa11", labels={"user": "u1"})
    two = make_log(path, shell="bb22", labels={"user": "u2"})
    one.opened(workspace="/repo", backend="bubblewrap")
    run(one, "echo a\necho b", "a\nb\n")
    start(one, "git push", verdict="ask", rule="git push", reason="it publishes", approved_by="operator")
    run(two, "false", "[exit code 1]", exit_code=1)
    finish(one, "[timed out]", status="timed_out", exit_code=None, duration=120.0)
    one.refused(**call_fields("sudo ls", verdict="deny", rule="sudo", reason="denied"), content="[refused]")
    one.incident(kind="egress", notice="example.com is not allowed", facts={"port": 443})
    one.restart(call_id=None)
    start(one, "sleep 9")
    return path


def test_show_reads_like_a_terminal(history):
    assert timeless(invoke("show", history).stdout).splitlines() == [
        "== DATE  shell aa11  user=u1",
        "hh:mm:ss -- opened in /repo, back end bubblewrap",
        "hh:mm:ss /repo $ echo a",
        "         > echo b",
        "         | a",
        "         | b",
        "         = exit 0, 1.5 ms",
        "hh:mm:ss /repo $ git push",
        "         # ask: it publishes (rule: git push); approved by operator",
        "",
        "== DATE  shell bb22  user=u2",
        "hh:mm:ss /repo $ false",
        "         | [exit code 1]",
        "         = exit 1, 1.5 ms",
        "",
        "== DATE  shell aa11  user=u1",
        "hh:mm:ss result of $ git push",
        "         | [timed out]",
        "         = timed out, 120.0 s",
        "hh:mm:ss /repo $ sudo ls",
        "         # deny: denied (rule: sudo)",
        "         | [refused]",
        "         = not run",
        "hh:mm:ss -- egress: example.com is not allowed (port=443)",
        "hh:mm:ss -- restarted",
        "hh:mm:ss /repo $ sleep 9",
        "",
        "== no result is recorded: still running, or the host process died",
        "DATE hh:mm:ss shell aa11: $ sleep 9",
    ]


@pytest.mark.parametrize(
    ("options", "seqs"),
    [
        ("--shell bb", [5, 6]),
        ("--label user=u2", [5, 6]),
        ("--label user=u2 --label team=x", []),
        ("--grep push", [4, 7]),
        ("--kind refused --kind egress", [8, 9]),
        ("--kind call --shell bb22", [5, 6]),
        ("--failed", [5, 6, 4, 7, 8, 11]),
        ("--failed --last 1 --shell bb", [5, 6]),
        ("--last 2", [8, 9, 10, 11]),
        ("--since 1h", list(range(1, 12))),
        ("--until 1h", []),
        ("--since 2999-01-01", []),
    ],
)
def test_filters_choose_calls_with_their_results(history, options, seqs):
    shown = invoke("show", history, "--json", *options.split()).stdout
    assert list(map(json.loads, shown.splitlines())) == [records(history)[seq - 1] for seq in seqs]


def test_output_can_be_left_out(history):
    shown = invoke("show", history, "--no-output").stdout
    assert "exit 1" in shown
    assert " | " not in shown


@pytest.mark.parametrize(
    "arguments",
    [
        "show --since soon",
        "show --until 99999999999d",
        "show --label user",
        "show -n 0",
        "verify --expect abc",
    ],
)
def test_a_bad_option_is_named(history, arguments):
    result = invoke(*arguments.split(), history)
    assert result.exit_code == 2
    assert "Invalid value" in result.stderr


def test_no_text_in_the_log_reaches_the_terminal_raw_or_passes_for_a_record(path):
    text = "a\x1b[2J\r\u202e\x9b\u2028\n12:00:00 /repo $ forged"
    log = make_log(path, shell=text, labels={text: text})
    start(log, text, directory=text, verdict="ask", rule=text, reason=text, approved_by=text)
    log.incident(kind="wall", notice=text, facts={text: text})
    finish(log, text, status=text)
    start(log, text)
    rows = invoke("show", path).stdout.split("\n")
    assert all(row.isprintable() and not row.startswith("12:00:00 /repo") for row in rows)
    assert "         | a\\x1b[2J\\r\\u202e\\x9b\\u2028" in rows


def test_show_goes_on_past_lines_that_are_not_records(history):
    first, *rest = history.read_text().splitlines(keepends=True)
    odd = [json.dumps(json.loads(rest[0]) | {key: [1]}) + "\n" for key in ("time", "labels", "call", "kind")]
    history.write_text("".join([first, "junk\n", "[]\n", *odd, *rest]))
    result = invoke("show", history)
    assert re.findall(r"line (\d+): not a whole record", result.stderr) == ["2", "3", "4", "5"]
    assert "sleep 9" in result.stdout


def test_another_kind_of_file_or_none_is_one_clear_error(tmp_path):
    (tmp_path / "notes").write_text("one\ntwo\n")
    with pytest.raises(AuditError, match="notes is not an audit log"):
        invoke("show", tmp_path / "notes")
    with pytest.raises(AuditError, match="absent: No such file"):
        invoke("verify", tmp_path / "absent")
    with pytest.raises(AuditError, match="Is a directory"):
        invoke("verify", tmp_path)


def test_verify_finds_the_configured_log_and_exits_by_what_it_finds(history, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(f"audit.path = '{history}'")
    result = invoke("verify", "--config", config)
    expected = f"ok: 11 records, chain intact\nlast hash: {check(history).head.hash}\n"
    assert (result.exit_code, result.stdout) == (0, expected)

    os.truncate(history, history.stat().st_size - 20)
    result = invoke("verify", history)
    assert result.exit_code == 0
    assert result.stdout.startswith(f"note: {history}, line 11: a torn write")

    history.write_text(history.read_text().replace("git push", "git pull"))
    result = invoke("verify", history)
    assert result.exit_code == 1
    assert result.stdout.startswith(f"broken: {history}, line 4: record 4 was changed")


def test_show_prints_records_from_a_pipe_as_they_come(log, path):
    run(log, "echo 日本")
    command = [sys.executable, "-c", "from bashward.cli.audit import app; app()", "show", "-"]
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment) as process:
        process.stdin.write(path.read_bytes())
        process.stdin.flush()
        process.stdout.readline()
        assert process.stdout.readline().endswith(b"$ echo \\u65e5\\u672c\n")
        process.communicate()
    assert process.returncode == 0


def test_show_can_keep_to_one_workspace(history):
    shown = invoke("show", history, "--workspace", "/repo/.").output
    assert ("git push" in shown, "timed out" in shown, "false" in shown) == (True, True, False)
    assert "git push" not in invoke("show", history, "--workspace", "/other").output


def test_show_reads_the_log_that_the_workspaces_settings_name(history, workspace):
    (file := workspace_config_file(workspace)).parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"audit.path = '{history}.other'")
    history.with_name(f"{history.name}.other").write_text("not a log\n")
    with pytest.raises(AuditError, match="other is not an audit log"):
        invoke("show", "--workspace", workspace)
