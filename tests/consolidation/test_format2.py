"""Reviews stored in today's format keep their meaning. Never regenerate `format2.json`."""

import json
from pathlib import Path

import pytest

from coldsnap.ports.reviews import StoredReview
from tests.consolidation.host import record

pytestmark = pytest.mark.anyio

MARCH = 1_740_787_200_000
FILLER = " filler" * 900


def converse(host):
    host.start("committed", "set tool=uv; password: hunter2", at=MARCH)
    host.start("half-drafted", f"set paid=1;{FILLER}", f"set left=1;{FILLER}", at=MARCH)
    host.start("older", "set tool=pip;", at=MARCH - 1)


async def test_marks_dates_answers_and_undo_are_read_back(host):
    converse(host)
    await host.write(record("tool", "uv"))
    stored = json.loads(Path(__file__).with_name("format2.json").read_text())
    reviews = {each.session_id: each for each in map(StoredReview.model_validate, stored)}
    for review in reviews.values():
        await host.reviews.put(review)
    await host.reviewer().review_all(idle=0)
    assert sorted(host.model.sent) == [[f"set left=1;{FILLER}"], ["set tool=pip;"]]
    assert await host.remembered() == {"tool": "uv", "paid": "1", "left": "1"}
    await host.reviewer().undo(reviews["committed"].review_id)
    assert await host.remembered() == {"paid": "1", "left": "1"}
