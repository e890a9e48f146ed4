"""The released commands keep their flags, exit statuses and JSON keys."""

import json
import os
import socket

import pytest

from coldsnap.cli import main

WHERE = (
    "--quiet-for 10m --max-session-bytes 2GiB --max-event-bytes 64K --max-header-bytes 4096 "
    "--max-depth 50 --max-record-bytes 1M"
)
MODEL = (
    "--base-url URL --model m --timeout 30s --max-request-bytes 64K --max-parts 5 "
    "--max-output-tokens 100"
)


@pytest.fixture
def taken_port():
    """Bound but not listening, so it can be neither had nor reached."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def coldsnap(capsys, monkeypatch, tmp_path, taken_port):
    for name in [name for name in os.environ if name.startswith("COLDSNAP_")]:
        monkeypatch.delenv(name)
    monkeypatch.chdir(tmp_path)

    def run(line, *more, status=0):
        words = line.replace("URL", f"http://127.0.0.1:{taken_port}/v1").split()
        found = main([*words, *map(str, more)])
        out, err = capsys.readouterr()
        assert found == status, err
        return json.loads(out) if "--json" in words or "--evidence" in words else out + err

    return run


def missing(keys, value):
    return set(keys.split()) - value.keys()


@pytest.mark.parametrize(
    "line",
    [
        "list --json",
        "prepare ID --json",
        "prepare ID --events",
        "doctor --quick --json",
        "consolidate ID --dry-run --json",
        f"consolidate ID -y --allow-empty --into AGENTS.md --max-memory-bytes 8K {MODEL}",
        f"consolidate --all --yes --idle 1.5h --limit 2 --concurrency 2 --max-failures 2 {MODEL}",
        "undo REVIEW --json",
        "memory --cwd . --into AGENTS.md --max-memory-bytes 8K",
        f"serve --port 0 {MODEL}",
    ],
    ids=lambda line: line[:24],
)
def test_every_flag_is_accepted(coldsnap, line, tmp_path):
    """Wrong usage would be status 2. This gets as far as opening what is not there."""
    absent = tmp_path / "absent"
    places = "--source", absent, "--memory", f"sqlite:///{absent}/memory.db"
    assert "absent" in str(coldsnap(f"{line} {WHERE}", *places, status=1))


def test_the_demo_takes_its_flags(coldsnap, taken_port):
    assert str(taken_port) in coldsnap("demo --serve --port", taken_port, status=1)


@pytest.mark.parametrize("flag", ["--help", "-h", "--version"])
def test_the_flags_that_need_no_command(flag, capsys):
    with pytest.raises(SystemExit, match=r"^0$"):
        main([flag])
    assert "coldsnap" in capsys.readouterr().out


def test_reading_commands(coldsnap, markdown):
    where = "--source", markdown.source
    rows = coldsnap("list --json", *where)["sessions"]
    assert {row["sessionId"] for row in rows} == {*markdown.released["contents"]["sessions"]}
    keys = "title createdAt workspaceId workspaceName modifiedAt subagent archived eligible reason"
    assert not missing(f"{keys} latestReceipt", rows[0])

    frozen = coldsnap("prepare committed --json", *where)
    assert not missing("reviewId consolidatorVersion sessionId sourceRevision eventCount", frozen)
    assert not missing("key id name revision records", frozen["workspace"])
    [turn] = coldsnap("prepare tools-only --evidence", *where)["turns"]
    assert not missing("fromSeq toSeq user summaries assistantFinal tools", turn)

    findings = coldsnap("doctor --json", *where)
    assert not missing("sessions liveness problems", findings)
    assert not missing("path cause remedy", findings["problems"][0])
    assert "Zürich" in coldsnap("memory --cwd /srv/shop", *where)

    refusal = coldsnap("prepare no-cwd --json", *where, status=3)["error"]
    assert (refusal["code"], bool(refusal["message"])) == ("missing-cwd", True)
    assert coldsnap("list --json --no-such-flag", status=2)["error"]["code"] == "usage"


def test_writing_commands(coldsnap, markdown):
    where = "--source", markdown.source
    previews = coldsnap("consolidate --all --dry-run --json", *where)["previews"]
    unsent = {each["sessionId"]: each["turns"] for each in previews if each["turns"]}
    assert unsent == {"discarded": 1, "grown": 1, "half-drafted": 2}

    # The model cannot be reached, and a plan that was paid for needs none.
    [receipt] = coldsnap(f"consolidate planned --yes --json {MODEL}", *where)["receipts"]
    assert receipt["state"] == "committed"
    assert not missing("reviewId sessionId attempt", receipt)

    memory = "--memory", f"{markdown.source}/memory"
    assert coldsnap("undo --json", markdown.review_id("committed"), *memory)["state"] == "undone"
    assert "Gone soon" in coldsnap("memory --cwd /srv/shop", *memory)
    refusal = coldsnap("undo --json", markdown.review_id("no-change"), *memory, status=3)
    assert refusal["error"]["code"] == "nothing-to-undo"
