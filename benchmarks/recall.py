"""How well search finds, and how fast: `python -m benchmarks.recall [--quick]`.

The questions and their labels are those of LoCoMo (Maharana et al., snap-research/LoCoMo,
CC BY-NC 4.0). They are read from ../shared/locomo, and that part is skipped without them.
"""

import argparse
import json
import random
import re
import sqlite3
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from itertools import accumulate
from pathlib import Path
from statistics import median

import anyio

from coldsnap.adapters.inmemory import InMemoryMemory, InMemoryReviews
from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.adapters.sql import open_store
from coldsnap.memory import MemoryManager
from coldsnap.ports import MemoryRecord, MemoryStore, Workspace
from coldsnap.ports.reviews import ReviewStore

LOCOMO = Path(__file__).resolve().parents[2] / "shared" / "locomo" / "retrieval.json"
LEAST_SCORE, MOST_MS = 75, 50


async def _filled(memory: MemoryStore, cwd: str, texts: Sequence[str]) -> Workspace:
    workspace = await memory.resolve(cwd)
    records = [
        MemoryRecord(name=f"r{number}", description=text[:80], type="project", content=text)
        for number, text in enumerate(texts)
    ]
    await memory.commit(workspace, records, expected=(await memory.read(workspace)).revision)
    return workspace


def _fts5(texts: Sequence[str], questions: Sequence[str]) -> list[set[int]]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE VIRTUAL TABLE notes USING fts5(text, tokenize=porter)")
        database.executemany("INSERT INTO notes(rowid, text) VALUES (?, ?)", enumerate(texts))
        select = "SELECT rowid FROM notes WHERE notes MATCH ? ORDER BY rank LIMIT 10"
        queries = (" OR ".join(f'"{w}"' for w in re.findall(r"\w+", each)) for each in questions)
        return [{row for (row,) in database.execute(select, [query])} for query in queries]


async def scores(data: Path) -> tuple[float, float, int]:
    """The percentage of questions with a relevant record in the first 10: ours, and FTS5's."""
    memory = InMemoryMemory()
    manager = MemoryManager(memory, InMemoryReviews())
    ours = theirs = asked = 0
    for number, entry in enumerate(json.loads(await anyio.Path(data).read_bytes())):
        workspace = await _filled(memory, f"/locomo/{number}", entry["records"])
        questions = entry["questions"]
        peer = _fts5(entry["records"], [each["question"] for each in questions])
        for question, rows in zip(questions, peer, strict=True):
            hits = await manager.search(workspace, question["question"], limit=10)
            ours += any(int(hit.record.name[1:]) in question["relevant"] for hit in hits)
            theirs += not rows.isdisjoint(question["relevant"])
            asked += 1
    return 100 * ours / asked, 100 * theirs / asked, asked


@asynccontextmanager
async def _store(kind: str) -> AsyncIterator[tuple[MemoryStore, ReviewStore]]:
    with tempfile.TemporaryDirectory() as folder:
        if kind == "SQLite":
            async with open_store(f"sqlite:///{folder}/memory.db") as store:
                yield store.memory, store.reviews
        elif kind == "Markdown":
            yield MarkdownMemory(folder), MarkdownReviews(folder)
        else:
            yield InMemoryMemory(), InMemoryReviews()


async def times(kind: str, records: int) -> tuple[float, float]:
    """Milliseconds for the first search, and the median of 20 more. Words follow Zipf's law."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefghilmnoprstu", k=3 + n % 7)) for n in range(20_000)]
    weights = list(accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def text(length: int) -> str:
        return " ".join(chance.choices(words, cum_weights=weights, k=length))

    async with _store(kind) as (memory, reviews):
        workspace = await _filled(memory, "/srv/shop", [text(40) for _ in range(records)])
        manager, taken = MemoryManager(memory, reviews), []
        await manager.add(workspace, text(10))
        for query in [text(6) for _ in range(21)]:
            began = time.perf_counter()
            await manager.search(workspace, query)
            taken.append(1000 * (time.perf_counter() - began))
    return taken[0], median(taken[1:])


async def main(data: Path, quick: bool) -> bool:
    met, records = True, 200 if quick else 5000
    if await anyio.Path(data).exists():
        ours, theirs, asked = await scores(data)
        print(f"LoCoMo, {asked} questions: {ours:.1f} (target {LEAST_SCORE}; FTS5 {theirs:.1f})")
        met = ours >= LEAST_SCORE
    else:
        print("LoCoMo: skipped, because ../shared/locomo is absent")
    for kind in "Markdown", "SQLite", "in-memory":
        first, repeated = await times(kind, records)
        print(
            f"{kind}, {records:,} records: first search {first:,.0f} ms, "
            f"then {repeated:.1f} ms (target {MOST_MS})"
        )
        met &= quick or repeated < MOST_MS
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="200 records, and no time target")
    parser.add_argument("--data", type=Path, default=LOCOMO, help="other questions in that form")
    args = parser.parse_args()
    sys.exit(0 if anyio.run(main, args.data, args.quick) else 1)
