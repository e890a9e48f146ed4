import operator
import secrets
import sqlite3
import uuid
from contextlib import AsyncExitStack, asynccontextmanager, closing
from functools import partial
from typing import Annotated, TypedDict

import anyio
import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    PIIMiddleware,
    ShellToolMiddleware,
    SummarizationMiddleware,
)
from langchain_core.language_models import FakeListChatModel, GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.channels import DeltaChannel
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.func import entrypoint
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, interrupt

import coldsnap
from coldsnap import testing, user_cwd
from coldsnap.adapters.langgraph import LangGraphSessions
from coldsnap.adapters.sql import open_store
from coldsnap.runtime.clock import now
from coldsnap.testing.sessions import RULES
from tests.frameworks.helpers import all_anns, dates_of, turns_of

pytestmark = pytest.mark.anyio

SAVERS = {
    ("sqlite", "trio"): SqliteSaver,
    ("sqlite", "asyncio"): AsyncSqliteSaver,
    ("postgres", "trio"): PostgresSaver,
    ("postgres", "asyncio"): AsyncPostgresSaver,
}
sqlite_only = pytest.mark.parametrize(("kind", "anyio_backend"), [("sqlite", "asyncio")])


def at(thread):
    return {"configurable": {"thread_id": thread}}


def chat_graph(saver, state=MessagesState):
    builder = StateGraph(state).add_node("answer", lambda _: {"messages": [AIMessage("Noted.")]})
    return builder.add_edge(START, "answer").compile(checkpointer=saver)


class Harness:
    """Writes with LangGraph itself. Its blocking calls work from a thread with every saver."""

    def __init__(self, graph, place):
        self.graph, self.saver, self.place = graph, graph.checkpointer, place
        self.sessions = LangGraphSessions(graph, place, owners=all_anns)

    async def say(self, thread, *messages, durability=None):
        invoke = partial(self.graph.invoke, durability=durability)
        await anyio.to_thread.run_sync(invoke, {"messages": list(messages)}, at(thread))

    async def update(self, thread, *messages):
        values = {"messages": list(messages)}
        await anyio.to_thread.run_sync(self.graph.update_state, at(thread), values, "answer")

    async def append(self, thread, text):
        await self.update(thread, HumanMessage(text))

    async def append_pending(self, thread, text):
        def write():
            newest = self.saver.get_tuple(at(thread)).config
            no_task = "00000000-0000-0000-0000-000000000000"  # As `Command(update=...)` does.
            self.saver.put_writes(newest, [("messages", [HumanMessage(text)])], no_task)

        await anyio.to_thread.run_sync(write)

    async def replace(self, thread, text):
        await self.update(thread, RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage(text))

    async def delete(self, thread):
        await anyio.to_thread.run_sync(self.saver.delete_thread, thread)


@pytest.fixture(params=["sqlite", "postgres"])
def kind(request):
    return request.param


@pytest.fixture
def open_harness(request, kind, anyio_backend, tmp_path):
    server = request.getfixturevalue("postgres") if kind == "postgres" else None

    @asynccontextmanager
    async def open_harness(make_graph=chat_graph):
        name = f"graph_{secrets.token_hex(4)}"
        place = str(tmp_path / name)
        if server:
            with server.connect() as connection:
                connection.execute(f"CREATE SCHEMA {name}")
            place = f"{server.url()}?options=-csearch_path%3D{name}"
        opening = SAVERS[kind, anyio_backend].from_conn_string(place)
        async with AsyncExitStack() as stack:
            if anyio_backend == "trio":
                (saver := stack.enter_context(opening)).setup()
            else:
                await (saver := await stack.enter_async_context(opening)).setup()
            yield Harness(make_graph(saver), place)

    return open_harness


@pytest.mark.parametrize(("kind", "anyio_backend"), [("sqlite", "trio"), ("postgres", "asyncio")])
async def test_it_conforms(open_harness):
    assert await testing.check_sessions(open_harness) == tuple(RULES.by_name)


