"""Listing and reviewing through the routes."""

import json

import anyio
import pytest

from coldsnap.consolidation import ModelError, Reviewer
from tests.consolidation.host import record
from tests.loops import on_both_loops
from tests.web.sites import SHOP, Caller, Gate, last_line, refusal

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("count", [0, 1, 256, 600])
async def test_the_list_is_the_wire_form_of_the_catalog(site, count):
    for number in range(count):
        site.start(f"s{number}", title=f"Café {number}", cwd="/srv/shop" if number % 3 else None)
    reply = await site.client().get("api/sessions")
    assert reply.text == (await site.pipeline.catalog.list()).model_dump_json(by_alias=True)
    assert reply.headers["content-type"] == "application/json"


async def test_an_unchanged_list_is_not_sent_again(site):
    site.start("s1")
    client = site.client()
    known = {"if-none-match": (await client.get("api/sessions")).headers["etag"]}
    again = await client.get("api/sessions", headers=known)
    assert (again.status_code, again.content) == (304, b"")
    with site.agents.running("s1"):
        assert (await client.get("api/sessions", headers=known)).status_code == 200


@on_both_loops
async def test_a_review_is_proposed_approved_traced_and_undone(site):
    await site.write(record("by-hand", "Mine."))
    site.start("s1", "Hello.", "set tabs=Use tabs;")
    client = site.client()
    plan = await client.plan("s1")
    [change], [turn] = plan["changes"], plan["turns"]
    assert (change["action"], change["diff"][-1]) == ("add", "+Use tabs")
    assert change["evidence"] == [{"fromSeq": turn["fromSeq"], "toSeq": turn["toSeq"]}]
    assert turn["user"] == ["set tabs=Use tabs;"]
    assert await site.remembered() == {"by-hand": "Mine."}

    receipt = (await client.approve(plan)).json()
    assert receipt["receipt"]["state"] == "committed"
    assert (await client.get(f"api/reviews/{plan['reviewId']}")).json() == receipt
    memory = (await client.memory(SHOP)).json()
    origins = {each["record"]["name"]: each["entryId"] for each in memory["records"]}
    assert origins == {"by-hand": None, "tabs": plan["reviewId"]}
    assert [each["reviewId"] for each in memory["reviews"]] == [plan["reviewId"]]

    assert (await client.undo(plan)).json()["entry"]["state"] == "undone"
    assert (await client.approve(plan)).json()["receipt"]["state"] == "undone"
    assert await site.remembered() == {"by-hand": "Mine."}
    assert (await client.plan("s1"))["receipt"]["state"] == "undone"
    again = await client.plan("s1", redo=True)
    assert again["changes"] == [change]
    await client.discard(again)
    assert (await client.approve(plan)).json()["receipt"]["state"] == "undone"
    assert await site.remembered() == {"by-hand": "Mine."}


@pytest.mark.parametrize("session_id", ["a/b", "..", "../api/x?y#z", " %2F+\n\0", "雪 <b>"])
async def test_any_session_id_can_be_reviewed(site, session_id):
    site.start(session_id, "set tabs=Use tabs;")
    client = site.client("shopkeeper")
    receipt = (await client.approve(await client.plan(session_id))).json()["receipt"]
    assert (receipt["sessionId"], receipt["state"]) == (session_id, "committed")


async def test_the_server_freezes_for_itself_whatever_the_list_said(site):
    site.start("s1", "set tabs=Use tabs;")
    client = site.client()
    assert (await client.get("api/sessions")).json()["sessions"][0]["eligible"]
    with site.agents.running("s1"):
        assert refusal(await client.propose("s1")) == (409, "live")
    assert not site.model.requests


async def test_an_approval_is_refused_once_the_session_or_the_memory_has_moved(site):
    site.start("s1", "set tabs=Use tabs;")
    client = site.client()
    plan = await client.plan("s1")
    with site.agents.running("s1"):
        assert refusal(await client.approve(plan)) == (409, "source-changed")
    site.say("s1", "More.")
    assert refusal(await client.approve(plan)) == (409, "source-changed")
    plan = await client.plan("s1")
    await site.write(record("other", "Mine."))
    assert refusal(await client.approve(plan)) == (409, "target-conflict")
    assert await site.remembered() == {"other": "Mine."}


async def test_a_later_proposal_does_not_make_a_stale_approval_good(site):
    site.start("s1", "set tabs=Use tabs;")
    client = site.client()
    stale = await client.plan("s1")
    site.touch("s1")  # No new turn, so the model's answer is used again.
    fresh = await client.plan("s1")
    assert len(site.model.requests) == 1
    assert refusal(await client.approve(stale)) == (409, "source-changed")
    assert await site.remembered() == {}
    assert refusal(await client.discard(stale)) == (409, "stale-plan")
    assert (await client.approve(fresh)).json()["receipt"]["state"] == "committed"


async def test_an_approval_cannot_bring_its_own_changes(site):
    site.start("s1", "set tabs=Use tabs;")
    client = site.client()
    plan = await client.plan("s1")
    assert refusal(await client.approve(plan, changes=[])) == (400, "bad-request")
    assert refusal(await site.client().approve(plan)) == (404, "plan-not-found")


@on_both_loops
async def test_approvals_at_once_commit_once(site):
    site.start("s1", "set tabs=Use tabs;")
    client, receipts = site.client(), []
    plan = await client.plan("s1")

    async def approve():
        receipts.append((await client.approve(plan)).json()["receipt"])

    async with anyio.create_task_group() as tasks:
        for _ in range(4):
            tasks.start_soon(approve)
    assert receipts == [receipts[0]] * 4
    assert (receipts[0]["state"], receipts[0]["attempt"]) == ("committed", 1)


