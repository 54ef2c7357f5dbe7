"""The application's own programs: on every back end, apart from the model's shell."""

import asyncio
import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError, ProcessResult
from bashward.sandbox import program
from tests.support.backends import SLEEPERS, open_config, until

GRADER = "touch began; until [ -e go ]; do sleep 0.02; done; echo graded"


def sh(tool, script, **options):
    return tool.run_process(["bash", "-c", script], **options)


def test_streams_are_raw_and_apart(shell):
    data = bytes(range(256)) * 3000
    script = r"cat; printf 'a\r\n\0\xff' >&2; printf b >/dev/stderr; exit 70"
    assert sh(shell, script, stdin=data) == ProcessResult(stdout=data, stderr=b"a\r\n\0\xffb", exit_code=70)


def test_arguments_folder_and_variables_arrive_as_given(shell):
    words = ["", "a b", "$(false)", "'\\\n", "é\udcff", "x" * 100_000]
    assert shell.run_process(["printf", r"%s\0", *words]).stdout.split(b"\0")[:-1] == [
        *map(os.fsencode, words)
    ]
    shell.run("mkdir -- '-a b'")
    assert shell.run_process(["pwd"], cwd="-a b").stdout.endswith(b"/-a b\n")
    variables = {"A": "1\n$2", "a.b": "dot", "UID": "7"}
    assert shell.run_process(["printenv", *variables], env=variables).stdout == b"1\n$2\ndot\n7\n"


def test_the_shells_state_does_not_reach_it(shell):
    home = shell.run('echo "$HOME $PWD"').output
    shell.run("export PYTEST_ADDOPTS=--co; false() { :; }; export -f false; cd /; PATH=/nowhere")
    done = sh(shell, 'echo "$HOME $PWD$PYTEST_ADDOPTS"; cat; false')
    assert (done.stdout.decode().strip(), done.exit_code) == (home.strip(), 1)


def test_failures_to_start(shell):
    missing = shell.run_process(["no-such-program"])
    assert (missing.exit_code, b"no-such-program" in missing.stderr) == (127, True)
    assert shell.run_process(["/etc/passwd"]).exit_code == 126
    assert sh(shell, "kill -TERM $$") == ProcessResult(stdout=b"", stderr=b"", exit_code=143)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        shell.run_process(["true"], cwd="nowhere")
    with pytest.raises(BashwardError, match="'nobody-at-all': there is no such user"):
        shell.run_process(["true"], user="nobody-at-all")


def test_a_timeout_ends_its_own_processes_and_keeps_their_output(shell):
    shell.run("sleep 500 &")
    done = sh(shell, "echo out; echo err >&2; (setsid sleep 400 &); trap '' TERM; sleep 400", timeout=1.5)
    assert done == ProcessResult(stdout=b"out\n", stderr=b"err\n", exit_code=None, timed_out=True)
    assert shell.run(f"{SLEEPERS}; kill $! && echo spared").output.split() == ["0", "spared"]


def test_it_runs_beside_a_call_and_outlasts_its_timeout_and_a_restart(shell):
    with ThreadPoolExecutor() as pool:
        call = pool.submit(shell.run, "touch calling; sleep 100")
        sh(shell, "until [ -e calling ]; do sleep 0.02; done")
        grader = pool.submit(sh, shell, GRADER)
        sh(shell, "until [ -e began ]; do sleep 0.02; done")
        shell.interrupt()
        assert call.result().status == "interrupted"
        shell.restart()
        shell.run("touch go")
        assert grader.result().stdout == b"graded\n"


def test_a_server_that_it_leaves_goes_on_logging_through_a_restart(shell):
    started = sh(
        shell, "while echo log; echo log >&2; [ ! -e stop ]; do touch beat; sleep 0.05; done && : >stopped &"
    )
    assert started.exit_code == 0
    shell.restart()
    for _ in range(3):
        shell.run("rm -f beat")
        assert until(shell, "[ -e beat ]").content == "[no output]"
    until(shell, "touch stop; [ -e stopped ]")


def test_copies_fail_with_the_usual_errors(shell, tmp_path):
    (file := tmp_path / "file").write_text("text")
    shell.run("mkdir folder; echo a >plain")
    for kind, copy in [
        (FileNotFoundError, lambda: shell.download("missing", tmp_path / "copy")),
        (FileNotFoundError, lambda: shell.upload(tmp_path / "missing", "copy")),
        (IsADirectoryError, lambda: shell.upload(file, "folder")),
        (IsADirectoryError, lambda: shell.download("plain", tmp_path)),
        (NotADirectoryError, lambda: shell.upload(file, "plain/copy")),
    ]:
        with pytest.raises(kind) as raised:
            copy()
        assert isinstance(raised.value, BashwardError)
        assert str(raised.value).startswith("cannot ")


