"""`ClaudeCodeHome`: the ports over a home."""

import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import BinaryIO, ClassVar

from coldsnap.adapters.claude_code.conversation import ClaudeCodeConversation
from coldsnap.adapters.claude_code.registry import read_registry
from coldsnap.adapters.claude_code.speakers import SAID
from coldsnap.adapters.claude_code.transcripts import (
    PREFIX,
    SUBAGENT,
    Transcript,
    days_kept,
    default_home,
    is_home,
    name_of,
    read_ends,
    transcript_tree,
)
from coldsnap.adapters.homes.folders import may_be_written_since
from coldsnap.adapters.homes.holders import Candidate, PossibleHolders
from coldsnap.adapters.homes.home import (
    DEFAULT_QUIET_FOR,
    MANY_IDS,
    NOTICE_DAYS,
    Damage,
    FileHome,
    Remedies,
    checkpoint,
)
from coldsnap.adapters.homes.lines import Lines, LogChanged, open_log
from coldsnap.adapters.homes.rows import JsonRows
from coldsnap.adapters.homes.turns import GatheredTurn, events_of
from coldsnap.ports import BackendError, EventLog, Inspection, Limits, Snapshot, UnsupportedFormat
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.ports.sources import Advice, AdviceTable
from coldsnap.system.stamps import StampCache, revision_of

_PROGRAMS = "claude", "claude-code"


