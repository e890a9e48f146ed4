"""The service, in virtual time."""

import json
import logging
import math
from collections import Counter
from types import SimpleNamespace

import anyio
import anyio.to_thread
import pytest
from trio.testing import MockClock

from coldsnap.adapters.inmemory import InMemoryMemory, InMemoryReviews, InMemorySessions
from coldsnap.consolidation import ModelError, ModelReply, Reviewer, open_service
from coldsnap.consolidation.packing import MIN_REQUEST_BYTES
from coldsnap.pipeline import CombinedSources, Source, open_pipeline
from coldsnap.ports import CorruptSession, workspace_for
from coldsnap.runtime import clock as wall
from tests.consolidation.host import Host, ScriptedModel, obey, record

pytestmark = pytest.mark.trio

MINUTE, HOUR, DAY = 60, 3600, 86400
NOON = 20_000 * DAY + 12 * HOUR


class Sessions(InMemorySessions):
    def __init__(self):
        super().__init__()
        self.inspected = Counter()
        self.listings = 0
        self.errors = {}

    async def list_snapshots(self):
        self.listings += 1
        if error := self.errors.get("*"):
            raise error
        return await super().list_snapshots()

    async def inspect(self, session_id):
        self.inspected[session_id] += 1
        if error := self.errors.get(session_id):
            raise error
        return await super().inspect(session_id)


class Reviews(InMemoryReviews):
    writes = 0
    error = None

    async def write(self, work):
        if self.error:
            raise self.error
        self.writes += 1
        return await super().write(work)

    def lock(self, name):
        self.writes += 1
        return super().lock(name)

    def try_lock(self, name):
        self.writes += 1
        return super().try_lock(name)


class SlowModel(ScriptedModel):
    """Takes ten seconds. `answer` gives the step for each request."""

    answer = staticmethod(obey)

    async def complete(self, request):
        self.script.append(self._slowly)
        return await super().complete(request)

    async def _slowly(self, data):
        await anyio.sleep(10)
        return self.answer(data)


@pytest.fixture
def clock(monkeypatch):
    """Jumps whenever all tasks wait, unless for a thread. The wall clock follows it."""
    clock, run_sync, threads = MockClock(autojump_threshold=0), anyio.to_thread.run_sync, []

    async def holding_time(*arguments, **options):
        threads.append(None)
        clock.autojump_threshold = math.inf
        try:
            return await run_sync(*arguments, **options)
        finally:
            threads.pop()
            clock.autojump_threshold = math.inf if threads else 0

    monkeypatch.setattr(anyio.to_thread, "run_sync", holding_time)
    time = SimpleNamespace(time_ns=lambda: int((NOON + clock.current_time()) * 1e9))
    monkeypatch.setattr(wall, "time", time)
    return clock


@pytest.fixture
async def host(clock):
    host = Host(InMemoryMemory(), Reviews(), Sessions(), model=SlowModel())
    # Without `receipts`, which the service must not depend on.
    ports = host.sessions, host.agents, host.memory
    async with open_pipeline(*ports, drift_interval=HOUR) as host.pipeline:
        yield host


def activity(host):
    return host.sessions.inspected.total(), host.reviews.writes, len(host.model.requests)


def start_many(host, number, prefix="s"):
    for n in range(number):
        host.start(f"{prefix}{n}", f"set a={prefix}{n};", cwd=f"/srv/{prefix}{n}")


def long_session(host, turns, session_id="long", **options):
    """A request for each turn, with the reviewer that is returned."""
    host.start(session_id, *(f"set t{n}=x; {'word ' * 330}" for n in range(turns)), **options)
    return host.reviewer(max_request_bytes=MIN_REQUEST_BYTES)


