"""Which turns of a forgotten Session are barred. Clocks can be wrong, so it goes by their texts."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from coldsnap.actors.inspector import inspect
from coldsnap.evidence.projection import TurnTexts, read_turns
from coldsnap.journal.kinds import ForgottenSession
from coldsnap.journal.marks import text_digest
from coldsnap.ports._internal.dates import to_time
from coldsnap.ports.errors import ColdsnapError
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.ports.sessions import SessionPersistence
from coldsnap.runtime.clock import now
from coldsnap.runtime.guard import PortGuard
from coldsnap.runtime.threads import run_blocking

SESSIONS = PortGuard("read the Sessions", ColdsnapError)


async def as_of_now(session_id: str, sessions: SessionPersistence | None) -> ForgottenSession:
    """Exact if the log can be read."""
    forgotten = ForgottenSession(session_id, now())
    if sessions is not None:
        with suppress(ColdsnapError):
            log = await inspect(sessions, DEFAULT_LIMITS, session_id)
            return await run_blocking(lambda: _barring(forgotten, read_turns(log)))
    return forgotten


def made_exact(
    forgotten: ForgottenSession, turns: Sequence[TurnTexts], modified_at: int | None
) -> ForgottenSession:
    """For one that was forgotten unread, from the first look since. Doubt bars a turn."""
    if forgotten.exact:
        return forgotten
    at, dates = forgotten.at, list(map(_time_of, turns))
    if at > now() or (modified_at is not None and modified_at <= at):
        return _barring(forgotten, turns)  # The clock was wrong, or nothing was written since.
    first_later = len(turns)
    while first_later and (date := dates[first_later - 1]) is not None and date > at:
        first_later -= 1
        if first_later and (dates[first_later - 1] or 0) > date:
            break  # Those before it were stamped by a clock that was ahead.
    if first_later == 0 and not forgotten.texts:
        # It had a turn then, so its dates are off. Pruning a log can give many turns one new date.
        first_later = sum(date == dates[0] for date in dates)
    return _barring(forgotten, turns[:first_later])


def barred(forgotten: ForgottenSession, turns: Sequence[TurnTexts]) -> set[int]:
    """The positions of the turns that may not be sent. The same words, said again, may be."""
    left, positions = Counter(forgotten.texts), set()
    # For a text that is read differently today. A date in the future says nothing.
    until = forgotten.until if forgotten.until is not None and forgotten.until <= now() else None
    for position, turn in enumerate(turns):
        own = [text for text in turn.texts if text.role in ("user", "answer")] or turn.texts
        known = [key for text in own if left[key := text_digest(text.role, text.written)] > 0]
        left.subtract(known)
        date = _time_of(turn)
        if known or (until is not None and date is not None and date <= until):
            positions.add(position)
    return positions


def _barring(forgotten: ForgottenSession, turns: Sequence[TurnTexts]) -> ForgottenSession:
    texts = Counter(text_digest(text.role, text.written) for turn in turns for text in turn.texts)
    dates = [min(date, forgotten.at) for date in map(_time_of, turns) if date is not None]
    dates += [] if forgotten.until is None else [forgotten.until]
    return replace(
        forgotten,
        exact=True,
        turn_ids=tuple(turn.span.id for turn in turns if turn.span.id),
        until=max((date for date in dates if date <= now()), default=None),
        texts=tuple((texts | Counter(forgotten.texts)).elements()),
    )


def _time_of(turn: TurnTexts) -> int | None:
    return to_time(turn.turn.date) if turn.turn.date else None
