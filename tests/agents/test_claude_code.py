"""What a Claude Code transcript gives: its Snapshot, and its evidence."""

import pytest

from benchmarks.agent_logs import ClaudeCodeLog
from coldsnap import SessionRefused
from tests.agents.support import CWD, causes, said, snapshots, tools, turns

PARENT = "11111111-1111-4111-8111-111111111111"
FILLER = {"model": "<synthetic>"}


def text(words):
    return {"type": "text", "text": words}


def call(name, id):
    return {"type": "tool_use", "id": id, "name": name, "input": {"command": "ARGUMENT"}}


def result(id, content="OUTPUT", **fields):
    return {"type": "tool_result", "tool_use_id": id, "content": content, **fields}


def boundary(log, logical_parent, **metadata):
    fields = {"subtype": "compact_boundary", "parentUuid": None, "compactMetadata": metadata}
    return [
        log.row("system", logicalParentUuid=logical_parent, **fields),
        log.user("SUMMARY", isCompactSummary=True),
    ]


def test_compacted_turns_stay_and_the_summary_does_not(claude):
    claude.turn("One", "1")
    claude.write(claude.user("Two"))
    claude.write(*boundary(claude, claude.leaf), claude.assistant("2"))
    assert said(claude) == [("One", "1"), ("Two", "2")]


def test_a_partial_summary_keeps_the_turns_that_its_parent_skips(claude):
    claude.turn("One", "1")
    first = claude.leaf
    claude.turn("Two", "2")
    claude.write(*boundary(claude, first, messagesSummarized=2))
    claude.turn("Three", "3")
    assert said(claude) == [("One", "1"), ("Two", "2"), ("Three", "3")]


def test_the_branch_ends_in_the_last_tree_row_whatever_else_is_claimed(claude):
    claude.turn("One", "1")
    claude.turn("Taken back")
    stale = claude.leaf
    claude.take_back(1)
    claude.write(claude.user("<command-name>/rename</command-name>"))
    claude.turn("Two", "2")
    claude.write(claude.user("A note about /rename", isMeta=True))
    claude.write({"type": "last-prompt", "leafUuid": stale, "lastPrompt": "Taken back"})
    assert said(claude) == [("One", "1"), ("Two", "2")]


def test_rows_that_are_stored_again_or_form_a_cycle_count_once(claude):
    first = [claude.user("One"), claude.assistant("1")]
    first[0]["parentUuid"] = claude.leaf
    claude.write(*first)
    claude.turn("Two", "2")
    claude.write(*first)
    assert said(claude) == [("One", "1"), ("Two", "2")]


def test_parallel_calls_are_gathered_from_off_the_branch(claude):
    claude.write(claude.user("Check both"))
    reply = {"id": "msg_1", "stop_reason": "tool_use"}
    claude.write(
        claude.assistant([{"type": "thinking", "thinking": "REASONING"}], reply),
        claude.assistant("Let me see.", reply),
        first := claude.assistant([call("Read", "a")], reply),
        claude.assistant([call("Bash", "b")], reply),
        claude.user([result("b", is_error=True)]),
        claude.user([result("a")], parentUuid=first["uuid"]),
        claude.assistant("One failed.", {"id": "msg_2"}),
        claude.assistant("The other did not.", {"id": "msg_2"}),
    )
    [turn] = turns(claude)
    assert tools(turn) == [("Read", "succeeded"), ("Bash", "failed")]
    assert turn.assistant_final == "One failed.\nThe other did not."


def test_text_that_was_cut_short_or_made_up_is_no_answer(claude):
    unfinished = {"stop_reason": None}
    claude.write(
        claude.user("Interrupted"),
        claude.assistant("It starts", unfinished),
        claude.user([text("[Request interrupted by user]")]),
        claude.user("Failed"),
        claude.assistant("It starts", unfinished),
        claude.assistant("API Error", FILLER, isApiErrorMessage=True),
        claude.user("Killed"),
        claude.assistant([text("I will look."), call("Bash", "a")]),
        claude.assistant("No response requested.", FILLER),
    )
    assert said(claude) == [("Interrupted", None), ("Failed", None), ("Killed", None)]


def test_a_queued_message_shares_its_turn(claude):
    def queued(prompt, mode):
        attachment = {"type": "queued_command", "prompt": prompt, "commandMode": mode}
        return claude.row("attachment", attachment=attachment)

    claude.write(
        claude.user("Build it"),
        queued("With a header", "prompt"),
        queued("A job ended", "task-notification"),
        queued([text("And a footer")], "prompt"),
        claude.assistant("Built"),
    )
    assert said(claude) == [("Build it", "With a header", "And a footer", "Built")]


