"""What the journal keeps besides entries. The fields are a stored format; times are epoch ms."""

from dataclasses import dataclass, field
from typing import Literal

from coldsnap.journal.entry import Entry
from coldsnap.journal.marks import digest
from coldsnap.journal.review import Review
from coldsnap.ports.memory import Workspace


@dataclass(frozen=True)
class Place:
    """A Workspace, its directory if that is known, and where its memory went.

    No turn that was said there until `forgotten_until` may be sent, wherever its memory is now.
    """

    workspace: Workspace
    directory: str | None = None
    moved_to: Workspace | None = None
    forgotten_until: int | None = None


@dataclass(frozen=True)
class Checkout:
    """A directory, and its repository's main checkout. Git cannot say once either is deleted."""

    directory: str
    main: str


@dataclass(frozen=True)
class TakenTurn:
    """A turn that has an id, and the Sessions in which a review or a forgetting has met it."""

    turn_id: str
    session_ids: tuple[str, ...]


@dataclass(frozen=True)
class RecordCopy:
    """How a move copies the records of one `revision`, under `token`.

    `suffixes` has the number that each record gets whose name is taken. Its keys and the revision
    are digests, so that forgetting has nothing to erase here.
    """

    token: str
    revision: str
    suffixes: dict[str, int]


@dataclass(frozen=True)
class Move:
    """One that has begun. It is deleted when it has ended."""

    old: Place
    new: Place
    copy: RecordCopy | None = None


@dataclass(frozen=True)
class Target:
    """What to forget: one Session, one record, or with neither, everything."""

    session_id: str | None = None
    name: str | None = None

    @property
    def is_all(self) -> bool:
        return self.session_id is None and self.name is None

    @property
    def token(self) -> str:
        return digest(f"{self.session_id!r} {self.name!r}")

    def takes(self, entry: Entry) -> bool:
        return self.is_all or self.session_id in sessions_behind(entry)


def sessions_behind(entry: Entry) -> tuple[str, ...]:
    if isinstance(entry, Review):
        return (entry.header.id,)
    return entry.promotion.sessions if entry.promotion else ()


# What a forgetting has still to do.
Stage = Literal["records", "drafts", "blocks", "done"]


@dataclass(frozen=True, kw_only=True)
class Forgetting:
    """One erasure in one Workspace. It holds no text: `target` is its Target's token.

    Whoever holds the lock named by `run` is working on it. Once it is `planned`, it takes nothing
    that is written after its `order`. Turns said until `time` cannot bring back the names and
    contents whose digests are `erased`. The names whose digests are `erasing` are still to be taken
    out of the `drafts`, which has the Session of each open review by its id. `cited` has the
    packed marks of the turns that a forgotten record rested on, which stay out from then on. It is
    None if release 0.2 did the forgetting, and kept no marks.
    """

    id: str
    run: str
    workspace: Workspace
    target: str
    time: int
    order: int
    stage: Stage = "records"
    planned: bool = False
    erased: tuple[str, ...] = ()
    erasing: tuple[str, ...] = ()
    drafts: dict[str, str] = field(default_factory=dict)
    cited: str | None = ""

    @property
    def is_unfinished(self) -> bool:
        return self.stage != "done"


@dataclass(frozen=True)
class ForgottenSession:
    """Nothing that it had said when it was forgotten, `at` that time, may be sent.

    If it is `exact`, its log was read: `texts` has a digest of each text in it, and `until` is the
    date of its last turn. Otherwise the next review works those out.
    """

    session_id: str
    at: int
    exact: bool = False
    until: int | None = None
    texts: tuple[str, ...] = ()
    turn_ids: tuple[str, ...] = ()  # Stored as `TakenTurn`s.


@dataclass(frozen=True)
class Block:
    """How to write an instruction file's block again."""

    path: str
    workspace: Workspace
    max_bytes: int
    query: str | None = None
    inside: str | None = None


@dataclass(frozen=True)
class Reservation:
    tokens: int
    made_at: int


@dataclass
class Day:
    """The tokens of one day of UTC, and the estimates for the requests in flight."""

    number: int
    spent: int = 0
    reserved: dict[str, Reservation] = field(default_factory=dict)


@dataclass(frozen=True)
class RequestSize:
    """The bytes that fit a model. `model` is a digest of it and of the size that was asked for."""

    model: str
    size: int
    found_at: int
