"""`coldsnap consolidate`"""

import argparse
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from coldsnap.cli import output, review_output
from coldsnap.cli.into import InstructionFiles, file_name
from coldsnap.cli.model_options import (
    HOW_TO_NAME_A_MODEL,
    add_model_options,
    model_from,
    reviewer_from,
)
from coldsnap.cli.options import UsageError, add_source_options, connect_from, count, duration
from coldsnap.cli.target import add_budget_option
from coldsnap.consolidation import Batch, Plan, Progress, Reviewer, ReviewFailed, StalePlan, Usage


def configure(parser: argparse.ArgumentParser) -> None:
    which = parser.add_mutually_exclusive_group(required=True)
    which.add_argument("session_id", nargs="?", metavar="ID", help="as `coldsnap list` shows it")
    which.add_argument(
        "--all", action="store_true", help="each eligible, idle Session, oldest first"
    )
    how = parser.add_mutually_exclusive_group()
    how.add_argument("--dry-run", action="store_true", help="say what would be sent, and stop")
    how.add_argument("--yes", "-y", action="store_true", help="commit without asking")
    parser.add_argument(
        "--allow-empty", action="store_true", help="permit a plan that deletes every record"
    )
    parser.add_argument(
        "--into",
        type=file_name,
        metavar="NAME",
        help="keep the memory in this instruction file, in each changed Workspace's directory",
    )
    add_budget_option(parser)
    parser.add_argument("--json", action="store_true", help="print receipts, or an error, as JSON")
    batch = parser.add_argument_group("with --all")
    batch.add_argument(
        "--idle",
        type=duration,
        default="30m",
        metavar="TIME",
        help="since the last write (default: 30m)",
    )
    batch.add_argument("--limit", type=count, metavar="N", help="review at most N Sessions")
    batch.add_argument(
        "--concurrency",
        type=count,
        default=4,
        metavar="N",
        help="Workspaces side by side (default: 4)",
    )
    batch.add_argument(
        "--max-failures",
        type=count,
        default=3,
        metavar="N",
        help="skip for a day a Session paid for in vain N times (default: 3)",
    )
    add_model_options(parser)
    add_source_options(parser)


async def run(args: argparse.Namespace) -> int:
    if not (args.yes or args.dry_run or (sys.stdin and sys.stdin.isatty())):
        raise UsageError("there is no terminal to ask on: pass --yes to commit, or --dry-run")
    model = None if args.dry_run else model_from(args)
    if model is None and not args.dry_run:
        raise UsageError(f"no model is configured: {HOW_TO_NAME_A_MODEL}")

    async with connect_from(args, create_memory=not args.dry_run) as connection:
        reviewer = reviewer_from(args, connection, model)
        files = None
        if args.into and not args.dry_run:
            files = InstructionFiles(connection, args.into, args.max_memory_bytes)
        try:
            batch = await (_review_all if args.all else _review_one)(reviewer, args, files)
        except StalePlan as refusal:
            return review_output.refuse(refusal, as_json=args.json)
    _show(batch, args)
    if files:
        files.report()
    if args.json:
        output.print_json(review_output.batch_json(batch, dry_run=args.dry_run))
    review_output.note_skipped(batch.skipped)
    return output.FAILED if files and files.failed else _status(batch)


async def _review_one(
    reviewer: Reviewer, args: argparse.Namespace, files: InstructionFiles | None
) -> Batch:
    if args.dry_run:
        return Batch(previews=(await reviewer.preview(args.session_id, redo=True),))
    meter = _Meter()
    try:
        with meter.shown("Turns"):
            plan = await reviewer.propose(args.session_id, redo=True, on_progress=meter)
    except ReviewFailed as failure:
        return Batch(receipts=(failure.receipt,), usage=meter.usage)
    if plan.receipt:
        output.note("This Session has not changed since its last review.")
    if not plan.changes or await _approve(plan, args):
        receipt = await reviewer.commit(plan, allow_empty=args.allow_empty)
    else:
        receipt = await reviewer.discard(plan)
    if files:
        await files.follow(receipt)
    return Batch(receipts=(receipt,), usage=meter.usage)


async def _review_all(
    reviewer: Reviewer, args: argparse.Namespace, files: InstructionFiles | None
) -> Batch:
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
    sys.stdout.flush()
    print("Commit this? [y/N] ", end="", file=sys.stderr, flush=True)
    await anyio.wait_readable(sys.stdin.fileno())  # Not input(), which Ctrl-C could not end.
    return os.read(sys.stdin.fileno(), 4096).strip().lower() in (b"y", b"yes")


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
        if receipt.detail:
            output.note(f"{receipt.session_id}: {receipt.detail}")
    if not args.json:
        for preview in batch.previews:
            review_output.show_preview(preview)
    if args.dry_run:
        output.note("Nothing was sent. `coldsnap prepare ID --evidence` prints a Session's turns.")
    elif args.all or batch.usage != Usage():
        spent = f"; {_tokens(batch.usage)}" if batch.usage != Usage() else ""
        output.note(f"{output.counted(len(batch.receipts), 'review')}{spent}.")


def _status(batch: Batch) -> int:
    states = {receipt.state for receipt in batch.receipts}
    if states & {"provider-failed", "internal-error"} or any(s.failed for s in batch.skipped):
        return output.FAILED
    return output.DONE if states <= {"committed", "no-change"} else output.REFUSED
