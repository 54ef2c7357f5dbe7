"""Several shells at once, under random commands and random trouble. `--soak-calls` makes it long."""

import asyncio
import collections
import contextlib
import gc
import json
import os
import random
import re
import tempfile
from pathlib import Path

import pytest

from bashward import AsyncBashTool, Config, Status
from tests.support.audit_logs import sound

SHELLS = 4
STUCK = ["sleep 600", "while :; do :; done", "sleep 600 | cat", "(sleep 600; echo late) & wait"]
ENDINGS = {"exit 3": 3, "set -e; (exit 4)": 4, "fi": 2, ': "${nope:?}"': 1, "no_such_program || exit": 127}


class Session:
    """Drives one shell, and knows what each answer must be. `count` lives in the shell and here."""

    def __init__(self, bash, rng, name):
        self.bash, self.rng, self.name = bash, rng, name
        self.count = self.calls = self.jobs = 0
        self.steps = collections.Counter()

    async def run(self, text, **options):
        """The result, with the rest of its output after the line that proves it to be this call's own."""
        self.calls += 1
        self.count += 1
        first = f"{self.name} {self.calls} {self.count}\n"
        result = await self.bash.run(f"echo {self.name} {self.calls} $((++count))\n{text}", **options)
        assert result.output.startswith(first), (text, result)
        assert "background jobs" not in result.content
        return result, result.output.removeprefix(first)

    async def ordinary(self):
        word = "".join(self.rng.choices('ab é世\t!$\\"', k=self.rng.randrange(200)))
        number = self.rng.randrange(1, 250)
        text, output, status = self.rng.choice(
            [
                (f"printf %s '{word}'", word, 0),
                (f"cat <<'E' >&2\n{word}\nE", f"{word}\n", 0),
                (f"seq {number} | tail -n 1; (exit {number})", f"{number}\n", number),
                (f"f() {{ return {number}; }}; f", "", number),
                ("exec >/dev/null; echo hidden", "", 0),
                ("sleep 0.001 & wait", "", 0),
            ]
        )
        result, rest = await self.run(text)
        assert (rest, result.exit_code, result.status) == (output, status, Status.EXITED), text

    async def flood(self):
        last = self.rng.randrange(20_000, 200_000)
        result, rest = await self.run(f"seq {last}")
        assert (rest[:4], rest.split()[-1], result.exit_code) == ("1\n2\n", str(last), 0)
        assert len(result.content) <= 30_000

    async def early_ending(self):
        text = self.rng.choice(list(ENDINGS))
        result, rest = await self.run(f"{text}\necho never")
        assert (result.exit_code, "never" in rest) == (ENDINGS[text], False), result

    async def refusal(self):
        self.calls += 1
        assert (await self.bash.run("count=0; shred nothing")).status is Status.REFUSED

    async def timeout(self):
        """So short that it strikes at every stage of a call, even before the text begins."""
        self.calls += 1
        text = f"echo {self.name}; {self.rng.choice(STUCK)}; count=-1"
        result = await self.bash.run(text, timeout=self.rng.uniform(0.0001, 0.02))
        if self.bash.config.limits.on_timeout == "kill":
            assert (result.status, result.output in ("", f"{self.name}\n")) == (Status.TIMED_OUT, True), (
                result
            )
            return
        self.jobs += 1
        assert (result.status, f"as job {self.jobs}:" in result.content) == (Status.RUNNING, True), result
        _, rest = await self.run(f"job kill {self.jobs}; job output {self.jobs}")
        assert result.output + rest in ("", f"{self.name}\n"), result

    async def cancellation(self):
        self.calls += 1
        call = asyncio.create_task(self.bash.run(f"{self.rng.choice(STUCK)}; count=-1"))
        await asyncio.sleep(self.rng.choice([0, 0.0005, 0.002, 0.02]) * self.rng.random())
        call.cancel()
        with pytest.raises(asyncio.CancelledError):
            await call

    async def restart(self):
        await self.run(self.rng.choice(["(setsid sleep 600 &)", "job start --terminal sleep 600"]))
        self.calls += 1
        assert not (await self.bash.restart()).is_error
        self.count = self.jobs = 0

    async def killed_shell(self):
        result, _ = await self.run("kill -9 $$")
        assert (result.status, result.exit_code) == (Status.SHELL_LOST, 137)
        self.count -= 1  # the new shell has the state from before that call

    async def full_disk(self):
        """The disk limit, or the folder in which the shell itself saves its state."""
        place = self.rng.choice(["/tmp", "/dev/shm"])
        text = f"for n in {{1..99}}; do head -c 3M /dev/zero >{place}/fill$n || break; done; sleep 0.05"
        result, _ = await self.run(text)
        assert re.search("disk limit|No space left", result.content), result
        assert (await self.run(f"rm {place}/fill*"))[0].exit_code == 0

    async def job(self):
        status = self.rng.randrange(3)
        self.jobs += 1
        text = f"job start 'echo $count; exit {status}' >/dev/null; job wait {self.jobs}"
        result, rest = await self.run(text)
        assert (rest, result.exit_code) == (f"{self.count}\n", status), result
        assert f"job {self.jobs} ended with exit code {status}" in result.content

    async def terminal(self):
        self.jobs += 1
        job, ending = self.jobs, self.rng.choice(["send {} --key ctrl-c", "send {} --key ctrl-d", "kill {}"])
        await self.run("job start --terminal 'exec tr a b'")
        result, rest = await self.run(f"job send {job} a{job} --for b{job}")
        assert (rest.split(), result.exit_code) == ([f"a{job}", f"b{job}"], 0), result
        result, _ = await self.run(f"job {ending.format(job)}; job wait {job}")
        assert re.search(rf"job {job} (ended|was killed)", result.content), result

    async def go_on(self, calls):
        weights = {
            self.ordinary: 80,
            self.early_ending: 5,
            self.timeout: 3,
            self.cancellation: 4,
            self.job: 2,
            self.terminal: 1,
            self.flood: 2,
            self.refusal: 2,
            self.restart: 2,
            self.killed_shell: 2,
            self.full_disk: 0.3,
        }
        due = list(weights)  # each at least once, however short the run
        while due or self.calls < calls:
            step = due.pop() if due else self.rng.choices(list(weights), list(weights.values()))[0]
            self.steps[step.__name__] += 1
            await step()
        _, sleepers = await self.run("grep -lx sleep /proc/[0-9]*/comm")
        assert sleepers == ""


