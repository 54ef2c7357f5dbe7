import asyncio
from concurrent.futures import Future

import pytest

from bashward.output import Redactor, ready, scanner
from bashward.sandbox import Incident
from bashward.session.notices import Notices
from tests.support.audit_logs import make_log, records


@pytest.mark.anyio
async def test_an_incident_does_not_block_the_loop_while_the_patterns_load(tmp_path, monkeypatch):
    ready().result()
    loading = Future()
    monkeypatch.setattr(scanner, "_loaded", loading)
    notices = Notices(make_log(tmp_path / "log"), Redactor({"KEY": "fake-12345678"}))
    for host in "first.example", "fake-12345678.example":
        notices.record(Incident("egress", f"{host} was refused", {"host": host}))
    taking = asyncio.create_task(notices.take([]))
    await asyncio.sleep(0)
    assert not (tmp_path / "log").exists()
    loading.set_result(None)
    assert await taking == ["first.example was refused", "[REDACTED:KEY].example was refused"]
    assert [each["facts"]["host"] for each in records(tmp_path / "log")] == [
        "first.example",
        "[REDACTED:KEY].example",
    ]
