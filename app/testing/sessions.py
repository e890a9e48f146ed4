"""The rules of `SessionPersistence` and `SnapshotLookup`."""

import re
from collections.abc import AsyncIterator, Collection, Iterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Protocol, runtime_checkable

import anyio

from coldsnap.ports import EventLog, Inspection, SessionPersistence, Snapshot, SnapshotLookup
from coldsnap.ports.events import event_json
from coldsnap.runtime.clock import now
from coldsnap.testing.rules import (
    CLOCK_SKEW,
    ODD_TEXT,
    Broken,
    NotApplicable,
    Opener,
    Rules,
    cancel_after,
    concurrently,
    repeat_during,
    require,
    require_equal,
)

# File times move in ticks of up to 10 ms, so no revision that is made from them can do better.
_TICK = 0.02


class SessionHarness(Protocol):
    """Your port, and how your Host writes to the store behind it."""

    @property
    def sessions(self) -> SessionPersistence: ...

    async def append(self, session_id: str, text: str, /) -> None:
        """Add any events that hold `text` once, as a string. Creates a missing Session."""

    async def replace(self, session_id: str, text: str, /) -> None:
        """Put such events in place of the whole log, in the quickest way that your store has."""

    async def delete(self, session_id: str, /) -> None: ...


@runtime_checkable
class PendingWrites(Protocol):
    """An optional method of a `SessionHarness` whose store has more than one way to be written."""

    async def append_pending(self, session_id: str, text: str, /) -> None:
        """Store `text` for an existing Session as an unfinished step does, and stop there."""


@dataclass(frozen=True)
class _SessionSubject:
    host: SessionHarness
    port: SessionPersistence
    open_another: Opener[SessionHarness]

    async def snapshot(self, session_id: str) -> Snapshot:
        found = [each for each in await self.port.list_snapshots() if each.header.id == session_id]
        require(len(found) == 1, f"{session_id!r} is listed {len(found)} times")
        return found[0]

    async def revision(self, session_id: str) -> str:
        return (await self.snapshot(session_id)).revision

    async def ids(self) -> list[str]:
        return sorted(each.header.id for each in await self.port.list_snapshots())


def _log(inspection: Inspection) -> EventLog:
    return EventLog(event_json(event, seq) for seq, event in enumerate(inspection.events))


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _strings(member)


def _messages(inspection: Inspection) -> list[str]:
    """The texts that the rules wrote, which all start alike."""
    strings = _strings([event.to_dict() for event in _log(inspection)])
    return [text for text in strings if re.match(r"message \d", text)]


RULES = Rules[_SessionSubject]("SessionPersistence")


@RULES.add
async def lists_each_session_once(it: _SessionSubject) -> None:
    """A listing has one Snapshot for each stored Session."""
    require_equal(await it.ids(), [], "the listing of a new store")
    for session_id in ("s1", "s10", "s2", "s1"):
        await it.host.append(session_id, "message 1")
    require_equal(await it.ids(), ["s1", "s10", "s2"], "the listing")
    await it.host.delete("s1")
    require_equal(await it.ids(), ["s10", "s2"], "the listing after a delete")


@RULES.add
async def listing_is_a_copy(it: _SessionSubject) -> None:
    """A listing that has been returned never changes."""
    await it.host.append("s1", "message 1")
    listing = await it.port.list_snapshots()
    before = list(listing)
    await it.host.append("s1", "message 2")
    await it.host.append("s2", "message 1")
    await it.port.list_snapshots()
    require(list(listing) == before, "later writes showed in an earlier listing")


@RULES.add
async def revision_rests(it: _SessionSubject) -> None:
    """Reading a Session, or writing another, changes neither its header nor its revision."""
    await it.host.append("s1", "message 1")
    before = await it.snapshot("s1")
    await anyio.sleep(_TICK)
    await it.port.inspect("s1")
    await it.host.append("s2", "message 1")
    after = await it.snapshot("s1")
    require_equal(after.header, before.header, "the header")
    require_equal(after.revision, before.revision, "the revision")


@RULES.add
async def revision_follows_append(it: _SessionSubject) -> None:
    """Every append gives a new revision at once, and leaves the header alone."""
    snapshots = []
    for number in range(5):
        await it.host.append("s1", f"message {number}")
        snapshots.append(await it.snapshot("s1"))
    _require_distinct([each.revision for each in snapshots], "appends")
    require_equal(snapshots[-1].header, snapshots[0].header, "the header after appends")


