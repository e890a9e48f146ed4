"""The snapshot observers: one lists every Session, one looks up single ids."""

from collections.abc import Iterable, Sequence

from coldsnap.actors.boundary import expect, port_call
from coldsnap.ports import SessionPersistence, Snapshot, SnapshotLookup

Observation = Sequence[Snapshot]


@port_call("list the Sessions")
async def list_all(sessions: SessionPersistence, wanted: list[str | None]) -> list[Observation]:
    """One listing answers those who want it whole (None) and those who want one id."""
    listing = _checked(await sessions.list_snapshots())
    found = _by_id(listing, {session_id for session_id in wanted if session_id is not None})
    return [listing if session_id is None else found[session_id] for session_id in wanted]


@port_call("look up the Session")
async def look_up(sessions: SnapshotLookup, wanted: list[str]) -> list[Observation]:
    session_ids = frozenset(wanted)
    found = _by_id(_checked(await sessions.snapshots_of(session_ids)), session_ids)
    return [found[session_id] for session_id in wanted]


def _checked(snapshots: Iterable[Snapshot]) -> Observation:
    """A copy, because the port may go on changing its own list."""
    observation = tuple(snapshots)
    if set(map(type, observation)) - {Snapshot}:
        for snapshot in observation:
            expect(snapshot, Snapshot)
    return observation


def _by_id(observation: Observation, session_ids: Iterable[str]) -> dict[str, list[Snapshot]]:
    found: dict[str, list[Snapshot]] = {session_id: [] for session_id in session_ids}
    if found:
        for snapshot in observation:
            if snapshot.header.id in found:
                found[snapshot.header.id].append(snapshot)
    return found
