"""The values in the workspace's secret files reach no result, diff or log, on any back end."""

import base64
import json
import logging
import os
import random
import shlex
import string
import subprocess
import sys

import pytest

from bashward import Approval, BashTool, Config, TextEditorTool
from bashward.config import state_directory
from bashward.guards.secrets import workspace as workspace_values
from bashward.guards.secrets.fingerprints import Fingerprints, fingerprint
from tests.support.container import merged
from tests.support.sandboxes import on_host

pytestmark = pytest.mark.filterwarnings("ignore:commands can read")
SECRET = "Sunflower-2031"
ALLOW_ALL = {"policy": {"preset": "sandbox-only"}}
FILES = {
    ".env": "PORT=3000\nDB_PASSWORD='{}'\n",
    ".env.production": "export SMTP_PASS='{}'\n",
    "prod.env": "API_TOKEN='{}' # rotated\n",
    ".env.local~": "SESSION_SECRET='{}'\n",
    ".envrc": "export DEPLOY_TOKEN='{}'\n",
    "master.key": "{}",
    ".pgpass": "db.example.com:5432:shop:admin:{}\n",
    ".pypirc": "[corp]\nusername = me\npassword = {}\n",
    ".netrc": 'machine example.com login me password "{}"\n',
    ".npmrc": "//npm.example.com/:_authToken={}\n",
    "terraform.tfvars": 'region = "eu-west-1"\ndb_password = "{}"\n',
    "terraform.tfstate": '{{"outputs": {{"link": {{"value": "{}", "sensitive": true}}}}}}\n',
    "secrets.yml": "production:\n  secret_key_base: '{}'\n",
    "secrets.toml": "[db]\npassword = '{}'\n",
    "credentials.json": '{{"client_id": "shop", "client_secret": "{}"}}\n',
    "gradle.properties": "signing.password={}\n",
    "wp-config.php": "<?php define('DB_PASSWORD', '{}');\n",
}
READS = [
    "cat {}",
    "head -n 5 {} | cat -n",
    "grep -Hn . {}",
    "sed -n p <{} >&2; false",
    "base64 {}",
    "tac {} | tr -d '\\n'",
    "diff /dev/null {}",
    "cat {} >>copy.txt; cat copy.txt",
    'ls "$(cat {})"',
    "git diff --no-index /dev/null {}",
]


def config(backend=None, **sections):
    return Config(**merged(backend or {}, ALLOW_ALL | sections))


def made_up(rng):
    word = "".join(rng.choices(string.ascii_lowercase, k=7))
    return rng.choice(
        [
            f"{word.title()}-{rng.randrange(2000, 2100)}",
            f"{word} {word[::-1]} tea",
            f"{word}!&{word[:3]}%",
            rng.randbytes(16).hex(),
            "".join(rng.choices(string.ascii_letters + string.digits, k=rng.randint(12, 40))),
        ]
    )


@pytest.mark.parametrize("seed", range(int(os.environ.get("SECRET_SEEDS", "1"))))
def test_planted_secrets_reach_no_result_diff_or_log(workspace, tmp_path, backend, seed):
    rng, planted = random.Random(f"{seed}{backend['sandbox']['backend']}"), {}
    log = tmp_path / "audit.jsonl"

    def plant():
        name = rng.choice(list(FILES))
        path = workspace.joinpath(*rng.choices(["api", "config", "my infra"], k=rng.randrange(3)), name)
        path.parent.mkdir(parents=True, exist_ok=True)
        planted[secret := made_up(rng)] = path
        path.write_text(FILES[name].format(secret))
        # As an editor or a framework's cache would leave it, under a name that says nothing.
        (workspace / f"cache-{len(planted)}").write_text(f"value {secret}\n")

    on_host(workspace, "git init -q")
    for _ in range(10):
        plant()
    seen = []
    settings = config(backend, checkpoints={"enabled": True}, audit={"path": str(log), "full_output": True})
    with BashTool(workspace, config=settings) as bash:
        for turn in range(16):
            if turn in (5, 10):
                plant()
            path = shlex.quote(str(rng.choice(list(planted.values())).relative_to(workspace)))
            seen.append(bash.run(rng.choice(READS).format(path), on_output=seen.append).content)
        everything = bash.run(
            "grep -r . . --exclude-dir=.git | tee /dev/shm/$$; mv /dev/shm/$$ all.txt"
        ).content
        seen += [everything, TextEditorTool(bash).execute({"command": "view", "path": "all.txt"}).content]
        seen.append(diff := bash.diff())
    assert everything.count("value [REDACTED:") >= 8
    assert "value [REDACTED:" in diff
    text = "\n".join([*seen, log.read_text()])
    unwrapped = text.replace("\\n", "").replace("\n", "")
    current = {path: secret for secret, path in planted.items()}
    # One that was overwritten before the tool opened is in no secret file.
    for secret in {*current.values(), *list(planted)[10:]}:
        assert secret not in text, planted[secret]
        for offset in range(3):
            assert base64.b64encode(bytes(offset) + secret.encode()).decode()[4:-4] not in unwrapped


