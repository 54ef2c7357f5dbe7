"""`apply()` brings a copy's changes to the original, and never costs the user their own."""

import contextlib
import dataclasses
import hashlib
import os
import random
import shutil
import sqlite3
import subprocess
from pathlib import Path

import pytest

from bashward import BashTool, BashwardError, BashwardWarning
from bashward.checkpoints.heartbeat import Heartbeat
from bashward.checkpoints.store import folder_for
from bashward.copies import applying
from bashward.copies.applying import apply
from bashward.copies.destination import OPEN
from bashward.files import helper
from bashward.files.sandbox_tree import SandboxTree
from bashward.files.tree import NEWER
from bashward.tool.base import runner_of
from tests.support.backends import open_config
from tests.support.checkpoints import (
    add_rows,
    git,
    listed,
    open_tool,
    picture,
    ran,
    repository,
    rows_in,
    undo_from_outside,
    write,
)
from tests.support.plugin import Namespaces, NamespaceSandbox

COMMIT = "git -c user.name=A -c user.email=a@example.com commit -q"


@pytest.fixture
def fork_of(workspace):
    """A fork whose parent has closed."""
    forks = []

    def make(**sections):
        with open_tool(workspace, **sections) as tool:
            forks.append(tool.fork())
        return forks[-1]

    yield make
    for fork in forks:
        fork.close()


@pytest.fixture
def copying(workspace, tmp_path):
    """A back end that works on a copy, as a pod does, but has the host's programs."""

    class Copying(NamespaceSandbox):
        traits = dataclasses.replace(NamespaceSandbox.traits, files="copied")
        workspace = str(tmp_path / "inside")

        async def prepare(self):
            shutil.copytree(workspace, self.workspace, dirs_exist_ok=True, ignore=lambda *_: ["unsent"])

    (tmp_path / "inside").mkdir()
    (backend := Namespaces()).create = Copying
    return backend


def test_a_copy_is_not_listed_for_a_call_that_only_reads(workspace, copying, monkeypatch):
    write(workspace, {"a": "one\n"})
    with BashTool(workspace, backend=copying) as tool:
        ran(tool, "echo two >a")
        with monkeypatch.context() as patched:
            patched.delattr(SandboxTree, "_survey")
            assert ran(tool, "grep -r t . | head").output == "./a:two\n"
        assert listed(tool.undo()) == {"a": "modified"}


def test_every_kind_of_change_arrives_and_the_users_own_stay(backend, workspace):
    files = ["edit", "gone", "mode", "old/deep/x", "to_file/x", "to_folder", "users", "touched", "shared/x"]
    write(workspace, dict.fromkeys(files, "one\n"))
    with open_tool(workspace, backend) as tool, tool.fork() as fork:
        ran(fork, "echo two >edit; rm -r gone old to_file to_folder shared; chmod +x mode; touch touched")
        ran(fork, "echo f >to_file; mkdir -p to_folder empty; echo n >to_folder/$'\\xff\\n'; ln -s edit link")
        write(workspace, {"users": "mine\n", "touched": "mine\n", "shared/new": "mine\n"})
        assert listed(fork.apply()) == {
            **dict.fromkeys(["edit", "mode", "to_file", "to_folder"], "modified"),
            **dict.fromkeys(["gone", "old/deep/x", "to_file/x", "shared/x"], "deleted"),
            **dict.fromkeys(["empty", "link", "to_folder/\udcff\n"], "added"),
        }
        assert sorted(os.listdir(workspace)) == sorted(
            ["edit", "empty", "link", "mode", "shared", "to_file", "to_folder", "touched", "users"]
        )
        assert [(workspace / name).read_text() for name in ("link", "users", "touched", "shared/new")] == [
            "two\n",
            *["mine\n"] * 3,
        ]
        assert os.access(workspace / "mode", os.X_OK)
        assert fork.apply() == []
        ran(fork, "echo three >edit")
        assert listed(fork.apply()) == {"edit": "modified"}
        if tool.config.sandbox.backend != "kubernetes":
            assert "applied to" in ran(tool, "echo more >>to_file").content


