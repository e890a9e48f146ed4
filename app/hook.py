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
_MORE = (
    "# More project memory\n\n"
    "Further notes from earlier conversations. They may be out of date, or beside the point: "
    "what the user says now, and what the code shows, come first.\n"
)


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
            self.take(json.loads(sys.stdin.buffer.read()))
        except (ColdsnapError, OSError) as error:
            self.fail(str(error))
        except Exception as error:
            self.fail(repr(error))

    def take(self, payload: Mapping[str, Any]) -> None:
        self._payload = payload
        if event := self._connector.event_of(payload):
            self._answer(event)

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
        stays = report is not None and report.directory == event.directory
        if moment == "prompt" and (report is None or (stays and not report.recalls)):
            return
        if moment == "compact" and event.prompt and report and report.prompt_failed:
            return
        if (connected := connections.connected()) is None or self._kind not in connected.since:
            if moment == "prompt" or event.prompt:  # The agent was started before `disconnect`.
                return
            raise ColdsnapError("this agent is not connected; `coldsnap connect` mends that")
        if report is None or moment in ("start", "compact", "subagent"):
            report = SessionReport(event.directory)
        report.directory, report.ended_at = event.directory, now() if moment == "end" else None
        if moment == "end":
            connections.save_report(event.session_id, report)
            connections.request_run(event.session_id)
            return
        rendered = self._rendered(connected.config, event, report)
        in_files = self._instructions(event.directory) + self._connector.in_context(self._payload)
        if moment != "prompt" or not stays:
            self._give(rendered, report, in_files, moved=not stays)
            connections.note_given(self._kind)
        report.recalls, report.prompt_failed = rendered.overflows, False
        if report.recalls and event.prompt:
            self._recall(rendered, report, in_files, event.prompt)
        self._save(event, report)
        if moment in ("start", "resume"):
            self._tell_of(rendered.waiting)
            connections.request_run(CATCH_UP)
            self._suggest(rendered)

    def _rendered(self, config: str, event: HookEvent, report: SessionReport) -> RenderedMemory:
        limit = self._connector.max_bytes
        if rendered := self._connections.rendered(event.directory, limit):
            return rendered
        # First, or each prompt would wait again for a store that fails or hangs.
        report.recalls, report.prompt_failed = False, bool(event.prompt)
        self._save(event, report)
        from coldsnap.background import render  # Slower than all the rest.

        return self._keep(render(config, event.directory, limit))

    def _keep(self, rendered: RenderedMemory) -> RenderedMemory:
        with suppress(OSError):  # It only saves time.
            self._connections.keep_rendered(rendered)
        return rendered

    def _save(self, event: HookEvent, report: SessionReport) -> None:
        if event.moment != "subagent":  # The report is its parent's.
            self._connections.save_report(event.session_id, report)

    def _give(
        self, rendered: RenderedMemory, report: SessionReport, in_files: str, *, moved: bool
    ) -> None:
        """The whole memory, or of one that the model has in part, the rest."""
        if report.given == (given := digest(rendered.text)):
            return
        held = set() if moved else report.held
        shown = [rendered.sections[position][1] for position in rendered.shown]
        lacking = [each for each in shown if digest(each) not in held and each not in in_files]
        if lacking == shown:
            self.memory = rendered.text
        elif lacking:
            self.memory = _MORE + "".join(lacking)
        report.given, report.held = given, held.union(map(digest, lacking))

    def _recall(
        self, rendered: RenderedMemory, report: SessionReport, in_files: str, prompt: str
    ) -> None:
        """Adds the records that clearly match, and that the model lacks."""
        from coldsnap.memory.recall import clear_matches

        if rendered.postings is None:
            rendered = self._keep(rendered.indexed())
        # They have room of their own, also beside the whole memory, if the agent takes that much.
        room = len(self.memory.encode()) + rendered.room
        room = min(room, self._connector.max_bytes or room)
        for position in clear_matches(rendered.postings or {}, len(rendered.sections), prompt):
            name, section = rendered.sections[position]
            if digest(section) in report.held or section in in_files:
                continue
            pointer = f"\nThere is no room for {name}: `coldsnap memory show {name}` prints it.\n"
            for text in section, pointer:
                if len((memory := (self.memory or _MORE) + text).encode()) <= room:
                    self.memory = memory
                    report.held.add(digest(section))
                    break

    def _instructions(self, directory: str) -> str:
        """The text of the files that the agent reads, where `--into` may keep the memory."""
        texts = []
        for folder in Path(directory), *Path(directory).parents:
            for name in self._connector.instruction_files:
                with suppress(OSError), open_regular(folder / name) as file:
                    texts.append(file.read().decode(errors="replace").replace("\r\n", "\n"))
            if (folder / ".git").exists():
                break
        return "".join(texts)

    def _tell_of(self, waiting: Sequence[str]) -> None:
        if waiting:
            plans = "1 plan waits" if len(waiting) == 1 else f"{len(waiting):,} plans wait"
            command = command_line(["coldsnap", "consolidate", waiting[0]])
            self.notices.append(f"{plans} for your answer: run `{command}` or `coldsnap serve`.")
        if trouble := self._connections.runs().trouble:
            self.notices.append(f"The last background run stopped: {trouble}")

    def _suggest(self, rendered: RenderedMemory) -> None:
        """One at a start, and only if there is no more urgent notice to crowd it out."""
        texts = {rendered.moved: rendered.moved} if rendered.moved else {}
        for name in rendered.suggested:
            command = f"coldsnap memory promote {name}"
            texts[name] = f"{name} may hold in all your projects. If so: `{command}`"
        for key, text in texts.items():
            if not self.notices and self._connections.is_new_suggestion(rendered.directory, key):
                self.notices.append(text)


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
