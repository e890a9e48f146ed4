"""The snapshot observers: one lists every Session, one looks up single ids."""

from collections.abc import Awaitable, Callable, Iterable, Sequence

from coldsnap.ports import Snapshot, SnapshotLookup
from coldsnap.runtime.guard import PortGuard, expect

Observation = Sequence[Snapshot]
Listing = Callable[[], Awaitable[Observation]]


async def list_all(list_snapshots: Listing, wanted: list[str | None]) -> list[Observation]:
    """One listing answers those who want it whole (None) and those who want one id."""
    async with PortGuard("list the Sessions"):
        listing = _checked(await list_snapshots())
        found = _by_id(listing, {session_id for session_id in wanted if session_id is not None})
        return [listing if session_id is None else found[session_id] for session_id in wanted]


async def look_up(sessions: SnapshotLookup, wanted: list[str]) -> list[Observation]:
    async with PortGuard("look up the Session"):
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
