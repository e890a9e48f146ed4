"""What reaches the model of turns that are excluded, copied, private or forgotten."""

import json
import os
import shutil
import subprocess
from datetime import datetime

import anyio
import pytest

import coldsnap
from benchmarks.agent_logs import ClaudeCodeLog, CodexLog, timestamp
from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory, InMemorySessions
from coldsnap.adapters.markdown import MarkdownReviews
from coldsnap.adapters.openai import OpenAIModel
from coldsnap.cli import main
from coldsnap.consolidation import Reviewer, open_service
from coldsnap.consolidation.screening import shareable_turns
from coldsnap.memory import MemoryManager
from coldsnap.ports.turns import Excerpt
from tests.agents.support import CWD, turns
from tests.consolidation.conftest import endpoint  # noqa: F401 - for pytest to find


class Cli:
    def __init__(self, server, folder, capfd):
        self.server, self.capfd, self.home = server, capfd, folder / "agent"
        self.memory = ["--memory", str(folder / "memory"), "--workspace-by", "git"]

    def run(self, *arguments):
        where = ["--source", str(self.home), "--quiet-for", "0"]
        status = main([*map(str, arguments), *where, *self.memory, "--json"])
        out, err = self.capfd.readouterr()
        assert status == 0, err
        return json.loads(out)

    def sent(self, *arguments):
        """The person's messages that the model got. Without an id, of all Sessions."""
        self.server.bodies.clear()
        which = [] if arguments and ":" in arguments[0] else ["--all", "--idle", "0"]
        self.result = self.run("consolidate", *arguments, *which, "--yes")
        self.reasons = [each["reason"] for each in self.result["skipped"]]
        asked = [json.loads(json.loads(b)["messages"][1]["content"]) for b in self.server.bodies]
        self.turns = [turn for each in asked for turn in each["turns"]]
        return [text for turn in self.turns for text in turn["user"]]

    def forget(self, log):
        where = ["--source", str(self.home), *self.memory]
        assert main(["memory", "forget", "--session", log.session_id, "--yes", *where]) == 0
        self.capfd.readouterr()


@pytest.fixture
def cli(endpoint, tmp_path, capfd):  # noqa: F811
    return Cli(endpoint, tmp_path, capfd)


@pytest.fixture
def secret(tmp_path):
    (folder := tmp_path / "work/secret").mkdir(parents=True)
    return folder


def repository(folder, url):
    subprocess.run(["git", "init", "-q", folder], check=True)
    subprocess.run(["git", "-C", folder, "remote", "add", "origin", url], check=True)


def test_automated_sessions_wait_until_they_are_asked_for(cli):
    logs = [CodexLog(cli.home, CWD, source="exec") for _ in range(2)]
    for log, words in zip(logs, ("One", "Two"), strict=True):
        log.turn(words)
    assert (cli.sent(), cli.reasons) == ([], ["automated"] * 2)
    assert [row["automated"] for row in cli.run("list")["sessions"]] == [True, True]
    assert cli.sent(logs[0].session_id) == ["One"]
    assert cli.sent("--automated") == ["Two"]


@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("kind", [ClaudeCodeLog, CodexLog])
def test_a_turn_in_an_excluded_folder_waits_until_that_is_lifted(cli, secret, kind, named):
    log = kind(cli.home, secret.parent)
    for words, cwd in ("Before", secret.parent), ("Inside", secret), ("After", secret.parent):
        if kind is CodexLog:
            log.write(("turn_context", {"cwd": str(cwd)}))
            log.turn(words)
        else:
            log.write(log.user(words, cwd=str(cwd)), log.assistant("Noted.", cwd=str(cwd)))
    assert cli.sent(*[log.session_id] * named, "--exclude", secret) == ["Before", "After"]
    assert (cli.sent("--exclude", secret), cli.reasons) == ([], ["excluded"])
    assert cli.sent() == ["Inside"]
    assert (cli.sent(), cli.reasons) == ([], ["already-reviewed"])


def test_a_session_that_is_named_is_reviewed_wherever_it_lies(cli, secret):
    (log := CodexLog(cli.home, secret)).turn("Inside")
    assert cli.sent(log.session_id, "--exclude", secret) == ["Inside"]


