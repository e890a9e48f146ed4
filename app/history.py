"""Searching a Workspace's past conversations, with no model."""

import re
from collections.abc import Awaitable, Callable, Collection, Sequence, Set
from dataclasses import dataclass
from datetime import datetime, timedelta
from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING

from coldsnap.journal import queries
from coldsnap.journal.marks import digest
from coldsnap.journal.tables import FORGETTINGS, FORGOTTEN_SESSIONS, PLACES, require_every_row
from coldsnap.memory import MemoryManager
from coldsnap.memory.history_index import (
    HistoryIndex,
    IndexedSession,
    IndexedTurn,
    Superseded,
    index_folder,
)
from coldsnap.memory.ranking import beginnings
from coldsnap.memory.terms import FUNCTION_WORDS, terms
from coldsnap.pipeline import Pipeline
from coldsnap.ports import BackendError, CatalogRow, FrozenInput, SessionRefused, Workspace
from coldsnap.ports._internal.dates import to_date, to_time
from coldsnap.ports._internal.paths import absolute, names_of
from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.reviews import Transaction
from coldsnap.runtime.clock import now
from coldsnap.runtime.tasks import open_tasks
from coldsnap.runtime.threads import run_blocking

if TYPE_CHECKING:
    from coldsnap.evidence.values import Turn

__all__ = ["Passage", "Passages", "SessionHistory"]

OnProgress = Callable[[int, int], object]

_TRIES = 4
_FROZEN_AT_ONCE, _STORED_AT_ONCE = 16, 256
# A passage has at most this many of a turn's messages, and this many characters of each.
_MESSAGES, _CHARACTERS = 4, 700
_PIECE = re.compile(r"(?s).{1,100}(?:\s|\Z)|.{1,100}")


class Passage(WireValue):
    """What was said in one turn, redacted. A Session's turns are numbered from 1.

    Each message in `text` starts a line with its speaker, and its further lines are indented.
    `agent` is the kind of the Session's source. `date` is in ISO 8601 and UTC.
    """

    session_id: str
    date: str | None
    text: str
    agent: str
    turn: int


class Passages(WireValue):
    """Safe to show a Browser that may see the Workspace.

    `skipped` counts, by reason, the Sessions whose latest turns were not looked at. `unavailable`
    has the kind of each source that failed.
    """

    turns: tuple[Passage, ...]
    skipped: dict[str, int]
    unavailable: tuple[str, ...]


@dataclass
class _Scope:
    """What a call may read, once the index is up to date."""

    rows: dict[str, CatalogRow]
    unread: dict[str, str]  # By Session id, the reason.
    unavailable: tuple[str, ...]

    def answer(self, turns: Sequence[IndexedTurn]) -> Passages:
        reasons = sorted(self.unread.values())
        return Passages(
            turns=tuple(
                Passage(
                    session_id=turn.session_id,
                    date=to_date(turn.time),
                    text="\n".join(
                        f"{speaker}: " + "\n  ".join(text.splitlines())
                        for speaker, text in turn.said
                    ),
                    agent=self.rows[turn.session_id].source,
                    turn=turn.number,
                )
                for turn in turns
            ),
            skipped={reason: reasons.count(reason) for reason in dict.fromkeys(reasons)},
            unavailable=self.unavailable,
        )


