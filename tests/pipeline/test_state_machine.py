"""Sessions change at will while catalogs and freezes run; Hypothesis picks every interleaving.

Each port call parks before and after it looks at the store, and a rule lets one parked call go on.
"""

import anyio
import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from coldsnap import SessionRefused
from coldsnap.pipeline.coordinator import Coordinator
from tests.pipeline.world import LookupWorld, World

IDS = st.sampled_from("aab")


class Parking:
    """Mixed into a World: keeps the history of every revision, and parks every call."""

    def __init__(self):
        self.parked, self.history, self.clock = [], {}, 0
        # When each Session was last seen idle by a probe, and the inspections' times.
        self.idle_at, self.inspected_at = [], []
        super().__init__("a", "b")
        self.remember()

    def remember(self):
        for snapshot in self.snapshots:
            self.history.setdefault(snapshot.revision, list(self.events[snapshot.header.id]))

    async def _hook(self, *key):
        self.parked.append(gate := anyio.Event())
        try:
            await gate.wait()
        finally:
            self.parked.remove(gate)

    async def live(self, session_ids):
        def answer():
            self.clock += 1
            self.idle_at += [(each, self.clock) for each in set(session_ids) - self.running]
            return self.running & set(session_ids)

        return await self._call("live", answer)

    def inspection_of(self, session_id):
        self.clock += 1
        self.inspected_at.append((session_id, self.clock))
        return super().inspection_of(session_id)


async def settle():
    for _ in range(14):  # More hops than any message makes between two port calls.
        await anyio.lowlevel.checkpoint()


class Machine(RuleBasedStateMachine):
    def __init__(self, portal, kind, accepted):
        super().__init__()
        self.portal, self.accepted = portal, accepted
        self.world = type("Parked", (Parking, kind), {})()
        self.opened = portal.wrap_async_context_manager(self.world.pipeline())
        self.pipeline = self.opened.__enter__()
        self.calls = []
        self.freeze("a")

    def teardown(self):
        try:
            self.advance(0, 40)
            self.no_call_went_wrong()
        finally:
            self.opened.__exit__(None, None, None)

    def copies(self, session_id):
        return [each for each in self.world.snapshots if each.header.id == session_id]

    @rule(session_id=IDS, kind=st.sampled_from(["append", "replace", "duplicate", "delete"]))
    def write(self, session_id, kind):
        def change():
            world, copies = self.world, self.copies(session_id)
            if kind == "duplicate" and len(copies) == 1:
                world.snapshots.append(copies[0])
            elif kind == "append" and len(copies) == 1:
                world.append(session_id)
            else:
                world.delete(session_id)
                if kind != "delete" or not copies:
                    world.add(session_id)
                    world.events[session_id] = [{"type": f"made-{len(world.history)}"}]
            world.remember()

        self.portal.call(change)

    @rule(session_id=IDS)
    def start_or_stop(self, session_id):
        self.portal.call(self.world.running.symmetric_difference_update, {session_id})

    @rule(session_id=IDS)
    def freeze(self, session_id):
        self.calls.append(self.portal.start_task_soon(self._freeze, session_id))
        self.portal.call(settle)

    async def _freeze(self, session_id):
        world, began = self.world, self.world.clock
        try:
            frozen = await self.pipeline.consolidator.prepare(session_id)
        except SessionRefused:
            return
        stored = world.history[frozen.source_revision]
        assert [each.to_dict() for each in frozen.events] == [
            {**event, "seq": seq} for seq, event in enumerate(stored)
        ], "the events are not those of the revision"
        idle = [at for each, at in world.idle_at if each == session_id and at > began]
        read = [at for each, at in world.inspected_at if each == session_id and at > began]
        assert any(min(idle, default=at) < at < max(idle, default=at) for at in read), (
            "it was not idle both before and after it was read"
        )
        self.accepted.append(frozen)

    @rule()
    def catalog(self):
        self.calls.append(self.portal.start_task_soon(self._catalog))
        self.portal.call(settle)

    async def _catalog(self):
        began = self.world.clock
        rows = (await self.pipeline.catalog.list()).sessions
        assert len({row.session_id for row in rows}) == len(rows)
        idle = {each for each, at in self.world.idle_at if at > began}
        assert {row.session_id for row in rows if row.eligible} <= idle

    @rule(which=st.integers(0, 3))
    def cancel(self, which):
        if len(self.calls) > 1:
            self.calls.pop(which % len(self.calls)).cancel()
            self.portal.call(settle)

    @rule(which=st.integers(0, 3), steps=st.integers(1, 7))
    def advance(self, which, steps):
        async def go_on():
            for _ in range(steps):
                if parked := self.world.parked:
                    parked[which % len(parked)].set()
                    await settle()

        self.portal.call(go_on)

    @invariant()
    def no_call_went_wrong(self):
        for call in self.calls:
            if call.done():
                call.result()


def explore(backend, kind, examples):
    accepted = []
    chosen = settings(
        max_examples=examples,
        stateful_step_count=12,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    with start_blocking_portal(backend) as portal:
        run_state_machine_as_test(lambda: Machine(portal, kind, accepted), settings=chosen)
    return accepted


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
@pytest.mark.parametrize("kind", [World, LookupWorld])
def test_an_accepted_freeze_holds_exactly_the_events_of_its_revision(backend, kind):
    assert len(explore(backend, kind, 60)) > 20


async def no_first_probe(self, source, session_id):
    pass


async def no_second_probe(self, header, revision, source):
    if [each.revision for each in await source.observe(header.id)] != [revision]:
        raise SessionRefused("unstable", header.id)


async def no_second_observation(self, header, revision, source):
    if await self._is_live(source, header.id):
        raise SessionRefused("live", header.id)


@pytest.mark.parametrize(
    ("step", "mutant", "finding"),
    [
        ("_require_idle", no_first_probe, "not idle"),
        ("require_unchanged", no_second_probe, "not idle"),
        ("require_unchanged", no_second_observation, "not those of the revision"),
    ],
)
def test_the_machine_catches_a_missing_check(monkeypatch, step, mutant, finding):
    monkeypatch.setattr(Coordinator, step, mutant)
    with pytest.raises(AssertionError, match=finding):
        explore("asyncio", LookupWorld, 1000)
