"""`coldsnap watch`"""

import logging
import os
import re
import signal
import subprocess
import sys

import anyio
import pytest

from coldsnap.adapters.sql import open_store
from coldsnap.ports.turns import turn_events
from tests.consolidation.endpoint import HANG
from tests.consolidation.host import suggest
from tests.dsh.homes import Home
from tests.sql.databases import write


def terminate():
    os.kill(os.getpid(), signal.SIGTERM)


@pytest.fixture
def watch(site):
    """Runs it in this process, which gets SIGTERM once the log has shown each of `until`."""

    def run(*options, until=()):
        awaited = set(until)

        class Reader(logging.Handler):
            def emit(self, record):
                if awaited:
                    awaited.difference_update([w for w in awaited if w in record.getMessage()])
                    if not awaited:
                        terminate()

        logging.getLogger("coldsnap").addHandler(reader := Reader())
        try:
            return site.run("watch", "--idle", "0", "--interval", "0.05", *options)
        finally:
            logging.getLogger("coldsnap").removeHandler(reader)

    return run


def test_it_logs_with_timestamps_keeps_a_file_and_ends_on_sigterm(tmp_path, endpoint):
    async def chat():
        async with open_store(url) as store:
            events = turn_events(user="set indent=tabs;", assistant="Noted.")
            await write(store, events=events, cwd=tmp_path)

    url = f"sqlite:///{tmp_path}/host.db"
    anyio.run(chat)
    # As where OpenTelemetry is not installed.
    start = "import sys; sys.modules['opentelemetry'] = None; from coldsnap.cli import main"
    options = f"watch --source {url} --idle 0 --interval 0.05 --daily-tokens 9999 --into NOTES.md"
    command = [sys.executable, "-c", f"{start}; sys.exit(main())", *options.split()]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as p:
        try:
            started, *lines = [p.stderr.readline() for _ in range(3)]
        finally:
            p.send_signal(signal.SIGTERM)
        assert (p.stdout.read(), p.stderr.read(), p.wait()) == ("", "", 0)
    stamp = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4} INFO "
    # The file may catch up between the commit and its line.
    committed, updated = sorted(lines, key=lambda line: "Updated" in line)
    assert re.match(f"{stamp}started: watching sql", started)
    assert re.match(f"{stamp}Session 's1': committed", committed)
    assert re.match(f"{stamp}Updated .*NOTES.md", updated)
    assert "tabs" in (tmp_path / "NOTES.md").read_text()


def test_sigterm_in_mid_request_hangs_up_and_the_next_run_does_the_review(site, watch, endpoint):
    site.say("s1", "set a=1;")
    endpoint.script.append(lambda data: terminate() or HANG)
    stopped = watch()
    assert (stopped.status, stopped.err.count("\n"), site.remembered()) == (0, 1, {})
    assert endpoint.hung_up.wait(20)
    assert (watch(until=["committed"]).status, site.remembered()) == (0, {"a": "1"})


def test_it_tells_of_a_suggestion_to_promote(site, watch, endpoint):
    site.say("s", "In all my projects, use uv")
    endpoint.script = [suggest]
    ran = watch("--learn-from", "work", until=["all your projects"])
    assert "`coldsnap doctor` says which" in ran.err


def test_it_keeps_out_of_excluded_folders_and_names_no_record(site, watch, tmp_path):
    (private := tmp_path / "private").mkdir()
    site.say("s1", "set a=1;", cwd=private)
    site.say("s2", "set canary=1; set b=1;")
    assert site.consolidate("--all", "--idle", "0").status == 0
    [record] = tmp_path.rglob("canary.md")
    record.write_text("---\nname: canary\ncanary: [\n---\n")
    (link := tmp_path / "another name").symlink_to(private)
    ran = watch("--into", "NOTES.md", "--exclude", link, until=["cannot be read", "Updated"])
    assert re.search("WARNING a record's file cannot be read", ran.err)
    assert "canary" not in ran.err
    assert list(tmp_path.rglob("NOTES.md")) == [site.cwd / "NOTES.md"]


@pytest.mark.parametrize(
    ("setting", "logged"), [('exclude = ["private"]', "'s2': committed"), ("exclude = [", "mended")]
)
def test_what_is_excluded_while_it_runs_is_not_sent(
    site, watch, endpoint, tmp_path, monkeypatch, setting, logged
):
    def exclude(record):
        if "started" in record.getMessage():
            config.write_text(setting)
            site.say("s1", "set secret=1;", cwd=private)
            site.say("s2", "set b=1;")
        return True

    (private := tmp_path / "private").mkdir()
    (config := tmp_path / "config.toml").touch()
    site.say("s0")
    monkeypatch.setattr(logging.getLogger("coldsnap.watch"), "filters", [exclude])
    watch("--config", config, "--concurrency", "1", until=[logged])
    assert [b"secret=1" in body for body in endpoint.bodies] == [False] * ("s2" in logged)


def test_a_memory_that_cannot_be_opened_ends_it_at_the_start(site, watch, tmp_path):
    site.say("s1", "set a=1;")
    ran = watch("--memory", f"sqlite:///{tmp_path}/absent/memory.db", until=["paused", "waiting"])
    assert (ran.status, f"{tmp_path}/absent" in ran.err) == (1, True)


@pytest.mark.parametrize("kind", ["dsh:", ""])
def test_it_waits_for_the_source_that_holds_the_memory(site, watch, tmp_path, monkeypatch, kind):
    def mount(record):
        if "waiting for the memory" in record.getMessage():
            Home(tmp_path / "late").write("s")
        return True

    site.say("s1", "set a=1;")
    monkeypatch.setattr(logging.getLogger("coldsnap.watch"), "filters", [mount])
    ran = watch("--source", f"{kind}{tmp_path}/late", until=["'s1': committed"])
    assert (ran.status, (tmp_path / "late" / "memory").is_dir()) == (0, True)
