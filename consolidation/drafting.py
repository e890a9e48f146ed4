"""Asking the model, part by part. Each answer is stored before the next question is asked."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NoReturn

import anyio

from coldsnap.consolidation._tasks import calling, finish
from coldsnap.consolidation.archive import Archive
from coldsnap.consolidation.changes import applied, merged
from coldsnap.consolidation.packing import Packer, Part
from coldsnap.consolidation.proposal import InvalidProposal, validate
from coldsnap.consolidation.review import Draft
from coldsnap.consolidation.situation import Situation
from coldsnap.pipeline.redaction import redact
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.memory import MemoryRecord
from coldsnap.ports.model import Model, ModelError, ModelReply, ModelRequest, Usage
from coldsnap.ports.plans import Progress, ReceiptState
from coldsnap.ports.review_errors import ReviewFailed
from coldsnap.ports.threads import run_blocking

OnProgress = Callable[[Progress], object]


class Drafter:
    """One attempt to complete one draft. The caller holds the Session's lock."""

    def __init__(
        self,
        situation: Situation,
        model: Model,
        archive: Archive,
        *,
        budget: int,
        max_parts: int,
        on_progress: OnProgress | None,
    ) -> None:
        self.review = situation.review
        self._situation = situation
        self._model = model
        self._archive = archive
        self._budget = budget
        self._max_parts = max_parts
        self._on_progress = on_progress
        self._spent = Usage()

    @property
    def _draft(self) -> Draft:
        assert self.review.draft is not None
        return self.review.draft

    async def run(self) -> None:
        """Raises ReviewFailed, or is cancelled, with a receipt stored either way."""
        try:
            await self._ask_every_part()
        except anyio.get_cancelled_exc_class():
            cancelled = self.review.ended("cancelled", detail="the review was cancelled")
            with suppress(ColdsnapError):
                await finish(self._archive.save, cancelled)
            raise

    async def _ask_every_part(self) -> None:
        preview = await run_blocking(self._situation.preview, self._budget, self._max_parts)
        if preview.too_large:
            await self._fail(
                "evidence-too-large",
                f"the Session needs over {self._max_parts} requests of {self._budget:,} bytes; "
                "raise --max-parts or --max-request-bytes (max_parts, max_request_bytes)",
                paid=False,
            )
        packer = Packer(self._budget)
        unsent = self._situation.turns[self._draft.done :]
        self._report()
        while unsent:
            records = applied(self._situation.records, self._draft.changes)
            part = await run_blocking(packer.next_part, unsent, records)
            await self._ask_part(part, records)
            self._report()
            unsent = part.rest

    async def _ask_part(self, part: Part, records: Sequence[MemoryRecord]) -> None:
        arguments = await self._ask(part.request)
        if problem := await finish(self._accept, arguments, part, records):
            advice = f"Rejected, and nothing was changed. Correct this and call again: {problem}"
            arguments = await self._ask(part.corrected(arguments, advice, self._budget))
            if problem := await finish(self._accept, arguments, part, records):
                await self._fail("invalid-proposal", f"the proposal was invalid twice: {problem}")

    async def _ask(self, request: ModelRequest) -> str:
        try:
            with calling("model"):
                reply = await self._model.complete(request)
                if not isinstance(reply, ModelReply):
                    raise TypeError(f"it gave a {type(reply).__name__}, not a ModelReply")
        except ColdsnapError as error:
            paid = error.billed if isinstance(error, ModelError) else True
            await self._fail("provider-failed", redact(str(error)), paid=paid, cause=error)
        self._spent += reply.usage
        self.review = self.review.but(usage=self.review.usage + reply.usage)
        if reply.cut_off:
            await self._fail(
                "provider-failed",
                "the model's reply was cut off; give it more output tokens or a longer context, "
                "or lower --max-request-bytes",
            )
        if reply.arguments is None:
            await self._fail(
                "provider-failed",
                f"the model replied without calling {request.tool.name}; "
                "use a model and a server that support tool calls",
            )
        return reply.arguments

    async def _accept(
        self, arguments: str, part: Part, records: Sequence[MemoryRecord]
    ) -> str | None:
        """Add a valid proposal to the stored draft, or say what is wrong with it."""
        try:
            changes = await run_blocking(validate, arguments, part, records)
        except InvalidProposal as problem:
            return str(problem)
        # A turn that was sent in pieces is done only with its last one.
        done = self._draft.total - len(part.rest)
        if done > self.review.furthest:
            self.review = self.review.but(furthest=done, paid_failures=0)
        update = {"done": done, "changes": merged(self._draft.changes, changes)}
        self.review = self.review.but(draft=self._draft.model_copy(update=update))
        await self._archive.save(self.review)
        return None

    async def _fail(
        self, state: ReceiptState, detail: str, *, paid: bool = True, cause: Exception | None = None
    ) -> NoReturn:
        if paid:
            self.review = self.review.wasted()
        failed = await finish(self._archive.save, self.review.ended(state, detail=detail))
        self._report()
        raise ReviewFailed(failed.receipt()) from cause

    def _report(self) -> None:
        if self._on_progress:
            draft = self._draft
            self._on_progress(Progress(done=draft.done, total=draft.total, usage=self._spent))
