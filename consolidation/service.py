"""Consolidation in the background, as a Host sees it."""

import asyncio
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Any

import anyio
import anyio.lowlevel
from pydantic import Field

from coldsnap.consolidation.attempt import (
    OnReceipt,
    ReviewRules,
    Skip,
    require_at_least,
    seconds_of,
)
from coldsnap.consolidation.reviewer import Reviewer
from coldsnap.consolidation.scheduler import Scheduler
from coldsnap.consolidation.supervision import Paused
from coldsnap.ports._internal.values import WireValue
from coldsnap.runtime.tasks import open_tasks


class ServiceStatus(WireValue):
    """What a service is doing. Safe to show a Browser; `detail` has no wire form.

    `waiting` counts idle Sessions that await a review, with those under way. `done` and `failed`
    count this service's attempts since it opened. `tokens` are today's, in UTC: those of all
    replicas if there is a budget. `cause` is the code of the failure behind `paused`, and
    `resumes_at` the time of the next try, in epoch milliseconds.
    """

    waiting: int
    done: int
    failed: int
    tokens: int
    daily_tokens: int | None = None
    paused: Paused | None = None
    cause: str | None = None
    resumes_at: int | None = None
    detail: str = Field(default="", exclude=True)


class Service:
    """What `open_service` gives."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        loop: Any = anyio.lowlevel.current_token().native_token
        on_asyncio = isinstance(loop, asyncio.AbstractEventLoop)
        # Not anyio.from_thread, which waits for the loop and refuses the loop's own thread.
        self._call_soon = loop.call_soon_threadsafe if on_asyncio else loop.run_sync_soon

    def notify(self, session_id: str) -> None:
        """A hint that the Session has ended: review it now, and do not wait for `idle`.

        Never needed for correctness. It returns at once, in any thread. A Session that is still
        live is not reviewed, and after the block has ended this does nothing.
        """
        if not isinstance(session_id, str):
            raise TypeError(f"notify() takes a Session id, not a {type(session_id).__name__}")
        with suppress(RuntimeError):  # The loop has ended.
            self._call_soon(self._scheduler.take_hint, session_id)

    def status(self) -> ServiceStatus:
        """As of the latest sweep and review. It asks no store, and works in any thread."""
        scheduler = self._scheduler
        tokens, pauses, waiting = scheduler.tokens, scheduler.pauses, scheduler.backlog.waiting
        why: dict[str, Any] = {}
        # Only a review can show that the model is back, so with none to do nothing is paused.
        pause = pauses.model if waiting and not pauses.store.active else pauses.store
        if scheduler.pipeline_closed:
            why = {"paused": "pipeline-closed"}
        elif tokens.is_spent:
            why = {"paused": "daily-budget", "resumes_at": tokens.renews_at}
        elif pause.active:
            why = {"paused": pause.reason, "resumes_at": pause.resumes_at}
            why |= {"cause": pause.cause, "detail": pause.detail}
        return ServiceStatus(
            waiting=waiting,
            done=scheduler.done,
            failed=scheduler.failed,
            tokens=tokens.spent,
            daily_tokens=tokens.budget,
            **why,
        )


@asynccontextmanager
async def open_service(
    reviewer: Reviewer,
    *,
    idle: timedelta | float = 1800,
    interval: timedelta | float = 60,
    daily_tokens: int | None = None,
    concurrency: int = 4,
    max_failures: int = 3,
    allow_empty: bool = False,
    hold: bool = False,
    workspaces: Collection[str] | None = None,
    since: datetime | timedelta | None = None,
    automated: bool = False,
    skip: Skip | None = None,
    on_receipt: OnReceipt | None = None,
) -> AsyncIterator[Service]:
    """Review each Session once it is idle, in the caller's trio or asyncio loop.

    Any number of services may share the stores. No failure of a model, a store or a callback
    comes out of the block. Leaving it cancels the requests in flight, keeps the answers so far,
    and waits only for a commit that has begun, and for its `on_receipt`.

    Args:
        idle: How long, in seconds if a number, a Session must have gone without a write.
        interval: The time between two looks for work.
        daily_tokens: Begin no request once this many were spent in a day of UTC, by all the
            services with a budget on this review store.
        concurrency: How many Workspaces are worked on side by side. This and the other options
            are those of `Reviewer.review_all`.

    Raises:
        ModelMissing: The Reviewer has no model.
    """
    rules = ReviewRules(
        seconds_of("idle", idle),
        max_failures,
        allow_empty,
        workspaces,
        since,
        skip,
        hold=hold,
        outlasts_outages=True,
        automated=automated,
    )
    if not (seconds := seconds_of("interval", interval)):
        raise ValueError("interval must be more than 0 seconds")
    require_at_least(1, concurrency=concurrency)
    if daily_tokens is not None:
        require_at_least(0, daily_tokens=daily_tokens)
    reviewer._workflow.require_model()
    scheduler = Scheduler(
        reviewer._workflow,
        rules,
        interval=seconds,
        daily_tokens=daily_tokens,
        concurrency=concurrency,
        on_receipt=on_receipt,
    )
    lifetime = anyio.CancelScope()

    # The scope is a child's, so that ending it never cancels the Host's own task: on asyncio that
    # could absorb a Task.cancel() of the same moment. Nor may the child's own end the block.
    async def run() -> None:
        with suppress(anyio.get_cancelled_exc_class()), lifetime:
            await scheduler.run()

    async with open_tasks() as tasks:
        tasks.start_soon(run, name="coldsnap service")
        try:
            yield Service(scheduler)
        finally:
            lifetime.cancel()
