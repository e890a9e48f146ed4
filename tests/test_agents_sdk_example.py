import json
import os
import runpy
import secrets
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from agents import SQLiteSession
from starlette.testclient import TestClient

from coldsnap import testing
from coldsnap.adapters.inmemory import InMemoryAgents

EXAMPLE = Path(__file__).parents[1] / "examples/agents_sdk_host.py"
SECRET = b"not a real secret"
ANN, BOB = {"x-user": "ann@example.com"}, {"x-user": "../ann@example.com"}

example = SimpleNamespace(**runpy.run_path(str(EXAMPLE)))


@pytest.fixture
def anyio_backend():
    return "asyncio"  # The SDK runs on nothing else.


class Harness:
    """Writes with the SDK itself."""

    def __init__(self, path):
        self.sessions = example.SdkSessions(path, SECRET)
        self.agents = InMemoryAgents()

    def open(self, session_id):
        return closing(SQLiteSession(session_id, self.sessions.path))

    async def append(self, session_id, text):
        self.sessions.adopt(session_id, "ann")
        with self.open(session_id) as session:
            await session.add_items([{"role": "user", "content": text}])

    async def replace(self, session_id, text):
        await self.delete(session_id)
        await self.append(session_id, text)

    async def delete(self, session_id):
        with self.open(session_id) as session:
            await session.clear_session()

    @asynccontextmanager
    async def running(self, session_id):
        with self.agents.running(session_id):
            yield


@pytest.fixture
def client(tmp_path):
    with TestClient(example.make_app(tmp_path, SECRET), headers=ANN) as client:
        yield client


def test_it_runs_down_to_evidence_without_the_network():
    script = """
import os, runpy, sys

def forbid_network(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.sendto"):
        os._exit(9)

sys.addaudithook(forbid_network)
runpy.run_path(sys.argv[1], run_name="__main__")
"""
    result = subprocess.run(
        [sys.executable, "-c", script, EXAMPLE],
        env={**os.environ, "OPENAI_API_KEY": "unused"},  # With a key, traces would be sent.
        capture_output=True,
        text=True,
    )
    assert (result.returncode, result.stderr) == (0, "")
    shown = json.loads(result.stdout)
    assert [(row["sessionId"], row["eligible"]) for row in shown["conversations"]] == [("c1", True)]
    turns = [(t["user"], t["assistantFinal"], t["tools"]) for t in shown["evidence"]["turns"]]
    assert turns == [
        (["Always send my invoices as PDF."], "Noted.", []),
        (
            ["Where is order 7 now?"],
            "Order 7 left the warehouse today.",
            [{"name": "find_order", "status": "succeeded"}],
        ),
    ]
    assert "ann" not in result.stdout


def test_a_failed_tool_shows_as_failed(client):
    client.post("/conversations/c1", content="Where is order 8 now?")
    [turn] = client.get("/conversations/c1/evidence").json()["turns"]
    assert turn["tools"] == [{"name": "find_order", "status": "failed"}]


def test_users_reach_only_their_own_conversations(client):
    client.post("/conversations/c1", content="Ann's.")
    client.post("/conversations/c2", content="Bob's.", headers=BOB)
    [anns], [bobs] = (client.get("/conversations", headers=user).json() for user in (ANN, BOB))
    assert (anns["sessionId"], bobs["sessionId"]) == ("c1", "c2")
    assert client.post("/conversations/c1", content="Mine now.", headers=BOB).status_code == 404
    assert client.get("/conversations/c1/evidence", headers=BOB).status_code == 404
    assert client.get("/conversations", headers={"x-user": ""}).status_code == 401


def test_a_conversation_is_live_while_its_agent_runs(tmp_path):
    asked, may_answer = threading.Event(), threading.Event()

    class SlowModel(example.OfflineModel):
        async def get_response(self, *arguments, **options):
            asked.set()
            await anyio.to_thread.run_sync(may_answer.wait, 30)
            return await super().get_response(*arguments, **options)

    app = example.make_app(tmp_path, SECRET, SlowModel())
    with TestClient(app, headers=ANN) as client, ThreadPoolExecutor() as threads:
        may_answer.set()
        client.post("/conversations/c1", content="One.")
        may_answer.clear()
        asked.clear()
        reply = threads.submit(client.post, "/conversations/c1", content="Two.")
        assert asked.wait(30)
        during = client.get("/conversations").json(), client.get("/conversations/c1/evidence")
        may_answer.set()
        assert reply.result().json() == {"reply": "Noted."}
        assert (during[0][0]["reason"], during[1].json()) == ("live", {"refused": "live"})
        assert len(client.get("/conversations/c1/evidence").json()["turns"]) == 2


@pytest.mark.anyio
async def test_its_ports_conform(tmp_path):
    @asynccontextmanager
    async def open_harness():
        yield Harness(tmp_path / f"{secrets.token_hex(4)}.db")

    assert "lookup-agrees-with-listing" in await testing.check_sessions(open_harness)
    assert "live-while-running" in await testing.check_agents(open_harness)


@pytest.mark.anyio
async def test_an_older_conversation_has_no_owner_and_a_revision_that_follows_its_items(tmp_path):
    with closing(SQLiteSession("old", tmp_path / "sdk.db")) as session:
        await session.add_items([{"role": "user", "content": "One."}])
        sessions = example.SdkSessions(tmp_path / "sdk.db", SECRET)
        [before] = await sessions.list_snapshots()
        await session.add_items([{"role": "user", "content": "Two."}])
        await session.pop_item()
        await session.add_items([{"role": "user", "content": "Six."}])
    assert not sessions.adopt("old", "bob")
    [after] = await sessions.list_snapshots()
    assert after.header.cwd is None
    assert after.revision != before.revision
