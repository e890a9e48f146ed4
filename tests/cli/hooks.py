"""Calls a connected agent's hook as that agent does, and waits for the runs that it starts."""

import json
import os
import shlex
import subprocess
import sys
import time
import warnings
from importlib import import_module
from tempfile import NamedTemporaryFile

import psutil

from coldsnap.connections import Connections
from coldsnap.system.stamps import _TICK_NS
from tests.forks import forked


def through_the_shell(command, event):
    done = subprocess.run(command, shell=True, input=event, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def in_a_fork(command, event):
    """A process of its own too, which is spared the imports."""
    module, *arguments = shlex.split(command.partition(" -m ")[2])
    time.sleep(_TICK_NS / 10**9)  # As a real start outlasts it, or no rendering would be kept.
    with NamedTemporaryFile("r") as errors, forked(_run, module, arguments, errors.name) as child:
        with child.stdin:
            child.stdin.write(event)
        out = child.stdout.read()
        return child.wait(), out, errors.read()


def _run(module, arguments, errors):
    os.dup2(os.open(errors, os.O_WRONLY), 2)
    warnings.simplefilter("ignore", ResourceWarning)  # Nobody waits for a background run.
    sys.argv[1:] = arguments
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
