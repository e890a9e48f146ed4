"""`GeminiCliHome`: the ports over a home."""

import os
import re
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import cache, partial
from typing import ClassVar

import msgspec

from coldsnap.adapters.gemini_cli import chats
from coldsnap.adapters.gemini_cli.chats import PREFIX, SHORT_ID, Chat
from coldsnap.adapters.gemini_cli.conversation import SAID, GeminiCliConversation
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
from coldsnap.adapters.homes.rows import JsonRows, Row, objects
from coldsnap.adapters.homes.turns import events_of
from coldsnap.ports import (
    BackendError,
    CorruptSession,
    Inspection,
    Limits,
    SessionHeader,
    Snapshot,
    UnsupportedFormat,
)
from coldsnap.ports._internal.values import bulk_builder
from coldsnap.ports.limits import DEFAULT_LIMITS
from coldsnap.ports.sources import Advice, AdviceTable
from coldsnap.system.stamps import StampCache, revision_of

_PROGRAMS = ("gemini", "gemini-cli")
_HASH = re.compile("[0-9a-f]{64}").fullmatch

_build_header, _build_snapshot = bulk_builder(SessionHeader), bulk_builder(Snapshot)


class _Session(msgspec.Struct, gc=False):
    path: str
    snapshot: Snapshot
    files: list[Chat]
    """Oldest first."""
    project: str
    written: float


