"""Asking the model, part by part. Each reply is stored before the next question is asked."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NoReturn, Protocol

import anyio

from coldsnap.consolidation.budget import RequestBudget
from coldsnap.consolidation.pace import LONGEST_WAIT, Pace, Slot
from coldsnap.consolidation.packing import Packer, Part, records_alone
from coldsnap.consolidation.pending import PendingWork
from coldsnap.consolidation.prompt import Prompt
from coldsnap.consolidation.proposal import InvalidProposal, validate
from coldsnap.consolidation.results import Progress, ReviewFailed, StalePlan, receipt_of
from coldsnap.evidence.redaction import redact
from coldsnap.journal.changes import Change
from coldsnap.journal.queries import history_of_changes, save_entry
from coldsnap.journal.review import Draft, Outcome, Review
from coldsnap.journal.states import Trigger, allows
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import ENTRIES
from coldsnap.ports.errors import BackendError, ColdsnapError
from coldsnap.ports.model import (
    FailureCause,
    Model,
    ModelError,
    ModelReply,
    ModelRequest,
    Usage,
    rechecked_by,
)
from coldsnap.ports.reviews import Transaction
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.tasks import finish
from coldsnap.runtime.telemetry import count, span
from coldsnap.runtime.threads import run_blocking

OnProgress = Callable[[Progress], object]

# How long a supervised attempt keeps an answer for a store that is down, as in a restart.
_SAVE_PAUSES = (0.25, 0.5, 1, 2, 4, 8, 15, 30)
_WAITS_PER_REQUEST = 3


class Supervisor(Protocol):
    """Whoever runs an attempt in the background, and will try again by itself.

    In its attempts, a model that gives no reply does not count against the Session.
    """

    async def before_request(self, request: ModelRequest) -> None:
        """What it raises ends the attempt, with the answers so far kept."""

    def after_request(self, usage: Usage, *, billed: bool, replied: bool) -> None: ...

    def request_dropped(self) -> None:
        """It was not sent after all."""


class _TooLong(Exception):
    """The request did not fit the model's context, and a smaller one can be made."""


class _TooSoon(Exception):
    """The same request can pass later, or beside fewer others."""


