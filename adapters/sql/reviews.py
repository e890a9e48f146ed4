"""Reviews, beside the memory that they change."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import anyio
from anyio.from_thread import check_cancelled

from coldsnap.adapters.sql.claims import Claims
from coldsnap.adapters.sql.columns import digest_of, to_bytes, to_text
from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import Link
from coldsnap.ports import jsontext
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import ReviewHead, StoredReview, summarize

_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.2
_UNREADABLE = (AttributeError, TypeError, ValueError)


class SqlReviews:
    """A `ReviewStore`. A `put` that is cancelled has landed whole or not at all."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._locks = Claims(database, "review")

    async def put(self, review: StoredReview) -> None:
        def put(link: Link) -> None:
            link.execute(
                "INSERT INTO coldsnap_reviews VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (digest)"
                " DO UPDATE SET unfinished = excluded.unfinished, head = excluded.head,"
                " document = excluded.document",
                *map(digest_of, (review.review_id, review.workspace_id, review.session_id)),
                int(review.unfinished),
                jsontext.encode(review.model_dump(exclude={"document"})),
                to_bytes(review.document),
            )

        await self._database.write(put)

    async def get(self, review_id: str) -> StoredReview | None:
        return next(iter(await self._select("digest = ?", review_id)), None)

    async def find(
        self, workspace_id: str, session_id: str | None = None
    ) -> Sequence[StoredReview]:
        if session_id is None:
            return await self._select("workspace = ?", workspace_id)
        return await self._select("workspace = ? AND session = ?", workspace_id, session_id)

    async def unfinished(self) -> Sequence[StoredReview]:
        return await self._select("unfinished = 1")

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        def heads(link: Link) -> Iterator[ReviewHead]:
            for batch in link.batches("SELECT head FROM coldsnap_reviews"):
                check_cancelled()
                for (head,) in batch:
                    with suppress(*_UNREADABLE):
                        yield ReviewHead.model_validate(jsontext.decode(head))

        return await self._database.read(lambda link: summarize(heads(link), revisions))

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        """Polls, so that neither waiting nor holding keeps a connection of the pool."""
        pause = _FIRST_PAUSE
        while True:
            async with self._locks.attempt(name) as claim:
                if claim is not None:
                    yield
                    return
            while True:
                await anyio.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
                if not await self._locks.held([name]):
                    break

    async def _select(self, condition: str, *texts: str) -> list[StoredReview]:
        def select(link: Link) -> list[StoredReview]:
            query = f"SELECT head, document FROM coldsnap_reviews WHERE {condition}"
            reviews = []
            for head, document in link.rows(query, *map(digest_of, texts)):
                with suppress(*_UNREADABLE):
                    reviews.append(
                        StoredReview(**jsontext.decode(head), document=to_text(document))
                    )
            return reviews

        return await self._database.read(select)
