"""How `data-0.2/` was made. Never run it over that folder: what a release wrote does not change.

In an environment that has commit bc50800 installed, with a scratch HOME, from the repository's
root. Checkouts and blocks are real files, so it needs an empty /srv of its own:

    unshare -m sh -c 'mount -t tmpfs none /srv && python -m tests.released.generate_0_2 NEW_FOLDER'

Each story runs in a process of its own, and an interrupted one really dies.
"""

import gzip
import itertools
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing, suppress
from functools import partial
from importlib import import_module
from pathlib import Path

import anyio

from coldsnap import BackendError, turn_events
from coldsnap.adapters.sql import open_store
from coldsnap.consolidation import ModelError, ModelReply, Reviewer, ReviewFailed, open_service
from coldsnap.memory import GLOBAL
from tests.commands import run
from tests.dsh.homes import Home, append
from tests.postgres import temporary_postgres
from tests.released.generate import DIED, LONG, START, create, die, in_child, record, save
from tests.released.support import only
from tests.released.support_0_2 import (
    FILE_TIME,
    KILLED_FORGETTINGS,
    KILLED_MOVES,
    KILLED_WRITES,
    SECRET,
    Model,
    SmallModel,
    manager_of,
    opened,
    reviewer_of,
    set_file_times,
    shown,
)

SRV = Path("/srv")
HOME = SRV / "dsh"


class Story:
    """What happened in /srv/NAME. Its Session is NAME too, and any other `NAME+SUFFIX`."""

    def __init__(self, source, connection, name):
        self.source, self.connection, self.name = source, connection, name
        self.cwd = f"/srv/{name}"
        self.manager = manager_of(connection, global_memory=True)
        self.reviewer = reviewer_of(connection, Model())
        self._logs, self._turns, self._events = {}, Counter(), Counter()
        self._seconds = itertools.count()

    async def workspace(self, suffix=""):
        return await self.manager.resolve(self.cwd + suffix)

    async def say(self, *texts, session="", cwd=""):
        session_id, events = self.name + session, []
        for text in texts:
            self._turns[session_id] += 1
            label = f"{session_id}/{self._turns[session_id]}"
            events += turn_events(user=f"{label}; {text}", assistant="Noted.")
        events = [
            {**event, "seq": seq, "time": START + 1000 * next(self._seconds)}
            for seq, event in enumerate(events, self._events[session_id])
        ]
        self._events[session_id] += len(events)
        if isinstance(self.source, str):
            async with open_store(self.source) as store:
                async with store.run(session_id, cwd=self.cwd + cwd) as writer:
                    await writer.append(events)
        else:
            if session_id not in self._logs:
                self._logs[session_id] = Home(self.source).write(
                    session_id, cwd=self.cwd + cwd, compressed=False, createdAt=START
                )
            append(self._logs[session_id], events)
        return session_id

    async def plan(self, *texts, **where):
        return await self.reviewer.propose(await self.say(*texts, **where))

    async def review(self, *texts, **where):
        return await self.reviewer.commit(await self.plan(*texts, **where))

    async def fail(self, model, *texts, **options):
        with suppress(ReviewFailed):
            await reviewer_of(self.connection, model, **options).propose(await self.say(*texts))

    async def add(self, name, text, cwd=""):
        return await self.manager.add(await self.workspace(cwd), text, name=name)

    async def write_by_hand(self):
        """A record that no entry explains."""
        workspace, memory = await self.workspace(), self.connection.memory
        present = await memory.read(workspace)
        new = record("by-hand", "# Größe\n\n日本語 🙂", "feedback", 'yes: "quoted" # text')
        await memory.commit(workspace, [*present.records, new], expected=present.revision)
        if not isinstance(self.source, str):
            file = self.source / "memory/workspaces" / workspace.key / "by-hand.md"
            file.write_text(file.read_text().replace("---\n", "---\n# Mine.\n", 1))
            os.utime(file, (FILE_TIME, FILE_TIME))

    def write_block(self):
        Path(self.cwd).mkdir()
        (file := Path(self.cwd, "AGENTS.md")).write_text("Written by a person.\n")
        run("memory", "--source", self.source, "--cwd", self.cwd, "--into", file)

    def die_after(self, writes):
        count = itertools.count(1)

        async def counted(real, *arguments, **keywords):
            result = await real(*arguments, **keywords)
            if next(count) == writes:
                os._exit(DIED)
            return result

        memory, reviews = self.connection.memory, self.connection.reviews
        reviews.put = partial(counted, reviews.put)
        for name in "commit", "commit_once", "commit_files":
            if hasattr(memory, name):
                setattr(memory, name, partial(counted, getattr(memory, name)))


