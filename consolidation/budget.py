"""What may be spent: the bytes of one request, and the tokens of one day."""

import json
import secrets
from collections.abc import Mapping, Set

from coldsnap.consolidation.packing import MIN_REQUEST_BYTES
from coldsnap.journal.kinds import Day, RequestSize, Reservation
from coldsnap.journal.marks import digest
from coldsnap.journal.store import Journal
from coldsnap.journal.tables import DAYS, REQUEST_SIZES
from coldsnap.ports.model import Model, ModelRequest, NamedModel, Usage
from coldsnap.ports.reviews import Transaction
from coldsnap.runtime.backoff import Busy, retry_while_busy
from coldsnap.runtime.clock import now

# A context can be enlarged, and only a larger request would show that.
_REMEMBERED_FOR_MS = 7 * 24 * 3600 * 1000
# On the safe side for English, and about right for code and for other languages.
_BYTES_PER_TOKEN = 3


class RequestBudget:
    """A size that worked is stored for a `NamedModel`. For another it lasts as this object does."""

    def __init__(
        self, configured: int, model: Model | None, journal: Journal, least: int = MIN_REQUEST_BYTES
    ) -> None:
        self._configured, self._least = configured, least
        self._journal = journal
        self._found: RequestSize | None = None
        self._key = ""
        if isinstance(model, NamedModel):  # Another --max-request-bytes starts afresh.
            self._key = digest(f"{configured} {model.identity}")

    async def current(self) -> int:
        if self._found is None and self._key:
            stored = await self._journal.read(REQUEST_SIZES.get, self._key)
            self._found = self._found or stored
        if self._found is None or abs(now() - self._found.found_at) > _REMEMBERED_FOR_MS:
            self._found = RequestSize(self._key, self._configured, now())
        return max(self._found.size, self._least)

    def shrink(self, too_large: int, context_tokens: int | None) -> bool:
        """After a request of that budget did not fit. False if no smaller one can be made."""
        if too_large <= self._least:
            self._found = None  # No size works, so there is none to keep once that is mended.
            return False
        size = too_large // 2
        if context_tokens:
            size = min(context_tokens * _BYTES_PER_TOKEN, too_large * 3 // 4)
        self._found = RequestSize(
            self._key, min(size, self._found.size if self._found else size), now()
        )
        return True

    async def remember(self, worked: int) -> None:
        if self._key:
            await self._journal.write(REQUEST_SIZES.put, RequestSize(self._key, worked, now()))


DAY_MS = 24 * 3600 * 1000
_REPLY_TOKENS = 500
_ABANDONED_AFTER_MS = 10 * 60 * 1000


class BudgetSpent(Exception):
    """No more requests today."""


def estimate(request: ModelRequest) -> int:
    texts = [request.instructions, request.data, json.dumps(request.tool.parameters)]
    if request.correction:
        texts += [request.correction.arguments, request.correction.problem]
    size = sum(len(text.encode("utf-8", "replace")) for text in texts)
    return size // _BYTES_PER_TOKEN + _REPLY_TOKENS


def _current(day: Day | None) -> Day:
    """A day never goes back, though one replica's clock may pass midnight before another's."""
    today = now() // DAY_MS
    return day if day and today <= day.number <= today + 1 else Day(today)


class DailyTokens:
    """The tokens of one day of UTC. Without a `budget` it only counts, and stores nothing.

    A request's estimate is set aside in the store before it is sent, and replaced by the endpoint's
    count afterwards. So the requests in flight count too, and one that dies with its process is
    not forgotten. A request is sent while anything is left: the last may go past the budget.
    """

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

        def has_room(day: Day, budget: int) -> bool:
            return day.spent + sum(each.tokens for each in day.reserved.values()) < budget

        def set_aside(sql: Transaction, budget: int, own: Set[str]) -> Day:
            if has_room(day := _today(sql, own), budget):
                day.reserved[key] = Reservation(tokens, now())
                DAYS.put(sql, day)
            return day

        async def attempt(budget: int) -> None:
            await self.sync()
            if has_room(day := self._day, budget):  # So that waiting holds up no writer.
                self._day = day = await self._journal.write(set_aside, budget, self._own_keys())
            if key not in day.reserved:
                raise BudgetSpent if day.spent >= budget else Busy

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
            self._day = await self._journal.read(_today, self._own_keys())

    async def flush(self) -> None:
        if costs := dict(self._costs):
            self._day = await self._journal.write(_spend, costs, self._own_keys())
            for key in costs:
                self._costs.pop(key, None)  # Two flushes may overlap.

    def _own_keys(self) -> set[str]:
        return {*self._estimates, *self._costs}


def _today(sql: Transaction, own: Set[str]) -> Day:
    day = _current(next(iter(DAYS.where(sql)), None))
    for key, reservation in list(day.reserved.items()):
        if key not in own and abs(now() - reservation.made_at) > _ABANDONED_AFTER_MS:
            day.spent += day.reserved.pop(key).tokens
    return day


def _spend(sql: Transaction, costs: Mapping[str, int], own: Set[str]) -> Day:
    day = _today(sql, own)
    for key, cost in costs.items():
        # Without one it is counted already, or belongs to yesterday.
        if day.reserved.pop(key, None):
            day.spent += cost
    DAYS.put(sql, day)
    return day
