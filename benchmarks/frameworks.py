"""Listing a framework's own store of 10,000 conversations, while its Host goes on chatting.

The framework writes one conversation, and SQL copies its rows under the other ids.
"""

import argparse
import gc
import os
import sqlite3
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import anyio
from agents import SQLiteSession
from langchain_core.messages import AIMessage
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph

import coldsnap
from benchmarks.meters import watch_stalls
from coldsnap.adapters.agents_sdk import AgentsSdkSessions
from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory
from coldsnap.adapters.langgraph import LangGraphSessions
from tests.postgres import PostgresUnavailable, temporary_postgres

MOST_SECONDS = 1.0
_SEED, _USERS, _LISTINGS = "seed", 1000, 5
_QUESTION, _ANSWER = "Where is my order?", "It left the warehouse today."


class Host(NamedTuple):
    sessions: coldsnap.SessionPersistence
    chat: Callable[[str], Awaitable[object]]


Opener = Callable[[int, int], AbstractAsyncContextManager[Host]]


def _owners(ids: Sequence[str]) -> dict[str, str]:
    return {each: f"user-{hash(each) % _USERS}" for each in ids}


def _copy(connection: Any, tables: Sequence[str], key: str, conversations: int) -> None:
    """Turn the seed into that many conversations, with ids in no order, as UUIDs would be."""
    for table in tables:
        found = connection.execute(f"SELECT * FROM {table} LIMIT 0").description
        columns = [column[0] for column in found if column[0] != "id"]
        values = ["'chat-' || (n * 7919 % 100003)" if each == key else each for each in columns]
        connection.execute(
            "WITH RECURSIVE copies (n) AS"
            f" (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < {conversations - 1})"
            f" INSERT INTO {table} ({', '.join(columns)})"
            f" SELECT {', '.join(values)} FROM copies, {table} WHERE {key} = '{_SEED}'"
        )


async def _graph_host(saver: Any, place: str, turns: int) -> Host:
    await saver.setup()

    async def answer(state: MessagesState) -> MessagesState:
        return {"messages": [AIMessage(_ANSWER)]}

    builder = StateGraph(MessagesState).add_node(answer).add_edge(START, "answer")
    graph = builder.compile(checkpointer=saver)

    async def chat(thread: str) -> None:
        await graph.ainvoke({"messages": [_QUESTION]}, {"configurable": {"thread_id": thread}})

    for _ in range(turns):
        await chat(_SEED)
    return Host(LangGraphSessions(graph, place, owners=_owners), chat)


@asynccontextmanager
async def langgraph_on_sqlite(conversations: int, turns: int) -> AsyncIterator[Host]:
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/chats.db"
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            host = await _graph_host(saver, path, turns)
            with closing(sqlite3.connect(path, isolation_level=None)) as connection:
                _copy(connection, ["checkpoints", "writes"], "thread_id", conversations)
            yield host


@asynccontextmanager
async def langgraph_on_postgres(conversations: int, turns: int) -> AsyncIterator[Host]:
    with temporary_postgres(fsync="off") as server:
        async with AsyncPostgresSaver.from_conn_string(server.url()) as saver:
            host = await _graph_host(saver, server.url(), turns)
            with server.connect() as connection:
                tables = ["checkpoints", "checkpoint_blobs", "checkpoint_writes"]
                _copy(connection, tables, "thread_id", conversations)
                connection.execute("VACUUM ANALYZE")  # As autovacuum would have by now.
            yield host


@asynccontextmanager
async def agents_sdk(conversations: int, turns: int) -> AsyncIterator[Host]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "chats.db")

        async def chat(session_id: str) -> None:
            session = await anyio.to_thread.run_sync(SQLiteSession, session_id, path)
            try:
                await session.get_items()
                await session.add_items([{"role": "user", "content": _QUESTION}])
                await session.add_items([{"role": "assistant", "content": _ANSWER}])
            finally:
                await anyio.to_thread.run_sync(session.close)

        for _ in range(turns):
            await chat(_SEED)
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            _copy(connection, ["agent_sessions", "agent_messages"], "session_id", conversations)
            yield Host(AgentsSdkSessions(path, owners=_owners), chat)


async def _timed(call: Callable[..., Awaitable[object]], *arguments: str) -> float:
    began = time.perf_counter()
    await call(*arguments)
    return time.perf_counter() - began


async def _require_all_usable(host: Host, conversations: int, turns: int) -> None:
    ports = host.sessions, InMemoryAgents(), InMemoryMemory()
    async with coldsnap.open_pipeline(*ports) as pipeline:
        rows = (await pipeline.catalog.list()).sessions
        copies = [row.session_id for row in rows if row.eligible and "chat-" in row.session_id]
        if len(copies) != conversations - 1:
            raise SystemExit(f"{len(copies)} of {conversations - 1} copies are eligible")
        evidence = coldsnap.project_evidence(await pipeline.consolidator.prepare(copies[0]))
    said = [(*turn.user, turn.assistant_final) for turn in evidence.turns]
    if said != [(_QUESTION, _ANSWER)] * turns:
        raise SystemExit(f"a copy reads as {said}")


async def measure(name: str, open_host: Opener, conversations: int, turns: int) -> bool:
    async with open_host(conversations, turns) as host:
        gc.collect()  # Or that of the imports and the set-up would fall into the first listing.
        alone = [await _timed(host.chat, f"alone-{number}") for number in range(20)]
        beside: list[float] = []
        stalls: list[float] = []
        listed = anyio.Event()

        async def keep_chatting() -> None:
            while not listed.is_set():
                beside.append(await _timed(host.chat, f"beside-{len(beside)}"))

        async with watch_stalls(stalls), anyio.create_task_group() as tasks:
            tasks.start_soon(keep_chatting)
            listings = [await _timed(host.sessions.list_snapshots) for _ in range(_LISTINGS)]
            listed.set()
        await _require_all_usable(host, conversations, turns)
    met = max(listings) < MOST_SECONDS
    print(
        f"{name}: first listing {listings[0] * 1e3:,.0f} ms, then {median(listings[1:]) * 1e3:,.0f}"
        f" (each under {MOST_SECONDS * 1e3:,.0f}: {'met' if met else 'MISSED'})\n"
        f"  a chat alone {median(alone) * 1e3:.0f} ms; {len(beside)} beside the listings"
        f" {median(beside) * 1e3:.0f} ms, at worst {max(beside) * 1e3:.0f};"
        f" longest stall of the loop {max(stalls) * 1e3:.0f} ms"
    )
    return met


async def main(conversations: int, turns: int) -> bool:
    print(f"{conversations:,} conversations of {turns} turns, and {_USERS:,} users")
    stores: dict[str, Opener] = {
        "LangGraph, SQLite": langgraph_on_sqlite,
        "LangGraph, PostgreSQL": langgraph_on_postgres,
        "Agents SDK": agents_sdk,
    }
    met = True
    for name, open_host in stores.items():
        try:
            met &= await measure(name, open_host, conversations, turns)
        except PostgresUnavailable as reason:
            print(f"{name}: skipped, {reason}")
    return met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="100 conversations, and no target")
    parser.add_argument("--turns", type=int, default=5, help="in each conversation (default: 5)")
    args = parser.parse_args()
    os.environ["LANGSMITH_TRACING_V2"] = "false"
    met = anyio.run(main, 100 if args.quick else 10_000, args.turns)
    sys.exit(0 if met or args.quick else 1)