def belongings():
    gc.collect()
    threads = list(Path("/proc/self/task").iterdir())
    cgroups = set()
    for folder, names, _ in os.walk("/sys/fs/cgroup"):
        cgroups |= {(folder, name) for name in names if re.match(rf"bashward-\d+-{os.getpid()}-", name)}
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "children": {pid for thread in threads for pid in (thread / "children").read_text().split()},
        "cgroups": cgroups,
        "mounts": [
            line
            for line in Path("/proc/self/mountinfo").read_text().splitlines()
            if "bashward" in line or "pytest" in line
        ],
        "tasks": len(asyncio.all_tasks()),
        "files": list(Path(tempfile.gettempdir()).rglob("*")),
    }


async def soak(folder, seed, calls):
    configs = [
        Config(
            policy={"preset": "sandbox-only", "deny": ["shred"]},
            limits={"disk": "16M", "memory": "128M", "timeout": 60, "on_timeout": action},
            audit={"path": folder / "audit.jsonl"},
        )
        for action in ("kill", "background")
    ]
    async with contextlib.AsyncExitStack() as stack:
        sessions = []
        for number in range(SHELLS):
            (workspace := folder / f"shell{number}").mkdir(parents=True)
            bash = AsyncBashTool(workspace, config=configs[number % 2], approver=lambda request: True)
            rng = random.Random(f"{seed} {number}")
            sessions.append(Session(await stack.enter_async_context(bash), rng, workspace.name))
        async with asyncio.TaskGroup() as group:
            for session in sessions:
                group.create_task(session.go_on(calls / SHELLS))
    return sessions


@pytest.mark.timeout(0)  # each call has its own limit
def test_every_call_gets_its_own_answer_and_nothing_leaks(tmp_path, request, monkeypatch):
    async def main():
        async with AsyncBashTool(tmp_path) as first:
            await first.run("echo starts what the process keeps")
        before = belongings()
        sessions = await soak(tmp_path, *map(request.config.getoption, ("--soak-seed", "--soak-calls")))
        assert belongings() == before
        return sessions

    with tempfile.TemporaryDirectory() as temporary:
        os.chmod(temporary, 0o755)
        monkeypatch.setenv("TMPDIR", temporary)
        monkeypatch.setattr(tempfile, "tempdir", None)
        # An SDK client that another test dropped would, once collected, start a task on this loop.
        gc.collect()
        sessions = asyncio.run(main())

    records = sound(tmp_path / "audit.jsonl")
    calls = {"call": [], "result": []}
    with open(tmp_path / "audit.jsonl") as log:
        for record in map(json.loads, log):
            calls.get(record["kind"], []).append((record["shell"], record.get("call")))
    assert sorted(calls["call"]) == sorted(calls["result"]) != []
    steps = sum((session.steps for session in sessions), collections.Counter())
    print(f"{sum(session.calls for session in sessions)} calls, {records} records: {dict(steps)}")
