"""How long a batch or a service waits for the Host's code, since nobody is there to cancel it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import anyio

from coldsnap.ports.errors import BackendError
from coldsnap.ports.model import Model, ModelError, ModelReply, ModelRequest


class PortTimeout(BackendError):
    """A port or a callback did not answer in time."""

    code = "port-timeout"


@dataclass(frozen=True)
class TimeLimit:
    seconds: float
    _scope: anyio.CancelScope

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """For a wait that has a limit of its own, or a person's. The time then starts anew."""
        self._scope.deadline = math.inf
        try:
            yield
        finally:
            self._scope.deadline = anyio.current_time() + self.seconds


@contextmanager
def time_limit(seconds: float) -> Iterator[TimeLimit]:
    """Cancels the block when its time is up, and raises PortTimeout."""
    with anyio.move_on_after(seconds) as scope:
        yield TimeLimit(seconds, scope)
    if scope.cancelled_caught:
        raise PortTimeout(f"a source, a store or a callback did not answer within {seconds:g} s")


@dataclass(frozen=True)
class TimedModel:
    """Each request gets the whole of the limit, and uses up none of the attempt's."""

    model: Model
    limit: TimeLimit

    async def complete(self, request: ModelRequest) -> ModelReply:
        with self.limit.lifted(), anyio.move_on_after(self.limit.seconds):
            return await self.model.complete(request)
        late = f"the model did not answer within the Reviewer's timeout of {self.limit.seconds:g} s"
        raise ModelError(late, cause="timed-out", billed=True)