async def test_a_session_is_reviewed_once_it_is_idle_and_again_when_it_has_more(clock, host):
    host.start("s1", "set a=1;")
    async with open_service(host.reviewer()) as service:
        await anyio.sleep(29 * MINUTE)
        host.say("s1", "set b=2;")
        await anyio.sleep(29 * MINUTE)
        assert activity(host) == (0, 0, 0)
        await anyio.sleep(3 * MINUTE)
        assert await host.remembered() == {"a": "1", "b": "2"}
        host.say("s1", "set c=3;")
        with host.agents.running("s1"):
            await anyio.sleep(HOUR)
            assert len(host.model.requests) == 1
        await anyio.sleep(2 * MINUTE)
        assert host.model.sent == [["set a=1;", "set b=2;"], ["set c=3;"]]
        status = service.status()
    assert (status.waiting, status.done, status.failed, status.tokens) == (0, 2, 0, 220)
    assert status.paused is None


@pytest.mark.parametrize("modified_at", [None, (NOON + 365 * DAY) * 1000])
async def test_without_a_usable_time_idle_counts_from_the_first_sight(clock, host, modified_at):
    host.start("s1", "set a=1;")
    snapshots = host.sessions._snapshots
    snapshots["s1"] = snapshots["s1"].model_copy(update={"modified_at": modified_at})
    async with open_service(host.reviewer()):
        await anyio.sleep(29 * MINUTE)
        assert not host.model.requests
        await anyio.sleep(3 * MINUTE)
        assert await host.remembered() == {"a": "1"}


async def test_a_hint_spares_the_wait_but_overrides_no_liveness(clock, host):
    host.start("s1", "set a=1;")
    host.start("s2", "set b=1;")
    async with open_service(host.reviewer()) as service:
        with host.agents.running("s1"):
            await anyio.to_thread.run_sync(service.notify, "s1")
            service.notify("unknown")
            await anyio.sleep(1)
            assert activity(host) == (0, 0, 0)
            host.say("s1", "set c=1;")
        await anyio.sleep(15)
        assert await host.remembered() == {"a": "1", "c": "1"}
        host.say("s1", "set d=1;")  # The hint is used up.
        await anyio.sleep(10 * MINUTE)
        assert len(host.model.requests) == 1
    service.notify("s2")


async def test_a_sweep_with_nothing_to_do_lists_once_and_touches_nothing(clock, host):
    await host.write(*(record(name, "x") for name in "abc"))
    host.start("done", "set a=1;", cwd="/srv/done")
    host.start("empty", cwd="/srv/empty")
    host.start("damaged", "set a=1;", cwd="/srv/damaged")
    host.start("failing", "nonsense", cwd="/srv/failing")
    host.start("consent", "drop a; drop b; drop c;")
    host.start("subagent", "set a=1;", subagent=True)
    host.start("nowhere", "set a=1;", cwd=None)
    host.sessions.errors["damaged"] = CorruptSession("cut short")
    host.model.answer = lambda data: "{" if "nonsense" in str(data["turns"]) else obey(data)
    async with open_service(host.reviewer(), idle=0) as service:
        await anyio.sleep(30.5 * MINUTE)
        before, listings = activity(host), host.sessions.listings
        await anyio.sleep(HOUR)
        assert (activity(host), host.sessions.listings - listings) == (before, 60)
        assert (service.status().waiting, service.status().paused) == (0, None)
    assert host.model.sent.count(["nonsense"]) == 3 * 2  # Each attempt asks for a correction.
    assert len(await host.remembered()) == 3

    host.sessions.inspected.clear()
    async with open_service(host.reviewer(), idle=0):
        await anyio.sleep(HOUR)
    assert host.sessions.inspected == {"damaged": 1, "failing": 1, "consent": 1, "empty": 1}
    assert len(host.model.requests) == before[2]


async def test_a_backlog_starves_no_other_workspace(clock, host):
    for n in range(6):
        host.start(f"big{n}", f"set big{n}=1;")
    async with open_service(host.reviewer(), idle=0, concurrency=1) as service:
        await anyio.sleep(15)
        host.start("small", "set small=1;", cwd="/srv/small")
        service.notify("small")
        await anyio.sleep(1)
        assert service.status().waiting == 6
        await anyio.sleep(MINUTE)
    assert host.model.sent.index(["set small=1;"]) == 2
    assert len(await host.remembered()) == 6


