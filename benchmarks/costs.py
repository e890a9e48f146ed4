"""CPU seconds of one freeze and of one review, and the time of a freeze among many Workspaces.

A script that uses only released names, so that another version's Python can run it too.
"""

import json
import sys
import tempfile
import time
from statistics import median

import anyio

import coldsnap
from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory, InMemorySessions
from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.consolidation import ModelReply, ModelRequest, Reviewer

CWD = "/srv/shop"
TURN = coldsnap.turn_events(user="Use tabs.", assistant="Noted.")


def _record(name: str) -> dict[str, str]:
    return {"name": name, "description": f"About {name}", "type": "project", "content": name * 20}


class OneFact:
    """A model that learns one new record each time."""

    def __init__(self) -> None:
        self.calls = 0

    async def complete(self, request: ModelRequest) -> ModelReply:
        self.calls += 1
        [turn] = json.loads(request.data)["turns"]
        evidence = [{"fromSeq": turn["fromSeq"], "toSeq": turn["toSeq"]}]
        change = {"action": "put", "record": _record(f"new-{self.calls}"), "evidence": evidence}
        return ModelReply(arguments=json.dumps({"outcome": "changes", "changes": [change]}))


async def freeze(times: int) -> float:
    sessions = InMemorySessions()
    sessions.create("s", cwd=CWD, events=TURN)
    async with coldsnap.open_pipeline(sessions, InMemoryAgents(), InMemoryMemory()) as pipeline:
        await pipeline.consolidator.prepare("s")
        began = time.process_time()
        for _ in range(times):
            await pipeline.consolidator.prepare("s")
        return (time.process_time() - began) / times


async def review(folder: str, records: int) -> float:
    sessions, memory, seconds = InMemorySessions(), MarkdownMemory(folder), []
    workspace = await memory.resolve(CWD)
    stored = [coldsnap.MemoryRecord.model_validate(_record(f"old-{n}")) for n in range(records)]
    await memory.commit(workspace, stored, expected=(await memory.read(workspace)).revision)
    async with coldsnap.open_pipeline(sessions, InMemoryAgents(), memory) as pipeline:
        reviewer = Reviewer(pipeline, memory, OneFact(), MarkdownReviews(folder))
        for session_id in "abc":
            turn = coldsnap.turn_events(user=f"Use rule {session_id}.", assistant="Noted.")
            sessions.create(session_id, cwd=CWD, events=turn)
            began = time.process_time()
            receipt = await reviewer.commit(await reviewer.propose(session_id))
            seconds.append(time.process_time() - began)
            if receipt.state != "committed":
                raise AssertionError(f"the review ended as {receipt.state}")
    return median(seconds)


async def among_workspaces(home: str, session_id: str) -> float:
    seconds = []
    async with coldsnap.connect(home, quiet_for=0.001) as pipeline:
        for _ in range(15):
            began = time.perf_counter()
            await pipeline.consolidator.prepare(session_id)
            seconds.append(time.perf_counter() - began)
    return median(seconds)


async def measure(size: int, home: str, session_id: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        return {
            "freeze": await freeze(size // 2),
            "workspaces": await among_workspaces(home, session_id),
            "review": await review(folder, size),
        }


if __name__ == "__main__":
    loop, size, *session = sys.argv[1:]
    print(json.dumps(anyio.run(measure, int(size), *session, backend=loop)))
