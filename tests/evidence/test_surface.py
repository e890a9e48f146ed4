from hypothesis import given
from hypothesis import strategies as st

from coldsnap.evidence.surface import Surface


@given(st.lists(st.none() | st.tuples(st.integers(0, 12), st.integers(0, 12)), max_size=30))
def test_the_surface_is_a_list_with_slices_replaced(ops):
    surface, model = Surface(), []
    for seq, op in enumerate(ops):
        if op is None:
            surface.append(seq, seq)
            model.append(seq)
            continue
        start, end = (model[index] if index < len(model) else index for index in op)
        surface.replace(start, end, seq, seq)
        if start in model and end in model[model.index(start) :]:
            model[model.index(start) : model.index(end) + 1] = [seq]
        else:
            model.append(seq)
    assert list(surface) == model
    assert [seq for seq in range(len(ops)) if surface.get(seq) is not None] == sorted(model)


def test_a_long_log_can_be_compacted_one_message_at_a_time():
    """At this length a walk over the places already emptied would run into the suite's timeout."""
    surface, count = Surface(), 200_000
    for seq in range(count):
        surface.append(seq, seq)
    summary = 0
    for seq in range(1, count):
        surface.replace(summary, seq, count + seq, count + seq)
        summary = count + seq
    assert list(surface) == [summary]
