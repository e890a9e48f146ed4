"""How `data/` was made. Never run it over that folder: what a release wrote does not change.

In an environment that has commit 9884861 installed, from the repository's root:

    python -m tests.released.generate NEW_FOLDER

Each story runs in a process of its own, and an interrupted one really dies.
"""

import json
import multiprocessing
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing, suppress
from importlib import import_module
from pathlib import Path

import anyio

from coldsnap import MemoryRecord, connect, turn_events
from coldsnap.adapters.instruction_file import update_block
from coldsnap.adapters.sql import open_store
from coldsnap.consolidation import Reviewer, ReviewFailed
from tests.dsh.homes import Home, append
from tests.postgres import temporary_postgres
from tests.released import surface
from tests.released.support import ObedientModel, contents, only

START = 1_750_000_000_000
DIED = 9
LONG = "The order form has one more field. " * 55


def turn(user):
    return turn_events(user=user, assistant="Noted.")


def summary(text, first, last):
    message = {
        "source": {"kind": "compact-checkpoint"},
        "content": [{"type": "text", "text": text}],
    }
    replace = {"op": "replace", "startSeq": first, "endSeq": last}
    start, end = turn_events()
    return [start, {"type": "user/message", "data": message, "surfaceOp": replace}, end]


def die(owner, name, *, after):
    real = getattr(owner, name)

    async def dying(*arguments, **keywords):
        if after:
            await real(*arguments, **keywords)
        os._exit(DIED)

    setattr(owner, name, dying)


class Story:
    """One Session, and what happened to it."""

    def __init__(self, source, connection, session_id, cwd):
        self.source, self.connection, self.id, self.cwd = source, connection, session_id, cwd
        self.memory = connection.memory
        self.count = 0
        self.log = None

    async def say(self, *turns, subagent=False):
        events = [
            {**event, "seq": seq, "time": START + 1000 * seq}
            for seq, event in enumerate((each for turn in turns for each in turn), self.count)
        ]
        self.count += len(events)
        title = f"Café: {self.id}"
        if isinstance(self.source, str):
            async with open_store(self.source) as store:
                async with store.run(self.id, cwd=self.cwd, title=title, subagent=subagent) as run:
                    await run.append(events)
            return
        home = Home(self.source)
        origin = {"origin": "subagent", "delegationDepth": 1} if subagent else {}
        self.log = self.log or home.write(
            self.id, cwd=self.cwd, compressed=False, createdAt=START, **origin
        )
        append(self.log, events)
        home.set_title(self.id, title)

    async def remember(self, *records):
        workspace = await self.memory.resolve(self.cwd)
        expected = (await self.memory.read(workspace)).revision
        await self.memory.commit(workspace, records, expected=expected)

    def reviewer(self, answers=None, **options):
        model = ObedientModel(answers)
        return Reviewer(self.connection, self.memory, model, self.connection.reviews, **options)

    async def review(self, *turns):
        await self.say(*turns)
        return await self.reviewer().commit(await self.reviewer().propose(self.id))


def record(name, content, kind="project", description=None):
    description = description or f"About {name}"
    return MemoryRecord(name=name, description=description, type=kind, content=content)


async def committed(story):
    await story.remember(
        record("by-hand", "# Größe\n\n---\n日本語 🙂", "feedback", 'yes: "quoted" # text'),
        record("obsolete", "Gone soon", "reference"),
        record("port", "80"),
    )
    await story.review(
        turn("set port=8080; drop obsolete;"),
        turn_events(user=["set city=Zürich 🙂;", "Thanks."], tools=["bash"], assistant="Done."),
    )


async def no_change(story):
    await story.review(turn("Hello."), turn("Hello."))


async def no_turns(story):
    await story.review([{"type": "session/resumed", "data": {}}])


async def tools_only(story):
    await story.review(turn_events(tools=["bash", ("edit", "failed")]))


async def summarized(story):
    await story.review(turn("Long ago."), summary("They chose tabs.", 1, 2), turn("And then."))


async def secret(story):
    await story.review(turn("set database=Ask the admin; DB_PASSWORD=made-up-4-tests"))


async def missed_secret(story):
    await story.review(turn("Passwort: hunter2x"), turn("PASSWORD=Summer(2024)"))


async def grown(story):
    await story.review(turn("set first=1;"))
    await story.review(turn("set second=2;"))
    await story.say(turn("set third=3;"))


async def undone(story):
    await story.reviewer().undo((await story.review(turn("set mistake=1;"))).review_id)


async def half_drafted(story):
    await story.say(*(turn(f"set {name}=1; {LONG}") for name in ("paid", "left", "last")))
    with suppress(ReviewFailed):
        await story.reviewer(answers=1, max_request_bytes=9216).propose(story.id)


async def planned(story):
    await story.say(turn("set planned=1;"))
    await story.reviewer().propose(story.id)


async def discarded(story):
    await story.say(turn("set discarded=1;"))
    await story.reviewer().discard(await story.reviewer().propose(story.id))


async def subagent(story):
    await story.say(turn("set delegated=1;"), subagent=True)


async def no_cwd(story):
    story.cwd = None
    await story.say(turn("Nowhere."))


