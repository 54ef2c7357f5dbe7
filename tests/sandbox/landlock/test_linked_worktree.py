"""The main repository of a linked worktree lies outside every checkpoint, and commands can write it."""

import os
import subprocess
import sys

import pytest

from bashward import BashTool
from bashward.guards.git.storage import recover
from tests.support.backends import open_config
from tests.support.sandboxes import on_host
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("system_toolchains")
LANDLOCK = {"backend": "landlock"}
SETUP = """git init -qb main main; cd main; git config user.name t; git config user.email t@example.com
echo 1 >f; git add f; git commit -qm one; git gc -q
git checkout -qb side; echo 2 >f; git commit -qam two; git checkout -q main
echo 3 >f; git stash -q; git worktree add -q ../linked"""
STATE = "git fsck --no-dangling 2>&1; git show-ref --heads; git stash list; git status -s; git worktree list"
COMMON = "cd $(git rev-parse --git-common-dir)"


@pytest.fixture
def linked(workspace):
    on_host(workspace, SETUP)
    return workspace / "linked"


@pytest.mark.parametrize(
    "wreck",
    ["rm -rf ./*", "rm -rf objects/*", "rm -rf refs", "find . -type f -exec sed -i 's/[0-9]/x/' {} +"],
)
def test_a_wrecked_main_repository_is_put_back(linked, wreck):
    with BashTool(linked, config=open_config(sandbox=LANDLOCK)) as bash:
        assert bash.run("git commit -q --allow-empty -m earlier; git gc -q").exit_code == 0
        on_host(linked, "cd ../main; git commit -q --allow-empty -m users")
        before = on_host(linked, STATE)
        assert "ran" in bash.run(f"({COMMON}; {wreck}); echo ran").output
        assert on_host(linked, STATE) == before
        assert bash.run("git log -1 --format=%s").content == "earlier\n"


def test_commits_that_a_command_drops_and_prunes_come_back(linked):
    before = on_host(linked, STATE)
    prune = "git reflog expire --expire=now --all; git gc -q --prune=now"
    with BashTool(linked, config=open_config(sandbox=LANDLOCK)) as bash:
        assert bash.run(f"git branch -qD side; {prune}").content == "[no output]"
        assert bash.run("git stash clear").content == bash.run(prune).content == "[no output]"
        assert (bash.undo().notes, bash.undo().notes) == ((), ())
    assert on_host(linked, STATE) == before


def test_the_next_start_mends_what_a_killed_host_left(linked):
    before = on_host(linked, STATE)
    host = f"""from bashward import *
config = Config(sandbox={LANDLOCK}, policy={{"preset": "sandbox-only"}})
BashTool(config=config).run("({COMMON}; rm -rf ./*); touch wrecked; sleep 60")"""
    with subprocess.Popen([sys.executable, "-c", host], cwd=linked) as process:
        eventually((linked / "wrecked").exists)
        process.kill()
    os.unlink(linked / "wrecked")
    assert "was damaged" in recover()[linked.parent / "main/.git"]
    assert on_host(linked, STATE) == before
