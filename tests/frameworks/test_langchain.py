import json

import anyio
import httpx2
import openai
import pytest
from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel, FakeListChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

from coldsnap.adapters.langchain import LangChainModel
from coldsnap.ports.model import Correction, ModelError, ModelRequest, ModelTool, Usage

pytestmark = pytest.mark.anyio

TOOL = ModelTool(name="propose", description="Propose.", parameters={"type": "object"})
REQUEST = ModelRequest(instructions="Review.", data='{"turns": []}', tool=TOOL)
CALL = {"id": "1", "name": "propose", "args": {"a": 1}}


@pytest.fixture
def anyio_backend():
    return "asyncio"  # LangChain's async calls run on nothing else.


class Chat(BaseChatModel):
    outcome: object = None
    seen: list = []  # noqa: RUF012 - pydantic copies it
    _llm_type = property(lambda self: "test")

    def bind_tools(self, tools, **options):
        return self.bind(tools=tools, **options)

    def _generate(self, *_, **__):
        raise AssertionError("this would block the loop")

    async def _agenerate(self, messages, stop=None, run_manager=None, **options):
        self.seen.append((messages, options))
        if self.outcome is None:
            await anyio.sleep_forever()
        if isinstance(self.outcome, Exception):
            raise self.outcome
        return ChatResult(generations=[ChatGeneration(message=self.outcome)])


def refused(status, text):
    response = httpx2.Response(status, request=httpx2.Request("POST", "http://127.0.0.1"))
    return openai.APIStatusError(text, response=response, body=None)


async def test_it_sends_the_tool_and_a_correction_and_counts_tokens():
    usage = {"input_tokens": 5, "output_tokens": 2, "total_tokens": 7}
    chat = Chat(outcome=AIMessage("", tool_calls=[CALL], usage_metadata=usage))
    correction = Correction(arguments="{bad}", problem="Not JSON.")
    reply = await LangChainModel(chat).complete(
        REQUEST.model_copy(update={"correction": correction})
    )
    assert (json.loads(reply.arguments), reply.cut_off) == ({"a": 1}, False)
    assert reply.usage == Usage(input_tokens=5, output_tokens=2)
    [((system, data, again), options)] = chat.seen
    assert (system.type, system.text, data.text) == ("system", "Review.", REQUEST.data)
    assert "{bad}\n\nNot JSON." in again.text
    assert (options["tools"][0]["function"], options["tool_choice"]) == (TOOL.model_dump(), "any")


@pytest.mark.parametrize(
    ("fields", "arguments", "cut_off"),
    [
        ({}, None, False),
        ({"tool_calls": [CALL | {"name": "other"}]}, None, False),
        ({"tool_calls": [CALL, CALL]}, '[{"a": 1},{"a": 1}]', False),
        ({"invalid_tool_calls": [CALL | {"args": '{"a', "error": None}]}, '{"a', False),
        ({"response_metadata": {"finish_reason": "MAX_TOKENS"}}, None, True),
        (
            {"tool_calls": [CALL], "response_metadata": {"stop_reason": "max_tokens"}},
            '{"a": 1}',
            True,
        ),
    ],
)
async def test_an_odd_reply_is_passed_on_as_it_is(fields, arguments, cut_off):
    reply = await LangChainModel(Chat(outcome=AIMessage("Hm.", **fields))).complete(REQUEST)
    assert (reply.arguments, reply.cut_off) == (arguments, cut_off)


@pytest.mark.parametrize(
    ("outcome", "cause", "billed"),
    [
        (exceptions.ModelAuthenticationError("no"), "key-refused", False),
        (exceptions.ModelRateLimitError("no"), "rate-limited", False),
        (exceptions.ModelConnectionError("no"), "unreachable", False),
        (exceptions.ModelTimeoutError("no"), "timed-out", True),
        (exceptions.ContextOverflowError("no"), "context-too-small", False),
        (exceptions.ModelInvalidRequestError("no"), "request-refused", False),
        (httpx2.ReadTimeout("no"), "timed-out", True),
        (refused(401, "no"), "key-refused", False),
        (refused(429, "no"), "rate-limited", False),
        (refused(500, "no"), "unreachable", False),
        (refused(400, "maximum context length is 4096 tokens"), "context-too-small", False),
        (None, "timed-out", True),
    ],
)
async def test_each_failure_has_its_cause(outcome, cause, billed):
    with pytest.raises(ModelError) as caught:
        await LangChainModel(Chat(outcome=outcome), timeout=30 if outcome else 0.01).complete(
            REQUEST
        )
    assert (caught.value.cause, caught.value.billed) == (cause, billed)
    assert caught.value.context_tokens == (4096 if "4096" in str(outcome) else None)


async def test_a_model_without_tools_is_named():
    with pytest.raises(ModelError, match="cannot call tools"):
        await LangChainModel(FakeListChatModel(responses=["Hi."])).complete(REQUEST)
