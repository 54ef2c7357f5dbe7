"""The limits where there is neither a namespace nor, as in most containers, a cgroup."""

import pytest


@pytest.fixture(scope="module")
def bash(open_tool, tmp_path_factory):
    limits = {"memory": "96M", "processes": 30, "cpus": 1, "disk": "8M"}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("bashward.guards.limits.limiter.find_cgroup_parents", list)
        with open_tool(tmp_path_factory.mktemp("workspace"), limits=limits) as tool:
            yield tool


@pytest.mark.parametrize(
    ("command", "notice"),
    [
        ("""python3 -c 'import time; a = b"x" * (200 << 20); time.sleep(30)'""", "memory limit of 96M"),
        ("(for i in {1..60}; do sleep 3 & done; wait)", "process limit of 30"),
        ("for i in 1 2 3; do head -c 5M /dev/zero >$TMPDIR/$i; done; sleep 30", "disk limit of 8M"),
    ],
)
def test_each_limit_is_met_and_named_and_the_shell_lives(bash, command, notice):
    bash.run("kept=yes")
    assert notice in bash.run(command).content
    assert bash.run("rm -f $TMPDIR/*; echo $kept $(nproc)").output == "yes 1\n"
