"""The user and three tools work on one repository at once, while scripts wreck it and hosts are killed.

`-m manual` runs 200 seeds.
"""

import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from bashward.guards.git.storage import recover
from tests.support.git_hosts import Host
from tests.support.sandboxes import on_host

STEPS = 7
SETUP = """git init -qb main lib; git -C lib commit -q --allow-empty -m lib
git init -qb main main; cd main; echo '*.made' >.git/info/exclude; touch notes; git add notes
git -c protocol.file.allow=always submodule -q add ../lib sub; git commit -qm first
git worktree add -q ../one; git worktree add -q ../two"""
# Each commit and stash that git has made is written down at once, since the host may not outlive the call.
HELPERS = (
    "commit() { touch $1 && git add $1 && git commit -qm $1 && git log -1 --format=%H --grep=^$1$ >>$made; };"
    "stash() { echo $1 >notes && git stash push -qm $1 && git log -g --format=%H --grep=$1$ stash >>$made; };"
    "made=$PWD/top.made; folder=$(git rev-parse --git-common-dir);"
)
ANYONES = [
    *["commit {n}"] * 4,
    "commit {n}; commit {n}b",
    "stash {n}",
    "git pack-refs --all",
    "git gc -q",
    "git gc -q --prune=now",
    "git status",
    "git tag {n}",
]
IN_MAIN = ["made=$PWD/sub.made; (cd sub; commit {n})"] * 2
IN_A_WORKTREE = ["commit {n}; git rebase -q main || git rebase --abort"] * 2
ONLY_TOOLS = [
    "commit {n}; git gc -q --prune=now",
    "commit {n}; git commit -q --amend -m {n}b",
    "commit {n}; git reset -q --hard HEAD~",
    "git stash drop -q",
    "stash {n}; git stash pop -q",
    "git branch -f shared HEAD",
    'rm -rf "$folder"/*',
    "find \"$folder\" -type f -exec sed -i 's/[0-9]/x/' {{}} +",
    'rm -r "$folder"/objects/* "$folder"/refs',
]


def be_a_tool(folder, seed, ready):
    chance, host = random.Random(f"{seed} {folder.name}"), Host(folder)
    commands = ANYONES + ONLY_TOOLS + (IN_MAIN if folder.name == "main" else IN_A_WORKTREE)
    ready.wait(300)
    for step in range(STEPS):
        command = HELPERS + chance.choice(commands).format(n=f"{folder.name}{step}")
        if not host.run(command, kill_after=chance.uniform(0, 0.15) if chance.random() < 0.1 else None):
            host = Host(folder)
            host.run("git rebase --abort; git reset -q")
    host.close()


def be_the_user(folder, seed, ready, tools):
    chance = random.Random(seed)
    ready.wait(300)
    for step in range(4 * STEPS):
        if all(tool.done() for tool in tools):
            break
        command = chance.choice(ANYONES + IN_MAIN).format(n=f"user{step}")
        on_host(folder, f"{HELPERS} ({command}) || true")


@pytest.mark.timeout(600)
@pytest.mark.parametrize("seed", [0, 1, *(pytest.param(n, marks=pytest.mark.manual) for n in range(2, 200))])
def test_no_commit_or_stash_is_lost(workspace, seed):
    on_host(workspace, SETUP)
    main, ready = workspace / "main", threading.Barrier(4)
    with ThreadPoolExecutor(3) as threads:
        tools = [threads.submit(be_a_tool, workspace / name, seed, ready) for name in ("main", "one", "two")]
        be_the_user(main, seed, ready, tools)
        for tool in tools:
            tool.result()
    assert recover() == {}
    everything = []
    for folder, records in (main, "*/top.made"), (main / "sub", "*/sub.made"):
        assert on_host(folder, "git fsck --no-dangling --no-progress 2>&1") == ""
        made = [commit for path in workspace.glob(records) for commit in path.read_text().split()]
        reachable = on_host(folder, "git rev-list --all $(git stash list --format=%H)").split()
        assert set(made) - set(reachable) == set()
        # Each commit only adds a file, so one that removes a file has reverted another.
        assert on_host(folder, "git log --all --diff-filter=D --format=%s") == ""
        everything += made
    assert everything
    assert on_host(main, "find .git -name '*.lock' -o -name gc.pid -o -name '.bashward*'") == ""
