import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldsnap.evidence.values import Evidence
from coldsnap.ports import Event
from coldsnap.ports.turns import turn_events
from tests.evidence.logs import (
    END,
    START,
    assistant,
    call,
    call_block,
    checkpoint,
    evidence_of,
    replacing,
    result,
    turns_of,
    user,
)


def test_the_wire_form_is_the_documented_one_and_reads_back():
    evidence = evidence_of(turn_events(user="Use tabs.", tools=["read"]))
    wire = evidence.model_dump_json(by_alias=True)
    assert wire == (
        '{"turns":[{"fromSeq":0,"toSeq":4,"user":["Use tabs."],"summaries":[],'
        '"assistantFinal":null,"tools":[{"name":"read","status":"succeeded"}]}]}'
    )
    assert Evidence.model_validate_json(wire) == evidence


def test_only_the_human_the_answer_and_the_outcomes_are_kept():
    events = [
        START,
        {"type": "agent/inbox/spliced", "data": user("Fix it.")["data"]},
        {**user("private"), "type": "system/message"},
        user("Fix it.", "Today."),
        user("private", kind="agent-instructions"),
        assistant("private", call_block("a", "read")),
        call("a", "read"),
        result("a", isError=True),
        user(" Quickly. "),
        assistant({"type": "reasoning", "text": "private"}, "Fixed.", "Enjoy."),
        END,
    ]
    assert turns_of(events) == [
        {
            "seqs": (0, 10),
            "user": ["Fix it.\nToday.", "Quickly."],
            "final": "Fixed.\nEnjoy.",
            "tools": ["read:failed"],
        }
    ]


def test_a_turn_ends_at_its_end_the_next_start_or_the_end_of_the_log():
    note = {"type": "note", "data": {}}
    events = [user("a"), START, user("b"), note, START, END, note, assistant("c"), START, user("d")]
    assert [turn["seqs"] for turn in turns_of([*events, note])] == [(0, 0), (1, 3), (7, 7), (8, 10)]


def test_a_last_message_that_calls_a_tool_is_no_answer():
    events = [START, user("Go."), assistant("Early."), assistant("Wait.", call_block("a", "bash"))]
    assert turns_of([*events, call("a", "bash")]) == [{"seqs": (0, 4), "user": ["Go."]}]


def test_a_reply_that_was_cut_off_is_kept_as_far_as_it_went():
    assert turns_of([assistant("It holds", interrupted=True)])[0]["final"] == "It holds"


@pytest.mark.parametrize(
    ("data", "status"),
    [
        ({"message": {"toolCallId": "a"}}, "succeeded"),
        ({"message": {"toolCallId": "a", "isError": True}}, "failed"),
        ({"message": {"toolCallId": "a"}, "error": {"code": "E"}}, "failed"),
        ({"message": {"toolCallId": "a"}, "error": None}, "succeeded"),
        ({"message": {"source": {"callId": "a"}, "content": [{"isError": True}]}}, "failed"),
        ({"message": {"source": {"callId": "a"}, "content": [{"isError": False}]}}, "succeeded"),
        ({"callId": "a", "isError": True, "content": []}, "failed"),
    ],
)
def test_a_result_is_read_in_every_spelling(data, status):
    events = [call("a", "bash"), {"type": "tool/result", "data": data}]
    assert turns_of(events)[0]["tools"] == [f"bash:{status}"]


def test_a_repaired_call_is_named_from_the_assistants_message():
    events = [START, assistant(call_block("a", "deploy")), result("a", isError=True), result("b")]
    assert turns_of(events)[0]["tools"] == ["deploy:failed", "unknown:succeeded"]


def test_a_call_pruned_in_a_later_turn_counts_once_where_it_was_made():
    first = [START, call("a", "read"), result("a"), call("b", "bash"), result("b"), END]
    pruning = [result("a", op=replacing(2, 2)), result("a", op=replacing(9, 9))]
    assert turns_of([*first, START, call("a", "edit"), result("a"), *pruning, END]) == [
        {"seqs": (0, 5), "tools": ["read:succeeded", "bash:succeeded"]},
        {"seqs": (6, 11), "tools": ["edit:succeeded"]},
    ]


