"""The released routes keep their paths, bodies, statuses and keys."""

import json

import httpx
import pytest

from coldsnap import workspace_for
from coldsnap.web import Viewer, create_app

pytestmark = pytest.mark.anyio

RECEIPT = "reviewId sessionId workspaceId state attempt cause usage completedAt"
PLAN = "planId reviewId sessionId workspaceId workspaceName changes turns emptiesWorkspace cause"


def authorize(request):
    if role := request.headers.get("role"):
        return Viewer(workspaces="all", may_review=role == "reviewer")
    return None


@pytest.fixture
async def client(markdown):
    async with markdown.open() as host:
        app = create_app(host.pipeline, authorize=authorize, reviewer=host.reviewer)
        async with httpx.AsyncClient(
            transport=httpx.ASGITransport(app),
            base_url="http://127.0.0.1",
            headers={"role": "reviewer"},
        ) as client:
            yield client


def having(keys, value):
    assert set(keys.split()) <= value.keys()
    return value


def last_line(reply):
    assert reply.status_code == 200, reply.text
    return json.loads(reply.text.splitlines()[-1])


def state(reply):
    return having(f"{RECEIPT} changes", last_line(reply)["receipt"])["state"]


async def test_reading(client, markdown):
    assert (await client.get("/")).headers["content-type"].startswith("text/html")
    viewer = last_line(await client.get("/api/viewer"))
    having("why remedy", having("mayReview hasMemory hasModel notice", viewer)["reasons"]["live"])

    listing = await client.get("/api/sessions")
    having("sessionId eligible reason latestReceipt", last_line(listing)["sessions"][0])
    unchanged = {"if-none-match": listing.headers["etag"]}
    assert (await client.get("/api/sessions", headers=unchanged)).status_code == 304

    shop = {"workspaceId": workspace_for("/srv/shop").id}
    memory = having(
        "workspaceId workspaceName", last_line(await client.get("/api/memory", params=shop))
    )
    having("record entryId sessionId evidence", memory["records"][0])
    having(RECEIPT, memory["reviews"][0])
    assert state(await client.get(f"/api/reviews/{markdown.review_id('undone')}")) == "undone"


async def test_writing(client, markdown):
    reply = await client.post("/api/plans", json={"sessionId": "grown", "redo": False})
    plan = having(f"{PLAN} usage", last_line(reply)["plan"])
    [change] = plan["changes"]
    assert (having("diff evidence", change)["name"], change["action"]) == ("third", "add")
    approval = await client.post(f"/api/plans/{plan['planId']}/approve", json={"allowEmpty": False})
    assert state(approval) == "committed"

    plan = last_line(await client.post("/api/plans", json={"sessionId": "planned"}))["plan"]
    assert state(await client.post(f"/api/plans/{plan['planId']}/discard", json={})) == "declined"
    undo = await client.post(f"/api/entries/{markdown.review_id('committed')}/undo", json={})
    assert last_line(undo)["entry"]["state"] == "undone"


async def test_refusals(client, markdown):
    undo = f"/api/entries/{markdown.review_id('no-change')}/undo"
    replies = [
        await client.get("/api/memory"),
        await client.get("/api/sessions", headers={"role": ""}),
        await client.post(undo, json={}, headers={"role": "reader"}),
        await client.get("/api/nothing"),
        await client.get("/api/reviews/nothing"),
        await client.get("/api/memory?workspaceId=nothing"),
        await client.post("/api/plans/nothing/approve", json={}),
        await client.get(undo),
        await client.post(undo, json={}),
        await client.post(undo, content="{}"),
    ]
    assert [(r.status_code, having("message", r.json()["error"])["code"]) for r in replies] == [
        (400, "bad-request"),
        (401, "unauthorized"),
        (403, "forbidden"),
        (404, "no-route"),
        (404, "review-not-found"),
        (404, "workspace-not-found"),
        (404, "plan-not-found"),
        (405, "wrong-method"),
        (409, "nothing-to-undo"),
        (415, "json-required"),
    ]