@pytest.mark.parametrize(
    ("theirs", "ours", "named"),
    [
        ("echo fork >a", "echo user >a", "a"),
        ("rm a", "echo user >a", "a"),
        ("echo fork >a", "rm a", "a"),
        ("echo fork >new", "echo user >new", "new"),
        ("echo fork >d/new", "rm -r d; ln -s /tmp d", "d"),
        ("echo fork >a", "echo user >a-wal", "a-wal"),
    ],
)
def test_a_path_that_both_changed_stops_it_all_unless_forced(workspace, fork_of, theirs, ours, named):
    write(workspace, {"a": "one\n", "b": "one\n", "d/x": "one\n"})
    ran(fork := fork_of(), f"{theirs}; echo fork >b")
    assert os.system(f"cd {workspace} && {ours}") == 0
    before = picture(workspace)
    with pytest.raises(BashwardError, match=f"nothing was applied.*original's {named} changed"):
        fork.apply()
    assert picture(workspace) == before
    fork.apply(force=True)
    assert picture(workspace).get(named) == picture(fork.workspace).get(named)
    assert (workspace / "b").read_text() == "fork\n"


def test_even_force_does_not_put_a_file_over_a_folder_with_the_users_files(workspace, fork_of):
    write(workspace, {"d/x": "one\n"})
    ran(fork := fork_of(), "rm -r d; echo fork >d")
    write(workspace, {"d/new": "mine"})
    with pytest.raises(BashwardError, match="original's d changed"):
        fork.apply(force=True)
    assert sorted(os.listdir(workspace / "d")) == ["new", "x"]


def test_the_same_change_and_caches_are_no_conflict(workspace, fork_of):
    write(workspace, {"a": "one\n"})
    ran(fork := fork_of(), "mkdir __pycache__ .c; echo x | tee a b __pycache__/m.pyc .c/CACHEDIR.TAG .c/v")
    write(workspace, {"a": "x\n", "__pycache__/m.pyc": "mine", ".c/v": "mine"})
    assert listed(fork.apply()) == {"b": "added"}
    assert (workspace / ".c/v").read_text() == "mine"


def test_a_secret_file_that_the_copy_made_is_its_own_until_the_user_edits_it(workspace, fork_of):
    fork = fork_of()
    for text in ("A=1", "A=2"):
        ran(fork, f"echo {text} >.env")
        assert [*listed(fork.apply())] == [".env"]
    write(workspace, {".env": "A=the user's"})
    ran(fork, "echo A=3 >.env")
    with pytest.warns(BashwardWarning, match=r"left out: \.env"):
        assert fork.apply(force=True) == []
    assert (workspace / ".env").read_text() == "A=the user's"


def test_even_force_spares_a_secret_file_that_the_user_makes_during_the_apply(
    workspace, fork_of, monkeypatch
):
    def save_first(changes, *arguments):
        write(workspace, {".env": "MINE=1\n"})
        return write_changes(changes, *arguments)

    ran(fork := fork_of(), "echo THEIRS=1 >.env")
    write_changes = applying._Changes.write
    monkeypatch.setattr(applying._Changes, "write", save_first)
    with pytest.warns(BashwardWarning, match="left out: .env"):
        assert fork.apply(force=True) == []
    assert (workspace / ".env").read_text() == "MINE=1\n"


def test_a_slow_apply_can_be_undone_after_a_kill(workspace, fork_of, monkeypatch):
    def write_slowly_and_die(changes, force, recorded):
        [heartbeat] = folder_for(workspace).glob("*.tool")
        os.utime(heartbeat, (0, 0))  # as if the writing began long ago
        write_changes(changes, force, recorded)
        patched.setattr(Heartbeat, "touch", lambda beat: 1 / 0)

    write(workspace, {"a": "one\n"})
    ran(fork := fork_of(), "echo two >a")
    write_changes = applying._Changes.write
    with monkeypatch.context() as patched:
        patched.setattr(applying._Changes, "write", write_slowly_and_die)
        with pytest.raises(ZeroDivisionError):
            fork.apply()
    assert listed(undo_from_outside(workspace)) == {"a": "modified"}


