"""A Host that mounts the page, and clients that speak ASGI to it."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anyio
import httpx

from coldsnap import connect, open_pipeline, workspace_for
from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.web import Viewer, create_app
from tests.consolidation.host import CWD, Host, obey

BLOG_CWD = "/srv/blog"
SHOP, BLOG = workspace_for(CWD).id, workspace_for(BLOG_CWD).id
NO_REVIEW = "review-" + "0" * 64
RIGHTS = {"may_review": True, "may_edit": True, "may_forget": True}
VIEWERS = {
    "owner": Viewer(workspaces="all", **RIGHTS),
    "shopkeeper": Viewer(workspaces=[SHOP], **RIGHTS),
    "reviewer": Viewer(workspaces="all", may_review=True),
    "editor": Viewer(workspaces="all", may_edit=True),
    "reader": Viewer(workspaces="all"),
}
ROUTES = [
    ("GET", "api/viewer", None),
    ("GET", "api/sessions", None),
    ("GET", f"api/memory?workspaceId={SHOP}", None),
    ("GET", f"api/reviews/{NO_REVIEW}", None),
    ("POST", f"api/entries/{NO_REVIEW}/undo", {}),
    ("POST", "api/plans", {"sessionId": "s1"}),
    ("POST", "api/plans/plan-0/approve", {}),
    ("POST", "api/plans/plan-0/discard", {}),
    ("POST", "api/memory/add", {"workspaceId": SHOP, "content": "Text."}),
    ("POST", "api/memory/edit", {"workspaceId": SHOP, "name": "a", "tag": ""}),
    ("POST", "api/memory/remove", {"workspaceId": SHOP, "name": "a"}),
    ("POST", "api/memory/forget", {"workspaceId": SHOP, "all": True}),
    ("GET", "api/status", None),
    ("GET", "api/damage", None),
    ("GET", "api/plans", None),
    ("GET", f"api/reviews/{NO_REVIEW}/plan", None),
    ("GET", f"api/history?workspaceId={SHOP}&query=a", None),
    ("GET", f"api/history/turns?workspaceId={SHOP}&sessionId=s1&turn=1", None),
    ("POST", "api/tidyings", {"workspaceId": SHOP}),
    ("POST", "api/tidyings/tidy-0/approve", {}),
    ("POST", "api/memory/pin", {"workspaceId": SHOP, "name": "a", "pinned": True}),
    ("POST", "api/memory/promote", {"workspaceId": SHOP, "name": "a"}),
    ("POST", f"api/reviews/{NO_REVIEW}/accept", {}),
    ("GET", f"api/reviews/{NO_REVIEW}/turns", None),
    ("GET", "api/workspaces", None),
    ("GET", f"api/memory/search?workspaceId={SHOP}&query=a", None),
    ("GET", f"api/entries/{NO_REVIEW}", None),
]


async def by_cookie(request):
    return VIEWERS.get(request.cookies.get("user"))


def last_line(reply):
    return json.loads(reply.text.splitlines()[-1])


def refusal(reply):
    return reply.status_code, last_line(reply)["error"]["code"]


def alike(unseen, missing):
    assert unseen.status_code == missing.status_code == 404
    assert unseen.content == missing.content
    whoever = {"coldsnap-viewer": ""}  # It says who asked, and nothing of what was asked for.
    assert dict(unseen.headers) | whoever == dict(missing.headers) | whoever


class Client:
    def __init__(self, app, user):
        self.app = app
        self.options = {"base_url": "http://host.test", "cookies": {"user": user}}

    async def _server(self, scope, receive, send):
        """Takes the whole body first: httpx leaks a generator if the app leaves some unread."""
        unread = [await receive()]
        while unread[-1].get("more_body"):
            unread.append(await receive())

        async def replay():
            return unread.pop(0) if unread else await receive()

        await self.app(scope, replay, send)

    async def ask(self, method, path, body=None, headers=None, **options):
        transport = httpx.ASGITransport(self._server)
        async with httpx.AsyncClient(transport=transport, **self.options) as client:
            return await client.request(method, path, json=body, headers=headers, **options)

    async def get(self, path, **options):
        return await self.ask("GET", path, **options)

    async def propose(self, session_id, **fields):
        return await self.ask("POST", "api/plans", {"sessionId": session_id, **fields})

    async def plan(self, session_id, **fields):
        return last_line(await self.propose(session_id, **fields))["plan"]

    async def approve(self, plan, **fields):
        return await self.ask("POST", f"api/plans/{plan['planId']}/approve", fields)

    async def discard(self, plan):
        return await self.ask("POST", f"api/plans/{plan['planId']}/discard", {})

    async def undo(self, plan):
        return await self.ask("POST", f"api/entries/{plan['reviewId']}/undo", {})

    async def memory(self, workspace_id):
        return await self.get("api/memory", params={"workspaceId": workspace_id})

    async def change(self, verb, workspace_id=SHOP, **fields):
        return await self.ask("POST", f"api/memory/{verb}", {"workspaceId": workspace_id, **fields})

    async def status(self):
        return (await self.get("api/status")).json()


@dataclass
class Site(Host):
    def app(self, **options):
        reviewer = self.reviewer()
        return create_app(self.pipeline, **{"authorize": by_cookie, "reviewer": reviewer} | options)

    def client(self, user="owner", **options):
        return Client(self.app(**options), user)


@asynccontextmanager
async def open_site(*sources):
    """Over the sources, or without any, over ports in memory."""
    if sources:
        async with connect(sources, quiet_for=0) as connection:
            stores = connection.memory, connection.reviews, connection.sessions, connection.agents
            yield Site(*stores, pipeline=connection)
        return
    site = Site(InMemoryMemory())
    ports = site.sessions, site.agents, site.memory
    async with open_pipeline(*ports, receipts=site.reviews) as site.pipeline:
        yield site


@dataclass
class Gate:
    """Holds up whoever passes through it until it is opened."""

    reached: anyio.Event = field(default_factory=anyio.Event)
    opened: anyio.Event = field(default_factory=anyio.Event)
    left: anyio.Event = field(default_factory=anyio.Event)

    async def wait(self):
        self.reached.set()
        try:
            await self.opened.wait()
        finally:
            self.left.set()

    async def answer(self, data):
        await self.wait()
        return obey(data)

    def before(self, port, method):
        original = getattr(port, method)

        async def held(*arguments, **options):
            await self.wait()
            return await original(*arguments, **options)

        setattr(port, method, held)
        return self

    def after(self, port, method):
        """Holds up nobody: `left` says that a call has ended."""
        original = getattr(port, method)

        async def watched(*arguments):
            result = await original(*arguments)
            self.left.set()
            return result

        setattr(port, method, watched)
        return self


class Caller:
    """One request, from a client that can hang up. Sending to it then fails, as on new servers."""

    def __init__(self, method, path, body=None, **scope):
        headers = [(b"cookie", b"user=owner"), (b"content-type", b"application/json")]
        self.scope = {"type": "http", "method": method, "path": path, "headers": headers} | scope
        self.scope.setdefault("query_string", b"")
        self.unread = [{"type": "http.request", "body": json.dumps(body or {}).encode()}]
        self.sent = []
        self.heard_body, self.gone = anyio.Event(), anyio.Event()

    async def call(self, app):
        await app(self.scope, self.receive, self.send)
        return self

    async def receive(self):
        if self.unread:
            return self.unread.pop(0)
        await self.gone.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        if self.gone.is_set():
            raise OSError("the client has left")
        self.sent.append(message)
        if "body" in message:
            self.heard_body.set()
