"""What every client returns, and what it sends, when nothing goes wrong."""

import threading
from collections.abc import Iterator
from pathlib import Path

import pytest

from data import ASH, ELM, EMPTY_SEED, FULL_SEED, MAPLE, TREES
from proxy import Forward, Proxy, Response, proxy_to
from runner import PATIENCE, Runner, fails
from servers import Server, build, serve


def test_hits_misses_and_repeated_keys(client: Runner, proxy: Proxy, mode: str) -> None:
    client.connect(f"{proxy.url}/trees", mode=mode)
    assert client.lookup("ash", "oak", "érable 🍁", "ash") == [ASH, [], MAPLE, ASH]
    assert client.mode() == mode
    assert any(exchange.has_key_id for exchange in proxy.exchanges) == (mode == "stored-keys")
    upload = "keys 200, " if mode == "stored-keys" else ""
    assert proxy.seen() == f"info 200, {upload}query 200"


def test_a_text_key_does_not_end_at_a_zero_byte(client: Runner, server: Server) -> None:
    client.connect(f"{server.url}/trees")
    assert client.lookup("elm\0", "") == [[], []]


def test_records_by_index(client: Runner, server: Server) -> None:
    client.connect(f"{server.url}/lines")
    assert client.mode() == "stateless"
    assert client.get(2, 1, 2) == [b"cedar", b"", b"cedar"]
    # Cut to 32 bits, this index would be in range.
    with fails("out-of-range", "has 3 records"):
        client.get(2**32)


def test_the_wrong_kind_of_lookup_sends_nothing(client: Runner, proxy: Proxy) -> None:
    client.connect(f"{proxy.url}/lines")
    with fails("usage"):
        client.lookup("ash")
    client.connect(f"{proxy.url}/trees")
    with fails("usage"):
        client.get(0)
    assert proxy.seen() == "info 200, info 200"


def test_a_member_of_a_set_has_one_empty_row(client: Runner, server: Server) -> None:
    client.connect(f"{server.url}/set")
    assert client.lookup("ash", "oak") == [[{}], []]


def test_binary_keys_and_values(client: Runner, server: Server) -> None:
    client.connect(f"{server.url}/seeds")
    assert client.lookup(b"\x00\xff\x00", b"\x00", b"00") == [FULL_SEED, EMPTY_SEED, []]
    assert client.lookup("0x00FF00") == [FULL_SEED]
    with fails("usage", "hex digits"):
        client.lookup("00f")


def test_padding_hides_how_many_keys_a_call_has(client: Runner, proxy: Proxy) -> None:
    client.connect(f"{proxy.url}/trees")
    assert client.lookup("elm") == [ELM]
    query_bytes = len(proxy.take()[-1].body)
    client.connect(f"{proxy.url}/trees", pad_to=3)
    assert client.lookup("oak") == [[]]
    assert client.lookup("elm", "elm") == [ELM, ELM]
    assert [len(exchange.body) for exchange in proxy.take()] == [0] + [3 * query_bytes] * 2


def test_stateless_calls_run_side_by_side(client: Runner, proxy: Proxy) -> None:
    keys, expected = ["ash", "oak", "elm", "érable 🍁"] * 2, [ASH, [], ELM, MAPLE] * 2
    all_have_come = threading.Barrier(len(keys), timeout=PATIENCE / 2)

    def wait_for_the_others(forward: Forward) -> Response:
        try:
            all_have_come.wait()
        except threading.BrokenBarrierError:
            return Response(500, {}, b"the calls took turns")
        return forward()

    client.connect(f"{proxy.url}/trees")
    proxy.faults["query"] = wait_for_the_others
    assert client.parallel(*keys) == expected


def test_calls_at_once_share_one_upload_of_evaluation_keys(client: Runner, proxy: Proxy) -> None:
    client.connect(f"{proxy.url}/trees", mode="stored-keys")
    assert client.parallel("elm", "oak") == [ELM, []]
    assert proxy.seen() == "info 200, keys 200, query 200, query 200"


@pytest.fixture(scope="session")
def stored_keys_server(folder: Path) -> Iterator[Server]:
    with serve(build(folder / "compact", TREES, "--key", "tree"), "--preset=compact") as server:
        yield server


def test_only_auto_falls_back_to_stored_keys(client: Runner, stored_keys_server: Server) -> None:
    with proxy_to(stored_keys_server) as proxy:
        with fails("refused", "use mode auto or stored-keys", 422):
            client.connect(proxy.url, mode="stateless")
        assert [(sent.route, sent.has_key_id) for sent in proxy.take()] == [("info", False)]
        client.connect(proxy.url)
        assert (client.lookup("elm"), client.mode()) == ([ELM], "stored-keys")
