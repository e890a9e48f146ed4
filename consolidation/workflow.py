"""The steps of one review in their order, under their locks. `Reviewer` documents each."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial

from coldsnap.consolidation.budget import RequestBudget
from coldsnap.consolidation.draft import Surroundings
from coldsnap.consolidation.drafting import Drafter, OnProgress, Supervisor
from coldsnap.consolidation.novelty import find_new_turns
from coldsnap.consolidation.pace import Pace
from coldsnap.consolidation.pending import PendingWork
from coldsnap.consolidation.prompt import Prompt, prompt_for
from coldsnap.consolidation.results import (
    ModelMissing,
    Plan,
    Preview,
    Receipt,
    ReviewFailed,
    StalePlan,
    receipt_of,
)
from coldsnap.consolidation.screening import Shared, contexts_of, is_excluded, screened
from coldsnap.consolidation.time_limit import TimedModel, TimeLimit
from coldsnap.evidence.transcript import first_turn
from coldsnap.journal import queries
from coldsnap.journal.changes import Change, deletes_everything
from coldsnap.journal.entry import Entry, Write
from coldsnap.journal.history import History, Support
from coldsnap.journal.review import MEMORY_MOVED, READING, Draft, Outcome, Redo, Review
from coldsnap.journal.states import Phase
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import ENTRIES, FORGOTTEN_SESSIONS, require_every_row
from coldsnap.memory.forgotten_turns import made_exact
from coldsnap.memory.manager import MemoryManager
from coldsnap.memory.reading import GLOBAL
from coldsnap.memory.results import ReviewNotFound
from coldsnap.pipeline import Pipeline
from coldsnap.ports.errors import SessionRefused
from coldsnap.ports.events import EventLog
from coldsnap.ports.memory import Generation, MemoryRecord, Workspace
from coldsnap.ports.model import Model
from coldsnap.ports.results import FrozenInput
from coldsnap.ports.reviews import Transaction
from coldsnap.ports.turns import LearnFrom
from coldsnap.runtime.tasks import finish
from coldsnap.runtime.telemetry import count, logger, span
from coldsnap.runtime.threads import run_blocking

_MEMORY_MOVED = Outcome("target-conflict", detail=MEMORY_MOVED)
_REMOVED_SHOWN = 40
_FAILURES = ("provider-failed", "invalid-proposal", "internal-error")
_log = logger("review")


@dataclass(frozen=True)
class Workflow:
    """`on_recovered` is told of each interrupted commit that is finished along the way.

    `on_applied` is told of each plan's outcome, which a cancellation may keep from its caller.
    With `said_after`, earlier turns are left unreviewed.
    """

    pipeline: Pipeline
    manager: MemoryManager
    model: Model | None
    budget: RequestBudget
    max_parts: int
    timeout: float
    supervisor: Supervisor | None = None
    on_recovered: Callable[[Receipt], object] | None = None
    on_applied: Callable[[Receipt], object] | None = None
    pace: Pace = field(default_factory=Pace)
    exclude: Sequence[str] | Callable[[], Awaitable[Collection[str]]] = ()
    said_after: int | None = None
    learn_from: LearnFrom = "words"
    global_memory: bool = False

    @property
    def prompt(self) -> Prompt:
        return prompt_for(self.learn_from, self.manager.purpose)

    @property
    def journal(self) -> Journal:
        return self.manager.journal

    def require_model(self) -> Model:
        if self.model is None:
            raise ModelMissing("this Reviewer has no model, so it cannot propose")
        return self.model

    def within(self, limit: TimeLimit) -> "Workflow":
        return replace(self, model=TimedModel(self.require_model(), limit))

    async def freeze(self, session_id: str, workspace_id: str | None = None) -> FrozenInput:
        """For the Workspace that holds the memory now, which the pipeline need not know."""
        with span("freeze", session_id=session_id):
            frozen = await self.pipeline.consolidator.prepare(session_id)
        workspace = await self.manager.route(await self._workspace_of(frozen))
        if workspace_id not in (None, frozen.workspace.id, workspace.id):
            raise SessionRefused("not-found", session_id)
        if workspace.id == frozen.workspace.id:
            return frozen
        generation = await self.manager.writer.read(workspace)
        return frozen.model_copy(update={"workspace": workspace, "generation": generation})

    async def _workspace_of(self, frozen: FrozenInput) -> Workspace:
        """A removed worktree's is that of the checkout whose repository its log names."""
        router, cwd = self.manager.router, frozen.header.cwd
        if not (
            cwd and (url := first_turn(frozen.events).repository) and await router.is_lost(cwd)
        ):
            return frozen.workspace
        if not router.has_surveyed:  # A Session that was named has had no catalog before it.
            await self.pipeline.catalog.list()
            router.has_surveyed = True
        await router.adopt(cwd, url)
        return await router.resolve(cwd)

    async def recover(self, workspace_id: str, *, wait: bool = True) -> None:
        self._recovered(await self.manager.recovery.recover(workspace_id, wait=wait))

    async def recover_session(self, session_id: str) -> None:
        """Before the freeze, which may refuse: a crashed commit does not need its Session."""
        for entry in (await self.journal.read(queries.unfinished)).writes:
            if isinstance(entry, Review) and entry.header.id == session_id:
                self._recovered(await self.manager.recovery.finish_writes(entry.workspace.id))

    def _recovered(self, commits: Sequence[Entry]) -> None:
        for review in commits:
            if isinstance(review, Review) and self.on_recovered:
                self.on_recovered(receipt_of(review))

    @asynccontextmanager
    async def holding(
        self,
        frozen: FrozenInput,
        *,
        redo: Redo = False,
        asks: bool | str = False,
        named: bool = False,
        wait: bool = True,
    ) -> AsyncIterator[PendingWork]:
        """The Session's lock, and what there is to do. Unless it may `wait`, raises Busy.

        If it `asks`, a plan with changes waits for a person from the moment that it is stored.
        """
        workspace, shared = frozen.workspace, first_turn(frozen.events).id
        while True:
            await self.recover(workspace.id, wait=wait)
            async with (
                # A copy in another Workspace must not be asked about at the same time.
                self.journal.lock("turn", shared, wait=wait) if shared else nullcontext(),
                self.journal.session_lock(frozen.session_id, wait=wait),
            ):
                # The wait may have been long: for a move, a crash, or a write to either side.
                routed, workspace = workspace, await self.manager.route(workspace)
                if routed.id == workspace.id:
                    self._recovered(await self.manager.recovery.finish_writes(workspace.id))
                    await self.pipeline.consolidator.recheck(frozen)
                    generation = await self.manager.writer.read(workspace)
                    now = {"workspace": workspace, "generation": generation}
                    frozen = frozen.model_copy(update=now)
                    yield await self.assess(frozen, redo=redo, asks=asks, named=named)
                    return

    async def assess(
        self,
        frozen: FrozenInput,
        *,
        redo: Redo,
        asks: bool | str = False,
        named: bool = False,
        ahead: Sequence[Shared] = (),
    ) -> PendingWork:
        workspace = frozen.workspace
        unmoved = await self.manager.unmoved(frozen.header.cwd)
        reviews, barriers = await self.journal.read(_past_of, frozen, unmoved)
        if reviews and reviews[-1].waiting and (waits := reviews[-1].draft) and waits.redo:
            redo = "all" if "all" in (redo, waits.redo) else True  # It is the same question.
        new = await run_blocking(find_new_turns, frozen, reviews, redo, self.learn_from)
        if (session := barriers.session) and not session.exact:
            listed = (
                s for s in await self.pipeline.consolidator.observe() if s.header == frozen.header
            )
            written = next(
                (s.modified_at for s in listed if s.revision == frozen.source_revision), None
            )
            session = await run_blocking(made_exact, session, new.conversation.turns, written)
            barriers = barriers._replace(session=session)
        new = await run_blocking(new.not_forgotten, barriers)
        if reviews and reviews[-1].waiting and not new.redo:  # The plan is about those turns.
            new = await run_blocking(new.only_after, reviews[-1].said_after)
        else:
            new = await run_blocking(new.only_after, self.said_after)
        exclude = await self.exclude() if callable(self.exclude) else self.exclude
        new = await screened(new, self.manager, exclude, named=named, ahead=ahead)
        history, around = History(workspace.id), Surroundings((), (), {})
        if new.turns:
            history = await self.manager.writer.history(workspace, frozen.generation.records)
            removed = await self.journal.read(queries.removed_records, workspace.id, _REMOVED_SHOWN)
            contexts = await contexts_of(new, barriers, self.manager, exclude, named=named)
            shared = await self._global_records()
            secret = await self.journal.read(queries.secret_names, GLOBAL.id) if shared else set()
            around = Surroundings(removed, shared, contexts, secret)
            if (draft := reviews[-1].draft if reviews else None) and draft.replies:
                changes = [change for reply in draft.replies for change in reply.changes]
                history.include(
                    await self.journal.read(queries.history_of_changes, workspace.id, changes)
                )
        return await run_blocking(
            lambda: PendingWork(new, history, barriers, around, asks=asks, exclude=exclude)
        )

    async def _global_records(self) -> list[MemoryRecord]:
        """Those that the model is shown. With `words` they do not leave the machine."""
        if not (self.global_memory and self.learn_from == "work"):
            return []
        shared = await self.manager.with_global_memory().read(GLOBAL)
        return [each.record for each in shared.records]

    async def note_read(self, review: Review) -> None:
        """If it is settled, today's rules found no more in its Session, and need not look again."""
        if not review.is_open and review.reading < READING:
            await self.journal.write(_note_read, review.id)

    async def preview(self, pending: PendingWork) -> Preview:
        budget = await self.budget.current()
        return await run_blocking(pending.preview, budget, self.max_parts, self.prompt)

    async def draft(self, pending: PendingWork, on_progress: OnProgress | None = None) -> Plan:
        """Inside `holding`."""
        review = pending.review
        if not review.is_open:
            return pending.plan(review)
        with span("propose", session_id=review.header.id, workspace_id=review.workspace.id):
            if review.phase is Phase.DRAFTING:  # No model is paid for what could not be kept.
                await self.manager.writer.check(review.workspace)
            await self.journal.write(_begin, pending)
            if review.phase is Phase.PLANNED:
                return pending.plan(review)
            drafter = Drafter(
                pending,
                self.require_model(),
                self.journal,
                budget=self.budget,
                pace=self.pace,
                max_parts=self.max_parts,
                prompt=self.prompt,
                obstacle=partial(self._obstacle, pending),
                supervisor=self.supervisor,
                on_progress=on_progress,
            )
            try:
                await drafter.run()
            except ReviewFailed as failure:
                _record(failure.receipt)
                raise
            return pending.plan(drafter.review)

    async def _obstacle(self, pending: PendingWork, asked: bool) -> Outcome | None:
        """Or erased text would be sent, and stored again with the answer.

        A forgetting writes, then looks for open reviews. A review is stored, then asks this before
        each request. So one of them sees the other.
        """
        review, workspace = pending.review, pending.review.workspace
        assert review.draft is not None
        if asked and (drifted := await self._drift(review)):
            return drifted
        added = set(await self.exclude()) - pending.exclude if callable(self.exclude) else ()
        if added and await is_excluded(pending.new, self.manager, added):
            return Outcome("source-changed", detail="one of its directories was excluded meanwhile")
        barriers = await self.journal.read(queries.barriers, workspace.id, review.header.id)
        if barriers.have_risen_since(pending.barriers):
            return _MEMORY_MOVED
        if (shared := pending.around.shared) and set(shared) - set(await self._global_records()):
            return _MEMORY_MOVED
        if barriers.forgettings:  # The records may have been read just before one was done.
            revision = (await self.manager.writer.read(workspace)).revision
            return _MEMORY_MOVED if revision != review.draft.expected else None
        return None

    async def commit(
        self, plan: Plan, *, allow_empty: bool = False, only: Collection[str] | None = None
    ) -> Receipt:
        """`only` names the changes that a person approves. With none, the plan is declined."""
        await self._planned(plan)  # So that a forged plan takes no lock.
        if isinstance(only, str):
            raise TypeError("only takes a list of names; put a single one in a list")
        offered = {change.name for change in (*plan.changes, *plan.held_back_changes)}
        if not plan.receipt and (unknown := set(only or ()) - offered):
            raise ValueError(f"the plan has no change to {min(unknown)!r}")
        await self.recover(plan.workspace_id)
        async with self.journal.session_lock(plan.session_id):
            return await self.apply(plan, allow_empty=allow_empty, only=only)

    async def apply(
        self, plan: Plan, *, allow_empty: bool, only: Collection[str] | None = None
    ) -> Receipt:
        """The caller holds the Session's lock."""
        with span("commit", review_id=plan.review_id, workspace_id=plan.workspace_id) as annotate:
            async with self.manager.recovery.changing((await self._planned(plan))[0].workspace):
                review, draft = await self._planned(plan)
                if draft is None:
                    return receipt_of(review)
                review = await self._decided(review, draft, allow_empty, only)
                # If the locks were lost during those checks, another process's outcome stands.
                stored, _ = await self._planned(plan)
                if not stored.is_open:
                    return receipt_of(stored)
                if review.phase is Phase.COMMITTING:
                    review, _ = await self.manager.writer.commit(review, self._applied)
                else:
                    review = await finish(self._close, review)
            receipt = receipt_of(review)
            annotate(state=receipt.state, cause=receipt.cause, changes=len(receipt.changes))
            return receipt

    async def _close(self, review: Review) -> Review:
        self._applied(review := await self.journal.save(review))
        return review

    def _applied(self, review: Review) -> None:
        _record(receipt := receipt_of(review))
        if self.on_applied:
            self.on_applied(receipt)

    async def _decided(
        self, review: Review, draft: Draft, allow_empty: bool, only: Collection[str] | None
    ) -> Review:
        """The review as it ends, or with the write that is to be made."""
        order = await self.journal.read(queries.next_order, review.workspace.id)
        replaced = (await self.journal.read(queries.reviews_of, review.header.id))[
            -1
        ].id != review.id
        if only is not None and not only:  # That holds whatever has changed since.
            if replaced:
                raise StalePlan("the plan was replaced by a newer one, which is yours to answer")
            return replace(review.refused(), order=order)
        # What was approved whole may be tried again unattended, unless it was held. A part may not.
        review = replace(
            review, waiting=not replaced and (only is not None or draft.asks == "hold")
        )
        if drifted := await self._drift(review):
            return review.failed(drifted)
        records, revision = await self.manager.writer.current(review.workspace)
        chosen = [change for change in draft.changes if only is None or change.name in only]
        moved = draft.total and revision != draft.expected
        if moved or await self._is_overtaken(review, draft, chosen):
            return review.failed(_MEMORY_MOVED)
        approved = review if only is None else review.approved(set(only), records)
        assert approved.draft is not None
        if not (changes := approved.draft.changes):
            return replace(approved.kept_nothing(), order=order)
        if deletes_everything(list(records.values()), changes) and not allow_empty:
            return review.failed(Outcome("invalid-proposal", "empties-workspace"), paid=True)
        return approved.committing(Write(draft.plan_id, draft.expected, changes))

    async def _drift(self, review: Review) -> Outcome | None:
        try:
            await self.pipeline.consolidator.recheck(_pin(review))
        except SessionRefused as refusal:
            what = "is live again" if refusal.code == "live" else "changed after it was frozen"
            return Outcome("source-changed", detail=f"the Session {what}")
        return None

    async def _is_overtaken(self, review: Review, draft: Draft, changes: Sequence[Change]) -> bool:
        """The same records can have other dates and kinds: said again, or changed back."""
        history = await self.journal.read(queries.history_of_changes, review.workspace.id, changes)
        if any(c.observed and c.before and not history.traits_of(c.name).observed for c in changes):
            return True
        return any(
            history.forbids(change, Support(time, True, time), redo=draft.redo)
            for change, time in ((each, draft.dates.get(each.name)) for each in changes)
        )

    async def _planned(self, plan: Plan) -> tuple[Review, Draft | None]:
        """The stored review of a plan, and its draft unless it is settled. Raises StalePlan."""
        if not isinstance(plan, Plan):
            raise TypeError(f"expected a Plan from propose(), not a {type(plan).__name__}")
        review = await self.journal.get(plan.review_id)
        if isinstance(review, Review) and (review.header.id, review.workspace.id) == (
            plan.session_id,
            plan.workspace_id,
        ):
            draft = review.draft
            if plan.plan_id == str(review.token) and not review.is_open:
                return review, None
            if (
                draft
                and review.phase in (Phase.PLANNED, Phase.COMMITTING)
                and draft.plan_id == plan.plan_id
                # Half-way through the commit of a part, the draft holds only that.
                and (draft.changes == plan.changes or review.phase is Phase.COMMITTING)
            ):
                return review, draft
        raise StalePlan("the plan was altered, discarded or replaced by a newer one; propose again")

    async def reviewed(self, review_id: str) -> Review:
        review = await self.journal.get(review_id)
        if not isinstance(review, Review) or review.outcome is None:
            raise ReviewNotFound(f"no review has the id {review_id!r}")
        return review


