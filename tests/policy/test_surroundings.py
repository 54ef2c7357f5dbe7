"""A question is asked only where the sandbox leaves something of the user's in reach."""

import socket

import pytest

from bashward import Config
from bashward.policy import Policy
from bashward.sandbox.backend import find_backend
from tests.support.policy import WORKSPACE, assert_verdicts

SERVERS = """
    redis-server --port 6390 --daemonize yes
    initdb -D /tmp/pg && pg_ctl -D /tmp/pg -w start
    psql -h localhost -c 'drop table users'
    export PGHOST=/tmp/pg ⟫ dropdb app
    mysql -S /tmp/my.sock -e 'delete from t'
    psql -h /var/run/postgresql -l
    redis-cli flushall
    chromium --headless --screenshot=/tmp/a.png http://localhost:3000
    wrk -d 2s http://127.0.0.1:8000/
    grpcurl -plaintext localhost:50051 list
"""
TEMPORARY = """
    git worktree remove --force /tmp/wt
    git -C /tmp/clone reset --hard HEAD~1
    cd /tmp/clone && git clean -fdx && git checkout -- .
    d=$(mktemp -d) ⟫ git -C "$d" restore src
    sqlite3 -header /tmp/test.db 'DROP TABLE t'
    rm -r /tmp/clone
    ln -s "$PWD/node_modules" /tmp/clone/ ⟫ git -C /tmp/clone clean -fdx && rm -r /tmp/clone/node_modules
    ln -s clone /tmp/latest ⟫ git -C /tmp/latest reset --hard
"""
HOME = """
    mkdir -p ~/.config/app && echo a >~/.config/app/c.toml
    echo a >"$HOME/.npmrc"
    rm -rf ~/.gradle
    git -C ~/clone reset --hard
    echo a >/home/me/.npmrc
    cd /home/me/notes && rm -rf old
"""


@pytest.fixture(autouse=True)
def home(monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")


def judge(**settings):
    config = Config(**settings)
    return Policy.for_sandbox(config, find_backend(config.sandbox.backend).enforces, WORKSPACE)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"sandbox": {"backend": "container", "image": "any"}},
        {"network": {"allow": ["example.com"], "ask": True}},
    ],
)
def test_what_reaches_only_the_sandboxs_own_things_runs(settings):
    for cases in (SERVERS, TEMPORARY, HOME):
        assert_verdicts(judge(**settings), "allow", cases)


@pytest.mark.parametrize(
    "settings",
    [
        {"network": {"allow": ["localhost:5432"]}},
        {"network": {"allow": ["db.example.com:*"]}},
        {"network": {"allow": ["10.0.0.0/8"]}},
        {"network": {"open": True}},
        {"sandbox": {"read": ["/var/run/postgresql"]}},
        {"sandbox": {"network_enforced": False}},
        {"sandbox": {"backend": "none"}},
        {"policy": {"preset": "read-only"}},
    ],
)
def test_a_client_that_may_reach_the_users_server_asks(settings):
    assert_verdicts(judge(**settings), "ask", SERVERS)


def test_a_socket_in_the_workspace_may_be_the_users_server():
    cases = """
        psql -h "$PWD/run" -c 'drop table users'
        psql "host=/home/me/repo/run dbname=app" -f wipe.sql
        export PGHOST=$PWD/run ⟫ dropdb app
        redis-cli -s run/redis.sock flushall
        redis-cli -u unix:///home/me/repo/redis.sock flushall
        psql postgresql://%2Fhome%2Fme%2Frepo/app -f wipe.sql
        psql -h ~/sockets -f wipe.sql
        mysql --socket="$(cat where)" -e 'drop database app'
    """
    assert_verdicts(judge(sandbox={"read": ["~/sockets"]}), "ask", cases)


def test_a_client_asks_before_it_aims_at_another_machine_if_it_could_get_there():
    cases = """
        ab -n 9999 https://example.com/
        grpcurl example.com:443 list
        siege -c 50 example.com
        wrk -s post.lua "$URL"
        redis-cli -h example.com -p 443 del a
        psql postgresql://me@example.com:443/app -f wipe.sql
        etcdctl --endpoints=https://example.com del --prefix a
        k6 run load.js
        locust --headless --host=https://example.com
        pgcli -h example.com -p 443 app
        autocannon https://example.com/
    """
    proxied = judge(network={"allow": ["example.com"]})
    assert_verdicts(proxied, "ask", cases, "another machine")
    assert_verdicts(judge(), "allow", cases)
    local = """
        psql postgresql://me:pw@localhost:5432/app -c "insert into t values ('https://example.com/')"
        redis-cli -u redis://127.0.0.1:6390/0 set home https://example.com
        wrk -s post.lua "http://localhost:$PORT/"
    """
    assert_verdicts(proxied, "allow", local)


def in_workspace(workspace):
    return Policy.for_sandbox(Config(), find_backend("bubblewrap").enforces, str(workspace))


def test_a_client_asks_while_a_server_of_the_users_listens_in_the_workspace(workspace):
    policy, command = in_workspace(workspace), "source .envrc && dropdb app"
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(workspace / "s"))
        server.listen()
        assert_verdicts(policy, "ask", command)
    assert_verdicts(policy, "allow", command)


def test_a_server_asks_before_it_opens_the_users_data(workspace):
    (workspace / "data").mkdir()
    users = "pg_ctl -D data start\nPGDATA=data postgres\nsource .envrc; pg_ctl start\nmongod --dbpath=data"
    assert_verdicts(in_workspace(workspace), "ask", users, "data folder")
    own = "initdb -D new && pg_ctl -D new start\nexport PGDATA=/tmp/pg ⟫ pg_ctl start\npostgres --version"
    assert_verdicts(in_workspace(workspace), "allow", own)


