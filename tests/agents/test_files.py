"""What holds for every kind: damage, limits, files as people save them, and the ports' rules."""

import json
import os
import secrets
import tracemalloc
from codecs import BOM_UTF8
from contextlib import asynccontextmanager

import anyio
import pytest

from benchmarks import agent_logs
from benchmarks.agent_load import NamedHome, agent_running, uuid_of
from benchmarks.agent_logs import ClaudeCodeLog, CodexLog, GeminiCliLog, OpenCodeLog
from coldsnap import (
    CorruptSession,
    LimitExceeded,
    Limits,
    SourceNotFound,
    UnsupportedFormat,
    testing,
)
from coldsnap.system import stamps
from coldsnap.testing import agents, sessions
from tests.agents.support import CWD, HOMES, causes, port, report, said, snapshots, tools, turns
from tests.dsh.homes import fingerprint

TEXT = "Caf\u00e9\u2028\N{GRINNING FACE}"


@pytest.fixture(params=["claude", "codex", "gemini"])
def log(request):
    """Of each agent that keeps its Sessions in files."""
    return request.getfixturevalue(request.param)


def rewrite(log, change):
    log.path.write_bytes(change(log.path.read_bytes()))


def respaced(data):
    rows = map(json.loads, data.splitlines())
    return "".join(json.dumps(row, sort_keys=True) + "\n" for row in rows).encode()


def test_turns_have_dates_answers_and_tools_but_nothing_that_was_taken_back(log, monkeypatch):
    monkeypatch.setattr(agent_logs, "timestamp", lambda *_: "2026-03-01T12:00:00.250+02:00")
    log.turn("Taken back first")
    log.take_back(1)
    log.turn("One", "1", tool_output="OUTPUT")
    log.turn("Taken back")
    log.take_back(1)
    log.turn("Two", "2")
    before = fingerprint(log.home)
    first, _ = turns(log)
    assert said(log) == [("One", "1"), ("Two", "2")]
    assert [status for _, status in tools(first)] == ["succeeded"]
    assert first.date == "2026-03-01T10:00:00.250Z"
    assert (causes(log), fingerprint(log.home)) == ([], before)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda data: BOM_UTF8 + data, id="bom"),
        pytest.param(lambda data: data.replace(b"\n", b"\r\n"), id="crlf"),
        pytest.param(lambda data: b"\n" + data.replace(b"\n", b"\n \n"), id="blank-lines"),
        pytest.param(lambda data: data.rstrip(), id="no-last-newline"),
        pytest.param(lambda data: data + b'{"type":"us', id="torn-tail"),
        pytest.param(lambda data: data + b'{"type":"new","payload":[1]}\n', id="unknown-row"),
        pytest.param(respaced, id="escaped-and-sorted"),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(log, change):
    log.turn(TEXT, "1")
    log.rename(TEXT)
    [before] = snapshots(log)
    rewrite(log, change)
    [after] = snapshots(log)
    assert (after.header, after.title) == (before.header, TEXT)
    assert (said(log), causes(log)) == ([(TEXT, "1")], [])


def test_broken_text_is_replaced_and_the_rest_is_kept(log):
    log.turn("A \ud800 B", "C @ D")
    rewrite(log, lambda data: data.replace(b"@", b"\xff"))
    assert said(log) == [("A \ufffd B", "C \ufffd D")]


def test_a_broken_line_is_passed_over_and_reported(log):
    log.turn("One", "1")
    line = log.path.read_bytes().count(b"\n") + 1
    rewrite(log, lambda data: data + b'{"torn\n[1]\n')
    log.turn("Two", "2")
    assert said(log) == [("One", "1"), ("Two", "2")]
    assert causes(log) == [f"line {line} is not JSON and is passed over, as are 1 more"]


def test_a_broken_line_is_an_error_where_nothing_else_was_said(log):
    log.turn("One")
    rewrite(log, lambda data: data.replace(b'"One"', b'"One'))
    with pytest.raises(CorruptSession, match="is not JSON"):
        turns(log)


