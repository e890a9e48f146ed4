"""Real processes, ended by SIGKILL."""

import json
import shutil
from itertools import count
from pathlib import Path

import anyio
import pytest

from coldsnap.adapters.markdown.layout import stamp_bytes
from coldsnap.ports import BackendError, TargetConflict, UnsupportedFormat
from tests.markdown import children
from tests.markdown.support import WORKSPACE, Site, record, text, tree

OLD = (record("deleted"), record("same"), record("updated"))
NEW = (record("added"), record("same"), record("updated", "By coldsnap."))
EDITED = (record("added"), record("same", "By hand."), record("updated", "By hand."))


@pytest.fixture
def killed(start):
    def run(function, *arguments):
        (child := start(function, *arguments)).join()
        assert child.exitcode in (0, -children.KILL, children.KILL)
        return child.exitcode != 0

    return run


def fill(site):
    for old in OLD:
        site.write(f"{old.name}.md", text(old.name))
    site.write("notes/old.txt", "mine")
    return site


@pytest.mark.parametrize("state", ["absent", "present", "backup"])
def test_a_writer_killed_at_each_step_leaves_a_whole_generation(tmp_path, killed, state):
    outcomes = []
    for step in count(1):
        site = Site(tmp_path / str(step))
        if state != "absent":
            fill(site)
        if state == "backup":
            site.folder.rename(site.backup)
        old = site.read()
        if not killed(children.commit_and_die, site.root, NEW, step):
            break
        found = site.read()
        assert found == old or found.records == NEW
        outcomes.append(found != old)
        site.commit(record("next"))
        assert site.landed("token") == outcomes[-1]
        assert (site.leftovers(), site.problems()) == ([], [])
        assert state == "absent" or (site.folder / "notes/old.txt").read_text() == "mine"
    assert outcomes == sorted(outcomes)
    assert min(outcomes.count(False), outcomes.count(True)) > 10


def test_a_last_moment_edit_outlasts_a_kill_at_each_later_step(tmp_path, killed):
    checked = 0
    for step in count(1):
        site = fill(Site(tmp_path / str(step)))
        if not killed(children.commit_and_die, site.root, NEW, step, True):
            break
        if (site.root / "edited").exists():
            first = EDITED[0] if site.landed("token") else OLD[0]
            assert site.read().records == (first, *EDITED[1:])
            assert (site.folder / "notes/new.txt").read_text() == "By hand."
            assert site.leftovers() == []
            assert site.kept() in ([], [text("updated", "By coldsnap.").encode()])
            checked += 1
    assert checked > 20


def test_an_edit_of_a_file_that_a_killed_commit_had_yet_to_change_wins(site, killed):
    assert killed(children.die_at_the_note, fill(site).root, NEW, True)
    stale, before = site.read(), tree(site.root)
    [problem] = site.problems()
    assert ("not finished" in problem.cause, stale.records) == (True, NEW)
    assert tree(site.root) == before
    children.edit_by_hand(site)
    assert site.read().records == EDITED
    with pytest.raises(TargetConflict):
        site.commit_once([], stale.revision, "next")
    assert (site.read().records, site.leftovers()) == (EDITED, [])
    # Its author never saw the commit's text, which may hold what `deleted` said.
    [problem] = site.problems()
    assert Path(problem.path).read_text() == text("updated", "By coldsnap.")
    anyio.run(site.store.scrub, WORKSPACE, ["updated"])
    assert site.kept() == []


def test_a_record_outlasts_a_kill_at_each_step_and_the_tidying_of_the_stage(tmp_path, killed):
    for step in count(1):
        site = fill(Site(tmp_path / str(step)))
        if not killed(children.commit_and_die, site.root, NEW, step):
            break
        shutil.rmtree(site.root / "coldsnap/commit/stage", ignore_errors=True)
        content = "By coldsnap." if site.landed("token") else "Use v2."
        assert text("updated", content).encode() in tree(site.root).values()
    assert step > 30


def test_a_kill_at_any_step_leaves_no_copy_that_forgetting_misses(tmp_path, killed):
    for step in count(1):
        site = fill(Site(tmp_path / str(step)))
        if not killed(children.commit_and_die, site.root, NEW, step):
            break
        site.commit()
        anyio.run(site.store.scrub, WORKSPACE, None)
        left = b"".join(tree(site.root).values())
        assert (b"By coldsnap" in left, b"Use v2" in left) == (False, False)
    assert step > 30


