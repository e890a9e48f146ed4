"""Instruction files lose nothing."""

import shutil
import signal

import anyio
import pytest

from coldsnap.adapters.instruction_file import update_block
from coldsnap.adapters.markdown import MarkdownMemory
from coldsnap.memory.render import names_in
from tests.recall.repositories import git, repository

ALL = ("--all", "--idle", "0")
CRON = (*ALL, "--into", "AGENTS.md")


@pytest.fixture
def file(site):
    site.say("s", "set indent=Use tabs.;")
    site.consolidate("s")
    return site.cwd / "AGENTS.md"


def write_as_released(site, file):
    anyio.run(update_block, file, site.run("memory", "--cwd", site.cwd).out)


@pytest.fixture
def press_ctrl_c(monkeypatch):
    """Once, just as the next commit has landed."""
    commit = MarkdownMemory.commit_once

    async def interrupted(*arguments, **options):
        monkeypatch.setattr(MarkdownMemory, "commit_once", commit)
        generation = await commit(*arguments, **options)
        signal.raise_signal(signal.SIGINT)
        return generation

    return lambda: monkeypatch.setattr(MarkdownMemory, "commit_once", interrupted)


@pytest.mark.parametrize("which", [CRON, ("s", "--into", "AGENTS.md")])
def test_the_run_after_an_interrupted_first_commit_makes_the_file(
    site, endpoint, press_ctrl_c, which
):
    site.say("s", "set indent=Use tabs.;")
    press_ctrl_c()
    assert [site.consolidate(*which).status for _ in range(2)] == [130, 0]
    assert ("Use tabs." in (site.cwd / "AGENTS.md").read_text(), len(endpoint.bodies)) == (True, 1)


def test_a_removal_that_lands_despite_ctrl_c_leaves_the_block(site, file, press_ctrl_c):
    site.consolidate(*CRON)
    press_ctrl_c()
    assert site.run("memory", "remove", "indent", "--cwd", site.cwd).status == 130
    assert (site.remembered(), "Use tabs." in file.read_text()) == ({}, False)


@pytest.mark.parametrize("which", [ALL, ("s",)])
def test_each_file_is_made_though_nothing_is_new(site, file, endpoint, which):
    outcome = site.consolidate(*which, "--into", "AGENTS.md", "--into", "CLAUDE.md")
    assert (outcome.status, len(endpoint.bodies), "warning" in outcome.err) == (0, 1, False)
    assert "Use tabs." in file.read_text()
    assert file.with_name("CLAUDE.md").read_text() == file.read_text()


def test_a_file_that_fails_stops_no_other(site, file):
    file.write_bytes("mine".encode("utf-16"))
    other = file.with_name("other.md")
    outcome = site.run("memory", "--cwd", site.cwd, "--into", file, "--into", other)
    assert (outcome.status, "UTF-16" in outcome.err) == (1, True)
    assert "Use tabs." in other.read_text()
    assert site.run("memory", "remove", "indent", "--cwd", site.cwd).status == 0


@pytest.mark.parametrize("said", ["Hello.", "set indent=Use spaces.;"])
@pytest.mark.parametrize("released", [False, True])
def test_a_renamed_project_keeps_its_block(site, file, tmp_path, said, released):
    write_as_released(site, file) if released else site.consolidate(*CRON)
    before, new = file.read_text(), site.cwd.rename(tmp_path / "store")
    site.say("t", said, cwd=new)
    for outcome in (
        site.consolidate(*CRON),
        site.run("memory", "--cwd", new, "--into", new / file.name),
    ):
        assert (outcome.status, (new / file.name).read_text()) == (0, before)
        assert f"`coldsnap memory move {site.cwd} {new}`" in outcome.err
    site.run("memory", "forget", "--session", "s", "--yes")
    assert "Use tabs." not in (new / file.name).read_text()


def test_a_block_follows_a_move(site, file, tmp_path):
    site.run("memory", "--cwd", site.cwd, "--into", site.cwd / "notes.md")
    new = site.cwd.rename(tmp_path / "store")
    site.run("memory", "move", site.cwd, new)
    site.run("memory", "remove", "indent", "--cwd", new)
    assert "Use tabs." not in (new / "notes.md").read_text()


def test_a_copy_of_a_project_gets_its_own_block(site, file, tmp_path):
    site.consolidate(*CRON)
    copy = shutil.copytree(site.cwd, tmp_path / "copy")
    site.say("t", "set port=80;", cwd=copy)
    site.consolidate(*CRON)
    assert "## port" in (copy / file.name).read_text()


