"""Which of a pipeline's sources holds a Session."""

from collections.abc import Sequence

import anyio

from coldsnap.actors.observer import Observation
from coldsnap.actors.source_actors import SourceActors
from coldsnap.pipeline.sources import too_slow
from coldsnap.ports import BackendError, Snapshot
from coldsnap.runtime.tasks import open_tasks

# Once a Session is found, the seconds that the other sources get to say that they hold it too.
_GRACE = 0.5
_GRACE_IF_LATE = 0.05


class Locator:
    """A silent source holds up a freeze only if it is known to hold that Session, or may alone."""

    def __init__(self, sources: Sequence[SourceActors], timeout: float) -> None:
        self._sources = sources
        self._timeout = timeout
        self._late: set[SourceActors] = set()
        self.only = sources[0] if len(sources) == 1 else None

    async def find(
        self, session_id: str, holder: SourceActors | None = None
    ) -> list[tuple[SourceActors, Snapshot]]:
        """Every copy of the Session. Raises BackendError if a failed source leaves it in doubt.

        `holder` is where it was found before: that source's answer is the one that counts.
        """
        if self.only:
            return [(self.only, snapshot) for snapshot in await self.only.observe(session_id)]
        found, errors = [], {}
        for source, outcome in (await self._observe(session_id, holder)).items():
            if isinstance(outcome, BackendError):
                errors[source] = outcome
            else:
                found += [(source, snapshot) for snapshot in outcome]
        for source, error in errors.items():
            expected = source is holder or session_id in source.listed
            if (expected and len(found) < 2) or not (found or holder):
                raise error
        return found

    async def _observe(
        self, session_id: str, holder: SourceActors | None
    ) -> dict[SourceActors, Observation | BackendError]:
        outcomes: dict[SourceActors, Observation | BackendError]
        outcomes = dict.fromkeys(self._sources, too_slow(self._timeout))
        deadline = anyio.current_time() + self._timeout
        scopes = {source: anyio.CancelScope(deadline=deadline) for source in self._sources}

        async def observe(source: SourceActors) -> None:
            try:
                with scopes[source]:
                    outcomes[source] = seen = await source.observe(session_id)
                    self._late.discard(source)
                    if seen or source is holder:
                        hurry_the_others()
                    return
                self._late.add(source)
            except BackendError as error:
                outcomes[source] = error

        def hurry_the_others() -> None:
            for source, scope in scopes.items():
                if source is not holder and session_id not in source.listed:
                    grace = _GRACE_IF_LATE if source in self._late else _GRACE
                    scope.deadline = min(scope.deadline, anyio.current_time() + grace)

        async with open_tasks() as tasks:
            for source in self._sources:
                tasks.start_soon(observe, source)
        return outcomes
