"""What the generator and the tests share. It uses only names that were released."""

import json
import re
from pathlib import Path

from coldsnap.consolidation import ModelError, ModelReply, Usage
from coldsnap.memory import MemoryManager

DATA = Path(__file__).parent / "data"


def recorded(name):
    return json.loads((DATA / f"{name}.json").read_bytes())


def wire(value):
    return value.model_dump(mode="json", by_alias=True)


def only(port, *methods):
    """A port with these methods of `port`, and nothing else."""
    return type("Port", (), {name: staticmethod(getattr(port, name)) for name in methods})()


def differences(released, present, where=""):
    """How `present` departs from `released`. A new key in an object is no departure."""
    if isinstance(released, dict) and isinstance(present, dict):
        found = [f"{where}/{key} is gone" for key in released if key not in present]
        pairs = [(key, released[key], present[key]) for key in released if key in present]
    elif isinstance(released, list) and isinstance(present, list) and len(released) == len(present):
        found, pairs = [], zip(range(len(released)), released, present, strict=True)
    else:
        return [] if released == present else [f"{where} was {released!r}, and is {present!r}"]
    return found + [
        line for key, old, new in pairs for line in differences(old, new, f"{where}/{key}")
    ]


class ObedientModel:
    """Follows the user's orders `set NAME=TEXT;` and `drop NAME;`, in its first `answers` calls."""

    def __init__(self, answers=None):
        self.answers = answers
        self.turns = []

    @property
    def orders(self):
        """For each turn that it was sent, what the user said up to the first semicolon."""
        return [" ".join(turn["user"]).partition(";")[0] for turn in self.turns]

    async def complete(self, request):
        if self.answers == 0:
            raise ModelError("the model is down")
        if self.answers:
            self.answers -= 1
        changes = []
        for turn in json.loads(request.data)["turns"]:
            self.turns.append(turn)
            evidence = [{"fromSeq": turn["fromSeq"], "toSeq": turn["toSeq"]}]
            said = " ".join(turn["user"])
            for name, text in re.findall(r"set ([a-z-]+)=(.*?);", said):
                record = {"name": name, "description": f"About {name}", "type": "project"}
                record["content"] = text
                changes.append({"action": "put", "record": record, "evidence": evidence})
            for name in re.findall(r"drop ([a-z-]+);", said):
                changes.append({"action": "delete", "name": name, "evidence": evidence})
        proposal = {"outcome": "changes" if changes else "no-change", "changes": changes}
        usage = Usage(input_tokens=100, output_tokens=10)
        return ModelReply(arguments=json.dumps(proposal), usage=usage)


async def memory_of(reviewer, workspace):
    """In the form that 0.1 gave it."""
    found = (await MemoryManager(reviewer.memory, reviewer.reviews).read(workspace)).records
    records = [
        {
            "record": wire(each.record),
            "reviewId": each.entry_id,
            "sessionId": each.session_id,
            "evidence": list(map(wire, each.evidence)),
        }
        for each in found
    ]
    return {"workspaceId": workspace.id, "workspaceName": workspace.name, "records": records}


async def contents(connection, reviewer):
    """All that a store holds, as JSON. Writes nothing."""
    sessions, workspaces = {}, {}
    for snapshot in await connection.sessions.list_snapshots():
        header = snapshot.header
        sessions[header.id] = {"header": wire(header), "title": snapshot.title}
        if header.cwd and header.cwd not in workspaces:
            workspace = await connection.memory.resolve(header.cwd)
            receipts = await reviewer.receipts(workspace.id)
            workspaces[header.cwd] = {
                "workspace": wire(workspace),
                "memory": await memory_of(reviewer, workspace),
                "receipts": [wire(receipt) for receipt in receipts],
            }
    return {"sessions": sessions, "workspaces": workspaces}
