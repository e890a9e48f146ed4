from datetime import UTC, datetime

import pytest

from coldsnap import ToolUse
from coldsnap.ports.turns import turn_events
from tests.evidence.logs import evidence_of, turns_of


def test_identical_turns_can_be_concatenated():
    events = turn_events(user=["a", "b"], assistant="c", tools=["read", "read"])
    turn = {"user": ["a", "b"], "final": "c", "tools": ["read:succeeded"] * 2}
    assert turns_of(events + events) == [{"seqs": (0, 8), **turn}, {"seqs": (9, 17), **turn}]


def test_the_events_are_the_same_each_time_and_share_nothing():
    turn_events(user="a")[0]["data"]["changed"] = True
    assert turn_events(user="a")[0] == {"type": "turn/start", "data": {}}
    assert turn_events(user="a", tools=["b"]) == turn_events(user="a", tools=["b"])
    assert not any("seq" in event for event in turn_events(user="a", assistant="b", tools=["c"]))


def test_every_argument_is_optional():
    assert turns_of(turn_events()) == []
    assert turns_of(turn_events(assistant="a", tools=None)) == [{"seqs": (0, 2), "final": "a"}]


@pytest.mark.parametrize(
    "tools",
    [
        ["read", ("bash", False)],
        [["read", "succeeded"], ["bash", "failed"]],
        [{"name": "read"}, {"name": "bash", "status": "failed"}],
        {"read": True, "bash": "failed"},
        [ToolUse(name="read", status="succeeded"), ToolUse(name="bash", status="failed")],
    ],
)
def test_tools_can_be_given_in_several_forms(tools):
    assert turns_of(turn_events(tools=tools))[0]["tools"] == ["read:succeeded", "bash:failed"]


@pytest.mark.parametrize(
    ("tools", "expected"),
    [
        ("read", ["read:succeeded"]),
        ({"name": "read", "status": "failed"}, ["read:failed"]),
        ({"name": "read"}, ["read:succeeded"]),
        (("read", "failed"), ["read:failed"]),
        (("read", False), ["read:failed"]),
        (("read", "bash"), ["read:succeeded", "bash:succeeded"]),
    ],
)
def test_one_tool_needs_no_list(tools, expected):
    assert turns_of(turn_events(tools=tools))[0]["tools"] == expected


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"user": b"a"}, TypeError, "user must be a string or a list, not bytes"),
        ({"user": ["a", None]}, TypeError, "each user message must be a string"),
        ({"assistant": ["a"]}, TypeError, "assistant must be a string or None, not list"),
        ({"tools": {"a", "b"}}, TypeError, "tools must be a string or a list, not set"),
        ({"tools": [7]}, TypeError, "each tool must be a name"),
        ({"tools": [{"name": "a", "ok": False}]}, TypeError, "'name' and 'status' alone"),
        ({"tools": [(7, True)]}, TypeError, "name must be a string"),
        ({"tools": [" "]}, ValueError, "must not be blank"),
        ({"tools": [("a", 0)]}, ValueError, "status of tool 'a' must be 'succeeded', 'failed'"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        turn_events(**arguments)


def test_a_turn_can_have_a_time_a_summary_and_answers():
    moment = datetime(2025, 3, 1, tzinfo=UTC)
    events = turn_events(summary="So far.", answers=[("Why?", "Speed.")], time=moment)
    assert evidence_of(events).turns[0].model_dump(exclude_defaults=True) == {
        "from_seq": 0,
        "to_seq": 3,
        "date": "2025-03-01T00:00:00Z",
        "answers": ({"question": "Why?", "answer": "Speed."},),
        "summaries": ("So far.",),
    }


@pytest.mark.parametrize("wrong", [{"time": "today"}, {"summary": 1}, {"answers": ["ab"]}])
def test_a_wrong_time_summary_or_answer_is_named(wrong):
    with pytest.raises(TypeError, match=next(iter(wrong)).removesuffix("s")):
        turn_events(**wrong)
