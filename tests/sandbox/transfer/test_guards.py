"""What a copy may not read, and what it may not write."""

import os
import subprocess
from pathlib import Path

import pytest

from bashward.config import Config
from bashward.copies.download import download
from bashward.errors import SandboxError
from bashward.files.helper import Helper
from bashward.guards.copy_rules import GIT, HIDDEN, PRIVATE
from bashward.guards.upload import upload
from bashward.sandbox import SandboxSpec
from tests.support.transfer import fill, picture, started

pytestmark = pytest.mark.anyio

OUTSIDE = "it is a link that leads outside the target"


def git(folder, *arguments):
    identity = [
        "-c",
        "user.name=Test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "protocol.file.allow=always",
    ]
    return subprocess.run(
        ["git", *identity, *arguments], cwd=folder, check=True, capture_output=True, text=True
    ).stdout


async def test_hidden_and_private_files_are_not_uploaded_under_any_name(workspace, there):
    fill(
        workspace,
        {".env": Path("real"), "real": "secret", "a/b/k.pem": "key", "log": "log", ".env.example": "ok"},
    )
    fill(workspace, {"etc": Path("/etc")})
    os.link(workspace / "real", workspace / "twin")
    os.mkfifo(workspace / "pipe")
    async with started(workspace) as sandbox:
        config = Config(sandbox={"hide": [".env", "**/*.pem"]})
        sandbox.spec = SandboxSpec(config, workspace, (workspace / "log",), sandbox.spec.report)
        left_out = await upload(sandbox, workspace, str(there))
        with pytest.raises(SandboxError, match=r"hidden by sandbox\.hide"):
            await upload(sandbox, workspace / "twin", "copy")
    assert left_out == {
        **dict.fromkeys([".env", "real", "twin", "a/b/k.pem"], HIDDEN),
        "log": PRIVATE,
        "pipe": "it is a socket, a pipe or a device",
    }
    assert sorted(picture(there)) == [".env.example", "a", "a/b", "etc"]
    assert os.readlink(there / "etc") == "/etc"


async def test_a_virtual_environment_named_like_the_default_hidden_file_travels(sandbox, workspace, there):
    fill(workspace, {".env/bin/tool": "old"})
    assert await upload(sandbox, workspace, str(there)) == {}
    fill(there, {".env/bin/tool": "new"})
    assert await download(sandbox, str(there), workspace) == {}
    assert (workspace / ".env/bin/tool").read_text() == "new"


async def test_a_download_spares_hidden_and_private_files(workspace, there):
    fill(workspace, {".env": "secret", "audit.jsonl": "log"})
    fill(
        there,
        {".env": "x", ".ENV": "x", "audit.jsonl": "x", "state": Path("."), "peek": Path(".env"), "ok": "ok"},
    )
    private = (workspace / "audit.jsonl", workspace / "state/config.toml")
    async with started(workspace, private=private) as sandbox:
        left_out = await download(sandbox, str(there), workspace)
        with pytest.raises(SandboxError, match="hidden"):
            await download(sandbox, str(there / "ok"), workspace / ".env")
    assert left_out == {
        ".env": HIDDEN,
        ".ENV": HIDDEN,
        "audit.jsonl": PRIVATE,
        "state": PRIVATE,
        "peek": "it is a link to a hidden file",
    }
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        ".env": "secret",
        "audit.jsonl": "log",
        "ok": "ok",
    }


async def test_no_link_leads_outside_the_target(sandbox, workspace, there, tmp_path):
    fill(workspace, {"d/exit": tmp_path})
    links = {
        "root": "/etc",
        "up": "..",
        "a/up": "../..",
        "a/top": "..",
        "chain": "a/top/..",
        "later": "z/exit",
        "z": "d",
    }
    fill(there, {**{name: Path(text) for name, text in links.items()}, "a/whole": there / "a/f", "a/f": "f"})
    left_out = await download(sandbox, str(there), workspace)
    assert left_out == dict.fromkeys(["root", "up", "a/up", "chain", "later"], OUTSIDE)
    assert sorted(os.listdir(workspace)) == ["a", "d", "z"]
    assert os.readlink(workspace / "a/whole") == "f"


