"""The Markdown review store, and damaged reviews."""

import os

import anyio
import pytest

from coldsnap.adapters.markdown.reviews import MarkdownReviews
from coldsnap.consolidation import StoredReview
from coldsnap.ports import UnsupportedFormat
from tests.consolidation.host import WORKSPACE

pytestmark = pytest.mark.anyio


def stored(review_id, session_id="s", **fields):
    defaults = {"source_revision": "r1", "workspace_id": "w", "state": "committed", "attempt": 1}
    defaults |= {"unfinished": False, "updated_at": 1, "completed_at": 1, "document": "{}"}
    return StoredReview(review_id=review_id, session_id=session_id, **defaults | fields)


@pytest.fixture
def store(tmp_path):
    return MarkdownReviews(tmp_path / "memory")


async def test_reading_creates_nothing(store, tmp_path):
    found = [await store.get("a"), await store.find("w"), await store.unfinished()]
    assert not any([*found, await store.latest_receipts({"s": "r1"}), await store.problems()])
    assert os.listdir(tmp_path) == []


async def test_any_id_is_filed_in_our_own_folder(store, tmp_path):
    review = stored("../" * 200, "见/" * 2000, unfinished=True, document='"' + "x" * 9999 + '"')
    await store.put(review)
    await store.put(stored("other", workspace_id="v"))
    assert [await store.get(review.review_id)] == await store.find("w") == [review]
    assert await store.find("w", review.session_id) == await store.unfinished() == [review]
    assert "interrupted" in (await store.problems())[0].cause
    await store.put(review.model_copy(update={"unfinished": False}))
    assert await store.unfinished() == []
    assert os.listdir(tmp_path / "memory") == ["coldsnap"]


async def test_a_current_receipt_beats_a_newer_one(store):
    await store.put(stored("current"))
    await store.put(stored("newer", source_revision="r0", updated_at=2))
    await store.put(stored("only-a-plan", source_revision="r2", state=None, updated_at=3))
    for revision, expected in ("r1", ("current", True)), ("r2", ("newer", False)):
        receipt = (await store.latest_receipts({"s": revision}))["s"]
        assert (receipt.review_id, receipt.current) == expected


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"\xff[" * 9999),
        lambda path: path.write_bytes(b"[]\n"),
        lambda path: path.write_bytes(path.read_bytes()[:-2]),
        lambda path: path.unlink() or os.mkfifo(path),
        lambda path: path.write_bytes(path.read_bytes().replace(b'"format": 1', b'"format": 2')),
    ],
)
async def test_a_bad_review_hides_no_other(store, tmp_path, damage):
    await store.put(stored("bad", "t", unfinished=True))
    await store.put(good := stored("good"))
    damage(path := next(tmp_path.glob("memory/coldsnap/reviews/bad.*")))
    assert (await store.find("w"), await store.unfinished()) == ([good], [])
    assert list(await store.latest_receipts({"s": "r1", "t": "r1"})) == ["s"]
    assert [problem.path for problem in await store.problems()] == [str(path)]


async def test_a_lock_excludes_and_leaves_nothing(store, tmp_path):
    async with store.lock("a"), store.lock("b"):
        with anyio.move_on_after(0.02) as waiting:
            async with MarkdownReviews(tmp_path / "memory").lock("a"):
                pass
        assert waiting.cancelled_caught
    async with store.lock("a"):
        pass
    assert list(tmp_path.glob("memory/coldsnap/reviews/locks/*")) == []


async def test_a_newer_document_stops_only_its_own_session(host):
    receipts = {}
    for name, document in ("newer", '{"format":99}'), ("damaged", '{"format":1}'):
        host.start(name, "Hi.")
        receipts[name] = await host.review(name)
        review = await host.reviews.get(receipts[name].review_id)
        await host.reviews.put(review.model_copy(update={"document": document}))
    with pytest.raises(UnsupportedFormat, match="upgrade"):
        await host.review("newer")
    receipt = await host.review("damaged")
    assert await host.reviewer().receipts(WORKSPACE.id) == (receipt,)
