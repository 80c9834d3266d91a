"""The harness's end of the line protocol, which README.md specifies."""

import re
import select
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

# Seconds. Only a test that has already failed waits this long.
PATIENCE = 45

Value = str | bytes
Row = dict[str, Value]


class ClientError(Exception):
    """A failure that the client under test reported."""

    def __init__(self, kind: str, status: str, message: str) -> None:
        super().__init__(f"{kind} {status}: {message}")
        self.kind, self.status, self.message = kind, int(status), message


@contextmanager
def fails(kind: str, message: str = ".", status: int = 0) -> Iterator[None]:
    """Checks that the block ends in an error of this kind, and so in no result."""
    with pytest.raises(ClientError) as caught:
        yield
    error = caught.value
    assert (error.kind, error.status) == (kind, status), error
    assert re.search(message, error.message), error


def encode(value: Value) -> str:
    return f"t{value.encode().hex()}" if isinstance(value, str) else f"b{value.hex()}"


def decode(word: str) -> Value:
    assert re.fullmatch("[tb][0-9a-f]*", word), f"{word!r} is not a value"
    content = bytes.fromhex(word[1:])
    return content.decode() if word[0] == "t" else content


def decode_rows(word: str) -> list[Row]:
    assert re.fullmatch(r"\[(\{(\w+=\w+;)*\})*\]", word), f"{word!r} is not a list of rows"
    return [
        {name: decode(value) for name, value in re.findall(r"(\w+)=(\w+);", row)}
        for row in re.findall(r"\{(.*?)\}", word)
    ]


class Runner:
    """A client in another process. One that crashes or hangs is started anew for the next test."""

    def __init__(self, name: str, command: list[str]) -> None:
        self.name, self.command = name, command
        self.process: subprocess.Popen[bytes] | None = None

    def connect(self, url: str, **options: str | int) -> None:
        self.ask("connect", url, *(f"{name}={value}" for name, value in options.items()))

    def mode(self) -> str:
        return " ".join(self.ask("mode"))

    def get(self, *indices: int) -> list[Value]:
        return [decode(word) for word in self.ask("get", *map(str, indices))]

    def lookup(self, *keys: Value) -> list[list[Row]]:
        return [decode_rows(word) for word in self.ask("lookup", *map(encode, keys))]

    def parallel(self, *keys: Value) -> list[list[Row]]:
        return [decode_rows(word) for word in self.ask("parallel", *map(encode, keys))]

    def lookup_and_cancel(self, *keys: Value, after_ms: int) -> None:
        self.ask("cancel", str(after_ms), *map(encode, keys))

    def ask(self, *words: str) -> list[str]:
        if self.process is None:
            pipe = subprocess.PIPE
            self.process = subprocess.Popen(self.command, stdin=pipe, stdout=pipe)
        commands, answers = self.process.stdin, self.process.stdout
        assert commands and answers
        commands.write(f"{' '.join(words)}\n".encode())
        commands.flush()
        ready, _, _ = select.select([answers], [], [], PATIENCE)
        line = answers.readline().decode().removesuffix("\n") if ready else ""
        match line.split(" "):
            case ["ok", *results]:
                return results
            case ["error", kind, status, *message]:
                raise ClientError(kind, status, " ".join(message))
        self.process.kill()
        self.process.communicate()
        self.process = None
        pytest.fail(f"the runner answered {words[0]} with {repr(line) if line else 'nothing'}")

    def finish(self) -> None:
        """Ends the runner's input, and checks that it exits cleanly with nothing more to say."""
        if self.process is None:
            return
        try:
            rest, _ = self.process.communicate(timeout=PATIENCE)
            assert (rest, self.process.returncode) == (b"", 0)
        finally:
            self.process.kill()
