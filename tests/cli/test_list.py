"""Finding one Session among many, and naming it with few keys."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldsnap import turn_events
from coldsnap.cli import output
from coldsnap.cli.sessions import complete, shortened
from tests.dsh.homes import Home, numbered

ONE, TWO = "session-0f3a9c21-aaaa-4000-8000-1", "session-0f3a9c21-abbb-4000-8000-2"


@pytest.fixture
def home(scratch_home):
    home = Home(scratch_home / ".dsh")
    turn = numbered(turn_events(user="Hello.", assistant="Hello."))
    home.write(ONE, turn, cwd="/srv/work/api", createdAt=4)
    home.write(TWO, turn, cwd="/srv/play/api", createdAt=3)
    home.write("docs", turn, cwd="/srv/work/api/docs", createdAt=2)
    home.write("other", turn, cwd="/srv/work/api-old", createdAt=1)
    home.write("nowhere", cwd=None, createdAt=0)
    home.set_title(TWO, "Die große Cafe\u0301-Migration")
    return home


def listed(coldsnap, *flags):
    rows = coldsnap("list", "--quiet-for", "0", "--json", *flags).json["sessions"]
    return [row["sessionId"] for row in rows]


def test_filters_combine(coldsnap, home, endpoint):
    assert listed(coldsnap, "--cwd", "/srv/work/api/") == [ONE, "docs"]
    assert listed(coldsnap, "--query", "CAFÉ grosse") == [TWO]
    assert listed(coldsnap, "--query", "api", "--cwd", "/srv/work", "--limit", 1) == [ONE]
    assert listed(coldsnap, "--query", "cafe play/api") == [TWO]
    assert listed(coldsnap, "--kind", "sql") == []
    assert coldsnap("consolidate", "doc", "--yes", "--quiet-for", "0").status == 0
    with home.holding("other", "/srv/work/api-old"):
        assert listed(coldsnap, "--needs-review", "--kind", "dsh") == [ONE, TWO]
    assert coldsnap("list", "--query", "zebra").err == "0 of 5 Sessions, 0 eligible.\n"


def test_a_directory_is_known_under_a_links_name(coldsnap, home, tmp_path):
    (tmp_path / "real/sub").mkdir(parents=True)
    (tmp_path / "link").symlink_to("real")
    home.write("linked", cwd=str(tmp_path / "link/sub"))
    home.write("real", cwd=str(tmp_path / "real/sub"))
    for name in "real", "link":
        assert sorted(listed(coldsnap, "--cwd", tmp_path / name)) == ["linked", "real"]


def test_a_terminal_gets_short_ids_that_work_and_namesakes_differ(coldsnap, home, monkeypatch):
    piped = [line.split("\t") for line in coldsnap("list").out.splitlines()]
    assert [(row[0], row[2]) for row in piped[:3]] == [
        (ONE, "work/api"),
        (TWO, "play/api"),
        ("docs", "docs"),
    ]
    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(output, "is_terminal", lambda stream=None: True)
    # Both stay apart from what the filter hides.
    short, _, workspace, *_ = coldsnap("list", "--limit", 1).out.splitlines()[1].split()
    assert (short, workspace) == ("0f3a9c21-aa", "work/api")
    assert coldsnap("prepare", short, "--json", "--quiet-for", "0").json["sessionId"] == ONE


def test_a_prefix_of_several_ids_is_refused_with_their_names(coldsnap, home):
    outcome = coldsnap("prepare", "0f3a", "--json")
    assert (outcome.status, outcome.json["error"]["code"]) == (3, "ambiguous")
    assert f"{ONE}, {TWO}" in outcome.err
    assert coldsnap("prepare", "", "--json").json["error"]["code"] == "not-found"


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("ab", "ab"),
        ("abc", "abcd"),
        ("c0", "codex:c0ffee"),
        ("codex:c", "codex:c0ffee"),
        ("claude-code:7", "claude-code:77"),
        ("77", "claude-code:77"),
        ("c", "codex:c0ffee"),
        ("claude", "claude"),
        ("codex:7", "codex:778"),
        ("1234", "review-123456789"),
        ("review-1", "review-123456789"),
    ],
)
def test_a_prefix_works_with_or_without_its_kind(typed, meant):
    known = ["ab", "abcd", "codex:c0ffee", "claude-code:77", "codex:778", "review-123456789"]
    assert complete(typed, known, "Session") == meant


KINDS = st.sampled_from(["", "codex:", "claude-code:", "session-"])
STEMS = st.sampled_from(["", "0" * 7, "0" * 17, "codex:"])


@given(st.lists(st.tuples(KINDS, STEMS, st.text("0c", min_size=1, max_size=3)).map("".join)))
def test_every_short_id_leads_back(known):
    short = shortened(known)
    assert [complete(short[each], known, "Session") for each in known] == known


@pytest.mark.parametrize("which", [("--all", "--idle", "0"), ("empty",)])
def test_a_session_without_turns_needs_no_review_after_a_run(
    coldsnap, scratch_home, endpoint, which
):
    Home(scratch_home / ".dsh").write("empty", cwd="/srv/shop")
    assert listed(coldsnap, "--needs-review") == ["empty"]
    assert coldsnap("consolidate", *which, "--yes", "--quiet-for", "0").status == 0
    assert (listed(coldsnap, "--needs-review"), endpoint.bodies) == ([], [])
