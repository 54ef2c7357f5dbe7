"""`audit.full_output`."""

import asyncio
import subprocess
import sys

from bashward import AsyncBashTool, BashTool
from tests.support.backends import open_config
from tests.support.output import noise
from tests.support.waiting import eventually

TOKEN = noise(24)
NUMBERS = "".join(f"{number}\n" for number in range(1, 60_001))


def config(**audit):
    return open_config(audit={"full_output": True, **audit}, env={"set": {"T": TOKEN}, "secrets": ["T"]})


def output(records, call):
    return "".join(each["text"] for each in records if each["kind"] == "output" and each["call"] == call)


def audit(*arguments):
    return subprocess.check_output([sys.executable, "-m", "bashward", "audit", *arguments], text=True)


def test_the_log_keeps_what_the_result_cut_and_masks_it(workspace):
    records = []
    with BashTool(workspace, config=config(), audit_sink=records.append) as bash:
        result = bash.run('seq 60000; echo "in the middle $T"; seq 60000; printf end')
        bash.run("{ until [ -e go ]; do sleep 0.01; done; echo from a job; } & exit 3")
        (workspace / "go").touch()
        eventually(lambda: output(records, None) == "from a job\n")
        bash.run("echo oops; false")
    assert "in the middle" not in result.content
    assert output(records, 1) == f"{NUMBERS}in the middle [REDACTED:T]\n{NUMBERS}end"
    assert records[-1]["kind"] == "closed"
    assert audit("verify").startswith("ok")
    assert "| in the middle" not in audit("show")
    assert "| in the middle [REDACTED:T]\n" in audit("show", "--full-output", "--grep", "seq")
    failed = audit("show", "--full-output", "--failed")
    assert (failed.count("| oops\n"), "middle" in failed) == (1, False)


def test_it_is_off_unless_asked_for(workspace):
    records = []
    with BashTool(workspace, audit_sink=records.append) as bash:
        bash.run("seq 60000")
    assert [record["kind"] for record in records] == ["opened", "call", "result", "closed"]


def test_the_limit_says_what_it_left_out_and_shows_no_part_of_a_secret(workspace):
    records = []
    with BashTool(workspace, config=config(full_output_limit="1K"), audit_sink=records.append) as bash:
        bash.run('printf "%01011d\\n%s\\n" 0 "$T"')
    assert output(records, 1) == "0" * 1011 + "\n"
    assert [record["left_out"] for record in records if record.get("left_out")] == [13]


def test_output_is_logged_while_the_command_runs_and_when_the_loop_ends(workspace):
    records, tasks = [], []

    async def main():
        bash = AsyncBashTool(workspace, config=config(), audit_sink=records.append)
        tasks.append(asyncio.create_task(bash.run("printf 'first\\nunfinished'; sleep 1000")))
        while not output(records, 1):
            await asyncio.sleep(0.02)

    asyncio.run(main())
    assert output(records, 1) == "first\nunfinished"
