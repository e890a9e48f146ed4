"""What `learn_from="work"` shows, and what it never does."""

import json

import anyio
import pytest

import coldsnap
from benchmarks.agent_logs import ClaudeCodeLog, CodexLog
from benchmarks.quality.__main__ import Recorder, kept, sde_bench
from benchmarks.quality.logs import host_turn, routine
from coldsnap import Work, turn_events
from coldsnap.adapters.inmemory import (
    InMemoryAgents,
    InMemoryMemory,
    InMemoryReviews,
    InMemorySessions,
)
from coldsnap.consolidation import Reviewer
from coldsnap.consolidation.novelty import Conversation
from coldsnap.evidence.commands import prints_content, without_content
from coldsnap.evidence.projection import read_turns
from coldsnap.evidence.work import TURN_BUDGET
from coldsnap.journal.marks import Mark, pack, text_digest
from coldsnap.ports.model import ModelReply
from tests.agents.support import CWD, pipeline_over, port


def work_in(session_id, pipeline):
    async def read():
        async with pipeline as opened:
            frozen = await opened.consolidator.prepare(session_id)
            return coldsnap.project_evidence(frozen, "work").turns

    return [turn.model_dump(by_alias=True).get("work") for turn in anyio.run(read)]


def work_of(events):
    sessions = InMemorySessions()
    sessions.create("s", cwd=CWD, events=events)
    pipeline = coldsnap.open_pipeline(sessions, InMemoryAgents(), InMemoryMemory())
    return work_in("s", pipeline)


def logged_work(log):
    return work_in(log.session_id, pipeline_over(port(log, quiet_for=0)))


def reviews_of(events, *modes, **options):
    """The requests of one review in each mode, and the last plan."""

    async def run():
        sessions, memory, reviews = InMemorySessions(), InMemoryMemory(), InMemoryReviews()
        sessions.create("s", cwd=CWD, events=events)
        sent = []
        async with coldsnap.open_pipeline(sessions, InMemoryAgents(), memory) as pipeline:
            for mode in modes:
                model = Recorder(Keeper())
                reviewer = Reviewer(pipeline, memory, model, reviews, learn_from=mode, **options)
                await reviewer.commit(plan := await reviewer.propose("s"))
                sent.append(model.requests)
                sessions.append("s", [{"type": "session/touched", "data": {}}])
        return sent, plan

    return anyio.run(run)


class Keeper:
    """Keeps what the user said in the first turn."""

    async def complete(self, request):
        turn = json.loads(request.data)["turns"][0]
        record = {"name": "note", "description": "A note", "type": "project"}
        record["content"] = " ".join(turn["user"]) or "Nothing."
        cited = [{"fromSeq": turn["fromSeq"], "toSeq": turn["toSeq"]}]
        changes = [{"action": "put", "record": record, "evidence": cited}]
        return ModelReply(arguments=json.dumps({"outcome": "changes", "changes": changes}))


@pytest.mark.parametrize(
    "command",
    [
        "cat a b",
        "cd x && /usr/bin/curl -f u | jq .",
        "sudo -u app head f",
        "A=1 timeout 5 wget -O- u",
        "bash -lc 'git -C x show HEAD:f'",
        "ssh host \"sh -c 'tail log'\"",
        "make; x=$(cat f)",
        "echo $TOKEN; false",
        "git ls-files | xargs grep x",
        "python - <<E\nprint(open('f').read())\nE",
        "apply_patch <<E\nx\nE",
        "ls missing",
        "cat 'unclosed",
    ],
)
def test_the_output_of_these_is_content(command):
    assert prints_content(command)


@pytest.mark.parametrize(
    "command",
    [
        "pytest -k 'cat and dog' 2>&1 | tail -20 | cat",
        "ls && make  # then cat the log",
        "echo busy >&2; exit 1",
        "cat > t.sh <<E\ncurl u\nE\nsh t.sh",
        "sed -i s/a/b/ f && env A=1 make",
        "docker compose up",
    ],
)
def test_the_output_of_these_is_an_error(command):
    assert not prints_content(command)


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("cat <<-'E' >f\nTEXT\n\tE\nmake", "cat <<-'E' >f\n[omitted text]\n\tE\nmake"),
        ("cat >f <<E\nTEXT", "cat >f <<E\n[omitted text]"),
        ("printf '%s' \"TEXT > x\">>f; make", "printf [omitted text]>>f; make"),
        ("echo TEXT | sudo tee f", "echo [omitted text] | sudo tee f"),
        ("tee f <<< 'TEXT'", "tee f <<< [omitted text]"),
        ("@'\nTEXT\n'@ | Set-Content f", "@'\n[omitted text]\n'@ | Set-Content f"),
        ("echo TEXT | base64 -d > f; make", "echo [omitted text] | base64 -d > f; make"),
        ("python3 -c \"open('f','w').write('TEXT')\"; make", "python3 -c [omitted text]; make"),
        ("node -e 'fs.writeFileSync(\"f\", `TEXT`)'", "node -e [omitted text]"),
        ("python -c 'import shop'", "python -c 'import shop'"),
        ("Set-Content f -Value 'TEXT; x'; make", "Set-Content [omitted text]; make"),
        ("'TEXT' | Out-File f", "[omitted text] | Out-File f"),
        ("echo y | make 2> log", "echo y | make 2> log"),
        ("echo busy >&2; echo $((1 << 2))", "echo busy >&2; echo $((1 << 2))"),
    ],
)
def test_a_command_shows_no_text_that_it_writes(command, shown):
    assert without_content(command) == without_content(shown) == shown