async def in_doubt(story):
    """A commit through a store without a ledger dies, and `settle_doubt` finds it."""
    story.memory = only(story.memory, "resolve", "read", "commit")
    die(story.memory, "commit", after=False)
    await story.review(turn("set doubtful=1;"))


async def settle_doubt(story):
    story.memory = only(story.memory, "resolve", "read", "commit")
    await story.reviewer().propose(story.id)


def interrupted(*, undo, after):
    async def tell(story):
        await story.remember(record("port", "80"))
        if undo:
            receipt = await story.review(turn("set port=8080;"))
            die(story.memory, "commit_once", after=after)
            await story.reviewer().undo(receipt.review_id)
        else:
            die(story.memory, "commit_once", after=after)
            await story.review(turn("set port=8080;"))

    return tell


async def mid_swap(story):
    """Markdown's folders are exchanged, but its ledger has no entry yet. SQL has no such moment."""
    if isinstance(story.source, str):
        await interrupted(undo=False, after=True)(story)
    await story.remember(record("port", "80"))
    import_module("coldsnap.adapters.markdown.commit")._enter_in_ledger = lambda *_: os._exit(DIED)
    await story.review(turn("set port=8080;"))


SHOP = [committed, no_change, no_turns, tools_only, summarized, secret, missed_secret, subagent]
APART = [no_cwd, grown, undone, half_drafted, planned, discarded]
# The Session's id, its folder, the story, and how its process ends.
STORIES = [
    *((tell.__name__.replace("_", "-"), "shop", tell, 0) for tell in SHOP),
    *((tell.__name__.replace("_", "-"), None, tell, 0) for tell in APART),
    ("in-doubt", None, in_doubt, DIED),
    ("in-doubt", None, settle_doubt, 0),
    ("before-swap", None, interrupted(undo=False, after=False), DIED),
    ("after-swap", None, interrupted(undo=False, after=True), DIED),
    ("undo-before-swap", None, interrupted(undo=True, after=False), DIED),
    ("undo-after-swap", None, interrupted(undo=True, after=True), DIED),
    ("mid-swap", None, mid_swap, DIED),  # Last, because any later commit would finish it.
]


async def create(url):
    async with open_store(url):
        pass


async def play(source, session_id, folder, tell):
    async with connect(source, quiet_for=0) as connection:
        await tell(Story(source, connection, session_id, f"/srv/{folder or session_id}"))


async def read_back(source):
    async with connect(source, quiet_for=0) as connection:
        memory = connection.memory
        found = await contents(connection, Reviewer(connection, memory, None, connection.reviews))
        snapshots = await connection.sessions.list_snapshots()
        revisions = {
            "sessions": {each.header.id: each.revision for each in snapshots},
            "memory": {
                cwd: (await memory.read(await memory.resolve(cwd))).revision
                for cwd in found["workspaces"]
            },
        }
        events = {
            name: [each.to_dict() for each in (await connection.sessions.inspect(name)).events]
            for name in found["sessions"]
        }
    return {"contents": found, "revisions": revisions}, events


def in_child(status, *call):
    child = multiprocessing.get_context("fork").Process(target=anyio.run, args=call)
    child.start()
    child.join()
    assert child.exitcode == status, call


def save(path, value):
    """One line for each entry of the second level."""
    groups = (
        f"{json.dumps(key)}: {{\n"
        + ",\n".join(f" {json.dumps(name)}: {json.dumps(each)}" for name, each in group.items())
        + "\n}"
        for key, group in value.items()
    )
    path.write_text("{\n" + ",\n".join(groups) + "\n}\n")


def fill(source):
    if isinstance(source, str):
        in_child(0, create, source)
    for session_id, folder, tell, status in STORIES:
        in_child(status, play, source, session_id, folder, tell)


def main(out, scratch, server):
    sources = {
        "markdown": Home(out / "dsh").path,
        "sqlite": f"sqlite:///{scratch}/store.sqlite",
        "postgres": server.create_database(),
    }
    for source in sources.values():
        fill(source)
    logs = []
    for name, source in sources.items():
        found, events = anyio.run(read_back, source)
        save(out / f"{name}.json", found)
        logs.append(events)
    assert logs[0] == logs[1] == logs[2]
    save(out / "events.json", {"events": logs[0]})
    save(out / "surface.json", {name: surface.describe(name) for name in surface.MODULES})

    with closing(sqlite3.connect(scratch / "store.sqlite")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    shutil.copy(scratch / "store.sqlite", out)

    options = ["--inserts", "--no-owner", "--no-privileges", sources["postgres"]]
    dump = subprocess.check_output([server.binaries / "pg_dump", *options], text=True)
    # Comments, psql's own commands and settings tie a dump to one version of the tools.
    (out / "postgres.sql").write_text(re.sub(r"(?m)^(?:(?:--|\\|SET ).*)?\n", "", dump))

    (out / "instructions.txt").write_text("Written by a person.\n")
    anyio.run(update_block, out / "instructions.txt", "The port is 80.\n")


if __name__ == "__main__":
    (folder := Path(sys.argv[1]).absolute()).mkdir()
    with tempfile.TemporaryDirectory() as scratch, temporary_postgres(fsync="off") as server:
        main(folder, Path(scratch), server)
