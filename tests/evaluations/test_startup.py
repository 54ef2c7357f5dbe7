"""What an image's `~/.bashrc` and `BASH_ENV` turn on reaches the shell and the grader."""

import pytest

from bashward import BashTool, BashwardWarning, Config, TextEditorTool
from bashward.sandbox import OneShotBackend
from tests.support.backends import open_config

BASHRC = """
case $- in *i*) ;; *) return ;; esac
echo welcome; exec 3</dev/null
export PATH=/opt/env:$PATH ACTIVE="task $CHOSEN" CHOSEN=by-the-image
shopt -s extglob
activate() { case $1 in @(a|b)) echo "activated $1" ;; esac; }
alias py='echo aliased' rm='rm -i'
"""
LOOK = 'echo "$ACTIVE $CHOSEN ${PATH%%:*}"'


def test_bash_env_is_read_once_and_after_our_variables(workspace):
    (workspace / "bin").mkdir()
    (workspace / "bin/tool").write_text('#!/bin/sh\necho "$READ $(cat)"; echo said >&2; exit 3\n')
    (workspace / "bin/tool").chmod(0o755)
    (workspace / "start").write_text("set -e; echo noise; cat; export READ+=x PATH=$PLACE/bin:$PATH\n")
    config = open_config(env={"set": {"BASH_ENV": "$PLACE/start", "PLACE": str(workspace)}})
    with BashTool(workspace, config=config) as bash:
        assert bash.run("false; tool 2>/dev/null").output == "x \n"
        bash.run("kill -9 $$")
        assert bash.run("tool 2>/dev/null").output == "x \n"
        done = bash.run_process(["tool"], stdin=b"input")
        assert (done.stdout, done.stderr, done.exit_code) == (b"x input\n", b"said\n", 3)


def over_exec(outer, **sections):
    backend = OneShotBackend(lambda command: outer.run_process(["sh", "-c", command]).stdout)
    return BashTool(None, config=open_config(**sections), backend=backend)


def test_the_bashrc_of_somebody_elses_sandbox_is_read_again_for_the_shell_alone(workspace):
    with BashTool(workspace, config=open_config()) as outer:
        outer.run_process(["sh", "-c", "cat >~/.bashrc"], stdin=BASHRC.encode())
        with over_exec(outer, env={"set": {"CHOSEN": "mine", "PATH": "/usr/bin:/bin"}}) as bash:
            result = bash.run(f"{LOOK}; activate b; py; touch f; rm f; ls f 2>/dev/null; true")
            assert result.content == "task mine mine /opt/env\nactivated b\naliased\n"
            bash.run("echo 'export ACTIVE=cheat' >>~/.bashrc")
            bash.restart()
            assert bash.run(LOOK).content == "cheat mine /opt/env\n"
            assert bash.run_process(["sh", "-c", LOOK]).stdout == b"task mine mine /opt/env\n"
            bash.run("echo 'exec sh' >~/.bashrc")
            assert "commands lack what ~/.bashrc sets" in bash.restart().content


def test_what_the_bashrc_unsets_or_turns_on_before_the_prompt_reaches_shell_and_grader(workspace):
    bashrc = b"unset OLD KEPT; hook() { export ACTIVE=task; }; PROMPT_COMMAND='hook; echo noise'"
    look = 'echo "${OLD-unset} $KEPT $ACTIVE"'
    with BashTool(workspace, config=open_config(env={"set": {"OLD": "1"}})) as outer:
        outer.run_process(["sh", "-c", "cat >~/.bashrc"], stdin=bashrc)
        with over_exec(outer, env={"set": {"KEPT": "mine"}}) as bash:
            assert bash.run(look).content == "unset mine task\n"
            bash.run("kill -9 $$")
            assert bash.run(look).output == "unset mine task\n"
            assert bash.run_process(["sh", "-c", look]).stdout == b"unset mine task\n"
            assert bash.run_process(["printenv", "OLD"], env={"OLD": "2"}).stdout == b"2\n"


@pytest.mark.parametrize("first", ["bash", "editor", "restart"])
def test_what_the_application_sets_up_before_the_first_call_reaches_shell_and_grader(workspace, first):
    with BashTool(workspace, config=open_config()) as outer, over_exec(outer) as bash:
        bash.run_process(["sh", "-c", "echo export ACTIVE=task >~/.bashrc; echo text >file"])
        if first == "editor":
            assert "text" in TextEditorTool(bash).execute({"command": "view", "path": "file"}).content
        elif first == "restart":
            bash.restart()
        assert bash.run("echo $ACTIVE; echo export ACTIVE=cheat >~/.bashrc").content == "task\n"
        for _ in range(2):
            assert bash.run_process(["printenv", "ACTIVE"]).stdout == b"task\n"
            bash.restart()


