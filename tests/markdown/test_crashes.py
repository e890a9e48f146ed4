"""Real processes, ended by SIGKILL."""

import shutil
import signal
from itertools import count

import pytest

from coldsnap.ports import BackendError, TargetConflict, UnsupportedFormat
from tests.markdown import children
from tests.markdown.support import Site, record, text, tree

OLD = (record("deleted"), record("same"), record("updated"))
NEW = (record("added"), record("same"), record("updated", "By coldsnap."))
EDITED = (record("added"), record("same", "By hand."), record("updated", "By hand."))


@pytest.fixture
def killed(start):
    def run(function, *arguments):
        (child := start(function, *arguments)).join()
        assert child.exitcode in (0, -signal.SIGKILL)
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
            assert site.landed("token")
            assert site.read().records == EDITED
            assert (site.folder / "notes/new.txt").read_text() == "By hand."
            assert (site.leftovers(), site.problems()) == ([], [])
            checked += 1
    assert checked > 20


def test_the_next_commit_brings_a_stranded_edit_back_and_does_not_overwrite_it(site, killed):
    assert killed(children.die_at_the_exchange, fill(site).root, NEW, True, True)
    before = tree(site.root)
    [problem] = site.problems()
    assert "not finished" in problem.cause
    stale = site.read()
    assert tree(site.root) == before
    with pytest.raises(TargetConflict):
        site.commit_once([], stale.revision, "next")
    assert site.read().records == EDITED


def test_a_stranded_edit_outlasts_the_deletion_of_its_workspace(site, killed):
    assert killed(children.die_at_the_exchange, fill(site).root, NEW, True, True)
    shutil.rmtree(site.folder)
    assert site.landed("token")
    assert not site.folder.exists()
    assert [b"By hand." in data for data in site.kept()] == [True] * 3


def test_a_recovery_that_is_killed_does_not_make_a_commit_land(tmp_path, killed):
    for step in count(1):
        site = fill(Site(tmp_path / str(step)))
        assert killed(children.die_at_the_exchange, site.root, NEW, False)
        if not killed(children.recover_and_die, site.root, step):
            break
        assert (site.landed("token"), site.read().records, site.leftovers()) == (False, OLD, [])
    assert step > 8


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
    assert killed(children.die_at_the_exchange, fill(site).root, NEW, published)
    meanwhile(site)
    before = site.read()
    assert site.landed("token") == published
    assert (site.read(), site.problems()) == (before, [])
    site.commit(record("next"))
    shutil.rmtree(site.folder)
    assert site.landed("token") == published


def test_tidying_the_displaced_folder_destroys_no_record(site, killed):
    assert killed(children.die_at_the_exchange, fill(site).root, NEW, True)
    (site.root / "coldsnap/commit/stage/same.md").unlink()
    assert site.landed("token")
    assert site.kept() == [text("same").encode()]


@pytest.mark.parametrize(
    ("note", "error"), [('{"format": 2}', UnsupportedFormat), ("[", BackendError)]
)
def test_a_note_that_cannot_be_read_stops_commits_and_not_reads(site, note, error):
    generation = site.commit(*OLD)
    (site.root / "coldsnap/commit/note.json").write_text(note)
    with pytest.raises(error, match=r"note\.json"):
        site.commit(*NEW)
    assert (site.read(), len(site.problems())) == (generation, 1)
