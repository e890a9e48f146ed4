"""Real processes that start quickly: each is forked from a server that has done the imports."""

import multiprocessing
import os
import sys
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import TextIO

from tests import flushing

context = multiprocessing.get_context("forkserver" if hasattr(os, "fork") else "spawn")
context.set_forkserver_preload(
    [
        "anyio._backends._asyncio",
        "coldsnap.adapters.claude_code.connector",
        "coldsnap.adapters.dsh",
        "coldsnap.adapters.markdown.commit",
        "coldsnap.adapters.openai",
        "coldsnap.adapters.sql.postgres",
        "coldsnap.adapters.sql.sqlite",
        "coldsnap.background",
        "coldsnap.cli.consolidate",
        "coldsnap.cli.memory_changes",
        "coldsnap.consolidation.unattended",
        "coldsnap.hook",
        "httpcore2",
        "httpx2",
        "pytest",
        "tests.cli.hooks",
        "tests.consolidation.doomed",
        "tests.forks",
        "tests.markdown.children",
        "tests.sql.hosts",
        "unittest.mock",
    ]
)


@dataclass
class Child:
    """The parts of `subprocess.Popen` that tests use."""

    process: multiprocessing.Process
    stdin: TextIO
    stdout: TextIO

    def poll(self):
        return self.process.exitcode

    def wait(self):
        self.process.join()
        return self.process.exitcode

    def kill(self):
        self.process.kill()


@contextmanager
def forked(function, *arguments):
    """Calls it in a child with our variables and stderr, which is killed when the block ends."""
    with ExitStack() as stack:
        (their_input, to_child), (from_child, their_output) = os.pipe(), os.pipe()
        stdin = stack.enter_context(open(to_child, "w"))
        stdout = stack.enter_context(open(from_child))
        # A Connection is how multiprocessing hands a descriptor over.
        streams = list(map(Connection, (their_input, their_output, os.dup(2))))
        process = context.Process(target=_run, args=(streams, {**os.environ}, function, arguments))
        process.start()
        for stream in streams:
            stream.close()
        for step in process.close, process.join, process.kill:
            stack.callback(step)
        yield Child(process, stdin, stdout)


def _run(streams, variables, function, arguments):
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    os.environ.clear()
    os.environ.update(variables)
    os.fsync = flushing.fsync
    warnings.simplefilter("error")
    sys.stdin, sys.stdout = os.fdopen(0), os.fdopen(1, "w")
    function(*arguments)
