"""What a command needs of its terminal: UTF-8, a line of input, and the signal to stop."""

import io
import os
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import cast

import anyio

DEFAULT_EDITOR = "notepad" if sys.platform == "win32" else "vi"

_POLL_SECONDS = 0.1


def prepare_streams() -> None:
    """Pipes and files get UTF-8 and plain line feeds, whatever the system's code page."""
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            if stream.isatty():
                stream.reconfigure(errors="backslashreplace")
            else:
                stream.reconfigure(encoding="utf-8", errors="backslashreplace", newline="\n")
    if sys.platform == "win32":
        from coldsnap.system import windows

        windows.allow_colour()


async def read_line() -> str | None:
    """None if the input has ended. Unlike `input()`, it can be cancelled."""
    if sys.platform == "win32":  # Only sockets can be waited for. The raw stream holds no lock.
        read = cast(io.BufferedReader, sys.stdin.buffer).raw.readline
        line = await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
    else:
        await anyio.wait_readable(sys.stdin.fileno())
        line = os.read(sys.stdin.fileno(), 4096)
    return os.fsdecode(line) if line else None


@contextmanager
def catch_signals(*numbers: signal.Signals) -> Iterator[Callable[[], Awaitable[object]]]:
    """Gives a function that waits for one of them. On Windows, Ctrl-Break counts too."""
    if sys.platform == "win32":  # There, asyncio has no signal handlers.
        caught: list[int] = []

        async def wait() -> None:
            while not caught:  # noqa: ASYNC110 - a handler may not touch the loop.
                await anyio.sleep(_POLL_SECONDS)

        earlier = {
            number: signal.signal(number, lambda number, _: caught.append(number))
            for number in (*numbers, signal.SIGBREAK)
        }
        try:
            yield wait
        finally:
            for number, handler in earlier.items():
                signal.signal(number, handler)
    else:
        with anyio.open_signal_receiver(*numbers) as signals:
            yield lambda: anext(signals)
