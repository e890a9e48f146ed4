"""`coldsnap memory` and its subcommands."""

import io
import os
import pty
import sys
import tempfile
import time
from datetime import datetime

import pytest


@pytest.fixture
def here(site, monkeypatch):
    monkeypatch.chdir(site.cwd)
    return site


def search(site, *arguments):
    return site.run("memory", "search", *arguments, "--json").json["records"]


def log(site):
    return site.run("memory", "log", "--json").json["entries"]


def test_each_change_is_logged_reaches_the_block_and_can_be_undone(any_site, monkeypatch):
    site, file = any_site, any_site.cwd / "notes.md"
    site.say("s", "set port=8080;")
    site.consolidate("s")
    monkeypatch.chdir(site.cwd)
    site.run("memory", "--into", file)
    texts = [file.read_text()]
    for change in (
        ["add", "Indent with tabs.", "--name", "indent"],
        ["edit", "indent", "--text", "Indent with spaces."],
        ["remove", "port"],
    ):
        assert site.run("memory", *change).status == 0
        texts.append(file.read_text())
    assert [("tabs" in text, "spaces" in text, "8080" in text) for text in texts] == [
        (False, False, True),
        (True, False, True),
        (False, True, True),
        (False, True, False),
    ]
    [hit] = search(site, "indenting")
    assert list(hit)[:6] == ["name", "description", "type", "content", "scope", "date"]
    assert (hit["scope"], datetime.fromisoformat(hit["date"]).tzname()) == ("workspace", "UTC")
    entries = log(site)
    assert [(each["sessionId"], each["changes"][0]["action"]) for each in entries] == [
        (None, "delete"),
        (None, "update"),
        (None, "add"),
        ("s", "add"),
    ]
    assert entries[0]["id"] in site.run("memory", "log").out
    for entry, text in zip(entries, texts[-2::-1], strict=False):
        assert site.run("undo", entry["id"][:-4], "--json").json["state"] == "undone"
        assert file.read_text() == text


def test_the_log_is_newest_first_at_a_whole_second_and_after_the_clock_went_back(here, monkeypatch):
    second = time.time_ns() // 10**9 * 10**9
    changes = {"a": (0,), "b": (1, "--global"), "c": (2,), "d": (-5000,)}
    for name, (milliseconds, *scope) in changes.items():
        monkeypatch.setattr(time, "time_ns", lambda at=second + milliseconds * 10**6: at)
        assert here.run("memory", "add", f"Rule {name}.", "--name", name, *scope).status == 0
        if name == "c":
            assert [each["changes"][0]["name"] for each in log(here)] == ["c", "b", "a"]
    names = [each["changes"][0]["name"] for each in log(here)]
    assert [name for name in names if name != "b"] == ["d", "c", "a"]


def test_global_memory_reaches_every_block(here, tmp_path):
    (other := tmp_path / "other").mkdir()
    here.run("memory", "add", "Answer in French.", "--name", "language", "--global")
    here.run("memory", "--cwd", other, "--into", file := other / "AGENTS.md")
    assert "French" in file.read_text()
    assert search(here, "french")[0]["scope"] == "global"
    assert here.run("memory", "remove", "language").status == 0
    assert "French" not in file.read_text()
    here.run("undo", log(here)[0]["id"])
    assert "French" in file.read_text()
    assert here.run("memory", "forget", "--record", "language", "--yes").status == 0
    assert "French" not in file.read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["add", " "], 2, "blank"),
        (["add", "x", "--name", "Not/Legal"], 2, "a-z"),
        (["add", "x", "--name", "a"], 3, "a"),
        (["edit", "b", "--text", "x"], 3, "b"),
        (["edit", "a"], 2, "$EDITOR"),
        (["remove", "b"], 3, "b"),
        (["forget", "--all"], 2, "--yes"),
        (["forget", "--session", "typo", "--yes"], 3, "typo"),
        (["forget", "--session", "", "--yes"], 3, "not-found"),
        (["forget", "--record", "b", "--yes"], 3, "b"),
        (["--into", "a.md", "remove", "a"], 2, "--into"),
        (["move", "/nowhere", "."], 3, "/nowhere"),
    ],
)
def test_what_cannot_be_done_changes_nothing(here, monkeypatch, arguments, status, words):
    for variable in "EDITOR", "VISUAL":
        monkeypatch.delenv(variable, raising=False)
    here.run("memory", "add", "1", "--name", "a")
    outcome = here.run("memory", *arguments)
    assert (outcome.status, here.remembered(), len(log(here))) == (status, {"a": "1"}, 1)
    assert words in outcome.err