def test_a_long_turn_keeps_its_discovery_and_counts_all_that_it_leaves_out():
    found = [{"run": "tox", "exit": 1, "out": "no py38"}, {"run": "tox -e py312"}]
    [steps] = work_of(host_turn("Go.", [*found, *routine(500)], "Done."))
    assert steps[:2] == (
        {"command": "tox", "status": "failed", "exitCode": 1, "output": "no py38"},
        {"command": "tox -e py312", "status": "succeeded"},
    )
    assert len(json.dumps(steps, separators=(",", ":"), ensure_ascii=False).encode()) <= TURN_BUDGET
    assert sum(step.get("omitted", step.get("times", 1)) for step in steps) == 2 + 500 + 50


def test_repeats_and_runs_of_reads_are_folded():
    tries = [{"run": "make", "exit": 2, "out": f"after {n} s"} for n in (9, 10)]
    [steps] = work_of(host_turn("Go.", [*({"run": f"cat {n}"} for n in range(9)), *tries], "No."))
    assert steps[3:] == (
        {"omitted": 6},
        {"command": "make", "status": "failed", "exitCode": 2, "output": "after 10 s", "times": 2},
    )


def test_a_private_passage_reaches_no_step_of_its_turn_or_a_later_one():
    first = host_turn("Use <private>db kestrel9</private>.", [{"run": "ping db"}], "Done.")
    later = host_turn("Again.", [{"run": "ping kestrel9", "note": "<private>a</private>"}], "Done.")
    assert work_of(first + later) == [
        None,
        ({"command": "ping [REDACTED]", "status": "succeeded"},),
    ]


def test_a_dsh_command_that_exits_non_zero_has_failed():
    def call(name, text, error=False, **arguments):
        block = {"type": "tool-call", "id": "c", "name": name, "arguments": json.dumps(arguments)}
        content = [{"type": "reasoning", "text": "Hm."}, {"type": "text", "text": name}, block]
        result = {"toolCallId": "c", "isError": error, "content": [{"type": "text", "text": text}]}
        return [
            {"type": "assistant/message", "data": {"message": {"content": content}}},
            {"type": "tool/result", "data": {"message": result}, "surfaceOp": "append"},
        ]

    start, user, end = turn_events(user="Go.")
    calls = call("bash", "boom\n[exit code: 3]", command="make")
    calls += call("write", 'Error: the user rejected tool "write"', True, file_path=f"{CWD}/a")
    calls += call("mcp__x", "page\n[exit code: 3]", True, command="other")
    assert work_of([start, user, *calls, end]) == [
        (
            {"note": "bash"},
            {"command": "make", "status": "failed", "exitCode": 3, "output": "boom"},
            {"note": "write"},
            {"tool": "write", "paths": ("a",), "status": "refused"},
            {"note": "mcp__x"},
        )
    ]


def test_a_codex_command_that_was_left_running_ends_as_its_last_poll_says(tmp_path):
    log = CodexLog(tmp_path, CWD)

    def call(id, name, output, **arguments):
        request = log.response(
            "function_call", name=name, arguments=json.dumps(arguments), call_id=id
        )
        return request, log.response("function_call_output", call_id=id, output=output)

    log.write(
        *log.user("Go."),
        *call("a", "exec_command", "Process running with session ID 7\nOutput:\n", cmd="make"),
        *call("b", "exec_command", "Process running with session ID 8\nOutput:\n", cmd="serve"),
        *call("c", "write_stdin", "Process exited with code 2\nOutput:\nboom", session_id=7),
    )
    assert logged_work(log) == [
        (
            {"command": "make", "status": "failed", "exitCode": 2, "output": "boom"},
            {"command": "serve", "status": "started"},
        )
    ]


