"""The journal beside Markdown memory: one SQLite file, and a stamp that vouches for it.

The stamp lies outside `coldsnap/`, and is written after each transaction. So a journal that is
behind it, or gone, has lost something. One whose file is not as the stamp describes it has been
copied or touched, and is read through before the next write.
"""

import os
import re
import sqlite3
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

import anyio

from coldsnap.adapters.markdown.layout import Layout
from coldsnap.adapters.markdown.old_reviews import OldReviews
from coldsnap.journal import tables
from coldsnap.journal.heads import Heads
from coldsnap.journal.sqlite import SqliteJournal
from coldsnap.ports.errors import BackendError, JournalDamaged, UnsupportedFormat
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import Transaction
from coldsnap.ports.sources import Problem
from coldsnap.runtime.backoff import Busy, retry_while_busy
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.file_lock import FileLock, hold_lock
from coldsnap.system.files import (
    create_file,
    make_folders,
    patiently,
    read_file,
    remove_file,
    replace_file,
    sync,
)

Result = TypeVar("Result")

_FORMAT = 3
_LOCK_NAME = re.compile(r"[a-z0-9-]{1,80}")
_STAMP = re.compile(rb"\W*([0-9a-f]{32}) ([0-9]{1,18}) (\S+)\s*")
# SQLite's own wait cannot be cancelled, so it is short, and repeated.
_BUSY_WAIT, _BUSY_TIMEOUT = 0.1, 30.0
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class JournalStamp(NamedTuple):
    id: str
    serial: int
    file: str


