"""One review from Python, over a Host's own ports."""

import anyio
import pytest

from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.consolidation import (
    ModelError,
    ModelMissing,
    ModelReply,
    Plan,
    Reviewer,
    ReviewFailed,
    StalePlan,
    Usage,
)
from coldsnap.ports import BackendError, SessionRefused
from tests.consolidation.host import CWD, WORKSPACE, PlainMemory, obey, record
from tests.loops import anyio_backend, on_both_loops  # noqa: F401 - for pytest to find

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[InMemoryMemory, PlainMemory])
def memory(request):
    return request.param()


async def test_a_plan_changes_nothing_until_it_is_committed(host):
    await host.write(record("indent", "Spaces."), record("old", "Gone soon."))
    host.start("s", "Hello.", "set indent=Tabs.; drop old;", "set db=Postgres.;")
    reviewer = host.reviewer()

    plan = await reviewer.propose("s")
    assert [(c.action, c.name) for c in plan.changes] == [
        ("add", "db"),
        ("update", "indent"),
        ("delete", "old"),
    ]
    assert plan.changes[1].diff()[-2:] == ["-Spaces.", "+Tabs."]
    assert [turn.user for turn in plan.cited_by(plan.changes[0])] == [("set db=Postgres.;",)]
    assert len(plan.turns) == 2
    assert await host.remembered() == {"indent": "Spaces.", "old": "Gone soon."}
    assert await host.latest("s") is None

    receipt = await reviewer.commit(plan)
    assert (receipt.state, receipt.attempt, receipt.changes) == ("committed", 1, plan.changes)
    assert receipt.usage == Usage(input_tokens=100, output_tokens=10)
    assert await host.remembered() == {"db": "Postgres.", "indent": "Tabs."}
    latest = await host.latest("s")
    assert (latest.review_id, latest.state, latest.current) == (plan.review_id, "committed", True)


async def test_a_plan_that_landed_is_not_applied_again_when_the_revision_comes_back(host):
    host.start("s", "set a=1;")
    reviewer = host.reviewer()
    plan = await reviewer.propose("s")
    receipt = await reviewer.commit(plan)
    await host.write()
    assert await reviewer.commit(plan) == receipt
    assert await host.review("s") == receipt
    assert (await host.remembered(), len(host.model.requests)) == ({}, 1)


async def test_neither_the_model_nor_a_browser_sees_what_is_the_hosts(host):
    await host.write(record("db", "password=" + "hunter2hunter2"))
    host.start("session-77", "set a=1;")
    frozen = await host.pipeline.consolidator.prepare("session-77")
    reviewer = host.reviewer()
    values = [await reviewer.preview("session-77"), await reviewer.propose("session-77")]
    values += [await reviewer.commit(values[-1])]
    request = host.model.requests[0].model_dump_json()
    shown = "".join(value.model_dump_json() for value in values)
    for private in CWD, WORKSPACE.key, frozen.source_revision, frozen.generation.revision:
        assert private not in request + shown
    for private in "session-77", frozen.review_id, "hunter2", "turn/start":
        assert private not in request


async def test_empty_evidence_costs_nothing_says_why_and_is_not_final(host):
    host.start("s")
    receipt = await host.review("s")
    assert (receipt.state, receipt.cause, host.model.requests) == ("no-change", "no-evidence", [])
    assert "no turns" in receipt.detail
    host.say("s", "set a=1;")
    assert (await host.review("s")).state == "committed"


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (ModelError("HTTP 429"), "HTTP 429"),
        (KeyError("a Host's own bug"), "KeyError"),
        (ModelReply(arguments='{"outcome":"no-change","changes":[]}', cut_off=True), "cut off"),
        (ModelReply(arguments=None), "without calling"),
    ],
)
async def test_a_failed_model_leaves_a_receipt_and_can_be_retried(host, step, words):
    host.start("s", "set a=1;")
    host.model.script = [step]
    with pytest.raises(ReviewFailed, match=words) as failure:
        await host.review("s")
    assert failure.value.code == (await host.latest("s")).state == "provider-failed"
    assert words not in failure.value.receipt.model_dump_json()
    receipt = await host.review("s")
    assert (receipt.state, receipt.attempt) == ("committed", 2)


async def test_a_source_that_changes_during_the_call_leaves_memory_alone(host):
    host.start("s", "set a=1;")
    host.model.script = [lambda data: host.say("s", "set b=2;") or obey(data)]
    assert (await host.review("s")).state == "source-changed"
    assert await host.remembered() == {}
    await host.review("s")
    assert await host.remembered() == {"a": "1", "b": "2"}


async def test_a_session_that_was_only_opened_keeps_its_paid_plan(host):
    host.start("s", "set a=1;")
    reviewer = host.reviewer()
    plan = await reviewer.propose("s")
    with host.agents.running("s"):
        assert (await reviewer.commit(plan)).state == "source-changed"
        host.touch("s")
    assert (await host.review("s")).state == "committed"
    assert len(host.model.requests) == 1
    await host.write()
    assert (await reviewer.commit(plan)).state == "source-changed"
    assert await host.remembered() == {}


