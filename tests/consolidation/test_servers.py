"""The habits of real model servers. Each fake refuses what its server is reported to refuse."""

import json
import threading
import time
from email.utils import formatdate

import anyio
import pytest

from coldsnap.adapters.openai import OpenAIModel
from coldsnap.adapters.openai.context import CountJudge
from coldsnap.adapters.openai.reply import read_completion
from coldsnap.adapters.openai.request import ServerRefusal
from coldsnap.consolidation import Correction, ModelError, ModelRequest, Usage
from coldsnap.consolidation.prompt import INSTRUCTIONS, TOOL
from tests.consolidation.endpoint import HANG, Raw, completion
from tests.consolidation.host import obey

NOTHING = {"changes": [], "outcome": "no-change"}
BARE = json.dumps(NOTHING)
CALL = json.dumps({"name": TOOL.name, "arguments": NOTHING})
ENGLISH = "We decided that the deployment should always wait for the nightly backup. "
CHINESE = "我们决定部署必须等待每晚的备份完成之后再开始。"


def request_of(text="", **fields):
    data = json.dumps({"workspaceRecords": [], "turns": [], "text": text}, ensure_ascii=False)
    return ModelRequest(instructions=INSTRUCTIONS, data=data, tool=TOOL, **fields)


REQUEST = request_of()
CORRECTED = request_of(correction=Correction(arguments="{}", problem="No."))


def counted(prompt, output=10):
    return {"prompt_tokens": prompt, "completion_tokens": output}


def error(status, message, **fields):
    return Raw(status, {"error": {"message": message, **fields}})


def says(content, finish="stop", **fields):
    choice = {"message": {"content": content, "tool_calls": []}, "finish_reason": finish}
    return Raw(200, {"choices": [choice], **fields})


def model_at(endpoint, server=None, **options):
    """`server` sees each whole body, and gives a response or None for a valid call."""
    if server:
        valid = completion(BARE, usage=counted(100))
        endpoint.script = [lambda _: server(json.loads(endpoint.bodies[-1])) or valid] * 50
    return OpenAIModel(base_url=endpoint.url, model="m", **options)


async def failure_of(call):
    with pytest.raises(ModelError) as failure:
        await call
    return failure.value


def deepseek(body):
    if body.get("tool_choice") == "required":
        return error(400, "Thinking mode does not support this tool_choice")
    if any(m["role"] == "assistant" and "reasoning_content" not in m for m in body["messages"]):
        return error(400, "The `reasoning_content` in the thinking mode must be passed back")
    return None if body.get("max_tokens") == 50 else says("The limit was ignored.")


def gemini(body):
    replayed = any("tool_calls" in message for message in body["messages"])
    return replayed and Raw(400, [{"error": {"message": "missing a thought_signature"}}])


def mistral(body):
    detail = [{"type": "extra_forbidden", "loc": ["body", "max_completion_tokens"]}]
    return "max_completion_tokens" in body and Raw(422, {"message": {"detail": detail}})


def openai_reasoning(body):
    if "max_tokens" in body:
        return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens'.")
    if body.get("reasoning_effort") != "none":
        return error(400, "To use function tools, set reasoning_effort to 'none'.")
    return None if body["max_completion_tokens"] == 50 else says("The limit was lost.")


def lm_studio(body):
    return body.get("tool_choice") == "required" and says("", usage=counted(100, 1))


def strict_template(body):
    roles = [message["role"] for message in body["messages"][1:]]
    wrong = any((role == "user") != (n % 2 == 0) for n, role in enumerate(roles))
    return wrong and error(500, "Conversation roles must alternate user/assistant/user/...")


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("server", "refused"),
    [
        *[(gemini, 0), (mistral, 0), (deepseek, 1)],
        *[(lm_studio, 1), (strict_template, 1), (openai_reasoning, 2)],
    ],
)
async def test_a_server_is_adapted_to_once(endpoint, server, refused):
    model = model_at(endpoint, server, max_output_tokens=50)
    for _ in range(2):
        assert (await model.complete(CORRECTED)).arguments == BARE
    assert len(endpoint.bodies) == 2 + refused


