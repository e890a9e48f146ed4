"""The model client, on both loops, against a real socket."""

import json
import select
import socket
import socketserver
import sys

import anyio
import pytest

from coldsnap.adapters.openai import OpenAIModel
from coldsnap.consolidation import (
    Correction,
    ModelError,
    ModelReply,
    ModelRequest,
    ReviewFailed,
    Usage,
)
from coldsnap.consolidation.prompt import TOOL
from coldsnap.ports import MissingExtra, TargetConflict
from tests.consolidation.endpoint import HANG, Raw, completion, serve_model
from tests.consolidation.host import WORKSPACE, proposal, put, record

REQUEST = ModelRequest(instructions="Review.", data='{"turns":[]}', tool=TOOL)
KEY = "our-" + "own-secret"


def ask(endpoint, request=REQUEST, **options):
    return OpenAIModel(base_url=endpoint.url, model="m", **options).complete(request)


@pytest.mark.anyio
async def test_the_request_is_one_unstreamed_call_with_one_tool(endpoint):
    corrected = REQUEST.model_copy(update={"correction": Correction(arguments="{}", problem="No.")})
    reply = await ask(endpoint, corrected, max_output_tokens=50)
    assert reply.usage == Usage(input_tokens=100, output_tokens=10)
    body = json.loads(endpoint.bodies[0])
    assert set(body) == {"model", "messages", "tools", "tool_choice", "max_tokens"}
    assert [tool["function"]["name"] for tool in body["tools"]] == ["memory_review_propose"]
    assert [each["role"] for each in body["messages"]] == ["system", "user", "user"]
    assert body["messages"][2]["content"].endswith("{}\n\nNo.")


@pytest.mark.parametrize("key", [None, KEY])
def test_no_openai_variable_or_proxy_is_used(site, endpoint, monkeypatch, key):
    site.say("s", "set a=1;")
    with serve_model() as elsewhere:
        for name in "API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID":
            monkeypatch.setenv(f"OPENAI_{name}", "ambient")
        monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Team: ambient\nAuthorization: ambient")
        monkeypatch.setenv("OPENAI_LOG", "debug")
        for name in "OPENAI_BASE_URL", "http_proxy":
            monkeypatch.setenv(name, elsewhere.url)
        monkeypatch.setenv("no_proxy", "")
        monkeypatch.setenv("COLDSNAP_API_KEY", key or "")
        _, errors = site.spawn("consolidate", "s", "--yes").communicate()
    assert errors == "1 review; 100 tokens in, 10 out.\n"
    assert elsewhere.bodies == []
    assert "ambient" not in str(endpoint.headers)
    assert endpoint.headers[0].get("authorization") == (key and f"Bearer {key}")


@pytest.mark.anyio
async def test_a_redirect_is_not_followed(endpoint):
    with serve_model() as elsewhere:
        endpoint.script = [Raw(307, headers={"Location": f"{elsewhere.url}/chat/completions"})]
        with pytest.raises(ModelError, match="redirects are not followed"):
            await ask(endpoint, api_key=KEY)
    assert elsewhere.bodies == []


@pytest.mark.anyio
async def test_replies_of_every_shape(endpoint):
    for raw, expected in [
        (completion("{}"), ModelReply(arguments="{}")),
        (completion("{}", usage={"prompt_tokens": None}), ModelReply(arguments="{}")),
        (completion({"a": 1}), ModelReply(arguments='{"a": 1}')),
        (completion("{}", "{}"), ModelReply(arguments="{}")),
        (completion("{}", '{"a":1}'), ModelReply(arguments='[{},{"a":1}]')),
        (completion("{}", tool="bash"), ModelReply(arguments=None)),
        (completion(finish="length"), ModelReply(arguments=None, cut_off=True)),
    ]:
        endpoint.script = [raw]
        assert await ask(endpoint) == expected
    for body in "<html>", "[]", {"choices": []}, {"choices": [{"message": None}]}, "[" * 100_000:
        endpoint.script = [Raw(200, body)]
        with pytest.raises(ModelError, match="not a chat completion"):
            await ask(endpoint)
    endpoint.script = [Raw(200, " " * (17 << 20))]
    with pytest.raises(ModelError, match="larger than"):
        await ask(endpoint)


@pytest.mark.anyio
async def test_only_what_is_free_is_retried(endpoint):
    endpoint.script = [Raw(status, headers={"Retry-After": "0"}) for status in (429, 529)]
    endpoint.script += [Raw(400, {"error": {"message": "tool_choice is not supported"}})]
    assert (await ask(endpoint)).arguments
    assert [b"tool_choice" in body for body in endpoint.bodies] == [True, True, True, False]
    for raw in Raw(429, headers={"Retry-After": "3600"}), Raw(500), Raw(401, f"bad key {KEY}"):
        endpoint.script = [raw]
        with pytest.raises(ModelError, match=f"HTTP {raw.status}") as failure:
            await ask(endpoint, api_key=KEY)
        assert KEY not in str(failure.value)
        assert not failure.value.billed


@pytest.mark.anyio
async def test_cancelling_hangs_up(endpoint):
    token = anyio.lowlevel.current_token()
    with anyio.CancelScope() as scope:
        endpoint.script = [lambda _: anyio.from_thread.run_sync(scope.cancel, token=token) or HANG]
        await ask(endpoint)
    assert scope.cancelled_caught
    assert endpoint.hung_up.wait(30)