@RULES.add
async def revision_follows_replacement(it: _SessionSubject) -> None:
    """A log that is replaced by one of the same size, within a second, has a new revision."""
    await it.host.append("s1", "message 0")
    revisions = [await it.revision("s1")]
    for number in range(1, 6):  # Several, so that they cannot all fall in different seconds.
        await anyio.sleep(_TICK)
        await it.host.replace("s1", f"message {number}")
        revisions.append(await it.revision("s1"))
    _require_distinct(revisions, "versions of the log")
    require_equal(_messages(await it.port.inspect("s1")), ["message 5"], "the replaced log")


@RULES.add
async def revision_never_returns(it: _SessionSubject) -> None:
    """A revision does not come back with its content, or after a Session is deleted and remade."""
    await it.host.append("s1", "message 1")
    revisions = [await it.revision("s1")]
    for text in ("message 2", "message 1"):
        await anyio.sleep(_TICK)
        await it.host.replace("s1", text)
        revisions.append(await it.revision("s1"))
    for _ in range(2):
        await anyio.sleep(_TICK)
        await it.host.delete("s1")
        await it.host.append("s1", "message 1")
        revisions.append(await it.revision("s1"))
    _require_distinct(revisions, "versions of the Session")


@RULES.add
async def revision_follows_pending_writes(it: _SessionSubject) -> None:
    """A pending write gives a new revision, or does not show in an inspection."""
    if not isinstance(host := it.host, PendingWrites):
        raise NotApplicable
    await it.host.append("s1", "message 0")
    logs: dict[str, list[str]] = {}
    await _note_log(it, logs)
    for number in (1, 2):
        await anyio.sleep(_TICK)
        await host.append_pending("s1", f"message {number}")
        await _note_log(it, logs)


@RULES.add
async def revision_covers_unfinished_writes(it: _SessionSubject) -> None:
    """For as long as a revision is listed, inspections give one log, even in mid-write."""
    await it.host.append("s1", "message 0")
    logs: dict[str, list[str]] = {}
    await _note_log(it, logs)

    async def write() -> None:
        for number in range(1, 6):
            await it.host.append("s1", f"message {number}")

    async def look() -> None:
        try:
            await _note_log(it, logs)
        except Broken:
            raise
        except Exception:  # A log that is caught in mid-write may be refused.
            return

    await repeat_during(write, look)
    await _note_log(it, logs)


async def _note_log(it: _SessionSubject, logs: dict[str, list[str]]) -> None:
    """Read as a freeze does, and require that a revision always stands for the same log."""
    revision = await it.revision("s1")
    found = _messages(await it.port.inspect("s1"))
    if await it.revision("s1") == revision:
        require_equal(found, logs.setdefault(revision, found), f"the log, still at {revision!r},")


@RULES.add
async def modified_at_follows_writes(it: _SessionSubject) -> None:
    """`modified_at` is the last write's time in epoch milliseconds, or no batch finds it idle."""
    for number in range(2):
        began = now()
        await it.host.append("s1", f"message {number}")
        time = (await it.snapshot("s1")).modified_at
        if time is None:
            raise Broken("the Snapshot has none")
        require(began - CLOCK_SKEW <= time <= now() + CLOCK_SKEW, f"a write at {began} gave {time}")


@RULES.add
async def revision_names_its_store(it: _SessionSubject) -> None:
    """Two stores never give equal revisions."""
    async with it.open_another() as other:
        for host in (it.host, other):
            await host.append("s1", "message 1")
        theirs = [each.revision for each in await other.sessions.list_snapshots()]
    require(await it.revision("s1") not in theirs, f"two stores both gave {theirs}")


def _require_distinct(revisions: list[str], changes: str) -> None:
    distinct = len(set(revisions))
    require(
        distinct == len(revisions),
        f"{len(revisions)} {changes} had {distinct} different revisions: {revisions}",
    )


@RULES.add
async def inspection_matches_snapshot(it: _SessionSubject) -> None:
    """An inspection has the listed header and, if it names one, the listed revision."""
    await it.host.append("s1", "message 1")
    snapshot, inspection = await it.snapshot("s1"), await it.port.inspect("s1")
    require_equal(inspection.header, snapshot.header, "its header")
    if inspection.revision is not None:
        require_equal(inspection.revision, snapshot.revision, "its revision")


