"""What the journal keeps besides entries. The fields are a stored format; times are epoch ms."""

from dataclasses import dataclass, field
from typing import Literal

from coldsnap.journal.entry import Entry
from coldsnap.journal.marks import digest
from coldsnap.journal.review import Review
from coldsnap.ports.memory import Workspace


@dataclass(frozen=True)
class Place:
    """A Workspace, its directory if that is known, and where its memory went."""

    workspace: Workspace
    directory: str | None = None
    moved_to: Workspace | None = None


@dataclass(frozen=True)
class Checkout:
    """A directory, and its repository's main checkout. Git cannot say once either is deleted."""

    directory: str
    main: str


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
        return self.is_all or (isinstance(entry, Review) and entry.header.id == self.session_id)


# What a forgetting has still to do. "abandoned" is never finished without a person: later changes
# were made on top of it, which it would erase too.
Stage = Literal["records", "drafts", "blocks", "done", "abandoned"]


@dataclass(frozen=True, kw_only=True)
class Forgetting:
    """One erasure in one Workspace. It holds no text: `target` is its Target's token.

    Whoever holds the lock named by `run` is working on it. Turns said until `time` cannot bring
    back the names and contents whose digests are `erased`, and with `bars_turns` none of them is
    sent at all. The names whose digests are `erasing` are still to be taken out of the `drafts`,
    which has the Session of each open review by its id.
    """

    id: str
    run: str
    workspace: Workspace
    target: str
    time: int
    order: int
    stage: Stage = "records"
    bars_turns: bool = False
    erased: tuple[str, ...] = ()
    erasing: tuple[str, ...] = ()
    drafts: dict[str, str] = field(default_factory=dict)

    @property
    def is_unfinished(self) -> bool:
        return self.stage not in ("done", "abandoned")


@dataclass(frozen=True)
class ForgottenSession:
    """Nothing that it said `until` then may be sent, whether it was reviewed or not."""

    session_id: str
    until: int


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
