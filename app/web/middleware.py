"""What holds for every request, so that no route can forget it."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import isawaitable
from typing import TypeVar
from urllib.parse import quote, urlsplit

from anyio.lowlevel import checkpoint
from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coldsnap.ports.sources import AdviceTable
from coldsnap.runtime.tasks import open_tasks
from coldsnap.web import wire
from coldsnap.web.access import RequestRefused, Viewer, tag_of_viewer
from coldsnap.web.errors import explain

Authorize = Callable[[Request], Awaitable[Viewer | None] | Viewer | None]
Result = TypeVar("Result")

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_ON_EVERY_REPLY = {
    "cache-control": "no-store",
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "x-frame-options": "DENY",
}
_STARLETTE_CODES = {404: "no-route", 405: "wrong-method"}


class BoundaryMiddleware:
    """Asks the Host who is there, limits the body, and lets no exception's words out.

    A route finds the `Viewer` in `request.user`. Below `api/` it is never None.
    """

    def __init__(
        self, app: ASGIApp, authorize: Authorize, advice: AdviceTable, max_body_bytes: int
    ) -> None:
        self._app, self._authorize = app, authorize
        self._advice, self._max_body_bytes = advice, max_body_bytes

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        guarded, started = guard_reply(receive, send), False
        viewer: Viewer | None = None

        async def reply(message: Message) -> None:
            nonlocal started
            started = True
            if viewer and message["type"] == "http.response.start":
                MutableHeaders(scope=message)["coldsnap-viewer"] = tag_of_viewer(viewer)
            await guarded(message)

        try:
            own = await self._admit(Request(scope))  # Without `receive`, so without its body.
            viewer = own["user"]
            await self._app(own, _limit_body(own, receive, self._max_body_bytes), reply)
        except Exception as error:
            response = error_response(error, self._advice)
            if started:  # Only a stream can fail this late. The error is its last line.
                line = bytes(response.body) + b"\n"
                await guarded({"type": "http.response.body", "body": line})
            else:
                await response(scope, receive, reply)

    async def _admit(self, request: Request) -> Scope:
        """A new scope, which keeps the Host's path parameters and exception handlers out."""
        path = _path_below_mount(request.scope) or "/"
        is_api = f"{path}/".startswith("/api/")
        if is_api and not _is_same_origin(request.headers):
            raise RequestRefused("foreign-origin")
        viewer = await self._viewer(request) if is_api or path == "/" else None
        if is_api and viewer is None:
            raise RequestRefused("unauthorized")
        kept = {key: request[key] for key in ("type", "method", "headers", "query_string")}
        raw_path = request.get("raw_path") or quote(request["path"]).encode()
        # With an `app`, the router raises its 404 and 405 and does not answer in plain text.
        return kept | {"path": path, "raw_path": raw_path, "user": viewer, "app": self}

    async def _viewer(self, request: Request) -> Viewer | None:
        try:
            answer = self._authorize(request)
            viewer = await answer if isawaitable(answer) else answer
        except HTTPException as error:
            if error.status_code not in (401, 403):
                raise RuntimeError("`authorize` may refuse only with 401 or 403") from error
            return None
        if not isinstance(viewer, Viewer | None):
            raise TypeError(f"`authorize` must give a Viewer or None, not {type(viewer).__name__}")
        return viewer


def error_response(error: Exception, advice: AdviceTable) -> Response:
    headers = None
    if isinstance(error, HTTPException) and error.status_code in _STARLETTE_CODES:
        headers = error.headers
        error = RequestRefused(_STARLETTE_CODES[error.status_code])
    elif isinstance(error, ClientDisconnect):
        error = RequestRefused("cancelled")
    status, body = explain(error, advice)
    return Response(wire.encode(body), status, headers, "application/json")


def guard_reply(receive: Receive, send: Send) -> Send:
    """A `send` that adds the security headers, and that a client cannot fail by leaving."""

    async def guarded(message: Message) -> None:
        if message["type"] == "http.response.start":
            headers = MutableHeaders(scope=message)
            headers.update(_ON_EVERY_REPLY)
            if message["status"] == 401:
                headers["www-authenticate"] = "Bearer"
        async with open_tasks() as tasks:
            if message["type"] == "http.response.body" and not message.get("more_body"):
                # Hypercorn cannot end a reply while its queue is full of a body that was refused.
                tasks.start_soon(_wait_for_disconnect, receive)
            with suppress(OSError):  # How an ASGI server may say that the client has left.
                await send(message)
            tasks.cancel_scope.cancel()

    return guarded


async def while_connected(receive: Receive, work: Callable[[], Awaitable[Result]]) -> Result:
    """Cancel `work` if the client leaves, and raise ClientDisconnect."""

    async def watch() -> None:
        await _wait_for_disconnect(receive)
        tasks.cancel_scope.cancel()

    results: list[Result] = []
    async with open_tasks() as tasks:
        tasks.start_soon(watch)
        results.append(await work())
        tasks.cancel_scope.cancel()
    if not results:
        raise ClientDisconnect
    return results.pop()


async def _wait_for_disconnect(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        await checkpoint()


def _limit_body(scope: Scope, receive: Receive, limit: int) -> Receive:
    declared = Headers(scope=scope).get("content-length", "")
    if declared.isdecimal() and (len(declared) > 18 or int(declared) > limit):
        raise RequestRefused("body-too-large")
    received = 0

    async def limited() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise RequestRefused("body-too-large")
        return message

    return limited


def _is_same_origin(headers: Headers) -> bool:
    """A cookie rides on any site's requests, so the browser's word on their source decides."""
    if site := headers.get("sec-fetch-site"):  # Holds behind a proxy that rewrites `Host`.
        return site in ("same-origin", "none")
    if "origin" not in headers:
        return True
    try:
        host = urlsplit(headers["origin"]).netloc.lower()
    except ValueError:
        return False
    return bool(host) and host == headers.get("host", "").lower()


def _path_below_mount(scope: Scope) -> str:
    """The path below the mount. Some servers leave the prefix in `path`, and some take it off."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "").rstrip("/")
    if path == prefix or path.startswith(f"{prefix}/"):
        return path[len(prefix) :]
    return path if path.startswith("/") else f"/{path}"
