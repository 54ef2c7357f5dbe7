"""A call whose only question is a loss that can be undone runs unasked. Every other still asks."""

import pytest

from bashward import BashTool, Config, Status, TextEditorTool, Verdict
from tests.support.checkpoints import git, picture, ran, repository, settings, write

pytestmark = pytest.mark.filterwarnings("ignore:undo")
CAPS = {"max_file_size": "4K", "ignore": ["data/", "vendor/", "local/"]}
BIG = "x" * 5000


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    top = tmp_path_factory.mktemp("project")
    repository(top, {"a": "one\n", "src/b": "two\n", "asset": BIG, ".gitignore": "data/\n*.log\n"})
    write(
        top, {"a": "edited\n", "src/new": "new\n", "scratch/x/y": "y\n", "run.log": "log\n", "data/set": "d"}
    )
    (top / "link").symlink_to("data")
    records = []
    with BashTool(top, config=settings(checkpoints=CAPS), audit_sink=records.append) as tool:
        yield tool, top, records


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf scratch",
        "cd src && rm -r ../scratch/x; cd ..",
        "rm -rf s*",
        "rm src/*",
        "rm -r link",
        "mv src/new scratch/ && rm -r scratch",
        "find scratch -type f -delete",
        "git restore a",
        "git restore .",
        "git checkout -- a",
        "git checkout HEAD -- .",
        "git -C src clean -fd",
        "git clean -fd",
        "git reset --hard",
    ],
)
def test_a_covered_loss_runs_unasked_and_can_be_undone(project, command):
    tool, top, records = project
    before = picture(top)
    assert tool.check(command).verdict is Verdict.ASK
    assert ran(tool, command).changes
    call = [record for record in records if record["kind"] == "call"][-1]
    assert (call["verdict"], call["rule"]) == ("allow", "checkpoints: can be undone")
    assert call["reason"].endswith("; the checkpoint holds all that it could destroy")
    tool.undo()
    assert picture(top) == before


@pytest.mark.parametrize(
    ("command", "gap"),
    [
        ("rm -rf data", "data (it can be built"),
        ("rm -r data/inner", "data (it can be built"),
        ("rm -rf a*", "asset (larger than checkpoints.max_file_size)"),
        ("rm -rf .", ".git (git's own records)"),
        ("rm -rf link/", "link (a link"),
        ("cd link && rm -r inner", "link (a link"),
        ("mv asset scratch/ && rm -r scratch", "asset (larger"),
        ("git clean -fdx", "data (it can be built"),
        ("rm -rf scratch && git push", None),
        ("rm -rf scratch .git", None),
        ("rm -rf ../other", None),
        ('rm -rf "$(cat list)"', None),
        ("rm -rf link/../x", None),
        ("find -L scratch -type f -delete", None),
        ("git stash drop", None),
        ("git --work-tree=data checkout -- .", None),
        ("git reset --hard $(cat commit)", None),
        ("git branch -D main", None),
    ],
)
def test_any_other_asks_and_says_what_is_not_covered(project, command, gap):
    tool, top, _ = project
    before, result = picture(top), tool.run(command)
    assert (result.status, picture(top)) == (Status.REFUSED, before)
    assert "this needs approval" in result.content
    assert (
        f"the checkpoint does not cover {gap}" in result.content
        if gap
        else "checkpoint" not in result.content
    )


def test_git_is_asked_what_it_would_discard(workspace):
    repository(workspace, {"a": "one\n", "asset": BIG, "vendor/v": "v\n"})
    write(workspace, {".gitignore": "vendor/\n"})
    asked = []
    with BashTool(workspace, config=settings(checkpoints=CAPS), approver=asked.append) as tool:

        def gap(command):
            assert tool.run(command).status is Status.REFUSED
            return asked.pop().decision.reason.partition("does not cover ")[2]

        write(workspace, {"asset": BIG + "edited", "vendor/v": "patched\n"})
        assert gap("git restore asset").startswith("asset (larger")
        assert gap("git checkout -- vendor").startswith("vendor (it can be built")
        ran(tool, "git restore a")
        git(workspace, "commit", "-qam", "second")
        assert gap("git reset --hard HEAD~").startswith("asset (larger")
        ran(tool, "echo staged >a; git add a; echo later >a")
        assert gap("git reset --hard") == "a (its staged version is only in git's index)"
        ran(tool, "git restore a")


@pytest.mark.parametrize(
    "policy",
    [{"ask": ["rm"]}, {"ask": ["> scratch/**"]}, {"deny": ["rm -r"]}, {"preset": "read-only"}],
)
def test_the_users_own_rules_win(workspace, policy):
    write(workspace, {"scratch/x": ""})
    with BashTool(workspace, config=settings(policy=policy)) as tool:
        assert tool.run("rm -r scratch").status is Status.REFUSED


def test_a_hidden_file_or_a_star_that_takes_dots_is_not_covered(workspace):
    repository(workspace, {"a": "", "conf/b": ""})
    write(workspace, {"conf/key": "secret"})
    with BashTool(workspace, config=settings(sandbox={"hide": ["conf/key"]})) as tool:
        assert "conf/key (hidden" in tool.run("rm -r conf").content
        ran(tool, "echo 'shopt -s dot''glob' >options; . ./options")
        assert ".git (git's" in tool.run("rm -r *").content


