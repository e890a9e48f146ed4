"""Scenarios with the real agents. A script, because it moves to a network of its own.

Its HOME is a scratch one. Each agent gets yet another, as if it had been started elsewhere.
"""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path

import claude_host
import codex_host
import gemini_host
import opencode_host

from coldsnap.cli import main
from coldsnap.connections import Connections
from tests.cli.hooks import wait_for_runs
from tests.consolidation.endpoint import serve_model
from tests.consolidation.host import proposal, put

HOME = Path.home()
SHOP, LAB = HOME / "my shop", HOME / "lab"
FIRST, LAST, IN_LAB = "Indent with {{tabs}}.", "Money is integer cents.", "The lab uses Rust."
LEFT_OUT, ITS_PROMPT = "Zebra scanners send a tab. ", "Why do the Zebra scanners act up?"


def coldsnap(*arguments):
    assert main([*map(str, arguments)]) == 0, arguments


def set_up(endpoint, *agents, filler=0, via=None):
    """Memory of `filler` more bytes lies between FIRST and LAST, and leaves LEFT_OUT no room."""
    for folder in SHOP / "api", LAB, HOME / "elsewhere", *(HOME / f".{each}" for each in agents):
        folder.mkdir(parents=True)
    model = ("--via", via) if via else ("--base-url", endpoint.url, "--model", "m")
    coldsnap("init", "--yes", "--connect", "--quiet-for", "0", "--automated", "--no-check", *model)
    if filler:
        Connections.all()[0].lock.acquire()  # Runs would only slow these scenarios down.
        coldsnap("memory", "add", LEFT_OUT * 60 + "Mind that.", "--type", "project", "--cwd", SHOP)
        for name, text in ("a", FIRST), ("m", "word " * (filler // 5)), ("z", LAST):
            coldsnap("memory", "add", text, "--name", name, "--cwd", SHOP)
        coldsnap("memory", "add", IN_LAB, "--cwd", LAB)


def copies(request):
    """How often the shop's memory is in it, whole."""
    text = json.dumps(request)
    assert text.count(FIRST) == text.count(LAST), "it was cut"
    return text.count(LAST)


def recalled(request):
    return json.dumps(request).count("Mind that.")


@cache
def program(agent, expression):
    python = os.environ[f"COLDSNAP_TEST_{agent}_PYTHON"]
    return subprocess.check_output([python, "-c", expression], text=True).strip()


def claude_program():
    return program("CLAUDE", "import claude_host; print(*claude_host.bundled_cli())")


def codex_program():
    return program("CODEX", "import codex_cli_bin as c; print(c.bundled_codex_path())")


@contextmanager
def claude(cwd, *flags):
    cli = claude_program()
    model = claude_host.MockModel()
    environment = claude_host.environment(HOME / ".claude", HOME / "elsewhere", model)
    environment["PATH"] = f"{HOME / 'bin'}:{environment['PATH']}"
    flags = "--allowedTools", "Bash,Agent,mcp__coldsnap__memory_search", *flags
    with claude_host.Session(model, cwd, environment, flags, [cli]) as session:
        yield session


@contextmanager
def codex(*, trust=False, mcp=False):
    cli = codex_program()
    settings = [f"mcp_servers.coldsnap.enabled={json.dumps(mcp)}"]  # It is slow to start.
    path = {"PATH": f"{HOME / 'bin'}:/usr/bin:/bin"}
    with (
        codex_host.Model() as model,
        codex_host.Host(HOME / ".codex", model, cli, settings, env=path) as host,
    ):
        if trust:
            host.approve_hooks(SHOP)
        yield host


def dsh(*steps):
    """For each step, the requests that it led to."""
    script = Path(__file__).with_name("dsh_steps.py")
    command = [os.environ["COLDSNAP_TEST_DSH_PYTHON"], "-P", script, HOME / ".dsh"]
    return json.loads(subprocess.check_output([*command, json.dumps(steps)]))


def printed_by(*arguments):
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), write_through=True)) as out:
        main([*map(str, arguments), "--json"])
    return out.buffer.getvalue().decode()


