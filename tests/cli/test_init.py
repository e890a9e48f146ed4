import pty
import re
import sys
import tomllib
from contextlib import contextmanager

import pytest

from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from coldsnap.cli import init
from tests.cli.replies import CONFIRMS
from tests.consolidation.endpoint import Raw, completion, serve_model
from tests.dsh.homes import Home, fingerprint


@pytest.fixture
def homes(scratch_home):
    for _ in range(2):
        ClaudeCodeLog(scratch_home / ".claude", "/srv/shop").turn("set a=From Claude Code;")
    CodexLog(scratch_home / ".codex", "/srv/shop").turn("set b=From Codex;")
    return f"claude-code:{scratch_home}/.claude", f"codex:{scratch_home}/.codex"


@pytest.fixture
def claude(tmp_path, monkeypatch):
    """A stand-in that confirms, alone on the PATH."""
    (program := tmp_path / "bin/claude").parent.mkdir()
    program.write_text("""#!/bin/sh\necho '{"is_error": false, "structured_output": {}}'""")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))


@pytest.fixture
def server():
    """An endpoint that no variable names."""
    with serve_model() as server:
        server.script = [CONFIRMS]
        server.flags = ("--base-url", server.url, "--model", "m")
        yield server


@contextmanager
def typing(monkeypatch, keys):
    keyboard, terminal = pty.openpty()
    with open(keyboard, "wb", buffering=0) as typist, open(terminal) as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        typist.write(keys.encode())
        yield


def test_from_flags_alone(coldsnap, homes, server, config_file, scratch_home, monkeypatch):
    monkeypatch.setenv("COLDSNAP_API_KEY", "hunter2")
    before = [fingerprint(scratch_home / name) for name in (".claude", ".codex")]
    outcome = coldsnap(
        "init", "--source", "codex", *server.flags, "--since", "30d", "--no-archived"
    )
    assert outcome.status == 0
    assert tomllib.loads(config_file.read_text()) == {
        "source": [homes[1]],
        "memory": f"{scratch_home}/.local/share/coldsnap/memory",
        "workspace-by": "git",
        "base-url": server.url,
        "model": "m",
        "since": "30d",
        "archived": False,
    }
    said = " ".join(outcome.out.split())
    for words in ".claude: 2 Sessions", "--all --dry-run", "coldsnap connect":
        assert words in said
    assert server.headers[0]["authorization"] == "Bearer hunter2"
    assert [fingerprint(scratch_home / name) for name in (".claude", ".codex")] == before

    coldsnap("consolidate", "--all", "--yes", "--idle", "0", "--quiet-for", "0")
    assert [b"From Codex" in body for body in server.bodies] == [False, True]


def test_by_question_and_answer(coldsnap, homes, server, config_file, monkeypatch):
    server.script.insert(0, Raw(404, {"error": {"message": "no such model"}}))
    with typing(monkeypatch, f"\nwhat?\nn\n{server.url}\ntypo\ny\n\nright\n\ny\n"):
        outcome = coldsnap("init")
    saved = tomllib.loads(config_file.read_text())
    assert (saved["source"], saved["model"], saved["learn-from"]) == ([homes[0]], "right", "work")
    assert (outcome.status, "no such model" in outcome.err) == (0, True)
    assert "Connected Claude Code." in outcome.out


def test_an_agent_is_offered_first(coldsnap, homes, claude, server, config_file, monkeypatch):
    def route():
        saved = tomllib.loads(config_file.read_text())
        return {key: saved[key] for key in ("via", "base-url", "model") if key in saved}

    with typing(monkeypatch, "\nn\nn\n"):
        assert "Claude Code answers" in coldsnap("init", "--source", "codex").out
    assert route() == {"via": "claude-code"}
    with typing(monkeypatch, f"n\n{server.url}\nm\n\nn\n"):
        coldsnap("init", "--source", "codex")
    assert route() == {"base-url": server.url, "model": "m"}
    assert coldsnap("init", "--yes", "--via", "claude-code").status == 0
    assert route() == {"via": "claude-code"}
    assert tomllib.loads(config_file.read_text())["learn-from"] == "words"