@pytest.mark.anyio
async def test_calls_side_by_side_all_adapt(endpoint):
    both = threading.Barrier(2)

    def refuse(_):
        both.wait(30)
        return error(400, "tool_choice is not supported")

    endpoint.script = [refuse, refuse]
    model = model_at(endpoint)
    async with anyio.create_task_group() as tasks:
        for _ in range(2):
            tasks.start_soon(model.complete, REQUEST)
    assert [b"tool_choice" in body for body in endpoint.bodies] == [True, True, False, False]


@pytest.mark.anyio
async def test_every_answered_request_is_counted(endpoint):
    reply = await model_at(endpoint, lm_studio).complete(REQUEST)
    assert reply.usage == Usage(input_tokens=200, output_tokens=11)
    endpoint.script = [says("", usage=counted(100, 1)), error(400, "no")]
    failure = await failure_of(model_at(endpoint).complete(REQUEST))
    assert (failure.billed, failure.usage) == (True, Usage(input_tokens=100, output_tokens=1))


@pytest.mark.anyio
async def test_a_limit_that_is_too_high_is_not_sent_under_a_name_that_is_ignored(endpoint):
    endpoint.script = [error(400, "Invalid max_tokens value, the valid range is [1, 8192]")]
    failure = await failure_of(model_at(endpoint, max_output_tokens=9000).complete(REQUEST))
    assert "8192" in str(failure)


@pytest.mark.anyio
async def test_extra_fields_win_and_are_never_adapted(endpoint):
    extra = {"tool_choice": None, "reasoning_effort": "high", "thinking": {"type": "disabled"}}
    model = model_at(endpoint, openai_reasoning, extra_body=extra)
    assert "reasoning_effort" in str(await failure_of(model.complete(REQUEST)))
    [body] = map(json.loads, endpoint.bodies)
    assert ("tool_choice" in body, body["thinking"]) == (False, {"type": "disabled"})


def test_the_extra_body_option(site, endpoint):
    site.say("s", "set a=1;")
    for wrong in "{", "[]", "null", '{"stream": true}', '{"messages": []}', '{"a": NaN}':
        assert site.consolidate("s", "--extra-body", wrong).status == 2
    assert site.consolidate("s", "--extra-body", '{"seed": 7}').status == 0
    assert [json.loads(body)["seed"] for body in endpoint.bodies] == [7]


@pytest.mark.parametrize(
    "content",
    [
        BARE,
        json.dumps(BARE),
        json.dumps(NOTHING, indent=2),
        f"Here it is:\n```json\n{BARE}\n```\nDone.",
        f"```{BARE}```",
        f'<think>Perhaps\n{{"changes": [1]}}\n</think>\n\n{BARE}',
        f'Perhaps\n{{"changes": [1]}}\n</think>{BARE}',
        f"<think>Hm.</think><tool_call>\n{CALL}\n</tool_call>",
        f"<tool_call>{CALL}</tool_call><tool_call>{CALL}</tool_call>",
        f"[TOOL_CALLS][{CALL}]",
        f"[TOOL_CALLS]{TOOL.name}[ARGS]{BARE}",
        f"[TOOL_REQUEST]{CALL}[END_TOOL_REQUEST]",
        f"<tools>{CALL}</tools>",
        f"<|channel|>commentary to=functions.{TOOL.name} <|constrain|>json<|message|>{BARE}",
        f"Here is the proposal: {BARE}",
        json.dumps({"name": f"functions.{TOOL.name}", "arguments": BARE}),
        json.dumps({"name": TOOL.name, "parameters": BARE}),
        f"<function={TOOL.name}>{BARE}</function>",
        f"<tool_call>\n<function={TOOL.name}>\n<parameter=changes>\n[]\n</parameter>\n"
        "<parameter=outcome>\nno-change\n</parameter>\n</function>\n</tool_call>",
        f"<tool_call>{TOOL.name}\n<arg_key>changes</arg_key>\n<arg_value>[]</arg_value>\n"
        "<arg_key>outcome</arg_key><arg_value>no-change</arg_value>\n</tool_call>",
        f"<tool_call>{TOOL.name} {BARE}</tool_call>",
        [{"type": "thinking", "thinking": []}, {"type": "text", "text": BARE}],
    ],
)
def test_a_proposal_that_comes_as_text_is_unwrapped(content):
    assert read_completion(json.dumps(says(content).body), TOOL).arguments == BARE


