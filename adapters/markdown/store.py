"""The MemoryStore over Markdown files."""

import os
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from coldsnap.adapters.markdown.layout import (
    BACKUP_SUFFIX,
    INDEX,
    Layout,
    checked_key,
    is_key,
    status_of,
)
from coldsnap.adapters.markdown.reading import Contents, read_within, read_workspace
from coldsnap.ports.errors import BackendError, LimitExceeded, UnreadableRecord
from coldsnap.ports.limits import DEFAULT_LIMITS, Limits
from coldsnap.ports.memory import Generation, MemoryRecord, SavedFile, Workspace, workspace_for
from coldsnap.ports.sources import Problem
from coldsnap.runtime.backoff import retry_while_busy
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.files import make_folders, open_regular, sync
from coldsnap.system.spelling import literal

Result = TypeVar("Result")

_WORKSPACES_KEPT = 8


class MarkdownMemory:
    """A `MemoryStore` and `CommitLedger` in a folder that the dsh-memory plugin can share.

    `root` need not exist: the first commit creates it.
    """

    def __init__(self, root: str | os.PathLike[str], *, limits: Limits = DEFAULT_LIMITS) -> None:
        self._layout = Layout(Path(os.path.expanduser(root)).absolute())
        self._limits = limits
        self._earlier: dict[str, Contents] = {}  # By key, the last readings.
        self._guard = threading.Lock()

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
        key = checked_key(workspace)
        return await self._run("read", lambda: self._contents(key).generation())

    async def commit(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str
    ) -> Generation:
        """Replace the whole set of readable records, and return once that is on disk.

        Nothing has changed after TargetConflict (the revision moved), UnreadableRecord (a name
        belongs to a file that cannot be read) or LimitExceeded. Cancellation ends the wait for
        the lock and the staging; once its note is written, the commit finishes first.
        """
        return await self._commit(workspace, records, expected, None, {})

    async def commit_once(
        self, workspace: Workspace, records: Sequence[MemoryRecord], *, expected: str, token: str
    ) -> Generation:
        """As `commit`, and remembers `token` if and only if the commit lands."""
        return await self._commit(workspace, records, expected, token, {})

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
        return await self._commit(workspace, records, expected, token, files)

    async def saved_files(
        self, workspace: Workspace, names: Collection[str]
    ) -> Mapping[str, SavedFile]:
        """Those of these records' files that have comments, extra keys or a style of their own."""
        key = checked_key(workspace)

        def work() -> dict[str, SavedFile]:
            from coldsnap.adapters.markdown.rendering import saved_file

            records = self._contents(key).records
            found = {name: file for name in names if (file := records.get(f"{name}.md"))}
            return {name: saved for name, file in found.items() if (saved := saved_file(file))}

        return await self._run("read", work)

    async def skipped_files(self, workspace: Workspace) -> Sequence[Problem]:
        """The Workspace's files that `read` passes over."""
        key = checked_key(workspace)

        def work() -> list[Problem]:
            if not (contents := self._contents(key)).unreadable:
                return []
            from coldsnap.adapters.markdown.checks import skipped_in

            return list(skipped_in(contents, self._layout.workspaces / key))

        return await self._run("read", work)

    async def workspace_keys(self) -> Sequence[str]:
        def work() -> list[str]:
            with suppress(FileNotFoundError), os.scandir(self._layout.workspaces) as listing:
                names = {e.name.removesuffix(BACKUP_SUFFIX) for e in listing if e.is_dir()}
                return sorted(filter(is_key, names))
            return []

        return await self._run("read", work)

    async def global_text(self) -> tuple[str, int] | None:
        """The plugin's GLOBAL.md, and when it was saved. Raises UnreadableRecord with the cause."""

        def work() -> tuple[str, int] | None:
            if status_of(self._layout.global_page) is None:
                return None
            from coldsnap.adapters.markdown.records import decode

            try:
                with open_regular(self._layout.global_page) as file:
                    text = decode(read_within(file, self._limits)).removeprefix("\ufeff")
                    return text, os.fstat(file.fileno()).st_mtime_ns // 1_000_000
            except (OSError, LimitExceeded) as error:
                raise UnreadableRecord(str(error)) from error

        return await self._run("read", work)

    async def scrub(self, workspace: Workspace, names: Collection[str] | None) -> Sequence[str]:
        """Delete the kept, staged, backed-up and unreadable copies of these records, or of all."""
        key = checked_key(workspace)

        def work() -> list[str]:
            from coldsnap.adapters.markdown.commit import scrub

            return scrub(self._layout, key, names, self._limits)

        return await self._run("write", work)

    async def mark_observed(self, digests: Collection[str]) -> None:
        def work() -> None:
            for mark in map(self._layout.observation_mark, digests):
                make_folders(mark.parent)
                mark.touch(0o600)
                sync(mark.parent)

        await self._run("write", work)

    async def marked_observed(self, digests: Collection[str]) -> Collection[str]:
        mark = self._layout.observation_mark
        return await self._run("read", lambda: {each for each in digests if status_of(mark(each))})

    async def landed(self, workspace: Workspace, token: str) -> bool:
        """Whether a `commit_once` with this token landed.

        Waits, cancellably, for a commit in progress, and finishes one whose writer died.
        """
        key = checked_key(workspace)

        def work() -> bool:
            from coldsnap.adapters.markdown.commit import landed

            return landed(self._layout, key, token, self._limits)

        return await self._run("check", work)

    async def modified_times(
        self, workspace: Workspace, names: Collection[str]
    ) -> Mapping[str, int]:
        """When each file was last saved, or at the latest removed, in epoch milliseconds."""
        home = literal(self._layout.workspaces / checked_key(workspace))

        def work() -> dict[str, int]:
            found = {name: status_of(f"{home}{os.sep}{name}.md") for name in names}
            if absent := [name for name, status in found.items() if status is None]:
                # One that the index still lists went after the last commit.
                with suppress(OSError), open_regular(home / INDEX) as file:
                    index, folder = file.read(), home.stat()
                    found |= {name: folder for name in absent if f"({name}.md)".encode() in index}
            return {name: s.st_mtime_ns // 1_000_000 for name, s in found.items() if s}

        return await self._run("read", work)

    async def check_commit(self, workspace: Workspace) -> None:
        """Raise BackendError if the disk is full or read-only."""
        key = checked_key(workspace)

        def work() -> None:
            from coldsnap.adapters.markdown.checks import check_workspace

            check_workspace(self._layout, key)

        await self._run("write", work)

    async def problems(self) -> Sequence[Problem]:
        """Each file that is passed over, and each leftover that needs a person. Changes nothing."""

        def work() -> list[Problem]:
            from coldsnap.adapters.markdown.checks import find_problems

            return find_problems(self._layout, self._limits)

        return await self._run("check", work)

    async def _commit(
        self,
        workspace: Workspace,
        records: Sequence[MemoryRecord],
        expected: str,
        token: str | None,
        sources: Mapping[str, str],
    ) -> Generation:
        key, given = checked_key(workspace), tuple(records)

        def check() -> dict[str, MemoryRecord]:
            from coldsnap.adapters.markdown.staging import checked_records

            return checked_records(given)

        wanted = await run_blocking(check)

        def work() -> Generation:  # Locks, publishes and unlocks, so nothing can come between.
            from coldsnap.adapters.markdown.commit import commit

            earlier = self._earlier.get(key)
            new = commit(self._layout, key, wanted, expected, token, self._limits, sources, earlier)
            return self._keep(key, new).generation()

        return await self._run("write", work)

    def _contents(self, key: str) -> Contents:
        earlier = self._earlier.get(key)
        return self._keep(key, read_workspace(self._layout, key, self._limits, earlier))

    def _keep(self, key: str, contents: Contents) -> Contents:
        with self._guard:
            self._earlier.pop(key, None)
            self._earlier[key] = contents
            if len(self._earlier) > _WORKSPACES_KEPT:
                del self._earlier[next(iter(self._earlier))]
        return contents

    async def _run(self, verb: str, work: Callable[[], Result]) -> Result:
        try:
            return await retry_while_busy(lambda: run_blocking(work), longest_pause=0.02)
        except OSError as error:
            raise BackendError(f"cannot {verb} the memory in {self.root}: {error}") from error
