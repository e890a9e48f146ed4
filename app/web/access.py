"""Who is asking, what is hidden from them, and how the page's own rules say no."""

from hashlib import sha256
from typing import Literal

from pydantic import StrictBool

from coldsnap.evidence.redaction import redact
from coldsnap.memory import Forgotten
from coldsnap.ports import ColdsnapError, MemoryRecord
from coldsnap.ports._internal.values import Value


class Viewer(Value):
    """What the sender of one request may see and do. Each right holds within what is seen.

    `workspaces` holds Workspace ids, or is "all". Only "all" shows what belongs to no one
    Workspace: Sessions without one, global memory, unreadable logs and the service's status.

    `may_review` allows proposing, approving, discarding and undoing, and reading cited turns.
    `may_edit` allows adding, editing and removing records, and undoing that. `may_forget` allows
    erasing for good.
    """

    workspaces: frozenset[str] | Literal["all"]
    may_review: StrictBool = False
    may_edit: StrictBool = False
    may_forget: StrictBool = False

    def sees(self, workspace_id: str | None) -> bool:
        return self.workspaces == "all" or workspace_id in self.workspaces


class RequestRefused(ColdsnapError):
    """An answer that the page's own rules give. `details` are sent to the Browser as they are."""

    def __init__(self, code: str, **details: object) -> None:
        super().__init__(code)
        self.code = code
        self.details = details


def require(right: bool) -> None:
    if not right:
        raise RequestRefused("forbidden")


def masked(record: MemoryRecord) -> MemoryRecord:
    """As a Browser sees it. Memory may have been edited by hand, so it is redacted too."""
    update = {"description": redact(record.description), "content": redact(record.content)}
    return record.model_copy(update=update)


def tag_of(shown: MemoryRecord) -> str:
    """Names one version of a masked record. Of the stored one, it could confirm a guess."""
    return sha256(shown.model_dump_json().encode()).hexdigest()[:32]


def tag_of_erasure(planned: Forgotten) -> str:
    """Names what a forgetting would take."""
    parts = planned.removed, planned.restored, planned.later, planned.entries
    return sha256(repr([sorted(each) for each in parts]).encode()).hexdigest()[:32]
