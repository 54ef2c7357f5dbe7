"""The host of test_kills.py. For each line on stdin it lives once more, in a child that may be killed."""

import json
import os
import sys
import traceback
from pathlib import Path

from bashward import ApprovalPending, BashTool, Config, ask_later
from bashward.output import ready

WORKSPACE, PLAN = map(Path, sys.argv[1:3])
MESSAGES = json.loads(PLAN.read_text())
ANSWERS = {f"toolu_{call['number']}": call["answer"] for calls in MESSAGES for call in calls}
PROGRESS = PLAN.with_name("progress")
"""The application's own record: it has a byte for each message that was answered."""
CONFIG = Config(policy={"preset": "sandbox-only", "ask": ["rm"]}, env={"set": {"top": str(WORKSPACE)}})


def report(**fact):
    os.write(1, f"{json.dumps(fact)}\n".encode())


def decide(request):
    number = request.call_id.removeprefix("toolu_")
    had_run = number in (WORKSPACE / "ran").read_text().split()
    report(asked=int(number), directory=request.directory, had_run=had_run)
    return ANSWERS[request.call_id]


def answer(bash, calls):
    content = [
        {
            "type": "tool_use",
            "id": f"toolu_{call['number']}",
            "name": "bash",
            "input": {"command": call["command"]},
        }
        for call in calls
    ]
    while True:
        try:
            return bash.handle({"content": content, "stop_reason": "tool_use"})
        except ApprovalPending as pending:
            bash.resolve(pending.request.id, decide(pending.request))


def live():
    report(pid=os.getpid())
    report(opening=True)
    approver = ask_later if sys.argv[3] == "ask_later" else decide
    with BashTool(WORKSPACE, config=CONFIG, session="work", approver=approver) as bash:
        report(opened=True)
        for calls in MESSAGES[PROGRESS.stat().st_size :]:
            results = answer(bash, calls)
            report(results=[(call["number"], x["content"]) for call, x in zip(calls, results, strict=True)])
            with PROGRESS.open("a") as progress:
                progress.write(".")


ready().result()
PROGRESS.touch()
(WORKSPACE / "ran").touch()
while sys.stdin.readline():
    if (child := os.fork()) == 0:
        try:
            live()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    report(exited=os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT).si_status)
    sys.stdin.readline()
    os.waitpid(child, 0)
