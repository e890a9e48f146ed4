"""No answer is bought twice, and none is bought that could not be kept."""

import errno
import json
from contextlib import nullcontext, suppress

import pytest

from coldsnap.adapters.inmemory import InMemoryMemory
from coldsnap.adapters.markdown import MarkdownMemory
from coldsnap.consolidation import ModelError, ReviewFailed, StalePlan, Usage, workflow
from coldsnap.pipeline import open_pipeline
from coldsnap.ports import BackendError, workspace_for
from tests.consolidation.host import obey, proposal, put, record
from tests.loops import anyio_backend, on_both_loops  # noqa: F401 - for pytest to find

pytestmark = pytest.mark.anyio

BUDGET = {"max_request_bytes": 16_384}
FILLER = " filler" * 1000


def long_turns(names):
    return [f"set {name}=1;{FILLER}" for name in names]


def asked(host):
    return "".join(texts[0][4] for texts in host.model.sent)


async def test_a_retry_pays_only_for_the_parts_whose_records_have_changed(host):
    host.start("s", *long_turns("abcd"), at=2**41)
    host.model.script = [obey, obey, obey, ModelError("down")]
    with pytest.raises(ReviewFailed):
        await host.review("s", **BUDGET)
    await host.write(record("b", "Mine."), record("other", "Mine."))
    assert (await host.reviewer(**BUDGET).preview("s")).requests == 2
    await host.review("s", **BUDGET)
    assert asked(host) == "abcd" + "bd"
    assert await host.remembered() == dict.fromkeys("abcd", "1") | {"other": "Mine."}


async def test_asking_stops_when_the_session_drifts_and_the_answer_is_kept(host):
    host.start("s", *long_turns("abc"))
    host.model.script = [lambda data: host.say("s", *long_turns("d")) or obey(data)]
    with pytest.raises(ReviewFailed) as failure:
        await host.review("s", **BUDGET)
    assert (failure.value.code, asked(host)) == ("source-changed", "a")
    await host.review("s", **BUDGET)
    assert asked(host) == "abcd"


@pytest.mark.parametrize("turns", [long_turns("abcde"), ["set a=1;" + FILLER * 6]])
async def test_a_session_past_max_parts_advances_on_each_run(host, turns):
    host.start("s", *turns)
    reviewer, states = host.reviewer(max_parts=2, **BUDGET), []
    for run in 1, 2, 3:
        states += [each.state for each in (await reviewer.review_all(idle=0)).receipts]
        assert len(host.model.requests) == min(2 * run, 5)
    assert states == ["evidence-too-large", "evidence-too-large", "committed"]
    assert "".join(text for texts in host.model.sent for text in texts) == "".join(turns)


async def test_a_batch_stops_after_three_failures_in_a_row(host):
    for number in range(20):
        host.start(f"s{number}", "Hi.")
    host.model.script = [ModelError("HTTP 401", cause="key-refused")] * 20
    batch = await host.reviewer().review_all(idle=0)
    assert (len(host.model.requests), batch.stopped.cause) == (3, "key-refused")
    assert [each.reason for each in batch.skipped] == ["stopped"] * 17


async def test_a_long_outage_costs_few_requests_and_leaves_the_order_alone(host):
    said = [f"Day {day}." for day in range(20)]
    for day, text in enumerate(said, 1):
        host.start(f"s{day}", text, at=day * 86_400_000)
    for _ in range(8):
        host.model.requests.clear()
        host.model.script = [ModelError("refused", cause="unreachable")] * 20
        assert (await host.reviewer().review_all(idle=0)).stopped
        assert 3 <= len(host.model.requests) <= 5
    host.model.requests.clear()
    host.model.script = []
    await host.reviewer().review_all(idle=0)
    assert host.model.sent == [[text] for text in said]


