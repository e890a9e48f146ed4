"""What a person declines, leaves open or approves in part stays so. What is held back is shown."""

import json
from datetime import UTC, datetime

import anyio
import pytest

from coldsnap.consolidation import open_service
from coldsnap.memory import RecordNotFound
from coldsnap.ports import TargetConflict
from coldsnap.runtime.clock import now
from tests.consolidation.host import WORKSPACE, delete, proposal, put, record
from tests.sql.databases import until

pytestmark = pytest.mark.anyio

JANUARY, MARCH, APRIL, MAY = (datetime(2025, month, 1, tzinfo=UTC) for month in (1, 3, 4, 5))


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def reasons(host, **options):
    return [each.reason for each in (await host.reviewer().review_all(idle=0, **options)).skipped]


def removed_in(request):
    return {
        each["name"]: each["date"][:7]
        for each in json.loads(request.data).get("removedRecords", ())
    }


async def test_declined_turns_are_settled_and_later_ones_reviewed(host):
    host.start("s", "set a=1;", at=MARCH)
    reviewer = host.reviewer()
    await reviewer.discard(await reviewer.propose("s"))
    assert await reasons(host) == ["declined"]
    host.say("s", "set b=2;")
    await reviewer.review_all(idle=0)
    assert (host.model.sent[1:], await host.remembered()) == ([["set b=2;"]], {"b": "2"})
    await reviewer.commit(await reviewer.propose("s", redo="all"))
    assert await host.remembered() == {"a": "1", "b": "2"}


@pytest.mark.parametrize("how", ["declined", "undone"])
@pytest.mark.parametrize(
    ("said", "at", "kept"),
    [
        ("set tool=pdm;", JANUARY, {}),
        ("set tool=pdm;", APRIL, {"tool": "pdm"}),
        ("set other=Use uv.;", APRIL, {}),
        ("set tool=Use uv.;", None, {"tool": "Use uv."}),
    ],
)
async def test_what_was_refused_gives_way_only_to_a_later_turn(host, how, said, at, kept):
    host.start("refused", "set tool=Use uv.;", at=MARCH)
    reviewer = host.reviewer()
    if how == "undone":
        await reviewer.undo((await host.review("refused")).review_id)
    else:
        await reviewer.discard(await reviewer.propose("refused"))
    host.start("other", said, at=at or now() + 1)
    receipt = await host.review("other")
    assert await host.remembered() == kept
    assert (receipt.cause, len(receipt.held_back_changes)) == (
        (None, 0) if kept else ("held-back", 1)
    )


async def test_an_open_plan_waits_also_when_its_session_grows(host):
    host.start("s", "set a=1;")
    plan = await host.reviewer().propose("s")
    assert await reasons(host) == ["waiting"]
    host.say("s", "set b=2;")
    host.start("t", "set c=3;", cwd="/srv/other")
    async with open_service(host.reviewer(), idle=0, interval=0.01) as service:
        await until(lambda: service.status().done and not service.status().waiting)
    assert (await host.remembered(), service.status().failed) == ({}, 0)
    assert [each.plan_id for each in await host.reviewer().waiting(WORKSPACE.id)] == [plan.plan_id]

    assert sorted(await reasons(host, hold=True)) == ["already-reviewed", "waiting"]
    [grown] = await host.reviewer().waiting()
    assert (await host.reviewer().commit(grown)).state == "committed"
    assert (await host.remembered(), len(host.model.requests)) == ({"a": "1", "b": "2"}, 3)
    assert await host.reviewer().waiting() == ()


async def test_a_service_that_holds_commits_nothing(host):
    host.start("s", "set a=1;")
    async with open_service(host.reviewer(), idle=0, interval=0.01, hold=True) as service:
        await until(lambda: host.model.requests and not service.status().waiting)
    assert (await reasons(host), await host.remembered()) == (["waiting"], {})


async def test_a_part_is_approved_and_the_rest_declined(host):
    host.start("s", "set a=1; set b=2;", at=MARCH)
    reviewer = host.reviewer()
    plan = await reviewer.propose("s")
    with pytest.raises(ValueError, match="'c'"):
        await reviewer.commit(plan, only=["c"])
    await host.write(record("mine", "Mine"))
    assert (await reviewer.commit(plan, only=["a"])).state == "target-conflict"
    assert await reasons(host) == ["waiting"]

    receipt = await reviewer.commit(await reviewer.propose("s"), only=["a"])
    assert ([each.name for each in receipt.changes], receipt.declined) == (["a"], ("b",))
    host.start("older", "set b=2;", at=JANUARY)
    await reviewer.review_all(idle=0)
    assert await host.remembered() == {"a": "1", "mine": "Mine"}


@pytest.mark.parametrize("when", ["with the plan", "afterwards"])
async def test_a_person_can_accept_what_was_held_back(host, when):
    host.start("march", "set tool=uv;", at=MARCH)
    host.start("january", "set tool=pip;", at=JANUARY)
    await host.review("march")
    reviewer = host.reviewer()
    plan = await reviewer.propose("january")
    assert "+pip" in plan.held_back_changes[0].diff()
    if when == "afterwards":
        await reviewer.manager.accept((await reviewer.commit(plan)).review_id)
        with pytest.raises(RecordNotFound):
            await reviewer.manager.accept(plan.review_id)
    else:
        await reviewer.commit(plan, only=["tool"])
    assert await host.remembered() == {"tool": "pip"}
    await reviewer.manager.forget_session(WORKSPACE, "january")
    assert await host.remembered() == {"tool": "uv"}
    assert "pip" not in repr(await host.entries())


