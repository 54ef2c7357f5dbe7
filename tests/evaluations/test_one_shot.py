"""The shell over a function that runs one command. That function's sandbox is a real one of ours."""

import asyncio
import random
import threading
import time

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError, TextEditorTool
from bashward.errors import ConfigError, SandboxError
from bashward.sandbox import OneShotBackend
from bashward.sandbox.oneshot.link import Link, encode
from tests.support.backends import open_config, until
from tests.support.timeouts import time_out
from tests.support.waiting import eventually

SERVER = "(while echo log; do touch beat; sleep 0.05; done) &"
SLOW_MV = """#!/bin/sh
touch held
while [ -e "$1" ]; do sleep 0.02; done
exec /bin/mv "$@"
"""


class Cloud:
    """Somebody else's sandbox. Its exec has no stdin, and adds noise to the output."""

    def __init__(self, tool):
        self.tool = tool
        self.commands = []

    def exec(self, command):
        self.commands.append(command)
        done = self.tool.run_process(["sh", "-c", command], env={"FROM_TASK": "yes", "token": "theirs"})
        return b"Welcome!\n" + done.stdout + b"bye"

    def sh(self, script):
        return self.tool.run_process(["bash", "-c", script]).stdout.decode()

    def open(self, exec=None, **options):
        return BashTool(None, config=open_config(), backend=OneShotBackend(exec or self.exec, **options))

    def count(self, action):
        before = len(self.commands)
        result = action()
        time.sleep(0.1)
        return result, len(self.commands) - before

    def leftovers(self):
        script = "for _ in {1..100}; do pgrep -f '[/]run carry' >/dev/null || break; sleep 0.05; done"
        return self.sh(script + "; pgrep -fa '[/]run carry'; ls -d /tmp/.bashward*").split()


def take_mark(workspace):
    mark = workspace / "began"
    return lambda: mark.exists() and not mark.unlink()


@pytest.fixture
def cloud(workspace):
    with BashTool(workspace, config=open_config()) as tool:
        yield Cloud(tool)


def test_a_call_takes_one_exec_and_a_timeout_keeps_the_shell(cloud, workspace):
    with cloud.open() as bash:
        assert bash.workspace is None
        for command, output in [
            ("mkdir d; cd d; v=7; f() { echo f$v; }", ""),
            ("f; echo $PWD $FROM_TASK $token >&2", f"f7\n{workspace}/d yes theirs\n"),
            ("seq 3 | tail -1; false", "3\n"),
        ]:
            result, execs = cloud.count(lambda command=command: bash.run(command))
            assert (result.output, execs) == (output, 1)
        for stubborn in ("sleep 60", "while :; do :; done", "bash -c 'trap \"\" TERM; sleep 60'"):
            result = time_out(bash, f"echo a; : >../began; {stubborn}; v=8", take_mark(workspace), 0.2)
            assert (result.timed_out, result.output) == (True, "a\n")
        assert bash.run("f; pgrep -cf ^sleep").output == "f7\n0\n"
        assert (
            time_out(bash, "{ echo early; : >../began; sleep 60; } | tail -1", take_mark(workspace)).output
            == "early\n"
        )
        bash.run("echo '(until [ -e go ]; do sleep 0.02; done; echo late; : >said) &' >daemon")
        bash.run("bash daemon")
        assert until(bash, ": >go; [ -e said ]").output == ""
        bash.run("sleep 60 & (setsid env -i sleep 60 &)")
        assert cloud.count(bash.restart)[1] <= 6
        assert bash.run('echo "[$v] $PWD"; pgrep -cf ^sleep').output == f"[] {workspace}\n0\n"
    assert cloud.leftovers() == []


def test_a_job_costs_the_next_call_no_exec_and_keeps_out_of_its_output(cloud):
    with cloud.open() as bash:
        bash.run("exec 3>&1")
        for turn in range(3):
            bash.run(f"(until [ -e go{turn} ]; do sleep 0.02; done; echo late; touch said{turn}) &")
            command = f"touch go{turn}; until [ -e said{turn} ]; do sleep 0.02; done; echo a; echo b >&3"
            result, execs = cloud.count(lambda text=command: bash.run(text))
            assert (result.output, execs) == ("a\nb\n", 1)
        # Its tag is gone, and it is no older than the next call by much.
        bash.run("(ulimit -Sx 5; exec sleep 6001) &")
        assert bash.run("sleep 6002", timeout=0.3).timed_out
        assert bash.run("pgrep -fa '^sleep 600'").output.split()[1:] == ["sleep", "6001"]
        bash.run("sleep 60 &")
    assert cloud.leftovers() == []


def test_a_flood_crosses_whole_and_its_timeout_keeps_the_shell(cloud, tmp_path):
    with cloud.open() as bash:
        shell = bash.run("echo $$").output
        assert bash.run("yes", timeout=1).timed_out
        assert bash.run("echo $$").output == shell
        done = bash.run_process(["seq", "1500000"])
        assert done.stdout == b"".join(b"%d\n" % number for number in range(1, 1_500_001))


