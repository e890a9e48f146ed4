"""What a connected agent runs: `python -m coldsnap.hook KIND FOLDER`, with its event on stdin.

It always ends soon, and with status 0. It is no subcommand of `coldsnap`, because a release that
lacks it would exit with 2, which tells an agent to refuse the prompt. Its imports are few, because
a person waits for it.
"""

import gc
import json
import os
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from coldsnap.adapters.homes.connector import HookEvent
from coldsnap.connections import (
    CATCH_UP,
    Connections,
    RenderedMemory,
    SessionReport,
    connector_of,
    digest,
)
from coldsnap.ports import ColdsnapError
from coldsnap.ports._internal.text import printable
from coldsnap.runtime.clock import now
from coldsnap.system.files import open_regular
from coldsnap.system.processes import command_line

_SECONDS = 5
_LONGEST_NOTICE = 600


class Hook:
    """Leaves its answer in `memory` and `notices`, so that a late failure loses neither."""

    def __init__(self, kind: str, connections: Connections) -> None:
        self._kind, self._connections = kind, connections
        self._connector = connector_of(kind)
        self._payload: Mapping[str, Any] = {}
        self.memory = ""
        self.notices: list[str] = []

    def run(self) -> None:
        try:
            self._payload = json.loads(sys.stdin.buffer.read())
            if event := self._connector.event_of(self._payload):
                self._answer(event)
        except (ColdsnapError, OSError) as error:
            self.fail(str(error))
        except Exception as error:
            self.fail(repr(error))

    def fail(self, why: str) -> None:
        self.notices.append(f"its hook failed: {why.rstrip('.')}. Run `coldsnap doctor`.")

    def reply(self) -> str:
        notice = " ".join(" ".join(self.notices).split())
        notice = notice and printable(f"coldsnap: {notice}")[:_LONGEST_NOTICE]
        return self._connector.reply(self._payload, self.memory, notice)

    def _answer(self, event: HookEvent) -> None:
        connections, moment = self._connections, event.moment
        report = connections.report_of(event.session_id)
        if report and not self._connector.knows_project:
            event = event._replace(directory=_project_of(event.directory, report.directory))
        if moment == "prompt" and (report is None or report.directory == event.directory):
            return
        if (connected := connections.connected()) is None or self._kind not in connected.since:
            raise ColdsnapError("this agent is not connected; `coldsnap connect` mends that")
        held = report.given if report and moment in ("resume", "prompt", "end") else ""
        report = SessionReport(event.directory, held, now() if moment == "end" else None)
        if moment == "end":
            connections.save_report(event.session_id, report)
            connections.request_run(event.session_id)
            return
        try:
            rendered = self._render(connected.config, event.directory)
            report.given = digest(rendered.text)
            if report.given != held and not self._is_in_a_file(rendered.text, event.directory):
                self.memory = rendered.text
        finally:  # Also after a failure, or each prompt would wait for the same one.
            if moment != "subagent":
                connections.save_report(event.session_id, report)
        connections.note_given(self._kind)
        if moment in ("start", "resume"):
            self._tell_of(rendered.waiting)
            connections.request_run(CATCH_UP)
            self._suggest(rendered)

    def _render(self, config: str, directory: str) -> RenderedMemory:
        limit = self._connector.max_bytes
        if (rendered := self._connections.rendered(directory, limit)) is None:
            from coldsnap.background import render  # Slower than all the rest.

            rendered = render(config, directory, limit)
            with suppress(OSError):  # It only saves time.
                self._connections.keep_rendered(rendered)
        return rendered

    def _is_in_a_file(self, text: str, directory: str) -> bool:
        """As `--into` keeps it, in one that the agent reads."""
        for folder in Path(directory), *Path(directory).parents:
            for name in self._connector.instruction_files:
                with suppress(OSError), open_regular(folder / name) as file:
                    if text.encode() in file.read().replace(b"\r\n", b"\n"):
                        return True
            if (folder / ".git").exists():
                break
        return False

    def _tell_of(self, waiting: Sequence[str]) -> None:
        if waiting:
            plans = "1 plan waits" if len(waiting) == 1 else f"{len(waiting):,} plans wait"
            command = command_line(["coldsnap", "consolidate", waiting[0]])
            self.notices.append(f"{plans} for your answer: run `{command}` or `coldsnap serve`.")
        if trouble := self._connections.runs().trouble:
            self.notices.append(f"The last background run stopped: {trouble}")

    def _suggest(self, rendered: RenderedMemory) -> None:
        """One at a start, and only if there is no more urgent notice to crowd it out."""
        for name in rendered.suggested:
            if not self.notices and self._connections.is_new_suggestion(rendered.directory, name):
                command = f"coldsnap memory promote {name}"
                self.notices.append(f"{name} may hold in all your projects. If so: `{command}`")


def _project_of(directory: str, earlier: str) -> str:
    """A subfolder is still the earlier project, unless it lies in a repository of its own."""
    for folder in Path(directory), *Path(directory).parents:
        if folder == Path(earlier):
            return earlier
        if (folder / ".git").exists():
            break
    return directory


def main() -> None:
    gc.disable()
    kind, folder = sys.argv[1:]
    hook = Hook(kind, Connections(Path(folder)))
    worker = threading.Thread(target=hook.run, daemon=True)
    worker.start()
    worker.join(_SECONDS)
    if worker.is_alive():
        hook.fail(f"it had not finished after {_SECONDS} seconds")
    with suppress(OSError):
        print(hook.reply(), end="", flush=True)
    os._exit(0)  # An orderly exit would wait for a store that hangs.


if __name__ == "__main__":
    main()
