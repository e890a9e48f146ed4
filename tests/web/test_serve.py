"""`coldsnap serve` and `coldsnap demo --serve`, as processes."""

import json
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from coldsnap import workspace_for
from coldsnap.cli import main
from tests.consolidation.endpoint import HANG, Raw, serve_model
from tests.dsh.homes import Home, append, numbered
from tests.web.servers import command, said, serving
from tests.web.sites import last_line, refusal


@pytest.fixture
def home(tmp_path):
    return Home(tmp_path / "home")


@pytest.fixture
def run(capfd):
    """A command that ends by itself needs no process."""

    def run(*arguments, status=0):
        assert main([*map(str, arguments)]) == status
        written = capfd.readouterr()
        assert "Traceback" not in written.err
        return written

    return run


@contextmanager
def client_of(server, **options):
    headers = {"authorization": f"Bearer {server.token}"}
    with httpx.Client(
        base_url=server.base, headers=headers, trust_env=False, timeout=60, **options
    ) as client:
        yield client


def stop(server, how=signal.SIGTERM):
    server.send_signal(how)
    out, errors = server.communicate(timeout=60)
    assert (server.returncode, out) == (0, ""), errors
    assert "Traceback" not in errors
    assert server.token not in errors
    return errors


def status_before_the_end_of_a_body(port, token):
    head = (
        f"POST /api/plans HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
        f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\n"
        "Transfer-Encoding: chunked\r\n\r\n"
    )
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(head.encode() + b"400\r\n%b\r\n" % (b" " * 1024) * 30)
        with connection.makefile("rb") as reply:
            return int(reply.read().split()[1])


def test_it_serves_its_token_alone_and_leaves_no_refused_request_hanging(home, run):
    home.write("s1", said("Hello."))
    listed = run("list", "--json", "--source", home.path, "--quiet-for", 0).out
    with serving(home) as server, client_of(server) as client:
        assert re.fullmatch(r"http://127\.0\.0\.1:\d+/\?token=[\w-]{43}", server.url)
        assert client.get("api/sessions").text == listed.strip()
        port = client.base_url.port
        assert client.get("api/sessions", headers={"host": f"localhost:{port}"}).status_code == 200
        for host in "other.test", f"other.test:{port}", f"127.0.0.1.other.test:{port}":
            for path in "/", "static/main.js", "api/sessions":
                assert refusal(client.get(path, headers={"host": host})) == (403, "foreign-host")
        for origin in "http://other.test", "null", f"http://127.0.0.1:{port + 1}":
            assert refusal(client.get("/", headers={"origin": origin})) == (403, "foreign-origin")
        for wrong in b"Bearer", b"Bearer x", b"Bearer \xe9", f"Basic {server.token}".encode():
            reply = client.get("api/sessions", headers={b"authorization": wrong})
            assert refusal(reply) == (401, "unauthorized")
        for token, status in (server.token, 413), ("wrong", 401):
            assert status_before_the_end_of_a_body(port, token) == status

        del client.headers["authorization"]
        assert client.get(f"api/sessions?token={server.token}").status_code == 401
        assert client.get("/").status_code == 401
        page = client.get(server.url)
        assert page.status_code == 200
        assert "set-cookie" not in page.headers
        assert "--base-url" in stop(server, signal.SIGINT)


def test_a_signal_cancels_a_proposal_and_ends_the_server(home, run):
    home.write("s1", said("set tabs=Use tabs;"))
    with serve_model() as model, serving(home, model) as server, client_of(server) as client:

        def stop_the_server(data):
            server.terminate()
            return HANG

        model.script = [stop_the_server]
        reply = client.post("api/plans", json={"sessionId": "s1"})
        assert last_line(reply)["error"]["code"] == "cancelled"
        assert model.hung_up.wait(60)
        assert server.wait(60) == 0
        assert "Traceback" not in server.stderr.read()
    [row] = json.loads(run("list", "--json", "--source", home.path).out)["sessions"]
    assert row["latestReceipt"]["state"] == "cancelled"


def test_what_stops_it_from_starting_is_one_line(home, run):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run("serve", "--source", home.path, "--port", port, status=1)
    [line] = result.err.splitlines()
    assert (result.out, f":{port}" in line, "--port" in line) == ("", True, True)
    assert "not a port" in run("serve", "--port", 65536, status=2).err
    assert run("serve", "--source", home.path / "none", status=1).out == ""
    assert "--serve" in run("demo", "--port", 0, status=2).err


WITHOUT_THE_EXTRA = """
import sys
sys.modules.update(starlette=None, hypercorn=None)
import coldsnap, coldsnap.cli
try:
    coldsnap.web.create_app(None, authorize=print)
except coldsnap.MissingExtra as error:
    print(error.extra, coldsnap.cli.main(["serve"]), coldsnap.cli.main(["demo", "--serve"]))
coldsnap.cli.main(["serve", "--help"])
"""


