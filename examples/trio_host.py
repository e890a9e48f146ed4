"""A trio Host that embeds the pipeline over the in-memory ports."""

import trio

import coldsnap
from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory, InMemorySessions

sessions, agents, memory = InMemorySessions(), InMemoryAgents(), InMemoryMemory()


async def run_agent(
    session_id: str,
    prompts: trio.MemoryReceiveChannel[str],
    task_status: trio.TaskStatus[None] = trio.TASK_STATUS_IGNORED,
) -> None:
    # Live from before the first write until after the last.
    with agents.running(session_id):
        sessions.create(session_id, cwd="/srv/shop")
        task_status.started()
        async with prompts:
            async for prompt in prompts:
                sessions.append(session_id, coldsnap.turn_events(user=prompt, assistant="Noted."))


async def report(pipeline: coldsnap.Pipeline) -> None:
    for row in (await pipeline.catalog.list()).sessions:
        print(f"{row.session_id}: {row.reason or 'eligible'}")


async def main() -> None:
    async with coldsnap.open_pipeline(sessions, agents, memory) as pipeline:
        user, prompts = trio.open_memory_channel[str](0)
        async with trio.open_nursery() as nursery, user:
            await nursery.start(run_agent, "chat", prompts)
            await user.send("Use tabs.")
            await report(pipeline)
        await report(pipeline)

        with trio.fail_after(5):  # Deadlines are the Host's own cancel scopes.
            frozen = await pipeline.consolidator.prepare("chat")
        print(frozen.review_id)
        print("The user said:", coldsnap.project_evidence(frozen).turns[0].user[0])


if __name__ == "__main__":
    trio.run(main)
