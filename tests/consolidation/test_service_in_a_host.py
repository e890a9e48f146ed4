"""The service in real time: both loops, and what it tells an operator."""

import asyncio
import logging
import re
from datetime import UTC, datetime, timedelta

import anyio
import pytest

from coldsnap.consolidation import ModelError, ModelMissing, Reviewer, open_service
from coldsnap.pipeline import open_pipeline
from coldsnap.ports.turns import turn_events
from coldsnap.runtime import telemetry
from tests.consolidation.host import obey
from tests.sql.databases import until


@pytest.mark.anyio
async def test_the_hosts_error_comes_out_as_itself_and_nothing_is_left(host):
    async def fail_in_mid_request():
        async with open_service(host.reviewer(), interval=3600) as service:
            await anyio.to_thread.run_sync(service.notify, "s1")
            await until(lambda: host.model.requests)
            raise KeyError("the Host's own")

    host.start("s1", "set a=1;")
    host.model.script.append(lambda data: anyio.sleep_forever())
    before = len(anyio.get_running_tasks())
    with pytest.raises(KeyError):
        await fail_in_mid_request()
    await anyio.wait_all_tasks_blocked()
    assert len(anyio.get_running_tasks()) == before
    assert (await host.latest("s1")).state == "cancelled"


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_native_cancellation_ends_it(host):
    async def lifespan():
        async with open_service(host.reviewer(), idle=0, daily_tokens=10**6):
            await anyio.sleep_forever()

    host.start("s1", "set a=1;")
    host.model.script.append(lambda data: anyio.sleep_forever())
    task = asyncio.create_task(lifespan())
    await until(lambda: host.model.requests)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (await host.review("s1")).state == "committed"


@pytest.mark.trio
async def test_wrong_options_are_refused_at_once(host):
    budgets = {"daily_tokens": 1.5}, {"daily_tokens": ""}
    for wrong in {"idle": -1}, {"interval": 0}, {"concurrency": 0}, *budgets:
        with pytest.raises(ValueError, match=next(iter(wrong))):
            await open_service(host.reviewer(), **wrong).__aenter__()
    with pytest.raises(ModelMissing):
        await open_service(Reviewer(host.pipeline, host.memory, None, host.reviews)).__aenter__()


@pytest.mark.trio
async def test_it_says_so_when_the_pipeline_has_closed(host):
    async with open_pipeline(host.sessions, host.agents, host.memory) as host.pipeline:
        pass
    async with open_service(host.reviewer()) as service:
        await until(lambda: service.status().paused == "pipeline-closed")


@pytest.mark.trio
async def test_since_goes_by_the_turns_and_not_by_the_files(host):
    long_ago = int(datetime(2020, 1, 1, tzinfo=UTC).timestamp() * 1000)
    events = turn_events(user="set old=1;", assistant="Noted.")
    host.sessions.create("old", cwd="/srv/shop", events=[{**e, "time": long_ago} for e in events])
    host.start("new", "set new=1;")
    since = timedelta(days=30)
    batch = await host.reviewer().review_all(idle=0, since=since, dry_run=True)
    assert [(each.session_id, each.reason) for each in batch.skipped] == [("old", "too-old")]
    async with open_service(host.reviewer(), idle=0, since=since) as service:
        await until(lambda: service.status().done and not service.status().waiting)
    assert await host.remembered() == {"new": "1"}


@pytest.mark.trio
async def test_logs_spans_and_counters_tell_the_story_without_its_text(host, caplog, monkeypatch):
    sdk = pytest.importorskip("opentelemetry.sdk.trace")
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    exporter, reader, tracers = InMemorySpanExporter(), InMemoryMetricReader(), sdk.TracerProvider()
    tracers.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(telemetry, "_tracer", tracers.get_tracer("coldsnap"))
    monkeypatch.setattr(telemetry, "_meter", MeterProvider([reader]).get_meter("coldsnap"))
    monkeypatch.setattr(telemetry, "_counter", telemetry._counter.__wrapped__)
    caplog.set_level(logging.DEBUG, "coldsnap")

    host.start("s1", "set canary=canary;", title="canary")
    invalid = {"outcome": "canary", "canary": 1}
    host.model.script += [ModelError("canary"), KeyError("canary"), invalid, invalid, obey]
    async with open_service(host.reviewer(), idle=0, interval=0.01) as service:
        await until(lambda: service.status().done)

    spans, metrics = exporter.get_finished_spans(), reader.get_metrics_data()
    assert "canary" not in caplog.text + metrics.to_json() + str([s.to_json() for s in spans])
    assert re.search(r"WARNING .*'s1': provider-failed \(unreachable\)", caplog.text)
    assert re.search(r"INFO .*'s1': committed; changes=1 tokens=330", caplog.text)
    names = {span.context.span_id: span.name for span in spans}
    assert {(span.parent and names[span.parent.span_id], span.name) for span in spans} == {
        (None, "coldsnap.sweep"),
        (None, "coldsnap.attempt"),
        ("coldsnap.attempt", "coldsnap.freeze"),
        ("coldsnap.attempt", "coldsnap.propose"),
        ("coldsnap.propose", "coldsnap.model"),
        ("coldsnap.attempt", "coldsnap.commit"),
    }
    counters = metrics.resource_metrics[0].scope_metrics[0].metrics
    assert {each.name: sum(p.value for p in each.data.data_points) for each in counters} == {
        "coldsnap.reviews": 4,
        "coldsnap.model.requests": 5,
        "coldsnap.model.tokens": 330,
        "coldsnap.service.pauses": 2,
    }
