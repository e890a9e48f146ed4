"""`review_all`."""

from datetime import timedelta

import anyio
import pytest

from coldsnap.consolidation import ModelError, Usage
from coldsnap.pipeline import open_pipeline
from tests.consolidation.host import obey, record
from tests.loops import anyio_backend, on_both_loops  # noqa: F401 - for pytest to find

pytestmark = pytest.mark.anyio


async def run(host, **options):
    batch = await host.reviewer().review_all(**{"idle": 0} | options)
    states = [(receipt.session_id, receipt.state) for receipt in batch.receipts]
    return states, {skip.session_id: skip.reason for skip in batch.skipped}


@pytest.mark.parametrize("catalog_has_receipts", [True, False])
async def test_each_session_is_reviewed_once_or_skipped_with_a_reason(host, catalog_has_receipts):
    for name, *said in ("new", "set a=1;"), ("chat", "Hi."), ("empty",), ("undone", "set b=2;"):
        host.start(name, *said)
    host.start("child", "set c=3;", subagent=True)
    host.start("nowhere", "Hi.", cwd=None)
    host.start("open", "Hi.")
    await host.reviewer().undo((await host.review("undone")).review_id)
    always = {"child": "subagent", "nowhere": "missing-cwd", "open": "live", "undone": "undone"}
    async with open_pipeline(host.sessions, host.agents, host.memory) as bare:
        host.pipeline = host.pipeline if catalog_has_receipts else bare
        with host.agents.running("open"):
            reviewed = [("new", "committed"), ("chat", "no-change"), ("empty", "no-change")]
            assert await run(host) == (reviewed, always)
            done = {"new": "already-reviewed", "chat": "already-reviewed", "empty": "no-evidence"}
            assert await run(host) == ([], always | done)
    assert len(host.model.requests) == 3


async def test_a_recent_or_unknown_write_is_not_idle(host, monkeypatch):
    for name in "old", "recent", "unknown":
        host.start(name, "Hi.")
    old, recent, unknown = await host.sessions.list_snapshots()

    async def snapshots():
        times = (old, recent.modified_at - 1_801_000), (recent, recent.modified_at), (unknown, None)
        return [snapshot.model_copy(update={"modified_at": at}) for snapshot, at in times]

    monkeypatch.setattr(host.sessions, "list_snapshots", snapshots)
    assert await run(host, idle=timedelta(minutes=30)) == (
        [("old", "no-change")],
        {"recent": "not-idle", "unknown": "not-idle"},
    )
    batch = await host.reviewer().review_all()
    assert [each.session_id for each in batch.skipped if "modified_at" in each.detail] == [
        "unknown"
    ]


@on_both_loops
async def test_a_session_that_wakes_while_it_waits_is_left_alone(host):
    host.start("first", "Hi.")
    host.start("second", "Hi.")
    host.model.script = [lambda data: host.say("second", "More.") or obey(data)]
    assert await run(host) == ([("first", "no-change")], {"second": "not-idle"})


@on_both_loops
@pytest.mark.usefixtures("threads")
async def test_workspaces_go_side_by_side_and_each_in_order(host):
    for name, cwd in ("z1", "/a"), ("y1", "/b"), ("x2", "/a"), ("w2", "/b"):
        host.start(name, f"set last={name};", cwd=cwd)
    both = anyio.Event()

    async def wait_for_the_other(data):
        await both.wait()
        return obey(data)

    host.model.script = [wait_for_the_other, lambda data: both.set() or obey(data)]
    seen = []
    batch = await host.reviewer().review_all(idle=0, on_progress=seen.append)
    assert [receipt.session_id for receipt in batch.receipts] == ["z1", "y1", "x2", "w2"]
    assert [await host.remembered(cwd) for cwd in ("/a", "/b")] == [{"last": "x2"}, {"last": "w2"}]
    assert batch.usage == seen[-1].usage == Usage(input_tokens=400, output_tokens=40)
    assert (seen[0].done, seen[-1].done, seen[-1].total) == (0, 4, 4)


async def test_the_limit_counts_only_sessions_with_work(host):
    for name in "abc":
        host.start(name, "Hi.")
    assert await run(host, limit=2) == ([("a", "no-change"), ("b", "no-change")], {"c": "limit"})
    assert (await run(host, limit=1))[0] == [("c", "no-change")]


async def test_a_session_that_always_fails_stops_costing_until_it_has_new_turns(host):
    host.start("bad", "Hi.")
    host.model.script = ["{"] * 6
    for _ in range(3):
        assert await run(host) == ([("bad", "invalid-proposal")], {})
        host.touch("bad")
    assert await run(host) == ([], {"bad": "keeps-failing"})
    host.say("bad", "More.")
    assert await run(host) == ([("bad", "no-change")], {})


async def test_a_plan_that_can_never_land_is_not_bought_again_for_ever(host):
    host.start("s", "drop a; drop b; drop c;")
    for edit in range(5):
        await host.write(*(record(name, f"Edit {edit}.") for name in "abc"))
        outcome = await run(host)
    assert (outcome, len(host.model.requests)) == (([], {"s": "keeps-failing"}), 3)


async def test_an_outage_neither_stops_the_rest_nor_condemns_a_session(host):
    host.start("unlucky", "Hi.")
    host.start("other", "Hi.")
    for _ in range(3):
        host.model.script = [ModelError("connection refused")]
        assert await run(host, limit=1) == ([("unlucky", "provider-failed")], {"other": "limit"})
    assert await run(host, limit=1) == ([("other", "no-change")], {"unlucky": "limit"})
    host.start("last", "Hi.")
    host.model.script = [ModelError("connection refused")]
    assert (await run(host))[0] == [("unlucky", "provider-failed"), ("last", "no-change")]
    assert (await run(host))[0] == [("unlucky", "no-change")]


@on_both_loops
async def test_a_declined_plan_is_settled_and_a_callbacks_error_is_itself(host):
    async def approve(plan):
        return {"a": False, "b": True}[plan.session_id]

    for name in "ab":
        host.start(name, f"set {name}=1;")
    assert (await run(host, approve=approve))[0] == [("a", "declined"), ("b", "committed")]
    assert await host.remembered() == {"b": "1"}
    host.start("c", "set c=1;")
    with pytest.raises(KeyError):
        await run(host, approve=approve)
