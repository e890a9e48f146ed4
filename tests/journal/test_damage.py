"""A journal that has lost something stops reviews and forgetting, and never an agent's memory."""

import shutil
import sqlite3
import subprocess
from contextlib import closing

import pytest

from coldsnap.adapters.markdown import MarkdownMemory, MarkdownReviews
from coldsnap.consolidation import Reviewer
from coldsnap.memory import MemoryManager
from coldsnap.ports import JournalDamaged
from tests.consolidation.host import WORKSPACE

pytestmark = pytest.mark.anyio
on_markdown = pytest.mark.parametrize("kind", ["markdown"])

JOURNAL = "coldsnap/journal.sqlite"


async def forget_a_session(host):
    """Gives a copy of a Markdown store from before the forgetting."""
    host.start("kept", "set db=Postgres;")
    host.start("secret", "set plan=zebra;")
    await host.review("kept")
    older = shutil.copytree(host.root, host.root.with_name("older"))
    await host.manager.forget_session(WORKSPACE, "secret")
    host.model.requests.clear()
    return older


async def assert_closed(host, match):
    manager, reviewer = MemoryManager(host.memory, host.reviews), host.reviewer()
    for call in (
        lambda: reviewer.propose("secret"),
        lambda: manager.forget_record(WORKSPACE, "db"),
        lambda: manager.forget_session(WORKSPACE, "kept"),
    ):
        with pytest.raises(JournalDamaged, match=match):
            await call()
    assert host.model.requests == []
    assert "Postgres" in (await manager.render(WORKSPACE)).text
    assert len((await host.pipeline.catalog.list()).sessions) == 2
    [problem] = await host.reviews.problems()
    assert "backup" in problem.remedy


def execute(path, query):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(query)


def change_bytes(path, change):
    path.write_bytes(change(path.read_bytes()))


DAMAGE = {
    "emptied": lambda root, older: (root / JOURNAL).write_bytes(b""),
    "cut short": lambda root, older: change_bytes(root / JOURNAL, lambda data: data[:-5000]),
    "overwritten": lambda root, older: (root / JOURNAL).write_bytes(b"\xff[" * 9999),
    "one letter": lambda root, older: change_bytes(
        root / JOURNAL, lambda data: data.replace(b'"secret"', b'"secreT"')
    ),
    "a lost row": lambda root, older: execute(root / JOURNAL, "DELETE FROM coldsnap_entries"),
    "deleted": lambda root, older: (root / JOURNAL).unlink(),
    "folder deleted": lambda root, older: shutil.rmtree(root / "coldsnap"),
    "older file": lambda root, older: shutil.copy2(older / JOURNAL, root / JOURNAL),
    "older folder": lambda root, older: shutil.copytree(
        older / "coldsnap", root / "coldsnap", dirs_exist_ok=True
    ),
    "merge conflict": lambda root, older: change_bytes(
        root / "journal.stamp", lambda data: b"<<<<<<< ours\n%s=======\n%s>>>>>>>\n" % (data, data)
    ),
}


@on_markdown
@pytest.mark.parametrize("damage", DAMAGE)
async def test_it_fails_closed_and_the_advice_works(host, damage):
    older = await forget_a_session(host)
    DAMAGE[damage](host.root, older)
    await assert_closed(host, "damaged|missing|older than|stamp")

    [problem] = await host.reviews.problems()
    for path in problem.remedy.rpartition(", delete ")[2].split(" and "):
        subprocess.run(["rm", "-r", path], check=True)  # noqa: ASYNC221
    assert await host.reviews.problems() == []
    assert (await host.review("secret")).state in ("committed", "no-change")


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM coldsnap_entries",
        "UPDATE coldsnap_entries SET serial = serial - 1",
        "DELETE FROM coldsnap_journal",
    ],
)
async def test_a_database_that_has_lost_rows_fails_closed(host, query):
    await forget_a_session(host)
    await host.reviews.write(lambda sql: sql.execute(query))
    await assert_closed(host, "damaged")


@on_markdown
@pytest.mark.parametrize("how", ["copy", "git"])
async def test_a_copy_or_a_clone_simply_works(host, how, tmp_path):
    await forget_a_session(host)
    if how == "copy":
        shutil.copytree(host.root, tmp_path / "new", copy_function=shutil.copyfile)
    else:
        git = ["git", "-c", "core.autocrlf=true", "-c", "user.name=a", "-c", "user.email=a@b"]
        for step in ["init"], ["add", "."], ["commit", "-m", "Memory"], ["clone", ".", "../new"]:
            subprocess.run([*git, *step], cwd=host.root, check=True, capture_output=True)  # noqa: ASYNC221
        assert (tmp_path / "new/journal.stamp").read_bytes().endswith(b"\r\n")
    stores = MarkdownMemory(tmp_path / "new"), MarkdownReviews(tmp_path / "new")
    reviewer = Reviewer(host.pipeline, stores[0], host.model, stores[1])
    host.start("later", "set ci=Jenkins;")
    await reviewer.review_all(idle=0)
    assert host.model.sent == [["set ci=Jenkins;"]]
    found = (await reviewer.manager.read(WORKSPACE)).records
    assert [each.session_id for each in found] == ["later", "kept"]


def test_the_commands_say_what_to_do(site, endpoint):
    site.say("s", "set db=Postgres;")
    site.consolidate("s")
    next(site.cwd.parent.rglob("journal.sqlite")).unlink()
    for command in ["consolidate", "--all", "--yes"], ["memory", "forget", "--all", "--yes"]:
        outcome = site.run(*command)
        assert (outcome.status, "is missing" in outcome.err) == (1, True)
    for command in ["memory", "--cwd", site.cwd], ["list"]:
        outcome = site.run(*command)
        assert (outcome.status, "is missing" in outcome.err, bool(outcome.out)) == (0, True, True)
    assert (site.remembered(), len(endpoint.bodies)) == ({"db": "Postgres"}, 1)
    assert "is missing" in site.run("doctor").out


async def test_reading_creates_nothing(tmp_path):
    manager = MemoryManager(MarkdownMemory(tmp_path), reviews := MarkdownReviews(tmp_path))
    found = [await manager.log(WORKSPACE), await manager.workspaces(), await manager.entry_ids()]
    assert not any([*found, await reviews.latest_receipts({"s": "r"}), await reviews.problems()])
    assert list(tmp_path.iterdir()) == []
