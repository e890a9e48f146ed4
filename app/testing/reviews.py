"""The rules of `ReviewStore`."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

import anyio

from coldsnap.journal.review import Outcome, Review
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import ENTRIES, version_of
from coldsnap.ports import BackendError, SessionHeader, workspace_for
from coldsnap.ports.reviews import ReviewStore, Transaction
from coldsnap.testing.rules import (
    ODD_TEXT,
    Opener,
    Rules,
    cancel_after,
    concurrently,
    require,
    require_equal,
)

RULES = Rules[ReviewStore]("ReviewStore")


def _review(number: int) -> Review:
    return Review(
        id=f"review-{number}",
        workspace=workspace_for("/srv/shop"),
        consolidator_version="1",
        header=SessionHeader(id=ODD_TEXT, created_at=0, cwd="/srv/shop"),
        source_revision=f"revision-{number}",
        outcome=Outcome("cancelled"),
        updated_at=number,
    )


@RULES.add
async def writes_read_back(port: ReviewStore) -> None:
    """A new store reads as an empty journal, and then shows what was written."""
    journal = Journal(port)
    require_equal(await journal.get("review-1"), None, "what a new store holds")
    await journal.save(_review(1))
    await port.compact()
    require_equal(await journal.get("review-1"), _review(1), "what was read back")
    require_equal(list(await port.problems()), [], "the list of problems")


@RULES.add
async def a_failed_write_leaves_nothing(port: ReviewStore) -> None:
    """If `work` raises, none of its statements count."""

    def work(sql: Transaction) -> None:
        ENTRIES.put(sql, _review(1))
        raise BackendError("as planned")

    with suppress(BackendError):
        await Journal(port).write(work)
    require_equal(await Journal(port).get("review-1"), None, "what a failed write left")


@RULES.add
async def no_write_is_lost(port: ReviewStore) -> None:
    """Writes that are made at once each see those before them."""
    seen = await concurrently(*[partial(Journal(port).write, version_of)] * 8)
    require_equal(len(set(seen)), 8, "the number of versions that 8 writes saw")


@RULES.add
async def summarizes_receipts(port: ReviewStore) -> None:
    """`latest_receipts` sees every write so far, and a current receipt beats a newer one."""
    for number in 1, 2:
        await Journal(port).save(_review(number))
        for revision, expected in ("revision-1", 1), ("another", number):
            found = await port.latest_receipts({ODD_TEXT: revision, "absent": "x"})
            ids = {session_id: receipt.review_id for session_id, receipt in found.items()}
            require_equal(ids, {ODD_TEXT: f"review-{expected}"}, f"the answer for {revision}")


@RULES.add
async def lock_excludes(port: ReviewStore) -> None:
    """One task at a time holds a name, and each that waits gets its turn."""
    holders: set[int] = set()

    async def hold(number: int) -> None:
        async with port.lock("name"):
            holders.add(number)
            await anyio.sleep(0.02)
            require(holders == {number}, f"{len(holders)} tasks held it at once")
            holders.remove(number)

    await concurrently(*(partial(hold, number) for number in range(4)))


@RULES.add
async def lock_always_ends(port: ReviewStore) -> None:
    """A lock ends with its block, by an error or a cancellation too; a wait can be cancelled."""

    async def hold() -> None:
        async with port.lock("name"):
            await anyio.sleep_forever()

    with suppress(KeyError):
        async with port.lock("name"):
            raise KeyError
    for steps in (0, 1, 2, 4, 8, 16, 200):
        await cancel_after(steps, hold)
    async with port.lock("name"):
        await cancel_after(200, hold)
    async with port.lock("name"):
        pass


@RULES.add
async def locks_leave_the_store_usable(port: ReviewStore) -> None:
    """Many names can be held at once while the store is read and written."""
    holders, everybody = set[int](), anyio.Event()

    async def hold(number: int) -> None:
        async with port.lock(f"name-{number}"):
            holders.add(number)
            if len(holders) == 32:
                review = await Journal(port).save(_review(1))
                require_equal(await Journal(port).get(review.id), review, "what was read back")
                everybody.set()
            await everybody.wait()

    await concurrently(*(partial(hold, number) for number in range(32)))


@RULES.add
async def try_lock_is_the_same_lock(port: ReviewStore) -> None:
    """`try_lock` takes a name that is free, and gives False at once for one that is held."""

    async def attempt() -> bool:
        async with port.try_lock("name") as taken:
            return taken

    async with port.lock("name"):
        require(not any(await concurrently(attempt, attempt)), "it took a name that `lock` held")
    async with port.try_lock("name") as taken:
        require(taken, "it did not take a free name")
        require(not any(await concurrently(attempt)), "it took a name twice")
    require(await attempt(), "the name was still held after the block")


async def check_reviews(
    open_reviews: Opener[ReviewStore], *, skip: Collection[str] = (), seconds: float = 30
) -> tuple[str, ...]:
    """Check a `ReviewStore`, as `check_sessions` does its port."""
    return await RULES.check(open_reviews, skip, seconds)
