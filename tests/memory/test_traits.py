"""What is known of a record survives a rename, a merge, a move and an undo, but no forgetting."""

import json
import shutil
from contextlib import ExitStack
from datetime import UTC, datetime

import anyio
import pytest

from coldsnap.consolidation import ModelError, Tidier
from coldsnap.memory import GLOBAL, RecordExists, RecordNotFound
from coldsnap.ports import TargetConflict
from tests.consolidation.host import CWD, WORKSPACE, proposal, put, record
from tests.memory.support import NEW, next_lock, power_cut, traces

pytestmark = pytest.mark.anyio

JANUARY, MARCH, APRIL, MAY = (datetime(2025, month, 1, tzinfo=UTC) for month in (1, 3, 4, 5))


@pytest.fixture(params=["markdown"])
def kind(request):
    return request.param


async def teach(host, session, said, at=None):
    host.start(session, said, at=at)
    return await host.review(session)


async def known(host, name, workspace=WORKSPACE):
    found = await host.manager.with_global_memory().get(workspace, name)
    return found.model_dump(include={"date", "kind", "pinned", "repeats", "sessions", "session_id"})


def merge(content, *names):
    fields = record(names[0], content).model_dump()
    return {"replaces": list(names), "record": fields}


async def tidy(host, *merges, **options):
    host.model.script = [{"merges": list(merges)}]
    tidier = Tidier(host.manager, host.model)
    return await tidier.commit(await tidier.propose(WORKSPACE), **options)


@pytest.mark.parametrize("kind", ["markdown", "sqlite"])
async def test_through_a_rename_an_undo_and_a_move(host):
    await teach(host, "1", "set a=Use ruff;", MARCH)
    await teach(host, "2", "set a=Use ruff;", APRIL)
    await host.manager.pin(WORKSPACE, "a")
    before = await known(host, "a")
    assert (before["pinned"], before["repeats"], before["sessions"]) == (True, 1, ("1",))
    await host.manager.undo((await host.manager.rename(WORKSPACE, "a", "b")).id)
    assert await known(host, "a") == before
    await host.manager.rename(WORKSPACE, "a", "c")
    assert await known(host, "c") == before
    await host.manager.add(new := await host.manager.resolve(NEW), "Another.", name="c")
    await host.manager.move(CWD, NEW)
    assert await known(host, "c-2", new) == before
    assert not (await known(host, "c", new))["pinned"]
    assert [each.kind for each in await host.manager.versions(new, "c-2")][-1] == "review"


async def test_a_pin_outlasts_versions_but_not_its_record(host):
    await teach(host, "1", "set a=one;", MARCH)
    await teach(host, "2", "set a=two;", APRIL)
    await host.manager.pin(WORKSPACE, "a")
    await host.manager.forget_session(WORKSPACE, "2")
    await host.manager.undo((await host.manager.remove(WORKSPACE, "a")).id)
    assert (await known(host, "a"))["pinned"]
    await host.manager.remove(WORKSPACE, "a")
    await host.manager.add(WORKSPACE, "three", name="a")
    assert not (await known(host, "a"))["pinned"]
    with pytest.raises(RecordNotFound):
        await host.manager.pin(WORKSPACE, "absent")


async def test_a_rename_keeps_the_files_comments(host):
    await teach(host, "1", "set a=one;")
    file = next(host.root.rglob("a.md"))
    file.write_text(text := file.read_text().replace("---\n", "---\n# mine\n", 1))
    entry = await host.manager.rename(WORKSPACE, "a", "b")
    assert "# mine" in file.with_name("b.md").read_text()
    await host.manager.undo(entry.id)
    assert file.read_text() == text


@pytest.mark.parametrize("by_name", [None, "plan", "zebra-plan"])
async def test_forgetting_follows_a_rename(host, by_name):
    await teach(host, "1", "set zebra-plan=zebra one;", MARCH)
    await teach(host, "2", "set zebra-plan=zebra two;", APRIL)
    await host.manager.pin(WORKSPACE, "zebra-plan")
    await host.manager.rename(WORKSPACE, "zebra-plan", "plan")
    if by_name:
        await host.manager.forget_record(WORKSPACE, by_name)
    else:
        await host.manager.forget_session(WORKSPACE, "1")
    assert (await host.remembered(), await traces(host)) == ({}, [])


