"""bashward itself inside a default container of real Docker, as root and as an ordinary user.

The only options are read-only mounts of this Python and this checkout, which an image would have in it.
"""

import shlex
import sys
from pathlib import Path

import pytest

from tests.support.docker import docker

pytestmark = [
    pytest.mark.container,
    pytest.mark.timeout(300),
    pytest.mark.parametrize("user", ["0:0", "1000:1000"]),
]

PROJECT = Path(__file__).parents[3]


@pytest.fixture
def inside(docker_state, docker_dev_image, user):
    packages = [path for path in sys.path if path.endswith("-packages")]
    mounts = {path: f"/packages/{index}" for index, path in enumerate(packages)}
    search = ":".join(["/src/src", *mounts.values()])
    mounts[PROJECT] = "/src"
    python = "/usr/bin/python3"
    if sys.base_prefix != "/usr":
        mounts[sys.base_prefix], python = "/python", "/python/bin/python3"
    options = [f"--volume={source}:{target}:ro" for source, target in mounts.items()]
    prelude = (
        f"export PYTHONPATH={search} LD_LIBRARY_PATH=/python/lib PYTHONDONTWRITEBYTECODE=1\n"
        f'python() {{ {python} "$@"; }}; bashward() {{ python -m bashward "$@"; }}\n'
        "export KF_RULE_CACHE_DIR=$(mktemp -d)\n"  # or each process compiles the scanner's rules again
        'cd "$(mktemp -d)"; exec 2>&1\n'
    )

    def run(script):
        argv = ["bash", "-c", f"{prelude}{script}\necho status $?"]
        return docker(docker_state, "run", "--rm", f"--user={user}", *options, docker_dev_image, *argv)

    return run


def test_the_first_error_has_a_remedy_that_works_and_the_demo_runs(inside, user):
    state = "" if user == "0:0" else "bashward exec pwd; export XDG_STATE_HOME=/tmp/state-1000"
    output = inside(
        f"{state}\nbashward exec pwd; bashward exec --backend landlock 'echo $((6 * 7))'\n"
        "bashward cleanup && python /src/examples/demo.py --backend landlock"
    )
    assert ("`export XDG_STATE_HOME=/tmp/state-1000`" in output) == bool(state), output
    for part in ("this is a container", "just tried and starts here", "\n42\n", "Both tests pass"):
        assert part in output, output
    assert output.endswith("status 0\n"), output


def test_the_guards_hold(inside):
    options = ["-q", "-p", "no:cacheprovider", "--tb=short", "-k", "not v4 and not v6"]
    files = [f"/src/tests/sandbox/landlock/test_{name}.py" for name in ("guards", "limits")]
    output = inside(f"PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest {shlex.join([*options, *files])}")
    assert output.endswith("status 0\n"), output
