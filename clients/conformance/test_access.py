"""Tokens and quotas."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from conftest import CLIENTS
from data import ELM, TREES
from proxy import Proxy, proxy_to
from runner import Runner, fails
from servers import Server, build, serve

QUOTA = 2


def token_of(client: str) -> str:
    return f"a-token-for-{client}-alone"


@pytest.fixture(scope="session")
def guarded_server(folder: Path) -> Iterator[Server]:
    tokens = folder / "tokens.csv"
    rows = [f"{client},{token_of(client)},{QUOTA}\n" for client in CLIENTS]
    tokens.write_text("".join(["name,token,daily_quota\n", *rows]))
    database = build(folder / "guarded", TREES, "--key", "tree")
    with serve(database, "--tokens", tokens, "--preset=scan") as server:
        yield server


@pytest.fixture
def guarded(guarded_server: Server) -> Iterator[Proxy]:
    with proxy_to(guarded_server) as proxy:
        yield proxy


def test_a_missing_or_wrong_token(client: Runner, guarded: Proxy) -> None:
    with fails("refused", "token", 401):
        client.connect(guarded.url)
    with fails("refused", "token", 401):
        client.connect(guarded.url, token=token_of(client.name).upper())
    assert guarded.seen() == "info 401, info 401"


def test_a_spent_quota(client: Runner, guarded: Proxy) -> None:
    client.connect(guarded.url, token=token_of(client.name), pad_to=QUOTA)
    assert client.lookup("elm") == [ELM]
    with fails("refused", "quota", 403):
        client.lookup("oak")
    assert guarded.seen() == "info 200, query 200, query 403"
