"""All of git works in the sandbox, and the host ends up with what it did."""

import pytest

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
    async with Box(workspace, hide=[".env"]) as box:
        assert await box.output("git status -s; git diff") == ""
        assert content not in await box.output("cat .env")
        await box.output("set -e; echo b >a; git stash -q; git stash pop -q; git add -A; git commit -qam two")
        await box.output("git reset -q --hard HEAD~ && git checkout -q -- .")
    assert on_host(workspace, "git status -s; git show HEAD@{1}:.env; cat .env") == f"{content}\n" * 2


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
        assert "(sandbox.parent_repository)" in box.incidents[0].notice


async def test_a_repository_that_is_shared_read_only_can_be_read(workspace, outside):
    on_host(outside, "chmod 755 .; git init -q; git commit -qm one --allow-empty")
    async with Box(workspace, read=[outside]) as box:
        assert await box.output(f"git -C {outside} log --format=%s") == "one\n"


async def test_protection_can_be_turned_off(workspace):
    on_host(workspace, "git init -q")
    async with Box(workspace, protect_git=False) as box:
        await box.output("git config a.b c && touch .git/hooks/pre-commit")


async def test_a_linked_worktree(workspace, outside, either_box):
    on_host(outside, f"{FIRST_COMMIT}; git worktree add -q {workspace}; git worktree add -q ../third")
    async with either_box(workspace) as box:
        await box.output("git commit -q --allow-empty -m two; git worktree prune; git gc -q --prune=now")
        assert "No such file" in await box.failure(f"cat {outside}/a")
        assert "Read-only" in await box.failure("echo x >>.git")
    assert (
        on_host(outside, "git log -1 --format=%s workspace; git -C ../third log --format=%s") == "two\none\n"
    )


async def test_a_git_file_cannot_claim_somebody_elses_repository(workspace, outside):
    on_host(outside, f"{FIRST_COMMIT}; git worktree add -q ../third")
    for target in (".git", ".git/worktrees/third"):
        (workspace / ".git").write_text(f"gitdir: {outside}/{target}\n")
        async with Box(workspace) as box:
            assert "No such file" in await box.failure(f"ls {outside}/.git")


async def test_harmless_settings_go_to_the_host_and_the_hosts_come_in(workspace, either_box):
    on_host(
        workspace,
        f"{FIRST_COMMIT}; git branch -m main; git init -q --bare r.git; echo '# mine' >>.git/config",
    )
    async with either_box(workspace) as box:
        await box.output(
            """set -e; git config user.name 'A "B" #c'; git remote add origin ./r.git
            git push -qu origin main
            git push -q origin main:topic; git checkout -q --track origin/topic; git branch -m topic a/b
            git sparse-checkout set docs"""
        )
        assert box.incidents == []
        asked = "git config user.name; git config branch.a/b.merge; git sparse-checkout list; git branch"
        assert on_host(workspace, asked) == 'A "B" #c\nrefs/heads/topic\ndocs\n* a/b\n  main\n'
        await box.output("git config alias.mine status; git remote remove origin")
        on_host(workspace, "git config pull.rebase true; git commit -q --allow-empty -m host")
        assert (
            await box.output("git config pull.rebase; git mine -s -uno; git log -1 --format=%s")
            == "true\nhost\n"
        )
    config = (workspace / ".git/config").read_text()
    assert ("# mine" in config, "origin" in config, "alias" in config) == (True, False, False)


async def test_neither_side_takes_the_others_index_for_stale(workspace, either_box):
    on_host(workspace, f"mkdir in out; touch -d yesterday in/f out/f; {FIRST_COMMIT}")
    async with either_box(workspace) as box:
        assert await box.output("git diff-files; git sparse-checkout set in; ls") == "a\nin\n"
    assert on_host(workspace, "git -c core.trustCtime=false diff-files in; git fsck") == ""


