"""A Workspace's memory by its id, with the review that each record came from."""

from collections.abc import Sequence
from contextlib import suppress

from coldsnap.consolidation.results import Remembered, WorkspaceMemory
from coldsnap.journal.review import Review
from coldsnap.memory.history import History
from coldsnap.pipeline import Pipeline
from coldsnap.ports._internal.dates import to_date
from coldsnap.ports.errors import ColdsnapError, SessionRefused, WorkspaceUnavailable
from coldsnap.ports.memory import MemoryRecord, MemoryStore, Workspace
from coldsnap.ports.sessions import SessionPersistence
from coldsnap.runtime.guard import PortGuard


async def find_workspace(
    workspace_id: str, pipeline: Pipeline, memory: MemoryStore, sessions: SessionPersistence | None
) -> Workspace:
    """An id is a one-way digest, so only a Session's cwd leads back to its Workspace."""
    if sessions is not None:
        async with PortGuard("list the Sessions", ColdsnapError):
            snapshots = await sessions.list_snapshots()
        for cwd in {snapshot.header.cwd for snapshot in snapshots}:
            with suppress(WorkspaceUnavailable):
                async with PortGuard("resolve a Workspace", ColdsnapError):
                    if cwd and (workspace := await memory.resolve(cwd)).id == workspace_id:
                        return workspace
    else:
        for row in (await pipeline.catalog.list()).sessions:
            if row.eligible and row.workspace_id == workspace_id:
                with suppress(SessionRefused):
                    return (await pipeline.consolidator.prepare(row.session_id)).workspace
    raise WorkspaceUnavailable(f"no Session or review leads to the Workspace {workspace_id!r}")


def with_origins(
    workspace: Workspace, records: Sequence[MemoryRecord], history: History
) -> WorkspaceMemory:
    def remembered(record: MemoryRecord) -> Remembered:
        date, origin = to_date(history.time_of(record.name)), history.origin_of(record)
        if not isinstance(origin, Review):
            return Remembered(record=record, date=date)
        return Remembered(
            record=record,
            date=date,
            review_id=origin.id,
            session_id=origin.header.id,
            evidence=next(each.evidence for each in origin.changes if each.name == record.name),
        )

    return WorkspaceMemory(
        workspace_id=workspace.id,
        workspace_name=workspace.name,
        records=tuple(map(remembered, sorted(records, key=lambda record: record.name))),
    )