@pytest.mark.parametrize("made", [False, True])
def test_a_recovery_that_is_killed_changes_no_outcome(tmp_path, killed, made):
    for step in count(1):
        site = fill(Site(tmp_path / str(step)))
        assert killed(children.die_at_the_note, site.root, NEW, made)
        if not killed(children.recover_and_die, site.root, step):
            break
        assert site.read().records == (NEW if made else OLD)
        assert (site.landed("token"), site.leftovers()) == (made, [])
        assert site.read().records == (NEW if made else OLD)
    assert step > 5


def plugin_publishes_the_same_records(site):
    site.folder.rename(site.backup)
    for new in NEW:
        site.write(f"{new.name}.md", text(new.name, new.content.rstrip()))
    shutil.rmtree(site.backup)


def root_is_restored_from_a_copy(site):
    site.root.rename(original := site.root.with_name("original"))
    shutil.copytree(original, site.root)


@pytest.mark.parametrize("published", [False, True])
@pytest.mark.parametrize(
    "meanwhile",
    [
        lambda site: site.commit(*OLD),
        lambda site: site.commit(*NEW),
        lambda site: (site.folder / "updated.md").unlink(),
        lambda site: shutil.rmtree(site.folder),
        lambda site: shutil.rmtree(site.folder.parent),
        lambda site: shutil.rmtree(site.root / "coldsnap/commit/stage"),
        plugin_publishes_the_same_records,
        root_is_restored_from_a_copy,
    ],
)
def test_the_ledger_is_exact_whatever_happens_after_the_crash(site, killed, published, meanwhile):
    assert killed(children.die_at_the_note, fill(site).root, NEW, published)
    meanwhile(site)
    before = site.read()
    assert site.landed("token") == published
    assert (site.read(), len(site.problems())) == (before, len(site.kept()))
    overtaken = published and site.folder.exists() and not (site.folder / "updated.md").exists()
    assert site.kept() == [text("updated", "By coldsnap.").encode()] * overtaken
    site.commit(record("next"))
    shutil.rmtree(site.folder)
    assert site.landed("token") == published


@pytest.mark.parametrize("suffix", ["", "-displaced"])
def test_edits_that_an_earlier_release_stranded_come_back_or_are_kept(site, suffix):
    def stamps(records):
        texts = {f"{each.name}.md": text(each.name, each.content.rstrip()) for each in records}
        return {name: stamp_bytes(each.encode()) for name, each in texts.items()}

    scratch = site.root / "coldsnap/commit"
    children.edit_by_hand(fill(site))
    scratch.mkdir(parents=True)
    site.folder.rename(scratch / f"stage{suffix}")
    for new in NEW:
        site.write(f"{new.name}.md", text(new.name, new.content.rstrip()))
    site.write("notes/old.txt", "mine")
    site.write("same.md", text("same", "By hand, later."))
    note = {
        "format": 1,
        "key": WORKSPACE.key,
        "token": "token",
        "folder": f"workspaces/{WORKSPACE.key}",
        "stage": "coldsnap/commit/stage",
        "first": False,
        "stage_inode": site.folder.stat().st_ino,
        "scratch_inode": scratch.stat().st_ino,
        "before": stamps(OLD),
        "after": stamps(NEW),
    }
    (scratch / "note.json").write_text(json.dumps(note))
    assert site.landed("token")
    assert site.read().records == (EDITED[0], record("same", "By hand, later."), EDITED[2])
    assert (site.folder / "notes/new.txt").read_text() == "By hand."
    assert (site.kept(), site.leftovers()) == ([text("same", "By hand.").encode()], [])


@pytest.mark.parametrize(
    ("note", "error"), [('{"format": 3}', UnsupportedFormat), ("[", BackendError)]
)
def test_a_note_that_cannot_be_read_stops_commits_and_not_reads(site, note, error):
    generation = site.commit(*OLD)
    (site.root / "coldsnap/commit/note.json").write_text(note)
    with pytest.raises(error, match=r"note\.json"):
        site.commit(*NEW)
    assert (site.read(), len(site.problems())) == (generation, 1)
