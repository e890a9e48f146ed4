"""The routes that read and change memory. A write runs to its end even if the client leaves."""

from dataclasses import dataclass
from functools import partial

from pydantic import StrictBool

from coldsnap.memory import LogEntry
from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.memory import RecordType
from coldsnap.runtime.threads import run_blocking
from coldsnap.web import wire
from coldsnap.web.access import Refusal, Viewer
from coldsnap.web.exchange import Exchange, ExchangeRoute, Nothing
from coldsnap.web.memory import MemoryService


class _Addition(WireValue):
    workspace_id: str
    content: str
    name: str | None = None
    description: str | None = None
    type: RecordType = "feedback"


class _Removal(WireValue):
    workspace_id: str
    name: str
    tag: str | None = None


class _Edit(_Removal):
    tag: str
    content: str | None = None
    description: str | None = None
    type: RecordType | None = None


class _Erasure(WireValue):
    workspace_id: str
    name: str | None = None
    session_id: str | None = None
    all: StrictBool = False
    dry_run: StrictBool = False
    tag: str | None = None


@dataclass(frozen=True)
class MemoryApi:
    service: MemoryService | None
    max_body_bytes: int

    def routes(self) -> list[ExchangeRoute]:
        return [
            ExchangeRoute("GET", "/api/workspaces", self._workspaces),
            ExchangeRoute("GET", "/api/memory", self._read),
            ExchangeRoute("GET", "/api/memory/search", self._search),
            ExchangeRoute("POST", "/api/memory/add", self._add),
            ExchangeRoute("POST", "/api/memory/edit", self._edit),
            ExchangeRoute("POST", "/api/memory/remove", self._remove),
            ExchangeRoute("POST", "/api/memory/forget", self._forget),
            ExchangeRoute("GET", "/api/entries/{entry_id:coldsnap_id}", self._entry),
            ExchangeRoute("POST", "/api/entries/{entry_id:coldsnap_id}/undo", self._undo),
        ]

    @property
    def _memory(self) -> MemoryService:
        if self.service is None:
            raise Refusal("reviewer-missing")
        return self.service

    async def _workspaces(self, exchange: Exchange, viewer: Viewer) -> None:
        listed = await exchange.while_connected(partial(self._memory.workspaces, viewer))
        await exchange.reply(wire.workspaces(listed))

    async def _read(self, exchange: Exchange, viewer: Viewer) -> None:
        workspace_id = exchange.parameter("workspaceId")
        shelf = await exchange.while_connected(partial(self._memory.read, viewer, workspace_id))
        await exchange.reply(await run_blocking(wire.memory, shelf))

    async def _search(self, exchange: Exchange, viewer: Viewer) -> None:
        asked = exchange.parameter("workspaceId"), exchange.parameter("query")
        names = await exchange.while_connected(partial(self._memory.search, viewer, *asked))
        await exchange.reply(wire.encode({"names": names}))

    async def _add(self, exchange: Exchange, viewer: Viewer) -> None:
        asked = await exchange.body(_Addition, self.max_body_bytes)
        await _reply_with(exchange, await self._memory.add(viewer, **dict(asked)))

    async def _edit(self, exchange: Exchange, viewer: Viewer) -> None:
        asked = await exchange.body(_Edit, self.max_body_bytes)
        await _reply_with(exchange, await self._memory.edit(viewer, **dict(asked)))

    async def _remove(self, exchange: Exchange, viewer: Viewer) -> None:
        asked = await exchange.body(_Removal, self.max_body_bytes)
        await _reply_with(exchange, await self._memory.remove(viewer, **dict(asked)))

    async def _forget(self, exchange: Exchange, viewer: Viewer) -> None:
        asked = await exchange.body(_Erasure, self.max_body_bytes)
        # A field that was left out by mistake must not mean everything.
        if [asked.name is not None, asked.session_id is not None, asked.all].count(True) != 1:
            raise Refusal("bad-request")
        done = await self._memory.forget(viewer, **asked.model_dump(exclude={"all"}))
        await exchange.reply(wire.forgotten(done))

    async def _entry(self, exchange: Exchange, viewer: Viewer, entry_id: str) -> None:
        read = partial(self._memory.entry, viewer, entry_id)
        await _reply_with(exchange, await exchange.while_connected(read))

    async def _undo(self, exchange: Exchange, viewer: Viewer, entry_id: str) -> None:
        await exchange.body(Nothing, self.max_body_bytes)
        await _reply_with(exchange, await self._memory.undo(viewer, entry_id))


async def _reply_with(exchange: Exchange, entry: LogEntry | None) -> None:
    await exchange.reply(await run_blocking(wire.entry, entry))
