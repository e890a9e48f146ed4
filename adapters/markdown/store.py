"""The MemoryStore over Markdown files."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from coldsnap.adapters.markdown.layout import Layout, checked_key
from coldsnap.adapters.markdown.reading import read_workspace
from coldsnap.ports.errors import BackendError
from coldsnap.ports.identity import workspace_for
from coldsnap.ports.limits import DEFAULT_LIMITS, Limits
from coldsnap.ports.memory import Generation, MemoryRecord, Workspace
from coldsnap.ports.problems import Problem
from coldsnap.ports.threads import run_blocking

Result = TypeVar("Result")


class MarkdownMemory:
    """A `MemoryStore` and `CommitLedger` in a folder that the dsh-memory plugin can share.

    `root` need not exist: the first commit creates it.
    """

    def __init__(self, root: str | os.PathLike[str], *, limits: Limits = DEFAULT_LIMITS) -> None:
        self._layout = Layout(Path(os.path.expanduser(root)).absolute())
        self._limits = limits

    @property
    def root(self) -> Path:
        return self._layout.root

    def __repr__(self) -> str:
        return f"MarkdownMemory({str(self.root)!r})"

    async def resolve(self, cwd: str) -> Workspace:
        """The Workspace of an absolute cwd, which need not exist. Does no I/O."""
        workspace = workspace_for(cwd)
        checked_key(workspace)
        return workspace

    async def read(self, workspace: Workspace) -> Generation:
        """One whole generation, sorted by name, without the files that `problems` reports.

        Never waits for a writer. Cancellation stops it between two files.
        """
        home = self._layout.workspaces / checked_key(workspace)
        return await self._run("read", lambda: read_workspace(home, self._limits).generation())

    async def commit(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str
    ) -> Generation:
        """Replace the whole set of readable records, and return once that is on disk.

        Nothing has changed after TargetConflict (the revision moved), UnreadableRecord (a name
        belongs to a file that cannot be read) or LimitExceeded. Cancellation ends the wait for
        the lock and the staging; once the folders are exchanged, the commit finishes first.
        """
        return await self._commit(workspace, records, expected, None)

    async def commit_once(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str, token: str
    ) -> Generation:
        """As `commit`, and remembers `token` if and only if the commit lands."""
        return await self._commit(workspace, records, expected, token)

    async def landed(self, workspace: Workspace, token: str) -> bool:
        """Whether a `commit_once` with this token landed.

        Waits, cancellably, for a commit in progress, and finishes one whose writer died.
        """
        key = checked_key(workspace)

        def work() -> bool:
            from coldsnap.adapters.markdown.commit import landed

            return landed(self._layout, key, token, self._limits)

        return await self._run("check", work)

    async def problems(self) -> Sequence[Problem]:
        """Each file that is passed over, and each leftover that needs a person. Writes nothing."""

        def work() -> list[Problem]:
            from coldsnap.adapters.markdown.problems import find_problems

            return find_problems(self._layout, self._limits)

        return await self._run("check", work)

    async def _commit(
        self,
        workspace: Workspace,
        records: Sequence[MemoryRecord],
        expected: str,
        token: str | None,
    ) -> Generation:
        key, wanted = checked_key(workspace), tuple(records)
        if os.name != "posix":
            raise BackendError("a commit to Markdown memory needs Linux or macOS; use a SQL store")

        def work() -> Generation:  # Locks, publishes and unlocks, so nothing can come between.
            from coldsnap.adapters.markdown.commit import commit

            return commit(self._layout, key, wanted, expected, token, self._limits)

        return await self._run("write", work)

    async def _run(self, verb: str, work: Callable[[], Result]) -> Result:
        try:
            return await run_blocking(work)
        except OSError as error:
            raise BackendError(f"cannot {verb} the memory in {self.root}: {error}") from error