async def test_a_long_review_lets_others_in_and_pays_for_nothing_twice(clock, host):
    reviewer = long_session(host, 14)
    await anyio.sleep(1)
    host.start("small", "set small=1;", cwd="/srv/small")
    async with open_service(reviewer, idle=0, concurrency=1):
        await anyio.sleep(10 * MINUTE)
    assert 8 == host.model.sent.index(["set small=1;"]) < len(host.model.sent) - 1
    assert str(host.model.sent).count("set t") == len(await host.remembered()) == 14


@pytest.mark.parametrize(
    "error",
    [
        ModelError("refused"),
        ModelError("slow", billed=True, cause="timed-out"),
        RuntimeError("the Host's own model broke"),
    ],
)
async def test_an_outage_of_the_model_is_waited_out_and_condemns_nobody(clock, host, error):
    start_many(host, 3)
    host.model.answer = lambda data: error
    async with open_service(host.reviewer(), idle=0, interval=5 * MINUTE) as service:
        await anyio.sleep(3 * HOUR)
        status = service.status()
        assert (status.paused, status.waiting, status.done) == ("model-failing", 3, 0)
        assert status.cause == getattr(error, "cause", "no-usable-reply")
        assert 10 <= status.failed <= len(host.model.requests) <= 25
        host.model.answer = obey
        await anyio.sleep(HOUR + 20 * MINUTE)
        status = service.status()
        assert (status.paused, status.waiting, status.done) == (None, 0, 3)


async def test_timeouts_that_a_batch_counted_do_not_bind_the_service(clock, host):
    host.start("s1", "set a=1;")
    host.model.answer = lambda data: ModelError("slow", billed=True, cause="timed-out")
    for _ in range(4):
        batch = await host.reviewer().review_all(idle=0)
    assert [skipped.reason for skipped in batch.skipped] == ["keeps-failing"]
    host.model.answer = obey
    async with open_service(host.reviewer(), idle=0):
        await anyio.sleep(MINUTE)
    assert await host.remembered() == {"a": "1"}


async def test_a_source_that_is_down_pauses_it_and_is_logged_once(clock, host, caplog):
    caplog.set_level(logging.INFO, "coldsnap.service")
    host.start("s1", "set a=1;")
    host.sessions.errors["*"] = RuntimeError("private words")
    async with open_service(host.reviewer(), idle=0) as service:
        await anyio.sleep(HOUR)
        status = service.status()
        assert (status.paused, status.cause) == ("store-failing", "backend-error")
        assert "private words" in status.detail
        assert "private" not in status.model_dump_json()
        assert host.sessions.listings < 25
        host.sessions.errors.clear()
        await anyio.sleep(5 * MINUTE)
        assert (service.status().paused, service.status().done) == (None, 1)
    assert [r.message for r in caplog.records if r.name == "coldsnap.service"] == [
        "paused: store-failing (backend-error)",
        "resumed after store-failing",
    ]


async def test_one_source_of_two_that_fails_is_named_and_hides_no_other(clock, host, caplog):
    caplog.set_level(logging.INFO, "coldsnap.service")
    host.start("s1", "set a=1;")
    other = Sessions()
    other.errors["*"] = OSError("unplugged")
    kinds = {"host": host.sessions, "codex": other}
    both = CombinedSources(
        [Source(kind=k, sessions=s, agents=host.agents) for k, s in kinds.items()]
    )
    async with open_pipeline(both, both, host.memory) as host.pipeline:
        async with open_service(host.reviewer(), idle=0):
            await anyio.sleep(5 * MINUTE)
            assert await host.remembered() == {"a": "1"}
            other.errors.clear()
            await anyio.sleep(5 * MINUTE)
    assert [r.message for r in caplog.records if r.name == "coldsnap.service"] == [
        "the codex source cannot be listed (backend-error)",
        "every source can be listed again",
    ]


async def test_sessions_that_cannot_be_read_hold_up_no_other(clock, host):
    start_many(host, 8)
    host.sessions.errors = {f"s{n}": ValueError("unreadable") for n in range(7)}
    async with open_service(host.reviewer(), idle=0, concurrency=1):
        await anyio.sleep(MINUTE)
    assert await host.remembered("/srv/s7") == {"a": "s7"}


