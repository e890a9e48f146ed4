"""What a rule is, and how a set of them is run.

A rule is a coroutine function. Its name, in kebab-case, and its docstring are what a failure shows.
"""

import reprlib
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from typing import Generic, TypeVar

import anyio
import anyio.lowlevel

from coldsnap.runtime.tasks import open_tasks

Subject = TypeVar("Subject")
Result = TypeVar("Result")
Opener = Callable[[], AbstractAsyncContextManager[Subject]]
Rule = Callable[[Subject], Awaitable[None]]

ODD_TEXT = "nul \0, quotes '\"`, 100% \\n, 见 🧊, \u2028 and\r\nlines"
# In milliseconds. A database server has a clock of its own.
CLOCK_SKEW = 60_000


class ConformanceError(AssertionError):
    """A port breaks its contract. `failures` says what was seen, by the name of each rule."""

    def __init__(self, port: str, failures: Mapping[str, str]) -> None:
        super().__init__(port, failures)
        self.port = port
        self.failures = dict(failures)

    def __str__(self) -> str:
        lines = (f"\n  {name}: {seen}" for name, seen in self.failures.items())
        return f"this {self.port} breaks {len(self.failures)} of its rules:{''.join(lines)}"


class Broken(Exception):
    """What a rule saw. Not an `assert`, which `python -O` would drop."""


class NotApplicable(Exception):
    """The rule is about an optional method that this port lacks."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Broken(otherwise)


def require_equal(found: object, expected: object, subject: str) -> None:
    if found != expected:
        brief = reprlib.Repr()
        brief.maxstring = brief.maxother = 160
        raise Broken(f"{subject} is {brief.repr(found)}, not {brief.repr(expected)}")


async def concurrently(*calls: Callable[[], Awaitable[Result]]) -> list[Result]:
    """Run the calls side by side. The results are in the order in which they ended."""
    results: list[Result] = []

    async def run(call: Callable[[], Awaitable[Result]]) -> None:
        results.append(await call())

    async with open_tasks() as tasks:
        for call in calls:
            tasks.start_soon(run, call)
    return results


async def cancel_after(steps: int, call: Callable[[], Awaitable[object]]) -> None:
    """Start the call, and cancel it after this many turns of the loop."""

    async def run() -> None:
        await call()

    async with open_tasks() as tasks:
        tasks.start_soon(run)
        for _ in range(steps):
            await anyio.lowlevel.checkpoint()
        tasks.cancel_scope.cancel()


async def repeat_during(
    work: Callable[[], Awaitable[None]], look: Callable[[], Awaitable[None]]
) -> None:
    """Call `look` again and again for as long as `work` runs."""

    async def keep_looking() -> None:
        while True:
            await look()
            await anyio.sleep(0.001)

    async with open_tasks() as tasks:
        tasks.start_soon(keep_looking)
        await work()
        tasks.cancel_scope.cancel()


class Rules(Generic[Subject]):
    """The rules of one port."""

    def __init__(self, port: str) -> None:
        self.port = port
        self.by_name: dict[str, Rule[Subject]] = {}

    def add(self, rule: Rule[Subject]) -> Rule[Subject]:
        self.by_name[rule.__name__.replace("_", "-")] = rule
        return rule

    async def check(
        self, open_subject: Opener[Subject], skip: Collection[str], seconds: float
    ) -> tuple[str, ...]:
        if isinstance(skip, str):
            raise TypeError("skip takes a list of rule names; put a single name in a list")
        if unknown := sorted(set(skip) - set(self.by_name)):
            raise ValueError(f"no such rules: {unknown}; the rules are {list(self.by_name)}")
        kept: list[str] = []
        failures: dict[str, str] = {}
        cause: Exception | None = None
        for name, rule in self.by_name.items():
            if name in skip:
                continue
            try:
                with suppress(NotApplicable):
                    await _try(rule, open_subject, seconds)
                    kept.append(name)
            except Broken as seen:
                failures[name] = f"{rule.__doc__} But {seen}."
            except Exception as error:
                failures[name] = f"{rule.__doc__} But a call raised {error!r}."
                cause = cause or error
        if failures:
            raise ConformanceError(self.port, failures) from cause
        return tuple(kept)


async def _try(rule: Rule[Subject], open_subject: Opener[Subject], seconds: float) -> None:
    failure: Exception | None = None
    async with open_subject() as subject:
        # Kept from the opener, which may have no `finally`, or wrap it in an ExceptionGroup.
        try:
            with anyio.move_on_after(seconds) as scope:
                await rule(subject)
            require(not scope.cancelled_caught, f"it did not end within {seconds:g} s")
        except Exception as error:
            failure = error
    if failure is not None:
        raise failure