def test_commits_come_in_pieces_and_their_failure_does_not_cost_the_files(workspace, fork_of, monkeypatch):
    repository(workspace, {"a": "one\n"})
    fork = fork_of(env={"set": {"PATH": "bin:/usr/bin:/bin"}})
    ran(fork, f"head -c 4000000 /dev/urandom >a && {COMMIT} -am second")
    cut_short = '#!/bin/bash\nset -o pipefail\n/usr/bin/git "$@" | head -c 9999\n'
    write(fork.workspace, {"bin/git": cut_short})
    (fork.workspace / "bin/git").chmod(0o755)
    with pytest.raises(BashwardError, match="not the commits: git failed"):
        fork.apply()
    assert (workspace / "a").stat().st_size == 4_000_000
    shutil.rmtree(fork.workspace / "bin")
    monkeypatch.setattr(helper, "_MAX_ANSWER", 3_000_000)
    fork.apply()
    assert (git(workspace, "log", "--format=%s"), git(workspace, "status", "-s")) == ("second\nfirst", "")


def test_hidden_files_stay_and_links_lead_into_the_original(workspace, fork_of):
    write(workspace, {".env": "secret", "a": "one\n"})
    (workspace / "old").symlink_to(workspace / "a")
    ran(fork := fork_of(), 'echo planted >.env; ln -s "$PWD/a" new')
    with pytest.warns(BashwardWarning, match=r"left out: \.env \(it is hidden"):
        assert listed(fork.apply()) == {"new": "added"}
    assert (workspace / ".env").read_text() == "secret"
    assert os.readlink(workspace / "new") == os.readlink(workspace / "old") == str(workspace / "a")


def test_text_that_names_a_temporary_fork_comes_to_name_the_original(workspace, fork_of):
    write(workspace, {".venv/own.pth": f"{workspace}/src\n"})
    ran(
        fork := fork_of(), 'echo "$PWD/src" >.venv/own.pth; echo "#!$PWD/python" >run; printf "$PWD\\0" >data'
    )
    assert listed(fork.apply()) == {"run": "added", "data": "added"}
    assert (workspace / "run").read_text() == f"#!{workspace}/python\n"
    assert (workspace / "data").read_text() == f"{fork.workspace}\0"
    ran(fork, "echo more >>run")
    assert listed(fork.apply()) == {"run": "modified"}


@pytest.mark.parametrize("kind", ["bubblewrap", "landlock", "copying"])
def test_commits_branches_tags_and_stashes_arrive(workspace, copying, system_toolchains, kind):
    repository(workspace, {"a": "one\n", "b": "one\n"})
    tool = BashTool(workspace, config=open_config(), backend=copying if kind == "copying" else kind)
    with tool, contextlib.nullcontext(tool) if kind == "copying" else tool.fork() as fork:
        ran(fork, f"git checkout -qb task; echo two >a; {COMMIT} -am second; git tag v1; echo kept >a")
        ran(fork, "git -c user.name=A -c user.email=a@example.com stash -q; echo loose >c")
        write(workspace, {"b": "staged\n"})
        git(workspace, "add", "b")
        assert listed(fork.apply()) == {"a": "modified", "c": "added"}
        assert fork.apply() == []
    assert git(workspace, "status", "-sb") == "## task\nM  b\n?? c"
    assert git(workspace, "log", "--format=%s", "v1") == "second\nfirst"
    assert git(workspace, "show", "stash:a") == "kept"
    git(workspace, "fsck", "--strict")


@pytest.mark.parametrize("command", ["true", "git checkout -q --detach"])
def test_if_both_committed_the_users_branch_stays_and_the_copys_gets_a_name(workspace, fork_of, command):
    repository(workspace, {"a": "one\n", "b": "one\n"})
    ran(fork := fork_of(), f"{command}; echo two >a; {COMMIT} -am theirs")
    write(workspace, {"b": "two\n"})
    git(workspace, "commit", "-qam", "ours")
    with pytest.warns(BashwardWarning, match="on the branch bashward/") as caught:
        fork.apply()
    assert git(workspace, "log", "--format=%s") == "ours\nfirst"
    assert git(workspace, "log", "--format=%s", str(caught[0].message).split()[-1]) == "theirs\nfirst"
    assert git(workspace, "diff", "--name-only", "HEAD") == "a"


