"""Many named sessions in one `bashward serve`."""

import json
import re
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.measuring import ms, print_table

_ROUNDS = 5


class _Client:
    def __init__(self, server: "subprocess.Popen[str]") -> None:
        assert server.stdin
        assert server.stdout
        self._input, self._output = server.stdin, server.stdout

    def ask(self, requests: list[dict[str, Any]]) -> dict[str, dict[str, Any]]:
        """One request for each of some sessions, all at once. Gives the answers by session."""
        self._input.writelines(f"{json.dumps(request)}\n" for request in requests)
        self._input.flush()
        answers = [json.loads(self._output.readline()) for _ in requests]
        return {answer["session"]: answer for answer in answers}

    def run(self, names: list[str], command: str) -> float:
        """The seconds that it took. In each session, the command must print that session's own name."""
        call = {"type": "tool_use", "name": "bash", "id": f"t{time.monotonic_ns()}"}
        requests = [{**call, "input": {"command": command.format(name)}, "session": name} for name in names]
        began = time.perf_counter()
        for name, answer in self.ask(requests).items():
            if answer.get("content") != f"{name}\n":
                raise SystemExit(f"the session {name} answered {answer}")
        return time.perf_counter() - began


def measure(workspace: Path, count: int) -> None:
    names = [f"user-{number}" for number in range(count)]
    argv = [sys.executable, "-m", "bashward", "serve", "--workspace", str(workspace)]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:

        def peak() -> float:
            status = Path(f"/proc/{server.pid}/status").read_text()
            return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) / 1024

        client = _Client(server)
        client.run(names[:1], "echo {}")
        alone = peak()
        opening = client.run(names, "own={}; echo $own")
        together = sum(client.run(names, "echo $own") for _ in range(_ROUNDS))
        single = statistics.median(client.run([name], "echo $own") for name in names)
        client.ask([{"type": "close", "session": name} for name in names])
        reopening = client.run(names, "echo $own")
        most = peak()
    rows = [
        ["opening all", f"{opening:.1f} s"],
        ["reopening all", f"{reopening:.1f} s"],
        ["calls a second, all at once, each checked", f"{count * _ROUNDS / together:.0f}"],
        ["one small call", ms(single)],
        ["the server at its peak", f"{most:.0f} MB"],
        ["the same with one session", f"{alone:.0f} MB"],
    ]
    print_table(["sessions", str(count)], rows)