@RULES.add
async def inspection_is_whole(it: _SessionSubject) -> None:
    """An inspection has all of that Session's events, in order, as JSON, with their text intact."""
    texts = [f"message {number}" for number in range(12)] + [f"message 12 {ODD_TEXT}"]
    await it.host.append("s2", "message 99")
    await it.host.append("s1", texts[0])
    await it.port.inspect("s1")  # Which a cache must not repeat.
    for text in texts[1:]:
        await it.host.append("s1", text)
    inspection = await it.port.inspect("s1")
    require_equal(_messages(inspection), texts, "the list of its messages")
    numbers = [event.seq for event in _log(inspection)]
    require(all(a < b for a, b in pairwise(numbers)), f"its seq numbers do not rise: {numbers}")


@RULES.add
async def inspection_is_of_one_revision(it: _SessionSubject) -> None:
    """The revision that an inspection names is that of its events, even during a write."""
    await it.host.append("s1", "message 0")
    if (await it.port.inspect("s1")).revision is None:
        raise NotApplicable
    at_rest: dict[str | None, list[str]] = {}
    seen: list[Inspection] = []

    async def write() -> None:
        for number in range(1, 16):
            at_rest[await it.revision("s1")] = [f"message {each}" for each in range(number)]
            await it.host.append("s1", f"message {number}")
        at_rest[await it.revision("s1")] = [f"message {each}" for each in range(16)]

    async def look() -> None:
        with suppress(Exception):  # A log that is caught in mid-write may be refused.
            seen.append(await it.port.inspect("s1"))

    await repeat_during(write, look)
    for inspection in seen:
        if (expected := at_rest.get(inspection.revision)) is not None:
            require_equal(_messages(inspection), expected, f"the log at {inspection.revision}")


@RULES.add
async def missing_session_fails(it: _SessionSubject) -> None:
    """Inspecting a Session that does not exist raises, and creates nothing."""
    await it.host.append("s1", "message 1")
    await it.port.inspect("s1")
    await it.host.delete("s1")
    for session_id in ("s1", "s2"):
        try:
            await it.port.inspect(session_id)
        except Exception:
            continue
        raise Broken(f"inspect({session_id!r}) returned")
    require_equal(await it.ids(), [], "the listing afterwards")


@RULES.add
async def lookup_agrees_with_listing(it: _SessionSubject) -> None:
    """`snapshots_of` gives what a listing would give now for those ids."""
    if not isinstance(port := it.port, SnapshotLookup):
        raise NotApplicable
    await it.host.append("s10", "message 1")
    wanted = {"s1", "absent", "s%", "S10"}
    for number in range(2):
        await it.host.append("s1", f"message {number}")
        found = [(each.header, each.revision) for each in await port.snapshots_of(wanted)]
        listed = await it.snapshot("s1")
        require_equal(found, [(listed.header, listed.revision)], "the lookup")
    require_equal(list(await port.snapshots_of(())), [], "a lookup of no ids")
    await it.host.delete("s1")
    require_equal(list(await port.snapshots_of(wanted)), [], "a lookup after a delete")


@RULES.add
async def reads_are_independent(it: _SessionSubject) -> None:
    """Reads may run side by side, and one that is cancelled does not disturb the next."""

    async def read(number: int) -> None:
        await it.snapshot(f"s{number}")
        found = _messages(await it.port.inspect(f"s{number}"))
        require_equal(found, [f"message {number}"], f"the log of s{number}")

    for number in range(4):
        await it.host.append(f"s{number}", f"message {number}")
    for steps in (0, 1, 2, 4, 8, 16):
        await cancel_after(steps, it.port.list_snapshots)
        await cancel_after(steps, partial(it.port.inspect, "s0"))
    await concurrently(*(partial(read, number % 4) for number in range(12)))


async def check_sessions(
    open_harness: Opener[SessionHarness], *, skip: Collection[str] = (), seconds: float = 30
) -> tuple[str, ...]:
    """Check a `SessionPersistence`, and return the names of the rules that it was seen to keep.

    Args:
        open_harness: Opens a new, empty store on each call. Two may be open at once.
        skip: The names of rules to leave out.
        seconds: How long one rule may take.

    Raises:
        ConformanceError: After every rule has been tried, if any is broken.
    """

    @asynccontextmanager
    async def open_subject() -> AsyncIterator[_SessionSubject]:
        async with open_harness() as host:
            yield _SessionSubject(host, host.sessions, open_harness)

    return await RULES.check(open_subject, skip, seconds)
