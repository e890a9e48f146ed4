"""The model that the options name."""

import json
import os
from typing import Any, NamedTuple

from coldsnap.cli import output
from coldsnap.cli.config import UsageError
from coldsnap.cli.options import ModelOptions
from coldsnap.consolidation import Model, Reviewer
from coldsnap.evidence.redaction import redact
from coldsnap.ports.model import FailureCause, ModelError
from coldsnap.wiring import Connection

HOW_TO_NAME_A_MODEL = (
    "name an OpenAI-compatible endpoint with --base-url and --model, "
    "or with COLDSNAP_BASE_URL and COLDSNAP_MODEL"
)


def model_from(options: ModelOptions) -> Model | None:
    """None if neither an endpoint nor a model is named. Raises UsageError or MissingExtra."""
    base_url, name = options.base_url, options.model
    if not base_url and not name:
        return None
    if not base_url or not name:
        missing = "the model's name" if base_url else "the base URL"
        raise UsageError(f"{missing} is missing: {HOW_TO_NAME_A_MODEL}")
    from coldsnap.adapters.openai import OpenAIModel

    try:
        return OpenAIModel(
            base_url=base_url,
            model=name,
            api_key=os.environ.get("COLDSNAP_API_KEY"),
            timeout=options.timeout,
            max_output_tokens=options.max_output_tokens,
            extra_body=_extra_body(options.extra_body or ""),
        )
    except ValueError as error:
        raise UsageError(str(error)) from None


def _extra_body(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--extra-body is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise UsageError('--extra-body must be a JSON object, such as {"temperature": 0}')
    return fields


def reviewer_from(options: ModelOptions, connection: Connection, model: Model | None) -> Reviewer:
    return Reviewer(
        connection,
        connection.memory,
        model,
        connection.reviews,
        max_request_bytes=options.max_request_bytes,
        max_parts=options.max_parts,
        timeout=max(600, 2 * options.timeout),  # The model's own limit comes first.
    )


class EndpointTrial(NamedTuple):
    """No `cause` if the model answered as it should."""

    cause: FailureCause | None = None
    detail: str = ""


async def try_endpoint(options: ModelOptions, *, send: bool = True) -> EndpointTrial | None:
    """Sends nothing of any Session. None if no model is configured, or without `send`.

    Raises UsageError or MissingExtra.
    """
    if (model := model_from(options)) is None or not send:
        return None
    from coldsnap.adapters.openai import OpenAIModel  # Only now: it needs the extra.

    assert isinstance(model, OpenAIModel)
    try:
        with output.progress("Trying the model") as advance:
            advance(0, 1)
            await model.check()
    except ModelError as error:
        return EndpointTrial(error.cause, redact(str(error)))
    return EndpointTrial()
