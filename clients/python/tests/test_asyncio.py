"""What is particular to the asyncio client. The conformance suite tests its lookups."""

import asyncio
import os
import re
import subprocess
import sys
import threading
import urllib.request
from pathlib import Path
from typing import Any

import pytest
from conftest import PATIENCE, Proxy, Server, build, fails, proxy_to

import gpir


def metric(server: Server, name: str) -> float:
    with urllib.request.urlopen(f"{server.url}/metrics") as response:
        values = re.findall(
            rf"^gpir_{name}(?:{{.*}})? (\S+)$", response.read().decode(), re.MULTILINE
        )
    assert values, f"the server has no metric {name}"
    return sum(map(float, values))


def test_64_concurrent_calls_land_in_shared_batches(tmp_path: Path) -> None:
    records = [f"record {index}".encode() for index in range(64)]

    async def get_all(url: str) -> list[bytes]:
        async with await gpir.connect_async(url) as client:
            assert client.info.mode == "stateless"
            return await asyncio.gather(*map(client.get, range(64)))

    database = build(tmp_path / "db", b"\n".join(records), "--lines")
    flags = "--max-batch 16 --max-wait-ms 500"
    with Server(database, preset="scan", flags=flags) as server, proxy_to(server) as proxy:
        # The proxy passes the queries on together, so that a loaded machine cannot spread them out.
        # Calls that took turns would never get past it.
        proxy.before_query = threading.Barrier(64, timeout=PATIENCE).wait
        assert asyncio.run(get_all(proxy.url)) == records
        assert metric(server, "batch_size_sum") == 64
        assert metric(server, "batch_size_count") <= 32


def test_the_loop_runs_during_a_call_and_close_waits_for_it(proxy: Proxy) -> None:
    held, released = threading.Event(), threading.Event()

    def hold(replies: bytes) -> bytes:
        held.set()
        assert released.wait(PATIENCE)
        return replies

    async def main() -> None:
        client = await gpir.connect_async(f"{proxy.url}/lines")
        call = asyncio.create_task(client.get_many([1, 0]))
        assert await asyncio.to_thread(held.wait, PATIENCE)
        closing = asyncio.create_task(client.close())
        done, _ = await asyncio.wait([call, closing], timeout=0.1)
        assert not done
        with fails("usage", "closed"):
            await client.get(0)
        released.set()
        assert await call == [b"birch", b"ash"]
        await closing

    proxy.alter_replies = hold
    asyncio.run(main())


def test_a_call_starts_and_fails_only_when_it_is_awaited(proxy: Proxy) -> None:
    async def main() -> None:
        client = await gpir.connect_async(f"{proxy.url}/set")
        client.lookup("ash").close()
        wrong: Any = 1.5
        calls = [
            client.lookup(wrong),
            client.get(-1),
            client.lookup("ash", deadline=0),
            gpir.connect_async(proxy.url, pad_to=-1),
        ]
        errors = await asyncio.gather(*calls, return_exceptions=True)
        assert list(map(type, errors)) == [TypeError, gpir.Error, gpir.Error, gpir.Error]
        with fails("deadline", "the deadline passed"):
            await client.lookup("ash", deadline=1e-9)

    asyncio.run(main())
    assert proxy.seen() == "info 200"


def test_a_client_outlives_its_event_loop(server: Server) -> None:
    client = asyncio.run(gpir.connect_async(f"{server.url}/set"))
    assert asyncio.run(client.lookup_many(["ash", "oak"])) == [[{}], []]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_connects_anew_and_spares_its_parents_client(server: Server) -> None:
    url = f"{server.url}/lines"
    client = asyncio.run(gpir.connect_async(url, deadline=PATIENCE))
    if (child := os.fork()) == 0:
        try:
            with fails("usage", "fork"):
                asyncio.run(client.get(0))
            del client
            asyncio.run(gpir.connect_async(url, deadline=PATIENCE))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert asyncio.run(client.get(0)) == b"ash"


def test_a_program_exits_cleanly_with_calls_under_way(server: Server) -> None:
    program = f"""
import asyncio, gpir
async def main():
    client = await gpir.connect_async("{server.url}/lines")
    calls = [asyncio.create_task(client.get(0)) for _ in range(4)]
    await asyncio.wait(calls, return_when=asyncio.FIRST_COMPLETED)
asyncio.run(main())
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, check=False)
    assert (run.returncode, run.stderr) == (0, b"")