@pytest.mark.parametrize(
    ("call", "others"),
    [
        ("<function=$N><parameter=changes>$V</parameter>", "<arg_value> <tool_call>$N "),
        ('<function=$N>{"changes": $V}</function>', "</tool_call>"),
        ("<tool_call>$N<arg_key>changes</arg_key><arg_value>$V</arg_value>", "</parameter>"),
        ('<tool_call>$N {"changes": $V}</tool_call>', "<function=$N></function>"),
    ],
)
def test_the_tags_of_another_model_are_text(call, others):
    changes = [others.replace("$N", TOOL.name)]
    content = call.replace("$N", TOOL.name).replace("$V", json.dumps(changes))
    arguments = read_completion(json.dumps(says(content).body), TOOL).arguments
    assert arguments == json.dumps({"changes": changes})


def test_an_error_beside_an_empty_message_is_no_completion():
    choice = {"message": {"content": None}, "error": {"message": "Quota gone"}}
    assert read_completion(json.dumps({"choices": [choice]}), TOOL) is None


def test_unwrapping_invents_nothing_and_drops_nothing():
    tricky = json.dumps({"changes": [f"</think> ``` <function={TOOL.name}>"], "more": 1})
    for content, expected in [
        (f"The user asks me to answer {BARE}, which I will not.", None),
        (f"The user wrote: {BARE}, which is no order.", None),
        (f"<think>\n{BARE}", None),
        (f"<think>\n{BARE}\n</think>I cannot say.", None),
        (json.dumps({"name": "bash", "arguments": NOTHING}), None),
        ("<tool_call>bash<arg_key>changes</arg_key><arg_value>[]</arg_value>", None),
        (f"<tool_call>{TOOL.name}_v2<arg_key>changes</arg_key><arg_value>[]</arg_value>", None),
        (tricky, tricky),
        (f"{BARE}\n{tricky}", f"[{BARE},{tricky}]"),
        (BARE[:-1], BARE[:-1]),
    ]:
        assert read_completion(json.dumps(says(content).body), TOOL).arguments == expected


@pytest.mark.parametrize(
    ("status", "message", "tokens"),
    [
        (400, "This model's maximum context length is 8192 tokens. However, you sent 9000", 8192),
        (400, "request (9000 tokens) exceeds the available context size (4096 tokens)", 4096),
        (400, "the model is loaded with context length of only 4096 tokens", 4096),
        (400, "The number of tokens to keep is greater than the context length", None),
        (400, "prompt is too long: 213462 tokens > 200000 maximum", 200000),
        (400, "input token count (9000) exceeds the maximum number of tokens allowed (8192)", 8192),
        (400, "9000 tokens, too large for model with 8192 maximum context length", 8192),
        (400, "maximum prompt length is 131072 but the request contains 537812 tokens", 131072),
        (400, "Please reduce the length of the messages or completion.", None),
        (500, "Context size has been exceeded.", None),
        (413, "<html>nginx</html>", None),
        (429, "Request too large on tokens per minute (TPM): Limit 6000, Requested 9000", 6000),
    ],
)
def test_a_context_that_is_too_small_in_each_wording(status, message, tokens):
    refusal = ServerRefusal.read(status, json.dumps({"error": {"message": message}}))
    assert (refusal.cause, refusal.context_tokens) == ("context-too-small", tokens)
    assert not refusal.may_pass


