"""The routes of Sessions and reviews. Ids that a Host chooses travel in the query or the body,
never in the path, where servers and browsers rewrite slashes and dots."""

from dataclasses import dataclass
from functools import partial

import anyio
from pydantic import StrictBool

from coldsnap.consolidation import Plan, Progress, Receipt
from coldsnap.ports._internal.values import WireValue
from coldsnap.runtime.tasks import open_tasks
from coldsnap.runtime.threads import run_blocking
from coldsnap.web import wire
from coldsnap.web.access import Viewer
from coldsnap.web.exchange import Exchange, ExchangeRoute, Nothing
from coldsnap.web.overview import Overview
from coldsnap.web.service import ReviewService

HEARTBEAT_SECONDS = 10.0  # Proxies close a reply that stays silent for long.


class _Proposal(WireValue):
    session_id: str
    redo: StrictBool = False


class _Approval(WireValue):
    allow_empty: StrictBool = False


@dataclass(frozen=True)
class Api:
    """Answers authorized requests. A write runs to its end even if the client leaves."""

    service: ReviewService
    overview: Overview
    max_body_bytes: int

    def routes(self) -> list[ExchangeRoute]:
        return [
            ExchangeRoute("GET", "/api/viewer", self._viewer),
            ExchangeRoute("GET", "/api/sessions", self._sessions),
            ExchangeRoute("GET", "/api/status", self._status),
            ExchangeRoute("GET", "/api/reviews/{review_id:coldsnap_id}", self._receipt),
            ExchangeRoute("GET", "/api/reviews/{review_id:coldsnap_id}/turns", self._turns),
            ExchangeRoute("POST", "/api/reviews/{review_id:coldsnap_id}/undo", self._undo),
            ExchangeRoute("POST", "/api/plans", self._propose),
            ExchangeRoute("POST", "/api/plans/{plan_id:coldsnap_id}/approve", self._approve),
            ExchangeRoute("POST", "/api/plans/{plan_id:coldsnap_id}/discard", self._discard),
        ]

    async def _viewer(self, exchange: Exchange, viewer: Viewer) -> None:
        await exchange.reply(wire.encode(self.overview.viewer(viewer)))

    async def _sessions(self, exchange: Exchange, viewer: Viewer) -> None:
        catalog = await exchange.while_connected(partial(self.service.sessions, viewer))
        if viewer.workspaces == "all":
            self.overview.note(catalog)
        body, tag = await wire.catalog(catalog)
        if exchange.request.headers.get("if-none-match") in (tag, f"W/{tag}"):
            await exchange.reply(b"", 304, {"etag": tag})
        else:
            await exchange.reply(body, 200, {"etag": tag})

    async def _status(self, exchange: Exchange, viewer: Viewer) -> None:
        status = await exchange.while_connected(partial(self.overview.status, viewer))
        await exchange.reply(await run_blocking(wire.encode, status))

    async def _receipt(self, exchange: Exchange, viewer: Viewer, review_id: str) -> None:
        read = partial(self.service.receipt, viewer, review_id)
        await _reply_with(exchange, await exchange.while_connected(read))

    async def _turns(self, exchange: Exchange, viewer: Viewer, review_id: str) -> None:
        turns = await exchange.while_connected(partial(self.service.turns, viewer, review_id))
        await exchange.reply(await run_blocking(wire.turns, turns))

    async def _undo(self, exchange: Exchange, viewer: Viewer, review_id: str) -> None:
        await exchange.body(Nothing, self.max_body_bytes)
        await _reply_with(exchange, await self.service.undo(viewer, review_id))

    async def _approve(self, exchange: Exchange, viewer: Viewer, plan_id: str) -> None:
        approval = await exchange.body(_Approval, self.max_body_bytes)
        await _reply_with(
            exchange, await self.service.approve(viewer, plan_id, approval.allow_empty)
        )

    async def _discard(self, exchange: Exchange, viewer: Viewer, plan_id: str) -> None:
        await exchange.body(Nothing, self.max_body_bytes)
        await _reply_with(exchange, await self.service.discard(viewer, plan_id))

    async def _propose(self, exchange: Exchange, viewer: Viewer) -> None:
        """The proposal lives in its request, so hanging up cancels it and nothing is left over."""
        asked = await exchange.body(_Proposal, self.max_body_bytes)
        plan = await exchange.while_connected(
            partial(self._propose_with_progress, exchange, viewer, asked)
        )
        unreadable = await self.service.in_the_way(viewer, plan)
        await exchange.line(await run_blocking(wire.plan, plan, unreadable), last=True)

    async def _propose_with_progress(
        self, exchange: Exchange, viewer: Viewer, asked: _Proposal
    ) -> Plan:
        latest: Progress | None = None
        news = anyio.Event()
        outcome: list[Plan | Exception] = []

        def note(progress: Progress) -> None:
            nonlocal latest
            latest = progress
            news.set()

        async def propose() -> None:
            try:
                plan = await self.service.propose(viewer, asked.session_id, asked.redo, note)
                outcome.append(plan)
            except Exception as error:  # Raised from here, it would cancel a line half-way.
                outcome.append(error)
            news.set()

        async with open_tasks() as tasks:
            tasks.start_soon(propose)
            while not outcome:
                with anyio.move_on_after(HEARTBEAT_SECONDS):
                    await news.wait()
                news = anyio.Event()
                if not outcome:
                    progress = latest and latest.model_dump(by_alias=True)
                    await exchange.line(wire.encode({"progress": progress}))
        if isinstance(result := outcome.pop(), Exception):
            raise result
        return result


async def _reply_with(exchange: Exchange, receipt: Receipt) -> None:
    await exchange.reply(await run_blocking(wire.receipt, receipt))
