import hashlib
import re
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bashward.output import Capture, LiveText, Redactor, ready
from tests.support.output import capture, followed, live_pieces, noise, private_key, shown

TOKEN = noise(22)
MARKER = re.compile(r"\[(\d+) of (\d+) bytes cut[^\]]*\]\n")


def numbered(count, layout="{}\n"):
    return "".join(map(layout.format, range(count)))


def assert_true_cut(original, text):
    """`text` is a beginning and an ending of `original`, and its marker counts what lies between."""
    head, cut, total, tail = MARKER.split(text)
    data = original.encode()
    assert int(total) == len(data)
    assert original.endswith(tail)
    start = data[: len(data) - len(tail.encode()) - int(cut)].decode()
    assert head == start or (head == start + "\n" and not start.endswith("\n"))


def test_short_output_comes_through_exactly():
    captured = capture(" é\t\n\n", chunk=1)
    assert captured.excerpt(1000, "/kept/1") == (" é\t\n\n", False, 0)
    assert (captured.size, captured.kept()) == (6, " é\t\n\n".encode())
    assert capture(b"").excerpt(1000, None) == ("", False, 0)


def test_output_is_cut_only_when_it_does_not_fit():
    assert capture("漢" * 30_000).excerpt(30_000, None) == ("漢" * 30_000, False, 0)
    assert capture("漢" * 30_001).excerpt(30_000, None).cut


