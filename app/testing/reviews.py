"""The rules of `ReviewStore`."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import partial

import anyio

from coldsnap.ports import workspace_for
from coldsnap.ports.reviews import (
    ReviewLockAttempt,
    ReviewLookup,
    ReviewPruning,
    ReviewStore,
    StoredReview,
    summarize,
)
from coldsnap.testing.rules import (
    ODD_TEXT,
    NotApplicable,
    Opener,
    Rules,
    cancel_after,
    concurrently,
    require,
    require_equal,
)

_SHOP, _BLOG = workspace_for("/srv/shop").id, workspace_for("/srv/blog").id


def _review(number: int, **changes: object) -> StoredReview:
    review = StoredReview(
        review_id=f"review-{number:064x}",
        session_id="s1",
        source_revision=f"revision-{number}",
        workspace_id=_SHOP,
        state="committed",
        attempt=1,
        unfinished=False,
        updated_at=1_700_000_000_000 + number,
        completed_at=1_700_000_000_000 + number,
        document=f'{{"format":1,"number":{number},"text":"\\u0000"}}',
    )
    return review.model_copy(update=changes)


def _sorted(reviews: Iterable[StoredReview]) -> list[StoredReview]:
    return sorted(reviews, key=lambda review: review.review_id)


RULES = Rules[ReviewStore]("ReviewStore")


@RULES.add
async def reviews_read_back(port: ReviewStore) -> None:
    """`get` gives the review that was last put under that id, and None for any other text."""
    first = _review(1, session_id=ODD_TEXT, state=None, completed_at=None)
    for review in (first, _review(1, session_id=ODD_TEXT, attempt=2, document='{"format":1}')):
        await port.put(review)
        require_equal(await port.get(review.review_id), review, "what was read back")
    for text in (_review(2).review_id, "", "../..", ODD_TEXT):
        require_equal(await port.get(text), None, f"get({text!r})")


@RULES.add
async def finds_by_place(port: ReviewStore) -> None:
    """`find` gives the reviews of a Workspace, or of one Session in it, each once."""
    require_equal(list(await port.find(_SHOP)), [], "what a new store finds")
    reviews = [_review(1), _review(2), _review(3, session_id="s2"), _review(4, workspace_id=_BLOG)]
    for review in reviews * 2:
        await port.put(review)
    require_equal(_sorted(await port.find(_SHOP)), reviews[:3], "a Workspace's list")
    require_equal(_sorted(await port.find(_SHOP, "s1")), reviews[:2], "a Session's list")


@RULES.add
async def tracks_unfinished(port: ReviewStore) -> None:
    """`unfinished` gives the reviews that are unfinished now."""
    await port.put(_review(1))
    for unfinished in (False, True, False):
        await port.put(review := _review(2, unfinished=unfinished))
        require_equal(list(await port.unfinished()), [review] * unfinished, "the list")


@RULES.add
async def summarizes_receipts(port: ReviewStore) -> None:
    """`latest_receipts` gives what `summarize` does for the reviews as they are now."""
    reviews = [_review(1), _review(2), _review(3, session_id="s2"), _review(4, state=None)]
    for attempt in (1, 2):
        reviews = [review.model_copy(update={"attempt": attempt}) for review in reviews]
        for review in reviews:
            await port.put(review)
        for revisions in ({"s1": "revision-1", "s3": "x"}, {"s1": "x", "s2": "revision-3"}, {}):
            found = dict(await port.latest_receipts(revisions))
            require_equal(found, summarize(reviews, revisions), f"the answer for {revisions}")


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
                await port.put(_review(1))
                require_equal(list(await port.find(_SHOP)), [_review(1)], "what was read back")
                everybody.set()
            await everybody.wait()

    await concurrently(*(partial(hold, number) for number in range(32)))


@RULES.add
async def finds_by_session(port: ReviewStore) -> None:
    """`of_session` gives a Session's reviews in every Workspace, each once."""
    if not isinstance(port, ReviewLookup):
        raise NotApplicable
    reviews = [_review(1), _review(2, workspace_id=_BLOG), _review(3, session_id=ODD_TEXT)]
    for review in [*reviews, *reviews, _review(4, session_id="s10")]:
        await port.put(review)
    for session_id, expected in {"s1": reviews[:2], ODD_TEXT: reviews[2:], "s%": []}.items():
        found = _sorted(await port.of_session(session_id))
        require_equal(found, expected, f"the list of {session_id!r}")


@RULES.add
async def delete_removes_one(port: ReviewStore) -> None:
    """`delete` takes that review out of every answer, and does nothing for any other text."""
    if not isinstance(port, ReviewPruning):
        raise NotApplicable
    kept, deleted = _review(1), _review(2, unfinished=True)
    for review in (kept, deleted):
        await port.put(review)
    await port.latest_receipts({"s1": "x"})  # Which a cache must not repeat.
    for text in (deleted.review_id, deleted.review_id, "", "%", ODD_TEXT):
        await port.delete(text)
    require_equal(await port.get(deleted.review_id), None, "the deleted review")
    require_equal(list(await port.find(_SHOP)), [kept], "the Workspace's list")
    require_equal(list(await port.unfinished()), [], "the list of unfinished reviews")
    found = dict(await port.latest_receipts({"s1": "x"}))
    require_equal(found, summarize([kept], {"s1": "x"}), "the latest receipt")


@RULES.add
async def try_lock_is_the_same_lock(port: ReviewStore) -> None:
    """`try_lock` takes a name that is free, and gives False at once for one that is held."""
    if not isinstance(port, ReviewLockAttempt):
        raise NotApplicable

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
