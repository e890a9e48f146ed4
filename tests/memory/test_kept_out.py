"""What was forgotten or removed stays out, whatever clocks, copies and other machines do."""

import os
import shutil
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import pytest

from coldsnap import turn_events
from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.consolidation.screening import shareable_turns
from coldsnap.journal.tables import FORGETTINGS
from coldsnap.memory import MemoryManager, WorkspaceRouter
from coldsnap.ports import workspace_for
from coldsnap.runtime import clock
from coldsnap.runtime.clock import now
from tests.consolidation.host import CWD, WORKSPACE, record
from tests.memory.support import NEW, power_cut, traces

pytestmark = pytest.mark.anyio
in_memory = pytest.mark.parametrize("kind", ["in-memory"])
on_markdown = pytest.mark.parametrize("kind", ["markdown"])
with_and_without_the_log = pytest.mark.parametrize("reads", [True, False], ids=["read", "unread"])

JANUARY, MARCH, APRIL = 1_735_689_600_000, 1_740_787_200_000, 1_743_465_600_000
YEAR = 365 * 86_400_000


def manager_of(host, reads):
    return MemoryManager(host.memory, host.reviews, sessions=host.sessions if reads else None)


@in_memory
@with_and_without_the_log
@pytest.mark.parametrize("looked_between", [True, False])
async def test_a_turn_that_is_stamped_ahead_is_forgotten_too(host, reads, looked_between):
    host.start("s", "Hello.", at=MARCH)
    host.say("s", "set a=zebra;", at=now() + 5000)
    with host.agents.running("s"):
        await manager_of(host, reads).forget_session(WORKSPACE, "s")
    if looked_between:
        await host.review("s")
    host.say("s", "set b=2;", at=now() + 1)
    await host.review("s")
    assert host.model.sent == [["set b=2;"]]


@in_memory
@with_and_without_the_log
async def test_a_wrong_clock_bars_no_later_turn_for_ever(host, reads, monkeypatch):
    with monkeypatch.context() as patch:
        ahead = (now() + YEAR) * 10**6
        patch.setattr(clock, "time", SimpleNamespace(time_ns=lambda: ahead))
        host.start("s", "set a=zebra;")
        await manager_of(host, reads).forget_session(WORKSPACE, "s")
    if not reads:  # Only a look can tell the turns apart then.
        await host.review("s")
    host.say("s", "set b=2;")
    await host.review("s")
    assert host.model.sent == [["set b=2;"]]


@in_memory
@with_and_without_the_log
@pytest.mark.parametrize("user", [False, True], ids=["a Session", "a user"])
async def test_a_turn_that_is_redated_stays_forgotten(host, reads, user):
    if user and not reads:
        pytest.skip("without a log, nobody knows which Sessions the Workspace had")
    host.start("s", "set a=zebra;", at=MARCH)
    manager = manager_of(host, reads)
    await (
        manager.forget_all(WORKSPACE, unreviewed=True)
        if user
        else manager.forget_session(WORKSPACE, "s")
    )
    host.sessions.replace("s", turn_events(user="set a=zebra;", assistant="Other.", time=now() + 1))
    host.say("s", "set b=2;", at=now() + 50)
    await host.review("s")
    assert host.model.sent == [["set b=2;"]]


@in_memory
async def test_a_forgotten_user_stays_so_wherever_the_memory_moves(host):
    host.start("theirs", "set a=zebra;", at=MARCH)
    host.start("other", "set b=2;", cwd=NEW, at=MARCH)
    await host.manager.forget_all(WORKSPACE, unreviewed=True)
    await host.manager.move(CWD, NEW)
    await host.reviewer().review_all(idle=0)
    await host.manager.move(CWD, CWD)
    await host.reviewer().propose("theirs", redo="all")
    assert host.model.sent == [["set b=2;"]]


@in_memory
async def test_an_interrupted_forgetting_spares_what_is_written_afterwards(host):
    await host.manager.add(WORKSPACE, "zebra", name="plan")
    with power_cut(host, after=1) as cut:
        await host.manager.forget_all(WORKSPACE)
    await host.write(*(await host.memory.read(WORKSPACE)).records, record("new", "By hand"))
    await host.reviewer().review_all(idle=0)
    assert (cut[:1], await host.remembered(), await traces(host)) == (
        [True],
        {"new": "By hand"},
        [],
    )


@on_markdown
async def test_a_deleted_file_stays_deleted_after_another_commit(host):
    host.start("march", "set tool=uv; set kept=1;", at=MARCH)
    host.start("other", "set ci=Jenkins;")
    host.start("april", "set tool=uv;", at=now())
    await host.review("march")
    later = (now() + 5000) / 1000
    (file := next(host.root.glob("workspaces/*/tool.md"))).unlink()
    os.utime(file.parent, (later, later))
    host.say("april", "set tool=pdm;", at=now() + 2000)
    await host.review("other")
    assert (await host.review("april")).held_back == ("tool",)


@on_markdown
async def test_copying_the_store_redates_no_record_that_was_seen(host, tmp_path):
    await host.write(record("tool", "pip"))
    os.utime(next(host.root.glob("workspaces/*/tool.md")), (JANUARY / 1000,) * 2)
    await host.manager.add(WORKSPACE, "Jenkins", name="ci")
    copy = shutil.copytree(host.root, tmp_path / "copy", copy_function=shutil.copyfile)
    host.memory, host.reviews = MarkdownMemory(copy), MarkdownReviews(copy)
    host.start("march", "set tool=uv;", at=MARCH)
    await host.review("march")
    assert (await host.remembered())["tool"] == "uv"


