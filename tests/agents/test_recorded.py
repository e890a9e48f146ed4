"""Against homes that real releases wrote, and against the real programs in another process."""

import json
import os
import shutil
import signal
import subprocess

import anyio
import pytest

import coldsnap
from coldsnap.adapters import claude_code, codex, gemini_cli, opencode
from coldsnap.system.lock_table import why_locks_may_be_hidden
from tests.agents.support import pipeline_over
from tests.conftest import SHARED

KINDS = {
    "claude-code": claude_code.ClaudeCodeHome,
    "codex": codex.CodexHome,
    "gemini-cli": gemini_cli.GeminiCliHome,
    "opencode": opencode.OpenCodeHome,
}


@pytest.fixture
def anyio_backend():
    return "trio"


def contents(folder):
    """Less the index that SQLite keeps of a WAL."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".db-shm")
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.mark.anyio
@pytest.mark.parametrize("kind", KINDS)
async def test_every_recorded_home_reads_as_expected_and_is_left_untouched(kind, tmp_path):
    if not (recordings := sorted(SHARED.glob(f"agents/{kind}-*"))):
        pytest.skip("the recorded homes are absent: ../shared/agents")
    for original in recordings:
        recording = shutil.copytree(original, tmp_path / original.name)
        before = contents(recording)
        recognized = [each.is_home(str(recording / "home")) for each in KINDS.values()]
        assert recognized == [each == kind for each in KINDS]
        home = KINDS[kind](recording / "home", quiet_for=0)
        listed = {each.header.id: each for each in await home.list_snapshots()}
        async with pipeline_over(home) as pipeline:
            for expected in json.loads((recording / "expected.json").read_bytes()):
                snapshot = listed.pop(f"{kind}:{expected['id']}")
                frozen = await pipeline.consolidator.prepare(snapshot.header.id)
                turns = coldsnap.project_evidence(frozen).turns
                found = {
                    "cwd": snapshot.header.cwd,
                    "title": snapshot.title,
                    "subagent": snapshot.header.subagent,
                    "archived": snapshot.archived,
                    "user": [text for turn in turns for text in turn.user],
                    "answers": [turn.assistant_final for turn in turns if turn.assistant_final],
                }
                assert found == {key: expected.get(key, False) for key in found}, expected["shows"]
                words = coldsnap.project_evidence(frozen).model_dump_json()
                assert [text for text in expected["never"] if text in words] == []
                events = b"".join(frozen.events.lines).decode()
                steps = [s for t in coldsnap.project_evidence(frozen, "work").turns for s in t.work]
                work = " ".join(f"{s.command} {s.note} {s.exit_code and s.output}" for s in steps)
                held = [text for text in expected["never"] if text in events]
                assert [text for text in held if text not in work or "REASONING" in text] == []
                assert all(turn.date for turn in turns)
        assert (listed, (await home.report()).problems) == ({}, ())
        assert contents(recording) == before


@pytest.fixture
def program(kind):
    """The command that runs the real program offline."""
    name = kind.removesuffix("-code")
    tool, variable = SHARED / f"hosts/tools/{name}_host.py", f"COLDSNAP_TEST_{name.upper()}_PYTHON"
    if not tool.exists():
        pytest.skip("the tools that drive the agents are absent: ../shared/hosts/tools")
    if not (python := os.environ.get(variable)):
        pytest.skip(f"set {variable} to a Python that has the agent's SDK")
    return [python, "-B", tool]


async def reasons(home):
    async with pipeline_over(home) as pipeline:
        return {row.session_id: row.reason for row in (await pipeline.catalog.list()).sessions}


async def prompts(home):
    """Those of each Session, oldest first."""
    async with pipeline_over(home) as pipeline:
        rows = sorted((await pipeline.catalog.list()).sessions, key=lambda row: row.modified_at)
        frozen = [await pipeline.consolidator.prepare(row.session_id) for row in rows]
    turns = [coldsnap.project_evidence(each).turns for each in frozen]
    return [[text for turn in each for text in turn.user] for each in turns]


@pytest.mark.parametrize("kind", ["claude-code", "codex"])
def test_a_real_session_is_live_until_it_is_killed_and_a_fork_repeats_nothing(
    kind, program, tmp_path
):
    place, cwd, script = tmp_path / "home", tmp_path / "shop", tmp_path / "script.json"
    cwd.mkdir()
    guessing = kind == "codex" and why_locks_may_be_hidden(str(tmp_path))
    home = KINDS[kind](place, quiet_for=0 if guessing else 600)

    command = [*program, "hold", place, cwd]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        _, name, pid = holder.stdout.readline().decode().split()
        assert anyio.run(reasons, KINDS[kind](place, quiet_for=0)) == {f"{kind}:{name}": "live"}
        os.kill(int(pid), signal.SIGKILL)
    assert anyio.run(reasons, home) == {f"{kind}:{name}": None}

    if kind == "codex":
        steps = [{"fork": True}, {"user": "One"}, {"user": "Taken back"}, {"revert": 1}]
        steps += [{"compact": "A summary"}, {"user": "Two"}, {"archive": True}]
        options = ["--resume", name]
    else:
        steps = [{"user": "One"}, {"user": "/compact"}, {"user": "Two"}]
        options = ["--", "--resume", name, "--fork-session"]
    script.write_text(json.dumps(steps))
    subprocess.run([*program, "play", place, cwd, script, *options], check=True)
    assert anyio.run(prompts, home) == [["Keep this Session open."], ["One", "Two"]]
