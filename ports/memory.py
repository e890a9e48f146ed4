"""The target side: Workspaces and their memory records."""

import os.path
import re
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from typing import Literal, NamedTuple, Protocol, runtime_checkable

from pydantic import field_validator

from coldsnap.ports._internal.paths import normal_cwd
from coldsnap.ports._internal.text import end_with_one_newline, printable, well_formed
from coldsnap.ports._internal.values import Value
from coldsnap.ports.errors import WorkspaceUnavailable

RecordType = Literal["feedback", "project", "reference"]

_RECORD_NAME = re.compile(r"[a-z0-9]+(?:-[a-z0-9]+)*")


def is_record_name(name: str) -> bool:
    """`memory` is taken: it would be the index file where file names ignore case."""
    return name != "memory" and _RECORD_NAME.fullmatch(name) is not None


class Workspace(Value):
    """A memory scope. `key` is for the Host alone; `id` and `name` may be shown to a Browser."""

    key: str
    id: str
    name: str


def workspace_for(cwd: str) -> Workspace:
    """The Workspace of an absolute cwd. Raises WorkspaceUnavailable for any other.

    The rule is the same as the dsh-memory plugin's.
    """
    if not os.path.isabs(cwd) or "\0" in cwd:
        raise WorkspaceUnavailable(f"{cwd!r} is not an absolute path")
    path = well_formed(normal_cwd(cwd))
    name = re.sub("[^a-z0-9]+", "-", os.path.basename(path).lower()).strip("-") or "workspace"
    key = f"{name}-{sha256(path.encode()).hexdigest()[:16]}"
    return workspace_of_key(key, os.path.basename(path))


def workspace_of_key(key: str, folder: str = "") -> Workspace:
    """Named as in its key, or after its `folder` where the key has lost letters of that."""
    name = key.rpartition("-")[0] if folder.isascii() else printable(folder)
    digest = sha256(f"dsh-memory-workspace-id\0{key}".encode()).hexdigest()
    return Workspace(key=key, id=f"workspace:{digest}", name=name)


class MemoryRecord(Value):
    """One remembered fact, normalized so that it equals itself read back from any store."""

    name: str
    description: str
    type: RecordType
    content: str

    @field_validator("name")
    @classmethod
    def _legal_name(cls, name: str) -> str:
        if not is_record_name(name):
            raise ValueError(
                "must be groups of a-z and 0-9 joined by single hyphens, and not 'memory'"
            )
        return name

    @field_validator("description")
    @classmethod
    def _one_line(cls, description: str) -> str:
        if not description.strip() or "\r" in description or "\n" in description:
            raise ValueError("must be one line that is not blank")
        return well_formed(description)

    @field_validator("content")
    @classmethod
    def _normal_content(cls, content: str) -> str:
        if not content.strip():
            raise ValueError("must not be blank")
        return end_with_one_newline(well_formed(content))


def in_name_order(records: Sequence[MemoryRecord]) -> tuple[MemoryRecord, ...]:
    """Raises ValueError unless the names differ."""
    ordered = tuple(sorted(records, key=lambda record: record.name))
    if len({record.name for record in ordered}) != len(ordered):
        raise ValueError("two records have the same name")
    return ordered


class Generation(Value):
    """A Workspace's records at one revision."""

    revision: str
    records: tuple[MemoryRecord, ...] = ()


class MemoryStore(Protocol):
    """Where memory is kept."""

    async def resolve(self, cwd: str) -> Workspace:
        """The Workspace of an absolute cwd, or raises WorkspaceUnavailable. Creates nothing."""

    async def read(self, workspace: Workspace) -> Generation:
        """One whole generation. A Workspace that was never written has no records."""

    async def commit(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str
    ) -> Generation:
        """Replace the whole set, all or nothing. Raises TargetConflict if the revision moved."""


@runtime_checkable
class CommitLedger(Protocol):
    """Optional methods of a `MemoryStore` that tell, after a crash, whether a commit landed.

    A revision cannot tell: one made from content comes back when the content does.
    """

    async def commit_once(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str, token: str
    ) -> Generation:
        """As `commit`, and remembers `token` if and only if the commit lands."""

    async def landed(self, workspace: Workspace, token: str) -> bool:
        """Whether a `commit_once` with this token landed, whatever has happened since."""


@runtime_checkable
class RecordTimes(Protocol):
    """An optional method of a `MemoryStore` whose records people edit by hand."""

    async def modified_times(
        self, workspace: Workspace, names: Collection[str]
    ) -> Mapping[str, int]:
        """When each of these records was last saved, in epoch milliseconds, where that is known.

        For an absent record, when it was removed, at the latest.
        """


@runtime_checkable
class CommitCheck(Protocol):
    """An optional method of a `MemoryStore`, asked before a model is paid."""

    async def check_commit(self, workspace: Workspace) -> None:
        """Raise BackendError if no commit could land now. Changes no record."""


class SavedFile(NamedTuple):
    """A record's whole file, and a digest of its comments and extra keys ("" if it has none)."""

    text: str
    extras: str


@runtime_checkable
class RecordFiles(Protocol):
    """Optional methods of a `CommitLedger` whose records are files that hold more than a record."""

    async def saved_files(
        self, workspace: Workspace, names: Collection[str]
    ) -> Mapping[str, SavedFile]:
        """Those of these records' files that are not as the store itself would write them."""

    async def commit_files(
        self,
        workspace: Workspace,
        records: Sequence[MemoryRecord],
        *,
        expected: str,
        token: str | None,
        files: Mapping[str, str],
    ) -> Generation:
        """As `commit_once`. A record named in `files` starts from that text, or afresh for ""."""


@runtime_checkable
class WorkspaceListing(Protocol):
    """An optional method of a `MemoryStore`."""

    async def workspace_keys(self) -> Sequence[str]:
        """The key of every Workspace that has been written."""


@runtime_checkable
class GlobalText(Protocol):
    """An optional method of a `MemoryStore` that has free Markdown for all its Workspaces."""

    async def global_text(self) -> tuple[str, int] | None:
        """The text, and when it was saved, in epoch milliseconds."""


@runtime_checkable
class ObservationMarks(Protocol):
    """Optional methods of a `MemoryStore`, without which only the journal knows a record's kind.

    Each digest is of an observed record's text, in lower-case hex, and holds in every Workspace.
    """

    async def mark_observed(self, digests: Collection[str]) -> None:
        """Keep them for good."""

    async def marked_observed(self, digests: Collection[str]) -> Collection[str]:
        """Those of them that were kept."""


@runtime_checkable
class Scrubbing(Protocol):
    """An optional method of a `MemoryStore` in which old text can outlast a commit."""

    async def scrub(self, workspace: Workspace, names: Collection[str] | None) -> Sequence[str]:
        """Erase every old copy of these records, or of all. Gives the paths that it deleted."""