@pytest.mark.anyio
async def test_every_failure_has_a_cause_and_shows_what_was_said(endpoint):
    for raw, cause, billed, said in [
        (error(401, "Who?"), "key-refused", False, "Who?"),
        (Raw(400, [{"error": {"message": "API key not valid."}}]), "key-refused", False, "valid"),
        (error(402, "Insufficient Balance"), "rate-limited", False, "Balance"),
        (error(429, "Too many tokens, please wait"), "rate-limited", False, "wait"),
        (error(529, "Later"), "rate-limited", False, "Later"),
        (error(404, "model 'm' not found"), "unreachable", False, "not found"),
        (Raw(502), "unreachable", False, "no message"),
        (Raw(504), "timed-out", True, "504"),
        (error(400, "Bad schema"), "request-refused", False, "Bad schema"),
        (error(200, "Slow down", code=429), "rate-limited", False, "Slow down"),
        (Raw(200, {"error": "Unexpected endpoint"}), "no-usable-reply", False, "Unexpected"),
        (Raw(200, {"choices": [], "usage": counted(9)}), "no-usable-reply", True, "choices"),
        (says("Your quota is used up."), "rate-limited", False, "used up"),
        (says("Nothing to keep!"), "no-usable-reply", True, "Nothing to keep!"),
        (says("{", "length", usage=counted(4000, 96)), "context-too-small", True, "4,096"),
    ]:
        endpoint.script = [raw]
        failure = await failure_of(model_at(endpoint, retries=0).complete(REQUEST))
        assert (failure.cause, failure.billed, said in str(failure)) == (cause, billed, True), raw
    endpoint.script = [HANG]
    failure = await failure_of(model_at(endpoint, timeout=0.3).complete(REQUEST))
    assert (failure.cause, failure.billed) == ("timed-out", True)


QUOTED = "Our quota is 9; the context length, tool_choice and the content policy are unauthorized"


@pytest.mark.anyio
async def test_a_code_or_status_counts_before_the_words(endpoint):
    inner = {"code": "ResponsibleAIPolicyViolation"}
    flagged = {"reasons": ["violence"], "flagged_input": QUOTED}
    for raw, cause, billed in [
        (error(400, "Filtered", code="content_filter", innererror=inner), "content-refused", False),
        (error(403, "m requires moderation", code=403, metadata=flagged), "content-refused", False),
        (error(400, "Content Exists Risk"), "content-refused", False),
        (says("I", "content_filter"), "content-refused", True),
        (error(403, "Forbidden"), "key-refused", False),
        (error(401, "No quota is known for this key"), "key-refused", False),
        (error(404, "No model called context-length-8k"), "unreachable", False),
        (error(400, "Over quota", code="context_length_exceeded"), "context-too-small", False),
        (error(500, f"error parsing tool call: raw='{QUOTED}'"), "no-usable-reply", True),
        (error(500, f"Failed to parse input at pos 0: {QUOTED}"), "no-usable-reply", True),
        (error(400, QUOTED, code="tool_use_failed"), "no-usable-reply", True),
        (Raw(422, {"detail": [{"msg": "Invalid", "input": QUOTED}]}), "request-refused", False),
    ]:
        endpoint.script, endpoint.bodies = [raw], []
        failure = await failure_of(model_at(endpoint).complete(REQUEST))
        assert (failure.cause, failure.billed, len(endpoint.bodies)) == (cause, billed, 1), raw


