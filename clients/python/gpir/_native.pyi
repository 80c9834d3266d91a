from collections.abc import Callable, Iterable
from os import PathLike
from threading import Event
from typing import Any, Literal, SupportsIndex, final

from gpir import FieldType, Mode

__all__ = ["AsyncClient", "Client", "Info", "_Call", "_Runtime", "connect", "connect_async"]

def connect(
    url: str,
    *,
    token: str | None = None,
    key_dir: str | PathLike[str] | None = None,
    ca_cert: str | PathLike[str] | None = None,
    timeout: float | None = None,
    deadline: float | None = None,
    pad_to: int = 1,
    mode: Mode = "auto",
    max_reply_bytes: int | None = None,
    max_call_bytes: int | None = None,
    keep_alive: bool = True,
    oprf_public_key: str | None = None,
    cancel: Event | None = None,
) -> Client:
    """Fetches the layout of the database at an http or https URL.

    Args:
        token: A bearer token for every request.
        key_dir: A private folder for the secret and evaluation keys, so later runs upload nothing.
            Naming one makes the mode "auto" mean "stored-keys".
        ca_cert: A PEM file of the certificate authorities to trust, in place of Mozilla's.
        timeout: The most seconds that one request may take. By default 60.
        deadline: The most seconds that connecting, and each later call, may take with all its
            retries. Past it, the call fails with the kind "deadline". By default there is none.
        pad_to: Each call adds dummy lookups up to a multiple of this, from 1 to 10,000.
        mode: "stateless" lookups leave nothing behind, and never open `key_dir`. With
            "stored-keys", the client uploads evaluation keys, which link its lookups. "auto" is
            stateless wherever the server offers that. Any other mode that the server declines is
            an error of the kind "refused".
        max_reply_bytes: The size of the largest reply to one lookup. By default, any that gpir
            itself can build. Past it, a call fails with the kind "usage", and sends nothing.
        max_call_bytes: The same for all that one call sends and receives. By default no limit.
        keep_alive: Whether to keep the connection for the next call. Turn it off in a program that
            makes one call and exits, so that the server cannot time the decoding.
        oprf_public_key: The public key, in hex, that the database must be encrypted under. With
            another or none, connecting and every call fail with the kind "pin-mismatch".
        cancel: Setting this event ends the connecting with the kind "cancelled".
    """

async def connect_async(
    url: str,
    *,
    token: str | None = None,
    key_dir: str | PathLike[str] | None = None,
    ca_cert: str | PathLike[str] | None = None,
    timeout: float | None = None,
    deadline: float | None = None,
    pad_to: int = 1,
    mode: Mode = "auto",
    max_reply_bytes: int | None = None,
    max_call_bytes: int | None = None,
    keep_alive: bool = True,
    oprf_public_key: str | None = None,
) -> AsyncClient:
    """Like `connect`, for asyncio."""

@final
class Info:
    """What the server last said of its database. Do not use it to decide whether to ask."""

    @property
    def version(self) -> str:
        """The hash of the database's content, in hex."""

    @property
    def keyed(self) -> bool:
        """Whether the database is read with `lookup`, not with `get`."""

    @property
    def key_type(self) -> FieldType | None:
        """The type of the database's keys, or None if it has none."""

    @property
    def column_types(self) -> list[FieldType]:
        """The type of each column. A "text" column's fields are `str`, and all others `bytes`."""

    @property
    def columns(self) -> list[str]:
        """The names of the database's columns, in order."""

    @property
    def mode(self) -> Literal["stateless", "stored-keys"]:
        """The mode that the client has taken. Under "auto", any call can change it."""

    @property
    def oprf_public_key(self) -> str | None:
        """The public key of an encrypted database, in hex, or None for a plain one."""

@final
class Client:
    """A blocking client of one database. Threads may share it, and their calls run side by side.

    A call's `deadline`, in seconds, replaces the client's. Setting its `cancel` event, from
    any thread, ends it with the kind "cancelled". The client stays usable after either.
    """

    @property
    def info(self) -> Info:
        """What the server last said of its database."""

    def get(
        self, index: SupportsIndex, *, deadline: float | None = None, cancel: Event | None = None
    ) -> bytes:
        """The record at an index, counted from 0."""

    def get_many(
        self,
        indices: Iterable[SupportsIndex],
        *,
        deadline: float | None = None,
        cancel: Event | None = None,
    ) -> list[bytes]:
        """The records at some indices, in that order, and all from one version."""

    def lookup(
        self,
        key: str | bytes | bytearray,
        *,
        deadline: float | None = None,
        cancel: Event | None = None,
    ) -> list[dict[str, Any]]:
        """The rows of a key, in file order. An absent key has none.

        A binary key is its bytes, or a `str` in the hex or base64 that the database was built from.
        A field is a `str`, or `bytes` if its column is binary.
        """

    def lookup_many(
        self,
        keys: Iterable[str | bytes | bytearray],
        *,
        deadline: float | None = None,
        cancel: Event | None = None,
    ) -> list[list[dict[str, Any]]]:
        """The rows of each key, in that order, and all from one version."""

    def close(self) -> None:
        """Waits for the calls under way, then wipes any secret in memory. Key files stay."""

    def __enter__(self) -> Client: ...
    def __exit__(self, kind: object, _value: object, _traceback: object, /) -> None: ...

@final
class AsyncClient:
    """An asyncio client of one database. Its calls run side by side, and never block the loop.

    A call's `deadline`, in seconds, replaces the client's. Cancelling a call's task cancels
    the call. The client stays usable after either.
    """

    @property
    def info(self) -> Info:
        """What the server last said of its database."""

    async def get(self, index: SupportsIndex, *, deadline: float | None = None) -> bytes:
        """The record at an index, counted from 0."""

    async def get_many(
        self, indices: Iterable[SupportsIndex], *, deadline: float | None = None
    ) -> list[bytes]:
        """The records at some indices, in that order, and all from one version."""

    async def lookup(
        self, key: str | bytes | bytearray, *, deadline: float | None = None
    ) -> list[dict[str, Any]]:
        """The rows of a key, in file order. An absent key has none. See `Client.lookup`."""

    async def lookup_many(
        self, keys: Iterable[str | bytes | bytearray], *, deadline: float | None = None
    ) -> list[list[dict[str, Any]]]:
        """The rows of each key, in that order, and all from one version."""

    async def close(self) -> None:
        """Waits for the calls under way, then wipes any secret in memory. Key files stay."""

    async def __aenter__(self) -> AsyncClient: ...
    async def __aexit__(self, kind: object, _value: object, _traceback: object, /) -> None: ...

@final
class _Runtime:
    def __new__(cls) -> _Runtime: ...
    def next_callback(self) -> Callable[[], object]: ...

@final
class _Call:
    def start(self, runtime: _Runtime, on_end: Callable[[], object]) -> None: ...
    def cancel(self) -> None: ...
    def result(self) -> object: ...
