import json
import re
import sqlite3
from contextlib import asynccontextmanager, closing
from itertools import count

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import SummarizationMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph.message import REMOVE_ALL_MESSAGES

import coldsnap
from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory, InMemoryReviews
from coldsnap.adapters.langgraph import LangGraphSessions
from coldsnap.consolidation import ModelReply, Reviewer
from tests.frameworks.helpers import all_anns, turns_of
from tests.frameworks.test_langgraph import Asked, Harness, at, chain, writes

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]
both_durabilities = pytest.mark.parametrize("durability", ["sync", "exit"])

REFUSAL = "I cannot help with that."
CALL_IDS = count()


def digest_of(text):
    return "Digest: " + " ".join(sorted(set(re.findall(r"[A-Z]+\d", text))))


class Scripted(BaseChatModel):
    answer: object

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, *_, **__):
        return self

    def _generate(self, messages, *_, **__):
        return ChatResult(generations=[ChatGeneration(message=self.answer(messages[-1]))])


def look():
    """Finds nothing."""
    return "Nothing."


def agent(saver, keep=2):
    """Refuses what is BLOCKED, and after "Dig" calls tools until it has summarized twice."""
    calls_left = 0

    def answer(last):
        nonlocal calls_left
        calls_left = 4 if last.text.startswith("Dig ") else calls_left - 1
        if calls_left > 0:
            call = {"id": str(next(CALL_IDS)), "name": "look", "args": {}}
            return AIMessage("", tool_calls=[call])
        return AIMessage(REFUSAL if "BLOCKED" in last.text else f"Re {last.text[:2].lower()}")

    summarizer = Scripted(answer=lambda last: AIMessage(digest_of(last.text)))
    middleware = SummarizationMiddleware(
        summarizer, trigger=("messages", 5), keep=("messages", keep)
    )
    return create_agent(
        Scripted(answer=answer), [look], middleware=[middleware], checkpointer=saver
    )


class Thread(Harness):
    def __init__(self, graph, place):
        super().__init__(graph, place)
        self.sessions = LangGraphSessions(
            graph,
            place,
            owners=all_anns,
            is_summary=lambda message: message.name == "digest",
            exclude=lambda message: message.text == REFUSAL,
        )

    async def chat(self, *texts, durability="sync"):
        for text in texts:
            await self.say("t", text, durability=durability)

    def prune(self):
        with closing(sqlite3.connect(self.place)) as connection, connection:
            newest = "(SELECT max(checkpoint_id) FROM checkpoints)"
            for table in "writes", "checkpoints":
                connection.execute(f"DELETE FROM {table} WHERE checkpoint_id < {newest}")

    async def read(self):
        """The user's words with their replies, and the summaries."""
        turns = await turns_of(self.sessions, "t")
        said = [(*turn.user, turn.assistant_final) for turn in turns if not turn.summaries]
        return said, [text.split("Digest: ")[1] for turn in turns for text in turn.summaries]


@pytest.fixture
def open_thread(tmp_path):
    with SqliteSaver.from_conn_string(place := str(tmp_path / "chats.db")) as saver:
        saver.setup()
        yield lambda make_graph=agent: Thread(make_graph(saver), place)


class Recorder:
    def __init__(self):
        self.sent = []

    async def complete(self, request):
        self.sent.append(request.data)
        return ModelReply(arguments=json.dumps({"changes": [], "outcome": "no-change"}))


@asynccontextmanager
async def open_reviews(sessions, reviews=None):
    """Gives a function that reviews, and returns all that was sent for it."""
    memory, model = InMemoryMemory(), Recorder()

    async def review():
        model.sent.clear()
        await reviewer.review_all(idle=0)
        return "".join(model.sent)

    async with coldsnap.open_pipeline(sessions, InMemoryAgents(), memory) as pipeline:
        reviewer = Reviewer(pipeline, memory, model, reviews or InMemoryReviews())
        yield review


async def test_a_message_that_is_summarized_in_its_own_run_is_read(open_thread):
    thread = open_thread()
    await thread.chat("Dig A1")
    said, summaries = await thread.read()
    assert (said, set(summaries)) == ([("Dig A1", "Re no")], {"A1"})


@both_durabilities
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize("earlier", [(), ("A1",)])
async def test_a_private_passage_is_not_retold_by_a_summary_of_its_own_run(
    open_thread, durability, nested, earlier
):
    thread = open_thread(lambda saver: chain(saver, agent(None)) if nested else agent(saver))
    await thread.chat(*earlier, "Dig B2 <private>PRIV1</private>", durability=durability)
    for later in (), ("C3", "D4", "E5"):
        await thread.chat(*later, durability=durability)
        said, summaries = await thread.read()
        assert "PRIV1" not in str(said)
        assert summaries == []
        assert said[: len(earlier)] == [("A1", "Re a1")] * len(earlier)


@pytest.mark.parametrize("loss", ["pruned", "deleted"])
async def test_a_private_passage_that_is_no_longer_read_is_not_retold(open_thread, loss):
    thread = open_thread()
    await thread.chat("A1 <private>PRIV1</private>", "B2", "C3")
    if loss == "pruned":
        thread.prune()
    else:
        summary, _, *rest = thread.graph.get_state(at("t")).values["messages"]
        removal = {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *rest]}
        removal["messages"].insert(1, summary.model_copy(update={"id": "another"}))
        thread.graph.update_state(at("t"), removal, "model")
    await thread.chat("D4", "E5")
    assert await thread.read() == ([("C3", "Re c3"), ("D4", "Re d4"), ("E5", "Re e5")], [])


