"""Reading and changing memory through the routes, and who may."""

import re
from contextlib import asynccontextmanager
from functools import partial

import anyio
import pytest

from coldsnap.consolidation import ModelError
from coldsnap.memory import GLOBAL
from coldsnap.memory.render import ADD_HINT, SEARCH_HINT
from coldsnap.web.overview import AgentConnection, Agents
from tests.consolidation.host import WORKSPACE, record
from tests.dsh.homes import Home
from tests.loops import on_both_loops
from tests.web.servers import said
from tests.web.sites import (
    BLOG,
    BLOG_CWD,
    NO_REVIEW,
    SHOP,
    Client,
    Gate,
    alike,
    last_line,
    open_site,
    refusal,
)

pytestmark = pytest.mark.anyio

KEY = "ghp_" + "a1B2" * 9
SLUG = "sk-" + "a1b2c3" * 6


async def undo(client, entry_id):
    return await client.ask("POST", f"api/entries/{entry_id}/undo", {})


async def test_each_right_allows_only_its_own_changes(site):
    site.start("s1", "set tabs=Use tabs;")
    review_id = (await site.review("s1")).review_id
    editor, reviewer = site.client("editor"), site.client("reviewer")
    edit_id = (await editor.change("add", content="Be brief.")).json()["entry"]["id"]
    for refused in (
        await reviewer.change("add", content="Be long."),
        await reviewer.change("remove", name="tabs"),
        await undo(reviewer, edit_id),
        await undo(editor, review_id),
        await editor.change("forget", name="tabs", dryRun=True),
        await editor.get(f"api/reviews/{review_id}/turns"),
    ):
        assert refusal(refused) == (403, "forbidden")
    assert (await undo(editor, edit_id)).json()["entry"]["state"] == "undone"
    assert (await undo(reviewer, review_id)).json()["entry"]["state"] == "undone"


async def test_other_workspaces_and_global_memory_do_not_exist_for_a_viewer_of_one(site):
    site.start("mine")
    site.start("theirs", "set tabs=Use tabs;", cwd=BLOG_CWD)
    review_id = (await site.review("theirs")).review_id
    site.start("idle", "Hello.", cwd=BLOG_CWD)
    unchanged_id = (await site.review("idle")).review_id
    site.touch("theirs")
    owner = site.client(global_memory=True)
    viewer = Client(owner.app, "shopkeeper")
    edit_id = (await owner.change("add", GLOBAL.id, content="Be brief.")).json()["entry"]["id"]
    missing = await owner.memory("workspace:0")
    for unseen in BLOG, GLOBAL.id:
        alike(await viewer.memory(unseen), missing)
        alike(await viewer.get(f"api/memory/search?workspaceId={unseen}&query=a"), missing)
        alike(await viewer.change("add", unseen, content="Text."), missing)
        alike(await viewer.change("edit", unseen, name="tabs", tag=""), missing)
        alike(await viewer.change("remove", unseen, name="tabs"), missing)
        alike(await viewer.change("forget", unseen, all=True), missing)
    for path in "entries/{}", "reviews/{}/turns":
        nothing = await viewer.get(f"api/{path.format(NO_REVIEW)}")
        for entry_id in review_id, edit_id, unchanged_id:
            alike(await viewer.get(f"api/{path.format(entry_id)}"), nothing)
    for entry_id in review_id, edit_id, unchanged_id:
        alike(await undo(viewer, entry_id), await undo(viewer, NO_REVIEW))
    alike(*[await viewer.change("forget", sessionId=each) for each in ("theirs", "missing")])
    assert (await viewer.get("api/workspaces")).json()["workspaces"] == []
    assert (await viewer.memory(SHOP)).json()["records"] == []
    assert (await viewer.status())["sessions"] == {}
    assert (await owner.status())["sessions"].keys() == {"theirs"}
    alike(await site.client().memory(GLOBAL.id), missing)  # Off unless the Host asks for it.


