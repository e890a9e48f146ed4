"""What a `Reviewer` gives back. No wire form here holds a cwd, a Workspace key or a revision."""

from difflib import unified_diff
from typing import Literal

from pydantic import Field

from coldsnap.ports.base import WireValue
from coldsnap.ports.evidence import Turn
from coldsnap.ports.memory import MemoryRecord
from coldsnap.ports.model import Usage

ReceiptState = Literal[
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


class Citation(WireValue):
    """One turn of the Session, by the seqs of its first and last event."""

    from_seq: int
    to_seq: int


class Change(WireValue):
    """What happens to one record. `before` is None for a new one, `after` for a deleted one."""

    name: str
    before: MemoryRecord | None
    after: MemoryRecord | None
    evidence: tuple[Citation, ...]

    @property
    def action(self) -> Literal["add", "update", "delete"]:
        return "add" if self.before is None else "delete" if self.after is None else "update"

    def diff(self) -> list[str]:
        """Every line of the record, led by `+`, `-` or a space. Untrusted text: escape it."""
        old, new = _lines(self.before), _lines(self.after)
        return list(unified_diff(old, new, n=len(old) + len(new), lineterm=""))[3:]


def _lines(record: MemoryRecord | None) -> list[str]:
    if record is None:
        return []
    head = [f"description: {record.description}", f"type: {record.type}", ""]
    return head + record.content.split("\n")[:-1]


class Receipt(WireValue):
    """How a review's latest attempt ended.

    `changes` are those that landed, and `usage` adds up all attempts. `cause` refines `state`.
    `detail` explains it in words, which may name an endpoint or a path: it has no wire form.
    """

    review_id: str
    session_id: str
    workspace_id: str
    state: ReceiptState
    attempt: int
    cause: Cause | None = None
    detail: str = Field(default="", exclude=True)
    changes: tuple[Change, ...] = ()
    usage: Usage = Usage()
    completed_at: int | None = None


class Plan(WireValue):
    """Changes that await `commit` or `discard`. Holding one blocks nobody.

    `turns` are those that the changes cite, and `cause` says why there are no changes.
    `receipt` is set if this revision of the Session was settled before: `commit` returns it.
    """

    plan_id: str
    review_id: str
    session_id: str
    workspace_id: str
    workspace_name: str
    changes: tuple[Change, ...] = ()
    turns: tuple[Turn, ...] = ()
    empties_workspace: bool = False
    cause: Cause | None = None
    usage: Usage = Usage()
    receipt: Receipt | None = None

    def cited_by(self, change: Change) -> tuple[Turn, ...]:
        """The turns that one change came from."""
        cited = {(citation.from_seq, citation.to_seq) for citation in change.evidence}
        return tuple(turn for turn in self.turns if (turn.from_seq, turn.to_seq) in cited)


class Preview(WireValue):
    """What `propose` would send now, if the model's answers left memory as it is."""

    review_id: str
    session_id: str
    workspace_id: str
    workspace_name: str
    turns: int
    reviewed_turns: int
    records: int
    requests: int
    request_bytes: int
    too_large: bool = False


class Progress(WireValue):
    """How many turns (of one review) or Sessions (of a batch) are done, and this call's cost."""

    done: int
    total: int
    usage: Usage = Usage()


class Skipped(WireValue):
    """A Session that a batch left alone. If `failed`, `reason` is the code of a store's error."""

    session_id: str
    reason: str
    failed: bool = False
    detail: str = Field(default="", exclude=True)


class Batch(WireValue):
    """The outcome of `review_all`, oldest Session first. A dry run has `previews` instead."""

    receipts: tuple[Receipt, ...] = ()
    previews: tuple[Preview, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    usage: Usage = Usage()


class Remembered(WireValue):
    """A record, and the review that wrote it. None if someone else wrote or last edited it."""

    record: MemoryRecord
    review_id: str | None = None
    session_id: str | None = None
    evidence: tuple[Citation, ...] = ()


class WorkspaceMemory(WireValue):
    """A Workspace's records, by name."""

    workspace_id: str
    workspace_name: str
    records: tuple[Remembered, ...]
