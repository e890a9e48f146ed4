"""What a review store remembers never hides another writer's change."""

import os
import random

import pytest

from coldsnap.adapters.markdown import MarkdownReviews
from coldsnap.adapters.sql import open_store
from coldsnap.ports import UnsupportedFormat
from coldsnap.ports.reviews import StoredReview, summarize
from coldsnap.system import stamps

pytestmark = pytest.mark.anyio


def review(review_id, session_id="s", workspace_id="w", **fields):
    usual = {"source_revision": "r", "state": "committed", "attempt": 1, "unfinished": False}
    usual |= {"updated_at": 1, "completed_at": None, "document": "{}"}
    return StoredReview(
        review_id=review_id, session_id=session_id, workspace_id=workspace_id, **usual | fields
    )


def ids(reviews):
    return sorted(each.review_id for each in reviews)


@pytest.fixture(params=["markdown", "sql"])
async def two_stores(request, tmp_path):
    if request.param == "markdown":
        yield MarkdownReviews(tmp_path), MarkdownReviews(tmp_path)
    else:
        url = f"sqlite:///{tmp_path}/host.db"
        async with open_store(url) as one, open_store(url) as other:
            yield one.reviews, other.reviews


async def test_every_answer_follows_another_stores_writes(two_stores):
    reader, rng, stored = two_stores[0], random.Random(0), {}
    for step in range(40):
        key, writer = rng.choice(["a", "aa", "b", "c", "D.d"]), rng.choice(two_stores)
        if stored.pop(key, None):
            await writer.delete(key)
        if rng.random() < 0.8:  # Its id may come back under another name.
            place = rng.choice("st"), rng.choice("vw")
            stored[key] = review(key, *place, updated_at=step, source_revision=rng.choice("qr"))
            await writer.put(stored[key])
        revisions = {each: rng.choice("qr") for each in rng.choice(["s", "st"])}
        now = stored.values()
        assert await reader.latest_receipts(revisions) == summarize(now, revisions)
        assert await reader.get(key) == stored.get(key)
        assert ids(await reader.heads()) == ids(now)
        assert ids(await reader.of_session("s")) == ids(r for r in now if r.session_id == "s")
        assert ids(await reader.find("w")) == ids(r for r in now if r.workspace_id == "w")


async def test_a_settled_folder_is_listed_once_but_each_file_is_checked(tmp_path, monkeypatch):
    reviews, listings, real_listdir = MarkdownReviews(tmp_path), [], os.listdir
    await reviews.put(review("a"))
    monkeypatch.setattr(stamps, "_TICK_NS", -(10**12))
    monkeypatch.setattr("coldsnap.adapters.markdown.reviews.is_local", lambda folder: True)
    monkeypatch.setattr(os, "listdir", lambda path: listings.append(path) or real_listdir(path))
    assert list(await reviews.latest_receipts({"s": "r"})) == ["s"]
    [path] = tmp_path.glob("coldsnap/reviews/a.*")
    path.write_bytes(path.read_bytes()[:-2])
    assert (await reviews.latest_receipts({"s": "r"}), await reviews.of_session("s")) == ({}, [])
    assert len(listings) == 1


async def test_a_write_within_the_folders_tick_is_not_missed(tmp_path, monkeypatch):
    reviews, folder, real_stat = MarkdownReviews(tmp_path), tmp_path / "coldsnap/reviews", os.stat
    await reviews.put(review("a"))
    frozen = folder.stat()
    monkeypatch.setattr(stamps.time, "time_ns", lambda: frozen.st_ctime_ns + 10**7)
    monkeypatch.setattr(
        os, "stat", lambda path, **k: frozen if path == str(folder) else real_stat(path, **k)
    )
    await reviews.find("w")
    await MarkdownReviews(tmp_path).put(review("b"))
    assert ids(await reviews.find("w")) == ["a", "b"]


async def test_scrubbing_takes_only_this_workspaces_damage_and_leftovers(tmp_path):
    reviews, folder = MarkdownReviews(tmp_path), tmp_path / "coldsnap/reviews"
    for key, workspace_id in {"good": "w", "bad": "w", "other": "v"}.items():
        await reviews.put(review(key, "s", workspace_id))
    good, bad, other = (next(folder.glob(f"{key}.*")) for key in ("good", "bad", "other"))
    left = [folder / f".coldsnap-{number}.tmp" for number in range(3)]
    for path, content in zip(left, [good.read_bytes(), b'{"for', other.read_bytes()], strict=True):
        path.write_bytes(content)
    for path in bad, other:
        path.write_bytes(path.read_bytes()[:-2])
    assert set(await reviews.scrub_reviews("w")) == set(map(str, [bad, *left[:2]]))
    assert set(folder.iterdir()) == {good, other, left[2]}
    good.write_bytes(b'{"format": 2}\n')
    with pytest.raises(UnsupportedFormat):
        await reviews.scrub_reviews("w")


async def test_a_put_outlives_the_scrubbing_of_its_temporary_file(tmp_path, monkeypatch):
    reviews, real_replace = MarkdownReviews(tmp_path), os.replace

    def replace(temporary, path):
        monkeypatch.setattr(os, "replace", real_replace)
        os.unlink(temporary)
        real_replace(temporary, path)

    monkeypatch.setattr(os, "replace", replace)
    await reviews.put(review("a"))
    assert await reviews.get("a") == review("a")
