"""From a model's arguments, which are untrusted, to changes."""

from collections.abc import Sequence
from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from coldsnap.consolidation.packing import Part
from coldsnap.consolidation.prompt import MAX_CHANGES, MAX_CONTENT, MAX_DESCRIPTION, MAX_NAME
from coldsnap.pipeline.redaction import redact
from coldsnap.ports.memory import MemoryRecord, RecordType
from coldsnap.ports.plans import Change, Citation
from coldsnap.ports.text import well_formed

_MAX_PROBLEMS = 5


class InvalidProposal(Exception):
    """Its message is written for the model, and goes into the receipt too."""


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class _Cited(_Closed):
    from_seq: int = Field(alias="fromSeq")
    to_seq: int = Field(alias="toSeq")


class _Record(_Closed):
    name: str = Field(max_length=MAX_NAME)
    description: str = Field(max_length=MAX_DESCRIPTION)
    type: RecordType
    content: str = Field(max_length=MAX_CONTENT)


class _Put(_Closed):
    action: Literal["put"]
    record: _Record
    evidence: list[_Cited] = Field(min_length=1)


class _Delete(_Closed):
    action: Literal["delete"]
    name: str = Field(max_length=255)
    evidence: list[_Cited] = Field(min_length=1)


class _Proposal(_Closed):
    outcome: Literal["no-change", "changes"]
    changes: list[Annotated[_Put | _Delete, Field(discriminator="action")]] = Field(
        max_length=MAX_CHANGES
    )


def validate(arguments: str, part: Part, records: Sequence[MemoryRecord]) -> list[Change]:
    """The proposal's changes to `records`, redacted. Raises InvalidProposal."""
    if arguments.lstrip().startswith("["):
        raise _invalid(["make one call, whose arguments are one object that holds every change"])
    try:
        proposal = _Proposal.model_validate_json(well_formed(arguments))
    except ValidationError as error:
        raise _invalid(_problems(error)) from None
    if (proposal.outcome == "changes") != bool(proposal.changes):
        right, listed = ("changes", "not empty") if proposal.changes else ("no-change", "empty")
        raise _invalid([f'outcome must be "{right}", because the list of changes is {listed}'])

    existing = {record.name: record for record in records}
    given = {(turn.from_seq, turn.to_seq) for turn in part.turns}
    changes: list[Change] = []
    named: set[str] = set()
    problems: list[str] = []
    for index, proposed in enumerate(proposal.changes):
        name = proposed.record.name if isinstance(proposed, _Put) else proposed.name
        cited = sorted({(turn.from_seq, turn.to_seq) for turn in proposed.evidence})
        faults = [
            f"{a} to {b} is not a turn you were given" for a, b in cited if (a, b) not in given
        ]
        if name in named:
            faults.append("an earlier change is to the same record")
        named.add(name)
        if name in existing and name not in part.shown:
            faults.append("that record was not shown in full; leave it, and use another name")
        elif name not in existing and isinstance(proposed, _Delete):
            faults.append("no record has that name, so it cannot be deleted")
        elif name not in existing and redact(name) != name:
            faults.append("the name looks like a credential; choose another")
        try:
            after = _redacted(proposed.record) if isinstance(proposed, _Put) else None
        except ValidationError as error:
            faults += _problems(error)
        problems += (f"changes.{index}: {fault}" for fault in faults)
        # A record given back as it was shown must not overwrite what redaction hid in it.
        if not faults and (after is None or after.model_dump() != part.shown.get(name)):
            evidence = tuple(Citation(from_seq=a, to_seq=b) for a, b in cited)
            changes.append(
                Change(name=name, before=existing.get(name), after=after, evidence=evidence)
            )
    if problems:
        raise _invalid(problems)
    return changes


def _redacted(record: _Record) -> MemoryRecord:
    return MemoryRecord(
        name=record.name,
        description=redact(record.description),
        type=record.type,
        content=redact(record.content),
    )


def _problems(error: ValidationError) -> list[str]:
    return [
        f"{'.'.join(map(str, problem['loc'])) or 'arguments'}: {problem['msg']}"
        for problem in error.errors(include_input=False, include_url=False)[:_MAX_PROBLEMS]
    ]


def _invalid(problems: list[str]) -> InvalidProposal:
    # A problem can quote a key or a tag that the model made up.
    return InvalidProposal("; ".join(redact(text)[:200] for text in problems[:_MAX_PROBLEMS]))
