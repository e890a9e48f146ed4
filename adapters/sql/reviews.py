"""Reviews, beside the memory that they change."""

from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from anyio.from_thread import check_cancelled

from coldsnap.adapters._review_head import Summaries, dump_head, load_head
from coldsnap.adapters.sql.checks import lock_problems
from coldsnap.adapters.sql.claims import Claims
from coldsnap.adapters.sql.columns import digest_of, to_bytes, to_text
from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import Connection
from coldsnap.adapters.sql.sqlite import compact
from coldsnap.ports._internal import jsontext
from coldsnap.ports.errors import UnsupportedFormat
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import ReviewHead, StoredReview
from coldsnap.ports.sources import Problem
from coldsnap.runtime.backoff import Busy, retry_while_busy

_DAMAGED = (AttributeError, TypeError, ValueError)


class SqlReviews:
    """A `ReviewStore`. A `put` that is cancelled has landed whole or not at all."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._locks = Claims(database, "review")
        self._subject = f"a review in {database.engine}"
        # Every row is fetched each time, but only a head that is new is decoded.
        self._decoded: dict[bytes, ReviewHead] = {}
        self._summaries = Summaries()

    async def put(self, review: StoredReview) -> None:
        def put(connection: Connection) -> None:
            connection.execute(
                "INSERT INTO coldsnap_reviews VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (digest)"
                " DO UPDATE SET unfinished = excluded.unfinished, head = excluded.head,"
                " document = excluded.document",
                *map(digest_of, (review.review_id, review.workspace_id, review.session_id)),
                int(review.unfinished),
                jsontext.encode(dump_head(review)),
                to_bytes(review.document),
            )

        await self._database.write(put)

    async def get(self, review_id: str) -> StoredReview | None:
        return next(iter(await self._select("digest = ?", review_id, strict=True)), None)

    async def find(
        self, workspace_id: str, session_id: str | None = None
    ) -> Sequence[StoredReview]:
        if session_id is None:
            return await self._select("workspace = ?", workspace_id)
        # To pass over a Session's own reviews would be to overwrite them, and to pay again.
        return await self._select(
            "workspace = ? AND session = ?", workspace_id, session_id, strict=True
        )

    async def of_session(self, session_id: str) -> Sequence[StoredReview]:
        # The index begins with the Workspace. Naming each one spares reading the whole table.
        anywhere = "workspace IN (SELECT DISTINCT workspace FROM coldsnap_reviews)"
        return await self._select(f"{anywhere} AND session = ?", session_id, strict=True)

    async def delete(self, review_id: str) -> None:
        query = "DELETE FROM coldsnap_reviews WHERE digest = ?"
        await self._database.write(
            lambda connection: connection.execute(query, digest_of(review_id))
        )

    async def compact(self) -> None:
        """Rewrite a SQLite file without its free pages and log."""
        await self._database.write(compact)

    async def unfinished(self) -> Sequence[StoredReview]:
        return await self._select("unfinished = 1")

    async def heads(self) -> Sequence[ReviewHead]:
        return await self._database.read(self._heads)

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        return await self._database.read(
            lambda connection: self._summaries.of(self._heads(connection), revisions)
        )

    def _heads(self, connection: Connection) -> list[ReviewHead]:
        known, decoded = self._decoded.get, {}
        for batch in connection.batches("SELECT head FROM coldsnap_reviews"):
            check_cancelled()
            for (text,) in batch:
                if head := known(text) or self._decode(text):
                    decoded[text] = head
        self._decoded = decoded
        return list(decoded.values())

    def _decode(self, text: bytes) -> ReviewHead | None:
        with suppress(*_DAMAGED, UnsupportedFormat):
            return ReviewHead(**load_head(jsontext.decode(text), self._subject))
        return None

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        """Polls, so that neither waiting nor holding keeps a connection of the pool."""
        refused = False

        async def acquire() -> AsyncExitStack:
            nonlocal refused
            if refused and await self._locks.held([name]):  # A read costs less than an attempt.
                raise Busy
            async with AsyncExitStack() as stack:
                if await stack.enter_async_context(self._locks.attempt(name)) is None:
                    refused = True
                    raise Busy
                return stack.pop_all()

        async with await retry_while_busy(acquire, longest_pause=0.2):
            yield

    @asynccontextmanager
    async def try_lock(self, name: str) -> AsyncIterator[bool]:
        async with self._locks.attempt(name) as claim:
            yield claim is not None

    async def problems(self) -> Sequence[Problem]:
        """What keeps this database's locks from working. Writes nothing."""
        return await lock_problems(self._database)

    async def _select(
        self, condition: str, *texts: str, strict: bool = False
    ) -> list[StoredReview]:
        """Passes over damaged rows; unless `strict`, also over those of another release."""
        passed_over = _DAMAGED if strict else (*_DAMAGED, UnsupportedFormat)

        def select(connection: Connection) -> list[StoredReview]:
            query = f"SELECT head, document FROM coldsnap_reviews WHERE {condition}"
            reviews = []
            for head, document in connection.rows(query, *map(digest_of, texts)):
                with suppress(*passed_over):
                    fields = load_head(jsontext.decode(head), self._subject)
                    reviews.append(StoredReview(**fields, document=to_text(document)))
            return reviews

        return await self._database.read(select)
