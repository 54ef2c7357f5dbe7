"""A named session goes on where its last finished call left it."""

import base64
import json
import os
import stat

import pytest

from bashward import Approval, BashTool, BashwardError, Config, Status, Verdict
from bashward.config import state_directory
from bashward.errors import ConfigError
from bashward.session import journal, ledger, store
from tests.support.backends import open_config

SET_UP = r"""
mkdir -p 'a b/c'; cd 'a b'; pushd c >/dev/null
export EXPORTED='two
lines "$x" \' ; plain=$'\001\177\377\r'; declare -i count=3; readonly fixed=1; declare -n alias_of=count
list=(one 'two words' $'\001'); declare -A table=([a]=1 [ab]=2 [b]=$'x\001' ['k y']=4 [ba]=5)
greet() { cat <<END
hello $1
END
}
shopt -s extglob
match() { case $1 in @(a|b)) echo yes;; esac; }; shopt -u extglob; export -f match
shopt -s expand_aliases nullglob; shopt -u sourcepath; alias ll="echo it\\'s"
set -u -o pipefail +B; umask 027; set -- first 'second word'; trap 'echo got' USR1; trap ': failed' ERR
unset PAGER; export -n EDITOR; PATH=/opt/tools:$PATH; IFS=:
"""
SHOW = r"""
dirs -l; declare -p EXPORTED plain count fixed alias_of list EDITOR PATH IFS OLDPWD | cat -v
for key in a ab b 'k y' ba; do printf '%q ' "${table[$key]}"; done
greet you; bash -O extglob -c 'match a'; ll
echo "$- $BASHOPTS $SHELLOPTS ${PAGER-unset} $# $2"; umask; trap -p USR1 ERR
"""


def stored_bytes():
    return b"".join(path.read_bytes() for path in state_directory().rglob("*") if path.is_file())


def test_the_whole_state_of_the_shell_comes_back(reopen):
    with reopen(approver=lambda request: True) as bash:
        assert bash.run(SET_UP).content == "[no output]"
        before = bash.run(SHOW)
    assert (before.exit_code, before.notices) == (0, ())
    assert "hello you\nyes\nit's\n" in before.content
    for _ in range(2):
        with reopen(approver=lambda request: True) as bash:
            assert bash.run(SHOW).content == before.content


def test_each_back_end_keeps_the_shell_the_home_and_tmp_or_says_that_it_cannot(backend, workspace):
    config, name = open_config(**backend), backend["sandbox"]["backend"]
    if name in ("namespaces", "kubernetes"):
        with pytest.raises(BashwardError, match=f"the '{name}' back end cannot keep a session"):
            BashTool(workspace, config=config, session="work")
        return
    files = "" if name == "none" else "echo h >~/kept; echo t >${TMPDIR:-/tmp}/kept;"
    with BashTool(workspace, config=config, session="work") as bash:
        assert bash.run(f"mkdir sub; cd sub; {files} x=1; f() {{ echo ${{PWD##*/}} $x; }}").exit_code == 0
    with BashTool(workspace, config=config, session="work") as bash:
        assert bash.run("f").content == "sub 1\n"
        if files:
            assert bash.run("cat ~/kept ${TMPDIR:-/tmp}/kept; echo more >>~/kept").content == "h\nt\n"


def test_sessions_are_apart_from_each_other_and_from_other_workspaces(reopen, tmp_path):
    with reopen("alice") as bash:
        bash.run("pin=2031; echo $pin >~/pin")
    (tmp_path / "other").mkdir()
    for other in (reopen("bob"), reopen(None), BashTool(tmp_path / "other", session="alice")):
        with other as bash:
            assert bash.run("echo ${pin-none}; ls ~/pin 2>/dev/null").output == "none\n"


def test_a_function_that_changes_the_state_is_saved_too(reopen):
    with reopen() as bash:
        bash.run("n=0; bump() { n=$((n + 1)); }")
        bash.run("true")
        bash.run("bump")
    with reopen() as bash:
        assert bash.run("echo $n").content == "1\n"


