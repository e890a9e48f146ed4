"""A Host's own ports and model, which may hang, and its own purpose. On trio's virtual clock."""

import json

import anyio
import pytest

from coldsnap import BackendError, open_pipeline
from coldsnap.adapters.frameworks.owners import OwnerLookup
from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.consolidation import open_service, prompt
from coldsnap.consolidation.packing import MIN_REQUEST_BYTES
from coldsnap.memory import MemoryManager
from coldsnap.memory.render import MAX_PURPOSE_BYTES, MIN_BYTES
from tests.consolidation import test_service
from tests.consolidation.host import WORKSPACE, Host, obey, record

pytestmark = pytest.mark.trio

clock = test_service.clock

CALLS = ["sessions.inspect", "memory.read", "model.complete"]
PURPOSE = "What a customer of our shop prefers."


@pytest.fixture
def host():
    return Host(InMemoryMemory())


def hang_for_one_tenant(host, call):
    port, method = call.split(".")
    real = getattr(getattr(host, port), method)

    async def hanging(subject):
        if "stuck" in repr(subject):
            await anyio.sleep_forever()
        return await real(subject)

    setattr(getattr(host, port), method, hanging)
    host.start("stuck", "set stuck=1;", cwd="/srv/stuck")
    host.start("other", "set a=1;")


@pytest.mark.parametrize("call", CALLS)
async def test_a_batch_leaves_a_session_for_which_a_call_hangs(clock, host, call):
    hang_for_one_tenant(host, call)
    async with open_pipeline(
        host.sessions, host.agents, host.memory, drift_interval=1e4
    ) as host.pipeline:
        batch = await host.reviewer().review_all(idle=0, concurrency=1)
    ended = {each.session_id: each.cause or each.state for each in batch.receipts}
    ended |= {each.session_id: each.reason for each in batch.skipped}
    late = "timed-out" if call == "model.complete" else "port-timeout"
    assert ended == {"stuck": late, "other": "committed"}


@pytest.mark.parametrize("call", CALLS)
async def test_a_service_goes_on_to_the_other_tenants(clock, host, call):
    hang_for_one_tenant(host, call)
    async with open_pipeline(
        host.sessions, host.agents, host.memory, drift_interval=1e4
    ) as host.pipeline:
        async with open_service(host.reviewer(), idle=0, interval=400, concurrency=1) as service:
            await anyio.sleep(700)
            assert (service.status().done, service.status().failed) == (1, 1)
    assert await host.remembered() == {"a": "1"}


async def test_neither_a_slow_model_nor_a_person_uses_up_the_time_of_the_ports(clock, host):
    async def slowly(data):
        await anyio.sleep(500)
        return obey(data)

    async def approve(plan):
        await anyio.sleep(5000)
        return True

    host.model.script = [
        lambda data: slowly({"turns": [{**data["turns"][0], "toSeq": 99}]}),
        slowly,
    ]
    host.start("s", "set a=1;")
    async with open_pipeline(host.sessions, host.agents, host.memory) as host.pipeline:
        batch = await host.reviewer().review_all(idle=0, approve=approve)
    assert (len(host.model.requests), [each.state for each in batch.receipts]) == (2, ["committed"])


async def test_a_purpose_takes_the_place_of_the_project_within_the_budget(clock, host):
    purpose = PURPOSE.ljust(MAX_PURPOSE_BYTES, "!")
    host.start("s", "word " * 1500)
    async with open_pipeline(host.sessions, host.agents, host.memory) as host.pipeline:
        await host.review("s", purpose=purpose, max_request_bytes=MIN_REQUEST_BYTES)
    for request in host.model.requests:
        assert len(json.dumps(request.model_dump())) <= MIN_REQUEST_BYTES
    told = host.model.requests[0].instructions
    assert (purpose in told, "the project" in told, "one project" in told) == (True, False, False)
    assert all(phrase in prompt.INSTRUCTIONS for phrase in prompt._WITH_A_PURPOSE)


async def test_what_the_library_renders_names_the_purpose_and_no_command(clock, host):
    await host.write(*(record(f"r{number}", "Text. " * 20) for number in range(20)))
    for purpose in None, PURPOSE:
        manager = MemoryManager(host.memory, host.reviews, purpose=purpose)
        budget = MIN_BYTES + len(purpose or "")
        text = (await manager.render(WORKSPACE, max_bytes=budget)).text
        assert ("left out" in text, "coldsnap" in text, len(text) <= budget) == (True, False, True)
    assert (PURPOSE in text, "the code" in text, "Project" in text) == (True, False, False)
    with pytest.raises(ValueError, match="a sentence"):
        MemoryManager(host.memory, host.reviews, purpose=" ")


async def test_a_workspace_that_never_resolves_hides_no_other(clock, host):
    hang_for_one_tenant(host, "memory.resolve")
    async with open_pipeline(host.sessions, host.agents, host.memory) as host.pipeline:
        batch = await host.reviewer().review_all(idle=0)
        assert [(each.session_id, each.state) for each in batch.receipts] == [
            ("other", "committed")
        ]
        assert [each.reason for each in batch.skipped] == ["workspace-unavailable"]
        host.memory.resolve = lambda cwd: anyio.sleep_forever()
        with pytest.raises(BackendError, match="resolved no Workspace"):
            await host.pipeline.catalog.list()


async def test_a_batch_outlasts_an_on_receipt_that_hangs(clock, host, caplog):
    host.start("one", "set a=1;")
    host.start("two", "set b=2;")
    async with open_pipeline(host.sessions, host.agents, host.memory) as host.pipeline:
        with anyio.fail_after(2000):
            await host.reviewer().review_all(idle=0, on_receipt=lambda _: anyio.sleep_forever())
    assert await host.remembered() == {"a": "1", "b": "2"}
    assert caplog.text.count("on_receipt failed") == 2


async def test_a_conversation_for_which_owners_hangs_stops_no_other(autojump_clock, monkeypatch):
    async def inline(function, *arguments, **options):  # The virtual clock waits for no thread.
        return function(*arguments)

    async def owners(ids):
        if "7" in ids:
            await anyio.sleep_forever()
        return dict.fromkeys(ids, "ann")

    monkeypatch.setattr(anyio.to_thread, "run_sync", inline)
    ids, asked = list(map(str, range(5000))), OwnerLookup(owners)
    assert set(ids) - set(await asked.of(ids)) == {"7"}
    assert (found_at := anyio.current_time()) < 90
    assert (len(await asked.of(ids)), anyio.current_time()) == (4999, found_at)


@pytest.mark.parametrize("run", ["service", "batch"])
async def test_a_commit_that_lands_during_an_exit_is_announced(clock, host, run, monkeypatch):
    async def commit_and_leave(*args, **options):
        scope.cancel()
        await anyio.sleep(1)
        return await commit(*args, **options)

    async def on_receipt(receipt):
        await anyio.sleep(1)
        told.append(receipt.state)

    told, commit = [], host.memory.commit_once
    monkeypatch.setattr(host.memory, "commit_once", commit_and_leave)
    host.start("s", "set a=1;")
    async with open_pipeline(host.sessions, host.agents, host.memory) as host.pipeline:
        with anyio.move_on_after(60) as scope:
            if run == "batch":
                await host.reviewer().review_all(idle=0, on_receipt=on_receipt)
            async with open_service(host.reviewer(), idle=0, on_receipt=on_receipt):
                await anyio.sleep_forever()
    assert (told, await host.remembered()) == (["committed"], {"a": "1"})
