"""What a copy keeps, what it costs, and how it fails."""

import asyncio
import os
import tracemalloc

import pytest

from bashward.copies.download import download
from bashward.errors import SandboxError
from bashward.files.helper import Helper
from bashward.files.tree import NEWER, PIECE
from bashward.guards.upload import upload
from tests.support.transfer import fill, picture

pytestmark = pytest.mark.anyio


async def test_thousands_of_files_take_few_processes(sandbox, tmp_path, monkeypatch):
    source = fill(tmp_path / "source", {f"{n % 20}/{n}": b"\0%d" % n for n in range(3000)})
    asked, ask = [], Helper.ask
    monkeypatch.setattr(Helper, "ask", lambda *args, **kwargs: asked.append(args[1]) or ask(*args, **kwargs))
    await upload(sandbox, source, "copy")
    await download(sandbox, "copy", tmp_path / "back")
    assert picture(tmp_path / "back") == picture(source)
    assert len(asked) < 50


async def test_a_large_file_is_never_held_whole(sandbox, tmp_path):
    with open(tmp_path / "large", "wb") as file:
        file.write(b"x" * (48 << 20))
    tracemalloc.start()
    try:
        await upload(sandbox, tmp_path / "large", "large")
        await download(sandbox, "large", tmp_path / "back")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (tmp_path / "back").stat().st_size == 48 << 20
    assert peak < 10 * PIECE


async def test_folders_merge_and_nothing_is_deleted(sandbox, workspace, there):
    fill(workspace, {"sub/old": "old", "sub/both": "host"})
    fill(there, {"sub/new": "new", "sub/both": "there"})
    await upload(sandbox, there, ".")
    assert {path.name: path.read_text() for path in workspace.glob("*/*")} == {
        "old": "old",
        "new": "new",
        "both": "there",
    }
    fill(workspace, {"sub/both": "later"})
    fill(there, {"sub/mine": "mine"})
    await download(sandbox, ".", there)
    assert sorted(os.listdir(there / "sub")) == ["both", "mine", "new", "old"]
    assert (there / "sub/both").read_text() == "later"


async def test_a_download_spares_what_the_user_edited_since_it_last_crossed(sandbox, workspace, there):
    fill(there, {"sent": "one", "fetched": "one"})
    await upload(sandbox, there, ".")
    fill(there, {"sent": "the user's"})
    fill(workspace, {"sent": "two", "fetched": "two"})
    assert await download(sandbox, ".", there) == {"sent": NEWER}
    fill(there, {"fetched": "the user's"})
    fill(workspace, {"fetched": "three"})
    with pytest.raises(SandboxError, match="newer version of it; force"):
        await download(sandbox, "fetched", there / "fetched")
    assert [(there / name).read_text() for name in ("sent", "fetched")] == ["the user's"] * 2
    assert await download(sandbox, ".", there, force=True) == {}
    assert picture(there) == picture(workspace)


async def test_of_two_files_that_never_crossed_the_later_one_stays(sandbox, workspace, there):
    fill(workspace, dict.fromkeys(["older", "newer", "empty"], "sandbox"))
    fill(there, {"older": "host", "newer": "host", "empty": ""})
    for name, time in {"older": 1, "newer": 4e9, "empty": 4e9}.items():
        os.utime(there / name, (time, time))
    assert await download(sandbox, ".", there) == {"newer": NEWER}
    assert [(there / name).read_text() for name in ("older", "newer", "empty")] == [
        "sandbox",
        "host",
        "sandbox",
    ]


async def test_a_file_that_the_user_saves_during_its_download_stays(sandbox, workspace, there, monkeypatch):
    fill(workspace, {"file": b"x" * 2 * PIECE})
    ask = Helper.ask

    def save_meanwhile(helper, verb, *arguments, **more):
        if verb == "read_part" and arguments[2] != b"0":
            fill(there, {"file": "the user's"})
        return ask(helper, verb, *arguments, **more)

    monkeypatch.setattr(Helper, "ask", save_meanwhile)
    assert await download(sandbox, ".", there) == {"file": NEWER}
    assert {path.name: path.read_text() for path in there.iterdir()} == {"file": "the user's"}


