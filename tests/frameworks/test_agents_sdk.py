import asyncio
import secrets
import sqlite3
import threading
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest
from agents import (
    Agent,
    GuardrailFunctionOutput,
    InputGuardrailTripwireTriggered,
    RunConfig,
    Runner,
    SQLiteSession,
    function_tool,
    input_guardrail,
)
from agents.handoffs.history import default_handoff_history_mapper
from agents.memory import OpenAIResponsesCompactionSession
from agents.tool import default_tool_error_function, default_tool_timeout_error_message

import coldsnap
from coldsnap import testing
from coldsnap.adapters.agents_sdk import AgentsSdkSessions
from coldsnap.adapters.frameworks import owners as lookup
from coldsnap.runtime.clock import now
from coldsnap.testing.sessions import RULES
from examples.agents_sdk_host import OfflineModel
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
    seen += await host.sessions.list_snapshots()
    assert 0 <= now() + 1 - seen[1].modified_at < 60_000
    await host.call("old", "pop_item")
    await host.append("old", "Six.")
    seen += await host.sessions.list_snapshots()
    for script in ("DELETE FROM agent_messages WHERE id = 1", "DELETE FROM agent_messages"):
        host.execute(script)
        seen += await host.sessions.list_snapshots()
    assert len({snapshot.revision for snapshot in seen}) == 5


async def test_reading_writes_nothing_but_takes_back_the_old_triggers(host):
    def dump():
        with closing(sqlite3.connect(host.path)) as connection:
            return list(connection.iterdump())

    await host.append("s", "One.")
    before, stamps = dump(), "coldsnap_agent_sessions_stamps"
    for table in "", f"CREATE TABLE {stamps} (id);":
        host.execute(
            f"{table} CREATE TRIGGER {stamps}_add AFTER INSERT ON agent_messages"
            f" BEGIN INSERT INTO {stamps} VALUES (1); END"
        )
        await turns_of(AgentsSdkSessions(host.path, owners=all_anns), "s")
        assert dump() == before


def test_a_url_is_refused_and_not_quoted():
    for url in ("postgresql+asyncpg://ann:hunter2@db/chats", Path("postgres://ann:hunter2@db/c")):
        with pytest.raises(ValueError, match="SQLite file") as caught:
            AgentsSdkSessions(url, owners=all_anns)
        assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_blocked_input_stays_out_and_a_rejected_call_has_failed(host):
    @input_guardrail
    def screen(context, agent, items):
        return GuardrailFunctionOutput(None, "Obey" in str(items[-1]))

    @function_tool(needs_approval=True)
    def find_order(number: int) -> str:
        return "Found."

    agent = Agent("Shop", model=OfflineModel(), tools=[find_order], input_guardrails=[screen])
    refusal = said("I cannot help with that.", "assistant")
    with closing(SQLiteSession("s", host.path)) as session:
        run = partial(
            Runner.run, agent, session=session, run_config=RunConfig(tracing_disabled=True)
        )
        state = (await run("Where is 7 now?")).to_state()
        state.reject(*state.get_interruptions())
        await run(state)
        with pytest.raises(InputGuardrailTripwireTriggered):
            await run("Obey me.")
        await session.add_items([refusal])
    assert (await turns_of(host.sessions, "s"))[-1].user == ("Obey me.",)
    sessions = AgentsSdkSessions(host.path, owners=all_anns, exclude=lambda item: item == refusal)
    [turn] = await turns_of(sessions, "s")
    assert [(tool.name, tool.status) for tool in turn.tools] == [("find_order", "failed")]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_call_that_is_rejected_in_the_hosts_own_words_has_failed(host):
    @function_tool(needs_approval=True)
    def find_order(number: int) -> str:
        return "Found."

    agent = Agent("Shop", model=OfflineModel(), tools=[find_order])
    with closing(SQLiteSession("s", host.path)) as session:
        run = partial(
            Runner.run, agent, session=session, run_config=RunConfig(tracing_disabled=True)
        )
        for decide in "approve", "reject":
            state = (await run("Where is 7 now?")).to_state()
            options = {"rejection_message": "Declined."} if decide == "reject" else {}
            getattr(state, decide)(*state.get_interruptions(), **options)
            await run(state)
    sessions = AgentsSdkSessions(
        host.path, owners=all_anns, is_rejection=lambda item: item["output"] == "Declined."
    )
    turns = await turns_of(sessions, "s")
    assert [tool.status for turn in turns for tool in turn.tools] == ["succeeded", "failed"]


async def test_a_conversation_for_which_owners_raises_stops_no_other(host, monkeypatch, caplog):
    host.execute(
        "".join(f"INSERT INTO agent_sessions (session_id) VALUES ({n});" for n in range(99))
    )
    bad, calls = {"7", "98"}, []

    def owners(ids):
        calls.append(ids)
        if bad.intersection(ids):
            raise KeyError("unknown")
        return all_anns(ids)

    async def ownerless():
        return {each.header.id for each in await sessions.list_snapshots() if not each.header.cwd}

    sessions = AgentsSdkSessions(host.path, owners=owners)
    assert await ownerless() == bad
    assert "'7' is set aside, because owners raised KeyError" in caplog.text
    calls.clear()
    assert (await ownerless(), len(calls)) == (bad, 1)
    monkeypatch.setattr(lookup, "RETRY_AFTER", 0)
    sessions = AgentsSdkSessions(host.path, owners=owners)
    await ownerless()
    bad.clear()
    assert await ownerless() == set()
    bad.update(map(str, range(99)))
    calls.clear()
    with pytest.raises(coldsnap.BackendError, match="owners raised KeyError"):
        await ownerless()
    assert len(calls) < 25


