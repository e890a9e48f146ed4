"""Format 1, as it was released. These types never change."""

from typing import Annotated, Literal

import msgspec

State = Literal[
    "committing",
    "committed",
    "no-change",
    "undone",
    "cancelled",
    "source-changed",
    "target-conflict",
    "invalid-proposal",
    "provider-failed",
    "evidence-too-large",
    "internal-error",
]
Cause = Literal[
    "no-evidence", "nothing-new", "nothing-to-keep", "discarded", "empties-workspace", "in-doubt"
]
Marks = Annotated[str, msgspec.Meta(pattern=r"\A(?:-?[0-9]+ -?[0-9]+ [^ ;]*(?: [0-9a-f]+)*;)*+\Z")]


class Part(msgspec.Struct, rename="camel", forbid_unknown_fields=True, gc=False):
    pass


class Header(Part, rename=None):
    id: str
    created_at: int
    cwd: str | None
    subagent: bool


class Workspace(Part):
    key: str
    id: str
    name: str


class Usage(Part):
    input_tokens: int
    output_tokens: int


class Record(Part):
    name: str
    description: str
    type: Literal["feedback", "project", "reference"]
    content: str


class Citation(Part):
    from_seq: int
    to_seq: int


class Change(Part):
    name: str
    before: Record | None
    after: Record | None
    evidence: list[Citation]


class Draft(Part):
    plan_id: str
    turns: Marks
    total: int
    memory_digest: str
    expected: str
    done: int
    changes: list[Change]
    cause: Cause | None


class Write(Part):
    kind: Literal["commit", "undo"]
    token: str
    expected: str
    changes: list[Change]


class Document(Part):
    format: Literal[1]
    review_id: str
    consolidator_version: str
    header: Header
    source_revision: str
    workspace: Workspace
    ordinal: int
    updated_at: int
    usage: Usage
    state: State | None
    attempt: int
    cause: Cause | None
    detail: str
    completed_at: int | None
    furthest: int
    paid_failures: int
    draft: Draft | None
    write: Write | None
    settled_plan: str | None
    reviewed: Marks
    changes: list[Change]
    set_aside: bool
