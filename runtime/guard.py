"""Where a port's failure, whatever its form, becomes one BackendError."""

from types import TracebackType
from typing import TypeVar

import anyio.lowlevel

from coldsnap.ports.errors import BackendError, ColdsnapError
from coldsnap.runtime.tasks import native_cancellations

Result = TypeVar("Result")


class PortGuard:
    """`async with` around a call to a port. `action` completes "could not ...".

    Errors of the kind `passing` come out as they are. It keeps no state, so one can be shared.
    """

    def __init__(self, action: str, passing: type[ColdsnapError] = BackendError) -> None:
        self._action = action
        self._passing = (passing, KeyboardInterrupt, SystemExit, GeneratorExit)

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error is None or isinstance(error, self._passing):
            return
        if isinstance(error, anyio.get_cancelled_exc_class()) and native_cancellations():
            return
        # A scope's cancellation goes on from here. What is left is the port's own, such as the
        # CancelledError of a future that it awaited, which would end its caller in silence.
        await anyio.lowlevel.checkpoint_if_cancelled()
        detail = f"{type(error).__name__}: {error}".removesuffix(": ")
        raise BackendError(f"could not {self._action}: {detail}") from error


def expect(value: object, kind: type[Result]) -> Result:
    """A port is somebody else's code: say what it got wrong, before that fails further on."""
    if not isinstance(value, kind):
        raise TypeError(f"the port gave a {type(value).__name__}, not a {kind.__name__}")
    return value
