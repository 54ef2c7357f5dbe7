import argparse
import os
import platform
import subprocess
import sys
import tempfile
from importlib import import_module
from pathlib import Path

PARTS = (
    "calls",
    "starts",
    "sessions",
    "growth",
    "checkpoints",
    "git",
    "redaction",
    "downloads",
    "idle",
    "shells",
    "serve",
)


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description="Measure bashward on its defaults.")
    parser.add_argument(
        "part", nargs="?", choices=(*PARTS, "episodes", "containers"), help="default: all but the last two"
    )
    parser.add_argument("--shells", type=int, default=300, metavar="N", help="for shells and serve")
    parser.add_argument("--config", type=Path, metavar="FILE", help="a container, for idle and downloads")
    options = parser.parse_args()
    if options.part is None:
        print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)
        # A process each, so that one part's threads and memory are not counted in another's.
        command = [sys.executable, "-m", "benchmarks", f"--shells={options.shells}"]
        return max(subprocess.call([*command, part]) for part in PARTS)
    with tempfile.TemporaryDirectory(prefix="bench-") as folder:
        os.environ.update(XDG_STATE_HOME=f"{folder}/state", XDG_CONFIG_HOME=f"{folder}/config")
        workspace = Path(folder, "workspace")
        workspace.mkdir()
        part = import_module(f"benchmarks.{options.part}")
        print(f"\n{part.__doc__}\n", flush=True)
        extra = {
            "shells": [options.shells],
            "serve": [options.shells],
            "downloads": [options.config],
            "idle": [options.config],
        }
        part.measure(workspace, *extra.get(options.part, ()))
    return 0


sys.exit(main())
