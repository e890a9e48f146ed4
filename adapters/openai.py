"""A `Model` for any OpenAI-compatible chat-completions endpoint. Needs the `model` extra."""

import ipaddress
import json
import logging
import math
import os
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio

from coldsnap.ports.errors import MissingExtra
from coldsnap.ports.model import ModelError, ModelReply, ModelRequest, Usage
from coldsnap.ports.threads import run_blocking

if TYPE_CHECKING:
    from openai import APIStatusError, AsyncOpenAI

__all__ = ["OpenAIModel"]

_MAX_REPLY_BYTES = 16 << 20
_BUSY = (429, 503)
_LONGEST_WAIT = 10.0


class OpenAIModel:
    """Sends nothing anywhere but to `base_url`, follows no redirect, and reads no `OPENAI_*`.

    It holds no connection between calls, so there is nothing to close.

    Args:
        base_url: What comes before `/chat/completions`, such as `http://127.0.0.1:8080/v1`.
        api_key: Sent as a Bearer token. Without one, no Authorization header is sent.
        timeout: Seconds for one call, its retries included.
        retries: After a 429 or 503, which cost nothing. No other failure is retried.
        max_output_tokens: By default the endpoint's own limit holds.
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
    ) -> None:
        self._host, self._endpoint = _host_and_label(base_url)
        if not model.strip() or not model.isprintable():
            raise ValueError("the model's name must be printable text that is not blank")
        api_key = (api_key or "").strip()
        if not (api_key.isascii() and api_key.isprintable()):
            raise ValueError("the API key holds characters that no HTTP header can")
        if not timeout > 0:
            raise ValueError(f"the timeout must be more than 0 seconds, not {timeout!r}")
        if find_spec("openai") is None:
            raise MissingExtra("model")
        self._base_url, self._model, self._api_key = base_url, model, api_key
        self._timeout, self._retries = timeout, retries
        self._options: dict[str, Any] = {"tool_choice": "required"}
        if max_output_tokens is not None:
            self._options["max_completion_tokens"] = max_output_tokens

    def __repr__(self) -> str:
        return f"<OpenAIModel {self._model!r} at {self._endpoint}>"

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Cancelling closes the connection at once."""
        try:
            client = await run_blocking(self._client)
        except Exception as error:  # Such as a proxy or certificate setting that cannot be used.
            message = f"cannot set up a client for {self._endpoint}: {type(error).__name__}"
            raise ModelError(f"{message}: {self._quoted(error)}") from error
        try:
            with anyio.move_on_after(self._timeout) as scope:
                body = await self._post(client, request, scope.deadline)
                if reply := _reply(body, request.tool.name):
                    return reply
                said = self._quoted(body.decode("utf-8", "replace"))
                raise ModelError(f"the reply is not a chat completion; check the base URL: {said}")
        finally:
            with anyio.move_on_after(5, shield=True):
                await client.close()
        raise ModelError(
            f"{self._endpoint} did not answer within {self._timeout:g} s; raise --timeout",
            billed=True,
        )

    def _client(self) -> "AsyncOpenAI":
        """Blocks: it imports the SDK and loads certificates."""
        _import_sdk_quietly()
        import openai

        headers = {
            "Accept": "application/json",
            "Content-Type": "application/json",
            "User-Agent": "coldsnap",
        }
        if self._api_key:
            headers["Authorization"] = f"Bearer {self._api_key}"

        class Client(openai.AsyncOpenAI):
            # In place of the SDK's, which hold OPENAI_ORG_ID, OPENAI_CUSTOM_HEADERS and more.
            @property
            def default_headers(self) -> dict[str, Any]:
                return dict(headers)

        client = Client(
            base_url=self._base_url,
            api_key=self._api_key or "none",  # Or the SDK would take OPENAI_API_KEY.
            timeout=None,
            max_retries=0,
            http_client=openai.DefaultAsyncHttpxClient(
                follow_redirects=False,
                trust_env=not _is_loopback(self._host),  # A local model's traffic stays local.
            ),
        )
        _ = client.chat.completions.with_streaming_response  # Imported on first use.
        return client

    async def _post(self, client: "AsyncOpenAI", request: ModelRequest, deadline: float) -> bytes:
        import openai

        retried = 0
        while True:
            options = self._options
            try:
                return await self._post_once(client, request, options)
            except openai.APIStatusError as error:
                status, said = error.status_code, self._said(error)
                if status == 400 and "tool_choice" in said and "tool_choice" in options:
                    # Some reasoning models cannot be made to call a tool, only asked to.
                    self._options = {k: v for k, v in options.items() if k != "tool_choice"}
                    continue
                wait = _retry_after(error, default=0.5 * 2**retried)
                longest = min(_LONGEST_WAIT, deadline - anyio.current_time())
                if status not in _BUSY or retried >= self._retries or wait > longest:
                    hint = "; redirects are not followed" if 300 <= status < 400 else ""
                    message = f"{self._endpoint} answered HTTP {status}{hint}: {said}"
                    raise ModelError(message, billed=status in (408, 504, 524)) from error
            except ModelError:
                raise
            except Exception as error:  # The HTTP library's own errors pass through the SDK too.
                cause = error.__cause__ or error
                raise ModelError(
                    f"the request to {self._endpoint} failed: {type(cause).__name__}: {cause}",
                    billed=type(cause).__name__.startswith(("Read", "RemoteProtocol")),
                ) from error
            retried += 1
            await anyio.sleep(wait)

    async def _post_once(
        self, client: "AsyncOpenAI", request: ModelRequest, options: dict[str, Any]
    ) -> bytes:
        import openai

        tools: list[Any] = [{"type": "function", "function": request.tool.model_dump()}]
        body = bytearray()
        async with client.chat.completions.with_streaming_response.create(
            model=self._model,
            messages=_messages(request),
            tools=tools,
            extra_headers={} if self._api_key else {"Authorization": openai.omit},
            **options,
        ) as response:
            with anyio.CancelScope() as reading:
                async for chunk in response.iter_bytes():
                    body += chunk
                    if len(body) > _MAX_REPLY_BYTES:
                        reading.cancel()  # A break would leave the SDK's generators unclosed.
        if len(body) > _MAX_REPLY_BYTES:
            raise ModelError("the model's reply is larger than 16 MiB", billed=True)
        return bytes(body)

    def _said(self, error: "APIStatusError") -> str:
        body = error.body
        return self._quoted(body.get("message", body) if isinstance(body, dict) else body)

    def _quoted(self, said: object) -> str:
        text = str(said or "no message")
        if self._api_key:
            text = text.replace(self._api_key, "[REDACTED]")
        return " ".join(text[:400].split())


