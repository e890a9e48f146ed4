"""From a model's arguments, which are untrusted, to changes.

What redaction hid from the model is put back, so that no placeholder replaces a user's text.
"""

import json
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from coldsnap.consolidation.packing import Part, as_shown
from coldsnap.consolidation.prompt import MAX_CHANGES, MAX_CONTENT, MAX_DESCRIPTION, MAX_NAME
from coldsnap.evidence.redaction import redact
from coldsnap.evidence.redaction.shapes import REDACTED
from coldsnap.evidence.values import Turn
from coldsnap.journal.changes import Change, Citation, merging
from coldsnap.memory.terms import is_inside_a_word
from coldsnap.ports._internal.text import shared_start, well_formed
from coldsnap.ports.memory import MemoryRecord, RecordType, is_record_name

_MAX_PROBLEMS = 5
# These stand in a person's text, but are not their words.
_MARK = re.compile(rf"{re.escape(REDACTED)}|\[omitted[^\[\]\n]*\]")
_NESTED = ("changes", "record", "evidence", "merges")


class InvalidProposal(Exception):
    """Its message is written for the model, and goes into the receipt too."""


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


Arguments = TypeVar("Arguments", bound=_Closed)


class _Cited(_Closed):
    from_seq: int = Field(alias="fromSeq")
    to_seq: int = Field(alias="toSeq")


class _ProposedRecord(_Closed):
    name: str = Field(max_length=MAX_NAME)
    description: str = Field(max_length=MAX_DESCRIPTION)
    type: RecordType
    content: str = Field(max_length=MAX_CONTENT)


class _Put(_Closed):
    action: Literal["put"]
    record: _ProposedRecord
    quote: str | None = None
    everywhere: bool | None = None
    evidence: list[_Cited] = Field(min_length=1)


class _Delete(_Closed):
    action: Literal["delete"]
    name: str = Field(max_length=255)
    quote: str | None = None
    evidence: list[_Cited] = Field(min_length=1)


class _Proposal(_Closed):
    outcome: Literal["no-change", "changes"]
    changes: list[Annotated[_Put | _Delete, Field(discriminator="action")]] = Field(
        max_length=MAX_CHANGES
    )


class _Merge(_Closed):
    replaces: list[str]
    record: _ProposedRecord


class _Merges(_Closed):
    merges: list[_Merge] = Field(max_length=MAX_CHANGES)


def validate(arguments: str, part: Part, records: Sequence[MemoryRecord]) -> list[Change]:
    """The proposal's changes to `records`, redacted. Raises InvalidProposal.

    A record that is given back as it was shown comes as a change whose two sides are the same.
    So does the withdrawal of one that is not there.
    """
    proposal = _parsed(arguments, _Proposal)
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
        name = part.shown.get(name, name)
        cited = sorted({(turn.from_seq, turn.to_seq) for turn in proposed.evidence})
        faults = [
            f"{a} to {b} is not a turn you were given" for a, b in cited if (a, b) not in given
        ]
        if name in named:
            faults.append("an earlier change is to the same record")
        named.add(name)
        if name in existing and name not in part.shown.values():
            faults.append("that record was not shown in full; leave it, and use another name")
        elif name not in existing and isinstance(proposed, _Delete) and not is_record_name(name):
            faults.append("no record can have that name")
        elif name not in existing and redact(name) != name:
            faults.append("the name looks like a credential; choose another")
        try:
            after = _redacted(proposed.record, name) if isinstance(proposed, _Put) else None
        except ValidationError as error:
            faults += _problems(error)
        problems += (f"changes.{index}: {fault}" for fault in faults)
        if not faults:
            evidence = tuple(Citation(from_seq=a, to_seq=b) for a, b in cited)
            turns = (turn for turn in part.turns if (turn.from_seq, turn.to_seq) in cited)
            observed = part.kinds and not _is_quoted(proposed.quote, turns)
            suggested = isinstance(proposed, _Put) and bool(proposed.everywhere)
            change = Change(
                name=name,
                before=existing.get(name),
                after=after,
                evidence=evidence,
                observed=observed,
                everywhere=part.kinds and suggested and not observed,
            )
            changes.append(change)
    if problems:
        raise _invalid(problems)
    return [_of_its_kind(change, part) for change in _with_secrets_restored(changes)]


