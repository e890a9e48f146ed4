"""The Sessions page, as an ASGI app for a Host to mount. Using it needs the `web` extra."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from coldsnap.consolidation import Reviewer, Service
from coldsnap.consolidation.attempt import require_at_least
from coldsnap.history import SessionHistory
from coldsnap.memory.render import DEFAULT_MAX_BYTES, MIN_BYTES
from coldsnap.pipeline import Pipeline
from coldsnap.ports import MissingExtra
from coldsnap.reasons import advice_for_kind
from coldsnap.web.access import Viewer
from coldsnap.web.memory import AroundChange, MemoryService
from coldsnap.web.overview import ExamineAgents, LogChecker, Overview
from coldsnap.web.sessions import SessionService
from coldsnap.wiring import Connection

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.types import ASGIApp


__all__ = ["Viewer", "create_app"]


def create_app(
    pipeline: Pipeline,
    *,
    authorize: "Callable[[Request], Awaitable[Viewer | None] | Viewer | None]",
    reviewer: Reviewer | None = None,
    global_memory: bool = False,
    history: SessionHistory | None = None,
    service: Service | None = None,
    agents: ExamineAgents | None = None,
    around_change: AroundChange | None = None,
    notice: str | None = None,
    max_memory_bytes: int = DEFAULT_MAX_BYTES,
    max_proposals: int = 4,
    max_plans: int = 64,
    max_body_bytes: int = 16 * 1024,
) -> "ASGIApp":
    """The page and its routes, to be served under any prefix in the pipeline's own loop.

    It needs no lifespan: all its work runs inside a request. Raises MissingExtra.

    Args:
        authorize: Asked on each request, without its body. None refuses the request. It is
            called on the loop, so a plain function must not block.
        reviewer: Adds memory, receipts and undo; and proposals, if it has a model.
        global_memory: Show global memory to viewers of all Workspaces.
        history: With a reviewer, adds the search of conversations, for viewers who may review.
        service: From `open_service`. Its status is shown to viewers of all Workspaces.
        agents: For `coldsnap serve`, which tells how each agent is connected.
        around_change: Gives an async context manager for a Workspace. It is entered around each
            change to memory, so that copies can be renewed. If it fails, the change stands.
        notice: One line of text for the top of the page.
        max_memory_bytes: The budget with which you render memory, to show which records fit.
        max_proposals: How many proposals run at once. Another is refused as `busy`.
        max_plans: How many plans are held for approval. The oldest is let go.
        max_body_bytes: The size limit of a request body.
    """
    if not callable(authorize):
        raise TypeError("`authorize` must be a function from a request to a Viewer or None")
    limits = {
        "max_proposals": max_proposals,
        "max_plans": max_plans,
        "max_body_bytes": max_body_bytes,
    }
    for name, value in limits.items():
        if not isinstance(value, int) or value < 1:
            raise ValueError(f"{name} must be 1 or more, not {value!r}")
    require_at_least(MIN_BYTES, max_memory_bytes=max_memory_bytes)
    try:
        from coldsnap.web.middleware import BoundaryMiddleware
        from coldsnap.web.routes import Endpoints
    except ImportError as error:
        raise MissingExtra("web") from error
    sources = pipeline.sources if isinstance(pipeline, Connection) else ()
    advice = advice_for_kind(sources, "host")
    memory = None
    if reviewer:
        memory = MemoryService(
            pipeline,
            reviewer,
            global_memory=global_memory,
            around_change=around_change,
            history=history,
            max_memory_bytes=max_memory_bytes,
            has_hooks=agents is not None,
        )
    sessions = SessionService(pipeline, memory, max_proposals=max_proposals, max_plans=max_plans)
    overview = Overview(
        sessions, memory, sources, advice=advice, service=service, notice=notice, agents=agents
    )
    router = Endpoints(sessions, overview, LogChecker(pipeline, sessions)).router()
    return BoundaryMiddleware(router, authorize, advice, max_body_bytes)
