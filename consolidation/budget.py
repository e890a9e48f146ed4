"""How large a request may be: as configured, or as small as the model has turned out to need."""

import msgspec

from coldsnap.consolidation.packing import MIN_REQUEST_BYTES
from coldsnap.journal.marks import digest
from coldsnap.journal.store import Journal
from coldsnap.ports.model import Model, NamedModel
from coldsnap.runtime.clock import now

# A context can be enlarged, and only a larger request would show that.
_REMEMBERED_FOR_MS = 7 * 24 * 3600 * 1000
# Few enough to leave room for the reply in most languages.
_BYTES_PER_TOKEN = 3


class _Size(msgspec.Struct):
    size: int
    found_at: int


class RequestBudget:
    """A size that worked is stored for a `NamedModel`. For another it lasts as this object does."""

    def __init__(self, configured: int, model: Model | None, journal: Journal) -> None:
        self._configured = configured
        self._journal = journal
        self._found: _Size | None = None
        self._note = None
        if isinstance(model, NamedModel):  # Another --max-request-bytes starts afresh.
            self._note = f"request-size-{digest(f'{configured} {model.identity}')}"

    async def current(self) -> int:
        if self._found is None and self._note:
            stored = await self._journal.read_note(self._note, _Size)
            self._found = self._found or stored
        if self._found is None or abs(now() - self._found.found_at) > _REMEMBERED_FOR_MS:
            self._found = _Size(self._configured, now())
        return max(self._found.size, MIN_REQUEST_BYTES)

    def shrink(self, too_large: int, context_tokens: int | None) -> bool:
        """After a request of that budget did not fit. False if no smaller one can be made."""
        if too_large <= MIN_REQUEST_BYTES:
            self._found = None  # No size works, so there is none to keep once that is mended.
            return False
        size = too_large // 2
        if context_tokens:
            size = min(context_tokens * _BYTES_PER_TOKEN, too_large * 3 // 4)
        self._found = _Size(min(size, self._found.size if self._found else size), now())
        return True

    async def remember(self, worked: int) -> None:
        if self._note:
            await self._journal.save_note(self._note, _Size(worked, now()))
