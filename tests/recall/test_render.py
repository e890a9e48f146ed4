"""What an agent is given when not all of it fits."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from coldsnap.memory.render import SEARCH_HINT, names_in, render
from coldsnap.memory.results import Hit
from tests.consolidation.host import record


def entry(name, day, type="project", scope="workspace", size=100):
    date = datetime(2030, 1, 1, tzinfo=UTC) + timedelta(days=day)
    return Hit(record=record(name, "x" * size, type=type), scope=scope, date=date)


def test_old_feedback_and_then_the_newest_are_kept():
    facts = [entry(f"fact-{day:02}", day) for day in range(1, 50)]
    rendered = render(
        [*facts, entry("rule", 0, "feedback")], max_bytes=1024, search_hint=SEARCH_HINT
    )
    assert names_in(rendered.text) == {"rule", "fact-49", "fact-48", "fact-47", "fact-46"}
    assert rendered.left_out[:2] == ("fact-45", "fact-44")
    assert "45 more left out for lack of room: fact-45, " in rendered.text
    assert "coldsnap memory search" in rendered.text


@pytest.mark.parametrize("date", [None, datetime(2030, 1, 1, tzinfo=UTC)])
def test_where_dates_do_not_tell_the_last_written_is_newest(date):
    entries = [
        entry(f"fact-{n:02}", 0).model_copy(update={"date": date, "written_at": n})
        for n in range(50)
    ]
    assert names_in(render(entries, max_bytes=700).text) == {"fact-49", "fact-48"}


def test_a_flood_of_feedback_gives_way_to_later_facts_only():
    rules = [entry(f"rule-{day}", day, "feedback") for day in range(1, 50)]
    shown = names_in(render([*rules, entry("old", 0), entry("new", 60)], max_bytes=2048).text)
    assert {"new", "rule-49"} <= shown
    assert not {"old", "rule-1"} & shown


def test_global_memory_is_kept_but_leaves_room():
    shared = [entry(f"g{day}", day, scope="global") for day in range(50)]
    text = render([*shared, *(entry(f"w{n}", 0) for n in range(50))], max_bytes=2048).text
    assert "## g49 (project, global)" in text
    assert len(names_in(text)) >= text.count("global)")


def test_relevance_beats_kind_and_age():
    entries = [entry(f"rule-{day}", day, "feedback") for day in range(1, 50)]
    wanted = entry("wanted", 0, "reference")
    assert "wanted" in names_in(render([*entries, wanted], max_bytes=512, relevant=[wanted]).text)


def test_a_skipped_file_is_named_even_with_no_records():
    assert "1 skipped as unreadable: a\\nb.md" in render([], skipped=["a\nb.md"]).text


@given(
    st.lists(st.tuples(st.sampled_from(["feedback", "project"]), st.integers(1, 900)), max_size=20),
    st.lists(st.text(max_size=200), max_size=3),
    st.integers(512, 3000),
)
def test_the_budget_holds_and_each_record_is_shown_or_counted(kinds, skipped, budget):
    entries = [entry(f"r{n}", n % 3, type, size=size) for n, (type, size) in enumerate(kinds)]
    rendered = render(entries, max_bytes=budget, skipped=skipped)
    assert len(rendered.text.encode()) <= budget
    names = [*names_in(rendered.text), *rendered.left_out]
    assert sorted(names) == sorted(each.record.name for each in entries)


def test_pinned_then_repeated_then_stated_then_observed():
    def marked(name, day, **traits):
        return entry(name, day).model_copy(update=traits)

    entries = [marked(f"seen-{day}", day, kind="observed") for day in range(9, 30)]
    entries += [marked("said", 3), marked("again", 2, repeats=1), marked("pin", 1, pinned=True)]
    text = render(entries, max_bytes=1024).text
    titles = [line.split()[1] for line in text.splitlines() if line.startswith("## ")]
    assert titles == ["pin", "again", "said", "seen-29"]
    assert "left out for lack of room: seen-28, " in text
