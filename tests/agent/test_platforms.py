import socket
import sys

import pytest

from bashward import BashTool, BashwardError
from bashward.agent import Agent, ModelError, models
from bashward.agent.events import Notice, Outcome
from bashward.agent.platforms import PLATFORMS, connect
from tests.support.model_server import DUMMY_KEY, Failure, bash, reply, thinking

sync_only = pytest.mark.parametrize("rig", ["sync"], indirect=True)
WIRE = {
    "anthropic": ("claude-opus-5-6", "/v1/messages"),
    "aws": ("claude-opus-5-6", "/v1/messages"),
    "bedrock": ("global.anthropic.claude-opus-5-6", "/invoke-with-response-stream"),
    "bedrock-mantle": ("anthropic.claude-opus-4-8", "/v1/messages"),
    "vertex": ("claude-opus-5-6", ":streamRawPredict"),
    "google-cloud": ("claude-opus-5-6", "/v1/messages"),
    "foundry": ("claude-opus-5-6", "/v1/messages"),
}


def point_at(server, monkeypatch):
    """Everything that a user would set, but the credentials."""
    for name in ("", "AWS_", "BEDROCK_", "BEDROCK_MANTLE_", "VERTEX_", "FOUNDRY_"):
        monkeypatch.setenv(f"ANTHROPIC_{name}BASE_URL", server.url)
    for name in ("GCE_METADATA_HOST", "GCE_METADATA_IP"):
        monkeypatch.setenv(name, server.url.removeprefix("http://"))
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("ANTHROPIC_AWS_WORKSPACE_ID", "wrkspc_1")
    monkeypatch.setenv("CLOUD_ML_REGION", "global")
    monkeypatch.setenv("ANTHROPIC_VERTEX_PROJECT_ID", "p")


@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_task_runs_on_each_platform_in_its_own_wire_format(rig, server, platform):
    server.add(reply(thinking(), bash("echo é")), reply("Done."))
    assert rig.run(rig.agent(platform))[-1].text == "Done."
    request, (model, path) = server.requests[1], WIRE[platform]
    assert request.body["model"] == model
    assert request.path.endswith(path)
    assert request.betas == ["compact-2026-01-12"]
    assert request.results[0]["content"].strip() == "é"


@sync_only
@pytest.mark.parametrize(
    ("platform", "variable"),
    [
        ("anthropic", "ANTHROPIC_API_KEY"),
        ("aws", "ANTHROPIC_AWS_API_KEY"),
        ("bedrock", "AWS_BEARER_TOKEN_BEDROCK"),
        ("bedrock-mantle", "AWS_BEARER_TOKEN_BEDROCK"),
        ("vertex", "GOOGLE_APPLICATION_CREDENTIALS"),
        ("foundry", "ANTHROPIC_FOUNDRY_API_KEY"),
    ],
)
def test_missing_credentials_name_the_variable_that_mends_it(rig, server, monkeypatch, platform, variable):
    point_at(server, monkeypatch)
    with pytest.raises(BashwardError, match=variable):
        rig.run(Agent(connect(PLATFORMS[platform]), rig.bash))
    assert not server.requests

    monkeypatch.setenv(variable, DUMMY_KEY)
    # Google's variable names a file of keys for its token service, which is not to be had on loopback.
    client = connect(PLATFORMS[platform], **({"access_token": DUMMY_KEY} if platform == "vertex" else {}))
    server.add(reply("Done."))
    assert rig.run(Agent(client, rig.bash))[-1].text == "Done."


