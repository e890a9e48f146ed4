"""What goes over the wire, and where the app can be mounted."""

from pathlib import Path
from urllib.parse import urljoin

import pytest
from hypercorn.middleware import DispatcherMiddleware
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount

from coldsnap import BackendError
from coldsnap.consolidation import Reviewer
from coldsnap.memory import MemoryManager
from coldsnap.reasons import ADVICE
from coldsnap.web.errors import errors_for
from coldsnap.web.loopback import PortUnavailable
from tests.consolidation.host import record
from tests.loops import on_both_loops
from tests.web.sites import ROUTES, SHOP, VIEWERS, Caller, Client, last_line, refusal

pytestmark = pytest.mark.anyio

ERRORS = errors_for(ADVICE)
LOCATION = "/var/lib/private/store.db"


class HostsOwn(BackendError):
    code = LOCATION


def raising(error):
    async def fail(*arguments, **options):
        raise error

    return fail


@pytest.mark.parametrize("error", [OSError(LOCATION), HostsOwn(LOCATION)])
async def test_a_failed_store_is_a_code_and_its_words_go_to_the_log(site, error, caplog):
    site.sessions.list_snapshots = site.sessions.snapshots_of = raising(error)
    site.reviews.read = raising(error)
    for route in ROUTES[1:6]:
        reply = await site.client().ask(*route)
        assert refusal(reply) == (503, "backend-error")
        assert reply.json()["error"]["message"] == ERRORS["backend-error"][1]
    assert LOCATION in caplog.text


@on_both_loops
async def test_an_unexpected_exception_is_one_fixed_code(site, monkeypatch, caplog):
    site.start("s1")
    for method in "propose", "receipt", "receipts":
        monkeypatch.setattr(Reviewer, method, raising(KeyError(LOCATION)))
    fixed = {"error": {"code": "internal-error", "message": ERRORS["internal-error"][1]}}
    for route in ROUTES[2:6]:
        reply = await site.client().ask(*route)
        assert (reply.status_code, reply.json()) == (500, fixed)
    assert "Traceback" in caplog.text


async def test_a_failed_commit_is_not_reported_as_done(site):
    site.start("s1", "set tabs=Use tabs;")
    client = site.client()
    plan = await client.plan("s1")
    site.memory.commit_once = raising(OSError(LOCATION))
    reply = await client.approve(plan)
    assert refusal(reply) == (503, "backend-error")
    assert LOCATION not in reply.text + (await client.get(f"api/reviews/{plan['reviewId']}")).text


async def test_a_credential_that_was_typed_into_memory_is_redacted(site):
    key = "ghp_" + "a1B2" * 9
    await site.write(record("deploy", f"Use {key} here.", description=f"Key {key}"))
    site.start("s1", "set deploy=Ask for a key;")
    client = site.client()
    replies = [await client.memory(SHOP), await client.propose("s1")]
    replies.append(await client.approve(last_line(replies[-1])["plan"]))
    for reply in replies:
        assert "[REDACTED]" in reply.text
        assert key not in reply.text


@on_both_loops
async def test_a_body_past_the_limit_is_refused_with_or_without_a_length(site):
    client = site.client(max_body_bytes=100)
    assert refusal(await client.propose("x" * 100)) == (413, "body-too-large")
    assert refusal(await client.propose("x" * 80)) == (404, "not-found")
    chunked = Caller("POST", "/api/plans")
    chunked.unread = [{"type": "http.request", "body": b" " * 60, "more_body": True}] * 2
    assert (await chunked.call(client.app)).sent[0]["status"] == 413


@pytest.mark.parametrize(
    "body",
    [b"", b"[]", b"{", b"\xff", b'{"sessionId":1}', b'{"sessionId":"\\ud800"}', b"[" * 9999],
    ids=lambda body: repr(body[:20]),
)
async def test_a_malformed_body_is_a_bad_request(site, body):
    headers = {"content-type": "application/json"}
    reply = await site.client().ask("POST", "api/plans", None, headers, content=body)
    assert refusal(reply) == (400, "bad-request")


