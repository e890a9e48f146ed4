"""Where a port's failure, whatever its form, becomes one BackendError."""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import anyio.lowlevel

from coldsnap.ports import BackendError

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Call = Callable[Arguments, Coroutine[Any, Any, Result]]


def port_call(action: str) -> Callable[[Call[Arguments, Result]], Call[Arguments, Result]]:
    """Mark a function that calls a port. `action` completes "could not ..."."""

    def decorate(call: Call[Arguments, Result]) -> Call[Arguments, Result]:
        @wraps(call)
        async def guarded(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            try:
                return await call(*args, **kwargs)
            except (BackendError, KeyboardInterrupt, SystemExit, GeneratorExit):
                raise
            except BaseException as error:
                # A real cancellation goes on from here. What is left is the port's own, such as
                # the CancelledError of a future that it awaited.
                await anyio.lowlevel.checkpoint_if_cancelled()
                detail = f"{type(error).__name__}: {error}".removesuffix(": ")
                raise BackendError(f"could not {action}: {detail}") from error

        return guarded

    return decorate


def expect(value: object, kind: type[Result]) -> Result:
    """A port is somebody else's code: say what it got wrong, before that fails further on."""
    if not isinstance(value, kind):
        raise TypeError(f"the port gave a {type(value).__name__}, not a {kind.__name__}")
    return value
