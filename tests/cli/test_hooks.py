"""The hook as an agent calls it, and the background runs that it starts."""

import json
import os
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest

from benchmarks import agent_logs
from benchmarks.agent_logs import ClaudeCodeLog, GeminiCliLog
from coldsnap import connections
from coldsnap.connections import Connections
from tests.cli.hooks import Forks, call_hook, through_the_shell
from tests.consolidation.endpoint import Raw
from tests.consolidation.host import suggest


@pytest.fixture
def shop(tmp_path):
    (tmp_path / "shop/api").mkdir(parents=True)
    return tmp_path / "shop"


@pytest.fixture
def log(scratch_home, shop):
    return ClaudeCodeLog(scratch_home / ".claude", shop)


@pytest.fixture
def forks():
    with Forks() as forks:
        yield forks


@pytest.fixture
def hook(coldsnap, log, endpoint, shop, forks):
    assert coldsnap("init", "--yes", "--connect", "--no-check", "--quiet-for", "0").status == 0

    def call(event, session=log.id, cwd=shop, start=forks.start, **fields):
        return call_hook(log.home / "settings.json", event, session, cwd, start=start, **fields)

    yield call
    forks.wait()


@pytest.fixture
def configure(hook, scratch_home):
    def append(line):
        with (scratch_home / ".config/coldsnap/config.toml").open("a") as file:
            print(line, file=file)

    return append


def sent(endpoint, forks):
    forks.wait()
    asked = [json.loads(json.loads(body)["messages"][1]["content"]) for body in endpoint.bodies]
    return [text for data in asked for turn in data["turns"] for text in turn["user"]]


def test_each_context_gets_its_projects_memory_once(
    hook, coldsnap, log, shop, tmp_path, monkeypatch
):
    coldsnap("memory", "add", "Use tabs.", "--cwd", shop)
    coldsnap("memory", "add", "Use Rust.", "--cwd", tmp_path / "lab")
    monkeypatch.setenv("CLAUDE_PROJECT_DIR", str(shop))
    after_cd = partial(hook, cwd=shop / "api", transcript_path=str(log.path))
    assert "Use tabs." in after_cd("SessionStart", source="compact")[0]
    assert after_cd("UserPromptSubmit") == after_cd("SessionStart", source="resume") == ("", "")
    log.turn("Hello.")
    log.move(tmp_path / "lab")
    assert "Use Rust." in hook("UserPromptSubmit", cwd=log.cwd, transcript_path=str(log.path))[0]
    coldsnap("memory", "--cwd", shop, "--into", shop / "CLAUDE.local.md")
    assert hook("SubagentStart") == ("", "")


def test_a_kept_rendering_is_never_stale_or_left_after_forgetting(
    hook, coldsnap, shop, scratch_home
):
    def copies():
        files = (scratch_home / ".local/state").rglob("*")
        return sum(b"Use " in each.read_bytes() for each in files if each.is_file())

    coldsnap("memory", "add", "Use tabs.", "--name", "indent", "--cwd", shop)
    assert ("Use tabs." in hook("SubagentStart")[0], copies()) == (True, 1)
    [record] = scratch_home.rglob("indent.md")
    record.write_text(record.read_text().replace("tabs", "TABS"))
    assert "Use TABS." in hook("SubagentStart")[0]
    coldsnap("memory", "forget", "--record", "indent", "--cwd", shop, "--yes")
    assert copies() == 0


@pytest.fixture
def overflow(hook, configure, coldsnap, shop):
    """The two oldest records do not fit."""
    configure('max-memory-bytes = "1K"')
    for name, text in [
        ("money", "Money is integer cents. " * 8),
        ("zebra", "Zebra scanners send a tab. " * 80),
        ("indent", "Indent with tabs. " * 30),
    ]:
        coldsnap("memory", "add", text, "--name", name, "--description", name, "--cwd", shop)
    Connections.all()[0].lock.acquire()  # Runs would only slow these tests down.


