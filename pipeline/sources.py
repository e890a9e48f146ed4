"""Several sources as one pair of ports."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence, Set
from typing import NoReturn, TypeVar

import anyio

from coldsnap.ports import (
    BackendError,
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


class SourceTimeout(BackendError):
    """One of several sources did not answer in time."""

    code = "source-timeout"


async def ask_each(
    sources: Sequence[Asked], ask: Callable[[Asked], Awaitable[Answer]], seconds: float
) -> dict[Asked, Answer | BackendError]:
    """Ask side by side, and give the outcomes in order. If all fail, raise the first's error."""
    if len(sources) == 1:
        with anyio.move_on_after(seconds):
            return {sources[0]: await ask(sources[0])}
        raise too_slow(seconds)
    outcomes: dict[Asked, Answer | BackendError] = dict.fromkeys(sources, too_slow(seconds))

    async def ask_one(source: Asked) -> None:
        try:
            with anyio.move_on_after(seconds):
                outcomes[source] = await ask(source)
        except BackendError as error:
            outcomes[source] = error

    async with open_tasks() as tasks:
        for source in sources:
            tasks.start_soon(ask_one, source)
    errors = [outcome for outcome in outcomes.values() if isinstance(outcome, BackendError)]
    if len(errors) == len(sources):
        raise errors[0]
    return outcomes


def too_slow(seconds: float) -> SourceTimeout:
    return SourceTimeout(f"a source did not answer within {seconds:g} s")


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

        return [
            (source, snapshot)
            for source, outcome in (await ask_each(self.sources, observe, self.timeout)).items()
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
