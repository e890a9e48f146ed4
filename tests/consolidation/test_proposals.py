"""A proposal is untrusted."""

import json

import pytest

from coldsnap.consolidation import ReviewFailed
from coldsnap.consolidation.prompt import INSTRUCTIONS
from tests.consolidation.host import delete, proposal, put, record
from tests.loops import anyio_backend  # noqa: F401 - for pytest to find

pytestmark = pytest.mark.anyio

TURN = {"fromSeq": 0, "toSeq": 3}
GOOD = put("a", "Fine.", TURN)
SECRET = "gh" + "p_" + "a1B2" * 9

INVALID = {
    "not JSON": ("{", "Invalid JSON"),
    "too deep": ('{"changes":' + "[" * 100_000, "Invalid JSON"),
    "two calls": ("[{},{}]", "one call"),
    "unknown key": (proposal(GOOD) | {SECRET: 1}, "Extra inputs"),
    "unknown record key": (proposal(put("a", "x", TURN, path="/etc")), "Extra inputs"),
    "global memory": (proposal({"action": "replace-global", "content": "x"}), "replace-global"),
    "no changes": ({"outcome": "changes", "changes": []}, "outcome must"),
    "hidden changes": (proposal(GOOD) | {"outcome": "no-change"}, "outcome must"),
    "a path": (proposal(put("../a", "x", TURN)), "single hyphens"),
    "the index": (proposal(put("memory", "x", TURN)), "single hyphens"),
    "long name": (proposal(put("a" * 101, "x", TURN)), "at most 100"),
    "two lines": (proposal(put("a", "x", TURN, description="a\nb")), "one line"),
    "blank": (proposal(put("a", " ", TURN)), "blank"),
    "huge": (proposal(put("a", "x" * 40_000, TURN)), "at most 32768"),
    "many": (proposal(*(put(f"a{n}", "x", TURN) for n in range(201))), "at most 200"),
    "type": (proposal(put("a", "x", TURN, type="user")), "feedback"),
    "uncited": (proposal(GOOD | {"evidence": []}), "at least 1"),
    "other turn": (proposal(put("a", "x", {"fromSeq": 0, "toSeq": 2})), "not a turn"),
    "false for 0": (proposal(put("a", "x", {"fromSeq": False, "toSeq": 3})), "integer"),
    "twice": (proposal(put("old", "x", TURN), delete("old", TURN)), "same record"),
    "absent": (proposal(GOOD, delete("B b", TURN)), "no record can have"),
}


@pytest.mark.parametrize("case", INVALID)
async def test_an_invalid_proposal_gets_one_more_chance(host, case):
    arguments, words = INVALID[case]
    await host.write(record("old", "Kept."))
    host.start("s", "Hello.")
    host.model.script = [arguments, arguments, arguments, proposal(GOOD)]
    with pytest.raises(ReviewFailed, match=words) as failure:
        await host.review("s")
    assert (failure.value.code, len(host.model.requests)) == ("invalid-proposal", 2)
    assert SECRET not in str(failure.value)
    assert await host.remembered() == {"old": "Kept."}

    correction = host.model.requests[1].correction
    assert words in correction.problem
    assert isinstance(json.loads(correction.arguments), dict)
    assert (await host.review("s")).state == "committed"


async def test_a_turn_that_was_reviewed_before_cannot_be_cited(host):
    host.start("s", "Hello.")
    await host.review("s")
    host.say("s", "Again.")
    host.model.script = [proposal(GOOD)] * 2
    with pytest.raises(ReviewFailed, match="not a turn"):
        await host.review("s")


async def test_a_proposal_is_redacted_before_anything_is_stored(host):
    host.start("s", "Hello.")
    host.model.script = [proposal(put("a", f"Use {SECRET}", TURN, description=SECRET))]
    await host.review("s")
    assert await host.remembered() == {"a": "Use [REDACTED]"}
    assert SECRET not in repr(await host.entries())


async def test_a_record_given_back_as_shown_is_no_change(host):
    await host.write(record("a", f"Use {SECRET}"))
    host.start("s", "Hello.")
    host.model.script = [proposal(put("a", "Use [REDACTED]", TURN))]
    assert (await host.review("s")).state == "no-change"
    assert await host.remembered() == {"a": f"Use {SECRET}"}


async def test_the_prompts_example_has_the_right_shape_but_cannot_be_copied_into_memory(host):
    example = json.loads(next(line for line in INSTRUCTIONS.splitlines() if '"put"' in line))
    copied = put("NAME", "THE TEXT", TURN, description="ONE LINE", type="feedback")
    assert example["changes"][0] | {"evidence": [TURN]} == copied
    host.start("s", "Hello.")
    host.model.script = [proposal(copied)] * 2
    with pytest.raises(ReviewFailed, match="single hyphens"):
        await host.review("s")
