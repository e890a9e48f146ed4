"""The rules of `AgentRegistry`."""

from collections.abc import Collection, Set
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import Protocol

from coldsnap.ports import AgentRegistry
from coldsnap.testing.rules import (
    Opener,
    Rules,
    cancel_after,
    concurrently,
    repeat_during,
    require,
    require_equal,
)


class AgentHarness(Protocol):
    """Your port, and how your Host runs an Agent."""

    @property
    def agents(self) -> AgentRegistry: ...

    def running(self, session_id: str, /) -> AbstractAsyncContextManager[object]:
        """An Agent runs under this id for the length of the block."""


async def _require_live(
    it: AgentHarness, asked: Collection[str], expected: set[str], when: str
) -> None:
    found = await it.agents.live(asked)
    require(isinstance(found, Set), f"live() gave a {type(found).__name__}, not a set")
    require_equal(set(found), expected, f"the answer {when}")


RULES = Rules[AgentHarness]("AgentRegistry")


@RULES.add
async def live_while_running(it: AgentHarness) -> None:
    """An id is live from the moment that its Agent starts until it ends, each time."""
    for _ in range(2):
        await _require_live(it, ["s1"], set(), "while nothing runs")
        async with it.running("s1"):
            await _require_live(it, ["s1"], {"s1"}, "while s1 runs")
            await _require_live(it, ["s1"], {"s1"}, "to a second probe while s1 runs")
    await _require_live(it, ["s1"], set(), "after s1 has ended")


@RULES.add
async def agents_are_independent(it: AgentHarness) -> None:
    """One Agent's start or end says nothing about another."""
    asked = ["s1", "s10", "s2"]
    async with it.running("s1"):
        async with it.running("s2"):
            await _require_live(it, asked, {"s1", "s2"}, "while s1 and s2 run")
        await _require_live(it, asked, {"s1"}, "while s1 alone runs")


@RULES.add
async def answers_what_was_asked(it: AgentHarness) -> None:
    """The answer has only ids that were asked about, however many those are."""
    many = frozenset(f"s{number}" for number in range(40_000))
    async with it.running("s1"), it.running("other"):
        await _require_live(it, (), set(), "for no ids")
        await _require_live(it, ["s1", "s1", "absent"], {"s1"}, "for a few ids")
        await _require_live(it, many, {"s1"}, "for 40,000 ids")


@RULES.add
async def answer_is_a_copy(it: AgentHarness) -> None:
    """An answer that has been returned never changes."""
    async with it.running("s1"):
        answer = await it.agents.live(["s1"])
        before = set(answer)
    require_equal(set(answer), before, "an earlier answer, once the Agent has ended,")


@RULES.add
async def probing_disturbs_nobody(it: AgentHarness) -> None:
    """A probe, even a cancelled one, never keeps an Agent from starting, or looks like one."""
    probe = partial(it.agents.live, ["s1", "idle"])

    async def start_and_end() -> None:
        for steps in range(10):
            async with it.running("s1"):
                await cancel_after(steps, probe)
                await _require_live(it, ["s1"], {"s1"}, "while s1 runs and is probed")

    async def look() -> None:
        for answer in await concurrently(probe, probe):
            require("idle" not in answer, "an id that was only probed showed as live")

    async with it.running("idle"):
        pass
    await repeat_during(start_and_end, look)


async def check_agents(
    open_harness: Opener[AgentHarness], *, skip: Collection[str] = (), seconds: float = 30
) -> tuple[str, ...]:
    """Check an `AgentRegistry`, as `check_sessions` does its port."""
    return await RULES.check(open_harness, skip, seconds)