@pytest.mark.parametrize("bad", [3, 5])
async def test_sessions_that_always_fail_do_not_stop_the_others_for_ever(host, bad):
    def refuse_some(data):
        return ModelError("HTTP 500") if data["turns"][0]["user"] == ["Bad."] else obey(data)

    for number, text in enumerate(["Bad."] * bad + ["set a=1;", "set b=2;"]):
        host.start(f"s{number}", text)
    host.model.script = [refuse_some] * 99
    for _ in range(10):
        await host.reviewer().review_all(idle=0)
    assert await host.remembered() == {"a": "1", "b": "2"}


async def test_every_answered_request_counts_and_a_pause_is_no_success(host):
    host.start("s", "Hi.")
    host.model.script = ["{", ModelError("HTTP 400")] * 5
    for _ in range(5):
        batch = await host.reviewer().review_all(idle=0)
    assert len(host.model.requests) == 6
    assert [(each.reason, each.failed) for each in batch.skipped] == [("keeps-failing", True)]


async def test_failures_under_a_clock_that_was_ahead_do_not_last_until_then(host, monkeypatch):
    host.start("s", "Hi.")
    host.model.script = [ModelError("timed out", billed=True)] * 3
    with monkeypatch.context() as patch:
        patch.setattr("time.time_ns", lambda: 2**62)
        for _ in range(3):
            await host.reviewer().review_all(idle=0)
    assert [r.state for r in (await host.reviewer().review_all(idle=0)).receipts] == ["no-change"]


async def test_new_revisions_spend_no_limit_and_pile_up_no_reviews(host):
    for name in "abc":
        host.start(name, "Hi.")
    await host.reviewer().review_all(idle=0)
    for run in range(3):
        for name in "abc":
            host.touch(name)
        host.start(f"new{run}", "New.")
        await host.reviewer().review_all(idle=0, limit=1)
        assert len(host.model.requests) == 4 + run
        assert sum(each.header.id == "a" for each in await host.entries()) == 2


async def test_a_session_that_moves_to_another_workspace_is_not_paid_for_again(host):
    class Elsewhere(InMemoryMemory):
        async def resolve(self, cwd):
            return workspace_for("/srv")

    host.start("s", "Hi.")
    await host.review("s")
    host.memory = Elsewhere()
    async with open_pipeline(host.sessions, host.agents, host.memory) as host.pipeline:
        assert (await host.review("s")).cause == "nothing-new"


@pytest.mark.parametrize("step", ["find_new_turns", "PendingWork"])
async def test_a_session_that_exhausts_memory_fails_alone(host, monkeypatch, step):
    real = getattr(workflow, step)

    def greedy(first, *rest, **options):
        if getattr(first, "frozen", first).session_id == "huge":
            raise MemoryError
        return real(first, *rest, **options)

    monkeypatch.setattr(workflow, step, greedy)
    host.start("huge", "Hi.")
    host.start("small", "Hi.")
    batch = await host.reviewer().review_all(idle=0)
    assert [each.session_id for each in batch.receipts] == ["small"]
    assert [(each.reason, each.failed) for each in batch.skipped] == [("limit-exceeded", True)]


async def test_a_memory_that_cannot_be_written_is_found_first(host, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, words)

    words = "No space left"
    host.memory = MarkdownMemory(tmp_path)
    host.start("s", "set a=1;")
    monkeypatch.setattr("os.fsync", refuse)
    with pytest.raises(BackendError, match=words):
        await host.review("s")
    assert host.model.requests == []
    assert words in (await host.memory.problems())[0].cause


@pytest.mark.parametrize("then_undone", [False, True])
@on_both_loops
async def test_a_commit_that_another_process_recovered_is_committed(host, monkeypatch, then_undone):
    async def overtaken(*args, **options):
        monkeypatch.setattr(host.memory, "commit_once", commit_once)
        await host.reviewer().review_all(idle=0, limit=0)
        if then_undone:
            await host.reviewer().undo(plan.review_id)
        return await commit_once(*args, **options)

    host.start("s", "set a=1;")
    plan, commit_once = await host.reviewer().propose("s"), host.memory.commit_once
    monkeypatch.setattr(host.reviews, "lock", lambda name: nullcontext())
    monkeypatch.setattr(host.memory, "commit_once", overtaken)
    assert (await host.reviewer().commit(plan)).state == ("undone" if then_undone else "committed")
    assert (await host.reviewer().undo(plan.review_id)).state == "undone"
    assert await host.remembered() == {}


