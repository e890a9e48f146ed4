"""Reviews from a Host's own store of 0.2 keep their meaning. Never regenerate `format2.json`."""

import json
from pathlib import Path

import pytest

from tests.consolidation.host import record
from tests.loops import anyio_backend  # noqa: F401 - for pytest to find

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
    await host.reviewer().manager.import_reviews({e["review_id"]: e["document"] for e in stored})
    [committed] = (each["review_id"] for each in stored if each["session_id"] == "committed")
    await host.reviewer().review_all(idle=0)
    assert sorted(host.model.sent) == [[f"set left=1;{FILLER}"], ["set tool=pip;"]]
    assert await host.remembered() == {"tool": "uv", "paid": "1", "left": "1"}
    await host.reviewer().undo(committed)
    assert await host.remembered() == {"paid": "1", "left": "1"}
