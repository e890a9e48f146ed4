"""Scenarios with the real agents. A script, because it moves to a network of its own.

Its HOME is a scratch one. Each agent gets yet another, as if it had been started elsewhere.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import claude_host
import codex_host

from coldsnap.cli import main
from coldsnap.connections import Connections
from tests.cli.hooks import wait_for_runs
from tests.consolidation.endpoint import serve_model
from tests.consolidation.host import proposal, put

HOME = Path.home()
SHOP, LAB = HOME / "my shop", HOME / "lab"
FIRST, LAST, IN_LAB = "Indent with {{tabs}}.", "Money is integer cents.", "The lab uses Rust."


def coldsnap(*arguments):
    assert main([*map(str, arguments)]) == 0, arguments


def set_up(endpoint, *agents, filler=0):
    """Memory of `filler` more bytes lies between FIRST and LAST."""
    for folder in SHOP / "api", LAB, HOME / "elsewhere", *(HOME / f".{each}" for each in agents):
        folder.mkdir(parents=True)
    model = "--base-url", endpoint.url, "--model", "m", "--no-check"
    coldsnap("init", "--yes", "--connect", "--quiet-for", "0", "--automated", *model)
    if filler:
        Connections.all()[0].lock.acquire()  # Runs would only slow these scenarios down.
        for name, text in ("a", FIRST), ("m", "word " * (filler // 5)), ("z", LAST):
            coldsnap("memory", "add", text, "--name", name, "--cwd", SHOP)
        coldsnap("memory", "add", IN_LAB, "--cwd", LAB)


def copies(request):
    """How often the shop's memory is in it, whole."""
    text = json.dumps(request)
    assert text.count(FIRST) == text.count(LAST), "it was cut"
    return text.count(LAST)


def program(agent, expression):
    python = os.environ[f"COLDSNAP_TEST_{agent}_PYTHON"]
    return subprocess.check_output([python, "-c", expression], text=True).strip()


@contextmanager
def claude(cwd, *flags):
    cli = program("CLAUDE", "import claude_host; print(*claude_host.bundled_cli())")
    model = claude_host.MockModel()
    environment = claude_host.environment(HOME / ".claude", HOME / "elsewhere", model)
    flags = "--allowedTools", "Bash,Agent,mcp__coldsnap__memory_search", *flags
    with claude_host.Session(model, cwd, environment, flags, [cli]) as session:
        yield session


@contextmanager
def codex(*, trust=False, mcp=False):
    cli = program("CODEX", "import codex_cli_bin as c; print(c.bundled_codex_path())")
    settings = [f"mcp_servers.coldsnap.enabled={json.dumps(mcp)}"]  # It is slow to start.
    with (
        codex_host.Model() as model,
        codex_host.Host(HOME / ".codex", model, cli, settings) as host,
    ):
        if trust:
            host.approve_hooks(SHOP)
        yield host


def dsh(*steps):
    """For each step, the requests that it led to."""
    script = Path(__file__).with_name("dsh_steps.py")
    command = [os.environ["COLDSNAP_TEST_DSH_PYTHON"], "-P", script, HOME / ".dsh"]
    return json.loads(subprocess.check_output([*command, json.dumps(steps)]))


def problems():
    report = subprocess.check_output([sys.executable, "-m", "coldsnap", "doctor", "--json"])
    return [p["cause"] for p in json.loads(report)["problems"] if p["path"] != "The model"]


def claude_gets_memory(endpoint):
    # As with CLAUDE_CONFIG_DIR, which the agent is given.
    os.environ["CLAUDE_CONFIG_DIR"] = str(HOME / ".claude")
    set_up(endpoint, "claude", filler=9300)
    task = {"description": "d", "prompt": "Look.", "run_in_background": False}
    search = {"tool": "mcp__coldsnap__memory_search", "input": {"query": "money"}}
    with claude(SHOP) as session:
        requests = session.model.requests
        session.turn("Go down.", [[{"tool": "Bash", "input": {"command": "cd api"}}]])
        session.turn("/compact")
        session.turn("Delegate.", [[{"tool": "Agent", "input": task}]])
        assert any("Delegate." not in json.dumps(each) for each in requests[-2:]), "no subagent"
        assert {copies(each) for each in requests} == {1}
    with claude(SHOP, "--resume", session.id) as session:
        session.turn("Again.")
        assert copies(session.model.requests[-1]) == 1
        for attempt in range(100):  # No prompt waits for the server.
            session.turn(f"Search {attempt}.", [[search]])
            if LAST in json.dumps(session.model.requests[-1]["messages"][-2:]):
                break
            time.sleep(0.2)
        else:
            raise AssertionError("the search never answered")