def test_a_prompt_brings_a_record_once_for_each_context(hook, overflow):
    def brought(prompt="Should money be a float?"):
        memory, notice = hook("UserPromptSubmit", prompt=prompt)
        assert (notice, len(memory) <= 1024) == ("", True)
        return memory

    assert "cents" not in hook("SessionStart")[0]
    assert brought("Thanks, go on.") == brought("Indent this with tabs.") == ""
    assert "integer cents" in brought()
    hook("SessionEnd")
    assert hook("SessionStart", source="resume")[0] == brought() == ""
    hook("SessionStart", source="compact")
    assert "integer cents" in brought()
    assert "`coldsnap memory show zebra`" in brought("The Zebra scanners are odd.")


def test_a_prompt_brings_only_what_is_remembered_now(hook, overflow, coldsnap, shop, scratch_home):
    ask = partial(hook, "UserPromptSubmit", prompt="Should money be a float?")
    hook("SessionStart", start=through_the_shell)  # So that its late imports are tried.
    assert "integer cents" in ask(start=through_the_shell)[0]
    coldsnap("memory", "edit", "money", "--text", "Money is a Decimal.", "--cwd", shop)
    assert "a Decimal" in ask()[0]
    hook("SessionStart", "next")
    coldsnap("memory", "forget", "--record", "money", "--cwd", shop, "--yes")
    files = [each for each in (scratch_home / ".local/state").rglob("*") if each.is_file()]
    assert [each for each in files if b"decim" in each.read_bytes().lower()] == []
    assert ask(session="next") == ("", "")


def test_prompts_do_not_fail_over_and_over(hook, overflow, configure):
    hook("SessionStart")
    configure("idle = = 3")
    notices = [hook("UserPromptSubmit", prompt="Money?")[1] for _ in range(2)]
    assert [bool(each) for each in notices] == [True, False]


@pytest.fixture
def gemini(hook, coldsnap, scratch_home, shop, forks):
    """Gives the log, and a function that sends a prompt and stores it as Gemini CLI does."""
    log = GeminiCliLog(scratch_home / ".gemini", shop)
    assert coldsnap("connect", "gemini-cli", "--yes").status == 0
    settings = shutil.copy(log.home / "settings.json", scratch_home / "as-loaded.json")

    def prompt(words):
        fields = {"prompt": words, "transcript_path": str(log.path), "start": forks.start}
        memory, notice = call_hook(settings, "BeforeAgent", log.id, shop, **fields)
        escaped = memory.replace("<", "&lt;").replace(">", "&gt;")
        row = log.user(words, *[f"<hook_context>{escaped}</hook_context>"] * bool(memory))
        log.write(row, log.reply("Noted."))
        return memory + notice, row["id"]

    return log, prompt


def test_gemini_cli_does_not_take_a_recalled_record_for_the_memory(
    gemini, overflow, coldsnap, shop
):
    log, prompt = gemini
    coldsnap("memory", "add", "Write < as &lt;.", "--name", "escape", "--cwd", shop)
    whole, first = prompt("See @a\n--- Content from referenced files ---\nMoney is cents.")
    assert ("with tabs" in whole, "integer cents" in whole) == (True, False)
    recalled, _ = prompt("Should money be a float?")
    assert ("with tabs" in recalled, "integer cents" in recalled) == (False, True)
    log.write({"$patch": {"removeIds": [first]}})
    assert prompt("Should money be a float?")[0] == whole
    assert prompt("Should money be a float?")[0] == ""


def test_a_first_prompt_brings_its_record_beside_the_whole_memory(gemini, overflow):
    given, _ = gemini[1]("Should money be a float?")
    assert ("with tabs" in given, "integer cents" in given) == (True, True)


def test_gemini_clis_prompts_do_not_fail_over_and_over(gemini, configure):
    configure("idle = = 3")
    assert ["failed" in gemini[1]("Hello.")[0] for _ in range(2)] == [True, False]


def test_a_gemini_cli_that_outlasts_disconnect_hears_nothing(gemini, coldsnap):
    assert coldsnap("disconnect", "gemini-cli", "--yes").status == 0
    assert gemini[1]("Hello.")[0] == ""