async def budget(story):
    await story.say("set counted=1;")
    ended = anyio.Event()

    async def on_receipt(_):
        ended.set()

    async with open_service(story.reviewer, idle=0, daily_tokens=50_000, on_receipt=on_receipt):
        await ended.wait()
        await anyio.sleep(0.5)


async def small_context(story):
    class Refusing(SmallModel):
        async def complete(self, request):
            if len(request.data) > 3 * len(LONG):
                raise ModelError("too long", cause="context-too-small", context_tokens=3072)
            return await super().complete(request)

    reviewer = reviewer_of(story.connection, Refusing())
    await reviewer.commit(await reviewer.propose(await story.say(LONG, LONG, LONG)))
    await story.say(LONG, LONG, LONG)


async def shop(story):
    await story.add("obsolete", "Gone soon")
    await story.add("port", "80")
    await story.write_by_hand()
    # Turns are older than edits, so they only replace what an earlier turn said.
    await story.review("set city=Bern; set stale=1;", session="+first")
    await story.review("set city=Zürich 🙂; drop stale;", "Thanks.", session="+second")
    await story.review("set port=8080;", session="+held-back")
    await story.review("Hello.", session="+no-change")
    await story.review(session="+no-turns")
    await story.manager.edit(await story.workspace(), "port", content="443")
    await story.manager.remove(await story.workspace(), "obsolete")
    story.write_block()


async def everywhere(story):
    await story.manager.add(GLOBAL, "Use tabs.", name="indent")
    await story.manager.edit(GLOBAL, "indent", content="Use spaces.")
    await story.manager.add(GLOBAL, f"{SECRET} global", name="diary")
    await story.manager.forget_record(GLOBAL, "diary")


async def grown(story):
    await story.review("set first=1;")
    await story.review("set second=2;")
    await story.say("set third=3;")


async def undone(story):
    await story.review("set port=80;", session="+first")
    await story.manager.undo((await story.review("set port=8080; set mistake=1;")).review_id)
    await story.manager.undo((await story.add("typo", "Oops")).id)
    await story.add("back", "Removed, and brought back")
    await story.manager.undo((await story.manager.remove(await story.workspace(), "back")).id)


async def waiting(story):
    await story.plan("set planned=1;")


async def discarded(story):
    await story.reviewer.discard(await story.plan("set discarded=1;"))


async def half_drafted(story):
    texts = f"set paid=1; {LONG}", f"set left=1; {LONG}"
    await story.fail(Model(answers=1), *texts, max_request_bytes=9216)


async def too_large(story):
    texts = f"set paid=1; {LONG}", f"set left=1; {LONG}"
    await story.fail(Model(), *texts, max_request_bytes=9216, max_parts=1)


async def invalid(story):
    class Silent:
        async def complete(self, request):
            return ModelReply(arguments="{}")

    await story.fail(Silent(), "set left=1;")


async def cancelled(story):
    class Cancelling:
        async def complete(self, request):
            scope.cancel()
            await anyio.sleep_forever()

    with anyio.CancelScope() as scope:
        await story.fail(Cancelling(), "set left=1;")


async def died_asking(story):
    die(model := Model(), "complete", after=False)
    await story.fail(model, "set left=1;")


async def source_changed(story):
    plan = await story.plan("set paid=1;")
    await story.say("set left=1;")
    await story.reviewer.commit(plan)


async def target_conflict(story):
    plan = await story.plan("set paid=1;")
    await story.add("other", "1")
    await story.reviewer.commit(plan)


async def store_failed(story):
    async def failing(*_, **__):
        raise BackendError("the disk is full")

    story.connection.memory.commit_once = failing
    await story.review("set paid=1;")


