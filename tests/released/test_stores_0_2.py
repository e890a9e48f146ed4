"""What release 0.2 stored keeps its meaning. `generate_0_2.py` tells each Workspace's story.

Each kind of store is copied twice, since that is slow: a person works on one copy, and a batch on
the other. The tests look at what happened.
"""

import json
import time
from contextlib import contextmanager
from copy import deepcopy
from types import SimpleNamespace

import anyio
import pytest

from coldsnap import ColdsnapError
from coldsnap.cli import main
from coldsnap.consolidation import open_service
from coldsnap.memory import GLOBAL
from tests.released.copies_0_2 import KINDS, Copy
from tests.released.support import differences
from tests.released.support_0_2 import (
    DATA,
    KILLED_FORGETTINGS,
    KILLED_MOVES,
    KILLED_WRITES,
    SECRET,
    Model,
    SmallModel,
    manager_of,
    opened,
    reviewer_of,
    shown,
)

KILLED = {*KILLED_FORGETTINGS, *KILLED_MOVES, *KILLED_WRITES}
BY_HAND = "# Größe\n\n日本語 🙂"
MOVED = {"by-hand": BY_HAND, "owner": "Bob", "port": "443", "port-2": "80"}
SPENT = 110


def story_of(name):
    """Of a directory, a Session or a turn's label."""
    return name.removeprefix("/srv/").partition("/")[0].partition("+")[0]


def contents(view):
    return {each["record"]["name"]: each["record"]["content"].rstrip() for each in view["records"]}


def pinned(copy, *, killed):
    """What 0.2 showed, but for the dates of records that an undo has put back."""
    views = deepcopy(copy.shown)
    for directory in "/srv/undone", "/srv/undo-landed":
        for record in views[directory]["records"]:
            del record["date"]
    return {at: view for at, view in views.items() if (story_of(at) in KILLED) == killed}


async def remembered(manager, workspace):
    records = (await manager.read(workspace)).records
    return {each.record.name: each.record.content.rstrip() for each in records}


@contextmanager
def a_minute_after(copy):
    """A budget lasts a day, and a request size a week."""
    real = time.time_ns
    shift = copy.released["clock"]["ended"] + 60 * 10**9 - real()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: real() + shift)
        patch.setattr(time, "time", lambda: (real() + shift) / 10**9)
        yield


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def play(kind, request, tmp_path_factory):
    def play(scene):
        postgres = request.getfixturevalue("postgres") if kind == "postgres" else None
        copy = Copy(kind, tmp_path_factory.mktemp(kind), postgres)
        with a_minute_after(copy), pytest.MonkeyPatch.context() as patch:
            # As on a server that has long been up. A new one would wait for the dead to return.
            patch.setattr("coldsnap.adapters.sql.advisory._DOUBT_AFTER_RESTART", 0)
            anyio.run(scene, copy, seen := SimpleNamespace(copy=copy))
        return seen

    return play


async def undo_all(connection, copy):
    """By directory, the records once its entries are undone, newest first; or the error."""
    manager, left = manager_of(connection, global_memory=True), {}
    own = manager_of(connection)
    for at in "/srv/shop", "/srv/chain", "/srv/moved", "/srv/repo+fix", "global":
        try:
            for entry in copy.shown[at]["log"]:
                # A move made an entry for this record, but its comment stops an undo.
                by_hand = any(each["name"] == "by-hand" for each in entry["changes"])
                if entry["state"] == "committed" and not by_hand:
                    await manager.undo(entry["id"])
        except ColdsnapError as error:
            left[at] = error
        else:
            reading = (manager, GLOBAL) if at == "global" else (own, await own.resolve(at))
            left[at] = await remembered(*reading)
    return left


async def status_with_a_spent_budget(connection, model):
    grown = await manager_of(connection).resolve("/srv/grown")
    options = {"idle": 0, "daily_tokens": SPENT, "workspaces": [grown.id]}
    async with open_service(reviewer_of(connection, model), **options) as service:
        with anyio.fail_after(60):
            while not (service.status().paused or model.turns):  # noqa: ASYNC110 - it has no event
                await anyio.sleep(0.01)
        return service.status()