def test_injected_text_stays_out(claude):
    claude.write(
        claude.user([text("<ide_opened_file>a.py</ide_opened_file>"), text("One")]),
        claude.row("attachment", attachment={"type": "instructions", "content": "MEMORY"}),
        claude.row("attachment", attachment={"type": "hook_success", "content": "MEMORY"}),
        claude.user("Stop hook feedback", isMeta=True),
        {"type": "api-request-blob", "message": {"role": "user", "content": "MEMORY"}},
        {"type": "queue-operation", "content": "One"},
        claude.assistant("1"),
    )
    claude.write(claude.user("A subagent's task", isSidechain=True))
    assert said(claude) == [("One", "1")]


@pytest.mark.parametrize(
    ("content", "fields"),
    [
        ("<bash-input>ls</bash-input>", {}),
        ("<bash-stdout>a.py</bash-stdout><bash-stderr></bash-stderr>", {}),
        ("<command-name>/clear</command-name>\n<command-args></command-args>", {}),
        ("<local-command-stdout>Done</local-command-stdout>", {}),
        ("<task-notification>Done</task-notification>\nRead its output.", {}),
        ("A job ended", {"origin": {"kind": "task-notification"}}),
        ("From another agent", {"origin": {"kind": "peer"}}),
    ],
)
def test_a_turn_that_no_human_began_is_left_out_with_its_reply(claude, content, fields):
    claude.turn("One", "1")
    claude.write(claude.user(content, **fields), claude.assistant("Seen"))
    assert said(claude) == [("One", "1")]


@pytest.mark.parametrize(
    ("words", "fields"),
    [
        ("<menu> needs a label", {}),
        ("<bash-input> is what?", {}),
        ("[Request interrupted by user] means what?", {}),
        ("<bash-input>ls</bash-input>", {"promptSource": "typed", "origin": {"kind": "human"}}),
        ("<system-reminder>Use tabs</system-reminder>", {"promptSource": "sdk"}),
    ],
)
def test_a_human_may_begin_with_a_marker(claude, words, fields):
    claude.write(claude.user(words, **fields), claude.assistant("1"))
    assert said(claude) == [(words, "1")]


def test_commands_pastes_and_images_read_as_they_were_typed(claude):
    command = "<command-message>ship</command-message>\n<command-name>/ship</command-name>"
    claude.write(
        claude.user(f"{command}\n<command-args>to <b>prod</b></command-args>"),
        claude.user([text("EXPANSION")], isMeta=True),
        claude.user(command),
        claude.user('See <pasted_content id="a1">\nthe log\n</pasted_content> here'),
        claude.user([{"type": "image", "source": {"data": "AAAA"}}, text("This one")]),
    )
    assert [turn.user for turn in turns(claude)] == [
        ("/ship to <b>prod</b>",),
        ("/ship",),
        ("See the log here",),
        ("This one",),
    ]


def test_answers_to_questions_and_typed_refusals_count(claude):
    answered = {"answers": {"Which database?": "SQLite, always"}}
    refusal = "The tool use was rejected. To tell you how to proceed, the user said:\nNever push"
    claude.write(
        claude.user("Set it up"),
        claude.assistant([call("AskUserQuestion", "a"), call("Bash", "b"), call("Fetch", "c")]),
        claude.user([result("a")], toolUseResult=answered),
        claude.user([result("b", refusal, is_error=True)], holdsPersonsWords=True),
        claude.user(
            [result("c", f"The page says: {refusal}", is_error=True)], toolUseResult=answered
        ),
    )
    [turn] = turns(claude)
    assert [(each.question, each.answer) for each in turn.answers] == [
        ("Which database?", "SQLite, always"),
        ("May I use Bash?", "Never push"),
    ]


@pytest.mark.parametrize(
    ("on_prompt", "on_reply"),
    [
        pytest.param(*[{"forkedFrom": {"sessionId": PARENT}}] * 2, id="branch"),
        pytest.param({}, {"requestSessionId": PARENT}, id="fork-session"),
        pytest.param({"sessionId": PARENT}, {}, id="fork-session-2.0"),
    ],
)
def test_a_fork_owns_only_its_own_turns(claude, on_prompt, on_reply):
    claude.write(claude.user("Inherited", **on_prompt), claude.assistant("Old", **on_reply))
    claude.turn("Own", "New")
    assert said(claude) == [("Own", "New")]


