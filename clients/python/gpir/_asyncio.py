"""Lets asyncio wait for the calls that run on the native module's own threads."""

import asyncio
import contextlib
import functools
import os
import threading

from gpir._native import _Call, _Runtime


async def run(call: _Call) -> object:
    """Starts a call, and gives its result. Cancelling this coroutine cancels the call."""
    ended = asyncio.Event()
    on_end = functools.partial(asyncio.get_running_loop().call_soon_threadsafe, ended.set)
    try:
        call.start(_runtime_of(os.getpid()), on_end)
        await ended.wait()
    finally:
        call.cancel()
    return call.result()


@functools.cache
def _runtime_of(_process: int) -> _Runtime:
    """A forked child lacks its parent's threads, so each process has a runtime of its own."""
    runtime = _Runtime()
    threading.Thread(target=_run_callbacks, args=[runtime], name="gpir", daemon=True).start()
    return runtime


def _run_callbacks(runtime: _Runtime) -> None:
    """Native threads run no Python code: one that did so at the exit would abort the process."""
    while True:
        # A call's event loop may have closed by now.
        with contextlib.suppress(RuntimeError):
            runtime.next_callback()()