async def empties(story):
    await story.review("set a=1; set b=1; set c=1;")
    await story.review("drop a; drop b; drop c;")


def without_ledger(story):
    memory = only(story.connection.memory, "resolve", "read", "commit")
    story.reviewer = Reviewer(story.connection, memory, Model(), story.connection.reviews)
    return memory


async def in_doubt(story):
    die(without_ledger(story), "commit", after=False)
    await story.review("set doubtful=1;")


async def settle_doubt(story):
    without_ledger(story)
    await story.reviewer.propose(story.name)


def make_repository(main):
    git = ["git", "-c", "user.name=coldsnap", "-c", "user.email=", "-C", main]
    Path(main, "src").mkdir(parents=True)
    subprocess.run([*git, "init", "-q"], check=True)
    subprocess.run([*git, "commit", "-q", "--allow-empty", "-m", "Begin"], check=True)
    for worktree in "+fix", "+unused":
        subprocess.run([*git, "worktree", "add", "-q", main + worktree], check=True)


async def repo(story):
    make_repository(story.cwd)
    await story.review("set subfolder=1;", cwd="/src")
    await story.review("set worktree=1;", session="+fix", cwd="+fix")


async def before_a_move(story):
    """Both ends have a `port`. A turn that awaits review repeats what was forgotten."""
    await story.review("set port=80; set owner=Ann; set diary=hush;")
    await story.say("set owner=Bob; set diary=again;", session="+late")
    await story.manager.forget_record(await story.workspace(), "diary")
    await story.write_by_hand()
    await story.add("port", "443", cwd="+new")


async def moved(story):
    await before_a_move(story)
    await story.plan("set planned=1;", session="+waiting")
    story.write_block()
    run("memory", "move", story.cwd, f"{story.cwd}+new", "--source", story.source)


async def chain(story):
    await story.review("set first=1;")
    await story.manager.move(story.cwd, f"{story.cwd}+middle")
    await story.review("set second=2;", session="+middle", cwd="+middle")
    await story.manager.move(f"{story.cwd}+middle", f"{story.cwd}+new")


async def reused(story):
    """After a move, the old directory is taken for another project."""
    await story.review("set first=1;")
    await story.manager.move(story.cwd, f"{story.cwd}+new")
    await story.manager.move(story.cwd, story.cwd)
    await story.add("other", "Another project")


async def killed_move(story):
    await before_a_move(story)
    story.write_block()
    story.die_after(KILLED_MOVES[story.name])
    await story.manager.move(story.cwd, f"{story.cwd}+new")


async def before_forgetting(story):
    """The text is in a record, two Sessions' reviews and a waiting plan."""
    await story.add("kept", "1")
    await story.review("set diary=hush;")
    await story.say("Nothing to keep.")
    await story.review("set diary=hush, later;", session="+later")
    await story.plan("set diary=other;", session="+waiting")


async def forget(story, what):
    manager, workspace = story.manager, await story.workspace()
    if what == "record":
        await manager.forget_record(workspace, "diary")
    elif what == "session":
        await manager.forget_session(workspace, story.name)
    else:
        await manager.forget_all(workspace, unreviewed=True)


async def forgot(story):
    await before_forgetting(story)
    await forget(story, story.name.removeprefix("forgot-"))


async def forgot_reviewed(story):
    await story.review("set diary=hush;")
    await story.say("set left=1;", session="+unreviewed")
    await story.manager.forget_all(await story.workspace())


async def forgot_unreviewed(story):
    await story.say("set diary=hush;")
    await story.manager.forget_session(await story.workspace(), story.name)


async def killed_forgetting(story):
    await before_forgetting(story)
    story.write_block()
    story.die_after(KILLED_FORGETTINGS[story.name])
    if story.name == "record-mid-swap" and not isinstance(story.source, str):
        commit = import_module("coldsnap.adapters.markdown.commit")
        commit._publish = partial(publish_and_die, commit._publish)
    await forget(story, story.name.partition("-")[0])


def publish_and_die(publish, *arguments, **keywords):
    publish(*arguments, **keywords)
    os._exit(DIED)