def assert_recall_is_no_evidence():
    found = printed_by("history", "Zebra", "--cwd", SHOP)
    assert (ITS_PROMPT in found, LEFT_OUT in found) == (True, False), found


@contextmanager
def opencode(cwd):
    """It ends as the terminal UI does."""
    [cli] = Path(os.environ["COLDSNAP_TEST_NODE_MODULES"]).glob("opencode-linux-*64/bin/opencode")
    home = HOME / ".local/share/opencode"
    with (
        opencode_host.Model() as model,
        opencode_host.Host(cli, home, cwd, model, (), HOME) as host,
    ):
        yield host
        host.ask("POST", "/global/dispose")


def gemini_options(model):
    cli = Path(os.environ["COLDSNAP_TEST_NODE_MODULES"], "@google/gemini-cli/bundle/gemini.js")
    settings = json.loads((HOME / ".gemini/settings.json").read_text())
    where = {"program": cli, "home": HOME / ".gemini", "cwd": SHOP, "user_home": HOME}
    return where | {"model": model, "settings": settings}


def reasons():
    listed = subprocess.check_output([sys.executable, "-m", "coldsnap", "list", "--json"])
    return {row["sessionId"]: row["reason"] for row in json.loads(listed)["sessions"]}


def teach(endpoint, *lessons):
    endpoint.script = [
        lambda data, lesson=lesson: proposal(put(f"r{len(lesson)}", lesson, data["turns"][0]))
        for lesson in lessons
    ]


def reviewed(endpoint, count):
    """Waits for that many reviews, and gives their turns."""
    deadline = time.monotonic() + 30
    while len(endpoint.bodies) < count:
        assert time.monotonic() < deadline, f"no review {count}"
        time.sleep(0.05)
    wait_for_runs()
    asked = [json.loads(json.loads(body)["messages"][1]["content"]) for body in endpoint.bodies]
    return [turn for data in asked for turn in data["turns"]]


def problems():
    report = printed_by("doctor")
    return [p["cause"] for p in json.loads(report)["problems"] if p["path"] != "The model"]


def claude_gets_memory(endpoint):
    # As with CLAUDE_CONFIG_DIR, which the agent is given.
    os.environ["CLAUDE_CONFIG_DIR"] = str(HOME / ".claude")
    set_up(endpoint, "claude", filler=8900)
    task = {"description": "d", "prompt": "Look.", "run_in_background": False}
    search = {"tool": "mcp__coldsnap__memory_search", "input": {"query": "money"}}
    with claude(SHOP) as session:
        requests = session.model.requests
        session.turn("Go down.", [[{"tool": "Bash", "input": {"command": "cd api"}}]])
        for _ in range(2):
            session.turn(ITS_PROMPT)
        assert [recalled(each) for each in requests[-3:]] == [0, 1, 1]
        session.turn("/compact")
        session.turn(ITS_PROMPT)
        assert recalled(requests[-1]) == 1
        session.turn("Delegate.", [[{"tool": "Agent", "input": task}]])
        assert any("Delegate." not in json.dumps(each) for each in requests[-2:]), "no subagent"
        assert {copies(each) for each in requests} == {1}
    assert_recall_is_no_evidence()
    with claude(SHOP, "--resume", session.id) as session:
        session.turn("Again.")
        assert copies(session.model.requests[-1]) == 1
        for attempt in range(100):  # No prompt waits for the server.
            session.turn(f"Search {attempt}.", [[search]])
            if LAST in json.dumps(session.model.requests[-1]["messages"][-2:]):
                break
            time.sleep(1)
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
        for _ in range(2):
            host.turn(session, ITS_PROMPT)
        assert [recalled(each) for each in requests[-3:]] == [0, 1, 1]
        host.compact(session, "We said hello.")
        host.turn(session, ITS_PROMPT)
        assert copies(requests[-1]) == recalled(requests[-1]) == 1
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
    assert_recall_is_no_evidence()
    with codex(mcp=True) as host:
        host.turn(host.resume(session), "Again.")
        deadline = time.monotonic() + 30
        while "memory_search" not in json.dumps(host.model.requests[-1]["body"]["tools"]):
            assert time.monotonic() < deadline, "no search"
            time.sleep(1)  # Each turn competes with the server that is starting.
            host.turn(session, "Which tools?")
        assert copies(host.model.requests[-1]) == 1


