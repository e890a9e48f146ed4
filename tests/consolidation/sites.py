"""A source and a memory on real storage, driven through the command line."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import anyio

from coldsnap.adapters.sql import open_store
from coldsnap.cli import main
from coldsnap.ports.turns import turn_events
from coldsnap.wiring import connect
from tests.dsh.homes import Home, append, numbered

ROOT = Path(__file__).resolve().parents[2]


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def states(self):
        return self.status, [(each["state"], each["attempt"]) for each in self.json["receipts"]]


class Site:
    """A DSH home with Markdown memory, or the database at `url`."""

    def __init__(self, folder, capture, url=None):
        self.cwd = folder / "shop"
        self.cwd.mkdir()
        self.home = None if url else Home(folder / "dsh")
        self.source = url or str(self.home.path)
        self.where = ["--source", self.source, "--quiet-for", "0"]
        self._capture = capture
        self._logs = {}

    def say(self, session_id, *said, cwd=None):
        cwd = str(cwd or self.cwd)
        events = [event for text in said for event in turn_events(user=text, assistant="Noted.")]
        if self.home is None:
            anyio.run(self._append, session_id, cwd, events)
        else:
            log, count = self._logs.get(session_id) or (
                self.home.write(session_id, cwd=cwd, createdAt=len(self._logs)),
                0,
            )
            append(log, numbered(events, count))
            self._logs[session_id] = log, count + len(events)

    async def _append(self, session_id, cwd, events):
        async with open_store(self.source) as store, store.run(session_id, cwd=cwd) as session:
            await session.append(events)

    def remembered(self, *, replace_with=None):
        async def read():
            async with connect(self.source) as connection:
                memory = connection.memory
                workspace = await memory.resolve(str(self.cwd))
                generation = await memory.read(workspace)
                if replace_with is not None:
                    await memory.commit(workspace, replace_with, expected=generation.revision)
                return {each.name: each.content.rstrip("\n") for each in generation.records}

        return anyio.run(read)

    def run(self, *arguments):
        status = main([*map(str, arguments), *self.where])
        return Outcome(status, *self._capture.readouterr())

    def consolidate(self, *arguments):
        return self.run("consolidate", *arguments, "--yes", "--json")

    def spawn(self, *arguments, **options):
        command = [sys.executable, "-m", "coldsnap", *arguments, *self.where]
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        return subprocess.Popen(command, cwd=ROOT, env=os.environ, text=True, **streams)
