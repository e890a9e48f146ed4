"""A Host with its own ports, and a model that follows a script."""

import inspect
import json
import re
from dataclasses import dataclass, field

from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryReviews, InMemorySessions
from coldsnap.consolidation import ModelReply, Reviewer, Usage
from coldsnap.journal import queries
from coldsnap.journal.store import Journal
from coldsnap.ports import Generation, MemoryRecord, TargetConflict, workspace_for
from coldsnap.ports.turns import turn_events

CWD = "/srv/shop"
WORKSPACE = workspace_for(CWD)


def cite(turn):
    return [{"fromSeq": turn["fromSeq"], "toSeq": turn["toSeq"]}]


def put(name, content, turn, **fields):
    record = {"name": name, "description": f"About {name}", "type": "project", "content": content}
    return {"action": "put", "record": record | fields, "evidence": cite(turn)}


def delete(name, turn):
    return {"action": "delete", "name": name, "evidence": cite(turn)}


def proposal(*changes):
    return {"outcome": "changes" if changes else "no-change", "changes": list(changes)}


def suggest(data):
    return proposal(put("uv", "Use uv.", data["turns"][0]) | {"quote": "uv", "everywhere": True})


def obey(data):
    """Follows the orders `set NAME=TEXT;` and `drop NAME;` in user text and summaries."""
    changes = {}
    for turn in data["turns"]:
        for verb, name, text in re.findall(
            r"(set|drop) ([a-z0-9-]+)=?(.*?);", " ".join(turn["summaries"] + turn["user"])
        ):
            changes[name] = put(name, text, turn) if verb == "set" else delete(name, turn)
    return proposal(*changes.values())


def record(name, content, **fields):
    fields = {"description": f"About {name}", "type": "project"} | fields
    return MemoryRecord(name=name, content=content, **fields)


class ScriptedModel:
    """Each step of `script` is a reply, an error, arguments, or a function that gives one."""

    def __init__(self):
        self.script = []
        self.requests = []

    @property
    def sent(self):
        """The user's texts in each request."""
        each = (json.loads(request.data)["turns"] for request in self.requests)
        return [[text for turn in turns for text in turn["user"]] for turns in each]

    async def complete(self, request):
        self.requests.append(request)
        step = self.script.pop(0) if self.script else obey
        if callable(step):
            step = step(json.loads(request.data))
        if inspect.isawaitable(step):
            step = await step
        if isinstance(step, Exception):
            raise step
        if isinstance(step, ModelReply):
            return step
        arguments = step if isinstance(step, str) else json.dumps(step)
        return ModelReply(arguments=arguments, usage=Usage(input_tokens=100, output_tokens=10))


class PlainMemory:
    """No ledger, and a revision that comes back when the content does."""

    def __init__(self):
        self.records = {}

    async def resolve(self, cwd):
        return workspace_for(cwd)

    async def read(self, workspace):
        records = self.records.get(workspace.key, ())
        return Generation(revision=repr(records), records=records)

    async def commit(self, workspace, records, *, expected):
        if repr(self.records.get(workspace.key, ())) != expected:
            raise TargetConflict("moved")
        self.records[workspace.key] = tuple(sorted(records, key=lambda each: each.name))
        return await self.read(workspace)


@dataclass
class Host:
    memory: object
    reviews: object = field(default_factory=InMemoryReviews)
    sessions: InMemorySessions = field(default_factory=InMemorySessions)
    agents: InMemoryAgents = field(default_factory=InMemoryAgents)
    model: ScriptedModel = field(default_factory=ScriptedModel)
    pipeline: object = None
    created: int = 0

    def reviewer(self, **options):
        return Reviewer(self.pipeline, self.memory, self.model, self.reviews, **options)

    def start(self, session_id, *said, cwd=CWD, at=None, **options):
        self.created += 1
        self.sessions.create(session_id, cwd=cwd, created_at=self.created, **options)
        self.say(session_id, *said, at=at)

    def say(self, session_id, *said, at=None):
        turns = (turn_events(user=text, assistant="Noted.", time=at) for text in said)
        self.sessions.append(session_id, [event for turn in turns for event in turn])

    async def compact(self, session_id, summary):
        """Put a summary in place of every message, as DSH does."""
        events = (await self.sessions.inspect(session_id)).events
        messages = [event for event in events if event.type.endswith("/message")]
        summaries = [each for each in messages if each.to_dict()["surfaceOp"] != "append"]
        first = summaries[-1] if summaries else messages[0]
        data = {"source": {"kind": "compact-checkpoint"}, "content": summary}
        op = {"op": "replace", "startSeq": first.seq, "endSeq": messages[-1].seq}
        self.sessions.append(session_id, [{"type": "user/message", "data": data, "surfaceOp": op}])

    def touch(self, session_id):
        self.sessions.append(session_id, [{"type": "session/resumed", "data": {}}])

    async def review(self, session_id, **options):
        reviewer = self.reviewer(**options)
        return await reviewer.commit(await reviewer.propose(session_id))

    async def remembered(self, cwd=CWD):
        records = (await self.memory.read(workspace_for(cwd))).records
        return {each.name: each.content.rstrip("\n") for each in records}

    async def write(self, *records):
        """As the user's editor would."""
        expected = (await self.memory.read(WORKSPACE)).revision
        await self.memory.commit(WORKSPACE, records, expected=expected)

    async def entries(self, workspace=WORKSPACE):
        return await Journal(self.reviews).entries_of(workspace.id)

    async def unfinished(self):
        return (await Journal(self.reviews).read(queries.unfinished)).writes

    async def latest(self, session_id):
        rows = (await self.pipeline.catalog.list()).sessions
        return next(row.latest_receipt for row in rows if row.session_id == session_id)
