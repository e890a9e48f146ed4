"""What a long history costs: `python -m benchmarks.reviews [--quick]`.

Two stores hold the same 20 records, one after 30 reviews and one after 3,000. They take turns.
Every review rewrites one record, and every third also replaces another with one of a new name.
"""

import argparse
import json
import resource
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from statistics import median
from typing import Any

import anyio

from coldsnap import open_pipeline, turn_events, workspace_for
from coldsnap.adapters.inmemory import InMemoryAgents, InMemorySessions
from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.adapters.sql import open_store
from coldsnap.consolidation import ModelReply, ModelRequest, Reviewer
from coldsnap.memory import MemoryManager

_CWD = "/srv/shop"
_RECORDS = 20
_ROUNDS = 21


class ChurningModel:
    def __init__(self) -> None:
        self._numbers = count()

    async def complete(self, request: ModelRequest) -> ModelReply:
        data, number = json.loads(request.data), next(self._numbers)
        evidence = [{key: data["turns"][0][key] for key in ("fromSeq", "toSeq")}]

        def put(name: str) -> dict[str, Any]:
            content = f"Fact {number:05} about deploying {name}."
            record = {"name": name, "description": name, "type": "project", "content": content}
            return {"action": "put", "record": record, "evidence": evidence}

        changes = [put(f"topic-{number % (_RECORDS - 1)}")]
        if number % 3 == 0:
            old = [each["name"] for each in data["workspaceRecords"] if "note" in each["name"]]
            changes += [{"action": "delete", "name": name, "evidence": evidence} for name in old]
            changes.append(put(f"note-{number:05}"))
        return ModelReply(arguments=json.dumps({"outcome": "changes", "changes": changes}))


@dataclass
class Subject:
    place: str
    reviewer: Reviewer
    sessions: InMemorySessions
    numbers: "count[int]" = field(default_factory=count)

    def add_session(self) -> str:
        session_id = f"session-{next(self.numbers)}"
        self.sessions.create(session_id, cwd=_CWD, events=turn_events(user=f"Note {session_id}."))
        return session_id

    async def review(self) -> None:
        receipt = await self.reviewer.commit(await self.reviewer.propose(self.add_session()))
        if receipt.state != "committed":
            raise AssertionError(f"a review ended as {receipt.state}")

    async def search(self) -> None:
        """With a new manager, so that nothing of the journal is cached."""
        manager = MemoryManager(self.reviewer.memory, self.reviewer.reviews)
        if not await manager.search(workspace_for(_CWD), "deploying"):
            raise AssertionError("nothing was found")

    async def command(self) -> None:
        line = [sys.executable, "-m", "coldsnap", "memory", "--memory", self.place, "--cwd", _CWD]
        if (await anyio.run_process(line)).stdout.count(b"\n## ") != _RECORDS:
            raise AssertionError("a record is missing")


@asynccontextmanager
async def open_subject(kind: str, path: Path) -> AsyncIterator[Subject]:
    async with AsyncExitStack() as stack:
        if kind == "Markdown":
            place, memory, reviews = str(path), MarkdownMemory(path), MarkdownReviews(path)
        else:
            store = await stack.enter_async_context(open_store(place := f"sqlite:///{path}.db"))
            memory, reviews = store.memory, store.reviews
        sessions = InMemorySessions()
        async with open_pipeline(sessions, InMemoryAgents(), memory, receipts=reviews) as pipeline:
            yield Subject(place, Reviewer(pipeline, memory, ChurningModel(), reviews), sessions)


async def cpu_of(call: Callable[[], Awaitable[object]]) -> float:
    """Milliseconds, with those of child processes."""

    def used() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began = used()
    await call()
    return (used() - began) * 1e3


async def batch_of(subject: Subject, size: int) -> float:
    for _ in range(size):
        subject.add_session()
    return await cpu_of(lambda: subject.reviewer.review_all(idle=0)) / size


async def measure(kind: str, folder: Path, many: int, rounds: int) -> None:
    async with (
        open_subject(kind, folder / f"{kind}-few") as few,
        open_subject(kind, folder / f"{kind}-many") as much,
    ):
        small, large = await batch_of(few, 30), await batch_of(much, many)
        print(f"{kind}: a batch of 30 costs {small:.1f} ms a Session, of {many:,} {large:.1f} ms")
        for name in "review", "search", "command":
            times = [
                [await cpu_of(getattr(each, name)) for each in (few, much)] for _ in range(rounds)
            ]
            small, large = map(median, zip(*times, strict=True))
            print(f"  {name}: {small:.1f} ms, then {large:.1f} ms: {large / small:.2f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="60 reviews, not 3,000")
    many, rounds = (60, 1) if parser.parse_args().quick else (3000, _ROUNDS)
    with tempfile.TemporaryDirectory() as folder:
        for kind in "Markdown", "SQLite":
            anyio.run(measure, kind, Path(folder), many, rounds)


if __name__ == "__main__":
    main()
