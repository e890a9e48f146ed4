"""Where reviews are kept. A store files documents; what is in them is not its concern."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from coldsnap.ports.base import Value
from coldsnap.ports.results import ReceiptIndex, ReceiptSummary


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

        A task holds up to two locks, one of them through a model call of minutes, while it and
        others use the store. So a lock must not keep a transaction or a pooled connection.
        """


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
