"""`coldsnap consolidate`"""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Literal

from coldsnap.cli import output, review_output
from coldsnap.cli.config import UsageError
from coldsnap.cli.into import InstructionFiles
from coldsnap.cli.listing import note_unavailable
from coldsnap.cli.model import HOW_TO_NAME_A_MODEL, cancelling_on_sigterm, model_from, reviewer_from
from coldsnap.cli.options import ConsolidateOptions, Refused, connect_from, one_of
from coldsnap.cli.sessions import complete_session, note_absent_exclusions, skip_from
from coldsnap.consolidation import (
    Batch,
    Plan,
    Progress,
    Reviewer,
    ReviewFailed,
    Skipped,
    StalePlan,
    Usage,
)
from coldsnap.ports import BackendError
from coldsnap.reasons import advice_for_kind
from coldsnap.wiring import Connection

# Yes, no, the names of the approved changes, or None for later.
Answer = bool | list[str] | None


async def run(options: ConsolidateOptions) -> int:
    """ID is as `coldsnap list` shows it, or its start."""
    one_of({"ID": options.session_id is not None, "--all": options.all}, required=True)
    one_of({"--dry-run": options.dry_run, "--yes": options.yes})
    if options.redo and options.all:
        raise UsageError("--redo is not allowed with --all: name the Session to pay for again")
    if not options.all:
        one_of({"--hold": options.hold and "hold" in options.given, "--yes": options.yes})
    if not (options.yes or options.dry_run or options.hold or _asks(options)):
        raise UsageError("there is no terminal to ask on: pass --yes, --hold or --dry-run")
    model = None if options.dry_run else model_from(options)
    if model is None and not options.dry_run:
        raise UsageError(f"no model is configured: {HOW_TO_NAME_A_MODEL}")

    async with (
        cancelling_on_sigterm(options),
        connect_from(options, create_memory=not options.dry_run) as connection,
    ):
        reviewer = reviewer_from(options, connection, model)
        files = None
        if options.into and not options.dry_run:
            files = InstructionFiles(
                connection,
                reviewer.manager,
                options.into,
                options.max_memory_bytes,
                options.exclude,
            )
        incomplete = options.all and await _lacks_a_source(connection)
        try:
            if options.session_id is None:
                batch = await _review_all(connection, reviewer, options, files)
            else:
                session_id = await complete_session(connection, options.session_id)
                batch = await _review_one(session_id, reviewer, options, files)
        except StalePlan as refusal:
            raise Refused(refusal) from None
        if options.all and not options.dry_run:
            with suppress(BackendError):  # The batch has said so, and the next run tries again.
                await reviewer.manager.router.remember()
    _show(batch, options)
    for notice in reviewer.manager.notices.take():
        output.note(notice)
    if options.json:
        output.print_json(review_output.batch_json(batch, dry_run=options.dry_run))
    review_output.note_skipped(batch.skipped, advice_for_kind(connection.sources, "host"))
    return (
        output.FAILED if incomplete or reviewer.manager.notices.failed else _status(batch, options)
    )


def _asks(options: ConsolidateOptions) -> bool:
    """A `hold` in the configuration is for the runs that nobody attends."""
    holds = options.hold and "hold" in options.given
    return not (options.yes or options.dry_run or holds) and bool(sys.stdin and sys.stdin.isatty())


async def _lacks_a_source(connection: Connection) -> bool:
    if len(connection.sources) == 1:  # Then its failure is the batch's.
        return False
    catalog = await connection.catalog.list()
    note_unavailable(catalog)
    return bool(catalog.unavailable)


