"""The tokens of one day, and the budget that all services on one review store share.

A request's estimate is set aside in the store before it is sent, and replaced by the endpoint's
count afterwards. So the requests in flight count too, and one that dies with its process is not
forgotten. A request is sent while anything is left: the last may go past the budget.
"""

import json
import secrets

import msgspec

from coldsnap.journal.store import Journal
from coldsnap.ports.model import ModelRequest, Usage
from coldsnap.runtime.backoff import Busy, retry_while_busy
from coldsnap.runtime.clock import now

DAY_MS = 24 * 3600 * 1000
_NOTE = "daily-tokens"
# On the safe side for English, and about right for code and for other languages.
_BYTES_PER_TOKEN = 3
_REPLY_TOKENS = 500
_ABANDONED_AFTER_MS = 10 * 60 * 1000


class BudgetSpent(Exception):
    """No more requests today."""


class _Reservation(msgspec.Struct, frozen=True):
    tokens: int
    made_at: int


class _Day(msgspec.Struct):
    number: int
    spent: int = 0
    reserved: dict[str, _Reservation] = {}


def estimate(request: ModelRequest) -> int:
    texts = [request.instructions, request.data, json.dumps(request.tool.parameters)]
    if request.correction:
        texts += [request.correction.arguments, request.correction.problem]
    size = sum(len(text.encode("utf-8", "replace")) for text in texts)
    return size // _BYTES_PER_TOKEN + _REPLY_TOKENS


def _current(day: _Day | None) -> _Day:
    """A day never goes back, though one replica's clock may pass midnight before another's."""
    today = now() // DAY_MS
    return day if day and today <= day.number <= today + 1 else _Day(today)


class DailyTokens:
    """Without a `budget` it only counts, and stores nothing. Days are those of UTC."""

    def __init__(self, journal: Journal, budget: int | None) -> None:
        self.budget = budget
        self._journal = journal
        self._day = _current(None)
        self._estimates: dict[str, int] = {}
        self._costs: dict[str, int] = {}  # Known here, and not yet in the store.

    @property
    def spent(self) -> int:
        return _current(self._day).spent + sum(list(self._costs.values()))

    @property
    def is_spent(self) -> bool:
        return self.budget is not None and self.spent >= self.budget

    @property
    def renews_at(self) -> int:
        return (_current(self._day).number + 1) * DAY_MS

    async def reserve(self, request: ModelRequest) -> str:
        """Waits while requests in flight may use up the rest. Raises BudgetSpent."""
        key, tokens = secrets.token_hex(8), estimate(request)

        def require_room(day: _Day, budget: int) -> None:
            if day.spent >= budget:
                raise BudgetSpent
            if day.spent + sum(each.tokens for each in day.reserved.values()) >= budget:
                raise Busy

        async def attempt(budget: int) -> None:
            await self.sync()
            require_room(self._day, budget)  # So that waiting takes no lock.
            async with self._journal.lock("note", _NOTE):
                self._day = day = await self._read()
                require_room(day, budget)
                day.reserved[key] = _Reservation(tokens, now())
                await self._journal.save_note(_NOTE, day)

        self._estimates[key] = tokens
        try:
            if (budget := self.budget) is not None:
                await retry_while_busy(lambda: attempt(budget), longest_pause=1)
        except BaseException as error:
            del self._estimates[key]
            if self.budget and not isinstance(error, BudgetSpent):  # It may have been stored.
                self._costs[key] = 0
            raise
        return key

    def charge(self, key: str, usage: Usage, *, billed: bool) -> None:
        """Waits for nothing, so that no step lies between an answer and the storing of it."""
        estimated = self._estimates.pop(key)
        cost = usage.input_tokens + usage.output_tokens or (estimated if billed else 0)
        if self.budget is None:
            self._day = _current(self._day)
            self._day.spent += cost
        else:
            self._costs[key] = cost

    async def sync(self) -> None:
        """Store what was charged here, and learn what was spent elsewhere."""
        if self._costs:
            await self.flush()
        elif self.budget is not None:
            self._day = await self._read()

    async def flush(self) -> None:
        if not self._costs:
            return
        async with self._journal.lock("note", _NOTE):
            day, costs = await self._read(), dict(self._costs)
            for key, cost in costs.items():
                # Without one it is counted already, or belongs to yesterday.
                if day.reserved.pop(key, None):
                    day.spent += cost
            await self._journal.save_note(_NOTE, day)
            self._day = day
            for key in costs:
                self._costs.pop(key, None)  # A lock that was lost may have let in a second flush.

    async def _read(self) -> _Day:
        day = _current(await self._journal.read_note(_NOTE, _Day))
        for key, reservation in list(day.reserved.items()):
            ours = key in self._estimates or key in self._costs
            if not ours and abs(now() - reservation.made_at) > _ABANDONED_AFTER_MS:
                day.spent += day.reserved.pop(key).tokens
        return day