@pytest.mark.parametrize(
    ("set_up", "show"),
    [
        ("set -o posix", "echo $SHELLOPTS $POSIXLY_CORRECT"),
        ("set -a; x=1", "y=2; env | grep -c '^[xy]='; env | grep -c __bw_"),
        ("set -xE", "echo $-"),
        ("shopt -s lastpipe", "echo 1 | read x; echo ${x-none}"),
        ("set -fC; unset IFS HOME", "echo * $- ${IFS-none} ${HOME-none}"),
        ("shopt -s extdebug xpg_echo; x='a\\tb'; f() { :; }", "printf %s $x; declare -F f | cut -c1"),
        ("declare() { echo mine; }; cd() { echo mine too; }; x=1", "declare; cd; echo $x"),
        ("trap 'echo next' DEBUG", "trap -p DEBUG"),
        ("mkdir $'a\\nb\\377'; cd a*", "pwd | cat -v"),
        ("export LC_ALL=C; x=é; GLOBIGNORE=x", "echo $x ${#x}; shopt dotglob"),
        ("x=$(head -c 300000 /dev/zero | tr '\\0' '\"')", "echo ${#x}"),
    ],
)
def test_unusual_states_come_back(reopen, set_up, show):
    with reopen(settings={"policy": {}}) as bash:
        assert bash.run(set_up).exit_code == 0
        before = bash.run(show)
    with reopen(settings={"policy": {}}) as bash:
        assert bash.run(show).content == before.content
    assert not before.notices or before.notices == ("exit code 1",)


def test_saving_the_state_leaves_the_directory_as_it_was_spelled(reopen):
    with reopen(approver=lambda request: True) as bash:
        bash.run("mkdir real; ln -s real link; set -o posix; cd link")
        assert bash.run("echo ${PWD##*/}").content == "link\n"


def test_a_state_that_is_too_large_loses_only_its_largest_part(reopen, monkeypatch):
    monkeypatch.setattr("bashward.session.snapshots.MAX_STATE_BYTES", 100_000)
    with reopen() as bash:
        bash.run("huge=$(seq 30000); small=kept")
    with reopen() as bash:
        result = bash.run("echo $small ${huge-gone}")
    assert result.output == "kept gone\n"
    assert result.notices[0].endswith("could not be given the old one's variable huge")


def test_reopening_does_not_renew_the_disk_limit(reopen):
    settings = {"limits": {"disk": "20M"}}
    with reopen(settings=settings) as bash:
        assert bash.run("head -c 15M /dev/zero >~/first").exit_code == 0
    with reopen(settings=settings) as bash:
        result = bash.run("head -c 15M /dev/zero >/tmp/second; sleep 400")
        assert "disk" in result.content
        assert bash.run("truncate -s 0 ~/first /tmp/second").exit_code == 0


def test_a_credential_is_not_handed_to_the_shell_that_had_its_stand_in(reopen):
    credential = {"hosts": ["api.example.test"], "env": "TOKEN"}
    settings = {"network": {"allow": ["api.example.test"], "credentials": [credential]}}
    with reopen(settings=settings, secrets={"TOKEN": "real-7d41c09be25a"}) as bash:
        bash.run("copy=$TOKEN")
    with reopen(settings=settings, secrets={"TOKEN": "real-7d41c09be25a"}) as bash:
        assert bash.run('[[ $copy == "$TOKEN" && $copy != real-* ]]').exit_code == 0


def test_the_diff_and_undo_go_on_where_they_were(reopen, workspace):
    with reopen() as bash:
        bash.run("echo one >first")
        bash.run("echo two >second")
    with reopen() as bash:
        assert [change.path for change in bash.changes()] == ["first", "second"]
        assert [change.path for change in bash.undo()] == ["second"]
    assert os.listdir(workspace) == ["first"]


def test_a_restart_is_not_undone_by_reopening(reopen):
    with reopen() as bash:
        bash.run("x=1; cd /tmp")
        bash.restart()
    with reopen() as bash:
        assert bash.run("echo ${x-gone} ${PWD##*/}").content == "gone workspace\n"


def test_jobs_that_were_lost_are_named_once_even_if_nobody_called_in_between(reopen):
    with reopen() as bash:
        bash.run("job start 'sleep 400'; (while :; do echo noise; done) & x=kept")
    with reopen():
        pass
    with reopen() as bash:
        result = bash.run("echo $x")
        assert result.output == "kept\n"
        [notice] = result.notices
        assert "these have ended: sleep 400; ( while :; do" in notice
    with reopen() as bash:
        assert bash.run("true").notices == ()


def test_a_directory_that_is_gone_is_reported(reopen, workspace):
    with reopen() as bash:
        bash.run("mkdir build; cd build; x=1")
    (workspace / "build").rmdir()
    with reopen() as bash:
        result = bash.run("echo $x")
    assert result.output == "1\n"
    assert f"could not be given the old one's directory; it is in {workspace}" in result.content


