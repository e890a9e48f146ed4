"""What `doctor` checks besides the logs."""

import errno
import sqlite3

import anyio
import pytest

from coldsnap.adapters.sql import open_store
from tests.cli.replies import CONFIRMS
from tests.consolidation.endpoint import Raw
from tests.consolidation.sites import Site
from tests.dsh.homes import Home


@pytest.fixture
def site(tmp_path, capfd, endpoint):
    endpoint.script = [CONFIRMS]
    return Site(tmp_path, capfd)


def test_the_endpoint_is_tried(site, endpoint, monkeypatch):
    report = site.run("doctor", "--json").json
    assert (report["model"], report["problems"]) == ("answers", [])
    endpoint.script = [Raw(401, {"error": {"message": "bad key"}})]
    outcome = site.run("doctor")
    assert outcome.status == 0
    assert all(words in outcome.out for words in ("key-refused", "bad key", "COLDSNAP_API_KEY"))
    monkeypatch.delenv("COLDSNAP_MODEL")
    assert "name is missing" in site.run("doctor").out
    monkeypatch.delenv("COLDSNAP_BASE_URL")
    assert site.run("doctor", "--json").json["model"] == "not configured"
    assert len(endpoint.bodies) == 2


def test_stranded_memory_is_named(site, endpoint):
    endpoint.script = []
    site.say("s", "set a=1;")
    site.consolidate("s")
    site.cwd.rename(site.cwd.with_name("store"))
    endpoint.script = [CONFIRMS]
    [warning] = site.run("doctor", "--json").json["warnings"]
    assert (str(site.cwd) in warning, "memory move" in warning) == (True, True)


@pytest.mark.parametrize(
    ("version", "warns"),
    [
        ((3, 44, 5), True),
        ((3, 44, 6), False),
        ((3, 45, 9), True),
        ((3, 50, 7), False),
        ((3, 51, 2), True),
        ((3, 51, 3), False),
        ((3, 53, 0), False),
    ],
)
def test_a_sqlite_with_the_wal_race_is_a_warning(coldsnap, tmp_path, monkeypatch, version, warns):
    url = f"sqlite:///{tmp_path}/host.db"

    async def create():
        async with open_store(url):
            pass

    anyio.run(create)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", version)
    report = coldsnap("doctor", "--json", "--source", url).json
    assert (["WAL" in each for each in report["warnings"]], report["problems"]) == (
        [True] * warns,
        [],
    )
    assert coldsnap("doctor", "--json", "--source", f"dsh:{tmp_path}").json["warnings"] == []


def test_a_value_that_only_another_command_reads_is_checked(site, config_file):
    config_file.write_text('idle = "soon"\nport = 8080\ninterval = 0')
    causes = [each["cause"] for each in site.run("doctor", "--json").json["problems"]]
    assert [cause.split()[0] for cause in causes] == ["`idle`", "`interval`"]


def test_a_store_where_no_commit_can_land_is_named(site, monkeypatch):
    def refuse(_):
        raise OSError(errno.ENOSPC, "No space left")

    (site.home.path / "memory").mkdir(exist_ok=True)
    monkeypatch.setattr("os.fsync", refuse)
    [problem] = site.run("doctor", "--json").json["problems"]
    assert "no commit can land" in problem["cause"]


@pytest.mark.parametrize("place", ["{}/file", "sqlite:///{}/file", "sqlite:///{}/absent.db"])
def test_a_memory_that_cannot_be_opened_hides_nothing_else(site, tmp_path, place):
    site.say("s", "Hello.")
    (tmp_path / "file").write_text("Neither a folder nor a database.")
    outcome = site.run("doctor", "--json", "--memory", place.format(tmp_path))
    report = outcome.json
    assert (outcome.status, report["sessions"], report["model"]) == (1, 1, "answers")
    assert [each["path"] for each in report["problems"]] == ["The memory"]


def test_sessions_that_two_sources_hold_are_named(coldsnap, tmp_path):
    for name, ids in {"one": "abc", "other": "bcd", "third": "e"}.items():
        home = Home(tmp_path / name)
        for session_id in ids:
            home.write(session_id)
    where = [f"--source={tmp_path / name}" for name in ("one", "other", "third")]
    [problem] = coldsnap("doctor", "--json", *where).json["problems"]
    assert problem["path"] == f"{tmp_path}/other"
    assert problem["cause"].startswith(f"{tmp_path}/one also holds 2 Sessions")