def summarizing(kind):
    """As in LangGraph's guide: it retells the whole state, and keeps the last message too."""

    def summarize(state):
        if len(messages := state["messages"]) < 3:
            return {}
        summary = kind(digest_of(" ".join(each.text for each in messages)), name="digest")
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), summary, messages[-1]]}

    def answer(state):
        if "REMOVED" in (last := state["messages"][-1]).text:
            return {"messages": [RemoveMessage(last.id)]}
        return {"messages": [AIMessage(REFUSAL if "BLOCKED" in last.text else "Noted.")]}

    return lambda saver: chain(saver, summarize, answer)


@pytest.mark.parametrize("kind", [HumanMessage, SystemMessage])
@pytest.mark.parametrize("last", ["B2", "<private>PRIV1</private>", "BLOCKED1", "REMOVED1"])
async def test_a_summary_may_retell_what_stands_after_it(open_thread, kind, last):
    thread = open_thread(summarizing(kind))
    await thread.chat("A1")
    for texts, digest in ([last], "A1 B2"), (["C3", "D4"], "A1 B2 C3 D4"):
        await thread.chat(*texts)
        said, summaries = await thread.read()
        assert summaries[-1:] == ([digest] if last == "B2" else [])
        assert said[0] == ("A1", "Noted.")
        assert not re.search("PRIV|BLOCKED|REMOVED", str(said))


async def test_a_private_passage_that_is_in_no_message_is_not_retold(open_thread):
    def summarize(state):
        return {"messages": [HumanMessage(digest_of(state["question"]), name="digest")]}

    thread = open_thread(lambda saver: chain(saver, summarize, state=Asked))
    thread.graph.invoke({"messages": ["A1"], "question": "<private>PRIV1</private>"}, at("t"))
    assert await thread.read() == ([("A1", None)], [])


@pytest.mark.parametrize("first", ["A1", "<private>PRIV1</private>", "BLOCKED1"])
async def test_the_hosts_own_summary_is_judged_by_what_it_replaced(open_thread, first):
    thread = open_thread()
    await thread.chat(first)
    summary = HumanMessage(digest_of(first), name="digest")
    replacement = {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), summary]}
    thread.graph.update_state(at("t"), replacement, "model")
    assert await thread.read() == ([], ["A1"] if first == "A1" else [])


@both_durabilities
@pytest.mark.parametrize("blocked", [0, 1, 2])
async def test_an_excluded_turn_is_neither_split_nor_retold(open_thread, durability, blocked):
    thread, texts = open_thread(), ["A1", "B2", "C3", "D4"]
    await thread.chat(*texts[:blocked], "BLOCKED1", *texts[blocked:], durability=durability)
    assert await thread.read() == ([(text, f"Re {text.lower()}") for text in texts], [])


@pytest.mark.parametrize(
    "between",
    [
        HumanMessage("Digest: BLOCKED1", name="digest"),
        HumanMessage("A task ended.", additional_kwargs={"lc_source": "async_subagent"}),
    ],
)
async def test_nothing_parts_a_blocked_message_from_its_refusal(open_thread, between):
    thread = open_thread(lambda saver: chain(saver, writes(between), writes(AIMessage(REFUSAL))))
    await thread.chat("BLOCKED1")
    assert "BLOCKED1" not in str((await thread.sessions.inspect("t")).events[:])


@both_durabilities
@pytest.mark.parametrize(("keep", "pruned"), [(2, False), (3, False), (4, False), (2, True)])
async def test_each_review_sends_only_the_new_turn(open_thread, durability, keep, pruned):
    thread = open_thread(lambda saver: agent(saver, keep))
    async with open_reviews(thread.sessions) as review:
        for text in "A1", "B2", "C3", "D4", "E5":
            await thread.chat(text, durability=durability)
            if pruned:
                thread.prune()
            sent = await review()
            assert re.findall(r'"assistantFinal": ?"(.*?)"', sent) == [f"Re {text.lower()}"]
            assert "Digest" not in sent


class StateOnly:
    """As release 0.2 read a thread: its newest state, in which a summary ends a turn."""

    def __init__(self, thread):
        self.thread, self.list_snapshots = thread, thread.sessions.list_snapshots

    def time_of(self, message):
        states = self.thread.graph.get_state_history(at("t"))
        holders = [each for each in states if message in each.values.get("messages", ())]
        ticks = holders[-1].config["configurable"]["checkpoint_id"].replace("-", "")
        return (int(ticks[:12] + ticks[13:16], 16) - 0x01B21DD213814000) // 10_000

    async def inspect(self, session_id):
        messages, events = self.thread.graph.get_state(at("t")).values["messages"], []
        if "Digest" in messages[0].text:
            summary, reply, *messages = messages
            events += coldsnap.turn_events(summary=summary.text, time=self.time_of(reply))
            events += coldsnap.turn_events(assistant=reply.text, time=self.time_of(reply))
        for prompt, reply in zip(messages[::2], messages[1::2], strict=True):
            time = self.time_of(prompt)
            events += coldsnap.turn_events(user=prompt.text, assistant=reply.text, time=time)
        [snapshot] = await self.list_snapshots()
        return coldsnap.Inspection(header=snapshot.header, events=events)


async def test_what_was_reviewed_from_the_state_alone_stays_reviewed(open_thread):
    thread, reviews = open_thread(), InMemoryReviews()
    async with open_reviews(StateOnly(thread), reviews) as review:
        for text in "A1", "B2", "C3", "D4", "E5":
            await thread.chat(text)
            assert text in await review()
    thread.graph.update_state(at("t"), {"messages": []}, "model")  # Only a new revision.
    async with open_reviews(thread.sessions, reviews) as review:
        assert await review() == ""
