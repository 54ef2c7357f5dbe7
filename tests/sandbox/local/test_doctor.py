"""When bubblewrap cannot start, nothing runs, and the user is told why and what to do."""

import json
import os
import shutil
import sys

import pytest
import typer
from typer.testing import CliRunner

from bashward.backends.bubblewrap.trouble import explain
from bashward.cli import doctor
from bashward.errors import SandboxError
from bashward.sandbox import BACKENDS
from tests.support.sandboxes import Box


def run_doctor(*arguments):
    app = typer.Typer()
    app.command()(doctor.command)
    result = CliRunner().invoke(app, list(arguments), catch_exceptions=False)
    return result.exit_code, result.stdout


def diagnosis(backend):
    status, text = run_doctor("--json", "--backend", backend)
    [found] = json.loads(text)["backends"]
    assert status == (0 if found["starts"] else 1)
    return found


@pytest.fixture
def stand_in(outside, monkeypatch):
    def install(script):
        (outside / "bwrap").write_text(f"#!/bin/bash\n{script}\n")
        (outside / "bwrap").chmod(0o755)
        monkeypatch.setenv("PATH", f"{outside}:{os.environ['PATH']}")

    return install


def test_it_reports_what_a_real_sandbox_enforces():
    guards = {guard["name"]: guard["strength"] for guard in diagnosis("bubblewrap")["guards"]}
    assert guards.keys() == {"files", "privileges", "git", "memory", "cpu", "processes", "disk", "network"}
    assert [guards[name] for name in ("files", "privileges", "network")] == ["hard"] * 3
    status, text = run_doctor("--backend", "none")
    assert (status, text.splitlines()[0]) == (0, "none: starts")


def test_a_wall_that_is_missing_is_not_claimed(stand_in):
    stand_in(f'exec {shutil.which("bwrap")} "${{@/#--seccomp/--sync-fd}}"')
    [guard] = [guard for guard in diagnosis("bubblewrap")["guards"] if guard["name"] == "privileges"]
    assert (guard["strength"], "setuid" in guard["how"]) == ("none", True)


@pytest.mark.anyio
async def test_without_bubblewrap_nothing_starts(workspace, outside, temporary, monkeypatch):
    monkeypatch.setenv("PATH", str(outside))
    with pytest.raises(SandboxError, match=r"not installed.*apt-get install bubblewrap"):
        await Box(workspace).__aenter__()
    assert list(temporary.iterdir()) == []


def test_bubblewraps_own_complaint_is_shown(stand_in):
    stand_in("echo 'bwrap: Unknown option --as-pid-1' >&2; exit 1")
    found = diagnosis("bubblewrap")
    assert (found["starts"], found["remedy"]) == (False, "install bubblewrap 0.6 or newer")
    assert "--as-pid-1" in found["detail"]


@pytest.mark.parametrize(
    "complaint", ["Unknown option --size", "The --size option is not permitted in setuid mode"]
)
def test_a_bubblewrap_without_sized_tmpfs_starts_and_the_gap_is_shown(stand_in, complaint):
    stand_in(
        "[[ $1 == --version ]] && exec echo bubblewrap 0.6.1\n"
        f'[[ " $* " == *" --size "* ]] && echo "bwrap: {complaint}" >&2 && exit 1\n'
        f'exec {shutil.which("bwrap")} "$@"'
    )
    assert "install bubblewrap 0.7 or newer, without the setuid bit" in [
        guard["remedy"] for guard in diagnosis("bubblewrap")["guards"]
    ]


@pytest.mark.parametrize(
    ("file", "content", "remedy"),
    [
        ("proc/sys/kernel/apparmor_restrict_unprivileged_userns", "1\n", "apparmor_parser"),
        ("proc/sys/kernel/unprivileged_userns_clone", "0\n", "sysctl kernel.unprivileged_userns_clone=1"),
        ("proc/sys/user/max_user_namespaces", "0\n", "sysctl user.max_user_namespaces"),
        (".dockerenv", "", "seccomp=unconfined"),
    ],
)
def test_a_refusal_is_traced_to_its_cause(outside, file, content, remedy):
    (outside / file).parent.mkdir(parents=True, exist_ok=True)
    (outside / file).write_text(content)
    for complaint in (
        "setting up uid map: Permission denied",
        "loopback: Failed RTM_NEWADDR: Operation not permitted",
    ):
        assert remedy in explain(f"bwrap: {complaint}", "/usr/bin/bwrap", outside).remedy


def test_a_command_in_a_remedy_is_not_split_across_lines(monkeypatch, outside):
    monkeypatch.setenv("PATH", str(outside))
    monkeypatch.setenv("COLUMNS", "60")
    _, text = run_doctor("--backend", "bubblewrap")
    assert "`sudo apt-get install bubblewrap`" in text
    assert all(len(line) <= 60 or "`" in line or "/" in line for line in text.splitlines())


def test_on_macos_it_points_to_the_container_back_end(monkeypatch):
    diagnosis("none")  # everything is imported for the real platform
    monkeypatch.setattr(sys, "platform", "darwin")
    for backend in ("bubblewrap", "none"):
        found = diagnosis(backend)
        assert (found["starts"], '"container"' in found["detail"] + found["remedy"]) == (False, True)


def test_one_broken_back_end_does_not_hide_the_others(monkeypatch):
    monkeypatch.setitem(BACKENDS, "container", "json")
    monkeypatch.setitem(BACKENDS, "kubernetes", "no_such_module")
    status, text = run_doctor()
    assert status == 0
    for part in (
        "bubblewrap (in use): starts",
        "container: does not start",
        ".[kubernetes]",
        "none: starts",
    ):
        assert part in text
