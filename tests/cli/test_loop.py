"""The loop across the real Claude Code, Codex and DSH, by the steps that `init` prints."""

import json
import os
import re
import shlex
import subprocess
import textwrap
from pathlib import Path

import pytest

from tests.cli.replies import CONFIRMS
from tests.consolidation.host import proposal, put

FROM_CLAUDE, FROM_CODEX = "Indent with tabs, never spaces.", "Deploy on Tuesdays only."


@pytest.fixture
def play(dsh_tools, scratch_home, tmp_path):
    """Runs one turn of a new Session, offline. Gives all that the agent's model was sent."""
    dsh_python, tools = dsh_tools
    pythons = {name: f"COLDSNAP_TEST_{name.upper()}_PYTHON" for name in ("claude", "codex")}
    if missing := [name for name in pythons.values() if name not in os.environ]:
        pytest.skip(f"set {' and '.join(missing)} to a Python that has that agent's package")

    def play(agent, cwd, text):
        home, script, sent = scratch_home / f".{agent}", tmp_path / "script", tmp_path / "sent"
        if agent == "dsh":
            turn = Path(__file__).parents[1] / "consolidation/dsh_turn.py"
            command = [dsh_python, "-P", turn, tools, home, cwd, "session-1", text]
            return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
        script.write_text(json.dumps([{"user": text}]))
        sent.unlink(missing_ok=True)
        host = [os.environ[pythons[agent]], tools / f"{agent}_host.py"]
        subprocess.run([*host, "play", home, cwd, script, "--requests", sent], check=True)
        return sent.read_text()

    return play


def step(printed, after):
    """The file that a step names, and the indented block below it."""
    pattern = rf"{after}\s*(\S*)\n\n((?:    .*\n)+)"
    path, block = re.search(pattern, printed).groups()
    return Path(path), textwrap.dedent(block)


def learn(name, content):
    return lambda data: proposal(put(name, content, data["turns"][0]))


def test_what_one_agent_is_told_reaches_the_others_once(
    coldsnap, play, endpoint, scratch_home, tmp_path
):
    shop = tmp_path / "my shop"
    (shop / "api").mkdir(parents=True)
    subprocess.run(["git", "init", "-q", shop], check=True)
    (shop / "AGENTS.md").write_text("The project's own rules.\n")
    for name in ".claude", ".codex", ".dsh":
        (scratch_home / name).mkdir()

    endpoint.script = [CONFIRMS]
    printed = coldsnap("init", "--yes", "--quiet-for", "0").out
    for after in "merge this into", "add this to the end of":
        path, block = step(printed, after)
        path.write_text(block)
    cron = step(printed, "`crontab -e`:")[1].split(maxsplit=5)[5]

    def half_an_hour_later(*script):
        endpoint.script, endpoint.bodies[:] = list(script), []
        bare = {"HOME": str(tmp_path), "COLDSNAP_IDLE": "0"}
        subprocess.run(cron, shell=True, check=True, env=bare, stdin=subprocess.DEVNULL)
        return [json.loads(json.loads(body)["messages"][1]["content"]) for body in endpoint.bodies]

    assert FROM_CLAUDE not in play("claude", shop / "api", "Tabs from now on, please.")
    estimate = shlex.split(step(printed, "would cost")[1])[1:]
    assert "1 request for 1 Session" in coldsnap(*estimate, "--idle", "0").out
    asked = half_an_hour_later(learn("indent", FROM_CLAUDE))
    assert FROM_CLAUDE in play("codex", shop, "We ship on Tuesday, always.")
    asked += half_an_hour_later(learn("deploy", FROM_CODEX))
    for agent in "claude", "dsh":
        sent = play(agent, shop, f"Add a README, {agent}.")
        assert all(text in sent for text in (FROM_CLAUDE, FROM_CODEX, "own rules")), agent
    asked += half_an_hour_later()

    turns = [turn for data in asked for turn in data["turns"]]
    assert sorted(text for turn in turns for text in turn["user"]) == [
        "Add a README, claude.",
        "Add a README, dsh.",
        "Tabs from now on, please.",
        "We ship on Tuesday, always.",
    ]
    assert not any(lesson in json.dumps(turns) for lesson in (FROM_CLAUDE, FROM_CODEX))
    assert half_an_hour_later() == []