@pytest.mark.parametrize("size", [40_000, 100_000, 3_000_000])
@pytest.mark.parametrize("layout", ["{}\n", "{} ", "é漢🙂{}\n", "🙂{}"])
def test_long_output_keeps_its_ends_and_counts_the_rest(size, layout):
    original = numbered(size // 5, layout)
    captured = capture(original, keep=1 << 20, chunk=50_001)
    for limit in (1000, 30_000, 29_000):
        text, cut, _ = captured.excerpt(limit, "/kept/1")
        assert cut
        assert limit * 0.9 < len(text) <= limit
        assert abs(text.index("/kept/1]") - limit / 2) < 100
        assert_true_cut(original, text)
    assert captured.sha256 == hashlib.sha256(original.encode()).hexdigest()


@given(st.text("ab é漢\n", min_size=1, max_size=30), st.integers(300, 3000), st.integers(100, 299))
def test_any_plain_output_is_cut_truly(unit, repeats, limit):
    text = capture(unit * repeats, max_chars=limit).excerpt(limit, "/kept/1").text
    assert len(text) <= limit
    assert_true_cut(unit * repeats, text)


def test_cuts_fall_between_lines_and_colours_count_as_bytes():
    line = "\x1b[32m{:06}\x1b[0m\r\n"
    head, cut, _, tail = MARKER.split(shown(numbered(100_000, line)))
    lines = (head + tail).splitlines()
    assert {len(line) for line in lines} == {6}
    assert len(lines) > 4200
    assert int(cut) == (100_000 - len(lines)) * len(line.format(0))


def test_a_count_that_cannot_be_exact_says_so():
    assert re.search(r"\[about \d+ of 1000000 bytes cut\]", shown("\x1b[1mab\x1b[0m" * 100_000))


@pytest.mark.parametrize("limit", [0, 10, 40, 60, 200])
def test_an_excerpt_fits_any_limit(limit):
    text, cut, _ = capture(numbered(1000)).excerpt(limit, "/" + "long" * 20)
    assert cut
    assert len(text) <= limit


@pytest.mark.parametrize(
    ("frame", "count"),
    [("\r{:40}%", 100_000), ("\r\x1b[K\x1b[32m{:40}\x1b[0m%", 400_000), ("\n\x1b[1A\x1b[2K{:40}%", 40_000)],
    ids=["return", "more than is stored", "cursor up"],
)
def test_megabytes_of_redraws_are_not_cut_text(frame, count):
    captured = capture(f"start\n{numbered(count, frame)}\nend\n")
    settled = f"start\n{count - 1:40}%\nend\n"
    assert captured.excerpt(30_000, None) == (settled, False, 0)
    assert len(captured.kept()) < 1000


def test_lines_lost_among_redraws_are_reported():
    frames = numbered(60_000, "\r{:40}%")
    text, cut, _ = capture(f"start\n{frames}\nlost\n{frames}\nend\n", keep=0, chunk=4096).excerpt(1000, None)
    assert cut
    assert re.fullmatch(r"start\n\[\d+ of \d+ bytes cut\]\n(.*\n)?end\n", text)


def test_kept_text_is_whole_clean_and_masked():
    captured = capture(numbered(50_000, "\x1b[1m{}\r\n") + TOKEN + "\n", secrets={"T": TOKEN})
    assert captured.kept().decode() == numbered(50_000) + "[REDACTED:T]\n"


@pytest.mark.parametrize("keep", [5000, 3 << 20])
@pytest.mark.parametrize("layout", ["{}\n", "漢{}\n", "漢🙂{}"])
def test_kept_text_is_capped_and_says_so(keep, layout):
    original = numbered(800_000, layout)
    kept = capture(original, keep=keep, chunk=65_536).kept()
    assert keep * 0.9 < len(kept) <= keep
    assert_true_cut(original, kept.decode())


@pytest.mark.parametrize(("chunk", "count", "most"), [(1 << 20, 64, 12 << 20), (2, 100_000, 3 << 20)])
def test_memory_does_not_follow_the_output(chunk, count, most):
    ready().result()
    taking = Capture(Redactor({}, []), max_chars=30_000, keep_bytes=2 << 20)
    tracemalloc.start()
    try:
        for number in range(count):
            taking.feed(b"%d\n" % (number % 10) * (chunk // 2))
        captured = taking.finish()
        captured.excerpt(30_000, None)
        captured.kept()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < most


def test_whole_lines_are_passed_on_at_once():
    pieces = []
    taking = LiveText(Redactor({"T": TOKEN}, []), pieces.append)
    for line in ["one\n", f"ends in {TOKEN[0]}\n", f"{'0f' * 32}\n", "\n"]:
        taking.feed(line.encode())
        assert pieces.pop() == line
    taking.feed(f"1%\r2%\nis {TOKEN[:9]}".encode())
    assert pieces == ["2%\n"]
    taking.feed(f"{TOKEN[9:]}\nlast".encode())
    taking.finish()
    assert pieces == ["2%\n", "is [REDACTED:T]\n", "last"]


def test_lines_flow_again_after_a_key():
    pieces = []
    taking = LiveText(Redactor({}, []), pieces.append)
    for line in [*private_key(), "next"]:
        taking.feed(f"{line}\n".encode())
    assert "".join(pieces) == "[REDACTED:private-key]\nnext\n"


def test_a_line_without_end_is_passed_on_in_pieces_that_split_nothing():
    pieces = live_pieces(f"é\x1b[1m{TOKEN} " * 20_000, secrets={"T": TOKEN}, chunk=4099)
    assert len(pieces) > 5
    assert "".join(pieces) == "é[REDACTED:T] " * 20_000


def test_endless_redraws_are_passed_on_as_one_line():
    assert followed(numbered(100_000, "\r{}%") + "\n", chunk=4096) == "99999%\n"


UNITS = [
    "a ",
    "\n",
    "é",
    "\x1b[1m",
    "\r\n",
    f" {TOKEN} ",
    f" ghp_{noise(36)} ",
    "\n" + "\n".join(private_key(size=99)) + "\n",
]


@given(st.lists(st.sampled_from(UNITS), max_size=30).map("".join), st.integers(1, 90))
def test_following_output_gives_the_same_text_however_it_arrives(data, chunk):
    assert followed(data, secrets={"T": TOKEN}, chunk=chunk) == shown(data, secrets={"T": TOKEN})