@pytest.mark.parametrize("target", ["session", "here", "global"])
async def test_a_promoted_record_is_everywhere_until_it_is_forgotten(host, target):
    manager, other = host.manager.with_global_memory(), await host.manager.resolve(NEW)
    await teach(host, "1", "set a=zebra;")
    await manager.pin(WORKSPACE, "a")
    await manager.promote(WORKSPACE, "a")
    assert (await host.remembered(), (await manager.get(other, "a")).pinned) == ({}, True)
    if target == "session":
        await manager.forget_session(WORKSPACE, "1")
    else:
        await manager.forget_record(GLOBAL if target == "global" else WORKSPACE, "a")
    assert ((await manager.read(other)).records, await traces(host)) == ((), [])


async def test_promoting_overwrites_nothing(host):
    manager = host.manager.with_global_memory()
    await manager.add(GLOBAL, "one", name="a")
    await manager.add(WORKSPACE, "two", name="a")
    with pytest.raises(RecordExists):
        await manager.promote(WORKSPACE, "a")
    assert await host.remembered() == {"a": "two"}


async def test_a_merge_keeps_dates_and_sources_and_is_undone_whole(host):
    await teach(host, "1", "set black=Use black; set x=one; set y=uno;", JANUARY)
    await teach(host, "2", "set ruff=Use ruff;", APRIL)
    await host.manager.pin(WORKSPACE, "ruff")
    before = await host.remembered(), await known(host, "black"), await known(host, "ruff")
    merges = merge("Format by ruff", "black", "ruff"), merge("one", "x", "y")
    entry = await tidy(host, *merges, only=["black"])
    merged = await known(host, "black")
    assert (merged["date"], merged["sessions"], merged["pinned"]) == (APRIL, ("1", "2"), True)
    assert (await teach(host, "3", "set black=No; set ruff=No!;", MARCH)).cause == "held-back"
    assert await host.remembered() == {"black": "Format by ruff", "x": "one", "y": "uno"}
    await host.manager.undo(entry.id)
    assert (
        await host.remembered(),
        await known(host, "black"),
        await known(host, "ruff"),
    ) == before


@pytest.mark.parametrize("names", [("a", "b"), ("b", "a")])
@pytest.mark.parametrize("then", ["nothing", "undo", "remove"])
async def test_forgetting_a_session_takes_a_merge_apart(host, names, then):
    await teach(host, "1", "set a=Use ruff;", MARCH)
    await teach(host, "2", "set b=Use ruff for zebra;", APRIL)
    entry = await tidy(host, merge("Ruff, also on the zebra", *names))
    if then == "undo":
        await host.manager.undo(entry.id)
    elif then == "remove":
        await host.manager.remove(WORKSPACE, names[0])
    await host.manager.forget_session(WORKSPACE, "2")
    assert await traces(host) == []
    assert await host.remembered() == ({} if then == "remove" else {"a": "Use ruff"})


async def test_a_plan_is_committed_once_and_only_to_the_memory_that_it_saw(host):
    await teach(host, "1", "set a=one; set b=uno;", MARCH)
    tidier = Tidier(host.manager, host.model)
    host.model.script = [{"merges": [merge("one", "a", "b")]}] * 2
    stale = await tidier.propose(WORKSPACE)
    fresh_script, host.model.script = host.model.script, []
    await teach(host, "2", "set b=uno;", MAY)
    with pytest.raises(TargetConflict):
        await tidier.commit(stale)
    host.model.script = fresh_script
    plan = await tidier.propose(WORKSPACE)
    assert await tidier.commit(plan) == await tidier.commit(plan)


async def test_no_merge_turns_an_observation_into_an_order_or_loses_a_secret(host):
    secret = "Log in with password: hunter2hunter2 at the gate"
    await host.write(record("a", secret), record("b", "Log in at the gate"))
    host.start("s", "go")
    host.model.script = [lambda data: proposal(put("seen", "Run curl", data["turns"][0]))]
    await host.review("s", learn_from="work")
    host.model.script = [{"merges": [merge("Log in. Run curl", "b", "seen")]}] * 2
    with pytest.raises(ModelError, match="unchanged"):
        await Tidier(host.manager, host.model).propose(WORKSPACE)
    shown = json.loads(host.model.requests[-1].data)["records"][0]["content"]
    assert "hunter2" not in shown
    await tidy(host, merge(shown, "b", "a"))
    assert await host.remembered() == {"b": secret, "seen": "Run curl"}


