"""What many reviews cost: `python -m benchmarks.reviews [--quick]`.

Two pipelines on one source take turns, one with no reviews and one with a review of every Session.
"""

import argparse
import hashlib
import tempfile
import time
from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import anyio

from coldsnap import open_pipeline
from coldsnap.adapters.dsh import DshHome
from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.adapters.sql import open_store
from coldsnap.ports import Snapshot
from coldsnap.ports.reviews import StoredReview
from tests.dsh.homes import Home

_DOCUMENT = '{"text": "%s"}' % ("x" * 2000)
_ROUNDS = 5


def review_of(snapshot: Snapshot) -> StoredReview:
    return StoredReview(
        review_id=hashlib.sha256(snapshot.header.id.encode()).hexdigest(),
        session_id=snapshot.header.id,
        source_revision=snapshot.revision,
        workspace_id=str(snapshot.header.cwd),
        state="committed",
        attempt=1,
        unfinished=False,
        updated_at=1,
        completed_at=1,
        document=_DOCUMENT,
    )


async def compare(calls: dict[str, Callable[[], Awaitable[Any]]]) -> dict[str, float]:
    """Median milliseconds of CPU, after one round that is not counted."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(_ROUNDS + 1):
        for name, call in calls.items():
            began = time.process_time()
            await call()
            times[name].append(time.process_time() - began)
    return {name: median(each[1:]) * 1e3 for name, each in times.items()}


async def measure(name: str, source: DshHome, memory: MarkdownMemory, store: Any) -> None:
    reviews = [review_of(snapshot) for snapshot in await source.list_snapshots()]
    with patch("os.fsync"):  # Only filling the store is spared the disk's delay.
        for review in reviews:
            await store.put(review)
    async with (
        open_pipeline(source, source, memory) as without,
        open_pipeline(source, source, memory, receipts=store) as reviewed,
    ):
        if not all(row.latest_receipt for row in (await reviewed.catalog.list()).sessions):
            raise AssertionError("a receipt is missing")
        took = await compare({"none": without.catalog.list, "all": reviewed.catalog.list})
    ratio = took["all"] / took["none"]
    print(f"{name}: repeated catalog {took['all']:.0f} ms, {ratio:.2f} times that with no reviews")

    one = reviews[0]
    reads = {
        "get": partial(store.get, one.review_id),
        "get of none": partial(store.get, "absent"),
        "find": partial(store.find, one.workspace_id, one.session_id),
        "of_session": partial(store.of_session, one.session_id),
    }
    took = await compare(reads)
    writes = {"delete": partial(store.delete, one.review_id), "put": partial(store.put, one)}
    took |= await compare(writes | {"find after a write": reads["find"]})
    print("  " + ", ".join(f"{call} {ms:.1f} ms" for call, ms in took.items()))


async def run(folder: Path, sessions: int) -> None:
    home = Home(folder / "dsh")
    for number in range(sessions):
        home.write(f"session-{number}", cwd=f"/srv/app-{number % 100}")
        home.set_title(f"session-{number}", f"Session number {number}")
    source, memory = DshHome(home.path, quiet_for=0), MarkdownMemory(folder / "memory")
    await measure("Markdown", source, memory, MarkdownReviews(folder / "memory"))
    async with open_store(f"sqlite:///{folder}/memory.db") as store:
        await measure("SQLite", source, memory, store.reviews)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="200 Sessions, not 10,000")
    sessions = 200 if parser.parse_args().quick else 10_000
    with tempfile.TemporaryDirectory() as folder:
        anyio.run(run, Path(folder), sessions)


if __name__ == "__main__":
    main()