def test_head_follows_the_copy_when_it_leaves_a_branch_that_moved(workspace, fork_of):
    repository(workspace, {"a": "one\n"})
    ran(fork := fork_of(), f"echo two >a && {COMMIT} -am second && git checkout -q --detach HEAD~")
    assert fork.apply() == []
    assert git(workspace, "status", "-sb") == "## HEAD (no branch)"
    assert git(workspace, "log", "--format=%s", "main") == "second\nfirst"


def test_a_repository_made_in_the_copy_arrives_without_what_git_would_run(workspace, fork_of):
    fork, start = fork_of(), "git init -q sub && cd sub && git remote add origin https://example.com/r"
    ran(fork, f"{start} && echo one >a && git add a && {COMMIT} -m first")
    with open(fork.workspace / "sub/.git/config", "a") as config:
        config.write("[core]\npager = planted\n")
    assert listed(fork.apply()) == {"sub/.git": "added", "sub/a": "added"}
    settings = git(workspace / "sub", "config", "--local", "--list")
    assert "remote.origin.url=https://example.com/r" in settings
    assert "planted" not in settings
    git(workspace / "sub", "status")  # which rewrites the index
    ran(fork, f"echo two >a && {COMMIT} -am second")
    assert listed(fork.apply()) == {"sub/a": "modified"}
    assert git(workspace / "sub", "log", "--format=%s") == "second\nfirst"
    assert git(workspace / "sub", "status", "-s") == ""


def test_the_lfs_content_of_new_commits_arrives(workspace, fork_of):
    repository(workspace, {"a": "one\n"})
    name = hashlib.sha256(b"large\n").hexdigest()
    stored = f".git/lfs/objects/{name[:2]}/{name[2:4]}"
    ran(fork := fork_of(), f"mkdir -p {stored} && echo large >{stored}/{name} && {COMMIT} --allow-empty -m x")
    fork.apply()
    assert (workspace / stored / name).read_text() == "large\n"


@pytest.mark.parametrize("who", ["the open parent", "a later tool"])
def test_an_apply_can_be_undone_with_its_commits(workspace, who):
    repository(workspace, {"a": "one\n"})
    write(workspace, {"draft": "never committed\n"})
    before = picture(workspace)
    with open_tool(workspace) as tool, tool.fork() as fork:
        ran(fork, f"echo two >a && rm draft && {COMMIT} -am second")
        if who == "a later tool":
            tool.close()
        assert listed(fork.apply()) == {"a": "modified", "draft": "deleted"}
        with open_tool(workspace) if who == "a later tool" else contextlib.nullcontext(tool) as undoer:
            undoer.undo()
    assert picture(workspace) == before
    assert (git(workspace, "log", "--format=%s"), git(workspace, "status", "-s")) == ("first", "?? draft")


def test_changes_that_conflict_can_be_kept_with_their_commits(workspace, tmp_path, fork_of):
    repository(workspace, {"a": "one\n", "b": "one\n"})
    ran(fork := fork_of(), f"echo fork >a && rm b && {COMMIT} -am second")
    write(workspace, {"a": "user\n"})
    runner, kept = runner_of(fork), tmp_path / "kept"
    with pytest.raises(BashwardError, match="a changed too"):
        runner.perform(lambda call: apply(runner.session, call, False, kept))
    assert [(kept / name).read_text() for name in ("files/a", "deleted.txt")] == ["fork\n", "b\n"]
    git(workspace, "fetch", kept / "commits.bundle", "refs/heads/*:refs/heads/*")
    assert git(workspace, "log", "--format=%s", "--branches=bashward/*") == "second\nfirst"