async def a_person_works(copy, seen):
    seen.stored = copy.stored()
    async with opened(copy.source) as connection:
        seen.before = await shown(connection, copy.directories)
        seen.requests = [
            (await reviewer_of(connection, model).preview("small-context")).requests
            for model in (SmallModel(), Model())
        ]
    seen.stored_after_reading = copy.stored()

    async with opened(copy.source) as connection:
        manager = manager_of(connection)
        await manager.add(await manager.resolve("/srv/another"), "A first write.")
    async with opened(copy.source) as connection:
        seen.after = await shown(connection, [*pinned(copy, killed=False).keys() - {"global"}])
        preview = await reviewer_of(connection, SmallModel()).preview("small-context")
        seen.requests_after = preview.requests

        reviewer, seen.waiting = reviewer_of(connection, model := Model()), {}
        for session_id in "waiting", "moved+waiting":
            receipt = await reviewer.commit(await reviewer.propose(session_id))
            seen.waiting[session_id] = receipt.state, [each.name for each in receipt.changes]
        seen.sent_for_waiting = model.orders

        seen.undone = await undo_all(connection, copy)
        seen.status = await status_with_a_spent_budget(connection, model := Model())
        seen.sent_over_budget = model.orders


async def a_batch_runs(copy, seen):
    async with opened(copy.source) as connection:
        seen.batch = await reviewer_of(connection, model := Model()).review_all(idle=0)
        seen.sent = model.orders
        seen.shown = await shown(connection, copy.directories)
        seen.listed = await manager_of(connection).workspaces()
        seen.holding_secrets = copy.holding(SECRET)


@pytest.fixture(scope="module")
def person(play):
    return play(a_person_works)


@pytest.fixture(scope="module")
def batch(play):
    return play(a_batch_runs)


def sent_in(batch, story):
    return sorted(label for label in batch.sent if story_of(label) == story)


def test_everything_reads_as_it_did(person):
    assert differences(pinned(person.copy, killed=False), person.before) == []


def test_interrupted_work_reads_as_it_did(person):
    expected = pinned(person.copy, killed=True)
    # 0.2 died before it had logged this forgetting.
    begun, *log = (shown := person.before["/srv/session-barred"])["log"]
    assert begun["state"] == "forgetting"
    assert (
        differences(expected, person.before | {"/srv/session-barred": shown | {"log": log}}) == []
    )


def test_reading_changes_no_byte(person):
    assert person.stored_after_reading == person.stored


def test_everything_reads_as_it_did_after_a_write(person):
    assert differences(pinned(person.copy, killed=False), person.after) == []


def test_a_waiting_plan_is_committed_without_the_model(person):
    assert person.sent_for_waiting == []
    assert list(person.waiting.values()) == [("committed", ["planned"])] * 2


def test_old_entries_can_be_undone(person):
    assert person.undone == {
        "/srv/shop": {"by-hand": BY_HAND},
        "/srv/chain": {},
        "/srv/moved": {"by-hand": BY_HAND, "planned": "1"},
        "/srv/repo+fix": {},
        "global": {},
    }


def test_the_days_tokens_still_count(person):
    assert (person.status.paused, person.status.tokens) == ("daily-budget", SPENT)
    assert person.sent_over_budget == []


def test_the_request_size_is_remembered_for_its_model(person):
    small, other = person.requests
    assert small == person.requests_after > other == 1


def test_a_batch_pays_only_for_what_is_left(batch):
    assert [each for each in batch.batch.skipped if each.failed] == []
    sent = [label for label in batch.sent if story_of(label) not in KILLED]
    # 0.2 did not tell a plan that was declined from one that is to be made afresh.
    assert sorted(label for label in sent if label != "discarded/1") == [
        "cancelled/1",
        "died-asking/1",
        "forgot-record+waiting/1",  # Its plan quoted what was erased.
        "forgot-record/2",
        "forgot-reviewed+unreviewed/1",
        "forgot-session+waiting/1",
        "grown/3",
        "half-drafted/2",
        "invalid/1",
        "moved+late/1",
        "small-context/4",
        "small-context/5",
        "small-context/6",
        "source-changed/2",
        "too-large/2",
    ]


def test_a_batch_keeps_what_was_paid_for_and_brings_nothing_back(batch):
    both = {"paid": "1", "left": "1"}
    expected = {
        "shop": {"by-hand": BY_HAND, "city": "Zürich 🙂", "port": "443"},
        "grown": {"first": "1", "second": "2", "third": "3"},
        "undone": {"back": "Removed, and brought back", "port": "80"},
        "half-drafted": both,
        "too-large": both,
        "source-changed": both,
        "empties": {"a": "1", "b": "1", "c": "1"},
        "in-doubt": {},
        "forgot-record": {"kept": "1"},
        "forgot-session": {"kept": "1"},
        "forgot-all": {},
        "forgot-reviewed": {"left": "1"},
        "forgot-unreviewed": {},
    }
    assert {name: contents(batch.shown[f"/srv/{name}"]) for name in expected} == expected
    moved = contents(batch.shown["/srv/moved+new"])
    moved.pop("planned", None)  # A waiting plan need not be committed.
    assert moved == MOVED


