"""What a turn shows of the agent's work: which fields of a call, how much of each, which calls."""

import re
from collections.abc import Iterable, Iterator, Sequence, Set
from enum import IntEnum, auto
from typing import NamedTuple

from msgspec.structs import replace

from coldsnap.evidence.commands import only_reads, prints_content, without_content
from coldsnap.evidence.redaction import redact, without_private
from coldsnap.evidence.redaction.shapes import REDACTED
from coldsnap.evidence.values import Step, StepStatus
from coldsnap.ports.turns import Work

TURN_BUDGET = 12_000
"""Bytes of JSON for the steps of one turn."""

# The characters that are kept of a text's start and end.
_KEPT = {
    "command": (400, 200),
    "output": (0, 800),
    "note": (400, 400),
    "memory": (1500, 500),
    "plan": (3000, 1000),
    "path": (100, 200),
}
_CUT = "[…]"
_MAX_PATHS = 12
_READS_SHOWN = 3
_STEPS_TO_A_FIX = 4
_GAP_COST = len(Step(omitted=1000).model_dump_json()) + 1
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*+[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
_LONG_WORD = re.compile(r"\w{6,}")
_DIGITS = re.compile(r"\d+")


class Call(NamedTuple):
    """`work` has been `reduced`."""

    tool: str
    failed: bool
    work: Work


def has_failed(work: Work, *, marked: bool) -> bool:
    """Some agents store a command as a success, whatever it exited with."""
    return marked or work.refused or bool(work.exit_code)


def reduced(work: Work, *, failed: bool) -> Work:
    """Without what is never shown, and with long texts cut. For a reader that must save memory."""
    failed = has_failed(work, marked=failed)
    shows_output = failed and work.command and not (work.refused or prints_content(work.command))
    texts = {
        "command": without_content(work.command),
        "output": work.output if shows_output else "",
        "note": work.note,
        "memory": "" if failed else work.memory,
        "plan": "" if failed else work.plan,
    }
    cut = {key: _shown(t, key) if len(t) > sum(_KEPT[key]) else t for key, t in texts.items()}
    return replace(work, **cut)


def _shown(text: str, kind: str) -> str:
    # Redacted before it is cut: half a secret has no shape, and its name may be in the other half.
    text = redact(without_private(_TERMINAL_CODES.sub("", text))).strip()
    start, end = _KEPT[kind]
    if len(text) <= start + end:
        return text
    return text[:start] + _CUT + text[len(_CUT) - end :]


def private_words(text: str) -> set[str]:
    """The longer words that it has only in private passages. A later command may use one."""
    return set(_LONG_WORD.findall(text)).difference(_LONG_WORD.findall(without_private(text)))


def steps_of(calls: Iterable[Call], cwd: str | None, private: Set[str]) -> tuple[Step, ...]:
    """One turn's steps, within its budget. Each stretch that is left out becomes a count."""
    steps = _without_repeats(step for call in calls for step in _steps(call, cwd, private))
    ranks = _ranks(steps)
    kept, room = set(), TURN_BUDGET - _GAP_COST
    for at in sorted(ranks, key=lambda at: (ranks[at], -at)):  # The later try knew more.
        cost = len(steps[at].model_dump_json(by_alias=True).encode()) + 1 + _GAP_COST
        if cost <= room:
            kept.add(at)
            room -= cost
    shown: list[Step] = []
    for at, step in enumerate(steps):
        if at in kept:
            shown.append(step)
        else:
            before = shown.pop().omitted if shown and shown[-1].omitted else 0
            shown.append(Step(omitted=before + (step.times or 1)))
    return tuple(shown)


def _steps(call: Call, cwd: str | None, private: Set[str]) -> Iterator[Step]:
    def shown(text: str, kind: str) -> str:
        if private:
            text = without_private(text)  # First, since its tags are such words.
            text = _LONG_WORD.sub(lambda word: REDACTED if word[0] in private else word[0], text)
        return _shown(text, kind) if text else ""

    work = call.work
    if note := shown(work.note, "note"):
        yield Step(note=note)
    if plan := shown(work.plan, "plan"):
        yield Step(approved_plan=plan)
    if memory := shown(work.memory, "memory"):
        yield Step(memory_note=memory)
    elif work.command or work.paths or work.refused:
        paths = [each.removeprefix(f"{cwd}/") if cwd else each for each in work.paths]
        if len(paths) > _MAX_PATHS:
            paths[_MAX_PATHS:] = [f"[{len(paths) - _MAX_PATHS} more]"]
        ran: StepStatus = "failed" if call.failed else "started" if work.background else "succeeded"
        yield Step(
            tool=None if work.command else call.tool,
            command=shown(work.command, "command"),
            paths=tuple(shown(each, "path") for each in paths),
            status="refused" if work.refused else ran,
            exit_code=work.exit_code,
            output=shown(work.output, "output"),
        )


def _without_repeats(steps: Iterable[Step]) -> list[Step]:
    """Each step once, where it was last taken. Outputs may differ in numbers, such as timings."""
    latest: dict[Step, tuple[Step, int]] = {}
    for step in steps:
        key = step.model_copy(update={"output": _DIGITS.sub("", step.output or "")})
        latest[key] = step, latest.pop(key, (step, 0))[1] + 1
    return [
        step.model_copy(update={"times": times}) if times > 1 else step
        for step, times in latest.values()
    ]


class _Rank(IntEnum):
    """The order in which steps get room."""

    DECISION = auto()
    DISCOVERY = auto()
    """A failure, up to another command that worked."""
    REPAIR = auto()
    """A failure, up to the same command's success, as in each round of linting."""
    FAILURE = auto()
    REMARK = auto()
    ROUTINE = auto()
    READ = auto()


def _ranks(steps: Sequence[Step]) -> dict[int, _Rank]:
    """By position. The rest of a run of plain reads has none, and is never shown."""
    ranks: dict[int, _Rank] = {}
    failures: dict[str | None, int] = {}
    since_failure: list[int] = []
    reads = 0
    for at, step in enumerate(steps):
        is_read = only_reads(step.command) if step.command else False
        reads = reads + 1 if is_read and step.status == "succeeded" else 0
        if step.status == "refused" or step.approved_plan or step.memory_note:
            ranks[at] = _Rank.DECISION
        elif is_read:
            if any(each.status == "failed" for each in steps[max(at - 1, 0) : at + 1]):
                ranks[at] = _Rank.REMARK
            elif reads <= _READS_SHOWN:
                ranks[at] = _Rank.READ
        elif step.status == "failed":
            ranks[at], failures[step.command], since_failure = _Rank.FAILURE, at, [at]
        elif step.command and since_failure:
            same = step.command == steps[since_failure[0]].command
            way = [since_failure[0], *since_failure[-_STEPS_TO_A_FIX:], at]
            ranks |= dict.fromkeys(way, _Rank.REPAIR if same else _Rank.DISCOVERY)
            since_failure = []
        elif step.command and step.command in failures:  # It shows that the fix has worked.
            ranks[at] = ranks[failures.pop(step.command)]
        else:
            ranks[at] = _Rank.REMARK if step.note else _Rank.ROUTINE
            since_failure += [at] if since_failure else []
    return ranks
