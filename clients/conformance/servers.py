"""Builds databases, and runs real servers on free loopback ports."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

GPIR = os.environ.get("GPIR_BIN", "gpir")


def gpir(*arguments: str | Path, stdin: str = "") -> str:
    """Runs the command line to its end, and returns what it printed."""
    command = [GPIR, *arguments]
    done = subprocess.run(command, input=stdin.encode(), capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout.decode()


def build(database: Path, content: str, *flags: str | Path) -> Path:
    gpir("build", "-", "-o", database, *flags, stdin=content)
    return database


@dataclass
class Server:
    process: subprocess.Popen[str]
    url: str = ""

    def wait_for(self, words: str) -> str:
        """Returns the next line of the server's output that has these words."""
        assert self.process.stdout
        passed = []
        for line in self.process.stdout:
            assert "reload failed" not in line, line
            if words in line:
                return str(line)
            passed.append(line)
        raise AssertionError(f"the server ended without saying {words!r}:\n{''.join(passed)}")

    def reload(self) -> None:
        self.process.send_signal(signal.SIGHUP)
        self.wait_for("reloaded")


@contextmanager
def serve(*arguments: str | Path) -> Iterator[Server]:
    command = [GPIR, "serve", *arguments, "--listen", "127.0.0.1:0", "--backend", "cpu"]
    env = {name: value for name, value in os.environ.items() if name != "GPIR_TOKEN"}
    with subprocess.Popen(
        command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        try:
            server = Server(process)
            server.url = server.wait_for("listening on").split()[-1]
            yield server
        finally:
            process.kill()
