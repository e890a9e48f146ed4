"""What the review stores make of a head that they did not write."""

import json

import pytest

from coldsnap.adapters.markdown import MarkdownReviews
from coldsnap.adapters.sql import open_store
from coldsnap.ports import UnsupportedFormat
from coldsnap.ports.reviews import StoredReview
from tests.sql.databases import SqliteDatabase

pytestmark = pytest.mark.anyio

HEAD = {"review_id": "a", "session_id": "s", "source_revision": "r", "workspace_id": "w"}
HEAD |= {"state": "committed", "attempt": 1, "unfinished": True, "updated_at": 2, "completed_at": 3}


@pytest.fixture(params=["markdown", "sql"])
async def site(request, tmp_path):
    """A store, and a function that gives its one review another head."""
    database = SqliteDatabase(tmp_path / "host.db")

    def in_file(head):
        [path] = tmp_path.glob("coldsnap/reviews/a.*")
        path.write_text(json.dumps({"format": 1, "bytes": 2, "review": head}) + "\n{}\n")

    def in_row(head):
        database.sql("UPDATE coldsnap_reviews SET head = ?", json.dumps(head).encode())

    if request.param == "markdown":
        yield MarkdownReviews(tmp_path), in_file
    else:
        async with open_store(database.url) as store:
            yield store.reviews, in_row


@pytest.mark.parametrize("head", [HEAD | {"new": 1}, HEAD | {"attempt": [1]}, {"review_id": "a"}])
async def test_an_unknown_head_is_never_taken_for_no_review(site, head):
    reviews, rewrite = site
    await reviews.put(StoredReview(**HEAD, document="{}"))
    rewrite(head)
    with pytest.raises(UnsupportedFormat, match="upgrade"):
        await reviews.get("a")
    with pytest.raises(UnsupportedFormat, match="upgrade"):
        await reviews.find("w", "s")
    assert [await reviews.find("w"), await reviews.find("w", "t")] == [[], []]
    assert (await reviews.unfinished(), await reviews.latest_receipts({"s": "r"})) == ([], {})


async def test_a_damaged_head_reads_as_absent(site):
    reviews, rewrite = site
    await reviews.put(StoredReview(**HEAD, document="{}"))
    rewrite([])
    assert (await reviews.get("a"), await reviews.find("w", "s")) == (None, [])


async def test_a_new_public_field_is_not_stored(site):
    class Later(StoredReview):
        new: int = 1

    reviews, _ = site
    await reviews.put(Later(**HEAD, document="{}"))
    assert await reviews.get("a") == StoredReview(**HEAD, document="{}")


async def test_a_lock_can_be_tried_without_waiting(site):
    reviews, _ = site
    async with reviews.lock("a"):
        for _ in range(2):  # A failed attempt leaves the holder's lock in place.
            async with reviews.try_lock("a") as held:
                assert not held
    async with reviews.try_lock("a") as held, reviews.try_lock("a") as again:
        assert (held, again) == (True, False)
