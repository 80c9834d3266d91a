"""A database that is encrypted under an OPRF key."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from data import ASH, ELM, TREES
from proxy import Fault, Forward, Proxy, Response, proxy_to
from runner import Runner, fails
from servers import Server, build, gpir, serve

# A reply to the OPRF round ends with its last point, and then its proof.
POINT_BYTES, PROOF_BYTES = 32, 64


@dataclass
class EncryptedTrees:
    """The files of a database, and of its OPRF key."""

    database: Path
    key: Path
    public_key: str = ""

    def build_with_new_key(self) -> None:
        self.key.unlink(missing_ok=True)
        self.public_key = gpir("keygen", "-o", self.key).strip()
        build(self.database, TREES, "--key", "tree", "--oprf-key", self.key)


@pytest.fixture(scope="session")
def trees(folder: Path) -> EncryptedTrees:
    trees = EncryptedTrees(folder / "encrypted", folder / "oprf.key")
    trees.build_with_new_key()
    return trees


@pytest.fixture(scope="session")
def oprf_server(trees: EncryptedTrees) -> Iterator[Server]:
    with serve(trees.database, "--oprf-key", trees.key, "--preset=scan") as server:
        yield server


@pytest.fixture
def proxy(oprf_server: Server) -> Iterator[Proxy]:
    with proxy_to(oprf_server) as proxy:
        yield proxy


@pytest.fixture
def change_the_key(trees: EncryptedTrees, oprf_server: Server) -> Fault:
    def change_and_forward(forward: Forward) -> Response:
        trees.build_with_new_key()
        oprf_server.reload()
        return forward()

    return change_and_forward


def test_one_round_serves_all_the_keys_of_a_call(
    client: Runner, proxy: Proxy, trees: EncryptedTrees, mode: str
) -> None:
    client.connect(proxy.url, mode=mode, oprf_public_key=trees.public_key)
    assert client.lookup("ash", "oak", "ash") == [ASH, [], ASH]
    upload = "keys 200, " if mode == "stored-keys" else ""
    assert proxy.seen() == f"info 200, {upload}oprf 200, query 200"


def test_a_hit_a_miss_and_a_dummy_send_the_same_traffic(client: Runner, proxy: Proxy) -> None:
    def sent() -> list[tuple[str, int]]:
        return [(exchange.route, len(exchange.body)) for exchange in proxy.take()]

    client.connect(proxy.url, pad_to=2)
    proxy.take()
    assert client.lookup("elm", "ash") == [ELM, ASH]
    for_two_hits = sent()
    assert client.lookup("oak") == [[]]
    assert sent() == for_two_hits


def test_a_wrong_pin_sends_no_key(
    client: Runner, proxy: Proxy, trees: EncryptedTrees, server: Server, tmp_path: Path
) -> None:
    other_public_key = gpir("keygen", "-o", tmp_path / "other.key").strip()
    with fails("pin-mismatch", trees.public_key):
        client.connect(proxy.url, oprf_public_key=other_public_key)
    with fails("pin-mismatch", "not encrypted"):
        client.connect(f"{server.url}/trees", oprf_public_key=trees.public_key)
    with fails("usage"):
        client.connect(proxy.url, oprf_public_key=trees.public_key[2:])
    assert proxy.seen() == "info 200"


@pytest.mark.parametrize(
    "place", [-PROOF_BYTES, -PROOF_BYTES - POINT_BYTES], ids=["proof", "point"]
)
def test_a_bad_proof_or_point_is_not_a_miss(client: Runner, proxy: Proxy, place: int) -> None:
    def flip_a_bit(forward: Forward) -> Response:
        response = forward()
        body = bytearray(response.body)
        body[place] ^= 1
        return replace(response, body=bytes(body))

    client.connect(proxy.url)
    proxy.once("oprf", flip_a_bit)
    with fails("malformed"):
        client.lookup("elm")
    assert proxy.seen() == "info 200, oprf 200"
    assert client.lookup("elm") == [ELM]


def test_a_new_key_during_a_call_redoes_the_round(
    client: Runner, proxy: Proxy, change_the_key: Fault
) -> None:
    client.connect(proxy.url)
    proxy.once("query", change_the_key)
    assert client.lookup("elm") == [ELM]
    assert proxy.seen() == "info 200, oprf 200, query 409, oprf 200, query 200"


def test_a_new_key_during_a_call_fails_a_pinned_client(
    client: Runner, proxy: Proxy, trees: EncryptedTrees, change_the_key: Fault
) -> None:
    client.connect(proxy.url, oprf_public_key=trees.public_key)
    proxy.once("oprf", change_the_key)
    with fails("pin-mismatch"):
        client.lookup("elm")
    assert proxy.seen() == "info 200, oprf 409"
