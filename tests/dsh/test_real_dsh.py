"""Against homes that real DSH releases wrote, and against the real DSH in another process."""

import gzip
import json
import os
import shutil
import signal
import subprocess

import pytest

import coldsnap
from coldsnap.cli import main
from tests.commands import run
from tests.dsh.homes import fingerprint


def expectations(recording):
    paths = sorted((recording / "expected").glob("*.json.gz"))
    return [json.loads(gzip.decompress(path.read_bytes())) for path in paths]


@pytest.mark.anyio
async def test_every_recorded_home_reads_as_its_writer_reads_it(corpus):
    recordings, before = sorted(corpus.iterdir()), fingerprint(corpus)
    assert recordings
    for recording in recordings:
        async with coldsnap.connect(recording / "home", quiet_for=0) as pipeline:
            rows = {row.session_id: row for row in (await pipeline.catalog.list()).sessions}
            for expected in expectations(recording):
                header = expected["header"]
                row = rows.pop(header["id"])
                frozen = await pipeline.consolidator.prepare(header["id"])
                assert [event.to_dict() for event in frozen.events] == expected["events"]
                assert frozen.inherited == expected["inheritedEventCount"]
                assert (frozen.header.cwd, row.created_at) == (header["cwd"], header["createdAt"])
                assert (row.eligible, row.subagent) == (True, "origin" in header)
                assert row.archived == expected.get("archived", False)
                if "cachedTitle" in expected and "[REDACTED]" not in (row.title or ""):
                    assert row.title == expected["cachedTitle"]
            assert (rows, pipeline.sessions.passed_over) == ({}, ())
    assert fingerprint(corpus) == before


def test_the_command_line_gives_the_recorded_events(corpus):
    recording = corpus / "dsh-0.2.1rc2"
    source = ["--source", recording / "home", "--quiet-for", "0"]
    expected = {each["header"]["id"]: each["events"] for each in expectations(recording)}
    listing = json.loads(run("list", "--json", *source).stdout)
    assert {row["sessionId"] for row in listing["sessions"]} == set(expected)
    for session_id in ("session-unicode", "team/ops:night shift~1 ü"):
        printed = run("prepare", session_id, "--events", *source).stdout
        assert list(map(json.loads, printed.splitlines())) == expected[session_id]


def test_a_session_is_live_until_the_real_dsh_is_killed(corpus, dsh_tools, tmp_path, capsys):
    (python, tools), session_id = dsh_tools, "session-plain"
    home = shutil.copytree(
        corpus / "dsh-0.2.1rc2/home", tmp_path / "home", copy_function=shutil.copyfile
    )
    for folder in [home, *filter(os.path.isdir, home.rglob("*"))]:
        folder.chmod(0o700)

    def ask(*arguments, status=0):
        assert main([*arguments, "--json", "--source", str(home), "--quiet-for", "0"]) == status
        return json.loads(capsys.readouterr().out)

    def live():
        rows = ask("list")["sessions"]
        return {row["sessionId"]: row["reason"] for row in rows if not row["eligible"]}

    command = [python, tools / "hold_live.py", home, session_id, "--pid-file", tmp_path / "pid"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        assert live() == {session_id: "live"}
        assert ask("prepare", session_id, status=3)["error"]["code"] == "live"
        os.kill(int((tmp_path / "pid").read_text()), signal.SIGKILL)
    assert live() == {}
    ask("prepare", session_id)
