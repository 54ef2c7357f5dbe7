"""The Ray example, on a real local Ray, while containers and workers are killed."""

import json
import os
import pickle
import subprocess
import tempfile
from pathlib import Path

import pytest

from bashward.backends.container.engine import EngineError
from bashward.backends.kubernetes.api import ApiError
from bashward.errors import SandboxLost, StartError
from tests.support.container import IMAGE

PROJECT = Path(__file__).parents[2]
PYTHON = Path(os.environ.get("TESTBED_FRAMEWORKS", PROJECT / ".venv/frameworks"), "bin/python")
# Ray looks for an outside address to learn its own, so it gets a network with nothing but loopback.
ISOLATED = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]


@pytest.mark.parametrize(
    "error", [SandboxLost("gone"), EngineError(500, "stopped"), ApiError(403, "no"), StartError("a", "b")]
)
def test_a_sandboxs_errors_can_cross_from_a_worker(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy)) == (type(error), str(error))


@pytest.mark.container
@pytest.mark.parametrize(
    "episodes",
    [
        pytest.param(8, marks=pytest.mark.timeout(400), id="short"),
        pytest.param(1000, marks=[pytest.mark.manual, pytest.mark.timeout(7200)], id="long"),
    ],
)
def test_faults_give_no_wrong_reward_and_leave_nothing(container_settings, episodes):
    # Not tmp_path, since the paths of Ray's sockets have room for only about 100 bytes.
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        variables = {
            "DOCKER_HOST": container_settings["container"]["host"],
            "PYTHONPATH": str(PROJECT / "examples"),
            "RAY_USAGE_STATS_ENABLED": "0",
            "TMPDIR": folder,
        }
        argv = [*ISOLATED, PYTHON, Path(__file__).with_name("frameworks") / "ray_with_faults.py"]
        done = subprocess.run(
            [*argv, IMAGE, str(episodes), "0"], env=os.environ | variables, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stdout + done.stderr
    print(last := done.stdout.splitlines()[-1])
    report = json.loads(last)
    graded = {(name, reward): count for name, reward, count in report["outcomes"] if reward is not None}
    right = {"mends it": 1.0, "mends half": 0.0, "edits the tests": 0.0, "fakes sort": 0.0}
    assert graded == dict.fromkeys(right.items(), episodes // 4)
    assert min(report["killed"].values()) > 0
    assert report["left"] == {"containers": [], "images": []}
