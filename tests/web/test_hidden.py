"""Names that hold a secret, and what the newer routes keep from a viewer."""

import pytest

from coldsnap.history import SessionHistory
from coldsnap.memory import GLOBAL
from coldsnap.ports.turns import Work, turn_events
from tests.consolidation.host import record
from tests.web.sites import BLOG, BLOG_CWD, NO_REVIEW, SHOP, alike, last_line, refusal

pytestmark = pytest.mark.anyio

SECRET = "xk7q9zebra42"
NAME, TEXT = f"login-{SECRET}", f"Log in with password: {SECRET}"


async def test_a_name_that_holds_a_secret_is_in_no_reply_and_its_alias_works(site):
    await site.write(record(NAME, TEXT, description="The gate"), record("other", "Log in."))
    site.start("s1")
    client, replies = site.client(global_memory=True), []

    async def heard(request):
        replies.append(reply := await request)
        return last_line(reply)

    async def shown():
        return (await heard(client.memory(SHOP)))["records"][0]

    first = await shown()
    alias = first["record"]["name"]
    assert alias.startswith("hidden-")
    search = f"api/memory/search?workspaceId={SHOP}&query="
    assert (await heard(client.get(search + SECRET)))["names"] == []
    assert alias in (await heard(client.get(search + "log")))["names"]

    # From here on, only the journal knows what the name was made from.
    edit = await heard(client.change("edit", name=alias, tag=first["tag"], content="Ask Sam."))
    assert (await site.remembered())[NAME] == "Ask Sam."
    await heard(client.change("pin", name=alias, pinned=True))
    assert (await shown())["pinned"]

    def about_it(data):
        return next(each for each in data["records"] if each["name"] != "other")["name"]

    def merge(data):
        merged = record(about_it(data), "Both.", description="Both").model_dump()
        return {"merges": [{"replaces": [about_it(data), "other"], "record": merged}]}

    site.model.script = [merge]
    plan = (await heard(client.ask("POST", "api/tidyings", {"workspaceId": SHOP})))["plan"]
    await heard(client.ask("POST", f"api/tidyings/{plan['planId']}/approve", {"only": [alias]}))
    undo = await heard(client.ask("POST", f"api/entries/{edit['entry']['id']}/undo", {}))
    assert [each["name"] for each in undo["error"]["conflicts"]] == [alias]

    site.say("s1", order := f"drop {NAME};")
    plan = (await heard(client.propose("s1")))["plan"]
    await heard(client.get("api/plans"))
    await heard(client.get(f"api/reviews/{plan['reviewId']}/plan"))
    assert (await heard(client.discard(plan)))["receipt"]["declined"] == [alias]
    await heard(client.get(f"api/reviews/{plan['reviewId']}"))
    await heard(client.change("remove", name=alias))
    for entry in (await heard(client.memory(SHOP)))["history"]:
        await heard(client.get(f"api/entries/{entry['id']}"))
    assert (await heard(client.change("forget", name=alias)))["forgotten"]["entryCount"]

    # Less the turn in which the person said the name, where nothing gives it away.
    assert [each.url.path for each in replies if SECRET in each.text.replace(order, "")] == []


async def test_such_a_name_stays_hidden_in_global_memory(site):
    await site.write(record(NAME, TEXT, description="The gate"))
    site.start("s1")
    client = site.client(global_memory=True)
    [own] = (await client.memory(SHOP)).json()["records"]
    await client.change("edit", name=own["record"]["name"], tag=own["tag"], content="Ask Sam.")
    await client.change("promote", name=own["record"]["name"])
    replies = [await client.memory(each) for each in (SHOP, GLOBAL.id)]
    [moved] = replies[1].json()["records"]
    replies.append(await client.change("forget", GLOBAL.id, name=moved["record"]["name"]))
    assert [(each.status_code, SECRET in each.text) for each in replies] == [(200, False)] * 3


