"""The oldest git that is supported, and the newest. `scripts/setup all` installs both."""

import os
from pathlib import Path

import pytest

from tests.support.git_commands import SAME, SETUP, STATE, draw, plainly
from tests.support.sandboxes import Box, on_host

pytestmark = [pytest.mark.anyio, pytest.mark.gits]
REFTABLE = "git init -qb main --ref-format=reftable; echo a >a; git add a; git commit -qm one"


@pytest.fixture
def use_git(monkeypatch):
    """Puts that git first on the PATH, and returns the folder to share."""

    def use(age):
        prefix = (Path(__file__).parents[3] / f".venv/git-{age}").resolve(strict=True)
        monkeypatch.setenv("PATH", f"{prefix}/bin:{os.environ['PATH']}")
        return [prefix]

    return use


@pytest.mark.parametrize("seed", [1, *(pytest.param(n, marks=pytest.mark.manual) for n in range(2, 12))])
@pytest.mark.parametrize(("age", "refs"), [("old", "files"), ("new", "files"), ("new", "reftable")])
async def test_random_commands_leave_what_they_would_outside(workspace, use_git, age, refs, seed):
    shared, steps = use_git(age), draw(seed, 30)
    start = f"export GIT_DEFAULT_REF_FORMAT={refs}\n{SAME}"
    # With reftable, the user's git logs one move for each call.
    state = STATE.replace("git reflog --all | sort;", "") if refs == "reftable" else STATE
    on_host(workspace, start + SETUP)
    statuses = [plainly(workspace, start + command)[0] for command, _ in steps]
    expected = plainly(workspace, state)
    on_host(workspace, f"find . -mindepth 1 -delete\n{start}{SETUP}")
    async with Box(workspace, read=shared) as box:
        for (command, by_user), wanted in zip(steps, statuses, strict=True):
            status, text = plainly(workspace, start + command) if by_user else await box.call(start + command)
            assert status == wanted, f"{command}: {text}"
    assert plainly(workspace, state)[1].splitlines() == expected[1].splitlines()


async def test_the_oldest_git_gets_the_users_settings_and_stages_no_mask(workspace, use_git):
    shared = use_git("old")
    on_host(
        workspace, "git init -q; echo A=1 | tee a .env; git add .; git commit -qm one; echo B=mine >>.env"
    )
    async with Box(workspace, read=shared) as box:
        await box.output("echo b >a; git commit -qam two")
    assert on_host(workspace, "git show HEAD:.env; git log -1 --format=%an") == "A=1\nTest User\n"


async def test_a_pick_under_way_crosses_in_a_linked_worktree_with_reftable(workspace, outside, use_git):
    shared = use_git("new")
    on_host(outside, f"{REFTABLE}; git worktree add -q {workspace}; echo main >a; git commit -qam main")
    async with Box(workspace, read=shared) as box:
        await box.failure("echo side >a; git commit -qam side; git cherry-pick main")
        on_host(workspace, "git add a; GIT_EDITOR=true git cherry-pick --continue")
        assert await box.output("git status -s; git log --format=%s") == "main\nside\none\n"


async def test_only_the_user_can_migrate_refs(workspace, use_git):
    shared = use_git("new")
    on_host(workspace, f"{REFTABLE}; git tag t")
    asked = "git rev-parse --show-ref-format; git tag"
    async with Box(workspace, read=shared) as box:
        await box.output("git refs migrate --ref-format=files")
        assert "which only the user can do" in box.incidents[0].notice
        assert on_host(workspace, asked) == await box.output(asked) == "reftable\nt\n"
        on_host(workspace, "git refs migrate --ref-format=files")
        assert await box.output(f"git tag u; {asked}") == on_host(workspace, asked) == "files\nt\nu\n"


async def test_the_users_defaults_for_a_new_repository_apply(workspace, home, use_git):
    shared = use_git("new")
    on_host(home, "git config -f .gitconfig init.defaultRefFormat reftable")
    async with Box(workspace, read=shared) as box:
        assert await box.output("git init -q; git rev-parse --show-ref-format") == "reftable\n"
        assert box.incidents == []
