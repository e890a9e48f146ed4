"""`coldsnap watch`"""

import argparse
import logging
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from coldsnap.adapters.sql.reviews import SqlReviews
from coldsnap.cli import output
from coldsnap.cli.batch_options import add_batch_options, since_from, skip_from
from coldsnap.cli.into import InstructionFiles, add_into_options
from coldsnap.cli.model_options import (
    HOW_TO_NAME_A_MODEL,
    add_model_options,
    model_from,
    reviewer_from,
)
from coldsnap.cli.options import UsageError, add_source_options, connect_from, count, duration
from coldsnap.consolidation import Model, Receipt, open_service
from coldsnap.ports import ColdsnapError
from coldsnap.ports._internal.text import printable
from coldsnap.reasons import CAUSES
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.tasks import open_tasks
from coldsnap.runtime.telemetry import logger
from coldsnap.wiring import Connection

_FILES = PortGuard("update the instruction files", ColdsnapError)
_log = logger("watch")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--interval",
        type=_interval,
        default="1m",
        metavar="TIME",
        help="between two looks for idle Sessions (default: 1m)",
    )
    parser.add_argument(
        "--daily-tokens",
        type=count,
        metavar="N",
        help="pause until midnight UTC once this many are spent (default: no limit)",
    )
    parser.add_argument(
        "--allow-empty", action="store_true", help="permit a plan that deletes every record"
    )
    # So that a line of `consolidate --all --yes` works here too.
    parser.add_argument("--yes", "-y", action="store_true", help=argparse.SUPPRESS)
    add_into_options(parser)
    add_batch_options(parser, limit=False)
    add_model_options(parser)
    add_source_options(parser)


def _interval(text: str) -> float:
    if not (seconds := duration(text)):
        raise argparse.ArgumentTypeError("must be more than 0 seconds")
    return seconds


async def run(args: argparse.Namespace) -> int:
    if (model := model_from(args)) is None:
        raise UsageError(f"no model is configured: {HOW_TO_NAME_A_MODEL}")
    with _logging_to_stderr(), anyio.open_signal_receiver(signal.SIGTERM) as signals:
        async with open_tasks() as tasks:
            tasks.start_soon(_watch, args, model)
            await anext(signals)
            tasks.cancel_scope.cancel()
    return output.DONE


async def _watch(args: argparse.Namespace, model: Model) -> None:
    async with connect_from(args, create_memory=True) as connection:
        await _require_usable_memory(connection)
        follower = _Follower(args, connection)
        async with open_service(
            reviewer_from(args, connection, model),
            idle=args.idle,
            interval=args.interval,
            daily_tokens=args.daily_tokens,
            concurrency=args.concurrency,
            max_failures=args.max_failures,
            allow_empty=args.allow_empty,
            since=since_from(args),
            skip=skip_from(args, connection),
            on_receipt=follower.follow,
        ):
            while True:
                await follower.catch_up()
                await anyio.sleep(args.interval)


async def _require_usable_memory(connection: Connection) -> None:
    """Waiting mends neither a store that could not be opened, nor a transaction pooler."""
    await connection.reviews.unfinished()
    if isinstance(connection.reviews, SqlReviews):
        async with connection.reviews.try_lock("watch"):
            pass


class _Follower:
    """Keeps the instruction files, and says what to do about a failure. Each thing only once."""

    def __init__(self, args: argparse.Namespace, connection: Connection) -> None:
        self._files = None
        if args.into:
            excluded = args.exclude or ()
            self._files = InstructionFiles(connection, args.into, args.max_memory_bytes, excluded)
        self._turn = anyio.Lock()
        self._advised: str | None = None
        self._last_round: list[str] = []

    async def follow(self, receipt: Receipt) -> None:
        if receipt.cause != self._advised and (advice := CAUSES.get(receipt.cause or "")):
            _log.warning("%s %s", advice.why, advice.remedy)
        self._advised = receipt.cause
        if self._files:
            async with self._turn:
                await self._files.follow(receipt)
                for note in self._files.take_notes():
                    _log_note(note)

    async def catch_up(self) -> None:
        """With edits, undos and other processes' reviews."""
        if self._files:
            async with self._turn:
                try:
                    async with _FILES:
                        await self._files.refresh_others()
                    notes = self._files.take_notes()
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


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


@contextmanager
def _logging_to_stderr() -> Iterator[None]:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Lines("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    root = logging.getLogger("coldsnap")
    level = root.level
    root.addHandler(handler)
    root.setLevel(logging.INFO)
    try:
        yield
    finally:
        root.setLevel(level)
        root.removeHandler(handler)