async def _review_one(
    session_id: str, reviewer: Reviewer, options: ConsolidateOptions, files: InstructionFiles | None
) -> Batch:
    redo: Literal["all", True] = "all" if options.redo else True
    if options.dry_run:
        return Batch(previews=(await reviewer.preview(session_id, redo=redo),))
    meter = _Meter()
    try:
        with meter.shown("Turns"):
            plan = await reviewer.propose(session_id, redo=redo, on_progress=meter)
    except ReviewFailed as failure:
        return Batch(receipts=(failure.receipt,), usage=meter.usage)
    if plan.receipt and options.redo:
        output.note("This Session has no turn that may be sent again.")
    elif plan.receipt:
        output.note("This Session has not changed since its last review. --redo sends it again.")
    answer: Answer = True
    if _asks(options) and (plan.changes or plan.held_back_changes):
        answer = await _approve(plan, options)
    elif plan.changes and not options.yes:
        answer = None
    if answer is None:
        return Batch(skipped=(Skipped(session_id=session_id, reason="waiting"),), usage=meter.usage)
    only = None if answer is True else answer or ()
    receipt = await reviewer.commit(plan, allow_empty=options.allow_empty, only=only)
    if files:
        await files.follow(receipt)
    return Batch(receipts=(receipt,), usage=meter.usage)


async def _review_all(
    connection: Connection,
    reviewer: Reviewer,
    options: ConsolidateOptions,
    files: InstructionFiles | None,
) -> Batch:
    note_absent_exclusions(options)
    meter = _Meter()
    asks = _asks(options)
    with meter.shown("Sessions", bar=not asks):  # A bar would draw over the questions.
        batch = await reviewer.review_all(
            idle=options.idle,
            limit=options.limit,
            concurrency=options.concurrency,
            max_failures=options.max_failures,
            allow_empty=options.allow_empty,
            hold=options.hold,
            dry_run=options.dry_run,
            skip=skip_from(options, connection),
            since=options.since,
            automated=options.automated,
            approve=(lambda plan: _approve(plan, options)) if asks else None,
            on_progress=meter,
            on_receipt=files.follow if files else None,
        )
    if files:
        await files.refresh_others()
    return batch


async def _approve(plan: Plan, options: ConsolidateOptions) -> Answer:
    on_screen = output.is_terminal() and not options.json
    review_output.show_plan(plan, output.say if on_screen else review_output.to_stderr)
    if plan.empties_workspace and not options.allow_empty:
        output.note("It deletes every record, which takes --allow-empty.")
    while True:
        match (
            await output.ask("Commit this? [y]es, [n]o, [p]ick changes, or [l]ater:") or ""
        ).lower():
            case "y" | "yes":
                return True
            case "n" | "no":
                return False
            case "p" | "pick":
                return await _pick(plan)
            case "" | "l" | "later":
                return None


async def _pick(plan: Plan) -> Answer:
    picked = []
    for change in *plan.changes, *plan.held_back_changes:
        held = " all the same" * (change in plan.held_back_changes)
        answer = ""
        while answer not in ("y", "yes", "n", "no"):
            if (line := await output.ask(f"  {change.action} {change.name}{held}? [y/n]")) is None:
                return None
            answer = line.lower()
        picked += [change.name] * answer.startswith("y")
    return picked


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


def _show(batch: Batch, options: ConsolidateOptions) -> None:
    for receipt in batch.receipts:
        if not options.json:
            review_output.show_receipt(receipt)
            if options.yes and receipt.state == "committed":
                review_output.show_changes(receipt.changes)
    review_output.note_outcomes(batch)
    if not options.json:
        for preview in batch.previews:
            review_output.show_preview(preview)
    if options.dry_run:
        (output.note if options.json else output.say)(review_output.total_in_words(batch.previews))
        review_output.note_growth(batch.previews, options.max_request_bytes)
        output.note("Nothing was sent. `coldsnap prepare ID --evidence` prints a Session's turns.")
    elif options.all or batch.usage != Usage():
        spent = f"; {_tokens(batch.usage)}" if batch.usage != Usage() else ""
        output.note(f"{output.counted(len(batch.receipts), 'review')}{spent}.")


def _status(batch: Batch, options: ConsolidateOptions) -> int:
    states = {receipt.state for receipt in batch.receipts}
    failed = states & {"provider-failed", "internal-error"} or any(s.failed for s in batch.skipped)
    if failed or batch.stopped:
        return output.FAILED
    if batch.skipped and not options.all and _asks(options):  # The one plan was not answered.
        return output.REFUSED
    return output.DONE if states <= {"committed", "no-change"} else output.REFUSED
