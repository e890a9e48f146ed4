"""Stated and observed records, the turn before as context, and global records."""

import json
from datetime import UTC, datetime

import pytest

from coldsnap.consolidation import ReviewFailed
from coldsnap.memory import GLOBAL
from coldsnap.ports.turns import Work, turn_events
from tests.consolidation.endpoint import completion
from tests.consolidation.host import CWD, WORKSPACE, delete, proposal, put, record, suggest

pytestmark = pytest.mark.anyio

MARCH, APRIL, MAY = (datetime(2025, month, 1, tzinfo=UTC) for month in (3, 4, 5))
QUESTION = "Shall I always run the linter?"


@pytest.fixture
def anyio_backend():
    return "asyncio"


async def learn(host, session, said, name, content, *, at=None, type="project", **fields):
    """A review of work, in which the model proposes one change."""

    def answer(data):
        turn = data["turns"][0]
        change = put(name, content, turn, type=type) if content else delete(name, turn)
        return proposal(change | fields)

    host.start(session, said, at=at)
    host.model.script = [answer]
    return await host.review(session, learn_from="work", global_memory=True)


async def found(host, name):
    return await host.reviewer().manager.get(WORKSPACE, name)


def last_sent(host):
    return json.loads(host.model.requests[-1].data)


@pytest.mark.parametrize(
    ("quote", "kind"),
    [
        ("always use tabs", "stated"),
        ("always use spaces", "observed"),
        ("Noted.", "observed"),
        *((empty, "observed") for empty in (None, "", " ", ",")),
        *((fragment, "observed") for fragment in ("e", "ways use", "use tab")),
    ],
)
async def test_only_the_persons_own_words_make_a_rule(host, quote, kind):
    await learn(host, "s", "Well, always\nuse tabs", "tabs", "Tabs.", type="feedback", quote=quote)
    kept = await found(host, "tabs")
    text = (await host.reviewer().manager.render(WORKSPACE)).text
    assert (kept.kind, kept.record.type == "feedback") == (kind, kind == "stated")
    assert ("not an order" in text) == (kind == "observed")


@pytest.mark.parametrize(
    ("said", "quote", "kind"),
    [
        ("以后请用uv安装依赖", "请用uv安装", "stated"),
        ("以后请用uv安装依赖", "uv", "stated"),
        (f"```\n{'x ' * 9000}\n```", "omitted from this code block", "observed"),
        ("See password: hunter2hunter2", "REDACTED", "observed"),
    ],
    ids=["unspaced", "between scripts", "omission", "redaction"],
)
async def test_a_quote_is_of_any_script_but_of_no_mark_of_ours(host, said, quote, kind):
    await learn(host, "s", said, "a", "Use uv.", quote=quote)
    assert (await found(host, "a")).kind == kind


async def test_a_quote_must_be_of_a_cited_turn(host):
    host.start("s", "use tabs", "fix the build")
    host.model.script = [lambda d: proposal(put("a", "Tabs.", d["turns"][1]) | {"quote": "tabs"})]
    await host.review("s", learn_from="work")
    assert (await found(host, "a")).kind == "observed"


@pytest.mark.parametrize("content", ["Port 9.", None])
async def test_an_observation_changes_only_observed_records(host, content):
    await learn(host, "1", "it is 80", "said", "Port 80.", at=MARCH, quote="it is 80")
    await learn(host, "2", "go", "seen", "Port 81.", at=MARCH)
    assert (await learn(host, "3", "go", "said", content, at=APRIL)).held_back == ("said",)
    await learn(host, "4", "go", "seen", content, at=APRIL)
    assert await host.remembered() == {"said": "Port 80."} | ({"seen": content} if content else {})
    assert {each["name"]: each["kind"] for each in last_sent(host)["workspaceRecords"]} == {
        "said": "stated",
        "seen": "observed",
    }


async def test_only_the_person_repeats_a_rule_or_confirms_an_observation(host):
    await learn(host, "1", "go", "a", "Use uv.", at=MARCH)
    host.start("echo", "set a=Use uv.;", at=MARCH)
    await host.review("echo")
    assert (await found(host, "a")).kind == "observed"
    await learn(host, "2", "use uv", "a", "Use uv.", at=APRIL, quote="use uv")
    await learn(host, "3", "go", "a", "Use uv.", at=MAY)
    kept = await found(host, "a")
    assert (kept.kind, kept.repeats, kept.date) == ("stated", 0, APRIL)
    await learn(host, "4", "use uv", "twin", "Use uv.", at=MAY, quote="use uv")
    assert (await found(host, "a")).repeats == 1
    await host.reviewer().manager.forget_session(WORKSPACE, "4")
    assert (await found(host, "a")).repeats == 0


