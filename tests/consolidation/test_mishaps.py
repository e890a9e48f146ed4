"""Faults around a review: in a Host's port, on the disk, or in the environment."""

import asyncio
import errno
import os
import resource
import signal
import subprocess
import sys

import pytest

from coldsnap.adapters.openai import OpenAIModel
from coldsnap.consolidation import ModelError, ModelRequest, ReviewFailed, StalePlan
from coldsnap.consolidation.prompt import TOOL
from coldsnap.ports import BackendError
from coldsnap.runtime.clock import now
from tests.consolidation.endpoint import HANG, Raw
from tests.consolidation.host import obey, record

ALL = ("--all", "--idle", "0")
REQUEST = ModelRequest(instructions="Review.", data='{"turns":[]}', tool=TOOL)


async def await_a_cancelled_future(*_):
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    await future


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_models_stray_cancellation_does_not_end_the_batch(host):
    host.start("s", "set a=1;")
    host.start("t", "set b=2;")
    host.model.script = [await_a_cancelled_future]
    batch = await host.reviewer().review_all(idle=0)
    assert [each.state for each in batch.receipts] == ["provider-failed", "committed"]


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_stores_stray_cancellation_is_a_failure_and_not_silence(host, monkeypatch):
    host.start("s", "set a=1;")
    monkeypatch.setattr(host.reviews, "read", await_a_cancelled_future)
    with pytest.raises(BackendError, match="CancelledError"):
        await host.reviewer().review_all(idle=0)


@pytest.mark.anyio
async def test_a_model_that_gives_no_reply_object_is_named(host, monkeypatch):
    async def complete(request):
        return "{}"

    host.start("s", "set a=1;")
    monkeypatch.setattr(host.model, "complete", complete)
    with pytest.raises(ReviewFailed, match="a str, not a ModelReply"):
        await host.reviewer().propose("s")


@pytest.mark.anyio
async def test_a_spell_of_timeouts_condemns_a_session_only_for_a_day(host, monkeypatch):
    host.start("s", "set a=1;")
    host.model.script = [ModelError("timed out", billed=True)] * 3
    for _ in range(4):
        batch = await host.reviewer().review_all(idle=0)
    assert [each.reason for each in batch.skipped] == ["keeps-failing"]
    monkeypatch.setattr("coldsnap.consolidation.pending.now", lambda: now() + 86_400_001)
    await host.reviewer().review_all(idle=0)
    assert await host.remembered() == {"a": "1"}


@pytest.mark.parametrize("number", [errno.EACCES, errno.EIO])
def test_a_review_out_of_reach_is_not_paid_for_again(site, endpoint, monkeypatch, number):
    def refuse(path, **options):
        raise OSError(number, os.strerror(number), path)

    site.say("s", "set a=1;")
    site.consolidate("s")
    site.remembered(replace_with=[])
    site.say("t", "set b=2;")
    monkeypatch.setattr("coldsnap.adapters.markdown.reviews.SqliteJournal", refuse)
    outcome = site.consolidate("s")
    assert (outcome.status, len(endpoint.bodies), site.remembered()) == (1, 1, {})
    assert os.strerror(number) in outcome.err
    assert site.run("list").status == 0


def test_a_full_disk_leaves_a_hard_linked_file_as_it_was(site):
    site.say("s", "set a=1;")
    site.consolidate("s")
    file = site.cwd / "AGENTS.md"
    site.run("memory", "--cwd", site.cwd, "--into", file)
    file.write_text(before := file.read_text() + "My own rules.\n" * 20)
    os.link(file, site.cwd / "CLAUDE.md")
    site.remembered(replace_with=[record("b", "long " * 100)])

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 10, len(before) + 10))

    command = [sys.executable, "-B", "-m", "coldsnap", "memory", *site.where]
    command += ["--cwd", site.cwd, "--into", file]
    result = subprocess.run(command, capture_output=True, preexec_fn=little_room)
    assert (result.returncode, file.read_text()) == (1, before)


def test_a_killed_batch_has_served_the_workspaces_that_it_changed(site, endpoint):
    site.say("s", "set a=Use tabs.;")
    site.say("t", "set b=2;")
    endpoint.script = [obey, lambda _: process.kill() or HANG]
    process = site.spawn("consolidate", *ALL, "--yes", "--into", "AGENTS.md")
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    assert "Use tabs." in (site.cwd / "AGENTS.md").read_text()


def test_finishing_an_undo_does_not_make_all_look_refused(site, monkeypatch):
    async def fail(*_):
        raise ModelError("cut short")

    site.say("s", "set a=1;")
    review_id = site.consolidate("s").json["receipts"][0]["reviewId"]
    with monkeypatch.context() as patch:
        patch.setattr("coldsnap.memory.writer.MemoryWriter._swap", fail)
        assert site.run("undo", review_id).status == 1
    outcome = site.consolidate(*ALL)
    assert (outcome.states, site.remembered()) == ((0, []), {})
    assert outcome.json["skipped"] == [{"sessionId": "s", "reason": "undone"}]


def test_a_plan_that_another_process_replaced_is_a_refusal(site, monkeypatch):
    async def replaced(*_, **__):
        raise StalePlan("replaced")

    site.say("s", "set a=1;")
    monkeypatch.setattr("coldsnap.consolidation.Reviewer.commit", replaced)
    outcome = site.consolidate("s")
    assert (outcome.status, outcome.json["error"]["code"]) == (3, "stale-plan")


def test_a_diff_shows_text_that_a_terminal_would_hide(site):
    site.say("s", "set a=fine\U000e0041;")
    assert "+fine\\U000e0041" in site.run("consolidate", "s", "--yes").out


@pytest.mark.anyio
async def test_an_error_sent_with_status_200_is_quoted(endpoint):
    endpoint.script = [Raw(200, {"error": {"message": "no credit left for sesame"}})]
    with pytest.raises(ModelError, match=r"no credit left for \[REDACTED\]"):
        await OpenAIModel(base_url=endpoint.url, model="m", api_key="sesame").complete(REQUEST)


@pytest.mark.anyio
async def test_a_wait_past_the_timeout_is_reported_as_what_it_is(endpoint):
    endpoint.script = [Raw(429, headers={"Retry-After": "9"})]
    with pytest.raises(ModelError, match="HTTP 429") as failure:
        await OpenAIModel(base_url=endpoint.url, model="m", timeout=5).complete(REQUEST)
    assert not failure.value.billed