async def test_a_discarded_plan_cannot_be_approved(site):
    site.start("s1", "set tabs=Use tabs;")
    client = site.client()
    plan = await client.plan("s1")
    assert (await client.discard(plan)).json()["receipt"]["state"] == "declined"
    assert refusal(await client.approve(plan)) == (404, "plan-not-found")
    assert refusal(await client.undo(plan)) == (409, "nothing-to-undo")


async def test_emptying_a_workspace_needs_consent(site):
    await site.write(*(record(name, "Kept.") for name in "abc"))
    site.start("s1", "drop a; drop b; drop c;")
    client = site.client()
    plan = await client.plan("s1")
    assert refusal(await client.approve(plan)) == (409, "empties-workspace")
    assert (await client.approve(plan, allowEmpty=True)).status_code == 200
    assert await site.remembered() == {}


async def test_an_undo_does_not_overwrite_a_later_edit(site):
    site.start("s1", "set tabs=Use tabs;")
    review_id = (await site.review("s1")).review_id
    await site.write(record("tabs", "Use spaces."))
    assert refusal(await site.client().undo({"reviewId": review_id})) == (409, "undo-conflict")


async def test_what_is_not_configured_says_so(site):
    site.start("s1", "Hello.")
    no_model = site.client(reviewer=Reviewer(site.pipeline, site.memory, None, site.reviews))
    assert refusal(await no_model.propose("s1")) == (409, "model-missing")
    assert (await no_model.memory(SHOP)).json()["records"] == []
    assert refusal(await site.client(reviewer=None).memory(SHOP)) == (409, "reviewer-missing")


@on_both_loops
async def test_progress_comes_while_the_model_works_and_a_failure_is_the_last_line(site):
    site.start("s1", "One.", "Two.")
    gate, caller = Gate(), Caller("POST", "/api/plans", {"sessionId": "s1"})

    async def fail(data):
        await gate.wait()
        return ModelError("no route to the endpoint")

    site.model.script = [fail]
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(caller.call, site.app())
        await caller.heard_body.wait()
        progress = json.loads(caller.sent[1]["body"])["progress"]
        assert (progress["done"], progress["total"]) == (0, 2)
        gate.opened.set()
    assert json.loads(caller.sent[-1]["body"])["error"]["code"] == "provider-failed"
    assert not caller.sent[-1].get("more_body")


@on_both_loops
async def test_a_slow_freeze_does_not_leave_the_reply_silent(site, monkeypatch):
    monkeypatch.setattr("coldsnap.web.routes.HEARTBEAT_SECONDS", 0.001)
    site.start("s1", "Hello.")
    gate = Gate().before(site.sessions, "inspect")
    caller = Caller("POST", "/api/plans", {"sessionId": "s1"})
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(caller.call, site.app())
        await caller.heard_body.wait()
        gate.opened.set()
    assert json.loads(caller.sent[1]["body"]) == {"progress": None}
    assert "plan" in json.loads(caller.sent[-1]["body"])


@on_both_loops
async def test_proposals_are_bounded_and_hanging_up_cancels_one(site):
    site.start("s1", "set tabs=Use tabs;")
    site.start("s2", "set cents=Use cents;")
    gate, caller = Gate(), Caller("POST", "/api/plans", {"sessionId": "s1"})
    site.model.script = [gate.answer]
    client = site.client(max_proposals=1)
    before = {task.id for task in anyio.get_running_tasks()}
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(caller.call, client.app)
        await gate.reached.wait()
        assert refusal(await client.propose("s2")) == (429, "busy")
        caller.gone.set()
    assert gate.left.is_set()
    await anyio.wait_all_tasks_blocked()
    assert {task.id for task in anyio.get_running_tasks()} <= before
    assert (await site.latest("s1")).state == "cancelled"
    assert "plan" in last_line(await client.propose("s2"))


@on_both_loops
async def test_hanging_up_cancels_a_listing(site):
    gate, caller = Gate().before(site.sessions, "list_snapshots"), Caller("GET", "/api/sessions")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(caller.call, site.app())
        await gate.reached.wait()
        caller.gone.set()
    await gate.left.wait()
    assert not gate.opened.is_set()


@pytest.mark.parametrize("server_cancels", [False, True])
@on_both_loops
async def test_a_commit_outlasts_its_client(site, server_cancels):
    site.start("s1", "set tabs=Use tabs;")
    client = site.client()
    caller = Caller("POST", f"/api/plans/{(await client.plan('s1'))['planId']}/approve")
    gate = Gate().before(site.memory, "commit_once")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(caller.call, client.app)
        await gate.reached.wait()
        caller.gone.set()
        await anyio.wait_all_tasks_blocked()
        if server_cancels:
            tasks.cancel_scope.cancel()
        gate.opened.set()
    assert await site.remembered() == {"tabs": "Use tabs"}
    assert (await site.latest("s1")).state == "committed"


async def test_the_oldest_plan_is_let_go_and_comes_back_at_no_cost(site):
    client, plans = site.client(max_plans=2), []
    for name in "abc":
        site.start(name, f"set {name}=Text;")
        plans.append(await client.plan(name))
    assert refusal(await client.approve(plans[0])) == (404, "plan-not-found")
    assert (await client.approve(await client.plan("a"))).status_code == 200
    assert len(site.model.requests) == 3