def test_a_clients_shell_escape_is_judged():
    assert_verdicts(judge(), "ask", r"psql -c '\! git push'", "publishes")


def test_what_may_reach_the_users_files_still_asks():
    cases = """
        git -C /tmp/wt stash clear
        git -C /tmp/wt branch -D main
        git -C /tmp/clone push
        git -C /tmp/clone --work-tree=/home/me/repo reset --hard
        git -C /tmp/../home/me/repo reset --hard
        cd /tmp/clone; git clean -fdx
        git -C /tmp worktree remove --force wt
        sqlite3 app.db 'drop table t'
        sqlite3 :memory: "attach 'app.db' as a; drop table a.t"
        rm -rf ~
        rm -rf ~/*
        rm -rf ~/repo/src
        git -C ~/repo reset --hard
        cd /tmp && git -C ~/repo reset --hard
        git -C /tmp -C "$HOME/repo" clean -fdx
        cd /tmp && git -C /home/me/repo submodule foreach 'git reset --hard'
        cd /tmp && sqlite3 file:/home/me/repo/app.db 'drop table t'
        cd /tmp/clone; env -C . git reset --hard
        cd /tmp && uv --directory /home/me/repo run git reset --hard
        cd /tmp && pnpm -C ~/repo exec git clean -fdx
        cp -s "$PWD/app.db" /tmp/a.db; sqlite3 /tmp/a.db 'drop table t'
        pg_virtualenv git reset --hard
        echo a >.jj/repo/config.toml
        rm -rf /home/me
        ln -s "$PWD" ~/go/src/app ⟫ cd ~/go/src/app && git checkout -- .
        (cd /tmp && ln -s ../home/me/repo/app.db) ⟫ sqlite3 /tmp/app.db 'drop table t'
        ln -s "$PWD/data" /tmp ⟫ rm -rf /tmp/data/
        ln -sr data ~/data ⟫ ln -s ~/data /tmp/d ⟫ rm /tmp/d/*
    """
    assert_verdicts(judge(), "ask", cases)


@pytest.mark.parametrize("sandbox", [{"backend": "none"}, {"persist_home": True}, {"write": ["~"]}])
def test_a_home_that_is_kept_or_shared_is_not_scratch(sandbox):
    assert_verdicts(judge(sandbox=sandbox), "ask", HOME)


def test_emptying_the_whole_home_asks_wherever_the_workspace_is(monkeypatch):
    monkeypatch.setenv("HOME", "/root")
    assert_verdicts(judge(), "ask", "rm -rf ~\nrm -rf ~/*\nrm -rf $HOME/.*\nrm -rf ~/*/*")


def test_on_landlock_a_sessions_tmpdir_is_scratch_by_its_real_path(monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", "/srv/state")
    policy = judge(sandbox={"backend": "landlock"})
    assert policy.check("touch a; rm -r b", "/srv/state/bashward/sessions/1/landlock/tmp").verdict == "allow"


def test_a_temporary_folder_that_the_user_shared_is_not_scratch():
    assert_verdicts(judge(sandbox={"write": ["/tmp"]}), "ask", TEMPORARY)
    assert_verdicts(judge(sandbox={"write": ["/tmp/clone/data"]}), "ask", "rm -r /tmp/clone")


def test_narrowing_a_find_does_not_make_it_riskier():
    narrowed = """
        find . -name __pycache__ -not -path './.venv/*' -type d -exec rm -rf {} +
        find . ! -path './.git/*' -name '*.pyc' -delete
        find . -not -type l -name '*.pyc' -delete
    """
    assert_verdicts(judge(), "allow", narrowed)
    negated = r"""
        find . -not -name '*.pyc' -delete
        find . ! \( -type f -name '*.pyc' \) -delete
        find . ! \( \( -size 0 \) -name '*.pyc' \) -delete
        find . -name '*.pyc' -o -delete
    """
    assert_verdicts(judge(), "ask", negated)


def test_jj_runs_as_git_does():
    assert_verdicts(judge(), "allow", "jj\njj status\njj --no-pager -R . log -r @\njj git push --dry-run")
    assert_verdicts(judge(), "ask", "jj git push\njj -R . op abandon ..@-\njj util exec rm")


def test_options_before_a_subcommand_and_gits_listing_options_are_read():
    assert_verdicts(judge(), "allow", "helm -n web list\ncorepack enable\nsystemctl --user status app")
    assert_verdicts(judge(), "ask", "helm -n list uninstall web", "live systems")
    listings = "git branch --column --no-contains main\ngit tag --no-merged main\ngit reflog --format=%gs"
    assert_verdicts(judge(policy={"preset": "read-only"}), "allow", listings)


@pytest.mark.parametrize(
    ("pointer", "text"),
    [(".jj/repo", "/home/me/main/.jj/repo"), (".git", "gitdir: /home/me/main/.git/worktrees/a\n")],
)
def test_the_repository_of_a_second_checkout_is_no_scratch(workspace, pointer, text):
    (workspace / ".jj").mkdir()
    (workspace / pointer).write_text(text)
    assert_verdicts(in_workspace(workspace), "ask", "rm -rf ~/main\nrm -rf /home/me/main/.git/refs")
    assert_verdicts(in_workspace(workspace), "allow", "rm -rf ~/other")