async def test_given_is_what_a_host_renders_and_what_each_hook_does(site):
    async def agents():
        facts = {"connected": True, "working": True, "given_at": None, "learned_at": None}
        return Agents(connections=[AgentConnection(kind="small", max_bytes=2250, **facts)])

    # Short ones fill the gap that the long ones leave, which is wider in the smaller room.
    long = [record(f"r{n:02}", "x" * 620, type="feedback") for n in range(5)]
    await site.write(*long, *(record(f"r{n:02}", "Short.") for n in range(5, 30)))
    manager = site.reviewer().manager.with_global_memory()
    for name in "r00", "brief":
        await manager.add(GLOBAL, f"Global {name}.", name=name)
    site.start("s1")

    async def rendered(max_bytes, **hints):
        text = (await manager.render(WORKSPACE, max_bytes=max_bytes, **hints)).text
        return set(re.findall(r"^## (\S+)", text, re.MULTILINE))

    async def shown(**options):
        client = site.client(global_memory=True, max_memory_bytes=3300, **options)
        memory = (await client.memory(SHOP)).json()
        assert [each["given"] for each in memory["globalRecords"]] == [True, None]
        return {e["record"]["name"]: e for e in memory["globalRecords"] + memory["records"]}.items()

    assert {name for name, each in await shown() if each["given"]} == await rendered(3300)
    hints, hooked = {"search_hint": SEARCH_HINT, "add_hint": ADD_HINT}, await shown(agents=agents)
    large, small = await rendered(3300, **hints), await rendered(2250, **hints)
    assert large != await rendered(3300)
    assert small - large
    assert {name for name, each in hooked if each["given"]} == large
    assert {name for name, each in hooked if each["givenTo"]["small"]} == small


async def test_a_refused_tidying_blames_the_records(site):
    await site.write(record("a", "One."), record("b", "Two."))
    site.model.script = [ModelError("no", cause="content-refused")]
    reply = await site.client().ask("POST", "api/tidyings", {"workspaceId": SHOP})
    assert last_line(reply)["error"]["cause"] == "memory-refused"


async def test_forgetting_needs_exactly_one_target(site):
    await site.write(record("tabs", "Use tabs."))
    for fields in {}, {"all": False}, {"name": "tabs", "all": True}, {"all": "yes"}:
        assert refusal(await site.client().change("forget", **fields)) == (400, "bad-request")
    assert refusal(await site.client().change("forget", name="")) == (404, "record-not-found")
    assert await site.remembered()


async def test_a_bad_record_is_refused_with_its_reason(site):
    await site.write(record("tabs", "Use tabs."))
    for fields, expected in [
        ({"content": " \n"}, (400, "bad-record")),
        ({"content": "Text.", "description": "two\nlines"}, (400, "bad-record")),
        ({"content": "Text.", "name": "../up"}, (400, "bad-name")),
        ({"content": "Text.", "type": "other"}, (400, "bad-request")),
        ({"content": "Text.", "name": "tabs"}, (409, "record-exists")),
        ({"content": "Text.", "name": SLUG, "refuseCredentials": True}, (409, "holds-credential")),
    ]:
        assert refusal(await site.client().change("add", **fields)) == expected


async def test_a_masked_credential_is_neither_found_nor_overwritten_by_its_mask(site):
    await site.write(record("deploy", f"Use {KEY} here."))
    client = site.client()
    found = await client.get("api/memory/search", params={"workspaceId": SHOP, "query": KEY})
    assert found.json()["names"] == []
    [shown] = (await client.memory(SHOP)).json()["records"]
    asked = {"name": "deploy", "tag": shown["tag"]}
    masked = await client.change("edit", **asked, content=shown["record"]["content"] + "More.")
    assert refusal(masked) == (409, "masked-text")
    assert KEY not in (await client.change("edit", **asked, type="reference")).text
    assert KEY in (await site.remembered())["deploy"]


async def test_a_cited_turn_is_found_by_its_text_and_never_by_its_place(site):
    site.start("s1", "set tabs=Use tabs;", "set cents=Use cents;")
    path = f"api/reviews/{(await site.review('s1')).review_id}/turns"
    site.sessions.delete("s1")
    site.start("s1", "Another.", "And another.", "set tabs=Use tabs;")
    [turn] = (await site.client().get(path)).json()["turns"]
    assert (turn["fromSeq"], turn["user"]) == (0, ["set tabs=Use tabs;"])
    site.sessions.delete("s1")
    site.start("s1", "set tabs=Use tabs;", cwd=BLOG_CWD)
    assert refusal(await site.client("shopkeeper").get(path)) == (404, "not-found")


@pytest.mark.parametrize("fails", [None, "before", "after"])
async def test_the_hosts_hook_surrounds_each_change_and_cannot_undo_it(site, fails):
    seen = []

    @asynccontextmanager
    async def around_change(workspace):
        for moment in "before", "after":
            if moment == fails:
                raise OSError("/private/place")
            seen.append((workspace.id, list(await site.remembered())))
            if moment == "before":
                yield

    site.start("s1", "set tabs=Use tabs;")
    client = site.client(around_change=around_change)
    assert (await client.approve(await client.plan("s1"))).status_code == 200
    assert seen == [(SHOP, []), (SHOP, ["tabs"])][: {None: 2, "after": 1, "before": 0}[fails]]
    assert (await client.status())["staleCopies"] == bool(fails)


