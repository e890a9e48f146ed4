"""What a `Reviewer` gives back or raises. No wire form holds a cwd, a key or a revision."""

from pydantic import Field, field_serializer

from coldsnap.evidence.values import Turn
from coldsnap.journal.changes import Change
from coldsnap.journal.review import Cause, ReceiptState, Review
from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.model import Usage


class Receipt(WireValue):
    """How a review's latest attempt ended.

    `changes` are those that landed, and `usage` adds up all attempts. `cause` refines `state`.
    `held_back` names the records that were not changed as proposed, because they are newer, and
    `held_back_changes` has what was proposed. `declined` names those that a person declined.
    `detail` explains it in words, which may name an endpoint or a path: it has no wire form.
    """

    review_id: str
    session_id: str
    workspace_id: str
    state: ReceiptState
    attempt: int
    cause: Cause | None = None
    detail: str = Field(default="", exclude=True)
    changes: tuple[Change, ...] = ()
    held_back: tuple[str, ...] = ()
    held_back_changes: tuple[Change, ...] = ()
    declined: tuple[str, ...] = ()
    usage: Usage = Usage()
    completed_at: int | None = None


def receipt_of(review: Review) -> Receipt:
    outcome = review.outcome
    assert outcome is not None
    return Receipt(
        review_id=review.id,
        session_id=review.header.id,
        workspace_id=review.workspace.id,
        state=outcome.state,
        attempt=review.attempt,
        cause=outcome.cause,
        detail=outcome.detail,
        changes=review.changes if outcome.state in ("committed", "undone") else (),
        held_back=review.held_back,
        held_back_changes=tuple(each.change for each in review.withheld),
        declined=tuple(each.change.name for each in review.declined),
        usage=review.usage,
        completed_at=review.completed_at,
    )


class Plan(WireValue):
    """Changes that await `commit` or `discard`. Unattended runs leave it waiting.

    `turns` are those that the changes cite. Their `work` may name any directory, so JSON has none
    of it. `cause` says why there are no changes.
    `receipt` is set if this revision of the Session was settled before: `commit` returns it.
    """

    plan_id: str
    review_id: str
    session_id: str
    workspace_id: str
    workspace_name: str
    changes: tuple[Change, ...] = ()
    held_back: tuple[str, ...] = ()
    held_back_changes: tuple[Change, ...] = ()
    turns: tuple[Turn, ...] = ()
    empties_workspace: bool = False
    cause: Cause | None = None
    usage: Usage = Usage()
    receipt: Receipt | None = None

    @field_serializer("turns", when_used="json")
    def _without_work(self, turns: tuple[Turn, ...]) -> tuple[Turn, ...]:
        return tuple(turn.model_copy(update={"work": ()}) for turn in turns)

    def cited_by(self, change: Change) -> tuple[Turn, ...]:
        """The turns that one change came from."""
        cited = {(citation.from_seq, citation.to_seq) for citation in change.evidence}
        return tuple(turn for turn in self.turns if (turn.from_seq, turn.to_seq) in cited)


def plan_of(review: Review) -> Plan:
    """Without its `turns`, or whether it `empties_workspace`."""
    draft = review.draft if review.is_open else None
    receipt = None if review.is_open else receipt_of(review)
    return Plan(
        plan_id=draft.plan_id if draft else str(review.token),
        review_id=review.id,
        session_id=review.header.id,
        workspace_id=review.workspace.id,
        workspace_name=review.workspace.name,
        changes=draft.changes if draft else (),
        held_back=draft.held_back if draft else (),
        held_back_changes=tuple(each.change for each in draft.withheld) if draft else (),
        cause=draft.no_change_cause if draft else receipt.cause if receipt else None,
        usage=review.usage,
        receipt=receipt,
    )


class Preview(WireValue):
    """What `propose` would send now, if the model's answers left memory as it is.

    `date` is that of the newest unreviewed turn. If `too_large`, later runs send the rest.
    """

    review_id: str
    session_id: str
    workspace_id: str
    workspace_name: str
    turns: int
    reviewed_turns: int
    records: int
    requests: int
    request_bytes: int
    too_large: bool = False
    date: str | None = None


class Progress(WireValue):
    """How many turns (of one review) or Sessions (of a batch) are done, and this call's cost."""

    done: int
    total: int
    usage: Usage = Usage()


class Skipped(WireValue):
    """A Session that a batch left alone. If `failed`, a store or the model is at fault."""

    session_id: str
    reason: str
    failed: bool = False
    detail: str = Field(default="", exclude=True)


class Batch(WireValue):
    """The outcome of `review_all`, oldest turns first. A dry run has `previews` instead.

    `stopped` is the last of the failures in a row that ended it early, or one after which the
    server asked for a long wait.
    """

    receipts: tuple[Receipt, ...] = ()
    previews: tuple[Preview, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    stopped: Receipt | None = None
    usage: Usage = Usage()


class ReviewFailed(ColdsnapError):
    """No plan came of a review. `code` is the state of its `receipt`, and it can be retried."""

    def __init__(self, receipt: Receipt) -> None:
        super().__init__(receipt)
        self.code = receipt.state
        self.receipt = receipt

    def __str__(self) -> str:
        return self.receipt.detail


class ModelMissing(ColdsnapError):
    """A review needs a model, and none is configured."""

    code = "model-missing"


class StalePlan(ColdsnapError):
    """The plan is not the stored one: it was altered, discarded or replaced by a newer one."""

    code = "stale-plan"
