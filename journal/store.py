"""Entries in and out of a `ReviewStore`, and the two locks.

The Session's lock is held while a review is drafted, committed or discarded, but never
between those calls. The Workspace's lock is held around each write, and is always taken second.
"""

import math
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from hashlib import sha256
from itertools import accumulate
from pathlib import PurePath
from typing import Protocol, TypeVar, runtime_checkable

import anyio
import msgspec
from anyio.lowlevel import checkpoint

from coldsnap.journal.entry import Entry
from coldsnap.journal.places import Places
from coldsnap.journal.review import Review
from coldsnap.journal.stored import Note, decode, decode_note, encode, encode_note
from coldsnap.ports.errors import ColdsnapError, UnsupportedFormat, WorkspaceUnavailable
from coldsnap.ports.memory import Workspace, workspace_for
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import (
    ReviewHead,
    ReviewLockAttempt,
    ReviewLookup,
    ReviewPruning,
    ReviewStore,
    StoredReview,
    summarize,
)
from coldsnap.ports.sessions import SessionHeader
from coldsnap.runtime.backoff import Busy
from coldsnap.runtime.clock import now
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.threads import run_blocking

AnyEntry = TypeVar("AnyEntry", bound=Entry)
Result = TypeVar("Result")

_WORKSPACES_KEPT = 8
_SMALL_DOCUMENTS = 8192  # Characters in all.
_STORE = PortGuard("use the review store", ColdsnapError)


@runtime_checkable
class _Listing(Protocol):
    async def heads(self) -> Sequence[ReviewHead]: ...


@runtime_checkable
class _Scrubbing(Protocol):
    async def scrub_reviews(self, workspace_id: str) -> Sequence[str]: ...


@runtime_checkable
class _Compacting(Protocol):
    async def compact(self) -> None: ...


