"""A LangGraph's threads, as a `SessionPersistence`. Needs the `langgraph` extra."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from anyio.from_thread import check_cancelled

from coldsnap.adapters.frameworks.conversations import (
    Conversations,
    FrameworkMessage,
    needs_time,
    no_such,
)
from coldsnap.adapters.frameworks.langgraph_tables import (
    Checkpoint,
    PostgresTables,
    SqliteTables,
    ends_of,
)
from coldsnap.adapters.frameworks.owners import Owners
from coldsnap.ports.errors import BackendError, CorruptSession, MissingExtra
from coldsnap.ports.turns import Work

try:
    from langchain_core.messages import (
        AIMessage,
        BaseMessage,
        ToolCall,
        ToolMessage,
        convert_to_messages,
    )
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.pregel import Pregel

    from coldsnap.adapters.frameworks.langgraph_history import (
        NOT_MESSAGES,
        Key,
        ThreadHistory,
        is_human,
        keys_of,
    )
    from coldsnap.adapters.frameworks.langgraph_summaries import Summaries
except ImportError as error:
    raise MissingExtra("langgraph") from error

__all__ = ["LangGraphSessions"]

_UUID_EPOCH = 0x01B21DD213814000  # 1970, in tenths of a microsecond since 1582.
# As `HumanInTheLoopMiddleware` words it.
_REJECTION = re.compile(r"User rejected the tool call for `[^`]*` with reason: (.+)", re.DOTALL)


class LangGraphSessions(Conversations):
    """Lists threads straight from the saver's tables, and reads one through the graph.

    It writes nothing. With `SqliteSaver` or `PostgresSaver` it runs on trio too.

    Args:
        graph: Compiled with a SQLite or PostgreSQL saver, whose `setup()` has run.
        database: The saver's file, or its `postgresql://` URL.
        owners: Given thread ids, gives `{id: user id}`. It may be async; a plain function runs in
            a thread. A thread that it leaves out is `missing-cwd`, and never reviewed.
        secret: As for `coldsnap.user_cwd`.
        messages_key: Where the graph's state has its messages.
        is_summary: Says which messages the Host's own summarizer wrote.
        exclude: Given a message, says whether to keep its whole turn out of reviews.
    """

    def __init__(
        self,
        graph: Pregel[Any, Any, Any, Any],
        database: str | os.PathLike[str],
        *,
        owners: Owners,
        secret: bytes = b"",
        messages_key: str = "messages",
        is_summary: Callable[[BaseMessage], bool] | None = None,
        exclude: Callable[[BaseMessage], bool] | None = None,
    ) -> None:
        super().__init__(owners, secret)
        if not isinstance(saver := getattr(graph, "checkpointer", None), BaseCheckpointSaver):
            raise ValueError("the graph must be compiled with a checkpointer")
        if "__previous__" in graph.channels:
            raise ValueError(
                "an @entrypoint graph cannot be read, since it stores no messages of its own. "
                "Use a StateGraph, or give coldsnap the turns through a SessionPersistence"
            )
        if messages_key not in graph.channels:
            raise ValueError(f"the graph's state has no {messages_key!r}; set messages_key")
        place = os.fspath(database)
        is_url = place.startswith(("postgresql://", "postgres://"))
        if not is_url and ("://" in place or "Postgres" in type(saver).__name__):
            raise ValueError("database must be the saver's SQLite file, or its postgresql:// URL")
        self._tables = PostgresTables(place) if is_url else SqliteTables(place)
        self._graph, self._saver = graph, saver
        self._key, self._is_summary, self._exclude = messages_key, is_summary, exclude

    def _revisions(self, ids: Sequence[str] | None) -> dict[str, str]:
        return self._tables.revisions(ids)

    def _times(self, revision: str) -> tuple[int, int | None]:
        ends = ends_of(revision)
        return _time_of(ends.oldest) or 0, _time_of(ends.latest)

    def _read(self, session_id: str) -> tuple[str, list[FrameworkMessage]]:
        if (revision := self._revisions([session_id]).get(session_id)) is None:
            raise no_such(session_id)
        stored, newest = self._tables.thread(session_id, self._key), ends_of(revision).newest
        checkpoint = next((each for each in stored.checkpoints if each.id == newest), None)
        converted = None
        if checkpoint and self._saver.get_tuple(_config(session_id, checkpoint)):
            messages_at = partial(self._messages_at, session_id)
            serde = self._saver.serde
            history = ThreadHistory(stored, newest, self._key, serde, messages_at, self._retells)
            messages: list[tuple[Key, BaseMessage]] = []
            for each in (checkpoint, *history.unfinished_subgraphs()):
                held, known = messages_at(each), dict(messages)
                if each is checkpoint:
                    held = [*history.trimmed(held), *held]
                messages += [p for p in zip(keys_of(held), held, strict=True) if p[0] not in known]
            converted = list(self._converted(messages, history))
        if self._revisions([session_id]).get(session_id) != revision:
            # No listing gives this revision, so the freeze refuses the Session as unstable.
            revision += " and later"
        elif converted is None:
            raise BackendError("the graph's saver does not use the database that was named")
        return revision, converted or []

    def _messages_at(self, thread_id: str, checkpoint: Checkpoint) -> list[BaseMessage]:
        check_cancelled()
        # By its id, which leaves out a step that is half done. The saver alone would not do: only
        # the graph can rebuild a DeltaChannel. An async saver serves this call from its own loop.
        config = _config(thread_id, checkpoint)
        try:
            values = self._graph.get_state(config).values
        except ValueError:
            if not checkpoint.namespace:
                raise
            saved = self._saver.get_tuple(config)  # A subgraph that the graph does not know of.
            values = saved.checkpoint["channel_values"] if saved else {}
        try:
            return _as_messages(values.get(self._key) or [])
        except (AttributeError, *NOT_MESSAGES) as error:
            if checkpoint.namespace:  # A subgraph's state is its own affair.
                return []
            where = f"{self._key!r} of thread {thread_id!r}"
            raise CorruptSession(f"{where} is not a list of messages with roles") from error

    def _converted(
        self, messages: list[tuple[Key, BaseMessage]], history: ThreadHistory
    ) -> Iterator[FrameworkMessage]:
        calls: dict[str | None, ToolCall] = {}
        previous = None
        summaries = Summaries(history, messages, self._retells, self._is_excluded)
        for position, (key, original) in enumerate(messages):
            if message := self._convert(key, original, calls, history):
                if message.role == "summary":
                    text = message.text if summaries.may_show(key) else ""
                    message = message._replace(text=text, rest=summaries.rest_after(position))
                if needs_time(message, previous):
                    message = message._replace(time=_time_of(history.first_holder(key)))
                yield (previous := message)
            if self._is_excluded(original) and not (message and message.role == "summary"):
                yield FrameworkMessage("exclusion", "")

    def _is_excluded(self, message: BaseMessage) -> bool:
        return bool(self._exclude and self._exclude(message))

    def _retells(self, message: BaseMessage) -> bool:
        if "summarization" in str(message.additional_kwargs.get("lc_source")):
            return True
        return bool(self._is_summary and self._is_summary(message))

    def _convert(
        self,
        key: Key,
        message: BaseMessage,
        calls: dict[str | None, ToolCall],
        history: ThreadHistory,
    ) -> FrameworkMessage | None:
        text = str(message.text)
        source = message.additional_kwargs.get("lc_source")
        if isinstance(message, ToolMessage):
            call = calls.get(message.tool_call_id)
            name = (call["name"] if call else "") or message.name or ""
            rejection = _REJECTION.match(text) if source == "hitl_interrupt_decision" else None
            return FrameworkMessage(
                "tool",
                name.strip() or "tool",
                succeeded=message.status != "error",
                answer=history.answer_in(key) or (rejection[1] if rejection else None),
                work=_work(name, call["args"] if call else {}, message),
            )
        if self._retells(message):
            return FrameworkMessage("summary", text)
        if isinstance(message, AIMessage):
            calls |= {call["id"]: call for call in message.tool_calls}
            return FrameworkMessage("step" if message.tool_calls else "assistant", text)
        if not is_human(message):
            return None
        if source:  # Some middleware wrote it in the user's place.
            return FrameworkMessage("notice", text)
        if (words := history.persons_words(key, message)) is None:
            return FrameworkMessage("relay", "")
        return FrameworkMessage("user", words, whole=text)


def _work(name: str, arguments: dict[str, Any], result: ToolMessage) -> Work:
    """Of the tools of LangChain's own middleware. A Host's may take and return anything."""
    text = str(result.text)
    refused = result.status == "error" and text.startswith("User rejected the tool call for ")
    match name, arguments, result.artifact:
        case "shell", {"command": str(command)}, {"exit_code": int(code)}:
            return Work(command=command, exit_code=code, output=text if code else "")
        case "shell", {"command": str(command)}, _:
            return Work(command=command, refused=refused)
        case "write_file" | "edit_file", {"file_path": str(path)}, _:
            return Work(paths=(path,), refused=refused)
    return Work(refused=refused)


def _config(thread_id: str, checkpoint: Checkpoint) -> Any:
    place = {"checkpoint_ns": checkpoint.namespace, "checkpoint_id": checkpoint.id}
    return {"configurable": {"thread_id": thread_id, **place}}


def _as_messages(value: Any) -> list[BaseMessage]:
    # LangChain takes any bare string for the user's, though a node may have written it.
    if any(isinstance(each, str) for each in value):
        raise TypeError("a bare string does not say who wrote it")
    return convert_to_messages(value)


def _time_of(checkpoint_id: str) -> int | None:
    """The time in a version-6 UUID, which LangGraph's own ids are."""
    if checkpoint_id[13:15] != "-6":
        return None
    try:
        ticks = int(checkpoint_id[:8] + checkpoint_id[9:13] + checkpoint_id[15:18], 16)
    except ValueError:
        return None
    return (ticks - _UUID_EPOCH) // 10_000