async def test_a_turn_names_no_cwd_and_its_work_no_directory(site):
    cwd = "/srv/my shop"
    said = {
        f"cd '{cwd}' && make -I/opt/lib/include": "cd '.' && make …/include",
        f"python {cwd}/src/a.py ~/notes/b.md": "python ./src/a.py …/b.md",
        "PATH=bin:/home/ann/bin run file:///home/ann/c": "PATH=bin:…/bin run …/c",
        r"run C:\Users\ann\d.txt": "run …/d.txt",
        "run https://a.test/b/c s/a/b/ src/e.py": "run https://a.test/b/c s/a/b/ src/e.py",
    }
    failure = Work(command="make", exit_code=1, output=f'File "{cwd}/f.py", in /usr/lib/g.py')
    tools = [("shell", True, Work(command=each)) for each in said] + [("shell", False, failure)]
    site.start("s1", cwd=cwd)
    words = f"set a=B; see {cwd}/README", f"Wrote `{cwd}/a.py`, not {cwd}s or /mnt{cwd}."
    shown = "set a=B; see …/my shop/README", f"Wrote `…/my shop/a.py`, not {cwd}s or /mnt{cwd}."
    site.sessions.append("s1", turn_events(user=words[0], assistant=words[1], tools=tools))
    reviewer = site.reviewer(learn_from="work")
    client = site.client(reviewer=reviewer, history=SessionHistory(site.pipeline, reviewer.manager))
    await client.approve(plan := await client.plan("s1"))
    later = (await client.get(f"api/reviews/{plan['reviewId']}/turns")).json()
    for [turn] in plan["turns"], later["turns"]:
        assert [step["command"] for step in turn["work"]] == [*said.values(), "make"]
        assert turn["work"][-1]["output"] == 'File "./f.py", in …/g.py'
        assert (*turn["user"], turn["assistantFinal"]) == shown
    asked = {"workspaceId": plan["workspaceId"], "query": "readme", "sessionId": "s1", "turn": 1}
    for route in "api/history", "api/history/turns":
        [passage] = (await client.get(route, params=asked)).json()["turns"]
        assert passage["text"] == "User: {}\nAgent: {}".format(*shown)


async def test_plans_conversations_and_damage_stay_within_a_viewers_workspaces(site):
    site.start("cart", "Redis for carts.")
    site.start("post", "set a=Redis for posts;", cwd=BLOG_CWD)
    history = SessionHistory(site.pipeline, site.reviewer().manager)
    owner = site.client(history=history, global_memory=True)
    shopkeeper, editor = (type(owner)(owner.app, user) for user in ("shopkeeper", "editor"))
    plan = await owner.plan("post")
    await owner.change("add", GLOBAL.id, content="Redis everywhere.")
    await site.write(record("mine", "Mine."))

    assert (await shopkeeper.get("api/plans")).json() == {"plans": []}
    for route, unseen, missing in [
        ("api/reviews/{}/plan", plan["reviewId"], NO_REVIEW),
        ("api/history?workspaceId={}&query=redis", BLOG, "none"),
        (f"api/history/turns?workspaceId={SHOP}&turn=1&sessionId={{}}", "post", "none"),
    ]:
        alike(*[await shopkeeper.get(route.format(each)) for each in (unseen, missing)])
        assert refusal(await editor.get(route.format(unseen))) == (403, "forbidden")
    found = (await shopkeeper.get(f"api/history?workspaceId={SHOP}&query=redis")).json()
    assert [each["sessionId"] for each in found["turns"]] == ["cart"]
    assert "Redis" not in (await shopkeeper.memory(SHOP)).text
    search = f"api/memory/search?workspaceId={SHOP}&query=redis"
    assert [(await c.get(search)).json()["scopes"] for c in (shopkeeper, owner)] == [[], ["global"]]
    assert refusal(await shopkeeper.change("promote", name="mine")) == (403, "forbidden")
    for route, fields in [
        ("tidyings", {}),
        ("memory/pin", {"name": "a", "pinned": True}),
    ]:
        unseen, missing = ({"workspaceId": each, **fields} for each in (BLOG, "none"))
        alike(*[await shopkeeper.ask("POST", f"api/{route}", each) for each in (unseen, missing)])
    tidying = last_line(await owner.ask("POST", "api/tidyings", {"workspaceId": BLOG}))["plan"]
    await owner.approve(plan)
    for route, unseen, missing in [
        ("api/tidyings/{}/approve", tidying["planId"], "none"),
        ("api/reviews/{}/accept", plan["reviewId"], NO_REVIEW),
    ]:
        alike(*[await shopkeeper.ask("POST", route.format(each), {}) for each in (unseen, missing)])

    reads, inspect = [], site.sessions.inspect
    site.sessions.inspect = lambda session_id: reads.append(session_id) or inspect(session_id)
    for _ in range(2):
        checked = (await shopkeeper.get("api/damage?row=0&row=1")).json()
        assert checked == {"damaged": {}, "unchecked": 0, "due": 0}
    assert reads == ["cart"]
