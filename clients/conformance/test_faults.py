"""Every fault is an error of the same kind in every client, and never an empty result."""

from dataclasses import replace

import pytest

from data import ELM
from proxy import Fault, Forward, Proxy, Response
from runner import Runner, fails


def answer(status: int, body: bytes, headers: dict[str, str] | None = None) -> Fault:
    return lambda _: Response(status, headers or {}, body)


def damage(forward: Forward) -> Response:
    response = forward()
    return replace(response, body=response.body[:1000] + bytes(1000) + response.body[2000:])


def cut_short(forward: Forward) -> Response:
    response = forward()
    return replace(response, body=response.body[:-1])


@pytest.fixture
def connected(client: Runner, proxy: Proxy) -> Runner:
    """A stateless client of the trees, behind a proxy that has seen nothing yet."""
    client.connect(f"{proxy.url}/trees")
    proxy.take()
    return client


def test_a_wrong_url(client: Runner, proxy: Proxy) -> None:
    with fails("usage", "http"):
        client.connect(proxy.url.replace("http", "ftp"))
    with fails("refused", "trees", 404):
        client.connect(f"{proxy.url}/shrubs")
    proxy.faults["info"] = answer(200, b"<html>Welcome</html>")
    with fails("malformed"):
        client.connect(f"{proxy.url}/trees")


def test_a_dead_server(client: Runner, dead_url: str) -> None:
    with fails("connection", "no answer from"):
        client.connect(dead_url)


def test_a_server_that_dies_and_comes_back(connected: Runner, proxy: Proxy) -> None:
    proxy.faults["query"] = lambda _: None
    with fails("connection", "no answer from"):
        connected.lookup("oak")
    attempts = [exchange.body for exchange in proxy.take()]
    assert len(attempts) >= 7 and len(set(attempts)) == 1
    proxy.faults.clear()
    assert connected.lookup("elm") == [ELM]


def test_a_busy_server_gets_the_same_request_again(connected: Runner, proxy: Proxy) -> None:
    proxy.once("query", answer(503, b"busy"))
    assert connected.lookup("elm") == [ELM]
    refused, answered = proxy.take()
    assert refused.body == answered.body


def test_an_error_or_a_redirect_is_not_retried(connected: Runner, proxy: Proxy) -> None:
    proxy.once("query", answer(500, b"out of\norder"))
    with fails("refused", "out of", 500):
        connected.lookup("oak")
    proxy.once("query", answer(307, b"moved", {"location": f"{proxy.url}/trees/v1/query"}))
    with fails("refused", status=307):
        connected.lookup("oak")
    assert proxy.seen() == "query 500, info 200, query 307"


@pytest.mark.parametrize(
    ("fault", "kind"),
    [(damage, "checksum"), (cut_short, "malformed"), (answer(200, b""), "malformed")],
    ids=["damaged", "short", "empty"],
)
def test_a_bad_reply_is_not_retried(
    connected: Runner, proxy: Proxy, fault: Fault, kind: str
) -> None:
    proxy.once("query", fault)
    with fails(kind):
        connected.lookup("oak")
    assert proxy.seen() == "query 200"
    assert connected.lookup("elm") == [ELM]


def test_a_damaged_reply_discards_a_stored_secret(client: Runner, proxy: Proxy) -> None:
    client.connect(f"{proxy.url}/trees", mode="stored-keys")
    proxy.once("query", damage)
    with fails("checksum"):
        client.lookup("oak")
    with fails("secret-discarded"):
        client.lookup("elm")
    assert proxy.seen() == "info 200, keys 200, query 200"
