"""A `ReviewStore` for one process, which forgets when that process ends."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from weakref import WeakValueDictionary

import anyio
from anyio.lowlevel import checkpoint

from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import StoredReview, summarize


class InMemoryReviews:
    """For tests, and for Hosts whose memory does not outlive the process either."""

    def __init__(self) -> None:
        self._reviews: dict[str, StoredReview] = {}
        self._locks: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()

    async def put(self, review: StoredReview) -> None:
        await checkpoint()
        self._reviews[review.review_id] = review

    async def get(self, review_id: str) -> StoredReview | None:
        await checkpoint()
        return self._reviews.get(review_id)

    async def find(
        self, workspace_id: str, session_id: str | None = None
    ) -> Sequence[StoredReview]:
        await checkpoint()
        return [
            review
            for review in self._reviews.values()
            if review.workspace_id == workspace_id and session_id in (None, review.session_id)
        ]

    async def unfinished(self) -> Sequence[StoredReview]:
        await checkpoint()
        return [review for review in self._reviews.values() if review.unfinished]

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        await checkpoint()
        return summarize(self._reviews.values(), revisions)

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        lock = self._locks.setdefault(name, anyio.Lock())
        async with lock:
            yield