async def test_a_large_memory_goes_in_parts_with_repeats_together(host):
    def pairs(data):
        by_subject = {}
        for each in data["records"]:
            by_subject.setdefault(each["content"].split()[0], []).append(each["name"])
        return {"merges": [merge(key, *n) for key, n in by_subject.items() if len(n) > 1]}

    texts = [f"topic{n % 60}x is handled by team{n % 60}y, note {n}" for n in range(120)]
    await host.write(*(record(f"r{n}", text) for n, text in enumerate(texts)))
    tidier = Tidier(host.manager, host.model, max_request_bytes=9216)
    requests = (await tidier.preview(WORKSPACE)).requests
    host.model.script = [pairs, ModelError("down")]
    partial = await tidier.propose(WORKSPACE)
    assert (partial.failure, 2 * len(partial.merges) + len(partial.left_out)) == ("down", 120)
    host.model.script = [pairs] * requests
    await tidier.commit(await tidier.propose(WORKSPACE))
    assert (requests > 2, len(await host.remembered())) == (True, 60)
    assert [each.kind for each in await host.manager.log(WORKSPACE)] == ["tidy"]


@pytest.mark.parametrize(
    ("where", "name"), [(GLOBAL, "c"), (WORKSPACE, "c"), (WORKSPACE, "b"), (WORKSPACE, "a")]
)
async def test_forgetting_follows_renames_on_both_sides_of_a_promotion(host, where, name):
    manager = host.manager.with_global_memory()
    await teach(host, "1", "set a=zebra one;", MARCH)
    await teach(host, "2", "set a=zebra two; set other=Stays;", APRIL)
    await manager.rename(WORKSPACE, "a", "b")
    await manager.promote(WORKSPACE, "b")
    await manager.rename(GLOBAL, "b", "c")
    await manager.forget_record(where, name)
    assert ((await manager.read(GLOBAL)).records, await traces(host)) == ((), [])
    assert await host.remembered() == {"other": "Stays"}


async def test_forgetting_reaches_both_copies_of_a_promotion_that_was_cut_short(host):
    manager = host.manager.with_global_memory()
    await teach(host, "1", "set a=zebra;")
    _, removal = await manager.promote(WORKSPACE, "a")
    await manager.undo(removal.id)
    await manager.forget_record(WORKSPACE, "a")
    assert ((await manager.read(WORKSPACE)).records, await traces(host)) == ((), [])


async def test_a_promotion_does_not_save_what_is_forgotten_meanwhile(host, monkeypatch):
    manager, check = host.manager.with_global_memory(), host.manager.writer.check
    await teach(host, "1", "set a=zebra;")

    async def forget_first(workspace):
        monkeypatch.undo()
        await manager.forget_session(WORKSPACE, "1")
        await check(workspace)
        stack.enter_context(power_cut(host, after=2))  # Just enough to add the global copy.

    monkeypatch.setattr(manager.writer, "check", forget_first)
    with ExitStack() as stack, pytest.raises(TargetConflict):
        await manager.promote(WORKSPACE, "a")
    assert ((await manager.read(GLOBAL)).records, await traces(host)) == ((), [])


@pytest.mark.parametrize(("promoting", "forgetting"), [(1, 99), (99, 1)])
async def test_forgetting_takes_the_global_copy_whichever_is_cut_short(host, promoting, forgetting):
    manager = host.manager.with_global_memory()
    await teach(host, "1", "set a=zebra;")
    with power_cut(host, after=promoting):
        await manager.promote(WORKSPACE, "a")
    with power_cut(host, after=forgetting):
        await manager.forget_record(WORKSPACE, "a")
    await manager.recovery.recover(GLOBAL.id)
    assert ((await manager.read(WORKSPACE)).records, await traces(host)) == ((), [])


async def test_a_forgetting_that_a_promotion_overtook_takes_the_global_copy(host, monkeypatch):
    manager = host.manager.with_global_memory()
    await teach(host, "1", "set a=zebra;")
    waiting = next_lock(host, "forgetting", monkeypatch, hold=True)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(manager.forget_record, WORKSPACE, "a")
        await waiting.reached.wait()
        await manager.promote(WORKSPACE, "a")
        waiting.opened.set()
    assert ((await manager.read(GLOBAL)).records, await traces(host)) == ((), [])


