import copy
import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldsnap import Event, EventLog, SessionRefused
from coldsnap.ports._internal import jsontext
from tests.strategies import json_values


def depth(value):
    if isinstance(value, dict | list):
        return 1 + max(map(depth, value.values() if isinstance(value, dict) else value), default=0)
    return 0


@given(json_values)
def test_any_json_value_survives_an_event(value):
    event = Event(seq=1, type="a", time=2, data=value, extra=value)
    [stored] = EventLog([jsontext.encode(event.to_dict())])
    assert stored.to_dict() == {"seq": 1, "type": "a", "time": 2, "data": value, "extra": value}
    assert (stored, hash(stored)) == (event, hash(event))


@given(json_values, st.integers(1, 9))
def test_nesting_is_measured_exactly_wherever_the_text_is_cut(value, slice_size):
    text = json.dumps([value]).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(jsontext, "_SLICE", slice_size)
        assert jsontext.nests_deeper(text, depth(value))
        assert not jsontext.nests_deeper(text, depth(value) + 1)


def test_a_log_is_a_sequence_that_can_be_sent_to_another_process():
    events = [Event(seq=seq, type="a") for seq in range(3)]
    log = EventLog(jsontext.encode(event.to_dict()) for event in events)
    assert (log[-1], log[1:], len(log), list(reversed(log))) == (
        events[2],
        events[1:],
        3,
        events[::-1],
    )
    assert log != events[:2]
    assert pickle.loads(pickle.dumps(log)) == copy.deepcopy(log) == tuple(events)
    assert pickle.loads(pickle.dumps(SessionRefused("live", "s"))).code == "live"
