"""The inspector: reads a whole log, and takes it out of the Host's reach."""

from collections.abc import Mapping, Sequence
from typing import Any

import anyio.lowlevel

from coldsnap.ports import (
    CorruptSession,
    Event,
    EventLog,
    Inspection,
    Limits,
    SessionPersistence,
)
from coldsnap.ports.events import bounded_event_json
from coldsnap.ports.limits import limit_exceeded
from coldsnap.ports.sessions import Inspected
from coldsnap.runtime.guard import PortGuard, expect

# About a millisecond of cloning between two checkpoints.
_SLICE_EVENTS = 128
_SLICE_BYTES = 128 << 10


async def inspect(sessions: SessionPersistence, limits: Limits, session_id: str) -> Inspected:
    async with PortGuard("read the Session"):
        inspection = expect(await sessions.inspect(session_id), Inspection)
        events = await _clone(session_id, inspection.events, limits)
        return Inspected(inspection.header, events, inspection.inherited, inspection.revision)


async def _clone(
    session_id: str, events: Sequence[Event | Mapping[str, Any]], limits: Limits
) -> EventLog:
    """On the loop, not in a thread: the Host's dicts are only safe to walk where it runs."""
    if isinstance(events, EventLog):
        return events
    lines: list[bytes] = []
    size = size_at_checkpoint = 0
    for position, event in enumerate(events):
        try:
            lines.append(bounded_event_json(event, position, limits))
        except (TypeError, ValueError) as error:
            raise CorruptSession(f"Session {session_id!r}, event {position}: {error}") from error
        size += len(lines[-1])
        if size > limits.max_session_bytes:
            raise limit_exceeded(limits, "max_session_bytes", f"Session {session_id!r}")
        if len(lines) % _SLICE_EVENTS == 0 or size - size_at_checkpoint > _SLICE_BYTES:
            size_at_checkpoint = size
            await anyio.lowlevel.checkpoint()
    return EventLog(lines)