async def test_nothing_is_written_through_a_link_that_is_already_there(sandbox, workspace, there, tmp_path):
    outside = fill(tmp_path / "outside", {"file": "mine"})
    fill(workspace, {"folder": outside, "file": outside / "file"})
    fill(there, {"folder/file": "theirs", "file": "theirs"})
    with pytest.raises(SandboxError, match="cannot overwrite non-directory"):
        await upload(sandbox, there, ".")
    assert await download(sandbox, str(there), workspace) == {
        "folder": "a file or a link on the host has its name"
    }
    assert (workspace / "file").read_text() == "theirs"
    with pytest.raises(SandboxError, match="out of the workspace"):
        await download(sandbox, str(there), workspace / "folder")
    with pytest.raises(SandboxError, match="out of the workspace"):
        await upload(sandbox, workspace / "folder/file", "copy")
    assert {path.name: path.read_text() for path in outside.iterdir()} == {"file": "mine"}


@pytest.mark.parametrize("name", ["../escaped", "..", "/escaped", "a/../../b"])
async def test_a_listing_that_lies_is_refused(sandbox, workspace, there, monkeypatch, name):
    ask = Helper.ask

    async def lie(helper, verb, *arguments, **more):
        if verb == "survey":
            return b"1\nall\n-rw-r--r-- 0 1.0 1.0 1 1 0 0 ./%s\0" % os.fsencode(name)
        return await ask(helper, verb, *arguments, **more)

    monkeypatch.setattr(Helper, "ask", lie)
    with pytest.raises(SandboxError, match="malformed"):
        await download(sandbox, str(there), workspace / "target")
    assert picture(workspace) == {}


async def test_a_download_brings_no_special_file_or_dangerous_mode(sandbox, workspace, there):
    fill(there, {"tool": "x"})
    (there / "tool").chmod(0o6777)
    os.mkfifo(there / "pipe")
    assert await download(sandbox, str(there), workspace) == {"pipe": "it is a socket, a pipe or a device"}
    assert picture(workspace) == {"tool": (0o775, b"x")}


async def test_commits_come_back_but_nothing_that_git_would_run(sandbox, workspace, there, tmp_path):
    library = fill(tmp_path / "library", {"f": "1"})
    for command in ("init", "add .", "commit -m library"):
        git(library, *command.split())
    fill(workspace, {"tools/hooks/pre-commit": "mine", "team.gitconfig": ""})
    for command in ("init", f"submodule add {library} libs/one", "add .", "commit -m first"):
        git(workspace, *command.split())
    git(workspace, "config", "core.hooksPath", "tools/hooks")
    git(workspace, "config", "include.path", "../team.gitconfig")
    await upload(sandbox, workspace, str(there))
    git(there / "libs/one", "commit", "--allow-empty", "-m", "inner")
    git(there, "commit", "-am", "second", "--no-verify")
    planted = [
        ".git/hooks/post-checkout",
        ".git/config",
        ".git/commondir",
        ".git/objects/info/alternates",
        ".git/rebase-merge/git-rebase-todo",
        ".git/modules/libs/one/config",
        ".git/modules/libs/one/hooks/post-checkout",
        ".git/modules/new/config",
        "libs/one/.git",
        "tools/hooks/pre-commit",
        "team.gitconfig",
        "nested/.git/config",
        "cased/.GIT/Hooks/pre-commit",
        "spaced/.g\u200cit/config",
        "pointer/.git",
        *(f"bare/{name}" for name in ("HEAD", "config", "objects/x", "refs/x")),
    ]
    fill(there, {**dict.fromkeys(planted, "planted"), ".git/logs/out": Path("../config")})
    left_out = await download(sandbox, str(there), workspace)
    assert set(left_out.values()) == {GIT}
    assert [
        name
        for name in planted
        if (workspace / name).exists() and (workspace / name).read_text() == "planted"
    ] == []
    assert not (workspace / ".git/logs/out").is_symlink()
    assert git(workspace, "log", "--format=%s") == "second\nfirst\n"
    assert git(workspace / "libs/one", "log", "--format=%s") == "inner\nlibrary\n"


async def test_hooks_come_back_when_git_is_not_protected(workspace, there):
    fill(there, {".git/hooks/pre-commit": "wanted"})
    async with started(workspace, protect_git=False) as sandbox:
        assert await download(sandbox, str(there), workspace) == {}
    assert (workspace / ".git/hooks/pre-commit").read_text() == "wanted"