def test_human_rows_in_an_unknown_form_are_reported(log):
    log.turn("One")
    for old in (b'"type":"user"', b'"type":"message"', b'"type":"UserMessage"'):
        rewrite(log, lambda data, old=old: data.replace(old, b'"type":"human_input"'))
    with pytest.raises(UnsupportedFormat, match="like a human's, but no message could be read"):
        turns(log)
    [problem] = report(log).problems
    assert (problem.path, "pgrade coldsnap" in problem.remedy) == (str(log.path), True)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_text(path.read_text(), "utf-16"), "JSON"),
        (lambda path: path.write_bytes(b"\0" * 500 + b"\n"), "not JSON"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"\r")), "JSON"),
        (lambda path: (path.unlink(), os.mkfifo(path)), "not a regular file"),
        (lambda path: (path.unlink(), path.mkdir()), "not a regular file"),
        (lambda path: (path.unlink(), path.symlink_to("gone")), "No such file"),
        (lambda path: path.rename(path.with_stem(f"{path.stem} (1)")), "not named as a log"),
    ],
    ids=["utf-16", "zeros", "cr", "fifo", "folder", "dangling", "renamed"],
)
def test_a_bad_file_is_reported_and_hides_no_other(log, spoil, cause):
    log.turn("One")
    (other := type(log)(log.home, CWD)).turn("Two")
    spoil(log.path)
    assert [each.header.id for each in snapshots(log)] == [other.session_id]
    [problem] = report(log).problems
    assert (log.path.stem in problem.path, cause in problem.cause) == (True, True)


def test_a_log_whose_first_row_is_still_being_written_is_neither_listed_nor_damaged(log):
    log.turn("One")
    rewrite(log, lambda data: data[:30])
    assert (snapshots(log), causes(log)) == ([], [])


def test_linked_folders_are_followed_once(log, tmp_path):
    log.turn("One", "1")
    folder = log.path.parent
    folder.symlink_to(folder.rename(tmp_path / "elsewhere"))
    (folder.parent / "loop").symlink_to(folder.parent)
    (folder / f"._{log.path.name}").write_bytes(b"\0\5\x16\7")
    assert (said(log), causes(log)) == ([("One", "1")], [])


@pytest.mark.parametrize(
    "limit", [{"max_session_bytes": 10_000}, {"max_event_bytes": 10_000}, {"max_depth": 20}]
)
def test_a_limit_is_an_error_that_names_its_option(log, limit):
    log.turn("One", tool_output="x" * 20_000)
    rewrite(log, lambda data: data + b'{"a":' * 30 + b"1" + b"}" * 30 + b"\n")
    with pytest.raises(LimitExceeded, match="--" + next(iter(limit)).replace("_", "-")):
        turns(log, limits=Limits(**limit))


def test_the_limits_cover_a_header_and_all_files_of_a_session_decompressed(codex):
    codex.turn("One", tool_output="x" * 20_000)
    codex.turn("Taken back")
    codex.take_back(1)
    codex.turn("Two", tool_output="x" * 20_000)
    codex.compress()
    with pytest.raises(LimitExceeded, match="--max-session-bytes"):
        turns(codex, limits=Limits(max_session_bytes=30_000))
    [cause] = causes(codex, limits=Limits(max_header_bytes=100))
    assert "--max-header-bytes" in cause


def test_a_very_long_line_keeps_what_was_said_and_how_the_tool_fared(log):
    long = 'A "long" line, caf\u00e9.\n' * 50_000 + "The end"
    log.turn(long, long, tool_output=long)
    events = anyio.run(port(log).inspect, log.session_id).events
    user, result, answer = (
        event.data.get("message", event.data)
        for event in events
        if event.type.endswith(("/message", "/result"))
    )
    kept = [message["content"][0]["text"] == long for message in (user, answer)]
    assert (kept, result["isError"]) == ([True, True], False)


