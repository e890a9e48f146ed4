"""What the adapters over a framework's own tables share: owners, Snapshots, turns and SQLite."""

import json
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cache
from itertools import chain, pairwise, zip_longest
from pathlib import Path
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from coldsnap.adapters.frameworks.owners import OwnerLookup, Owners, UserIds
from coldsnap.ports._internal.paths import is_url
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.ports.errors import BackendError, SourceNotFound
from coldsnap.ports.sessions import Inspection, SessionHeader, Snapshot
from coldsnap.ports.turns import Excerpt, Work, turn_events
from coldsnap.ports.users import user_cwd
from coldsnap.runtime.threads import run_blocking

TIMEOUT = 30
_build_header, _build_snapshot = bulk_builder(SessionHeader), bulk_builder(Snapshot)

# What becomes of the rest of a turn in which a summary stands. It is `joined` to the turn's start,
# is `apart` in a turn of its own, or is `orphaned` because the start is no longer stored.
Rest = Literal["joined", "apart", "orphaned"]


class FrameworkMessage(NamedTuple):
    """`text` is a tool's name for a `tool`, and `answer` what the person typed in its stead.

    A `step` is what the assistant says on its way. A `notice` and a `relay` stand in the user's
    place without being the user's: the first opens a turn, the second is a part of one. An
    `exclusion` keeps its turn out. Only the `time` of a turn's first message is used.
    A `summary` that must stay out has no text, so that the turns after it keep their seqs.
    """

    role: Literal["user", "notice", "relay", "summary", "assistant", "step", "tool", "exclusion"]
    text: str
    time: int | None = None
    succeeded: bool = True
    answer: str | None = None
    whole: str | None = None
    """The message from which the user's `text` was cut. Reviews know it by this."""
    work: Work = Work()
    rest: Rest = "apart"


class Conversations(ABC):
    """A `SessionPersistence`, with lookup, given two blocking reads of the tables."""

    def __init__(self, owners: Owners, secret: bytes) -> None:
        if not isinstance(secret, bytes):
            raise TypeError(f"secret must be bytes, not {type(secret).__name__}")
        self._owners, self._secret = OwnerLookup(owners), secret
        self._listed: dict[str, Snapshot] = {}

    @abstractmethod
    def _revisions(self, ids: Sequence[str] | None) -> dict[str, str]:
        """By id, of these conversations or of all.

        Strings alone, since objects by the thousand would set off the Host's garbage collector.
        """

    @abstractmethod
    def _times(self, revision: str) -> tuple[int, int | None]:
        """`created_at` and `modified_at`, which a revision holds."""

    @abstractmethod
    def _read(self, session_id: str) -> tuple[str, list[FrameworkMessage]]:
        """The messages, after the revision that they belong to."""

    async def list_snapshots(self) -> Sequence[Snapshot]:
        self._listed = listed = await self._snapshots(await run_blocking(self._revisions, None))
        return list(listed.values())

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        found = await run_blocking(self._revisions, list(session_ids))
        wanted = {each: found[each] for each in session_ids if each in found}
        return list((await self._snapshots(wanted)).values())

    async def inspect(self, session_id: str) -> Inspection:
        revision, messages = await run_blocking(self._read, session_id)
        [snapshot] = (await self._snapshots({session_id: revision})).values()
        events = await run_blocking(_events, messages)
        return Inspection(header=snapshot.header, events=events, revision=revision)

    async def _snapshots(self, revisions: dict[str, str]) -> dict[str, Snapshot]:
        if not revisions:
            return {}
        users = await self._owners.of(list(revisions))
        return await run_blocking(self._owned, revisions, users)

    def _owned(self, revisions: dict[str, str], users: UserIds) -> dict[str, Snapshot]:
        @cache
        def cwd_of(user_id: str | None) -> str | None:
            # An empty id is nobody's: all who are not signed in would share its memory.
            return None if user_id is None or user_id == "" else user_cwd(user_id, self._secret)

        return {
            session_id: self._snapshot(session_id, revision, cwd_of(users.get(session_id)))
            for session_id, revision in revisions.items()
        }

    def _snapshot(self, session_id: str, revision: str, cwd: str | None) -> Snapshot:
        last = self._listed.get(session_id)
        if last is not None and last.revision == revision and last.header.cwd == cwd:
            return last
        created_at, modified_at = self._times(revision)
        header = {"id": session_id, "created_at": created_at, "cwd": cwd, "subagent": False}
        return _build_snapshot(
            {
                "header": _build_header(header),
                "revision": revision,
                "modified_at": modified_at,
                "title": None,
                "archived": False,
                "automated": False,
            }
        )


def no_such(session_id: str) -> BackendError:
    return BackendError(f"there is no conversation {session_id!r}")


def sqlite_path(place: str | os.PathLike[str]) -> Path:
    if is_url(path := os.fspath(place)):  # Not quoted, since it may hold a password.
        raise ValueError("this takes the path of a SQLite file, not a database's URL")
    if path == ":memory:":
        raise ValueError("a database in :memory: cannot be shared; use a file")
    return Path(path).absolute()


