"""The public face of consolidation."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from datetime import datetime, timedelta
from typing import Literal

from coldsnap.consolidation.attempt import Approve, ReviewRules, Skip, require_at_least, seconds_of
from coldsnap.consolidation.batch import BatchRun, Selection
from coldsnap.consolidation.budget import RequestBudget
from coldsnap.consolidation.novelty import cited_turns
from coldsnap.consolidation.packing import LEAST_BUDGET
from coldsnap.consolidation.results import (
    Batch,
    Plan,
    Preview,
    Progress,
    Receipt,
    plan_of,
    receipt_of,
)
from coldsnap.consolidation.tidy import Tidier
from coldsnap.consolidation.workflow import Workflow
from coldsnap.evidence.values import Turn
from coldsnap.journal.queries import waiting_reviews
from coldsnap.journal.review import Review
from coldsnap.memory.manager import MemoryManager
from coldsnap.pipeline import Pipeline
from coldsnap.ports.memory import MemoryStore
from coldsnap.ports.model import Model
from coldsnap.ports.results import FrozenInput
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.sessions import Inspection, Snapshot
from coldsnap.runtime.threads import run_blocking


class Reviewer:
    """Turns Sessions into memory, exactly once. Usable from any task of the pipeline's loop.

    It holds no state and no lock between calls, so any number of Reviewers, in any number of
    processes, can share the stores. A store's failure is a BackendError. Nothing that it returns
    has a cwd, a Workspace key or a revision in its wire form.

    Args:
        memory: The store that the pipeline was opened on.
        model: None allows everything but asking a model.
        max_request_bytes: The budget of one whole request, memory and instructions included.
            It is lowered by itself for a model whose context turns out smaller.
        max_parts: How many requests one attempt makes. A Session that needs more is
            `evidence-too-large` for now, and the next attempt goes on from there.
        purpose: A sentence that says what the memory is for, if not for a software project.
            Reviews keep what serves it, and it heads what `manager` renders.
        timeout: Seconds that a batch or a service waits for the model, or for the ports between
            two requests. That Session is then left for later, and the others go on.
        exclude: Directories. No turn that happened in or below one, or in a worktree of a checkout
            there, is sent, unless you name a Session that lies there. An async function that gives
            them is asked before each request.
        learn_from: With "work", the model is also shown what the agent did, and what it learns
            from that is `observed`. With "words", nothing of that leaves the machine.
        global_memory: With "work", also show it the records of `GLOBAL`, which it cannot change.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        memory: MemoryStore,
        model: Model | None,
        reviews: ReviewStore,
        *,
        max_request_bytes: int = 128 * 1024,
        max_parts: int = 100,
        purpose: str | None = None,
        timeout: timedelta | float = 600,
        exclude: Collection[str] | Callable[[], Awaitable[Collection[str]]] = (),
        learn_from: Literal["words", "work"] = "words",
        global_memory: bool = False,
    ) -> None:
        if learn_from not in LEAST_BUDGET:
            raise ValueError(f'learn_from must be "words" or "work", not {learn_from!r}')
        if isinstance(exclude, str):
            raise TypeError("exclude takes a list of directories; put a single one in a list")
        require_at_least(least := LEAST_BUDGET[learn_from], max_request_bytes=max_request_bytes)
        require_at_least(1, max_parts=max_parts)
        if not (seconds := seconds_of("timeout", timeout)):
            raise ValueError("timeout must be more than 0 seconds")
        self.memory, self.reviews = memory, reviews
        sessions = getattr(pipeline, "sessions", None) or _IdleSessions(pipeline)
        self.manager = MemoryManager(memory, reviews, sessions=sessions, purpose=purpose)
        self.tidier = Tidier(self.manager, model, max_request_bytes=max_request_bytes)
        budget = RequestBudget(max_request_bytes, model, self.manager.journal, least)
        self._workflow = Workflow(
            pipeline,
            self.manager,
            model,
            budget,
            max_parts,
            seconds,
            exclude=exclude if callable(exclude) else tuple(exclude),
            learn_from=learn_from,
            global_memory=global_memory,
        )

    @property
    def has_model(self) -> bool:
        return self._workflow.model is not None

    async def preview(self, session_id: str, *, redo: bool | Literal["all"] = False) -> Preview:
        """What `propose` would send. Writes nothing. Raises SessionRefused."""
        frozen = await self._workflow.freeze(session_id)
        pending = await self._workflow.assess(frozen, redo=redo, named=True)
        return await self._workflow.preview(pending)

    async def propose(
        self,
        session_id: str,
        *,
        workspace_id: str | None = None,
        redo: bool | Literal["all"] = False,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Plan:
        """Freeze the Session, and ask the model about the turns that were never reviewed.

        Each answer is stored as it arrives. Another call, in any process, reuses each one whose
        turns and touched records are still the same, and pays only for the rest.
        Cancelling ends the model call at once, and leaves a `cancelled` receipt.
        A plan with changes then waits for `commit` or `discard`: no batch or service commits it.

        Args:
            workspace_id: Refuse, as `not-found`, a Session of any other Workspace.
            redo: If no turn is new, review those of undone reviews again. With "all", review every
                turn again, whatever was declined, undone or removed.
            on_progress: Called on the loop, with turns done, before and after each request.

        Raises:
            SessionRefused: The Session is not safe to use now. No receipt is written.
            ReviewFailed: The model failed, its proposal was invalid twice, or the Session
                changed between two requests.
            ModelMissing: There is no model.
        """
        self._workflow.require_model()
        await self._workflow.recover_session(session_id)
        frozen = await self._workflow.freeze(session_id, workspace_id)
        async with self._workflow.holding(frozen, redo=redo, asks=True, named=True) as pending:
            return await self._workflow.draft(pending, on_progress)

    async def commit(
        self, plan: Plan, *, allow_empty: bool = False, only: Collection[str] | None = None
    ) -> Receipt:
        """Apply a plan, if its Session and its Workspace are as they were. Check the `state`.

        Only the stored plan is ever applied, and only once: a repeated call returns the receipt.
        Raises StalePlan if `plan` is not the stored one. A cancellation either comes before
        anything is written, or waits until the receipt is.

        Args:
            allow_empty: Permit a plan that deletes every record of a Workspace of three or more.
            only: The names of the changes to make, held-back ones too. The others are declined.
        """
        return await self._workflow.commit(plan, allow_empty=allow_empty, only=only)

    async def discard(self, plan: Plan) -> Receipt:
        """Decline a plan. Its turns are settled, and later ones are reviewed. Raises StalePlan.

        The receipt is `declined`, unless the plan has been committed in the meantime.
        """
        return await self._workflow.commit(plan, only=())

    async def waiting(self, workspace_id: str | None = None) -> tuple[Plan, ...]:
        """The plans that await an answer, oldest first, as they were stored. Writes nothing.

        `propose` gives one with its turns, and brings it up to date if it has to be.
        """
        reviews = await self.manager.journal.read(waiting_reviews)
        return tuple(plan_of(r) for r in reviews if workspace_id in (None, r.workspace.id))

    async def undo(self, review_id: str) -> Receipt:
        """Take back all of a review's changes or none, and keep later ones to other records.

        A repeated call returns the receipt. Cancellation is as for `commit`. Raises
        ReviewNotFound, NothingToUndo, UndoConflict, or TargetConflict if another writer got in.
        """
        await self._workflow.reviewed(review_id)
        await self.manager.undo(review_id)
        return await self.receipt(review_id)

    async def review_all(
        self,
        *,
        idle: timedelta | float = timedelta(minutes=30),
        limit: int | None = None,
        concurrency: int = 4,
        max_failures: int = 3,
        allow_empty: bool = False,
        hold: bool = False,
        dry_run: bool = False,
        workspaces: Collection[str] | None = None,
        since: datetime | timedelta | None = None,
        automated: bool = False,
        skip: Skip | None = None,
        approve: Approve | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        on_receipt: Callable[[Receipt], Awaitable[object]] | None = None,
    ) -> Batch:
        """Propose and commit for each eligible, idle Session that is not a subagent's.

        One Session's failure stops no other, but three in a row end the batch. Cancelling
        keeps what has been committed.

        Args:
            idle: How long ago, in seconds if a number, the Session must last have been written.
            limit: Ask the model about at most this many Sessions, the oldest turns first.
            concurrency: How many Workspaces are worked on side by side.
            max_failures: Skip for a day a Session that failed this often after the model answered.
            hold: Ask the model, and leave each plan with changes waiting.
            dry_run: Give `previews`, write nothing, and need no model.
            workspaces: Only the Sessions of these Workspaces, by id. Others are not mentioned.
            since: Skip, as `too-old`, a Session with no unreviewed turn that is this recent.
            automated: Also review the Sessions that a program drove.
            skip: Gives the reason to leave a Session out, or None. It may be async.
            approve: Asked about each plan that has changes, waiting ones too, one at a time. True
                commits it, names commit that part, False declines it, and None leaves it waiting.
            on_progress: Called on the loop, with Sessions done.
            on_receipt: Awaited as each review ends, before the next of its Workspace begins.
        """
        seconds = seconds_of("idle", idle)
        rules = ReviewRules(
            seconds,
            max_failures,
            allow_empty,
            workspaces,
            since,
            skip,
            hold,
            approve is not None,
            automated=automated,
        )
        require_at_least(0, limit=limit or 0)
        require_at_least(1, concurrency=concurrency)
        if not dry_run:
            self._workflow.require_model()
        selection = Selection(self._workflow, rules, limit, dry_run)
        run = BatchRun(self._workflow, selection, concurrency, approve, on_progress, on_receipt)
        return await run.run(dry_run=dry_run)

    async def receipt(self, review_id: str) -> Receipt:
        """Writes nothing. Raises ReviewNotFound."""
        return receipt_of(await self._workflow.reviewed(review_id))

    async def receipts(self, workspace_id: str) -> tuple[Receipt, ...]:
        """A Workspace's receipts, newest first. Writes nothing."""
        entries = await self.manager.journal.entries_of(workspace_id)
        reviews = [entry for entry in entries if isinstance(entry, Review)]
        reviews.sort(key=lambda review: review.updated_at, reverse=True)
        return tuple(receipt_of(review) for review in reviews if review.outcome)

    async def cited_turns(self, review_id: str, frozen: FrozenInput) -> list[Turn]:
        """Those behind a review's changes, as far as its frozen Session still holds them."""
        review = await self._workflow.reviewed(review_id)
        return await run_blocking(cited_turns, review, frozen, self._workflow.learn_from)


class _IdleSessions:
    """A pipeline as a `SessionPersistence`. It cannot read a Session that is live."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline

    async def list_snapshots(self) -> Sequence[Snapshot]:
        return await self._pipeline.consolidator.observe()

    async def inspect(self, session_id: str) -> Inspection:
        frozen = await self._pipeline.consolidator.prepare(session_id)
        return Inspection(header=frozen.header, events=frozen.events, inherited=frozen.inherited)
