"""What was said in a Gemini CLI Session, which is not what replaying its log gives.

The log follows the model's context. So a `$patch` removes real prompts, and is not applied. A
`$rewindTo` also follows a failure or an interrupt, which takes nothing back. And whenever the
context is rewritten, as by a compaction, what remains of it is appended again under new ids.
"""

import os
import re
from collections.abc import Collection, Iterable
from typing import Literal

import msgspec

from coldsnap.adapters.homes.rows import Row, looks_human, members, objects, row_of, string, time_of
from coldsnap.adapters.homes.turns import (
    GatheredCall,
    GatheredTurn,
    PlanFiles,
    Words,
    packed,
    without_wrappers,
)
from coldsnap.ports import SessionHeader

SAID = ("/content", "/content/text", "/displayContent", "/displayContent/text")

_HOOK_TEXT = re.compile("<(hook_context)>")
_INJECTED = re.compile(
    r"\s*(<session_context>|<state_snapshot>|I ran the following shell command:\n"
    r"|This is the Gemini CLI\. We are setting up|\[System: |System: (Potential loop|Please cont)"
    r"|Here is (a summary of changes in )?the user's editor context"
    r"|User has manually exited Plan Mode\. |- \*\*Workspace Directories:\*\*\n)"
)
REFERENCED_FILES = "--- Content from referenced files ---"
_STEERING = re.compile(r"User steering update:\n<user_input>\n(.*)\n</user_input>", re.DOTALL)
_GO_ON = "Please continue."
_CANCELLED = "Request cancelled."
_INTERRUPTED = "[The previous response was interrupted before it completed.]"

# The shell tool puts these lines after the command's own output.
_SHELL_STATUS = re.compile(
    r"\n(?:Exit Code: (?P<code>-?\d{1,9})\n)?(?:Signal: (?P<signal>.*)\n)?"
    r"(?:Background PIDs: .*\n)?(?:Process Group PGID: .*\n)?(?:</untrusted_context>\n)?\Z"
)
_SHELL_START = re.compile(r"\A(<untrusted_context>\n)?Output: ")
_REFUSED = re.compile(r"User denied execution|User did not allow|denied by policy")
_PLAN_FEEDBACK = re.compile(r"Plan rejected\. User feedback: (.*)\n\nThe plan is stored", re.DOTALL)
_MEMORY_FILE = re.compile(r"[/\\]\.gemini[/\\](GEMINI\.md$|tmp[/\\][^/\\]+[/\\]memory[/\\])")


class _Message(msgspec.Struct, gc=False):
    """A `rebuilt` one has the model's role, but Gemini CLI wrote it."""

    kind: Literal["prompt", "steering", "reply", "rebuilt", "cancelled", "other"]
    id: str
    time: int | None = None
    text: bytes = b""
    calls: tuple[GatheredCall, ...] = ()
    cwds: tuple[str, ...] = ()
    stopped: bool = False
    """A person stopped all of its calls, which ends the turn."""