def test_a_timeout_keeps_the_shell_however_slow_the_execs_are(cloud, monkeypatch):
    """Each exec outlasts all of the sweep's limits in seconds."""
    for limit in ("_GIVE_UP_SECONDS", "_SHELL_GRACE_SECONDS"):
        monkeypatch.setattr(f"bashward.shell.sweep.{limit}", 0.001)
    with cloud.open() as bash:
        shell = bash.run("echo $$").output
        for text in ("bash -c 'trap \"\" TERM; sleep 60'", "while :; do :; done", "yes | cat"):
            assert bash.run(text, timeout=1).timed_out
            assert bash.run("echo $$").output == shell


def test_it_ends_only_its_own_processes(cloud):
    cloud.sh("sleep 6001 >/dev/null &")
    with cloud.open() as other, cloud.open() as bash:
        other.run("sleep 6002 &")
        bash.run_process(["bash", "-c", "sleep 6003 &"])
        bash.run("sleep 6004 &")
        # A service that the task starts in the middle of a call is as young as the call's own processes.
        cloud.sh("(until [ -e now ]; do sleep 0.02; done; sleep 6005 &) >/dev/null &")
        assert time_out(
            bash, "touch now; sleep 6006", lambda: cloud.sh("pgrep -cf '^sleep 600[56]'") == "2\n"
        ).timed_out

        def running():
            return sorted(int(line[-1]) for line in cloud.sh("pgrep -fa '^sleep 600'").splitlines())

        assert running() == [1, 2, 3, 4, 5]
        bash.restart()
        assert running() == [1, 2, 3, 5]
    assert running() == [1, 5]


def test_jobs_can_be_left_for_the_grader(cloud):
    with cloud.open(keep_jobs=True) as bash:
        bash.run(SERVER)
    # Well past the few writes that the relay takes before it notices.
    beat = "rm -f beat; timeout 5 sh -c 'until [ -e beat ]; do sleep 0.01; done'"
    assert (
        cloud.sh(f"for _ in {{1..25}}; do {beat} || exit; done; echo alive; ls -d /tmp/.bashward*")
        == "alive\n"
    )
    assert cloud.sh("pgrep -cf '[/]run carry'") == "0\n"


def test_output_files_and_programs_cross_an_exec_with_small_limits(cloud, tmp_path):
    def narrow(command):
        assert len(command) <= 20_000
        printed = cloud.exec(command)
        return printed if len(printed) < 100_000 else printed[:50_000] + b"[cut]" + printed[-50_000:]

    data = random.Random(0).randbytes(150_000)
    (tmp_path / "in").write_bytes(data)
    with cloud.open(narrow, max_command=20_000, directory="/tmp") as bash:
        bash.upload(tmp_path / "in", "copy")
        bash.download("/tmp/copy", tmp_path / "out")
        assert (tmp_path / "out").read_bytes() == data
        done = bash.run_process(["bash", "-c", "tee /dev/stderr; exit 3"], stdin=data)
        assert (done.stdout, done.stderr, done.exit_code) == (data, data, 3)
        assert bash.run("seq 20000").output.endswith("19999\n20000\n")
        assert bash.run('cat "$BASHWARD_OUTPUT"/* | wc -l').output == "20000\n"
        TextEditorTool(bash).execute({"command": "create", "path": "new", "file_text": "text"})
        assert bash.run("cat new").output == "text"


def test_an_exec_that_fails_is_repeated_and_the_command_is_not(cloud):
    failures = []

    def flaky(command):
        printed = cloud.exec(command)
        if failures:
            raise failures.pop()
        return printed

    with cloud.open(flaky) as bash:
        failures += [ConnectionError("reset"), TimeoutError()]
        assert bash.run("echo once >>log; cat log").output == "once\n"
        assert not failures


def test_an_exec_that_never_returns_is_repeated(cloud, monkeypatch):
    stuck, over = [], threading.Event()

    def hanging(command):
        printed = cloud.exec(command)
        if stuck and stuck.pop():
            over.wait()
        return printed

    with cloud.open(hanging, max_wait=1) as bash, monkeypatch.context() as patch:
        patch.setattr("bashward.sandbox.oneshot.link._OVERDUE_SECONDS", 1)
        stuck.append(True)
        try:
            assert bash.run("echo once >>log; cat log").output == "once\n"
        finally:
            over.set()


def test_a_locale_that_the_sandbox_lacks_does_no_harm(cloud):
    with cloud.open(lambda command: cloud.exec(f"LC_ALL=xx_XX.UTF-8 {command}")) as bash:
        assert bash.run("echo $LC_ALL | tee f").content == "xx_XX.UTF-8\n"
        assert bash.run_process(["cat", "f"]).stdout == b"xx_XX.UTF-8\n"


