"""Who is asking, what is hidden from them, and how the page's own rules say no."""

import hmac
import re
import secrets
from collections.abc import Iterable
from hashlib import sha256
from typing import Literal, TypeVar

from pydantic import StrictBool

from coldsnap.consolidation import Change, Plan, Receipt
from coldsnap.evidence.redaction import holds_secret, redact
from coldsnap.evidence.values import Answer, Step, Turn
from coldsnap.journal.history import RecordState
from coldsnap.memory import Forgotten, Found, LogEntry
from coldsnap.ports import ColdsnapError, MemoryRecord
from coldsnap.ports._internal.values import Value

Reviewed = TypeVar("Reviewed", Plan, Receipt)

_ALIAS_KEY = secrets.token_bytes(32)  # A plain digest could confirm a guess.
# An absolute path up to its last part, also one whose start was cut off. Not a web address.
_DIRECTORIES = re.compile(
    r"""(?: file://
          | (?<![\w./~]) (?: ~[\w-]* | -[A-Za-z] )? (?=/[^/\s])
          | \b[A-Za-z]: (?=\\)
          | \[…\]
        ) [^\s"'`:;,|&<>()]+ [/\\]""",
    re.VERBOSE,
)


class Viewer(Value):
    """What the sender of one request may see and do. Each right holds within what is seen.

    `workspaces` holds Workspace ids, or is "all". Only "all" shows what belongs to no one
    Workspace: Sessions without one, global memory, unreadable logs and the service's status.

    `may_review` allows proposing, approving, discarding and undoing, and reading conversations.
    `may_edit` allows adding, editing and removing records, and undoing that. `may_forget` allows
    erasing for good.

    An open page starts afresh when any field changes. `id` tells apart people of equal rights.
    """

    workspaces: frozenset[str] | Literal["all"]
    may_review: StrictBool = False
    may_edit: StrictBool = False
    may_forget: StrictBool = False
    id: str = ""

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
    """Its text as a Browser sees it. Memory may have been edited by hand, so it is redacted too."""
    update = {"description": redact(record.description), "content": redact(record.content)}
    return record.model_copy(update=update)


def without_cwd(text: str, cwd: str | None, stand_in: str | None = None) -> str:
    """Agents name files in full. By default the cwd's last part stays, as it does in the list."""
    if not (cwd := (cwd or "").rstrip("/\\")):
        return text
    shown = stand_in or "…/" + re.split(r"[/\\]", cwd)[-1]
    return re.sub(rf"(?<![\w.]){re.escape(cwd)}(?![\w-])", lambda _: shown, text)


def without_directories(turns: Iterable[Turn], cwd: str | None) -> tuple[Turn, ...]:
    """What was said loses the cwd. Commands and their errors lose every other place too."""

    def said(text: str) -> str:
        return without_cwd(text, cwd)

    def worked(text: str) -> str:
        return _DIRECTORIES.sub("…/", without_cwd(text, cwd, "."))

    def step(old: Step) -> Step:
        texts = {key: worked(value) for key, value in old if isinstance(value, str)}
        return old.model_copy(update=texts | {"paths": tuple(map(worked, old.paths))})

    def turn(old: Turn) -> Turn:
        answers = (Answer(question=said(e.question), answer=said(e.answer)) for e in old.answers)
        update = {
            "user": tuple(map(said, old.user)),
            "answers": tuple(answers),
            "summaries": tuple(map(said, old.summaries)),
            "assistant_final": old.assistant_final and said(old.assistant_final),
            "work": tuple(map(step, old.work)),
        }
        return old.model_copy(update=update)

    return tuple(map(turn, turns))


class Aliases:
    """Stand-ins for those of a Workspace's record names that hold a secret. It blocks.

    Args:
        states: They remember such a name after the text that gave it away has gone.
        records: Every version that is about to be shown.
        files: The names of those that cannot be read.
    """

    def __init__(
        self,
        workspace_id: str,
        states: Iterable[RecordState],
        records: Iterable[MemoryRecord],
        files: Iterable[str],
    ) -> None:
        secret = {s.name for s in states if s.secret_name or holds_secret(s.name, s.description)}
        secret |= {r.name for r in records if holds_secret(r.name, f"{r.description}\n{r.content}")}
        secret |= {name for name in files if holds_secret(name, "")}
        self._aliases = {name: _alias(workspace_id, name) for name in secret}

    def stored(self, shown: str) -> str:
        return next((name for name, alias in self._aliases.items() if alias == shown), shown)

    def name(self, name: str) -> str:
        return self._aliases.get(name, name)

    def names(self, names: Iterable[str]) -> tuple[str, ...]:
        return tuple(map(self.name, names))

    def found(self, found: Found) -> Found:
        return found.model_copy(update={"record": self._record(found.record)})

    def changes(self, changes: Iterable[Change]) -> tuple[Change, ...]:
        return tuple(map(self._change, changes))

    def entry(self, entry: LogEntry) -> LogEntry:
        return entry.model_copy(update={"changes": self.changes(entry.changes)})

    def review(self, value: Reviewed) -> Reviewed:
        update: dict[str, object] = {
            "changes": self.changes(value.changes),
            "held_back": self.names(value.held_back),
            "held_back_changes": self.changes(value.held_back_changes),
        }
        if isinstance(value, Receipt):
            update["declined"] = self.names(value.declined)
        elif value.receipt:
            update["receipt"] = self.review(value.receipt)
        return value.model_copy(update=update)

    def forgotten(self, value: Forgotten) -> Forgotten:
        names = value.model_dump(include={"removed", "restored", "later"})
        return value.model_copy(update={key: self.names(each) for key, each in names.items()})

    def _record(self, record: MemoryRecord) -> MemoryRecord:
        return record.model_copy(update={"name": self.name(record.name)})

    def _change(self, change: Change) -> Change:
        before, after = (each and self._record(each) for each in (change.before, change.after))
        names = {"name": self.name(change.name), "replaces": self.names(change.replaces)}
        return change.model_copy(update={"before": before, "after": after, **names})


def _alias(workspace_id: str, name: str) -> str:
    return (
        "hidden-" + hmac.digest(_ALIAS_KEY, f"{workspace_id} {name}".encode(), "sha256").hex()[:10]
    )


def tag_of_viewer(viewer: Viewer) -> str:
    """Changes whenever what a page holds may no longer be for its user."""
    seen = viewer.workspaces if viewer.workspaces == "all" else sorted(viewer.workspaces)
    return sha256(repr(dict(viewer) | {"workspaces": seen}).encode()).hexdigest()[:32]


def tag_of(shown: MemoryRecord) -> str:
    """Names one version of a masked record. Of the stored one, it could confirm a guess."""
    return sha256(shown.model_dump_json(exclude={"name"}).encode()).hexdigest()[:32]


def tag_of_erasure(planned: Forgotten) -> str:
    """Names what a forgetting would take."""
    parts = planned.removed, planned.restored, planned.later, planned.entries
    return sha256(repr([sorted(each) for each in parts]).encode()).hexdigest()[:32]
