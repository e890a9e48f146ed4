"""Which turns are kept back: those in an excluded directory, and those of another Session."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from coldsnap.consolidation.novelty import Exclusion, NewTurns, find_new_turns
from coldsnap.evidence.values import Turn
from coldsnap.journal import queries
from coldsnap.journal.marks import unpack
from coldsnap.journal.review import Review
from coldsnap.journal.states import Phase
from coldsnap.journal.tables import FORGOTTEN_SESSIONS, TAKEN_TURNS
from coldsnap.memory.forgotten_turns import made_exact
from coldsnap.memory.git import checkouts_of, main_checkout, worktrees_of
from coldsnap.memory.manager import MemoryManager
from coldsnap.memory.router import WorkspaceRouter
from coldsnap.ports._internal.paths import absolute, lies_in, names_of, normal_cwd
from coldsnap.ports.results import FrozenInput
from coldsnap.ports.reviews import Transaction
from coldsnap.runtime.threads import run_blocking


async def shareable_turns(
    inputs: Sequence[FrozenInput], manager: MemoryManager, exclude: Collection[str] = ()
) -> list[list[Turn]]:
    """For each, the evidence, reviewed or not, less all that is private, excluded or forgotten.

    It takes many, because a transaction or a thread costs more than a short Session does.
    """
    unmoved = {cwd: await manager.unmoved(cwd) for cwd in {each.header.cwd for each in inputs}}
    known = await manager.journal.read(
        lambda sql: [_known(sql, each, unmoved[each.header.cwd]) for each in inputs]
    )
    news = await run_blocking(lambda: list(map(_unforgotten, inputs, known)))
    holders = await manager.journal.read(lambda sql: [_holders(sql, new) for new in news])
    news = await run_blocking(lambda: list(map(_without_copies, news, holders)))
    news = [await _not_excluded(new, manager, exclude, named=False) for new in news]
    return [[each.turn for each in new.turns] for new in news]


class _Known(NamedTuple):
    reviews: list[Review]
    barriers: queries.Barriers


def _known(sql: Transaction, frozen: FrozenInput, unmoved: Collection[str]) -> _Known:
    workspace = queries.moved_to(sql, frozen.workspace.id) or frozen.workspace
    barriers = queries.barriers(sql, workspace.id, frozen.session_id, unmoved)
    return _Known(queries.reviews_of(sql, frozen.session_id), barriers)


def _unforgotten(frozen: FrozenInput, known: _Known) -> NewTurns:
    new = find_new_turns(frozen, known.reviews, "all")
    if session := known.barriers.session:
        session = made_exact(session, new.conversation.turns, None)
    return new.not_forgotten(known.barriers._replace(session=session))


class Shared(NamedTuple):
    """A Session's turns that another may hold too: their ids, and the digests of their texts."""

    session_id: str
    turn_ids: Set[str]
    also_in: Set[str]
    digests: Set[str]

    @classmethod
    def of(cls, new: NewTurns) -> "Shared":
        return cls(
            new.frozen.session_id,
            {each.span.id for each in new.turns if each.span.id},
            {other for each in new.turns for other in each.span.also_in},
            {text for each in new.turns for text in each.mark.digests},
        )


async def screened(
    new: NewTurns,
    manager: MemoryManager,
    exclude: Collection[str],
    *,
    named: bool,
    ahead: Sequence[Shared] = (),
) -> NewTurns:
    """Less the excluded turns and the copies. A redo takes copies too, unless they are forgotten.

    Who has `named` the Session answers for where it lies, but not for a visit to an excluded place.
    A dry run names the Sessions `ahead` of it, which a real one would have reviewed by then.
    """
    if any(each.span.id or each.span.also_in for each in new.turns):
        holders = await manager.journal.read(_holders, new)
        for each, others in zip(new.turns, holders, strict=True) if ahead else ():
            span = each.span
            earlier = (s for s in ahead if span.id in s.turn_ids or s.session_id in span.also_in)
            others.extend(_Holder(session.digests, forgotten=False) for session in earlier)
        new = await run_blocking(_without_copies, new, holders)
    return await _not_excluded(new, manager, exclude, named=named)


