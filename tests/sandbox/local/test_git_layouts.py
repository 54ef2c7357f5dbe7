"""Repositories as people have them: shallow, partial, borrowing, bare, shared, and in other formats."""

import asyncio

import pytest

from bashward import BashTool, Config
from tests.support.sandboxes import Box, on_host, until

pytestmark = pytest.mark.anyio
COMMITS = "git init -qb main; for n in 1 2 3; do echo $n >a; git add a; git commit -qm $n; done"
WORK = "echo new >b; git add b; git commit -qm new; echo s >b; git stash -q"
SOUND = "git fsck --no-dangling 2>&1; git status -s; git stash show --name-only; git log --format=%s"


def notices(box):
    return " ".join(incident.notice for incident in box.incidents)


@pytest.mark.parametrize(
    "setup",
    [
        COMMITS.replace("init", "init --object-format=sha256"),
        COMMITS.replace("init", "init --shared=group"),
        f"{COMMITS}; git config core.splitIndex true; git update-index --split-index",
        f"{COMMITS}; git config feature.manyFiles true; git gc -q; git commit-graph write --reachable",
    ],
)
async def test_other_formats(workspace, setup):
    on_host(workspace, setup)
    async with Box(workspace) as box:
        await box.output(WORK)
        assert on_host(workspace, SOUND) == await box.output(SOUND) == "b\nnew\n3\n2\n1\n"
        assert box.incidents == []


async def test_a_shallow_clone_can_be_deepened_but_a_whole_one_is_never_cut(workspace, outside):
    on_host(outside, f"chmod 755 .; {COMMITS}; git clone -q --depth 1 file://$PWD {workspace}")
    async with Box(workspace, read=[outside]) as box:
        for command, log in (
            (WORK, "3"),
            ("git fetch -q --deepen 1", "3 2"),
            ("git fetch -q --unshallow", "3 2 1"),
        ):
            await box.output(command)
            assert on_host(workspace, SOUND).split() == ["b", "new", *log.split()]
        await box.output("git fetch -q --depth 1")
    assert on_host(workspace, SOUND) == "b\nnew\n3\n2\n1\n"


async def test_a_partial_clone_fetches_what_it_lacks(workspace, outside):
    on_host(outside, f"chmod 755 .; {COMMITS}; git config uploadpack.allowFilter true")
    on_host(
        outside, f"git clone -q --filter=blob:none file://$PWD {workspace}; git commit -qm 4 --allow-empty"
    )
    async with Box(workspace, read=[outside]) as box:
        assert await box.output(f"git show HEAD~2:a; git pull -q; {WORK}") == "1\n"
        assert box.incidents == []
    assert (
        on_host(workspace, f"{SOUND}; rm -rf {outside}/.git; git show HEAD~4:a") == "b\nnew\n4\n3\n2\n1\n1\n"
    )


@pytest.mark.parametrize("how", ["--shared .", "--reference . file://$PWD", "--separate-git-dir store ."])
async def test_the_users_own_pointer_is_followed(workspace, outside, how):
    on_host(outside, f"chmod 755 .; {COMMITS}; git clone -q {how} {workspace}")
    for command in (WORK, "git log; git config core.pager planted"):
        async with Box(workspace) as box:
            await box.output(command)
            await box.failure(f"cat {outside}/a")
            await box.failure(f"touch {outside}/.git/objects/new")
    assert on_host(workspace, f"{SOUND}; ! git config core.pager") == "b\nnew\n3\n2\n1\n"


POINTERS = [
    ("git init -q; echo {}/store/objects >.git/objects/info/alternates", "read"),
    ("echo gitdir: {}/store >.git", "write"),
]


@pytest.mark.parametrize(("plant", "key"), POINTERS)
async def test_a_commands_pointer_is_followed_only_once_the_user_shares_its_target(outside, plant, key):
    separate = COMMITS.replace("init", "init --separate-git-dir ../store")
    ask = "git log -1 --format=%s " + on_host(
        outside, f"chmod 755 .; mkdir one first; cd one; {separate}; git rev-parse HEAD"
    )
    async with Box(outside / "first") as box:
        await box.output(plant.format(outside))
    on_host(outside, "cp -a first copy")
    for name in ("copy", "first"):
        async with Box(outside / name) as box:
            await box.failure(ask)
            assert f"sandbox.{key}" in notices(box)
    async with Box(outside / "first", **{key: [outside / "store"]}) as box:
        assert await box.output(ask) == "3\n"


@pytest.mark.parametrize("how", ["--shared", "--separate-git-dir store"])
def test_a_fork_has_the_history_that_the_user_pointed_at(workspace, outside, how):
    on_host(outside, f"chmod 755 .; {COMMITS}; git clone -q {how} . {workspace}")
    with BashTool(workspace, config=Config(policy={"preset": "sandbox-only"})) as bash, bash.fork() as fork:
        assert fork.run("git commit -qm 4 --allow-empty; git rev-list --count HEAD").output == "4\n"
    assert on_host(workspace, "git rev-list --count HEAD") == "3\n"


def test_undo_takes_back_a_commit_in_a_separate_git_folder(workspace, outside):
    on_host(outside, f"chmod 755 .; {COMMITS}; git clone -q --separate-git-dir store . {workspace}")
    with BashTool(workspace, config=Config(policy={"preset": "sandbox-only"})) as bash:
        assert bash.run("echo 4 >a; git commit -qam 4").exit_code == 0
        bash.undo()
    assert on_host(workspace, "git status -s; git log -1 --format=%s") == "3\n"