async def test_submodules_can_be_cloned_changed_moved_and_removed(workspace, outside, either_box):
    on_host(outside, f"chmod 755 .; {FIRST_COMMIT}")
    git = "git -c protocol.file.allow=always"
    on_host(workspace, f"{FIRST_COMMIT}; {git} submodule -q add {outside} lib/old; git commit -qm two")
    async with either_box(workspace, read=[outside]) as box:
        await box.output("git -C lib/old commit -q --allow-empty -m inner && git commit -qam three")
        await box.output(f"{git} submodule -q add file://{outside} lib/new && git commit -qm four")
        await box.output("git mv lib/new moved && git commit -qm five")
        await box.output(f"git submodule -q deinit moved && {git} submodule -q update --init")
        assert box.incidents == []
        asked = "git status -s; git -C moved fsck; git submodule foreach -q git log -1 --format=%s"
        assert on_host(workspace, asked) == "inner\none\n"
        await box.output("git rm -q moved && rm -r .git/modules/lib/new")
        assert on_host(workspace, "ls .git/modules/lib") == "old\n"
    async with Box(workspace / "lib/old") as box:
        await box.output("git commit -q --allow-empty -m last && git sparse-checkout set x")
    assert on_host(workspace, "git -C lib/old log -1 --format=%s; git -C lib/old status -s") == "last\n"


async def test_worktrees(workspace, outside, either_box):
    on_host(workspace, f"echo .wt >.gitignore; {FIRST_COMMIT}; git worktree add -q .wt/old")
    async with either_box(workspace) as box:
        on_host(workspace, f"git worktree add -q -d {outside}/w; cd {outside}/w; echo only >s; git add s")
        await box.output("git worktree prune; git gc -q --prune=now; rm -r .git/worktrees/w")
        assert on_host(outside / "w", "git show :s") == "only\n"
        await box.output("git worktree move .wt/old .wt/moved && git worktree add -q .wt/new")
        assert (
            on_host(workspace, "git -C .wt/moved status -s; git -C .wt/new branch --show-current") == "new\n"
        )
        await box.output("git worktree remove .wt/moved")
        assert "Read-only" in await box.failure("git worktree add -q ../beside")
        assert "(sandbox.write)" in box.incidents[0].notice
        await box.output("git worktree add -q /tmp/fix && mv .wt/new ~ && git -C ~/new worktree repair")
        assert ["will not last" in incident.notice for incident in box.incidents] == [True, True]
        await box.output("git -C /tmp/fix commit -q --allow-empty -m kept")
    assert on_host(workspace, "ls .git/worktrees; git log -1 --format=%s fix") == "w\nkept\n"


async def test_a_tracked_folder_of_hooks_is_source(workspace, either_box):
    on_host(workspace, f"{FIRST_COMMIT}; git tag none; git config core.hooksPath .githooks; mkdir .githooks")
    for tag in ("old", "new"):
        on_host(workspace, f"echo {tag} >.githooks/h; git add -A; git commit -qm {tag}; git tag {tag}")
    for start in ("new", "none"):
        on_host(workspace, f"git checkout -q {start}")
        async with either_box(workspace) as box:
            for tag in ("old", "none", "new"):
                assert await box.output(f"git checkout -q {tag} 2>/dev/null; git status -s") == ""
                assert on_host(workspace, "git status -s") == ""
        assert (workspace / ".githooks/h").read_text() == "new\n"


async def test_a_read_only_path_is_never_a_change(workspace):
    on_host(workspace, f"mkdir vendor; echo old >vendor/v; {FIRST_COMMIT}; git tag old")
    on_host(workspace, "echo newer >vendor/v; git commit -qam two; git tag new; git checkout -q old")
    on_host(workspace, "touch vendor/untracked")
    async with Box(workspace, read=["vendor"]) as box:
        await box.call("git checkout -q new")
        assert box.guards_met == ["read"]
        script = "echo b >a; git add -A; git commit -qam three; git status -s; git show --name-only --format="
        assert await box.output(script) == "a\n"
        assert (
            await box.output("git clone -q . /tmp/c 2>&-; cd /tmp/c; echo x >vendor/v; git status -s")
            == " M vendor/v\n"
        )