@pytest.mark.parametrize(
    ("op", "source"),
    [
        (replacing(1, 2), {}),
        (replacing(1, 2), {"kind": "plugin", "plugin": "compact"}),
        ({"op": "replace", "start": 1, "end": 2}, {"kind": "plugin", "plugin": "compact"}),
    ],
    ids=["v4", "v3", "v0"],
)
def test_a_summary_stands_in_for_what_it_replaced(op, source):
    summary = {"type": "compaction/summary", "data": {"compactionId": "c", "summary": ["Bare."]}}
    events = [START, user("a"), assistant("b"), END, summary]
    events.append(checkpoint("Wrapped.", op, compactionId="c", **source))
    assert turns_of(events) == [{"seqs": (5, 5), "summaries": ["Bare."]}]


def test_a_stretch_is_found_by_position_and_a_summary_can_replace_another():
    events = [user("a"), user("b"), user("c"), checkpoint("A.", replacing(0, 0))]
    assert turns_of([*events, checkpoint("A and B.", replacing(3, 1))]) == [
        {"seqs": (2, 2), "user": ["c"]},
        {"seqs": (4, 4), "summaries": ["A and B."]},
    ]


def test_injected_context_is_no_summary_even_when_it_replaces():
    events = [user("old", kind="goal"), user("new", kind="goal", op=replacing(0, 0))]
    assert turns_of(events) == []


def test_a_fork_has_only_its_own_turns_but_can_compact_its_parents():
    parent = [START, user("a"), call("a", "read"), result("a"), END]
    own = [START, result("a", op=replacing(3, 3)), user("b"), END]
    assert turns_of(parent + own, inherited=5) == [{"seqs": (5, 8), "user": ["b"]}]
    assert turns_of([*parent, *own, checkpoint("All.", replacing(1, 7))], inherited=5) == [
        {"seqs": (9, 9), "summaries": ["All."]}
    ]


def test_a_fork_made_in_mid_turn_owns_neither_its_start_nor_its_open_calls():
    events = [START, user("a"), call("a", "fork"), result("a", isError=True), user("b"), END]
    assert turns_of(events, inherited=3) == [{"seqs": (3, 5), "user": ["b"]}]


def test_a_subagents_prompt_is_not_human_text():
    events = turn_events(user="Count the files.", assistant="Two.")
    assert turns_of(events, subagent=True) == [{"seqs": (0, 3), "final": "Two."}]


def test_a_message_without_a_surface_op_counts_beside_those_with_one():
    marked = [START, user("a"), call("a", "read"), result("a"), result("a"), assistant("b"), END]
    events = [{"type": event["type"], "data": event["data"]} for event in marked]
    assert turns_of(events) == [
        {"seqs": (0, 6), "user": ["a"], "final": "b", "tools": ["read:succeeded"]}
    ]
    assert turns_of([*events, user("c")]) == [*turns_of(events), {"seqs": (7, 7), "user": ["c"]}]


def test_the_oldest_spellings_are_read():
    steering = {**user("Stop."), "type": "steering/message"}
    flat = {"type": "assistant/message", "data": {"content": "Stopped."}, "surfaceOp": "append"}
    assert turns_of([START, steering, flat]) == [
        {"seqs": (0, 2), "user": ["Stop."], "final": "Stopped."}
    ]


def test_gaps_in_seq_are_kept_and_inherited_is_still_a_count():
    events = [user("a"), user("b"), user("c"), checkpoint("C.", replacing(30, 30))]
    events = [{**event, "seq": 10 * number} for number, event in enumerate(events, 1)]
    assert turns_of(events, inherited=1) == [
        {"seqs": (20, 20), "user": ["b"]},
        {"seqs": (40, 40), "summaries": ["C."]},
    ]


def test_only_events_that_matter_are_decoded(monkeypatch):
    decoded, to_dict = [], Event.to_dict
    monkeypatch.setattr(Event, "to_dict", lambda self: decoded.append(self.type) or to_dict(self))
    evidence_of([START, {"type": "assistant/chunk", "data": {}}, user("a"), END])
    assert decoded == ["turn/start", "user/message"]


