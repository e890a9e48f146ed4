"""The language model that proposes changes to memory."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Literal, Protocol, get_args, runtime_checkable

from pydantic import Field

from coldsnap.ports._internal.values import Value, WireValue
from coldsnap.ports.errors import ColdsnapError

FailureCause = Literal[
    "key-refused",
    "rate-limited",
    "unreachable",
    "timed-out",
    "context-too-small",
    "no-usable-reply",
    "request-refused",
    "content-refused",
    "not-signed-in",
    "usage-limit",
    "program-too-old",
]


class Usage(WireValue):
    """Tokens, as the endpoint counted them. Zero where it did not say."""

    input_tokens: int = Field(default=0, ge=0)
    output_tokens: int = Field(default=0, ge=0)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
        )


class ModelTool(Value):
    """The one tool that the model must call. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: dict[str, Any]


class Correction(Value):
    """The model's rejected call, and the answer to give it as that call's result."""

    arguments: str
    problem: str


class ModelRequest(Value):
    """`instructions` is the system message. `data` is the user message: untrusted, as JSON."""

    instructions: str
    data: str
    tool: ModelTool
    correction: Correction | None = None


class ModelReply(Value):
    """The tool call's arguments as the model wrote them, or None if it made no such call.

    Those of several calls come as a JSON array, which is an invalid proposal.
    `cut_off`: the model was stopped before it had finished.
    """

    arguments: str | None
    cut_off: bool = False
    usage: Usage = Usage()


class ModelError(ColdsnapError):
    """The model gave no reply that can be used.

    Args:
        billed: It may have done the work, as after a timeout.
        cause: What a person can act on. After `context-too-small`, smaller requests are tried.
            After `content-refused`, the Session is set aside.
            The default is `no-usable-reply` if `billed`, else `unreachable`.
        usage: The tokens, if the endpoint counted any.
        context_tokens: How many tokens of a request the model takes, if that has shown.
        shared_context: The context that was too small is shared by the requests in flight, so
            fewer at once are tried before smaller ones.
        retry_after: The seconds for which the server wants no request.
    """

    code = "provider-failed"

    def __init__(
        self,
        message: str,
        *,
        billed: bool = False,
        cause: FailureCause | None = None,
        usage: Usage | None = None,
        context_tokens: int | None = None,
        shared_context: bool = False,
        retry_after: float | None = None,
    ) -> None:
        if cause not in (None, *get_args(FailureCause)):
            raise ValueError(f"cause must be one of {get_args(FailureCause)}, not {cause!r}")
        super().__init__(message)
        self.billed = billed
        self.cause: FailureCause = cause or ("no-usable-reply" if billed else "unreachable")
        self.usage = usage or Usage()
        self.context_tokens = context_tokens
        self.shared_context = shared_context
        self.retry_after = retry_after


class Model(Protocol):
    """Any language model that can call a tool."""

    async def complete(self, request: ModelRequest) -> ModelReply:
        """Ask once, within a time limit of the model's own. Raises ModelError."""


@runtime_checkable
class NamedModel(Protocol):
    """An optional attribute of a `Model`, which lets what is learned about it outlast a process."""

    @property
    def identity(self) -> str:
        """The same text for the same model on the same server. Only its digest is stored."""


_recheck: ContextVar[Callable[[], Awaitable[None]] | None] = ContextVar("recheck", default=None)


async def before_resending() -> None:
    """For a `complete` that sends its request again. Let what this raises through.

    It does raise if the request may hold something that was forgotten meanwhile.
    """
    if recheck := _recheck.get():
        await recheck()


@contextmanager
def rechecked_by(recheck: Callable[[], Awaitable[None]]) -> Iterator[None]:
    """Around a call of `complete`: what its `before_resending` does."""
    token = _recheck.set(recheck)
    try:
        yield
    finally:
        _recheck.reset(token)


_CHECK = ModelRequest(
    instructions="This is a test of the connection.",
    data="Call the tool confirm, with ok set to true.",
    tool=ModelTool(
        name="confirm",
        description="Confirm that tool calls work.",
        parameters={
            "type": "object",
            "properties": {"ok": {"type": "boolean"}},
            "required": ["ok"],
        },
    ),
)


async def check_model(model: Model) -> Usage:
    """One tiny request that holds nothing of any Session. Raises ModelError."""
    reply = await model.complete(_CHECK)
    if reply.arguments is None:
        why = "was cut off" if reply.cut_off else "holds no tool call"
        raise ModelError(f"the model's reply {why}", billed=True, usage=reply.usage)
    return reply.usage
