"""What a turn shows of the agent's work: which fields of a call, how much of each, which calls."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from coldsnap.evidence.commands import only_reads, prints_content, without_content
from coldsnap.evidence.redaction import redact, without_private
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


def steps_of(calls: Iterable[Call], cwd: str | None) -> tuple[Step, ...]:
    """One turn's steps, within its budget. Each stretch that is left out becomes a count."""
    steps = _without_repeats(step for call in calls for step in _steps(call, cwd))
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


def _steps(call: Call, cwd: str | None) -> Iterator[Step]:
    work = call.work
    if note := _shown(work.note, "note"):
        yield Step(note=note)
    if plan := _shown(work.plan, "plan"):
        yield Step(approved_plan=plan)
    if memory := _shown(work.memory, "memory"):
        yield Step(memory_note=memory)
    elif work.command or work.paths or work.refused:
        paths = [each.removeprefix(f"{cwd}/") if cwd else each for each in work.paths]
        if len(paths) > _MAX_PATHS:
            paths[_MAX_PATHS:] = [f"[{len(paths) - _MAX_PATHS} more]"]
        ran: StepStatus = "failed" if call.failed else "started" if work.background else "succeeded"
        yield Step(
            tool=None if work.command else call.tool,
            command=_shown(work.command, "command"),
            paths=tuple(_shown(each, "path") for each in paths),
            status="refused" if work.refused else ran,
            exit_code=work.exit_code,
            output=_shown(work.output, "output"),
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


def _ranks(steps: Sequence[Step]) -> dict[int, int]:
    """By position, how soon a step gets room. The rest of a run of plain reads gets none."""
    ranks: dict[int, int] = {}
    since_failure: list[int] = []
    reads = 0
    for at, step in enumerate(steps):
        is_read = bool(step.command) and only_reads(step.command or "")
        reads = reads + 1 if is_read and step.status == "succeeded" else 0
        if step.status == "refused" or step.approved_plan or step.memory_note:
            ranks[at] = 0
        elif step.status == "failed":
            ranks[at] = 3 if is_read else 2
            since_failure = since_failure if is_read else [at]
        elif is_read:
            if reads <= _READS_SHOWN:
                ranks[at] = 3 if at and steps[at - 1].status == "failed" else 5
        elif since_failure and step.command:  # The failure, and the way to what worked.
            ranks |= dict.fromkeys([since_failure[0], *since_failure[-_STEPS_TO_A_FIX:], at], 1)
            since_failure = []
        else:
            after_a_fix = step.note and ranks.get(at - 1) == 1
            ranks[at] = 1 if after_a_fix else 3 if step.note else 4
            since_failure += [at] if since_failure else []
    return ranks
