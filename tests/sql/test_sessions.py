import pickle
from pathlib import Path

import anyio
import pytest

from coldsnap import Event, Limits, open_pipeline, project_evidence, turn_events
from coldsnap.adapters.sql import open_store, sessions
from coldsnap.ports import (
    BackendError,
    ClaimLost,
    CorruptSession,
    EventLog,
    LimitExceeded,
    SessionRefused,
    Snapshot,
)
from tests.loops import anyio_backend, on_both_loops  # noqa: F401 - for pytest to find
from tests.sql.databases import CWD, is_live, note, revision, texts, write

pytestmark = pytest.mark.anyio


async def test_a_session_is_written_listed_and_frozen(store):
    async with open_pipeline(store.sessions, store.agents, store.memory) as pipeline:
        async with store.run("s1", cwd=Path(CWD), title="Tabs") as session:
            await session.append(turn_events(user="Use tabs.", assistant="Noted."))
            [row] = (await pipeline.catalog.list()).sessions
            assert (row.reason, row.title, row.subagent) == ("live", "Tabs", False)
        frozen = await pipeline.consolidator.prepare("s1")
    [turn] = project_evidence(frozen).turns
    assert (list(turn.user), turn.assistant_final) == (["Use tabs."], "Noted.")
    assert frozen.source_revision == await revision(store)


async def test_events_come_back_exactly(store):
    data = {
        "text": "nul \0 lone \ud800 🧊 \\u0000",
        "nul \0 key": [2**64, -(2**63) - 1, 10**400, 1.0, 0.1, 1e300, -0.0, None, True],
        "z": {},
        "a": [],
    }
    given = [
        {"type": "odd\0", "data": data, "unknown": 1},
        {"type": "own", "seq": 99, "time": 5},
        Event(seq=0, type="copied", time=7, data=1),
    ]
    async with store.run("s1") as session:
        stored = await session.append(iter(given))
    events = (await store.sessions.inspect("s1")).events
    assert isinstance(events, EventLog)
    assert events == stored
    assert ascii(events[0].data) == ascii(data)
    assert [event.to_dict() for event in events] == [
        {**given[0], "seq": 0, "time": events[0].time},
        {"type": "own", "seq": 1, "time": 5},
        {"type": "copied", "seq": 2, "time": 7, "data": 1},
    ]
    assert events[0].time > 1_700_000_000_000
    assert "seq" not in given[0]


async def test_any_text_can_be_an_id_a_cwd_or_a_title(store):
    ids = ["a", "a\0", "a\0b", "A", "a ", "%", "?", "$1'; --", "e\u0301", "é", "🧊" * 5000]
    for session_id in ids:
        await write(store, session_id, note(session_id), cwd=f"/\udc80{session_id}")
        await store.set_title(session_id, f"\ud800{session_id}")
    listed = {each.header.id: each for each in await store.sessions.list_snapshots()}
    assert sorted(listed) == sorted(ids)
    for session_id, snapshot in listed.items():
        assert snapshot.header.cwd == f"/\udc80{session_id}"
        assert snapshot.title == f"\ud800{session_id}"
        assert await texts(store, session_id) == [session_id]
        async with store.run(session_id):
            assert await store.agents.live([*ids, "\ud800"]) == {session_id}
    assert await store.sessions.snapshots_of(["\ud800"]) == []


@pytest.mark.parametrize("session_id", ["", "\ud800", 7])
async def test_a_bad_id_is_refused(store, session_id):
    with pytest.raises(ValueError, match="id"):
        await write(store, session_id)
    assert await store.sessions.list_snapshots() == []


async def test_an_append_is_all_or_nothing(store):
    async with store.run("s1") as session:
        await session.append(note("first"))
        before = await revision(store)
        for bad in (
            {"data": 1},
            {"type": "x", "data": {1}},
            {"type": "x", "data": float("nan")},
            7,
        ):
            with pytest.raises((TypeError, ValueError)):
                await session.append([*note() * 1001, bad])
        with pytest.raises(TypeError, match="in a list"):
            await session.append(note()[0])
        assert await session.append([]) == []
        assert await revision(store) == before
        assert (await session.append(note("second")))[0].seq == 1
    assert await texts(store) == ["first", "second"]


@on_both_loops
async def test_concurrent_appends_keep_their_batches_whole(store):
    async with store.run("s1") as session, anyio.create_task_group() as tasks:
        for number in range(10):
            tasks.start_soon(session.append, note(number) * 2)
    found = await texts(store)
    assert found[::2] == found[1::2]
    assert sorted(found[::2]) == list(range(10))


async def test_resuming_keeps_the_header_and_the_revision(store):
    await write(store, title="First")
    [before] = await store.sessions.list_snapshots()
    for cwd in (None, CWD, f"{CWD}/"):
        async with store.run("s1", cwd=cwd, title="Second") as session:
            assert session.id == "s1"
    with pytest.raises(ValueError, match="exists with the cwd '/srv/shop'"):
        await write(store, cwd="/srv/blog")
    assert await store.sessions.list_snapshots() == [before]
    assert not await is_live(store)


async def test_a_writer_ends_with_its_block(store):
    async with store.run("s1") as session:
        pass
    with pytest.raises(ClaimLost, match="has ended"):
        await session.append(note())


