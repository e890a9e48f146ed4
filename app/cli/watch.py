"""`coldsnap watch`"""

import logging
import signal
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import count

import anyio

from coldsnap.cli import output
from coldsnap.cli.config import UsageError
from coldsnap.cli.into import InstructionFiles
from coldsnap.cli.model import HOW_TO_NAME_A_MODEL, model_from, reviewer_from
from coldsnap.cli.options import WatchOptions, connect_from
from coldsnap.cli.sessions import skip_from
from coldsnap.consolidation import Model, Receipt, open_service
from coldsnap.journal.tables import version_of
from coldsnap.memory import MemoryManager
from coldsnap.ports import BackendError, ColdsnapError, SourceNotFound
from coldsnap.ports._internal.text import printable
from coldsnap.reasons import CAUSES
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.tasks import open_tasks
from coldsnap.runtime.telemetry import logger
from coldsnap.system.terminal import catch_signals
from coldsnap.wiring import Connection

_FILES = PortGuard("update the instruction files", ColdsnapError)
_log = logger("watch")


async def run(options: WatchOptions) -> int:
    if (model := model_from(options)) is None:
        raise UsageError(f"no model is configured: {HOW_TO_NAME_A_MODEL}")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        _PrintableFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z")
    )
    log = output.logging_to(handler, "coldsnap", logging.INFO)
    with log, catch_signals(signal.SIGTERM) as signalled:
        async with open_tasks() as tasks:
            tasks.start_soon(_watch, options, model)
            await signalled()
            tasks.cancel_scope.cancel()
    return output.DONE


@asynccontextmanager
async def _connected(options: WatchOptions) -> AsyncIterator[Connection]:
    """Waits for a source that is missing among others, and holds the memory or may."""
    for tries in count():
        async with connect_from(options, create_memory=True) as connection:
            try:
                async with connection.reviews.try_lock("watch"):
                    await connection.reviews.read(version_of)
            except BackendError as error:
                # Waiting mends no other store, damaged journal or transaction pooler.
                if not isinstance(missing := error.__cause__ or error, SourceNotFound):
                    raise
                if not tries:
                    _log.warning("waiting for the memory: %s", missing)
            else:
                yield connection
                return
        await anyio.sleep(options.interval)


async def _watch(options: WatchOptions, model: Model) -> None:
    async with _connected(options) as connection:
        reviewer = reviewer_from(options, connection, model)
        follower = _Follower(options, connection, reviewer.manager)
        async with open_service(
            reviewer,
            idle=options.idle,
            interval=options.interval,
            daily_tokens=options.daily_tokens,
            concurrency=options.concurrency,
            max_failures=options.max_failures,
            allow_empty=options.allow_empty,
            hold=options.hold,
            since=options.since,
            automated=options.automated,
            skip=skip_from(options, connection),
            on_receipt=follower.follow,
        ):
            sources = ", ".join(source.kind for source in connection.sources)
            _log.info("started: watching %s for Sessions idle for %g s", sources, options.idle)
            while True:
                await follower.catch_up()
                await anyio.sleep(options.interval)


class _Follower:
    """Keeps the instruction files, and says what to do about a failure. Each thing only once."""

    def __init__(
        self, options: WatchOptions, connection: Connection, manager: MemoryManager
    ) -> None:
        self._files, self._notices = None, manager.notices
        if options.into:
            self._files = InstructionFiles(
                connection, manager, options.into, options.max_memory_bytes, options.exclude
            )
        self._turn = anyio.Lock()
        self._advised: str | None = None
        self._last_round: list[str] = []

    async def follow(self, receipt: Receipt) -> None:
        if receipt.cause != self._advised and (advice := CAUSES.get(receipt.cause or "")):
            _log.warning("%s %s", advice.why, advice.remedy)
        self._advised = receipt.cause
        if any(change.everywhere for change in receipt.changes):
            _log.info("a record may hold in all your projects; `coldsnap doctor` says which")
        if self._files:
            async with self._turn:
                await self._files.follow(receipt)
        for note in self._notices.take():
            _log_note(note)

    async def catch_up(self) -> None:
        """With edits, undos and other processes' reviews."""
        try:
            if self._files:
                async with self._turn, _FILES:
                    await self._files.refresh_others()
            notes = self._notices.take()
        except ColdsnapError as error:
            notes = [f"the instruction files could not be updated ({error.code})"]
        for note in notes:
            if note not in self._last_round:
                _log_note(note)
        self._last_round = notes


def _log_note(note: str) -> None:
    if note.startswith("warning: skipped "):  # It names the record, and may quote it.
        note = "a record's file cannot be read; `coldsnap doctor` says which, and why"
    level = logging.INFO if note.startswith("Updated ") else logging.WARNING
    _log.log(level, "%s", note.removeprefix("coldsnap: ").removeprefix("warning: "))


class _PrintableFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))
