"""Tokens, quotas, and a database behind an OPRF."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from conftest import CLIENTS
from data import ASH, ELM, TREES
from proxy import Forward, Proxy, Response, proxy_to
from runner import Runner, fails
from servers import Server, build, gpir, serve

TOKEN = "a-token-with-no-limits"
QUOTA = 2


def token_with_quota(client: str) -> str:
    return f"a-token-for-{client}-alone"


@dataclass
class PublicKeys:
    right: str
    wrong: str


@pytest.fixture(scope="session")
def pins(folder: Path) -> PublicKeys:
    return PublicKeys(*(gpir("keygen", "-o", folder / name).strip() for name in ["right", "wrong"]))


@pytest.fixture(scope="session")
def guarded_server(folder: Path, pins: PublicKeys) -> Iterator[Server]:
    tokens = ["name,token,rate,daily_quota", f"unlimited,{TOKEN},,"]
    tokens += [f"{client},{token_with_quota(client)},,{QUOTA}" for client in CLIENTS]
    (folder / "tokens.csv").write_text("\n".join(tokens))
    key = f"--oprf-key={folder / 'right'}"
    database = build(folder / "guarded", TREES, "--key", "tree", key)
    with serve(database, key, "--tokens", folder / "tokens.csv", "--preset=scan") as server:
        yield server


@pytest.fixture
def guarded(guarded_server: Server) -> Iterator[Proxy]:
    with proxy_to(guarded_server) as proxy:
        yield proxy


def test_a_missing_or_wrong_token(client: Runner, guarded: Proxy) -> None:
    with fails("refused", "token", 401):
        client.connect(guarded.url)
    with fails("refused", "token", 401):
        client.connect(guarded.url, token=TOKEN.upper())
    assert guarded.seen() == "info 401, info 401"


def test_a_spent_quota(client: Runner, guarded: Proxy) -> None:
    client.connect(guarded.url, token=token_with_quota(client.name), pad_to=QUOTA)
    assert client.lookup("elm") == [ELM]
    guarded.take()
    with fails("refused", "quota", 403):
        client.lookup("oak")
    assert guarded.seen() == "oprf 403"


def test_one_oprf_round_serves_a_call(
    client: Runner, guarded: Proxy, pins: PublicKeys, mode: str
) -> None:
    client.connect(guarded.url, token=TOKEN, mode=mode, oprf_public_key=pins.right)
    assert client.lookup("ash", "oak", "ash") == [ASH, [], ASH]
    upload = "keys 200, " if mode == "stored-keys" else ""
    assert guarded.seen() == f"info 200, oprf 200, {upload}query 200"


def test_a_wrong_pin_sends_no_key(
    client: Runner, guarded: Proxy, server: Server, pins: PublicKeys
) -> None:
    with fails("pin-mismatch"):
        client.connect(guarded.url, token=TOKEN, oprf_public_key=pins.wrong)
    assert guarded.seen() == "info 200"
    with fails("pin-mismatch"):
        client.connect(f"{server.url}/trees", oprf_public_key=pins.right)
    with fails("usage"):
        client.connect(guarded.url, token=TOKEN, oprf_public_key=pins.right[2:])


def test_a_bad_proof_is_not_a_miss(client: Runner, guarded: Proxy) -> None:
    def change_the_proof(forward: Forward) -> Response:
        response = forward()
        body = bytearray(response.body)
        body[8] ^= 1  # The proof follows a header of 8 bytes.
        return replace(response, body=bytes(body))

    client.connect(guarded.url, token=TOKEN)
    guarded.once("oprf", change_the_proof)
    with fails("malformed"):
        client.lookup("elm")
    assert guarded.seen() == "info 200, oprf 200"
    assert client.lookup("elm") == [ELM]
