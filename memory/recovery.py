"""Finishing the commits, moves and forgettings that a kill or a cancellation cut short."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from coldsnap.journal import queries
from coldsnap.journal.entry import Entry
from coldsnap.journal.kinds import Forgetting, Move, Place
from coldsnap.journal.review import Review
from coldsnap.journal.store import Journal
from coldsnap.memory.blocks import Blocks
from coldsnap.memory.forgetting import Forgetter
from coldsnap.memory.moving import Mover
from coldsnap.memory.notices import Notices
from coldsnap.memory.writer import MemoryWriter
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.memory import Workspace
from coldsnap.runtime.backoff import Busy
from coldsnap.runtime.tasks import finish


@dataclass(frozen=True)
class Recovery:
    journal: Journal
    writer: MemoryWriter
    blocks: Blocks
    forgetter: Forgetter
    mover: Mover
    notices: Notices

    async def unfinished(self) -> dict[str, str]:
        """The ids of the Workspaces with unfinished work, each with its Session's or ""."""
        writes, moves, forgettings = await self.journal.read(queries.unfinished)
        others: list[Place | Forgetting] = [*(move.new for move in moves), *forgettings]
        sessions = {e.workspace.id: e.header.id if isinstance(e, Review) else "" for e in writes}
        return {each.workspace.id: "" for each in others} | sessions

    async def recover(self, workspace_id: str, *, wait: bool = True) -> list[Entry]:
        """Finish what was interrupted, and give the commits among it. Hold no Session's lock.

        Other Workspaces' moves and forgettings are finished too, as far as that works. If one is
        being moved into this one, it waits for that, or without `wait` raises Busy.
        """
        writes, moves, forgettings = await self.journal.read(queries.unfinished)
        commits = await self.finish_writes(workspace_id) if writes else []
        # A move that has not copied yet may rename the record that a forgetting is about.
        copying, waiting = [m for m in moves if m.copy], [m for m in moves if not m.copy]
        work: list[Move | Forgetting] = [*copying, *forgettings, *waiting]
        for each in work:
            places: list[Place | Forgetting] = (
                [each.old, each.new] if isinstance(each, Move) else [each]
            )
            own = any(place.workspace.id == workspace_id for place in places)
            try:
                if isinstance(each, Move):
                    await self._finish_move(each, wait=own and wait)
                elif await self.forgetter.finish(each):
                    self.notices.note(
                        f"Finished an interrupted forgetting in {each.workspace.name}."
                    )
            except Busy:
                if own and isinstance(each, Move):
                    raise
            except ColdsnapError as error:
                if own:
                    raise
                self.notices.fail("an interrupted move or forgetting cannot be finished", error)
        return commits

    async def finish_writes(self, workspace_id: str) -> list[Entry]:
        """The part of `recover` that may be done under a Session's lock."""
        writes = (await self.journal.read(queries.unfinished)).writes
        if not any(each.workspace.id == workspace_id for each in writes):
            return []
        try:
            async with self.writer.locked(workspace_id, despite=["forgetting", "move"]) as commits:
                return commits
        finally:
            await finish(self.blocks.refresh, workspace_id)

    @asynccontextmanager
    async def changing(self, workspace: Workspace) -> AsyncIterator[None]:
        """Around every commit, edit and undo. The blocks follow, also after a late cancellation."""
        try:
            async with self.writer.locked(workspace.id):
                await self.writer.note_hand_edits(workspace)
                yield
        finally:
            await finish(self.blocks.refresh, workspace.id)

    async def _finish_move(self, move: Move, *, wait: bool) -> None:
        moved = await self.mover.finish(move.old.workspace, wait=wait)
        if moved and moved.records:
            renamed = "".join(f"; {old} is now {new}" for old, new in moved.renamed.items())
            self.notices.note(f"Finished an interrupted move to {move.new.directory}{renamed}.")
