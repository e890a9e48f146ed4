"""coldsnap in a Host that keeps its own data: the OpenAI Agents SDK's SQLiteSession, in Starlette.

    pip install openai-agents starlette httpx
    python examples/agents_sdk_host.py

It shows how to write the ports yourself; for this store, `coldsnap.adapters.agents_sdk` is ready.
The model is scripted and tracing is off, so nothing leaves the machine. The SDK needs asyncio.
"""

import json
import secrets
import sqlite3
import tempfile
from collections.abc import AsyncIterator, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, closing, contextmanager
from hashlib import sha256
from pathlib import Path
from typing import Any, NoReturn

from agents import (
    Agent,
    Model,
    ModelResponse,
    RunConfig,
    Runner,
    SQLiteSession,
    Usage,
    function_tool,
    set_tracing_disabled,
)
from anyio import to_thread
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

import coldsnap
from coldsnap.adapters.inmemory import InMemoryAgents
from coldsnap.adapters.markdown import MarkdownMemory

Item = dict[str, Any]

# The SDK stores a tool's failure as ordinary output, so the Host words it and knows it again.
TOOL_FAILED = "The tool failed."

OWNERS = "CREATE TABLE IF NOT EXISTS owners (session_id TEXT PRIMARY KEY, user_id TEXT NOT NULL)"
# `updated_at` cannot be a revision, since it counts in seconds. But the SDK only adds and deletes
# items, and never uses an id twice, so their number and the last id name the content. That pair
# comes back after an add and a `pop_item()`, which is harmless: `inspect` reads it with the items.
LISTING = """
SELECT session_id, 1000 * strftime('%s', created_at), 1000 * strftime('%s', updated_at), user_id,
    (SELECT printf('%d:%d', count(*), max(id)) FROM agent_messages WHERE session_id = s.session_id)
FROM agent_sessions AS s LEFT JOIN owners USING (session_id)
"""


