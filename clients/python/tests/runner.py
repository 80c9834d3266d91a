"""The runner for the conformance suite, whose README.md has the protocol.

It runs the blocking client, or with the argument `async` the asyncio one.
"""

import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import gpir

Value = str | bytes
Rows = list[dict[str, Value]]


def decode(word: str) -> Value:
    content = bytes.fromhex(word[1:])
    return content.decode() if word[0] == "t" else content


def encode(value: Value) -> str:
    return f"t{value.encode().hex()}" if isinstance(value, str) else f"b{value.hex()}"


def encode_rows(rows: Rows) -> str:
    fields = ("".join(f"{name}={encode(value)};" for name, value in row.items()) for row in rows)
    return "[" + "".join(f"{{{row}}}" for row in fields) + "]"


def parse_options(words: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for name, text in (word.split("=", 1) for word in words):
        if name.endswith("_ms"):
            options[name.removesuffix("_ms")] = int(text) / 1000
        else:
            options[name] = int(text) if name == "pad_to" else text
    return options


class Blocking:
    client: gpir.Client

    def connect(self, url: str, options: dict[str, Any]) -> None:
        self.client = gpir.connect(url, **options)

    def close(self) -> None:
        self.client.close()

    def get(self, indices: list[int]) -> list[bytes]:
        return self.client.get_many(indices)

    def lookup(self, keys: list[Value]) -> list[Rows]:
        return self.client.lookup_many(keys)

    def parallel(self, keys: list[Value]) -> list[Rows]:
        with ThreadPoolExecutor(len(keys)) as pool:
            return list(pool.map(self.client.lookup, keys))

    def cancel(self, seconds: float, keys: list[Value]) -> list[Rows]:
        cancel = threading.Event()
        threading.Timer(seconds, cancel.set).start()
        return self.client.lookup_many(keys, cancel=cancel)


class Async:
    client: gpir.AsyncClient

    def connect(self, url: str, options: dict[str, Any]) -> None:
        self.client = asyncio.run(gpir.connect_async(url, **options))

    def close(self) -> None:
        asyncio.run(self.client.close())

    def get(self, indices: list[int]) -> list[bytes]:
        return asyncio.run(self.client.get_many(indices))

    def lookup(self, keys: list[Value]) -> list[Rows]:
        return asyncio.run(self.client.lookup_many(keys))

    def parallel(self, keys: list[Value]) -> list[Rows]:
        async def look_up_all() -> list[Rows]:
            calls = [asyncio.create_task(self.client.lookup(key)) for key in keys]
            await asyncio.gather(*calls, return_exceptions=True)
            return [await call for call in calls]

        return asyncio.run(look_up_all())

    def cancel(self, seconds: float, keys: list[Value]) -> list[Rows]:
        try:
            return asyncio.run(asyncio.wait_for(self.client.lookup_many(keys), seconds))
        except asyncio.TimeoutError:
            raise gpir.Error("cancelled", "asyncio cancelled the call") from None


def close(runner: Blocking | Async) -> None:
    if hasattr(runner, "client"):
        runner.close()


def perform(runner: Blocking | Async, line: str) -> list[str]:
    match line.split():
        case ["connect", url, *options]:
            close(runner)
            runner.connect(url, parse_options(options))
            return []
        case ["mode"]:
            return [runner.client.info.mode]
        case ["get", *indices]:
            return list(map(encode, runner.get(list(map(int, indices)))))
        case ["lookup", *keys]:
            found = runner.lookup(list(map(decode, keys)))
        case ["parallel", *keys]:
            found = runner.parallel(list(map(decode, keys)))
        case ["cancel", milliseconds, *keys]:
            found = runner.cancel(int(milliseconds) / 1000, list(map(decode, keys)))
        case _:
            sys.exit(f"there is no command {line!r}")
    return list(map(encode_rows, found))


def main() -> None:
    runner = Async() if sys.argv[1:] == ["async"] else Blocking()
    for line in sys.stdin:
        try:
            print("ok", *perform(runner, line), flush=True)
        except gpir.Error as error:
            print("error", error.kind, error.status or 0, error, flush=True)
    close(runner)


if __name__ == "__main__":
    main()
