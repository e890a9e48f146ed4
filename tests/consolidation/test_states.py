"""The table of phases, and the stored form of a review."""

import pytest

from coldsnap.journal.states import TABLE, Phase, Trigger, next_phase


def reachable(start):
    seen, frontier = set(), [start]
    while frontier:
        for phase in TABLE[frontier.pop()].on.values():
            if phase not in seen:
                seen.add(phase)
                frontier.append(phase)
    return seen


def test_every_phase_has_a_row_and_can_be_reached():
    assert set(TABLE) == reachable(Phase.NEW) == set(Phase)
    assert {event for row in TABLE.values() for event in row.on} == set(Trigger)


@pytest.mark.parametrize("phase", [Phase.COMMITTED, Phase.UNDONE, Phase.IN_DOUBT, Phase.NO_CHANGE])
def test_a_spent_plan_cannot_be_committed_again(phase):
    assert Phase.COMMITTING not in reachable(phase)


def test_an_event_that_the_table_lacks_is_refused():
    with pytest.raises(RuntimeError, match="COMMIT cannot happen in the phase DRAFTING"):
        next_phase(Phase.DRAFTING, Trigger.COMMIT)