def test_a_service_follows_the_same_rules(cli, secret):
    log = ClaudeCodeLog(cli.home, secret.parent)
    log.write(log.user("Outside", entrypoint="sdk-py"), log.assistant("Noted."))
    log.write(log.user("Inside", cwd=str(secret)), log.assistant("Noted."))

    async def serve():
        done, memory = anyio.Event(), secret.parent / "memory"
        model = OpenAIModel(base_url=os.environ["COLDSNAP_BASE_URL"], model="m")

        async def on_receipt(receipt):
            done.set()

        async with coldsnap.connect(cli.home, memory=memory, quiet_for=0) as to:
            reviewer = Reviewer(to, to.memory, model, to.reviews, exclude=[str(secret)])
            async with open_service(reviewer, idle=0, automated=True, on_receipt=on_receipt):
                with anyio.fail_after(30):
                    await done.wait()

    anyio.run(serve)
    [body] = map(str, cli.server.bodies)
    assert ("Outside" in body, "Inside" in body) == (True, False)


def test_a_folder_that_is_gone_goes_by_its_repository_or_is_skipped(cli, secret, tmp_path):
    repository(secret, "git@example.org:us/secret.git")
    repository(shop := tmp_path / "shop", "https://example.org/us/shop")
    CodexLog(cli.home, shop).turn("In the checkout")
    for name in "secret", "shop", "other":
        git = {"repository_url": f"https://example.org/us/{name}.git"}
        CodexLog(cli.home, tmp_path / "gone" / name / "tree", git=git).turn(name)
    dry_run = "consolidate", "--all", "--idle", "0", "--dry-run", "--exclude", secret
    previews = cli.run(*dry_run)["previews"]
    assert cli.sent("--exclude", secret) == ["In the checkout", "shop"]
    assert sorted(cli.reasons) == ["excluded", "unknown-project"]
    assert [each["workspaceName"] for each in previews] == ["shop", "shop"]


def claude_pair(home):
    original, copy = ClaudeCodeLog(home, CWD), ClaudeCodeLog(home, CWD)
    original.write(original.user("Shared", timestamp="2026-01-05T00:00:00Z"))
    original.write(original.assistant("Noted."))
    marks = {"sessionId": copy.id, "sessionKind": "bg"}
    copy.write(*(json.loads(line) | marks for line in original.path.read_bytes().splitlines()))
    copy.leaf = original.leaf
    copy.turn("Own")
    return original, copy


def stamp(log, time):
    rows = [json.loads(line) | {"timestamp": time} for line in log.path.read_bytes().splitlines()]
    log.path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def codex_pair(home):
    """As release 0.80 forks: all rows again, with the time of the fork."""
    original = CodexLog(home, CWD, began=datetime(2026, 1, 1), cli_version="0.80.0")
    original.turn("Shared")
    rows = stamp(original, "2026-01-05T00:00:00Z")
    copy = CodexLog(home, CWD, began=datetime(2026, 2, 1), cli_version="0.80.0")
    text = json.dumps([(row["type"], row["payload"]) for row in rows[1:]])
    copy.write(
        ("session_meta", rows[0]["payload"]), *json.loads(text.replace(original.id, copy.id))
    )
    stamp(copy, timestamp(datetime(2026, 2, 1)))
    copy.turn("Own")
    return original, copy


@pytest.mark.parametrize("pair", [claude_pair, codex_pair])
class TestCopies:
    def test_the_copy_first(self, cli, pair):
        original, copy = pair(cli.home)
        assert cli.sent(copy.session_id) == ["Shared", "Own"]
        assert cli.turns[0]["date"] == "2026-01-05T00:00:00Z"
        copy.path.unlink()
        assert cli.sent(original.session_id) == []

    @pytest.mark.parametrize("deleted", [False, True])
    def test_the_original_first(self, cli, pair, deleted):
        original, _ = pair(cli.home)
        assert cli.sent(original.session_id) == ["Shared"]
        if deleted:
            original.path.unlink()
        assert cli.sent() == ["Own"]

    @pytest.mark.parametrize("reviewed", [False, True])
    @pytest.mark.parametrize("deleted", [False, True])
    def test_a_copy_of_what_was_forgotten(self, cli, pair, reviewed, deleted):
        original, copy = pair(cli.home)
        if reviewed:
            cli.sent(original.session_id)
        cli.forget(original)
        if deleted:
            original.path.unlink()
        assert cli.sent() == ["Own"]
        assert cli.sent(copy.session_id, "--redo") == ["Own"]

    def test_side_by_side_in_two_workspaces(self, cli, pair):
        _, copy = pair(cli.home)
        copy.path.write_text(copy.path.read_text().replace(CWD, "/srv/elsewhere"))
        dry = cli.run("consolidate", "--all", "--idle", "0", "--dry-run")
        assert sum(each["turns"] for each in dry["previews"]) == 2
        assert sorted(cli.sent()) == ["Own", "Shared"]

    def test_the_original_of_a_forgotten_copy(self, cli, pair):
        _, copy = pair(cli.home)
        cli.forget(copy)
        assert cli.sent() == []


