"""Test helpers: databases, real servers, and a proxy that can misbehave."""

import os
import pickle
import signal
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

import gpir

GPIR = os.environ.get("GPIR_BIN", "gpir")
# Only a test that has already failed waits this long.
PATIENCE = 120


@contextmanager
def fails(kind: gpir.ErrorKind, message: str, status: int | None = None) -> Iterator[None]:
    with pytest.raises(gpir.Error, match=message) as caught:
        yield
    # An error must survive the way back from a process pool.
    error = pickle.loads(pickle.dumps(caught.value))
    assert (error.kind, error.status, str(error)) == (kind, status, str(caught.value))


def build(database: Path, content: bytes, flags: str) -> Path:
    command = [GPIR, "build", "-", "-o", str(database), *flags.split()]
    subprocess.run(command, input=content, check=True)
    return database


class Server:
    def __init__(
        self,
        *databases: Path,
        address: str = "127.0.0.1:0",
        token: str = "",
        preset: str = "compact",
        mode: str = "auto",
        flags: str = "",
    ) -> None:
        command = [GPIR, "serve", *map(str, databases), "--listen", address, "--backend", "cpu"]
        command += ["--preset", preset, "--mode", mode, *flags.split()]
        env = {name: value for name, value in os.environ.items() if name != "GPIR_TOKEN"}
        if token:
            env["GPIR_TOKEN"] = token
        self.process = subprocess.Popen(
            command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        self.url = self.says("listening on").split()[-1]
        self.address = self.url.removeprefix("http://")

    def says(self, words: str) -> str:
        assert self.process.stdout
        for line in self.process.stdout:
            if words in line or "reload failed" in line:
                assert words in line
                return str(line)
        raise AssertionError(f"the server ended without saying {words!r}")

    def reload(self) -> None:
        self.process.send_signal(signal.SIGHUP)
        self.says("reloaded")

    def __enter__(self) -> "Server":  # noqa: PYI034 (Python 3.10 has no Self)
        return self

    def __exit__(self, *_: object) -> None:
        self.process.kill()
        self.process.communicate()


class Proxy(ThreadingHTTPServer):
    """A proxy that runs in Python, so a client that held the GIL would never get an answer."""

    request_queue_size = 128

    def __init__(self, target: Server) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = target.address
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.alter_replies: Callable[[bytes], bytes] = lambda replies: replies
        self.before_query: Callable[[], object] = lambda: None
        self.exchanges: list[str] = []
        self.saw_key_id = False

    def seen(self) -> str:
        """Returns the requests and statuses seen since the previous call."""
        seen, self.exchanges = ", ".join(self.exchanges), []
        return seen


class Relay(BaseHTTPRequestHandler):
    server: Proxy

    def do_GET(self) -> None:
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.saw_key_id |= "gpir-key-id" in self.headers
        if self.path.endswith("/query"):
            self.server.before_query()
        onward = HTTPConnection(self.server.target)
        onward.request(self.command, self.path, sent, dict(self.headers))
        response = onward.getresponse()
        route, body = self.path.rpartition("/")[2], response.read()
        onward.close()
        self.server.exchanges.append(f"{route} {response.status}")
        if route == "query":
            body = self.server.alter_replies(body)
        self.send_response_only(response.status)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


@pytest.fixture(scope="session")
def server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    folder = tmp_path_factory.mktemp("databases")
    with Server(
        build(folder / "lines", b"ash\nbirch\n\ncedar\n", "--lines"),
        build(folder / "set", b"ash\n", "--set"),
    ) as server:
        yield server


@contextmanager
def proxy_to(server: Server) -> Iterator[Proxy]:
    with Proxy(server) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.02]).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


@pytest.fixture
def proxy(server: Server) -> Iterator[Proxy]:
    with proxy_to(server) as proxy:
        yield proxy
