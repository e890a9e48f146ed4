"""`consolidate`, `undo` and `memory`, against a scripted HTTP model."""

import os
import pty
import sys
from contextlib import suppress

import pytest

from tests.consolidation.endpoint import HANG, Raw, completion
from tests.consolidation.host import obey, record
from tests.dsh.homes import fingerprint

ALL = ("--all", "--idle", "0")


def test_every_failure_is_a_state_that_can_be_retried(any_site, endpoint):
    site = any_site
    site.say("s", "set a=1;")

    def edit_memory(data):
        site.remembered(replace_with=[record("mine", "Edited.")])
        return obey(data)

    def say_more(data):
        site.say("s", "Also.")
        return obey(data)

    busy = Raw(429, {"error": {"message": "slow down"}}, {"Retry-After": "0"})
    for script, status, state, attempt, words in [
        ([busy] * 3, 1, "provider-failed", 1, "HTTP 429: slow down"),
        ([completion('{"outcome": "cha', finish="length")], 1, "provider-failed", 2, "cut off"),
        ([completion()], 1, "provider-failed", 3, "without calling"),
        (["{", "{"], 3, "invalid-proposal", 4, "Invalid JSON"),
        ([say_more], 3, "source-changed", 5, "Session changed"),
        ([edit_memory], 3, "target-conflict", 1, "memory changed"),
    ]:
        endpoint.script = script
        outcome = site.consolidate("s")
        assert (outcome.states, endpoint.script) == ((status, [(state, attempt)]), [])
        assert words in outcome.err
        assert "a" not in site.remembered()
    assert site.consolidate("s").states == (0, [("committed", 2)])
    site.say("s", "Thanks.")
    assert site.consolidate("s").states == (0, [("no-change", 1)])
    assert b"set a" not in endpoint.bodies[-1]
    receipt = site.run("list", "--json").json["sessions"][0]["latestReceipt"]
    assert (receipt["state"], receipt["current"]) == ("no-change", True)
    site.say("s", "word " * 10_000)
    too_large = site.consolidate("s", "--max-request-bytes", "10K", "--max-parts", "2")
    assert too_large.states == (3, [("evidence-too-large", 1)])


def test_a_timeout_is_retryable(site, endpoint):
    site.say("s", "set a=1;")
    endpoint.script = [HANG]
    outcome = site.consolidate("s", "--timeout", "0.3")
    assert outcome.states == (1, [("provider-failed", 1)])
    assert "--timeout" in outcome.err


def test_a_store_that_refuses_the_write_is_an_internal_error(site):
    site.remembered(replace_with=[record("a", "0")])
    next(site.home.path.glob("memory/workspaces/*/a.md")).write_text("Not a record.")
    site.say("s", "set a=1;")
    assert site.consolidate("s").states == (1, [("internal-error", 1)])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["s"], "--yes"),
        (["--yes"], "required"),
        (["s", "--all", "--yes"], "not allowed"),
        (["s", "--yes", "--dry-run"], "not allowed"),
        (["s", "--yes", "--base-url", "localhost:1"], "base URL"),
        (["s", "--yes", "--max-request-bytes", "1K"], "or more"),
        (["s", "--yes", "--into", "../AGENTS.md"], "inside"),
        (["s", "--yes", "--into", "/AGENTS.md"], "inside"),
        (["s", "--yes", "--exclude", r"C:\work;D:\clients"], "by itself"),
    ],
)
def test_wrong_usage_costs_nothing(site, endpoint, arguments, words):
    site.say("s", "set a=1;")
    outcome = site.run("consolidate", *arguments, "--json")
    assert (outcome.status, outcome.json["error"]["code"], endpoint.bodies) == (2, "usage", [])
    assert words in outcome.err