def test_without_the_extra_only_using_it_fails():
    script = [sys.executable, "-c", WITHOUT_THE_EXTRA]
    result = subprocess.run(script, capture_output=True, text=True, check=True)
    assert result.stdout.startswith("web 1 1\nUsage: coldsnap serve")
    assert result.stderr.count("'web' extra") == len(result.stderr.splitlines()) == 2


def test_the_demo_can_be_reviewed():
    with command("demo", "--serve") as server, client_of(server) as client:
        assert "not from a language model" in client.get("api/viewer").json()["notice"]
        reasons = {row["reason"] for row in client.get("api/sessions").json()["sessions"]}
        assert reasons >= {None, "missing-cwd", "workspace-unavailable", "unstable"}
        plan = last_line(client.post("api/plans", json={"sessionId": "code-style"}))["plan"]
        assert {change["action"] for change in plan["changes"]} == {"add", "update", "delete"}
        assert client.post(f"api/plans/{plan['planId']}/approve", json={}).status_code == 200
        stop(server)


def test_no_reply_holds_what_is_for_the_host_alone(home, run, tmp_path):
    cwd, replies = "/clients/confidential/shop", []
    workspace = workspace_for(cwd)
    raw = [{"type": "debug/dump", "data": {"text": "raw-event-text"}}]
    log = home.write("s1", said("set tabs=Use tabs;") + numbered(raw, 4), cwd=cwd)
    home.write("relative", cwd="confidential/relative")
    home.write("unwanted", said("set cents=Use cents;"), cwd=cwd)
    home.write("failing", said("Hello."), cwd=cwd)
    home.write("damaged", said("Hello.") + said("raw-event-text", 99), cwd=cwd)
    forbidden = {"confidential", "raw-event-text", "turn/start", str(tmp_path), workspace.key}

    def note_revisions():
        options = "--json", "--source", home.path, "--quiet-for", 0
        frozen = json.loads(run("prepare", "s1", *options).out)
        forbidden.update([frozen["sourceRevision"], frozen["workspace"]["revision"]])
        forbidden.add(str(log.stat().st_mtime_ns))

    with (
        serve_model() as model,
        serving(home, model) as server,
        client_of(server, event_hooks={"response": [replies.append]}) as client,
    ):
        forbidden.add(model.url.split("/")[2])

        def post(path, **body):
            return last_line(client.post(f"api/{path}", json=body))

        def look():
            for path in "/", "api/viewer", "api/sessions", "api/status", "api/damage":
                client.get(path)
            for path in "api/workspaces", "api/memory", "api/memory/search", "api/history":
                client.get(path, params={"workspaceId": workspace.id, "query": "tabs"})

        note_revisions()
        stale = post("plans", sessionId="s1")["plan"]
        append(log, said("More.", 5))
        post(f"plans/{stale['planId']}/approve")
        unwanted = post("plans", sessionId="unwanted")["plan"]
        for path in "api/plans", f"api/reviews/{unwanted['reviewId']}/plan":
            assert client.get(path).status_code == 200
        post(f"plans/{unwanted['planId']}/discard")
        plan = post("plans", sessionId="s1")["plan"]
        post(f"plans/{plan['planId']}/approve")
        note_revisions()
        next(home.path.rglob("workspaces/*/tabs.md")).with_stem("broken").write_text("---\nname: [")
        look()  # The Workspace is stranded, for its directory does not exist.
        for path in "reviews/{}/turns", "entries/{}":
            assert client.get(f"api/{path.format(plan['reviewId'])}").status_code == 200
        post(f"entries/{plan['reviewId']}/undo")
        for name in "broken", "whole", "whole":
            post("memory/add", workspaceId=workspace.id, name=name, content="Text.")
        for target in {"name": "never"}, {"name": "broken"}, {"all": True, "dryRun": True}:
            post("memory/forget", workspaceId=workspace.id, **target)
        model.script = [Raw(400, {"error": {"message": f"no such model in {tmp_path}"}})]
        for session_id in "failing", "relative", "damaged", "missing":
            post("plans", sessionId=session_id)
        for row in client.get("api/sessions").json()["sessions"]:
            if row["latestReceipt"]:
                client.get(f"api/reviews/{row['latestReceipt']['reviewId']}")
        home.root.rename(tmp_path / "elsewhere")
        home.root.symlink_to(home.root)
        look()
        assert str(tmp_path) in stop(server)  # The causes did go somewhere.

    seen = "\n".join(f"{reply.headers.multi_items()}\n{reply.text}" for reply in replies)
    assert [value for value in forbidden if value in seen] == []
    for outcome in (
        *("committed", "undone", "declined", "source-changed", "provider-failed"),
        *("workspace-unavailable", "corrupt-session", "not-found", "backend-error"),
        *("unreadable-record", "record-exists", "record-not-found", "forgotten"),
    ):
        assert f'"{outcome}"' in seen