class ClaudeCodeHome(FileHome[Transcript]):
    """A `SessionPersistence` with lookup, and an `AgentRegistry`, over a Claude Code home.

    Ids are `claude-code:<id>`. It creates no file. Cancelling a call stops its thread.

    Args:
        path: Default: `$CLAUDE_CONFIG_DIR`, else `~/.claude`.
        quiet_for: Where Claude Code does not show whether a Session is open, it counts as live
            for this many seconds after its last write.
    """

    kind = "claude-code"
    agent = "Claude Code"
    retention_setting = "Claude Code's cleanupPeriodDays"
    default_home = staticmethod(default_home)
    is_home = staticmethod(is_home)
    advice: ClassVar[AdviceTable] = {
        "live": Advice(
            "Claude Code has it open, or it was written a moment ago where that cannot be seen.",
            "Leave it with /exit or /clear. An idle Claude Code keeps its Session open.",
        ),
    }
    remedies: ClassVar[Remedies] = {
        UnsupportedFormat: "Upgrade coldsnap: a newer Claude Code may have written it.",
        Exception: "Restore it from a backup, or move it out of the projects folder.",
    }

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        quiet_for: float | timedelta = DEFAULT_QUIET_FOR,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        super().__init__(path, quiet_for=quiet_for, limits=limits)
        self._holders = PossibleHolders(_PROGRAMS, self._path, quiet_for=self._quiet_for)
        self._ends = StampCache(partial(read_ends, limits))
        self._tree = transcript_tree(self._path)
        self._listed: Sequence[Transcript] = ()

    def _everything(self, damage: Damage) -> list[Transcript]:
        self._require_home()
        paths = [path for _, [path] in self._tree.everything(damage)]
        self._ends.keep_only(paths)
        logs = self._listed = self._transcripts(paths, damage)
        return logs

    def _only(self, session_ids: Collection[str], damage: Damage) -> list[Transcript]:
        self._require_home()
        if not session_ids:
            return []
        of_others = Damage(self.remedies)
        if any(each.startswith(PREFIX + SUBAGENT) for each in session_ids):
            found = self._tree.only(session_ids, of_others)
        else:
            found = self._tree.only(session_ids, of_others, depth=1)
        return self._transcripts([path for _, [path] in found], damage)

    def _transcripts(self, paths: Iterable[str], damage: Damage) -> list[Transcript]:
        logs = []
        for count, path in enumerate(paths):
            if count % 64 == 0:
                checkpoint()
            try:
                if (log := self._ends.get(path)) is not None:
                    logs.append(log)
                else:
                    damage.empty[PREFIX + name_of(path)] = path
            except (OSError, BackendError) as error:
                damage.pass_over(path, error)
        return logs

    def _read(self, log: Transcript, *, strict: bool) -> Inspection:
        header, revision = log.snapshot.header, log.snapshot.revision
        if header.subagent:  # No human speaks there, and the parent's answer has the outcome.
            return Inspection(header=header, events=EventLog(), revision=revision)
        with open_log(log.path) as (file, status):
            if revision_of(status) != revision:
                raise LogChanged("it changed while it was read")
            rows = self._rows(file)
            conversation = ClaudeCodeConversation(name_of(log.path), rows)
        turns = conversation.take_turns()
        if (damage := rows.damage()) and (strict or not turns):
            raise damage
        if (renamed := PREFIX + conversation.own_name) != header.id:
            for turn in turns:
                turn.also_in = (renamed,)
        if turns and not strict:
            self._name_copies(log, turns)
        events = events_of(turns, unknown_rows=conversation.unknown_rows, strict=strict)
        return Inspection(header=header, events=events, revision=revision)

    def _name_copies(self, log: Transcript, turns: Sequence[GatheredTurn]) -> None:
        """A backgrounded copy keeps the ids of its rows, but neither file names the other."""
        listed = () if log.backgrounded else self._listed
        for other in listed or self._written_since_start_of(log):
            related = other.first_row == log.first_row and other.path != log.path
            if related and (log.backgrounded or other.backgrounded):
                with suppress(FileNotFoundError, BackendError), open_log(other.path) as (file, _):
                    twin = ClaudeCodeConversation(name_of(other.path), self._rows(file))
                    shared = {turn.id for turn in twin.take_turns()}
                    for turn in turns:
                        if turn.id in shared:
                            turn.also_in += (other.snapshot.header.id,)

    def _written_since_start_of(self, log: Transcript) -> list[Transcript]:
        """No other can hold its first row."""
        began = min(log.snapshot.header.created_at / 1000, log.written)
        damage = Damage(self.remedies)
        paths = (path for _, [path] in self._tree.everything(damage))
        return self._transcripts((at for at in paths if may_be_written_since(at, began)), damage)

    def _rows(self, file: BinaryIO) -> JsonRows:
        return JsonRows(Lines(file, self._limits, checkpoint), self._limits, SAID)

    def _expiring(self, logs: Sequence[Transcript]) -> list[Snapshot]:
        oldest = time.time() - (days_kept(self._path) - NOTICE_DAYS) * 24 * 3600
        return [log.snapshot for log in logs if log.written < oldest]

    def _live(self, session_ids: Collection[str]) -> set[str]:
        registry = read_registry(self._path)
        live = registry.running.intersection(session_ids)
        if len(session_ids) >= MANY_IDS and not registry.incomplete:
            # The registry alone decides about these, so their files need no third look.
            decided = {
                log.owner
                for log in self._listed
                if log.registers and not log.snapshot.header.subagent
            }
            session_ids = set(session_ids) - (decided - registry.elsewhere.keys())
        unclear, ids = [], defaultdict(list)
        for log in self._only(session_ids, Damage(self.remedies)):
            header, opened = log.snapshot.header, registry.elsewhere.get(log.owner, 0)
            unlisted = bool(registry.incomplete) or not log.registers
            if log.owner in registry.running or registry.unreadable:
                live.add(header.id)
            elif self._quiet_for and (opened or unlisted):
                # A resume shows in the entry before it does in the transcript.
                written = max(log.written, opened)
                unclear.append(Candidate(log.owner, written, header.cwd, shows=not unlisted))
                ids[log.owner].append(header.id)
        owners = self._holders.live(unclear, hidden=True) if unclear else ()
        return live.union(*(ids[owner] for owner in owners))

    def _liveness(self, logs: Sequence[Transcript]) -> str:
        guess = self._holders.describe(self.agent, hidden=True)
        registry = read_registry(self._path)
        if registry.unreadable:
            return (
                f"unknown, because {registry.unreadable} cannot be read and its process is "
                "running. Every Session counts as live until it ends, or that file is removed."
            )
        if registry.incomplete:
            return f"uncertain, because {registry.incomplete}. So a Session also {guess}"
        old = sum(not log.registers for log in logs)
        away = sum(log.owner in registry.elsewhere for log in logs)
        exceptions = [f"{old:,} written by a release before 2.1.139"] * bool(old)
        exceptions += [f"{away:,} opened in another container or machine"] * bool(away)
        if exceptions:
            return (
                "exact from Claude Code's list of its processes, except for some Sessions: "
                f"{' and '.join(exceptions)}. Each of those {guess}"
            )
        return "exact. Claude Code lists its processes, and each is checked."