@pytest.mark.parametrize("kind", [ClaudeCodeLog, CodexLog])
def test_the_same_words_in_another_session_are_no_copy(cli, kind):
    for _ in range(2):
        kind(cli.home, CWD).turn("Again")
    assert cli.sent() == ["Again", "Again"]


def test_what_codex_imported_is_not_its_own(codex):
    codex.write(codex.event("task_started", turn_id="external-import-turn-1"), *codex.user("Old"))
    codex.write(codex.answer("<EXTERNAL SESSION IMPORTED>"), codex.event("task_complete"))
    codex.turn("Own")
    assert [turn.user for turn in turns(codex)] == [("Own",)]


def test_of_a_reviewed_turn_only_newly_found_words_are_sent(cli):
    log = CodexLog(cli.home, CWD)
    log.turn(
        "# Files mentioned by the user:\n## a: /attachments/pasted-text.txt\n## My request:\nA"
    )
    log.turn("B")
    assert cli.sent()[1:] == ["A", "B"]
    (cli.home / "attachments").mkdir()
    (cli.home / "attachments/pasted-text.txt").write_text("Found")
    log.turn("C")
    assert cli.sent() == ["Found", "C"]
    shutil.rmtree(cli.home / "attachments")
    log.turn("D")
    assert cli.sent() == ["D"]


def test_doctor_reports_emptied_and_expiring_logs(cli):
    emptied, reviewed, waiting, blank = (ClaudeCodeLog(cli.home, CWD) for _ in range(4))
    for log in emptied, reviewed, waiting:
        log.turn("One")
        os.utime(log.path, (1e9, 1e9))
    cli.sent(emptied.session_id), cli.sent(reviewed.session_id)
    emptied.path.write_text(""), blank.path.write_text("")
    found = cli.run("doctor")
    assert [p["path"] for p in found["problems"] if "empty" in p["cause"]] == [str(emptied.path)]
    assert f"1 unreviewed Session, first {waiting.session_id}." in "".join(found["warnings"])


def test_init_counts_automated_sessions_and_saves_the_choice(cli, tmp_path):
    CodexLog(cli.home, CWD, source="exec").turn("One")
    config = ["--config", str(tmp_path / "config.toml")]
    init = ["init", "--yes", "--no-check", "--source", str(cli.home), *cli.memory, *config]
    assert main(init) == 0
    assert "A program drove 1 Session" in cli.capfd.readouterr().out
    assert cli.sent(*config) == []
    assert main([*init, "--automated"]) == 0
    cli.capfd.readouterr()
    assert cli.sent(*config) == ["One"]


def shareable(tmp_path, *told, exclude=()):
    async def read():
        sessions = InMemorySessions()
        events = [event for each in told for event in coldsnap.turn_events(**each)]
        sessions.create("s", cwd=str(tmp_path), events=events, title="A <private>b")
        memory, reviews = InMemoryMemory(), MarkdownReviews(tmp_path / "memory")
        async with coldsnap.open_pipeline(
            sessions=sessions, agents=InMemoryAgents(), memory=memory
        ) as pipeline:
            assert (await pipeline.catalog.list()).sessions[0].title == "A "
            frozen = await pipeline.consolidator.prepare("s")
        return (await shareable_turns([frozen], MemoryManager(memory, reviews), exclude))[0]

    return anyio.run(read)


@pytest.mark.parametrize(
    "text",
    [
        "a<private>x</private>b",
        "ab<private>x\nx",
        "a<PRIVATE>x<private>x</private>x</Private>b",
        "<private>x</private>ab<private>x</private>",
    ],
)
def test_a_private_passage_is_cut_from_every_text(tmp_path, text):
    user = [text, Excerpt(text, "whole"), "<private>all"]
    told = {"user": user, "assistant": text, "summary": text, "answers": [(text, text)]}
    [turn] = shareable(tmp_path, told)
    assert (turn.user, turn.summaries, turn.assistant_final) == (("ab", "ab"), ("ab",), "ab")
    assert [(each.question, each.answer) for each in turn.answers] == [("ab", "ab")]


@pytest.mark.parametrize("private", [False, True])
def test_no_summary_retells_what_was_kept_out(tmp_path, secret, private):
    kept_out = {"user": "<private>x</private>"} if private else {"user": "x", "cwd": str(secret)}
    told = {"summary": "Early"}, kept_out, {"summary": "x", "user": "Next"}, {"summary": "x too"}
    found = shareable(tmp_path, *told, exclude=[str(secret)])
    assert [(turn.summaries, turn.user) for turn in found] == [(("Early",), ()), ((), ("Next",))]