def test_a_fork_does_not_follow_a_commands_pointer(workspace, outside):
    on_host(outside, f"chmod 755 .; {COMMITS}")
    with BashTool(workspace, config=Config(policy={"preset": "sandbox-only"})) as bash:
        bash.run(f"git init -q; echo {outside}/.git/objects >.git/objects/info/alternates")
        with bash.fork() as fork:
            assert "No such file" in fork.run(f"ls {outside}/.git/objects").output


async def test_checkouts_inside_a_bare_repository(outside, either_box):
    on_host(outside, f"mkdir old; cd old; {COMMITS}; cd ..; git clone -q --bare old r.git; cd r.git")
    on_host(
        outside / "r.git", "for w in one two; do git worktree add -q $w; echo A=heliotrope >$w/.env; done"
    )
    async with either_box(outside / "r.git/one") as box:
        await box.output(WORK)
        assert (await box.call("grep -rs heliotrope .. /run/bashward/git"))[1] == ""
        await box.output("rm -r ../objects/*")
        assert await box.output(SOUND) == "b\nnew\n3\n2\n1\n"


async def test_an_include_gives_the_same_author_as_outside(workspace, home):
    on_host(home, "for who in job topic; do git config -f $who user.email $who@example.com; done")
    on_host(
        home,
        "git config -f job github.token heliotrope; git config -f .gitconfig includeIf.onbranch:t.path topic",
    )
    on_host(workspace, COMMITS)
    commit = "git commit -q --allow-empty -m x; git log -1 --format=%ae"
    async with Box(workspace) as box:
        assert (
            await box.output(f"{commit}; git switch -qc t; {commit}")
            == "user@example.com\ntopic@example.com\n"
        )
        on_host(workspace, f"git config include.path {home}/job")
        assert await box.output(f"{commit}; ! git config github.token") == "job@example.com\n"


@pytest.mark.parametrize("setup", [f"{COMMITS}; git config commit.gpgSign true", COMMITS, "true"])
async def test_a_commit_that_should_be_signed_says_that_it_is_not(workspace, home, setup):
    on_host(workspace, setup)
    on_host(home, "true" if "gpg" in setup else "git config -f .gitconfig commit.gpgSign true")
    async with Box(workspace) as box:
        await box.output("git init -q")
        assert box.incidents == []
        await box.output("git commit -q --allow-empty -m x")
        assert "unsigned" in notices(box)


async def test_with_the_guard_off_a_prune_still_spares_worktrees_out_of_view(workspace, outside, either_box):
    on_host(
        workspace, f"{COMMITS}; git worktree add -q -d {outside}/w; cd {outside}/w; echo only >s; git add s"
    )
    async with either_box(workspace, protect_git=False) as box:
        await box.output("git worktree prune; git gc -q --prune=now")
    assert on_host(outside / "w", "git show :s") == "only\n"


async def test_a_repository_that_cannot_be_copied_is_read_only(workspace):
    on_host(workspace, f"{COMMITS}; mv .git/objects store; ln -s ../store .git/objects")
    async with Box(workspace) as box:
        await box.failure("git tag new")
        assert "its objects is a link" in notices(box)


async def test_the_user_can_rename_a_repository_in_the_workspace(workspace):
    on_host(workspace, f"mkdir old; cd old; {COMMITS}")
    async with Box(workspace) as box:
        await box.output("true")
        on_host(workspace, "mv old new")
        await box.sandbox.before_call()
        if not box.sandbox.alive:
            await box.sandbox.start()
        await box.output(f"cd new; {WORK}")
    assert on_host(workspace / "new", SOUND) == "b\nnew\n3\n2\n1\n"


async def test_a_commit_follows_a_repository_that_the_user_renames_during_its_call(workspace):
    on_host(workspace, f"mkdir old; cd old; {COMMITS}")
    async with Box(workspace) as box:
        call = asyncio.create_task(
            box.call(f"cd old; {WORK}; cd ..; touch done; until [ -e new ]; do sleep 0.01; done")
        )
        await until((workspace / "done").exists)
        on_host(workspace, "mv old new")
        await call
    assert on_host(workspace / "new", SOUND) == "b\nnew\n3\n2\n1\n"


def test_a_fork_has_its_own_worktrees_and_submodules_and_keeps_a_merge(workspace, outside):
    on_host(outside, f"mkdir lib main; (cd lib; {COMMITS}); cd main; {COMMITS}; git switch -qc side HEAD~")
    add = "git -c protocol.file.allow=always submodule -q"
    on_host(outside / "main", f"echo s >a; git commit -qam side; git worktree add -q {workspace} main")
    on_host(
        workspace, f"{add} add {outside}/lib; git commit -qm lib; git worktree add -q inner; ! git merge side"
    )
    before = on_host(workspace, "git for-each-ref; git -C lib for-each-ref")
    with BashTool(workspace, config=Config(policy={"preset": "sandbox-only"})) as bash, bash.fork() as fork:
        finish = "for at in lib inner; do git -C $at commit -qm $at --allow-empty; done; git commit -qam z"
        assert fork.run(f"{finish}; git log -1 --format=%p | wc -w").content == "2\n"
        asked = "git fsck --no-dangling; git log -1 --format=%s inner --; git -C lib log -1 --format=%s"
        assert on_host(fork.workspace, asked) == "inner\nlib\n"
    assert on_host(workspace, "git for-each-ref; git -C lib for-each-ref") == before