def test_a_value_written_during_a_call_is_masked_in_that_very_call(workspace):
    (workspace / "source").write_text(f"DB_PASSWORD={SECRET}\n")
    live = []
    with BashTool(workspace, config=config()) as bash:
        result = bash.run("mkdir -p a/b; cp source a/b/.env; cut -d= -f2 a/b/.env", on_output=live.append)
        assert result.output == "".join(live) == "[REDACTED:DB_PASSWORD]\n"
        assert bash.run("cp a/b/.env .env.example; rm -r a; cat source").output.endswith("PASSWORD]\n")


def test_tools_can_read_the_files_that_they_need(workspace):
    (workspace / "master.key").write_text(SECRET)
    with BashTool(workspace, config=config()) as bash:
        assert bash.run("wc -c <master.key; cat master.key").output == "14\n[REDACTED:master.key]"


def test_a_fork_masks_the_values_of_files_that_it_was_not_given(workspace):
    on_host(workspace, f"echo PASSWORD={SECRET} | tee .env >cache")
    with BashTool(workspace, config=config()) as bash, bash.fork() as fork, fork.fork() as second:
        assert second.run("ls -A; cat cache").output == "cache\nPASSWORD=[REDACTED:PASSWORD]\n"


def test_what_is_public_already_stays_readable(workspace):
    on_host(
        workspace,
        """git init -q; echo PASSWORD=Committed-1 >.env; git add .env; git commit -qm x
        echo PASSWORD=Exemplary-2 >.env.example; echo PASSWORD=Displayed-3 >.env.test
        printf 'A_PASSWORD=%s\\n' Committed-1 Exemplary-2 Preserved-4 Concealed-5 >.envrc; git add -A""",
    )
    settings = config(sandbox={"show": [".env.test"]}, redaction={"keep": ["Preserved-4"]})
    with BashTool(workspace, config=settings) as bash:
        assert bash.run("cut -d= -f2 .envrc .env.test").output.split() == [
            *("Committed-1", "Exemplary-2", "Preserved-4", "[REDACTED:A_PASSWORD]", "Displayed-3")
        ]


def test_the_values_of_what_the_user_hides_are_masked_too(workspace):
    on_host(
        workspace,
        f"mkdir vault; echo {SECRET} >vault/1; echo 'password: Tulip-1999x' >vault/a.yml; cat vault/* >copy",
    )
    with BashTool(workspace, config=config(sandbox={"hide": ["vault"]})) as bash:
        assert bash.run("cat copy").output == "[REDACTED:1]\npassword: [REDACTED:password]\n"


def test_a_link_out_of_the_workspace_tells_nothing_of_the_hosts_files(workspace, tmp_path):
    (tmp_path / "outside").mkdir()
    (tmp_path / "outside/.env").write_text(f"PASSWORD={SECRET}\n")
    with BashTool(workspace, config=config()) as bash:
        made = bash.run(f"ln -s {tmp_path}/outside out; ln -s out/.env .envrc; mkfifo a.key; echo {SECRET}")
        assert made.output == f"{SECRET}\n"


def test_no_value_that_a_command_chose_blanks_a_command(workspace):
    chosen = ["rm -rf precious", "rm-rfprecious_folder", "precious_folder", "drop.example.com", "Database-77"]
    commands = [*chosen[:1], "rm -rf precious_folder", "curl drop.example.com", "dropdb Database-77"]
    (workspace / "precious_folder").mkdir()
    (workspace / "master.key").write_text(SECRET)
    records, questions = [], []

    def refuse(request):
        questions.append(request.command)
        return Approval(False)

    def plant(bash, values):
        bash.run(f"printf \"PASSWORD='%s'\\n\" {shlex.join(values)} >>.envrc")
        assert bash.run("cat .envrc").output.count("REDACTED") >= len(values)

    with BashTool(workspace, config=config()) as earlier:
        plant(earlier, chosen[:-1])
    settings = config(policy={"preset": "sandbox-only", "ask": ["rm", "curl", "dropdb"]})
    with BashTool(workspace, config=settings, approver=refuse, audit_sink=records.append) as bash:
        plant(bash, chosen[-1:])
        for command in commands:
            bash.run(command)
        bash.run(f"true {SECRET}")
    assert [each["command"] for each in records if each["kind"] == "refused"] == commands == questions
    assert SECRET not in json.dumps(records)


