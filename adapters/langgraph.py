"""A LangGraph's threads, as a `SessionPersistence`. Needs the `langgraph` extra."""

import os
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import pairwise
from typing import Any

from anyio.from_thread import check_cancelled

from coldsnap.adapters.frameworks.conversations import (
    Conversations,
    FrameworkMessage,
    Owners,
    no_such,
    starts_turn,
)
from coldsnap.adapters.frameworks.langgraph_tables import (
    ChannelWrite,
    PostgresTables,
    SqliteTables,
    ends_of,
)
from coldsnap.ports.errors import BackendError, CorruptSession, MissingExtra

try:
    from langchain_core.messages import AIMessage, BaseMessage, ToolMessage, convert_to_messages
    from langgraph.checkpoint.base import BaseCheckpointSaver
    from langgraph.pregel import Pregel
except ImportError as error:
    raise MissingExtra("langgraph") from error

__all__ = ["LangGraphSessions"]

_UUID_EPOCH = 0x01B21DD213814000  # 1970, in tenths of a microsecond since 1582.
_NOT_MESSAGES = (ValueError, TypeError, NotImplementedError)

# A message's id, or its position where it has none, and its text, which an edit changes.
_Key = tuple[str | int, str]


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
    ) -> None:
        super().__init__(owners, secret)
        if not isinstance(saver := getattr(graph, "checkpointer", None), BaseCheckpointSaver):
            raise ValueError("the graph must be compiled with a checkpointer")
        if messages_key not in graph.channels:
            raise ValueError(f"the graph's state has no {messages_key!r}; set messages_key")
        place = os.fspath(database)
        is_url = place.startswith(("postgresql://", "postgres://"))
        if not is_url and ("://" in place or "Postgres" in type(saver).__name__):
            raise ValueError("database must be the saver's SQLite file, or its postgresql:// URL")
        self._tables = PostgresTables(place) if is_url else SqliteTables(place)
        self._graph, self._serde = graph, saver.serde
        self._key, self._is_summary = messages_key, is_summary

    def _revisions(self, ids: Sequence[str] | None) -> dict[str, str]:
        return self._tables.revisions(ids)

    def _times(self, revision: str) -> tuple[int, int | None]:
        oldest, newest = ends_of(revision)
        return _time_of(oldest) or 0, _time_of(newest)

    def _read(self, session_id: str) -> tuple[str, list[FrameworkMessage]]:
        if (revision := self._revisions([session_id]).get(session_id)) is None:
            raise no_such(session_id)
        _, newest = ends_of(revision)
        messages = self._messages_at(session_id, newest)
        converted = list(self._converted(messages or [], self._dating(session_id, newest)))
        if self._revisions([session_id]).get(session_id) != revision:
            # No listing gives this revision, so the freeze refuses the Session as unstable.
            revision += " and later"
        elif messages is None:
            raise BackendError("the graph's saver does not use the database that was named")
        return revision, converted

    def _messages_at(self, thread_id: str, checkpoint_id: str) -> list[BaseMessage] | None:
        """None if the saver has no such checkpoint."""
        check_cancelled()
        # By its id, which leaves out a step that is half done. The saver alone would not do: only
        # the graph can rebuild a DeltaChannel. An async saver serves this call from its own loop.
        place = {"thread_id": thread_id, "checkpoint_ns": "", "checkpoint_id": checkpoint_id}
        state = self._graph.get_state({"configurable": place})
        if state.created_at is None:
            return None
        try:
            return _as_messages(state.values.get(self._key) or [])
        except _NOT_MESSAGES as error:
            where = f"{self._key!r} of thread {thread_id!r}"
            raise CorruptSession(f"{where} is not a list of messages with roles") from error

    def _dating(self, thread_id: str, newest: str) -> Callable[[_Key], int | None]:
        """A message has no time, so it gets that of the first checkpoint that holds it."""
        history = self._tables.history(thread_id, self._key)
        line = _line_to(newest, history.parents)
        following = dict(pairwise(line))
        first: dict[_Key, str] = {}
        for write in sorted(history.writes):
            if checkpoint_id := following.get(write.checkpoint_id):
                for key in self._input_in(write):
                    first.setdefault(key, checkpoint_id)

        @cache
        def held_by(checkpoint_id: str) -> set[_Key]:
            return set(_keys(self._messages_at(thread_id, checkpoint_id) or []))

        def time_of(key: _Key) -> int | None:
            # Searching is slow, and is for a message with no write: `durability="exit"` keeps none.
            return _time_of(
                first.get(key)
                or line[bisect_left(line, True, hi=len(line) - 1, key=lambda c: key in held_by(c))]
            )

        return time_of

    def _input_in(self, write: ChannelWrite) -> list[_Key]:
        """Nothing for a write with answers or removals: it may be putting old messages back."""
        value = self._serde.loads_typed((write.type, write.value))
        with suppress(*_NOT_MESSAGES):  # A reducer may take anything.
            messages = _as_messages(value if isinstance(value, list) else [value])
            if all(each.id and each.type in ("human", "system") for each in messages):
                return _keys(messages)
        return []

    def _converted(
        self, messages: Sequence[BaseMessage], time_of: Callable[[_Key], int | None]
    ) -> Iterator[FrameworkMessage]:
        calls: dict[str | None, str] = {}
        previous = None
        for key, original in zip(_keys(messages), messages, strict=True):
            if message := self._convert(original, calls):
                time = time_of(key) if starts_turn(message, previous) else None
                yield (previous := message._replace(time=time))

    def _convert(
        self, message: BaseMessage, calls: dict[str | None, str]
    ) -> FrameworkMessage | None:
        text = str(message.text)
        source = message.additional_kwargs.get("lc_source")
        if isinstance(message, ToolMessage):
            name = calls.get(message.tool_call_id) or message.name or ""
            return FrameworkMessage(
                "tool", name.strip() or "tool", succeeded=message.status != "error"
            )
        if "summarization" in str(source) or (self._is_summary and self._is_summary(message)):
            return FrameworkMessage("summary", text)
        if isinstance(message, AIMessage):
            calls |= {call["id"]: call["name"] for call in message.tool_calls}
            return FrameworkMessage("step" if message.tool_calls else "assistant", text)
        if getattr(message, "role", message.type) in ("human", "user", "HumanMessageChunk"):
            # With a source, some middleware wrote it in the user's place.
            return FrameworkMessage("notice" if source else "user", text)
        return None


def _as_messages(value: Any) -> list[BaseMessage]:
    # LangChain takes any bare string for the user's, though a node may have written it.
    if any(isinstance(each, str) for each in value):
        raise TypeError("a bare string does not say who wrote it")
    return convert_to_messages(value)


def _keys(messages: Sequence[BaseMessage]) -> list[_Key]:
    return [(each.id or position, str(each.text)) for position, each in enumerate(messages)]


def _line_to(newest: str, parents: dict[str, str | None]) -> list[str]:
    """Its ancestors, oldest first, and itself. Time travel leaves other branches beside them."""
    line, unvisited = [newest], dict(parents)
    while (parent := unvisited.pop(line[-1], None)) in unvisited:
        line.append(parent)
    return line[::-1]


def _time_of(checkpoint_id: str) -> int | None:
    """The time in a version-6 UUID, which LangGraph's own ids are."""
    if checkpoint_id[13:15] != "-6":
        return None
    try:
        ticks = int(checkpoint_id[:8] + checkpoint_id[9:13] + checkpoint_id[15:18], 16)
    except ValueError:
        return None
    return (ticks - _UUID_EPOCH) // 10_000
