"""`env.home_files`, on every back end."""

import pytest

from bashward import BashTool, Config
from bashward.errors import ConfigError
from tests.support.backends import open_config
from tests.support.container import merged


def test_a_private_home_gets_the_files_and_the_users_own_does_not(backend, workspace):
    files = {"env": {"home_files": {".example tool/$settings": "a\n'b'\n"}}}
    config = Config(**merged(backend, files))
    with BashTool(workspace, config=config) as bash:
        result = bash.run("cat ~/'.example tool/$settings' 2>/dev/null")
    assert result.output == ("" if config.sandbox.backend == "none" else "a\n'b'\n")


def test_a_file_that_is_there_stays(workspace):
    for text in ("first\n", "second\n"):
        config = open_config(sandbox={"persist_home": True}, env={"home_files": {"note": text}})
        with BashTool(workspace, config=config) as bash:
            assert bash.run("cat ~/note").output == "first\n"


@pytest.mark.parametrize("path", ["/etc/x", "a/../../x", "~/x", "", "a/"])
def test_a_path_that_is_not_beneath_the_home_is_refused(path):
    with pytest.raises(ConfigError, match="beneath the home"):
        Config(env={"home_files": {path: ""}})