async def test_holes_stay_holes_in_both_directions(sandbox, workspace, there, tmp_path):
    with open(there / "sparse", "wb") as file:
        for offset in (100, 3 * PIECE - 1, 5 * PIECE + 70_000):
            file.seek(offset)
            file.write(b"data")
        file.truncate(9 * PIECE)
    await upload(sandbox, there, ".")
    await download(sandbox, ".", tmp_path / "back")
    for copy in (workspace / "sparse", tmp_path / "back/sparse"):
        assert copy.read_bytes() == (there / "sparse").read_bytes()
        assert copy.stat().st_blocks * 512 < PIECE // 4


async def test_an_upload_keeps_which_file_is_newer(sandbox, workspace, there):
    fill(there, {"a.o": "built", "z.c": "x" * 100_000})
    os.utime(there / "z.c", (1, 1))
    await upload(sandbox, there, ".")
    assert (workspace / "a.o").stat().st_mtime_ns >= (workspace / "z.c").stat().st_mtime_ns


async def test_a_download_leaves_an_unchanged_file_untouched(sandbox, workspace, there):
    fill(workspace, {"same": "abc", "changed": "abc"})
    fill(there, {"same": "abc", "changed": "abd"})
    os.utime(workspace / "same", (1, 1))
    await download(sandbox, str(there), workspace)
    assert (workspace / "same").stat().st_mtime == 1
    assert (workspace / "changed").read_text() == "abd"


@pytest.mark.parametrize(("direction", "step"), [(upload, "write_part"), (download, "read_part")])
async def test_a_cancelled_copy_leaves_the_old_file_and_no_litter(
    sandbox, workspace, there, monkeypatch, direction, step
):
    fill(workspace, {"file": "old"})
    fill(there, {"file": b"x" * 9 * PIECE})
    steps, ask = [], Helper.ask

    async def cancel_at_second_piece(*args, **kwargs):
        steps.append(args[1])
        if steps.count(step) == 2:
            copy.cancel()
            await asyncio.Event().wait()
        return await ask(*args, **kwargs)

    monkeypatch.setattr(Helper, "ask", cancel_at_second_piece)
    paths = (there, str(workspace)) if direction is upload else (str(there), workspace)
    copy = asyncio.ensure_future(direction(sandbox, *paths))
    with pytest.raises(asyncio.CancelledError):
        await copy
    assert {path.name: path.read_text() for path in workspace.iterdir()} == {"file": "old"}


async def test_files_that_change_after_the_listing_are_not_mixed_up(sandbox, workspace, there, monkeypatch):
    fill(there, {"a": "aa", "b": "bbbb", "c": ""})
    ask = Helper.ask

    def change_first(*args, **kwargs):
        if args[1] == "read_many":
            fill(there, {"a": "AAAA", "b": "BB"})
        return ask(*args, **kwargs)

    monkeypatch.setattr(Helper, "ask", change_first)
    await download(sandbox, str(there), workspace)
    assert [(workspace / name).read_text() for name in "abc"] == ["AAAA", "BB", ""]


async def test_neither_direction_passes_the_limit_on_disk(sandbox, workspace, there):
    with open(there / "sparse", "wb") as file:
        file.truncate(11 << 30)
    for copy in (download(sandbox, str(there), workspace), upload(sandbox, there, ".")):
        with pytest.raises(SandboxError, match=r"larger than limits\.disk \(10G\)"):
            await copy
    assert os.listdir(workspace) == []


@pytest.mark.parametrize(
    ("direction", "source", "target", "words"),
    [
        (upload, "absent", "x", "No such file"),
        (upload, "file", "", "empty"),
        (upload, "file", "a\0b", "NUL"),
        (upload, "file", "folder/", "name the file"),
        (upload, "file", "folder", "cannot overwrite directory"),
        (upload, "folder", "file", "File exists"),
        (download, "absent", "x", "No such file"),
        (download, "a\0b", "x", "NUL"),
        (download, "/dev/zero", "x", "device"),
        (download, "file", "folder", "name the file"),
        (download, "folder", "file", "Not a directory"),
    ],
)
async def test_a_bad_path_is_a_clear_error_that_changes_nothing(
    sandbox, workspace, direction, source, target, words
):
    before = picture(fill(workspace, {"file": "file", "folder/inner": "inner"}))
    paths = (workspace / source, target) if direction is upload else (source, workspace / target)
    with pytest.raises(SandboxError, match=f"cannot {direction.__name__} .*{words}"):
        await direction(sandbox, *paths)
    assert picture(workspace) == before