@pytest.mark.parametrize("form", ["--index-version 4", "--split-index"])
async def test_a_workspace_in_a_repository(workspace, either_box, form):
    on_host(
        workspace, f"mkdir part other; echo 1 | tee part/p other/o; echo '*.log' >.gitignore; {FIRST_COMMIT}"
    )
    on_host(
        workspace,
        "git checkout -qb next; echo 2 | tee part/p other/o; git commit -qam two; git checkout -q -",
    )
    on_host(
        workspace,
        f"echo heliotrope | tee other/untracked part/.env; git update-index {form}",
    )
    async with either_box(workspace / "part", parent_repository=True) as box:
        assert await box.output("touch x.log; git status -s; ls ..; git show next:other/o") == "part\n2\n"
        await box.output(
            "set -e; touch new; git stash -qu; git stash pop -q; git add -A; git commit -qam three"
        )
        assert (
            on_host(workspace, "git show --name-only --format=; git ls-files -v | grep -c ^H")
            == "part/new\n5\n"
        )
        await box.output("git merge -q --no-edit next")
        assert "could not update other/o outside the workspace" in box.incidents[0].notice
        assert await box.output("cat p; git status -s") == "2\n"


async def test_the_users_habits_apply_without_their_credentials(workspace, home, either_box):
    (home / ".gitconfig").write_text(
        """[alias]\nst = status -s\nup = !curl https://me:heliotrope@example.com\n[pull]\nrebase
        [filter "caps"]\nclean = tr a-z A-Z\n[commit]\ngpgSign = true\n[github]\ntoken = heliotrope
        [http]\nextraHeader = X: heliotrope\n[url "https://heliotrope@example.com/"]\ninsteadOf = x:
        [user]\nname = N\nemail = e@example.com\n[core]\nattributesFile = ~/attributes\n"""
    )
    (home / "attributes").write_text("*.txt filter=caps\n")
    on_host(workspace, "git init -q; echo raw >a.txt")
    async with either_box(workspace) as box:
        script = "git add -A; git st; git commit -qm one; git show HEAD:a.txt; git config pull.rebase"
        assert await box.output(script) == "A  a.txt\nRAW\ntrue\n"
        assert "heliotrope" not in await box.output("git config -l")


@pytest.mark.parametrize("elsewhere", [False, True])
async def test_large_files_go_both_ways(workspace, outside, home, either_box, elsewhere):
    as_user = f"export HOME={home}; "
    storage = f"git config --global lfs.storage {outside}/lfs; " * elsewhere
    on_host(
        workspace,
        f"{as_user} {storage} chmod 755 {outside}; git init -q; git lfs install; git lfs track '*.bin'\n"
        f"seq 3 >old.bin; {FIRST_COMMIT}; rm old.bin; git init -q --bare r.git\n"
        "echo r.git >.git/info/exclude",
    )
    async with either_box(workspace) as box:
        script = "git checkout -q . && seq 2 >new.bin && git add -A && git commit -qm two && cat old.bin"
        assert await box.output(script) == "1\n2\n3\n"
        await box.output("git push -q file://$PWD/r.git HEAD")
        assert len(list(workspace.glob("r.git/lfs/objects/*/*/*"))) == 2
    assert on_host(workspace, f"{as_user} rm new.bin; git checkout -q .; cat new.bin") == "1\n2\n"


async def test_the_host_can_replace_the_repository(workspace, either_box):
    on_host(workspace, FIRST_COMMIT)
    async with either_box(workspace) as box:
        on_host(workspace, "rm -rf .git; git init -q; git commit -q --allow-empty -m other")
        await box.sandbox.before_call()
        if not box.sandbox.alive:
            await box.sandbox.start()
        assert await box.output("git log --format=%s; touch .git/hooks/pre-commit") == "other\n"
    assert not (workspace / ".git/hooks/pre-commit").exists()


async def test_a_repositorys_own_settings_fetch_nothing_from_the_host(workspace, outside):
    (outside / "private").write_text("heliotrope")
    on_host(workspace, f"git init -q; git config core.excludesFile {outside}/private")
    async with Box(workspace) as box:
        assert await box.call("grep -r heliotrope /run/bashward") == (1, "")


async def test_a_pipe_in_place_of_the_config_does_not_hang_the_start(workspace):
    on_host(workspace, "git init -q; rm .git/config; mkfifo .git/config .git/index; touch .env")
    async with Box(workspace) as box:
        assert await box.output("echo up") == "up\n"
