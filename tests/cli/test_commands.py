import json
import re
import subprocess

import pytest

from coldsnap import reasons, turn_events, workspace_for
from coldsnap.adapters.dsh import DshHome
from coldsnap.cli import main, output
from tests import commands
from tests.commands import COMMAND, on_terminal
from tests.dsh.homes import Home, append, fingerprint, numbered, rows

ADVICE = {**reasons.ADVICE, **DshHome.advice}
HOSTILE = "\x1b]0;owned\x07\x9b2J[bold red]x[/]\u202e\u2028\t\0é"


@pytest.fixture
def home(tmp_path):
    home = Home(tmp_path / "home")
    home.write("idle", numbered(turn_events(user="Use tabs.", assistant="Noted.")), createdAt=2000)
    home.set_title("idle", "Tabs")
    return home


@pytest.fixture
def run(coldsnap):
    def run(*arguments, status=0):
        outcome = coldsnap(*arguments)
        assert outcome.status == status, outcome.err
        return outcome

    return run


@pytest.fixture
def as_on_terminal(coldsnap, monkeypatch):
    def run(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(output, "is_terminal", lambda stream=None: True)
            patch.setenv("COLUMNS", "300")
            outcome = coldsnap(*arguments)
        return outcome.out + outcome.err

    return run


def at(home):
    return ["--source", home.path, "--quiet-for", "0"]


def test_list_says_why_and_what_to_do(run, home):
    home.write("busy")
    home.write("nowhere", cwd=None)
    home.write("relative", cwd="srv")
    home.write("twice"), home.write("twice", cwd="/b")
    with home.holding("busy"):
        piped, shown = run("list", *at(home)), on_terminal("list", *at(home))
    table = [line.split("\t") for line in piped.out.splitlines()]
    assert [row[:2] for row in table] == [
        ["idle", "eligible"],
        ["busy", "live"],
        ["nowhere", "missing-cwd"],
        ["relative", "workspace-unavailable"],
        ["twice", "unstable"],
    ]
    assert table[0][2:] == ["shop", "now", "Tabs", ""]
    for row in table[1:]:
        assert row[5] == " ".join(ADVICE[row[1]])
        assert all(sentence in shown for sentence in ADVICE[row[1]])
    assert piped.err == "5 Sessions, 1 eligible.\n"
    assert "\x1b[32meligible" in shown
    assert "\x1b" not in on_terminal("list", *at(home), NO_COLOR="1")


def test_prepare_prints_a_summary_events_or_evidence_and_writes_nothing(run, home):
    before = fingerprint(home.path)
    summary = json.loads(run("prepare", "idle", "--json", *at(home)).out)
    empty = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    workspace = workspace_for("/srv/shop").model_dump() | {"revision": empty, "records": []}
    assert summary.pop("workspace") == workspace
    assert list(summary) == [
        "reviewId",
        "consolidatorVersion",
        "sessionId",
        "sourceRevision",
        "eventCount",
    ]
    assert summary["reviewId"] in run("prepare", "idle", *at(home)).out
    events = run("prepare", "idle", "--events", *at(home)).out.splitlines()
    assert [json.loads(event)["seq"] for event in events] == list(range(summary["eventCount"]))
    [turn] = json.loads(run("prepare", "idle", "--evidence", *at(home)).out)["turns"]
    assert (turn["user"], turn["assistantFinal"]) == (["Use tabs."], "Noted.")
    assert fingerprint(home.path) == before


@pytest.mark.parametrize(
    ("arguments", "status", "code", "says"),
    [
        (["prepare", "absent"], 3, "not-found", "'absent' was not found"),
        (["prepare", "\udcff"], 3, "not-found", "was not found"),
        (["prepare", "newer"], 3, "not-found", "format v5"),
        (["prepare", "corrupt"], 1, "corrupt-session", "session.v4.jsonl.zstd: line 2"),
        (["prepare", "idle", "--max-event-bytes", "10"], 1, "limit-exceeded", "--max-event-bytes"),
        (["list", "--source", ""], 1, "source-not-found", "--source"),
        (["list", "--bogus"], 2, "usage", "--bogus"),
        (["list", "--quiet-for", "soon"], 2, "usage", "'soon' is not a duration"),
        (["list", "--max-depth", "0"], 2, "usage", "--max-depth"),
        (["prepare"], 2, "usage", "ID"),
        (["prepare", "idle", "--events", "--evidence"], 2, "usage", "not allowed"),
        (["lsit"], 2, "usage", "list, prepare"),
    ],
)
def test_a_fault_is_one_clear_line(run, home, arguments, status, code, says):
    home.write("newer", version=5)
    home.write("corrupt", b"{nope\n")
    result = run(arguments[0], *at(home), *arguments[1:], "--json", status=status)
    [line] = result.err.splitlines()
    error = json.loads(result.out)["error"]
    assert (says in line, says in error["message"], error["code"]) == (True, True, code)


def test_a_missing_default_home_points_to_source(run, monkeypatch):
    monkeypatch.setenv("DSH_HOME", " ")
    result = run("list", status=1)
    assert (result.out, result.err.count("\n")) == ("", 1)
    assert re.search(r"\.dsh.*--source", result.err)


def test_list_counts_what_it_passed_over_and_doctor_names_it(run, home):
    newer = home.write("newer", version=5)
    append(corrupt := home.write("corrupt", rows(2)), rows(1, 5))
    home.write("old", version=0)
    record = home.path / "memory/workspaces" / workspace_for("/srv/shop").key / "broken.md"
    record.parent.mkdir(parents=True)
    record.write_text("no front matter")
    assert "Passed over 1 file: see `coldsnap doctor`" in run("list", "--json", *at(home)).err
    report = run("doctor", *at(home)).out
    for path in (newer, corrupt, record):
        assert re.search(f"{re.escape(str(path))}\n  Cause: +\\S.*\n  Remedy: \\S", report)
    assert re.search("Liveness: (uncertain|exact .* 1 Session in format v0)", report)
    quick = json.loads(run("doctor", "--quick", "--json", *at(home)).out)
    assert [problem["path"] for problem in quick["problems"]] == [str(newer), str(record)]


def test_no_text_drives_the_terminal(as_on_terminal, home):
    stored = numbered(turn_events(user=HOSTILE + "\ud800"))
    session_id = HOSTILE.replace("\0", "")
    home.write(session_id, stored)
    home.set_title("idle", HOSTILE)
    (home.root / "\x1b]0;owned\x07\udcff").touch()
    for arguments in (
        ["list"],
        ["list", "--json"],
        ["doctor"],
        ["prepare", session_id + "?"],
        *(["prepare", session_id, *flag] for flag in ([], ["--events"], ["--evidence"])),
    ):
        shown = as_on_terminal(*arguments, *at(home))
        assert "owned" in shown
        assert not re.search("\x1b]|[\x07\x9b\u202e\u2028\0]", shown), arguments
    assert "[bold red]x[/]" in as_on_terminal("list", *at(home))
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    printed = commands.run("prepare", session_id, "--events", *at(home), **ascii_only).stdout
    assert list(map(json.loads, printed.splitlines())) == stored
    assert len(commands.run("list", *at(home), **ascii_only).stdout.splitlines()) == 2


def test_a_reader_that_leaves_early_is_no_error_to_report(home):
    home.write("long", rows(50_000))
    command = [*COMMAND, "prepare", "long", "--events", *at(home)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


def test_the_demo_shows_every_reason_a_freeze_and_a_drift(run):
    shown = run("demo").out
    for status in ("live", "missing-cwd", "workspace-unavailable", "unstable", "eligible"):
        assert f"  {status}  " in shown
    assert len(set(re.findall("review-[0-9a-f]{64}", shown))) == 2
    assert "Refused (unstable)" in shown


def test_every_command_has_help(capfd):
    names = re.findall(r"^  (\w+)  ", commands.run("--help").stdout, re.MULTILINE)
    assert len(names) == 15
    for command in names:
        with pytest.raises(SystemExit, match=r"^0$"):
            main([command, "--help"])
        assert f"Usage: coldsnap {command}" in capfd.readouterr().out
    assert re.fullmatch(r"coldsnap \d\S+\n", commands.run("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        (["postgresql://u:hunter2@127.0.0.1/db"], 2),
        (["--sorce=postgresql://u:hunter2@127.0.0.1/db"], 2),
        (["--quiet-for", "postgresql://u:hunter2@127.0.0.1/db"], 2),
        (["--source", "jdbc:postgresql://u:hunter2@127.0.0.1/db"], 1),
        (["--source", "host=127.0.0.1 password=hunter2"], 1),
        (["--memory", " postgresql://u:hunter2@127.0.0.1/db"], 1),
    ],
)
def test_a_misplaced_or_mistyped_url_keeps_its_password(home, arguments, status, capfd):
    where = [] if "--source" in arguments else ["--source", str(home.path)]
    assert main(["list", "--json", *where, *arguments]) == status
    assert "hunter2" not in "".join(capfd.readouterr())


def test_a_file_is_not_taken_for_an_empty_memory(run, home, tmp_path):
    (tmp_path / "host.db").touch()
    assert "sqlite:///" in run("list", *at(home), "--memory", tmp_path / "host.db", status=1).err
