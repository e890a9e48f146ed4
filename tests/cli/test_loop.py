"""Connecting the real Claude Code, Codex and DSH. The checks are in `real_agents.py`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

SCENARIOS = ["claude_gets_memory", "codex_gets_memory", "dsh_gets_memory", "the_loop", "broken"]
SCENARIOS += ["via_claude", "via_codex"]


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_with_the_real_agents(scenario, dsh_tools):
    for name in "COLDSNAP_TEST_CLAUDE_PYTHON", "COLDSNAP_TEST_CODEX_PYTHON":
        if name not in os.environ:
            pytest.skip(f"set {name} to a Python that has that agent's package")
    script = Path(__file__).with_name("real_agents.py")
    paths = [os.environ["PYTHONPATH"], str(script.parents[2]), str(dsh_tools[1])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    subprocess.run([sys.executable, "-P", script, scenario], env=environment, check=True)
