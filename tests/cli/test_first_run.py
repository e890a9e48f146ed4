"""A batch over much history: what it would cost, what it leaves out, and how it fails."""

import os
import subprocess
import time

import pytest

from coldsnap import connect, turn_events
from coldsnap.cli.dispatch import parse
from coldsnap.cli.sessions import skip_from
from tests.consolidation.endpoint import Raw
from tests.consolidation.sites import Site
from tests.dsh.homes import Home, numbered

ALL = ("--all", "--idle", "0")
DAY = 86400


@pytest.fixture
def site(tmp_path, capfd, endpoint):
    return Site(tmp_path, capfd)


def dated(site, session_id, text, *, days_ago, written_days_ago=0):
    events = turn_events(
        user=text, assistant="Noted.", time=int(time.time() - days_ago * DAY) * 1000
    )
    log = site.home.write(session_id, numbered(events), cwd=str(site.cwd))
    os.utime(log, (time.time() - written_days_ago * DAY,) * 2)


def reasons(outcome):
    return {each["sessionId"]: each["reason"] for each in outcome.json["skipped"]}


def test_a_dry_run_totals_what_the_run_then_sends(site, endpoint):
    site.say("short", "Hello.")
    site.say("long", *(f"{n} " + "word " * 700 for n in range(6)))
    small = ("--max-request-bytes", "12K")
    total = site.run("consolidate", *ALL, *small, "--dry-run", "--json").json["total"]
    outcome = site.run("consolidate", *ALL, *small, "--dry-run")
    words = outcome.out
    assert f"about {total['requests'] * 4096:,} tokens" in outcome.err
    assert (
        f"{total['requests']} requests for 2 Sessions, about {total['estimatedTokens']:,}" in words
    )
    site.consolidate(*ALL, *small)
    assert total["requests"] == len(endpoint.bodies) > 2
    assert 2.5 < sum(map(len, endpoint.bodies)) / total["estimatedTokens"] <= 3


def test_since_goes_by_the_turns_even_in_a_copied_home(site, endpoint):
    dated(site, "old", "Ancient.", days_ago=400, written_days_ago=400)
    dated(site, "copied", "Ancient too.", days_ago=400)
    dated(site, "new", "Recent.", days_ago=2, written_days_ago=2)
    outcome = site.consolidate(*ALL, "--since", "1w")
    assert (reasons(outcome), len(endpoint.bodies)) == ({"old": "too-old", "copied": "too-old"}, 1)
    assert len(site.consolidate(*ALL, "--since", "2001-02-03").json["receipts"]) == 2
    assert site.consolidate(*ALL, "--since", "2026").status == 2


def test_archived_sessions_and_directories_can_be_left_out(site, endpoint, config_file, tmp_path):
    site.say("shelved", "Shelved.")
    site.home.archive("shelved")
    site.say("private", "Private.", cwd=tmp_path / "client/deep")
    site.say("public", "Public.", cwd=tmp_path / "client-site")
    (tmp_path / "client-site").mkdir()
    config_file.write_text(f'exclude = ["{tmp_path}/client"]\narchived = false')
    assert reasons(site.consolidate(*ALL)) == {"shelved": "archived", "private": "excluded"}
    site.consolidate(*ALL, "--archived", "--exclude", "/one/more")
    assert [b"Public." in body for body in endpoint.bodies] == [True, False]
    assert b"Shelved." in endpoint.bodies[1]


@pytest.mark.parametrize("meant", ["{}/*", "{},/other", "{}:/other", "{}, ~/other"])
def test_an_exclusion_that_would_match_nothing_sends_nothing(site, endpoint, meant):
    site.say("private", "Private.")
    outcome = site.consolidate(*ALL, "--exclude", meant.format(site.cwd))
    assert (outcome.status, "each one by itself" in outcome.err, endpoint.bodies) == (2, True, [])


def test_an_excluded_directory_that_is_not_there_is_named(site):
    outcome = site.consolidate(*ALL, "--exclude", site.cwd, "--exclude", "/cleints")
    assert [line for line in outcome.err.splitlines() if "Warning" in line] == [
        "Warning: /cleints is excluded, but there is no such directory."
    ]