class _Withdrawn(ModelError):
    """The request may not be sent again. As a ModelError, it learns what it has cost so far."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.detail)
        self.outcome = outcome


class Drafter:
    """One attempt to complete one draft. The caller holds the Session's lock.

    Before each request, `obstacle` says how the attempt ends if it may not go on. It is told
    whether one was made before.
    """

    def __init__(
        self,
        pending: PendingWork,
        model: Model,
        journal: Journal,
        *,
        budget: RequestBudget,
        pace: Pace,
        max_parts: int,
        prompt: Prompt,
        obstacle: Callable[[bool], Awaitable[Outcome | None]],
        supervisor: Supervisor | None,
        on_progress: OnProgress | None,
    ) -> None:
        self.review = pending.review
        self._pending = pending
        self._model = model
        self._journal = journal
        self._budget = budget
        self._pace = pace
        self._waits = 0  # For the request at hand.
        self._shares_context = False  # Then another program may have taken the room, for now.
        self._max_parts = max_parts
        self._prompt = prompt
        self._obstacle = obstacle
        self._supervisor = supervisor
        self._on_progress = on_progress
        self._spent = Usage()
        self._asked = False
        self._unstored = False  # An answer was paid for, and nothing has come of it yet.

    async def run(self) -> None:
        """Raises ReviewFailed, or is cancelled, with a receipt stored either way."""
        try:
            await self._ask_every_part()
        except anyio.get_cancelled_exc_class():
            outcome = Outcome("cancelled", detail="the review was cancelled")
            with suppress(ColdsnapError):
                await finish(self._save, self.review.failed(outcome, paid=self._unstored))
            raise

    async def _ask_every_part(self) -> None:
        builder, parts = self._pending.builder, 0
        configured = size = await self._budget.current()
        packer = Packer(size, self._prompt)
        self._report()
        while not builder.complete:
            if parts == self._max_parts:
                detail = (
                    f"the Session needs more than {parts} requests of {size:,} bytes; their "
                    "answers are kept, and the next run goes on from there. To finish sooner, "
                    "raise --max-parts or --max-request-bytes (max_parts, max_request_bytes)"
                )
                await self._fail(Outcome("evidence-too-large", detail=detail))
            part = await run_blocking(builder.next_part, packer)
            try:
                await self._ask_part(part, size)
            except _TooLong:
                packer = Packer(size := await self._budget.current(), self._prompt)
                continue
            if size != configured and not self._shares_context:
                await self._budget.remember(configured := size)
            parts += 1
            self._report()

    async def _ask_part(self, part: Part, size: int) -> None:
        arguments = await self._ask(part.request, min(part.budget, size))
        if problem := await self._keep(arguments, part):
            advice = f"Rejected, and nothing was changed. Correct this and call again: {problem}"
            arguments = await self._ask(
                part.corrected(arguments, advice, size), min(part.budget, size)
            )
            if problem := await self._keep(arguments, part):
                detail = f"the proposal was invalid twice: {problem}"
                await self._fail(Outcome("invalid-proposal", "no-usable-reply", detail))

    async def _ask(self, request: ModelRequest, size: int) -> str:
        self._waits = 0
        while True:
            with suppress(_TooSoon):
                async with self._pace.slot() as slot:
                    return await self._ask_once(request, size, slot)

    async def _wait_as_asked(self) -> None:
        while wait := self._pace.wait:
            if wait > LONGEST_WAIT:
                detail = f"the model's server wants no request for another {wait:,.0f} s"
                await self._model_failed("rate-limited", detail)
            await anyio.sleep_until(self._pace.not_before)

    async def _ask_once(self, request: ModelRequest, size: int, slot: Slot) -> str:
        if self._supervisor:  # First, since either may wait.
            await self._supervisor.before_request(request)
        else:
            await self._wait_as_asked()
        try:
            if outcome := await self._obstacle(self._asked):
                await self._fail(outcome)
        except BaseException:
            if self._supervisor:
                self._supervisor.request_dropped()
            raise
        self._asked = True
        try:
            reply = await self._complete(request)
        except _Withdrawn as withdrawn:
            self._charge(withdrawn.usage, billed=withdrawn.billed, replied=True)
            await self._fail(withdrawn.outcome)
        except ModelError as error:
            too_long = error.cause == "context-too-small"
            replied = too_long or error.usage != Usage() or error.cause == "content-refused"
            replied |= error.billed and error.cause == "no-usable-reply"
            self._charge(error.usage, billed=error.billed, replied=replied)
            self._pace.obey(error)
            self._shares_context |= error.shared_context
            if error.shared_context and self._pace.lower_concurrency(slot):
                raise _TooSoon from error
            if error.retry_after and self._may_wait():
                self._waits += 1
                raise _TooSoon from error
            if too_long and self._budget.shrink(size, error.context_tokens):
                raise _TooLong from error
            if error.cause == "content-refused" and await self._refuses_memory(request):
                await self._fail(Outcome("provider-failed", "memory-refused", redact(str(error))))
            await self._model_failed(error.cause, str(error), error)
        except ColdsnapError as error:
            self._charge(Usage(), billed=True, replied=False)  # Nobody can say that it was not.
            await self._model_failed("no-usable-reply", str(error), error)
        self._charge(reply.usage, billed=True, replied=True)
        if reply.cut_off:
            await self._model_failed(
                "no-usable-reply",
                "the model's reply was cut off; give it more output tokens or a longer context, "
                "or lower --max-request-bytes",
            )
        if reply.arguments is None:
            await self._model_failed(
                "no-usable-reply",
                f"the model replied without calling {request.tool.name}; "
                "use a model and a server that support tool calls",
            )
        return reply.arguments

    async def _refuses_memory(self, refused: ModelRequest) -> bool:
        """Asks again without the conversation. A record that trips a filter fails every Session."""
        if (request := records_alone(refused)) is None:
            return False
        if self._supervisor:
            await self._supervisor.before_request(request)
        try:
            await self._recheck()
            reply = await self._complete(request)
        except ModelError as error:
            self._charge(error.usage, billed=error.billed, replied=True)
            return error.cause == "content-refused"
        except ColdsnapError:
            self._charge(Usage(), billed=True, replied=False)
            return False
        self._charge(reply.usage, billed=True, replied=True)
        return False

    def _may_wait(self) -> bool:
        """A supervisor does its own waiting, and holds no lock meanwhile."""
        reasonable = self._pace.wait <= LONGEST_WAIT and self._waits < _WAITS_PER_REQUEST
        return reasonable and not self._supervisor

    async def _recheck(self) -> None:
        if outcome := await self._obstacle(False):
            raise _Withdrawn(outcome)

    async def _complete(self, request: ModelRequest) -> ModelReply:
        with span("model", review_id=self.review.id) as annotate, rechecked_by(self._recheck):
            async with PortGuard("ask the model", ColdsnapError):
                reply = await self._model.complete(request)
                if not isinstance(reply, ModelReply):
                    raise TypeError(f"it gave a {type(reply).__name__}, not a ModelReply")
            annotate(input_tokens=reply.usage.input_tokens, output_tokens=reply.usage.output_tokens)
        return reply

    def _charge(self, usage: Usage, *, billed: bool, replied: bool) -> None:
        self._spent += usage
        self._unstored |= billed and (replied or not self._supervisor)
        self.review = self.review.charged(usage)
        count("model.requests", replied=replied)
        count("model.tokens", usage.input_tokens, direction="input")
        count("model.tokens", usage.output_tokens, direction="output")
        if self._supervisor:
            self._supervisor.after_request(usage, billed=billed, replied=replied)

    async def _keep(self, arguments: str, part: Part) -> str | None:
        """Add a valid proposal to the stored draft, or say what is wrong with it."""
        builder, history, added = self._pending.builder, self._pending.history, False

        def add(changes: list[Change]) -> Draft:
            builder.add(part.turns, changes)
            return self._pending.draft()

        async def accept() -> None:
            nonlocal added
            if not added:
                changes = await run_blocking(validate, arguments, part, builder.records)
                history.include(
                    await self._journal.read(history_of_changes, history.workspace_id, changes)
                )
                self.review = self.review.answered(await run_blocking(add, changes))
                added, self._unstored = True, False
            await self._save(self.review)

        try:
            for pause in _SAVE_PAUSES if self._supervisor else ():
                with suppress(BackendError):
                    await finish(accept)
                    return None
                await anyio.sleep(pause)
            await finish(accept)
        except InvalidProposal as problem:
            return str(problem)
        return None

    async def _save(self, review: Review) -> Review:
        """A lock can be lost during a long request, and what was done since then must stand."""

        def save(sql: Transaction) -> Review:
            stored = ENTRIES.head(sql, review.id)
            if stored and not allows(stored.phase, Trigger.DRAFT):
                raise StalePlan(
                    "another process finished this review while the model was answering"
                )
            save_entry(sql, review)
            return review

        return await self._journal.write(save)

    async def _model_failed(
        self, cause: FailureCause, detail: str, error: Exception | None = None
    ) -> NoReturn:
        await self._fail(Outcome("provider-failed", cause, redact(detail)), error)

    async def _fail(self, outcome: Outcome, error: Exception | None = None) -> NoReturn:
        failed = await finish(self._save, self.review.failed(outcome, paid=self._unstored))
        self._report()
        raise ReviewFailed(receipt_of(failed)) from error

    def _report(self) -> None:
        if self._on_progress and (draft := self.review.draft):
            self._on_progress(Progress(done=draft.done, total=draft.total, usage=self._spent))
