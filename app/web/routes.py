"""The routes. A read is cancelled if its client leaves, and a write runs to its end.

Ids that a Host chooses travel in the query or the body, never in the path, where servers and
browsers rewrite slashes and dots.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from importlib.resources import files
from typing import TypeVar
from urllib.parse import quote

import anyio
from pydantic import StrictBool, ValidationError
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from coldsnap.consolidation import Progress
from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.memory import RecordType
from coldsnap.runtime.tasks import open_tasks
from coldsnap.runtime.threads import run_blocking
from coldsnap.web import wire
from coldsnap.web.access import RequestRefused
from coldsnap.web.middleware import while_connected
from coldsnap.web.overview import LogChecker, Overview
from coldsnap.web.sessions import SessionService

Body = TypeVar("Body", bound=WireValue)
Shown = TypeVar("Shown")
Endpoint = Callable[[Request], Awaitable[Response]]
SendLine = Callable[[bytes], Awaitable[None]]
OnProgress = Callable[[Progress], None]

HEARTBEAT_SECONDS = 10.0  # Proxies close a reply that stays silent for long.
_JSON = "application/json"
_TYPES = {"css": "text/css", "html": "text/html", "js": "text/javascript", "svg": "image/svg+xml"}


class _IdConvertor(StringConvertor):
    regex = "[^/]*"  # An empty id is an unknown one, not an unknown route.


register_url_convertor("coldsnap_id", _IdConvertor())


class _EmptyBody(WireValue):
    pass


class _ProposeBody(WireValue):
    session_id: str
    redo: StrictBool = False


class _ApproveBody(WireValue):
    allow_empty: StrictBool = False
    only: list[str] | None = None


class _OnlyBody(WireValue):
    only: list[str] | None = None


class _WorkspaceBody(WireValue):
    workspace_id: str


class _PinBody(_WorkspaceBody):
    name: str
    pinned: StrictBool


class _AddBody(_WorkspaceBody):
    content: str
    name: str | None = None
    description: str | None = None
    type: RecordType = "feedback"
    refuse_credentials: StrictBool = False


class _RecordBody(_WorkspaceBody):
    name: str
    tag: str | None = None


class _EditBody(_RecordBody):
    tag: str
    content: str | None = None
    description: str | None = None
    type: RecordType | None = None
    refuse_credentials: StrictBool = False


class _ForgetBody(_WorkspaceBody):
    name: str | None = None
    session_id: str | None = None
    all: StrictBool = False
    dry_run: StrictBool = False
    tag: str | None = None


class Endpoints:
    def __init__(self, sessions: SessionService, overview: Overview, logs: LogChecker) -> None:
        self._service, self._overview, self._logs = sessions, overview, logs
        # Held in memory, so that no path from a request ever reaches the file system.
        self._files = {
            file.name: (file.read_bytes(), media_type)
            for file in (files("coldsnap.web") / "static").iterdir()
            if (media_type := _TYPES.get(file.name.rpartition(".")[2]))
        }
        self._index, _ = self._files.pop("index.html")

    def router(self) -> Router:
        routes = [
            Route("/", self._page),
            Route("/static/{name}", self._file),
            _get("/api/viewer", self._viewer),
            _get("/api/sessions", self._sessions),
            _get("/api/status", self._status),
            _get("/api/damage", self._damage),
            _get("/api/plans", self._waiting),
            _post("/api/plans", self._propose),
            _post("/api/plans/{id:coldsnap_id}/approve", self._approve),
            _post("/api/plans/{id:coldsnap_id}/discard", self._discard),
            _get("/api/reviews/{id:coldsnap_id}", self._receipt),
            _get("/api/reviews/{id:coldsnap_id}/turns", self._turns),
            _get("/api/reviews/{id:coldsnap_id}/plan", self._reopen),
            _post("/api/tidyings", self._tidy),
            _post("/api/tidyings/{id:coldsnap_id}/approve", self._merge),
            _get("/api/history", self._search_history),
            _get("/api/history/turns", self._turns_around),
            _get("/api/workspaces", self._workspaces),
            _get("/api/memory", self._memory),
            _get("/api/memory/search", self._search),
            _post("/api/memory/add", self._add),
            _post("/api/memory/edit", self._edit),
            _post("/api/memory/remove", self._remove),
            _post("/api/memory/pin", self._pin),
            _post("/api/memory/promote", self._promote),
            _post("/api/memory/forget", self._forget),
            _post("/api/reviews/{id:coldsnap_id}/accept", self._accept),
            _get("/api/entries/{id:coldsnap_id}", self._entry),
            _post("/api/entries/{id:coldsnap_id}/undo", self._undo),
        ]
        return Router(routes, redirect_slashes=False)

    async def _page(self, request: Request) -> Response:
        raw_path = request["raw_path"].partition(b"?")[0]
        if raw_path and not raw_path.endswith(b"/"):
            # The page's addresses are relative. So is this one, which holds behind any proxy.
            last = quote(raw_path.rpartition(b"/")[2], safe="%")
            query = quote(request["query_string"], safe="%&=+")
            return RedirectResponse(f"./{last}/?{query}".removesuffix("?"))
        # The page holds no data, and is the body of the refusal too: after a reload only its
        # script has the token, and without one it says how to get in.
        return Response(self._index, 200 if request.user else 401, media_type="text/html")

    async def _file(self, request: Request) -> Response:
        if (name := request.path_params["name"]) not in self._files:
            raise RequestRefused("no-route")
        content, media_type = self._files[name]
        return Response(content, media_type=media_type)

    async def _viewer(self, request: Request) -> Response:
        return await _json(wire.encode, self._overview.viewer(request.user))

    async def _sessions(self, request: Request) -> Response:
        catalog = await self._service.sessions(request.user)
        if request.user.workspaces == "all":
            self._overview.note(catalog)
        body, tag = await wire.catalog(catalog)
        if request.headers.get("if-none-match") in (tag, f"W/{tag}"):
            return Response(status_code=304, headers={"etag": tag})
        return Response(body, headers={"etag": tag}, media_type=_JSON)

    async def _status(self, request: Request) -> Response:
        return await _json(wire.encode, await self._overview.status(request.user))

    async def _damage(self, request: Request) -> Response:
        shown = [_integer(each) for each in request.query_params.getlist("row")]
        return await _json(wire.encode, await self._logs.check(request.user, shown))

    async def _waiting(self, request: Request) -> Response:
        return await _json(wire.waiting, await self._service.waiting(request.user))

    async def _reopen(self, request: Request) -> Response:
        plan = await self._service.reopen(request.user, request.path_params["id"])
        unreadable = await self._service.in_the_way(request.user, plan)
        free = await self._service.is_free(plan)
        return await _json(partial(wire.plan, unreadable=unreadable, free=free), plan)

    async def _propose(self, request: Request) -> Response:
        asked, viewer = await _body(request, _ProposeBody), request.user

        async def propose(on_progress: OnProgress) -> bytes:
            plan = await self._service.propose(viewer, asked.session_id, asked.redo, on_progress)
            unreadable = await self._service.in_the_way(viewer, plan)
            return await run_blocking(partial(wire.plan, unreadable=unreadable), plan)

        return _LinesResponse(partial(_with_progress, propose))

    async def _tidy(self, request: Request) -> Response:
        asked = await _body(request, _WorkspaceBody)

        async def tidy(on_progress: OnProgress) -> bytes:
            plan = await self._service.tidy(request.user, asked.workspace_id, on_progress)
            return await run_blocking(wire.tidying, plan)

        return _LinesResponse(partial(_with_progress, tidy))

    async def _merge(self, request: Request) -> Response:
        asked, plan_id = await _body(request, _OnlyBody), request.path_params["id"]
        return await _json(wire.entry, await self._service.merge(request.user, plan_id, asked.only))

    async def _approve(self, request: Request) -> Response:
        asked, plan_id = await _body(request, _ApproveBody), request.path_params["id"]
        receipt = await self._service.approve(request.user, plan_id, asked.allow_empty, asked.only)
        return await _json(wire.receipt, receipt)

    async def _discard(self, request: Request) -> Response:
        await _body(request, _EmptyBody)
        receipt = await self._service.discard(request.user, request.path_params["id"])
        return await _json(wire.receipt, receipt)

    async def _receipt(self, request: Request) -> Response:
        receipt = await self._service.memory.receipt(request.user, request.path_params["id"])
        return await _json(wire.receipt, receipt)

    async def _turns(self, request: Request) -> Response:
        turns = await self._service.turns(request.user, request.path_params["id"])
        return await _json(wire.turns, turns)

    async def _workspaces(self, request: Request) -> Response:
        return await _json(wire.workspaces, await self._service.memory.workspaces(request.user))

    async def _memory(self, request: Request) -> Response:
        workspace_id = _query(request, "workspaceId")
        limits = await self._overview.limits(request.user)
        view = await self._service.memory.read(request.user, workspace_id, limits)
        return await _json(wire.memory, view)

    async def _search(self, request: Request) -> Response:
        workspace_id, query = _query(request, "workspaceId"), _query(request, "query")
        hits = await self._service.memory.search(request.user, workspace_id, query)
        return await _json(wire.hits, hits)

    async def _search_history(self, request: Request) -> Response:
        workspace_id, query = _query(request, "workspaceId"), _query(request, "query")
        found = await self._service.memory.search_history(request.user, workspace_id, query)
        return await _json(wire.passages, found)

    async def _turns_around(self, request: Request) -> Response:
        workspace_id, session_id = _query(request, "workspaceId"), _query(request, "sessionId")
        turn = _integer(_query(request, "turn"))
        found = await self._service.memory.turns_around(
            request.user, workspace_id, session_id, turn
        )
        return await _json(wire.passages, found)

    async def _pin(self, request: Request) -> Response:
        await self._service.memory.pin(request.user, **dict(await _body(request, _PinBody)))
        return await _json(wire.encode, {})

    async def _promote(self, request: Request) -> Response:
        await self._service.memory.promote(request.user, **dict(await _body(request, _RecordBody)))
        return await _json(wire.encode, {})

    async def _add(self, request: Request) -> Response:
        asked = dict(await _body(request, _AddBody))
        return await _json(wire.entry, await self._service.memory.add(request.user, **asked))

    async def _edit(self, request: Request) -> Response:
        asked = dict(await _body(request, _EditBody))
        return await _json(wire.entry, await self._service.memory.edit(request.user, **asked))

    async def _remove(self, request: Request) -> Response:
        asked = dict(await _body(request, _RecordBody))
        return await _json(wire.entry, await self._service.memory.remove(request.user, **asked))

    async def _forget(self, request: Request) -> Response:
        asked = await _body(request, _ForgetBody)
        # A field that was left out by mistake must not mean everything.
        if [asked.name is not None, asked.session_id is not None, asked.all].count(True) != 1:
            raise RequestRefused("bad-request")
        done = await self._service.memory.forget(request.user, **asked.model_dump(exclude={"all"}))
        return await _json(wire.forgotten, done)

    async def _entry(self, request: Request) -> Response:
        entry = await self._service.memory.entry(request.user, request.path_params["id"])
        return await _json(wire.entry, entry)

    async def _accept(self, request: Request) -> Response:
        asked, review_id = await _body(request, _OnlyBody), request.path_params["id"]
        entry = await self._service.memory.accept(request.user, review_id, asked.only)
        return await _json(wire.entry, entry)

    async def _undo(self, request: Request) -> Response:
        await _body(request, _EmptyBody)
        entry = await self._service.memory.undo(request.user, request.path_params["id"])
        return await _json(wire.entry, entry)


async def _with_progress(
    work: Callable[[OnProgress], Awaitable[bytes]], send_line: SendLine
) -> bytes:
    latest: Progress | None = None
    news = anyio.Event()
    outcome: list[bytes | Exception] = []

    def note(progress: Progress) -> None:
        nonlocal latest
        latest = progress
        news.set()

    async def run() -> None:
        try:
            outcome.append(await work(note))
        except Exception as error:  # Raised from here, it would cancel a line half-way.
            outcome.append(error)
        news.set()

    async with open_tasks() as tasks:
        tasks.start_soon(run)
        while not outcome:
            with anyio.move_on_after(HEARTBEAT_SECONDS):
                await news.wait()
            news = anyio.Event()
            if not outcome:
                progress = latest and latest.model_dump(by_alias=True)
                await send_line(wire.encode({"progress": progress}))
    if isinstance(result := outcome.pop(), Exception):
        raise result
    return result


class _LinesResponse(Response):
    """The lines that `work` sends, and last the one that it returns. Hanging up cancels it.

    A `StreamingResponse` would send its status before the work could be refused, and on newer
    servers notices a client's leaving only at the next line.
    """

    media_type = "application/x-ndjson"

    def __init__(self, work: Callable[[SendLine], Awaitable[bytes]]) -> None:
        super().__init__(headers={"x-accel-buffering": "no"})
        del self.headers["content-length"]
        self._work = work

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def send_line(line: bytes, *, more: bool = True) -> None:
            nonlocal started
            if not started:
                started = True
                await send(
                    {"type": "http.response.start", "status": 200, "headers": self.raw_headers}
                )
            await send({"type": "http.response.body", "body": line + b"\n", "more_body": more})

        last = await while_connected(receive, partial(self._work, send_line))
        await send_line(last, more=False)


def _get(path: str, endpoint: Endpoint) -> Route:
    async def cancellable(request: Request) -> Response:
        return await while_connected(request.receive, partial(endpoint, request))

    return Route(path, cancellable)


def _post(path: str, endpoint: Endpoint) -> Route:
    return Route(path, endpoint, methods=["POST"])


def _query(request: Request, name: str) -> str:
    if (value := request.query_params.get(name)) is None:
        raise RequestRefused("bad-request")
    return value


def _integer(text: str) -> int:
    try:
        return int(text)
    except ValueError:
        raise RequestRefused("bad-request") from None


async def _body(request: Request, form: type[Body]) -> Body:
    # No form can send this type, and another site's script would need our consent.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != _JSON:
        raise RequestRefused("json-required")
    try:
        return form.model_validate_json(await request.body() or b"{}")
    except ValidationError:
        raise RequestRefused("bad-request") from None


async def _json(encode: Callable[[Shown], bytes], value: Shown) -> Response:
    """Encoded in a thread: redacting and comparing records would hold up the loop."""
    return Response(await run_blocking(encode, value), media_type=_JSON)
