import os
import subprocess
import sys

import pytest

from bashward import BashTool
from tests.support.backends import open_config


@pytest.fixture(scope="module")
def backend():
    return {}


def test_a_directory_is_listed_two_levels_deep(shell, edit):
    shell.run(
        "mkdir -p d/{a/b/deep,node_modules/x,many,.hidden}; touch d/z d/many/{100..201}; ln -s a d/link"
    )
    result = edit("view", "d/")
    rows = result.output.splitlines()
    assert rows[:5] == [f"{shell.workspace}/d, two levels deep:", "a/", "a/b/", "link -> a", "many/"]
    assert rows[-4:] == ["many/199", "many/... and 2 more", "node_modules/", "z"]
    assert result.notices == ("not listed: 1 name with a leading dot",)


@pytest.mark.parametrize(
    ("setup", "command", "path", "said"),
    [
        ("", "view", "f", "f does not exist"),
        ("", "insert", "f", "f does not exist"),
        ("mkdir f", "create", "f", "is a directory"),
        ("", "create", "f/", "names a directory"),
        ("touch f", "create", "f/g", "Not a directory"),
        ("ln -s f f", "create", "f", "leads back to itself"),
        ("echo x >f; chmod 444 f", "insert", "f", "Permission denied"),
        ("echo x >f; chmod 0 f", "view", "f", "Permission denied"),
        ("truncate -s 1G f", "view", "f", "1073741824 bytes, and the limit is 16 MiB"),
        ("", "create", "a/b/" + "n" * 300, "File name too long"),
        ("", "create", "/usr/bashward-test", "Read-only file system"),
    ],
    ids=lambda value: value[:20],
)
def test_a_failure_names_its_cause_and_leaves_nothing(shell, edit, setup, command, path, said):
    listing = "ls -lAR --full-time"
    before = shell.run(f"{setup}\n{listing}").output
    result = edit(command, path, file_text="new", insert_line=0, insert_text="new")
    assert result.is_error
    assert said in result.content
    assert shell.run(listing).output == before


def test_create_replaces_what_it_cannot_read_as_text(shell, edit):
    shell.run("truncate -s 1G large; printf '\\0' >binary; echo x >unreadable; chmod 200 unreadable")
    for name in ("large", "binary", "unreadable"):
        assert "was not read as text" in edit("create", name, file_text="new\n").content
    assert shell.run("stat -c %a unreadable; chmod 600 *; cat *").output == "200\n" + "new\n" * 3


def test_a_dangling_link_gets_its_target(shell, edit):
    shell.run("ln -s target link")
    edit("create", "link", file_text="x\n")
    assert shell.run("readlink link; cat target").output == "target\nx\n"


def test_a_file_in_a_folder_that_is_read_only_is_written_in_place(shell, edit):
    shell.run("mkdir d; echo one >d/f; chmod 555 d")
    result = edit("insert", "d/f", insert_line=1, insert_text="two")
    assert shell.run("chmod 755 d; cat d/f").output == "one\ntwo\n", result.content


def test_an_edit_keeps_extended_attributes_and_moves_the_time_on(shell, edit):
    path = shell.workspace / "f"
    shell.run("echo one >f; touch -d 2001-01-01 f")
    os.setxattr(path, "user.origin", b"here")
    edit("str_replace", "f", old_str="one", new_str="two")
    assert (path.read_text(), os.getxattr(path, "user.origin")) == ("two\n", b"here")
    assert path.stat().st_mtime > 1.5e9


def test_a_hard_link_from_outside_keeps_the_old_text(shell, edit, tmp_path):
    shell.run("echo one >f")
    os.link(shell.workspace / "f", tmp_path / "store")
    assert "they keep the old text" in edit("create", "f", file_text="two\n").content
    assert ((shell.workspace / "f").read_text(), (tmp_path / "store").read_text()) == ("two\n", "one\n")


def test_home_and_kept_output_are_found_by_the_names_that_the_model_knows(shell, edit):
    edit("create", "~/note", file_text="x\n")
    assert shell.run("cat ~/note").output == "x\n"
    kept = shell.run("seq 100000").content.partition("saved in ")[2].split("]")[0].split()[0]
    assert edit("view", kept, view_range=[50000, 50000]).content == " 50000\t50000\n"


def test_what_is_hidden_or_protected_stays_so(workspace, tmp_path, editor_on):
    (tmp_path / "outside").write_text("of the host\n")
    (workspace / "link").symlink_to(tmp_path / "outside")
    (workspace / ".env").write_text("of the user\n")
    subprocess.run(["git", "init", "-q", workspace], check=True)
    with BashTool(workspace, config=open_config()) as bash:
        edit = editor_on(bash)
        assert "does not exist" in edit("view", "link").content
        assert edit("view", ".env").output == "     1\tHIDDEN_BY_THE_SANDBOX=\n"
        assert "hidden from commands" in edit("create", ".env", file_text="x").notices[-1]
        for path, text in {".git/config": "[core]\npager = x\n", ".git/hooks/pre-commit": "x"}.items():
            assert "sandbox.protect_git" in edit("create", path, file_text=text).notices[-1]
        edit("create", "link", file_text="x")
    assert (tmp_path / "outside").read_text() == "of the host\n"
    assert (workspace / ".env").read_text() == "of the user\n"
    assert "pager" not in (workspace / ".git/config").read_text()
    assert not (workspace / ".git/hooks/pre-commit").exists()


ON_A_SMALL_DISK = """
import os, sys
from bashward import TextEditorTool
from tests.support.backends import open_config

disk = sys.argv[1]
for name in ("plain", "linked"):
    with open(f"{disk}/{name}", "w") as file:
        file.write("old\\n")
os.link(f"{disk}/linked", f"{disk}/twin")
with TextEditorTool(disk, config=open_config(sandbox={"backend": "none"})) as editor:
    # The last text fits once, beside the file, and then not a second time, in it.
    for path, size in ("plain", 2_000_000), ("new/folder/file", 2_000_000), ("linked", 700_000):
        result = editor.execute({"command": "create", "path": path, "file_text": "x" * size})
        print(result.content.rpartition(": ")[2])
print({name: open(f"{disk}/{name}").read() for name in sorted(os.listdir(disk))})
"""


def test_a_full_disk_leaves_every_file_as_it_was(workspace, pytestconfig):
    small_disk = ["bwrap", "--dev-bind", "/", "/", "--size", str(1 << 20), "--tmpfs", workspace]
    said = subprocess.check_output(
        [*small_disk, sys.executable, "-c", ON_A_SMALL_DISK, workspace], cwd=pytestconfig.rootpath, text=True
    )
    left = dict.fromkeys(["linked", "plain", "twin"], "old\n")
    assert said == "No space left on device\n[nothing was changed]\n" * 3 + f"{left}\n"
