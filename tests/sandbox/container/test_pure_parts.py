"""What needs no engine."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bashward.backends.container.address import Address, find_engine
from bashward.backends.container.engine import StreamSplitter
from bashward.backends.container.images import Progress
from bashward.backends.container.request import EngineFacts, Identity, choose_identity
from bashward.config import Config
from bashward.errors import ConfigError, SandboxError
from bashward.guards.mounts.ownership import BORROWER
from bashward.sandbox import SandboxSpec, create_sandbox
from bashward.sandbox.exec.framing import ReportSplitter

HOME = Path("/home/u")


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@pytest.mark.parametrize(
    ("setting", "environ", "sockets", "expected"),
    [
        ("unix:///a", {"DOCKER_HOST": "unix:///b"}, [], Address("/a")),
        ("", {"DOCKER_HOST": "unix:///b", "CONTAINER_HOST": "unix:///c"}, [], Address("/b")),
        ("", {"CONTAINER_HOST": "unix:///c"}, ["/var/run/docker.sock"], Address("/c")),
        ("/plain/path\n", {}, [], Address("/plain/path")),
        ("tcp://example.com", {}, [], Address("example.com", 2375)),
        ("tcp://example.com", {"DOCKER_TLS_VERIFY": "1"}, [], Address("example.com", 2376, HOME / ".docker")),
        ("", {}, ["/run/podman/podman.sock"], Address("/run/podman/podman.sock")),
        ("", {}, ["/home/u/.colima/default/docker.sock"], Address("/home/u/.colima/default/docker.sock")),
        (
            "",
            {"XDG_RUNTIME_DIR": "/r"},
            ["/var/run/docker.sock", "/r/podman/podman.sock"],
            Address("/r/podman/podman.sock"),
        ),
    ],
)
def test_the_engine_is_the_named_one_or_else_a_usual_one(setting, environ, sockets, expected):
    assert find_engine(setting, environ, HOME, sockets.__contains__) == expected


def test_no_engine_is_an_error_that_says_where_it_looked():
    with pytest.raises(SandboxError, match=r"DOCKER_HOST.*/var/run/docker\.sock"):
        find_engine("", {}, HOME, lambda _: False)


@pytest.mark.parametrize("url", ["ssh://example.com", "unix://relative", "tcp://example.com:port", "tcp://["])
def test_an_address_that_cannot_work_names_its_source(url):
    with pytest.raises(ConfigError, match="DOCKER_HOST should be"):
        find_engine("", {"DOCKER_HOST": url}, HOME, lambda _: True)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"sandbox": {"image": ""}}, "needs sandbox.image"),
        ({"sandbox": {"image": "../containers/x"}}, "sandbox.image should be"),
        ({"sandbox": {"image": "a b?c=d"}}, "sandbox.image should be"),
        ({"container": {"user": "nobody"}}, "container.user"),
    ],
)
def test_settings_that_cannot_work_are_refused_before_anything_starts(workspace, settings, words):
    settings = settings | {"sandbox": {"backend": "container", "image": "a"} | settings.get("sandbox", {})}
    with pytest.raises(ConfigError, match=words):
        create_sandbox(SandboxSpec(Config(**settings), workspace, (), print))


@pytest.mark.parametrize(
    ("options", "podman", "me", "owner", "expected"),
    [
        ([], False, (501, 20), (0, 0), Identity(501, 20)),
        ([], True, (0, 0), (1000, 100), Identity(1000, 100)),
        ([], True, (0, 0), (1000, 0), Identity(1000, 1000)),
        ([], False, (0, 0), (0, 0), Identity(BORROWER, BORROWER, borrows=True)),
        (["name=userns"], False, (1000, 1000), (1000, 1000), Identity(1000, 1000, "host")),
        (["name=rootless"], True, (1000, 100), (1000, 100), Identity(1000, 100, "keep-id")),
        (["name=rootless"], False, (1000, 100), (1000, 100), Identity(0, 0)),
    ],
)
def test_commands_run_as_whoever_can_write_the_workspace(options, podman, me, owner, expected):
    engine = EngineFacts.from_info({"SecurityOptions": options}, podman)
    assert choose_identity("", engine, me, owner) == expected


@given(st.lists(st.tuples(st.sampled_from([1, 2]), st.binary(max_size=40))), st.integers(1, 50))
def test_streams_are_parted_however_they_are_cut(frames, size):
    wire = b"".join(bytes([stream, 0, 0, 0]) + len(data).to_bytes(4) + data for stream, data in frames)
    splitter = StreamSplitter()
    found = [
        (stream, byte) for cut in pieces(wire, size) for stream, data in splitter.feed(cut) for byte in data
    ]
    assert found == [(stream, byte) for stream, data in frames for byte in data]


@given(st.binary(), st.binary(), st.integers(0, 32), st.integers(1, 50))
def test_a_report_is_found_in_its_place_however_output_is_cut(before, after, near_miss, size):
    splitter = ReportSplitter()
    before += splitter.mark[:near_miss]
    found = []
    for cut in pieces(before + splitter.mark + b"137\n" + after, size):
        for piece in splitter.feed(cut):
            found += piece if isinstance(piece, bytes) else [piece]
    assert [*found, *splitter.flush()] == [*before, [137], *after]


def test_progress_sums_the_layers():
    progress = Progress("a:1")
    for event in [
        {"status": "Pulling from library/a", "id": "1"},
        {"status": "Pulling fs layer", "id": "x"},
        {"status": "Downloading", "id": "x", "progressDetail": {"current": 1 << 20, "total": 3 << 20}},
        {"status": "Downloading", "id": "y", "progressDetail": {"current": 1, "total": 1 << 20}},
        {"status": "Download complete", "id": "y", "progressDetail": {}},
    ]:
        progress.update(event)
    assert str(progress) == "pulling a:1: 1 of 2 layers, 2M of 4M"
