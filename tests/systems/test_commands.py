"""Each command once, in a process of its own, with nothing that only one system has."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import anyio
import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from coldsnap.adapters.sql import open_store
from coldsnap.ports.turns import turn_events
from coldsnap.system.processes import command_line
from tests.cli.hooks import call_hook, wait_for_runs
from tests.commands import COMMAND, run
from tests.dsh.homes import Home, numbered
from tests.postgres import wait_for

WINDOWS = sys.platform == "win32"
NOW = "--all", "--yes", "--idle", "0", "--quiet-for", "0"
ORDER = "set name=Call it 店.;"


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "my shop").mkdir()
    return tmp_path / "my shop"


@pytest.fixture
def log(scratch_home, shop):
    return ClaudeCodeLog(scratch_home / ".claude", shop)


@contextmanager
def started(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "encoding": "utf-8"}
    with subprocess.Popen([*COMMAND, *map(str, arguments)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def test_the_demo_runs():
    assert "live" in run("demo").stdout


def test_three_agents_sessions_become_memory_and_history_and_are_forgotten(
    scratch_home, log, shop, endpoint
):
    log.turn(ORDER)
    CodexLog(scratch_home / ".codex", shop).turn("set b=Two.;")
    events = numbered(turn_events(user="set c=Three.;", assistant="Noted."))
    Home(scratch_home / ".dsh").write("s", events, cwd=str(shop))
    run("init", "--yes", "--no-check", "--quiet-for", "0")
    run("consolidate", *NOW)
    shown = run("memory", "--cwd", shop, PYTHONIOENCODING="cp1252").stdout
    assert [text in shown for text in ("Call it 店.", "Two.", "Three.")] == [True] * 3
    assert "店" in run("history", "call", "--cwd", shop, "--quiet-for", "0").stdout
    run("memory", "forget", "--all", "--yes", "--cwd", shop)
    assert "店" not in run("memory", "--cwd", shop).stdout
    endpoint.script.append({"outcome": "no-change", "changes": []})
    assert json.loads(run("doctor", "--json").stdout)["sessions"] == 3


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/host.db"
    given = os.environ.get("COLDSNAP_TEST_EMPTY_POSTGRES")
    return given or request.getfixturevalue("postgres").create_database()


def test_another_process_sees_a_hosts_session_and_reviews_it_once_it_has_ended(url, shop, endpoint):
    async def host():
        async with open_store(url) as store, store.run("s", cwd=shop) as session:
            await session.append(turn_events(user=ORDER, assistant="Noted."))
            listed = await anyio.to_thread.run_sync(run, "list", "--json", "--source", url)
        return json.loads(listed.stdout)["sessions"]

    assert [row["reason"] for row in anyio.run(host)] == ["live"]
    run("consolidate", *NOW, "--source", url)
    assert "Call it 店." in run("memory", "--cwd", shop, "--source", url).stdout


def test_a_hook_starts_a_run_whose_memory_the_next_session_gets(log, shop, endpoint):
    run("init", "--yes", "--connect", "--no-check")
    log.turn(ORDER)
    call_hook(log.home / "settings.json", "SessionEnd", log.id, shop)
    wait_for_runs()
    memory, notice = call_hook(log.home / "settings.json", "SessionStart", "next", shop)
    wait_for_runs()
    assert ("Call it 店." in memory, notice) == (True, "")
    run("disconnect", "--yes")
    assert not (log.home / "settings.json").exists()


def test_an_agents_program_gets_its_arguments_whole_through_npms_launcher(log, shop, tmp_path):
    log.turn("Hello.")
    (folder := tmp_path / "npm").mkdir()
    (folder / "cli.py").write_text(
        "import json, sys\n"
        "schema = json.loads(sys.argv[sys.argv.index('--json-schema') + 1])\n"
        "assert 'Hello.' in sys.stdin.read() and schema['properties']\n"
        "answer = {'outcome': 'no-change', 'changes': []}\n"
        "print(json.dumps({'is_error': False, 'structured_output': answer}))\n"
    )
    if WINDOWS:
        (folder / "claude.cmd").write_text(f'@ECHO off\n"{sys.executable}" "%dp0%\\cli.py" %*\n')
    else:
        line = command_line([sys.executable, str(folder / "cli.py")])
        (folder / "claude").write_text(f'#!/bin/sh\nexec {line} "$@"\n')
        (folder / "claude").chmod(0o755)
    arguments = *NOW, "--via", "claude-code", "--source", "claude-code", "--json"
    receipts = json.loads(run("consolidate", *arguments, PATH=str(folder)).stdout)["receipts"]
    assert [each["state"] for each in receipts] == ["no-change"]


def test_watch_reviews_until_it_is_stopped(log, shop, endpoint):
    log.turn(ORDER)
    with started("watch", "--source", "claude-code", "--idle", "0") as process:
        wait_for(lambda: endpoint.bodies or process.poll() is not None, "a review")
        assert process.poll() is None, process.stderr.read()


def test_serve_answers(log):
    log.turn("Hello.")
    with started("serve", "--source", "claude-code", "--port", "0") as process:
        base, _, token = process.stdout.readline().strip().partition("?token=")
        assert token, process.stderr.read()
        request = Request(f"{base}api/sessions", headers={"Authorization": f"Bearer {token}"})
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            assert log.session_id in response.read().decode()


def test_mcp_gives_the_memory(shop, tmp_path):
    mcp, where = pytest.importorskip("mcp"), ["--memory", str(tmp_path / "m"), "--cwd", str(shop)]
    run("memory", "add", "Call it 店.", *where)
    arguments = [*COMMAND[1:], "mcp", *where]
    server = mcp.StdioServerParameters(command=COMMAND[0], args=arguments, env=dict(os.environ))

    async def instructions():
        async with mcp.Client(mcp.stdio_client(server, errlog=subprocess.DEVNULL)) as client:
            return client.instructions

    assert "Call it 店." in anyio.run(instructions)


def test_an_editor_is_started_through_the_shell(shop, tmp_path):
    where = "--memory", tmp_path / "m", "--cwd", shop
    run("memory", "add", "One.", "--name", "rule", *where)
    (script := tmp_path / "my editor.py").write_text(
        "import sys\nwith open(sys.argv[1], 'a') as file:\n    file.write('Two.')\n"
    )
    run("memory", "edit", "rule", *where, EDITOR=command_line([sys.executable, str(script)]))
    assert "Two." in run("memory", *where).stdout


ASK = """
import anyio, signal
from coldsnap.cli import output
from coldsnap.system.terminal import catch_signals, prepare_streams
async def main():
    prepare_streams()
    print(await output.ask("Name?"), flush=True)
    with anyio.move_on_after(0.01):
        await output.ask("Nobody answers.")
    with catch_signals(signal.SIGTERM) as signalled:
        signal.raise_signal(signal.SIGTERM)
        await signalled()
anyio.run(main)
"""


def test_a_question_is_answered_or_cancelled_and_a_signal_is_caught():
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", ASK], **pipes) as process:
        process.stdin.write("店\r\n".encode())
        process.stdin.flush()
        assert process.wait(60) == 0, process.stderr.read()
        assert process.stdout.read() == "店\n".encode()