@pytest.mark.parametrize("keys", ["n\nn\n", "y\n\x04"])
def test_declining_or_leaving_writes_nothing(coldsnap, homes, config_file, monkeypatch, keys):
    with typing(monkeypatch, keys):
        assert (coldsnap("init").status, config_file.exists()) == (1, False)


def test_found_homes_are_only_chosen_on_request(coldsnap, homes, config_file, scratch_home):
    assert (coldsnap("init").status, config_file.exists()) == (2, False)
    Home(scratch_home / ".dsh")
    assert "choose a model" in coldsnap("init", "--yes").out
    saved = tomllib.loads(config_file.read_text())
    assert saved["source"] == [f"dsh:{scratch_home}/.dsh", *homes]
    assert saved["memory"] == f"{scratch_home}/.dsh/memory"


def test_a_second_run_keeps_comments_keys_and_links(coldsnap, homes, config_file, tmp_path):
    (mine := tmp_path / "dotfile").write_text('# Mine.\nidle = "1h"  # slow\nsource = ["codex"]\n')
    config_file.symlink_to(mine)
    assert coldsnap("init", "--yes", "--exclude", "/private").status == 0
    assert mine.read_text().startswith('# Mine.\nidle = "1h"  # slow\n')
    saved = tomllib.loads(mine.read_text())
    assert (saved["source"], saved["exclude"]) == ([homes[1]], ["/private"])


def test_variables_are_saved_since_agents_lack_them(coldsnap, homes, config_file, monkeypatch):
    monkeypatch.setenv("COLDSNAP_EXCLUDE", "/private")
    assert "all history" not in coldsnap("init", "--yes").out
    assert tomllib.loads(config_file.read_text())["exclude"] == ["/private"]


def test_a_new_database_can_be_read_before_the_first_run(coldsnap, homes, tmp_path):
    coldsnap("init", "--yes", "--memory", f"sqlite:///{tmp_path}/new.db")
    for command in ["memory"], ["list"], ["consolidate", "--all", "--dry-run"]:
        assert coldsnap(*command).status == 0


def test_wrong_settings_do_not_replace_working_ones(coldsnap, homes, server, config_file):
    config_file.write_text(kept := 'source = ["codex"]')
    server.script = [Raw(401, {"error": {"message": "bad key"}})]
    for flags, status, words in (
        (server.flags, 1, "COLDSNAP_API_KEY"),
        (("--source", "/absent"), 1, "/absent"),
        (("--model", "m", "--no-check"), 2, "base URL"),
        (("--memory", config_file), 1, "is a file"),
        (("--memory", config_file / "below"), 1, "Not a directory"),
        (("--base-url", f"{server.url}?api_key=Zx81hunter2Qp", "--model", "m"), 2, "holds a key"),
        (("--extra-body", '{"api_key": "Zx81hunter2Qp"}'), 2, "holds a key"),
    ):
        outcome = coldsnap("init", *flags)
        assert (outcome.status, words in outcome.err) == (status, True)
        assert config_file.read_text() == kept
    assert (coldsnap("init", *server.flags, "--no-check").status, len(server.bodies)) == (0, 1)
    server.script = [completion()] * 3
    outcome = coldsnap("init")
    assert (outcome.status, "call tools" in outcome.err) == (0, True)


def test_the_cost_of_older_history_is_shown(coldsnap, scratch_home, tmp_path, monkeypatch):
    (tmp_path / "shop").mkdir()
    for number in range(6):
        ClaudeCodeLog(scratch_home / ".claude", tmp_path / "shop").turn(f"Lesson {number}.")
    ClaudeCodeLog(scratch_home / ".claude", tmp_path / "private").turn("Not this.")
    monkeypatch.setattr(init, "_SESSIONS_SAMPLED", 3)
    said = coldsnap("init", "--yes", "--quiet-for", "0", "--exclude", tmp_path / "private").out
    whole = coldsnap("consolidate", "--all", "--dry-run", "--idle", "0", "--quiet-for", "0").out
    found = re.search(
        r"6 requests and ([\d,]+) input tokens, going by 3 of 6", " ".join(said.split())
    )
    exact = re.search(r"about ([\d,]+) input tokens", " ".join(whole.split()))
    assert int(found[1].replace(",", "")) == pytest.approx(int(exact[1].replace(",", "")), rel=0.01)