def dsh_gets_memory(endpoint):
    set_up(endpoint, "dsh", filler=15000)
    delegate = ["subagent", {"description": "d", "prompt": "Look."}]
    first, asked, again, _, after, later, found, lab = dsh(
        {"id": "shop", "cwd": str(SHOP), "say": "Hello. " * 500},
        {"id": "shop", "say": ITS_PROMPT},
        {"id": "shop", "say": ITS_PROMPT},
        {"id": "shop", "command": "/compact"},
        {"id": "shop", "say": ITS_PROMPT},
        {"id": "shop", "cd": str(SHOP / "api"), "say": "Delegate.", "tool": delegate},
        {"id": "shop", "say": "Which tools?", "until": "mcp__coldsnap__memory_search"},
        {"id": "shop", "cd": str(LAB), "say": "Hello."},
    )
    assert {copies(each) for each in first + later + found} == {1}
    assert [recalled(each[-1]) for each in (first, asked, again, after)] == [0, 1, 1, 1]
    assert "compacted-summary" in json.dumps(later[0])
    assert IN_LAB in json.dumps(lab[-1])
    assert_recall_is_no_evidence()


def the_loop(endpoint):
    """What one agent is told reaches the others, with no command after `init`."""
    set_up(endpoint, "claude", "codex", "dsh")
    teach(endpoint, FIRST, LAST, IN_LAB)
    with codex(trust=True):
        pass
    with claude(SHOP) as session:
        session.turn("Tabs, please.")
    reviewed(endpoint, 1)
    with codex() as host:
        host.turn(host.start(SHOP), "Cents, please.")
        assert FIRST in json.dumps(host.model.requests[0])
    reviewed(endpoint, 2)
    [sent] = dsh({"id": "shop", "cwd": str(SHOP), "say": "Rust, please."})
    assert copies(sent[0]) == 1
    turns = reviewed(endpoint, 3)
    assert [each["user"] for each in turns] == [
        [f"{w}, please."] for w in ("Tabs", "Cents", "Rust")
    ]
    assert FIRST not in json.dumps(turns), "memory feeds on itself"
    assert problems() == []


def on_the_path(name, cli):
    (HOME / "bin").mkdir()
    (HOME / "bin" / name).symlink_to(cli)
    os.environ["PATH"] = f"{HOME / 'bin'}:{os.environ['PATH']}"


def assert_learned_once(reviews, logs):
    """By a run that the agent's hook started, which left no Session and was given no memory."""
    deadline = time.monotonic() + 30
    while not (runs := Connections.all()[0].runs()).learned_at:
        assert not runs.trouble, runs
        assert time.monotonic() < deadline, "no review"
        time.sleep(0.05)
    wait_for_runs()
    [review] = [json.dumps(each) for each in reviews()]
    assert ("Tabs, please." in review, "Project memory" in review) == (True, False)
    assert len(list(HOME.glob(logs))) == 1
    assert any(FIRST in each.read_text() for each in HOME.rglob("indent.md"))


def lesson_for(request):
    turn = re.search(r"fromSeq\W+(\d+)\W+toSeq\W+(\d+)\W+[^{}]*Tabs, please", json.dumps(request))
    return proposal(put("indent", FIRST, {"fromSeq": int(turn[1]), "toSeq": int(turn[2])}))


def is_review(request):
    return "You keep the long-term memory" in json.dumps(request)