def test_checkpoints_alone_lift_no_question(workspace):
    with BashTool(workspace, config=Config()) as tool:
        assert tool.run("rm -r scratch").status is Status.REFUSED


def test_with_checkpoints_off_the_loss_of_an_ignored_file_asks_first(workspace):
    repository(workspace, {".gitignore": "*.db\n*.log\nbuild/\n", "a": "a"})
    write(workspace, dict.fromkeys(["data/app.db", "run.log", "build/x", "draft"], "x"))
    with BashTool(workspace, config=Config(checkpoints={"enabled": False})) as tool:
        for command in ("rm data/app.db", "cd data && echo >app.db", "rm data/app*", "mv data /tmp/aside"):
            assert "git ignores data/app.db, and checkpoints are off" in tool.run(command).content
        ran(tool, "echo b >a; echo >draft; rm -r run.log build; echo >new.db; mv data moved")
        ran(tool, "rm new.db")


def test_it_holds_on_every_back_end(backend, workspace):
    write(workspace, {"scratch/x": "x\n", "big/file": BIG})
    with BashTool(workspace, config=settings(backend, checkpoints=CAPS)) as tool:
        ran(tool, "rm -r scratch")
        assert "does not cover big/file" in tool.run("rm -r big").content
        tool.undo()
        assert ran(tool, "cat scratch/x").output == "x\n"


@pytest.mark.parametrize(
    ("command", "gap"),
    [
        ("git reset --hard && git clean -fd", "local (it can be built"),
        ("git stash && git clean -fd", "local (it can be built"),
        ("rm .gitignore && git clean -fd", "local (it can be built"),
        ("git checkout -q other && git clean -fd", "local (it can be built"),
        ("git reset -q && git clean -f src", "src/staged (larger"),
        ("git add -A && git reset --hard", "docs/new (larger"),
        ("git clean -fdx local/inner", "local (it can be built"),
    ],
)
def test_what_an_earlier_step_exposes_is_not_covered(workspace, command, gap):
    repository(workspace, {".gitignore": "", "docs/a": "", "src/b": ""})
    write(workspace, {".gitignore": "local/\n", "local/inner/set": "mine"})
    write(workspace, {path: BIG for path in ("src/staged", "docs/new") if gap.startswith(path)})
    git(workspace, "add", "src")
    with BashTool(workspace, config=settings(checkpoints=CAPS)) as tool:
        assert f"does not cover {gap}" in tool.run(command).content


def test_steps_that_leave_the_ignore_rules_alone_are_covered(project):
    tool, top, _ = project
    before = picture(top)
    ran(tool, "git status && git reset --hard && git clean -fd")
    tool.undo()
    assert picture(top) == before


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """With a file beyond the store's budget, on the default policy."""
    top = tmp_path_factory.mktemp("crowded")
    write(top, {"data/huge.csv": bytes(2 << 20), "huge.csv": "small"})
    (top / "link").symlink_to("data/huge.csv")
    with BashTool(top, config=Config(checkpoints={"max_store_size": "1M"})) as tool:
        ran(tool, "echo 'ln -s $PWD/data $1' >make_link; bash make_link /tmp/old; bash make_link ~/old")
        yield tool


@pytest.mark.parametrize(
    "command",
    [
        "rm -rf /tmp/old/*",
        "echo >~/old/huge.csv",
        "bash make_link /tmp/new && rm -rf /tmp/new/",
        "bash make_link new && rm new/huge.csv",
        "rm data/huge.csv",
        "cd data && rm *.csv",
        "sort data/huge.csv >data/huge.csv",
        "sort -o data/huge.csv huge.csv",
        "echo | tee link",
        "cp huge.csv data",
        "sed -i s/a/b/ data/*",
        "mv data /tmp/aside",
        "mv data/huge.csv old && rm old",
        "mv data old; mv old older; echo >older/huge.csv",
        "bash -c 'f=data/huge.csv; : >$f'",
    ],
)
def test_a_plain_loss_of_a_file_beyond_the_budget_asks_first(crowded, command):
    result = crowded.run(command)
    assert result.status is Status.REFUSED
    reason = "no room within checkpoints.max_store_size, or on the disk"
    ending = "; an earlier program" if "make_link" in command else ")"
    assert f"does not cover data/huge.csv ({reason}{ending}" in result.content
    assert ("may make a link to it" in result.content) == ("make_link" in command)


def test_what_spares_its_content_does_not_ask_and_any_other_loss_is_reported_at_once(crowded):
    assert ran(crowded, "mv data moved; mv moved data; chmod 600 data/*; wc -c data/* >sizes").notices == ()
    assert ran(crowded, "mkdir d; mv data/huge.csv d; cp sizes d").notices == ()
    ran(crowded, "mv d/huge.csv data")
    ran(
        crowded, "mkdir /tmp/made; rm -rf /tmp/made/* build/; bash make_link /tmp/l; rm -rf /tmp/l dist/cache"
    )
    ran(crowded, "bash make_link /tmp/l && rm -f /tmp/made/*")
    ran(crowded, "rm -r /tmp/l")
    overwrite = {"command": "create", "path": "data/huge.csv", "file_text": ""}
    assert TextEditorTool(crowded).execute(overwrite).status is Status.REFUSED
    for command in ("echo >>data/huge.csv", "python3 -c 'import os; os.remove(\"data/huge.csv\")'"):
        assert (
            "undo cannot bring back what this call changed in data/huge.csv" in ran(crowded, command).content
        )
