"""`network.ask`: a connection waits for the approver."""

import asyncio
import contextlib
import time
from types import SimpleNamespace

import pytest

from bashward import Approval, AsyncBashTool, BashTool, TerminalApprover
from bashward.cli.options import load_config
from bashward.cli.running.start import _settings as settings_of_run
from bashward.guards.network.dial import Refused
from bashward.guards.network.rules import Destination
from bashward.session import hosts
from bashward.tool.approval import saved_rules
from tests.support.backends import open_config, until
from tests.support.egress import ADDRESS, Proxy, serving
from tests.support.waiting import eventually

HELLO = "hello from outside\n"


@pytest.fixture
def server(tmp_path):
    with serving(tmp_path) as server:
        yield server


@pytest.fixture
def asking(workspace):
    with contextlib.ExitStack() as stack:

        def start(answer):
            def approver(request):
                bash.requests.append(request)
                return answer(request) if callable(answer) else answer

            config = open_config(network={"ask": True})
            bash = stack.enter_context(BashTool(workspace, config=config, approver=approver))
            bash.requests = []
            return bash

        yield start


def test_each_host_is_asked_about_once_and_off_the_clock(asking, server):
    bash = asking(lambda request: time.sleep(2.5) or True)
    command = f"for i in 1 2 3; do curl -sS {server.host}/hello & done; wait"
    assert bash.run(command, timeout=2).content == HELLO * 3
    bash.restart()
    assert bash.run(f"curl -sS {server.host}/hello").content == HELLO
    [request] = bash.requests
    assert (request.host, request.command, request.rules) == (server.host, command, (server.host,))
    assert "on this very machine" in request.decision.reason


def test_the_clock_runs_on_after_the_answer(asking, server):
    assert asking(True).run(f"curl -sS {server.host}/silent", timeout=1).timed_out


def test_a_no_is_told_to_the_model_and_not_asked_again(asking, server):
    bash = asking(Approval(False, "use the mirror"))
    for _ in range(2):
        result = bash.run(f"curl -sf {server.host}/hello")
        assert f"[network: {server.host} was refused: approval was refused: use the mirror]" in result.content
    assert (len(bash.requests), server.seen) == (1, [])


def test_an_approver_that_fails_or_is_missing_opens_nothing(asking, workspace, server):
    assert (
        "the approver failed: ZeroDivisionError" in asking(lambda _: 1 / 0).run(f"curl {server.host}").content
    )
    with BashTool(workspace, config=open_config(network={"ask": True})) as bash:
        assert "nobody to ask" in bash.run(f"curl {server.host}").content
    assert server.seen == []


def test_an_answer_that_comes_after_the_client_gave_up_still_counts(asking, workspace, server):
    def approve_late(request):
        (workspace / "asked").touch()
        return eventually((workspace / "gave-up").exists)

    bash = asking(approve_late)
    bash.run(f"curl -s {server.host} & until [ -e asked ]; do sleep 0.02; done; kill $!; wait; : >gave-up")
    assert bash.run(f"curl -sS {server.host}/hello").content == HELLO
    assert len(bash.requests) == 1


def test_a_job_that_connects_between_calls_is_asked_about_in_the_next(asking, workspace, server):
    bash = asking(True)
    fetch = f"curl -sv {server.host}/hello >said 2>trace"
    bash.run(f": >trace; (until [[ -e go ]]; do sleep 0.02; done; {fetch}) &")
    (workspace / "go").touch()
    while "> GET" not in (workspace / "trace").read_text():
        time.sleep(0.02)
    assert (bash.requests, server.seen) == ([], [])
    assert bash.run("wait; cat said").output == HELLO


def test_a_job_does_not_wait_for_ever_and_a_call_does_not_ask_without_end(
    asking, workspace, server, monkeypatch
):
    monkeypatch.setattr(hosts, "MOST_QUESTIONS", 2)
    monkeypatch.setattr(hosts, "_NEXT_CALL_SECONDS", 0.1)
    bash = asking(False)
    bash.run(f"(until [[ -e go ]]; do sleep 0.02; done; curl -s {server.host} >part; mv part said) &")
    (workspace / "go").touch()
    while not (workspace / "said").exists():
        time.sleep(0.02)
    assert "only while a call runs" in (workspace / "said").read_text()
    assert "2 hosts at most" in bash.run("curl -s http://{a,b,c}.test/").output
    assert [request.host for request in bash.requests] == ["a.test:80", "b.test:80"]


def test_the_sandboxs_own_server_needs_no_approval(asking):
    bash = asking(False)
    bash.run("/usr/bin/python3 -m http.server -b 127.0.7.7 8123 &>/dev/null &")
    until(bash, "curl -so /dev/null --noproxy '*' 127.0.7.7:8123")
    assert "Directory listing" in bash.run("curl -s 127.0.7.7:8123").output
    assert bash.requests == []


@pytest.mark.anyio
async def test_an_interrupt_withdraws_the_question(workspace, server):
    async def approver(request):
        bash.interrupt()
        await asyncio.Event().wait()

    async with AsyncBashTool(workspace, config=open_config(network={"ask": True}), approver=approver) as bash:
        assert (await bash.run(f"curl {server.host}")).status == "interrupted"
    assert server.seen == []


def test_a_yes_to_a_name_opens_no_private_address(server):
    async def yes(host):
        assert proxy.looked_up == []

    with Proxy([], names={"site.test": [ADDRESS]}, ask_host=yes) as proxy:
        assert b"is a loopback address" in proxy.curl(f"http://site.test:{server.port}/hello").stdout
    assert server.seen == []


@pytest.mark.anyio
async def test_link_local_addresses_are_never_asked_about():
    async def ask(host):
        pytest.fail("asked")

    dialer = Proxy([], ask_host=ask).egress._dialer
    with pytest.raises(Refused, match="not in network"):
        await dialer._require_permission(Destination.parse("[fe80::1234]:1"), Refused)


def test_a_saved_host_is_honoured_beside_rules_of_version_1(workspace, server, tmp_path):
    file = saved_rules.save_rules(workspace, ["make"])
    file.write_text(file.read_text().replace("version = 2", "version = 1"))
    saved_rules.save_rules(workspace, hosts=[server.host])
    assert saved_rules.load_saved(workspace) == saved_rules.Saved(("make",), (server.host,))
    assert load_config(None, workspace).network.allow == ()
    (tmp_path / "ask.toml").write_text("network.ask = true")
    assert load_config(tmp_path / "ask.toml", workspace).network.allow == (server.host,)
    config = open_config(network={"ask": True})
    with BashTool(workspace, config=config, approver=TerminalApprover(workspace)) as bash:
        assert bash.run(f"curl -sS {server.host}/hello").content == HELLO


def test_asking_by_default_does_not_stop_a_start_behind_a_socks_proxy(workspace, monkeypatch):
    monkeypatch.setenv("https_proxy", "socks5://127.0.0.3:1")
    with BashTool(
        workspace, config=settings_of_run(SimpleNamespace(config=None, backend=None), workspace)
    ) as bash:
        assert "no network access" in bash.system_prompt()