def test_the_policy_still_knows_the_shell_and_what_was_approved_for_good(reopen):
    def always(request):
        return Approval(True, remember=request.rules)

    def verdicts(bash):
        return [bash.check(text).verdict for text in ("git push", "touch $name", "mark forbidden")]

    settings = {"policy": {"preset": "dev", "deny": ["touch forbidden"]}}
    with reopen(approver=always, settings=settings) as bash:
        at_first = verdicts(bash)
        bash.run("name=forbidden; mark() { touch $1; }")
        bash.run("git push")
        learnt = verdicts(bash)
    assert learnt[0] is Verdict.ALLOW
    assert all(new is not old for new, old in zip(learnt, at_first, strict=True))
    with reopen(settings=settings) as bash:
        assert verdicts(bash) == learnt


@pytest.mark.parametrize("token", ["tok-4c1d9e77b2a05f38", 'pa$s"w0rd\\ of\ntwo `lines` 81f3'])
def test_no_secret_of_the_application_is_stored_and_a_new_value_takes_its_place(reopen, monkeypatch, token):
    settings = {"env": {"secrets": ["TOKEN"]}}
    monkeypatch.setenv("TOKEN", token)
    with reopen(settings=settings) as bash:
        bash.run('header="Bearer $TOKEN"; both=(a "$TOKEN"); coded=$(printf %s "$TOKEN" | base64 -w0)')
        bash.run("rm -f file")
    stored = stored_bytes()
    for form in (token, json.dumps(token)[1:-1], token[-8:], base64.b64encode(token.encode()).decode()):
        assert form.encode() not in stored

    monkeypatch.setenv("TOKEN", 'the-new-$value"-93ab07')
    with reopen(settings=settings) as bash:
        bash.resolve(bash.pending().id, False)
        result = bash.run('[[ $header == "Bearer $TOKEN" && ${both[1]} == "$TOKEN" ]] && echo ${#TOKEN}')
    assert result.output == "22\n"
    assert "could not be given the old one's variable coded" in result.content


def test_new_settings_count_for_variables_that_no_command_has_set(reopen):
    with reopen(settings={"env": {"set": {"STAGE": "old", "MINE": "old"}}}) as bash:
        bash.run("MINE=changed")
    with reopen(settings={"env": {"set": {"STAGE": "new", "MINE": "new"}}}) as bash:
        assert bash.run("echo $STAGE $MINE").content == "new changed\n"


def test_a_session_that_is_open_says_who_has_it(reopen):
    with reopen() as first:
        second = reopen()
        with pytest.raises(BashwardError, match=f"'work' is open in process {os.getpid()} on "):
            second.run("true")
        with pytest.raises(BashwardError, match="is open in process"):
            store.remove_session(first.workspace, "work")
        first.run("x=1")
    with second:
        assert second.run("echo $x").content == "1\n"


@pytest.mark.parametrize("name", ["", "../up", "a/b", ".hidden", "-x", "two words", "é", "x" * 129, 7])
def test_a_bad_name_is_refused(workspace, name):
    with pytest.raises(BashwardError, match="a session's name has up to 128 letters"):
        BashTool(workspace, session=name)


def test_the_files_are_private_and_out_of_the_sandboxs_sight(reopen):
    with reopen() as bash:
        [folder] = (each.folder for each in store.stored_sessions(bash.workspace))
        assert "No such file" in bash.run(f"cat {folder}/journal.jsonl").output
    for path in (folder.parent, folder, *folder.iterdir()):
        assert not stat.S_IMODE(path.stat().st_mode) & 0o077, path


def test_a_torn_last_line_is_dropped_but_damage_and_a_newer_format_are_refused(reopen):
    with reopen() as bash:
        bash.run("x=1")
    [journal] = state_directory().glob("sessions/*/journal.jsonl")
    whole = journal.read_bytes()
    journal.write_bytes(whole + b'{"shell/variable x": "x=2')
    for _ in range(2):
        with reopen() as bash:
            assert bash.run("echo $x").content == "1\n"
    for content, complaint in (
        (whole + b"nonsense\n", "is damaged"),
        (whole + b'{"question": 7}\n', "is damaged"),
        (whole + b'{"shell/nonsense": "x"}\n', "is damaged"),
        (whole.replace(b'"version": 1', b'"version": 2'), "has format version 2"),
    ):
        journal.write_bytes(content)
        with pytest.raises(BashwardError, match=complaint), reopen():
            pass
        assert journal.read_bytes() == content