def _past_of(
    sql: Transaction, frozen: FrozenInput, unmoved: Collection[str]
) -> tuple[list[Review], queries.Barriers]:
    require_every_row(sql)
    reviews = [
        each
        for each in queries.reviews_of(sql, frozen.session_id)
        # Elsewhere, the same id may have been another conversation's.
        if each.workspace.id == frozen.workspace.id
        or each.header.created_at == frozen.header.created_at
    ]
    return reviews, queries.barriers(sql, frozen.workspace.id, frozen.session_id, unmoved)


def _note_read(sql: Transaction, review_id: str) -> None:
    if isinstance(review := ENTRIES.get(sql, review_id), Review):
        ENTRIES.put(sql, replace(review, reading=READING))


def _begin(sql: Transaction, pending: PendingWork) -> None:
    if (latest := pending.latest) and latest.waiting:  # The new review waits in its place.
        queries.save_entry(sql, replace(latest, waiting=False))
    queries.save_entry(sql, pending.review)
    queries.note_taken(sql, pending.review.header.id, pending.turn_ids)
    for each in pending.superseded():
        ENTRIES.delete(sql, id=each.id)
    if pending.clock_was_ahead:
        queries.set_back_bars(sql, pending.barriers.places)
    if session := pending.barriers.session:
        stored = FORGOTTEN_SESSIONS.get(sql, session.session_id)
        if stored and stored.at == session.at and not stored.exact:
            FORGOTTEN_SESSIONS.put(sql, session)


def _record(receipt: Receipt) -> None:
    """Without its `detail` or the names of its changes, which are the model's words."""
    state, cause = receipt.state, receipt.cause
    count("reviews", state=state, cause=cause)
    _log.log(
        logging.WARNING if state in _FAILURES else logging.INFO,
        "Session %r: %s; changes=%d tokens=%d review=%s",
        receipt.session_id,
        f"{state} ({cause})" if cause else state,
        len(receipt.changes),
        receipt.usage.input_tokens + receipt.usage.output_tokens,
        receipt.review_id,
    )


def _pin(review: Review) -> FrozenInput:
    """Enough of the frozen input for `recheck`, so that a held plan keeps no log in memory."""
    return FrozenInput(
        review_id=review.id,
        consolidator_version=review.consolidator_version,
        session_id=review.header.id,
        header=review.header,
        source_revision=review.source_revision,
        events=EventLog(),
        workspace=review.workspace,
        generation=Generation(revision=""),
    )
