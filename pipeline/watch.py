"""Watching for drift while slow work runs. It saves work; it proves nothing."""

import math
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from coldsnap.actors.mailbox import Alarm
from coldsnap.actors.serving import Bell

# Resting nine times as long as a look took leaves the backend nine tenths of its time.
_REST_FACTOR = 9
# A longer rest takes a backend that is slow time after time.
_SHORT_REST = 0.25
# A look counts as hung after this many seconds at the least, and another takes its place.
_MIN_PATIENCE = 1.0


class Watched(Alarm):
    """`async with` around slow work. It rings with the error of a look that fails."""

    def __init__(
        self, watch: "DriftWatch", look: Callable[[], Awaitable[None]], patience: float
    ) -> None:
        super().__init__()
        self.look, self.patience = look, patience
        self.looking: anyio.CancelScope | None = None
        self.over = False
        self._watch = watch

    async def __aenter__(self) -> "Watched":
        self._watch.schedule(self)
        return self

    async def __aexit__(self, kind: object, raised: object, traceback: object) -> None:
        self.over = True
        self._watch.forget(self)
        if self.looking is not None:
            self.looking.cancel()
        if self.error is not None:
            try:
                if raised is None:
                    raise self.error
                if raised is self.error:
                    for _ in range(2):  # So that the work is cancelled before the caller hears.
                        await anyio.lowlevel.checkpoint()
            finally:
                self.error = None  # Or its traceback holds the freeze's frames in a cycle.


class DriftWatch:
    """One task that times the looks for all freezes of a source. A quick freeze starts none."""

    def __init__(self, tasks: TaskGroup, interval: float) -> None:
        self._tasks, self._interval = tasks, interval
        self._due: OrderedDict[Watched, float] = OrderedDict()
        self._bell = Bell()
        self._resting: anyio.CancelScope | None = None
        self._rest_until = self._looked_until = self._timed_at = -math.inf
        self._durations = deque([0.0, 0.0], maxlen=2)
        tasks.start_soon(self._keep_time, name="coldsnap drift watcher")

    def watching(self, look: Callable[[], Awaitable[None]], usual: float) -> Watched:
        """Repeat `look` while the block runs. `usual` is about how many seconds it takes now."""
        rested = anyio.current_time() + max(_REST_FACTOR * usual, _SHORT_REST)
        if rested < self._rest_until:  # The backend has become quicker.
            self._rest_until = rested
            if self._resting is not None:
                self._resting.deadline = rested
        return Watched(self, look, max(4 * usual, _MIN_PATIENCE))

    def schedule(self, watched: Watched) -> None:
        self._due[watched] = anyio.current_time() + self._interval
        self._bell.ring()

    def forget(self, watched: Watched) -> None:
        self._due.pop(watched, None)

    async def _keep_time(self) -> None:
        while True:
            if not self._due:
                await self._bell.wait()
                # Nothing is due sooner, and quick freezes need not wake this task one by one.
                await anyio.sleep_until(
                    next(iter(self._due.values()), anyio.current_time() + self._interval)
                )
            elif anyio.current_time() < self._rest_until:
                # Freezes that rest together look together, and so share one backend call.
                with anyio.CancelScope(deadline=self._rest_until) as self._resting:
                    await anyio.sleep_forever()
                self._resting = None
            elif anyio.current_time() < (due := next(iter(self._due.values()))):
                await anyio.sleep_until(due)
            else:
                self._tasks.start_soon(self._look, self._due.popitem(last=False)[0])

    async def _look(self, watched: Watched) -> None:
        if watched.over:
            return
        started = anyio.current_time()
        try:
            with anyio.move_on_after(watched.patience) as watched.looking:
                await watched.look()
        except Exception as error:
            if not watched.over:
                watched.ring(error)
            return
        if watched.looking.cancelled_caught:
            watched.patience *= 2
        else:
            self._earn_rest(started)
        if not watched.over:
            self.schedule(watched)

    def _earn_rest(self, started: float) -> None:
        """Time in which several looks ran counts once."""
        now = anyio.current_time()
        if self._timed_at <= (started + now) / 2:  # Or it shared the call that was timed last.
            self._timed_at = now
            self._durations.append(now - started)
        earned = _REST_FACTOR * (now - max(started, self._looked_until))
        longest = max(_REST_FACTOR * min(self._durations), _SHORT_REST)
        self._rest_until = min(max(self._rest_until, now) + earned, now + longest)
        self._looked_until = now