async def is_excluded(new: NewTurns, manager: MemoryManager, exclude: Collection[str]) -> bool:
    """Whether any of what was to be sent lies in one of these directories."""
    reasons = _only_excluded(await _exclusions(new, manager.router, exclude))
    return (await run_blocking(_without_excluded, new, reasons)).turns != new.turns


async def _not_excluded(
    new: NewTurns, manager: MemoryManager, exclude: Collection[str], *, named: bool
) -> NewTurns:
    if not (exclude and new.turns):
        return new
    reasons = await _exclusions(new, manager.router, exclude)
    if named:
        if reasons.get(new.frozen.header.cwd or "") == "excluded":
            return new
        reasons = _only_excluded(reasons)
    return await run_blocking(_without_excluded, new, reasons)


def _only_excluded(reasons: dict[str, Exclusion]) -> dict[str, Exclusion]:
    return {cwd: reason for cwd, reason in reasons.items() if reason == "excluded"}


async def contexts_of(
    new: NewTurns,
    barriers: queries.Barriers,
    manager: MemoryManager,
    exclude: Collection[str],
    *,
    named: bool,
) -> dict[int, str]:
    """By the first seq of each turn to send, the reply before it, if that may be shown."""
    forgettings = await manager.journal.read(queries.forgettings_of, new.frozen.workspace.id)
    before = await run_blocking(
        _accepted_before, new, max((f.time for f in forgettings), default=0)
    )
    before = await run_blocking(before.not_forgotten, barriers)
    before = await screened(before, manager, exclude, named=named)
    replies = {
        each.turn.from_seq: each.turn.assistant_final for each in (*before.turns, *new.turns)
    }
    seqs = pairwise(each.turn.from_seq for each in new.conversation.turns)
    return {seq: reply for previous, seq in seqs if (reply := replies.get(previous))}


def _accepted_before(new: NewTurns, forgotten_at: int) -> NewTurns:
    """The reviewed turns right before those to send, unless a person has turned anything down.

    A forgetting does not say which turns told what it erased, so none from before it counts.
    """
    conversation, sent = new.conversation, {each.turn.from_seq for each in new.turns}
    seqs = [each.turn.from_seq for each in conversation.turns]
    wanted = {
        at for at, (one, after) in enumerate(pairwise(seqs)) if after in sent and one not in sent
    }
    if not wanted:
        return replace(new, turns=[])
    accepted = refused = ""
    for review in new.reviews:
        stands = review.phase in (Phase.COMMITTED, Phase.NO_CHANGE) and not review.declined
        if stands and review.time > forgotten_at:
            accepted += review.reviewed
        else:
            refused += review.reviewed
    wanted &= conversation.covered_by(accepted) - conversation.covered_by(refused)
    kept = {seqs[at] for at in wanted}
    turns = conversation.to_send(accepted, wanted) if wanted else []
    return replace(new, turns=[each for each in turns if each.turn.from_seq in kept])


async def _exclusions(
    new: NewTurns, router: WorkspaceRouter, exclude: Collection[str]
) -> dict[str, Exclusion]:
    """By directory, for those of this Session that are kept out."""
    own, known = new.frozen.header.cwd or "", await router.checkouts()
    cwds = {own, *(cwd for each in new.turns for cwd in each.span.cwds)}
    cwds.update(cwd for each in new.turns for text in each.texts for cwd in text.cwds)
    if router.by == "git" and any(each.workspace == new.frozen.workspace for each in new.reviews):
        # It was told when the Session was reviewed, and has not changed.
        known[normal_cwd(own)] = await router.directory_of(own)
    home = await router.directory_for(new.frozen.workspace) or own
    repository = new.turns[0].span.repository
    return await run_blocking(_reasons, cwds, own, home, repository, exclude, known)


