"""The ReviewStore beside Markdown memory, in `<root>/coldsnap/reviews/`.

A review is one file of two lines: a head that a listing can read alone, then the document. Its
name ends in digests of its Workspace and Session ids, so a search opens no other file. An empty
file of the same name in `unfinished/` says that the review may be unfinished.
"""

import errno
import json
import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

from anyio.from_thread import check_cancelled

from coldsnap.adapters._review_head import Summaries, dump_head, load_head
from coldsnap.ports.errors import BackendError, UnsupportedFormat
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import ReviewHead, StoredReview
from coldsnap.ports.sources import Problem
from coldsnap.runtime.backoff import Busy, retry_while_busy
from coldsnap.runtime.threads import run_blocking
from coldsnap.system.file_lock import FileLock
from coldsnap.system.files import open_regular, remove_file, save_file
from coldsnap.system.lock_table import is_local
from coldsnap.system.stamps import FolderCache, StampCache

Result = TypeVar("Result")
Entry = TypeVar("Entry", bound=ReviewHead)

_FORMAT = 1
_SUFFIX = ".jsonl"
_PLAIN = re.compile(r"[a-z0-9-]{1,80}")
_MAX_HEAD_BYTES = 4 << 20
_NAMES_KEPT = 4096
_DAMAGED = (ValueError, LookupError, TypeError, RecursionError)
_UNREADABLE = (OSError, *_DAMAGED)
_PASSING = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ESTALE)
_OUT_OF_REACH = (errno.EACCES, errno.EPERM, errno.EIO)


def _digest(text: str) -> str:
    return sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:16]


def _stem(review_id: str) -> str:
    return review_id if _PLAIN.fullmatch(review_id) else _digest(review_id)


def _name(head: ReviewHead) -> str:
    return (
        f"{_stem(head.review_id)}.{_digest(head.workspace_id)}.{_digest(head.session_id)}{_SUFFIX}"
    )


def _names(folder: Path) -> list[str]:
    try:
        return [name for name in os.listdir(folder) if name.endswith(_SUFFIX)]
    except (FileNotFoundError, NotADirectoryError):
        return []


def _listing(folder: str) -> str:
    """The names as one text, each between slashes, which is far quicker to search than a list."""
    return f"/{'/'.join(os.listdir(folder))}/"


def _containing(listing: str, part: str) -> Iterator[str]:
    end = 0
    while (at := listing.find(part, end)) >= 0:
        start, end = listing.rfind("/", 0, at + 1) + 1, listing.find("/", at + 1)
        if listing.endswith(_SUFFIX, start, end):
            yield listing[start:end]


def _read(path: str, kind: type[Entry]) -> Entry:
    """Raises UnsupportedFormat, or one of `_UNREADABLE`."""
    with open_regular(path) as file:
        start = file.read(1024)
        if b"\n" not in start:
            start += file.read(_MAX_HEAD_BYTES)
        line, _, rest = start.partition(b"\n")
        fields = json.loads(line)
        if fields["format"] != _FORMAT:
            raise UnsupportedFormat(f"{path} was written by a newer coldsnap")
        if os.fstat(file.fileno()).st_size != len(line) + fields["bytes"] + 2:
            raise ValueError("it has been cut short or edited")
        document = {"document": (rest + file.read())[:-1].decode()} if kind is StoredReview else {}
    entry = kind.model_validate(load_head(fields["review"], path) | document)
    if _name(entry) != os.path.basename(path):
        raise ValueError("its name is not that of the review in it")
    return entry


def _review_at(path: str) -> StoredReview:
    return _read(path, StoredReview)


def _may_be_of(temporary: Path, workspace_id: str) -> bool:
    """Whether a file that a `put` left behind is of this Workspace, or too short to tell."""
    try:
        with open_regular(temporary) as file:
            line = file.read(_MAX_HEAD_BYTES).partition(b"\n")[0]
        return bool(json.loads(line)["review"]["workspace_id"] == workspace_id)
    except FileNotFoundError:
        return False
    except _DAMAGED:
        return True


