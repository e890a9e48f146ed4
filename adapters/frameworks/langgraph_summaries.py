"""Which of a thread's summaries may be shown, and how each stands to the turn around it."""

from collections.abc import Callable, Sequence, Set
from functools import cache, cached_property

from langchain_core.messages import BaseMessage

from coldsnap.adapters.frameworks.conversations import Rest
from coldsnap.adapters.frameworks.langgraph_history import Key, Origin, ThreadHistory, keys_of
from coldsnap.ports._internal.text import PRIVATE_TAG


class Summaries:
    """A summary may retell anything in the state that it was written from."""

    def __init__(
        self,
        history: ThreadHistory,
        messages: Sequence[tuple[Key, BaseMessage]],
        is_summary: Callable[[BaseMessage], bool],
        is_excluded: Callable[[BaseMessage], bool],
    ) -> None:
        self._origin = cache(history.origin)
        self._messages, self._read = messages, dict(messages)
        self._is_summary, self._is_excluded = is_summary, is_excluded
        self._history = history
        self._verdicts: dict[Key, bool] = {}

    def may_show(self, key: Key) -> bool:
        """Whether all that it may retell, also through earlier summaries, is known and allowed."""
        self._verdicts[key] = not self._is_excluded(self._read[key]) and self._is_allowed(key)
        return self._verdicts[key]

    def _is_allowed(self, key: Key) -> bool:
        if self._has_private_input:
            return False
        pending, retold = [key], {key}
        while pending:  # Not by recursion: each of a thousand summaries may retell the one before.
            if (summary := pending.pop()) in self._verdicts:
                if not self._verdicts[summary]:
                    return False
                continue
            if not self._has_allowed_sources(origin := self._origin(summary), retold):
                return False
            for source, message in zip(keys_of(origin.before), origin.before, strict=True):
                if source not in retold and self._is_summary(message):
                    pending.append(source)
                retold.add(source)
        return True

    @cached_property
    def _has_private_input(self) -> bool:
        return any(map(PRIVATE_TAG.search, self._history.other_input()))

    def _has_allowed_sources(self, origin: Origin, retold_later: Set[Key]) -> bool:
        before, after, is_recorded = origin
        if not is_recorded or all(each.type == "system" for each in before):
            return False
        sources = keys_of(before)
        if any(map(self._is_excluded, before)):
            return False
        if any(PRIVATE_TAG.search(text) for _, text in (*sources, *after)):
            return False
        # What it left in the state was meant to be gone, unless that is still read or summarized.
        return all(each in self._read or each in retold_later for each in sources if each in after)

    def rest_after(self, position: int) -> Rest:
        """For the summary at this position of the messages."""
        previous = self._nearest(range(position - 1, -1, -1))
        following = self._nearest(range(position + 1, len(self._messages)))
        if previous is None or following is None:
            return "orphaned"
        before, after, is_recorded = self._origin(self._messages[position][0])
        pairs = zip(keys_of(before), before, strict=True)
        ids = [key[0] for key, message in pairs if self._is_said(message)]
        if following[0] in ids:
            adjacent = ids[: ids.index(following[0])][-1:] == [previous[0]]
            return "joined" if adjacent else "orphaned"
        if previous in after:  # It was only added, so no review has seen this turn in one piece.
            return "apart"
        return "joined" if is_recorded and ids[-1:] == [previous[0]] else "orphaned"

    def _nearest(self, positions: range) -> Key | None:
        candidates = (self._messages[at] for at in positions)
        return next((key for key, message in candidates if self._is_said(message)), None)

    def _is_said(self, message: BaseMessage) -> bool:
        return message.type != "system" and not self._is_summary(message)
