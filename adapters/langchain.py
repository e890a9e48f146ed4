"""A `Model` over a LangChain chat model. Needs the `langchain` extra, and asyncio."""

import json
from typing import Any

import anyio

from coldsnap.adapters.openai.request import ServerRefusal, chat_messages
from coldsnap.ports.errors import MissingExtra
from coldsnap.ports.model import FailureCause, ModelError, ModelReply, ModelRequest, Usage

try:
    from langchain_core.language_models import BaseChatModel
    from langchain_core.messages import AIMessage
except ImportError as error:
    raise MissingExtra("langchain") from error

__all__ = ["LangChainModel"]

# By the end of a class's name: each provider's package has its own, and few are installed.
_CAUSES: dict[tuple[str, ...], FailureCause] = {
    ("ContextOverflowError",): "context-too-small",
    ("AuthenticationError", "PermissionDeniedError"): "key-refused",
    ("RateLimitError",): "rate-limited",
    ("TimeoutError", "TimeoutException"): "timed-out",
    ("InvalidRequestError",): "request-refused",
    ("RefusalError", "OutputParserException"): "no-usable-reply",
}
_CUT_OFF = ("length", "max_tokens", "content_filter", "model_context_window_exceeded")
_LONGEST_QUOTE = 400


class LangChainModel:
    """Asks a chat model that can call tools. Its own retries, callbacks and tracing apply.

    Args:
        timeout: Seconds for one call, the chat model's retries included.
        tool_choice: As for `bind_tools`. None is for a model that cannot be made to call a tool.
    """

    def __init__(
        self, chat: BaseChatModel, *, timeout: float = 120.0, tool_choice: str | None = "any"
    ) -> None:
        if not hasattr(chat, "bind_tools"):
            raise TypeError(f"chat must be a LangChain chat model, not {type(chat).__name__}")
        if not timeout > 0:
            raise ValueError(f"the timeout must be more than 0 seconds, not {timeout!r}")
        self._chat, self._timeout, self._tool_choice = chat, timeout, tool_choice

    @property
    def identity(self) -> str:
        """The chat model's class, and its name and address where it has them."""
        fields = ("model_name", "model", "model_id", "base_url", "openai_api_base")
        values = (getattr(self._chat, field, None) for field in fields)
        return " ".join([type(self._chat).__name__, *(v for v in values if isinstance(v, str))])

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Cancelling cancels the chat model's call."""
        tool = {"type": "function", "function": request.tool.model_dump()}
        with anyio.move_on_after(self._timeout):
            try:
                bound = self._chat.bind_tools([tool], tool_choice=self._tool_choice)
                answer = await bound.ainvoke(chat_messages(request, alternating=False))
            except Exception as error:
                raise _failure(error) from error
            return _reply(answer, request.tool.name)
        late = f"the chat model did not answer within {self._timeout:g} s"
        raise ModelError(late, cause="timed-out", billed=True)


def _reply(answer: AIMessage, tool: str) -> ModelReply:
    calls = [json.dumps(call["args"]) for call in answer.tool_calls if call["name"] == tool]
    calls += [call["args"] or "" for call in answer.invalid_tool_calls if call["name"] == tool]
    counted: Any = answer.usage_metadata or {}
    keys = ("finish_reason", "stop_reason", "stopReason", "done_reason")
    return ModelReply(
        arguments=f"[{','.join(calls)}]" if len(calls) > 1 else next(iter(calls), None),
        cut_off=any(str(answer.response_metadata.get(key)).lower() in _CUT_OFF for key in keys),
        usage=Usage(
            input_tokens=counted.get("input_tokens", 0),
            output_tokens=counted.get("output_tokens", 0),
        ),
    )


def _failure(error: Exception) -> ModelError:
    if isinstance(error, NotImplementedError):
        return ModelError("this chat model cannot call tools", cause="no-usable-reply")
    status = getattr(error, "status_code", None) or getattr(
        getattr(error, "response", None), "status_code", None
    )
    refusal = ServerRefusal.read(status if isinstance(status, int) else 0, str(error))
    names = [kind.__name__ for kind in type(error).__mro__]
    named = (cause for ends, cause in _CAUSES.items() if any(n.endswith(ends) for n in names))
    cause = refusal.cause
    # With these, its status and words said nothing exact.
    if cause in ("unreachable", "no-usable-reply", "request-refused"):
        cause = next(named, cause)
    return ModelError(
        f"the chat model raised {names[0]}: {refusal.said[:_LONGEST_QUOTE]}",
        cause=cause,
        shared_context=refusal.is_about_a_shared_context,
        billed=cause == "timed-out" or any(name.endswith("RefusalError") for name in names),
        context_tokens=refusal.context_tokens,
    )
