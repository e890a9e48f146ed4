"""The options that choose a model and shape a review, for `consolidate` and `serve`."""

import argparse
import json
import os
from typing import Any

from coldsnap.cli.options import UsageError, count, duration, size_of_at_least
from coldsnap.consolidation import Model, Reviewer
from coldsnap.consolidation.packing import MIN_REQUEST_BYTES
from coldsnap.wiring import Connection

HOW_TO_NAME_A_MODEL = (
    "name an OpenAI-compatible endpoint with --base-url and --model, "
    "or with COLDSNAP_BASE_URL and COLDSNAP_MODEL"
)


def add_model_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("model", "A key is read from $COLDSNAP_API_KEY alone.")
    group.add_argument(
        "--base-url",
        metavar="URL",
        help="what comes before /chat/completions (default: $COLDSNAP_BASE_URL)",
    )
    group.add_argument("--model", metavar="NAME", help="(default: $COLDSNAP_MODEL)")
    group.add_argument(
        "--timeout",
        type=duration,
        default="120s",
        metavar="TIME",
        help="per request (default: 120s)",
    )
    group.add_argument(
        "--max-request-bytes",
        type=size_of_at_least(MIN_REQUEST_BYTES),
        default="128K",
        metavar="SIZE",
        help="one whole request, memory included; a longer Session is split (default: 128K)",
    )
    group.add_argument(
        "--max-parts",
        type=count,
        default=100,
        metavar="N",
        help="requests for one Session in one run; the next run goes on from there (default: 100)",
    )
    group.add_argument(
        "--max-output-tokens", type=count, metavar="N", help="(default: the endpoint's own limit)"
    )
    group.add_argument(
        "--extra-body",
        metavar="JSON",
        help="an object of fields to add to each request; null removes one "
        "(default: $COLDSNAP_EXTRA_BODY)",
    )


def model_from(args: argparse.Namespace) -> Model | None:
    """None if neither an endpoint nor a model is named. Raises UsageError or MissingExtra."""
    base_url = args.base_url
    name = args.model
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
            timeout=args.timeout,
            max_output_tokens=args.max_output_tokens,
            extra_body=_extra_body(args.extra_body or ""),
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


def reviewer_from(
    args: argparse.Namespace, connection: Connection, model: Model | None
) -> Reviewer:
    return Reviewer(
        connection,
        connection.memory,
        model,
        connection.reviews,
        max_request_bytes=args.max_request_bytes,
        max_parts=args.max_parts,
    )