def _is_quoted(quote: str | None, turns: Iterable[Turn]) -> bool:
    """Whether the person wrote it, as whole words. Where a line breaks does not matter."""
    words = " ".join(_MARK.sub("\0", quote or "").split())
    if not any(map(str.isalnum, words)):
        return False
    said = (text for t in turns for text in (*t.user, *(each.answer for each in t.answers)))
    return any(_holds(" ".join(_MARK.sub("\0", text).split()), words) for text in said)


def _holds(text: str, words: str) -> bool:
    start = text.find(words)
    while start >= 0:
        if not (is_inside_a_word(text, start) or is_inside_a_word(text, start + len(words))):
            return True
        start = text.find(words, start + 1)
    return False


def _of_its_kind(change: Change, part: Part) -> Change:
    if change.before == change.after:
        # Agents repeat what they were given, so only a quote shows that the person has said it.
        unproven = not part.kinds and change.name in part.observed
        return change.model_copy(update={"observed": change.observed or unproven})
    if change.observed and change.after:
        return change.model_copy(update={"after": _as_observation(change.after)})
    return change


def _as_observation(record: MemoryRecord) -> MemoryRecord:
    return record.model_copy(update={"type": "project"}) if record.type == "feedback" else record


def validate_merges(
    arguments: str, part: Part, records: Mapping[str, MemoryRecord], observed: Container[str]
) -> list[tuple[Change, ...]]:
    """The changes of each merge, redacted. Raises InvalidProposal."""
    merges, problems, used = [], list[str](), set[str]()
    for index, merge in enumerate(_parsed(arguments, _Merges).merges):
        shown = list(dict.fromkeys(merge.replaces))
        faults = [
            f"{each} is no record that you were given" for each in shown if each not in part.shown
        ]
        faults += [f"{each} is in an earlier merge" for each in shown if each in used]
        used.update(shown)
        if len(shown) < 2 or merge.record.name not in shown:
            faults.append("replaces must name two or more records, and the result takes one name")
        if not faults:
            try:
                record = _redacted(merge.record, part.shown[merge.record.name])
                merges.append(_merged([records[part.shown[n]] for n in shown], record, observed))
            except ValidationError as error:
                faults += _problems(error)
            except InvalidProposal as error:
                faults.append(str(error))
        problems += (f"merges.{index}: {fault}" for fault in faults)
    if problems:
        raise _invalid(problems)
    return merges


def _merged(
    sources: Sequence[MemoryRecord], record: MemoryRecord, observed: Container[str]
) -> tuple[Change, ...]:
    """No observation becomes an order by it."""
    stated = [each for each in sources if each.name not in observed]
    changes = merging(sources, record if stated else _as_observation(record))
    own, *others = _with_secrets_restored(list(changes))
    if 0 < len(stated) < len(sources) and own.after not in stated:
        raise InvalidProposal("beside an observed record, give a stated one back unchanged")
    return own.model_copy(update={"observed": not stated}), *others


def _parsed(arguments: str, shape: type[Arguments]) -> Arguments:
    arguments = _unwrapped(arguments)
    if arguments.lstrip().startswith("["):
        raise _invalid(["make one call, whose arguments are one object that holds every change"])
    try:
        return shape.model_validate_json(well_formed(arguments))
    except ValidationError as error:
        raise _invalid(_problems(error)) from None


def _unwrapped(arguments: str) -> str:
    """Some servers encode the arguments twice, or only the lists and objects in them."""
    with suppress(ValueError, RecursionError):
        return json.dumps(_decoded(arguments), ensure_ascii=False)
    return arguments