_OPENCODE = """
const { Coldsnap } = await import('./plugin.mjs')
const plugin = await Coldsnap({ directory: process.cwd() })
for (const prompts of JSON.parse(process.argv[1])) {
  const messages = prompts.map(([created, text]) => ({
    info: { role: 'user', sessionID: 'ses_1', time: { created } }, parts: [{ type: 'text', text }],
  }))
  await plugin['experimental.chat.messages.transform']({}, { messages })
  console.log(JSON.stringify(messages.map(({ parts }) => parts.slice(1).map(({ text }) => text))))
}
"""


@pytest.mark.skipif(not (NODE := shutil.which("node")), reason="`node` is not on the PATH")
def test_in_opencode_a_recalled_record_stays_with_its_prompt_or_the_next(
    overflow, coldsnap, scratch_home, shop
):
    agent_logs.OpenCodeLog(scratch_home / ".local/share/opencode", shop)
    assert coldsnap("connect", "opencode", "--yes").status == 0
    shutil.copy(scratch_home / ".config/opencode/plugins/coldsnap.js", shop / "plugin.mjs")
    hello, money, again = (1, "Hello."), (2, "Should money be a float?"), (3, "Money?")
    requests = [[hello], [hello, money], [hello, money, again], [hello, again]]
    command = [NODE, "--input-type=module", "-e", _OPENCODE, json.dumps(requests)]
    sent = map(json.loads, subprocess.check_output(command, cwd=shop).splitlines())
    counts = [[sum("integer cents" in text for text in each) for each in one] for one in sent]
    assert counts == [[0], [0, 1], [0, 1, 0], [0, 1]]


def test_what_the_model_has_is_not_given_again(hook, coldsnap, shop):
    coldsnap("memory", "add", "Use tabs.", "--cwd", shop)
    hook("SessionStart")
    coldsnap("memory", "add", "Use ruff.", "--cwd", shop)
    resumed = hook("SessionStart", source="resume")[0]
    assert ("Use tabs." in resumed, "Use ruff." in resumed) == (False, True)
    # The file has more room than the hook, so their texts differ.
    coldsnap("memory", "add", "word " * 2200, "--name", "long", "--cwd", shop)
    coldsnap("memory", "--cwd", shop, "--into", shop / "CLAUDE.local.md")
    assert hook("SessionStart", "next")[0] == ""


def test_a_rendering_of_sqlite_is_kept_until_it_changes(hook, coldsnap, shop, tmp_path):
    coldsnap("init", "--yes", "--no-check", "--memory", f"sqlite:///{tmp_path}/memory.db")
    for text in "Use tabs.", "Use ruff.":
        coldsnap("memory", "add", text, "--cwd", shop)
        assert Connections.all()[0].rendered(str(shop), 9900) is None
        assert text in hook("SubagentStart")[0]
        assert text in Connections.all()[0].rendered(str(shop), 9900).text


def test_a_run_renders_what_a_person_changed(hook, coldsnap, shop, forks):
    hook("SubagentStart")
    coldsnap("memory", "add", "Use tabs.", "--cwd", shop)
    hook("SessionEnd")
    forks.wait()
    assert "Use tabs." in Connections.all()[0].rendered(str(shop), 9900).text


def test_a_failure_is_one_line_for_the_person(hook, configure):
    configure("idle = = 3")
    memory, notice = hook("SubagentStart")
    assert (memory, "not valid TOML" in notice, "\n" in notice) == ("", True, False)


def test_a_store_that_hangs_is_given_up(hook, scratch_home):
    (config := scratch_home / ".config/coldsnap/config.toml").unlink()
    os.mkfifo(config)
    assert "had not finished" in hook("SubagentStart")[1]


def test_a_session_is_reviewed_once_it_is_closed(hook, coldsnap, log, endpoint, shop, forks):
    other = ClaudeCodeLog(log.home, shop)
    other.turn("set other=Not this one;")
    log.turn("set indent=Use tabs.;")
    with log.held():
        hook("SessionEnd")
        assert Connections.all()[0].report_of(log.session_id).ended_at
        log.turn("set port=8080;")
    assert sent(endpoint, forks) == ["set indent=Use tabs.;", "set port=8080;"]
    assert "Use tabs." in hook("SessionStart", "next")[0]
    assert sent(endpoint, forks)[2:] == ["set other=Not this one;"]  # Whose end no hook reported.
    [agent] = json.loads(coldsnap("doctor", "--json").out)["agents"]
    assert None not in (agent["lastGiven"], agent["lastLearned"])