class GeminiCliConversation:
    """Takes a Session's rows in order, and keeps only what evidence needs."""

    def __init__(self, header: SessionHeader, rows: Iterable[Row]) -> None:
        self.unknown_rows = 0
        self._header = header
        self._messages: list[_Message] = []
        self._positions: dict[str, int] = {}
        self._originals: dict[str, int] = {}  # By a copy's id, where a rewind to it cuts.
        self._settled = 0  # No message before this position can turn out to be a copy.
        self._rewound: int | None = None  # Where to cut, unless what follows shows a failure.
        self._imported = False
        self._plans = PlanFiles()
        for row in rows:
            self._take(row)
        self._drop_copies(())
        self._end_process()

    def _take(self, row: Row) -> None:
        if "$rewindTo" in row:
            self._rewind(string(row["$rewindTo"]))
        elif "$patch" in row:
            if isinstance(removed := members(row["$patch"]).get("removeIds"), list):
                self._drop_copies(set(map(string, removed)))
            self._settled = len(self._messages)
        elif "$set" in row:
            update = members(row["$set"])
            if "sessionId" in update:
                self._end_process()
            if listed := objects(update.get("messages")):
                self._settled = len(self._messages)
                for each in listed:
                    if string(each.get("id")) not in self._positions:
                        self._take_message(each)
                self._drop_copies(())
        elif "sessionId" in row:
            self._end_process()
        else:
            self._take_message(row)

    def _take_message(self, row: Row) -> None:
        name, kind, time = string(row.get("id")), row.get("type"), time_of(row.get("timestamp"))
        self._imported |= name.startswith("import-")
        if self._imported and (time or 0) < self._header.created_at:  # A fork's copies keep times.
            self._originals.setdefault(name, len(self._messages))
        if name in self._originals:
            return
        message = _Message("other", name, time)
        if kind == "user":
            self._read_user(message, row)
        elif kind == "gemini":
            self._read_reply(message, row)
        elif row.get("content") == _CANCELLED:
            message.kind = "cancelled"
        else:
            self.unknown_rows += looks_human(row)
        if self._rewound is not None and kind != "error" and message.kind != "cancelled":
            self._cut(self._rewound)
        self._rewound = None
        position = self._positions.get(name, len(self._messages)) if name else len(self._messages)
        self._positions[name] = position
        self._messages[position : position + 1] = [message]
        if message.kind == "reply" or kind not in ("user", "gemini"):
            self._settled = len(self._messages)

    def _read_user(self, message: _Message, row: Row) -> None:
        content, shown = _parts(row.get("content")), _parts(row.get("displayContent"))
        sent = _texts(content)
        if steering := [found[1] for text in sent if (found := _STEERING.match(text))]:
            message.kind, message.text = "steering", packed("\n".join(steering))
        elif any("functionResponse" in part for part in content):
            return
        # Gemini CLI's own prompts carry the person's last one as what to display.
        elif not (shown and sent and (sent[0] == _GO_ON or _INJECTED.match(sent[0]))):
            texts = _texts(shown) if shown else sent
            said = [
                without_wrappers(text, _HOOK_TEXT) for text in texts if not _INJECTED.match(text)
            ]
            words, referenced, _ = "".join(said).partition(REFERENCED_FILES)
            has_media = any("inlineData" in part or "fileData" in part for part in content)
            if words.strip() or has_media:
                message.kind = "prompt"
                message.text = packed(words.rstrip() if referenced else words)
            self.unknown_rows += not (texts or has_media)

    def _read_reply(self, message: _Message, row: Row) -> None:
        parts = _parts(row.get("content"))
        text, calls = "".join(_texts(parts)), objects(row.get("toolCalls"))
        if isinstance(row.get("content"), list) and not (calls or "model" in row):
            if text.strip() not in ("", _INTERRUPTED) or any("functionCall" in p for p in parts):
                message.kind = "rebuilt"
            return
        message.kind, message.text = "reply", b"" if calls else packed(text)
        message.stopped = {string(call.get("status")) for call in calls} == {"cancelled"}
        for call in calls:
            given = members(call.get("args"))
            message.calls += (self._call(call, given, "" if message.calls else text),)
            if call.get("name") == "run_shell_command" and string(given.get("dir_path")):
                message.cwds += (given["dir_path"],)
            if call.get("name") == "complete_task":  # A subagent's answer.
                result = given.get("result")
                message.text = packed(string(members(result).get("response", result)))

    def _call(self, row: Row, given: Row, note: str) -> GatheredCall:
        call, status = GatheredCall(string(row.get("name"))), row.get("status")
        if status not in ("success", "error", "cancelled"):
            return call
        call.succeeded = status == "success"
        results = (members(part.get("functionResponse")) for part in _parts(row.get("result")))
        response = members(next(filter(None, results), {}).get("response"))
        output, error = string(response.get("output")), string(response.get("error"))
        path = string(given.get("file_path"))
        if call.name == "run_shell_command":
            ending = _SHELL_STATUS.search(f"{output}\n", max(len(output) - 1000, 0))
            assert ending is not None
            code = int(ending["code"] or 0)
            # A failed command is a `success`. Older releases name the signal as "(none)".
            call.succeeded &= not code and ending["signal"] in (None, "(none)", "0")
            call.describe(
                command=string(given.get("command")),
                exit_code=code or None,
                background=output.find("Command moved to background", 0, 60) >= 0,
            )
            output = _SHELL_START.sub("", output[: ending.start()])
        elif call.name in ("write_file", "replace") and path:
            call.describe(paths=(path,))
            if _MEMORY_FILE.search(path):
                call.describe(memory=string(given.get("content", given.get("new_string"))))
            elif call.succeeded:
                self._plans.edit(path, given, old="old_string", new="new_string")
        elif call.name == "save_memory":
            call.describe(memory=string(given.get("fact")))
        elif call.name == "exit_plan_mode":
            if feedback := _PLAN_FEEDBACK.match(output):
                call.answers = (("Do you approve the plan?", feedback[1]),)
            call.describe(plan=self._plans.latest if output.startswith("Plan approved") else "")
        elif call.name == "ask_user":
            answers = members((row_of(packed(output)) or {}).get("answers"))
            call.answers = tuple(
                (string(asked.get("question")), answer)
                for number, asked in enumerate(objects(given.get("questions")))
                if (answer := string(answers.get(str(number))))
            )
        refused = _REFUSED.search(error, 0, 200) is not None
        call.describe(note=note, refused=refused, output=output or error)
        return call

    def _rewind(self, name: str) -> None:
        if self._rewound is not None:
            self._cut(self._rewound)
        self._rewound, self._settled = None, len(self._messages)
        if name in self._originals:
            self._cut(self._originals[name])
        elif (at := self._positions.get(name)) is not None:
            later = self._messages[at + 1 :]
            # Gemini CLI also drops a refused call, or a notice and the prompt that failed after it.
            if self._messages[at].kind != "prompt" and not _has_answer(later):
                return
            if any(each.kind == "prompt" or each.stopped for each in later):
                self._cut(at)
            elif not (later and later[-1].kind == "cancelled"):
                self._rewound = at

    def _end_process(self) -> None:
        """`gemini -p` stores no error. So a last rewind counts only if there was an answer."""
        at = self._rewound
        if at is not None and _has_answer(self._messages[at:]):
            self._cut(at)
        self._rewound, self._settled = None, len(self._messages)

    def _drop_copies(self, removed: Collection[str]) -> None:
        """They were written at once, after the last of the messages that they replace."""
        start = len(self._messages)
        while start > self._settled and self._messages[start - 1].id not in removed:
            start -= 1
        copies = self._messages[start:]
        if any(each.kind == "rebuilt" for each in copies):
            self._cut(start)
            prompts = [(at, each.text) for at, each in enumerate(self._messages) if each.text]
            original = start
            for copy in reversed(copies):
                if copy.kind == "prompt":
                    same = (at for at, text in prompts if at < original and text == copy.text)
                    original = max(same, default=original)
                self._originals[copy.id] = original

    def _cut(self, position: int) -> None:
        for message in self._messages[position:]:
            self._positions.pop(message.id, None)
        del self._messages[position:]
        self._settled = min(self._settled, position)

    def take_turns(self) -> list[GatheredTurn]:
        """The turns in which a human spoke, or all of a subagent's. It can be called once."""
        turns: list[GatheredTurn] = []
        cwd, subagent = self._header.cwd or "", self._header.subagent
        for message in self._messages:
            if message.kind == "prompt" or (message.kind == "steering" and not turns):
                turns.append(GatheredTurn(message.time, id=message.id or None))
                turns[-1].visit(cwd)
            if message.kind in ("prompt", "steering") and not subagent:  # Whose task a model wrote.
                turns[-1].user.append(Words(message.text))
            elif message.kind == "reply" and turns:
                turn = turns[-1]
                turn.final = message.text or (b"" if message.calls else turn.final)
                turn.calls += message.calls
                for each in message.cwds:
                    turn.visit(os.path.join(cwd, each))
        self._messages.clear()
        self._positions.clear()
        return [turn for turn in turns if turn.has_human or turn.final or turn.calls]


def _has_answer(messages: list[_Message]) -> bool:
    return any(each.kind == "reply" and each.text for each in messages)


def _parts(content: object) -> list[Row]:
    """Content is a text, a part, or a list of either."""
    listed = content if isinstance(content, list) else [content]
    return objects([{"text": each} if isinstance(each, str) else each for each in listed])


def _texts(parts: list[Row]) -> list[str]:
    return [p["text"] for p in parts if isinstance(p.get("text"), str) and not p.get("thought")]