async def test_undo_and_forgetting_bring_the_kind_back(host):
    await learn(host, "1", "go", "a", "Port 81.", at=MARCH)
    manager = host.reviewer().manager
    edit = await manager.edit(WORKSPACE, "a", content="Port 82.")
    assert (await found(host, "a")).kind == "stated"
    await manager.undo(edit.id)
    assert (await found(host, "a")).kind == "observed"
    await learn(host, "2", "it is 83", "a", "Port 83.", quote="it is 83")
    assert (await found(host, "a")).kind == "stated"
    await manager.forget_session(WORKSPACE, "2")
    assert (await found(host, "a")).kind == "observed"


async def test_switching_mode_pays_for_nothing(host):
    host.start("s", "set a=1;")
    await host.review("s")
    await host.review("s", learn_from="work")
    [request] = host.model.requests
    assert "quote" not in json.dumps(request.tool.parameters)


def ask(host, **options):
    host.start("s")
    events = turn_events(user="set a=1;", assistant="x " * 5000 + QUESTION, time=MARCH, **options)
    host.sessions.append("s", events)


@pytest.mark.parametrize("learn_from", ["words", "work"])
async def test_the_end_of_the_turn_before_is_context_that_cannot_be_cited(host, learn_from):
    ask(host)
    await host.review("s")
    earlier = last_sent(host)["turns"][0]
    host.say("s", "yes, always")
    host.model.script = [proposal(put("lint", "Lint.", earlier))] * 2
    with pytest.raises(ReviewFailed, match="not a turn you were given"):
        await host.review("s", learn_from=learn_from)
    context = last_sent(host)["contextBefore"]
    assert context.endswith(QUESTION)
    assert len(context) <= 1500


@pytest.mark.parametrize("how", ["declined", "undone", "session", "record"])
async def test_no_context_from_what_was_turned_down_or_forgotten(host, how):
    ask(host)
    reviewer = host.reviewer()
    plan = await reviewer.propose("s")
    await (reviewer.discard if how == "declined" else reviewer.commit)(plan)
    if how == "undone":
        await reviewer.undo(plan.review_id)
    elif how == "session":
        await reviewer.manager.forget_session(WORKSPACE, "s")
    elif how == "record":
        await reviewer.manager.forget_record(WORKSPACE, "a")
    host.say("s", "yes, always")
    await host.review("s")
    assert host.model.sent[-1] == ["yes, always"]
    assert QUESTION not in host.model.requests[-1].data


async def test_no_context_from_an_excluded_place(host, tmp_path):
    host.start("s", cwd=str(tmp_path))
    asking = turn_events(user="look there", assistant=QUESTION)
    asking[0]["data"]["cwds"] = [str(private := tmp_path / "private")]
    private.mkdir()
    host.sessions.append("s", asking)
    await host.review("s")
    host.say("s", "yes, always")
    await host.review("s", exclude=[str(private)])
    assert host.model.sent[-1] == ["yes, always"]
    assert QUESTION not in host.model.requests[-1].data


async def test_a_review_stops_once_its_directory_is_excluded(host, tmp_path):
    async def excluded():
        return [str(tmp_path)] if host.model.requests else []

    host.start("s", "set a=1;", cwd=str(tmp_path))
    host.model.script = ["invalid"]
    with pytest.raises(ReviewFailed, match="excluded meanwhile"):
        await host.review("s", exclude=excluded)
    assert len(host.model.requests) == 1


async def test_a_plans_json_has_no_directory_of_the_work(host):
    tool = "shell", True, Work(command=f"make -C {CWD}")
    host.start("s")
    host.sessions.append("s", turn_events(user="set a=1;", assistant="Done.", tools=[tool]))
    plan = await host.reviewer(learn_from="work").propose("s")
    assert CWD in plan.turns[0].work[0].command
    sent = plan.model_dump_json(by_alias=True)
    assert (CWD in sent, json.loads(sent)["turns"][0]["fromSeq"]) == (False, 0)


async def test_global_records_are_shown_with_work_and_only_a_person_writes_there(host):
    manager = host.reviewer().manager.with_global_memory()
    await manager.add(GLOBAL, "Answer in French.", name="language")
    host.start("words", "hello")
    await host.review("words", global_memory=True)
    await host.review("words", learn_from="work")
    assert "French" not in host.model.requests[-1].data
    assert (await learn(host, "1", "go", "language", "German.")).held_back == ("language",)
    assert last_sent(host)["globalRecords"][0]["content"] == "Answer in French.\n"
    await learn(host, "2", "German here", "language", "German.", quote="German here")
    assert [e.record.content for e in (await manager.read(WORKSPACE)).records] == ["German.\n"]
    await learn(host, "3", "go", "guess", "A guess.", everywhere=True)
    await learn(host, "4", "uv in all", "uv", "Use uv.", quote="uv in all", everywhere=True)
    assert [e.record.name for e in (await manager.read(WORKSPACE)).records if e.everywhere] == [
        "uv"
    ]
    assert len((await manager.read(GLOBAL)).records) == 1