async def test_an_answer_outlasts_a_restart_of_the_store(clock, host):
    host.start("s1", "set a=1;")
    async with open_service(host.reviewer(), idle=0):
        await anyio.sleep(5)
        host.reviews.error = OSError("restarting")
        await anyio.sleep(20)
        host.reviews.error = None
        await anyio.sleep(5 * MINUTE)
    assert (await host.remembered(), len(host.model.requests)) == ({"a": "1"}, 1)


async def test_a_commit_that_was_cut_off_is_finished_though_its_session_is_gone(clock, host):
    async def then_fail(*arguments, **options):
        host.reviews.error = OSError("gone")
        return await commit_once(*arguments, **options)

    async def collect(receipt):
        receipts.append(receipt.state)
        raise RuntimeError("the Host's callback is broken")

    host.start("s1", "set a=1;")
    receipts, commit_once = [], host.memory.commit_once
    host.memory.commit_once = then_fail
    await host.reviewer().review_all(idle=0)
    host.reviews.error = None
    host.sessions.delete("s1")
    async with open_service(host.reviewer(), on_receipt=collect):
        await anyio.sleep(5 * MINUTE)
    assert (receipts, await host.unfinished()) == (["committed"], [])


async def test_the_budget_is_shared_survives_a_restart_and_renews_at_midnight(clock, host):
    start_many(host, 5)
    options = {"idle": 0, "daily_tokens": 300, "interval": 10 * MINUTE}
    async with open_service(host.reviewer(), **options), open_service(host.reviewer(), **options):
        await anyio.sleep(HOUR)
    assert len(host.model.requests) == 3
    before = activity(host)
    async with open_service(host.reviewer(), **options) as service:
        await anyio.sleep(10 * HOUR)
        status = service.status()
        assert (status.paused, status.tokens, status.waiting) == ("daily-budget", 330, 2)
        assert (status.resumes_at, activity(host)) == ((NOON + 12 * HOUR) * 1000, before)
        await anyio.sleep(2 * HOUR)
        status = service.status()
        assert (status.paused, status.tokens, status.waiting) == (None, 220, 0)


async def test_the_budget_renews_when_the_status_says_and_not_at_the_next_sweep(clock, host):
    start_many(host, 2)
    async with open_service(host.reviewer(), idle=0, interval=DAY, daily_tokens=100) as service:
        await anyio.sleep(12 * HOUR - 1)
        assert (service.status().done, service.status().resumes_at) == (1, wall.now() + 1000)
        await anyio.sleep(15)
        assert service.status().done == 2


async def test_the_budget_holds_between_the_parts_of_one_review(clock, host):
    reviewer = long_session(host, 6)
    async with open_service(reviewer, idle=0, interval=HOUR, daily_tokens=200):
        await anyio.sleep(HOUR)
        assert (len(host.model.requests), await host.remembered()) == (2, {})
        await anyio.sleep(4 * DAY)
    assert str(host.model.sent).count("set t") == len(await host.remembered()) == 6


async def test_the_budget_holds_for_a_server_that_counts_nothing(clock, host):
    start_many(host, 8)
    host.model.answer = lambda data: ModelReply(arguments=json.dumps(obey(data)))
    async with open_service(host.reviewer(), idle=0, daily_tokens=4000) as service:
        await anyio.sleep(HOUR)
        status, requests = service.status(), len(host.model.requests)
    assert status.paused == "daily-budget"
    assert status.tokens - status.tokens / requests < 4000 <= status.tokens


async def test_a_receipt_of_a_queued_revision_does_not_settle_the_next(clock, host):
    host.start("s1", "set a=1;")
    async with open_service(host.reviewer(), idle=0, daily_tokens=0) as service:
        await anyio.sleep(1)
        await host.review("s1")
        host.say("s1", "set b=1;")
        await anyio.sleep(2 * MINUTE)
        assert service.status().waiting == 1


async def test_a_request_that_is_cut_off_counts(clock, host):
    start_many(host, 1)
    async with open_service(host.reviewer(), idle=0, daily_tokens=500):
        await anyio.sleep(5)
    async with open_service(host.reviewer(), idle=0, daily_tokens=500) as service:
        await anyio.sleep(HOUR)
        assert (service.status().paused, len(host.model.requests)) == ("daily-budget", 1)


