"""Who may see and do what."""

import re

import pytest
from starlette.exceptions import HTTPException

from coldsnap.web import Viewer, create_app
from tests.web.sites import BLOG, BLOG_CWD, NO_REVIEW, ROUTES, SHOP, VIEWERS, Client, alike, refusal

pytestmark = pytest.mark.anyio


async def test_the_check_is_required(site):
    with pytest.raises(TypeError, match="authorize"):
        create_app(site.pipeline)
    with pytest.raises(TypeError, match="authorize"):
        create_app(site.pipeline, authorize=None)
    with pytest.raises(ValueError, match="max_plans"):
        site.app(max_plans=0)
    with pytest.raises(ValueError, match="workspaces"):
        Viewer(workspaces=SHOP)


async def test_every_route_refuses_a_stranger(site):
    for served in site.app()._app.routes:  # So that no test of all routes passes over a new one.
        paths = ["/" + path.split("?")[0] for method, path, _ in ROUTES if method in served.methods]
        assert any(map(served.path_regex.match, paths)) == served.path.startswith("/api/"), served
    site.start("s1", "set tabs=Use tabs;")
    stranger = site.client("stranger")
    for route in [*ROUTES, ("GET", "api/unknown", None)]:
        assert refusal(await stranger.ask(*route)) == (401, "unauthorized")
    assert (await stranger.get("/")).status_code == 401
    assert not site.model.requests


async def test_every_write_plan_and_conversation_needs_a_right(site):
    site.start("s1", "set tabs=Use tabs;")
    reader = site.client("reader")
    for method, path, body in ROUTES:
        needs_a_right = method == "POST" or re.search("plan|history|turns", path) is not None
        assert ((await reader.ask(method, path, body)).status_code == 403) == needs_a_right
    plan = await Client(reader.app, "owner").plan("s1")
    assert refusal(await reader.approve(plan)) == (403, "forbidden")


async def test_a_check_may_be_plain_and_a_broken_one_lets_nobody_in(site):
    def denied(request):
        raise HTTPException(403)

    def lost(request):
        raise HTTPException(404)

    async def reads_the_body(request):
        return await request.body() or VIEWERS["owner"]

    for check, status in [
        (lambda request: VIEWERS["owner"], 200),
        (denied, 401),
        (lost, 500),
        (lambda request: True, 500),
        (lambda request: 1 / 0, 500),
        (reads_the_body, 500),
    ]:
        assert (await site.client(authorize=check).get("api/sessions")).status_code == status


async def test_what_a_viewer_may_not_see_does_not_exist(site):
    site.start("mine", "Hello.")
    site.start("theirs", "set tabs=Use tabs;", cwd=BLOG_CWD)
    site.start("nowhere", cwd=None)
    site.start("relative", cwd="srv/shop")
    viewer = site.client("shopkeeper")
    owner = Client(viewer.app, "owner")
    rows = (await viewer.get("api/sessions")).json()["sessions"]
    assert [row["sessionId"] for row in rows] == ["mine"]

    missing = await viewer.propose("missing")
    alike(await owner.propose("missing"), missing)
    for session_id in "theirs", "nowhere", "relative":
        alike(await viewer.propose(session_id), missing)
        with site.agents.running(session_id):
            alike(await viewer.propose(session_id), missing)
    assert not site.model.requests

    plan, nothing = await owner.plan("theirs"), {"planId": "plan-0", "reviewId": NO_REVIEW}
    alike(await viewer.approve(plan), await viewer.approve(nothing))
    alike(await viewer.discard(plan), await viewer.discard(nothing))
    assert (await owner.approve(plan)).status_code == 200
    alike(await viewer.undo(plan), await viewer.undo(nothing))
    alike(*[await viewer.get(f"api/reviews/{each['reviewId']}") for each in (plan, nothing)])
    alike(await viewer.memory(BLOG), await owner.memory("workspace:0"))
    assert await site.remembered(BLOG_CWD) == {"tabs": "Use tabs"}


@pytest.mark.parametrize("cwd", [BLOG_CWD, None, "relative"])
async def test_a_session_that_moves_between_the_listing_and_the_freeze_is_not_found(site, cwd):
    site.start("s1", "Hello.")
    look_up = site.sessions.snapshots_of

    async def move_first(session_ids):
        site.sessions.snapshots_of = look_up
        site.sessions.delete("s1")
        site.start("s1", "set secret=Theirs;", cwd=cwd)
        return await look_up(session_ids)

    site.sessions.snapshots_of = move_first
    viewer = site.client("shopkeeper")
    alike(await viewer.propose("s1"), await viewer.propose("missing"))
    assert not site.model.requests


async def test_a_receipt_from_an_unseen_workspace_is_left_out_of_the_list(site):
    site.start("moved", "set tabs=Use tabs;", cwd=BLOG_CWD)
    site.start("grown", "set cents=Use cents;")
    for session_id in "moved", "grown":
        await site.review(session_id)
    site.sessions.delete("moved")
    site.start("moved", "Hello.")
    site.say("grown", "More.")
    rows = (await site.client("shopkeeper").get("api/sessions")).json()["sessions"]
    assert {row["sessionId"]: bool(row["latestReceipt"]) for row in rows} == {
        "moved": False,
        "grown": True,
    }


async def test_a_right_that_is_withdrawn_ends_the_use_of_a_plan(site):
    site.start("s1", "set tabs=Use tabs;")
    rights = [SHOP]
    client = site.client(authorize=lambda request: Viewer(workspaces=rights, may_review=True))
    plan = await client.plan("s1")
    rights.clear()
    assert refusal(await client.approve(plan)) == (404, "plan-not-found")


@pytest.mark.parametrize(
    "headers",
    [
        {"origin": "http://other.test"},
        {"origin": "http://host.test:8080"},
        {"origin": "null"},
        {"origin": "http://["},
        {"sec-fetch-site": "cross-site"},
        {"sec-fetch-site": "same-site", "origin": "http://host.test"},
    ],
)
async def test_another_site_cannot_ride_on_the_cookie(site, headers):
    client = site.client()
    for route in ROUTES:
        assert refusal(await client.ask(*route, headers)) == (403, "foreign-origin")


async def test_the_own_site_is_known_behind_a_proxy_too_and_forms_are_refused(site):
    client = site.client()
    proxied = {"origin": "https://public.test", "sec-fetch-site": "same-origin"}
    for headers in {"origin": "http://host.test"}, proxied:
        assert (await client.get("api/sessions", headers=headers)).status_code == 200
    for method, path, body in (route for route in ROUTES if route[0] == "POST"):
        reply = await client.ask(method, path, body, {"content-type": "text/plain"})
        assert refusal(reply) == (415, "json-required")
