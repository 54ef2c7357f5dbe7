import random
import string
import subprocess

import pytest

from tests.support.model_server import ModelServer

SECRET = "only-in-dotenv"
TOKEN = "ghp_" + "".join(random.Random(0).choices(string.ascii_letters + string.digits, k=36))


@pytest.fixture(autouse=True)
def private_directories(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))


@pytest.fixture
def project(tmp_path):
    """Its check fails."""
    (folder := tmp_path / "project").mkdir()
    make = f"""
        git init -q; mkdir build .venv; printf '.venv\\n' >.gitignore; echo PRIVATE={SECRET} >.env
        echo 'add() {{ echo $(($1 - $2)); }}' | tee calc.sh >.venv/calc.sh
        echo '. ./calc.sh; [ "$(add 2 2)" = 4 ]' >check.sh; touch junk build/junk; echo 'token {TOKEN}' >notes
    """
    subprocess.run(["bash", "-ec", make], cwd=folder, check=True)
    return folder


@pytest.fixture
def server(monkeypatch):
    with ModelServer() as server:
        for name, value in server.environment().items():
            monkeypatch.setenv(name, value)
        yield server