@pytest.mark.parametrize("late", [obey, lambda data: ModelError("down")])
@on_both_loops
async def test_a_lock_lost_during_a_request_overwrites_no_receipt(host, monkeypatch, late):
    async def overtaken(data):
        await host.review("s")
        return late(data)

    host.start("s", "set a=1;")
    monkeypatch.setattr(host.reviews, "lock", lambda name: nullcontext())
    host.model.script = [overtaken]
    with suppress(StalePlan, ReviewFailed):
        await host.review("s")
    receipt = await host.latest("s")
    assert receipt.state == "committed"
    await host.reviewer().undo(receipt.review_id)
    assert await host.remembered() == {}


@on_both_loops
async def test_a_lock_lost_just_before_the_write_overwrites_no_receipt(host, monkeypatch):
    async def overtaken(workspace):
        monkeypatch.setattr(host.memory, "read", read)
        await host.reviewer().commit(plan)
        return await read(workspace)

    host.start("s", "set a=1;")
    plan, read = await host.reviewer().propose("s"), host.memory.read
    monkeypatch.setattr(host.reviews, "lock", lambda name: nullcontext())
    monkeypatch.setattr(host.memory, "read", overtaken)
    assert (await host.reviewer().commit(plan)).state == "committed"
    assert (await host.reviewer().undo(plan.review_id)).state == "undone"


class TestContext:
    @staticmethod
    def narrow(host, size):
        def answer(data):
            if len(json.dumps(data)) > size:
                usage = Usage(input_tokens=7)
                return ModelError("cut", billed=True, cause="context-too-small", usage=usage)
            return obey(data)

        host.model.script, host.model.identity = [answer] * 99, "narrow"

    async def test_parts_shrink_until_they_fit_and_the_size_is_remembered(self, host):
        self.narrow(host, 10_000)
        host.start("s", *long_turns("abcdef"))
        receipt = await host.review("s")
        assert list(await host.remembered()) == list("abcdef")
        assert receipt.usage.input_tokens % 100 == 7 * sum(
            len(each.data) > 10_000 for each in host.model.requests
        )
        host.model.requests.clear()
        host.start("t", *long_turns("gh"))
        await host.review("t")
        assert 0 < max(len(each.data) for each in host.model.requests) <= 10_000

    async def test_a_context_too_small_for_any_part_loses_no_turn(self, host):
        self.narrow(host, 10)
        host.start("s", *long_turns("ab"))
        with pytest.raises(ReviewFailed) as failure:
            await host.review("s")
        assert (failure.value.receipt.cause, len(host.model.requests)) == ("context-too-small", 3)
        assert (await host.reviewer().preview("s")).turns == 2


CHANGES = [put("a", "1", {"fromSeq": 0, "toSeq": 3})]


@pytest.mark.parametrize(
    "arguments",
    [
        json.dumps(json.dumps(proposal(*CHANGES))),
        json.dumps({"outcome": "changes", "changes": json.dumps(CHANGES)}),
        json.dumps(proposal(*map(json.dumps, CHANGES))),
        json.dumps(proposal(CHANGES[0] | {"evidence": json.dumps(CHANGES[0]["evidence"])})),
    ],
)
async def test_a_proposal_encoded_twice_needs_no_correction(host, arguments):
    host.start("s", "Hello.")
    host.model.script = [arguments]
    await host.review("s")
    assert (await host.remembered(), len(host.model.requests)) == ({"a": "1"}, 1)