async def test_replicas_share_the_work_and_void_no_plan(clock, host):
    for n in range(12):
        host.start(f"s{n}", f"set shared={n}; set own{n}=1;", cwd=f"/srv/{n % 3}")
    options = {"idle": 0, "concurrency": 1}
    async with (
        open_service(host.reviewer(), **options) as first,
        open_service(host.reviewer(), **options) as second,
        open_service(host.reviewer(), **options) as third,
    ):
        await anyio.sleep(55)  # One alone would need 120 s.
        assert sum(each.status().done for each in (first, second, third)) == 12
    assert len(host.model.requests) == 12
    assert len(await host.remembered("/srv/0")) == 5


async def test_it_passes_over_a_session_that_somebody_is_reviewing_by_hand(clock, host):
    host.start("held", "set a=1;")
    host.start("next", "set b=1;")
    hung = ScriptedModel()
    hung.script.append(lambda data: anyio.sleep_forever())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(Reviewer(host.pipeline, host.memory, hung, host.reviews).propose, "held")
        await anyio.sleep(1)
        async with open_service(host.reviewer(), idle=0):
            await anyio.sleep(20)
        tasks.cancel_scope.cancel()
    assert await host.remembered() == {"b": "1"}


async def test_it_keeps_to_the_sessions_that_it_is_given(clock, host):
    async def skip(row):
        return {"s0": None, "s1": "private", "s2": None}[row.session_id]  # And fails for s3.

    start_many(host, 4)
    workspaces = [workspace_for(f"/srv/s{n}").id for n in (0, 1, 3)]
    async with open_service(host.reviewer(), idle=0, workspaces=workspaces, skip=skip):
        await anyio.sleep(HOUR)
    assert host.sessions.inspected == {"s0": 1}


def refusing(data):
    if "forbidden" in json.dumps(data["turns"]):
        return ModelError("filtered", cause="content-refused")
    return obey(data)


async def test_refused_sessions_pause_nobody_and_are_sent_once(clock, host):
    for n in range(5):
        host.start(f"refused{n}", "forbidden", cwd=f"/srv/r{n}")
    host.start("fine", "set a=1;")
    host.model.answer = refusing
    async with open_service(host.reviewer(), idle=0, concurrency=1, interval=HOUR) as service:
        await anyio.sleep(61)
        assert (await host.remembered(), service.status().paused) == ({"a": "1"}, None)
        await anyio.sleep(2 * DAY)
    assert len(host.model.requests) == 6


async def test_a_batch_sends_a_refused_session_again_only_if_it_is_named_or_grows(clock, host):
    for n in range(4):
        host.start(f"refused{n}", "forbidden")
    host.start("fine", "set a=1;")
    host.model.answer = refusing
    batch = await host.reviewer().review_all(idle=0)
    assert (batch.stopped, await host.remembered()) == (None, {"a": "1"})
    await anyio.sleep(2 * DAY)
    host.touch("refused0")
    host.say("refused1", "More.")
    batch = await host.reviewer().review_all(idle=0)
    assert [each.session_id for each in batch.receipts] == ["refused1"]
    skipped = [(s.session_id, s.failed) for s in batch.skipped if s.reason == "content-refused"]
    assert skipped == [("refused0", False), ("refused2", False), ("refused3", False)]
    host.model.answer = obey
    assert (await host.review("refused2")).state == "no-change"


async def test_a_filter_that_trips_on_the_memory_is_named_and_passes_once_it_is_mended(clock, host):
    def filtering(data):
        refuses = "forbidden" in json.dumps(data)
        return ModelError("filtered", cause="content-refused") if refuses else obey(data)

    async def outcomes():
        batch = await host.reviewer().review_all(idle=0)
        receipts = {each.session_id: each.cause or each.state for each in batch.receipts}
        return {each.session_id: each.reason for each in batch.skipped} | receipts

    host.start("first", "set a=forbidden;")
    await host.review("first")
    host.model.answer = filtering
    host.start("fine", "set b=1;")
    host.start("rude", "forbidden")
    refused = {"fine": "memory-refused", "rude": "memory-refused"}
    assert (await outcomes()).items() >= refused.items()
    sent = len(host.model.requests)
    assert ((await outcomes()).items() >= refused.items(), len(host.model.requests)) == (True, sent)
    manager = host.reviewer().manager
    await manager.edit(
        (await manager.workspaces())[0].workspace, "a", content="Mended.", description="Mended."
    )
    assert (await outcomes()).items() >= {"fine": "committed", "rude": "content-refused"}.items()


