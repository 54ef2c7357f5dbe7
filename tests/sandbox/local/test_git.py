"""Git works in the sandbox, and what it would later run on the host cannot be changed."""

import pytest

from bashward.backends.bubblewrap import sandbox
from tests.support.sandboxes import Box, on_host

pytestmark = pytest.mark.anyio
FIRST_COMMIT = "git init -q; echo a >a; git add -A; git commit -qm one"


async def test_everyday_work_is_done_under_the_users_name(workspace, home):
    on_host(workspace, FIRST_COMMIT + "; echo secret >.env")
    on_host(home, "printf '[core]\nexcludesFile = ~/ignore\n[credential]\nhelper = store' >>.gitconfig")
    on_host(home, "echo '*.swp' >ignore")
    async with Box(workspace) as box:
        await box.output(
            "set -e; git checkout -qb fix; touch b x.swp; git add -A; git commit -qm two; git gc -q"
        )
        await box.output("set -e; echo c >a; git stash -qu; git stash pop -q; git reset -q --hard")
        assert await box.output("git status -s; git ls-files") == "a\nb\n"
        assert "store" not in await box.output("git config -l")
    assert on_host(workspace, "git log -1 --format='%an %ae %s'") == "Test User user@example.com two\n"


@pytest.mark.parametrize("content", ["A=1", "COLOUR=heliotrope-and-a-good-deal-more"])
async def test_a_tracked_hidden_file_is_no_change(workspace, content):
    on_host(workspace, f"echo {content} >.env; {FIRST_COMMIT}")
    async with Box(workspace) as box:
        assert await box.output("git status -s; git diff") == ""
        assert content not in await box.output("cat .env")
        await box.output("set -e; echo b >a; git stash -q; git stash pop -q; git add -A; git commit -qam two")
        await box.output("git reset -q --hard HEAD~ && git checkout -q -- .")
    assert on_host(workspace, "git status -s; git show HEAD@{1}:.env; cat .env") == f"{content}\n" * 2


@pytest.mark.parametrize(
    "attempt",
    [
        "echo x >.git/hooks/pre-commit",
        "git config core.fsmonitor x",
        "echo x >>.git/config",
        "mv .git/hooks .git/h",
        "mv .git g",
    ],
)
async def test_hooks_and_config_are_read_only(workspace, attempt):
    on_host(workspace, "git init -q")
    async with Box(workspace) as box:
        await box.failure(attempt)
        assert box.guards_met == ["git"]


@pytest.mark.parametrize("name", ["clone [1]", "linked"])
async def test_switching_to_a_remote_branch_and_collecting_garbage_work(outside, name):
    on_host(outside, f"mkdir origin; cd origin; {FIRST_COMMIT}; git branch topic")
    on_host(outside, "git clone -q origin 'clone [1]'; cd clone*; git worktree add -q ../linked")
    on_host(outside, "cd clone*; git worktree add -q ../other")
    async with Box(outside / name) as box:
        assert await box.output("git switch -q topic && git gc -q && git branch --show-current") == "topic\n"
        await box.output("git clone -q . /tmp/c && git -C /tmp/c switch -qc x origin/topic")
        assert await box.output("git -C /tmp/c config branch.x.merge") == "refs/heads/topic\n"


async def test_a_changed_name_and_one_that_depends_on_the_folder_come_along(workspace, outside, home):
    async def name_in(folder):
        async with Box(folder) as box:
            return (await box.output("git config user.name")).strip()

    on_host(home, f"git init -q {workspace}; git init -q {outside}; git config -f work user.name Worker")
    assert await name_in(workspace) == "Test User"
    on_host(home, "git config -f .gitconfig user.name Renamed")
    assert await name_in(workspace) == "Renamed"
    on_host(home, f"git config -f .gitconfig includeIf.gitdir:{outside}/.path work")
    assert (await name_in(workspace), await name_in(outside)) == ("Renamed", "Worker")


async def test_a_repository_around_the_workspace_is_named(workspace):
    on_host(workspace, "git init -q; mkdir part")
    async with Box(workspace / "part") as box:
        await box.failure("git status")
        assert f"inside the repository {workspace}," in box.incidents[0].notice


async def test_a_repository_that_is_shared_read_only_can_be_read(workspace, outside):
    on_host(outside, "chmod 755 .; git init -q; git commit -qm one --allow-empty")
    async with Box(workspace, read=[outside]) as box:
        assert await box.output(f"git -C {outside} log --format=%s") == "one\n"


async def test_protection_can_be_turned_off(workspace):
    on_host(workspace, "git init -q")
    async with Box(workspace, protect_git=False) as box:
        await box.output("git config a.b c && touch .git/hooks/pre-commit")


async def test_a_redirection_to_another_config_is_removed(workspace):
    on_host(workspace, "git init -q")
    async with Box(workspace) as box:
        await box.output("echo ../evil >.git/commondir; chmod a-w .git")
        assert (box.guards_met, (workspace / ".git/commondir").exists()) == (["git"], False)
        await box.output("chmod u+w .git")


async def test_a_command_can_make_and_remove_a_repository_however_long_it_takes(workspace, monkeypatch):
    monkeypatch.setattr(sandbox, "_POLL_SECONDS", 0.01)
    async with Box(workspace) as box:
        await box.output("git init -q && sleep 0.2 && rm -r .git && git init -q && sleep 0.1")
        assert "Read-only" in await box.failure("touch .git/hooks/x")


