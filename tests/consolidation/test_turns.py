"""Which turns are sent, and in how many requests."""

import json

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coldsnap import ToolUse, Turn
from coldsnap.adapters.openai import OpenAIModel
from coldsnap.consolidation import ModelError, ReviewFailed, novelty
from coldsnap.consolidation.packing import MIN_REQUEST_BYTES, Background, Packer, length, piece
from coldsnap.ports.turns import turn_events
from tests.consolidation.host import obey, proposal, put, record
from tests.loops import anyio_backend, on_both_loops  # noqa: F401 - for pytest to find

BUDGET = 16_384
FILLER = " filler" * 1000


def turn(text):
    return turn_events(user=text, assistant="Noted.")


def summary(text, start, end):
    data = {"source": {"kind": "compact-checkpoint"}, "content": [{"type": "text", "text": text}]}
    op = {"op": "replace", "startSeq": start, "endSeq": end}
    return {"type": "user/message", "data": data, "surfaceOp": op}


@pytest.mark.anyio
class TestReviewedTurns:
    async def test_a_resumed_session_sends_only_its_new_turns(self, host):
        host.start("s", "one", "two")
        await host.review("s")
        host.touch("s")
        assert (await host.review("s")).cause == "nothing-new"
        host.say("s", "three")
        await host.review("s")
        assert host.model.sent == [["one", "two"], ["three"]]

    async def test_a_repetition_is_a_turn_of_its_own(self, host):
        host.start("s", "yes", "yes")
        await host.review("s")
        host.say("s", "yes")
        await host.review("s")
        assert host.model.sent == [["yes", "yes"], ["yes"]]
        assert json.loads(host.model.requests[1].data)["turns"][0]["fromSeq"] == 8

    async def test_a_renumbered_log_costs_nothing_and_a_rewritten_turn_is_new(self, host):
        host.start("s", "yes", "two", "yes")
        await host.review("s")
        padding = [{"type": "note"}] * 7
        host.sessions.replace("s", padding + turn("yes") + turn("two") + turn("yes"))
        assert (await host.review("s")).cause == "nothing-new"
        host.sessions.replace("s", turn("yes") + turn("other"))
        await host.review("s")
        assert host.model.sent[1:] == [["other"]]

    async def test_an_open_turn_is_sent_again_only_if_it_gains_text(self, host):
        start, user, call, result, answer, end = turn_events(
            user="go", assistant="Done.", tools=["bash"]
        )
        host.sessions.create("s", cwd="/srv/shop", events=[start, user, call])
        await host.review("s")
        host.sessions.append("s", [result])
        assert (await host.review("s")).cause == "nothing-new"
        host.sessions.append("s", [answer, end])
        await host.review("s")
        assert host.model.sent == [["go"], ["go"]]

    async def test_a_summary_of_reviewed_turns_is_not_new_and_hides_no_repetition(self, host):
        host.start("s", "yes", "two")
        await host.review("s")
        later = [{**event, "time": 1} for event in turn("yes")]
        host.sessions.append("s", [summary("So far.", 1, 5), *later])  # Leaves half of "two".
        await host.review("s")
        turns = json.loads(host.model.requests[1].data)["turns"]
        assert [(t["summaries"], t["user"]) for t in turns] == [([], ["yes"])]

    async def test_undone_turns_come_back_only_on_request(self, host):
        host.start("s", "kept")
        await host.review("s")
        host.say("s", "set a=1;")
        reviewer = host.reviewer()
        await reviewer.undo((await host.review("s")).review_id)
        assert (await host.review("s")).state == "undone"
        host.touch("s")
        assert (await host.review("s")).cause == "nothing-new"
        await reviewer.commit(await reviewer.propose("s", redo=True))
        assert (await reviewer.propose("s", redo=True)).receipt.state == "committed"
        assert host.model.sent == [["kept"], ["set a=1;"], ["set a=1;"]]