def _decoded(value: object) -> object:
    """For a place where the schema has no text."""
    while isinstance(value, str):
        value = json.loads(value)
    if isinstance(value, list):
        return list(map(_decoded, value))
    if isinstance(value, dict):
        return {key: _decoded(each) if key in _NESTED else each for key, each in value.items()}
    return value


def _with_secrets_restored(changes: list[Change]) -> list[Change]:
    """A record's own secrets go back, and so do those of a record that is merged into it."""
    hidden = {
        change.name: hidden_in(change.before.description) + hidden_in(change.before.content)
        for change in changes
        if change.before
    }
    moved = [
        each for change in changes if change.after is None for each in hidden.get(change.name, ())
    ]
    result, unfilled = [], []
    for change in changes:
        before, after = change.before, change.after
        if before and after and after.model_dump() == as_shown(before):
            after = before
        elif after:
            own = hidden.get(change.name, [])
            description, left = restored(after.description, own + moved)
            content, more = restored(after.content, own + moved)
            if "\n" in description:  # A secret of several lines.
                description, left = after.description, 1
            after = after.model_copy(update={"description": description, "content": content})
            unfilled += [(change.name, own + moved)] * bool(left + more)
        result.append(change.model_copy(update={"after": after}))
    kept = "\n".join(f"{c.after.description}\n{c.after.content}" for c in result if c.after)
    problems = [
        f"{name}: keep each [REDACTED] with the very words that stood around it, or leave it out"
        for name, secrets in unfilled
        if any(each.secret not in kept for each in secrets)
    ]
    if problems:
        raise _invalid(problems)
    return result


def _redacted(record: _ProposedRecord, name: str) -> MemoryRecord:
    return MemoryRecord(
        name=name,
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


# A placeholder is recognized by the text around it. Less than this in common is chance.
_LEAST_CONTEXT = 4
_CONTEXT = 400


class Hidden(NamedTuple):
    """One secret, and the text that the model saw before it (reversed) and after it."""

    secret: str
    before: str
    after: str


def hidden_in(text: str) -> list[Hidden]:
    shown = redact(text)
    first, *kept = shown.split(REDACTED)
    secrets, start = [], len(first)
    for count, following in enumerate(kept, 1):
        last = count == len(kept)
        end = len(text) - len(following) if last else text.find(following, start + 1)
        secrets.append(text[start:end])
        start = end + len(following)
    places = zip(secrets, _surroundings(shown), strict=True)
    return [Hidden(secret, *around) for secret, around in places]


def restored(text: str, hidden: Iterable[Hidden]) -> tuple[str, int]:
    """The text with each placeholder filled whose secret is certain, and how many are left.

    A secret goes back only where redaction hides it again, or the next request would show it.
    """
    first, *kept = text.split(REDACTED)
    candidates = list(hidden)
    fills = [REDACTED] * len(kept)
    left = len(kept)

    def joined() -> str:
        return first + "".join(fill + rest for fill, rest in zip(fills, kept, strict=True))

    for at, (before, after) in enumerate(_surroundings(text) if candidates else ()):
        scores: dict[str, int] = {}
        for each in candidates:
            score = shared_start(before, each.before) + shared_start(after, each.after)
            scores[each.secret] = max(score, scores.get(each.secret, 0))
        best, *others = sorted(scores, key=scores.__getitem__, reverse=True)
        if scores[best] >= _LEAST_CONTEXT and all(scores[each] < scores[best] for each in others):
            fills[at] = best
            if redact(joined()) == text:
                left -= 1
            else:
                fills[at] = REDACTED
    return joined(), left


def _surroundings(text: str) -> Iterator[tuple[str, str]]:
    """The text's two ends count as context too, which recognizes a secret that stands alone."""
    padded = "\n" * _LEAST_CONTEXT + text + "\n" * _LEAST_CONTEXT
    start = padded.find(REDACTED)
    while start >= 0:
        end = start + len(REDACTED)
        yield padded[max(start - _CONTEXT, 0) : start][::-1], padded[end : end + _CONTEXT]
        start = padded.find(REDACTED, end)
