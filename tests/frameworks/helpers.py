import coldsnap
from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory


def all_anns(ids):
    return dict.fromkeys(ids, "ann")


async def turns_of(sessions, session_id, learn_from="words"):
    async with coldsnap.open_pipeline(sessions, InMemoryAgents(), InMemoryMemory()) as pipeline:
        frozen = await pipeline.consolidator.prepare(session_id)
        return coldsnap.project_evidence(frozen, learn_from).turns


async def dates_of(sessions, session_id):
    events = (await sessions.inspect(session_id)).events
    return [event["time"] for event in events if event["type"] == "turn/start"]
