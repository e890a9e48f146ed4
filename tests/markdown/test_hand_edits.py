"""An edit made during a commit ends as a conflict, in the Workspace, or kept and reported."""

import errno
import os
import shutil
import sys
from itertools import count
from pathlib import Path

import pytest

from coldsnap.ports import TargetConflict, UnreadableRecord
from tests.markdown.support import around_the_note, before_each_step, record, text, tree

OLD = (record("deleted"), record("same"), record("updated"))
NEW = (record("added"), record("same"), record("updated", "By coldsnap."))


def by_hand(name):
    return text(Path(name).stem, "By hand.")


@pytest.mark.parametrize(
    ("how", "name"),
    [
        ("write", "same.md"),
        ("save", "same.md"),
        ("write", "updated.md"),
        ("save", "deleted.md"),
        ("write", "added.md"),
        ("write", "other.md"),
        ("save", "notes/old.txt"),
        ("write", "drafts/deep/new.txt"),
    ],
)
def test_an_edit_at_any_step_ends_up_in_the_workspace(site, how, name):
    for step in count(1):
        shutil.rmtree(site.root, ignore_errors=True)
        for old in OLD:
            site.write(f"{old.name}.md", text(old.name))
        site.write("notes/old.txt", "old")
        edited = []

        def edit(number, *_, step=step, edited=edited):
            if number == step:
                getattr(site, how)(name, by_hand(name))
                edited.append(step)

        try:
            revision = site.read().revision
            with before_each_step(edit):
                site.commit_once(NEW, revision, "token")
            landed = True
        except TargetConflict:
            landed = False
        if not edited:
            break
        assert (site.folder / name).read_text() == by_hand(name)
        others = {r for r in site.read().records if f"{r.name}.md" != name}
        assert others == {r for r in (NEW if landed else OLD) if f"{r.name}.md" != name}
        assert (site.landed("token"), site.leftovers(), site.kept()) == (landed, [], [])
    assert step > 30


def test_an_edit_during_the_staging_is_a_conflict(site):
    site.commit(*OLD)

    def edit(_, name, __):
        if name == "mkdir":
            site.write("updated.md", by_hand("updated"))

    with before_each_step(edit), pytest.raises(TargetConflict):
        site.commit(*NEW)


def test_a_draft_begun_during_the_staging_is_not_overwritten(site):
    site.commit(*OLD)
    with (
        before_each_step(lambda _, name, __: name == "mkdir" and site.write("added.md", "draft")),
        pytest.raises(UnreadableRecord),
    ):
        site.commit(*NEW)
    assert (site.folder / "added.md").read_text() == "draft"


def test_a_record_that_an_editor_puts_back_unchanged_is_never_missing(site):
    site.commit(*OLD)

    def save_as_vim_does(_, name, arguments):
        if name == "mkdir" and arguments[0].name == "stage":
            (site.folder / "same.md").rename(site.folder / "same.md~")
        elif name == "rename" and arguments[0].name == "new.tmp":
            site.write("same.md", text("same"))

    with before_each_step(save_as_vim_does):
        site.commit(*NEW)
    assert site.read().records == NEW


def test_a_last_moment_record_enters_the_index(site):
    site.commit(*OLD)
    with around_the_note(lambda: site.write("other.md", by_hand("other"))):
        site.commit(*NEW)
    assert b"[other](other.md)" in (site.folder / "MEMORY.md").read_bytes()


def test_last_moment_deletions_and_renames_hold(site):
    site.commit(*OLD)
    site.write("notes/deep/old.txt", "old")

    def tidy():
        (site.folder / "updated.md").unlink()
        (site.folder / "notes").rename(site.folder / "archive")

    with around_the_note(tidy):
        site.commit(*NEW)
    assert set(tree(site.folder)) == {"MEMORY.md", "added.md", "same.md", "archive/deep/old.txt"}
    assert not (site.folder / "notes").exists()
    assert (site.kept(), site.leftovers()) == ([], [])


def test_of_two_edits_around_the_move_of_a_file_the_first_is_kept_and_reported(site):
    site.commit(*OLD)
    first, second = by_hand("updated"), text("updated", "By hand, later.")
    edits = [first, second]

    def edit(_, name, arguments):
        if edits and name in ("rename", "link") and arguments[0].name == "updated.md":
            site.save("updated.md", edits.pop(0))

    with before_each_step(edit):
        site.commit(*NEW)
    assert (site.folder / "updated.md").read_text() == second
    [problem] = site.problems()
    assert Path(problem.path).read_text() == first


def test_a_write_through_a_descriptor_opened_before_the_commit_shows(site):
    site.commit(*OLD)
    with (site.folder / "same.md").open("a") as editor:
        site.commit(*NEW)
        editor.write("More.\n")
    assert record("same", "Use v2.\nMore.") in site.read().records


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells who has a file open")
def test_a_replaced_file_that_is_still_open_is_kept(site):
    site.commit(*OLD)
    with (site.folder / "updated.md").open("a") as editor:
        site.commit(*NEW)
        editor.write("More.\n")
    assert site.read().records == NEW
    assert site.kept() == [text("updated", "Use v2.\nMore.").encode()]


def test_a_last_moment_publication_by_the_plugin_is_merged(site):
    site.commit(*OLD)

    def publish():
        site.folder.rename(site.backup)
        shutil.copytree(site.backup, site.folder)
        site.write("other.md", text("other"))
        shutil.rmtree(site.backup)

    with around_the_note(publish):
        site.commit(*NEW)
    assert set(site.read().records) == {*NEW, record("other")}
    assert site.problems() == []


def test_a_commit_follows_a_folder_that_the_plugin_renames_at_the_last_moment(site):
    site.commit(*OLD)
    with around_the_note(lambda: site.folder.rename(site.backup)):
        site.commit(*NEW)
    assert (site.read().records, site.leftovers()) == (NEW, [])


@pytest.mark.parametrize("code", [errno.EPERM, errno.EACCES, errno.EMLINK])
def test_without_hard_links_a_commit_lands_and_overwrites_no_edit(site, monkeypatch, code):
    def link(*_, **__):
        raise OSError(code, os.strerror(code))

    site.commit(*OLD)
    monkeypatch.setattr(os, "link", link)
    with around_the_note(lambda: site.write("added.md", by_hand("added"))):
        site.commit(*NEW)
    assert site.read().records == (record("added", "By hand."), *NEW[1:])
    assert site.leftovers() == []