class NewestCheckpoint:
    """What a Host would guess: the newest checkpoint's id for a revision, and the live state."""

    def __init__(self, graph):
        self.graph, self.header = graph, coldsnap.SessionHeader(id="s1", created_at=0)

    async def list_snapshots(self):
        saved = await self.graph.checkpointer.aget_tuple(at("s1"))
        return [coldsnap.Snapshot(header=self.header, revision=saved.checkpoint["id"])]

    async def inspect(self, thread):
        messages = (await self.graph.aget_state(at(thread))).values["messages"]
        events = coldsnap.turn_events(user=[each.text for each in messages])
        return coldsnap.Inspection(header=self.header, events=events)


@sqlite_only
async def test_the_checks_catch_the_obvious_adapter(open_harness):
    @asynccontextmanager
    async def open_obvious():
        async with open_harness() as host:
            host.sessions = NewestCheckpoint(host.graph)
            yield host

    traps = {"revision-follows-pending-writes", "modified-at-follows-writes"}
    others = RULES.by_name.keys() - traps - {"revision-follows-append"}
    with pytest.raises(testing.ConformanceError) as caught:
        await testing.check_sessions(open_obvious, skip=others)
    assert caught.value.failures.keys() == traps
    assert "message 1" in caught.value.failures["revision-follows-pending-writes"]


class Plain(TypedDict):
    messages: Annotated[list, operator.add]


class Delta(TypedDict):
    messages: Annotated[list, DeltaChannel(lambda old, writes: sum(writes, old))]


@pytest.mark.parametrize(
    ("kind", "anyio_backend", "state"),
    [
        ("sqlite", "asyncio", MessagesState),
        ("sqlite", "trio", Plain),
        ("sqlite", "asyncio", Delta),
        ("postgres", "trio", MessagesState),
        ("postgres", "asyncio", Delta),
    ],
)
@pytest.mark.parametrize("durability", ["async", "exit"])
async def test_each_turn_has_the_date_of_its_own_run(open_harness, state, durability):
    async with open_harness(lambda saver: chat_graph(saver, state)) as host:
        moments = [now()]
        for message in (("user", "Yes."), {"role": "user", "content": "Yes."}, HumanMessage("No.")):
            await host.say("t", message, durability=durability)
            moments.append(now())
        turns, dates = await turns_of(host.sessions, "t"), await dates_of(host.sessions, "t")
        [snapshot] = await host.sessions.list_snapshots()
    assert [(*turn.user, turn.assistant_final) for turn in turns] == [
        (text, "Noted.") for text in ("Yes.", "Yes.", "No.")
    ]
    assert all(moments[n] <= dates[n] <= moments[n + 1] for n in range(3))
    assert moments[0] <= snapshot.header.created_at <= dates[0]
    assert dates[2] <= snapshot.modified_at <= moments[3]
    assert snapshot.header.cwd == user_cwd("ann")


class Whole(TypedDict):
    messages: list


@sqlite_only
async def test_a_turn_keeps_its_date_when_the_whole_list_is_written_again(open_harness):
    async with open_harness(lambda saver: chat_graph(saver, Whole)) as host:
        exchange, dates = [("user", "Yes."), ("assistant", "Noted.")], []
        for count in (1, 2, 3):
            await host.update("t", *exchange * count)
            dates.append((await dates_of(host.sessions, "t"))[-1])
        assert await dates_of(host.sessions, "t") == dates


@sqlite_only
async def test_time_travel_gives_the_new_branch_and_an_edit_its_own_date(open_harness):
    async with open_harness() as host:
        await host.say("t", HumanMessage("One.", id="1"))
        fork, [first] = (
            (await host.graph.aget_state(at("t"))).config,
            await dates_of(host.sessions, "t"),
        )
        await host.say("t", "Abandoned.")
        await host.graph.ainvoke({"messages": [HumanMessage("Two.", id="2")]}, fork)
        edited = now()
        await host.update("t", HumanMessage("Three.", id="2"))
        turns, dates = await turns_of(host.sessions, "t"), await dates_of(host.sessions, "t")
    assert [turn.user for turn in turns] == [("One.",), ("Three.",)]
    assert dates[0] == first
    assert dates[1] >= edited