class Journal:
    def __init__(self, store: ReviewStore) -> None:
        self._store = store
        # By document, for the Workspaces read last: each review needs its Workspace's history.
        self._decoded: dict[str, dict[str, Entry | None]] = {}
        # A commit reads its entry again before each step, mostly to find it unchanged.
        self._latest: tuple[StoredReview | None, Entry | None] = None, None

    async def save(self, entry: AnyEntry) -> AnyEntry:
        stored = await run_blocking(encode, entry)
        async with _STORE:
            await self._store.put(stored)
        return entry

    async def prune(self, entries: Iterable[Entry]) -> None:
        """Delete them, if the store can."""
        if isinstance(self._store, ReviewPruning):
            for entry in entries:
                async with _STORE:
                    await self._store.delete(entry.id)

    async def get(self, entry_id: str) -> Entry | None:
        async with _STORE:
            stored = await self._store.get(entry_id)
        if not (stored and stored.workspace_id):
            return None
        known, entry = self._latest
        if stored != known:
            entry = await _decoding([stored], lambda: decode(stored))
            self._latest = stored, entry
        return entry

    async def of_session(self, workspace: Workspace, header: SessionHeader) -> list[Review]:
        """Oldest first, with those from when the Session belonged to another Workspace."""
        found = await self.with_session_id(workspace, header.id)
        if not isinstance(self._store, ReviewLookup):
            for other in await self._in_other_modes(header.cwd):
                if other.id != workspace.id:
                    found += await self.with_session_id(other, header.id)
        reviews = [
            each
            for each in {each.id: each for each in found}.values()
            # Elsewhere, the same id may have been another conversation's. A Session that was
            # forgotten before any review has left nothing to tell that by.
            if each.workspace.id == workspace.id
            or each.header.created_at == header.created_at
            or (each.bars_turns and not each.source_revision)
        ]
        return sorted(reviews, key=lambda review: (review.ordinal, review.updated_at))

    async def _in_other_modes(self, cwd: str | None) -> list[Workspace]:
        """The usual Workspaces of a cwd, by directory and by Git."""
        if cwd is None:
            return []
        checkouts = (await self.places()).checkouts
        folders = map(str, (PurePath(cwd), *PurePath(cwd).parents))
        with suppress(WorkspaceUnavailable):
            return list(map(workspace_for, {cwd, *filter(None, map(checkouts.get, folders))}))
        return []

    async def with_session_id(self, workspace: Workspace, session_id: str) -> list[Review]:
        """In every Workspace if the store can tell, else in this one."""
        if isinstance(self._store, ReviewLookup):
            async with _STORE:
                found = await self._store.of_session(session_id)
        else:
            found = await self._find(workspace.id, session_id)
        entries = await _decoding(found, lambda: list(map(decode, found)))
        return [each for each in entries if isinstance(each, Review)]

    async def places(self) -> Places:
        return await self.read_note("places", Places) or Places()

    @asynccontextmanager
    async def changing_places(self) -> AsyncIterator[Places]:
        """What the block makes of them is stored. Take no other lock inside it."""
        async with self.lock("note", "places"):
            yield (places := await self.places())
            await self.save_note("places", places)

    async def heads(self) -> list[ReviewHead] | None:
        """Of every entry, or None if the store cannot list them."""
        if not isinstance(self._store, _Listing):
            return None
        async with _STORE:
            return [head for head in await self._store.heads() if head.workspace_id]

    async def scrub(self, workspace_id: str) -> list[str]:
        """Delete what is stored for the Workspace but cannot be read, and give the paths.

        Raises UnsupportedFormat if another release's entry is among its own.
        """
        found = await self._find(workspace_id)
        damaged = await _decoding(found, lambda: [each for each in found if decode(each) is None])
        former = (await self.places()).former(workspace_id)
        paths: list[str] = []
        async with _STORE:
            for stored in damaged:
                await self._store.put(stored.model_copy(update={"document": "{}"}))
            if isinstance(self._store, _Scrubbing):
                for filed_under in workspace_id, *(each.id for each in former):
                    paths += await self._store.scrub_reviews(filed_under)
        return paths

    async def compact(self) -> None:
        """Have the store drop what it still holds of overwritten entries."""
        if isinstance(self._store, _Compacting):
            async with _STORE:
                await self._store.compact()

    async def _find(self, workspace_id: str, session_id: str | None = None) -> list[StoredReview]:
        """With the entries of the Workspaces that were moved here, which stay filed there."""
        former = (await self.places()).former(workspace_id)
        found: list[StoredReview] = []
        for filed_under in workspace_id, *(each.id for each in former):
            async with _STORE:
                found += await self._store.find(filed_under, session_id)
        return found

    async def of_workspace(self, workspace_id: str) -> list[Entry]:
        """In no order, and without those of another release, which stop only their own Session."""
        found = await self._find(workspace_id)
        known = self._decoded.pop(workspace_id, {})
        decoded = await _decoding(found, lambda: _decode_new(found, known))
        self._decoded[workspace_id] = decoded
        if len(self._decoded) > _WORKSPACES_KEPT:
            del self._decoded[next(iter(self._decoded))]
        return [entry for entry in decoded.values() if entry and entry.workspace.id == workspace_id]

    async def next_order(self, workspace_id: str) -> int:
        """After all that has happened in the Workspace, whose lock the caller holds."""
        entries = await self.of_workspace(workspace_id)
        return max([now(), *(max(each.position, each.undo_position) + 1 for each in entries)])

    async def read_note(self, name: str, kind: type[Note]) -> Note | None:
        """A small fact that belongs to no Workspace. None also if it cannot be read as `kind`."""
        async with _STORE:
            stored = await self._store.get(f"note-{name}")
        return decode_note(stored, kind) if stored else None

    async def save_note(self, name: str, note: msgspec.Struct) -> None:
        async with _STORE:
            await self._store.put(encode_note(f"note-{name}", note))

    async def unfinished(self) -> list[StoredReview]:
        """Each with the Workspace that it is in now."""

        def placed(stored: StoredReview) -> StoredReview:
            with suppress(UnsupportedFormat):
                if entry := decode(stored):
                    return stored.model_copy(update={"workspace_id": entry.workspace.id})
            return stored

        async with _STORE:
            found = await self._store.unfinished()
        return await _decoding(found, lambda: list(map(placed, found)))

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        async with _STORE:
            return await self._store.latest_receipts(revisions)

    async def latest_receipt(
        self, workspace_id: str, session_id: str, revision: str
    ) -> ReceiptSummary | None:
        async with _STORE:
            found = await self._store.find(workspace_id, session_id)
        return summarize(found, {session_id: revision}).get(session_id)

    def session_lock(
        self, session_id: str, *, wait: bool = True
    ) -> AbstractAsyncContextManager[None]:
        return self.lock("session", session_id, wait=wait)

    def workspace_lock(self, workspace_id: str) -> AbstractAsyncContextManager[None]:
        return self.lock("workspace", workspace_id)

    @asynccontextmanager
    async def lock(self, kind: str, identity: str, *, wait: bool = True) -> AsyncIterator[None]:
        """Unless it may `wait`, raises Busy if somebody else holds it."""
        name = f"{kind}-{sha256(identity.encode('utf-8', 'surrogatepass')).hexdigest()}"
        store = self._store
        # A store that cannot try a lock gets a moment to give it.
        patience = math.inf if wait or isinstance(store, ReviewLockAttempt) else 1.0
        with anyio.move_on_after(patience) as waiting:
            async with AsyncExitStack() as held:
                async with _STORE:
                    if not wait and isinstance(store, ReviewLockAttempt):
                        won = await held.enter_async_context(store.try_lock(name))
                    else:
                        await held.enter_async_context(store.lock(name))
                        won = not waiting.cancel_called
                if won:
                    waiting.deadline = math.inf
                    yield
                    return
        raise Busy


async def _decoding(found: Iterable[StoredReview], work: Callable[[], Result]) -> Result:
    """In a thread, unless the documents are so small that the handover would cost more."""
    sizes = accumulate(len(each.document) for each in found)
    if any(size > _SMALL_DOCUMENTS for size in sizes):
        return await run_blocking(work)
    await checkpoint()
    return work()


def _decode_new(
    found: Iterable[StoredReview], known: dict[str, Entry | None]
) -> dict[str, Entry | None]:
    decoded = {}
    for stored in found:
        with suppress(UnsupportedFormat):
            decoded[stored.document] = known.get(stored.document) or decode(stored)
    return decoded