async def killed_write(story):
    await story.review("set port=80;", session="+first")
    if story.name.startswith("commit"):
        call = partial(story.reviewer.commit, await story.plan("set port=8080;"))
    elif story.name.startswith("edit"):
        call = partial(story.manager.edit, await story.workspace(), "port", content="8080")
    else:
        call = partial(story.manager.undo, (await story.review("set port=8080;")).review_id)
    story.die_after(KILLED_WRITES[story.name])
    await call()


WHOLE = [
    budget,  # First, because a service takes up every Session.
    *(small_context, shop, everywhere, grown, undone, waiting, discarded, half_drafted, too_large),
    *(invalid, cancelled, source_changed, target_conflict, store_failed, empties),
    *(repo, moved, chain, reused, forgot_reviewed, forgot_unreviewed),
]
# The name, the story, and how its process ends.
STORIES = [
    *((tell.__name__.replace("_", "-"), tell, 0) for tell in WHOLE),
    *((f"forgot-{what}", forgot, 0) for what in ("record", "session", "all")),
    ("died-asking", died_asking, DIED),
    ("in-doubt", in_doubt, DIED),
    ("in-doubt", settle_doubt, 0),
    *((name, killed_write, DIED) for name in KILLED_WRITES),
    *((name, killed_move, DIED) for name in KILLED_MOVES),
    # The last is mid-swap, which any later commit would finish.
    *((name, killed_forgetting, DIED) for name in KILLED_FORGETTINGS),
]
DIRECTORIES = [
    *dict.fromkeys(f"/srv/{name}" for name, tell, _ in STORIES if tell is not everywhere),
    *(f"/srv/{name}+new" for name in ("moved", "chain", "reused", *KILLED_MOVES)),
    *("/srv/chain+middle", "/srv/repo/src", "/srv/repo+fix", "/srv/repo+unused"),
]


async def play(source, name, tell):
    async with opened(source) as connection:
        await tell(Story(source, connection, name))


async def read_back(source):
    async with opened(source) as connection:
        return await shown(connection, DIRECTORIES)


def fill(source):
    """Gives the text of each instruction file. The projects are gone afterwards."""
    if isinstance(source, str):
        in_child(0, create, source)
    for name, tell, status in STORIES:
        in_child(status, play, source, name, tell)
    blocks = {str(file): file.read_text() for file in sorted(SRV.glob("*/AGENTS.md"))}
    for folder in set(SRV.iterdir()) - {HOME}:
        shutil.rmtree(folder)
    return blocks


def main(out, scratch, server):
    sources = {
        "markdown": Home(HOME).path,
        "sqlite": f"sqlite:///{scratch}/store.sqlite",
        "postgres": server.create_database(),
    }
    for kind, source in sources.items():
        blocks = fill(source)
        set_file_times(HOME)
        found = anyio.run(read_back, source)
        clock = {"ended": time.time_ns()}
        save(out / f"{kind}.json", {"shown": found, "blocks": blocks, "clock": clock})

    model = ["--base-url", "http://127.0.0.1:11434/v1", "--model", "my-model", "--no-check"]
    history = ["--since", "2025-01-01", "--exclude", "/srv/grown", "--no-archived"]
    run("init", "--yes", "--source", HOME, *model, *history, "--config", out / "config.toml")
    shutil.copytree(HOME, out / "dsh")

    with closing(sqlite3.connect(scratch / "store.sqlite")) as database:
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    (out / "store.sqlite.gz").write_bytes(gzip.compress((scratch / "store.sqlite").read_bytes()))

    options = ["--inserts", "--no-owner", "--no-privileges", sources["postgres"]]
    dump = subprocess.check_output([server.binaries / "pg_dump", *options], text=True)
    # Comments, psql's own commands and settings tie a dump to one version of the tools.
    dump = re.sub(r"(?m)^(?:(?:--|\\|SET ).*)?\n", "", dump)
    (out / "postgres.sql.gz").write_bytes(gzip.compress(dump.encode()))


if __name__ == "__main__":
    if any(SRV.iterdir()):
        sys.exit("/srv is not empty, and all that is in it would be deleted")
    (folder := Path(sys.argv[1]).absolute()).mkdir()
    with tempfile.TemporaryDirectory() as scratch, temporary_postgres(fsync="off") as server:
        main(folder, Path(scratch), server)
