"""Real processes, on each store: `kill -9` at each step, and two at once."""

import json
import signal
import threading

import pytest

from tests.consolidation.doomed import run_until
from tests.consolidation.endpoint import HANG
from tests.consolidation.host import obey
from tests.forks import forked


def killed_after(site, step, *arguments):
    with forked(run_until, step, [*arguments, *site.where]) as process:
        assert process.wait() == -signal.SIGKILL


@pytest.mark.parametrize("step", ["plan", "intent", "swap", "receipt"])
def test_the_next_run_finishes_a_killed_commit_for_free(any_site, endpoint, step):
    site = any_site
    site.say("s", "set a=1;")
    killed_after(site, step, "consolidate", "s", "--yes")
    landed = step in ("swap", "receipt")
    # The user deletes whatever it added, which brings a content revision back.
    assert site.remembered(replace_with=[] if landed else None) == ({"a": "1"} if landed else {})
    assert site.consolidate("s").states == (0, [("committed", 1)])
    assert site.remembered() == ({} if landed else {"a": "1"})
    assert len(endpoint.bodies) == 1


@pytest.mark.parametrize("step", ["intent", "swap"])
def test_the_next_run_finishes_a_killed_undo(any_site, endpoint, step):
    site = any_site
    site.say("s", "set a=1;")
    review_id = site.consolidate("s").json["receipts"][0]["reviewId"]
    killed_after(site, step, "undo", review_id)
    assert site.consolidate("--all", "--idle", "0").json["skipped"][0]["reason"] == "undone"
    assert (site.remembered(), len(endpoint.bodies)) == ({}, 1)


def test_a_killed_commit_comes_before_any_other_in_its_workspace(site, endpoint):
    site.say("s", "set a=1;")
    site.say("t", "set b=2;")
    killed_after(site, "intent", "consolidate", "s", "--yes")
    assert site.run("list", "--json").json["sessions"][1]["latestReceipt"]["state"] == "committing"
    assert "would send nothing" in site.run("consolidate", "s", "--dry-run").out
    site.home.delete("s", str(site.cwd))
    assert site.consolidate("t").states == (0, [("committed", 1)])
    assert b"About a" in endpoint.bodies[1]
    assert site.remembered() == {"a": "1", "b": "2"}


def test_two_processes_pay_once(any_site, endpoint):
    site = any_site
    site.say("s", "set a=1;")
    asked, answer = threading.Event(), threading.Event()
    endpoint.script = [lambda data: asked.set() or (answer.wait(60) and obey(data))]
    with forked(run_until, "end", ["consolidate", "s", "--yes", "--json", *site.where]) as first:
        assert asked.wait(60)
        # However long the second takes to reach the lock, it must end with the first one's receipt.
        timer = threading.Timer(0.5, answer.set)
        timer.start()
        second = site.consolidate("s")
        timer.join()
        assert json.load(first.stdout) == second.json
        assert (first.wait(), second.states) == (0, (0, [("committed", 1)]))
    assert len(endpoint.bodies) == 1


@pytest.mark.parametrize(("how", "attempt"), [(signal.SIGINT, 2), (signal.SIGKILL, 1)])
def test_a_process_that_ends_during_the_model_call_blocks_nobody(site, endpoint, how, attempt):
    site.say("s", "set a=1;")
    asked = threading.Event()
    endpoint.script = [lambda data: asked.set() or HANG]
    process = site.spawn("consolidate", "s", "--yes")
    assert asked.wait(60)
    process.send_signal(how)
    assert "Traceback" not in process.communicate()[1]
    assert site.consolidate("s").states == (0, [("committed", attempt)])