def test_a_shell_that_was_lost_is_replaced(cloud, monkeypatch):
    monkeypatch.setattr("bashward.sandbox.oneshot.link.Link._exec.__defaults__", ((0,),))
    with cloud.open() as bash:
        bash.run("v=7; sleep 6001 &")
        assert bash.run("exit_() { kill -9 $$; }; exit_").exit_code == 137
        assert bash.run("echo $v").output == "7\n"
        # In one step, since a slow `rm` would still be at work when the next shell is installed.
        assert "connection to the sandbox broke" in bash.run("mv /tmp/.bashward-* /tmp/gone; sleep 1").content
        assert until(bash, "! pgrep -f '^sleep 6001'").exit_code == 0


def test_closing_after_an_outage_leaves_nothing(cloud, monkeypatch):
    monkeypatch.setattr("bashward.sandbox.oneshot.link.Link._exec.__defaults__", ((0,),))
    outage = threading.Event()

    def flaky(command):
        if outage.is_set():
            raise ConnectionError("503")
        return cloud.exec(command)

    with cloud.open(flaky) as bash:
        bash.run("sleep 6001 &")
        outage.set()
        assert bash.run("true").status == "shell_lost"
        outage.clear()
    assert cloud.leftovers() == []
    assert cloud.sh("pgrep -cf '^sleep 6001'") == "0\n"


@pytest.mark.anyio
async def test_input_that_arrives_as_its_program_is_dropped_breaks_nothing(cloud, workspace):
    (workspace / "mv").write_text(SLOW_MV)
    (workspace / "mv").chmod(0o755)
    link = Link(lambda command: cloud.exec(f"PATH=$PWD:$PATH {command}"), 60_000, 60)
    await link.install("")
    late = asyncio.create_task(link.ask(("spawn", 2, "bare"), ("input", 2, 9, "plain", encode(b"late"))))
    await asyncio.to_thread(eventually, (workspace / "held").exists)
    await link.ask(("drop", 2))
    await late
    await link.ask(("input", 2, 10, "plain", encode(b"later")), ("spawn", 2))
    assert cloud.sh(f"ls -d {link.home}/2") == ""
    await link.close()


@pytest.mark.anyio
async def test_a_coroutine_function_serves_and_a_call_can_be_cancelled(cloud):
    async def run(command):
        return (await asyncio.to_thread(cloud.exec, command)).decode()

    async with AsyncBashTool(config=open_config(), backend=OneShotBackend(run)) as bash:
        call = asyncio.create_task(bash.run("v=7; touch began; sleep 60"))
        await asyncio.to_thread(cloud.sh, "until [ -e began ]; do sleep 0.02; done")
        call.cancel()
        await asyncio.wait([call])
        assert (await bash.run("echo $v; pgrep -cf ^sleep")).output == "7\n0\n"


def test_what_cannot_work_is_named(cloud, monkeypatch):
    monkeypatch.setattr("bashward.sandbox.oneshot.link.Link._exec.__defaults__", ((),))
    for function, options, complaint in [
        (lambda command: 0, {}, "returned int, not the command's stdout"),
        (lambda command: "sh: bash: not found", {}, "bash: not found"),
        (None, {"directory": "/nowhere"}, "cannot enter the directory /nowhere"),
    ]:
        with pytest.raises(SandboxError, match=complaint):
            cloud.open(function, **options).__enter__()
    with pytest.raises(ConfigError, match=r"cannot honour limits\.memory"):
        BashTool(config=open_config(limits={"memory": "1G"}), backend=OneShotBackend(cloud.exec))
    with pytest.raises(BashwardError, match="should be a function"):
        OneShotBackend("docker exec")


def test_jobs_work_and_nothing_is_polled_once_they_have_ended(cloud):
    config = open_config(limits={"on_timeout": "background"})
    with BashTool(None, config=config, backend=OneShotBackend(cloud.exec, max_wait=1)) as bash:
        assert bash.run("echo a; until [ -e go ]; do sleep 0.02; done; exit 3", timeout=1).output == "a\n"
        assert bash.run("touch go; job wait 1").exit_code == 3
        assert bash.run("job start --terminal tr a b >/dev/null; job send 2 a --for b").output.endswith(
            "a\nb\n"
        )
        assert "job 2 was killed" in bash.run("job kill 2").content
        assert cloud.count(lambda: time.sleep(1.2))[1] == 0
    assert cloud.leftovers() == []


def test_a_job_can_outlive_the_tool(cloud):
    with cloud.open(keep_jobs=True) as bash:
        bash.run("job start 'while echo log; do touch beat; sleep 0.05; done'; job wait 1 --for log")
    assert (
        cloud.sh("for _ in {1..9}; do rm -f beat; until [ -e beat ]; do sleep 0.02; done; done; ls")
        == "beat\n"
    )
