"""Several sources in one pipeline, on trio's virtual clock."""

import anyio
import pytest

from coldsnap import BackendError, SourceNotFound, open_pipeline
from coldsnap.pipeline import CombinedSources, Source
from coldsnap.pipeline.sources import FailedPorts
from coldsnap.runtime.tasks import open_tasks
from tests.pipeline.world import Gate, LookupWorld, World, fail, refused

pytestmark = pytest.mark.trio

HOUR = 3600
CATALOG_CALLS = [("observe", 1), ("observe", 2), ("live", 1)]


def combined(**ports):
    return CombinedSources(Source(kind=k, sessions=each, agents=each) for k, each in ports.items())


def pipeline_over(**ports):
    sources = combined(**ports)
    return open_pipeline(sources, sources, World())


async def listed(pipeline):
    catalog = await pipeline.catalog.list()
    rows = {row.session_id: (row.source, row.reason) for row in catalog.sessions}
    assert len(rows) == len(catalog.sessions)
    return rows, [(each.kind, each.code) for each in catalog.unavailable]


async def test_each_session_is_listed_probed_and_read_by_its_own_source(autojump_clock):
    a, b = World("a1", "a2"), LookupWorld("b1")
    a.running.add("a2")
    async with pipeline_over(a=a, b=b) as pipeline:
        rows = {"a1": ("a", None), "a2": ("a", "live"), "b1": ("b", None)}
        assert await listed(pipeline) == (rows, [])
        assert a.calls == b.calls == ["observe", "observe", "live"]
        frozen = await pipeline.consolidator.prepare("b1")
        assert (frozen.events[0].data, a.counts["inspect"]) == ({"of": "b1"}, 0)
        await pipeline.consolidator.recheck(frozen)
        b.running.add("b1")
        async with refused("live"):
            await pipeline.consolidator.recheck(frozen)
        b.delete("b1")
        async with refused("unstable"):
            await pipeline.consolidator.recheck(frozen)
        async with refused("not-found"):
            await pipeline.consolidator.prepare("b1")


@pytest.mark.parametrize("call", CATALOG_CALLS, ids=str)
@pytest.mark.parametrize(
    ("action", "code"),
    [(fail(OSError("/secret")), "backend-error"), (anyio.sleep_forever, "source-timeout")],
)
async def test_a_failed_source_is_named_and_hides_no_other(call, action, code, autojump_clock):
    a, b = World("a1", "both"), World("b1", "both")
    a.at(*call, action)
    async with pipeline_over(a=a, b=b) as pipeline:
        rows, unavailable = await listed(pipeline)
        both = None if call == ("observe", 1) else "unstable"
        assert (rows, unavailable) == ({"b1": ("b", None), "both": ("b", both)}, [("a", code)])
        assert anyio.current_time() <= 15
        assert (await listed(pipeline))[1] == []


@pytest.mark.parametrize("call", CATALOG_CALLS, ids=str)
async def test_if_all_fail_the_call_fails(call, autojump_clock):
    b = World("b1")
    b.at(*call, fail(OSError("down")))
    async with pipeline_over(a=FailedPorts(SourceNotFound("gone")), b=b) as pipeline:
        with pytest.raises(BackendError):
            await pipeline.catalog.list()
        assert await listed(pipeline) == ({"b1": ("b", None)}, [("a", "source-not-found")])
        assert await pipeline.consolidator.observe() == b.snapshots


async def test_an_id_that_two_sources_hold_is_refused_even_when_one_is_slow_or_fails(
    autojump_clock,
):
    a, b = LookupWorld("s"), LookupWorld("s")
    async with pipeline_over(a=a, b=b) as pipeline:
        async with refused("ambiguous"):
            await pipeline.consolidator.prepare("s")
        assert await listed(pipeline) == ({"s": ("a", "unstable")}, [])
        b.latency["observe"] = 5
        async with refused("ambiguous"):
            await pipeline.consolidator.prepare("s")
        b.latency["observe"] = HOUR
        assert await listed(pipeline) == ({"s": ("a", "unstable")}, [("b", "source-timeout")])
        with pytest.raises(BackendError, match="15 s"):
            await pipeline.consolidator.prepare("s")


@pytest.mark.parametrize("moved", [False, True])
async def test_a_copy_that_appears_elsewhere_during_a_freeze_is_drift(moved, autojump_clock):
    a, b = LookupWorld("s"), LookupWorld()
    a.at("inspect", 1, lambda: b.add("s") or (moved and a.delete("s")), "after")
    async with pipeline_over(a=a, b=b) as pipeline, refused("unstable"):
        await pipeline.consolidator.prepare("s")


async def test_a_later_catalog_does_not_lift_the_doubt_of_one_that_it_overtakes(autojump_clock):
    a, b = World("s"), World("s")
    a.at("live", 1, slow := Gate())

    async def overtake():
        await slow.reached.wait()
        a.delete("s")
        assert await listed(pipeline) == ({"s": ("b", None)}, [])
        slow.opened.set()

    async with pipeline_over(a=a, b=b) as pipeline, open_tasks() as tasks:
        tasks.start_soon(overtake)
        assert await listed(pipeline) == ({"s": ("a", "unstable")}, [])


async def test_a_hung_source_hardly_delays_anothers_freezes(autojump_clock):
    a, b = World("a1"), World("b1")
    a.latency["observe"] = HOUR
    async with pipeline_over(a=a, b=b) as pipeline:
        for _ in range(3):
            await pipeline.consolidator.prepare("b1")
        assert anyio.current_time() < 1
        with pytest.raises(BackendError, match="did not answer"):  # Not `not-found`.
            await pipeline.consolidator.prepare("a1")


async def test_one_source_alone_may_take_as_long_as_it_needs(autojump_clock):
    a = World("s")
    a.latency["observe"] = HOUR
    async with pipeline_over(a=a) as pipeline:
        assert await listed(pipeline) == ({"s": ("a", None)}, [])


async def test_combined_sources_are_ports_themselves(autojump_clock):
    a, b = World("a1", "a2"), LookupWorld("b1")
    b.running.add("b1")
    both = combined(a=a, b=b)
    assert [each.header.id for each in await both.list_snapshots()] == ["a1", "a2", "b1"]
    assert [each.header.id for each in await both.snapshots_of(["a2", "b1"])] == ["a2", "b1"]
    assert (await both.inspect("b1")).header.id == "b1"
    assert await both.live(["a1", "b1"]) == {"b1"}
    broken = combined(a=a, b=FailedPorts(SourceNotFound("gone")))
    assert len(await broken.list_snapshots()) == 2
    with pytest.raises(SourceNotFound):
        await broken.live(["b1"])


@pytest.mark.parametrize("call", ["observe", "live"])
async def test_a_silent_source_delays_one_catalog_and_returns_even_if_slow(call, autojump_clock):
    a, b = World("a1"), World("b1")
    a.latency[call] = HOUR
    async with pipeline_over(a=a, b=b) as pipeline:
        for pause in (0, 0, 100, 0):
            await anyio.sleep(pause)
            assert await listed(pipeline) == ({"b1": ("b", None)}, [("a", "source-timeout")])
        assert anyio.current_time() < 100 + 16
        a.latency[call] = 3
        await anyio.sleep(30)
        assert await listed(pipeline) == ({"a1": ("a", None), "b1": ("b", None)}, [])
