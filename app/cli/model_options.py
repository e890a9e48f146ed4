"""The options that choose a model and shape a review, for `consolidate` and `serve`."""

import argparse
import os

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
        help="do not send a Session that needs more requests (default: 100)",
    )
    group.add_argument(
        "--max-output-tokens", type=count, metavar="N", help="(default: the endpoint's own limit)"
    )


def model_from(args: argparse.Namespace) -> Model | None:
    """None if neither an endpoint nor a model is named. Raises UsageError or MissingExtra."""
    base_url = args.base_url or os.environ.get("COLDSNAP_BASE_URL", "").strip()
    name = args.model or os.environ.get("COLDSNAP_MODEL", "").strip()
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
        )
    except ValueError as error:
        raise UsageError(str(error)) from None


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
