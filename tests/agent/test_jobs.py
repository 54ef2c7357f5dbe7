"""A scripted model does long and interactive work, with every guard at its default."""

from bashward import BashTool, Config
from bashward.agent import Agent
from tests.support.model_server import bash, reply

PROGRAM = """\
def mean(values):
    count = len(values) - 3
    return sum(values) / count

print(mean([2, 4, 6]))
"""


def converse(server, workspace, *commands):
    """What the model read after each command."""
    server.add(*(reply(bash(command)) for command in commands), reply("Done."))
    with server.client("anthropic") as client, BashTool(workspace, config=Config()) as tool:
        list(Agent(client, tool).run("go"))
        assert not any(job.running for job in tool.jobs())
    assert "job start --terminal" in str(server.requests[0].body["system"])
    return [request.results[0]["content"] for request in server.requests[1:]]


def test_a_model_debugs_a_failing_program_in_pdb(server, workspace):
    (workspace / "mean.py").write_text(PROGRAM)
    _, crashed, printed, ended, fixed = converse(
        server,
        workspace,
        "job start --terminal 'python3 -m pdb mean.py' && job wait 1 --for '(Pdb)'",
        "job send 1 continue --for '(Pdb)'",
        "job send 1 'p count, len(values)' --for '(Pdb)'",
        # An older pdb starts the program again first.
        "job send 1 --key ctrl-d --for '(Pdb)' && job send 1 --key ctrl-d; job wait 1",
        "sed -i 's/ - 3//' mean.py && python3 mean.py",
    )
    assert "ZeroDivisionError" in crashed
    assert crashed.endswith("-> return sum(values) / count\n(Pdb) ")
    assert printed == "p count, len(values)\n(0, 3)\n(Pdb) "
    assert "[job 1 ended with exit code 0: python3 -m pdb mean.py]" in ended
    assert fixed == "4.0\n"


def test_a_model_starts_a_server_uses_it_and_stops_it(server, workspace):
    (workspace / "index.html").write_text("hello\n")
    (workspace / "dev.sh").write_text("sleep 0.1; python3 -m http.server 8123 --bind 127.0.0.1; echo never")
    _, ready, page, log, stopped = converse(
        server,
        workspace,
        "job start 'bash dev.sh'",
        "job wait 1 --for Serving",
        "curl -s 127.0.0.1:8123",
        "job output 1",
        "job kill 1; curl -s 127.0.0.1:8123",
    )
    assert (ready.startswith("Serving HTTP"), page, '"GET / HTTP/1.1" 200' in log) == (True, "hello\n", True)
    assert stopped == "[exit code 7]\n[job 1 was killed: bash dev.sh]"