@pytest.mark.parametrize(
    ("editor", "status", "content", "kept"),
    [
        ("sed -i s/tabs/spaces/", 0, "Use spaces.", False),
        ("echo Anything. >", 0, "Anything.", False),
        ("true", 0, "Use tabs.", False),
        ("false", 1, "Use tabs.", False),
        ("false Mine. >", 1, "Use tabs.", True),
        ("sed -i s/feedback/opinion/", 1, "Use tabs.", True),
    ],
)
def test_an_editor_changes_a_record_or_its_text_is_kept(
    here, monkeypatch, tmp_path, editor, status, content, kept
):
    (drafts := tmp_path / "drafts").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(drafts))
    monkeypatch.setenv("VISUAL", editor)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfUse tabs.")))
    here.run("memory", "add", "-", "--name", "indent")
    outcome = here.run("memory", "edit", "indent")
    assert (outcome.status, here.remembered()) == (status, {"indent": content})
    assert [str(file) in outcome.err for file in drafts.iterdir()] == [True] * kept


@pytest.mark.parametrize(("answer", "left"), [(b"y\n", {}), (b"\n", {"a": "1"})])
def test_forgetting_asks_first(here, monkeypatch, answer, left):
    here.run("memory", "add", "1", "--name", "a")
    keyboard, terminal = pty.openpty()
    with open(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        os.write(keyboard, answer)
        outcome = here.run("memory", "forget", "--all")
    os.close(keyboard)
    assert outcome.err.index("remove a") < outcome.err.index("[y/N]")
    assert (outcome.status, here.remembered()) == (3 if left else 0, left)


def test_the_log_tells_a_forgetting_from_an_edit(here):
    here.run("memory", "add", "Use tabs.", "--name", "tabs")
    here.run("memory", "forget", "--record", "tabs", "--yes")
    shown = here.run("memory", "log").out
    assert (shown.count("a forgetting"), shown.count("by hand")) == (1, 1)


def test_a_review_that_changed_nothing_has_nothing_to_undo(here):
    here.say("s", "Hello.")
    [receipt] = here.consolidate("s").json["receipts"]
    outcome = here.run("undo", receipt["reviewId"], "--json")
    assert (outcome.status, outcome.json["error"]["code"]) == (3, "nothing-to-undo")


def test_a_whole_id_is_not_taken_for_the_start_of_a_reviewed_one(here, endpoint):
    here.say("s10", "set a=1;")
    here.consolidate("s10")
    here.say("s1", "set b=2;")
    assert here.run("memory", "forget", "--session", "s1", "--yes").status == 0
    here.consolidate("--all", "--idle", "0")
    assert (here.remembered(), len(endpoint.bodies)) == ({"a": "1"}, 1)


def test_forgetting_keeps_an_unreviewed_session_out(here, endpoint):
    here.say("s", "set a=1;")
    assert here.run("memory", "forget", "--session", "s", "--yes").status == 0
    assert "(forgotten)" in here.run("list").out
    here.consolidate("--all", "--idle", "0")
    assert (here.remembered(), endpoint.bodies) == ({}, [])


def test_a_query_chooses_what_is_kept_and_still_does_after_a_change(here):
    here.run("memory", "add", "Zebras sleep standing.", "--type", "reference")
    here.run("memory", "add", "x " * 80, "--description", "Filler")
    small = ("memory", "--max-memory-bytes", "512")
    here.run("memory", "add", "y " * 60, "--description", "Filler")
    assert "Zebras sleep" not in here.run(*small).out
    assert "2 records left out" in here.run(*small, "--query", "zebra", "--into", "a.md").err
    here.run("memory", "add", "Keep it short. " * 4)
    assert "Zebras sleep" in (here.cwd / "a.md").read_text()
    assert "3 more left out" in (here.cwd / "a.md").read_text()


def test_workspaces_are_listed_by_their_own_names(here, tmp_path):
    here.run("memory", "add", "1", "--cwd", gone := tmp_path / "数据 管道")
    listed = here.run("memory", "workspaces")
    assert "数据 管道  1" in listed.out
    assert f"memory move '{gone}' NEW_DIR" in listed.err
    assert here.run("memory", "workspaces", "--json").json["workspaces"][0]["stranded"]


def test_adding_to_a_mistyped_directory_is_pointed_out(here):
    assert "there is no directory" in here.run("memory", "add", "1", "--cwd", "typo").err


def test_reading_creates_no_store(here):
    for arguments in ["--into", "AGENTS.md"], ["search", "a"], ["log"], ["workspaces"]:
        assert here.run("memory", *arguments).status == 0
    assert not (here.home.path / "memory").exists()
    assert os.listdir() == []
