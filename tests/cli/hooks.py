"""Calls a connected agent's hook as that agent does, and waits for the runs that it starts."""

import json
import subprocess
import time

import psutil

from coldsnap.connections import Connections


def call_hook(settings, event, session, cwd, **fields):
    """The memory that it gives, and what it tells the person."""
    command = json.loads(settings.read_text())["hooks"][event][-1]["hooks"][0]["command"]
    payload = {"hook_event_name": event, "session_id": session, "cwd": str(cwd), **fields}
    done = subprocess.run(
        command, shell=True, input=json.dumps(payload), capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    reply = json.loads(done.stdout or "{}")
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
