"""The table of phases, and the stored form of a review."""

import json

import pytest

from coldsnap.journal.states import TABLE, Event, Phase, next_phase
from coldsnap.ports import UnsupportedFormat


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
    assert {event for row in TABLE.values() for event in row.on} == set(Event)


@pytest.mark.parametrize("phase", [Phase.COMMITTED, Phase.UNDONE, Phase.IN_DOUBT, Phase.NO_CHANGE])
def test_a_spent_plan_cannot_be_committed_again(phase):
    assert Phase.COMMITTING not in reachable(phase)


def test_an_event_that_the_table_lacks_is_refused():
    with pytest.raises(RuntimeError, match="COMMIT cannot happen in the phase DRAFTING"):
        next_phase(Phase.DRAFTING, Event.COMMIT)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "alter",
    [
        lambda fields: fields["review"]["header"].update(parent="p"),
        lambda fields: fields["changes"][0]["after"].update(type="habit"),
        lambda fields: fields.update(phase="POSTPONED"),
        lambda fields: fields.update(plan=fields.pop("token")),
        lambda fields: fields.update(format=99),
    ],
)
async def test_a_whole_document_that_is_not_understood_is_never_paid_for_or_replaced(host, alter):
    host.start("s", "set a=1;")
    stored = await host.reviews.get((await host.review("s")).review_id)
    alter(fields := json.loads(stored.document))
    await host.reviews.put(foreign := stored.model_copy(update={"document": json.dumps(fields)}))
    with pytest.raises(UnsupportedFormat, match="upgrade"):
        await host.review("s")
    assert (len(host.model.requests), await host.reviews.get(stored.review_id)) == (1, foreign)