class SessionHistory:
    """Searches the evidence of a pipeline's Sessions, less what is private, excluded or forgotten.

    Each call first takes in what has changed. It writes only to a cache, and can be cancelled at
    any point: the next call goes on from there. With a damaged journal it raises JournalDamaged.

    Args:
        exclude: Directories, as for a `Reviewer`.
        automated, archived: Whether those Sessions count. Subagents' never do.
        name: Of the file in `$XDG_CACHE_HOME/coldsnap/history`. Programs with other sources or
            settings each need their own, or they keep emptying one another's.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        manager: MemoryManager,
        *,
        exclude: Collection[str] = (),
        automated: bool = False,
        archived: bool = True,
        name: str = "host",
    ) -> None:
        if isinstance(exclude, str):
            raise TypeError("exclude takes a list of directories; put a single one in a list")
        if not re.fullmatch(r"[\w-]+", name):
            raise ValueError(f"name takes letters, digits, _ and -, not {name!r}")
        self._pipeline, self._manager = pipeline, manager
        self._exclude, self._automated, self._archived = tuple(exclude), automated, archived
        self._path = index_folder() / f"{name}.sqlite"

    async def search(
        self,
        workspace: Workspace,
        query: str,
        limit: int = 10,
        *,
        since: datetime | timedelta | None = None,
        on_progress: OnProgress | None = None,
    ) -> Passages:
        """The turns that match, best first. Of a long one, the part that matches best.

        Args:
            on_progress: Told how many Sessions are read, and of how many, if any must be.
        """
        if limit < 0:
            raise ValueError(f"limit must not be negative, not {limit!r}")
        if isinstance(since, timedelta):
            earliest: int | None = now() - since // timedelta(milliseconds=1)
        else:
            earliest = None if since is None else to_time(since)

        def find(index: HistoryIndex, scope: _Scope) -> Passages:
            every = set(terms(query))
            wanted = every - FUNCTION_WORDS or every
            if not wanted:
                return scope.answer([])
            shorter = (
                {each for term in wanted for each in beginnings(term)} - FUNCTION_WORDS - wanted
            )
            found = index.search(sorted(wanted), sorted(shorter), scope.rows, earliest, limit)
            return scope.answer([_shortened(turn, wanted) for turn in found])

        return await self._read(find, lambda index: self._update(index, workspace, on_progress))

    async def around(
        self, workspace: Workspace, session_id: str, turn: int | None = None, *, context: int = 2
    ) -> Passages:
        """That turn, or else the last, whole and with `context` turns on either side.

        Raises SessionRefused: `not-found` if a search of the Workspace would not read the Session.
        """
        if context < 0:
            raise ValueError(f"context must not be negative, not {context!r}")

        def find(index: HistoryIndex, scope: _Scope) -> Passages:
            if session_id not in scope.rows:
                raise SessionRefused("not-found", session_id)
            turns = index.turns_of(session_id)
            middle = len(turns) if turn is None else turn
            return scope.answer([each for each in turns if abs(each.number - middle) <= context])

        return await self._read(find, lambda index: self._update(index, workspace, only=session_id))

    async def _read(
        self,
        find: Callable[[HistoryIndex, _Scope], Passages],
        update: Callable[[HistoryIndex], Awaitable[_Scope]],
    ) -> Passages:
        for _ in range(_TRIES):
            index = HistoryIndex(self._path)
            try:
                await run_blocking(index.begin)
                rules = await self._require_rules(index)
                passages = await run_blocking(find, index, await update(index))
                # A forgetting on another machine cannot reach the file.
                if await self._manager.journal.read(_forgettings) == rules:
                    return passages
            except Superseded:
                continue
        raise BackendError(
            f"the history index {self._path} keeps being emptied, by forgetting or by a search "
            "with other sources or exclusions. Try again"
        )

    async def _require_rules(self, index: HistoryIndex) -> str:
        """Empty the index unless it was filled under today's. Gives the journal's part of them."""
        forgettings = await self._manager.journal.read(_forgettings)

        def require() -> None:
            excluded = sorted(names_of(map(absolute, self._exclude)))
            index.require_stamp(digest(repr((version("coldsnap"), excluded, forgettings))))

        await run_blocking(require)
        return forgettings

    async def _update(
        self,
        index: HistoryIndex,
        workspace: Workspace,
        on_progress: OnProgress | None = None,
        only: str | None = None,
    ) -> _Scope:
        workspace = await self._manager.route(workspace)
        workspace_ids = await self._manager.journal.read(_searchable_ids, workspace)
        catalog = await self._pipeline.catalog.list()
        snapshots = await self._pipeline.consolidator.observe()
        failed = tuple(each.kind for each in catalog.unavailable)

        def survey() -> tuple[_Scope, list[CatalogRow]]:
            rows = {row.session_id: row for row in catalog.sessions}

            def stays(session_id: str, held: IndexedSession) -> bool:
                if (row := rows.get(session_id)) is None:
                    return held.kind in failed
                same = (row.workspace_id, row.created_at) == (held.workspace_id, held.created_at)
                return same and not self._left_out(row)

            held = index.sweep(stays)
            revisions = {each.header.id: each.revision for each in snapshots}
            scope, changed = _Scope({}, {}, failed), []
            for key, row in rows.items():
                if row.workspace_id not in workspace_ids or only not in (None, key) or row.subagent:
                    continue
                if reason := self._left_out(row):
                    scope.unread[key] = reason
                    continue
                scope.rows[key] = row
                if row.reason:  # What was read of it earlier stays.
                    scope.unread[key] = row.reason
                elif key not in held or held[key].revision != revisions.get(key):
                    changed.append(row)
            return scope, changed

        scope, changed = await run_blocking(survey)
        if changed:
            await self._take_in(index, changed, scope.unread, on_progress)
        return scope

    def _left_out(self, row: CatalogRow) -> str | None:
        if row.automated and not self._automated:
            return "automated"
        return "archived" if row.archived and not self._archived else None

    async def _take_in(
        self,
        index: HistoryIndex,
        rows: Sequence[CatalogRow],
        unread: dict[str, str],
        on_progress: OnProgress | None,
    ) -> None:
        # Only here, because it is slow to import, and most searches have nothing to read.
        await run_blocking(import_module, "coldsnap.consolidation.screening")
        from coldsnap.consolidation.screening import shareable_turns

        kinds = {row.session_id: row.source for row in rows}
        sessions: dict[str, IndexedSession] = {}
        turns: list[IndexedTurn] = []
        for start in range(0, len(rows), _FROZEN_AT_ONCE):
            if on_progress:
                on_progress(start, len(rows))
            inputs = await self._freeze(rows[start : start + _FROZEN_AT_ONCE], unread)
            shareable = await shareable_turns(inputs, self._manager, self._exclude)
            for frozen, own in zip(inputs, shareable, strict=True):
                key = frozen.session_id
                sessions[key] = IndexedSession(
                    kinds[key],
                    frozen.workspace.id,
                    frozen.header.created_at,
                    frozen.source_revision,
                )
                turns += _indexed(key, own)
            if len(sessions) >= _STORED_AT_ONCE or start + _FROZEN_AT_ONCE >= len(rows):
                await run_blocking(index.put, sessions, turns)
                sessions, turns = {}, []
        if on_progress:
            on_progress(len(rows), len(rows))

    async def _freeze(
        self, rows: Sequence[CatalogRow], unread: dict[str, str]
    ) -> list[FrozenInput]:
        """One that fails hides no other. It joins the `unread`, and the next call tries again."""
        inputs = []

        async def freeze(row: CatalogRow) -> None:
            try:
                frozen = await self._pipeline.consolidator.prepare(row.session_id)
                if frozen.workspace.id != row.workspace_id:
                    raise SessionRefused("unstable", row.session_id)
                inputs.append(frozen)
            except (SessionRefused, BackendError) as error:
                unread[row.session_id] = error.code

        async with open_tasks() as tasks:
            for row in rows:
                tasks.start_soon(freeze, row)
        return inputs


def _forgettings(sql: Transaction) -> str:
    """A text that changes whenever the journal may bar another turn."""
    require_every_row(sql)
    forgettings = sorted((each.id, each.cited) for each in FORGETTINGS.where(sql))
    moves = sorted(repr(place) for place in PLACES.where(sql, moved=True))
    return repr((forgettings, moves, FORGOTTEN_SESSIONS.sum_of_serials(sql)))


def _searchable_ids(sql: Transaction, workspace: Workspace) -> set[str]:
    """Its own, and those that were moved into it. Raises while it is unknown what is forgotten."""
    if any(each.stage == "records" for each in queries.forgettings_of(sql, workspace.id)):
        raise BackendError(
            f"a forgetting in {workspace.name!r} is at work or was interrupted. "
            "Try again, or repeat it to finish it"
        )
    return {workspace.id, *(each.workspace.id for each in queries.moved_into(sql, workspace.id))}


def _indexed(session_id: str, turns: "Sequence[Turn]") -> list[IndexedTurn]:
    indexed: list[IndexedTurn] = []
    for turn in turns:
        said = [("Summary", text) for text in turn.summaries]
        said += [("User", text) for text in turn.user]
        for pair in turn.answers:
            said += [("Agent", pair.question), ("User", pair.answer)]
        said.append(("Agent", turn.assistant_final or ""))
        if said := [(speaker, text) for speaker, text in said if text]:
            time = to_time(turn.date) if turn.date else None
            indexed.append(IndexedTurn(session_id, len(indexed) + 1, time, said))
    return indexed


def _shortened(turn: IndexedTurn, wanted: Set[str]) -> IndexedTurn:
    excerpts = [_excerpt(text, wanted) for _, text in turn.said]
    best = sorted(range(len(excerpts)), key=lambda at: -excerpts[at][0])[:_MESSAGES]
    return turn._replace(said=[(turn.said[at][0], excerpts[at][1]) for at in sorted(best)])


def _excerpt(text: str, wanted: Set[str]) -> tuple[int, str]:
    """The stretch that holds the most of the wanted terms, with their number."""
    pieces, width = _PIECE.findall(text), _CHARACTERS // 100
    starts = tuple(term for term in wanted if len(term) >= 4)
    whole = {*wanted, *(set[str]().union(*map(beginnings, wanted)) - FUNCTION_WORDS)}
    found = [{t for t in terms(piece) if t in whole or t.startswith(starts)} for piece in pieces]

    def merit(start: int) -> tuple[int, bool]:
        """Of equals, one that has a match near its middle."""
        stretch = found[start : start + width]
        return len(set[str]().union(*stretch)), bool(stretch[len(stretch) // 2])

    start = max(range(max(len(pieces) - width, 0) + 1), key=merit)
    kept = "".join(pieces[start : start + width]).strip()
    return merit(start)[0], "…" * (start > 0) + kept + "…" * (start + width < len(pieces))