@pytest.mark.anyio
async def test_an_exclusion_covers_sessions_that_appear_later(tmp_path):
    home = Home(tmp_path)
    async with connect(tmp_path) as connection:
        skip = skip_from(parse(["watch", "--exclude", "/private"]).options, connection)
        for name, cwd, reason in ("a", "/public", None), ("b", "/private/x", "excluded"):
            home.write(name, cwd=cwd, createdAt=ord(name))
            assert await skip((await connection.catalog.list()).sessions[0]) == reason


def test_many_sessions_that_fail_alike_get_one_message(site, endpoint):
    for number in range(12):
        site.say(f"s{number}", f"Hello {number}.")
    endpoint.script = [Raw(401, {"error": {"message": "bad key"}})] * 12
    outcome = site.consolidate(*ALL)
    assert (outcome.status, len(endpoint.bodies)) == (1, 3)
    assert {receipt["cause"] for receipt in outcome.json["receipts"]} == {"key-refused"}
    failure, _, stopped = outcome.err.splitlines()
    assert all(words in failure for words in ("3 Sessions", "COLDSNAP_API_KEY", "bad key"))
    assert stopped.startswith("Skipped 9 as stopped")


def test_a_batch_stopped_by_useless_replies_has_failed(site, endpoint):
    for number in range(4):
        site.say(f"s{number}", f"Hello {number}.")
    endpoint.script = ["{"] * 6
    assert site.consolidate(*ALL).states == (1, [("invalid-proposal", 1)] * 3)


def test_many_damaged_logs_get_one_line(site):
    for number in range(20):
        site.home.write(f"s{number}", b"{nope\n")
    outcome = site.consolidate(*ALL)
    assert (outcome.status, outcome.err.count("corrupt-session")) == (1, 1)
    assert "and 15 more" in outcome.err


def test_redo_sends_reviewed_turns_again(site, endpoint):
    site.say("s", "set a=1;")
    for flags, requests in ((), 1), ((), 1), (("--redo",), 2):
        assert (site.consolidate("s", *flags).status, len(endpoint.bodies)) == (0, requests)
    assert b"set a=1;" in endpoint.bodies[1]
    assert site.consolidate(*ALL, "--redo").status == 2


def test_a_record_that_is_held_back_is_named(site):
    dated(site, "march", "set install=uv;", days_ago=10)
    dated(site, "january", "set install=pip;", days_ago=70)
    site.consolidate("march")
    outcome = site.consolidate("january")
    assert outcome.json["receipts"][0]["heldBack"] == ["install"]
    assert "something newer was said or done: install" in outcome.err


def test_a_session_past_max_parts_advances_on_each_run(site, endpoint):
    site.say("s", *(f"{n} " + "word " * 1600 for n in range(3)))
    flags = (*ALL, "--max-request-bytes", "20K", "--max-parts", "2")
    assert "later runs send the rest" in site.run("consolidate", *flags, "--dry-run").out
    first = site.consolidate(*flags)
    assert (first.states, "goes on" in first.err) == ((3, [("evidence-too-large", 1)]), True)
    assert (site.consolidate(*flags).status, len(endpoint.bodies)) == (0, 3)


def test_an_excluded_repositorys_worktree_is_left_out_too(site, endpoint, tmp_path):
    main, elsewhere = tmp_path / "clients/acme", tmp_path / "elsewhere"
    git = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", "-C", main]
    main.mkdir(parents=True)
    for step in ["init"], ["commit", "--allow-empty", "-m", "A"], ["worktree", "add", elsewhere]:
        subprocess.run([*git, *step], check=True, capture_output=True)
    site.say("s", "Private.", cwd=elsewhere)
    outcome = site.consolidate(*ALL, "--workspace-by", "git", "--exclude", main.parent)
    assert (reasons(outcome), endpoint.bodies) == ({"s": "excluded"}, [])
