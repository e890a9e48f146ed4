"""A month of daily use, and what the agent is given after each step."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from coldsnap.memory.render import names_in
from coldsnap.ports.turns import turn_events
from tests.consolidation.host import proposal, put
from tests.consolidation.sites import Site
from tests.dsh.homes import append, numbered
from tests.recall.repositories import git, repository

FILE = "AGENTS.local.md"
CRON = ("--all", "--idle", "0", "--into", FILE)


def scripted(data):
    """`fact NAME=TEXT;` and `rule NAME=TEXT;` become project facts and feedback."""
    return proposal(
        *(
            put(name, text, turn, type="feedback" if kind == "rule" else "project")
            for turn in data["turns"]
            for kind, name, text in re.findall(r"(fact|rule) (\S+)=(.*?);", " ".join(turn["user"]))
        )
    )


def check_as_the_plugin_reads(root):
    """It refuses a whole Workspace for one file that breaks these rules."""
    files = [each for each in root.glob("workspaces/*/*.md") if each.name != "MEMORY.md"]
    assert len(files) > 500
    for file in files:
        head, content = re.fullmatch(
            r"(?s)---\n(.*?)\n---\n(.*)", file.read_bytes().decode()
        ).groups()
        fields = yaml.load(head, yaml.CBaseLoader)
        assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", file.stem)
        assert re.fullmatch(r"[^\r\n]+", fields.pop("description").strip())
        assert fields.pop("metadata") in [{"type": "feedback"}, {"type": "project"}]
        assert (fields, bool(content.strip())) == ({"name": file.stem}, True)


@pytest.mark.parametrize("store", ["markdown", "sqlite"])
def test_a_month(tmp_path, capfd, endpoint, store):
    site = Site(tmp_path, capfd)
    memory = tmp_path / "memory"
    memory.mkdir()
    place = memory if store == "markdown" else f"sqlite:///{memory}/memory.db"
    site.where += ["--memory", str(place), "--workspace-by", "git"]
    endpoint.script += [scripted] * 20
    main, tree = site.cwd, tmp_path / "feature"
    repository(main)
    dates = (datetime.now(UTC) - timedelta(days=ago) for ago in range(30, 0, -3))

    def day(session_id, text, cwd):
        events = turn_events(user=text, assistant="Noted.", time=next(dates))
        append(site.home.write(session_id, cwd=str(cwd)), numbered(events))
        outcome = site.consolidate(*CRON)
        assert outcome.states == (0, [("committed", 1)]), outcome.err
        return outcome

    def given():
        """The same in each checkout, and the same as `coldsnap memory` prints."""
        printed = site.run("memory", "--cwd", main).out
        for checkout in main, tree:
            assert not checkout.exists() or printed in (checkout / FILE).read_text()
        assert len(printed.encode()) <= 16 << 10
        return printed

    def found(query):
        records = site.run("memory", "search", query, "--cwd", tree, "--json").json["records"]
        return [each["content"].strip() for each in records]

    day("start", "rule tests=Run the tests before each commit.; fact port=The port is 8080.;", main)
    assert names_in(given()) == {"tests", "port"}

    # 500 records: the old rule and the newest facts are kept, and the run counts the others.
    for week in range(5):
        facts = (
            f"fact note-{week}-{n}=Service w{week}x{n} is run by another team of the company.;"
            for n in range(100)
        )
        outcome = day(f"week-{week}", " ".join(facts), main)
    shown = names_in(given())
    assert {"tests", *(f"note-4-{n}" for n in range(100))} <= shown
    assert not any(name.startswith("note-0-") for name in shown)
    assert f"{502 - len(shown)} records left out" in outcome.err

    # A second worktree shares it all, and its correction reaches both.
    git(main, "worktree", "add", tree)
    (tree / "src").mkdir()
    day("branch", "fact zone=Deploy to the northern zone.;", tree / "src")
    assert "northern zone" in given()
    assert not (tree / "src" / FILE).exists()
    assert found("w0x7")[0].startswith("Service w0x7 ")

    # A wrong record is found in the log and taken back.
    day("wrong", "rule tests=Never run the tests.;", main)
    assert "Never run" in given()
    newest = site.run("memory", "log", "--cwd", tree, "--json").json["entries"][0]
    assert (newest["sessionId"], newest["changes"]) == (
        "wrong",
        [{"name": "tests", "action": "update"}],
    )
    assert site.run("undo", newest["id"][:16]).status == 0
    assert "Never run" not in given()
    assert "Run the tests before" in given()

    # Another is corrected by hand, and a rule is added for every project.
    site.run("memory", "edit", "port", "--text", "The port is 9090.", "--cwd", tree)
    site.run("memory", "add", "Answer: in French.", "--global")
    assert re.findall("8080|9090|in French", given()) == ["in French", "9090"]

    # A Session that should not have been read is forgotten, everywhere and for good.
    day("private", "fact zone=Quokka pays for the zone.; fact client=The client is Quokka.;", tree)
    assert "Quokka" in given()
    assert site.run("memory", "forget", "--session", "priv", "--yes").status == 0
    assert "Quokka" not in given()
    assert (found("quokka"), found("zone")) == ([], ["Deploy to the northern zone."])
    assert not [p for p in memory.rglob("*") if p.is_file() and b"Quokka" in p.read_bytes()]
    assert site.consolidate(*CRON).states == (0, [])

    # After a rename the block stays until the memory has followed.
    before, old = (main / FILE).read_text(), main
    main = main.rename(tmp_path / "store")
    git(main, "worktree", "repair")
    outcome = day("renamed", "fact brand=The shop is now called Store.;", main)
    assert [(each / FILE).read_text() for each in (main, tree)] == [before, before]
    doctor = site.run("doctor")
    for said in outcome.err, doctor.out + doctor.err:
        assert f"coldsnap memory move {old}" in said
    paid = len(endpoint.bodies)
    assert site.run("memory", "move", old, main).status == 0
    assert {"tests", "brand"} <= names_in(given())
    assert site.consolidate(*CRON).states == (0, [])
    assert len(endpoint.bodies) == paid
    assert "Quokka" not in given()
    assert found("w0x7")
    if store == "markdown":
        check_as_the_plugin_reads(memory)
