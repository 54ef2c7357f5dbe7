"""Nothing but a redrawn frame is dropped without a word, and binary data costs one line."""

import gzip
import random
import re
import shutil
from pathlib import Path

import pytest

from tests.support.output import capture, followed, shown

RANDOM = random.Random(1).randbytes(3_000_000)


@pytest.mark.parametrize(
    "rows",
    [
        ["name,stock", "walnut,42", "fig,7"],
        ["walnut,5%", "fig,7%"],
        ["10%,a", "20%,b"],
        ["1,2", "3,4", "5,6"] * 3,
        ["a\t1/2", "b\t3/4"],
        ["line 1", "line 2", "line 3"],
        ["Dear Sir,", "", "Nothing is 100% sure.", "Yours"],
        ["def f():", "    return 1"],
    ],
    ids=lambda rows: rows[0],
)
@pytest.mark.parametrize("ending", ["", "\r", "\n"])
def test_rows_that_end_in_a_bare_return_are_kept(rows, ending):
    for read in (shown, followed):
        assert read("\r".join(rows) + ending).splitlines() == rows


@pytest.mark.parametrize(
    "frame",
    [
        "Receiving objects: {0:3}% ({0}/100), 1.20 MiB | 3.00 MiB/s\r",
        "\r{0:3}%|██   | {0}/100 [00:01<00:02, 9.1it/s]",
        "\r {0} 1024k   {0}  512k    0     0   498k      0  0:00:02 --:--:--  498k",
        "\r      1,234,{0:03} {0:3}%   11.77MB/s    0:00:01",
        "[{0}/100] Building x{0}.o\r",
        "Processing file {0}\r",
        "\r{0} files",
        "Epoch {0}, loss 0.{0}\r",
        "done: {0}%\r",
        "\rcopy of {0}.txt\x1b[K",
    ],
)
def test_progress_settles_to_its_last_frame(frame):
    last = frame.format(99).strip("\r").removesuffix("\x1b[K")
    assert shown("".join(map(frame.format, range(100))) + "\n") == last + "\n"


def test_a_message_between_frames_is_kept():
    assert shown("1%\r2%\rwarning: disk is slow\r3%\r4%\n") == "warning: disk is slow\n4%\n"
    assert shown("wait for it\r           \rdone\n") == "done\n"


def test_a_bare_counter_is_settled_with_a_note():
    text = shown("".join(f"{number}\r" for number in range(100)) + "\n")
    assert re.fullmatch(r"0\n\[98 similar lines, .* left out; .*\]\n99\n", text)


def test_megabytes_of_rows_are_cut_and_not_lost():
    data = "".join(f"item{number},{number}\r" for number in range(200_000))
    captured = capture(data, keep=1 << 20, chunk=65_536)
    text, cut, _ = captured.excerpt(1000)
    assert cut
    assert text.startswith("item0,0\nitem1,1\n")
    assert text.endswith("item199999,199999\n")
    assert followed(data[:500_000], chunk=4096) == data[:500_000].replace("\r", "\n")


BINARIES = {
    "small": RANDOM[:200],
    "medium": RANDOM[:50_000],
    "large": RANDOM,
    "zeros": bytes(100_000),
    "gzip": gzip.compress(b"".join(b"%d\n" % number for number in range(9000)), mtime=0),
    "program": Path(shutil.which("bash")).read_bytes(),
}


@pytest.mark.parametrize("data", BINARIES.values(), ids=BINARIES)
def test_binary_data_becomes_a_note_between_the_text_around_it(data):
    text = shown("é before\n".encode() + data + "\nafter é\n".encode())
    assert re.fullmatch(r"é before\n(?s:.){0,40}\[.*binary data.*`strings`.*\]\n(?s:.){0,60}after é\n", text)


@pytest.mark.parametrize("count", [1, 10, 20_000])
@pytest.mark.parametrize("encoding", ["UTF-16", "UTF-16LE", "UTF-16BE"])
def test_utf16_becomes_a_note_that_says_how_to_read_it(encoding, count):
    text = shown(("Grüße, world\r\n" * count).encode(encoding))
    assert re.fullmatch(rf"\[.*UTF-16 text.*`iconv -f {encoding} -t UTF-8`.*\]\n", text)


@pytest.mark.parametrize(
    "data",
    [
        b"./a\0./b c\0" * 500,
        b"a\0b\0c\0d\0",
        "Größe: übermäßig\n".encode("latin-1") * 500,
        b"8=FIX\x019=5\x01" * 99,
    ],
    ids=["print0", "short names", "Latin-1", "separators"],
)
def test_text_with_odd_bytes_is_still_text(data):
    assert len(shown(data)) == len(data)