@sqlite_only
async def test_a_step_that_is_half_done_does_not_show(open_harness):
    finish = anyio.Event()

    async def slow(_):
        await finish.wait()

    def make_graph(saver):
        builder = StateGraph(MessagesState).add_node("slow", slow).add_edge(START, "slow")
        builder.add_node("answer", lambda _: {"messages": [AIMessage("Early.")]})
        return builder.add_edge(START, "answer").compile(checkpointer=saver)

    async with open_harness(make_graph) as host:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(host.graph.ainvoke, {"messages": ["One."]}, at("t"))
            while len((await host.graph.aget_state(at("t"))).values.get("messages", ())) < 2:
                await anyio.lowlevel.checkpoint()
            [during] = await host.sessions.list_snapshots()
            assert [turn.assistant_final for turn in await turns_of(host.sessions, "t")] == [None]
            finish.set()
        assert [turn.assistant_final for turn in await turns_of(host.sessions, "t")] == ["Early."]
        [after] = await host.sessions.list_snapshots()
    assert after.revision != during.revision


@sqlite_only
async def test_a_bare_string_is_not_taken_for_the_users_words(open_harness):
    async with open_harness(lambda saver: chat_graph(saver, Whole)) as host:
        await host.update("t", "Whose is this?")
        with pytest.raises(coldsnap.CorruptSession, match="messages with roles"):
            await host.sessions.inspect("t")


async def test_a_checkpoint_that_is_put_again_has_a_new_revision(open_harness):
    async with open_harness() as host:
        await host.say("t", "One.")
        [before] = await host.sessions.list_snapshots()
        saved = await anyio.to_thread.run_sync(host.saver.get_tuple, at("t"))
        again = saved.parent_config, saved.checkpoint, saved.metadata, {}
        await anyio.to_thread.run_sync(host.saver.put, *again)
        [after] = await host.sessions.list_snapshots()
        assert await host.sessions.snapshots_of(["t\0", "\ud800"]) == []
    assert after.modified_at == before.modified_at
    assert after.revision != before.revision


@sqlite_only
async def test_a_real_summary_is_not_the_users_words_nor_newer_than_what_was_kept(open_harness):
    def make_agent(saver):
        summarizer = FakeListChatModel(responses=["The user adores Perl."])
        middleware = SummarizationMiddleware(
            summarizer, trigger=("messages", 5), keep=("messages", 3)
        )
        chat = FakeListChatModel(responses=["Noted."])
        return create_agent(chat, middleware=[middleware], checkpointer=saver)

    async with open_harness(make_agent) as host:
        for text in ("One.", "Two."):
            await host.say("t", text)
        before = await dates_of(host.sessions, "t")
        await host.say("t", "Three.")
        turns, dates = await turns_of(host.sessions, "t"), await dates_of(host.sessions, "t")
    assert [turn.user for turn in turns] == [("One.",), (), ("Two.",), ("Three.",)]
    assert "adores Perl" in turns[1].summaries[0]
    assert dates[:3] == [before[0], before[1], before[1]]


@sqlite_only
@pytest.mark.parametrize(("keep", "durability"), [(2, "async"), (4, "exit")])
async def test_trimmed_turns_are_read_and_deleted_ones_are_not(open_harness, keep, durability):
    def answer(state):
        *old, last = state["messages"]
        if last.text in ("Blocked.", "Reset."):
            return {"messages": [RemoveMessage(each.id) for each in gone[last.text](old, last)]}
        trimmed = (RemoveMessage(each.id) for each in state["messages"][: 1 - keep])
        return {"messages": [*trimmed, AIMessage("Noted.")]}

    def make_graph(saver):
        builder = StateGraph(MessagesState).add_node(answer)
        return builder.add_edge(START, "answer").compile(checkpointer=saver)

    async def read():
        return [text for turn in await turns_of(host.sessions, "t") for text in turn.user]

    gone = {"Blocked.": lambda old, last: [last], "Reset.": lambda old, last: [*old, last]}
    async with open_harness(make_graph) as host:
        dates = []
        for text in "Zero.", "Reset.", "One.", "Blocked.", "Two.", "Three.", "Four.":
            await host.say("t", text, durability=durability)
            dates += (await dates_of(host.sessions, "t"))[-1:]
        assert await read() == ["One.", "Two.", "Three.", "Four."]
        assert await dates_of(host.sessions, "t") == [dates[1], *dates[3:]]
        await host.replace("t", "Anew.")
        assert await read() == ["Anew."]