@pytest.mark.anyio
class TestParts:
    async def test_later_parts_see_earlier_changes_and_all_merge(self, host):
        host.start("s", "set a=1; set b=1;" + FILLER, "set a=2; drop b;" + FILLER)
        seen = []
        plan = await host.reviewer(max_request_bytes=BUDGET).propose("s", on_progress=seen.append)
        shown = json.loads(host.model.requests[1].data)["workspaceRecords"]
        assert [each["name"] for each in shown] == ["a", "b"]
        [change] = plan.changes
        assert (change.before, change.after.content, len(change.evidence)) == (None, "2\n", 2)
        assert [(p.done, p.total, p.usage.input_tokens) for p in seen] == [
            (0, 2, 0),
            (1, 2, 100),
            (2, 2, 200),
        ]

    async def test_a_retry_carries_on_from_the_part_that_failed(self, host):
        host.start("s", *(f"set {name}=1;{FILLER}" for name in "abc"))
        host.model.script = [obey, ModelError("429")]
        with pytest.raises(ReviewFailed):
            await host.review("s", max_request_bytes=BUDGET)
        assert await host.remembered() == {}
        assert (await host.reviewer().preview("s")).turns == 2
        await host.review("s", max_request_bytes=BUDGET)
        assert [texts[0][4] for texts in host.model.sent] == list("abbc")
        assert list(await host.remembered()) == list("abc")

    async def test_a_turn_cut_short_by_a_failure_goes_on_where_it_stopped(self, host):
        host.start("s", text := "start" + FILLER * 3 + " end")
        host.model.script = [obey, ModelError("429")]
        with pytest.raises(ReviewFailed):
            await host.review("s", max_request_bytes=BUDGET)
        await host.review("s", max_request_bytes=BUDGET)
        assert (
            "".join(each for texts in host.model.sent[:1] + host.model.sent[2:] for each in texts)
            == text
        )

    async def test_memory_past_the_budget_is_abridged_and_kept_safe(self, host):
        records = [record(f"r{n}", FILLER[:1500]) for n in range(200)]
        await host.write(*records, record("zebra", "Deploy with kubernetes."))
        host.start("s", "kubernetes is gone: set zebra=Use nomad.;")
        host.model.script = [lambda data: proposal(put("r99", "Blind.", data["turns"][0]))]
        await host.review("s", max_request_bytes=BUDGET)
        data = json.loads(host.model.requests[0].data)
        assert (
            len(data["workspaceRecords"] + data["abridgedRecords"]) + data["recordsNotListed"]
            == 201
        )
        assert "not shown in full" in host.model.requests[1].correction.problem
        memory = await host.remembered()
        assert (len(memory), memory["zebra"], memory["r99"]) == (201, "Use nomad.", FILLER[:1500])

    async def test_no_http_body_is_past_the_budget_not_even_a_correction(self, host, endpoint):
        await host.write(*(record(f"r{n}", '"\\\n见' * 200) for n in range(20)))
        host.start("s", '"\\\x01😀' * 1500)
        host.model = OpenAIModel(base_url=endpoint.url, model="m" * 200)
        endpoint.script = [{f'{n}"\x01😀' * 99: 1 for n in range(9)}, obey, {"x": "y" * 300}]
        assert (await host.review("s", max_request_bytes=BUDGET)).state == "no-change"
        assert BUDGET * 0.8 < max(map(len, endpoint.bodies)) <= BUDGET

    @on_both_loops
    @pytest.mark.usefixtures("threads")
    async def test_a_long_projection_leaves_the_loop_free_and_can_be_cancelled(
        self, host, monkeypatch
    ):
        host.start("s", *["hello"] * 200)
        project, ended = novelty.read_turns, []

        def project_once_cancelled(frozen, learn_from):
            anyio.from_thread.run_sync(scope.cancel)  # Raises unless this is a worker thread.
            ended.append(project(frozen))

        monkeypatch.setattr(novelty, "read_turns", project_once_cancelled)
        with anyio.CancelScope() as scope:
            await host.review("s")
        assert (scope.cancelled_caught, ended) == (True, [])


texts = st.builds(
    lambda unit, n: unit * n,
    st.text('a "\\\n\x01见😀', min_size=1, max_size=5),
    st.integers(1, 900),
)
tools = st.integers(0, 150).map(
    lambda n: [ToolUse(name=f"t{i}", status="failed") for i in range(n)]
)
shapes = st.tuples(
    st.lists(texts, min_size=1, max_size=3), st.lists(texts, max_size=1), st.none() | texts, tools
)


@settings(max_examples=40)
@given(st.lists(shapes, min_size=1, max_size=4), st.lists(texts, max_size=4))
def test_every_character_is_sent_once_and_in_order(shapes, contents):
    turns = [
        Turn(
            from_seq=n, to_seq=n, user=user, summaries=summaries, assistant_final=final, tools=used
        )
        for n, (user, summaries, final, used) in enumerate(shapes)
    ]
    records = [record(f"r{n}", f"x{content}") for n, content in enumerate(contents)]
    packer, rest, pieces = Packer(MIN_REQUEST_BYTES), turns, []
    while rest:
        part = packer.next_part(rest, records, lambda name: None, Background())
        assert part.size <= MIN_REQUEST_BYTES
        pieces += map(Turn.model_validate, json.loads(part.request.data)["turns"])
        *whole, last = part.turns
        cut, *later = rest[len(whole) :]
        rest = [piece(cut, length(last), length(cut))] * (length(last) < length(cut)) + later

    def flat(turns):
        return [
            [(t.from_seq, item) for t in turns for item in items(t)]
            for items in (
                lambda t: "".join(t.user),
                lambda t: "".join(t.summaries),
                lambda t: t.assistant_final or "",
                lambda t: t.tools,
            )
        ]

    assert flat(pieces) == flat(turns)