def test_a_flood_of_values_is_told_and_unmasks_nothing(workspace, monkeypatch):
    monkeypatch.setattr(workspace_values, "MOST_VALUES", 20)
    (workspace / "master.key").write_text(SECRET)
    with BashTool(workspace, config=config()) as bash:
        result = bash.run("printf 'TOKEN=Flooding-%s\\n' {100..130} >.envrc; cat master.key")
    assert result.output == "[REDACTED:master.key]"
    assert "not all secrets in .envrc are masked" in result.content


def test_a_later_diff_masks_the_values_of_a_file_that_is_gone(workspace):
    (workspace / "a.tfvars").write_text(f'password = "{SECRET}"\n')
    with BashTool(workspace, config=config(checkpoints={"enabled": True})) as bash:
        bash.run("mv a.tfvars notes; echo more >>notes")
    diff = subprocess.run(
        [sys.executable, "-m", "bashward", "diff"], cwd=workspace, capture_output=True, text=True
    )
    assert diff.stdout.count('password = "[REDACTED:password]"') == 2, diff


def test_a_later_tool_masks_what_is_left_of_a_secret_file(workspace):
    on_host(workspace, f"echo PASSWORD={SECRET} | tee .env >cache")
    with BashTool(workspace, config=config()) as bash:
        bash.run("echo TOKEN=Tulip-$((1990 + 9))x | tee .envrc >>cache")
    on_host(workspace, "rm .env .envrc")
    masked = "PASSWORD=[REDACTED:PASSWORD]\nTOKEN=[REDACTED:TOKEN]\n"
    with BashTool(workspace, config=config()) as bash, bash.fork() as fork:
        assert fork.run("cat cache").output == bash.run("cat cache; echo >>cache").output == masked
    with BashTool(workspace, config=config(sandbox={"show": [".envrc"]})) as bash:
        assert bash.run("cat cache").output == "PASSWORD=[REDACTED:PASSWORD]\nTOKEN=Tulip-1999x\n\n"
    stored = [path.read_text() for path in (state_directory() / "fingerprints").iterdir()]
    assert stored
    assert not any(SECRET[3:] in text for text in stored)


def test_a_command_makes_only_its_own_values_public(workspace):
    on_host(workspace, f"git init -q; echo PASSWORD={SECRET} >.envrc; echo Tulip-1999x >master.key")
    with BashTool(workspace, config=config()) as bash:
        bash.run("echo PASSWORD=Fixture-$((40 + 2)) >>.envrc")
        made = bash.run(
            "cp .envrc .envrc.example; git add master.key; git -c user.name=a -c user.email=a@b commit -m x"
        )
        assert not made.is_error
    with BashTool(workspace, config=config()) as bash:
        shown = bash.run("cut -d= -f2 .envrc.example master.key").output
    assert shown.split() == ["[REDACTED:PASSWORD]", "Fixture-42", "[REDACTED:master.key]"]


def test_damaged_fingerprints_cost_only_themselves_and_go_with_their_workspace(tmp_path):
    (first := tmp_path / "first").mkdir()
    ours = fingerprint(SECRET, "PASSWORD", ".env", at_opening=True)
    Fingerprints(first).add([ours._replace(digest="other")])
    [file] = (
        path for path in (state_directory() / "fingerprints").iterdir() if str(first) in path.read_text()
    )
    file.write_text(file.read_text() + '["zz", 1, "", "", "", true]\n7\n["53756e", 14, "cut sh')
    Fingerprints(first).add([ours])
    assert Fingerprints(first).find(f"Sunflower-2030 x{SECRET}x") == [(SECRET, ours)]
    first.rmdir()
    Fingerprints(tmp_path).add([ours])
    assert not file.exists()


@pytest.mark.parametrize("link", ["ln -s", "ln"])
def test_a_secret_file_is_followed_under_its_other_name(workspace, link):
    on_host(workspace, f"mkdir stages; echo A=1 >stages/dev; {link} stages/dev .envrc")
    with BashTool(workspace, config=config()) as bash:
        for value in (SECRET, "Tulip-1999x"):
            (workspace / "stages/dev").write_text(f"PASSWORD={value}\n")
            assert bash.run("cat .envrc").output == "PASSWORD=[REDACTED:PASSWORD]\n"


