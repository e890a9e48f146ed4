"""Services in several processes on one PostgreSQL: python -m benchmarks.replicas [--quick]

The model is scripted. It makes one record of each turn, and notes each answer in a file before it
gives it, so that the database and those files together show what was missed or paid for twice.
"""

import argparse
import json
import multiprocessing
import random
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from multiprocessing.process import BaseProcess
from pathlib import Path
from statistics import median
from typing import NamedTuple

import anyio
import psycopg

from benchmarks.sql_catalog import bare_fetches, fill
from coldsnap import open_pipeline, turn_events
from coldsnap.adapters.sql import open_store
from coldsnap.adapters.sql.engine import digest_of, new_stamp
from coldsnap.consolidation import (
    ModelError,
    ModelReply,
    ModelRequest,
    Reviewer,
    Usage,
    open_service,
)
from coldsnap.ports.events import event_json, numbered
from coldsnap.runtime.tasks import open_tasks
from tests.postgres import PostgresServer, temporary_postgres

REPLICAS, CONCURRENCY = 4, 4
SESSIONS_PER_WORKSPACE = 5
_TIMED_SESSIONS, _SLOW_ANSWER, _IDLE_SESSIONS = 16, 4.0, 10_000
# So few that four replicas on two cores wait for the model, and not for a core.
_TIMED_CONCURRENCY = 2
# Seconds without a new record, after which the rest counts as missed. A slow machine only waits.
_PATIENCE = 60


class Size(NamedTuple):
    sessions: int
    later_turns: int
    outage: float


FULL = Size(2000, 200, outage=3)
QUICK = Size(60, 5, outage=1)


class NotingModel:
    def __init__(self, folder: Path, replica: int, seconds: float) -> None:
        self._folder, self._replica, self._seconds = folder, replica, seconds

    async def complete(self, request: ModelRequest) -> ModelReply:
        if (self._folder / "outage").exists():
            self._note("refusals", [])
            raise ModelError("the model is down")
        turns = json.loads(request.data)["turns"]
        self._note("answers", [turn["user"][0] for turn in turns])  # Paid for from here on.
        await anyio.sleep(self._seconds)
        changes = [
            {
                "action": "put",
                "record": {"name": name, "description": name, "type": "project", "content": name},
                "evidence": [{"fromSeq": turn["fromSeq"], "toSeq": turn["toSeq"]}],
            }
            for turn in turns
            for name in turn["user"]
        ]
        arguments = json.dumps({"outcome": "changes", "changes": changes})
        return ModelReply(arguments=arguments, usage=Usage(input_tokens=1000, output_tokens=100))

    def _note(self, kind: str, turns: list[str]) -> None:
        with (self._folder / kind).open("a") as file:
            file.write(json.dumps([self._replica, turns]) + "\n")


@asynccontextmanager
async def _reviewer(url: str, model: NotingModel) -> AsyncIterator[Reviewer]:
    async with (
        open_store(url) as store,
        open_pipeline(store.sessions, store.agents, store.memory) as pipeline,
    ):
        yield Reviewer(pipeline, store.memory, model, store.reviews)


def _replica(url: str, folder: Path, number: int, seconds: float, concurrency: int) -> None:
    async def serve() -> None:
        async with _reviewer(url, NotingModel(folder, number, seconds)) as reviewer:
            (folder / f"ready-{number}").touch()
            while not (folder / "go").exists():  # noqa: ASYNC110 - another process makes it.
                await anyio.sleep(0.01)
            async with open_service(reviewer, idle=0, interval=3, concurrency=concurrency):
                await anyio.wait_readable(parent.sentinel)  # Should the benchmark be killed.

    parent = multiprocessing.parent_process()
    assert parent is not None
    anyio.run(serve, backend="trio")


@contextmanager
def _replicas(
    url: str, count: int, seconds: float, concurrency: int
) -> Iterator[tuple[Path, list[BaseProcess]]]:
    """They have all opened their stores, and begin together."""
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        processes: list[BaseProcess] = []
        try:
            for number in range(count):
                process = spawn.Process(
                    target=_replica, args=(url, folder, number, seconds, concurrency)
                )
                process.start()
                processes.append(process)
            while len(list(folder.glob("ready-*"))) < count:
                if not all(process.is_alive() for process in processes):
                    raise RuntimeError("a replica did not start")
                time.sleep(0.02)
            (folder / "go").touch()
            yield folder, processes
        finally:
            for process in processes:
                process.kill()
                process.join()


