"""One request and its reply: a bounded body in, guarded bytes out, and a client that may leave."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from typing import TypeVar
from urllib.parse import urlsplit

from anyio.lowlevel import checkpoint
from pydantic import BaseModel, ValidationError
from starlette.convertors import StringConvertor, register_url_convertor
from starlette.requests import Request
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.sources import AdviceTable
from coldsnap.reasons import ADVICE
from coldsnap.runtime.tasks import open_tasks
from coldsnap.web import wire
from coldsnap.web.access import Refusal
from coldsnap.web.errors import explain

Body = TypeVar("Body", bound=BaseModel)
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
_STREAM = {"content-type": "application/x-ndjson", "x-accel-buffering": "no"}


class Nothing(WireValue):
    """The body of a request that has no fields."""


class _Id(StringConvertor):
    regex = "[^/]*"  # An empty id is an unknown one, not an unknown route.


register_url_convertor("coldsnap_id", _Id())


class Exchange:
    def __init__(
        self, scope: Scope, receive: Receive, send: Send, advice: AdviceTable = ADVICE
    ) -> None:
        self.request = Request(scope)  # Without `receive`: only `body` reads, and it counts.
        self._receive = receive
        self._send = send
        self._advice = advice
        self._started = False

    async def route(self, router: Router, path: str, *arguments: object) -> None:
        """Call the endpoint for `path` with this exchange, `arguments` and the path's ids."""
        # A scope of its own: the router writes to it, and would mix in the Host's path parameters.
        scope = {"type": "http", "method": self.request.method, "path": path}
        await router({**scope, "exchange": self, "arguments": arguments}, self._receive, self._send)

    def require_same_origin(self) -> None:
        """A cookie rides on any site's requests, so the browser's word on their source decides."""
        headers = self.request.headers
        if site := headers.get("sec-fetch-site"):  # Holds behind a proxy that rewrites `Host`.
            allowed = site in ("same-origin", "none")
        else:
            allowed = "origin" not in headers or _host_of(headers["origin"]) == (
                headers.get("host", "").lower()
            )
        if not allowed:
            raise Refusal("foreign-origin")

    def parameter(self, name: str) -> str:
        if (value := self.request.query_params.get(name)) is None:
            raise Refusal("bad-request")
        return value

    async def body(self, form: type[Body], limit: int) -> Body:
        headers = self.request.headers
        length = headers.get("content-length", "")
        if length.isdecimal() and (len(length) > 18 or int(length) > limit):
            raise Refusal("body-too-large")
        # No form can send this type, and another site's script would need our consent.
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise Refusal("json-required")
        received, more = bytearray(), True
        while more:
            message = await self._receive()
            if message["type"] == "http.disconnect":
                raise Refusal("cancelled")
            if len(received) + len(message.get("body", b"")) > limit:
                raise Refusal("body-too-large")
            received += message.get("body", b"")
            more = message.get("more_body", False)
        try:
            return form.model_validate_json(received or b"{}")
        except ValidationError:
            raise Refusal("bad-request") from None

    async def while_connected(self, work: Callable[[], Awaitable[Result]]) -> Result:
        """Cancel `work` if the client leaves."""

        async def watch() -> None:
            await self._discard_input()
            tasks.cancel_scope.cancel()

        results: list[Result] = []
        async with open_tasks() as tasks:
            tasks.start_soon(watch)
            results.append(await work())
            tasks.cancel_scope.cancel()
        if not results:
            raise Refusal("cancelled")
        return results.pop()

    async def reply(
        self, body: bytes, status: int = 200, headers: Mapping[str, str] | None = None
    ) -> None:
        described = {"content-type": "application/json", "content-length": str(len(body))}
        await self._start(status, {**({} if status == 304 else described), **(headers or {})})
        await self._end(b"" if self.request.method == "HEAD" else body)

    async def line(self, text: bytes, *, last: bool = False) -> None:
        """One line of a streamed reply."""
        if not self._started:
            await self._start(200, _STREAM)
        if last:
            await self._end(text + b"\n")
        else:
            await self._put({"type": "http.response.body", "body": text + b"\n", "more_body": True})

    async def fail(self, error: Exception, headers: Mapping[str, str] | None = None) -> None:
        status, body = explain(error, self._advice)
        if self._started:
            await self.line(wire.encode(body), last=True)
        else:
            await self.reply(wire.encode(body), status, headers)

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        self._started = True
        challenge = {"www-authenticate": "Bearer"} if status == 401 else {}
        fields = {**_ON_EVERY_REPLY, **challenge, **headers}
        encoded = [(name.encode(), value.encode()) for name, value in fields.items()]
        await self._put({"type": "http.response.start", "status": status, "headers": encoded})

    async def _end(self, body: bytes) -> None:
        # Hypercorn cannot end a reply while its queue is full of a body that was refused.
        async with open_tasks() as tasks:
            tasks.start_soon(self._discard_input)
            await self._put({"type": "http.response.body", "body": body})
            tasks.cancel_scope.cancel()

    async def _put(self, message: Message) -> None:
        with suppress(OSError):  # How an ASGI server may say that the client has left.
            await self._send(message)

    async def _discard_input(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            await checkpoint()


class ExchangeRoute(Route):
    """A route whose endpoint answers through an `Exchange`, as does its refusal of a method."""

    def __init__(self, method: str, path: str, endpoint: Callable[..., Awaitable[None]]) -> None:
        super().__init__(path, endpoint, methods=[method])
        self._method = method

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["method"] in (self.methods or ()):
            await self.endpoint(scope["exchange"], *scope["arguments"], **scope["path_params"])
        else:
            await scope["exchange"].fail(Refusal("wrong-method"), {"allow": self._method})


def router_of(routes: Sequence[ExchangeRoute]) -> Router:
    async def no_route(scope: Scope, receive: Receive, send: Send) -> None:
        raise Refusal("no-route")

    return Router(routes, redirect_slashes=False, default=no_route)


def _host_of(origin: str) -> str | None:
    try:
        return urlsplit(origin).netloc.lower() or None
    except ValueError:
        return None