def test_a_batch_finishes_interrupted_commits_and_undos(batch):
    views = {name: batch.shown[f"/srv/{name}"] for name in KILLED_WRITES}
    ports = {name: contents(view)["port"] for name, view in views.items()}
    expected = {name: "80" if name.startswith("undo") else "8080" for name in KILLED_WRITES}
    if batch.copy.kind != "markdown":
        # A restored database and converted files have new revisions, so these may be refused.
        for name, state in ("edit-begun", "committed"), ("undo-begun", "undone"):
            if [each["state"] for each in views[name]["log"]] != [state, "committed"]:
                expected[name] = contents(batch.copy.shown[f"/srv/{name}"])["port"]
    assert ports == expected
    for name, view in views.items():
        assert {entry["state"] for entry in view["log"]} <= {"committed", "undone"}, name
        assert sent_in(batch, name) == []


@pytest.mark.parametrize("name", KILLED_MOVES)
def test_a_batch_finishes_an_interrupted_move(batch, name):
    view = batch.shown[f"/srv/{name}+new"]
    assert contents(view) == MOVED
    assert batch.shown[f"/srv/{name}"] == view
    assert sent_in(batch, name) == [f"{name}+late/1"]
    origins = {each["record"]["name"]: each["session_id"] for each in view["records"]}
    assert (origins["port-2"], origins["owner"]) == (name, f"{name}+late")
    committed = [each["sessionId"] for each in view["receipts"] if each["state"] == "committed"]
    assert committed == [f"{name}+late", name]
    assert [each["state"] for each in view["log"] if each["kind"] == "forget"] == ["forgotten"]
    assert [each for each in batch.listed if each.workspace.name == name] == []


@pytest.mark.parametrize("name", KILLED_FORGETTINGS)
def test_a_batch_finishes_an_interrupted_forgetting(batch, name):
    view, what = batch.shown[f"/srv/{name}"], name.partition("-")[0]
    assert [each["state"] for each in view["log"] if each["kind"] == "forget"] == ["forgotten"]
    assert contents(view) == ({} if what == "all" else {"kept": "1"})
    assert SECRET not in json.dumps(view)
    # A plan that waited goes on waiting, unless 0.2 had dropped it already.
    dropped = [f"{name}+waiting/1"] * name.endswith("uncompacted") * (what != "all")
    assert sent_in(batch, name) == dropped + [f"{name}/2"] * (what == "record")


def test_a_batch_leaves_no_forgotten_text(batch):
    assert batch.holding_secrets == []


def test_a_batch_brings_the_blocks_of_interrupted_work_in_step(batch):
    texts = {name: file.read_text(encoding="utf-8") for name, file in batch.copy.blocks.items()}
    assert all(text.startswith("Written by a person.\n") for text in texts.values())
    assert [name for name, text in texts.items() if SECRET in text] == []
    assert [name for name in KILLED_MOVES if "port-2" not in texts[name]] == []


def test_a_command_still_finds_a_block(tmp_path):
    copy = Copy("markdown", tmp_path)
    assert (
        main(["memory", "add", "Ships on Fridays.", "--source", copy.source, "--cwd", "/srv/shop"])
        == 0
    )
    text = copy.blocks["shop"].read_text(encoding="utf-8")
    assert text.startswith("Written by a person.\n")
    assert ("Ships on Fridays." in text, text.count("Zürich")) == (True, 1)


def test_the_configuration_is_read(tmp_path, scratch_home, capsys):
    copy = Copy("markdown", tmp_path)
    (file := scratch_home / ".config/coldsnap/config.toml").parent.mkdir(parents=True)
    file.write_text((DATA / "config.toml").read_text().replace("/srv/dsh", copy.source))

    assert main(["memory", "--cwd", "/srv/repo+unused"]) == 0
    assert "## worktree" in capsys.readouterr().out

    assert main(["consolidate", "--all", "--dry-run", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {"sessionId": "grown", "reason": "excluded"} in result["skipped"]
    assert "half-drafted" in [each["sessionId"] for each in result["previews"]]
