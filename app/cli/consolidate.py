"""`coldsnap consolidate`"""

import argparse
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from coldsnap.cli import output, review_output
from coldsnap.cli.batch_options import add_batch_options, note_absent_exclusions, skip_from
from coldsnap.cli.ids import complete_session
from coldsnap.cli.into import InstructionFiles, add_into_options
from coldsnap.cli.listing import note_unavailable
from coldsnap.cli.model_options import (
    HOW_TO_NAME_A_MODEL,
    add_model_options,
    model_from,
    reviewer_from,
)
from coldsnap.cli.options import UsageError, add_source_options, connect_from
from coldsnap.consolidation import Batch, Plan, Progress, Reviewer, ReviewFailed, StalePlan, Usage
from coldsnap.memory.router import WorkspaceRouter
from coldsnap.ports import BackendError
from coldsnap.reasons import advice_for_kind
from coldsnap.wiring import Connection


def configure(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument(
        "session_id", nargs="?", metavar="ID", help="as `coldsnap list` shows it, or its start"
    )
    which.add_argument(
        "--all", action="store_true", help="each eligible, idle Session, oldest first"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument(
        "--dry-run",
        action="store_true",
        help="say what would be sent, with an estimate of the tokens",
    )
    how.add_argument("--yes", "-y", action="store_true", help="commit without asking")
    parser.add_argument(
        "--redo", action="store_true", help="send the named Session's reviewed turns again too"
    )
    parser.add_argument(
        "--allow-empty", action="store_true", help="permit a plan that deletes every record"
    )
    add_into_options(parser)
    parser.add_argument("--json", action="store_true", help="print receipts, or an error, as JSON")
    add_batch_options(parser, "with --all")
    add_model_options(parser)
    add_source_options(parser)


async def run(args: argparse.Namespace) -> int:
    if args.redo and args.all:
        raise UsageError("--redo is not allowed with --all: name the Session to pay for again")
    if not (args.yes or args.dry_run or (sys.stdin and sys.stdin.isatty())):
        raise UsageError("there is no terminal to ask on: pass --yes to commit, or --dry-run")
    model = None if args.dry_run else model_from(args)
    if model is None and not args.dry_run:
        raise UsageError(f"no model is configured: {HOW_TO_NAME_A_MODEL}")

    async with connect_from(args, create_memory=not args.dry_run) as connection:
        reviewer = reviewer_from(args, connection, model)
        files = None
        if args.into and not args.dry_run:
            files = InstructionFiles(
                connection, args.into, args.max_memory_bytes, args.exclude or ()
            )
        incomplete = args.all and await _lacks_a_source(connection)
        try:
            review = _review_all if args.all else _review_one
            batch = await review(connection, reviewer, args, files)
        except StalePlan as refusal:
            return review_output.refuse(refusal, as_json=args.json)
        if isinstance(connection.memory, WorkspaceRouter) and args.all and not args.dry_run:
            with suppress(BackendError):  # The batch has said so, and the next run tries again.
                await connection.memory.remember()
    _show(batch, args)
    if files:
        files.report()
    if args.json:
        output.print_json(review_output.batch_json(batch, dry_run=args.dry_run))
    review_output.note_skipped(batch.skipped, advice_for_kind(connection.sources, "host"))
    return output.FAILED if incomplete or (files and files.failed) else _status(batch)


async def _lacks_a_source(connection: Connection) -> bool:
    if len(connection.sources) == 1:  # Then its failure is the batch's.
        return False
    catalog = await connection.catalog.list()
    note_unavailable(catalog)
    return bool(catalog.unavailable)


async def _review_one(
    connection: Connection,
    reviewer: Reviewer,
    args: argparse.Namespace,
    files: InstructionFiles | None,
) -> Batch:
    session_id = await complete_session(connection, args.session_id)
    redo: Literal["all", True] = "all" if args.redo else True
    if args.dry_run:
        return Batch(previews=(await reviewer.preview(session_id, redo=redo),))
    meter = _Meter()
    try:
        with meter.shown("Turns"):
            plan = await reviewer.propose(session_id, redo=redo, on_progress=meter)
    except ReviewFailed as failure:
        return Batch(receipts=(failure.receipt,), usage=meter.usage)
    if plan.receipt:
        output.note("This Session has not changed since its last review. --redo sends it again.")
    if not plan.changes or await _approve(plan, args):
        receipt = await reviewer.commit(plan, allow_empty=args.allow_empty)
    else:
        receipt = await reviewer.discard(plan)
    if files:
        await files.follow(receipt)
    return Batch(receipts=(receipt,), usage=meter.usage)


async def _review_all(
    connection: Connection,
    reviewer: Reviewer,
    args: argparse.Namespace,
    files: InstructionFiles | None,
) -> Batch:
    note_absent_exclusions(args)
    meter = _Meter()
    asks = not (args.yes or args.dry_run)
    with meter.shown("Sessions", bar=not asks):  # A bar would draw over the questions.
        batch = await reviewer.review_all(
            idle=args.idle,
            limit=args.limit,
            concurrency=args.concurrency,
            max_failures=args.max_failures,
            allow_empty=args.allow_empty,
            dry_run=args.dry_run,
            skip=skip_from(args, connection),
            since=args.since,
            approve=(lambda plan: _approve(plan, args)) if asks else None,
            on_progress=meter,
            on_receipt=files.follow if files else None,
        )
    if files:
        await files.refresh_others()
    return batch


async def _approve(plan: Plan, args: argparse.Namespace) -> bool:
    if args.yes:
        return True
    on_screen = output.is_terminal() and not args.json
    review_output.show_plan(plan, output.say if on_screen else review_output.to_stderr)
    if plan.empties_workspace and not args.allow_empty:
        return True  # The commit refuses it and says why, and the plan is kept for a second run.
    return (await output.ask("Commit this? [y/N]") or "").lower() in ("y", "yes")


class _Meter:
    """Keeps the tokens spent, and draws a bar on stderr if that is a terminal."""

    def __init__(self) -> None:
        self.usage = Usage()
        self._draw: Callable[[Progress], None] = lambda progress: None

    def __call__(self, progress: Progress) -> None:
        self.usage = progress.usage
        self._draw(progress)

    @contextmanager
    def shown(self, label: str, *, bar: bool = True) -> Iterator[None]:
        with output.progress(label, wanted=bar) as advance:
            self._draw = lambda now: advance(now.done, now.total, _tokens(now.usage))
            yield


def _tokens(usage: Usage) -> str:
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out"


def _show(batch: Batch, args: argparse.Namespace) -> None:
    for receipt in batch.receipts:
        if not args.json:
            review_output.show_receipt(receipt)
            if args.yes and receipt.state == "committed":
                review_output.show_changes(receipt.changes)
    review_output.note_outcomes(batch)
    if not args.json:
        for preview in batch.previews:
            review_output.show_preview(preview)
    if args.dry_run:
        (output.note if args.json else output.say)(review_output.total_in_words(batch.previews))
        review_output.note_growth(batch.previews, args.max_request_bytes)
        output.note("Nothing was sent. `coldsnap prepare ID --evidence` prints a Session's turns.")
    elif args.all or batch.usage != Usage():
        spent = f"; {_tokens(batch.usage)}" if batch.usage != Usage() else ""
        output.note(f"{output.counted(len(batch.receipts), 'review')}{spent}.")


def _status(batch: Batch) -> int:
    states = {receipt.state for receipt in batch.receipts}
    failed = states & {"provider-failed", "internal-error"} or any(s.failed for s in batch.skipped)
    if failed or batch.stopped:
        return output.FAILED
    return output.DONE if states <= {"committed", "no-change"} else output.REFUSED
