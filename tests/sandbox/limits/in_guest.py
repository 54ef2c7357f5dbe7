"""Runs in the qemu guest: meets each limit in one persistent shell, and prints the outcome as JSON."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from bashward import BashTool, Config
from bashward.guards.limits import hierarchy

COMMANDS = {
    "memory": "python3 -c 'b\"x\" * (200 << 20)'; echo status $?",
    "processes": """python3 -c '
import subprocess
children = []
try:
    while len(children) < 60: children.append(subprocess.Popen(["sleep", "100"]))
except OSError: print(len(children))
for child in children: child.kill()'""",
    "cpu": """python3 -c '
import time
wall, cpu = time.monotonic(), time.process_time()
while time.process_time() < cpu + 1: pass
print(time.monotonic() - wall)'""",
}


def groups():
    return [str(path) for path in Path("/sys/fs/cgroup").rglob(f"bashward-*-{os.getpid()}-*")]


def main(way, workspace):
    # On an emulated CPU the secret scanner takes minutes to compile its rules.
    scanner = SimpleNamespace(scan=lambda data: [])
    sys.modules["kingfisher_sdk"] = SimpleNamespace(Rules=tuple, Scanner=lambda rules: scanner)
    if way == "unmarked":  # as before systemd 251
        hierarchy._marked_delegated = lambda directory: False
    limits = {"memory": "64M", "processes": 20, "cpus": 0.5, "timeout": 200}
    config = Config(limits=limits, policy={"preset": "sandbox-only"}, audit={"enabled": False})
    with BashTool(workspace, config=config) as bash:
        guards = bash._session.sandbox.limiter.guards()[:3]
        seen = {"guards": [[guard.strength, guard.how] for guard in guards], "groups": groups()}
        bash.run("state=kept")
        notices = ""
        for name, command in COMMANDS.items():
            result = bash.run(command)
            seen[name] = result.output.splitlines()[-1]
            notices += " ".join(result.notices)
        phrases = {"memory": "memory limit of 64M", "processes": "process limit of 20"}
        seen["limits met"] = [name for name, phrase in phrases.items() if phrase in notices]
        after_limits = bash.run("echo -n $state").output
        stopped = bash.run("sleep 100", timeout=2).status
        seen["state"] = [after_limits, stopped, bash.run("echo -n $state").output]
    for _ in range(100):
        if not groups():
            break
        time.sleep(0.1)
    print("RESULT", json.dumps({"way": way, **seen, "left": groups()}))


with tempfile.TemporaryDirectory() as folder:
    main(sys.argv[1], Path(folder))