def via_claude(endpoint):
    on_the_path("claude", claude_program())
    set_up(endpoint, "claude", via="claude-code")
    coldsnap("memory", "add", LAST, "--cwd", SHOP)
    with claude(SHOP) as session:
        session.model.side = lambda body: (
            [{"tool": "StructuredOutput", "input": lesson_for(body)}] if is_review(body) else None
        )
        session.turn("Tabs, please.")
    assert_learned_once(lambda: filter(is_review, session.model.requests), ".claude/**/*.jsonl")


def via_codex(endpoint):
    on_the_path("codex", codex_program())
    set_up(endpoint, "codex", via="codex")
    coldsnap("memory", "add", LAST, "--cwd", SHOP)
    with codex(trust=True):
        pass
    with codex_host.Model() as model, codex() as host:
        # As a person's own provider. The Session itself has another, by its flags.
        (_, *settings), _ = codex_host.launch(HOME / ".codex", model, HOME, codex_program())
        lines = [each for each in settings if each.startswith("model_provider")]
        config = HOME / ".codex/config.toml"
        config.write_text("\n".join([*lines, config.read_text()]))
        model.replies.append({"make": lambda request: {"text": json.dumps(lesson_for(request))}})
        host.turn(host.start(SHOP), "Tabs, please.")
        host.process.stdin.close()
        assert_learned_once(lambda: model.requests, ".codex/sessions/**/*.jsonl")


def opencode_and_gemini_share_memory(endpoint):
    """The same loop. Each is live while it runs, and is given the memory once."""
    set_up(endpoint, "local/share/opencode", "gemini")
    teach(endpoint, FIRST, LAST, IN_LAB)
    with opencode(SHOP) as host:
        host.turn(first := host.start(), "Tabs, please.")
        assert reasons() == {f"opencode:{first}": "live"}
    reviewed(endpoint, 1)

    with gemini_host.Model() as model, ThreadPoolExecutor() as threads:
        turn = {"user": "Cents, please.", "replies": [{"text": "Noted.", "hold": True}]}
        second = threads.submit(gemini_host.headless, **gemini_options(model), **turn)
        assert model.holding.wait(gemini_host.TIMEOUT), second.result()
        meanwhile = reasons()
        model.release.set()
        assert meanwhile[f"gemini-cli:{second.result()}"] == "live"
        assert json.dumps(model.requests[0]).count(FIRST) == 1
        assert "mcp_coldsnap_memory_search" in json.dumps(model.requests[0])
    reviewed(endpoint, 2)

    with opencode(SHOP) as host:
        task = {"description": "d", "prompt": "Look.", "subagent_type": "general"}
        host.turn(first, "Delegate.", [{"call": {"name": "task", "arguments": task}}])
        assert [copies(each) for each in host.model.requests] == [1, 1, 1]
        assert "coldsnap_memory_search" in json.dumps(host.model.requests[-1]["tools"])
    said = ["Tabs, please.", "Cents, please.", "Delegate."]
    turns = reviewed(endpoint, 3)
    assert [text for turn in turns for text in turn["user"]] == said
    assert FIRST not in json.dumps(turns), "memory feeds on itself"
    assert problems() == []


def opencode_and_gemini_recall(endpoint):
    """A prompt brings a record that did not fit, once, and OpenCode does not store it."""
    set_up(endpoint, "local/share/opencode", "gemini", filler=15000)
    with opencode(SHOP) as host:
        session = host.start()
        for prompt, expected in ("Hello.", 0), (ITS_PROMPT, 1), (ITS_PROMPT, 1):
            host.turn(session, prompt)
            request = [each for each in host.model.requests if each.get("tools")][-1]
            assert (copies(request), recalled(request)) == (1, expected)
    stored = HOME.glob(".local/share/opencode/opencode.db*")
    assert not any(b"Mind that." in path.read_bytes() for path in stored)
    with gemini_host.Model() as model:
        gemini_host.headless(**gemini_options(model), user=ITS_PROMPT)
        assert (copies(model.requests[0]), recalled(model.requests[0])) == (1, 1)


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