@pytest.mark.anyio
async def test_a_closed_port_is_named_without_its_password():
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{unlistening.getsockname()[1]}"
        with pytest.raises(ModelError, match=f"http://{place} failed") as failure:
            await OpenAIModel(base_url=f"http://me:{KEY}@{place}/v1", model="m").complete(REQUEST)
    assert not failure.value.billed
    assert KEY not in str(failure.value)


def test_a_missing_extra_is_named(endpoint, monkeypatch):
    monkeypatch.setattr("coldsnap.adapters.openai.model.find_spec", lambda name: None)
    with pytest.raises(MissingExtra, match="model"):
        OpenAIModel(base_url=endpoint.url, model="m")


def test_lone_surrogates_from_an_endpoint_are_survived(site, endpoint):
    site.say("s", "Hello.")
    change = put("a", "x\ud800", {"fromSeq": 0, "toSeq": 3})
    endpoint.script = [Raw(500, {"error": {"message": "bad \ud800"}}), '{"\ud800":1}']
    endpoint.script += [json.dumps(proposal(change), ensure_ascii=False)]
    assert site.consolidate("s").states == (1, [("provider-failed", 1)])
    assert site.consolidate("s").states == (0, [("committed", 2)])
    assert site.remembered() == {"a": "x\ufffd"}


@pytest.mark.anyio
async def test_a_client_that_cannot_be_built_costs_nothing(endpoint, monkeypatch):
    monkeypatch.setitem(sys.modules, "httpx2", None)
    monkeypatch.setattr("coldsnap.adapters.openai.model.find_spec", lambda name: True)
    with pytest.raises(ModelError, match="cannot set up a client") as failure:
        await ask(endpoint)
    assert (failure.value.cause, failure.value.billed) == ("unreachable", False)


@pytest.mark.anyio
async def test_check_makes_one_tiny_request(endpoint):
    usage = {"prompt_tokens": 60, "completion_tokens": 10}
    endpoint.script = [completion("{}", tool="confirm", usage=usage), completion("{}")]
    model = OpenAIModel(base_url=endpoint.url, model="m")
    assert (await model.check()).input_tokens == 60
    assert [len(body) < 600 for body in endpoint.bodies] == [True]
    with pytest.raises(ModelError) as failure:
        await model.check()
    assert failure.value.cause == "no-usable-reply"


def test_the_identity_holds_no_credential():
    model = OpenAIModel(base_url="http://me:pw@127.0.0.1:1/v1/?key=k", model="m", api_key="k")
    assert model.identity == "m at http://127.0.0.1:1/v1/chat/completions"


class _Socks(socketserver.BaseRequestHandler):
    def handle(self):
        client = self.request
        assert client.recv(64)[0] == 5
        client.sendall(b"\5\0")
        wanted = client.recv(512)
        self.server.names.append(wanted[5:-2].decode())
        with socket.create_connection(("127.0.0.1", int.from_bytes(wanted[-2:]))) as target:
            client.sendall(b"\5\0\0\1" + bytes(6))
            other = {client: target, target: client}
            while data := (ready := select.select(list(other), [], [])[0][0]).recv(65536):
                other[ready].sendall(data)


@pytest.mark.anyio
async def test_a_socks_proxy_is_used_under_each_of_its_names(endpoint, monkeypatch):
    monkeypatch.setattr("coldsnap.adapters.openai.http._is_loopback", lambda host: False)
    for name in "http_proxy", "no_proxy":
        monkeypatch.setenv(name, "")
    model = OpenAIModel(base_url=endpoint.url.replace("127.0.0.1", "localhost"), model="m")
    with socketserver.TCPServer(("127.0.0.1", 0), _Socks) as proxy:
        proxy.names, proxy.timeout = [], 30
        for scheme in "socks5", "socks5h", "socks":
            monkeypatch.setenv("all_proxy", f"{scheme}://127.0.0.1:{proxy.server_address[1]}/")
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(anyio.to_thread.run_sync, proxy.handle_request)
                assert (await model.complete(REQUEST)).arguments
    monkeypatch.setenv("no_proxy", "localhost")
    assert (await model.complete(REQUEST)).arguments
    assert proxy.names == ["localhost"] * 3


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize("caller", ["retry", "tidy", "records alone"])
async def test_nothing_is_sent_again_once_it_is_forgotten(host, endpoint, caller):
    async def forget():
        tasks.start_soon(reviewer.manager.forget_record, WORKSPACE, "a")
        while "a" in await host.remembered():  # noqa: ASYNC110 - it cannot end before the review.
            await anyio.sleep(0.001)

    def refuse(data):
        anyio.from_thread.run(forget, token=token)
        if caller == "records alone":
            return Raw(400, {"error": {"code": "content_filter", "message": "content filter"}})
        return Raw(429, headers={"Retry-After": "0"})

    token, endpoint.script = anyio.lowlevel.current_token(), [refuse]
    host.model = OpenAIModel(base_url=endpoint.url, model="m")
    reviewer = host.reviewer()
    await host.write(record("a", "zebra"), record("b", "okapi"))
    host.start("s", "set c=1;")
    async with anyio.create_task_group() as tasks:
        with pytest.raises((ReviewFailed, TargetConflict)):
            await (
                reviewer.tidier.propose(WORKSPACE) if caller == "tidy" else reviewer.propose("s")
            )
    assert [b"zebra" in body for body in endpoint.bodies] == [True]