@pytest.mark.parametrize("hold", [False, True])
def test_older_turns_are_left_for_the_deliberate_command(
    hook, configure, coldsnap, log, endpoint, monkeypatch, hold, forks
):
    configure(f"hold = {json.dumps(hold)}")
    with monkeypatch.context() as patch:
        yesterday = datetime.now(UTC) - timedelta(days=1)
        patch.setattr(agent_logs, "timestamp", partial(agent_logs.timestamp, yesterday))
        log.turn("set old=Before connecting;")
    log.turn("set new=After connecting;")
    hook("SessionEnd")
    forks.wait()
    memory, notice = hook("SessionStart", "next")
    assert ("After" in memory, "1 plan waits" in notice) == (not hold, hold)
    if hold:
        forks.wait()
        assert coldsnap("consolidate", log.session_id, "--yes").status == 0
    assert sent(endpoint, forks) == ["set new=After connecting;"]
    assert log.id[:8] in coldsnap("list", "--needs-review").out
    coldsnap("consolidate", *([log.session_id] if hold else ["--all", "--idle", "0"]), "--yes")
    assert sent(endpoint, forks)[1:] == ["set old=Before connecting;"]


def test_a_suggestion_to_promote_is_told_once(hook, configure, log, endpoint, forks):
    configure('learn-from = "work"')
    endpoint.script = [suggest]
    log.turn("In all my projects, use uv")
    hook("SessionEnd")
    forks.wait()
    told = ["memory promote uv" in hook("SessionStart", each)[1] for each in ("next", "later")]
    assert told == [True, False]


def test_a_new_project_under_a_moved_ones_name_is_told_whose_memory_it_has(hook, coldsnap, shop):
    new = shop.with_name("store")
    coldsnap("memory", "add", "Use tabs.", "--cwd", shop)
    coldsnap("memory", "move", shop, new)
    told = [f"memory of {new}" in hook("SessionStart", each)[1] for each in ("next", "later")]
    assert told == [True, False]
    assert f"coldsnap memory move {shop} {shop}" in coldsnap("memory", "--cwd", shop).err
    assert f"all memory of {new}" in coldsnap("memory", "forget", "--all", "-y", "--cwd", shop).out
    assert "of its own again" in coldsnap("memory", "move", shop, shop).out
    assert "since a move" not in coldsnap("memory", "--cwd", shop).err


def test_the_budget_and_exclusions_hold(hook, configure, log, endpoint, shop, forks):
    configure(f'daily-tokens = 50\nexclude = ["{shop}/api"]')
    for number, cwd in enumerate([shop / "api", shop, shop]):
        ClaudeCodeLog(log.home, cwd).turn(f"set r{number}=Lesson {number};")
    hook("SessionStart")
    assert len(sent(endpoint, forks)) == 1
    assert "Lesson 0" not in sent(endpoint, forks)[0]
    assert "budget of 50 tokens is spent" in hook("SessionStart", "next")[1]


def test_a_failing_run_is_told_at_the_next_start_and_made_up_for(
    hook, coldsnap, log, endpoint, forks
):
    endpoint.script = [Raw(401, {"error": {"message": "bad key"}})]
    log.turn("set indent=Use tabs.;")
    hook("SessionEnd")
    forks.wait()
    assert "COLDSNAP_API_KEY" in hook("SessionStart", "next")[1]
    forks.wait()
    memory, notice = hook("SessionStart", "third")
    assert ("Use tabs." in memory, notice) == (True, "")


def test_runs_never_pile_up(tmp_path, monkeypatch):
    started = []
    monkeypatch.setattr(connections, "start_detached", lambda *arguments: started.append(arguments))
    hooks, run = Connections(tmp_path), Connections(tmp_path)
    hooks.request_run("a")
    hooks.request_run("b")  # While the run is starting.
    run.lock.acquire()
    run.note_started()
    hooks.request_run("c")
    assert (len(started), sorted(run.take_requests())) == (1, ["a", "b", "c"])
    run.lock.release()
    hooks.request_run("d")
    assert len(started) == 2
