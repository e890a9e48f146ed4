"""Several sources at once, their kinds, and homes that were only found."""

import sys
from functools import partial

import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from coldsnap import BackendError, SourceNotFound, connect, reopening, turn_events
from coldsnap.memory import MemoryManager
from coldsnap.sources import locate
from tests.cli.replies import CONFIRMS
from tests.dsh.homes import Home, fingerprint, numbered

ALL = ("--all", "--idle", "0", "--quiet-for", "0", "--yes", "--json")


@pytest.fixture
def logs(scratch_home):
    """One Session in the default home of Claude Code, and one in that of Codex."""
    claude = ClaudeCodeLog(scratch_home / ".claude", "/srv/shop")
    codex = CodexLog(scratch_home / ".codex", "/srv/shop")
    claude.turn("set a=From Claude Code;")
    codex.turn("set b=From Codex;")
    return claude, codex


def kinds(outcome):
    return sorted(row["source"] for row in outcome.json["sessions"])


def test_a_kind_is_recognized_forced_or_named(logs, scratch_home, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for kind, name in ("claude-code", ".claude"), ("codex", ".codex"):
        home = scratch_home / name
        assert locate(kind) == locate(home) == locate(f"~/{name}") == (kind, str(home))
        assert locate(f"{kind}:x") == (kind, str(tmp_path / "x"))
    Home(tmp_path / "codex")
    assert locate("codex") == ("dsh", str(tmp_path / "codex"))
    with pytest.raises(SourceNotFound, match="empty"):
        locate("codex:")


def test_found_homes_are_shown_and_never_sent(coldsnap, logs, endpoint, scratch_home):
    before = fingerprint(scratch_home)
    assert kinds(coldsnap("list", "--json")) == ["claude-code", "codex"]
    assert kinds(coldsnap("list", "--json", "--kind", "codex")) == ["codex"]
    for log in logs:
        frozen = coldsnap("prepare", log.id[:13], "--json", "--quiet-for", "0").json
        assert frozen["sessionId"] == log.session_id
    for command in ("consolidate", *ALL), ("consolidate", log.id, "--yes"), ["serve"], ["watch"]:
        outcome = coldsnap(*command)
        assert (outcome.status, "coldsnap init" in outcome.err) == (1, True)
    assert endpoint.bodies == []

    endpoint.script = [CONFIRMS]
    assert [each["sessions"] for each in coldsnap("doctor", "--json").json["sources"]] == [1, 1]
    assert [b"From C" in body for body in endpoint.bodies] == [False]
    assert fingerprint(scratch_home) == before


@pytest.mark.parametrize(
    ("named", "meant"),
    [(".claude/projects", ".claude"), (".codex/sessions", ".codex"), ("", ".codex")],
)
def test_a_folder_next_to_a_home_leads_to_it(coldsnap, logs, scratch_home, named, meant):
    outcome = coldsnap("list", "--source", scratch_home / named)
    assert f"the source is {scratch_home / meant}." in outcome.err


def test_a_dsh_home_hides_no_other_and_is_alone_in_being_sent(
    coldsnap, logs, endpoint, scratch_home
):
    Home(scratch_home / ".dsh").write("s", numbered(turn_events(user="set c=1;", assistant="OK.")))
    assert kinds(coldsnap("list", "--json")) == ["claude-code", "codex", "dsh"]
    assert coldsnap("prepare", logs[1].id, "--quiet-for", "0").status == 0
    assert coldsnap("consolidate", *ALL).states == (0, [("committed", 1)])
    assert [b"From C" in body for body in endpoint.bodies] == [False]
    endpoint.script = [CONFIRMS]
    assert len(coldsnap("doctor", "--json").json["sources"]) == 3


def test_agents_without_a_memory_share_one(coldsnap, logs, endpoint, scratch_home):
    both = ("--source", "claude-code", "--source", "codex", "--source", scratch_home / ".codex")
    assert coldsnap("consolidate", *ALL, *both).states == (0, [("committed", 1)] * 2)
    assert len(list(scratch_home.glob(".local/share/coldsnap/memory/workspaces/*/[ab].md"))) == 2
    remembered = coldsnap("memory", "--cwd", "/srv/shop").out
    assert ("From Claude Code" in remembered, "From Codex" in remembered) == (True, True)


def test_memory_is_that_of_the_first_source_that_has_one(coldsnap, logs, endpoint, tmp_path):
    first, second = Home(tmp_path / "first").path, Home(tmp_path / "second").path
    where = ("--source", "codex", "--source", first, "--source", second)
    coldsnap("consolidate", *ALL, *where)
    assert list(tmp_path.glob("*/memory")) == [first / "memory"]
    assert "From Codex" in coldsnap("memory", "--cwd", "/srv/shop", *where).out


def test_a_missing_source_is_named_and_hides_no_other(coldsnap, endpoint, tmp_path):
    Home(tmp_path / "home").write("s", numbered(turn_events(user="set a=1;", assistant="OK.")))
    where = ("--source", tmp_path / "home", "--source", f"codex:{tmp_path}/absent")
    listed = coldsnap("list", "--json", *where)
    assert (listed.status, kinds(listed)) == (0, ["dsh"])
    assert listed.json["unavailable"] == [{"kind": "codex", "code": "source-not-found"}]
    batch = coldsnap("consolidate", *ALL, *where)
    assert batch.states == (1, [("committed", 1)])
    assert all("codex source is unavailable" in each.err for each in (listed, batch))
    endpoint.script = [CONFIRMS]
    [problem] = coldsnap("doctor", "--json", *where).json["problems"]
    assert problem["path"] == f"{tmp_path}/absent"
    assert coldsnap("list", "--source", tmp_path / "absent", *where[2:]).status == 1


@pytest.mark.parametrize("holder", ["dsh:{}/absent", "{}/.dsh", "sqlite:///{}/absent.db"])
def test_no_other_memory_stands_in_for_a_missing_sources(
    coldsnap, logs, endpoint, tmp_path, scratch_home, holder
):
    where = ("--source", holder.format(tmp_path), "--source", "codex")
    assert kinds(coldsnap("list", "--json", *where)) == ["codex"]
    outcome = coldsnap("consolidate", *ALL, *where)
    assert (outcome.status, "holds the memory" in outcome.err) == (1, True)
    assert (endpoint.bodies, list(tmp_path.iterdir())) == ([], [])
    assert not (scratch_home / ".local").exists()


@pytest.mark.anyio
async def test_connect_takes_a_list(logs, tmp_path):
    async with connect(["claude-code", "codex"], memory=tmp_path, quiet_for=0) as connection:
        rows = (await connection.catalog.list()).sessions
        assert {row.session_id for row in rows} == {log.session_id for log in logs}
        assert len(await connection.sessions.list_snapshots()) == 2
    for nothing in [], [tmp_path / "a", tmp_path / "b"], None:
        with pytest.raises(BackendError):
            async with connect(nothing):
                pass


@pytest.mark.anyio
async def test_a_source_that_appears_later_is_taken_up(logs, tmp_path, monkeypatch):
    monkeypatch.setattr(reopening, "PAUSE", 0)
    async with connect(["claude-code", f"codex:{tmp_path}/late"], quiet_for=0) as connection:
        assert [each.kind for each in (await connection.catalog.list()).unavailable] == ["codex"]
        (late := CodexLog(tmp_path / "late", "/srv/shop")).turn("Hello.")
        catalog = await connection.catalog.list()
        assert (len(catalog.sessions), catalog.unavailable) == (2, ())
        assert (await connection.consolidator.prepare(late.session_id)).events


@pytest.mark.anyio
async def test_a_missing_path_is_no_agents_until_it_is_there(logs, tmp_path, monkeypatch):
    monkeypatch.setattr(reopening, "PAUSE", 0)
    late, dsh = tmp_path / "late", tmp_path / "dsh"
    async with connect([late, dsh, "claude-code"], quiet_for=0) as connection:
        late.mkdir()
        catalog = await connection.catalog.list()
        assert [each.kind for each in catalog.unavailable] == ["missing"] * 2
        CodexLog(late, "/srv/shop").turn("Hello.")
        Home(dsh).write("s")
        (dsh / "memory").mkdir()  # It knows what was forgotten, and the memory in use does not.
        catalog = await connection.catalog.list()
        assert sorted(row.source for row in catalog.sessions) == ["claude-code", "codex"]
        assert [each.code for each in catalog.unavailable] == ["backend-error"]
        assert not connection.sources[0].diagnostics.passed_over()


@pytest.mark.anyio
@pytest.mark.parametrize("has_memory", [False, True])
async def test_memory_changes_once_a_missing_path_proves_to_hold_none(logs, tmp_path, has_memory):
    async with connect([late := tmp_path / "late", "codex"]) as connection:
        manager = MemoryManager(connection.memory, connection.reviews)
        add = partial(manager.add, await manager.resolve("/srv/shop"), "Use tabs.")
        with pytest.raises(BackendError, match="holds the memory"):
            await add()
        if has_memory:
            Home(late).write("s")
            with pytest.raises(BackendError, match="Start again"):
                await add()
        else:
            CodexLog(late, "/srv/shop").turn("Hello.")
            assert (await add()).changes


def test_a_missing_path_is_not_the_place_of_memory(coldsnap, logs, endpoint, tmp_path):
    absent = ("--source", tmp_path / "absent")
    for command in ("consolidate", *ALL), ("memory", "add", "Use tabs."):
        refused = coldsnap(*command, *absent, "--source", "codex")
        said = refused.out + refused.err
        assert (refused.status, "holds the memory" in said, endpoint.bodies) == (1, True, [])
    named = ("--source", f"claude-code:{tmp_path}/absent", "--source", "codex")
    assert coldsnap("consolidate", *ALL, *named).states[1] == [("committed", 1)]
    assert "From Codex" in coldsnap("memory", "--cwd", "/srv/shop", "--source", "codex").out
    for command in "list", "memory":
        outcome = coldsnap(command, *absent)
        assert (outcome.status, "DSH" in outcome.err) == (1, False)


def test_memory_needs_no_home_but_never_stands_in_for_a_named_one(coldsnap, monkeypatch):
    added = coldsnap("memory", "add", "Use tabs.")
    assert (added.status, "from events" in added.out) == (0, False)
    assert "Use tabs." in coldsnap("memory").out
    monkeypatch.setenv("DSH_HOME", "/not/mounted")
    assert coldsnap("memory").status == 1


def test_endless_input_is_refused_at_the_limit(coldsnap, monkeypatch):
    with open("/dev/zero") as endless:
        monkeypatch.setattr(sys, "stdin", endless)
        outcome = coldsnap("memory", "add", "-")
    assert (outcome.status, "--max-record-bytes" in outcome.err) == (1, True)
    outcome = coldsnap("list", "--config", "/dev/zero")
    assert (outcome.status, "past the limit" in outcome.err) == (2, True)
