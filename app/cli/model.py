"""The model that the options name."""

import json
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from coldsnap.cli import output
from coldsnap.cli.config import UsageError
from coldsnap.cli.options import ModelOptions, ReviewOptions, ServeOptions
from coldsnap.consolidation import Model, Reviewer
from coldsnap.consolidation.packing import LEAST_BUDGET
from coldsnap.evidence.redaction import redact
from coldsnap.ports import BackendError
from coldsnap.ports.model import FailureCause, ModelError, check_model
from coldsnap.runtime.tasks import open_tasks
from coldsnap.runtime.telemetry import logger
from coldsnap.runtime.threads import run_blocking
from coldsnap.sources import KINDS
from coldsnap.system.terminal import catch_signals
from coldsnap.wiring import Connection

if TYPE_CHECKING:
    from coldsnap.adapters.homes.program import ProgramModel

_PROGRAMS = {name: kind.model for name, kind in KINDS.items() if kind.model}
ROUTE = ("via", "base_url", "model", "max_output_tokens", "extra_body")
"""The options that mean something for one agent or endpoint alone."""
_HOW_TO_NAME_AN_ENDPOINT = (
    "name an OpenAI-compatible endpoint with --base-url and --model, "
    "or with COLDSNAP_BASE_URL and COLDSNAP_MODEL"
)
HOW_TO_NAME_A_MODEL = (
    f"use an agent's sign-in with --via {'|'.join(_PROGRAMS)}, or {_HOW_TO_NAME_AN_ENDPOINT}"
)


def agents_on_path() -> list[str]:
    """The kinds that `--via` can use here. It runs none of them."""
    return [kind for kind in _PROGRAMS if _program_of(kind).find()]


def _program_of(kind: str) -> "type[ProgramModel]":
    program: type[ProgramModel] = resolve_name(_PROGRAMS[kind])
    return program


def model_from(options: ModelOptions) -> Model | None:
    """None if no agent, endpoint or model is named. Raises UsageError or MissingExtra."""
    keep_one_route(options)
    try:
        return _agent(options, options.via) if options.via else _endpoint(options)
    except ValueError as error:
        raise UsageError(str(error)) from None


def keep_one_route(options: ModelOptions) -> None:
    """Of `via` and `base-url`, the nearer wins. The other goes, with what was set beside it."""
    if not (options.via and options.base_url):
        return

    def nearness(field: str) -> int:
        return 2 if field in options.given else 1 if field in options.from_variables else 0

    if nearness("via") == nearness("base_url"):
        raise UsageError("--via is not allowed with --base-url; keep one of the two")
    overruled = min(nearness("via"), nearness("base_url"))
    for field in ROUTE:
        if nearness(field) <= overruled:
            setattr(options, field, None)


def _agent(options: ModelOptions, kind: str) -> Model:
    if options.extra_body or options.max_output_tokens:
        raise UsageError("--extra-body and --max-output-tokens are for an endpoint, not for --via")
    program = _program_of(kind)
    if not program.find():
        raise UsageError(f"--via {kind} needs `{program.program}`, which is not on the PATH")
    return program(model=options.model or None, timeout=options.timeout)


def _endpoint(options: ModelOptions) -> Model | None:
    base_url, name = options.base_url, options.model
    if not base_url and not name:
        return None
    if not base_url or not name:
        missing = "the model's name" if base_url else "the base URL"
        raise UsageError(f"{missing} is missing: {_HOW_TO_NAME_AN_ENDPOINT}")
    from coldsnap.adapters.openai import OpenAIModel

    return OpenAIModel(
        base_url=base_url,
        model=name,
        api_key=os.environ.get("COLDSNAP_API_KEY"),
        timeout=options.timeout,
        max_output_tokens=options.max_output_tokens,
        extra_body=_extra_body(options.extra_body or ""),
    )


@asynccontextmanager
async def cancelling_on_sigterm(options: ModelOptions) -> AsyncIterator[None]:
    """SIGTERM still ends the process, but only after an agent's program has been killed."""
    if not options.via:
        yield
        return

    async def cancel() -> None:
        await signalled()
        scope.cancel()

    with catch_signals(signal.SIGTERM) as signalled, anyio.CancelScope() as scope:
        async with open_tasks() as tasks:
            tasks.start_soon(cancel)
            yield
            tasks.cancel_scope.cancel()
    if scope.cancel_called:
        signal.raise_signal(signal.SIGTERM)


def _extra_body(text: str) -> dict[str, Any]:
    try:
        fields = json.loads(text.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise UsageError(f"--extra-body is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise UsageError('--extra-body must be a JSON object, such as {"temperature": 0}')
    return fields


def reviewer_from(
    options: ReviewOptions | ServeOptions, connection: Connection, model: Model | None
) -> Reviewer:
    if options.max_request_bytes < (least := LEAST_BUDGET[options.learn_from]):
        raise UsageError(f"--learn-from work needs a --max-request-bytes of {least >> 10}K or more")

    async def excluded() -> set[str]:
        """A run may last for days, and what is excluded meanwhile must not wait for its end."""
        try:
            return {*options.exclude, *(await run_blocking(options.reread)).exclude}
        except UsageError as error:
            why = f"nothing is sent until the settings are mended: {error}"
            logger("config").warning("%s", why)  # The service logs only an error's code.
            raise BackendError(why) from None

    return Reviewer(
        connection,
        connection.memory,
        model,
        connection.reviews,
        max_request_bytes=options.max_request_bytes,
        max_parts=options.max_parts,
        timeout=max(600, 2 * options.timeout),  # The model's own limit comes first.
        exclude=excluded,
        learn_from=options.learn_from,
        global_memory=True,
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
    try:
        with output.progress("Trying the model") as advance:
            advance(0, 1)
            await check_model(model)
    except ModelError as error:
        return EndpointTrial(error.cause, redact(str(error)))
    return EndpointTrial()