@pytest.mark.parametrize("piece", [1, 2, 3, 7])
@pytest.mark.parametrize("log", ["claude", "codex"], indirect=True)  # Which have excerpts.
def test_a_text_that_is_kept_in_pieces_gives_the_same_events(log, monkeypatch, piece):
    text = f'{TEXT} "quoted" \\ \t\x01 \ud800 \u6570\u636e 12'
    log.turn(f"<environment_context>A</environment_context><ide_b>B</ide_b>{text}", f"{text}!")
    log.turn(text, "Yes")
    whole = anyio.run(port(log).inspect, log.session_id).events.lines
    assert all(part in b"".join(whole) for part in (TEXT.encode(), b"\\ud800", b'"whole"'))
    monkeypatch.setattr("coldsnap.adapters.homes.turns._LONG", piece)
    assert anyio.run(port(log).inspect, log.session_id).events.lines == whole


def test_a_long_prompt_is_held_in_few_copies(log):
    size = 2 << 20
    for _ in range(3):
        log.turn(TEXT + "a line\n" * (size // 7), "Yes")
    tracemalloc.start()
    try:
        anyio.run(port(log).inspect, log.session_id)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 12 * size  # Two that are kept, and one as a line and as a wide `str`.


def test_a_missing_home_is_an_error_and_an_empty_one_is_not(log, tmp_path):
    home = HOMES[type(log)](tmp_path / "new")
    with pytest.raises(SourceNotFound, match="home at"):
        anyio.run(home.list_snapshots)
    (tmp_path / "new").mkdir()
    assert anyio.run(home.list_snapshots) == []


def test_a_listing_that_reuses_folders_sees_every_change(log, monkeypatch):
    monkeypatch.setattr(stamps, "is_settled", lambda *_: True)
    home = port(log)

    def listed():
        return {each.header.id: each.title for each in anyio.run(home.list_snapshots)}

    log.turn("One")
    os.utime(log.path.parent, (1, 1))  # Or the next change could come within one tick.
    assert listed() == {log.session_id: None}
    (other := type(log)(log.home, CWD)).turn("Two")
    log.rename("Named")
    os.utime(log.path.parent, (2, 2))
    assert listed() == {log.session_id: "Named", other.session_id: None}
    log.path.unlink()
    assert listed() == {other.session_id: None}


class Harness:
    def __init__(self, kind, writer, home):
        home.mkdir()
        self.sessions = self.agents = NamedHome(kind, HOMES[writer](home, quiet_for=0))
        self._writer, self._home, self._logs = writer, home, {}

    async def append(self, name, text):
        self._log(name).turn(text)

    def _log(self, name):
        if name not in self._logs:
            self._logs[name] = self._writer(self._home, CWD, uuid_of(name))
        return self._logs[name]

    async def replace(self, name, text):
        await self.delete(name)
        await self.append(name, text)

    async def delete(self, name):
        log = self._logs.pop(name)
        log.delete() if isinstance(log, OpenCodeLog) else log.path.unlink()

    @asynccontextmanager
    async def running(self, name):
        if self._writer in (GeminiCliLog, OpenCodeLog):  # Only a stored Session can be live.
            self._log(name)
        with self._writer.hold(self._home, uuid_of(name)):
            yield


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("kind", "writer", "anyio_backend"),
    [
        ("claude-code", ClaudeCodeLog, "trio"),
        ("codex", CodexLog, "asyncio"),
        ("gemini-cli", GeminiCliLog, "asyncio"),
        ("opencode", OpenCodeLog, "trio"),
    ],
)
async def test_the_ports_keep_every_rule(kind, writer, anyio_backend, tmp_path):
    @asynccontextmanager
    async def open_harness():
        harness = Harness(kind, writer, home := tmp_path / secrets.token_hex(4))
        with agent_running(kind, home):
            yield harness

    kept = await testing.check_sessions(open_harness)
    assert set(sessions.RULES.by_name) - set(kept) == {"revision-follows-pending-writes"}
    assert await testing.check_agents(open_harness) == tuple(agents.RULES.by_name)
