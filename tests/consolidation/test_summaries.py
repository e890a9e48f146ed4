"""A summary repeats old statements in a new place. They stay as old as they were."""

from datetime import UTC, datetime

import pytest

from coldsnap import turn_events
from coldsnap.consolidation.screening import shareable_turns
from coldsnap.runtime.clock import now
from tests.consolidation.host import WORKSPACE, proposal, put
from tests.loops import anyio_backend  # noqa: F401 - for pytest to find

pytestmark = pytest.mark.anyio

JANUARY, MARCH, JUNE = (datetime(2025, month, 1, tzinfo=UTC) for month in (1, 3, 6))


def compact_in_a_turn(host, summary, user, at):
    host.sessions.append("s", turn_events(summary=summary, user=user, assistant="Yes.", time=at))


@pytest.mark.parametrize("how", ["by hand", "undo"])
@pytest.mark.parametrize(
    ("user", "kept"), [("Fix the test.", {}), ("set indent=tabs;", {"indent": "tabs"})]
)
async def test_a_new_message_beside_a_summary_does_not_say_it_again(host, how, user, kept):
    host.start("s", "set indent=tabs;", at=MARCH)
    receipt = await host.review("s")
    await (host.reviewer().undo(receipt.review_id) if how == "undo" else host.write())
    host.say("s", "Thanks.", at=now() + 1000)
    compact_in_a_turn(host, "set indent=tabs;", user, now() + 2000)
    await host.review("s")
    assert await host.remembered() == kept


@pytest.mark.parametrize("user", [None, "Go on."])
@pytest.mark.parametrize(
    ("old", "in_june", "summary", "kept"),
    [
        ("set tool=install with pip;", "Install it.", "set tool=install with pip;", "uv"),
        ("drop tool;", "Fix the test.", "drop tool;", "uv"),
        ("set tool=install with pip;", "Back to pip.", "set tool=install with pip;", "pip"),
        ("set tool=install with pip;", "Take bun now.", "set tool=install with bun;", "bun"),
    ],
)
async def test_a_resumed_session_does_not_make_its_old_statements_new(
    host, user, old, in_june, summary, kept
):
    host.start("s", "set tool=conda;", at=JANUARY)
    await host.review("s")
    host.say("s", old, at=JANUARY)
    await host.review("s")
    host.start("march", "set tool=install with uv;", at=MARCH)
    await host.review("march")
    host.say("s", in_june, at=JUNE)
    compact_in_a_turn(host, summary, user, JUNE)
    await host.review("s")
    assert await host.remembered() == {"tool": f"install with {kept}"}


async def test_a_later_part_does_not_put_an_older_statement_over_a_newer_one(host):
    host.start("s", "set tool=uv;" + " filler" * 900, at=MARCH)
    host.say("s", "set tool=pip;" + " filler" * 900, at=JANUARY)
    await host.review("s", max_request_bytes=16_384)
    assert (await host.remembered(), len(host.model.requests)) == ({"tool": "uv"}, 2)


async def test_a_repetition_is_not_lost_in_a_summary(host):
    for at, tool in (JANUARY, "pip"), (MARCH, "uv"):
        (host.start if at is JANUARY else host.say)("s", f"set tool={tool};", at=at)
        await host.review("s")
    host.say("s", "set tool=pip;", at=JUNE)
    await host.compact("s", "In the end: set tool=pip;")
    await host.review("s")
    assert await host.remembered() == {"tool": "pip"}


async def test_a_reply_in_other_words_than_any_text_has_the_date_of_its_turn(host):
    host.start("march", "set tool=uv;", at=MARCH)
    await host.review("march")
    host.start("s", "Hello.", at=JANUARY)
    compact_in_a_turn(host, "They greeted.", "Nimm das andere.", JUNE)
    host.model.script = [lambda data: proposal(put("tool", "bun", data["turns"][-1]))]
    await host.review("s")
    assert await host.remembered() == {"tool": "bun"}


@pytest.mark.parametrize("forgotten", [False, True])
async def test_a_forks_summary_does_not_retell_a_forgotten_parent(host, monkeypatch, forgotten):
    host.start("parent", "set client=acme;")
    host.start("fork", "set client=acme;", "Go on.")
    inspect = host.sessions.inspect
    inherited = len((await inspect("parent")).events)
    await host.compact("fork", "They said: set client=acme;")
    host.say("fork", "set tool=uv;")

    async def inspect_with_a_fork(session_id):
        found = await inspect(session_id)
        return found.model_copy(update={"inherited": inherited if session_id == "fork" else 0})

    monkeypatch.setattr(host.sessions, "inspect", inspect_with_a_fork)
    manager = host.reviewer().manager
    if forgotten:
        await manager.forget_session(WORKSPACE, "parent")
    await host.review("fork")
    [request] = host.model.requests
    [searchable] = await shareable_turns(
        [await host.pipeline.consolidator.prepare("fork")], manager
    )
    for shown in request.data, repr(searchable):
        assert ("acme" in shown, "tool=uv" in shown) == (not forgotten, True)
