"""Writing a Session."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import anyio
from anyio.from_thread import check_cancelled

from coldsnap.adapters.sql.claims import Claims
from coldsnap.adapters.sql.database import Database
from coldsnap.adapters.sql.engine import BATCH_ROWS, Claim, SqlConnection, digest_of, new_stamp
from coldsnap.ports.errors import ClaimLost
from coldsnap.ports.events import Event, EventLog, bounded_event_json, numbered
from coldsnap.ports.limits import Limits, limit_exceeded
from coldsnap.runtime.clock import now

AnyEvent = Event | Mapping[str, Any]


class SessionWriter:
    """What `Store.run` gives: the one writer of a live Session."""

    def __init__(
        self, session_id: str, database: Database, claims: Claims, claim: Claim, limits: Limits
    ) -> None:
        self._id = session_id
        self._database = database
        self._claims = claims
        self._claim = claim
        self._limits = limits
        self._turn = anyio.Lock()
        self._ended = False

    @property
    def id(self) -> str:
        return self._id

    async def append(self, events: Iterable[AnyEvent]) -> EventLog:
        """Add events, all or nothing, and return them as stored.

        Each gets the next `seq`, in place of any that it has, and a `time` if it has none. Calls
        land in the order in which they were made. One that is cancelled, or loses its connection,
        while it commits may have landed, whole.

        Raises:
            ClaimLost: This writer no longer holds the Session. Enter `run` again to go on.
            LimitExceeded: The Session could no longer be read within the `Limits`.
            TypeError, ValueError: An event is not a JSON object with a string `type`.
        """
        if isinstance(events, Event | Mapping | str | bytes):
            raise TypeError("append takes a list of events; put a single event in a list")
        append = partial(self._append, events=list(events))
        async with self._turn:
            if self._ended:
                raise ClaimLost(f"the run() block of Session {self._id!r} has ended")
            with suppress(ClaimLost):
                return await self._database.write(append)
            await self._claims.renew()
            return await self._database.write(append)

    async def _end(self) -> None:
        """Wait for an append in flight, so that nothing lands once the Session is not live."""
        self._ended = True
        async with self._turn:
            pass

    def _append(self, connection: SqlConnection, events: list[AnyEvent]) -> EventLog:
        digest, time = digest_of(self._id), now()
        if not self._claims.pin(connection, self._claim):
            raise self._lost()
        [(count, total_bytes, largest)] = connection.rows(
            "SELECT event_count, total_bytes, largest_event"
            " FROM coldsnap_sessions WHERE digest = ?",
            digest,
        )
        lines: list[bytes] = []
        for start in range(0, len(events), BATCH_ROWS):
            check_cancelled()
            rows = []
            for seq, event in enumerate(events[start : start + BATCH_ROWS], count + start):
                line = self._line(event, seq, time)
                total_bytes, largest = total_bytes + len(line), max(largest, len(line))
                if total_bytes > self._limits.max_session_bytes:
                    raise limit_exceeded(self._limits, "max_session_bytes", f"Session {self._id!r}")
                rows.append((digest, seq, line))
                lines.append(line)
            connection.insert("coldsnap_events", rows)
        if lines:
            connection.execute(
                "UPDATE coldsnap_sessions SET stamp = ?, modified_at = ?, event_count = ?,"
                " total_bytes = ?, largest_event = ? WHERE digest = ?",
                *(new_stamp(), time, count + len(lines), total_bytes, largest, digest),
            )
        # Last, since a long append takes time.
        if not self._claims.counts(connection, self._claim):
            raise self._lost()
        return EventLog(lines)

    def _lost(self) -> ClaimLost:
        return ClaimLost(
            f"this writer has lost its claim on Session {self._id!r}, so nothing was "
            "appended; leave its run() block and enter another"
        )

    def _line(self, event: AnyEvent, seq: int, time: int) -> bytes:
        stamped = numbered(event, seq)
        if stamped.get("time") is None:
            stamped["time"] = time
        return bounded_event_json(stamped, seq, self._limits)
