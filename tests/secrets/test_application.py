"""Each tool has its own secrets."""

import pytest

from bashward import AsyncBashTool, BashTool, BashwardError, BashwardWarning, Config
from bashward.guards.secrets.tool_secrets import ToolSecrets

SETTINGS = Config(env={"secrets": ["CUSTOMER"]}, policy={"preset": "sandbox-only"})
CREDENTIAL = {"allow": ["example.com"], "credentials": [{"env": "TOKEN", "hosts": ["example.com"]}]}
SHOW = "echo $CUSTOMER; rev <<<$CUSTOMER"
ALICES = "[REDACTED:CUSTOMER]\necila-ot-sgnoleb\n"


def test_the_environment_is_read_once(workspace, monkeypatch):
    monkeypatch.setenv("CUSTOMER", "belongs-to-alice")
    alice = BashTool(workspace, config=SETTINGS)
    monkeypatch.setenv("CUSTOMER", "belongs-to-bobby")
    with alice:
        assert alice.execute({"restart": True, "command": SHOW}).output == ALICES
        assert alice.run_process(["printenv", "CUSTOMER"]).stdout == b"belongs-to-alice\n"
        with alice.fork() as fork:
            assert fork.execute({"restart": True, "command": SHOW}).output == ALICES


@pytest.mark.anyio
async def test_given_secrets_stand_in_place_of_the_environment(workspace, monkeypatch):
    monkeypatch.setenv("CUSTOMER", "belongs-to-the-host")
    async with AsyncBashTool(workspace, config=SETTINGS, secrets={"CUSTOMER": "belongs-to-alice"}) as alice:
        assert (await alice.run(SHOW)).output == ALICES
    with pytest.warns(BashwardWarning, match="CUSTOMER, which is not set"):
        nobody = AsyncBashTool(workspace, config=SETTINGS, secrets={})
    async with nobody:
        assert (await nobody.run("echo ${CUSTOMER-unset}")).output == "unset\n"


def test_a_credential_that_is_not_given_is_not_taken_from_the_environment(workspace, monkeypatch):
    monkeypatch.setenv("TOKEN", "belongs-to-the-host")
    with pytest.raises(BashwardError, match="TOKEN"):
        BashTool(workspace, config=Config(network=CREDENTIAL), secrets={})


def test_every_token_that_a_function_returns_is_masked():
    tokens = iter(["first-token", "second-token"])
    secrets = ToolSecrets(Config(network=CREDENTIAL), {"TOKEN": lambda: next(tokens)})
    text = " ".join(secrets.credentials["TOKEN"]() for _ in range(2))
    assert text == "first-token second-token"
    for redactor in (secrets.redactor, secrets.command_redactor):
        assert redactor.redact(text)[0] == "[REDACTED:TOKEN] [REDACTED:TOKEN]"


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        (["heliotrope"], "must map names to values"),
        ({"CUSTOMER": b"heliotrope"}, "must be a string, not bytes"),
        ({"CUSTOMER": "helio\0trope"}, "NUL"),
        ({"CUSTOMER": lambda: "heliotrope"}, "only a name in network.credentials"),
    ],
)
def test_bad_secrets_are_refused_without_being_shown(workspace, given, complaint):
    with pytest.raises(BashwardError, match=complaint) as raised:
        BashTool(workspace, config=SETTINGS, secrets=given)
    assert "helio" not in str(raised.value)
