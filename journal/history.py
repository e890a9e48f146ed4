"""What a Workspace's entries add up to for each record: its date, its origin, who may change it.

Three rules hold whatever a model says:

1. A change that rests only on turns older than a record neither replaces nor deletes it.
2. A record that a person removed comes back only from a turn later than the removal.
3. What was undone or declined gives way only to a turn later than those that it rested on. The same
   text comes back only from a turn later than the decision.

The sums are stored beside the entries, so that nobody has to read those. No I/O here.
"""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Self

import msgspec
from msgspec.structs import replace

from coldsnap.journal.changes import Change, inverted
from coldsnap.journal.entry import Entry, Sighting
from coldsnap.journal.kinds import Forgetting, sessions_behind
from coldsnap.journal.marks import digest
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.ports.memory import MemoryRecord
from coldsnap.runtime.clock import now

# How far the clocks of two machines may honestly differ.
SKEW_MS = 24 * 3600 * 1000

_LONGEST_VALUE = 16

_How = Literal["removed", "refused"]


class Support(NamedTuple):
    """The turns that a change cites: the newest, and the newest in which the user spoke."""

    time: int | None
    spoken: bool = True
    spoken_time: int | None = None


class Moment(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """When something was last said or done, by clocks that may be wrong.

    One that was far ahead must not make a record immune for that long. So the last few times are
    kept, and those in the future count only against a turn that is in the future too.
    """

    claimed: int | None = None
    times: tuple[int, ...] = ()

    @property
    def trusted(self) -> int | None:
        limit = now() + SKEW_MS
        return max((time for time in self.times if time <= limit), default=None)

    def again(self, time: int | None, *, known_at: int) -> "Moment":
        if time is None:
            return self
        times, limit = sorted({*self.times, min(time, known_at + SKEW_MS)}), now() + SKEW_MS
        past, future = [t for t in times if t <= limit], [t for t in times if t > limit]
        return Moment(max(time, self.claimed or time), (*past[-2:], *future[-1:]))

    def is_after(self, time: int | None) -> bool:
        if time is None:
            return False
        own = self.claimed if time > now() + SKEW_MS else self.trusted
        return own is not None and time < own


class Traits(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """What a record keeps through its versions, a rename and a merge.

    `sessions` wrote its text. The person said it again `repeats` times. With `everywhere`, a model
    has suggested it for global memory.
    """

    observed: bool = False
    pinned: bool = False
    everywhere: bool = False
    repeats: int = 0
    sessions: tuple[str, ...] = ()

    @classmethod
    def joined(cls, sources: Sequence["Traits"]) -> Self:
        return cls(
            observed=all(each.observed for each in sources),
            pinned=any(each.pinned for each in sources),
            everywhere=any(each.everywhere for each in sources),
            repeats=sum(each.repeats for each in sources),
            sessions=tuple(dict.fromkeys(key for each in sources for key in each.sessions)),
        )


class RecordState(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """All that is known of one name. `record` and `content` are digests of its last version.

    `entry_id` wrote that version, if an entry did and still stands. `refused` is the date of the
    turns behind the last change to it that a person undid or declined. `gone_at` is the date that
    a model is shown for a record that is not there. A `secret_name` was made from a secret.
    """

    workspace_id: str
    name: str
    present: bool = False
    record: str = ""
    content: str = ""
    description: str = ""
    written_at: int = 0
    gone_at: int = 0
    secret_name: bool = False
    entry_id: str | None = None
    session_id: str | None = None
    evidence: tuple[tuple[int, int], ...] = ()
    said: Moment = Moment()
    refused: Moment = Moment()
    traits: Traits = Traits()


class Removal(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    """When the name or the content with this digest was removed, undone or declined, and erased."""

    workspace_id: str
    digest: str
    removed: Moment = Moment()
    refused: Moment = Moment()
    forgotten: Moment = Moment()


def fingerprint(record: MemoryRecord) -> str:
    """Without the name, which a move may change."""
    return digest(f"{record.type} {record.description}\n{record.content}")


def sighting_of(record: MemoryRecord | None, time: int | None) -> Sighting:
    if record is None:
        return Sighting(time)
    return Sighting(time, fingerprint(record), digest(record.content), record.description)


def digests_in(changes: Iterable[Change]) -> set[str]:
    """Those under which a `Removal` could bear on the changes."""
    versions = (each for change in changes for each in (change.before, change.after) if each)
    return {key for each in versions for key in _keys_of(each)}


def is_bare(content: str) -> bool:
    """A value such as a port or a tool's name, which says little without its record's name."""
    return len(content.split()) == 1 and len(content.encode()) <= _LONGEST_VALUE


def _keys_of(record: MemoryRecord) -> list[str]:
    return [digest(record.name), digest(record.content), _statement_key(record)]


def _statement_key(record: MemoryRecord) -> str:
    words = " ".join(record.content.casefold().split())
    return digest(f"{record.name}: {words}" if is_bare(record.content) else f": {words}")


def has_effect(entry: Entry) -> bool:
    return entry.settled_at is not None and entry.phase is not Phase.IN_DOUBT


def _traits_after(entry: Entry, change: Change, before: RecordState) -> Traits:
    """A new record inherits nothing from an earlier one of its name."""
    if change.after is None:
        return before.traits
    traits = before.traits if before.present else Traits()
    return replace(
        traits,
        observed=change.observed,
        everywhere=change.everywhere,
        repeats=entry.promotion.repeats if entry.promotion else traits.repeats,
        sessions=tuple(dict.fromkeys((*traits.sessions, *sessions_behind(entry)))),
    )


class History:
    """Of some names or of all. It knows only the states and removals that it was given."""

    def __init__(self, workspace_id: str) -> None:
        self.workspace_id = workspace_id
        self.states: dict[str, RecordState] = {}
        self.removals: dict[str, Removal] = {}
        self.resurrected: set[str] = set()
        """The names of the records whose forgotten text has come back, and that nobody is given."""
        self._before_undone: dict[str, dict[str, RecordState]] = {}

    @classmethod
    def replayed(
        cls, workspace_id: str, entries: Iterable[Entry], forgettings: Iterable[Forgetting]
    ) -> Self:
        history, effective = cls(workspace_id), list(filter(has_effect, entries))
        steps = [(each.position, False, each) for each in effective]
        steps += [(e.undo_position, True, e) for e in effective if e.phase is Phase.UNDONE]
        for _, undoing, entry in sorted(steps, key=lambda step: step[:2]):
            (history._undo if undoing else history.apply)(entry)
        for forgetting in forgettings:
            for removal in map(history._removal, forgetting.erased):
                moment = removal.forgotten.again(forgetting.time, known_at=forgetting.time)
                history.removals[removal.digest] = replace(removal, forgotten=moment)
        return history

    def include(self, other: "History") -> None:
        """Learn of more names. What is known here already stays."""
        self.states = other.states | self.states
        self.removals = other.removals | self.removals

    def apply(self, entry: Entry) -> None:
        """Take in the newest entry."""
        assert entry.settled_at is not None
        at, review = entry.settled_at, entry if isinstance(entry, Review) else None
        dates, undone = dict(entry.dates), entry.phase is Phase.UNDONE
        before = {name: self._state(name) for name in entry.names}
        if undone:
            self._before_undone[entry.id] = before
        for change in entry.changes:
            if not (review and self._state(change.name).entry_id):  # A person wrote one version.
                self._check_name(change)
            if entry.promotion and entry.promotion.secret_name:
                self._update(change.name, secret_name=True)
        merges = [change for change in entry.changes if change.replaces]
        merged = {name for change in merges for name in (change.name, *change.replaces)}
        changes = [change for change in entry.changes if change.name not in merged]
        for change in merges:
            self._merge(entry, change, [before[name] for name in change.replaces if name in before])
        for change in changes:  # First, since a record may take over another's text.
            if not review:
                self._take_away(change, "removed", at)
            elif change.before and not change.after:
                self._remove(_statement_key(change.before), "removed", dates.get(change.name))
        for change in changes:
            name = change.name
            self._write(name, sighting_of(change.after, dates.get(name, at)), by_person=not review)
            if change.after:
                self._restore(_statement_key(change.after))
            self._update(
                name,
                written_at=at,
                entry_id=entry.id,
                session_id=review and review.header.id,
                evidence=tuple((each.from_seq, each.to_seq) for each in change.evidence),
                traits=_traits_after(entry, change, before[name]),
            )
            if not review and (change.after or undone):
                dates.setdefault(name, at)
        refused = {change.name for change in entry.changes} if undone else ()
        for name, time in dates.items():
            self._date(name, "refused" if name in refused else "said", time, at)
        for each in review.declined if review else ():
            change = each.change
            self._date(change.name, "refused", each.time, at)
            if change.after and not (
                change.before and change.before.content == change.after.content
            ):
                self._remove(_statement_key(change.after), "refused", at)
            if change.after and not self._state(change.name).present:
                self._update(change.name, description=change.after.description)
        stands = not undone and entry.phase is not Phase.DECLINED
        for name, everywhere in entry.restated.items() if stands else ():
            self._restate(entry, before[name], everywhere)
        for name, pinned in entry.pins.items():
            self._mark(name, pinned=pinned)
        self.see(entry.seen)

    def _merge(self, entry: Entry, change: Change, sources: Sequence[RecordState]) -> None:
        """Nobody has said or withdrawn anything by it, so it takes no date of its own."""
        # An observation that gives way to a stated record does not make that any newer.
        dated = [each for each in sources if not each.traits.observed] or sources
        newest = max(dated, key=lambda each: each.said.trusted or 0, default=self._state(""))
        for other in entry.changes:
            if other.before and other.name in change.replaces:
                self._write(other.name, Sighting(None), by_person=False)
                self._update(other.name, said=newest.said)
                self._remove(_statement_key(other.before), "removed", newest.said.trusted)
        self._write(change.name, sighting_of(change.after, None), by_person=False)
        if change.after:
            self._restore(_statement_key(change.after))
        self._update(
            change.name,
            written_at=entry.settled_at,
            entry_id=entry.id,
            session_id=newest.session_id,
            evidence=newest.evidence,
            said=newest.said,
            traits=Traits.joined([each.traits for each in sources] or [Traits()]),
        )

    def _restate(self, entry: Entry, before: RecordState, everywhere: bool) -> None:
        """A turn that is reviewed twice was said once."""
        traits, time, last = before.traits, entry.dates.get(before.name), before.said.trusted
        elsewhere = set(traits.sessions).isdisjoint(sessions_behind(entry))
        again = not traits.observed and (time > last if time and last else elsewhere)
        self._mark(before.name, observed=False, repeats=traits.repeats + again)
        if everywhere:
            self._mark(before.name, everywhere=True)

    def _check_name(self, change: Change) -> None:
        """While the text is at hand, since the name can outlast it."""
        from coldsnap.evidence.redaction import holds_secret  # Readers need not load its patterns.

        versions = filter(None, (change.before, change.after))
        if any(holds_secret(change.name, f"{v.description}\n{v.content}") for v in versions):
            self._update(change.name, secret_name=True)

    def _undo(self, entry: Entry) -> None:
        at, changes = max(entry.completed_at or 0, entry.settled_at or 0), inverted(entry.changes)
        for change in changes:
            self._take_away(change, "refused", at)
        for change in changes:
            seen = sighting_of(change.after, entry.dates.get(change.name, entry.settled_at))
            self._write(change.name, seen, by_person=False)
            self._update(change.name, written_at=at)
            if change.after:
                self._restore(_statement_key(change.after))
        self._restore_traits(changes, self._before_undone.pop(entry.id))

    def _restore_traits(self, changes: Sequence[Change], before: Mapping[str, RecordState]) -> None:
        """After an undo, which made these changes. One of a merge gives the dates back too."""
        pins = {change.name: self._state(change.name).traits.pinned for change in changes}
        for change in changes:
            for name in (change.name, *change.replaces) if change.replaces else ():
                if old := before.get(name):
                    self._update(
                        name, said=old.said, session_id=old.session_id, evidence=old.evidence
                    )
            self._update(change.name, traits=before[change.name].traits)
        for change in changes:  # A pin that was set or taken since then is a decision of its own.
            if len(change.replaces) < 2 and change.before:
                self._mark(next(iter(change.replaces), change.name), pinned=pins[change.name])

    def unexplained(self, records: Iterable[MemoryRecord]) -> set[str]:
        """The names of the records that are not as the journal has them, or are gone."""
        known = {(name, state.record) for name, state in self.states.items() if state.present}
        return {name for name, _ in known ^ {(each.name, fingerprint(each)) for each in records}}

    def see(self, sightings: Mapping[str, Sighting]) -> None:
        """Take in a person's edits. Each is at least as new as the write that it followed."""
        for name, seen in sightings.items():
            state = self._state(name)
            time = max(seen.time or 0, state.written_at) or None
            if state.present and state.content != seen.content:
                self._remove(state.content, "removed", time)
            self._write(name, dataclasses.replace(seen, time=time), by_person=True)
            if seen.secret_name:
                self._update(name, secret_name=True)
            if seen.record not in (None, state.record):  # A text that is put back keeps its date.
                self._update(name, said=state.said.again(time, known_at=time or 0))
                kept = state.traits if state.present else Traits()
                self._update(name, traits=replace(kept, observed=seen.observed))

    def traits_of(self, name: str) -> Traits:
        return self._state(name).traits

    def time_of(self, name: str) -> int | None:
        """That of the newest turn that the record rests on, or of a person's edit."""
        return self._state(name).said.trusted

    def forbids(self, change: Change, support: Support, *, redo: bool | str = False) -> bool:
        """A `redo` overrules what was undone or declined, and "all" what was removed too."""
        state = self._state(change.name)
        if state.said.is_after(support.time):
            return True
        if change.after == change.before:
            return False
        if not redo and support.time is not None and state.refused.is_after(support.time - 1):
            return True
        removals = self._removals_against(change)
        moments = [each.forgotten for each in removals]
        moments += [] if redo else [each.refused for each in removals]
        moments += [] if redo == "all" else [each.removed for each in removals]
        return any(
            each.claimed is not None and (not support.spoken or each.is_after(support.spoken_time))
            for each in moments
        )

    def is_forgotten(self, change: Change) -> bool:
        """Whether it holds a name or a content that was erased, and so must not be stored."""
        return any(each.forgotten.claimed is not None for each in self._removals_against(change))

    def was_erased(self, content_digest: str) -> bool:
        return self._removal(content_digest).forgotten.claimed is not None

    def _removals_against(self, change: Change) -> list[Removal]:
        return list(map(self._removal, _keys_of(change.after))) if change.after else []

    def _state(self, name: str) -> RecordState:
        return self.states.get(name) or RecordState(self.workspace_id, name)

    def _removal(self, key: str) -> Removal:
        return self.removals.get(key) or Removal(self.workspace_id, key)

    def _update(self, name: str, **fields: object) -> None:
        self.states[name] = replace(self._state(name), **fields)

    def _mark(self, name: str, **traits: object) -> None:
        self._update(name, traits=replace(self.traits_of(name), **traits))

    def _date(
        self, name: str, field: Literal["said", "refused"], time: int | None, at: int
    ) -> None:
        state = self._state(name)
        self._update(name, **{field: getattr(state, field).again(time, known_at=at)})
        if not state.present:
            self._update(name, gone_at=max(state.gone_at, time or 0))

    def _write(self, name: str, new: Sighting, *, by_person: bool) -> None:
        gone_at = 0 if new.record else new.time or 0
        self._update(name, present=bool(new.record), gone_at=gone_at)
        self._update(name, entry_id=None, session_id=None, evidence=())
        if new.record:
            self._update(name, record=new.record, content=new.content, description=new.description)
            self._restore(digest(name))
            self._restore(new.content)
        elif by_person:
            self._remove(digest(name), "removed", new.time)

    def _restore(self, key: str) -> None:
        if removal := self.removals.get(key):
            self.removals[key] = replace(removal, removed=Moment(), refused=Moment())

    def _take_away(self, change: Change, how: _How, time: int | None) -> None:
        """By content too, so that a model cannot bring it back under another name."""
        before, after = change.before, change.after
        if before and not (after and after.content == before.content):
            for key in digest(before.content), _statement_key(before):
                self._remove(key, how, time)

    def _remove(self, key: str, how: _How, time: int | None) -> None:
        removal = self._removal(key)
        moment = getattr(removal, how).again(time or 0, known_at=time or 0)
        self.removals[key] = replace(removal, **{how: moment})