@contextmanager
def open_sqlite(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection of our own, so that the Host's never waits for us. Creates no database."""
    if not path.is_file():
        raise SourceNotFound(f"there is no SQLite database at {path}")
    try:
        uri = f"{path.as_uri()}?mode=rw"
        connection = sqlite3.connect(uri, timeout=TIMEOUT, isolation_level=None, uri=True)
        with closing(connection):
            yield connection
    except sqlite3.Error as error:
        raise BackendError(f"the SQLite database {path} cannot be used: {error}") from error


def fetch_revisions(
    connection: sqlite3.Connection, query: str, ids: Sequence[str] | None
) -> dict[str, str]:
    """Run a query whose columns are `id` and `revision`, and which may use `:ids` as JSON."""
    # As one value: sqlite3 gives up the GIL for each row, and a busy loop is slow to hand it back.
    packed = f"SELECT json_group_object(id, revision) FROM ({query})"
    [(revisions,)] = connection.execute(packed, {"ids": json.dumps(ids)})
    return dict(json.loads(revisions))


def needs_time(message: FrameworkMessage, previous: FrameworkMessage | None) -> bool:
    """Whether it may start a turn, or date the summary before it."""
    if previous is None or previous.role == "summary":
        return True
    return message.role in ("user", "notice", "summary")


def _with_dated_summaries(messages: Sequence[FrameworkMessage]) -> Iterator[FrameworkMessage]:
    """What a summary retells is older than what was kept."""
    for message, following in zip_longest(messages, messages[1:]):
        if message.role == "summary" and message.time and following and following.time:
            yield message._replace(time=min(message.time, following.time))
        else:
            yield message


def _exchanges(messages: Iterable[FrameworkMessage]) -> list[list[FrameworkMessage]]:
    """Each prompt with all that may answer it, which is what an exclusion keeps out."""
    exchanges: list[list[FrameworkMessage]] = []
    answered = False
    for message in messages:
        may_be_new = message.role == "notice" or message.rest == "orphaned"
        if not exchanges or message.role == "user" or (may_be_new and answered):
            exchanges.append([])
        exchanges[-1].append(message)
        if message.role not in ("summary", "exclusion"):
            answered = message.role == "assistant"
    return exchanges


def _not_excluded(messages: Iterable[FrameworkMessage]) -> list[FrameworkMessage]:
    exchanges = _exchanges(messages)
    allowed = [each for each in exchanges if all(m.role != "exclusion" for m in each)]
    kept = list(chain.from_iterable(allowed))
    if len(allowed) == len(exchanges):
        return kept
    # Even a summary that stands before an excluded turn may have been written after it.
    return [each._replace(text="") if each.role == "summary" else each for each in kept]


def _turns(messages: Iterable[FrameworkMessage]) -> list[list[FrameworkMessage]]:
    """A summary is a turn of its own, so that the others stay as they were reviewed."""
    turns: list[list[FrameworkMessage]] = []
    current: list[FrameworkMessage] = []
    orphaned = False
    for message in messages:
        if message.role == "summary":
            turns.append([message])
            if message.rest != "joined":
                current, orphaned = [], message.rest == "orphaned"
            continue
        if message.role in ("user", "notice"):
            current, orphaned = [], False
        if not current:
            turns.append(current)
        # An orphan may have been reviewed with its prompt, which may have been private or
        # excluded. As a relay, it shows only what the person typed.
        current.append(message._replace(role="relay") if orphaned else message)
    return turns


def _events(messages: Sequence[FrameworkMessage]) -> list[dict[str, Any]]:
    events = []
    for turn in _turns(_not_excluded(_with_dated_summaries(messages))):
        time = turn[0].time
        # Each relay opens a step. Reviews know a turn by its seqs, and
        # these are the ones that it has if its relays are read as prompts, as in release 0.2.
        starts = [at for at, each in enumerate(turn) if not at or each.role == "relay"]
        for start, end in pairwise([*starts, len(turn)]):
            opening, *body, closing = _step_events(turn[start:end], time)
            events.append(opening | {"type": "step/start"} if start else opening)
            if turn[start].role == "relay":
                events.append(opening | {"type": "step/relay"})
            events += [*body, closing | {"type": "step/end"} if end < len(turn) else closing]
        # In a turn of their own, so that they alone are new if the rest was reviewed without them.
        if answers := [(f"Call {each.text}?", each.answer) for each in turn if each.answer]:
            events += turn_events(answers=answers, time=time)
    return events


def _tools(messages: Iterable[FrameworkMessage]) -> Iterator[tuple[str, bool, Work]]:
    """Each with what the assistant has said since the one before."""
    notes = []
    for each in messages:
        if each.role in ("step", "assistant"):
            notes.append(each.text)
        elif each.role == "tool":
            yield each.text, each.succeeded, replace(each.work, note="\n".join(notes).strip())
            notes.clear()


def _step_events(messages: Sequence[FrameworkMessage], time: int | None) -> list[dict[str, Any]]:
    first, last = messages[0], messages[-1]
    words = Excerpt(first.text, first.text if first.whole is None else first.whole)
    return turn_events(
        user=[words] if first.role == "user" else None,
        summary=first.text if first.role == "summary" else None,
        assistant=last.text if last.role == "assistant" else None,
        tools=list(_tools(messages)),
        time=time,
    )