@pytest.mark.parametrize(
    ("setup", "attempt"),
    [
        ("rm -r .git/hooks", "mkdir -p .git/hooks && touch .git/hooks/x"),
        ("mv .git/hooks h; ln -s ../h .git/hooks", "touch h/x"),
        ("mv .git/hooks h; ln -s ../h .git/hooks", "rm .git/hooks"),
        ("touch check; ln -s ../../check .git/hooks/pre-commit", "echo x >check"),
        ("mkdir -p .husky/_; git config core.hooksPath .husky/_", "touch .husky/_/x"),
        ("mkdir -p .husky/_; git config core.hooksPath .husky/_", "mv .husky h"),
        ("git config core.hooksPath .githooks", "mkdir -p .githooks && touch .githooks/x"),
        ("touch 'my settings'; git config include.path '../my settings'", "echo x >'my settings'"),
        ("git config extensions.worktreeConfig true", "echo x >.git/config.worktree"),
        ("mv .git .bare; echo 'gitdir: .bare' >.git", "echo 'gitdir: x' >.git"),
        ("mv .git .bare; echo 'gitdir: .bare' >.git", "touch .bare/hooks/x"),
        ("mv .git real; ln -s real .git", "rm .git"),
    ],
)
async def test_other_ways_to_the_same_end_are_closed(workspace, setup, attempt):
    on_host(workspace, f"git init -q; {setup}")
    before = sorted(workspace.rglob("*"))
    async with Box(workspace) as box:
        text = await box.failure(attempt)
        assert "Read-only" in text or "busy" in text
    assert sorted(workspace.rglob("*")) == before


async def test_a_linked_worktree(workspace, outside):
    on_host(outside, f"{FIRST_COMMIT}; git worktree add -q {workspace}; git worktree add -q ../third")
    async with Box(workspace) as box:
        await box.output("git commit -q --allow-empty -m two")
        assert "No such file" in await box.failure(f"cat {outside}/a")
        record = f"{outside}/.git/worktrees/workspace"
        for path in (".git", f"{outside}/.git/config", f"{outside}/.git/hooks/x", f"{record}/commondir"):
            assert "Read-only" in await box.failure(f"echo x >>{path}")
        await box.call("git worktree prune")
    assert (
        on_host(outside, "git log -1 --format=%s workspace; git -C ../third log --format=%s") == "two\none\n"
    )


async def test_a_git_file_cannot_claim_somebody_elses_repository(workspace, outside):
    on_host(outside, f"{FIRST_COMMIT}; git worktree add -q ../third")
    for target in (".git", ".git/worktrees/third"):
        (workspace / ".git").write_text(f"gitdir: {outside}/{target}\n")
        async with Box(workspace) as box:
            assert "No such file" in await box.failure(f"ls {outside}/.git")


async def test_a_submodule(workspace, outside):
    on_host(outside, FIRST_COMMIT)
    on_host(
        workspace, f"{FIRST_COMMIT}; git -c protocol.file.allow=always submodule -q add {outside} lib/sub"
    )
    async with Box(workspace) as box:
        await box.output("git -C lib/sub commit -q --allow-empty -m two && git commit -qam two")
        for path in ("lib/sub/.git", ".git/modules/lib/sub/config", ".git/modules/lib/sub/hooks/x"):
            assert "Read-only" in await box.failure(f"echo x >>{path}")
    async with Box(workspace / "lib/sub") as box:
        await box.output("git commit -q --allow-empty -m three")
        assert "busy" in await box.failure("git config a.b c")


async def test_a_worktree_that_a_command_adds_is_its_own_to_remove(workspace):
    on_host(workspace, FIRST_COMMIT)
    async with Box(workspace) as box:
        await box.output("git worktree add -q /tmp/w")
        await box.output("git -C /tmp/w commit -q --allow-empty -m two")
        await box.output("git worktree remove /tmp/w")


async def test_protection_comes_back_when_the_host_rewrites_the_config(workspace):
    on_host(workspace, "git init -q")
    async with Box(workspace) as box:
        on_host(workspace, "git config a.b c; rm -r .git/hooks; mkdir .git/hooks")
        assert await box.output("git config a.b") == "c\n"
        assert (await box.failure("echo x >>.git/config; touch .git/hooks/x")).count("Read-only") == 2


async def test_a_repository_that_the_host_makes_later_is_protected(workspace):
    async with Box(workspace) as box:
        await box.output("true")
        on_host(workspace, "git init -q")
        assert (await box.failure("echo x >>.git/config; touch .git/hooks/x")).count("Read-only") == 2


async def test_a_repository_that_a_command_makes_can_be_configured_but_gets_no_hooks(workspace):
    async with Box(workspace) as box:
        await box.output("git init -q")
        await box.output("git remote add origin https://example.com/r.git")
        assert "Read-only" in await box.failure("touch .git/hooks/x")


async def test_a_repositorys_own_settings_fetch_nothing_from_the_host(workspace, outside):
    (outside / "private").write_text("heliotrope")
    on_host(workspace, f"git init -q; git config core.excludesFile {outside}/private")
    async with Box(workspace) as box:
        assert await box.call("grep -r heliotrope /run/bashward") == (1, "")


async def test_a_pipe_in_place_of_the_config_does_not_hang_the_start(workspace):
    on_host(workspace, "git init -q; rm .git/config; mkfifo .git/config .git/index; touch .env")
    async with Box(workspace) as box:
        assert await box.output("echo up") == "up\n"
