"""Every entry's head, for listings. Each look reads only those that were written since the last."""

import threading
from collections.abc import Iterable, Mapping
from functools import partial

from coldsnap.journal.tables import ENTRIES, Head, Version, version_of
from coldsnap.ports.errors import JournalDamaged
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import ReviewStore, Transaction
from coldsnap.runtime.telemetry import logger


class Heads:
    """Threads may share it."""

    def __init__(self) -> None:
        self._guard = threading.Lock()
        self._start_afresh()

    def all(self, sql: Transaction) -> dict[str, Head]:
        """By id."""
        with self._guard:
            self._catch_up(sql)
            return dict(self._heads)

    async def latest_receipts(
        self, store: ReviewStore, revisions: Mapping[str, str]
    ) -> Mapping[str, ReceiptSummary]:
        """A catalog authorizes nothing, so it can do without a journal that is damaged."""
        try:
            return await store.read(partial(self._receipts_of, revisions))
        except JournalDamaged as error:
            logger("journal").warning("Sessions are listed without receipts (%s)", error.code)
            return {}

    def _receipts_of(
        self, revisions: Mapping[str, str], sql: Transaction
    ) -> dict[str, ReceiptSummary]:
        with self._guard:
            self._catch_up(sql)
            found = {}
            for session_id in self._by_session.keys() & revisions.keys():
                revision, known = revisions[session_id], self._receipts.get(session_id)
                if known is None or known[0] != revision:
                    receipt = latest_receipt(self._by_session[session_id].values(), revision)
                    known = self._receipts[session_id] = revision, receipt
                if known[1]:
                    found[session_id] = known[1]
            return found

    def _start_afresh(self) -> None:
        self._version = Version("", 0, 0)
        self._heads: dict[str, Head] = {}
        self._serials: dict[str, int] = {}
        self._by_session: dict[str, dict[str, Head]] = {}
        self._receipts: dict[str, tuple[str, ReceiptSummary | None]] = {}

    def _catch_up(self, sql: Transaction) -> None:
        if (version := version_of(sql)) == self._version:
            return
        if version.id == self._version.id and version.serial > self._version.serial:
            self._take(ENTRIES.heads_after(sql, self._version.serial))
        if version.id != self._version.id or sum(self._serials.values()) != ENTRIES.sum_of_serials(
            sql
        ):
            self._start_afresh()  # Some were deleted, or this is another journal.
            self._take(ENTRIES.heads_after(sql, 0))
        self._version = version

    def _take(self, heads: Iterable[tuple[int, Head]]) -> None:
        for serial, head in heads:
            self._heads[head.id], self._serials[head.id] = head, serial
            self._by_session.setdefault(head.session_id, {})[head.id] = head
            self._receipts.pop(head.session_id, None)


def latest_receipt(heads: Iterable[Head], revision: str) -> ReceiptSummary | None:
    """Of one Session. One of this revision beats a newer one."""
    head = max(
        (head for head in heads if head.state),
        key=lambda head: (head.source_revision == revision, head.updated_at, head.id),
        default=None,
    )
    if head is None:
        return None
    return ReceiptSummary(
        review_id=head.id,
        state=str(head.state),
        attempt=head.attempt,
        current=head.covers(revision),
        completed_at=head.completed_at,
    )