class MarkdownReviews:
    """A `ReviewStore` for the memory in `root`. Only writing and locking create anything."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        root = Path(os.path.expanduser(root)).absolute()
        self._folder = root / "coldsnap"
        self._path = self._folder / "journal.sqlite"
        self._stamp = Layout(root).journal_stamp
        self._old = OldReviews(self._folder)
        self._heads = Heads()

    async def read(self, work: Callable[[Transaction], Result]) -> Result:
        return await self._run("read", lambda: self._read(work))

    async def write(self, work: Callable[[Transaction], Result]) -> Result:
        def write() -> Result:
            with self._writing() as journal:
                return journal.transact(work, write=True)

        return await self._run("write", write)

    async def compact(self) -> None:
        def vacuum() -> None:
            with self._writing() as journal:
                journal.execute("VACUUM")

        await self._run("write", vacuum)

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        return await self._heads.latest_receipts(self, revisions)

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        async with self._locked(name, wait=True):
            yield

    def try_lock(self, name: str) -> AbstractAsyncContextManager[bool]:
        return self._locked(name, wait=False)

    async def problems(self) -> Sequence[Problem]:
        def verify(sql: Transaction) -> None:
            _verify(sql)
            if self._path.exists():
                self._old.require_unused()

        try:
            await self.read(verify)
        except BackendError as error:
            return [tables.problem_of(str(self._path), error)]
        return []

    @asynccontextmanager
    async def _locked(self, name: str, *, wait: bool) -> AsyncIterator[bool]:
        if not _LOCK_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a lock's name")
        lock = FileLock(self._folder / "locks" / name)

        def acquire() -> bool:
            if not self._path.exists():  # An earlier release has other locks, so shut it out now.
                with self._writing():
                    pass
            if not (held := lock.try_acquire()) and wait:
                raise Busy
            return held

        try:
            yield await self._run("lock", acquire, timeout=None)
        finally:
            lock.release(delete=True)  # Not in a thread, which a cancellation could forestall.

    def _read(self, work: Callable[[Transaction], Result]) -> Result:
        stamp = self._read_stamp()  # First, since it is written last.
        if self._path.exists():
            with self._opened(stamp) as journal:
                return journal.transact(work, write=False)
        try:
            self._require_never_made(stamp)
            view = self._old.view()
        finally:
            if self._path.exists():  # Another process has upgraded, and deletes what we read.
                raise Busy
        return view.transact(work, write=False)

    @contextmanager
    def _writing(self) -> Iterator[SqliteJournal]:
        with hold_lock(self._folder / "locks" / "journal.lock"):
            stamp = self._read_stamp()
            if not self._path.exists():
                self._require_never_made(stamp)
                self._create()
            with self._opened(stamp) as journal:
                if stamp is None or stamp.file != self._file_status():
                    journal.transact(_verify, write=False)
                self._old.delete()
                # Or a power cut could take back a transaction that the stamp vouches for.
                journal.execute("PRAGMA synchronous = EXTRA")
                yield journal
                version = tables.version_of(journal)
            text = f"{version.id} {version.serial} {self._file_status()}\n"
            replace_file(self._stamp, text.encode(), temporary=self._stamp.with_suffix(".tmp"))

    @contextmanager
    def _opened(self, stamp: JournalStamp | None) -> Iterator[SqliteJournal]:
        journal = SqliteJournal(f"{self._path.as_uri()}?mode=rw", patience=_BUSY_WAIT)
        try:
            if (found := journal.rows("PRAGMA user_version")[0][0]) > _FORMAT:
                raise UnsupportedFormat(f"{self._path} has format {found}; upgrade coldsnap")
            version = tables.version_of(journal)
            if stamp and (version.id != stamp.id or version.serial < stamp.serial):
                raise self._refusal("is older than the memory beside it", self._stamp)
            yield journal
        finally:
            journal.close()

    def _create(self) -> None:
        """Whole or not at all, and with all that earlier releases have stored."""
        self._old.view()  # So that a damaged review is reported before anything has changed.
        self._old.shut_out_writers()
        temporary = self._path.with_suffix(".tmp")
        for leftover in temporary, Path(f"{self._path}-journal"):
            remove_file(leftover)
        make_folders(self._folder)
        create_file(temporary, self._old.view().as_file(_FORMAT))
        patiently(os.rename, temporary, self._path)
        sync(self._folder)

    def _require_never_made(self, stamp: JournalStamp | None) -> None:
        if stamp or (self._ledger.exists() and not self._old.exists()):
            raise self._refusal("is missing", self._stamp, self._ledger)

    @property
    def _ledger(self) -> Path:
        """Only a commit that the journal knew of has left something here."""
        return self._folder / "landed-v1"

    def _read_stamp(self) -> JournalStamp | None:
        try:
            found = _STAMP.fullmatch(read_file(self._stamp))
        except (FileNotFoundError, NotADirectoryError):
            return None
        if not found:
            raise self._refusal("has a stamp that cannot be read", self._stamp)
        return JournalStamp(found[1].decode(), int(found[2]), found[3].decode("latin-1"))

    def _file_status(self) -> str:
        status = self._path.stat()
        return f"{status.st_size}:{status.st_mtime_ns}"

    def _refusal(self, fault: str, *to_delete: Path) -> JournalDamaged:
        paths = " and ".join(str(path) for path in to_delete if path.exists())
        return JournalDamaged(
            f"the journal {self._path} {fault}. {tables.CONSEQUENCE}. Put back its latest copy, "
            f"or the whole of {self._folder.parent} from one backup. To go on without what it has "
            f"lost, and have those turns sent again even if forgotten, delete {paths}"
        )

    async def _run(
        self,
        verb: str,
        work: Callable[[], Result],
        *,
        timeout: float | None = _BUSY_TIMEOUT,  # noqa: ASYNC109 - it bounds only the wait.
    ) -> Result:
        began = anyio.current_time()

        async def attempt() -> Result:
            try:
                return await run_blocking(partial(self._with_own_errors, verb, work))
            except Busy:
                if timeout is None or anyio.current_time() - began < timeout:
                    raise
            raise BackendError(f"the journal {self._path} stayed locked for {timeout:g} s")

        return await retry_while_busy(attempt, longest_pause=0.05)

    def _with_own_errors(self, verb: str, work: Callable[[], Result]) -> Result:
        everything = self._path, self._stamp, self._ledger
        try:
            return work()
        except tables.RowsDamaged as error:
            raise self._refusal(f"is damaged ({error.fault})", *everything) from error
        except (sqlite3.Error, OSError) as error:
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                raise Busy from None
            if code in _DAMAGE:
                raise self._refusal(f"is damaged ({error})", *everything) from error
            kind = JournalDamaged if verb == "read" else BackendError
            raise kind(f"cannot {verb} the journal {self._path}: {error}") from error


def _verify(sql: Transaction) -> None:
    if (found := sql.rows("PRAGMA integrity_check(1)")[0][0]) != "ok":
        raise tables.RowsDamaged(" ".join(found.split()))
    tables.verify(sql)
