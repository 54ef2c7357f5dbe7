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
]

PROJECT = Path(__file__).parents[3]


@pytest.fixture(scope="module", params=["0:0", "1000:1000"])
def user(request):
    return request.param


@pytest.fixture(scope="module")
def inside(docker_state, docker_dev_image, user):
    """One container for each user, so that the scanner's rules are compiled once in it."""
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
        "export KF_RULE_CACHE_DIR=/tmp/rules; mkdir -pm 700 $KF_RULE_CACHE_DIR\n"
        'cd "$(mktemp -d)"; exec 2>&1\n'
    )

    options += ["--detach", "--rm", f"--user={user}"]
    # The trap lets it end at once, and as process 1 a shell collects orphans.
    idle = ["bash", "-c", "trap exit TERM; sleep 1200 & wait"]
    container = docker(docker_state, "run", *options, docker_dev_image, *idle).strip()
    try:
        yield lambda script: docker(
            docker_state, "exec", container, "bash", "-c", f"{prelude}{script}\necho status $?"
        )
    finally:
        docker(docker_state, "stop", container)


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
