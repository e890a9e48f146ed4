"""Runs the command line as a user does."""

import os
import subprocess
import sys

COMMAND = [sys.executable, "-m", "coldsnap"]


def run(*arguments, status=0, **environment):
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        env=os.environ | environment,
    )
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


def on_terminal(*arguments, **environment):
    """What a terminal receives, on stdout and stderr."""
    import pty  # Windows has none.

    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "NO_COLOR": "", "COLUMNS": "120"} | environment
    command, received = [*COMMAND, *map(str, arguments)], b""
    with open(ours, "rb", buffering=0) as terminal:
        with subprocess.Popen(command, stdout=theirs, stderr=theirs, env=environment):
            os.close(theirs)
            try:
                while chunk := terminal.read(4096):
                    received += chunk
            except OSError:  # How Linux says that the other end has closed.
                pass
    return received.decode()