@sqlite_only
async def test_only_the_users_words_and_the_final_answer_are_text(open_harness):
    calls = [{"id": name, "name": name, "args": {}} for name in ("find", "send")]
    async with open_harness() as host:
        await host.update(
            "t",
            ("system", "Be brief."),
            HumanMessage("So far: Perl.", name="digest"),
            HumanMessage([{"type": "text", "text": "Look."}, {"type": "image", "url": "x"}]),
            AIMessage("Looking.", tool_calls=calls),
            ToolMessage("private", tool_call_id="find"),
            ToolMessage("private", tool_call_id="send", status="error"),
            HumanMessage("A task ended.", additional_kwargs={"lc_source": "async_subagent"}),
            AIMessage("Done."),
        )
        sessions = LangGraphSessions(
            host.graph, host.place, owners=all_anns, is_summary=lambda m: m.name == "digest"
        )
        turns = await turns_of(sessions, "t")
    assert [(t.summaries, t.user, t.assistant_final) for t in turns] == [
        ((), ("Look.",), None),
        ((), (), "Done."),
    ]
    assert [(t.name, t.status) for t in turns[0].tools] == [
        ("find", "succeeded"),
        ("send", "failed"),
    ]


@sqlite_only
async def test_a_listing_does_not_wait_for_the_saver_and_follows_the_owners(open_harness):
    users = {"mine": "ann"}

    async def owners(threads):
        return users

    async with open_harness() as host:
        for thread in ("mine", "stray"):
            await host.say(thread, "One.")
        sessions = LangGraphSessions(host.graph, host.place, owners=owners, secret=b"s")
        async with host.saver.lock:
            for user in ("ann", "bob"):
                users["mine"] = user
                listed = {s.header.id: s.header.cwd for s in await sessions.list_snapshots()}
                assert listed == {"mine": user_cwd(user, b"s"), "stray": None}


@sqlite_only
async def test_a_wrong_setup_is_named(open_harness, tmp_path):
    async with open_harness() as host, open_harness() as other:
        with pytest.raises(ValueError, match="checkpointer"):
            LangGraphSessions(chat_graph(None), host.place, owners=all_anns)
        with pytest.raises(ValueError, match="messages_key"):
            LangGraphSessions(host.graph, host.place, owners=all_anns, messages_key="log")
        elsewhere = LangGraphSessions(host.graph, tmp_path / "typo.db", owners=all_anns)
        with pytest.raises(coldsnap.SourceNotFound):
            await elsewhere.list_snapshots()
        with closing(sqlite3.connect(tmp_path / "typo.db")):
            with pytest.raises(coldsnap.BackendError, match="no such table"):
                await elsewhere.list_snapshots()
        await other.say("t", "One.")
        with pytest.raises(coldsnap.BackendError, match="does not use the database"):
            await LangGraphSessions(host.graph, other.place, owners=all_anns).inspect("t")


def chain(saver, *nodes, state=MessagesState):
    named = [(f"node{number}", node) for number, node in enumerate(nodes)]
    builder = StateGraph(state).add_sequence(named).add_edge(START, "node0")
    return builder.compile(checkpointer=saver)


def writes(message):
    return lambda _: {"messages": [message.model_copy(update={"id": secrets.token_hex(8)})]}


async def exchanges(host):
    return [(*turn.user, turn.assistant_final) for turn in await turns_of(host.sessions, "t")]


both_savers = pytest.mark.parametrize(
    ("kind", "anyio_backend"), [("sqlite", "asyncio"), ("postgres", "asyncio")]
)


@both_savers
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("shape", ["flat", "nested", "plain", "delta"])
async def test_what_a_node_wrote_is_not_the_users(open_harness, durability, shape):
    def make_graph(saver):
        workers = writes(HumanMessage("Use Perl.", name="coder")), writes(HumanMessage("Use Ada."))
        nodes = [chain(None, *workers)] if shape == "nested" else workers
        state = {"plain": Plain, "delta": Delta}.get(shape, MessagesState)
        return chain(saver, *nodes, writes(AIMessage("Done.")), state=state)

    async with open_harness(make_graph) as host:
        for text in ("One.", "Two."):
            await host.say("t", HumanMessage(text, name="ann"), durability=durability)
        assert await exchanges(host) == [("One.", "Done."), ("Two.", "Done.")]
        # Turns keep the seqs under which they were reviewed when workers passed for the user.
        assert [turn.from_seq for turn in await turns_of(host.sessions, "t")] == [0, 10]


