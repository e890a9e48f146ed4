"""`coldsnap serve`"""

import argparse
import logging
import os
import signal
import sys
import traceback
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import anyio

from coldsnap.blocks import Blocks
from coldsnap.cli import output
from coldsnap.cli.memory_options import OpenMemory
from coldsnap.cli.model_options import (
    HOW_TO_NAME_A_MODEL,
    add_model_options,
    model_from,
    reviewer_from,
)
from coldsnap.cli.options import add_source_options, connect_from
from coldsnap.consolidation import Reviewer
from coldsnap.memory import MemoryManager
from coldsnap.pipeline import Pipeline
from coldsnap.ports import MissingExtra, Workspace
from coldsnap.ports.errors import InstructionFileError
from coldsnap.web import create_app
from coldsnap.web.memory import AroundChange

if TYPE_CHECKING:
    from coldsnap.web.loopback import Loopback


def port_number(text: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) <= 5 and int(text) <= 65535):
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--port",
        type=port_number,
        default=0,
        metavar="N",
        help="on 127.0.0.1 (default: 0, which picks a free one)",
    )
    add_source_options(parser)
    add_model_options(parser)


async def run(args: argparse.Namespace) -> int:
    with listening(args.port) as server:
        model = model_from(args)
        async with connect_from(args, create_memory=model is not None) as connection:
            hint = None if model else f"To review as well, {HOW_TO_NAME_A_MODEL}."
            reviewer = reviewer_from(args, connection, model)
            around_change = partial(_refreshing_blocks, reviewer)
            await show_page(server, connection, reviewer, around_change=around_change, hint=hint)
    return output.DONE


@asynccontextmanager
async def _refreshing_blocks(reviewer: Reviewer, changed: Workspace) -> AsyncIterator[None]:
    """All blocks, so that one which an earlier change could not update catches up."""
    manager = MemoryManager(reviewer.memory, reviewer.reviews, global_memory=True)
    blocks, cwd = Blocks(manager, reviewer.reviews), os.getcwd()
    memory = OpenMemory(manager, reviewer.reviews, blocks, cwd, await manager.resolve(cwd))
    async with memory.changing(changed, everywhere=True):
        yield
    if memory.report() != output.DONE:
        raise InstructionFileError("an instruction file could not be updated")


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
    with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals, _log_to_stderr():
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


@contextmanager
def _log_to_stderr() -> Iterator[None]:
    logger, handler = logging.getLogger("coldsnap.web"), _Notes()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