async def test_an_approval_names_the_unreadable_file_in_its_way(tmp_path):
    home = Home(tmp_path)
    home.write("first", said("set cents=Use cents;"))
    home.write("second", said("set tabs=Use tabs;"))
    async with open_site(home.path) as site:
        await site.review("first")
        next(tmp_path.rglob("workspaces/*/cents.md")).with_stem("tabs").write_text("---\nname: [")
        client = site.client()
        plan = await client.plan("second")
        error = (await client.approve(plan)).json()["error"]
    assert (error["code"], error["names"]) == ("unreadable-record", ["tabs"])
    assert plan["unreadable"] == ["tabs"]


async def test_no_reply_about_memory_or_damage_says_where_things_are(tmp_path):
    home = Home(tmp_path / "confidential")
    home.write("s1", said("set tabs=Use tabs;"))
    home.write("empty").write_bytes(b"")
    async with open_site(home.path) as site:
        review_id = (await site.review("s1")).review_id
        folder = next(home.path.rglob("workspaces/*/tabs.md")).parent
        for name in "broken.md", "Not A Name.md", "tabs.md.bak":
            (folder / name).write_text("---\nname: [\n")
        client = site.client(global_memory=True)
        paths = "viewer", "sessions", "status", "workspaces", f"entries/{review_id}"
        replies = [await client.get(f"api/{path}") for path in paths]
        replies += [await client.get(f"api/reviews/{review_id}/turns"), await client.memory(SHOP)]
        assert set(replies[-1].json()["unreadable"]) == {"broken", None}
        for target, names in ({"name": "broken"}, ["broken"]), ({"all": True}, ["broken", "tabs"]):
            replies.append(await client.change("forget", **target, dryRun=True))
            assert replies[-1].json()["forgotten"]["removed"] == names
        replies.append(await client.change("forget", all=True))
        assert not (folder / "broken.md").exists()
    assert {reply.status_code for reply in replies} == {200}
    seen = "".join(reply.text for reply in replies)
    assert [each for each in ("confidential", "/srv", folder.name) if each in seen] == []


async def test_a_viewer_of_one_workspace_is_warned_of_its_own_stale_copies_alone(site):
    def around_change(workspace):
        raise OSError

    site.start("mine")
    site.start("theirs", cwd=BLOG_CWD)
    owner = site.client(around_change=around_change)
    viewer = Client(owner.app, "shopkeeper")
    for workspace_id, warned in (BLOG, False), (SHOP, True):
        await owner.change("add", workspace_id, content="Be brief.")
        assert (await viewer.status())["staleCopies"] is warned


async def test_a_session_that_has_left_the_viewers_workspace_is_out_of_reach(site):
    site.start("s1", "set tabs=Use tabs;")
    await site.review("s1")
    site.sessions.delete("s1")
    site.start("s1", "set cents=Use cents;", cwd=BLOG_CWD)
    viewer = site.client("shopkeeper")
    assert (await viewer.status())["sessions"] == {}
    assert refusal(await viewer.change("forget", sessionId="s1")) == (403, "forbidden")


@pytest.mark.parametrize("verb", ["edit", "remove", "forget", "undo"])
@on_both_loops
async def test_a_change_made_while_the_model_answers_outlasts_the_approval(site, verb):
    site.start("first", "set tabs=Use tabs;")
    site.start("second", "set tabs=Use spaces;")
    review_id = (await site.review("first")).review_id
    client, gate, plans = site.client(), Gate(), []
    [shown] = (await client.memory(SHOP)).json()["records"]
    site.model.script = [gate.answer]

    async def propose():
        plans.append(await client.plan("second"))

    async def change():
        fields = {"tag": shown["tag"], "content": "Mine."} if verb == "edit" else {}
        asked = partial(client.change, verb, name="tabs", **fields)
        assert (await (undo(client, review_id) if verb == "undo" else asked())).status_code == 200

    written = Gate().after(site.reviews, "write")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(propose)
        await gate.reached.wait()
        written.left = anyio.Event()
        tasks.start_soon(change)  # A forgetting ends only after the model's answer.
        await written.left.wait()
        gate.opened.set()
    assert (await client.approve(plans[0])).status_code == 409
    assert await site.remembered() == ({"tabs": "Mine."} if verb == "edit" else {})
