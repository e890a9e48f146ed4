"""`coldsnap serve`"""

import logging
import os
import signal
import sys
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from typing import TYPE_CHECKING

import anyio

from coldsnap.cli import output
from coldsnap.cli.model import HOW_TO_NAME_A_MODEL, model_from, reviewer_from
from coldsnap.cli.options import ServeOptions, connect_from
from coldsnap.consolidation import Reviewer
from coldsnap.memory import MemoryManager
from coldsnap.pipeline import Pipeline
from coldsnap.ports import MissingExtra, Workspace
from coldsnap.web import create_app
from coldsnap.web.memory import AroundChange

if TYPE_CHECKING:
    from coldsnap.web.loopback import Loopback


async def run(options: ServeOptions) -> int:
    with listening(options.port) as server:
        model = model_from(options)
        async with connect_from(options, create_memory=model is not None) as connection:
            hint = None if model else f"To review as well, {HOW_TO_NAME_A_MODEL}."
            reviewer = reviewer_from(options, connection, model)
            around_change = partial(_around_change, reviewer.manager)
            await show_page(server, connection, reviewer, around_change=around_change, hint=hint)
    return output.DONE


@asynccontextmanager
async def _around_change(manager: MemoryManager, changed: Workspace) -> AsyncIterator[None]:
    """As the commands do, look for blocks where we run, and say what became of them."""
    await manager.blocks.adopt(await manager.resolve(cwd := os.getcwd()), cwd)
    yield
    for notice in manager.notices.take():
        output.note(notice)


def listening(port: int) -> "closing[Loopback]":
    try:
        from coldsnap.web.loopback import Loopback
    except ImportError as error:
        raise MissingExtra("web") from error
    return closing(Loopback(port))


async def show_page(
    server: "Loopback",
    pipeline: Pipeline,
    reviewer: Reviewer,
    *,
    around_change: AroundChange | None = None,
    notice: str | None = None,
    hint: str | None = None,
) -> None:
    """Print the URL, and serve until Ctrl-C or SIGTERM."""
    app = create_app(
        pipeline,
        authorize=server.authorize,
        reviewer=reviewer,
        global_memory=True,
        around_change=around_change,
        notice=notice,
    )
    notes = output.logging_to(_Notes(), "coldsnap.web")
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals, notes:
        output.say(server.url)
        sys.stdout.flush()
        output.note("Open that address in a browser. Its token grants access. Ctrl-C stops.")
        if hint:
            output.note(hint)
        await server.serve(app, until=lambda: anext(signals))


class _Notes(logging.Handler):
    _last = ""

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if record.exc_info:
            message += "\n" + "".join(traceback.format_exception(*record.exc_info))
        if message != self._last:  # An open page asks a failed backend again and again.
            self._last = message
            for line in f"coldsnap: {message}".splitlines():
                output.note(line)