class GeminiCliHome(FileHome[_Session]):
    """A `SessionPersistence` with lookup, and an `AgentRegistry`, over a Gemini CLI home.

    Ids are `gemini-cli:<id>`. It creates no file. Cancelling a call stops its thread.

    Args:
        path: Default: `$GEMINI_CLI_HOME/.gemini`, else `~/.gemini`.
        quiet_for: Where Gemini CLI's processes may be out of sight, a Session counts as live for
            this many seconds after its last write.
    """

    kind = "gemini-cli"
    agent = "Gemini CLI"
    retention_setting = "Gemini CLI's general.sessionRetention"
    default_home = staticmethod(chats.default_home)
    is_home = staticmethod(chats.is_home)
    advice: ClassVar[AdviceTable] = {
        "live": Advice(
            "It was written lately, and a Gemini CLI that may have it open is running.",
            "Quit Gemini CLI in that project, or wait until it has been quiet for some hours.",
        ),
    }
    remedies: ClassVar[Remedies] = {
        UnsupportedFormat: "Upgrade coldsnap: a newer Gemini CLI may have written it.",
        Exception: "Restore it from a backup, or move it out of the home.",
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
        self._tree = chats.chat_tree(self._path)
        self._ends = StampCache(partial(chats.read_ends, limits))
        self._cwds = StampCache(chats.read_cwd)
        self._projects = StampCache(chats.read_projects)
        # By path. Threads share this, so a listing replaces it whole.
        self._listed: Mapping[str, _Session] = {}

    def _everything(self, damage: Damage) -> list[_Session]:
        self._require_home()
        groups = self._tree.everything(damage)
        self._ends.keep_only(path for _, paths in groups for path in paths)
        sessions = self._sessions(groups, damage)
        self._listed = {each.path: each for each in sessions}
        return sessions

    def _only(self, session_ids: Collection[str], damage: Damage) -> list[_Session]:
        self._require_home()
        wanted = set(session_ids)
        short = {each.removeprefix(PREFIX)[:SHORT_ID] for each in wanted}
        groups = self._tree.only(short, Damage(self.remedies)) if wanted else []
        return [
            each for each in self._sessions(groups, damage) if each.snapshot.header.id in wanted
        ]

    def _sessions(self, groups: list[tuple[str, list[str]]], damage: Damage) -> list[_Session]:
        sessions, start = [], len(os.path.join(self._path, "tmp", ""))
        cwd_of = cache(partial(self._cwd_of, damage))
        for count, (_, paths) in enumerate(groups):
            if count % 64 == 0:
                checkpoint()
            project = paths[0][start : paths[0].index(os.sep, start)]
            for name, files in self._files(paths, damage).items():
                session, cwd = self._listed.get(files[0].path), cwd_of(project)
                if session is None or session.files != files or session.snapshot.header.cwd != cwd:
                    session = _session_of(name, files, project, cwd)
                sessions.append(session)
        # A release that names projects by slug copies the folders that were named by hash.
        if older := set(filter(_HASH, {each.project for each in sessions})):
            copied = {each.snapshot.header.id for each in sessions if each.project not in older}
            return [
                each
                for each in sessions
                if each.project not in older or each.snapshot.header.id not in copied
            ]
        return sessions

    def _files(self, paths: list[str], damage: Damage) -> dict[str, list[Chat]]:
        """By id, of files whose names have the same start of one. A resume makes a second."""
        found: dict[str, list[Chat]] = {}
        latest: list[Chat] | None = None
        for path in paths:
            try:
                if (chat := self._ends.get(path)) is None:
                    continue
                if chat.id is not None:
                    latest = found.setdefault(chat.id, [])
                elif latest is None or len(found) > 1:
                    raise CorruptSession("it has no header, and no other log tells whose it is")
                latest.append(chat)
            except (OSError, BackendError) as error:
                damage.pass_over(path, error)
        return found

    def _cwd_of(self, damage: Damage, project: str) -> str | None:
        path = os.path.join(self._path, "tmp", project, ".project_root")
        try:
            if os.path.lexists(path) and (cwd := self._cwds.get(path)):
                return cwd
            path = os.path.join(self._path, "projects.json")
            return self._projects.get(path).get(project)
        except (OSError, BackendError) as error:
            damage.pass_over(path, error)
            return None

    def _read(self, log: _Session, *, strict: bool) -> Inspection:
        header, broken = log.snapshot.header, list[CorruptSession]()
        conversation = GeminiCliConversation(header, self._rows(log, broken))
        turns = conversation.take_turns()
        if broken and (strict or not turns):
            raise broken[0]
        unknown = 0 if header.subagent else conversation.unknown_rows
        events = events_of(turns, unknown_rows=unknown, strict=strict)
        return Inspection(header=header, events=events, revision=log.snapshot.revision)

    def _rows(self, log: _Session, broken: list[CorruptSession]) -> Iterator[Row]:
        size = 0
        for chat in log.files:
            with open_log(chat.path) as (file, status):
                if revision_of(status) != revision_of(chat.status):
                    raise LogChanged("it changed while it was read")
                if chat.path.endswith(".json"):
                    yield from objects(chats.read_whole(self._limits, chat.path).get("messages"))
                else:
                    lines = Lines(file, self._limits, checkpoint, already=size)
                    yield from (rows := JsonRows(lines, self._limits, SAID))
                    broken += filter(None, [rows.damage()])
            size += status.st_size

    def _expiring(self, logs: Sequence[_Session]) -> list[Snapshot]:
        oldest = time.time() - (chats.days_kept(self._path) - NOTICE_DAYS) * 24 * 3600
        return [log.snapshot for log in logs if log.written < oldest]

    def _live(self, session_ids: Collection[str]) -> set[str]:
        unheld = len(session_ids) >= MANY_IDS and not self._holders.running()
        return self._holders.live(
            Candidate(log.snapshot.header.id, log.written, log.snapshot.header.cwd, shows=unheld)
            for log in self._as_listed(session_ids, self._listed.values() if unheld else ())
        )

    def _liveness(self, logs: Sequence[_Session]) -> str:
        return f"Gemini CLI marks none as open. A Session {self._holders.describe(self.agent)}"


def _session_of(name: str, files: list[Chat], project: str, cwd: str | None) -> _Session:
    first, written = files[0], max(each.written for each in files)
    header = {
        "id": PREFIX + name,
        "created_at": first.created_at,
        "cwd": cwd,
        "subagent": first.subagent,
    }
    snapshot = {
        "header": _build_header(header),
        "revision": revision_of(*(each.status for each in files)),
        "modified_at": written,
        "title": next((each.title for each in reversed(files) if each.title), None),
        "archived": False,
        "automated": False,  # Nothing in a log tells `gemini -p` from the terminal.
    }
    return _Session(first.path, _build_snapshot(snapshot), files, project, written / 1000)