def test_there_is_no_default_endpoint(site, endpoint, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", endpoint.url)
    monkeypatch.delenv("COLDSNAP_BASE_URL")
    site.say("s", "set a=1;")
    outcome = site.consolidate("s")
    assert (outcome.status, endpoint.bodies) == (2, [])
    assert "COLDSNAP_BASE_URL" in outcome.err


def test_looking_and_being_refused_write_nothing(site, endpoint, tmp_path):
    site.say("s", "set a=1;", "Hello.")
    before = fingerprint(tmp_path)
    assert "would send 2 turns" in site.run("consolidate", "s", "--dry-run").out
    dry = site.run("consolidate", *ALL, "--dry-run", "--json", "--into", "AGENTS.md").json
    assert (dry["receipts"], dry["previews"][0]["requests"]) == ([], 1)
    assert site.run("memory", "--cwd", site.cwd).out == ""
    assert site.run("undo", "review-0").status == 3
    assert site.consolidate("absent").json["error"]["code"] == "not-found"
    assert (fingerprint(tmp_path), endpoint.bodies) == (before, [])
    site.consolidate("s")
    assert 0 <= dry["previews"][0]["requestBytes"] - len(endpoint.bodies[0]) < 1024


@pytest.mark.parametrize("which", [("s",), ALL])
@pytest.mark.parametrize(
    ("answer", "kept", "then"),
    [
        ("y\n", "ab", "already-reviewed"),
        ("p\nmaybe\nn\ny\n", "b", "already-reviewed"),
        ("n\n", "", "declined"),
        ("what?\n\n", "", "waiting"),
        ("p\ny\n\x04", "", "waiting"),
    ],
)
def test_a_terminal_is_shown_the_diff_and_its_answer_sticks(
    site, endpoint, monkeypatch, which, answer, kept, then
):
    site.say("s", "set a=\x1b[2Jone; set b=2;")
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdin", stdin)
            keys.write(answer.encode())
            outcome = site.run("consolidate", *which)
    assert outcome.status == (0 if kept or (then, which) == ("waiting", ALL) else 3)
    assert outcome.err.index("+\\x1b[2Jone") < outcome.err.index("[y]es")
    assert f"Skipped 1 as {then}" in site.run("consolidate", *ALL, "--yes").err
    assert (list(site.remembered()), len(endpoint.bodies)) == (list(kept), 1)


def test_hold_needs_no_terminal_and_naming_the_session_commits(site, endpoint):
    site.say("s", "set a=1;")
    for extra in (), ("--yes",):
        outcome = site.run("consolidate", *ALL, "--hold", *extra)
        assert (outcome.status, "as waiting" in outcome.err, site.remembered()) == (0, True, {})
    assert site.run("consolidate", "s", "--yes").status == 0
    assert (site.remembered(), len(endpoint.bodies)) == ({"a": "1"}, 1)


def test_progress_is_drawn_on_a_terminal(site, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    site.say("s", "set a=1;")
    screen, terminal = pty.openpty()
    process = site.spawn("consolidate", *ALL, "--yes", stderr=terminal)
    os.close(terminal)
    drawn = b""
    with open(screen, "rb", buffering=0) as frames, suppress(OSError):  # How Linux ends a pty.
        while frame := frames.read(4096):
            drawn += frame
    assert process.communicate()[0].startswith("committed  s  review-")
    assert b"1/1" in drawn
    assert b"100 tokens in, 10 out" in drawn


def test_all_says_what_it_skipped_and_goes_on_after_a_corrupt_log(site):
    for name in "broken", "open", "good":
        site.say(name, f"set {name}=1;")
    log = next(site.home.folder("broken", str(site.cwd)).glob("*.zstd"))
    log.write_bytes(log.read_bytes() + b"not a frame, and not the start of one")
    with site.home.holding("open", str(site.cwd)):
        assert site.consolidate("--all").json["receipts"] == []
        outcome = site.consolidate(*ALL)
    assert outcome.states == (1, [("committed", 1)])
    assert outcome.json["skipped"] == [
        {"sessionId": "broken", "reason": "corrupt-session"},
        {"sessionId": "open", "reason": "live"},
    ]
    assert "web app" in outcome.err


def test_undo_is_refused_by_name_and_not_redone_by_all(any_site, endpoint):
    site = any_site
    site.say("s", "set a=1;")
    site.say("t", "set a=2;")
    first, second = (site.consolidate(name).json["receipts"][0]["reviewId"] for name in "st")
    refused = site.run("undo", first, "--json")
    assert (refused.status, refused.json["error"]["code"]) == (3, "undo-conflict")
    assert "-2\n+1\n" in site.run("undo", second).out
    assert "already undone" in site.run("undo", second).out
    assert site.consolidate(*ALL).states == (0, [])
    assert (site.remembered(), len(endpoint.bodies)) == ({"a": "1"}, 2)
    assert site.consolidate("t").states == (0, [("committed", 2)])


def test_into_reaches_each_changed_directory_and_catches_up_after_an_undo(site, tmp_path):
    site.say("s", "set indent=Use tabs.;")
    site.say("gone", "set a=1;", cwd=tmp_path / "gone")
    (quiet := tmp_path / "quiet").mkdir()
    site.say("quiet", "Hello.", cwd=quiet)
    outcome = site.consolidate(*ALL, "--into", "AGENTS.local.md")
    assert outcome.status == 0
    assert list(tmp_path.glob("*/AGENTS.local.md")) == [file := site.cwd / "AGENTS.local.md"]
    assert site.run("memory", "--cwd", site.cwd).out in file.read_text()
    assert "Use tabs." in file.read_text()
    site.run("undo", outcome.json["receipts"][0]["reviewId"])
    site.consolidate(*ALL, "--into", "AGENTS.local.md")
    assert "Use tabs." not in file.read_text()


def test_into_does_not_follow_a_repositorys_link_out_of_it(site, tmp_path):
    (outside := tmp_path / "profile").write_text("mine\n")
    (site.cwd / "AGENTS.md").symlink_to(outside)
    site.say("s", "set a=1;")
    outcome = site.consolidate("s", "--into", "AGENTS.md")
    assert (outcome.states, outside.read_text()) == ((1, [("committed", 1)]), "mine\n")
    assert site.run("memory", "--cwd", site.cwd, "--into", site.cwd / "AGENTS.md").status == 0
    assert "About a" in outside.read_text()


def test_memory_needs_no_source(any_site, monkeypatch, tmp_path):
    site = any_site
    site.say("s", "set a=Use tabs.;")
    review_id = site.consolidate("s").json["receipts"][0]["reviewId"]
    monkeypatch.setenv("DSH_HOME", str(tmp_path / "absent"))
    monkeypatch.chdir(site.cwd)
    site.where = ["--memory", str(site.home.path / "memory") if site.home else site.source]
    assert "Use tabs." in site.run("memory").out
    assert site.run("undo", review_id).status == 0