def codex_gets_memory(endpoint):
    set_up(endpoint, "codex", filler=15000)
    assert "not trusted" in problems()[0]
    with codex(trust=True) as host:
        models = host.real_models()
    assert problems() == []
    with codex() as host:
        requests = host.model.requests
        for model in models:
            host.turn(session := host.start(SHOP, model=model), "Hello.")
            assert (requests[-1]["body"]["model"], copies(requests[-1])) == (model, 1)
        host.turn(session, "Go down.", cwd=str(SHOP / "api"))
        host.compact(session, "We said hello.")
        host.turn(session, "Go on.")
        assert copies(requests[-1]) == 1
        host.turn(session, "Now here.", cwd=str(LAB))
        assert IN_LAB in json.dumps(requests[-1])

        session = host.start(SHOP)
        for fork in False, True:
            before, task = len(requests), {"message": "Look.", "fork_context": fork}
            call = {"name": "spawn_agent", "namespace": "multi_agent_v1", "arguments": task}
            host.turn(session, "Delegate.", [{"call": call}])
            deadline = time.monotonic() + 30
            while not (
                own := [r for r in requests[before:] if "x-openai-subagent" in r["headers"]]
            ):
                assert time.monotonic() < deadline, "no subagent"
                time.sleep(0.05)
            assert copies(own[0]) == 1, fork
    with codex(mcp=True) as host:
        host.turn(host.resume(session), "Again.")
        deadline = time.monotonic() + 30
        while "memory_search" not in json.dumps(host.model.requests[-1]["body"]["tools"]):
            assert time.monotonic() < deadline, "no search"
            time.sleep(0.2)
            host.turn(session, "Which tools?")
        assert copies(host.model.requests[-1]) == 1


def dsh_gets_memory(endpoint):
    set_up(endpoint, "dsh", filler=15000)
    delegate = ["subagent", {"description": "d", "prompt": "Look."}]
    first, _, later, found, lab = dsh(
        {"id": "shop", "cwd": str(SHOP), "say": "Hello. " * 500},
        {"id": "shop", "command": "/compact"},
        {"id": "shop", "cd": str(SHOP / "api"), "say": "Delegate.", "tool": delegate},
        {"id": "shop", "say": "Which tools?", "until": "mcp__coldsnap__memory_search"},
        {"id": "shop", "cd": str(LAB), "say": "Hello."},
    )
    assert {copies(each) for each in first + later + found} == {1}
    assert "compacted-summary" in json.dumps(later[0])
    assert IN_LAB in json.dumps(lab[-1])


def the_loop(endpoint):
    """What one agent is told reaches the others, with no command after `init`."""
    set_up(endpoint, "claude", "codex", "dsh")
    endpoint.script = [
        lambda data, lesson=lesson: proposal(put(f"r{len(lesson)}", lesson, data["turns"][0]))
        for lesson in (FIRST, LAST, IN_LAB)
    ]

    def reviewed(count):
        deadline = time.monotonic() + 30
        while len(endpoint.bodies) < count:
            assert time.monotonic() < deadline, f"no review {count}"
            time.sleep(0.05)
        wait_for_runs()

    with codex(trust=True):
        pass
    with claude(SHOP) as session:
        session.turn("Tabs, please.")
    reviewed(1)
    with codex() as host:
        host.turn(host.start(SHOP), "Cents, please.")
        assert FIRST in json.dumps(host.model.requests[0])
    reviewed(2)
    [sent] = dsh({"id": "shop", "cwd": str(SHOP), "say": "Rust, please."})
    assert copies(sent[0]) == 1
    reviewed(3)
    asked = [json.loads(json.loads(body)["messages"][1]["content"]) for body in endpoint.bodies]
    turns = [turn for data in asked for turn in data["turns"]]
    assert [each["user"] for each in turns] == [
        [f"{w}, please."] for w in ("Tabs", "Cents", "Rust")
    ]
    assert FIRST not in json.dumps(turns), "memory feeds on itself"
    assert problems() == []


def broken(endpoint):
    """With a typo in the configuration, and then with coldsnap gone, every agent answers."""
    set_up(endpoint, "claude", "codex", "dsh")
    (HOME / ".config/coldsnap/config.toml").write_text("idle = = 3")
    with codex(trust=True):
        pass
    with codex(mcp=True) as host:
        assert host.turn(host.start(SHOP), "Hello.") == "completed"
        assert "not valid TOML" in json.dumps(host.messages)
    wait_for_runs()

    for path in HOME.glob(".[cd]*/*"):
        if path.name in ("settings.json", "hooks.json", "config.toml", "cordis.patch.yml"):
            path.write_text(path.read_text().replace(" coldsnap.hook", " uninstalled.hook"))
            path.write_text(path.read_text().replace(f'"{sys.executable}"', '"/uninstalled"'))
    shutil.rmtree(HOME / ".local/state")
    with claude(SHOP) as session:
        assert session.turn("Hello.", ["Hi."])["result"] == "Hi."
    with codex(trust=True):
        pass
    with codex(mcp=True) as host:
        assert host.turn(host.start(SHOP), "Hello.") == "completed"
    assert dsh({"id": "shop", "cwd": str(SHOP), "say": "Hello."})[0]


if __name__ == "__main__":
    codex_host.isolate()
    with serve_model() as server:
        try:
            globals()[sys.argv[1]](server)
        finally:
            wait_for_runs()