def _reasons(
    cwds: Iterable[str],
    own: str,
    home: str,
    repository: str | None,
    exclude: Collection[str],
    known: Mapping[str, str],
) -> dict[str, Exclusion]:
    excluded = names_of(map(absolute, exclude))
    known = {at: main for main in excluded for at in worktrees_of(main)} | dict(known)
    reasons: dict[str, Exclusion] = {}
    for cwd in cwds:
        place = normal_cwd(os.path.join(own, cwd.replace("\0", "")))
        main, seen = main_checkout(place, known)
        told = seen or main != place or place in known or os.path.isdir(place)
        projects = [main] if told else []
        if not told and repository and lies_in([place], [normal_cwd(own)]):
            projects = checkouts_of(repository, {*excluded, *known.values()})
        if lies_in([place, *projects], excluded):
            reasons[cwd] = "excluded"
        elif not projects:
            reasons[cwd] = "unknown-project"
    # After a move, the records that go with each request are another directory's.
    if lies_in([home], excluded):
        reasons[own] = "excluded"
    return reasons


def _without_excluded(new: NewTurns, reasons: Mapping[str, Exclusion]) -> NewTurns:
    own = new.frozen.header.cwd or ""
    if reasons.get(own):  # Its memory is that project's, wherever its turns were.
        return replace(new, turns=[], excluded=reasons[own])
    turns, found = [], set[Exclusion]()
    for each in new.turns:
        if barred := {reasons[cwd] for cwd in each.span.cwds if cwd in reasons}:
            found |= barred
            continue
        found.update(reasons[cwd] for text in each.texts for cwd in text.cwds if cwd in reasons)
        turns += each.less([text for text in each.texts if reasons.keys() & text.cwds])
    return replace(new, turns=turns, excluded=min(found, default=None))


class _Holder(NamedTuple):
    """Another Session that holds a turn, with the digests of what it has settled.

    One that was `forgotten` knows best which of its turns are barred, so all are left to it.
    """

    taken: Set[str]
    forgotten: bool


def _holders(sql: Transaction, new: NewTurns) -> list[list[_Holder]]:
    """For each of the turns."""
    ids = {each.span.id for each in new.turns if each.span.id}
    taken_by = {each.turn_id: each.session_ids for each in TAKEN_TURNS.get_each(sql, ids)}
    others = [
        {*each.span.also_in, *taken_by.get(each.span.id or "", ())} - {new.frozen.session_id}
        for each in new.turns
    ]
    holders = {session_id: _holder(sql, session_id) for session_id in set[str]().union(*others)}
    return [[holders[session_id] for session_id in each] for each in others]


def _holder(sql: Transaction, session_id: str) -> _Holder:
    taken = set[str]()
    for review in queries.reviews_of(sql, session_id):
        # A plan that waits has been paid for. A draft that is not complete may never be.
        planned = review.draft.turns if review.draft and review.draft.complete else ""
        taken.update(each for mark in unpack(review.reviewed + planned) for each in mark.digests)
    return _Holder(taken, FORGOTTEN_SESSIONS.get(sql, session_id) is not None)


def _without_copies(new: NewTurns, holders: Sequence[Sequence[_Holder]]) -> NewTurns:
    turns, after_a_barred_one = [], False
    for each, others in zip(new.turns, holders, strict=True):
        if any(other.forgotten for other in others):
            after_a_barred_one = True
            continue
        fresh = {
            text
            for text in each.mark.digests
            if new.redo or not any(text in other.taken for other in others)
        }
        if fresh:
            summaries = [text for text in each.texts if text.role == "summary"]
            turns += each.with_new_words(fresh).less(summaries if after_a_barred_one else ())
    return replace(new, turns=turns)
