"""Judging 300 KB of commands, in turns with the first release. No two lines of a script are the same."""

import io
import os
import subprocess
import sys
import tarfile
from pathlib import Path

from benchmarks.measuring import ms, print_table

RELEASE = "dec0747"
TARGET = 0.25
ROOT = Path(__file__).parent.parent
LINES = {
    "variables and tests": 'x="$PWD/a b{0}"; [ -e "$x" ] && echo "$x" || true\n',
    "pipelines and git": "ls -l a{0} | grep -c b; git status -s\n",
    "writes": "mkdir -p out/{0} && echo 'line {0}' >out/{0}/a.txt\n",
}
_JUDGE = """
import sys, time
from bashward.config.policy import PolicyConfig
from bashward.policy import Policy
policy, text = Policy(PolicyConfig(), "/workspace"), sys.stdin.read()
policy.check(text.partition("\\n")[0])
began = time.process_time()
assert policy.check(text).verdict == "allow"
print(time.process_time() - began)
"""


def judge(source: Path, text: str) -> float:
    environment = {**os.environ, "PYTHONPATH": str(source)}
    return float(
        subprocess.check_output([sys.executable, "-c", _JUDGE], input=text, text=True, env=environment)
    )


def measure(workspace: Path) -> None:
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", RELEASE, "src"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(workspace, filter="data")
    rows = []
    for name, line in LINES.items():
        text = "".join(map(line.format, range(300_000 // len(line.format(1000)))))
        turns = [(judge(workspace / "src", text), judge(ROOT / "src", text)) for _ in range(3)]
        then, now = map(min, zip(*turns, strict=True))
        met = "met" if now / then <= TARGET else "MISSED"
        rows.append([name, ms(then), ms(now), f"{now / then:.2f}", f"{TARGET}: {met}"])
    print_table(["", RELEASE, "now", "ratio", "target"], rows)
