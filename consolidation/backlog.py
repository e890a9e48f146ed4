"""What a service knows of each Session, and whose turn it is. No I/O.

Nothing here needs to be stored: a service that starts afresh finds the same work. Times are the
event loop's, except `age`.
"""

import math
import random
from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from coldsnap.ports.sessions import Snapshot


@dataclass(slots=True, eq=False)
class SessionProgress:
    """One revision of one Session. Another revision starts afresh."""

    session_id: str
    revision: str
    age: tuple[int, int]  # When it was last written, and created.
    seen_at: float
    hinted_at: float | None = None
    workspace_id: str = ""
    not_before: float = -math.inf
    queued: bool = False  # Or under way.
    will_retry: bool = False  # It was put off, and will be tried again soon.
    failures: int = 0
    answers_then: int = 0  # How many reviews the model had done at the last failure.

    def put_off(self, until: float, *, will_retry: bool = False) -> None:
        self.not_before, self.will_retry, self.queued = until, will_retry, False

    def settle(self) -> None:
        self.hinted_at = None
        self.put_off(math.inf)


class Backlog:
    """Workspaces take turns, one Session each. Within one, the Session written first goes first."""

    def __init__(self, idle: float, is_idle: Callable[[int | None], bool]) -> None:
        self._idle = idle
        self._is_idle = is_idle
        self._sessions: dict[str, SessionProgress] = {}
        self._queues: dict[str, deque[SessionProgress]] = {}  # In the order of their turns.
        self._not_before: dict[str, float] = {}  # Of Workspaces. Infinite while one has its turn.
        self._may_be_in_step = False

    def __len__(self) -> int:
        return len(self._sessions)

    @property
    def waiting(self) -> int:
        return sum(each.queued or each.will_retry for each in self._sessions.values())

    def observe(
        self, snapshots: Iterable[Snapshot], hints: Collection[str], time: float
    ) -> list[SessionProgress]:
        """Take in a listing. Gives the idle Sessions that may have work, and are not queued."""
        sessions: dict[str, SessionProgress] = {}
        due = []
        for snapshot in snapshots:
            header = snapshot.header
            if header.subagent or header.cwd is None:
                continue
            session = self._sessions.get(header.id)
            if session is None or session.revision != snapshot.revision:
                # A hint can come before the last write, while the Session is still live.
                hint = session.hinted_at if session else None
                age = snapshot.modified_at or 0, header.created_at
                session = SessionProgress(header.id, snapshot.revision, age, time, hint)
            sessions[header.id] = session
            if not session.queued and session.not_before <= time:
                if header.id in hints:
                    session.hinted_at = time
                # What we have watched stand still is idle, whatever its own clock says.
                if (
                    session.hinted_at is not None
                    or time - session.seen_at >= self._idle
                    or self._is_idle(snapshot.modified_at)
                ):
                    due.append(session)
        self._sessions = sessions
        return due

    def queued(self) -> list[SessionProgress]:
        return [each for queue in self._queues.values() for each in queue if self._stands(each)]

    def admit(self, admitted: Iterable[SessionProgress]) -> None:
        """Queue these, and drop those that have changed or were settled since they were queued."""
        queues = {name: list(filter(self._stands, queue)) for name, queue in self._queues.items()}
        for session in sorted(admitted, key=lambda each: (each.failures, each.age)):
            session.queued, session.hinted_at = True, None
            session.seen_at = -math.inf  # It stays idle, also if only a hint said so.
            self._may_be_in_step |= session.workspace_id not in queues
            queues.setdefault(session.workspace_id, []).append(session)
        self._queues = {name: deque(queue) for name, queue in queues.items() if queue}

    def next_turn(self, time: float) -> SessionProgress | None:
        for name, queue in self._queues.items():
            if queue and self._not_before.get(name, time) <= time:
                self._not_before[name] = math.inf
                return queue.popleft()
        return None

    def next_turn_at(self) -> float:
        """When a Workspace that has work will be free, if no turn ends before."""
        times = (self._not_before.get(name, -math.inf) for name, q in self._queues.items() if q)
        return min(times, default=math.inf)

    def end_turn(self, session: SessionProgress, *, not_before: float | None = None) -> None:
        """A Session that is still `queued` keeps its place in its Workspace."""
        name = session.workspace_id
        queue = self._queues.pop(name, deque())
        if self._stands(session):
            queue.appendleft(session)
        del self._not_before[name]
        if queue:
            self._queues[name] = queue
            if not_before is not None:
                self._not_before[name] = not_before

    def shuffle(self) -> None:
        """Replicas that began with one order would meet in every Workspace."""
        if self._may_be_in_step:
            self._may_be_in_step = False
            self._queues = dict(random.sample(list(self._queues.items()), len(self._queues)))

    def _stands(self, session: SessionProgress) -> bool:
        return session.queued and self._sessions.get(session.session_id) is session