async def test_a_title_is_no_drift(store):
    await write(store)
    [before] = await store.sessions.list_snapshots()
    for title in ("Tabs", "", None):
        await store.set_title("s1", title)
        assert await store.sessions.list_snapshots() == [before.model_copy(update={"title": title})]
    with pytest.raises(SessionRefused, match="not found"):
        await store.set_title("s2", "Tabs")


async def test_only_a_session_that_is_not_live_is_deleted(store, database):
    await write(store)
    async with store.run("s1"):
        with pytest.raises(SessionRefused, match="is live"):
            await store.delete("s1")
    await store.delete("s1")
    assert database.sql("SELECT count(*) FROM coldsnap_events") == [(0,)]
    with pytest.raises(SessionRefused, match="not found"):
        await store.delete("s1")


async def test_a_copy_shares_no_revision_with_its_original(database):
    async with open_store(database.url) as store:
        await write(store)
        workspace = await store.memory.resolve(CWD)
    async with open_store(database.copy().url) as copy, open_store(database.url) as store:
        assert await texts(copy) == ["hello"]
        assert await revision(copy) != await revision(store)
        assert await copy.memory.read(workspace) != await store.memory.read(workspace)
        async with open_store(database.url) as again:
            assert await revision(again) == await revision(store)


async def test_writing_after_a_restore_repeats_no_revision(lite):
    async with open_store(lite.url) as store:
        await write(store)
        backup = lite.copy()
        await write(store)
        lost = await revision(store)
        with backup.connect() as source, lite.connect() as target:
            source.backup(target)
        await write(store)
        assert await texts(store) == ["hello"] * 2
        assert await revision(store) != lost


async def test_listing_reads_no_events(store, database):
    await write(store)
    database.sql("DROP TABLE coldsnap_events")
    assert len(await store.sessions.list_snapshots()) == 1
    assert len(await store.sessions.snapshots_of(["s1"])) == 1
    with pytest.raises(BackendError, match="coldsnap_events"):
        await store.sessions.inspect("s1")


async def test_a_listing_reuses_unchanged_snapshots_and_forgets_the_rest(store):
    async def listing():
        return {each.header.id: each for each in await store.sessions.list_snapshots()}

    for session_id in ("same", "changed", "deleted"):
        await write(store, session_id)
    first = await listing()
    await write(store, "changed")
    await store.delete("deleted")
    second = await listing()
    assert second["same"] is first["same"]
    assert second["changed"].revision != first["changed"].revision
    assert len(store.sessions._listed[1]) == 2


async def test_a_listed_snapshot_is_like_a_validated_one(store):
    await write(store, title="Tabs", subagent=True)
    [listed] = await store.sessions.list_snapshots()
    validated = Snapshot.model_validate(listed.model_dump(), strict=True)
    assert (listed, hash(listed), repr(listed)) == (validated, hash(validated), repr(validated))
    assert listed.header.subagent is True
    assert pickle.loads(pickle.dumps(listed)) == validated


async def test_many_ids_and_long_logs_are_read_in_pages(store, monkeypatch):
    monkeypatch.setattr(sessions, "_PAGE_BYTES", 1000)
    await write(store, events=[note(number)[0] for number in range(1234)])
    assert await texts(store) == list(range(1234))
    assert len(await store.sessions.snapshots_of([f"s{n}" for n in range(2000)] * 2)) == 1


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (["DELETE FROM coldsnap_events WHERE seq = 1"], "lacks event 1"),
        (["DELETE FROM coldsnap_events WHERE seq = 2"], "lacks its events from 2 on"),
        (["UPDATE coldsnap_events SET line = ? WHERE seq = 1", b'{"seq":1,'], "event 1 .* damaged"),
        (["UPDATE coldsnap_sessions SET title = ?", b"\xff"], "row .* damaged"),
    ],
)
async def test_damage_is_never_read_as_a_shorter_log(store, database, damage, message):
    await write(store, events=note() * 3)
    database.sql(*damage)
    with pytest.raises(CorruptSession, match=message):
        await store.sessions.inspect("s1")


@pytest.mark.parametrize(
    "limit", [{"max_session_bytes": 300}, {"max_event_bytes": 200}, {"max_depth": 3}]
)
async def test_limits_bound_writing_and_reading(store, database, limit):
    events = note([[["x" * 200]]]) * 2
    await write(store, "large", events)
    async with open_store(database.url, limits=Limits(**limit)) as bounded:
        with pytest.raises(LimitExceeded, match=next(iter(limit))):
            await bounded.sessions.inspect("large")
        await write(bounded)
        with pytest.raises(LimitExceeded, match=next(iter(limit))):
            await write(bounded, events=events)
        assert await texts(bounded) == ["hello"]


async def test_a_header_and_a_title_are_bounded(database):
    async with open_store(database.url, limits=Limits(max_header_bytes=20)) as store:
        for options in ({"cwd": "/" + "x" * 20}, {"title": "x" * 21}):
            with pytest.raises(LimitExceeded, match="max_header_bytes"):
                await write(store, **options)


async def test_the_encoding_of_the_database_does_not_matter(postgres):
    async with open_store(postgres.create_database("TEMPLATE template0 ENCODING LATIN1")) as store:
        await write(store, "见", note("🧊"))
        assert await texts(store, "见") == ["🧊"]
