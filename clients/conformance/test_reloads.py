"""A database that changes under a call."""

import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

from proxy import Forward, Response, proxy_to
from runner import Runner
from servers import Server, build, serve


@pytest.fixture(scope="session")
def changing_server(folder: Path) -> Iterator[Server]:
    database = build(folder / "changing", "tree,tag\nelm,first\n", "--key", "tree")
    with serve(database, "--preset=scan") as server:
        yield server


def test_a_reload_during_a_call(
    client: Runner, changing_server: Server, folder: Path, mode: str
) -> None:
    tag = uuid.uuid4().hex

    def reload_first(forward: Forward) -> Response:
        build(folder / "changing", f"tree,tag\n{tag},new\n", "--key", "tree")
        changing_server.reload()
        return forward()

    with proxy_to(changing_server) as proxy:
        client.connect(proxy.url, mode=mode)
        proxy.once("query", reload_first)
        assert client.lookup(tag) == [[{"tree": tag, "tag": "new"}]]
        assert proxy.seen().endswith("query 409, query 200")
