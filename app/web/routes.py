"""The routes under `api/`. Ids that a Host chooses travel in the query or the body, never in the
path, where servers and browsers rewrite slashes and dots."""

from dataclasses import dataclass
from functools import partial

import anyio
from pydantic import StrictBool

from coldsnap.consolidation import Plan, Progress, Receipt
from coldsnap.ports.base import WireValue
from coldsnap.ports.tasks import open_tasks
from coldsnap.ports.threads import run_blocking
from coldsnap.reasons import ADVICE
from coldsnap.web import wire
from coldsnap.web.desk import Desk
from coldsnap.web.errors import Refusal
from coldsnap.web.exchange import Exchange
from coldsnap.web.viewer import Viewer

HEARTBEAT_SECONDS = 10.0  # Proxies close a reply that stays silent for long.

_REASONS = ("live", "missing-cwd", "workspace-unavailable", "unstable")


class _Nothing(WireValue):
    pass


class _Proposal(WireValue):
    session_id: str
    redo: StrictBool = False


class _Approval(WireValue):
    allow_empty: StrictBool = False


@dataclass(frozen=True)
class Routes:
    """For one authorized request. A write runs to its end even if the client leaves."""

    desk: Desk
    viewer: Viewer
    exchange: Exchange
    notice: str | None
    max_body_bytes: int

    async def dispatch(self, segments: list[str]) -> None:
        match segments:
            case ["viewer"]:
                method, route = "GET", partial(self._viewer)
            case ["sessions"]:
                method, route = "GET", partial(self._sessions)
            case ["memory"]:
                method, route = "GET", partial(self._memory)
            case ["reviews", review_id]:
                method, route = "GET", partial(self._receipt, review_id)
            case ["reviews", review_id, "undo"]:
                method, route = "POST", partial(self._undo, review_id)
            case ["plans"]:
                method, route = "POST", partial(self._propose)
            case ["plans", plan_id, "approve"]:
                method, route = "POST", partial(self._approve, plan_id)
            case ["plans", plan_id, "discard"]:
                method, route = "POST", partial(self._discard, plan_id)
            case _:
                raise Refusal("no-route")
        asked = self.exchange.request.method
        if method == ("GET" if asked == "HEAD" else asked):
            await route()
        else:
            await self.exchange.fail(Refusal("wrong-method"), {"allow": method})

    async def _viewer(self) -> None:
        fields = {
            "mayReview": self.viewer.may_review,
            "hasMemory": self.desk.has_memory,
            "hasModel": self.desk.has_model,
            "notice": self.notice,
            "reasons": {code: each._asdict() for code, each in ADVICE.items() if code in _REASONS},
        }
        await self.exchange.reply(wire.encode(fields))

    async def _sessions(self) -> None:
        rows = await self.exchange.while_connected(partial(self.desk.sessions, self.viewer))
        body, tag = await wire.catalog(rows)
        if self.exchange.request.headers.get("if-none-match") in (tag, f"W/{tag}"):
            await self.exchange.reply(b"", 304, {"etag": tag})
        else:
            await self.exchange.reply(body, 200, {"etag": tag})

    async def _memory(self) -> None:
        if (workspace_id := self.exchange.request.query_params.get("workspaceId")) is None:
            raise Refusal("bad-request")
        read = partial(self.desk.memory, self.viewer, workspace_id)
        memory, receipts = await self.exchange.while_connected(read)
        await self.exchange.reply(await run_blocking(wire.memory, memory, receipts))

    async def _receipt(self, review_id: str) -> None:
        read = partial(self.desk.receipt, self.viewer, review_id)
        await self._reply_with(await self.exchange.while_connected(read))

    async def _undo(self, review_id: str) -> None:
        await self.exchange.body(_Nothing, self.max_body_bytes)
        await self._reply_with(await self.desk.undo(self.viewer, review_id))

    async def _approve(self, plan_id: str) -> None:
        approval = await self.exchange.body(_Approval, self.max_body_bytes)
        await self._reply_with(await self.desk.approve(self.viewer, plan_id, approval.allow_empty))

    async def _discard(self, plan_id: str) -> None:
        await self.exchange.body(_Nothing, self.max_body_bytes)
        await self._reply_with(await self.desk.discard(self.viewer, plan_id))

    async def _reply_with(self, receipt: Receipt) -> None:
        await self.exchange.reply(await run_blocking(wire.receipt, receipt))

    async def _propose(self) -> None:
        """The proposal lives in its request, so hanging up cancels it and nothing is left over."""
        asked = await self.exchange.body(_Proposal, self.max_body_bytes)
        plan = await self.exchange.while_connected(partial(self._propose_with_progress, asked))
        await self.exchange.line(await run_blocking(wire.plan, plan), last=True)

    async def _propose_with_progress(self, asked: _Proposal) -> Plan:
        latest: Progress | None = None
        news = anyio.Event()
        outcome: list[Plan | Exception] = []

        def note(progress: Progress) -> None:
            nonlocal latest
            latest = progress
            news.set()

        async def propose() -> None:
            try:
                plan = await self.desk.propose(self.viewer, asked.session_id, asked.redo, note)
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
                    await self.exchange.line(wire.encode({"progress": progress}))
        if isinstance(result := outcome.pop(), Exception):
            raise result
        return result
