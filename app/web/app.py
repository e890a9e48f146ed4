"""The ASGI app: finds the route, asks the Host who is there, and lets no exception's words out."""

from collections.abc import Awaitable, Callable, Sequence
from importlib.resources import files
from inspect import isawaitable
from urllib.parse import quote

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.types import Receive, Scope, Send

from coldsnap.ports.sources import AdviceTable
from coldsnap.web.access import Refusal, Viewer
from coldsnap.web.exchange import Exchange, ExchangeRoute, router_of

Authorize = Callable[[Request], Awaitable[Viewer | None] | Viewer | None]

_TYPES = {
    "css": "text/css; charset=utf-8",
    "html": "text/html; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "svg": "image/svg+xml",
}


class App:
    def __init__(
        self, api: Sequence[ExchangeRoute], authorize: Authorize, advice: AdviceTable
    ) -> None:
        self._authorize = authorize
        self._advice = advice
        self._api = router_of(api)
        self._pages = router_of(
            [
                ExchangeRoute("GET", "/", self._show_page),
                ExchangeRoute("GET", "/static/{name}", self._show_file),
            ]
        )
        # Held in memory, so that no path from a request ever reaches the file system.
        self._files = {
            file.name: (file.read_bytes(), {"content-type": kind})
            for file in (files("coldsnap.web") / "static").iterdir()
            if (kind := _TYPES.get(file.name.rpartition(".")[2]))
        }
        self._page = self._files.pop("index.html")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            exchange = Exchange(scope, receive, send, self._advice)
            try:
                await self._answer(exchange)
            except Exception as error:
                await exchange.fail(error)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        elif scope["type"] == "lifespan":
            for _ in "startup", "shutdown":
                await send({"type": f"{(await receive())['type']}.complete"})

    async def _answer(self, exchange: Exchange) -> None:
        request = exchange.request
        path = _own_path(request.scope) or "/"
        if f"{path}/".startswith("/api/"):  # Before routing, so that no route can forget it.
            exchange.require_same_origin()
            if (viewer := await self._viewer(request)) is None:
                raise Refusal("unauthorized")
            await exchange.route(self._api, path, viewer)
        elif request.method in ("GET", "HEAD"):
            await exchange.route(self._pages, path)
        else:
            await exchange.fail(Refusal("wrong-method"), {"allow": "GET"})

    async def _show_file(self, exchange: Exchange, name: str) -> None:
        if name not in self._files:
            raise Refusal("no-route")
        body, headers = self._files[name]
        await exchange.reply(body, 200, headers)

    async def _show_page(self, exchange: Exchange) -> None:
        scope = exchange.request.scope
        raw_path = (scope.get("raw_path") or quote(scope["path"]).encode()).partition(b"?")[0]
        if raw_path and not raw_path.endswith(b"/"):
            # The page's addresses are relative. So is this one, which holds behind any proxy.
            last = quote(raw_path.rpartition(b"/")[2], safe="%")
            query = quote(scope.get("query_string", b""), safe="%&=+")
            await exchange.reply(b"", 307, {"location": f"./{last}/?{query}".removesuffix("?")})
            return
        # The page holds no data, and is the body of the refusal too: after a reload only its
        # script has the token, and without one it says how to get in.
        body, headers = self._page
        await exchange.reply(body, 200 if await self._viewer(exchange.request) else 401, headers)

    async def _viewer(self, request: Request) -> Viewer | None:
        try:
            answer = self._authorize(request)
            viewer = await answer if isawaitable(answer) else answer
        except HTTPException as error:
            if error.status_code not in (401, 403):
                raise
            return None
        if not isinstance(viewer, Viewer | None):
            raise TypeError(f"`authorize` must give a Viewer or None, not {type(viewer).__name__}")
        return viewer


def _own_path(scope: Scope) -> str:
    """The path below the mount. Some servers leave the prefix in `path`, and some take it off."""
    path: str = scope["path"]
    prefix = scope.get("root_path", "").rstrip("/")
    if path == prefix or path.startswith(f"{prefix}/"):
        return path[len(prefix) :]
    return path if path.startswith("/") else f"/{path}"
