"""What forgetting takes from one Workspace's records and entries. No I/O."""

from collections.abc import Callable, Container, Sequence
from dataclasses import replace
from math import inf

from coldsnap.journal.changes import Change
from coldsnap.journal.entry import Entry
from coldsnap.journal.history import is_bare
from coldsnap.journal.marks import digest
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.ports.memory import MemoryRecord


def _copies(change: Change, source: Change) -> bool:
    """Whether it takes the source's text into a new record, or merges it into another."""
    if change.replaces:
        return source.name in change.replaces
    if not (source.before and change.after) or (change.before and source.after):
        return False
    text = source.before.content.strip()
    return text in change.after.content and not (change.before and text in change.before.content)


def former_names(entries: Sequence[Entry], names: set[str]) -> set[str]:
    """Of the records that were renamed or merged into these."""
    found = set(names)
    for entry in sorted(entries, key=lambda entry: entry.position, reverse=True):
        for change in entry.changes if entry.phase is not Phase.UNDONE else ():
            found.update(change.replaces if change.name in found else ())
    return found - names


def later_names(entries: Sequence[Entry], name: str, after: int) -> tuple[set[str], str]:
    """Each that a record has had since that position, and its last before any merge."""
    names, present, own = {name}, name, name
    for entry in sorted(entries, key=lambda entry: entry.position):
        stands = entry.position > after and entry.phase is not Phase.UNDONE
        for change in entry.changes if stands else ():
            if present in change.replaces:
                own = change.name if change.replaces == (own,) == (present,) else own
                names.add(present := change.name)
    return names, own


class Erasure:
    """Takes the `whole` entries, every version of `names`, and all that came after either.

    `records` is what memory is to hold, and `files` the text that restored ones start from. The
    `spared` records stay as they are now, and lose only their past. A rename or a merge that
    is lost is taken back, so that the other records in it are not lost too.
    """

    def __init__(
        self,
        entries: Sequence[Entry],
        present: Sequence[MemoryRecord],
        whole: Callable[[Entry], bool],
        names: set[str],
        spared: set[str],
    ) -> None:
        self.entries = sorted(entries, key=lambda entry: (entry.position, not whole(entry)))
        former = former_names(self.entries, names)
        # A former name may be another record's by now.
        self.spared = spared = spared | {each.name for each in present if each.name in former}
        names = names | former
        self._whole = whole
        self._heirs: dict[str, str] = {}
        self._since = dict.fromkeys(names, 0)
        self._last_good: dict[str, MemoryRecord | None] = dict.fromkeys(names)
        self._lost: dict[str, list[MemoryRecord]] = {name: [] for name in names}
        self._last_by_whole: dict[str, Change] = {}
        self.later: set[str] = set()
        self.files: dict[str, str] = {}
        earlier: set[MemoryRecord | None] = set()
        for entry in self.entries:
            self._take(entry, names)
            kept = (each for each in entry.changes if each.name not in self._since)
            earlier.update(version for each in kept for version in (each.before, each.after))

        now = {record.name: record for record in present}
        self.records = dict(now)
        for name, good in self._last_good.items():
            if name in spared:
                self.files.pop(name, None)
                continue
            record, last = now.get(name), self._last_by_whole.get(name)
            if record is None and name in self._heirs:
                good = good if self._lives_on(name, now) else None
            elif last and record not in (last.after, good):
                if record is None or record in earlier:
                    good = record  # A person removed it since, or undid even more.
                    self.files.pop(name, None)
                else:
                    self.later.add(name)
            if record:
                self._lost[name].append(record)
            self.records.pop(name, None)
            self.records.update({name: good} if good else {})
        self.removed = sorted(now.keys() - self.records.keys())
        self.restored = sorted(n for n, record in self.records.items() if now.get(n) != record)
        self.files = {name: text for name, text in self.files.items() if name in self.records}
        gone = {digest(record.content) for versions in self._lost.values() for record in versions}
        for entry in self.entries:  # Of a record that was only ever written by hand.
            seen = entry.seen.items()
            gone.update(s.content for n, s in seen if entry.position >= self._since.get(n, inf))
        self._gone = gone - {"", *(digest(record.content) for record in self.records.values())}

    @property
    def names(self) -> set[str]:
        return set(self._since)

    @property
    def digests(self) -> set[str]:
        """Of the names and contents that older turns must not bring back."""
        return self._gone.union(map(digest, self.names - self.records.keys()))

    def rewritten(self, entry: Entry) -> Entry:
        """The entry itself if it loses nothing."""
        if self._whole(entry):
            return entry.forgotten()
        if entry.is_note and entry.pins:  # A pin stays with a record that goes back a version.
            gone = self.names - self.records.keys()
            return entry if gone.isdisjoint(entry.pins) else entry.without(gone)
        is_open = isinstance(entry, Review) and entry.is_open
        # One that changed nothing has only the clock for its position, and only a date to lose.
        names = {
            name
            for name, since in self._since.items()
            if is_open or entry.position >= since or not (entry.changes or self._last_good[name])
        }
        trimmed = entry.without(names | self._earlier_names(entry))
        if isinstance(trimmed, Review):  # What was not made may hold the text under any name.
            trimmed = trimmed.without_withheld(self._holds_lost_text, self.names)
        if entry.changes and not trimmed.changes:
            return replace(trimmed.forgotten(), settled_at=entry.settled_at)
        return entry if trimmed == entry else trimmed

    def _lives_on(self, name: str, present: Container[str]) -> bool:
        """Whether the record that it became is still there."""
        heirs = dict(self._heirs)
        while name not in present and name in heirs:
            name = heirs.pop(name)
        return name in present

    def _earlier_names(self, entry: Entry) -> set[str]:
        """Those under which it holds an erased text, as from before a renaming."""
        versions = (each for change in entry.changes for each in (change.before, change.after))
        texts = [(r.name, digest(r.content)) for r in versions if r and not is_bare(r.content)]
        texts += [(name, seen.content) for name, seen in entry.seen.items()]
        return {name for name, key in texts if key in self._gone} - self.names

    def _holds_lost_text(self, change: Change) -> bool:
        if change.name in self._since:
            return True
        lost = (record.content for versions in self._lost.values() for record in versions)
        return change.after is not None and change.after.content in lost

    def _take(self, entry: Entry, named: set[str]) -> None:
        whole = self._whole(entry)
        # A later entry that changed a lost record may have put its text under another name.
        touched = [each for each in entry.changes if each.name in self._since]
        lost = {
            each.name
            for each in entry.changes
            if whole or each.name in self._since or any(_copies(each, other) for other in touched)
        }
        heirs = {
            name: each.name
            for each in entry.changes
            if each.name in lost and entry.phase is not Phase.UNDONE
            for name in each.replaces
        }
        for change in entry.changes:
            if (name := change.name) not in lost and name not in heirs:
                continue
            if change.before is None:  # The name is another record's now.
                self._heirs.pop(name, None)
            if name not in self._since:
                self._since[name], self._last_good[name] = entry.position, change.before
                self._lost[name] = []
                if entry.files is not None:
                    self.files[name] = entry.files[name].text if name in entry.files else ""
            self._lost[name] += filter(None, (change.before, change.after))
            if whole:
                self._last_by_whole[name] = change
            elif name not in named and name not in heirs:
                self.later.add(name)
        self._heirs |= heirs
