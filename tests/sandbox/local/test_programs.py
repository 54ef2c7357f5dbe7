"""Programs see the sandbox's share of the machine, and shared files as they are now."""

import ctypes

import pytest

from bashward import BashTool
from tests.support.backends import open_config
from tests.support.sandboxes import on_host


@pytest.fixture(params=["bubblewrap", "landlock"])
def open_tool(request, workspace):
    def opener(sandbox=(), **sections):
        return BashTool(
            workspace, config=open_config(sandbox={"backend": request.param, **dict(sandbox)}, **sections)
        )

    return opener


def test_nproc_and_node_see_the_limits(open_tool):
    node = (
        "[os.availableParallelism(), os.cpus().length, v8.getHeapStatistics().heap_size_limit < 2 ** 29] + ''"
    )
    with open_tool(
        limits={"cpus": 1, "memory": "512M"}, env={"set": {"NODE_OPTIONS": "--no-warnings"}}
    ) as bash:
        assert bash.run(f'nproc; node -p "{node}"').output == "1\n1,1,true\n"
        permission = "$(node --help | grep -oE -- '--(experimental-)?permission' | head -n 1)"
        assert bash.run(f"node {permission} -p '6 * 7'").output == "42\n"


def test_a_shared_file_that_is_saved_again_is_seen_and_nothing_is_lost(open_tool, outside):
    (file := outside / "tool.conf").write_text("one\n")
    with open_tool({"read": [str(file)]}) as bash:
        bash.run("mkdir sub; cd sub; kept=yes; echo note >$TMPDIR/note")
        on_host(outside, "sed -i s/one/two/ tool.conf")
        assert bash.run(f"cat {file} $TMPDIR/note; echo $kept ${{PWD##*/}}").output == "two\nnote\nyes sub\n"
        bash.run("job start 'sleep 400'")
        on_host(outside, "sed -i s/two/three/ tool.conf")
        assert "once no job is running" in (result := bash.run("job list")).content
        assert "running" in result.output
        bash.run("job kill 1")
        assert bash.run(f"job start 'cat {file}' >/dev/null; job wait 2").output == "three\n"


def test_ssh_agent_holds_a_key(open_tool):
    with open_tool() as bash:
        result = bash.run(
            "ssh-keygen -qt ed25519 -N '' -C mine -f k && ssh-agent sh -c 'ssh-add k; ssh-add -l'"
        )
        assert "mine (ED25519)" in result.output


def test_system_v_memory_is_the_sandboxs_own(open_tool):
    libc = ctypes.CDLL(None)
    hosts = libc.shmget(0, 4096, 0o1666)
    script = f"""$id = shmget(0, 64, 01600) // die $!; shmwrite($id, "ours", 0, 4); shmread($id, $read, 0, 4);
        shmctl($id, 0, 0) or die $!; print $read, shmread({hosts}, $read, 0, 4) ? " too" : " alone";"""
    try:
        with open_tool() as bash:
            assert bash.run(f"perl -e '{script}'").output == "ours alone"
    finally:
        assert libc.shmctl(hosts, 0, None) == 0