class SdkSessions:
    """A `SessionPersistence`, with lookup, over the SDK's own tables. Making one blocks."""

    def __init__(self, path: Path, secret: bytes) -> None:
        self.path, self._secret = path.resolve(), secret
        self._source = sha256(bytes(self.path)).hexdigest()[:16]  # A copy is another store.
        SQLiteSession("", self.path).close()  # Makes the SDK's tables.
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(OWNERS)

    async def list_snapshots(self) -> Sequence[coldsnap.Snapshot]:
        return await to_thread.run_sync(self._list, "true")

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[coldsnap.Snapshot]:
        among = "session_id IN (SELECT value FROM json_each(?))"
        return await to_thread.run_sync(self._list, among, json.dumps(list(session_ids)))

    async def inspect(self, session_id: str) -> coldsnap.Inspection:
        return await to_thread.run_sync(self._inspect, session_id)

    def adopt(self, session_id: str, user_id: str) -> bool:
        """Give a new conversation to this user, and say whether it is theirs. Blocks."""
        with self._transaction("IMMEDIATE") as connection:
            connection.execute(
                "INSERT OR IGNORE INTO owners SELECT :id, :user"
                " WHERE NOT EXISTS (SELECT 1 FROM agent_sessions WHERE session_id = :id)",
                {"id": session_id, "user": user_id},
            )
            query = "SELECT user_id FROM owners WHERE session_id = ?"
            return connection.execute(query, [session_id]).fetchall() == [(user_id,)]

    @contextmanager
    def _transaction(self, kind: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        with closing(sqlite3.connect(self.path)) as connection, connection:
            connection.execute(f"BEGIN {kind}")
            yield connection

    def _list(self, condition: str, *values: str) -> list[coldsnap.Snapshot]:
        with self._transaction() as connection:
            rows = connection.execute(f"{LISTING} WHERE {condition}", values)
            return [self._snapshot(*row) for row in rows]

    def _snapshot(
        self,
        session_id: str,
        created_at: int,
        updated_at: int,
        user_id: str | None,
        items: str,
    ) -> coldsnap.Snapshot:
        # A conversation from before there were owners has no cwd, and so is never eligible.
        cwd = None if user_id is None else coldsnap.user_cwd(user_id, self._secret)
        header = coldsnap.SessionHeader(id=session_id, created_at=created_at, cwd=cwd)
        revision = f"{self._source}:{items}"
        return coldsnap.Snapshot(header=header, revision=revision, modified_at=updated_at)

    def _inspect(self, session_id: str) -> coldsnap.Inspection:
        # Not `get_items()`, which passes over damaged items and cannot say which revision it read.
        with self._transaction() as connection:
            row = connection.execute(f"{LISTING} WHERE session_id = ?", [session_id]).fetchone()
            if row is None:
                raise LookupError(f"there is no conversation {session_id!r}")
            query = "SELECT message_data FROM agent_messages WHERE session_id = ? ORDER BY id"
            items = [json.loads(item) for (item,) in connection.execute(query, [session_id])]
        snapshot = self._snapshot(*row)
        events = [event for turn in turns_of(items) for event in events_of(turn)]
        return coldsnap.Inspection(
            header=snapshot.header, events=events, revision=snapshot.revision
        )


def turns_of(items: list[Item]) -> list[list[Item]]:
    """Each message of the user starts a turn."""
    turns: list[list[Item]] = []
    for item in items:
        if item.get("role") == "user" or not turns:
            turns.append([])
        turns[-1].append(item)
    return turns


def events_of(turn: list[Item]) -> list[Item]:
    outputs = {
        item["call_id"]: item["output"]
        for item in turn
        if item.get("type") == "function_call_output"
    }
    return coldsnap.turn_events(
        user=[text_of(item) for item in turn if item.get("role") == "user"],
        assistant=text_of(turn[-1]) if turn[-1].get("role") == "assistant" else None,
        tools=[
            (item["name"], outputs.get(item["call_id"], TOOL_FAILED) != TOOL_FAILED)
            for item in turn
            if item.get("type") == "function_call"
        ],
    )


def text_of(message: Item) -> str:
    if isinstance(content := message["content"], str):
        return content
    return "\n".join(part["text"] for part in content if "text" in part)


@function_tool(failure_error_function=lambda context, error: TOOL_FAILED)
def find_order(number: int) -> str:
    """Say where an order is."""
    return {7: "Order 7 left the warehouse today."}[number]


class OfflineModel(Model):
    """Looks up the first number in a message, and repeats what it learns."""

    async def get_response(
        self, system_instructions: str | None, input: Any, *_: Any, **__: Any
    ) -> ModelResponse:
        last, name = input[-1], secrets.token_hex(8)
        words = text_of(last).split() if last.get("role") == "user" else []
        output: ResponseFunctionToolCall | ResponseOutputMessage
        if numbers := [int(word) for word in words if word.isdecimal()]:
            arguments = json.dumps({"number": numbers[0]})
            output = ResponseFunctionToolCall(
                type="function_call", call_id=name, name="find_order", arguments=arguments
            )
        else:
            answer = last.get("output", "Noted.")
            text = ResponseOutputText(type="output_text", text=answer, annotations=[])
            output = ResponseOutputMessage(
                type="message", id=name, role="assistant", status="completed", content=[text]
            )
        return ModelResponse(output=[output], usage=Usage(), response_id=None)

    def stream_response(self, *_: Any, **__: Any) -> NoReturn:
        raise NotImplementedError("this Host does not stream")


def user_of(request: Request) -> str:
    """Stands in for your authentication: a real Host never takes a header's word for it."""
    if not (user_id := request.headers.get("x-user")):
        raise HTTPException(401)
    return user_id


def make_app(folder: Path, secret: bytes, model: Model | None = None) -> Starlette:
    set_tracing_disabled(True)
    agent = Agent(name="Shop", model=model or OfflineModel(), tools=[find_order])
    running = InMemoryAgents()  # Right for one process. Several need a registry that they share.
    memory = MarkdownMemory(folder / "memory")

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Any]]:
        sessions = await to_thread.run_sync(SdkSessions, folder / "conversations.db", secret)
        async with coldsnap.open_pipeline(sessions, running, memory) as pipeline:
            yield {"sessions": sessions, "pipeline": pipeline}

    async def chat(request: Request) -> JSONResponse:
        sessions, session_id = request.state.sessions, request.path_params["id"]
        message = (await request.body()).decode("utf-8", "replace")
        if not await to_thread.run_sync(sessions.adopt, session_id, user_of(request)):
            raise HTTPException(404)
        with running.running(session_id):  # From before the first write until after the last.
            session = await to_thread.run_sync(SQLiteSession, session_id, sessions.path)
            with closing(session):
                untraced = RunConfig(tracing_disabled=True)
                result = await Runner.run(agent, message, session=session, run_config=untraced)
        return JSONResponse({"reply": result.final_output})

    async def list_own(request: Request) -> JSONResponse:
        workspace = await memory.resolve(coldsnap.user_cwd(user_of(request), secret))
        catalog = await request.state.pipeline.catalog.list()
        rows = [row for row in catalog.sessions if row.workspace_id == workspace.id]
        return JSONResponse([row.model_dump(mode="json", by_alias=True) for row in rows])

    async def evidence(request: Request) -> JSONResponse:
        session_id, cwd = request.path_params["id"], coldsnap.user_cwd(user_of(request), secret)
        found = await request.state.sessions.snapshots_of([session_id])
        if [snapshot.header.cwd for snapshot in found] != [cwd]:
            raise HTTPException(404)
        try:
            frozen = await request.state.pipeline.consolidator.prepare(session_id)
        except coldsnap.SessionRefused as refusal:
            return JSONResponse({"refused": refusal.code}, status_code=409)
        # The frozen input stays in the Host. Evidence is redacted, and has no cwd or raw event.
        turns = await to_thread.run_sync(coldsnap.project_evidence, frozen)
        return JSONResponse(turns.model_dump(mode="json", by_alias=True))

    routes = [
        Route("/conversations", list_own),
        Route("/conversations/{id}", chat, methods=["POST"]),
        Route("/conversations/{id}/evidence", evidence),
    ]
    return Starlette(routes=routes, lifespan=lifespan)


def main() -> None:
    from starlette.testclient import TestClient

    with tempfile.TemporaryDirectory() as folder:
        app = make_app(Path(folder), secrets.token_bytes(32))
        with TestClient(app, headers={"x-user": "ann@example.com"}) as client:
            for message in ("Always send my invoices as PDF.", "Where is order 7 now?"):
                client.post("/conversations/c1", content=message).raise_for_status()
            shown = {
                "conversations": client.get("/conversations").json(),
                "evidence": client.get("/conversations/c1/evidence").json(),
            }
    print(json.dumps(shown, indent=2))


if __name__ == "__main__":
    main()
