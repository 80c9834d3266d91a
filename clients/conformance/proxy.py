"""A proxy between a client and a real server, which records requests and injects faults."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from servers import Server


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    body: bytes


@dataclass
class Exchange:
    """A request that reached the proxy. Its status is None unless a response went back."""

    route: str
    body: bytes
    has_key_id: bool
    status: int | None = None


Forward = Callable[[], Response]
# Handles a request in place of the server, which it may ask by calling its argument. A result of
# None closes the connection with no response.
Fault = Callable[[Forward], Response | None]


class Proxy(ThreadingHTTPServer):
    # The default of 5 would drop connections that come at once.
    request_queue_size = 128

    def __init__(self, target: Server) -> None:
        super().__init__(("127.0.0.1", 0), Relay)
        self.target = target.url.removeprefix("http://")
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.faults: dict[str, Fault] = {}  # By route, such as "query".
        self.exchanges: list[Exchange] = []
        self.closing = threading.Event()

    def take(self) -> list[Exchange]:
        """Returns the exchanges so far, and forgets them."""
        taken, self.exchanges = self.exchanges, []
        return taken

    def seen(self) -> str:
        """Takes the exchanges so far, as text such as "info 200, query 503"."""
        return ", ".join(f"{exchange.route} {exchange.status}" for exchange in self.take())

    def once(self, route: str, fault: Fault) -> None:
        """Applies a fault to the next request on a route, and to no later one."""

        def remove_and_apply(forward: Forward) -> Response | None:
            del self.faults[route]
            return fault(forward)

        self.faults[route] = remove_and_apply

    def stall(self, _: Forward) -> None:
        """A fault that holds a request until the test ends."""
        self.closing.wait()


class Relay(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        # A client that gives up on a call resets its connection.
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        length = int(self.headers.get("content-length", 0))
        body = self.rfile.read(length)
        if len(body) < length:
            raise ConnectionAbortedError
        exchange = Exchange(self.path.rpartition("/")[2], body, "gpir-key-id" in self.headers)
        self.server.exchanges.append(exchange)
        fault = self.server.faults.get(exchange.route)
        response = fault(lambda: self.forward(body)) if fault else self.forward(body)
        if response is None:
            self.close_connection = True
            return
        exchange.status = response.status
        self.send_response_only(response.status)
        for name, value in (response.headers | {"content-length": str(len(response.body))}).items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("connection", "close")
        self.end_headers()
        self.wfile.write(response.body)

    do_POST = do_GET

    def forward(self, body: bytes) -> Response:
        connection = HTTPConnection(self.server.target)
        try:
            connection.request(self.command, self.path, body or None, dict(self.headers))
            response = connection.getresponse()
            headers = {name.lower(): value for name, value in response.getheaders()}
            headers.pop("connection", None)
            return Response(response.status, headers, response.read())
        finally:
            connection.close()


@contextmanager
def proxy_to(server: Server) -> Iterator[Proxy]:
    with Proxy(server) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        try:
            yield proxy
        finally:
            proxy.closing.set()
            proxy.shutdown()
