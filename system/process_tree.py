"""Running another program so that none of it outlives a cancellation."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import anyio
import psutil
from anyio.abc import ByteReceiveStream, Process

from coldsnap.runtime.tasks import clean_up, open_tasks
from coldsnap.runtime.threads import run_blocking


class Exit(NamedTuple):
    status: int
    stdout: str
    stderr: str


async def run_program(
    command: Sequence[str], *, stdin: str, cwd: str, env: Mapping[str, str]
) -> Exit:
    """Raises OSError if it cannot start. Cancelling kills it, and all that it has started."""
    stdout, stderr = bytearray(), bytearray()
    process = await anyio.open_process(command, cwd=cwd, env=env)
    try:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        async with open_tasks() as tasks:
            tasks.start_soon(_collect, process.stdout, stdout)
            tasks.start_soon(_collect, process.stderr, stderr)
            # One that refuses its flags exits without reading, and says why.
            with suppress(anyio.BrokenResourceError, ConnectionError):
                await process.stdin.send(stdin.encode(errors="replace"))
                await process.stdin.aclose()
        status = await process.wait()
    finally:
        await clean_up(_end, process)
    return Exit(status, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


async def _collect(stream: ByteReceiveStream, received: bytearray) -> None:
    async for chunk in stream:
        received += chunk


async def _end(process: Process) -> None:
    if process.returncode is None:
        await run_blocking(_kill_tree, process.pid)
    await process.aclose()


def _kill_tree(pid: int) -> None:
    """A launcher, such as npm's, leaves the work to a child, which may have a group of its own."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        process.suspend()  # So that it starts no more.
        try:
            for child in process.children():
                _kill_tree(child.pid)
        finally:
            process.kill()
