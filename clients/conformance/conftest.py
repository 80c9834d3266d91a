"""The clients under test, and the servers that they all share."""

import os
import shlex
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest

from data import LINES, SEEDS, TREES
from proxy import Proxy, proxy_to
from runner import Runner
from servers import Server, build, serve

CLIENTS = [
    "rust",
    "rust_async",
    "python",
    "python_async",
    "javascript",
    "c",
    "go",
    "kotlin",
    "java",
]


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--client", action="append", choices=CLIENTS, help="test only this client")


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    clients = metafunc.config.getoption("client") or CLIENTS
    metafunc.parametrize("client", clients, indirect=True, scope="session")


@pytest.fixture(scope="session")
def client(request: pytest.FixtureRequest) -> Iterator[Runner]:
    variable = f"GPIR_RUNNER_{request.param.upper()}"
    if not os.environ.get(variable):
        pytest.fail(f"set {variable} to the command that starts this runner", pytrace=False)
    runner = Runner(request.param, shlex.split(os.environ[variable]))
    yield runner
    runner.finish()


@pytest.fixture(params=["stateless", "stored-keys"])
def mode(request: pytest.FixtureRequest) -> str:
    return str(request.param)


@pytest.fixture(scope="session")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return tmp_path_factory.mktemp("conformance")


@pytest.fixture(scope="session")
def server(folder: Path) -> Iterator[Server]:
    """Answers everybody, in both modes."""
    binary = ["--binary", "id=hex", "--binary", "seed=hex"]
    with serve(
        build(folder / "trees", TREES, "--key", "tree"),
        build(folder / "seeds", SEEDS, "--key", "id", *binary),
        build(folder / "lines", LINES, "--lines"),
        build(folder / "set", "ash\n", "--set"),
        "--preset=scan",
    ) as server:
        yield server


@pytest.fixture
def proxy(server: Server) -> Iterator[Proxy]:
    with proxy_to(server) as proxy:
        yield proxy


@pytest.fixture
def dead_url() -> Iterator[str]:
    """A port that refuses connections, and that no other program can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