KEYS = ["message", "content", "source", "kind", "type", "text", "name", "id", "callId", "isError"]
KEYS += ["toolCallId", "compactionId", "summary", "error", "plugin"]
WORDS = ["user", "text", "tool-call", "compact", "compact-checkpoint", "append", "", "\ud800"]
TYPES = ["turn/start", "turn/end", "user/message", "assistant/message", "tool/call", "tool/result"]
SEQS = st.integers(-1, 8)
JSON = st.recursive(
    st.none() | st.booleans() | SEQS | st.sampled_from(WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner),
    max_leaves=6,
)
SAMPLES = [user("a"), assistant("b", call_block("a", "c")), call("a", "c"), result("a")]
SAMPLES += [checkpoint("d", replacing(0, 0), compactionId="c")]


def each_place_holding(junk, value):
    yield junk
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from ({**value, key: changed} for changed in each_place_holding(junk, inner))
    elif isinstance(value, list):
        for index, inner in enumerate(value):
            for changed in each_place_holding(junk, inner):
                yield [*value[:index], changed, *value[index + 1 :]]


@pytest.mark.parametrize(
    "junk", [None, True, 7, 0.5, "\ud800", [], [[]], {}, {"op": []}], ids=ascii
)
def test_junk_in_any_place_of_a_message_spares_the_next_turn(junk):
    for sample in SAMPLES:
        for changed in each_place_holding(junk, sample):
            if isinstance(changed, dict) and isinstance(changed.get("type"), str):
                evidence = evidence_of([*SAMPLES, changed, *turn_events(user="Last.")])
                assert json.loads(evidence.model_dump_json())["turns"][-1]["user"] == ["Last."]


EVENTS = st.fixed_dictionaries(
    {"type": st.sampled_from([*TYPES, "compaction/summary"])},
    optional={"data": JSON, "seq": SEQS, "surfaceOp": JSON | st.builds(replacing, SEQS, SEQS)},
)


@given(st.lists(EVENTS | st.sampled_from(SAMPLES), max_size=10), st.integers(0, 11))
def test_any_log_gives_evidence_that_reads_back(events, inherited):
    evidence = evidence_of(events, inherited=inherited)
    assert Evidence.model_validate_json(evidence.model_dump_json(by_alias=True)) == evidence


QUESTIONS = {
    "questions": [{"id": "db", "question": "Which database?"}, {"id": "x", "question": "?"}]
}
REPLY = json.dumps(
    {"answers": [{"id": "db", "selected": ["Other"], "custom": "DuckDB"}, {"id": "x"}]}
)


@pytest.mark.parametrize("arguments", [QUESTIONS, json.dumps(QUESTIONS)])
@pytest.mark.parametrize(
    "reply",
    [
        result("q", content=REPLY),
        result(
            "q", content=[{"type": "tool-result", "content": [{"type": "text", "text": REPLY}]}]
        ),
        user(REPLY, kind="user-question-reply"),
    ],
)
def test_an_answer_is_evidence_with_its_question(arguments, reply):
    data = {"callId": "q", "name": "ask_user_question", "arguments": arguments}
    events = [START, {"type": "tool/call", "data": data}, reply, END]
    [turn] = evidence_of(events).turns
    assert turn.model_dump()["answers"] == (
        {"question": "Which database?", "answer": "Other\nDuckDB"},
    )
    assert not any(turn.answers for turn in evidence_of(events, subagent=True).turns)


def test_another_tools_result_is_never_an_answer():
    [turn] = evidence_of([START, call("q", "read"), result("q", content=REPLY), END]).turns
    assert turn.answers == ()


@pytest.mark.parametrize(
    ("time", "date"), [(86_400_001.5, "1970-01-02T00:00:00.001Z"), (1e300, None), (None, None)]
)
def test_a_turn_is_dated_by_when_the_human_spoke(time, date):
    events = [START, user("a") | {"time": time}, END | {"time": 10**12}]
    assert evidence_of(events).turns[0].date == date
