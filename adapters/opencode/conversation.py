"""The turns of an OpenCode Session. Summaries stay out: the turns that they retell are there."""

import os
import re
from collections.abc import Iterable

from coldsnap.adapters.homes.rows import Row, looks_human, members, objects, string
from coldsnap.adapters.homes.turns import GatheredCall, GatheredTurn, PlanFiles, Words, packed
from coldsnap.ports import Snapshot

_SHELL_ESCAPE = "The following tool was executed by the user"
_OTHER_PARTS = ("file", "agent", "subtask")
_QUOTED_ARGUMENT = re.compile(r'"((?:[^"\\]|\\.)* (?:[^"\\]|\\.)*)"', re.DOTALL)
# `/init` and a skill are stored expanded. Only the arguments are the person's.
_INIT = re.compile(
    r"Create or update `AGENTS\.md` for this repository\.\n.*?\(honor these\):\n", re.DOTALL
)
_AFTER_INIT = "\n\n## How to investigate"
_SKILL_END = re.compile(r"\n\nBase directory for this skill: .*\nRelative paths in .*? directory\.")
_REFUSED = ("The user rejected permission", "The user has specified a rule")
_FEEDBACK = re.compile(r"The user rejected permission .*? following feedback: (.+)", re.DOTALL)
_PATCHED = re.compile(r"^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$", re.MULTILINE)
_EDITS = ("edit", "multiedit", "write")


class OpenCodeConversation:
    """Takes a Session's messages in order, and keeps only what evidence needs."""

    def __init__(self, session: Snapshot, messages: Iterable[tuple[str, Row, Iterable[Row]]]):
        self.unknown_rows = 0
        self._session = session
        self._turns: list[GatheredTurn] = []
        self._by_prompt: dict[str, GatheredTurn] = {}
        self._plans = PlanFiles()
        self._overflowed = False
        for name, message, parts in messages:
            if (role := message.get("role")) == "user":
                self._take_prompt(name, message, list(parts))
            elif role != "assistant":
                self.unknown_rows += looks_human(message)
            else:
                turn = self._by_prompt.get(string(message.get("parentID")))
                if turn and message.get("summary") is not True:
                    self._take_reply(turn, message, parts)

    def take_turns(self) -> list[GatheredTurn]:
        """It can be called once."""
        self._by_prompt.clear()
        if self._session.header.subagent:  # Whose task a model wrote.
            for turn in self._turns:
                turn.user = []
            return [turn for turn in self._turns if turn.final or turn.calls]
        return self._turns

    def _take_prompt(self, name: str, message: Row, parts: list[Row]) -> None:
        said, injected = [], []
        for part in parts:
            if (kind := part.get("type")) == "compaction":
                self._overflowed = bool(part.get("overflow"))
                return
            if part.get("synthetic") or part.get("ignored"):
                injected.append(part)
            elif kind == "text" and isinstance(text := part.get("text"), str):
                said.append(Words.of(_typed(self._unquoted(text))))
            elif kind in _OTHER_PARTS:
                said.append(Words())
            else:
                self.unknown_rows += 1
        latest = self._turns[-1] if self._turns else None
        # After an overflow, OpenCode sends the last prompt again, with a label for each image.
        is_replay = self._overflowed and latest and not {*_texts(latest.user)} - {*_texts(said)}
        self._overflowed = False
        if said and not is_replay:
            time = members(message.get("time")).get("created")
            turn = GatheredTurn(time if type(time) is int else None, said, id=name)
            self._turns.append(turn)
            self._by_prompt[name] = turn
        elif latest and (is_replay or _goes_on(latest, injected)):
            self._by_prompt[name] = latest

    def _unquoted(self, text: str) -> str:
        """`opencode run` puts quotes around an argument that has spaces."""
        quoted = self._session.automated and _QUOTED_ARGUMENT.fullmatch(text)
        return quoted[1].replace('\\"', '"') if quoted else text

    def _take_reply(self, turn: GatheredTurn, message: Row, parts: Iterable[Row]) -> None:
        cwd = string(members(message.get("path")).get("cwd"))
        turn.visit(cwd)
        texts, called = [], False
        for part in parts:
            if part.get("type") == "text" and not (part.get("synthetic") or part.get("ignored")):
                texts.append(string(part.get("text")))
            elif part.get("type") == "tool":
                state = members(part.get("state"))
                turn.calls.append(self._call(string(part.get("tool")), state, "".join(texts)))
                if elsewhere := string(members(state.get("input")).get("workdir")):
                    turn.visit(os.path.join(cwd, elsewhere))
                texts, called = [], True
        finished = message.get("finish") not in (None, "tool-calls") and not message.get("error")
        if finished and not called:
            turn.final = packed("".join(texts)) or turn.final

    def _call(self, tool: str, state: Row, note: str) -> GatheredCall:
        given, about = members(state.get("input")), members(state.get("metadata"))
        call, error = GatheredCall(tool), string(state.get("error"))
        # A failed command is `completed`. One that was killed has a null status.
        status = about.get("exit", 0) if tool == "bash" else 0
        if state.get("status") in ("completed", "error"):
            call.succeeded = state["status"] == "completed" and status == 0
        if feedback := _FEEDBACK.match(error):
            call.answers = ((f"May I use {tool}?", feedback[1]),)
        path = string(given.get("filePath"))
        if tool == "bash":
            code = status if type(status) is int and status else None
            call.describe(command=string(given.get("command")), exit_code=code)
        elif tool in _EDITS and path:
            call.describe(paths=(path,))
            if call.succeeded:
                self._plans.edit(path, given, old="oldString", new="newString")
        elif tool in ("apply_patch", "patch"):
            call.describe(paths=tuple(_PATCHED.findall(string(given.get("patchText")))))
        elif tool == "plan_exit":
            call.describe(plan=self._plans.latest)
        elif tool == "question":
            call.answers += _answers(objects(given.get("questions")), about.get("answers"))
        output = string(state.get("output")) or error
        call.describe(note=note, refused=error.startswith(_REFUSED), output=output)
        return call


def _typed(text: str) -> str:
    command = _INIT.match(text) or _SKILL_END.search(text)
    # A private passage must not lose its opening tag.
    if command is None or "<private" in text[: command.end()].lower():
        return text
    return text[command.end() :].rsplit(_AFTER_INIT, 1)[0].lstrip()


def _texts(said: Iterable[Words]) -> list[bytes]:
    return [each.text for each in said if each.text]


def _goes_on(turn: GatheredTurn, injected: list[Row]) -> bool:
    """Whether OpenCode's own prompt carries the turn on, as after a compaction or a plan."""
    if any(part.get("text") == _SHELL_ESCAPE for part in injected):
        return False
    compacted = any(members(part.get("metadata")).get("compaction_continue") for part in injected)
    return compacted or not turn.final


def _answers(questions: list[Row], given: object) -> tuple[tuple[str, str], ...]:
    pairs = zip(questions, given if isinstance(given, list) else [], strict=False)
    return tuple(
        (string(asked.get("question")), "\n".join(map(string, chosen)))
        for asked, chosen in pairs
        if chosen and isinstance(chosen, list)
    )
