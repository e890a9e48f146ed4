"""Evidence of Sessions that real DSH releases wrote, against what those releases say of them."""

import gzip
import json
from operator import itemgetter

import pytest

from coldsnap.evidence.redaction import redact
from tests.evidence.logs import evidence_of, turns_of


@pytest.fixture(scope="module")
def sessions(corpus):
    paths = sorted(corpus.glob("*/expected/*.json.gz"))
    assert len(paths) >= 50
    return {
        f"{path.parts[-3]}/{path.name.removesuffix('.json.gz')}": json.loads(
            gzip.decompress(path.read_bytes())
        )
        for path in paths
    }


def options(view):
    subagent = view["header"].get("origin") == "subagent"
    return {"inherited": view["inheritedEventCount"], "subagent": subagent}


def content(events, view):
    turns = turns_of(events, **options(view))
    return [{name: value for name, value in turn.items() if name != "seqs"} for turn in turns]


def own_surface(view, kind):
    seqs = [seq for seq in sorted(view["surfaceSeqs"]) if seq >= view["inheritedEventCount"]]
    return [view["events"][seq] for seq in seqs if view["events"][seq]["type"] == kind]


def test_the_evidence_is_what_the_host_has_on_its_surface(sessions):
    for name, view in sessions.items():
        turns = evidence_of(view["events"], **options(view)).turns
        messages = own_surface(view, "user/message")
        human = [
            redact("\n".join(map(itemgetter("text"), event["data"]["content"]))).strip()
            for event in messages
            if event["data"]["source"]["kind"] == "user" and not options(view)["subagent"]
        ]
        summaries = [
            event["data"]["content"][1]["text"]
            for event in messages
            if event["surfaceOp"] != "append"
        ]
        failures = ["error" in event["data"] for event in own_surface(view, "tool/result")]
        tools = [tool for turn in turns for tool in turn.tools]
        assert [text for turn in turns for text in turn.user] == human, name
        assert [text for turn in turns for text in turn.summaries] == summaries, name
        assert [tool.status == "failed" for tool in tools] == failures, name
        assert "unknown" not in [tool.name for tool in tools], name


def test_an_old_format_gives_the_evidence_of_its_migration_to_v4(sessions):
    migrated = {name: view for name, view in sessions.items() if "events" in view.get("asV4", {})}
    assert len(migrated) >= 35
    for name, view in migrated.items():
        v4 = view["asV4"]
        assert content(view["events"], view) == content(v4["events"], v4), name


def test_only_compaction_changes_a_turn_that_has_ended(sessions):
    for name, view in sessions.items():
        events, before = view["events"], []
        for count, event in enumerate(events, 1):
            if event["type"] == "compaction/summary":
                before = []
            elif event["type"] == "turn/end":
                now = turns_of(events[:count], **options(view))
                assert now[: len(before)] == before, name
                before = now


def test_nested_compaction_leaves_the_outer_summary(sessions):
    assert turns_of(sessions["dsh-0.2.1rc2/session-nested-compaction"]["events"])[0] == {
        "seqs": (4, 40),
        "final": "Both builds match.",
    }
