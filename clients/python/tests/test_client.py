import csv
import os
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pytest
from conftest import GPIR, PATIENCE, Proxy, Server, build, fails, proxy_to

import gpir

OUI = Path("/usr/share/ieee-data/oui.csv")


@pytest.mark.parametrize("preset", ["compact", "scan"])
def test_oui_agrees_with_an_independent_reading(preset: str, tmp_path: Path) -> None:
    with OUI.open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    with_newline = next(row for row in rows if "\n" in row["Organization Address"])
    not_ascii = next(row for row in rows if not row["Organization Name"].isascii())
    keys = ["080030", "no such", with_newline["Assignment"], not_ascii["Assignment"]]
    expected = [[row for row in rows if row["Assignment"] == key] for key in keys]
    assert [len(found) for found in expected] == [3, 0, 1, 1]

    database = build(tmp_path / "oui", OUI.read_bytes(), "--format csv --key Assignment")
    with Server(database, preset=preset) as server:
        client = gpir.connect(server.url)
        assert (client.info.keyed, client.info.columns) == (True, list(rows[0]))
        assert client.info.mode == ("stateless" if preset == "scan" else "stored-keys")
        assert client.lookup_many(iter(keys)) == expected
        assert list(client.lookup(f" {keys[2]} ")[0].items()) == list(with_newline.items())


def test_a_member_of_a_set_has_one_empty_row(server: Server) -> None:
    assert gpir.connect(f"{server.url}/set").lookup_many(["ash", "oak"]) == [[{}], []]


def test_binary_keys_and_values_are_bytes(tmp_path: Path) -> None:
    content = b"k,v,note\n0xFF00,/v8A,first\n"
    database = build(tmp_path / "db", content, "--key k --binary k=hex --binary v=base64")
    with Server(database, preset="scan") as server, gpir.connect(server.url) as client:
        assert (client.info.key_type, client.info.column_types) == (
            "hex",
            ["hex", "base64", "text"],
        )
        rows = [{"k": b"\xff\x00", "v": b"\xfe\xff\x00", "note": "first"}]
        assert client.lookup(b"\xff\x00") == rows
        assert client.lookup_many(["ff00", bytearray(b"\xff\x00"), b"ff00"]) == [rows, rows, []]
        with fails("usage", "hex digits"):
            client.lookup("ff0")


def test_the_info_names_an_encrypted_databases_public_key(server: Server, tmp_path: Path) -> None:
    key = tmp_path / "key"
    public_key = subprocess.check_output([GPIR, "keygen", "-o", key], text=True).strip()
    database = build(tmp_path / "db", b"ash\n", f"--set --oprf-key {key}")
    with Server(database, preset="scan", flags=f"--oprf-key {key}") as encrypted:
        assert gpir.connect(encrypted.url).info.oprf_public_key == public_key
    assert gpir.connect(f"{server.url}/set").info.oprf_public_key is None


def test_a_call_past_a_limit_sends_nothing(proxy: Proxy) -> None:
    url = f"{proxy.url}/lines"
    with fails("usage", "each reply would take"):
        gpir.connect(url, max_reply_bytes=1000).get(0)
    with fails("usage", "past its budget"):
        gpir.connect(url, max_call_bytes=100_000).get(0)
    with fails("usage", "max_call_bytes must be a positive"):
        gpir.connect(url, max_call_bytes=-1)
    assert proxy.seen() == "info 200, info 200"
    assert gpir.connect(url, max_call_bytes=10**7, keep_alive=False).get(0) == b"ash"


def test_threads_share_a_client(proxy: Proxy) -> None:
    with gpir.connect(f"{proxy.url}/lines") as client, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(client.get, range(4))) == [b"ash", b"birch", b"", b"cedar"]
        assert client.get_many([3, 0, 3]) == [b"cedar", b"ash", b"cedar"]
        with fails("out-of-range", "has 4 record"):
            client.get(2**64 - 1)
    assert proxy.seen() == "info 200, keys 200" + ", query 200" * 6
    with fails("usage", "closed"):
        client.get(0)


def test_a_token_of_bad_unicode_is_refused_and_not_shown(proxy: Proxy) -> None:
    with pytest.raises(gpir.Error, match="token") as refusal:
        gpir.connect(f"{proxy.url}/lines", token="hunter2\udcff")
    assert refusal.value.kind == "usage" and "hunter2" not in repr(refusal.value)


def test_bad_arguments_are_refused_before_anything_is_sent(proxy: Proxy) -> None:
    client = gpir.connect(f"{proxy.url}/lines")
    for index in [-1, 2**64]:
        with fails("usage", "an index must be from 0"):
            client.get(index)
    with fails("usage", "valid Unicode"):
        client.lookup("\ud800")
    with fails("usage", "index"):
        client.lookup("ash")
    wrong: list[Any] = [1.0, True, None, b"1"]
    calls: list[Any] = [client.get, client.get_many, client.lookup, client.lookup_many]
    for call in calls:
        for value in wrong:
            with pytest.raises(TypeError):
                call(value)
    with pytest.raises(TypeError, match="not a string"):
        client.lookup_many("ash")
    with fails("usage", "must start with http"):
        gpir.connect("localhost:8477")
    for timeout in [0, -1, float("nan")]:
        with fails("usage", "timeout"):
            gpir.connect(proxy.url, timeout=timeout)
        with fails("usage", "the deadline must be a positive"):
            gpir.connect(proxy.url, deadline=timeout)
    with pytest.raises(TypeError, match="Event"):
        client.get(0, cancel=wrong[1])
    for pad_to in [0, -1]:
        with fails("usage", "padding"):
            gpir.connect(proxy.url, pad_to=pad_to)
    unknown_mode: Any = "quick"
    with fails("usage", 'no mode is named "quick"'):
        gpir.connect(proxy.url, mode=unknown_mode)
    with fails("storage", "absent.pem"):
        gpir.connect(proxy.url, ca_cert="absent.pem")
    assert proxy.seen() == "info 200"


