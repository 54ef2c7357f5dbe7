"""The searches that the frameworks' file tools are built on."""

import subprocess

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from bashward import BashTool, Config, TextEditorTool, ask_later

TREE = """
git init -q; mkdir -p src/deep .venv/lib .github dist inner; printf '.venv\\ndist\\n*.log\\n' >.gitignore
git -C inner init -q; mkdir inner/node_modules; echo node_modules >inner/.gitignore
echo needle | tee app.py gone.py src/deep/é.py .github/ci.yml .venv/lib/x.py dist/out.js run.log inner/b.py \\
    inner/node_modules/c.py $'src/new\\nline' >/dev/null
git add gone.py; rm gone.py; ln -s app.py link.py; ln -s . loop; printf 'needle\\0' >binary
"""


@pytest.fixture(params=["bubblewrap", "landlock", pytest.param("container", marks=pytest.mark.container)])
def editor(request, workspace, system_toolchains):
    """In a sandbox that has git."""
    backend = {"sandbox": {"backend": request.param}}
    if request.param == "container":
        backend = request.getfixturevalue("dev_container_settings")
    subprocess.run(["bash", "-ec", TREE], cwd=workspace, check=True)
    with TextEditorTool(workspace, config=Config(**backend)) as editor:
        yield editor


def found(editor, workspace, command, pattern, path=".", **more):
    result = editor.execute({"command": command, "pattern": pattern, "path": path, **more})
    assert not result.is_error, result.content
    return sorted(line.removeprefix(f"{workspace}/").partition(":")[0] for line in result.output.splitlines())


def test_a_search_skips_what_each_repository_ignores_unless_it_is_named(editor, workspace):
    *texts, odd = found(editor, workspace, "grep", "needle")
    assert texts == [".github/ci.yml", "app.py", "inner/b.py", "src/deep/é.py"]
    assert odd.startswith("src/new")
    assert found(editor, workspace, "glob", "**/*.py") == ["app.py", "inner/b.py", "src/deep/é.py"]
    assert found(editor, workspace, "glob", "src/d*") == ["src/deep/"]
    assert found(editor, workspace, "grep", "n.edle", glob="?.py") == ["inner/b.py", "src/deep/é.py"]
    assert found(editor, workspace, "grep", "n.edle", literal=True) == ["no matches"]
    assert found(editor, workspace, "grep", "needle", ".venv") == [".venv/lib/x.py"]
    assert found(editor, workspace, "grep", "needle", "run.log") == ["run.log"]
    assert found(editor, workspace, "glob", "dist/*.js") == ["dist/out.js"]


def test_outside_a_repository_dot_folders_are_skipped(workspace):
    make = "mkdir .venv src; echo needle | tee .venv/x src/y"
    with BashTool(workspace) as bash:
        bash.run(f"{make}; cd /tmp; grep() {{ echo wrong; }}")
        assert found(TextEditorTool(bash), workspace, "grep", "needle") == ["src/y"]


def test_a_search_never_says_no_matches_for_a_pattern_that_it_misread(workspace):
    (workspace / "dos").write_bytes(b"needle\r\n")
    with TextEditorTool(workspace) as editor:
        assert found(editor, workspace, "grep", "(?i)NEEDLE$") == ["dos"]
        search = {"command": "grep", "pattern": "needle", "path": "."}
        assert "line break" in editor.execute(search | {"pattern": "needle\nthread", "literal": True}).content
        (workspace / "latin").write_bytes(b"caf\xe9 thread\n" + b"a" * 60 + b"!\n")
        assert found(editor, workspace, "grep", "thread") == ["latin"]
        assert "takes too long" in editor.execute(search | {"pattern": "^(a+)+$"}).content
        assert "cannot exclude" in editor.execute(search | {"glob": "!*.py"}).content


def test_matches_are_masked_before_they_are_cut(workspace):
    pem = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (workspace / "text").write_bytes(pem + b"x" * 485 + b" hunter2-is-the-password\n" + b"more\n" * 9000)
    with BashTool(workspace, secrets={"PASSWORD": "hunter2-is-the-password"}) as bash:
        result = TextEditorTool(bash).execute({"command": "grep", "pattern": ".", "path": "."})
    assert not any(piece in result.content for piece in ("hunter2", pem.decode().split("\n")[5]))
    assert "x [REDACTED" in result.content
    assert result.notices[0].endswith("narrow the search for the rest")


def test_the_policy_guards_each_file_that_matches_and_a_question_can_wait(workspace):
    for name in ("open", "closed", "asked"):
        (workspace / name).write_text("needle\n")
    config = Config(policy={"deny": ["cat closed"], "ask": ["cat asked"]})
    with BashTool(workspace, config=config, approver=ask_later) as bash:
        search = {"command": "grep", "pattern": "needle", "path": "."}
        assert TextEditorTool(bash).execute(search).content == (
            f"{workspace}/open:1:needle\n[left out: 2 files that the policy does not let you read]"
        )
        request = TextEditorTool(bash).execute(search | {"path": "asked"}).request
        assert request.command == f"grep {workspace}/asked\nneedle"
        assert bash.resolve(request.id, True).content == f"{workspace}/asked:1:needle\n"
