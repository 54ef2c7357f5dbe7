"""`BashTool.upload` and `BashTool.download`, on each back end."""

import os
import random
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from bashward import BashwardError, Status
from bashward.files.tree import PIECE
from tests.support.backends import BACKENDS
from tests.support.transfer import fill, picture

ODD_NAMES = [
    "-rf",
    " a b ",
    "line\nbreak",
    "end\n",
    "*",
    "[x]",
    "$(touch x)",
    "back\\n",
    "é世",
    "\udcff\x01\x7f",
    "...",
]


def test_a_tree_comes_back_as_it_went(shell, tmp_path):
    noise = random.Random(1).randbytes
    files = {
        "empty": b"",
        "bytes": bytes(range(256)) * 3,
        "escapes": b"\\c \\x41 %s \\\\ \x000 \x01\x7f\x01\n\n",
        "medium": noise(60_000),
        "one piece": noise(PIECE),
        "pieces": noise(2 * PIECE + 1),
        "deep/er/run": "#!/bin/sh\n",
        "deep/up": Path("../bytes"),
        "folder link": Path("deep"),
        "dangling": Path("-no such\n"),
        **{f"{name}/{name}": name.encode(errors="surrogateescape") for name in ODD_NAMES},
    }
    source = fill(tmp_path / "source", files)
    (source / "bare").mkdir(mode=0o750)
    for name, mode in {"deep/er/run": 0o755, "bytes": 0o400, "medium": 0o640}.items():
        (source / name).chmod(mode)
    assert shell.upload(source, "new/copy") == {}
    assert shell.run("(cd new/copy; stat -c %a deep/er/run; wc -c <deep/up)").output == "755\n768\n"
    assert shell.download("new/copy", tmp_path / "back") == {}
    assert picture(tmp_path / "back") == picture(source)

    shell.upload(source / "pieces", "one/file")
    shell.download("one/file", tmp_path / "single" / "file")
    assert picture(tmp_path / "single") == {"file": picture(source)["pieces"]}


def test_a_copy_leaves_the_shell_alone_and_its_files_are_the_shells_own(shell, tmp_path):
    shell.run("mkdir elsewhere; cd elsewhere; v=7")
    shell.upload(fill(tmp_path, {"file": "one\n"}) / "file", "file")
    assert shell.run("echo $v >>../file; echo ${PWD##*/}").content == "elsewhere\n"
    shell.download("file", tmp_path / "file")
    assert (tmp_path / "file").read_text() == "one\n7\n"


def test_links_and_pipes_that_a_command_made_do_not_lead_out_of_the_target(shell, tmp_path):
    shell.run("mkdir out; (cd out; echo kept >file; ln -s /etc root; ln -s ../.. up; mkfifo pipe)")
    assert sorted(shell.download("out", tmp_path / "back")) == ["pipe", "root", "up"]
    assert os.listdir(tmp_path / "back") == ["file"]


def test_a_download_answers_while_a_call_runs_and_neither_notices_the_other(shell, tmp_path):
    begun = threading.Event()
    command = "echo text >file; echo begun; sleep 300"
    with ThreadPoolExecutor() as pool:
        call = pool.submit(shell.run, command, on_output=lambda text: begun.set())
        assert begun.wait(30)
        shell.download("file", tmp_path / "file")
        assert ((tmp_path / "file").read_text(), call.done()) == ("text\n", False)
        shell.interrupt()
    assert call.result().status is Status.INTERRUPTED
    assert shell.run("echo next").content == "next\n"


def test_a_missing_file_is_an_error_and_the_next_call_works(shell, tmp_path):
    with pytest.raises(BashwardError, match=r"cannot download .*absent.*No such file"):
        shell.download("absent", tmp_path / "back")
    with pytest.raises(BashwardError, match=r"cannot upload .*absent.*No such file"):
        shell.upload(tmp_path / "absent", "copy")
    assert shell.run("ls").content == "[no output]"
    assert not (tmp_path / "back").exists()


@pytest.mark.parametrize("backend", [each for each in BACKENDS if each != "none"], indirect=True)
def test_what_a_command_could_not_read_or_write_a_copy_cannot_either(shell, tmp_path):
    folder = shell.run("mktemp -d").output.strip()
    shell.run(f"cd {folder}; mkdir shut; echo a >open; echo b >locked; chmod 0 locked shut")
    left_out = shell.download(folder, tmp_path / "back")
    assert left_out == {"locked": "Permission denied", "shut": "Permission denied"}
    assert (tmp_path / "back/open").read_text() == "a\n"
    with pytest.raises(BashwardError, match=r"Read-only file system|Permission denied"):
        shell.upload(tmp_path / "back", "/usr/copy")
