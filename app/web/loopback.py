"""A server of our own for the page: loopback only, behind a token."""

import secrets
import socket
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, cast

import anyio
from hypercorn.asyncio import serve
from hypercorn.config import Config, Sockets
from starlette.datastructures import Headers
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from coldsnap.ports import ColdsnapError
from coldsnap.reasons import ADVICE
from coldsnap.runtime.tasks import open_tasks
from coldsnap.web.access import RequestRefused, Viewer
from coldsnap.web.errors import log
from coldsnap.web.middleware import error_response, guard_reply

_ADDRESS = "127.0.0.1"
_OWNER = Viewer(workspaces="all", may_review=True, may_edit=True, may_forget=True)


class PortUnavailable(ColdsnapError):
    """The port is taken, or is not this user's to take."""

    code = "port-unavailable"


class _Listening(Config):
    """Hypercorn would set SO_REUSEADDR on a socket that it is given by number."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener

    def create_sockets(self) -> Sockets:
        return Sockets(secure_sockets=[], insecure_sockets=[self._listener], quic_sockets=[])


class Loopback:
    """Listens from the moment it is made, so `url` can be used at once. Runs on asyncio."""

    def __init__(self, port: int) -> None:
        self._socket = socket.socket()
        try:
            # On Windows, SO_REUSEADDR would share the port with whoever else binds it.
            reuse = getattr(socket, "SO_EXCLUSIVEADDRUSE", socket.SO_REUSEADDR)
            self._socket.setsockopt(socket.SOL_SOCKET, reuse, 1)
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._socket.bind((_ADDRESS, port))
            self._socket.listen()
        except OSError as error:
            self._socket.close()
            raise PortUnavailable(
                f"cannot listen on {_ADDRESS}:{port} ({error.strerror}); "
                "name another --port, or 0 for any free one"
            ) from error
        port = self._socket.getsockname()[1]
        self._token = secrets.token_urlsafe(32)
        self._hosts = {f"{name}:{port}".removesuffix(":80") for name in (_ADDRESS, "localhost")}
        self._stopping = False
        self._waits: set[anyio.CancelScope] = set()
        self.url = f"http://{_ADDRESS}:{port}/?token={self._token}"

    def close(self) -> None:
        self._socket.close()

    def authorize(self, request: Request) -> Viewer | None:
        """No cookie: a browser would send it to every other server on this machine too."""
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            token = request.query_params.get("token", "") if request.scope["path"] == "/" else ""
        matches = secrets.compare_digest(token.strip().encode(), self._token.encode())
        return _OWNER if matches else None

    async def serve(self, app: ASGIApp, until: Callable[[], Awaitable[object]]) -> None:
        """Once `until` returns, reads and proposals are cancelled, and writes run to their end."""

        async def stop() -> None:
            await until()
            self._stopping = True
            for wait in self._waits:
                wait.cancel()

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            if scope["type"] != "http":
                await app(scope, receive, send)
            elif code := self._foreign(Headers(scope=scope)):
                response = error_response(RequestRefused(code), ADVICE)
                await response(scope, receive, guard_reply(receive, send))
            else:
                await app(scope, lambda: self._unless_stopping(receive), send)

        config = _Listening(self._socket)
        config.accesslog = None  # It would hold the token.
        config.errorlog = log
        config.include_server_header = False
        # In a child task: on Python 3.11 Hypercorn's shutdown leaves its task marked as cancelled.
        async with open_tasks() as tasks:
            tasks.start_soon(partial(serve, cast(Any, guarded), config, shutdown_trigger=stop))

    def _foreign(self, headers: Headers) -> str | None:
        """A foreign `Host` is how a site that has pointed its name at loopback shows."""
        host = headers.get("host", "").lower()
        if host not in self._hosts:
            return "foreign-host"
        own = f"http://{host}"
        return "foreign-origin" if headers.get("origin", own).lower() != own else None

    async def _unless_stopping(self, receive: Receive) -> Message:
        """When the server stops, each request hears that its client has left."""
        if not self._stopping:
            with anyio.CancelScope() as wait:
                self._waits.add(wait)
                try:
                    return await receive()
                finally:
                    self._waits.remove(wait)
        return {"type": "http.disconnect"}
