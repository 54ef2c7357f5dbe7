"""Hiding protects the user's secrets, and nothing else."""

import pytest

from bashward import Config
from bashward.errors import ConfigError
from bashward.files.hidden import HiddenPaths
from bashward.guards.mounts import protection
from bashward.guards.mounts.plan import find_hidden
from bashward.sandbox import SandboxSpec
from tests.support.sandboxes import Box, on_host

pytestmark = pytest.mark.anyio
SECRET = "A=heliotrope"
COMMIT = "git add -Af; git commit -qm x"
SECRETS = ".env .env.local .env.production api/.env a/b/c/.env.test.local"
EXAMPLES = ".env.example .env.local.sample .env.template api/.env.dist .envrc"


async def test_siblings_are_hidden_at_any_depth_and_never_staged(workspace, either_box):
    on_host(workspace, f"mkdir -p api a/b/c; echo {SECRET} | tee {SECRETS}; echo A=choose | tee {EXAMPLES}")
    on_host(workspace, "git init -q; git init -q a")
    async with either_box(workspace) as box:
        assert await box.output("grep -rh A= .") == "A=choose\n" * 5
        assert (
            await box.output("git -C a status -s; git add api .env.example; git ls-files api")
            == "api/.env.dist\n"
        )
        await box.failure("echo x >>api/.env")
        assert "api/.env is hidden from commands (sandbox.hide, sandbox.show)" in box.incidents[0].notice


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, f"{SECRETS} prod.env .env~ a/.pgpass"),
        ({"hide": ["keys/"]}, f"{SECRETS} prod.env .env~ a/.pgpass keys"),
        ({"hide_env_files": False}, ".env a/.pgpass"),
        ({"show": ["**/.env*", "a"]}, "prod.env"),
        ({"hide": ["keys"], "show": ["keys/a/README", "**/.env*", "*.env"]}, "a/.pgpass keys/one keys/a/two"),
    ],
)
def test_hide_adds_to_the_built_in_list_and_show_takes_from_both(workspace, settings, expected):
    others = (
        "prod.env .env~ a/.pgpass master.key .env.d.ts node_modules/.env keys/one keys/a/two keys/a/README"
    )
    names = f"{SECRETS} {EXAMPLES} {others}".split()
    on_host(workspace, f"mkdir -p api a/b/c node_modules keys/a .venv; touch {' '.join(names)}")
    spec = SandboxSpec(Config(sandbox=settings), workspace, (), print)
    assert set(find_hidden(spec)) == {workspace / name for name in expected.split()}
    covered = tuple(f"{name}/" for name in expected.split())
    assert [name for name in names if HiddenPaths(spec).is_hidden(name, False)] == [
        name for name in names if f"{name}/".startswith(covered)
    ]


async def test_a_new_sibling_is_hidden_before_the_next_call_at_any_depth(workspace):
    on_host(workspace, "mkdir -p deep/{1..200}/er")
    async with Box(workspace) as box:
        on_host(workspace, f"mkdir -p new/er; echo {SECRET} | tee new/er/.env deep/200/er/.env.local")
        assert await box.output("cat new/er/.env deep/200/er/.env.local") == "HIDDEN_BY_THE_SANDBOX=\n" * 2
        await box.output("echo A=mine >deep/199/er/.env")
        on_host(workspace, f"echo {SECRET} >deep/198/er/.env")
        assert await box.output("grep -h A= deep/19[89]/er/.env") == "A=mine\n"


async def test_a_pattern_is_checked_again_only_when_the_watcher_has_news(workspace, monkeypatch):
    on_host(workspace, "mkdir -p deep/{1..200} node_modules/a")
    async with Box(workspace, hide=["**/*.pem"]) as box:
        for name in ("deep/200/a.pem", "node_modules/a/b.pem"):
            on_host(workspace, f"echo {SECRET} >{name}")
            assert await box.output(f"cat {name}") == "# hidden by the sandbox\n"
        await box.output("true")
        checked, version = [], protection.version
        monkeypatch.setattr(protection, "version", lambda path: checked.append(path) or version(path))
        await box.output("true")
    assert 0 < len(set(checked)) < 20


