"""With logs that DSH wrote, and with DSH itself."""

import shutil
import subprocess
from pathlib import Path

import pytest

from tests.consolidation.host import proposal, put

ALL = ("--all", "--idle", "0")
LESSON = "Indent with tabs, never with spaces."


def test_memory_reaches_the_next_session_and_is_not_learned_from_it(site, endpoint, dsh_tools):
    python, tools = dsh_tools

    def dsh(session_id, text):
        script = Path(__file__).with_name("dsh_turn.py")
        command = [python, "-B", "-P", script, tools, site.source, site.cwd, session_id, text]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    assert LESSON not in dsh("session-first", "Tabs from now on, please.")
    endpoint.script = [lambda data: proposal(put("indent", LESSON, data["turns"][0]))]
    assert site.consolidate(*ALL, "--into", "AGENTS.local.md").states == (0, [("committed", 1)])
    assert LESSON in dsh("session-second", "Add a README.")
    assert LESSON in site.run("prepare", "session-second", "--events").out

    site.remembered(replace_with=[])
    assert site.consolidate(*ALL).states == (0, [("no-change", 1)])
    assert b"Add a README." in endpoint.bodies[1]
    assert LESSON.encode() not in endpoint.bodies[1]


@pytest.mark.parametrize("release", ["dsh-0.1.1rc1", "dsh-0.2.1rc2"])
def test_a_restored_backup_costs_nothing(site, endpoint, corpus, tmp_path, release):
    shutil.copytree(corpus / release / "home", site.source, dirs_exist_ok=True)
    first = site.consolidate(*ALL)
    paid = len(endpoint.bodies)
    assert (first.status, paid > 3) == (0, True)
    for receipt in first.json["receipts"]:
        assert not any(receipt["sessionId"].encode() in body for body in endpoint.bodies)

    shutil.copytree(site.source, tmp_path / "restored")
    site.where[1] = str(tmp_path / "restored")
    assert site.consolidate(*ALL).states == first.states
    assert len(endpoint.bodies) == paid
