"""The errors of coldsnap. Each has a stable kebab-case `code`."""

from typing import Literal

RefusalCode = Literal[
    "not-found",
    "ambiguous",
    "live",
    "missing-cwd",
    "workspace-unavailable",
    "inspection-mismatch",
    "unstable",
]

_REFUSALS: dict[RefusalCode, str] = {
    "not-found": "was not found",
    "ambiguous": "is stored more than once",
    "live": "is live: an Agent has it open",
    "missing-cwd": "has no working directory, so it belongs to no Workspace",
    "workspace-unavailable": "has a working directory that resolves to no usable Workspace",
    "inspection-mismatch": "has a log whose header is not the one that was listed",
    "unstable": "changed while it was being read",
}


class ColdsnapError(Exception):
    """The base of every error that coldsnap raises."""

    code: str = "error"


class SessionRefused(ColdsnapError):
    """The Session is not safe to use now; `code` says why."""

    code: RefusalCode

    def __init__(self, code: RefusalCode, session_id: str) -> None:
        super().__init__(code, session_id)
        self.code = code
        self.session_id = session_id

    def __str__(self) -> str:
        return f"Session {self.session_id!r} {_REFUSALS[self.code]}"


class BackendError(ColdsnapError):
    """A port failed. Its own exception, if it was not one of ours, is the `__cause__`."""

    code = "backend-error"


class CorruptSession(BackendError):
    """A stored Session cannot be read whole. The message says where."""

    code = "corrupt-session"


class LimitExceeded(BackendError):
    """An input is past one of the `Limits`. The message names the option that raises it."""

    code = "limit-exceeded"


class SourceNotFound(BackendError):
    """No home or database is at the given place."""

    code = "source-not-found"


class UnsupportedFormat(BackendError):
    """Stored data has a format version that this release cannot read."""

    code = "unsupported-format"


class JournalDamaged(BackendError):
    """The journal is damaged, unreadable, missing or out of date, so nothing is written."""

    code = "journal-damaged"


class UnreadableRecord(BackendError):
    """A commit would overwrite a memory file that cannot be read. Retrying does not help."""

    code = "unreadable-record"


class ClaimLost(BackendError):
    """A writer no longer holds its Session, so nothing was written."""

    code = "claim-lost"


class WorkspaceUnavailable(ColdsnapError):
    """A cwd resolves to no Workspace."""

    code = "workspace-unavailable"


class TargetConflict(ColdsnapError):
    """The Workspace is no longer at the expected revision, so nothing was committed."""

    code = "target-conflict"


class PipelineClosed(ColdsnapError):
    """The `open_pipeline` block has ended."""

    code = "pipeline-closed"


class MissingExtra(ColdsnapError, ImportError):
    """A feature needs an extra that is not installed."""

    code = "missing-extra"

    def __init__(self, extra: str) -> None:
        super().__init__(extra)
        self.extra = extra

    def __str__(self) -> str:
        return (
            f"this needs coldsnap's {self.extra!r} extra: "
            f'run pip install ".[{self.extra}]" in a clone of coldsnap, '
            f'or pip install "coldsnap[{self.extra}] @ git+URL"'
        )


class InstructionFileError(ColdsnapError):
    """An instruction file could not be updated, and is as it was."""

    code = "instruction-file"