def _seeded(server: PostgresServer, sessions: int, per_workspace: int) -> str:
    """A new store in which each Session has one turn. Straight into the tables, to save time."""

    async def create() -> None:
        async with open_store(url):
            pass

    url: str = server.create_database()
    anyio.run(create)
    rows, events = [], []
    for number in range(sessions):
        key, cwd = f"s{number}", b"/users/%d" % (number // per_workspace)
        turn = turn_events(user=f"turn-{number}", assistant="Noted.", time=number + 1)
        lines = [event_json(numbered(event, seq), seq) for seq, event in enumerate(turn)]
        sizes = len(lines), sum(map(len, lines)), max(map(len, lines))
        rows.append((digest_of(key), key.encode(), 1, cwd, 0, new_stamp(), 1, None, *sizes))
        events += [(digest_of(key), seq, line) for seq, line in enumerate(lines)]
    with psycopg.connect(url) as connection:
        for table, values in ("coldsnap_sessions", rows), ("coldsnap_events", events):
            with connection.cursor().copy(f"COPY {table} FROM STDIN".encode()) as copy:
                for row in values:
                    copy.write_row(row)
    return url


def _remembered(database: psycopg.Connection) -> set[str]:
    return {name.decode() for (name,) in database.execute("SELECT name FROM coldsnap_records")}


async def _until_remembered(database: psycopg.Connection, records: float) -> None:
    """Raises TimeoutError if the replicas stand still."""
    count = 0
    with anyio.fail_after(_PATIENCE) as patience:
        while count < records:
            await anyio.sleep(0.05)
            [(latest,)] = database.execute("SELECT count(*) FROM coldsnap_records")
            if latest > count:
                count, patience.deadline = latest, anyio.current_time() + _PATIENCE


def _notes(path: Path) -> list[tuple[int, list[str]]]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def under_load(server: PostgresServer, size: Size) -> bool:
    url = _seeded(server, size.sessions, SESSIONS_PER_WORKSPACE)
    said = {f"turn-{number}" for number in range(size.sessions)}
    chance = random.Random(1)

    async def until_remembered(share: float) -> None:
        await _until_remembered(database, share * size.sessions)

    async def chat() -> None:
        """Half of the turns go to a Session that the model was just asked about."""
        async with open_store(url) as store:
            for number in range(size.later_turns):
                if number % 5 == 0:
                    await until_remembered(0.9 * number / size.later_turns)
                asked = [turns[0] for _, turns in _notes(folder / "answers")[-1:]]
                session = str(chance.randrange(size.sessions))
                if number % 2 and asked:
                    session = asked[0].split("-")[1]
                async with store.run(f"s{session}") as writer:
                    name = f"turn-{session}-{number}"
                    said.add(name)
                    await writer.append(turn_events(user=name, assistant="Noted."))

    async def disturb() -> None:
        await until_remembered(0.25)
        processes[0].kill()
        await until_remembered(0.5)
        (folder / "outage").touch()
        with anyio.move_on_after(_PATIENCE):  # On a busy machine it could pass unnoticed.
            while not (folder / "refusals").exists():  # noqa: ASYNC110
                await anyio.sleep(0.05)
        await anyio.sleep(size.outage)
        (folder / "outage").unlink()

    async def work_through() -> None:
        with suppress(TimeoutError):
            async with open_tasks() as tasks:
                tasks.start_soon(chat)
                tasks.start_soon(disturb)
            await _until_remembered(database, len(said))

    with (
        psycopg.connect(url, autocommit=True) as database,
        _replicas(url, REPLICAS, 0.1, CONCURRENCY) as (folder, processes),
    ):
        began = time.monotonic()
        anyio.run(work_through)
        seconds, missed = time.monotonic() - began, said - _remembered(database)
        answers, refusals = _notes(folder / "answers"), len(_notes(folder / "refusals"))

    bought = defaultdict(list)
    for position, (_, turns) in enumerate(answers):
        for turn in turns:
            bought[turn].append(position)
    wasted = {position for positions in bought.values() for position in positions[:-1]}
    # What the killed replica had in flight is its last request in each of its Workspaces.
    last = {_workspace(turns[0]): at for at, (who, turns) in enumerate(answers) if who == 0}
    at_the_kill = len(wasted & set(last.values()))
    shares = [sum(who == number for who, _ in answers) for number in range(REPLICAS)]
    print(f"Load: {size.sessions:,} Sessions and {len(said):,} turns in {seconds:.1f} s")
    print(f"  answers by replica: {shares}; the first was killed")
    print(f"  requests refused in an outage of {size.outage:g} s: {refusals}")
    print(f"  turns not reviewed: {len(missed)}")
    print(f"  answers paid for twice: {len(wasted)}; in flight at the kill: {at_the_kill}")
    return not missed and refusals > 0 and len(wasted) == at_the_kill <= CONCURRENCY


def _workspace(turn: str) -> int:
    return int(turn.split("-")[1]) // SESSIONS_PER_WORKSPACE


def speed_up(server: PostgresServer) -> float:
    seconds = {}
    for count in 1, REPLICAS:
        url = _seeded(server, _TIMED_SESSIONS, per_workspace=1)
        with psycopg.connect(url, autocommit=True) as database:
            with _replicas(url, count, _SLOW_ANSWER, _TIMED_CONCURRENCY):
                began = time.monotonic()
                anyio.run(_until_remembered, database, _TIMED_SESSIONS)
                seconds[count] = time.monotonic() - began
    print(f"Speed: {_TIMED_SESSIONS} Sessions, {_SLOW_ANSWER:g} s for an answer")
    print(f"  1 replica {seconds[1]:.1f} s, {REPLICAS} replicas {seconds[REPLICAS]:.1f} s")
    print(f"  {seconds[1] / seconds[REPLICAS]:.2f} times as fast")
    return seconds[1] / seconds[REPLICAS]


def idle_sweeps(server: PostgresServer) -> None:
    async def sweep() -> list[float]:
        async with _reviewer(url, NotingModel(Path(), 0, 0)) as reviewer:
            async with open_service(reviewer, idle=float("inf"), interval=3600) as service:
                seconds = []
                for _ in range(7):
                    began = time.perf_counter()
                    await service._scheduler.sweep(())
                    seconds.append(time.perf_counter() - began)
                return seconds

    fill(url := server.create_database(), _IDLE_SESSIONS)
    ours, bare = median(anyio.run(sweep)), bare_fetches(url) / 2
    print(f"A sweep with nothing to do, among {_IDLE_SESSIONS:,} Sessions: {ours * 1e3:.0f} ms")
    print(f"  {ours / bare:.1f} times the driver's fetch of their rows")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a small load, and nothing is timed")
    quick, fast = parser.parse_args().quick, True
    with temporary_postgres() as server:
        correct = under_load(server, QUICK if quick else FULL)
        if not quick:
            fast = speed_up(server) >= 3
            idle_sweeps(server)
    print("Met." if correct and fast else "MISSED.")
    return 0 if correct and fast else 1


if __name__ == "__main__":
    sys.exit(main())
