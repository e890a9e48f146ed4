"""Where each Session stands, where its latest receipt does not tell. Writes nothing.

A receipt says how one attempt ended. It knows nothing of a plan that was made afterwards, of the
undoing of an earlier review, or of whether a later write added a turn.
"""

import math
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Literal, NamedTuple

import anyio
from pydantic import Field

from coldsnap.consolidation.reviewer import Reviewer
from coldsnap.journal.review import Cause, ReceiptState, Review
from coldsnap.journal.states import Phase, is_settled
from coldsnap.journal.tables import Head, head_of
from coldsnap.memory.manager import MemoryManager
from coldsnap.pipeline.columns import Runs
from coldsnap.pipeline.rules import may_resolve
from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.errors import (
    BackendError,
    CorruptSession,
    LimitExceeded,
    SessionRefused,
    UnsupportedFormat,
    WorkspaceUnavailable,
)
from coldsnap.ports.memory import Workspace
from coldsnap.ports.results import FrozenInput
from coldsnap.ports.sessions import Snapshot

# What reading a log raises until its file changes.
DAMAGE = (CorruptSession, LimitExceeded, UnsupportedFormat)

_SECONDS_PER_CALL = 2.0
_SECONDS_PER_LOG = 10.0


class ReviewState(WireValue):
    """The review that says most about a Session. `unfinished` is under way, or was killed."""

    review_id: str
    workspace_id: str = Field(exclude=True)
    state: ReceiptState | Literal["plan-waiting", "unfinished"]
    cause: Cause | None = None
    completed_at: int | None = None


class Standing(WireValue):
    """`new_turns`: it has some that `review` does not cover; None if the log cannot tell now.

    `damage` is the code of the error that reading its log raises.
    """

    review: ReviewState | None
    new_turns: bool | None = None
    damage: str | None = None


class _Basis(NamedTuple):
    """All that a standing depends on."""

    revision: str
    reviews: frozenset[tuple[str, int, str | None]]
    suspected: bool


class Standings:
    """Reads a log only if it was written after its review, and then once for each revision."""

    def __init__(self, reviewer: Reviewer) -> None:
        self._workflow, self._reviewer = reviewer._workflow, reviewer
        self._known: dict[str, tuple[_Basis, Standing]] = {}
        self._suspects: set[str] = set()

    def suspect(self, session_id: str) -> None:
        """Have this Session's log checked for damage, until it is found whole."""
        self._suspects.add(session_id)

    async def of(self, workspace_ids: Container[str] | None = None) -> dict[str, Standing]:
        """By id, of the Sessions that are now in these Workspaces, or of all.

        It takes one listing at most. What takes too long is left to later calls.
        """
        heads = list((await self._workflow.journal.heads()).values())
        if not heads and not self._suspects:
            return {}
        snapshots = await self._workflow.pipeline.consolidator.observe()
        if workspace_ids is not None:
            homes = await workspaces_of(self._reviewer.manager, snapshots)
            cwds = {cwd for cwd, each in homes.items() if each.id in workspace_ids}
            snapshots = [each for each in snapshots if each.header.cwd in cwds]
        bases = await self._bases(snapshots, heads)
        if workspace_ids is None:
            self._known = {key: known for key, known in self._known.items() if key in bases}
        deadline = anyio.current_time() + _SECONDS_PER_CALL
        standings = {}
        for session_id, basis in bases.items():
            if (known := self._known.get(session_id)) and known[0] == basis:
                standings[session_id] = known[1]
            elif anyio.current_time() < deadline:
                standings[session_id] = await self._find(session_id, basis)
        return standings

    async def _bases(
        self, snapshots: Sequence[Snapshot], heads: Sequence[Head]
    ) -> dict[str, _Basis]:
        """Of those that need a standing. What somebody has just done comes before a backlog."""
        by_session = defaultdict(list)
        async for run in Runs(len(heads)):
            for head in heads[run]:
                by_session[head.session_id].append(head)
        found = []
        async for run in Runs(len(snapshots)):
            for snapshot in snapshots[run]:
                session_id, revision = snapshot.header.id, snapshot.revision
                own, suspected = by_session.get(session_id, ()), session_id in self._suspects
                if suspected or not _receipt_tells_all(own, revision):
                    reviews = frozenset((h.id, h.updated_at, h.state) for h in own)
                    rank = math.inf if suspected else max(h.updated_at for h in own)
                    found.append((rank, session_id, _Basis(revision, reviews, suspected)))
        found.sort(key=itemgetter(0), reverse=True)
        return {session_id: basis for _, session_id, basis in found}

    async def _find(self, session_id: str, basis: _Basis) -> Standing:
        reviews = []
        for review_id, *_ in basis.reviews:
            if isinstance(entry := await self._workflow.journal.get(review_id), Review):
                reviews.append(entry)
        review = _most_telling(reviews)
        state = _state_of(review) if review else None
        standing = Standing(review=state)
        if not basis.suspected and (review is None or head_of(review).covers(basis.revision)):
            standing = Standing(review=state, new_turns=False)
        else:
            try:
                with anyio.move_on_after(_SECONDS_PER_LOG):
                    frozen = await self._workflow.freeze(session_id)
                    self._suspects.discard(session_id)
                    standing = Standing(review=state, new_turns=await self._grew(frozen, review))
            except DAMAGE as error:
                # Not the error's own code: that of a Host's subclass could say anything.
                code = next(kind.code for kind in DAMAGE if isinstance(error, kind))
                standing = Standing(review=state, damage=code)
            except (SessionRefused, BackendError):  # It may pass, at the same revision.
                return standing
        self._known[session_id] = basis, standing
        return standing

    async def _grew(self, frozen: FrozenInput, review: Review | None) -> bool:
        if review is None:
            return False
        drafted = review.draft if review.is_open else None
        redo = bool(drafted and drafted.redo)
        pending = await self._workflow.assess(frozen, redo=redo, named=True)
        draft = pending.draft()
        if drafted:
            return draft.total > drafted.total or (
                drafted.complete and not draft.complete and draft.turns != drafted.turns
            )
        return draft.total > 0


