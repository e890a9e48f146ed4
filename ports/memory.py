"""The target side: Workspaces and their memory records."""

import re
from collections.abc import Sequence
from typing import Literal, Protocol, runtime_checkable

from pydantic import field_validator

from coldsnap.ports.base import Value
from coldsnap.ports.text import end_with_one_newline, well_formed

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