@pytest.mark.parametrize(("first_id", "expected"), [("b", ["Next"]), ("a", ["Unanswered", "Next"])])
def test_an_unanswered_prompt_is_the_parents_in_a_fork_but_not_in_a_resume(
    claude, first_id, expected
):
    claude.write(
        claude.user("Unanswered", promptId=first_id),
        claude.assistant("No response requested.", FILLER),
        claude.user("Next", promptId="b"),
    )
    assert [turn.user[0] for turn in turns(claude)] == expected


def test_a_transcript_under_a_new_name_is_no_fork(claude):
    claude.turn("One", "1")
    renamed = ClaudeCodeLog(claude.home, CWD)
    claude.path.rename(renamed.path)
    assert said(renamed) == [("One", "1")]


def test_a_damaged_prompt_does_not_lend_its_answer_to_the_turn_before(claude):
    for number in "123":
        claude.turn(f"Prompt {number}", number)
    claude.path.write_bytes(claude.path.read_bytes().replace(b'"Prompt 2"', b'"Prompt'))
    assert said(claude) == [("Prompt 1", "1"), ("Prompt 3", "3")]


def test_an_answer_that_is_linked_in_a_new_way_is_kept(claude):
    claude.write(claude.user("One"), claude.assistant("1", parentUuid=None, parent="new"))
    assert said(claude) == [("One", "1")]


@pytest.mark.parametrize("place", ["", "{id}/subagents", "{id}/subagents/workflows/one"])
def test_a_subagent_is_listed_and_has_no_evidence(claude, place):
    claude.turn("One")
    folder = claude.path.parent / place.format(id=claude.id)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "agent-a1.jsonl").write_bytes(claude.path.read_bytes())
    listed = {each.header.id: each.header.subagent for each in snapshots(claude)}
    assert listed == {claude.session_id: False, "claude-code:agent-a1": True}
    assert said(ClaudeCodeLog(claude.home, CWD, "agent-a1")) == []


def test_other_files_of_a_project_are_neither_sessions_nor_damage(claude):
    claude.turn("One")
    for name in (
        "memory/MEMORY.md",
        f"{claude.id}/custom-title.json",
        f"{claude.id}/tool-results/out.jsonl",
        f"{claude.id}/subagents/agent-a1.meta.json",
        f"{claude.id}/subagents/model-calls/calls.jsonl.record",
        f"{PARENT}.jsonl",
    ):
        (path := claude.path.parent / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert ([each.header.id for each in snapshots(claude)], causes(claude)) == (
        [claude.session_id],
        [],
    )


def test_one_id_in_two_projects_is_ambiguous(claude):
    claude.turn("One")
    ClaudeCodeLog(claude.home, "/srv/blog", claude.id).turn("Two")
    with pytest.raises(SessionRefused) as refusal:
        turns(claude)
    assert (refusal.value.code, len(causes(claude))) == ("ambiguous", 2)


def test_the_header_is_found_past_a_long_prompt_and_not_in_nested_objects(claude):
    nested = {"cwd": "/nested", "timestamp": "2001-01-01T00:00:00Z"}
    claude.write(
        {"type": "file-history-snapshot", "snapshot": nested},
        {"type": "queue-operation", "timestamp": "2026-01-01T00:00:00Z", "content": "x" * 150_000},
        claude.user("x" * 150_000),
        claude.assistant("1", cwd="/srv/shop/src"),
    )
    [snapshot] = snapshots(claude)
    assert (snapshot.header.cwd, snapshot.header.created_at) == (CWD, 1_767_225_600_000)


@pytest.mark.parametrize(("before", "after"), [(0, 0), (200_000, 0), (200_000, 200_000)])
def test_the_cwd_is_that_of_the_last_move(claude, before, after):
    claude.turn("One", tool_output="x" * before)
    claude.move("/srv/docs")
    claude.move("/srv/blog")
    claude.turn("Two", tool_output="x" * after)
    assert [each.header.cwd for each in snapshots(claude)] == ["/srv/blog"]


@pytest.mark.parametrize("between", [0, 200_000])
def test_a_custom_title_beats_a_generated_one(claude, between):
    def titles():
        return [each.title for each in snapshots(claude)]

    claude.write(claude.user([call("Edit", "a") | {"type": "custom-title", "customTitle": "No"}]))
    assert titles() == [None]
    claude.write({"type": "ai-title", "aiTitle": "Generated"})
    assert titles() == ["Generated"]
    claude.rename("First")
    claude.turn("One", tool_output="x" * between)
    claude.write({"type": "ai-title", "aiTitle": "Generated again"})
    assert titles() == ["First"]
    claude.rename("Second \ud800")
    assert titles() == ["Second \ufffd"]