async def test_what_a_command_made_stays_its_own_until_the_user_edits_it(workspace, either_box):
    on_host(workspace, "echo PORT=1 >.env.example")
    async with either_box(workspace) as box:
        await box.output("mkdir api; cp .env.example .env; cp .env api/.env.local; touch /dev/shm/kept")
        assert await box.output("sed -i s/1/2/ .env; cat .env api/.env.local; ls /dev/shm/kept") == (
            "PORT=2\nPORT=1\n/dev/shm/kept\n"
        )
        on_host(workspace, f"echo {SECRET} >>.env")
        await box.sandbox.before_call()
        if not box.sandbox.alive:
            await box.sandbox.start()
        assert await box.output("cat .env api/.env.local") == "HIDDEN_BY_THE_SANDBOX=\nPORT=1\n"


async def test_a_file_is_the_users_if_the_call_never_ran(workspace):
    async with Box(workspace) as box:
        await box.sandbox.before_call()
        on_host(workspace, f"echo {SECRET} >.env")
        assert SECRET not in await box.output("cat .env")


async def test_a_committed_file_is_hidden_only_once_it_holds_more(workspace, either_box):
    on_host(
        workspace,
        f"git init -qb main; echo MODE=dev >.env; {COMMIT}; git checkout -qb topic; touch b; {COMMIT}",
    )
    on_host(workspace, f"git checkout -q main; echo NEW=1 >>.env; {COMMIT}; git checkout -q topic")
    async with either_box(workspace) as box:
        await box.output("git rebase -q main")
        assert await box.output("cat .env; git status -s") == "MODE=dev\nNEW=1\n"
        on_host(workspace, f"echo {SECRET} >>.env")
        await box.sandbox.before_call()
        if not box.sandbox.alive:
            await box.sandbox.start()
        assert await box.output("! grep -q heliotrope .env && git add -A && git status -s") == ""
    assert on_host(workspace, "git status -s") == " M .env\n"


async def test_a_hidden_file_that_the_user_commits_is_still_no_change(workspace):
    on_host(workspace, f"git init -q; echo {SECRET} >.env")
    async with Box(workspace) as box:
        on_host(workspace, COMMIT)
        assert await box.output("git status -s") == ""


@pytest.mark.parametrize("listed", [False, True])
async def test_the_usual_ways_to_load_a_hidden_file_give_no_error(workspace, listed):
    on_host(workspace, f"git init -q; echo {SECRET * 3} >.env; {COMMIT if listed else ''}")
    script = """set -eo pipefail; . ./.env; export $(cat .env | xargs); export $(grep -v '^#' .env | xargs)
        env $(cat .env) true; eval "$(cat .env)"; echo loaded"""
    async with Box(workspace, hide=[".env"]) as box:
        assert await box.output(script) == "loaded\n"


async def test_thousands_of_files_can_be_hidden(workspace):
    on_host(workspace, "git init -q")
    for number in range(4000):
        (workspace / f"{number}.pem").write_text(SECRET)
    async with Box(workspace, hide=["*.pem"]) as box:
        assert (
            await box.output("cat *.pem | uniq -c; git tag -l; touch .git/hooks/x")
            == "   4000 # hidden by the sandbox\n"
        )
    assert not (workspace / ".git/hooks/x").exists()


@pytest.mark.container
async def test_a_container_refuses_too_many_by_name(workspace, container_settings):
    on_host(workspace, "touch {1..600}.pem")
    config = Config(**container_settings | {"sandbox": container_settings["sandbox"] | {"hide": ["*.pem"]}})
    with pytest.raises(ConfigError, match=r"sandbox\.hide matches 600 paths"):
        await Box(workspace, config=config).__aenter__()
