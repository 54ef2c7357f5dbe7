"""What differs under gVisor. Podman's socket ignores the choice of runtime, so this has its own service."""

import pytest

from bashward import BashTool, Config
from bashward.errors import BashwardWarning
from bashward.sandbox import OneShotBackend
from tests.support.backends import open_config
from tests.support.container import IMAGE, merged, podman, settings_for
from tests.support.testbed import shared_service
from tests.support.waiting import eventually

pytestmark = pytest.mark.container


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    with shared_service(tmp_path_factory, "podman.sh", "runsc") as state:
        yield state


@pytest.fixture(scope="module")
def settings(state):
    return merged(settings_for(state), {"container": {"runtime": "runsc"}})


@pytest.fixture(scope="module")
def bash(tmp_path_factory, settings):
    config = Config(**merged(settings, {"limits": {"memory": "128M"}}))
    with BashTool(tmp_path_factory.mktemp("workspace"), config=config) as tool:
        assert "gVisor" in tool.run("dmesg").output
        yield tool


@pytest.mark.filterwarnings("error::bashward.errors.BashwardWarning")
def test_services_outlast_a_restart_though_it_shows_no_limits(settings):
    sections = {"sandbox": {"as_built": True, "entry_point": ["sleep", "91"]}}
    with BashTool(None, config=Config(**merged(settings, sections))) as bash:
        bash.run_process(["bash", "-c", "sleep 92 &"], user="nobody")
        bash.run("echo kept >/file; sleep 93 &")
        bash.restart()
        assert bash.run("ps -C sleep -o args=").output == "sleep 91\nsleep 92\n"
        with bash.fork() as child:
            assert child.run("cat /file; ps -C sleep -o args=").output == "kept\nsleep 91\n"
        with pytest.warns(BashwardWarning, match="the entry point ended with exit code 143"):
            eventually(lambda: "the entry point ended" in bash.run("pkill -fx 'sleep 91'").content)


def test_the_shell_over_a_one_shot_exec_finds_its_processes_without_limits(state):
    name = podman(state, "run", "--detach", "--rm", "--network=none", IMAGE, "sleep", "919").strip()
    backend = OneShotBackend(lambda command: podman(state, "exec", name, "sh", "-c", command))
    with BashTool(None, config=open_config(), backend=backend) as bash:
        assert bash.run("v=7; (sleep 92 &); sleep 93", timeout=2).timed_out
        assert bash.run("echo $v; pgrep -fa '^sleep 9'; sleep 94 &").output == "7\n1 sleep 919\n"
    assert podman(state, "exec", name, "pgrep", "-fa", "^sleep 9") == "1 sleep 919\n"


def test_a_timeout_keeps_state_and_older_jobs(bash):
    bash.run("v=7; sleep 98 &")
    assert bash.run("(sleep 97 &); sleep 99", timeout=1).timed_out
    assert bash.run("echo $v; ps -C sleep -o args=").output == "7\nsleep 98\n"


def test_there_is_only_loopback(bash):
    assert bash.run("grep -o '[a-z0-9]*:' /proc/net/dev").output == "lo:\n"


def test_output_that_was_cut_is_kept_read_only(bash):
    assert "\n10000\n" not in bash.run("seq 20000").content
    assert "cannot remove" in bash.run('rm -f "$BASHWARD_OUTPUT"/*').output
    assert bash.run('grep -hx 10000 "$BASHWARD_OUTPUT"/*').output == "10000\n"


def test_running_out_of_memory_costs_the_container_but_no_files(bash):
    result = bash.run("echo kept >/tmp/file; dd if=/dev/zero of=/dev/null bs=600M count=1")
    assert result.is_error
    assert "under gVisor when it runs out of memory; files are kept" in result.content
    assert bash.run("cat /tmp/file").output == "kept\n"
