"""Trying the model's endpoint, for `init` and `doctor`. Nothing of any Session is sent."""

import argparse
from typing import NamedTuple

from coldsnap.cli import output
from coldsnap.cli.model_options import model_from
from coldsnap.evidence.redaction import redact
from coldsnap.ports.model import FailureCause, ModelError


class Trial(NamedTuple):
    """No `cause` if the model answered as it should."""

    cause: FailureCause | None = None
    detail: str = ""


async def try_endpoint(args: argparse.Namespace, *, send: bool = True) -> Trial | None:
    """None if no model is configured, or without `send`. Raises UsageError or MissingExtra."""
    if (model := model_from(args)) is None or not send:
        return None
    from coldsnap.adapters.openai import OpenAIModel  # Only now: it needs the extra.

    assert isinstance(model, OpenAIModel)
    try:
        with output.progress("Trying the model") as advance:
            advance(0, 1)
            await model.check()
    except ModelError as error:
        return Trial(error.cause, redact(str(error)))
    return Trial()
