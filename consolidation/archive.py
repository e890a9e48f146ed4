"""Reviews in and out of a `ReviewStore`, and the two locks.

The Session's lock is held while a review is drafted, committed or discarded, but never
between those calls. The Workspace's lock is held around each write, and is always taken second.
"""

import json
from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from hashlib import sha256

from coldsnap.consolidation._tasks import calling
from coldsnap.consolidation.review import FORMAT, Review
from coldsnap.ports.errors import UnsupportedFormat
from coldsnap.ports.reviews import ReviewStore, StoredReview
from coldsnap.ports.threads import run_blocking

_STORE = "review store"


def _encode(review: Review) -> StoredReview:
    return StoredReview(
        review_id=review.review_id,
        session_id=review.header.id,
        source_revision=review.source_revision,
        workspace_id=review.workspace.id,
        state=review.state,
        attempt=review.attempt,
        unfinished=review.write is not None,
        updated_at=review.updated_at,
        completed_at=review.completed_at,
        # Not pydantic's JSON, which rejects the lone surrogates that a cwd may hold.
        document=json.dumps(review.model_dump(by_alias=True), separators=(",", ":")),
    )


def _decode(entries: Iterable[StoredReview], skip_newer: bool) -> list[Review]:
    """A damaged document is passed over. One of a later release is an error, or is skipped."""
    reviews = []
    for stored in entries:
        try:
            fields = json.loads(stored.document)
            if fields["format"] > FORMAT and not skip_newer:
                raise UnsupportedFormat(
                    f"{stored.review_id} has format {fields['format']}, and this release reads "
                    f"format {FORMAT}; upgrade coldsnap"
                )
            review = Review.model_validate(fields)
        except (ValueError, LookupError, TypeError, RecursionError):
            continue
        if review.review_id == stored.review_id:
            reviews.append(review)
    return sorted(reviews, key=lambda review: (review.ordinal, review.updated_at))


class Archive:
    def __init__(self, store: ReviewStore) -> None:
        self._store = store

    async def save(self, review: Review) -> Review:
        stored = await run_blocking(_encode, review)
        with calling(_STORE):
            await self._store.put(stored)
        return review

    async def get(self, review_id: str) -> Review | None:
        with calling(_STORE):
            stored = await self._store.get(review_id)
        return next(iter(await _decoded([stored] if stored else [])), None)

    async def of_session(self, workspace_id: str, session_id: str) -> list[Review]:
        """Oldest first."""
        with calling(_STORE):
            return await _decoded(await self._store.find(workspace_id, session_id))

    async def of_workspace(self, workspace_id: str) -> list[Review]:
        with calling(_STORE):
            return await _decoded(await self._store.find(workspace_id), skip_newer=True)

    async def unfinished(self) -> list[StoredReview]:
        with calling(_STORE):
            return list(await self._store.unfinished())

    def session_lock(self, session_id: str) -> AbstractAsyncContextManager[None]:
        return self._lock("session", session_id)

    def workspace_lock(self, workspace_id: str) -> AbstractAsyncContextManager[None]:
        return self._lock("workspace", workspace_id)

    @asynccontextmanager
    async def _lock(self, kind: str, identity: str) -> AsyncIterator[None]:
        digest = sha256(identity.encode("utf-8", "surrogatepass")).hexdigest()
        async with AsyncExitStack() as held:
            with calling(_STORE):
                await held.enter_async_context(self._store.lock(f"{kind}-{digest}"))
            yield


async def _decoded(entries: Iterable[StoredReview], *, skip_newer: bool = False) -> list[Review]:
    return await run_blocking(_decode, entries, skip_newer) if entries else []