def test_copies_that_are_refused_raise_permission_errors(workspace, tmp_path):
    (workspace / ".env").write_text("A=1")
    (file := tmp_path / "file").write_text("text")
    with BashTool(workspace, config=open_config()) as bash:
        bash.run("echo a >locked; chmod 0 locked")
        for copy in [
            lambda: bash.download("locked", tmp_path / "copy"),
            lambda: bash.upload(file, "/usr/file"),
            lambda: bash.upload(workspace / ".env", "copy"),
        ]:
            with pytest.raises(PermissionError) as raised:
                copy()
            assert raised.value.errno in (errno.EACCES, errno.EROFS)


def test_it_is_audited_and_not_judged(workspace):
    records = []
    config = open_config(
        policy={"deny": ["echo"]}, env={"set": {"KEY": "it's-a-secret-42"}, "secrets": ["KEY"]}
    )
    with BashTool(workspace, config=config, audit_sink=records.append) as bash:
        assert bash.run("echo a").status == "refused"
        assert bash.run_process(["echo", "it's-a-secret-42"]).stdout == b"it's-a-secret-42\n"
    call, result = (record for record in records if record["kind"] in ("call", "result"))
    assert (call["tool"], call["call"], result["exit_code"]) == ("process", result["call"], 0)
    assert call["command"].startswith("echo '[REDACTED")
    assert "a-secret" not in json.dumps(records)


def test_the_sandboxs_guards_and_limits_apply(workspace, monkeypatch):
    (workspace / ".env").write_text("A=value")
    monkeypatch.setattr(program, "MAX_OUTPUT", 1000)
    with BashTool(workspace, config=open_config(limits={"disk": "1M", "timeout": 1})) as bash:
        assert b"value" not in bash.run_process(["cat", ".env"]).stdout
        assert sh(bash, "head -c 2M /dev/zero >big; s=$?; rm big; exit $s", timeout=30).exit_code == 153
        assert bash.run_process(["sleep", "30"]).timed_out
        flood = bash.run_process(["seq", "100000"], timeout=30)
        assert (len(flood.stdout), flood.truncated, flood.exit_code) == (1000, True, 0)
        with pytest.raises(BashwardError, match="only root can change user"):
            bash.run_process(["true"], user="daemon")


@pytest.mark.parametrize(
    ("argv", "options", "complaint"),
    [
        ("ls -l", {}, "list of words"),
        ([], {}, "list of words"),
        (["a\0"], {}, "NUL"),
        ([1], {}, "must be a string"),
        (["cat"], {"stdin": "text"}, "must be bytes"),
        (["env"], {"env": {"A=B": "c"}}, "name of a variable"),
        (["env"], {"env": {"A": 1}}, "must be a string"),
        (["id"], {"user": ""}, "name or a number"),
        (["id"], {"timeout": 0}, "positive"),
    ],
)
def test_bad_arguments_are_named(workspace, argv, options, complaint):
    with pytest.raises(BashwardError, match=complaint):
        BashTool(workspace).run_process(argv, **options)


@pytest.mark.anyio
async def test_cancelling_or_closing_ends_it(workspace):
    bash = AsyncBashTool(workspace, config=open_config())
    many = await asyncio.gather(*(bash.run_process(["echo", str(number)]) for number in range(40)))
    assert [int(done.stdout) for done in many] == list(range(40))
    for end in (asyncio.Task.cancel, lambda task: asyncio.ensure_future(bash.aclose())):
        assert (await bash.run("rm -f began; pgrep -cf '^bash -c touch'")).output.strip() == "0"
        task = asyncio.create_task(sh(bash, GRADER))
        await bash.run("until [ -e began ]; do sleep 0.02; done")
        closing = end(task)
        with pytest.raises((asyncio.CancelledError, BashwardError)):
            await task
    await closing
    with pytest.raises(BashwardError, match="closed"):
        await bash.run_process(["true"])


def test_a_program_that_goes_on_writing_is_ended_by_the_disk_limit(workspace):
    with BashTool(workspace, config=open_config(limits={"disk": "2M"})) as bash:
        done = sh(bash, "for n in {1..600}; do head -c 500K /dev/zero >$n; sleep 0.05; done")
    assert done.exit_code == 137
