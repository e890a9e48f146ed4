"""Where reviews are kept. A store files documents; what is in them is not its concern."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from coldsnap.ports._internal.values import Value
from coldsnap.ports.results import ReceiptSummary


class ReviewHead(Value):
    """What a store may index a review by. The first four fields never change.

    `state` is None until the review has a receipt. `unfinished` is true from just before memory
    is written until the outcome is known. Times are in epoch milliseconds.
    """

    review_id: str
    session_id: str
    source_revision: str
    workspace_id: str
    state: str | None
    attempt: int
    unfinished: bool
    updated_at: int
    completed_at: int | None


class StoredReview(ReviewHead):
    """One review. `document` is one line of ASCII JSON that carries its own format version."""

    document: str


class ReceiptIndex(Protocol):
    """The optional port that fills `latest_receipt`."""

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        """By Session id, given each one's present revision. A current receipt beats a newer one."""


class ReviewStore(ReceiptIndex, Protocol):
    """Keeps reviews for every process that commits to one memory. For the Host only.

    Reading creates nothing, and passes over an entry that it cannot read. Results are in no
    particular order. `summarize` gives the answer to `latest_receipts`.
    """

    async def put(self, review: StoredReview) -> None:
        """Add the review or replace the one with its id: all or nothing, and durably."""

    async def get(self, review_id: str) -> StoredReview | None:
        """The review with this id, which may be any text."""

    async def find(
        self, workspace_id: str, session_id: str | None = None
    ) -> Sequence[StoredReview]:
        """The reviews of a Workspace, or of one Session in it."""

    async def unfinished(self) -> Sequence[StoredReview]:
        """Every review whose `unfinished` is true. Asked before each commit, so keep it cheap."""

    def lock(self, name: str) -> AbstractAsyncContextManager[None]:
        """Wait until no other task or process holds `name`, then hold it for the block.

        The wait can be cancelled. The lock ends with the block, however that ends, or with the
        process. It is not reentrant. `name` is at most 80 of a-z, 0-9 and hyphens.

        A task holds up to three locks, two of them through a model call of minutes, while it and
        others use the store. So a lock must not keep a transaction or a pooled connection.
        """


@runtime_checkable
class ReviewLookup(Protocol):
    """An optional method of a `ReviewStore`, so that a Session that moves is not paid for again."""

    async def of_session(self, session_id: str) -> Sequence[StoredReview]:
        """A Session's reviews in every Workspace."""


@runtime_checkable
class ReviewPruning(Protocol):
    """An optional method of a `ReviewStore`. Without it, superseded reviews stay."""

    async def delete(self, review_id: str) -> None:
        """Remove the review with this id, if there is one."""


@runtime_checkable
class ReviewLockAttempt(Protocol):
    """An optional method of a `ReviewStore`. Without it, a service waits a second for a lock."""

    def try_lock(self, name: str) -> AbstractAsyncContextManager[bool]:
        """As `lock`, but it never waits: it gives False, and holds nothing, if `name` is held."""


def summarize(
    heads: Iterable[ReviewHead], revisions: Mapping[str, str]
) -> dict[str, ReceiptSummary]:
    """The latest receipt of each Session in `revisions`. A current one beats a newer one."""

    def rank(head: ReviewHead) -> tuple[bool, int, str]:
        return head.source_revision == revisions[head.session_id], head.updated_at, head.review_id

    latest: dict[str, ReviewHead] = {}
    for head in heads:
        if head.state is not None and head.session_id in revisions:
            latest[head.session_id] = max(latest.get(head.session_id, head), head, key=rank)
    return {
        session_id: ReceiptSummary(
            review_id=head.review_id,
            state=str(head.state),
            attempt=head.attempt,
            current=head.source_revision == revisions[session_id],
            completed_at=head.completed_at,
        )
        for session_id, head in latest.items()
    }
