"""Logs, and OpenTelemetry's spans and counters where its API is installed.

Only ids, codes and numbers go in. An error's message never does: it may quote a conversation.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

from coldsnap.ports.errors import ColdsnapError

if TYPE_CHECKING:
    from opentelemetry.metrics import Counter

try:
    from opentelemetry import metrics, trace
except ImportError:
    _tracer = _meter = None
else:
    # Proxies, which follow the providers that the Host sets later.
    _tracer, _meter = trace.get_tracer("coldsnap"), metrics.get_meter("coldsnap")

Attribute = str | int
Annotate = Callable[..., None]

_COUNTERS = {
    "reviews": ("{review}", "Attempts at a review that ended"),
    "model.requests": ("{request}", "Requests to the model"),
    "model.tokens": ("{token}", "Tokens, as the model's endpoint counted them"),
    "service.pauses": ("{pause}", "Times that a service paused"),
}

# Where the log goes is for the Host to say.
logging.getLogger("coldsnap").addHandler(logging.NullHandler())


def logger(name: str) -> logging.Logger:
    return logging.getLogger(f"coldsnap.{name}")


def code_of(error: BaseException) -> str:
    """What went wrong, in a word that is safe to record."""
    return error.code if isinstance(error, ColdsnapError) else type(error).__name__


def _named(attributes: dict[str, Attribute | None]) -> dict[str, Attribute]:
    return {f"coldsnap.{name}": value for name, value in attributes.items() if value is not None}


@contextmanager
def span(name: str, **attributes: Attribute | None) -> Iterator[Annotate]:
    """Gives a function that adds attributes. Its `error` marks the span as failed."""
    if _tracer is None:
        yield lambda **more: None
        return
    with _tracer.start_as_current_span(
        f"coldsnap.{name}",
        attributes=_named(attributes),
        record_exception=False,
        set_status_on_exception=False,
    ) as current:

        def annotate(error: str | None = None, **more: Attribute | None) -> None:
            current.set_attributes(_named(more))
            if error:
                current.set_attribute("error.type", error)
                current.set_status(trace.StatusCode.ERROR)

        try:
            yield annotate
        except Exception as error:
            annotate(error=code_of(error))
            raise


@cache
def _counter(name: str) -> "Counter | None":
    return _meter.create_counter(f"coldsnap.{name}", *_COUNTERS[name]) if _meter else None


def count(name: str, amount: int = 1, **attributes: Attribute | None) -> None:
    if counter := _counter(name):
        counter.add(amount, _named(attributes))