async def workspaces_of(
    manager: MemoryManager, snapshots: Sequence[Snapshot]
) -> dict[str, Workspace]:
    """By cwd, of those that have one."""
    found = {}
    for cwd in {each.header.cwd for each in snapshots}:
        if cwd and may_resolve(cwd):
            with suppress(WorkspaceUnavailable):
                found[cwd] = await manager.resolve(cwd)
    return found


def _receipt_tells_all(heads: Sequence[Head], revision: str) -> bool:
    if not heads:
        return True
    newest = max(heads, key=lambda head: head.updated_at)
    # One that changed nothing may hide an earlier one that did.
    telling = newest.state != "no-change" or len(heads) == 1
    return is_settled(newest.phase) and telling and newest.covers(revision)


def _most_telling(reviews: Sequence[Review]) -> Review | None:
    """One with turns in hand, else the last to be settled or undone that was about any turn."""
    last = max(reviews, key=lambda each: (each.ordinal, each.updated_at), default=None)
    if last and last.is_open and (last.waiting or (last.draft and last.draft.total)):
        return last
    ended = [each for each in reviews if each.outcome]
    return max(ended, key=lambda each: (_settled_turns(each), each.updated_at), default=None)


def _settled_turns(review: Review) -> bool:
    return not (review.is_open or (review.outcome and review.outcome.cause == "nothing-new"))


def _state_of(review: Review) -> ReviewState:
    """A retry keeps the outcome of the attempt before it until it has one of its own."""
    outcome, draft = review.outcome, review.draft
    state = ReviewState(review_id=review.id, workspace_id=review.workspace.id, state="unfinished")
    if review.waiting or (review.phase is Phase.PLANNED and draft and draft.total):
        return state.model_copy(update={"state": "plan-waiting"})
    retried = review.phase is Phase.DRAFTING and review.updated_at > (review.completed_at or 0)
    if outcome is None or retried:
        return state
    ended = {"state": outcome.state, "cause": outcome.cause, "completed_at": review.completed_at}
    return state.model_copy(update=ended)