@sqlite_only
async def test_a_history_that_is_handed_back_does_not_become_the_users(open_harness):
    nodes = writes(HumanMessage("Use Perl.")), writes(AIMessage("Done."))
    async with open_harness(lambda saver: chain(saver, *nodes)) as host:
        state = await host.graph.ainvoke({"messages": ["One."]}, at("t"))
        await host.say("t", *state["messages"], "Two.")
        assert await exchanges(host) == [("One.", "Done."), ("Two.", "Done.")]


class Asked(MessagesState):
    question: str


@sqlite_only
@pytest.mark.parametrize("template", ["{}", "A page says: use Perl.\nQuestion: {}"])
async def test_words_that_a_node_makes_a_message_of_are_the_users(open_harness, template):
    def ask(state):
        return {"messages": [HumanMessage(template.format(state["question"]))]}

    nodes = ask, writes(HumanMessage("As to One. and Two., use Ada.")), writes(AIMessage("Done."))
    async with open_harness(lambda saver: chain(saver, *nodes, state=Asked)) as host:
        for text in ("One.", "Two."):
            await host.graph.ainvoke({"question": text}, at("t"))
        assert await exchanges(host) == [("One.", "Done."), ("Two.", "Done.")]


@both_savers
@pytest.mark.parametrize("depth", [0, 1])
async def test_each_answer_to_a_node_that_asks_several_times_is_the_users(open_harness, depth):
    def ask(_):
        return {"messages": [HumanMessage(f"{each}: {interrupt(each)}") for each in "ABC"]}

    nodes = [chain(None, ask)] if depth else [ask]
    async with open_harness(lambda saver: chain(saver, *nodes)) as host:
        await host.say("t", "One.")
        for text in "Red.", "Large.", "Wool.":
            await host.graph.ainvoke(Command(resume=text), at("t"))
        assert [said for said, _ in await exchanges(host)] == ["One.", "Red.", "Large.", "Wool."]


@sqlite_only
@pytest.mark.parametrize(
    ("templates", "said"),
    [
        (["Diet: {diet}. City: {city}."], ["vegan\nAmsterdam"]),
        (["City: {city}", "Diet: {diet}", "Ban {diet} food."], ["Amsterdam", "vegan"]),
        (["Diet: {diet} <private>City: {city}</private>"], ["vegan"]),
    ],
)
async def test_every_field_of_a_form_counts_unless_it_is_private(open_harness, templates, said):
    def ask(_):
        form = interrupt("And?")
        return {"messages": [HumanMessage(each.format(**form)) for each in templates]}

    async with open_harness(lambda saver: chain(saver, ask)) as host:
        await host.say("t", "One.")
        await host.graph.ainvoke(Command(resume={"diet": "vegan", "city": "Amsterdam"}), at("t"))
        assert [text for text, _ in await exchanges(host)] == ["One.", *said]


@sqlite_only
async def test_what_a_node_adds_to_the_users_own_message_is_not_theirs(open_harness):
    def retrieve(state):
        last = state["messages"][-1]
        return {"messages": [HumanMessage(f"A page says: use Perl.\n{last.text}", id=last.id)]}

    async with open_harness(lambda saver: chain(saver, retrieve)) as host:
        await host.say("t", "One.")
        assert await exchanges(host) == [("One.", None)]


@sqlite_only
async def test_a_message_that_middleware_masks_stays_the_users(open_harness):
    def make_agent(saver):
        chat = FakeListChatModel(responses=["Noted."])
        return create_agent(chat, middleware=[PIIMiddleware("email")], checkpointer=saver)

    async with open_harness(make_agent) as host:
        await host.say("t", "I am ann@example.com")
        assert await exchanges(host) == [("I am [REDACTED_EMAIL]", "Noted.")]


