"""A store on real files, and a way to act between any two steps of a commit."""

import os
import threading
from contextlib import ExitStack, contextmanager
from unittest import mock

import anyio

from coldsnap.adapters.markdown import MarkdownMemory, commit
from coldsnap.ports import MemoryRecord
from coldsnap.ports.memory import workspace_of_key

WORKSPACE = workspace_of_key("my-app-4ff4fdd3418883d1")  # That of /srv/demo/My_App.
EMPTY = "sha256:e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"


def record(name, content="Use v2.", description="API rules", type="project"):
    return MemoryRecord(name=name, description=description, type=type, content=content)


def text(name, content="Use v2.", description="API rules"):
    head = f"name: {name}\ndescription: {description}\nmetadata:\n  type: project"
    return f"---\n{head}\n---\n\n{content}\n"


def tree(top):
    """The bytes of each regular file, by relative path."""
    files = (path for path in top.rglob("*") if path.is_file() and not path.is_symlink())
    return {path.relative_to(top).as_posix(): path.read_bytes() for path in files}


class Site:
    """One Workspace under one root. The plain methods are for tests that need no loop."""

    def __init__(self, root, **options):
        self.root = root
        self.store = MarkdownMemory(root, **options)
        self.folder = root / "workspaces" / WORKSPACE.key
        self.backup = root / "workspaces" / f"{WORKSPACE.key}.backup"

    def write(self, name, data):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data if isinstance(data, bytes) else data.encode())
        return path

    def save(self, name, data):
        """As most editors do: a new file takes the old one's name."""
        (temporary := self.root / "unsaved").write_bytes(data.encode())
        temporary.replace(self.folder / name)

    async def replace(self, *records):
        revision = (await self.store.read(WORKSPACE)).revision
        return await self.store.commit(WORKSPACE, records, expected=revision)

    def read(self):
        return anyio.run(self.store.read, WORKSPACE)

    def commit(self, *records):
        return anyio.run(self.replace, *records)

    def commit_once(self, records, expected, token):
        return anyio.run(
            lambda: self.store.commit_once(WORKSPACE, records, expected=expected, token=token)
        )

    def landed(self, token):
        return anyio.run(self.store.landed, WORKSPACE, token)

    def problems(self):
        return anyio.run(self.store.problems)

    def kept(self):
        return sorted(tree(self.root / "coldsnap" / "kept").values())

    def leftovers(self):
        return sorted({path.name for path in self.root.glob("coldsnap/commit/*")} - {"lock"})


@contextmanager
def before_each_step(act):
    """Calls `act(number, name, arguments)` before each call of a worker that changes the disk."""
    count, acting = 0, False

    def wrap(name, real):
        def step(*arguments, **options):
            nonlocal count, acting
            changes = name != "open" or arguments[1] & os.O_CREAT
            if changes and not acting and threading.current_thread() is not threading.main_thread():
                count, acting = count + 1, True
                try:
                    act(count, name, arguments)
                finally:
                    acting = False
            return real(*arguments, **options)

        return step

    calls = ("open", "fsync", "link", "mkdir", "rename", "replace", "rmdir", "unlink")
    with ExitStack() as patches:
        for owner, name in [*((os, name) for name in calls), (commit, "write_note")]:
            patches.enter_context(mock.patch.object(owner, name, wrap(name, getattr(owner, name))))
        yield


@contextmanager
def around_the_note(before, after=lambda: None):
    """Acts in the last instant before the commit is made, and the first one after."""
    real, pending = commit.write_note, [True]

    def write_note(*arguments):
        pending.clear()
        before()
        real(*arguments)
        after()

    with mock.patch.object(commit, "write_note", write_note):
        yield
    assert not pending
