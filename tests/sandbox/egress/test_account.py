"""ssh, and Maven's cache, need a line of /etc/passwd for the commands' id."""

import pytest

from bashward import BashTool, Config
from tests.support.container import merged


@pytest.mark.parametrize(
    "engine",
    [
        pytest.param("docker", marks=pytest.mark.container),
        pytest.param("kubernetes", marks=pytest.mark.kubernetes),
    ],
)
def test_commands_with_a_network_have_a_name_and_the_images_accounts_stay(engine, request, workspace):
    settings = merged(request.getfixturevalue(f"{engine}_settings"), {"network": {"allow": ["a.test:22"]}})
    ask = """perl -e 'print join " ", (getpwuid $<)[0, 7], scalar getpwuid 0'"""
    with BashTool(workspace, config=Config(**settings)) as bash:
        assert bash.run(ask).content == bash.run('printf %s "bashward $HOME root"').content
        assert bash.run("echo >>/etc/passwd").exit_code == 1
