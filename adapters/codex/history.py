"""A Session's own rows, from all the files that hold them."""

import os
from collections.abc import Iterator, Sequence
from itertools import pairwise

from coldsnap.adapters._home import checkpoint
from coldsnap.adapters._lines import Lines, LogChanged, open_log
from coldsnap.adapters._rows import Row, Rows, members, time_of
from coldsnap.adapters.codex.header import Rollout
from coldsnap.adapters.codex.rows import SAID
from coldsnap.ports import CorruptSession, Limits
from coldsnap.system.stamps import stamp_of


class History:
    """`rollouts` are the files of one Session, oldest first. Another Session's are never read."""

    def __init__(self, rollouts: Sequence[Rollout], limits: Limits) -> None:
        self.damage: CorruptSession | None = None
        """Afterwards: a line that was passed over."""
        self._rollouts = rollouts
        self._limits = limits
        self._size = 0

    def __iter__(self) -> Iterator[Row]:
        chain = self._chain()
        meta, self._size = chain[-1][0].meta, 0
        first_own = max(
            meta.forked_from_ordinal_exclusive or 0, meta.subagent_history_start_ordinal or 0
        )
        for rollout, stop in chain:
            for row in self._rows(rollout, stop):
                if not (isinstance(ordinal := row.get("ordinal"), int) and ordinal < first_own):
                    yield row

    def _chain(self) -> list[tuple[Rollout, int | None]]:
        """Each file, and how much of it was not reverted."""
        unused = {rollout.id: rollout for rollout in self._rollouts}
        rollout = unused.pop(self._current().id)
        chain: list[tuple[Rollout, int | None]] = [(rollout, None)]
        while (base := rollout.meta.history_base) is not None:
            if base.thread_id not in unused:
                # Ids rise with time, so a file from before the Session is an ancestor's.
                if rollout.id == rollout.meta.id or base.thread_id < rollout.meta.id:
                    break
                raise CorruptSession(f"its earlier turns are in a missing file, {base.thread_id}")
            rollout = unused.pop(base.thread_id)
            chain.append((rollout, max(base.end_byte_offset, 0)))
        return chain[::-1]

    def _current(self) -> Rollout:
        """The newest, unless a crash cut its revert short and Codex went on with the one before."""
        for newer, older in pairwise(reversed(self._rollouts)):
            if any(self._turn_starts(newer)):
                return newer
            if not any(time > newer.created_at for time in self._turn_starts(older)):
                return newer
        return self._rollouts[0]

    def _turn_starts(self, rollout: Rollout) -> Iterator[int]:
        self._size = 0
        for row in self._rows(rollout, None):
            if members(row.get("payload")).get("type") == "task_started":
                yield time_of(row.get("timestamp")) or 0

    def _rows(self, rollout: Rollout, stop: int | None) -> Iterator[Row]:
        zstd, name = rollout.path.endswith(".zst"), os.path.basename(rollout.path)
        with open_log(rollout.path) as (file, status):
            if stamp_of(status) != stamp_of(rollout.status):
                raise LogChanged("it changed while it was read")
            lines = Lines(file, self._limits, checkpoint, zstd=zstd, stop=stop, already=self._size)
            yield from (rows := Rows(lines, self._limits, SAID))
            if stop is not None and (lines.size < stop or lines.unfinished):
                raise CorruptSession(
                    f"it goes on from byte {stop:,} of {name}, where no line ends: "
                    "that file was cut or edited, or its line ends were converted"
                )
            if stop is None and zstd and lines.may_be_torn:
                raise CorruptSession("it is compressed, and cut short")
        self._size += lines.size
        if (damage := rows.damage()) and self.damage is None:
            several = len(self._rollouts) > 1
            self.damage = CorruptSession(f"in {name}, {damage}") if several else damage