async def test_wrong_addresses_and_methods(site):
    client = site.client()
    for path in "nothing", "api", "static/", "static/..%2Fapp.py", "static/index.html":
        assert refusal(await client.get(path)) == (404, "no-route")
    assert refusal(await client.get("api/memory")) == (400, "bad-request")
    reply = await client.get("api/plans/plan-0/approve")
    assert (*refusal(reply), reply.headers["allow"]) == (405, "wrong-method", "POST")
    head = await client.ask("HEAD", "api/sessions")
    assert (head.status_code, head.content) == (200, b"")


async def test_an_empty_id_is_unknown_and_a_slash_is_never_redirected(site):
    client = site.client()
    assert refusal(await client.get("api/reviews/")) == (404, "review-not-found")
    assert refusal(await client.approve({"planId": ""})) == (404, "plan-not-found")
    assert refusal(await client.get("api/sessions/")) == (404, "no-route")
    assert refusal(await site.client("nobody").get("api/nothing")) == (401, "unauthorized")
    reply = await client.ask("POST", "api/sessions")
    assert (*refusal(reply), "GET" in reply.headers["allow"]) == (405, "wrong-method", True)


async def test_the_hosts_path_parameters_reach_authorize_alone(site):
    seen = []

    def authorize(request):
        seen.append(dict(request.path_params))
        return VIEWERS["owner"]

    host = Starlette(routes=[Mount("/{tenant}", site.app(authorize=authorize))])
    assert (await Client(host, "owner").get("/acme/api/sessions")).status_code == 200
    assert seen == [{"tenant": "acme"}]


async def test_the_hosts_exception_handlers_are_not_asked(site):
    def tell(request, error):
        return PlainTextResponse(str(error))

    site.sessions.list_snapshots = raising(OSError(LOCATION))
    handlers = {BackendError: tell, 404: tell}
    client = Client(
        Starlette(routes=[Mount("/m", site.app())], exception_handlers=handlers), "owner"
    )
    assert refusal(await client.get("/m/api/sessions")) == (503, "backend-error")
    assert refusal(await client.get("/m/api/nothing")) == (404, "no-route")


async def test_a_failed_list_of_workspaces_is_an_error_and_not_an_empty_list(site, monkeypatch):
    monkeypatch.setattr(MemoryManager, "workspaces", raising(BackendError(LOCATION)))
    assert refusal(await site.client().get("api/workspaces")) == (503, "backend-error")


async def test_every_reply_is_under_the_policy(site):
    site.start("s1", "Hello.")
    others = [("GET", path, None) for path in ("/", "static/main.js", "nothing")]
    client = site.client()
    for route in ROUTES + others:
        headers = (await client.ask(*route)).headers
        assert headers["content-security-policy"].startswith("default-src 'none';")
        assert "unsafe" not in headers["content-security-policy"]
        assert headers["referrer-policy"] == "no-referrer"
        assert headers["x-content-type-options"] == "nosniff"
        assert headers["cache-control"] == "no-store"
        assert not [name for name in headers if name.startswith("access-control")]


@pytest.mark.parametrize("prefix", ["/m", "/api", "/static/a.b", "/a b/雪"])
@pytest.mark.parametrize("slash", ["", "/"])
@pytest.mark.parametrize("server", ["starlette", "hypercorn"])
async def test_it_works_under_any_prefix(site, prefix, slash, server):
    site.start("s1")
    if server == "starlette":
        host = Starlette(routes=[Mount(prefix + slash, site.app())])
    else:
        host = DispatcherMiddleware({prefix: site.app()})
    client = Client(host, "owner")
    page = await client.get(f"{prefix}{slash}?token=a%26b", follow_redirects=True)
    assert (page.status_code, page.url.path, page.url.params["token"]) == (200, f"{prefix}/", "a&b")
    assert (await client.get(urljoin(str(page.url), "static/main.js"))).status_code == 200
    assert len((await client.get(urljoin(str(page.url), "api/sessions"))).json()["sessions"]) == 1


async def test_websockets_are_closed(site):
    caller = await Caller("GET", "/api/sessions", type="websocket").call(site.app())
    assert [message["type"] for message in caller.sent] == ["websocket.close"]


def test_the_manual_names_every_code():
    manual = (Path(__file__).parents[2] / "docs/web.md").read_text()
    assert [code for code in (*ERRORS, PortUnavailable.code) if f"`{code}`" not in manual] == []
