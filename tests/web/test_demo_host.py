"""The demo's Host and its rules."""

import anyio
import pytest

from coldsnap import open_pipeline
from coldsnap.cli.demo import LIVE, RuleModel, open_demo_host
from tests.consolidation.host import WORKSPACE, record


@pytest.mark.trio
async def test_the_live_session_ends(autojump_clock):
    async with (
        open_demo_host(live_for=30) as host,
        open_pipeline(host.sessions, host.agents, host.memory) as pipeline,
    ):
        reasons = []
        for _ in range(2):
            await anyio.sleep(20)
            rows = (await pipeline.catalog.list()).sessions
            reasons += [row.reason for row in rows if row.session_id == LIVE]
    assert reasons == ["live", None]


@pytest.mark.anyio
async def test_the_rules_work_from_the_evidence(site):
    site.model = RuleModel()
    site.start("s1", "Hello there. Always water ferns weekly.", "We use gravel for paths.")
    await site.review("s1")
    assert await site.remembered() == {
        "water-ferns-weekly": "Always water ferns weekly.",
        "gravel-paths": "We use gravel for paths.",
    }
    site.start("s2", "Never water ferns in winter. Forget the gravel paths.")
    await site.review("s2")
    assert await site.remembered() == {"water-ferns-weekly": "Never water ferns in winter."}
    site.start("s3", "What time is it? Always! Forget it.")
    assert (await site.review("s3")).state == "no-change"


@pytest.mark.anyio
async def test_the_rules_merge_what_is_said_twice(site):
    site.model = RuleModel()
    await site.write(record("a", "Use tabs."), record("b", "use TABS"), record("c", "Use cents."))
    tidier = site.reviewer().tidier
    await tidier.commit(await tidier.propose(WORKSPACE))
    assert await site.remembered() == {"a": "Use tabs.", "c": "Use cents."}