def test_the_journal_stays_small_and_old_calls_still_do_not_run_again(reopen, workspace, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_RESULTS", 3)
    given = {"command": "echo >>runs; seq 5000"}
    with reopen() as bash:
        results = [bash.execute(given, call_id=f"call_{number}") for number in range(60)]
    [journal] = state_directory().glob("sessions/*/journal.jsonl")
    assert journal.stat().st_size < 1_300_000 < sum(len(result.content) for result in results)
    with reopen() as bash:
        assert bash.execute(given, call_id="call_59") == results[59]
        assert "no longer kept" in bash.execute(given, call_id="call_0").content
    assert (workspace / "runs").read_text() == "\n" * 60


def test_an_id_that_comes_with_another_input_is_a_new_call(reopen):
    with reopen() as bash:
        for command, printed in (("echo ${x-0}", "0\n"), ("x=1", ""), ("echo ${x-0}", "1\n")):
            assert bash.execute({"command": command}, call_id="t0").output == printed


def test_a_call_does_not_run_if_its_start_cannot_be_saved(reopen, workspace, monkeypatch):
    def disk_is_full(*arguments):
        raise OSError(28, "No space left on device")

    with reopen() as bash:
        bash.run("x=1")
        with monkeypatch.context() as patch:
            patch.setattr("bashward.session.journal._write_line", disk_is_full)
            with pytest.warns(match="cannot save the session"):
                result = bash.run("touch ran")
        assert result.status is Status.REFUSED
        assert "No space left" in result.content
        bash.run("y=2")
    assert not (workspace / "ran").exists()
    with reopen() as bash:
        assert bash.run("echo $x$y").content == "12\n"


def test_a_step_that_found_the_disk_full_is_saved_once_there_is_room(reopen, workspace, monkeypatch):
    write_line = journal._write_line

    def fills_up(descriptor, record, offset):
        if "shell/variable x" not in record:
            return write_line(descriptor, record, offset)
        os.pwrite(descriptor, b'{"half": "' + b"x" * 9000, offset)
        raise OSError(28, "No space left on device")

    call = {"command": "x=1; echo once >>log; echo done"}
    with reopen() as bash, monkeypatch.context() as patch:
        patch.setattr(journal, "_write_line", fills_up)
        with pytest.warns(match="cannot save the session"):
            bash.execute(call, call_id="t1")
    with reopen() as bash:
        assert bash.execute(call, call_id="t1").content == "done\n"
        assert bash.run("echo $x; cat log").content == "1\nonce\n"


@pytest.mark.parametrize("is_rotated", [False, True])
def test_a_value_from_a_secret_file_is_neither_stored_nor_shown_later(reopen, workspace, is_rotated):
    with reopen() as bash:
        bash.run("true")
        (workspace / ".envrc").write_text("export DB_PASSWORD=Sunflower-2031\n")
        bash.run('. ./.envrc; url="db://$DB_PASSWORD"; other=kept')
    [session] = store.stored_sessions(workspace)
    assert "Sunflower" not in (session.folder / "journal.jsonl").read_text()
    if is_rotated:
        (workspace / ".envrc").write_text("export DB_PASSWORD=Moonflower-2032\n")
    with reopen() as bash:
        result = bash.run("echo $other ${#url} $DB_PASSWORD")
    assert result.output == ("kept 0\n" if is_rotated else "kept 19 [REDACTED:DB_PASSWORD]\n")
    assert ("variable DB_PASSWORD" in result.content) == is_rotated


def test_a_session_goes_on_after_the_state_directory_has_moved(reopen, workspace, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "here"))
    with reopen() as bash:
        bash.run("echo kept >~/file; place=~/file; touch new")
        request = bash.run('cat "$place"; rm "$place"').request
    (tmp_path / "here").rename(tmp_path / "there")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "there"))
    with reopen() as bash:
        assert bash.resolve(request.id, True).content == "kept\n"
        assert [change.path for change in bash.changes()] == ["new"]


def test_kubernetes_refuses_a_session_by_name(workspace):
    config = Config(sandbox={"backend": "kubernetes", "image": "debian"})
    with pytest.raises(ConfigError, match="the 'kubernetes' back end cannot keep a session"):
        BashTool(workspace, config=config, session="work")


def test_a_kept_home_is_the_workspaces_in_a_session_too(workspace):
    config = Config(sandbox={"persist_home": True})
    with BashTool(workspace, config=config, session="first", approver=lambda request: True) as bash:
        bash.run("echo installed >~/tool")
    with BashTool(workspace, config=config, session="second") as bash:
        assert bash.run("cat ~/tool").content == "installed\n"


@pytest.mark.parametrize(("text", "is_told"), [("setsid -f sleep 99", True), ("setsid -w true", False)])
def test_a_lost_daemon_is_told_of_only_if_there_was_one(reopen, text, is_told):
    with reopen() as bash:
        assert bash.run(text).exit_code == 0
    with reopen() as bash:
        assert ("background jobs do not survive" in bash.run("true").content) is is_told
