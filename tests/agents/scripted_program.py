"""Runs a command beside a real agent's program and a scripted model, with only loopback.

Arguments: the folder of tools, and a JSON file with `kind`, `folder`, `command`, `replies` and
`cancel`. Prints what happened as JSON. It runs in the Python that has the agent's SDK.
"""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

sys.path[0] = sys.argv[1]
plan = json.loads(Path(sys.argv[2]).read_text())
folder, replies = Path(plan["folder"]), plan["replies"]
host = importlib.import_module(f"{plan['kind'].removesuffix('-code')}_host")
host.isolate()


def claude_code():
    model = host.MockModel()
    model.side = lambda body: replies.pop(0) if len(replies) > 1 else replies[0]
    env = host.environment(folder / "agent", folder / "user", model)
    if not plan["signed_in"]:
        del env["ANTHROPIC_API_KEY"]
    return model, env, "claude", host.bundled_cli()[0]


def with_whole_errors(handler):
    """Codex knows a usage limit by the error's `type`, which the tool's model cannot send."""

    class Handler(handler):
        def answer(self, reply, n):
            if "status" not in reply:
                return super().answer(reply, n)
            self.send_response(reply["status"])
            self.end_headers()
            error = {"message": reply["text"], "type": reply["text"]}
            return self.wfile.write(json.dumps({"error": error}).encode())

    return Handler


def codex():
    model = host.Model()
    model.replies += replies
    model.RequestHandlerClass = with_whole_errors(model.RequestHandlerClass)
    (program, *settings), env = host.launch(folder / "agent", model, folder / "user")
    # As a person's own provider. Without one, OpenAI's own needs a sign-in.
    lines = [each for each in settings if each.startswith("model_provider")]
    lines = lines if plan["signed_in"] else [f'openai_base_url="{model.url}"']
    config = folder / "agent/config.toml"
    own = config.read_text().partition("# own\n")[2] if config.exists() else ""
    config.write_text("\n".join([*lines, "# own", own]))
    if plan["trust_hooks"]:
        with host.Host(folder / "agent", model) as running:
            running.approve_hooks(folder)
    return model, env, "codex", program


def survivors():
    """What else is in this network namespace, which holds only what this script started."""
    ours, found = os.readlink("/proc/self/ns/net"), []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if os.readlink(process / "ns/net") == ours and process.name != str(os.getpid()):
                found.append((process / "cmdline").read_text())
        except OSError:
            continue
    return found


def wait_until(condition, seconds):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)


model, env, name, program = {"claude-code": claude_code, "codex": codex}[plan["kind"]]()
launcher = folder / "bin" / name  # It stays as the program's parent, as npm's does.
launcher.parent.mkdir(exist_ok=True)
launcher.write_text(f'#!/bin/sh\n"{program}" "$@" {plan["more_flags"]}\nexit $?\n')
launcher.chmod(0o755)
env |= {"PATH": str(launcher.parent), "TMPDIR": str(folder / "tmp")}
pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
with subprocess.Popen(plan["command"], env=env, cwd=folder / "shop", text=True, **pipes) as process:
    if plan["cancel"]:
        wait_until(lambda: model.requests, 60)
        process.send_signal(signal.Signals[plan["cancel"]])
    out, err = process.communicate()
if plan["cancel"]:
    wait_until(lambda: not survivors(), 5)
ended = {"status": process.returncode, "out": out, "err": err}
requests = [each.get("body", each) for each in model.requests]
print(json.dumps(ended | {"requests": requests, "survivors": plan["cancel"] and survivors()}))