async def test_the_model_is_shown_what_was_removed_but_never_what_was_forgotten(host):
    host.start("march", "set gone=1; set withdrawn=Use two.; set zebra=3;", at=MARCH)
    host.start("may", "drop withdrawn; drop never-there;", at=MAY)
    for each in "march", "may":
        await host.review(each)
    manager = host.reviewer().manager
    for name in "gone", "zebra":
        await manager.remove(WORKSPACE, name)
    await manager.forget_record(WORKSPACE, "zebra")
    host.start("april", "set never-there=4; set renamed=Use two.;", at=APRIL)
    assert (await host.review("april")).held_back == ("never-there", "renamed")
    today = f"{datetime.now(UTC):%Y-%m}"
    shown = {"gone": today, "withdrawn": "2025-05", "never-there": "2025-05"}
    assert removed_in(host.model.requests[-1]) == shown

    host.start("now", "set never-there=4;", at=now() + 1)
    await host.review("now")
    assert (removed_in(host.model.requests[-1]), await host.remembered()) == (
        {},
        {"never-there": "4"},
    )


async def test_one_text_gets_no_second_name_unless_it_leaves_the_first(host):
    def rename(data):
        return proposal(put("a", "Use ruff.", turn := data["turns"][0]), delete("lint", turn))

    host.start("one", "set lint=Use ruff.; set port=80; set admin-port=80;", at=JANUARY)
    host.start("two", "set linter=use  Ruff.;", at=MARCH)
    host.start("three", "Rename it.", at=MAY)
    for each in "one", "two":
        await host.review(each)
    assert (await host.reviewer().manager.get(WORKSPACE, "lint")).date == MARCH
    host.model.script = [rename]
    await host.review("three")
    assert await host.remembered() == {"a": "Use ruff.", "admin-port": "80", "port": "80"}


async def test_a_redo_brings_back_records_that_were_lost(host):
    host.start("s", "set a=1;", at=MARCH)
    await host.review("s")
    await host.write()
    await host.reviewer().commit(await host.reviewer().propose("s", redo="all"))
    assert await host.remembered() == {"a": "1"}


@pytest.mark.parametrize("target", ["record", "session"])
async def test_forgetting_stops_a_running_review_before_its_next_request(host, target):
    manager = host.reviewer().manager
    await manager.add(WORKSPACE, "zebra", name="plan")
    host.start("s", *(f"set t{n}=x;{' word' * 900}" for n in range(8)))

    async def forget_meanwhile(data):
        forget, what = getattr(manager, f"forget_{target}"), {"record": "plan", "session": "s"}
        tasks.start_soon(forget, WORKSPACE, what[target])
        while not await manager.recovery.unfinished():
            await anyio.lowlevel.checkpoint()
        return proposal()

    host.model.script = [forget_meanwhile]
    async with anyio.create_task_group() as tasks:
        [receipt] = (await host.reviewer(max_request_bytes=16_384).review_all(idle=0)).receipts
    assert (receipt.state, len(host.model.requests)) == ("target-conflict", 1)


@pytest.mark.parametrize("name", [None, "password-sesame-opens-staging"])
async def test_no_name_carries_a_secret_to_the_model(host, name):
    def update(data):
        [shown] = data["workspaceRecords"]
        return proposal(put(shown["name"], f"{shown['content']}And more.", data["turns"][0]))

    manager = host.reviewer().manager
    [added] = (await manager.add(WORKSPACE, "password: Sesame-42 opens staging", name=name)).changes
    host.start("s", "Hello.", at=now() + 1)
    host.model.script = [update]
    await host.review("s")
    assert await host.remembered() == {added.name: "password: Sesame-42 opens staging\nAnd more."}
    await manager.remove(WORKSPACE, added.name)
    host.start("t", "Hello.", at=MARCH)
    await host.review("t")
    assert removed_in(host.model.requests[-1])
    assert "sesame" not in repr(host.model.requests).lower()
    assert added.name == (name or "password-opens-staging")


async def test_a_held_plan_waits_until_it_has_landed(host):
    for name in "ab":
        host.start(name, f"set {name}={name};")
    reviewer = host.reviewer()
    await reviewer.review_all(idle=0, hold=True)
    states = [(await reviewer.commit(plan)).state for plan in await reviewer.waiting()]
    assert states == ["committed", "target-conflict"]
    assert [plan.session_id for plan in await reviewer.waiting()] == ["b"]
    assert await reasons(host) == ["already-reviewed", "waiting"]


async def test_a_redo_that_waits_is_answered_by_naming_its_session(host):
    host.start("s", "set a=1;")
    reviewer = host.reviewer()
    await reviewer.discard(await reviewer.propose("s"))
    await reviewer.propose("s", redo="all")
    assert ((await host.review("s")).state, len(host.model.requests)) == ("committed", 2)


async def test_accepting_overwrites_no_edit_that_it_did_not_show(host):
    host.start("march", "set tool=uv;", at=MARCH)
    host.start("january", "set tool=pip;", at=JANUARY)
    await host.review("march")
    receipt = await host.review("january")
    await host.write(record("tool", "Mine"))
    with pytest.raises(TargetConflict):
        await host.reviewer().manager.accept(receipt.review_id)


@pytest.mark.parametrize("by_hand", [False, True])
async def test_a_name_stays_hidden_after_its_secret_is_edited_out(host, by_hand):
    manager, secret = host.reviewer().manager, record("staging-sesame42x", "password: Sesame42x")
    await host.write(secret.model_copy(update={"description": "Staging"}))
    if by_hand:
        await manager.add(WORKSPACE, "Something else")
        await host.write(record(secret.name, "In the vault", description="Staging"))
    else:
        await manager.edit(WORKSPACE, secret.name, content="In the vault")
    host.start("s", "Hello.")
    await host.review("s")
    assert "sesame" not in host.model.requests[0].data