def _host_and_label(base_url: str) -> tuple[str, str]:
    """The label leaves out all that could hold a credential."""
    with suppress(ValueError):
        url = urlsplit(base_url)
        if (
            url.scheme in ("http", "https")
            and url.hostname
            and url.port != 0
            and base_url.isprintable()
        ):
            return url.hostname, f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
    raise ValueError("the base URL must look like http://127.0.0.1:8080/v1 or https://host/v1")


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _import_sdk_quietly() -> None:
    """With OPENAI_LOG set, the import would turn on logging, and that of whole requests."""
    if "openai" in sys.modules or "OPENAI_LOG" not in os.environ:
        return
    root, own = logging.getLogger(), logging.getLogger("openai")
    handlers, level = list(root.handlers), own.level
    import openai  # noqa: F401

    own.setLevel(level)
    for handler in set(root.handlers).difference(handlers):
        root.removeHandler(handler)


def _retry_after(error: "APIStatusError", default: float) -> float:
    try:
        seconds = float(error.response.headers.get("retry-after", ""))
    except ValueError:
        return default
    return default if math.isnan(seconds) else max(seconds, 0.0)


def _messages(request: ModelRequest) -> list[Any]:
    messages: list[Any] = [
        {"role": "system", "content": request.instructions},
        {"role": "user", "content": request.data},
    ]
    if correction := request.correction:
        call_id = "call00001"  # Some chat templates take only nine letters and digits.
        function = {"name": request.tool.name, "arguments": correction.arguments}
        call = {"id": call_id, "type": "function", "function": function}
        messages += [
            {"role": "assistant", "content": "", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call_id, "content": correction.problem},
        ]
    return messages


def _reply(body: bytes, tool: str) -> ModelReply | None:
    """None unless it is a chat completion. The SDK checks no shape, and servers differ."""
    try:
        completion = json.loads(body.decode("utf-8", "replace"))
        choice = completion["choices"][0]
        functions = [
            call.get("function") or {} for call in choice["message"].get("tool_calls") or ()
        ]
        given = [
            function.get("arguments") for function in functions if function.get("name") == tool
        ]
        texts = list(
            dict.fromkeys(each if isinstance(each, str) else json.dumps(each) for each in given)
        )
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return ModelReply(
        arguments=f"[{','.join(texts)}]" if len(texts) > 1 else next(iter(texts), None),
        cut_off=choice.get("finish_reason") in ("length", "content_filter"),
        usage=Usage(
            input_tokens=_tokens(completion, "prompt_tokens"),
            output_tokens=_tokens(completion, "completion_tokens"),
        ),
    )


def _tokens(completion: dict[str, Any], field: str) -> int:
    usage = completion.get("usage")
    count = usage.get(field) if isinstance(usage, dict) else None
    return count if isinstance(count, int) and 0 <= count < 1 << 40 else 0
