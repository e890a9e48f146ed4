"""Calls a connected agent's hook as that agent does, and waits for the runs that it starts."""

import json
import os
import shlex
import subprocess
import sys
import time
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

from coldsnap import connections
from coldsnap.connections import Connections
from coldsnap.system.stamps import _TICK_NS
from tests.forks import forked


def through_the_shell(command, event):
    done = subprocess.run(command, shell=True, input=event, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


class Forks(ExitStack):
    """Starts hooks and their runs in processes of their own, which are spared the imports."""

    def __init__(self):
        super().__init__()
        self._runs = []

    def start(self, command, event):
        time.sleep(_TICK_NS / 10**9)  # As a real start outlasts it, or no rendering would be kept.
        with TemporaryDirectory() as folder:
            errors, asked = Path(folder, "errors"), Path(folder, "asked")
            with forked(_hook, shlex.split(command), errors, asked) as hook:
                with hook.stdin:
                    hook.stdin.write(event)
                out, status = hook.stdout.read(), hook.wait()
            if asked.exists():
                self._runs.append(self.enter_context(forked(_run, *json.loads(asked.read_text()))))
            return status, out, errors.read_text()

    def wait(self):
        for run in self._runs:
            assert run.wait() == 0, [each.log.read_text() for each in Connections.all()]
        wait_for_runs()


def _hook(command, errors, asked):
    connections.start_detached = lambda *run: asked.write_text(json.dumps(run, default=str))
    _run(command, errors)


def _run(command, log):
    os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 2)
    module, *sys.argv[1:] = command[command.index("-m") + 1 :]
    import_module(module).main()


def call_hook(settings, event, session, cwd, *, start=through_the_shell, **fields):
    """The memory that it gives, and what it tells the person."""
    command = json.loads(settings.read_text())["hooks"][event][-1]["hooks"][0]["command"]
    payload = {"hook_event_name": event, "session_id": session, "cwd": str(cwd), **fields}
    status, out, errors = start(command, json.dumps(payload))
    assert (status, errors) == (0, "")
    reply = json.loads(out or "{}")
    memory = reply.get("hookSpecificOutput", {}).get("additionalContext", "")
    return memory, reply.get("systemMessage", "")


def wait_for_runs():
    deadline = time.monotonic() + 60
    for each in Connections.all():
        while _has_a_run(each):
            assert time.monotonic() < deadline, each.log.read_text()
            time.sleep(0.1)
        assert not each.log.exists() or "Traceback" not in (log := each.log.read_text()), log


def _has_a_run(connections):
    """By its process, which goes on for a moment after it has given up the lock."""
    wanted = ["coldsnap.background", str(connections.folder)]
    processes = psutil.process_iter(["cmdline"])
    return any((each.info["cmdline"] or [])[-2:] == wanted for each in processes)
