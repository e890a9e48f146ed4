"""Several sources as one pair of ports."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn, TypeVar

import anyio
from anyio.abc import TaskGroup

from coldsnap.actors.source_actors import SourceActors
from coldsnap.ports import (
    BackendError,
    ColdsnapError,
    Inspection,
    SessionRefused,
    Snapshot,
    SnapshotLookup,
)
from coldsnap.ports.sources import Source
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.tasks import open_tasks

Asked = TypeVar("Asked")
Answer = TypeVar("Answer")

# For a silent source: the seconds that it gets after the others, and between two tries.
_GRACE = 0.1
_PAUSE = 1.0


class SourceTimeout(BackendError):
    """One of several sources did not answer in time."""

    code = "source-timeout"


async def ask_each(
    sources: Sequence[Asked],
    ask: Callable[[Asked], Awaitable[Answer]],
    seconds: float,
    silent: Collection[Asked] = (),
) -> dict[Asked, Answer | BackendError]:
    """Ask side by side, and give the outcomes in order. If all fail, raise the first's error.

    Once the others have answered, those known to be `silent` get only a moment more.
    """
    if len(sources) == 1:
        with anyio.move_on_after(seconds):
            return {sources[0]: await ask(sources[0])}
        raise too_slow(seconds)
    outcomes: dict[Asked, Answer | BackendError] = dict.fromkeys(sources, too_slow(seconds))
    awaited = set(sources).difference(silent)

    async def ask_one(source: Asked) -> None:
        try:
            with anyio.move_on_after(seconds):
                outcomes[source] = await ask(source)
        except BackendError as error:
            outcomes[source] = error
        awaited.discard(source)
        if not awaited and not all(isinstance(each, BackendError) for each in outcomes.values()):
            scope = tasks.cancel_scope
            scope.deadline = min(scope.deadline, anyio.current_time() + _GRACE)

    async with open_tasks() as tasks:
        for source in sources:
            tasks.start_soon(ask_one, source)
    errors = [outcome for outcome in outcomes.values() if isinstance(outcome, BackendError)]
    if len(errors) == len(sources):
        raise errors[0]
    return outcomes


class Patience:
    """Asks a pipeline's sources, and waits in full for a silent one only the first time.

    It is then asked in the background, until it answers in time again.
    """

    def __init__(self, combined: "CombinedSources", tasks: TaskGroup) -> None:
        self._silent, self._seconds, self._tasks = combined._silent, combined.timeout, tasks

    async def ask_each(
        self, sources: Sequence[SourceActors], ask: Callable[[SourceActors], Awaitable[Answer]]
    ) -> dict[SourceActors, Answer | BackendError]:
        silent = [each for each in sources if each.source in self._silent]
        outcomes = await ask_each(sources, ask, self._seconds, silent)
        for each, outcome in outcomes.items():
            if isinstance(outcome, SourceTimeout) and each.source not in self._silent:
                self._silent.add(each.source)
                self._tasks.start_soon(self._await_answer, each, ask)
        return outcomes

    async def _await_answer(
        self, asked: SourceActors, ask: Callable[[SourceActors], Awaitable[object]]
    ) -> None:
        while asked.source in self._silent:
            await anyio.sleep(_PAUSE)
            # An error is an answer too: it delays nobody, and the next catalog reports it.
            with anyio.move_on_after(self._seconds) as waiting, suppress(ColdsnapError):
                await ask(asked)
            if not waiting.cancelled_caught:
                self._silent.discard(asked.source)


def too_slow(seconds: float) -> SourceTimeout:
    return SourceTimeout(f"a source did not answer within {seconds:g} s")


def narrowed(source: Source, session_ids: Collection[str]) -> Source:
    """As if it held only these Sessions, so that a catalog costs no more than looking them up."""
    return replace(source, sessions=_SomeSessions(source, session_ids), list_revisions=None)


class _SomeSessions:
    def __init__(self, source: Source, session_ids: Collection[str]) -> None:
        self._all, self._ids = CombinedSources([source]), frozenset(session_ids)
        self._sessions = source.sessions

    async def inspect(self, session_id: str) -> Inspection:
        return await self._sessions.inspect(session_id)

    async def list_snapshots(self) -> Sequence[Snapshot]:
        return await self._all.snapshots_of(self._ids)


class CombinedSources:
    """Give it to `open_pipeline` as both `sessions` and `agents`: each source gets its own actors.

    It is also a pair of ports in its own right, whose listings leave out a source that fails.

    Args:
        timeout: Seconds after which one of several sources counts as failed.
    """

    def __init__(self, sources: Iterable[Source], *, timeout: float = 15.0) -> None:
        self.sources = tuple(sources)
        if not self.sources or not all(isinstance(each, Source) for each in self.sources):
            raise ValueError(
                "CombinedSources takes one or more of Source(kind=, sessions=, agents=)"
            )
        if not timeout > 0:
            raise ValueError(f"timeout must be more than 0 seconds, not {timeout!r}")
        self.timeout = timeout if len(self.sources) > 1 else float("inf")
        self._silent: set[Source] = set()

    async def list_snapshots(self) -> Sequence[Snapshot]:
        return [snapshot for _, snapshot in await self._observe(None)]

    async def snapshots_of(self, session_ids: Collection[str]) -> Sequence[Snapshot]:
        return [snapshot for _, snapshot in await self._observe(session_ids)]

    async def inspect(self, session_id: str) -> Inspection:
        found = await self._observe([session_id])
        if len(found) != 1:
            raise SessionRefused("ambiguous" if found else "not-found", session_id)
        return await found[0][0].sessions.inspect(session_id)

    async def live(self, session_ids: Collection[str]) -> Set[str]:
        """Fails if any source does: its Sessions must not pass for idle."""

        async def probe(source: Source) -> Set[str]:
            async with PortGuard("ask which Sessions are live"):
                return await source.agents.live(session_ids)

        live: set[str] = set()
        for outcome in (await ask_each(self.sources, probe, self.timeout)).values():
            if isinstance(outcome, BackendError):
                raise outcome
            live |= set(outcome)
        return live

    async def _observe(self, wanted: Collection[str] | None) -> list[tuple[Source, Snapshot]]:
        session_ids = None if wanted is None else frozenset(wanted)

        async def observe(source: Source) -> Sequence[Snapshot]:
            async with PortGuard("list the Sessions"):
                if session_ids is not None and isinstance(source.sessions, SnapshotLookup):
                    return await source.sessions.snapshots_of(session_ids)
                return await source.sessions.list_snapshots()

        outcomes = await ask_each(self.sources, observe, self.timeout, self._silent)
        return [
            (source, snapshot)
            for source, outcome in outcomes.items()
            if not isinstance(outcome, BackendError)
            for snapshot in outcome
            if session_ids is None or snapshot.header.id in session_ids
        ]


class FailedPorts:
    """Stands for both ports of a source that could not be opened, so that catalogs name it."""

    def __init__(self, error: BackendError) -> None:
        self.error = error

    async def _fail(self, *arguments: object) -> NoReturn:
        raise self.error.with_traceback(None)

    list_snapshots = inspect = live = _fail
