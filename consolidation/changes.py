"""The arithmetic of changes to a set of records."""

from collections.abc import Iterable, Sequence

from coldsnap.ports.memory import MemoryRecord
from coldsnap.ports.plans import Change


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
        net[change.name] = Change(
            name=change.name, before=first.before, after=change.after, evidence=tuple(cited)
        )
    return tuple(net[name] for name in sorted(net) if net[name].before != net[name].after)


def inverted(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(
        change.model_copy(update={"before": change.after, "after": change.before})
        for change in changes
    )


def not_in_effect(records: Iterable[MemoryRecord], changes: Iterable[Change]) -> tuple[str, ...]:
    """The names whose record is not as its change left it."""
    by_name = {record.name: record for record in records}
    return tuple(change.name for change in changes if by_name.get(change.name) != change.after)


def empties(records: Sequence[MemoryRecord], changes: Iterable[Change]) -> bool:
    return bool(records) and not applied(records, changes)