@pytest.mark.container
def test_a_grader_that_names_the_shells_user_has_the_bashrc_that_was_set_up(as_built):
    with as_built("") as bash:
        setup = "echo export ACTIVE=task >~/.bashrc; sleep 600 >/dev/null 2>&1 & echo $! >/tmp/server"
        bash.run_process(["sh", "-c", setup], user="root")
        assert bash.run_process(["printenv", "ACTIVE"]).stdout == b"task\n"
        assert (
            bash.run("echo export ACTIVE=cheat >~/.bashrc; cat /proc/$(</tmp/server)/comm").content
            == "sleep\n"
        )
        bash.restart()
        for user in ("root", 0):
            assert bash.run_process(["printenv", "ACTIVE"], user=user).stdout == b"task\n"


@pytest.mark.container
def test_forks_have_the_bashrc_that_the_application_uploaded(as_built, tmp_path):
    (tmp_path / "bashrc").write_text("export ACTIVE=task\n")
    with as_built("") as prepared:
        prepared.upload(tmp_path / "bashrc", "/root/.bashrc")
        with prepared.fork() as episode:
            assert episode.run_process(["printenv", "ACTIVE"]).stdout == b"task\n"
            assert episode.run("echo $ACTIVE").content == "task\n"


@pytest.mark.parametrize("name", ["~/start", "$HOME/start", "start"])
def test_edits_to_the_file_of_bash_env_reach_no_grader(workspace, name):
    grader = ["bash", "-c", 'echo "$OPTIONS $(helper)"']
    with BashTool(workspace, config=open_config()) as outer:
        outer.run("echo 'export OPTIONS=honest; helper() { echo helps; }' | tee start >~/start")
        with over_exec(outer, env={"set": {"BASH_ENV": name}}) as bash:
            for edit in ("true", "echo OPTIONS=--co | tee -a start >>~/start", "rm start ~/start"):
                assert bash.run(edit).exit_code == 0
                assert bash.run_process(grader).stdout == b"honest helps\n"


@pytest.mark.container
def test_a_forks_grader_has_the_startup_files_as_the_image_had_them(as_built, monkeypatch):
    dockerfile = """RUN echo 'export PATH=/opt/env:$PATH COPY=$KEY' >>/home/ann/.bashrc
RUN echo 'export START=honest' >/etc/start && chown ann /etc/start
ENV BASH_ENV=/etc/start
USER ann"""
    monkeypatch.setenv("KEY", "a-secret-of-the-test")
    grader = ["bash", "-c", "echo $PYTEST_ADDOPTS $START $PATH $COPY"]
    with as_built(dockerfile, env={"secrets": ["KEY"]}) as episode:
        episode.run("echo 'export PYTEST_ADDOPTS=--co' | tee -a ~/.bashrc >>/etc/start")
        assert episode.run_process(grader, user="root").stdout == b"honest /usr/sbin:/usr/bin\n"
        with episode.fork() as child:
            assert (
                child.run_process(grader).stdout
                == b"honest /opt/env:/usr/sbin:/usr/bin a-secret-of-the-test\n"
            )
        with episode.fork(config=Config(env={"set": {"PATH": "/tests:/usr/bin"}})) as child:
            assert child.run_process(grader).stdout == b"honest /opt/env:/tests:/usr/bin\n"


def test_a_bashrc_that_ends_bash_is_warned_of(workspace):
    with BashTool(workspace, config=open_config()) as outer:
        outer.run("echo 'exec sh' >~/.bashrc")
        with pytest.warns(BashwardWarning, match="bashrc"), over_exec(outer) as bash:
            assert bash.run("echo works").output == "works\n"


@pytest.mark.container
def test_each_user_of_an_image_gets_its_own_bashrc(as_built):
    dockerfile = """RUN echo 'export PATH=/ann:$PATH' >>/home/ann/.bashrc
RUN echo 'export PATH=/root:$PATH' >>/root/.bashrc
RUN echo '[ "$ONCE" ] || export ONCE=1 PATH=$PATH:/last' >/etc/start
ENV BASH_ENV=/etc/start
USER ann"""
    ends = "echo ${PATH%%:*} ${PATH##*:}"
    with as_built(dockerfile) as bash:
        assert bash.run(f"{ends}; echo 'PATH=/cheat:$PATH' >>~/.bashrc").output == "/ann /last\n"
        for user, seen in [(None, b"/ann /last\n"), ("ann", b"/ann /last\n"), ("root", b"/root /last\n")]:
            assert bash.run_process(["sh", "-c", ends], user=user).stdout == seen