class LimitedModel(ScriptedModel):
    """Refuses its first request after a second, and takes ten seconds over each other."""

    def __init__(self, retry_after):
        super().__init__()
        self.retry_after, self.times = retry_after, []

    async def complete(self, request):
        self.times.append(anyio.current_time())
        if len(self.times) == 1:
            await anyio.sleep(1)
            raise ModelError("later", cause="rate-limited", retry_after=self.retry_after)
        await anyio.sleep(10)
        return await super().complete(request)


async def test_the_service_obeys_retry_after_though_another_request_is_answered(clock, host):
    host.model = LimitedModel(HOUR)
    start_many(host, 1)
    reviewer = long_session(host, 3)
    host.start("later", "set z=1;", cwd="/srv/later")
    async with open_service(reviewer, idle=0, concurrency=2) as service:
        await anyio.sleep(HOUR)
        status = service.status()
        assert (len(host.model.times), status.cause) == (2, "rate-limited")
        assert status.resumes_at == pytest.approx((NOON + HOUR + 1) * 1000, abs=5)
        await anyio.sleep(5 * MINUTE)
        assert (service.status().paused, service.status().done) == (None, 3)


@pytest.mark.parametrize(("wait", "times"), [(60, [0, 61, 71, 81]), (HOUR, [0])])
async def test_a_batch_waits_a_while_if_asked_and_else_ends(clock, host, wait, times):
    host.model = LimitedModel(wait)
    start_many(host, 3)
    batch = await host.reviewer().review_all(idle=0, concurrency=1)
    assert host.model.times == times
    states = ["committed"] * 3 if wait == 60 else ["provider-failed"]
    assert ([r.state for r in batch.receipts], bool(batch.stopped)) == (states, wait == HOUR)


async def test_a_batch_does_not_wait_for_ever(clock, host):
    host.start("s", "Hello.")
    host.model.answer = lambda _: ModelError("later", cause="rate-limited", retry_after=30)
    [receipt] = (await host.reviewer().review_all(idle=0)).receipts
    assert (receipt.cause, len(host.model.requests)) == ("rate-limited", 4)


class SharedContext(ScriptedModel):
    """As llama.cpp's slots: when the requests in flight are too large together, all fail."""

    def __init__(self, room):
        super().__init__()
        self.room, self.flying, self.sizes = room, {}, []

    async def complete(self, request):
        self.sizes.append(len(request.data))
        self.flying[key := object()] = len(request.data)
        await anyio.sleep(5)
        full = sum(self.flying.values()) > self.room
        await anyio.sleep(5)
        del self.flying[key]
        if full:
            raise ModelError("exceeded", cause="context-too-small", shared_context=True)
        return await super().complete(request)


@pytest.mark.parametrize(("room", "whole"), [(45_000, True), (25_000, True), (15_000, False)])
async def test_a_shared_context_lowers_the_concurrency_before_the_size(clock, host, room, whole):
    host.model = SharedContext(room)
    for n in range(8):
        long_session(host, 9, f"s{n}", cwd=f"/srv/s{n}")
    batch = await host.reviewer().review_all(idle=0, concurrency=4)
    assert [each.state for each in batch.receipts] == ["committed"] * 8
    assert (len(host.model.requests) == 8) == whole
    if whole:
        assert len(host.model.sizes) == {45_000: 12, 25_000: 14}[room]


async def test_a_size_that_a_shared_context_forced_does_not_outlast_the_run(clock, host):
    host.model = SharedContext(15_000)
    host.model.identity = "shared"
    long_session(host, 9, "first")
    await host.review("first")
    assert len(host.model.requests) > 1
    long_session(host, 9, "second", cwd="/srv/second")
    assert (await host.reviewer().preview("second")).requests == 1
