"""The MemoryStore over Markdown files."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from coldsnap.adapters._threads import run_blocking
from coldsnap.adapters.markdown.layout import Layout, checked_key
from coldsnap.adapters.markdown.reading import read_workspace
from coldsnap.ports.errors import BackendError
from coldsnap.ports.identity import workspace_for
from coldsnap.ports.limits import DEFAULT_LIMITS, Limits
from coldsnap.ports.memory import Generation, Workspace

Result = TypeVar("Result")


class MarkdownMemory:
    """A `MemoryStore` and `CommitLedger` in a folder that the dsh-memory plugin can share.

    `root` need not exist: only a commit creates or writes anything.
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

    async def _run(self, verb: str, work: Callable[[], Result]) -> Result:
        try:
            return await run_blocking(work)
        except OSError as error:
            raise BackendError(f"cannot {verb} the memory in {self.root}: {error}") from error
