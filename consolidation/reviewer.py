"""The public face of consolidation."""

from collections.abc import Awaitable, Callable
from datetime import timedelta

from coldsnap.consolidation.archive import Archive
from coldsnap.consolidation.batch import BatchRun
from coldsnap.consolidation.landing import Landing
from coldsnap.consolidation.origins import find_workspace, with_origins
from coldsnap.consolidation.packing import MIN_REQUEST_BYTES
from coldsnap.consolidation.survey import Survey
from coldsnap.consolidation.workflow import Workflow
from coldsnap.pipeline import Pipeline
from coldsnap.ports.memory import MemoryStore
from coldsnap.ports.model import Model
from coldsnap.ports.plans import Batch, Plan, Preview, Progress, Receipt, WorkspaceMemory
from coldsnap.ports.reviews import ReviewStore
from coldsnap.ports.sessions import SessionPersistence
from coldsnap.ports.threads import run_blocking


class Reviewer:
    """Turns Sessions into memory, exactly once. Usable from any task of the pipeline's loop.

    It holds no state and no lock between calls, so any number of Reviewers, in any number of
    processes, can share the stores. A store's failure is a BackendError. Nothing that it returns
    has a cwd, a Workspace key or a revision in its wire form.

    Args:
        memory: The store that the pipeline was opened on.
        model: None allows everything but asking a model.
        max_request_bytes: The budget of one whole request, memory and instructions included.
        max_parts: A Session that needs more requests than this is `evidence-too-large`.
        sessions: Lets `memory_of` find a Workspace that has neither a review nor an eligible
            Session. The default is the pipeline's `sessions`, which `connect` provides.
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
        sessions: SessionPersistence | None = None,
    ) -> None:
        _require_at_least(MIN_REQUEST_BYTES, max_request_bytes=max_request_bytes)
        _require_at_least(1, max_parts=max_parts)
        for role, port, method in ("memory", memory, "commit"), ("reviews", reviews, "unfinished"):
            if not callable(getattr(port, method, None)):
                raise TypeError(f"`{role}` needs {method}(), and {type(port).__name__} has none")
        archive = Archive(reviews)
        self._memory = memory
        self._sessions = getattr(pipeline, "sessions", None) if sessions is None else sessions
        self._workflow = Workflow(
            pipeline, archive, Landing(memory, archive), model, max_request_bytes, max_parts
        )

    @property
    def has_model(self) -> bool:
        return self._workflow.model is not None

    async def preview(self, session_id: str, *, redo: bool = False) -> Preview:
        """What `propose` would send. Writes nothing. Raises SessionRefused."""
        frozen = await self._workflow.freeze(session_id)
        return await self._workflow.preview(await self._workflow.assess(frozen, redo=redo))

    async def propose(
        self,
        session_id: str,
        *,
        workspace_id: str | None = None,
        redo: bool = False,
        on_progress: Callable[[Progress], object] | None = None,
    ) -> Plan:
        """Freeze the Session, and ask the model about the turns that were never reviewed.

        Each answer is stored as it arrives. So while those turns and the memory stay the same,
        another call, in any process, gets the same plan at no cost, or carries on where this one
        stopped. Cancelling ends the model call at once, and leaves a `cancelled` receipt.

        Args:
            workspace_id: Refuse, as `not-found`, a Session of any other Workspace.
            redo: If no turn is new and the last review was undone, review its turns again.
            on_progress: Called on the loop, with turns done, before and after each request.

        Raises:
            SessionRefused: The Session is not safe to use now. No receipt is written.
            ReviewFailed: The model failed, or its proposal was invalid twice.
            ModelMissing: There is no model.
        """
        self._workflow.require_model()
        await self._workflow.recover_session(session_id)
        frozen = await self._workflow.freeze(session_id, workspace_id)
        return await self._workflow.propose(frozen, redo=redo, on_progress=on_progress)

    async def commit(self, plan: Plan, *, allow_empty: bool = False) -> Receipt:
        """Apply a plan, if its Session and its Workspace are as they were. Check the `state`.

        Only the stored plan is ever applied, and only once: a repeated call returns the receipt.
        Raises StalePlan if `plan` is not the stored one. A cancellation either comes before
        anything is written, or waits until the receipt is.

        Args:
            allow_empty: Permit a plan that deletes every record of the Workspace.
        """
        return await self._workflow.commit(plan, allow_empty=allow_empty)

    async def discard(self, plan: Plan) -> Receipt:
        """Forget a plan, so that the next `propose` asks afresh. Raises StalePlan.

        The receipt is `cancelled`, unless the plan has been committed in the meantime.
        """
        return await self._workflow.discard(plan)

    async def undo(self, review_id: str) -> Receipt:
        """Take back all of a review's changes or none, and keep later ones to other records.

        A repeated call returns the receipt. Cancellation is as for `commit`. Raises
        ReviewNotFound, NothingToUndo, UndoConflict, or TargetConflict if another writer got in.
        """
        return await self._workflow.undo(review_id)

    async def review_all(
        self,
        *,
        idle: timedelta | float = timedelta(minutes=30),
        limit: int | None = None,
        concurrency: int = 4,
        max_failures: int = 3,
        allow_empty: bool = False,
        dry_run: bool = False,
        approve: Callable[[Plan], Awaitable[bool]] | None = None,
        on_progress: Callable[[Progress], object] | None = None,
        on_receipt: Callable[[Receipt], Awaitable[object]] | None = None,
    ) -> Batch:
        """Propose and commit for each eligible, idle Session that is not a subagent's.

        One Session's failure stops no other. Cancelling keeps what has been committed.

        Args:
            idle: How long ago, in seconds if a number, the Session must last have been written.
            limit: Review at most this many Sessions, the oldest first.
            concurrency: How many Workspaces are worked on side by side.
            max_failures: Skip for a day a Session whose turns were paid for in vain this often.
            dry_run: Give `previews`, write nothing, and need no model.
            approve: Asked about each plan that has changes, one at a time. False discards it.
            on_progress: Called on the loop, with Sessions done.
            on_receipt: Awaited as each review ends, before the next of its Workspace begins.
        """
        seconds = idle.total_seconds() if isinstance(idle, timedelta) else idle
        if not seconds >= 0:
            raise ValueError(f"idle must not be negative, and is {idle!r}")
        _require_at_least(0, limit=limit or 0)
        _require_at_least(1, concurrency=concurrency, max_failures=max_failures)
        if not dry_run:
            self._workflow.require_model()
        survey = Survey(self._workflow, seconds, limit, max_failures)
        run = BatchRun(
            self._workflow, survey, concurrency, allow_empty, approve, on_progress, on_receipt
        )
        return await run.run(dry_run=dry_run)

    async def receipt(self, review_id: str) -> Receipt:
        """Writes nothing. Raises ReviewNotFound."""
        return (await self._workflow.reviewed(review_id)).receipt()

    async def receipts(self, workspace_id: str) -> tuple[Receipt, ...]:
        """A Workspace's receipts, newest first. Writes nothing."""
        reviews = await self._workflow.archive.of_workspace(workspace_id)
        reviews.sort(key=lambda review: review.updated_at, reverse=True)
        return tuple(review.receipt() for review in reviews if review.state)

    async def memory_of(self, workspace_id: str) -> WorkspaceMemory:
        """A Workspace's records and their origins. Writes nothing. Raises WorkspaceUnavailable."""
        workflow = self._workflow
        if reviews := await workflow.archive.of_workspace(workspace_id):
            workspace = reviews[-1].workspace
        else:
            workspace = await find_workspace(
                workspace_id, workflow.pipeline, self._memory, self._sessions
            )
        return await run_blocking(
            with_origins, workspace, await workflow.landing.read(workspace), reviews
        )


def _require_at_least(least: int, **options: int) -> None:
    for name, value in options.items():
        if not isinstance(value, int) or value < least:
            raise ValueError(f"{name} must be a whole number of {least:,} or more, not {value!r}")