def test_a_projects_folder_named_memory_is_not_the_agents(tmp_path):
    log = ClaudeCodeLog(tmp_path, CWD)
    given = {"file_path": (path := "/home/ann/projects/shop/memory/a.md"), "content": "TEXT"}
    log.write(
        log.user("Go."),
        log.assistant([{"type": "tool_use", "id": "c", "name": "Write", "input": given}]),
        log.user([{"type": "tool_result", "tool_use_id": "c", "content": "ok"}]),
    )
    assert logged_work(log) == [({"tool": "Write", "paths": (path,), "status": "succeeded"},)]


@pytest.mark.parametrize("feedback", ["", "\nUser feedback on this plan: Go."])
def test_a_plan_that_opens_a_cleared_context_was_approved(tmp_path, feedback):
    log = ClaudeCodeLog(tmp_path, CWD)
    opening = log.user(f"Implement:\n\nUse cents.{feedback}", planContent="Use cents.")
    log.write(opening, log.assistant("Done."))

    async def read():
        async with pipeline_over(port(log, quiet_for=0)) as pipeline:
            frozen = await pipeline.consolidator.prepare(log.session_id)
        return [coldsnap.project_evidence(frozen, mode).turns for mode in ("words", "work")]

    [words], [work] = anyio.run(read)
    assert "cents" not in words.model_dump_json()
    assert (work.user, work.work[0].approved_plan) == (("Go.",) * bool(feedback), "Use cents.")


def test_work_of_the_wrong_type_is_refused():
    with pytest.raises(TypeError, match="paths"):
        turn_events(tools=[("edit", True, Work(paths="a.py"))])


@pytest.mark.parametrize("modes", [("words", "work"), ("work", "words")])
def test_only_work_sends_steps_and_a_switch_sends_nothing_again(modes):
    events = host_turn("Go.", [{"run": "make lint", "exit": 1}], "Done.")
    ([first], again), _ = reviews_of(events, *modes)
    assert ("make lint" in first.data, again) == (modes[0] == "work", [])


def test_a_turn_in_pieces_sends_each_step_once_within_the_budget():
    steps = [{"plan": '"\N{GRINNING FACE}' * 900}]
    steps += [{"run": f"make t{n}", "exit": 1, "out": '"' * 200} for n in range(8)]
    events = host_turn("Go.", steps, "Done.")
    [requests], _ = reviews_of(events, "work", max_request_bytes=12 << 10)
    turns = [turn for each in requests for turn in json.loads(each.data)["turns"]]
    plan, *sent = [step for turn in turns for step in turn.get("work", ())]
    assert len(requests) > 2
    assert plan["approvedPlan"].endswith("[omitted: the rest]")
    assert sent == list(work_of(events)[0][1:])
    assert max(len(each.model_dump_json().encode()) for each in requests) <= 12 << 10


def test_a_persons_paste_keeps_its_ends_and_the_agents_does_not():
    paste = f"```\nFIRST{'é' * 9000}MIDDLE{'é' * 9000}LAST\n```"
    [[request]], _ = reviews_of(turn_events(user=paste, assistant=paste), "words")
    [turn] = json.loads(request.data)["turns"]
    assert [word in turn["user"][0] for word in ("FIRST", "MIDDLE", "LAST")] == [True, False, True]
    assert turn["assistantFinal"] == "[omitted code block: 36023 bytes]"


def test_the_benchmark_scores_what_a_model_kept(capsys):
    cases = [{"user": "Use pnpm.", "keep": "pnpm", "junk": "Use"}, {"user": "Hi.", "keep": "tabs"}]
    talks = [[{"role": "user", "text": text}] for text in ("Seven retries.", "Hello.", "Hi.")]
    tasks = [{"rule": "seven retries", "relevant": [0]}, {"rule": "tabs", "relevant": [1]}]
    assert anyio.run(kept, cases, Keeper())
    assert anyio.run(sde_bench, {"conversations": talks, "tasks": tasks}, Keeper(), None)
    assert capsys.readouterr().out.splitlines()[1:] == [
        "work: kept 1 of 2 to keep, 1 of 1 not to keep",
        "sde-bench: 1 of 2 rules kept, 1 records from 1 decoys",
    ]


def test_a_mark_of_format_1_still_covers_a_turn_with_a_paste():
    async def freeze():
        sessions = InMemorySessions()
        sessions.create("s", cwd=CWD, events=turn_events(user=f"See:\n```\n{'x' * 5000}\n```"))
        async with coldsnap.open_pipeline(sessions, InMemoryAgents(), InMemoryMemory()) as pipeline:
            return await pipeline.consolidator.prepare("s")

    frozen = anyio.run(freeze)
    conversation = Conversation(read_turns(frozen), frozen.events)
    digest = text_digest("user", "See:\n[omitted code block: 5008 bytes]")
    assert len(conversation.to_send("")) == 1
    assert (
        conversation.to_send(pack([Mark(0, 2, str(frozen.events[0].time), (digest,), exact=False)]))
        == []
    )
