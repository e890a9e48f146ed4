"""`coldsnap serve`"""

import logging
import os
import signal
import sys
import traceback
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coldsnap.cli import output
from coldsnap.cli.connect import examine
from coldsnap.cli.model import HOW_TO_NAME_A_MODEL, model_from, reviewer_from
from coldsnap.cli.options import ServeOptions, connect_from
from coldsnap.connections import connector_of
from coldsnap.consolidation import Reviewer
from coldsnap.history import SessionHistory
from coldsnap.memory import MemoryManager
from coldsnap.pipeline import Pipeline
from coldsnap.ports import MissingExtra, Workspace
from coldsnap.runtime.threads import run_blocking
from coldsnap.sources import Location
from coldsnap.system.terminal import catch_signals
from coldsnap.web import create_app
from coldsnap.web.overview import AgentConnection, Agents

if TYPE_CHECKING:
    from coldsnap.web.loopback import Loopback


async def run(options: ServeOptions) -> int:
    with listening(options.port) as server:
        model = model_from(options)
        async with connect_from(options, create_memory=model is not None) as connection:
            hint = None if model else f"To review as well, {HOW_TO_NAME_A_MODEL}."
            reviewer = reviewer_from(options, connection, model)
            history = SessionHistory(
                connection,
                reviewer.manager,
                exclude=options.exclude,
                automated=options.automated,
                archived=options.archived,
                name="serve",  # `history` may also read homes that were only found.
            )
            await show_page(
                server,
                connection,
                reviewer,
                hint=hint,
                around_change=partial(_around_change, reviewer.manager),
                history=history,
                agents=partial(run_blocking, _agents, connection._locations, options.config),
                max_memory_bytes=options.max_memory_bytes,
            )
    return output.DONE


def _agents(sources: Sequence[Location], config: Path) -> Agents:
    """What `doctor` finds, less its words, which name paths."""
    statuses, faults = examine(sources, config)
    connections = (
        AgentConnection(
            kind=each.home.kind,
            connected=each.connected,
            working=each.problem is None,
            given_at=each.given_at,
            learned_at=each.learned_at,
            max_bytes=connector_of(each.home.kind).max_bytes,
        )
        for each in statuses
    )
    return Agents(connections=tuple(connections), stopped=bool(faults))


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
    hint: str | None = None,
    **options: Any,
) -> None:
    """Print the URL, and serve until Ctrl-C or SIGTERM. `options` are those of `create_app`."""
    app = create_app(
        pipeline, authorize=server.authorize, reviewer=reviewer, global_memory=True, **options
    )
    notes = output.logging_to(_Notes(), "coldsnap.web")
    with catch_signals(signal.SIGINT, signal.SIGTERM) as signalled, notes:
        output.say(server.url)
        sys.stdout.flush()
        output.note("Open that address in a browser. Its token grants access. Ctrl-C stops.")
        if hint:
            output.note(hint)
        await server.serve(app, until=signalled)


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