async def test_a_target_that_changes_during_the_call_is_kept_and_the_retry_is_free(host):
    async def edit(data):
        await host.write(record("mine", "Edited."))
        return obey(data)

    host.start("s", "set a=1;")
    host.model.script = [edit]
    assert (await host.review("s")).state == "target-conflict"
    assert await host.remembered() == {"mine": "Edited."}
    assert (await host.review("s")).attempt == 2
    assert len(host.model.requests) == 1
    assert await host.remembered() == {"a": "1", "mine": "Edited."}


async def test_emptying_a_workspace_needs_permission_but_no_second_payment(host):
    await host.write(*(record(name, "1") for name in "abc"))
    host.start("s", "drop a; drop b; drop c;")
    reviewer = host.reviewer()
    refused = await host.review("s")
    assert (refused.state, refused.cause) == ("invalid-proposal", "empties-workspace")
    assert await host.remembered() == dict.fromkeys("abc", "1")
    plan = await reviewer.propose("s")
    assert plan.empties_workspace
    assert (await reviewer.commit(plan, allow_empty=True)).state == "committed"
    assert (await host.remembered(), len(host.model.requests)) == ({}, 1)


@on_both_loops
@pytest.mark.usefixtures("threads")
async def test_reviewers_side_by_side_pay_once(host):
    host.start("s", "set a=1;")
    receipts = []

    async def review():
        receipts.append(await host.review("s"))

    async with anyio.create_task_group() as tasks:
        for _ in range(5):
            tasks.start_soon(review)
    assert {(receipt.state, receipt.attempt) for receipt in receipts} == {("committed", 1)}
    assert len(host.model.requests) == 1


async def test_a_held_plan_blocks_nobody_and_a_discarded_one_is_gone(host):
    host.start("s", "set a=1;")
    host.start("t", "Hello.")
    reviewer = host.reviewer()
    held = await reviewer.propose("s")
    assert (await host.review("t")).cause == "nothing-to-keep"
    assert await host.reviewer().propose("s") == held
    assert (await reviewer.discard(held)).state == "declined"
    assert (await reviewer.commit(held)).state == "declined"
    assert (await reviewer.propose("s")).receipt.declined == ("a",)
    assert (await host.remembered(), len(host.model.requests)) == ({}, 2)


async def test_only_the_stored_plan_is_applied(host):
    host.start("s", "set a=1;")
    reviewer = host.reviewer()
    plan = await reviewer.propose("s")
    evil = plan.changes[0].model_copy(update={"after": record("a", "Evil.")})
    for field, value in [
        ("changes", (evil,)),
        ("changes", ()),
        ("plan_id", "plan-0"),
        ("review_id", "../x"),
        ("session_id", "t"),
        ("workspace_id", "workspace:0"),
    ]:
        with pytest.raises(StalePlan):
            await reviewer.commit(plan.model_copy(update={field: value}))
    assert await host.remembered() == {}
    read_back = Plan.model_validate_json(plan.model_dump_json(by_alias=True))
    assert (await reviewer.commit(read_back)).state == "committed"


async def test_a_refusal_costs_nothing_and_leaves_no_receipt(host):
    host.start("s", "set a=1;")
    with host.agents.running("s"), pytest.raises(SessionRefused, match="live"):
        await host.review("s")
    with pytest.raises(SessionRefused, match="not found"):
        await host.reviewer().propose("s", workspace_id="workspace:other")
    assert (host.model.requests, await host.entries()) == ([], [])


async def test_a_failed_write_is_retried_from_the_stored_plan(host, monkeypatch):
    async def full_disk(*args, **options):
        raise OSError("no space left")

    host.start("s", "set a=1;")
    with monkeypatch.context() as patch:
        patch.setattr(host.memory, "commit", full_disk)
        receipt = await host.review("s")
    assert (receipt.state, receipt.changes) == ("internal-error", ())
    assert "no space left" in receipt.detail
    assert (await host.review("s")).state == "committed"
    assert len(host.model.requests) == 1


async def test_a_failed_review_store_is_a_backend_error(host, monkeypatch):
    async def broken(review):
        raise OSError("read-only")

    host.start("s", "set a=1;")
    plan = await host.reviewer().propose("s")
    monkeypatch.setattr(host.reviews, "write", broken)
    with pytest.raises(BackendError, match="read-only"):
        await host.reviewer().commit(plan)
    assert await host.remembered() == {}


async def test_memory_names_its_origins_without_a_model(host):
    host.start("s", "set a=1; set b=2;")
    receipt = await host.review("s")
    await host.write(record("a", "1"), record("b", "Edited."))
    reviewer = Reviewer(
        pipeline=host.pipeline, memory=host.memory, model=None, reviews=host.reviews
    )
    view = await reviewer.manager.read(WORKSPACE)
    assert [each.entry_id for each in view.records] == [receipt.review_id, None]
    assert await reviewer.receipts(WORKSPACE.id) == (await reviewer.receipt(receipt.review_id),)
    with pytest.raises(ModelMissing):
        await reviewer.propose("s")
