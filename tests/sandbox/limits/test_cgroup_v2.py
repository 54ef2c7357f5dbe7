"""cgroup v2, in a guest with Debian's kernel and systemd. See guest.sh for what it needs."""

import importlib.util
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = [pytest.mark.manual, pytest.mark.timeout(1200)]

HERE = Path(__file__).parent
PACKAGES = """bashward pydantic pydantic_core annotated_types typing_extensions typing_inspection
    platformdirs pyseccomp h11"""
WAYS = {
    "user": ("--uid=tester", "/user@1000.service/"),
    "root": ("", "/system.slice/bashward-"),
    "delegated": ("--uid=tester --property=Delegate=yes", "/system.slice/delegated.service/bashward-"),
    "unmarked": ("--uid=tester --property=Delegate=yes", "/system.slice/unmarked.service/bashward-"),
}


@pytest.fixture(scope="module")
def console(tmp_path_factory):
    assert sys.version_info[:2] == (3, 11), "the guest's Python 3.11 uses this one's packages"
    payload = tmp_path_factory.mktemp("payload")
    payload.chmod(0o755)
    for name in PACKAGES.split():
        source = Path(importlib.util.find_spec(name).origin)
        if source.name == "__init__.py":
            shutil.copytree(source.parent, payload / name)
        else:
            shutil.copy(source, payload)
    shutil.copy(HERE / "in_guest.py", payload)
    start = "systemd-run --quiet --pipe --wait --unit={0} {1} python3 /payload/in_guest.py {0} 2>&1 | cat"
    lines = [start.format(way, options) for way, (options, _) in WAYS.items()]
    (payload / "run").write_text("\n".join(["#!/bin/sh", *lines, "sleep 1"]))
    (payload / "run").chmod(0o755)
    return subprocess.check_output([HERE / "guest.sh", payload], text=True, errors="replace")


@pytest.mark.parametrize("way", WAYS)
def test_each_limit_is_hard_and_nothing_is_left(console, way):
    found = re.search(f'RESULT ({{"way": "{way}".*)', console)
    assert found, console
    seen = json.loads(found[1])
    [group] = seen["groups"]
    assert WAYS[way][1] in group
    assert all(strength == "hard" and "cgroup v2" in how for strength, how in seen["guards"])
    assert seen["memory"] == "status 137"
    assert 17 <= int(seen["processes"]) < 20
    assert float(seen["cpu"]) > 1.8
    assert seen["limits met"] == ["memory", "processes"]
    assert seen["state"] == ["kept", "timed_out", "kept"]
    assert seen["left"] == []
