"""A change to one record, and the arithmetic of changes to a set of them."""

from collections.abc import Iterable, Sequence
from difflib import unified_diff
from operator import not_
from typing import Literal

from pydantic import Field

from coldsnap.ports._internal.values import WireValue
from coldsnap.ports.memory import MemoryRecord


class Citation(WireValue):
    """One turn of the Session, by the seqs of its first and last event."""

    from_seq: int
    to_seq: int


class Change(WireValue):
    """What happens to one record. `before` is None for a new one, `after` for a deleted one.

    An `observed` one rests on the agent's work, and not on the person's words. With `everywhere`,
    the model suggests it for global memory. `replaces` names the records that a rename or a merge
    turns into this one: it takes over their dates, kind, pin and Sessions.
    """

    name: str
    before: MemoryRecord | None
    after: MemoryRecord | None
    evidence: tuple[Citation, ...]
    observed: bool = Field(default=False, exclude_if=not_)
    everywhere: bool = Field(default=False, exclude_if=not_)
    replaces: tuple[str, ...] = Field(default=(), exclude_if=not_)

    @property
    def action(self) -> Literal["add", "update", "delete"]:
        return "add" if self.before is None else "delete" if self.after is None else "update"

    def diff(self) -> list[str]:
        """Every line of the record, led by `+`, `-` or a space. Untrusted text: escape it."""
        old, new = _lines(self.before), _lines(self.after)
        return list(unified_diff(old, new, n=len(old) + len(new), lineterm=""))[3:]


def _lines(record: MemoryRecord | None) -> list[str]:
    if record is None:
        return []
    head = [f"description: {record.description}", f"type: {record.type}", ""]
    return head + record.content.split("\n")[:-1]


def applied(records: Iterable[MemoryRecord], changes: Iterable[Change]) -> list[MemoryRecord]:
    """The whole new set, by name."""
    by_name: dict[str, MemoryRecord | None] = {record.name: record for record in records}
    by_name.update((change.name, change.after) for change in changes)
    return [record for name in sorted(by_name) if (record := by_name[name])]


def merged(earlier: Iterable[Change], later: Iterable[Change]) -> tuple[Change, ...]:
    """The net effect of both, by name. A record that ends as it began drops out."""
    net = {change.name: change for change in earlier}
    for change in later:
        first = net.get(change.name, change)
        cited = sorted({*first.evidence, *change.evidence}, key=lambda c: (c.from_seq, c.to_seq))
        everywhere = bool(change.after) and (first.everywhere or change.everywhere)
        net[change.name] = change.model_copy(
            update={"before": first.before, "evidence": tuple(cited), "everywhere": everywhere}
        )
    return tuple(net[name] for name in sorted(net) if net[name].before != net[name].after)


def merging(sources: Sequence[MemoryRecord], record: MemoryRecord) -> tuple[Change, ...]:
    """Those that turn the sources into one record, whose own change comes first."""
    old = {each.name: each for each in sources}
    names, before = tuple(old), old.pop(record.name, None)
    return (
        Change(name=record.name, before=before, after=record, evidence=(), replaces=names),
        *(Change(name=name, before=each, after=None, evidence=()) for name, each in old.items()),
    )


def inverted(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(
        change.model_copy(update={"before": change.after, "after": change.before})
        for change in changes
    )


def not_in_effect(records: Iterable[MemoryRecord], changes: Iterable[Change]) -> tuple[str, ...]:
    """The names whose record is not as its change left it."""
    by_name = {record.name: record for record in records}
    return tuple(change.name for change in changes if by_name.get(change.name) != change.after)


def deletes_everything(records: Sequence[MemoryRecord], changes: Iterable[Change]) -> bool:
    """To withdraw the only one or two records is an ordinary wish, and no mass deletion."""
    return len(records) > 2 and not applied(records, changes)
