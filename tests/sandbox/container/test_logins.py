"""Which of the user's logins goes with which image."""

import asyncio
import base64
import json

import pytest

from bashward.backends.container.logins import registry_auth
from bashward.errors import SandboxError

SCOPES = ["https://index.docker.io/v1/", "example.com", "example.com/team", "example.com:5000"]


def login_for(image, home):
    header = asyncio.run(registry_auth(image, {}, home)).get("X-Registry-Auth")
    return header and json.loads(base64.urlsafe_b64decode(header))


@pytest.mark.parametrize("file", [".docker/config.json", ".config/containers/auth.json"])
def test_a_login_goes_only_to_its_own_registry(tmp_path, file):
    auths = {scope: {"auth": base64.b64encode(f"me:{scope}".encode()).decode()} for scope in SCOPES}
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(json.dumps({"auths": auths}), "utf-8-sig")
    for image, scope in {
        "debian:12": SCOPES[0],
        "docker.io/me/app@sha256:00": SCOPES[0],
        "example.com/teammate/app:1": "example.com",
        "example.com/team/app": "example.com/team",
        "example.com:5000/app:1": "example.com:5000",
        "example.com.evil.test/app": None,
        "localhost/app": None,
    }.items():
        assert (login_for(image, tmp_path) or {}).get("password") == scope, image


def test_a_malformed_file_is_named_but_not_quoted(tmp_path):
    (tmp_path / ".docker").mkdir()
    (tmp_path / ".docker/config.json").write_text('{"auths": ["hunter2"]}')
    with pytest.raises(SandboxError, match=r"config\.json: it is malformed") as raised:
        login_for("debian", tmp_path)
    assert "hunter2" not in str(raised.value)