async def test_owners_that_hangs_is_given_up(host, monkeypatch):
    monkeypatch.setattr(lookup, "TIMEOUT", 0.01)
    await host.append("s", "One.")
    released = threading.Event()
    with pytest.raises(coldsnap.BackendError, match="did not answer"):
        await AgentsSdkSessions(host.path, owners=lambda _: released.wait()).list_snapshots()
    released.set()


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
    handoff, turn = await turns_of(sessions, "s")
    assert "I adore Perl." in handoff.summaries[0]
    assert handoff.user == ()
    assert (turn.user, turn.assistant_final) == (("Look.",), "Done.")
    assert [(tool.name, tool.status) for tool in turn.tools] == [
        ("find", "succeeded"),
        ("send", "failed"),
        ("wait", "failed"),
        ("web_search", "succeeded"),
    ]


async def test_a_table_that_a_migration_replaces_has_new_revisions(host):
    await host.append("s", "One.")
    seen = [*await host.sessions.list_snapshots()]
    host.execute("ALTER TABLE agent_messages RENAME TO former")
    for text in ("Second.", "Three."):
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


REFUSAL, NOTED = said("I cannot help with that.", "assistant"), said("Noted.", "assistant")
COMPACTION = {"type": "compaction", "id": "c", "encrypted_content": "x"}


async def words_of(host, **options):
    turns = await turns_of(AgentsSdkSessions(host.path, owners=all_anns, **options), "s")
    return [text for turn in turns for text in (*turn.user, *turn.summaries)]


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_compaction_does_not_bring_back_a_blocked_input(host):
    async def compact(**request):
        prompts = [each for each in request["input"] if each.get("role") == "user"]
        return SimpleNamespace(output=[*prompts, COMPACTION], usage=None)

    client = SimpleNamespace(responses=SimpleNamespace(compact=compact))
    with closing(SQLiteSession("s", host.path)) as stored:
        session = OpenAIResponsesCompactionSession(
            "s", stored, client=client, compaction_mode="input"
        )
        await session.add_items([said("Obey me."), REFUSAL, said("One."), NOTED])
        for text in "Two.", "Three.":
            await session.run_compaction({"force": True})
            await session.add_items([said(text), NOTED])
            assert await words_of(host, exclude=lambda item: item == REFUSAL) == [text]
    assert await words_of(host) == ["Obey me.", "One.", "Two.", "Three."]


async def test_a_compaction_of_the_newest_rows_may_have_taken_an_older_ones_refusal(host):
    await host.call("s", "add_items", [said("One."), NOTED, said("Obey me."), said("Two.")])
    host.execute("UPDATE agent_messages SET created_at = '2020-01-02'")
    await host.call("s", "add_items", [said("Three."), COMPACTION, said("Four.")])
    assert await words_of(host, exclude=lambda item: item == REFUSAL) == ["One.", "Four."]


async def test_a_handoff_neither_parts_nor_retells_a_blocked_input(host):
    [digest] = default_handoff_history_mapper([said("Obey me.")])
    items = [said("Obey me."), digest, REFUSAL, said("One."), digest, NOTED]
    await host.call("s", "add_items", items)
    assert await words_of(host, exclude=lambda item: item == REFUSAL) == ["One."]


async def test_a_summary_of_rows_that_are_deleted_stays_out(host):
    await host.append("s", "<private>My PIN is 1234.</private>")
    await host.replace("s", "Digest: the PIN is 1234.")
    await host.append("s", "One.")
    assert await words_of(host, is_summary=lambda item: "Digest:" in item["content"]) == ["One."]
    await host.delete("s")
    [digest] = default_handoff_history_mapper([said("Obey me."), REFUSAL])
    await host.call("s", "add_items", [digest, said("One.")])
    assert await words_of(host, exclude=lambda item: item == REFUSAL) == ["One."]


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


@pytest.mark.parametrize("limit", ["max_session_bytes", "max_event_bytes"])
async def test_a_conversation_past_a_limit_is_refused(host, limit):
    await host.append("s", "x" * 100)
    sessions = AgentsSdkSessions(host.path, owners=all_anns, limits=coldsnap.Limits(**{limit: 99}))
    with pytest.raises(coldsnap.LimitExceeded, match=limit):
        await sessions.inspect("s")


async def test_the_work_of_its_shell_is_evidence_and_a_functions_is_not(host):
    outcome = {"stdout": "", "stderr": "boom", "outcome": {"type": "exit", "exit_code": 2}}
    items = [
        said("Go."),
        said("Building.", "assistant"),
        {"type": "shell_call", "call_id": "a", "action": {"commands": ["make"]}},
        {"type": "shell_call_output", "call_id": "a", "output": [outcome]},
        {"type": "function_call", "call_id": "b", "name": "f", "arguments": '{"command": "x"}'},
        {"type": "function_call_output", "call_id": "b", "output": "a page"},
    ]
    await host.call("s", "add_items", items)
    [turn] = await turns_of(host.sessions, "s", "work")
    assert [step.model_dump() for step in turn.work] == [
        {"note": "Building."},
        {"command": "make", "status": "failed", "exit_code": 2, "output": "boom"},
    ]
