"""A Workspace's memory by its id, with the review that each record came from."""

from collections.abc import Sequence
from contextlib import suppress

from coldsnap.consolidation._tasks import calling
from coldsnap.consolidation.review import Review
from coldsnap.pipeline import Pipeline
from coldsnap.ports.errors import SessionRefused, WorkspaceUnavailable
from coldsnap.ports.memory import Generation, MemoryStore, Workspace
from coldsnap.ports.plans import Remembered, WorkspaceMemory
from coldsnap.ports.sessions import SessionPersistence


async def find_workspace(
    workspace_id: str, pipeline: Pipeline, memory: MemoryStore, sessions: SessionPersistence | None
) -> Workspace:
    """An id is a one-way digest, so only a Session's cwd leads back to its Workspace."""
    if sessions is not None:
        with calling("Session store"):
            snapshots = await sessions.list_snapshots()
        for cwd in {snapshot.header.cwd for snapshot in snapshots}:
            with suppress(WorkspaceUnavailable), calling("memory store"):
                if cwd and (workspace := await memory.resolve(cwd)).id == workspace_id:
                    return workspace
    else:
        for row in (await pipeline.catalog.list()).sessions:
            if row.eligible and row.workspace_id == workspace_id:
                with suppress(SessionRefused):
                    return (await pipeline.consolidator.prepare(row.session_id)).workspace
    raise WorkspaceUnavailable(f"no Session or review leads to the Workspace {workspace_id!r}")


def with_origins(
    workspace: Workspace, generation: Generation, reviews: Sequence[Review]
) -> WorkspaceMemory:
    origins = {
        change.after: Remembered(
            record=change.after,
            review_id=review.review_id,
            session_id=review.header.id,
            evidence=change.evidence,
        )
        for review in sorted(reviews, key=lambda review: review.completed_at or 0)
        if review.state == "committed"
        for change in review.changes
        if change.after
    }
    records = sorted(generation.records, key=lambda record: record.name)
    return WorkspaceMemory(
        workspace_id=workspace.id,
        workspace_name=workspace.name,
        records=tuple(origins.get(record) or Remembered(record=record) for record in records),
    )