@pytest.mark.anyio
async def test_a_long_wait_and_a_shared_context_are_passed_on(endpoint):
    date = formatdate(time.time() + 600, usegmt=True)
    for header, wait in ("45", 45), (date, pytest.approx(600, abs=60)), ("inf", None), ("?", None):
        endpoint.script = [Raw(429, headers={"Retry-After": header})]
        failure = await failure_of(model_at(endpoint, retries=0).complete(REQUEST))
        assert failure.retry_after == wait
    alone = error(400, "exceeds the available context size", type="exceed_context_size_error")
    for raw, shared in (error(500, "Context size has been exceeded."), True), (alone, False):
        endpoint.script = [raw]
        failure = await failure_of(model_at(endpoint).complete(REQUEST))
        assert (failure.cause, failure.shared_context) == ("context-too-small", shared)


def tokens_in(text, per_ascii=0.25, per_other=0.6):
    plain = len(text.encode("ascii", "ignore"))
    return int(plain * per_ascii + (len(text) - plain) * per_other)


def ollama(context, *, halves):
    def server(body):
        count = tokens_in("".join(message["content"] for message in body["messages"]))
        if count > context:
            return completion(BARE, usage=counted(context // 2 + 2 if halves else context))
        return completion(BARE, usage=counted(count))

    return server


@pytest.mark.anyio
@pytest.mark.parametrize("halves", [False, True])
@pytest.mark.parametrize("sentence", [ENGLISH, CHINESE], ids=["english", "chinese"])
async def test_a_prompt_that_was_cut_by_however_little_is_refused(endpoint, sentence, halves):
    model = model_at(endpoint, ollama(4096, halves=halves))
    fitting = (4096 - tokens_in(INSTRUCTIONS)) * 100 // tokens_in(sentence * 100)
    assert (await model.complete(request_of(sentence * (fitting - 3)))).arguments == BARE
    for repeats in fitting + 3, fitting * 8:
        failure = await failure_of(model.complete(request_of(sentence * repeats)))
        assert (failure.cause, failure.context_tokens) == ("context-too-small", 4096)
        assert failure.billed
        assert failure.usage.input_tokens >= 2050


def test_a_cut_at_a_count_that_is_not_round_loses_no_turn(site, endpoint):
    def cutting(data):
        count = len(endpoint.bodies[-1]) // 4
        seen = obey(data) if count <= 3333 else NOTHING
        return completion(json.dumps(seen), usage={"prompt_tokens": min(count, 3333)})

    endpoint.script = [cutting] * 99
    site.say("s", *(f"set r{number}=1;" + " some words here" * 125 for number in range(12)))
    assert (site.consolidate("s").status, len(site.remembered())) == (0, 12)


@pytest.mark.anyio
async def test_an_honest_count_that_is_round_by_chance_passes(endpoint):
    endpoint.script = [completion(BARE, usage=counted(count)) for count in (4096, 4120)]
    reply = await model_at(endpoint).complete(request_of(ENGLISH * 190))
    assert (reply.arguments, reply.usage.input_tokens) == (BARE, 8216)


def test_honest_missing_and_made_up_counts_raise_no_alarm():
    for unit in ENGLISH, CHINESE, "a b ", "-" * 70, " " * 70, "Развёртывание ждёт копию. ":
        rates = (0.02, 0) if len(set(unit)) == 1 else (0.25, 0.5)
        for repeats in range(1, 500, 23):
            request = request_of(unit * repeats)
            honest = tokens_in(INSTRUCTIONS) + tokens_in(request.data, *rates)
            for count in honest, honest * 2, 0, 1, 100, 200, 1000:
                assert CountJudge().judge(request, count, 0) != "cut", (unit, repeats, count)


def test_a_count_without_the_cached_prefix_is_no_cut():
    memory, judge = ENGLISH * 1000, CountJudge()
    assert judge.judge(request_of(memory), 1300, 0) == "cut"
    assert judge.judge(request_of(memory), 1300, 15_000) == "whole"
    assert judge.judge(request_of(memory + CHINESE * 100), 1400, 0) == "whole"
    # For a correction that does not fit, Ollama drops the whole message before it.
    assert judge.judge(request_of(memory, correction=CORRECTED.correction), 1300, 0) == "cut"