@sync_only
def test_google_cloud_without_credentials_says_how_to_get_them(rig, server, monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_GOOGLE_CLOUD_BASE_URL", server.url)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "absent"))
    with pytest.raises(ModelError, match="Google Cloud: set ANTHROPIC_GOOGLE_CLOUD_PROJECT"):
        rig.run(Agent(connect(PLATFORMS["google-cloud"]), rig.bash))


@sync_only
@pytest.mark.parametrize(
    ("typo", "words", "requests"),
    [
        ("files-apo", "Unexpected value(s) `files-apo` for the `anthropic-beta` header", 1),
        ("compact-2026-01-1", "Unexpected value(s) `compact-2026-01-1` for the `anthropic-beta` header", 1),
        ("files-apo", "invalid beta flag", 3),
    ],
)
def test_a_typo_in_the_users_betas_is_not_blamed_on_compaction(rig, server, typo, words, requests):
    server.otherwise = Failure(400, words)
    agent, seen = rig.agent(request_options={"betas": [typo]}), []
    with pytest.raises(ModelError, match="check the spelling of the betas"):
        rig.run(agent, until=seen.append)
    assert ([event for event in seen if isinstance(event, Notice)], len(server.requests)) == ([], requests)
    server.add(reply("Done."))
    rig.run(agent)
    assert server.requests[-1].betas == [typo, "compact-2026-01-12"]


@sync_only
def test_a_beta_of_ours_that_was_at_fault_is_still_named_beside_the_users(rig, server):
    server.add(Failure(400, "invalid beta flag"), reply("Done."))
    seen = rig.run(rig.agent(request_options={"betas": ["sound"]}))
    assert Notice("server-side compaction is not available here") in seen
    assert server.requests[-1].betas == ["sound", "context-management-2025-06-27"]


@sync_only
def test_a_key_that_cannot_be_sent_is_not_quoted(rig, server):
    client = server.client(api_key="dummy-one\ndummy-two", max_retries=0)
    with pytest.raises(ModelError, match=r"no valid credentials.*control character") as caught:
        rig.run(Agent(client, rig.bash))
    assert "dummy" not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore", None)
    with pytest.raises(BashwardError, match=r'pip install "\.\[bedrock\]"'):
        connect(PLATFORMS["bedrock-mantle"])


@sync_only
@pytest.mark.parametrize(
    ("platform", "failure", "advice"),
    [
        ("anthropic", Failure(401, "invalid key"), "no valid credentials.*ANTHROPIC_API_KEY"),
        ("anthropic", Failure(404, "model: m"), "does not know the model 'm'.*claude-opus-5-6"),
        ("anthropic", Failure(529, "Overloaded"), "is overloaded"),
        ("anthropic", Failure(429, "slow down"), "rate or spending limit"),
        ("anthropic", Failure(400, "Your credit balance is too low"), "refused the request"),
        ("anthropic", Failure(400, "tools.0: unknown type bash_20250124"), "explicit-schema"),
        (
            "bedrock",
            Failure(400, "The provided model identifier is invalid."),
            "does not know.*global.anthropic",
        ),
        ("anthropic", Failure(400, "enable data retention"), "30-day.*such as claude-opus-5-5"),
        ("bedrock", Failure(400, "wrong data retention mode"), "such as global.anthropic.claude-opus-5-5"),
        ("bedrock", Failure(503, "Try later"), "Bedrock is overloaded"),
        ("vertex", Failure(403, "denied"), "Vertex AI denied access"),
        ("google-cloud", Failure(401, "expired"), "Google Cloud: (?!.*API_KEY).*gcloud auth"),
        ("foundry", Failure(404, "no deployment"), "name of your deployment"),
    ],
)
def test_a_failure_says_what_to_do_and_quotes_the_server(rig, server, platform, failure, advice):
    server.otherwise = failure
    with pytest.raises(ModelError, match=advice) as caught:
        rig.run(rig.agent(platform, model="m"))
    assert f"HTTP {failure.status}: {failure.message}" in str(caught.value)
    assert len(server.requests) <= 3


@sync_only
@pytest.mark.parametrize("platform", PLATFORMS)
def test_a_short_overload_passes_and_a_request_too_large_ends_the_run(rig, server, platform):
    server.add(Failure(529), reply(bash("true")), Failure(413))
    last = rig.run(rig.agent(platform))[-1]
    assert last.outcome is Outcome.CONTEXT_FULL
    assert f"too large for {PLATFORMS[platform].title}" in last.message


@sync_only
def test_a_bare_denial_of_the_default_model_names_retention_too(rig, server):
    server.otherwise = Failure(403, "denied")
    with pytest.raises(ModelError, match=r"credentials.*30-day data retention.*claude-opus-5-5"):
        rig.run(rig.agent("vertex"))


@pytest.mark.parametrize(
    ("model", "compacts", "images", "retention"),
    [
        ("global.anthropic.claude-opus-5-6", True, 600, True),
        ("claude-opus-5", True, 600, False),
        ("claude-opus-4-5@20251101", True, 100, False),
        ("claude-sonnet-4-20250514", True, 100, False),
        ("claude-haiku-5-5", True, 100, False),
        ("claude-haiku-4-5", False, 100, False),
        ("claude-3-5-haiku-latest", False, 100, False),
        ("my-deployment", True, 100, False),
    ],
)
def test_what_a_models_name_tells(model, compacts, images, retention):
    told = models.may_compact(model), models.most_images(model), models.needs_retention(model)
    assert told == (compacts, images, retention)


@sync_only
def test_a_server_that_is_not_there_is_named(rig, server):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        client = server.client().with_options(
            base_url=f"http://127.0.0.1:{deaf.getsockname()[1]}", max_retries=0
        )
        with pytest.raises(ModelError, match=r"cannot reach 127\.0\.0\.1 .*refused"):
            rig.run(Agent(client, rig.bash))


def test_a_base_url_with_a_stray_carriage_return_is_not_blamed_on_the_key(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", f"{server.url}\r")
    with pytest.raises(BashwardError, match=r"address of the Claude API is not valid.*base URL"):
        connect(PLATFORMS["anthropic"], api_key=DUMMY_KEY)


@sync_only
def test_a_base_url_that_ends_in_v1_is_not_blamed_on_the_model(rig, server):
    server.add(Failure(404, "File Not Found"))
    with pytest.raises(ModelError, match="base URL ends in /v1"):
        rig.run(Agent(server.client().with_options(base_url=f"{server.url}/v1"), rig.bash))


def test_a_workspace_whose_name_is_not_utf8_does_not_stop_the_request(server, tmp_path):
    (folder := tmp_path / "caf\udce9").mkdir()
    server.add(reply(bash("echo hi")), reply("Done."))
    with server.client() as client, BashTool(folder) as shell:
        assert list(Agent(client, shell).run("go"))[-1].text == "Done."
    assert server.requests[1].results[0]["content"] == "hi\n"
