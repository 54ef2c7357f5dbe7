"""An engine behind TLS, with certificates as the usual openssl recipe makes them."""

import asyncio
import ssl
import subprocess

import pytest

from bashward.backends.container.address import Address
from bashward.backends.container.engine import Engine
from bashward.errors import SandboxError

MAKE = """
key='-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes'
openssl req -x509 $key -subj /CN=authority -keyout ca-key.pem -out ca.pem
openssl req $key -subj /CN=both -addext subjectAltName=IP:127.0.0.1 -keyout key.pem |
    openssl x509 -req -copy_extensions copy -CA ca.pem -CAkey ca-key.pem -out cert.pem
"""


@pytest.mark.anyio
async def test_an_authority_without_key_usage_is_trusted_and_names_are_still_checked(tmp_path, monkeypatch):
    def strict_as_from_python_3_13(**options):
        context = usual(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\n42")
        writer.close()

    usual = ssl.create_default_context
    monkeypatch.setattr(ssl, "create_default_context", strict_as_from_python_3_13)
    subprocess.run(["bash", "-ec", MAKE], cwd=tmp_path, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "cert.pem", tmp_path / "key.pem")
    async with await asyncio.start_server(answer, "127.0.0.1", ssl=context) as server:
        port = server.sockets[0].getsockname()[1]
        assert await Engine(Address("127.0.0.1", port, tmp_path)).request("GET", "/") == 42
        with pytest.raises(SandboxError, match="CERTIFICATE_VERIFY_FAILED"):
            await Engine(Address("localhost", port, tmp_path)).request("GET", "/")
