"""`CodexHome`: the ports over a home."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import chain, pairwise, product
from typing import ClassVar

import msgspec

from coldsnap.adapters.codex.conversation import CodexConversation
from coldsnap.adapters.codex.rollouts import (
    ARCHIVE,
    PREFIX,
    TITLES,
    OlderFormat,
    Rollout,
    SessionRows,
    default_home,
    is_home,
    read_ancestors,
    read_header,
    read_paste,
    read_titles,
    rollout_trees,
)
from coldsnap.adapters.codex.writers import Writers, find_writers
from coldsnap.adapters.homes.folders import may_be_written_since
from coldsnap.adapters.homes.holders import Candidate, PossibleHolders
from coldsnap.adapters.homes.home import DEFAULT_QUIET_FOR, Damage, FileHome, Remedies, checkpoint
from coldsnap.adapters.homes.rows import members, release_of, string
from coldsnap.adapters.homes.turns import GatheredTurn, events_of
from coldsnap.ports import (
    BackendError,
    CorruptSession,
    Inspection,
    LimitExceeded,
    Limits,
    SessionHeader,
    Snapshot,
    UnsupportedFormat,
)
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.ports.sources import Advice, AdviceTable
from coldsnap.system.stamps import StampCache, revision_of

_FIRST_KNOWN_TO_LOCK = _FIRST_KNOWN_TO_MARK_FORKS = (0, 167, 0)
# A fork writes all that it copies within this time.
_COPYING_MS = 1000

_build_header, _build_snapshot = bulk_builder(SessionHeader), bulk_builder(Snapshot)


class _Session(msgspec.Struct, gc=False):
    path: str
    snapshot: Snapshot
    rollouts: list[Rollout]
    """Oldest first."""


class CodexHome(FileHome[_Session]):
    """A `SessionPersistence` with lookup, and an `AgentRegistry`, over a Codex home.

    Ids are `codex:<id>`. It creates no file, takes no lock and never opens Codex's database.
    Cancelling a call stops its thread.

    Args:
        path: Default: `$CODEX_HOME`, else `~/.codex`.
        quiet_for: Where the system does not show whether a Session is open, it counts as live for
            this many seconds after its last write.
    """

    kind = "codex"
    agent = "Codex"
    default_home = staticmethod(default_home)
    is_home = staticmethod(is_home)
    advice: ClassVar[AdviceTable] = {
        "live": Advice(
            "Codex has it open, or it was written a moment ago where that cannot be seen.",
            "Quit Codex. Its background daemon keeps a Session open for about a minute more.",
        ),
    }
    remedies: ClassVar[Remedies] = {
        OlderFormat: "It names no directory, so it cannot be reviewed. Move it out of the home.",
        UnsupportedFormat: "If a newer Codex wrote it, upgrade coldsnap.",
        Exception: "Restore it from a backup, or move the Session's files out of the home.",
    }

    def __init__(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        quiet_for: float | timedelta = DEFAULT_QUIET_FOR,
        limits: Limits = DEFAULT_LIMITS,
    ) -> None:
        super().__init__(path, quiet_for=quiet_for, limits=limits)
        self._holders = PossibleHolders(["codex"], self._path, quiet_for=self._quiet_for)
        self._headers = StampCache(partial(read_header, limits))
        self._ancestors = StampCache(partial(read_ancestors, limits))
        self._titles = StampCache(partial(read_titles, limits))
        self._trees = rollout_trees(self._path)
        self._archive = os.path.join(self._path, ARCHIVE, "")
        # Threads share this, so a listing replaces it whole.
        self._listed: Mapping[str, _Session] = {}

    def _everything(self, damage: Damage) -> list[_Session]:
        self._require_home()
        files = _by_session(tree.everything(damage) for tree in self._trees)
        self._headers.keep_only(chain.from_iterable(files.values()))
        self._ancestors.keep_only(chain.from_iterable(files.values()))
        sessions = self._sessions(files, self._read_titles(damage), damage)
        self._listed = {session.snapshot.header.id: session for session in sessions}
        return sessions

    def _only(self, session_ids: Collection[str], damage: Damage) -> list[_Session]:
        self._require_home()
        if not session_ids:
            return []
        of_others = Damage(self.remedies)
        files = _by_session(tree.only(session_ids, of_others) for tree in self._trees)
        return self._sessions(files, self._read_titles(of_others), damage)

    def _read_titles(self, damage: Damage) -> Mapping[str, str]:
        path = os.path.join(self._path, TITLES)
        try:
            return self._titles.get(path)
        except (OSError, BackendError) as error:
            damage.pass_over(path, error)
            return {}

    def _sessions(
        self, files: Mapping[str, list[str]], titles: Mapping[str, str], damage: Damage
    ) -> list[_Session]:
        sessions = []
        for count, (session_id, paths) in enumerate(files.items()):
            if count % 64 == 0:
                checkpoint()
            known = len(damage.problems)
            if not (rollouts := self._rollouts(paths, damage)):
                if len(damage.problems) == known:
                    damage.empty[session_id] = paths[0]
                continue
            session, title = self._listed.get(session_id), titles.get(session_id) or None
            if session is None or session.rollouts != rollouts or session.snapshot.title != title:
                snapshot = self._snapshot(session_id, rollouts, title)
                session = _Session(rollouts[-1].path, snapshot, rollouts)
            sessions.append(session)
            if len(rollouts) > 1:  # A file that is there twice makes the id ambiguous.
                sessions += [
                    _Session(one.path, session.snapshot, rollouts)
                    for one, following in pairwise(rollouts)
                    if one.id == following.id
                ]
        return sessions

    def _rollouts(self, paths: list[str], damage: Damage) -> list[Rollout]:
        """Empty if one is damaged: without it, reverted turns could pass for the conversation."""
        rollouts = []
        for path in paths:
            try:
                if (rollout := self._headers.get(path)) is not None:
                    rollouts.append(rollout)
            except (OSError, BackendError) as error:
                damage.pass_over(path, error)
                return []
        if len(rollouts) > 1:
            rollouts.sort(key=lambda each: (each.id != each.meta.id, each.id, each.path))
        return rollouts

    def _snapshot(self, session_id: str, rollouts: list[Rollout], title: str | None) -> Snapshot:
        first, statuses = rollouts[0], [rollout.status for rollout in rollouts]
        source = first.meta.source
        header = {
            "id": session_id,
            "created_at": first.created_at,
            "cwd": first.meta.cwd or None,
            "subagent": isinstance(source, dict) and ("subagent" in source or "internal" in source),
        }
        return _build_snapshot(
            {
                "header": _build_header(header),
                "revision": revision_of(*statuses),
                "modified_at": max(status.st_mtime_ns for status in statuses) // 1_000_000,
                "title": title,
                "archived": rollouts[-1].path.startswith(self._archive),
                "automated": source == "exec",
            }
        )

    def _read(self, log: _Session, *, strict: bool) -> Inspection:
        header, history = log.snapshot.header, SessionRows(log.rollouts, self._limits)
        conversation = self._conversation(log, history)
        turns = conversation.take_turns(subagent=header.subagent)
        if history.damage and (strict or not turns):
            raise history.damage
        if conversation.ancestors and not strict:
            self._date_copies(turns, conversation.ancestors, header.created_at)
        if turns and _may_be_an_old_fork(log) and not strict:
            self._name_forks(log, turns, conversation.ancestors)
        unknown = conversation.unknown_rows + (0 if turns else conversation.unlabelled_rows)
        events = events_of(
            turns,
            unknown_rows=0 if header.subagent else unknown,
            strict=strict,
            repository=string(members(log.rollouts[0].meta.git).get("repository_url")),
        )
        return Inspection(header=header, events=events, revision=log.snapshot.revision)

    def _conversation(self, log: _Session, history: SessionRows) -> CodexConversation:
        pastes = partial(read_paste, self._path, self._limits)
        return CodexConversation(log.rollouts[0].meta, history, pastes)

    def _date_copies(
        self, turns: Sequence[GatheredTurn], ancestors: Mapping[str, int | None], forked_at: int
    ) -> None:
        """An old fork stamps what it copies with its own time. The original knows the true one."""
        copied = [turn for turn in turns if (turn.time or 0) <= forked_at + _COPYING_MS]
        for name, began in ancestors.items():
            times = self._times_in(PREFIX + name)
            for turn in copied if times is None else turns:
                if times is None or turn.id in times:
                    turn.time = began if times is None else times[turn.id]
                    turn.also_in += (PREFIX + name,)
            if times is not None:
                copied = [turn for turn in copied if turn.id in times]

    def _name_forks(
        self, log: _Session, turns: Sequence[GatheredTurn], ancestors: Mapping[str, int | None]
    ) -> None:
        """Its own and its ancestors', which share turns with it."""
        family = {log.rollouts[0].meta.id, *ancestors}
        starts = log.snapshot.header.created_at, log.snapshot.modified_at, *ancestors.values()
        began = min(each or 0 for each in starts) / 1000  # No fork is older than its original.
        for other in list(self._listed.values()) or self._written_since(began):
            name = other.snapshot.header.id
            with suppress(FileNotFoundError, BackendError):
                if (
                    name != log.snapshot.header.id
                    and _may_be_an_old_fork(other)
                    and family & self._ancestors.get(other.rollouts[0].path)
                ):
                    shared = self._times_in(name) or {}
                    for turn in turns:
                        turn.also_in += (name,) * (turn.id in shared)

    def _written_since(self, time: float) -> list[_Session]:
        damage = Damage(self.remedies)
        files = _by_session(tree.everything(damage) for tree in self._trees)
        recent = {
            session_id: paths
            for session_id, paths in files.items()
            if any(may_be_written_since(path, time) for path in paths)
        }
        return self._sessions(recent, {}, damage)

    def _times_in(self, session_id: str) -> dict[str | None, int | None] | None:
        """By turn id. None if the Session cannot be read."""
        for log in self._only([session_id], Damage(self.remedies)):
            with suppress(CorruptSession, LimitExceeded):
                conversation = self._conversation(log, SessionRows(log.rollouts, self._limits))
                return {turn.id: turn.time for turn in conversation.take_turns(subagent=False)}
        return None

    def _live(self, session_ids: Collection[str]) -> set[str]:
        self._require_home()
        writers = find_writers(self._path)
        live = writers.locked.intersection(session_ids)
        for session in self._only(writers.appending.keys() & session_ids, Damage(self.remedies)):
            session_id = session.snapshot.header.id
            pairs = product(session.rollouts, writers.appending[session_id])
            if any(os.path.samestat(rollout.status, status) for rollout, status in pairs):
                live.add(session_id)
        if self._quiet_for and (writers.hidden or writers.files_hidden or writers.unsure):
            sessions = self._only(set(session_ids) - live, Damage(self.remedies))
            unclear = [each for s in sessions if (each := _candidate(s, writers))]
            live |= self._holders.live(unclear, hidden=bool(writers.hidden))
        return live

    def _liveness(self, logs: Sequence[_Session]) -> str:
        guess = self._holders.describe(self.agent)
        writers = find_writers(self._path)
        if writers.hidden:
            return f"uncertain, because {writers.hidden}. So a Session also {guess}"
        if unclear := sum(_candidate(session, writers) is not None for session in logs):
            return (
                f"exact from Codex's locks, except for {unclear:,} of the Sessions, whose lock or "
                f"open rollout may not show. Each of those {guess}"
            )
        return "exact. The system shows every Session that Codex holds here."


def _by_session(found: Iterable[list[tuple[str, list[str]]]]) -> dict[str, list[str]]:
    """A revert on a later day puts its file into that day's folder."""
    files: dict[str, list[str]] = {}
    for session_id, paths in chain.from_iterable(found):
        files[session_id] = files[session_id] + paths if session_id in files else paths
    return files


def _may_be_an_old_fork(session: _Session) -> bool:
    """Or the original of one. Later releases mark what a fork inherited."""
    return release_of(session.rollouts[0].meta.cli_version) < _FIRST_KNOWN_TO_MARK_FORKS


def _candidate(session: _Session, writers: Writers) -> Candidate | None:
    """None if the system would show that it is open."""
    session_id = session.snapshot.header.id
    takes_lock = release_of(session.rollouts[-1].meta.cli_version) >= _FIRST_KNOWN_TO_LOCK
    unclear = (writers.files_hidden and not takes_lock) or session_id in writers.unsure
    if not (unclear or writers.hidden):
        return None
    # A resume makes the lock's file, and may append nothing.
    written = max(rollout.status.st_mtime for rollout in session.rollouts)
    return Candidate(session_id, max(written, writers.opened.get(session_id, 0)), shows=not unclear)
