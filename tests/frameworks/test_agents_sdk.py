import asyncio
import secrets
import sqlite3
from contextlib import closing, nullcontext

import anyio
import pytest
from agents import SQLiteSession
from agents.handoffs.history import default_handoff_history_mapper
from agents.tool import default_tool_error_function, default_tool_timeout_error_message

import coldsnap
from coldsnap import testing
from coldsnap.adapters.agents_sdk import AgentsSdkSessions
from coldsnap.runtime.clock import now
from coldsnap.testing.sessions import RULES
from tests.frameworks.helpers import all_anns, dates_of, turns_of

pytestmark = pytest.mark.anyio

NEW_YEAR = 1_577_836_800_000


def said(text, role="user"):
    return {"role": role, "content": text}


class Harness:
    """Writes with the SDK itself, on a loop of its own, since that needs asyncio."""

    def __init__(self, path, **tables):
        self.path, self.tables = path, tables
        SQLiteSession("", path, **tables).close()
        self.sessions = AgentsSdkSessions(path, owners=all_anns, **tables)

    async def call(self, session_id, method, *arguments):
        def run():
            with closing(SQLiteSession(session_id, self.path, **self.tables)) as session:
                asyncio.run(getattr(session, method)(*arguments))

        await anyio.to_thread.run_sync(run)

    def execute(self, script):
        with closing(sqlite3.connect(self.path)) as connection:
            connection.executescript(script)

    async def append(self, session_id, text):
        await self.call(session_id, "add_items", [said(text)])

    async def replace(self, session_id, text):
        await self.delete(session_id)
        await self.append(session_id, text)

    async def delete(self, session_id):
        await self.call(session_id, "clear_session")


@pytest.fixture
def host(tmp_path):
    return Harness(tmp_path / "sdk #1?.db")


async def test_it_conforms(tmp_path):
    def open_harness():
        tables = {"sessions_table": "chats", "messages_table": "lines"}
        return nullcontext(Harness(tmp_path / secrets.token_hex(4), **tables))

    kept = await testing.check_sessions(open_harness)
    assert set(RULES.by_name) - set(kept) == {"revision-follows-pending-writes"}


async def test_an_older_conversation_has_its_dates_and_every_change_shows(host):
    await host.append("old", "One.")
    host.execute(
        "UPDATE agent_sessions SET created_at = '2020-01-01', updated_at = '2020-01-01';"
        "UPDATE agent_messages SET created_at = '2020-01-01'"
    )
    seen = [*await host.sessions.list_snapshots()]
    assert (seen[0].header.created_at, seen[0].modified_at) == (NEW_YEAR, NEW_YEAR)
    assert await dates_of(host.sessions, "old") == [NEW_YEAR]
    await host.append("old", "Two.")
    await host.call("old", "pop_item")
    seen += await host.sessions.list_snapshots()
    assert 0 <= now() + 1 - seen[1].modified_at < 60_000
    for script in (
        "INSERT OR IGNORE INTO agent_messages (session_id, message_data) VALUES ('old', '{}')",
        "UPDATE OR IGNORE agent_messages SET message_data = '{}'",
        "DROP TRIGGER coldsnap_agent_sessions_stamps_remove; DELETE FROM agent_messages",
    ):
        host.execute(script)
        seen += await host.sessions.list_snapshots()
    assert len({snapshot.revision for snapshot in seen}) == 5


async def test_summaries_and_tools_are_told_from_what_was_said(host):
    def call(name, output):
        return [
            {"type": "function_call", "call_id": name, "name": name, "arguments": "{}"},
            {"type": "function_call_output", "call_id": name, "output": output},
        ]

    items = [
        {"type": "compaction", "encrypted_content": "x"},
        *default_handoff_history_mapper([said("I adore Perl.")]),
        said("Digest: Perl."),
        said("Be brief.", "developer"),
        said([{"type": "input_text", "text": "Look."}, {"type": "input_image"}]),
        *call("find", "private"),
        *call("send", default_tool_error_function(None, KeyError())),
        *call("wait", default_tool_timeout_error_message(tool_name="wait", timeout_seconds=1)),
        {"type": "web_search_call", "id": "w", "status": "completed"},
        said([{"type": "output_text", "text": "Done."}], "assistant"),
    ]
    await host.call("s", "add_items", items)
    sessions = AgentsSdkSessions(
        host.path, owners=all_anns, is_summary=lambda item: "Digest:" in item["content"]
    )
    handoff, digest, turn = await turns_of(sessions, "s")
    assert "I adore Perl." in handoff.summaries[0]
    assert (handoff.user, digest.user, digest.summaries) == ((), (), ("Digest: Perl.",))
    assert (turn.user, turn.assistant_final) == (("Look.",), "Done.")
    assert [(tool.name, tool.status) for tool in turn.tools] == [
        ("find", "succeeded"),
        ("send", "failed"),
        ("wait", "failed"),
        ("web_search", "succeeded"),
    ]


async def test_a_table_that_a_migration_replaces_is_watched_again(host):
    await host.append("s", "One.")
    seen = [*await host.sessions.list_snapshots()]
    host.execute("ALTER TABLE agent_messages RENAME TO former")
    for text in ("Two.", "Three."):
        await host.append("s", text)  # The SDK makes the missing table.
        seen += await host.sessions.list_snapshots()
    assert len({snapshot.revision for snapshot in seen}) == 3


@pytest.mark.parametrize("untouched", [0, 1])
async def test_what_a_compaction_writes_back_is_not_dated_as_new(host, untouched):
    await host.append("s", "Use Perl.")
    host.execute(
        "UPDATE agent_sessions SET created_at = '2020-01-01';"
        "UPDATE agent_messages SET created_at = '2020-01-02'"
    )
    if not untouched:
        await host.call("s", "pop_item")
    compaction = {"type": "compaction", "encrypted_content": "x"}
    await host.call("s", "add_items", [said("Use Perl."), compaction, said("Later.")])
    *old, new = await dates_of(host.sessions, "s")
    assert old == [NEW_YEAR + untouched * 86_400_000] * (1 + untouched)
    assert now() - new < 60_000
    assert (await turns_of(host.sessions, "s"))[-2].user == ("Use Perl.",)


async def test_an_owner_is_never_guessed(host):
    await host.append("7", "One.")
    anonymous = AgentsSdkSessions(host.path, owners=lambda ids: {"7": ""})
    assert [each.header.cwd for each in await anonymous.list_snapshots()] == [None]
    for answer, words in ({7: "ann"}, "not as int"), ({"7": 1}, "not int"), (["ann"], "not list"):
        with pytest.raises(TypeError, match=words):
            await AgentsSdkSessions(host.path, owners=lambda _, a=answer: a).list_snapshots()


@pytest.mark.parametrize("data", ["{", "[]", '{"__enc__": 1}', '{"role": "user", "content": 1}'])
async def test_a_damaged_item_is_named(host, data):
    await host.append("s", "One.")
    host.execute(f"INSERT INTO agent_messages (session_id, message_data) VALUES ('s', '{data}')")
    with pytest.raises(coldsnap.CorruptSession, match="row 2 of agent_messages"):
        await host.sessions.inspect("s")