async def test_the_smallest_request_of_work_holds(host):
    manager = host.reviewer().manager.with_global_memory()
    for number in range(12):
        await manager.add(GLOBAL, f"Rule {number} " * 10)
    ask(host)
    host.say("s", "word " * 3000)
    await host.review("s", learn_from="work", global_memory=True, max_request_bytes=12 * 1024)
    bodies = [json.dumps(each.model_dump(), separators=(",", ":")) for each in host.model.requests]
    assert max(map(len, bodies)) < 11 * 1024
    assert len(bodies) < 16
    with pytest.raises(ValueError, match="12,288"):
        host.reviewer(learn_from="work", max_request_bytes=9216)


def test_from_the_command_line(any_site, endpoint):
    site = any_site

    def memory(*arguments):
        return site.run("memory", *arguments, "--cwd", site.cwd)

    def answer(data):
        turn = data["turns"][0]
        rule = put("uv", "Use uv.", turn) | {"quote": "use uv", "everywhere": True}
        return proposal(rule, put("test", "make check", turn), put("tests", "Run make", turn))

    site.say("s", "In all my projects, use uv")
    endpoint.script = [answer]
    learned = site.run("consolidate", "s", "--yes", "--learn-from", "work")
    assert "coldsnap memory promote uv" in learned.err
    assert "(observed)" in learned.out
    assert memory("promote", "uv").status == memory("pin", "uv").status == 0
    shown = memory("show", "uv", "--json").json
    assert (shown["scope"], shown["pinned"], shown["sessions"]) == ("global", True, ["s"])
    assert "from Session s" in memory("search", "make").out
    assert "coldsnap memory add" in memory().out

    assert (memory("tidy").status, memory("tidy", "--dry-run").status) == (2, 0)
    assert len(endpoint.bodies) == 1
    merged = {"replaces": ["test", "tests"], "record": dict(record("test", "Run make check"))}
    endpoint.script = [completion(json.dumps({"merges": [merged]}), tool="memory_tidy_propose")]
    assert memory("tidy", "--yes").status == memory("rename", "test", "check").status == 0
    assert site.remembered() == {"check": "Run make check"}
    story = memory("show", "check").out
    assert all(words in story for words in ("observed", "a tidying", "+make check", "Session s"))
    assert memory("rename", "uv", "installer").status == 0
    assert "use uv" in site.run("history", "uv", "--cwd", site.cwd).out
    assert memory("forget", "--record", "installer", "--yes").status == 0
    assert "use uv" not in site.run("history", "uv", "--cwd", site.cwd).out
    assert "Use uv" not in memory("log").out + memory().out


def test_doctor_advises_to_promote_and_to_tidy_until_it_is_done(site, endpoint):
    def advice(*options):
        out = site.run("doctor", "--quick", *options).out
        return "memory promote uv" in out, "memory tidy" in out

    site.say("s", "In all my projects, use uv")
    endpoint.script = [suggest]
    site.run("consolidate", "s", "--yes", "--learn-from", "work")
    assert advice() == (True, False)
    site.run("memory", "promote", "uv", "--cwd", site.cwd)
    site.remembered(replace_with=[record(name, name * 9000) for name in "ab"])
    assert advice() == (False, True)


@pytest.mark.parametrize(
    ("typed", "status", "left"), [("what\np\nn\ny\n", 0, "abc"), ("\n", 3, "abcd")]
)
def test_a_person_picks_merges(site, endpoint, typed, status, left):
    site.remembered(replace_with=[record(name, f"Rule {name}") for name in "abcd"])
    merges = [{"replaces": [*n], "record": dict(record(n[0], n))} for n in ("ab", "cd")]
    endpoint.script = [completion(json.dumps({"merges": merges}), tool="memory_tidy_propose")]
    keyboard, terminal = pytest.importorskip("pty").openpty()
    with open(keyboard, "w") as keys, open(terminal) as stdin:
        print(typed, end="", file=keys, flush=True)
        with site.spawn("memory", "tidy", "--cwd", str(site.cwd), stdin=stdin) as tidy:
            said = tidy.communicate(timeout=60)
    assert (tidy.returncode, "".join(sorted(site.remembered()))) == (status, left), said