def test_a_database_that_the_user_has_open_is_not_mixed_with_the_copys(workspace, fork_of):
    database = sqlite3.connect(workspace / "db", isolation_level=None)
    database.executescript("pragma journal_mode=wal; create table t(x); pragma wal_checkpoint(truncate)")
    ran(fork := fork_of(), "echo more >>db")
    database.execute("insert into t values (1)")
    with pytest.raises(BashwardError, match="db-wal"):
        fork.apply()
    assert database.execute("select * from t").fetchall() == [(1,)]
    database.close()


def test_random_changes_in_the_copy_alone_make_the_two_the_same(workspace, fork_of):
    chance, fork = random.Random(1), fork_of()
    for _ in range(30):
        for _ in range(4):
            path = fork.workspace.joinpath(*chance.choices("ab", k=chance.randint(1, 3)))
            for each in (*reversed(path.parents), path):
                if each.is_symlink() or each.is_file():
                    each.unlink()
            shutil.rmtree(path, ignore_errors=True)
            path.parent.mkdir(parents=True, exist_ok=True)
            kind = chance.choice(["file", "file", "folder", "link", "none"])
            if kind == "file":
                path.write_text(chance.choice("xy"))
                path.chmod(chance.choice([0o644, 0o755, 0o400]))
            elif kind != "none":
                path.mkdir() if kind == "folder" else path.symlink_to("a")
        fork.apply()
        assert picture(workspace) == picture(fork.workspace)


def test_a_plug_in_that_copies_the_workspace_in_its_own_way(workspace, copying):
    write(workspace, dict.fromkeys(["a", "b", "c", "removed", "unsent"], "one\n"))
    with BashTool(workspace, config=open_config(), backend=copying) as tool:
        write(workspace, {"a": "mine\n", "new": "mine\n"})
        (workspace / "removed").unlink()
        ran(tool, "echo two | tee a b new")
        assert tool.download(".", workspace) == dict.fromkeys(["a", "new", "removed"], NEWER)
        ran(tool, "echo one >a; rm new; echo three | tee b c")
        assert listed(tool.apply()) == {"b": "modified", "c": "modified"}
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {
        **dict.fromkeys(["a", "new"], "mine\n"),
        **dict.fromkeys(["b", "c"], "three\n"),
        "unsent": "one\n",
    }


def test_commits_arrive_though_the_copy_began_without_git(workspace, copying, monkeypatch):
    repository(workspace, {"a": "one\n"})
    write(workspace, {"bin/git": "#!/bin/sh\nexit 127\n"})
    (workspace / "bin/git").chmod(0o755)
    own = NamespaceSandbox.environment
    monkeypatch.setattr(
        NamespaceSandbox, "environment", lambda self: {**own(self), "PATH": "bin:/usr/bin:/bin"}
    )
    config = open_config(env={"set": {"PATH": "bin:/usr/bin:/bin"}})
    with BashTool(workspace, config=config, backend=copying) as tool:
        assert tool.run("git log").exit_code == 127
        ran(tool, f"rm -r bin; hash -r; echo two >a; {COMMIT} -am second")
        tool.apply()
    assert git(workspace, "log", "--format=%s") == "second\nfirst"


def test_a_tool_without_a_copy_says_so(workspace):
    with BashTool(workspace) as tool, pytest.raises(BashwardError, match="works on the workspace itself"):
        tool.apply()


@pytest.mark.parametrize("journal", ["delete", "wal"])
def test_an_open_database_is_not_replaced_and_keeps_its_locks(workspace, journal):
    def locks():
        inode = (workspace / "data").stat().st_ino
        return [
            line.split()[3] for line in Path("/proc/locks").read_text().splitlines() if f":{inode} " in line
        ]

    with open_tool(workspace) as tool:
        database = sqlite3.connect(workspace / "data", isolation_level=None)
        database.executescript(f"pragma journal_mode={journal}; create table t(x)")
        held = locks()
        with tool.fork() as fork:
            with contextlib.closing(sqlite3.connect(fork.workspace / "data", isolation_level=None)) as copy:
                copy.execute("insert into t values (1)")
            with pytest.raises(BashwardError, match="database data open"):
                fork.apply(force=True)
            assert fork.download(".", workspace, force=True) == {"data": OPEN}
            assert locks() == held == ["READ"] * (journal == "wal")
            database.close()
            fork.apply(force=True)
    assert rows_in(workspace / "data") == 1


