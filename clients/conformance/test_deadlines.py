"""Timeouts, deadlines and cancellation.

Nothing here is timed. The proxy holds a request, or asks for retries, for longer than the harness
waits, so a call that ends at all has ended early.
"""

import time

import pytest

from data import ELM
from proxy import Proxy, Response
from runner import Runner, fails

# Six waits of 10 s are more than the harness's patience.
COME_BACK_LATER = Response(503, {"retry-after": "10"}, b"busy")


def test_a_timeout_ends_a_request(client: Runner, proxy: Proxy) -> None:
    proxy.faults["info"] = proxy.stall
    with fails("connection"):
        client.connect(f"{proxy.url}/trees", timeout_ms=100)


def test_the_deadline_covers_connecting(client: Runner, proxy: Proxy, dead_url: str) -> None:
    with fails("deadline"):
        client.connect(dead_url, deadline_ms=100)
    proxy.faults["info"] = proxy.stall
    with fails("deadline"):
        client.connect(f"{proxy.url}/trees", deadline_ms=100)


def test_each_call_has_its_own_deadline(client: Runner, proxy: Proxy) -> None:
    client.connect(f"{proxy.url}/trees", deadline_ms=1500)
    proxy.faults["query"] = lambda _: COME_BACK_LATER
    with fails("deadline"):
        client.lookup("oak")
    assert proxy.seen() == "info 200, query 503"
    # The proxy answers by itself, since a loaded server might miss the deadline.
    proxy.faults["query"] = lambda _: Response(500, {}, b"in time")
    with fails("refused", "in time", 500):
        client.lookup("elm")


@pytest.mark.parametrize("during", ["request", "wait"])
def test_a_cancelled_call_leaves_the_client_usable(
    client: Runner, proxy: Proxy, during: str
) -> None:
    client.connect(f"{proxy.url}/trees")
    proxy.faults["query"] = proxy.stall if during == "request" else lambda _: COME_BACK_LATER
    with fails("cancelled"):
        client.lookup_and_cancel("oak", after_ms=200)
    proxy.faults.clear()
    assert client.lookup("elm") == [ELM]


def test_a_cancelled_upload_is_made_again(client: Runner, proxy: Proxy) -> None:
    client.connect(f"{proxy.url}/trees", mode="stored-keys")
    proxy.faults["keys"] = proxy.stall
    with fails("cancelled"):
        client.lookup_and_cancel("oak", after_ms=400)
    proxy.faults.clear()
    assert client.lookup("elm") == [ELM]


def test_a_cancelled_call_does_not_go_on_in_the_background(client: Runner, proxy: Proxy) -> None:
    client.connect(f"{proxy.url}/trees")
    proxy.faults["query"] = lambda _: Response(503, {"retry-after": "1"}, b"busy")
    with fails("cancelled"):
        client.lookup_and_cancel("oak", after_ms=200)
    # A call that went on would retry within this time.
    time.sleep(1.2)
    assert proxy.seen().count("query") <= 1