@on_markdown
async def test_forgotten_text_that_a_sync_brings_back_reaches_nobody(host):
    host.start("s", "set plan=zebra;", at=MARCH)
    await host.review("s")
    synced = (file := next(host.root.glob("workspaces/*/plan.md"))).read_bytes()
    await host.manager.forget_session(WORKSPACE, "s")
    file.write_bytes(synced)
    host.start("t", "set ci=Jenkins;")
    await host.review("t")
    assert "zebra" not in host.model.requests[-1].data + (await host.manager.render(WORKSPACE)).text
    assert (await host.manager.resurrected(WORKSPACE), await traces(host, NEW)) == (
        {"plan"},
        [file],
    )
    await host.manager.forget_record(WORKSPACE, "plan")
    assert await traces(host) == []
    await host.manager.add(WORKSPACE, "zebra", name="plan")
    assert "zebra" in (await host.manager.render(WORKSPACE)).text


@in_memory
async def test_a_repository_in_the_home_folder_is_no_project_for_what_lies_below(
    host, scratch_home
):
    home = scratch_home.resolve()
    for folder in "client-a/src", "client-b/.keep":
        (home / folder).mkdir(parents=True)
    for folder in home, home / "client-a":
        subprocess.run(["git", "init", "-q", folder], check=True)  # noqa: ASYNC221
    router = WorkspaceRouter(host.memory.store, host.reviews, by="git")
    await router.resolve(str(home))
    await router.remember()
    for cwd, project in ("", ""), ("client-a/src", "client-a"), ("client-b",) * 2, ("gone",) * 2:
        assert await router.resolve(str(home / cwd)) == workspace_for(str(home / project))


@in_memory
async def test_a_forgotten_text_goes_under_its_earlier_name_too(host):
    await host.manager.add(WORKSPACE, "Ann earns zebra.", name="old")
    await host.manager.remove(WORKSPACE, "old")
    await host.manager.add(WORKSPACE, "Ann earns zebra.", name="new")
    await host.manager.forget_record(WORKSPACE, "new")
    host.start("s", "Hello.", at=MARCH)
    await host.review("s")
    assert (await traces(host), "zebra" in host.model.requests[0].data) == ([], False)


@in_memory
async def test_a_record_that_was_only_written_by_hand_stays_forgotten(host):
    await host.write(pay := record("pay", "Ann earns zebra."))
    await host.manager.add(WORKSPACE, "Jenkins", name="ci")
    await host.write()
    await host.manager.forget_record(WORKSPACE, "pay")
    await host.write(pay)
    assert await host.manager.resurrected(WORKSPACE) == {"pay"}


@in_memory
async def test_a_user_who_was_forgotten_by_a_wrong_clock_can_come_back(host, monkeypatch):
    host.start("before", "set a=zebra;", at=MARCH)
    with monkeypatch.context() as patch:
        ahead = (now() + YEAR) * 10**6
        patch.setattr(clock, "time", SimpleNamespace(time_ns=lambda: ahead))
        await host.manager.forget_all(WORKSPACE, unreviewed=True)
    await host.review("before")
    host.start("after", "set b=2;", at=now() + 1)
    await host.review("after")
    assert host.model.sent == [["set b=2;"]]


@in_memory
async def test_a_redo_leaves_out_the_turns_of_a_forgotten_record(host):
    host.start("s", "set boss=Zorblax;", "set indent=Tabs;", at=MARCH)
    host.start("other", "set port=80;", at=MARCH)  # The same place, time and answer.
    for session_id in "s", "other":
        await host.review(session_id)
    await host.manager.forget_record(WORKSPACE, "boss")
    for session_id in "s", "other":
        await host.reviewer().propose(session_id, redo="all")
    assert host.model.sent[2:] == [["set indent=Tabs;"], ["set port=80;"]]


@in_memory
@pytest.mark.parametrize("by_0_2", [False, True])
async def test_no_summary_brings_a_forgotten_record_back_but_the_user_can(host, by_0_2):
    host.start("s", "set boss=Zorblax;", "set indent=Tabs;", at=MARCH)
    await host.review("s")
    await host.manager.forget_record(WORKSPACE, "boss")
    if by_0_2:
        [forgetting] = await host.manager.journal.read(FORGETTINGS.where)
        await host.manager.journal.write(FORGETTINGS.put, replace(forgetting, cited=None))
    host.say("s", "set port=80;", at=APRIL)
    await host.compact("s", "set manager=It is Zorblax; set port=80;")
    host.say("s", "set host=a;", at=APRIL + 1)
    await host.review("s")
    assert "Zorblax" not in host.model.requests[-1].data
    host.say("s", "set boss=Zorblax;", at=now() + 1)
    await host.review("s")
    assert await host.remembered() == {"boss": "Zorblax", "indent": "Tabs", "host": "a"}


@in_memory
async def test_history_hides_the_turn_behind_a_record_that_was_only_planned(host):
    host.start("s", "set boss=Zorblax;", "set indent=Tabs;", at=MARCH)
    await host.reviewer().propose("s")
    await host.manager.forget_record(WORKSPACE, "boss")
    frozen = await host.pipeline.consolidator.prepare("s")
    [turns] = await shareable_turns([frozen], host.manager)
    assert [turn.user for turn in turns] == [("set indent=Tabs;",)]


@in_memory
async def test_a_directory_that_leads_to_an_excluded_project_is_excluded(host, tmp_path):
    await host.manager.add(workspace_for(str(tmp_path)), "The price list is in vault 7.")
    await host.manager.move(str(tmp_path), "/clients/acme")
    host.start("s", "set a=1;", cwd=str(tmp_path))
    batch = await host.reviewer(exclude=["/clients"]).review_all(idle=0)
    assert ([each.reason for each in batch.skipped], host.model.requests) == (["excluded"], [])
