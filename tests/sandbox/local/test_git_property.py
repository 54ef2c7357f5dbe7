"""Random everyday git commands leave the same repository whether or not they run in a sandbox."""

import pytest

from bashward.backends.container import files
from tests.support.git_commands import SAME, SETUP, STATE, draw, plainly
from tests.support.sandboxes import on_host

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.manual) for n in range(1, 40))])
async def test_the_two_repositories_end_up_the_same(workspace, home, either_box, seed, monkeypatch):
    # Or, on a slow machine, a file that root adds without git would be lent only after a call failed on it.
    monkeypatch.setattr(files, "_QUICK_CHOWN_SECONDS", 60)
    # While root lends its files to a container, they seem to be another user's.
    (home / ".gitconfig").write_text("[safe]\ndirectory = *\n")
    steps = draw(seed, 60)
    # In the same place one after the other, since git records paths.
    on_host(workspace, SAME + SETUP)
    statuses = [plainly(workspace, command)[0] for command, _ in steps]
    expected = plainly(workspace, STATE)
    on_host(workspace, "find . -mindepth 1 -delete")
    on_host(workspace, SAME + SETUP)
    async with either_box(workspace) as box:
        for (command, by_user), wanted in zip(steps, statuses, strict=True):
            status, text = plainly(workspace, command) if by_user else await box.call(SAME + command)
            assert (status, box.sandbox.alive) == (wanted, True), f"{command}: {text}"
    assert plainly(workspace, STATE)[1].splitlines() == expected[1].splitlines()
    assert statuses.count(0) > len(steps) / 3
