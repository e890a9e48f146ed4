"""Connecting the real agents. The checks are in `real_agents.py`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.conftest import SHARED

SCENARIOS = ["claude_gets_memory", "codex_gets_memory", "dsh_gets_memory", "the_loop", "broken"]
SCENARIOS += ["via_claude", "via_codex"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_with_the_real_agents(scenario, dsh_tools):
    for name in "COLDSNAP_TEST_CLAUDE_PYTHON", "COLDSNAP_TEST_CODEX_PYTHON":
        if name not in os.environ:
            pytest.skip(f"set {name} to a Python that has that agent's package")
    play(scenario, dsh_tools[1])


@pytest.mark.parametrize("scenario", ["share_memory", "recall"])
def test_with_the_real_opencode_and_gemini_cli(scenario, monkeypatch):
    if not (tools := SHARED / "hosts/tools").is_dir():
        pytest.skip("the tools that drive the agents are absent: ../shared/hosts/tools")
    if "COLDSNAP_TEST_NODE_MODULES" not in os.environ:
        pytest.skip("set COLDSNAP_TEST_NODE_MODULES to where npm put OpenCode and Gemini CLI")
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # That folder is not ours to write in.
    play(f"opencode_and_gemini_{scenario}", tools)


def play(scenario, tools):
    script = Path(__file__).with_name("real_agents.py")
    paths = [os.environ["PYTHONPATH"], str(script.parents[2]), str(tools)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, "-P", script, scenario], env=environment, check=True)