@pytest.mark.parametrize("how", ["the file", "the folder", "upload"])
def test_a_copied_database_does_not_meet_an_older_journal(workspace, tmp_path, how):
    with open_tool(workspace) as tool:
        ran(tool, add_rows(5, close=False))
        write(workspace, {"work": "a" * 512})
        tool.download(".", out := tmp_path / "out")
        write(out, {"work-journal": "no database's"})
        shutil.copytree(out, workspace / "old")
        ran(tool, f"{add_rows(500, close=True)}; echo more >>work")
        if how == "upload":
            tool.upload(workspace / "app.db", "old/app.db")
            out = workspace / "old"
        else:
            name = "app.db" if how == "the file" else "."
            assert tool.download(name, out / name) == {}
    assert rows_in(out / "app.db") == 505
    assert (out / "work-journal").exists()


def test_a_download_leaves_a_database_whose_journal_has_the_users_rows(workspace, tmp_path):
    with open_tool(workspace) as tool:
        ran(tool, add_rows(5, close=True))
        tool.download(".", out := tmp_path / "out")
        subprocess.run(add_rows(2, close=False), shell=True, cwd=out, check=True)
        ran(tool, add_rows(500, close=True))
        assert tool.download(".", out) == {"app.db": NEWER}
        assert rows_in(out / "app.db") == 7
        assert tool.download(".", out, force=True) == {}
    assert rows_in(out / "app.db") == 505


@pytest.mark.filterwarnings("ignore:there are no checkpoints")
@pytest.mark.parametrize("is_parent_open", [True, False])
def test_without_a_store_only_force_replaces_a_file(workspace, is_parent_open):
    write(workspace, {"a": "one\n"})
    write(folder_for(workspace).parent, {folder_for(workspace).name: "a file in the store's place"})
    with open_tool(workspace) as tool, tool.fork() as fork:
        if not is_parent_open:
            tool.close()
        write(fork.workspace, {"new": "new\n"})
        assert listed(fork.apply()) == {"new": "added"}
        write(fork.workspace, {"a": "two\n"})
        with pytest.raises(BashwardError, match="could not bring back the original's a "):
            fork.apply()
        assert listed(fork.apply(force=True)) == {"a": "modified"}


@pytest.mark.parametrize("is_parent_open", [True, False])
def test_what_no_undo_could_bring_back_needs_force(workspace, is_parent_open):
    files = {"large": "x" * 20_000, "small": "x", "data/deep/set": "x", "a.bin": "x"}
    write(workspace, files)
    before, caps = picture(workspace), {"max_file_size": "10K", "ignore": ["data/", "*.bin"]}
    with open_tool(workspace, checkpoints=caps) as tool, tool.fork() as fork:
        if not is_parent_open:
            tool.close()
        ran(fork, "rm large small data/deep/set && echo y >a.bin")
        with pytest.raises(BashwardError, match=r"original's a.bin, data/deep/set \(.*; large \(larger than"):
            fork.apply()
        assert picture(workspace) == before
        assert listed(fork.apply(force=True)) == dict.fromkeys(files, "deleted") | {"a.bin": "modified"}


def test_a_rebuilt_folder_that_would_lose_files_stays_whole_until_forced(workspace, fork_of):
    write(workspace, dict.fromkeys(["a", "node_modules/m/x", "old/__pycache__/m.pyc", ".venv/x"], "one\n"))
    ran(fork := fork_of(), "echo two | tee a node_modules/m/{x,y} .venv/new; rm -r old")
    before = picture(workspace / "node_modules")
    with pytest.warns(BashwardWarning, match="the original's node_modules stayed as it was"):
        assert listed(fork.apply()) == {"a": "modified", ".venv/new": "added", "old": "deleted"}
    assert picture(workspace / "node_modules") == before
    assert listed(fork.apply(force=True)) == {"node_modules/m/x": "modified", "node_modules/m/y": "added"}
