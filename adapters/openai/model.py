"""`OpenAIModel`: one call, with its retries and its changes for the server at hand."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import anyio

from coldsnap.adapters.openai.context import CountJudge, context_after_cut, filled_context
from coldsnap.adapters.openai.http import Endpoint, Response
from coldsnap.adapters.openai.reply import Completion, read_completion, usage_in
from coldsnap.adapters.openai.request import Bodies, ServerQuirk, ServerRefusal, quirks_shown_by
from coldsnap.ports.errors import MissingExtra
from coldsnap.ports.model import (
    ModelError,
    ModelReply,
    ModelRequest,
    Usage,
    before_resending,
    check_model,
)
from coldsnap.runtime.threads import run_blocking

if TYPE_CHECKING:
    from httpx2 import AsyncClient


_LONGEST_WAIT = 10.0
_LONGEST_NOTICE = 400


@dataclass
class _CallState:
    """What the requests of one `complete` share."""

    client: "AsyncClient"
    deadline: float
    usage: Usage = field(default_factory=Usage)
    billed: bool = False
    sent: bool = False


class OpenAIModel:
    """Sends nothing anywhere but to `base_url`, follows no redirect, and reads no `OPENAI_*`.

    It holds no connection between calls, so there is nothing to close. Where a server does not
    take a request's form, it sends another, and keeps to that for as long as it lives.

    Args:
        base_url: What comes before `/chat/completions`, such as `http://127.0.0.1:8080/v1`.
        api_key: Sent as a Bearer token. Without one, no Authorization header is sent.
        timeout: Seconds for one call, its retries included.
        retries: After a 429, 503 or 529, which cost nothing. A wait of over 10 s is left to the
            caller, as the ModelError's `retry_after`.
        max_output_tokens: By default the endpoint's own limit holds.
        extra_body: Fields for every request. They replace ours, and None removes one.
    """

    def __init__(
        self,
        *,
        base_url: str,
        model: str,
        api_key: str | None = None,
        timeout: float = 120.0,
        retries: int = 2,
        max_output_tokens: int | None = None,
        extra_body: Mapping[str, Any] | None = None,
    ) -> None:
        self._endpoint = Endpoint(base_url, api_key)
        if not model.strip() or not model.isprintable():
            raise ValueError("the model's name must be printable text that is not blank")
        if not timeout > 0:
            raise ValueError(f"the timeout must be more than 0 seconds, not {timeout!r}")
        self._bodies = Bodies(model, max_output_tokens, extra_body)
        if find_spec("httpx2") is None:
            raise MissingExtra("model")
        self._model, self._timeout, self._retries = model, timeout, retries
        self._max_output_tokens = max_output_tokens
        self._quirks: frozenset[ServerQuirk] = frozenset()
        self._counts = CountJudge()

    def __repr__(self) -> str:
        return f"<OpenAIModel {self._model!r} at {self._endpoint.label}>"

    @property
    def identity(self) -> str:
        """The model and its address, without credentials."""
        return f"{self._model} at {self._endpoint.address}"

    async def check(self) -> Usage:
        """Try the address, the key, the model's name and tool calls with one tiny request.

        Raises ModelError. Cancelling closes the connection at once.
        """
        return await check_model(self)

    async def complete(self, request: ModelRequest) -> ModelReply:
        """The usage, a ModelError's too, is that of every request that this call made.

        Cancelling closes the connection at once.
        """
        client = await run_blocking(self._endpoint.client, self._timeout)
        call = _CallState(client, anyio.current_time() + self._timeout)
        try:
            with anyio.CancelScope(deadline=call.deadline):
                completion = await self._ask(call, request)
                await self._require_room(call, request, completion)
                return self._reply(call, request, completion)
            late = f"{self._endpoint.label} did not answer within {self._timeout:g} s"
            raise ModelError(f"{late}; raise --timeout", cause="timed-out", billed=True)
        except ModelError as error:
            error.usage = call.usage
            error.billed |= call.billed or call.usage != Usage()
            raise
        finally:
            with anyio.move_on_after(5, shield=True):
                await client.aclose()

    async def _ask(
        self, call: _CallState, request: ModelRequest, limit: int | None = None
    ) -> Completion:
        """Ends, because each round uses up a retry or adds one of the few quirks."""
        retried = 0
        while True:
            if call.sent:
                await before_resending()
            quirks, call.sent = self._quirks, True
            body = self._bodies.write(request, quirks, limit)
            response = await self._endpoint.post(call.client, body)
            succeeded = 200 <= response.status < 300
            if succeeded and (
                completion := await run_blocking(read_completion, response.text, request.tool)
            ):
                call.usage += completion.usage
                silent = completion.arguments is None and not completion.text
                silent &= completion.finish in ("stop", None)  # As LM Studio is, if forced to call.
                if silent and self._adapt(["no-tool-choice"], request, quirks):
                    call.billed = True
                    continue
                return completion
            call.usage += await run_blocking(usage_in, response.text)
            refusal = await run_blocking(ServerRefusal.read, response.status, response.text)
            if self._adapt(quirks_shown_by(refusal), request, quirks):
                continue
            wait = 0.5 * 2**retried if response.retry_after is None else response.retry_after
            longest = min(_LONGEST_WAIT, call.deadline - anyio.current_time())
            if succeeded or not refusal.may_pass or retried >= self._retries or wait > longest:
                raise self._refused(response, refusal)
            retried += 1
            await anyio.sleep(wait)

    def _adapt(
        self, shown: list[ServerQuirk], request: ModelRequest, sent: frozenset[ServerQuirk]
    ) -> bool:
        """Judged by the quirks that the request was `sent` with: another call may have adapted."""
        for quirk in shown:
            if self._bodies.changed_by(quirk, request, sent):
                self._quirks |= {quirk}
                return True
        return False

    def _refused(self, response: Response, refusal: ServerRefusal) -> ModelError:
        status, wait = response.status, response.retry_after if refusal.may_pass else None
        what, cause = f"{self._endpoint.label} answered HTTP {status}", refusal.cause
        if 300 <= status < 400:
            what += "; redirects are not followed"
        elif status < 300:
            hint = "; check the base URL" if cause == "no-usable-reply" else ""
            what += f", but the reply is not a chat completion{hint}"
        if wait:
            what += f", and asked for a wait of {wait:,.0f} s"
        return ModelError(
            f"{what}: {self._endpoint.quote(refusal.said)}",
            cause=cause,
            billed=cause == "timed-out" or refusal.is_about_the_reply,
            context_tokens=refusal.context_tokens,
            shared_context=refusal.is_about_a_shared_context,
            retry_after=wait,
        )

    async def _require_room(
        self, call: _CallState, request: ModelRequest, reply: Completion
    ) -> None:
        """Refuse a reply to a prompt that the model saw only in part, or had no room to answer."""
        count = reply.usage.input_tokens
        verdict = await run_blocking(self._counts.judge, request, count, reply.cached_tokens)
        if verdict == "cut" or (verdict == "unsure" and await self._stays_at(count, call, request)):
            what = f"read only {count:,} tokens of the request, and dropped the rest"
            context = context_after_cut(count)
        elif (
            reply.finish == "length"
            and reply.usage.output_tokens != self._max_output_tokens
            and (context := filled_context(reply.usage))
        ):
            what = f"cut off the reply at the end of its context of {context:,} tokens"
        else:
            return
        raise ModelError(
            f"{self._endpoint.label} {what}; give the model a longer context",
            cause="context-too-small",
            billed=True,
            context_tokens=context,
        )

    async def _stays_at(self, count: int, call: _CallState, request: ModelRequest) -> bool:
        """Whether a longer prompt gets the same count. If not, it was round by chance."""
        longer = request.model_copy(update={"instructions": request.instructions + " Go on." * 8})
        try:
            return (await self._ask(call, longer, limit=16)).usage.input_tokens == count
        except ModelError as error:
            if error.cause == "context-too-small":  # A server that refuses does not cut.
                return False
            raise

    def _reply(self, call: _CallState, request: ModelRequest, completion: Completion) -> ModelReply:
        if completion.finish == "content_filter":
            message = f"the content filter of {self._endpoint.label} stopped the reply"
            raise ModelError(message, cause="content-refused", billed=True)
        cut_off = completion.finish in ("length", "model_length")
        if completion.arguments is not None or cut_off or not completion.text:
            return ModelReply(arguments=completion.arguments, cut_off=cut_off, usage=call.usage)
        # Gateways pass their notices off as the model's words.
        said = self._endpoint.quote(completion.text)
        cause = ServerRefusal.read(200, completion.text).cause
        if cause in ("rate-limited", "key-refused") and len(completion.text) <= _LONGEST_NOTICE:
            raise ModelError(f"{self._endpoint.label} sent a notice: {said}", cause=cause)
        raise ModelError(
            f"the model replied without calling {request.tool.name}; "
            f"use a model and a server that support tool calls. It said: {said}",
            billed=True,
        )