def test_two_workspaces_do_not_take_turns_in_one_file(site, file, tmp_path):
    site.consolidate(*CRON)
    (link := tmp_path / "link").symlink_to(site.cwd)
    site.say("t", "set port=80;", cwd=link)
    outcome = site.consolidate(*CRON)
    assert ("keeps its block" in outcome.err, "Updated" in outcome.err) == (True, False)
    site.run("memory", "move", link, site.cwd)
    assert names_in(file.read_text()) == {"indent", "port"}
    assert "keeps its block" not in site.consolidate(*CRON).err


def test_the_wrong_store_empties_no_block(site, file, tmp_path):
    site.consolidate(*CRON)
    site.where += ["--memory", str(tmp_path / "typo")]
    assert "keeps its block" in site.run("memory", "--cwd", site.cwd, "--into", file).err
    assert "Use tabs." in file.read_text()


def test_a_block_of_the_first_release_is_refreshed_too(site, file):
    write_as_released(site, file)
    site.run("memory", "forget", "--session", "s", "--yes")
    assert "Use tabs." not in file.read_text()


def test_an_undo_for_another_project_takes_over_no_block_here(site, file, tmp_path):
    write_as_released(site, file)
    before, other = file.read_text(), tmp_path / "other"
    added = site.run("memory", "add", "Use spaces.", "--name", "indent", "--cwd", other)
    assert site.run("undo", added.out.split()[-1], "--cwd", site.cwd).status == 0
    assert file.read_text() == before


def test_a_block_of_another_store_is_not_taken_over(site, file, tmp_path):
    write_as_released(site, file)
    site.where += ["--memory", str(tmp_path / "other")]
    assert site.run("memory", "add", "Be brief.", "--cwd", site.cwd).status == 0
    assert "Use tabs." in file.read_text()


def test_a_deleted_block_stays_deleted_and_a_stuck_one_is_a_failure(site, file):
    site.consolidate(*CRON, "--into", "CLAUDE.md")
    file.write_text(file.read_text().replace("memory end", "oops"))
    file.with_name("CLAUDE.md").write_text("mine\n")
    forget = ("memory", "forget", "--record", "indent", "--cwd", site.cwd, "--yes")
    outcome = site.run(*forget)
    assert (outcome.status, f"{file} was not updated" in outcome.err) == (1, True)
    assert file.with_name("CLAUDE.md").read_text() == "mine\n"
    file.write_text(file.read_text().replace("oops", "memory end"))
    site.run(*forget)
    assert "Use tabs." not in file.read_text()


def test_a_hand_edit_is_read_as_meant_and_a_skipped_file_is_named(site, file):
    [record] = site.home.path.glob("memory/workspaces/*/indent.md")
    record.write_text(record.read_text().replace("About indent", "Rule: tabs"))
    record.with_name("broken.md").write_text("no frontmatter")
    for outcome in (
        site.consolidate(*CRON),
        site.run("memory", "--cwd", site.cwd),
        site.run("memory", "search", "tabs", "--cwd", site.cwd),
        site.run("memory", "edit", "broken", "--cwd", site.cwd),
    ):
        assert "broken.md: it does not begin" in outcome.err
    assert "Rule: tabs" in file.read_text()
    assert "broken.md" in file.read_text()


def test_a_tracked_file_is_written_with_a_warning(site, file):
    repository(site.cwd)
    file.write_text("ours\n")
    git(site.cwd, "add", file.name)
    outcome = site.consolidate(*CRON)
    assert (outcome.status, "tracked by Git" in outcome.err) == (0, True)
    assert "Use tabs." in file.read_text()


def test_a_file_with_cr_line_ends_over_the_agents_budget_gets_one_block_and_a_warning(site, file):
    file.write_bytes(own := b"A rule of ours.\r" * 2100)
    site.consolidate(*CRON)
    site.say("s", "set indent=Use spaces.;")
    assert "over Codex's budget" in site.consolidate(*CRON).err
    data = file.read_bytes()
    assert data.startswith(own)
    assert [data.count(each) for each in (b"memory begin", b"spaces", b"tabs", b"\n")] == [
        1,
        1,
        0,
        0,
    ]


def test_a_worktree_has_memory_before_its_first_session(site, tmp_path):
    site.where += ["--workspace-by", "git"]
    repository(site.cwd)
    git(site.cwd, "worktree", "add", tree := tmp_path / "feature")
    site.say("s", "set indent=Use tabs.;")
    site.consolidate(*CRON)
    assert "Use tabs." in (tree / "AGENTS.md").read_text()
