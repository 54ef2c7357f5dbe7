"""Several shells at once, under random commands and random trouble. `--soak-calls` makes it long."""

import asyncio
import collections
import contextlib
import functools
import gc
import os
import random
import re
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from bashward import AsyncBashTool, Config, ask_later
from bashward.audit.reader import read_lines
from bashward.audit.verify import verify
from tests.support.egress import serving
from tests.support.soak import ASKED, NEW_REPOSITORY, Session

SHELLS = [
    ("kill", set()),
    ("background", {"checkpoints", "git", "session"}),
    ("kill", {"checkpoints", "git"}),
    ("background", {"session"}),
]
"""What each does at a timeout, and what it has."""
REPORT_SECONDS = 30


class Auditor:
    """Checks each rotated file of the log and deletes it, so that a long run needs no more room."""

    def __init__(self, path):
        self.path, self.head, self.records = path, None, 0
        self.unanswered = collections.Counter()

    def check_rotated(self):
        for file in sorted(self.path.parent.glob(f"{self.path.name}.rotated/*.jsonl")):
            self.check(file)

    def check(self, file):
        lines = list(read_lines(file))
        report, records = verify(lines), [line.record() for line in lines]
        # The one note is that the chain began in another file.
        assert (report.fault, len(report.notes)) == (None, bool(self.head)), report
        if self.head:
            assert (records[0]["seq"], records[0]["prev"]) == (self.head.seq + 1, self.head.hash)
        for record in records:
            if change := {"call": 1, "result": -1}.get(record["kind"]):
                key = record["shell"], record.get("call")
                self.unanswered[key] += change
                assert self.unanswered[key] in (0, 1), record
        self.unanswered = +self.unanswered
        self.head, self.records = report.head, self.records + report.records
        file.unlink()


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


async def watch(sessions, auditor):
    began = reported = time.monotonic()
    while True:
        await asyncio.sleep(0.5)
        auditor.check_rotated()
        if time.monotonic() - reported >= REPORT_SECONDS:
            reported = time.monotonic()
            memory = re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]
            print(
                f"{reported - began:.0f} s: {sum(session.calls for session in sessions)} calls,",
                f"{int(memory) >> 10} MB, {len(os.listdir('/proc/self/fd'))} descriptors",
                flush=True,
            )


def approve(request):
    return ask_later(request) if request.command == ASKED else True


async def soak(folder, auditor, seed, calls, trouble):
    async with contextlib.AsyncExitStack() as stack:
        servers = [stack.enter_context(serving(folder)) for _ in ("allowed", "unlisted")]
        sessions = []
        for number, (action, has) in enumerate(SHELLS):
            config = Config(
                policy={"preset": "sandbox-only", "deny": ["shred"], "ask": ["truncate"]},
                limits={"disk": "16M", "memory": "128M", "timeout": 60, "on_timeout": action},
                audit={"path": auditor.path, "rotate_size": "512K"},
                checkpoints={"enabled": "checkpoints" in has},
                network={"allow": [servers[0].host]},
            )
            (workspace := folder / f"shell{number}").mkdir(parents=True)
            if "git" in has:
                subprocess.run(["bash", "-ec", NEW_REPOSITORY], cwd=workspace, check=True)
            name = "soak" if "session" in has else None
            tool = functools.partial(AsyncBashTool, workspace, config=config, approver=approve, session=name)
            sessions.append(Session(tool, random.Random(f"{seed} {number}"), workspace.name, servers))
            stack.push_async_callback(lambda session=sessions[-1]: session.bash.aclose())
        async with asyncio.TaskGroup() as group:
            watcher = group.create_task(watch(sessions, auditor))
            runs = [group.create_task(session.go_on(calls / len(SHELLS), trouble)) for session in sessions]
            await asyncio.wait(runs)
            watcher.cancel()
    steps = sum((session.steps for session in sessions), collections.Counter())
    print(f"{sum(session.calls for session in sessions)} calls in these steps: {dict(steps)}", flush=True)
    return [failure for run in runs for failure in run.result()]


@pytest.mark.timeout(0)  # each step has its own limit
def test_every_call_gets_its_own_answer_and_nothing_leaks(tmp_path, request, monkeypatch):
    options = [request.config.getoption(f"--soak-{name}") for name in ("seed", "calls", "trouble")]
    auditor = Auditor(tmp_path / "audit.jsonl")

    async def main():
        async with AsyncBashTool(tmp_path) as first:
            await first.run("echo starts what the process keeps")
        before = belongings()
        failures = await soak(tmp_path, auditor, *options)
        assert (failures, belongings()) == ([], before)

    with tempfile.TemporaryDirectory() as temporary:
        os.chmod(temporary, 0o755)
        monkeypatch.setenv("TMPDIR", temporary)
        monkeypatch.setattr(tempfile, "tempdir", None)
        # An SDK client that another test dropped would, once collected, start a task on this loop.
        gc.collect()
        asyncio.run(main())

    auditor.check_rotated()
    auditor.check(auditor.path)
    assert (auditor.unanswered, auditor.records > options[1]) == ({}, True)
    print(f"{auditor.records} records verified")
