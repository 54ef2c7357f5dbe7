"""Both relays as plain child processes, and the host's end against a relay that has been tampered with."""

import asyncio
import contextlib
import ipaddress
import random
import socket
import struct
import sys
from pathlib import Path

import pytest

from bashward.guards.network import relay as relay_module
from bashward.guards.network.relay import Relay
from bashward.guards.network.wire import copy

pytestmark = pytest.mark.anyio
HERE = ipaddress.ip_address("127.0.0.1")
FOLDER = Path(relay_module.__file__).parent


@pytest.fixture(
    params=[("perl", "relay_inside.pl"), (sys.executable, "-I", "relay_inside.py")], ids=["perl", "python"]
)
async def relay(request):
    pipe = asyncio.subprocess.PIPE
    child = await asyncio.create_subprocess_exec(*request.param, cwd=FOLDER, stdin=pipe, stdout=pipe)
    relay = Relay()
    relay.stream = child.stdin

    async def deliver():
        while data := await child.stdout.read(1 << 18):
            relay.output(data)
        relay.ended()

    delivering = asyncio.create_task(deliver())
    await relay.start_ended.wait()
    yield relay
    await relay.close()
    await delivering
    assert await child.wait() == 0


@contextlib.contextmanager
def reserved_port():
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((str(HERE), 0))
        yield holder.getsockname()[1]


async def pair(relay):
    with reserved_port() as port:
        listener = await relay.listen(HERE, port)
    ends = await relay.connect(HERE, port), await listener.accept()
    listener.close()
    return ends


async def read_all(wire):
    data = b""
    while piece := await wire.read():
        data += piece
    return data


async def test_connections_carry_their_own_bytes_both_ways_side_by_side(relay):
    async def echo(wire):
        await copy(wire, wire)
        wire.close()

    async def send(wire, data):
        await wire.write(data)
        await wire.end_sending()

    async def round_trip(seed):
        near, far = await pair(relay)
        data = random.Random(seed).randbytes(3_000_000)
        assert (await asyncio.gather(read_all(near), send(near, data), echo(far)))[0] == data
        near.close()

    await asyncio.gather(*map(round_trip, range(4)))
    assert relay.channels == {}


async def test_a_reader_that_stalls_holds_up_its_own_writer_and_no_other(relay):
    stalled, _ = await pair(relay)
    writing = asyncio.create_task(stalled.write(bytes(40 << 20)))
    near, far = await pair(relay)
    await asyncio.wait([writing], timeout=0.3)
    await near.write(b"ping")
    assert (await far.read(), writing.done()) == (b"ping", False)
    writing.cancel()


async def test_a_reset_and_a_closed_port_are_errors(relay):
    near, far = await pair(relay)
    far.close(reset=True)
    with pytest.raises(ConnectionResetError):
        await near.read()
    with reserved_port() as port, pytest.raises(OSError, match="refused"):
        await relay.connect(HERE, port)


class Deaf:
    """The stream to a relay that never reads."""

    queued = 0

    def write(self, data):
        self.queued += len(data)

    def close(self):
        pass


def frame(kind, number, data=b""):
    return struct.pack("!cII", kind, number, len(data)) + data


async def tampered():
    relay = Relay()
    relay.stream = stream = Deaf()
    relay.output(frame(b"H", 0))
    asyncio.get_running_loop().call_soon(relay.output, frame(b"K", 2) + frame(b"A", 1, struct.pack("!I", 2)))
    return relay, stream, await (await relay.listen(HERE, 1)).accept()


@pytest.mark.parametrize(
    "sent",
    [
        frame(b"D", 1, b"without room"),
        struct.pack("!cII", b"D", 1, 1 << 30),
        frame(b"?", 1),
        b"".join(frame(b"A", number, struct.pack("!I", 2)) for number in range(3, 4000, 2)),
    ],
    ids=range(4),
)
async def test_a_relay_that_breaks_the_rules_is_dropped(sent):
    relay, _, wire = await tampered()
    relay.output(sent)
    with pytest.raises(ConnectionResetError, match="has ended"):
        await wire.read()


async def test_a_relay_that_promises_room_and_never_reads_cannot_fill_the_hosts_memory():
    relay, stream, wire = await tampered()
    relay.output(frame(b"W", 1, b"\xff" * 4))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(wire.write(bytes(30 << 20)), 0.2)
    assert stream.queued < 9 << 20
