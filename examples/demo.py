"""Watch `bashward run` mend a small project. No API key is needed, because the model is scripted.

    python examples/demo.py [--backend landlock]

The command, the SDK, the sandbox and every line of output are real. Only the model's replies are written in
advance, and served on loopback. Run it from a checkout: the scripted server is that of the tests.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from tests.support.model_server import ModelServer, bash, edit, reply

TASK = "The tests fail. Find out why, and fix it."
FILES = {
    "stats.py": """\
def median(values):
    ordered = sorted(values)
    middle = len(ordered) // 2
    return ordered[middle]
""",
    "test_stats.py": """\
import unittest

from stats import median


class Median(unittest.TestCase):
    def test_odd(self):
        self.assertEqual(median([3, 1, 2]), 2)

    def test_even(self):
        self.assertEqual(median([4, 1, 3, 2]), 2.5)
""",
}
PACE = 0.04 if sys.stdout.isatty() else 0


def script(project):
    def verdict(request):
        passed = not request.results[0]["is_error"]
        fixed = "Both tests pass. For an even count, median() now averages the two middle values."
        return reply(fixed if passed else "The tests still fail.", pace=PACE)

    fix = edit(
        "str_replace",
        project / "stats.py",
        old_str="return ordered[middle]",
        new_str="return (ordered[middle] + ordered[-middle - 1]) / 2",
    )
    return [
        reply("I'll run the tests first.", bash("python3 -m unittest"), pace=PACE),
        reply("An even count has two middle values, and median() looks at only one.", fix, pace=PACE),
        reply(bash("python3 -m unittest"), pace=PACE),
        verdict,
    ]


def main():
    print("The model in this demo is scripted. The SDK, the sandbox and the commands are real.")
    print(f'\n$ bashward run "{TASK}"', flush=True)
    with tempfile.TemporaryDirectory(prefix="demo-") as folder:
        project = Path(folder).resolve() / "stats"
        project.mkdir()
        for name, text in FILES.items():
            (project / name).write_text(text)
        with ModelServer(*script(project)) as server:
            # Your own keys, proxies, settings and logs play no part.
            environment = {
                name: value
                for name, value in os.environ.items()
                if not (name.startswith("ANTHROPIC_") or name.lower().endswith("_proxy"))
            }
            environment |= dict.fromkeys(("XDG_CONFIG_HOME", "XDG_STATE_HOME"), f"{folder}/own")
            environment |= server.environment()
            command = [
                sys.executable,
                "-m",
                "bashward",
                "run",
                "--model",
                "scripted-model",
                *sys.argv[1:],
                TASK,
            ]
            status = subprocess.run(command, cwd=project, env=environment).returncode
        return status or int(server.requests[-1].results[0]["is_error"])


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
