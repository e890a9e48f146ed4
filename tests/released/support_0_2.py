"""What the generator of 0.2's stores and their tests share. It uses only public names."""

import os
from pathlib import Path

from coldsnap import connect
from coldsnap.consolidation import Reviewer
from coldsnap.memory import GLOBAL, MemoryManager
from tests.released.support import ObedientModel, wire

DATA = Path(__file__).parent / "data-0.2"
FILE_TIME = 1_750_000_100
# In each text that is to be forgotten. A Session's log has it only in lower case.
SECRET = "HUSH"

# After how many writes to a store each call was killed. Each has a Workspace of its own.
KILLED_MOVES = {
    "move-routed": 3,
    "move-decided": 4,
    "move-copied": 5,
    "move-dated": 6,
    "move-half-filed": 7,
    "move-filed": 8,
    "move-emptied": 9,
}
KILLED_FORGETTINGS = {
    "record-begun": 1,
    "record-erased": 2,
    "record-half-rewritten": 3,
    "record-rewritten": 4,
    "record-uncompacted": 5,
    "session-barred": 1,
    "session-begun": 2,
    "session-erased": 3,
    "session-half-rewritten": 4,
    "all-begun": 1,
    "all-erased": 2,
    "all-half-rewritten": 3,
    "record-mid-swap": 2,  # On Markdown, inside that write: the old folder is still there.
}
KILLED_WRITES = {
    "commit-begun": 1,
    "commit-landed": 2,
    "edit-begun": 1,
    "edit-landed": 2,
    "undo-begun": 1,
    "undo-landed": 2,
}


class Model(ObedientModel):
    """Each turn begins with its label, `SESSION/NUMBER;`, so `orders` names the turns sent."""

    async def complete(self, request):
        reply = await super().complete(request)
        arguments = reply.arguments.replace(SECRET.lower(), SECRET)
        return reply.model_copy(update={"arguments": arguments})


class SmallModel(Model):
    identity = "a model with a small context"


def opened(source):
    return connect(source, quiet_for=0, workspace_by="git")


def manager_of(connection, **options):
    return MemoryManager(connection.memory, connection.reviews, **options)


def reviewer_of(connection, model=None, **options):
    return Reviewer(connection, connection.memory, model, connection.reviews, **options)


def set_file_times(home):
    """Git keeps no times, and a hand-written record is dated by its file."""
    for path in Path(home).rglob("*"):
        os.utime(path, (FILE_TIME, FILE_TIME))


async def _memory(manager, workspace):
    fields = {"record", "scope", "date", "entry_id", "session_id", "evidence"}
    records = (await manager.read(workspace)).records
    return {
        "records": [each.model_dump(mode="json", include=fields) for each in records],
        "log": [wire(each) for each in await manager.log(workspace)],
    }


async def shown(connection, directories):
    """All that a store shows, as JSON. Writes nothing."""
    manager, reviewer = manager_of(connection), reviewer_of(connection)
    listed = {each.workspace.id: each for each in await manager.workspaces()}
    found = {}
    for directory in directories:
        workspace = await manager.resolve(directory)
        info = listed.get(workspace.id)
        found[directory] = {
            "workspace": wire(workspace),
            "listed": info and {"directory": info.directory, "records": info.records},
            "receipts": [wire(each) for each in await reviewer.receipts(workspace.id)],
            **await _memory(manager, workspace),
        }
    found["global"] = await _memory(manager_of(connection, global_memory=True), GLOBAL)
    return found
