"""The client against servers of our own, for what a healthy Podman never does."""

import asyncio
import contextlib
import json
import os
import resource

import pytest

from bashward.backends.container import backend as container_backend
from bashward.backends.container.address import Address
from bashward.backends.container.engine import Engine
from bashward.config import Config
from bashward.errors import SandboxError

pytestmark = pytest.mark.anyio


def reply(body, status="200 OK"):
    data = json.dumps(body).encode()
    return b"HTTP/1.1 %s\r\nContent-Length: %d\r\n\r\n%s" % (status.encode(), len(data), data)


@contextlib.asynccontextmanager
async def engine_that_says(folder, *replies):
    asked, replies = [], iter(replies)

    async def serve(reader, writer):
        asked.append((await reader.read(1 << 16)).split(b" HTTP/")[0].decode())
        writer.write(next(replies))
        writer.close()

    async with await asyncio.start_unix_server(serve, folder / "s"):
        yield Engine(Address(str(folder / "s"))), asked


@pytest.mark.parametrize(
    ("newest", "oldest", "chosen"),
    [("1.41", "1.24", "1.41"), ("1.52", "1.44", "1.44"), ("1.60", "1.50", "1.50")],
)
async def test_a_version_that_both_sides_know_is_chosen(short_folder, newest, oldest, chosen):
    about = {"ApiVersion": newest, "MinAPIVersion": oldest, "Version": "9"}
    async with engine_that_says(short_folder, reply(about), reply({})) as (engine, asked):
        await engine.hello()
        await engine.request("GET", "/info")
    assert (engine.name, asked) == ("Docker 9", ["GET /version", f"GET /v{chosen}/info"])


async def test_the_soft_limit_on_open_files_is_raised_before_it_is_met(short_folder, monkeypatch):
    raised = []
    monkeypatch.setattr(resource, "getrlimit", lambda _: (64, 100))
    monkeypatch.setattr(resource, "setrlimit", lambda *limit: raised.append(limit))
    async with engine_that_says(short_folder, reply({})) as (engine, _):
        await engine.request("GET", "/info")
    assert raised == [(resource.RLIMIT_NOFILE, (100, 100))]


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"SSH-2.0-x\r\n\r\n", "does not speak|closed the connection"),
        (b"", "closed the connection"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{", "closed the connection"),
        (b"HTTP/1.1 200 OK\r\nContent-Length: 6\r\n\r\n<html>", "does not speak"),
        (reply([]), "does not speak"),
        (reply({}, "404 Not Found"), "does not speak"),
        (reply({"message": "denied by plugin"}, "403 Forbidden"), "denied by plugin"),
        (reply({"ApiVersion": "1.26", "Version": "1.13"}), "Docker 1.13 is too old"),
    ],
)
async def test_what_is_no_usable_engine_gets_a_clear_error(short_folder, answer, words):
    async with engine_that_says(short_folder, answer) as (engine, _):
        with pytest.raises(SandboxError, match=words):
            await engine.hello()


async def test_output_that_arrives_with_the_head_is_delivered(short_folder):
    heard, ended = [], asyncio.Event()

    class Receiver:
        output = staticmethod(lambda data: heard.append((1, data)))
        stderr = staticmethod(lambda data: heard.append((2, data)))

    Receiver.ended = ended.set
    upgraded = b"HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n"
    frames = b"\1\0\0\0\0\0\0\3out\2\0\0\0\0\0\0\3err"
    async with engine_that_says(short_folder, reply({"Id": "e"}), upgraded + frames) as (engine, _):
        link = await engine.exec("c", ["true"], Receiver)
        await ended.wait()
        link.close()
    assert heard == [(1, b"out"), (2, b"err")]


async def test_a_socket_that_is_closed_to_us_is_named(short_folder):
    me = os.geteuid()
    async with engine_that_says(short_folder) as (engine, _):
        (short_folder / "s").chmod(0)
        os.seteuid(me or 50_000)
        try:
            with pytest.raises(SandboxError, match=r"no permission to use .* Join the group"):
                await engine.hello()
        finally:
            os.seteuid(me)


async def test_doctor_names_an_engine_that_is_not_running(short_folder):
    found = await container_backend.diagnose(Config(container={"host": f"unix://{short_folder}/none"}))
    assert not found.starts
    assert f"cannot reach the container engine at unix://{short_folder}/none" in found.detail
    assert found.remedy
