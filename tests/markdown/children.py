"""What the tests run in other processes."""

import os
import signal
from contextlib import suppress

import anyio

from coldsnap.ports import TargetConflict
from coldsnap.system.file_lock import FileLock
from tests.markdown.support import (
    WORKSPACE,
    Site,
    around_the_note,
    before_each_step,
    record,
    text,
)

KILL = getattr(signal, "SIGKILL", 9)  # On Windows, any number ends a process at once.


def die():
    os.kill(os.getpid(), KILL)


def killed_at(step):
    return before_each_step(lambda number, *_: number == step and die())


def edit_by_hand(site):
    site.write("updated.md", text("updated", "By hand."))
    site.save("same.md", text("same", "By hand."))
    site.write("notes/new.txt", "By hand.")


def commit_and_die(root, records, step, edited=False):
    site = Site(root)
    revision = site.read().revision

    def edit():
        edit_by_hand(site)
        (root / "edited").touch()

    def act(number, name, _):
        if number == step:
            die()
        if edited and name == "write_note" and not (root / "edited").exists():
            edit()

    with before_each_step(act):
        site.commit_once(records, revision, "token")


KILL = getattr(signal, "SIGKILL", 9)  # On Windows, any number ends a process at once.


def die_at_the_note(root, records, after, edited=False):
    site = Site(root)
    before = (lambda: edited and edit_by_hand(site)) if after else die
    with around_the_note(before, die):
        site.commit_once(records, site.read().revision, "token")


def recover_and_die(root, step):
    with killed_at(step):
        Site(root).landed("token")


async def add_records(store, prefix, count):
    for number in range(count):
        while True:
            old = await store.read(WORKSPACE)
            records = [*old.records, record(f"{prefix}-{number}")]
            with suppress(TargetConflict):
                await store.commit(WORKSPACE, records, expected=old.revision)
                break


def add_records_on_cue(root, prefix, count, barrier):
    barrier.wait()
    anyio.run(add_records, Site(root).store, prefix, count)


def rewrite_all(root, names, times):
    for number in range(times):
        Site(root).commit(*(record(name, f"Generation {number}.") for name in names))


def hold(path, pipe, fork=False):
    """Holds the lock until killed. A forked child lives on until the pipe closes."""
    assert FileLock(path).try_acquire()
    if not fork or os.fork() == 0:
        pipe.send("held")
    with suppress(EOFError):
        pipe.recv()
    os._exit(0)


def as_ordinary_user(root, records):
    """Permissions bind nobody who is root."""
    site = Site(root)
    Site(root.with_name("other")).commit(*records)  # Import everything while we still may.
    if os.geteuid() == 0:
        os.setgid(65534)
        os.setuid(65534)
    site.commit(*records)
    assert [os.path.basename(problem.path) for problem in site.problems()] == ["secret.md"]