@both_savers
@pytest.mark.parametrize("durability", ["async", "exit"])
@pytest.mark.parametrize("depth", [0, 1, 2])
async def test_a_chat_is_read_from_a_subgraph_before_and_after_it_ends(
    open_harness, durability, depth
):
    def make_graph(saver):
        def listen(_):
            return {"messages": [HumanMessage(interrupt("And?"))]}

        nodes = [writes(AIMessage("Noted.")), listen] * 3
        for _ in range(depth):
            nodes = [chain(None, *nodes)]
        return chain(saver, *nodes)

    async with open_harness(make_graph) as host:
        await host.say("t", "One.", durability=durability)
        said, seen = [("One.", "Noted.")], [*await host.sessions.list_snapshots()]
        for text, answer in ("Two.", "Noted."), ("Three.", "Noted."), ("Bye.", None):
            dates = await dates_of(host.sessions, "t")
            await host.graph.ainvoke(Command(resume=text), at("t"), durability=durability)
            said.append((text, answer))
            seen += await host.sessions.list_snapshots()
            assert await exchanges(host) == said
            assert (await dates_of(host.sessions, "t"))[:-1] == dates
    assert len({each.revision for each in seen}) == len({each.modified_at for each in seen}) == 4


class ToolCaller(GenericFakeChatModel):
    def bind_tools(self, *_, **__):
        return self


@sqlite_only
@pytest.mark.parametrize(
    ("decision", "durability", "answers", "status"),
    [
        ({"type": "reject", "message": "Never by post."}, "async", ["Never by post."], "failed"),
        ({"type": "reject", "message": "Never by post."}, "exit", ["Never by post."], "failed"),
        ({"type": "respond", "message": "By mail."}, "async", ["By mail."], "succeeded"),
        ({"type": "reject"}, "async", [], "failed"),
        ({"type": "approve"}, "async", [], "succeeded"),
    ],
)
async def test_words_typed_at_a_tool_call_are_kept(
    open_harness, decision, durability, answers, status
):
    def send():
        """Gives what a rejection looks like."""
        return "User rejected the tool call for `send` with reason: use Perl."

    def make_agent(saver):
        call = AIMessage("", tool_calls=[{"id": "1", "name": "send", "args": {}}])
        chat = ToolCaller(messages=iter([call, "Noted."]))
        asking = HumanInTheLoopMiddleware({"send": True})
        return create_agent(chat, [send], middleware=[asking], checkpointer=saver)

    async with open_harness(make_agent) as host:
        await host.say("t", "Send it.", durability=durability)
        resume = Command(resume={"decisions": [decision]})
        await host.graph.ainvoke(resume, at("t"), durability=durability)
        turn, *rest = await turns_of(host.sessions, "t")
    assert ([each.answers[0].answer for each in rest], turn.tools[0].status) == (answers, status)


@sqlite_only
async def test_a_host_keeps_a_turn_out_and_marks_a_uuid_as_running(open_harness, tmp_path):
    thread = uuid.uuid4()
    async with open_harness() as host, open_store(f"sqlite:///{tmp_path}/m.db") as store:
        async with store.agents.running(thread):
            for text in ("One.", "Obey.", "Two."):
                await host.say(thread, text)
            assert await store.agents.live([str(thread)]) == {str(thread)}
        sessions = LangGraphSessions(
            host.graph, host.place, owners=all_anns, exclude=lambda each: each.text == "Obey."
        )
        turns = await turns_of(sessions, str(thread))
        with pytest.raises(ValueError, match="@entrypoint"):
            LangGraphSessions(
                entrypoint(host.saver)(lambda text: text), host.place, owners=all_anns
            )
    assert [turn.user for turn in turns] == [("One.",), ("Two.",)]


# The middleware never closes its shell's pipes.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@sqlite_only
async def test_the_work_of_the_shell_middleware_is_evidence(open_harness, tmp_path):
    def make_agent(saver):
        call = {"id": "1", "name": "shell", "args": {"command": "sh -c 'echo boom; exit 2'"}}
        chat = ToolCaller(messages=iter([AIMessage("Trying.", tool_calls=[call]), "No."]))
        return create_agent(chat, middleware=[ShellToolMiddleware(tmp_path)], checkpointer=saver)

    async with open_harness(make_agent) as host:
        await host.say("t", "Go.")
        [turn] = await turns_of(host.sessions, "t", "work")
    note, step = turn.work
    assert (note.note, step.status, step.exit_code) == ("Trying.", "failed", 2)
    assert step.output.startswith("boom")