def test_the_editor_refuses_a_placeholder_that_an_earlier_tool_showed(workspace):
    (workspace / "secrets.yml").write_text(f"password: {SECRET}\n")
    with BashTool(workspace, config=config()) as bash:
        rewrite = {"command": "create", "path": "new", "file_text": "password: [REDACTED:password]\n"}
        assert "redaction placeholder" in TextEditorTool(bash).execute(rewrite).content
    assert not (workspace / "new").exists()


def test_a_placeholder_is_never_written_over_a_secret(workspace):
    (settings := workspace / "secrets.yml").write_text(text := f"debug: false\npassword: {SECRET}\n")
    with BashTool(workspace, config=config()) as bash:
        shown = bash.run("cat secrets.yml").output
        for command in (
            f"cat >secrets.yml <<'END'\n{shown}END",
            f"cat >/tmp/new <<'END'\n{shown}END",
            f'python3 -c \'open("secrets.yml", "w").write({json.dumps(shown)})\'',
            r"sed -i 's/^password.*/password: \[REDACTED:password\]/' secrets.yml",
            "export PASSWORD='[REDACTED:password]'",
            "sed -i '2c password: [REDACTED:password]' secrets.yml",
        ):
            assert "[REDACTED:password] is a redaction placeholder" in bash.run(command).content
            assert bash.check(command).rule == "redaction placeholder"
        made = TextEditorTool(bash).execute({"command": "create", "path": "new", "file_text": shown})
        assert "redaction placeholder" in made.content
        assert bash.run("grep -cF '[REDACTED:password]' secrets.yml; ls . /tmp/new").output.startswith("0\n")
        assert settings.read_text() == text
        assert not (workspace / "new").exists()
        bash.run("sed -i s/false/true/ secrets.yml")
    assert settings.read_text() == text.replace("false", "true")


def test_without_redaction_only_the_applications_secrets_are_masked(workspace):
    (workspace / "a.tfvars").write_text(
        task := f'password = "{SECRET}"\nurl = "postgres://shop:k42Qz9w@db/shop"\n'
    )
    settings = config(redaction={"enabled": False}, env={"secrets": ["OURS"]})
    with BashTool(workspace, config=settings, secrets={"OURS": "belongs-to-alice"}) as bash:
        assert bash.run("cat a.tfvars; echo $OURS").output == f"{task}[REDACTED:OURS]\n"
        assert not bash.run("echo '[REDACTED:name]' >a").is_error
        assert bash.run("echo '[REDACTED:OURS]' >a").is_error


def test_an_application_that_logs_at_info_gets_no_output(workspace, caplog):
    with caplog.at_level(logging.INFO), BashTool(workspace) as bash:
        assert bash.run("echo diagnosis-$((4700 + 11))").output == "diagnosis-4711\n"
    assert "diagnosis" not in caplog.text


def test_a_value_that_the_user_has_just_added_is_read_before_a_call_can_move_it(workspace):
    with BashTool(workspace, config=config()) as bash:
        bash.run("true")
        (workspace / "master.key").write_text(SECRET)
        assert bash.run("mv master.key notes; cat notes").output.strip() == "[REDACTED:master.key]"


def test_a_folder_that_can_be_listed_but_not_entered_hides_its_secrets(workspace):
    on_host(workspace, f"mkdir a; echo PASSWORD={SECRET} >a/.env; chmod 600 a")
    with BashTool(workspace, config=config()) as bash:
        assert SECRET not in bash.run("chmod 700 a; fold -w 1 a/.env").output.replace("\n", "")


def test_a_folder_that_the_user_unlocks_shows_all_but_its_secrets(workspace):
    on_host(
        workspace, f"mkdir a b; echo one >a/f; echo two >b/f; echo PASSWORD={SECRET} >b/.env; chmod 0 a b"
    )
    with BashTool(workspace, config=config()) as bash:
        for folder, text in ("a", "one\n"), ("b", "HIDDEN_BY_THE_SANDBOX=\ntwo\n"):
            (workspace / folder).chmod(0o755)
            assert bash.run(f"cat $(find {folder} -type f | LC_ALL=C sort)").output == text


def test_a_secret_file_that_a_call_removes_again_is_masked(workspace, monkeypatch):
    def read_and_tell(values, path, limit):
        if data := read(values, path, limit):
            (workspace / "was_read").touch()
        return data

    read = workspace_values.WorkspaceValues._content
    monkeypatch.setattr(workspace_values.WorkspaceValues, "_content", read_and_tell)
    (workspace / "vault").write_text(f"DB_PASSWORD={SECRET}\n")
    with BashTool(workspace) as tool:
        result = tool.run(
            "cp vault .env; . ./.env; until [ -e was_read ]; do sleep 0.02; done; rm .env; echo $DB_PASSWORD"
        )
    assert result.output == "[REDACTED:DB_PASSWORD]\n"