def test_kept_keys_save_an_upload_until_a_checksum_fails(proxy: Proxy, tmp_path: Path) -> None:
    url, key_dir = f"{proxy.url}/set", tmp_path / "keys"
    for _ in range(2):
        client = gpir.connect(url, key_dir=key_dir)
        assert client.lookup("ash")
    assert proxy.seen() == "info 200, keys 200, query 200, info 200, query 200"
    assert [file.stat().st_mode & 0o777 for file in key_dir.iterdir()] == [0o600]

    proxy.alter_replies = lambda replies: replies[:1000] + bytes(1000) + replies[2000:]
    with fails("checksum", "checksum"):
        client.lookup("oak")
    with fails("secret-discarded", "new client"):
        client.lookup("ash")
    assert (proxy.seen(), list(key_dir.iterdir())) == ("query 200", [])


def test_a_stateless_client_sends_no_id_and_opens_no_key_file(tmp_path: Path) -> None:
    database, key_dir = build(tmp_path / "db", b"ash\nbirch\n", "--lines"), tmp_path / "keys"
    with Server(database, preset="scan") as server, proxy_to(server) as proxy:
        client = gpir.connect(proxy.url, key_dir=key_dir)
        assert (client.get(0), client.info.mode) == (b"ash", "stored-keys")
        assert (proxy.seen(), proxy.saw_key_id) == ("info 200, keys 200, query 200", True)

        # A client that read this damaged file would refuse it.
        next(key_dir.iterdir()).write_bytes(b"damaged")
        proxy.saw_key_id = False
        for client in [
            gpir.connect(proxy.url),
            gpir.connect(proxy.url, mode="stateless", key_dir=key_dir),
        ]:
            assert (client.get_many([1, 0]), client.info.mode) == ([b"birch", b"ash"], "stateless")
        assert proxy.seen() == "info 200, info 200, query 200, query 200"

        proxy.alter_replies = lambda replies: replies[:1000] + bytes(1000) + replies[2000:]
        with fails("checksum", "checksum"):
            client.get(0)
        proxy.alter_replies = lambda replies: replies
        assert client.get(0) == b"ash"
        assert (proxy.seen(), proxy.saw_key_id) == ("query 200, query 200", False)


def test_a_mode_that_the_server_declines_says_what_to_change(
    server: Server, tmp_path: Path
) -> None:
    with fails("refused", "use mode auto or stored-keys", 422):
        gpir.connect(f"{server.url}/lines", mode="stateless")
    database = build(tmp_path / "db", b"ash\n", "--lines")
    with Server(database, preset="scan", mode="stateless") as stateless:
        with fails("refused", "use mode stateless", 422):
            gpir.connect(stateless.url, mode="stored-keys")
        with fails("refused", "mode auto with no key store", 422):
            gpir.connect(stateless.url, key_dir=tmp_path / "keys")


def test_a_client_survives_a_new_version_an_outage_and_lost_keys(tmp_path: Path) -> None:
    database = build(tmp_path / "db", b"old\n", "--lines")
    with Server(database, token="sesame") as server:
        with fails("refused", "token", 401):
            gpir.connect(server.url)
        client = gpir.connect(server.url, token="sesame")
        assert client.get(0) == b"old"
        version = client.info.version
        build(database, b"new\n", "--lines")
        server.reload()
        assert client.get(0) == b"new"
        assert client.info.version != version
    with fails("connection", "no answer from"):
        client.get(0)
    with Server(database, address=server.address, token="sesame"):
        assert client.get(0) == b"new"


def test_ctrl_c_ends_a_call_at_once_and_leaves_the_client_usable(proxy: Proxy) -> None:
    client = gpir.connect(f"{proxy.url}/lines")
    interrupted, waits = threading.Event(), []

    def stall(replies: bytes) -> bytes:
        if not interrupted.is_set():
            os.kill(os.getpid(), signal.SIGINT)
            waits.append(interrupted.wait(PATIENCE))
        return replies

    proxy.alter_replies = stall
    # A job in the background starts with SIGINT ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        client.get(0)
    interrupted.set()
    assert client.get(1) == b"birch"
    assert waits == [True]


def test_a_call_that_is_cancelled_or_out_of_time_sends_nothing(proxy: Proxy) -> None:
    client, cancel = gpir.connect(f"{proxy.url}/lines"), threading.Event()
    cancel.set()
    with fails("cancelled", "cancelled"):
        client.get(0, cancel=cancel)
    with fails("cancelled", "cancelled"):
        gpir.connect(proxy.url, cancel=cancel)
    with fails("deadline", "the deadline passed"):
        client.get(0, deadline=1e-9)
    assert proxy.seen() == "info 200"
    assert client.get(0, deadline=PATIENCE, cancel=threading.Event()) == b"ash"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_may_not_use_its_parents_client(server: Server) -> None:
    client = gpir.connect(f"{server.url}/lines")
    if (child := os.fork()) == 0:
        try:
            client.get(0)
        except gpir.Error as error:
            os._exit(0 if "fork" in str(error) else 1)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