class MarkdownReviews:
    """A `ReviewStore` for the memory in `root`. Only `put` and `lock` create anything."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._folder = Path(os.path.expanduser(root)).absolute() / "coldsnap" / "reviews"
        self._markers = self._folder / "unfinished"
        self._known_heads = StampCache(lambda path, _: _read(path, ReviewHead))
        self._summaries = Summaries()
        self._names_by_id: dict[str, str] = {}

    async def put(self, review: StoredReview) -> None:
        await self._run("write", lambda: self._put(review))

    def _put(self, review: StoredReview) -> None:
        name, document = _name(review), review.document.encode()
        head = json.dumps({"format": _FORMAT, "bytes": len(document), "review": dump_head(review)})
        if review.unfinished:
            save_file(self._markers / name, b"", temporary=self._markers / f"{name}.tmp")
        content = b"%s\n%s\n" % (head.encode(), document)
        try:
            save_file(self._folder / name, content)
        except FileNotFoundError as error:
            if error.filename2 is None:
                raise
            raise Busy from None  # `scrub_reviews` took the temporary file for a leftover.
        self._remember(review.review_id, name)
        if not review.unfinished:
            (self._markers / name).unlink(missing_ok=True)

    async def get(self, review_id: str) -> StoredReview | None:
        def work() -> StoredReview | None:
            # A review keeps its name, so one that was seen before is opened without a listing.
            if name := self._names_by_id.get(review_id):
                for review in self._each([name], _review_at, strict=True):
                    return review
            for review in self._each(self._named(f"/{_stem(review_id)}."), _review_at, strict=True):
                if review.review_id == review_id:
                    self._remember(review_id, _name(review))
                    return review
            return None

        return await self._run("read", work)

    async def find(
        self, workspace_id: str, session_id: str | None = None
    ) -> Sequence[StoredReview]:
        infix = f".{_digest(workspace_id)}.{'' if session_id is None else _digest(session_id)}"
        # To pass over a Session's own reviews would be to overwrite them, and to pay again.
        found = await self._select(infix, strict=session_id is not None)
        return [
            review
            for review in found
            if review.workspace_id == workspace_id and session_id in (None, review.session_id)
        ]

    async def of_session(self, session_id: str) -> Sequence[StoredReview]:
        ending = f".{_digest(session_id)}{_SUFFIX}"
        found = await self._select(ending, strict=True)
        return [review for review in found if review.session_id == session_id]

    async def delete(self, review_id: str) -> None:
        def work() -> None:
            prefix, known = f"{_stem(review_id)}.", self._names_by_id.pop(review_id, None)
            is_there = known is not None and (self._folder / known).exists()
            for name in [known] if known and is_there else self._named(f"/{prefix}"):
                remove_file(self._folder / name)
            for name in _names(self._markers):
                if name.startswith(prefix):
                    remove_file(self._markers / name)

        await self._run("write", work)

    async def unfinished(self) -> Sequence[StoredReview]:
        def work() -> list[StoredReview]:
            marked = self._each(_names(self._markers), _review_at)
            return [review for review in marked if review.unfinished]

        return await self._run("read", work)

    async def heads(self) -> Sequence[ReviewHead]:
        return await self._run("read", self._heads)

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        return await self._run("read", lambda: self._summaries.of(self._heads(), revisions))

    def _heads(self) -> list[ReviewHead]:
        names = [name for name in self._listed().split("/") if name.endswith(_SUFFIX)]
        heads = list(self._each(names, self._known_heads.get))
        if len(self._known_heads) > len(heads):
            self._known_heads.keep_only(f"{self._folder}{os.sep}{name}" for name in names)
        return heads

    async def scrub_reviews(self, workspace_id: str) -> Sequence[str]:
        """Delete a Workspace's damaged reviews and what killed writers left. Gives their paths."""

        def work() -> list[str]:
            temporaries = self._folder.glob(".coldsnap-*.tmp")
            doomed = [path for path in temporaries if _may_be_of(path, workspace_id)]
            for name in self._named(f".{_digest(workspace_id)}."):
                check_cancelled()
                try:
                    json.loads(_review_at(str(self._folder / name)).document)
                except FileNotFoundError:
                    pass
                except _DAMAGED:
                    doomed.append(self._folder / name)
            for path in doomed:
                remove_file(path)
                remove_file(self._markers / path.name)
            return list(map(str, doomed))

        return await self._run("scrub", work)

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        async with self._locked(name, wait=True):
            yield

    def try_lock(self, name: str) -> AbstractAsyncContextManager[bool]:
        return self._locked(name, wait=False)

    @asynccontextmanager
    async def _locked(self, name: str, *, wait: bool) -> AsyncIterator[bool]:
        if not _PLAIN.fullmatch(name):
            raise ValueError(f"{name!r} is not a lock's name")
        path = self._folder / "locks" / name
        lock = FileLock(path)
        try:
            if wait:
                await self._run("lock", lock.acquire)
            elif not await self._run("lock", lock.try_acquire):
                yield False
                return
            try:
                yield True
            finally:
                # Not in a thread: no cancellation may come between this and the release.
                with suppress(OSError):
                    path.unlink()
        finally:
            lock.release()

    async def problems(self) -> Sequence[Problem]:
        """Each review that is passed over, and each that is unfinished. Writes nothing."""
        return await self._run("check", lambda: list(self._problems()))

    def _problems(self) -> Iterator[Problem]:
        for name in sorted(_names(self._folder)):
            check_cancelled()
            path = str(self._folder / name)
            try:
                review = _review_at(path)
                json.loads(review.document)
            except UnsupportedFormat:
                yield Problem(
                    path=path, cause="a newer coldsnap wrote it", remedy="upgrade coldsnap"
                )
            except _UNREADABLE as error:
                yield Problem(
                    path=path,
                    cause=f"the review cannot be read: {error}",
                    remedy="restore it, or delete it and have its turns reviewed again",
                )
            else:
                if review.unfinished:
                    yield Problem(
                        path=path,
                        cause="a commit or undo is under way, or was interrupted",
                        remedy="the next `coldsnap consolidate --all` finishes it",
                    )

    async def _select(self, part: str, *, strict: bool) -> list[StoredReview]:
        return await self._run(
            "read", lambda: list(self._each(self._named(part), _review_at, strict=strict))
        )

    @cached_property
    def _listings(self) -> FolderCache[str]:
        return FolderCache(_listing, local=is_local(str(self._folder)))

    def _listed(self) -> str:
        try:
            return self._listings.get(str(self._folder))
        except (FileNotFoundError, NotADirectoryError):
            return "/"

    def _named(self, part: str) -> Iterator[str]:
        """The names that contain `part`, in which a leading slash stands for a name's start."""
        return _containing(self._listed(), part)

    def _remember(self, review_id: str, name: str) -> None:
        if len(self._names_by_id) >= _NAMES_KEPT:
            self._names_by_id.clear()
        self._names_by_id[review_id] = name

    def _each(
        self, names: Iterable[str], read: Callable[[str], Entry], *, strict: bool = False
    ) -> Iterator[Entry]:
        """Passes over damaged files; unless `strict`, also over newer and forbidden ones."""
        fatal = _PASSING + _OUT_OF_REACH if strict else _PASSING
        folder = f"{self._folder}{os.sep}"
        for position, name in enumerate(names):
            if position % 256 == 0:
                check_cancelled()
            try:
                yield read(folder + name)
            except UnsupportedFormat:
                if strict:
                    raise
            except _UNREADABLE as error:
                # A review that is fine, but out of reach for now, must not read as absent.
                if isinstance(error, OSError) and error.errno in fatal:
                    raise

    async def _run(self, verb: str, work: Callable[[], Result]) -> Result:
        try:
            return await retry_while_busy(lambda: run_blocking(work), longest_pause=0.1)
        except OSError as error:
            raise BackendError(f"cannot {verb} the reviews in {self._folder}: {error}") from error
