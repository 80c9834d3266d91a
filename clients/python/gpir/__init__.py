"""Private lookups on a gpir server, which never learns what was asked."""

from typing import Literal

from gpir._native import AsyncClient, Client, Info, connect, connect_async

__all__ = [
    "AsyncClient",
    "Client",
    "Error",
    "ErrorKind",
    "FieldType",
    "Info",
    "Mode",
    "connect",
    "connect_async",
]

Mode = Literal["auto", "stateless", "stored-keys"]

FieldType = Literal["text", "hex", "base64", "bytes"]

ErrorKind = Literal[
    "usage",
    "connection",
    "deadline",
    "cancelled",
    "refused",
    "malformed",
    "pin-mismatch",
    "out-of-range",
    "checksum",
    "secret-discarded",
    "storage",
    "other",
]


class Error(Exception):
    """Any failure, except an argument of the wrong type. An absent key is not a failure.

    Do not retry after the kinds "checksum" and "out-of-range": a server can corrupt chosen
    records, and watch who comes back.
    """

    kind: ErrorKind
    status: int | None
    """The HTTP status, if the kind is "refused"."""

    def __init__(self, kind: ErrorKind, message: str, status: int | None = None) -> None:
        super().__init__(kind, message, status)
        self.kind = kind
        self.status = status

    def __str__(self) -> str:
        return str(self.args[1])
