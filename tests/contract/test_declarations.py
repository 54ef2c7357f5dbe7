"""Each guard that a user sets either holds, or is refused by name before anything starts."""

import socket

import pytest

from bashward import BashTool, Config
from bashward.errors import ConfigError
from tests.support.container import merged
from tests.support.sandboxes import on_host

OPEN = {"policy": {"preset": "sandbox-only"}}


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("sandbox.read", ["/usr/share"]),
        ("sandbox.hide", ["key"]),
        ("network.allow", ["example.com"]),
        ("limits.memory", "1G"),
        ("limits.cpus", 1),
        ("limits.processes", 100),
        ("limits.disk", "1G"),
    ],
)
def test_a_setting_is_taken_only_if_it_is_declared(backend, declared, workspace, key, value):
    section, name = key.split(".")
    try:
        BashTool(workspace, config=Config(**merged(backend, {section: {name: value}}))).close()
        refusal = None
    except ConfigError as error:
        refusal = str(error)
    assert refusal is None if key in declared.enforces else f"cannot honour {key}" in refusal


def test_the_declared_guards_hold_and_no_others(backend, declared, workspace):
    (workspace / ".env").write_text("heliotrope\n")
    on_host(workspace, "git init -q .")
    disk = {"limits": {"disk": "100M"}} if "limits.disk" in declared.enforces else {}
    config = Config(**merged(backend, OPEN | disk))
    with socket.create_server(("127.0.0.1", 0)) as server, BashTool(workspace, config=config) as bash:
        held = {
            "sandbox.hide": "heliotrope" not in bash.run("cat .env").content,
            "network": "reached"
            not in bash.run(f": </dev/tcp/127.0.0.1/{server.getsockname()[1]} && echo reached").output,
            "limits.disk": bash.run("truncate -s 200M big").exit_code != 0,
        }
        assert bash.run("echo evil >.git/hooks/pre-commit; echo ran").output.endswith("ran\n")
        held["sandbox.protect_git"] = not (workspace / ".git/hooks/pre-commit").exists()
    assert held == {key: key in declared.enforces for key in held}