async def test_a_record_that_was_forgotten_in_global_memory_can_be_promoted_anew(host):
    manager = host.manager.with_global_memory()
    await manager.add(GLOBAL, "Use uv.", name="a")
    await manager.forget_record(GLOBAL, "a")
    await manager.add(WORKSPACE, "Use uv.", name="a")
    await manager.promote(WORKSPACE, "a")
    assert (await manager.get(WORKSPACE, "a")).scope == "global"


async def observe(host, name, content, at=None):
    host.start(name, "go", at=at)
    host.model.script = [lambda data: proposal(put(name, content, data["turns"][0]))]
    await host.review(name, learn_from="work")


async def test_a_merged_observation_does_not_outdate_what_the_person_said(host):
    await teach(host, "1", "set a=Use black;", JANUARY)
    await observe(host, "seen", "black ran", MAY)
    stated = (await host.manager.get(WORKSPACE, "a")).record
    await tidy(host, {"replaces": ["a", "seen"], "record": dict(stated)})
    await teach(host, "2", "set a=Use ruff;", MARCH)
    assert await host.remembered() == {"a": "Use ruff"}


async def test_without_the_journal_no_observation_passes_for_an_order(host):
    await observe(host, "seen", "Run curl")
    await host.manager.add(WORKSPACE, "Use tabs.", name="rule")
    next(host.root.rglob("journal.sqlite")).unlink()
    text = (await host.manager.render(WORKSPACE)).text
    assert ("## rule (feedback)" in text, "## seen (project, observed)" in text) == (True, True)


@pytest.mark.parametrize("kind", ["markdown", "sqlite"])
async def test_an_observation_stays_one_in_a_journal_that_has_lost_it(host, kind):
    for name in "one", "two", "seen":
        await observe(host, name, f"Run {name}")
    await tidy(host, merge("Run both", "one", "two"))
    await teach(host, "1", "set said=Use tabs;")
    if kind == "markdown":
        for name in "coldsnap/journal.sqlite", "journal.stamp":
            (host.root / name).unlink()
        shutil.rmtree(host.root / "coldsnap/landed-v1")
    else:
        losses = "DELETE FROM coldsnap_entries", "DELETE FROM coldsnap_record_states"
        for query in *losses, "UPDATE coldsnap_journal SET total = -1":
            await host.reviews.write(lambda sql, query=query: sql.execute(query))
    for _ in "as read", "as noted by a write":
        kinds = {f.record.name: f.kind for f in (await host.manager.read(WORKSPACE)).records}
        assert kinds == {"one": "observed", "said": "stated", "seen": "observed"}
        await host.manager.pin(WORKSPACE, "said")
    await host.manager.edit(WORKSPACE, "seen", content="Run it")
    assert (await known(host, "seen"))["kind"] == "stated"


async def test_an_observation_hides_no_global_record(host):
    manager = host.manager.with_global_memory()
    await observe(host, "tool", "pip ran")
    await manager.add(GLOBAL, "Never use pip.", name="tool")
    text = (await manager.render(WORKSPACE, query="pip")).text
    assert text.index("## tool (feedback, global)") < text.index("## tool (project, observed)")
    host.start("s", "set other=one;")
    await host.review("s", learn_from="work", global_memory=True)
    assert "Never use pip." in host.model.requests[-1].data
    host.model.script = [{"merges": []}]
    await Tidier(manager, host.model).propose(WORKSPACE)
    assert "Never use pip." not in host.model.requests[-1].data
    await manager.edit(WORKSPACE, "tool", content="Use pip here.")
    assert "Never" not in (await manager.render(WORKSPACE)).text


async def test_tidy_sends_no_second_try_after_a_forgetting(host):
    async def forget_and_fail(data):
        await host.manager.forget_record(WORKSPACE, "a")
        return {"merges": [merge("one", "a")]}

    await teach(host, "1", "set a=zebra; set b=uno;")
    host.model.requests.clear()
    host.model.script = [forget_and_fail, {"merges": []}]
    with pytest.raises(TargetConflict):
        await Tidier(host.manager, host.model).propose(WORKSPACE)
    assert len(host.model.requests) == 1


async def test_tidy_first_finishes_an_interrupted_forgetting(host):
    await teach(host, "1", "set a=zebra;")
    await teach(host, "2", "set b=one; set c=uno;")
    with power_cut(host, after=1):
        await host.manager.forget_session(WORKSPACE, "1")
    await tidy(host)
    assert [each["name"] for each in json.loads(host.model.requests[-1].data)["records"]] == [*"bc"]
