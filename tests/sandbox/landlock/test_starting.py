"""What `doctor` says of each kernel, and the first error where bubblewrap cannot start."""

import asyncio
import os
import socket
import struct

import pytest

from bashward import BashTool, Config
from bashward.backends.landlock import backend, ruleset
from bashward.backends.landlock.supervisor.sockets import _loopback
from bashward.cli.options import load_config
from bashward.config.layers import usual_config_file, workspace_config_file
from bashward.errors import SandboxError


@pytest.fixture
def no_namespaces(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/bwrap").write_text(
        "#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\n"
    )
    (tmp_path / "bin/bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")


def first_error(workspace, config):
    with pytest.raises(SandboxError) as raised:
        BashTool(workspace, config=config).__enter__()
    return str(raised.value)


def test_doctor_lists_what_this_version_enforces(version):
    found = asyncio.run(backend.diagnose(Config()))
    strengths = {guard.name: guard.strength for guard in found.guards}
    assert f"version {version} " in found.detail
    assert {strengths[name] for name in ("files", "privileges", "host process", "network")} == {"hard"}
    assert {strengths[name] for name in ("hidden files", "git", "/tmp", "loopback", "metadata")} == {"none"}
    assert (strengths["signals"] == "hard") == (version >= 6 or os.geteuid() == 0)


def test_the_first_error_offers_landlock_with_all_that_must_change(no_namespaces, workspace, tmp_path):
    (tmp_path / "mine.toml").write_text("[sandbox]\nhide = ['key']\n")
    message = first_error(workspace, Config.load(tmp_path / "mine.toml"))
    for part in ("uid map", "just tried", "`--backend landlock`", f"in {tmp_path}/mine.toml", "sandbox.hide"):
        assert part in message
    assert "none" not in message


def test_the_remedy_names_the_file_that_init_saved_since_that_has_the_last_word(no_namespaces, workspace):
    (saved := workspace_config_file(workspace)).parent.mkdir(parents=True)
    saved.write_text("sandbox.backend = 'bubblewrap'")
    usual_config_file().write_text("limits.timeout = 30")
    assert f"[sandbox] in {saved}" in first_error(workspace, load_config(None, workspace))


@pytest.mark.parametrize(("number", "words"), [(0, "turned off"), (3, "version 3 of Landlock")])
def test_without_a_usable_landlock_none_is_offered_with_its_price(
    no_namespaces, workspace, monkeypatch, number, words
):
    monkeypatch.setattr(ruleset, "kernel_version", lambda: number)
    assert words in first_error(workspace, Config(sandbox={"backend": "landlock"}))
    message = first_error(workspace, Config())
    for part in (words, "`--backend none`", "bashward/config.toml", "API key", "the whole network"):
        assert part in message


@pytest.mark.parametrize(
    ("host", "is_local"),
    [
        *((host, True) for host in ("127.0.0.1", "127.9.9.9", "0.0.0.0", "::", "::1", "::ffff:127.0.0.1")),
        *(
            (host, False)
            for host in ("192.0.2.1", "2001:db8::1", "::ffff:192.0.2.1", "::127.0.0.1", "7f00::")
        ),
    ],
)
def test_only_loopback_counts_as_local(host, is_local):
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    raw = struct.pack("=H", family) + b"\0P" + bytes(4 * (":" in host)) + socket.inet_pton(family, host)
    assert _loopback(family, raw) == ((host, 80) if is_local else None)
