import subprocess
import sys
from contextlib import asynccontextmanager, nullcontext
from pathlib import Path

import pytest

from coldsnap import testing
from coldsnap.adapters.inmemory import InMemoryAgents, InMemoryMemory, InMemorySessions
from coldsnap.testing import agents, memory, reviews, sessions
from tests.conformance import broken
from tests.conformance.harnesses import InMemoryHarness, TwoStepHarness

ALL_RULES = {
    name: rule
    for module in (sessions, agents, memory, reviews)
    for name, rule in module.RULES.by_name.items()
}


def with_agents(registry):
    harness = InMemoryHarness()
    harness.agents = registry
    return harness


def check_of(adapter):
    if adapter is broken.ShowsPendingWrites:
        return testing.check_sessions, sessions, TwoStepHarness
    if issubclass(adapter, InMemorySessions):
        return testing.check_sessions, sessions, InMemoryHarness
    if issubclass(adapter, InMemoryAgents):
        return testing.check_agents, agents, with_agents
    if issubclass(adapter, InMemoryMemory):
        return testing.check_memory, memory, lambda port: port
    return testing.check_reviews, reviews, lambda port: port


@pytest.mark.anyio
@pytest.mark.parametrize(("adapter", "rule"), broken.BROKEN)
async def test_a_fault_is_named_by_its_rule(adapter, rule):
    check, module, subject = check_of(adapter)
    others = set(module.RULES.by_name) - {rule}
    hangs = adapter is broken.LeaksASmallPool
    with pytest.raises(testing.ConformanceError, match=rule) as caught:
        await check(
            lambda: nullcontext(subject(adapter())), skip=others, seconds=0.1 if hangs else 30
        )
    assert list(caught.value.failures) == [rule]
    assert "a call raised" not in caught.value.failures[rule]
    assert ("did not end" in caught.value.failures[rule]) == hangs


def test_every_rule_has_an_adapter_that_breaks_it():
    assert sorted(rule for _, rule in broken.BROKEN) == sorted(ALL_RULES)


def test_every_rule_is_documented():
    assert [name for name, rule in ALL_RULES.items() if not rule.__doc__] == []


@pytest.mark.anyio
async def test_all_broken_rules_are_reported_and_every_subject_is_closed():
    opened = []

    @asynccontextmanager
    async def open_memory():
        opened.append(port := broken.IgnoresExpected())
        yield port
        opened.remove(port)

    with pytest.raises(AssertionError, match="this MemoryStore breaks 3 of its rules") as caught:
        await testing.check_memory(open_memory)
    assert list(caught.value.failures) == [
        "commit-checks-expected",
        "one-racing-commit-wins",
        "ledger-tells-what-landed",
    ]
    assert opened == []


@pytest.mark.anyio
async def test_an_adapters_own_exception_is_the_cause():
    class Unplugged(InMemoryMemory):
        async def read(self, workspace):
            raise OSError("unplugged")

    with pytest.raises(testing.ConformanceError, match=r"starts-empty: .*unplugged") as caught:
        await testing.check_memory(lambda: nullcontext(Unplugged()))
    assert isinstance(caught.value.__cause__, OSError)


@pytest.mark.anyio
async def test_a_mistyped_skip_is_an_error():
    with pytest.raises(ValueError, match="starts-emtpy"):
        await testing.check_memory(lambda: nullcontext(InMemoryMemory()), skip=["starts-emtpy"])


def test_it_needs_neither_pytest_nor_assertions():
    script = """
import sys; sys.modules["pytest"] = None
import asyncio, contextlib, coldsnap.testing
from tests.conformance.broken import IgnoresExpected
asyncio.run(coldsnap.testing.check_memory(lambda: contextlib.nullcontext(IgnoresExpected())))
"""
    result = subprocess.run(
        [sys.executable, "-O", "-c", script],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert "\n  commit-checks-expected: A commit raises TargetConflict" in result.stderr
