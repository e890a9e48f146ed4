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
from contextlib import asynccontextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import TypeVar

import anyio
from anyio.from_thread import check_cancelled

from coldsnap.adapters._files import open_regular
from coldsnap.adapters.markdown.durable import replace_file
from coldsnap.adapters.markdown.locking import FileLock
from coldsnap.ports.errors import BackendError, UnsupportedFormat
from coldsnap.ports.problems import Problem
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import ReviewHead, StoredReview, summarize
from coldsnap.ports.threads import run_blocking

Result = TypeVar("Result")
Entry = TypeVar("Entry", bound=ReviewHead)

_FORMAT = 1
_SUFFIX = ".jsonl"
_PLAIN = re.compile(r"[a-z0-9-]{1,80}")
_MAX_HEAD_BYTES = 4 << 20
_UNREADABLE = (OSError, ValueError, LookupError, TypeError, RecursionError)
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


def _read(folder: Path, name: str, kind: type[Entry]) -> Entry:
    """Raises UnsupportedFormat, or one of `_UNREADABLE`."""
    path = os.path.join(folder, name)
    with open_regular(path) as file:
        start = file.read(1024)
        if b"\n" not in start:
            start += file.read(_MAX_HEAD_BYTES)
        line, _, rest = start.partition(b"\n")
        fields = json.loads(line)
        if fields["format"] > _FORMAT:
            raise UnsupportedFormat(f"{path} was written by a newer coldsnap")
        if os.fstat(file.fileno()).st_size != len(line) + fields["bytes"] + 2:
            raise ValueError("it has been cut short or edited")
        document = {"document": (rest + file.read())[:-1].decode()} if kind is StoredReview else {}
    entry = kind.model_validate({**fields["review"], **document})
    if _name(entry) != name:
        raise ValueError("its name is not that of the review in it")
    return entry


class MarkdownReviews:
    """A `ReviewStore` for the memory in `root`. Only `put` and `lock` create anything."""

    def __init__(self, root: str | os.PathLike[str]) -> None:
        self._folder = Path(os.path.expanduser(root)).absolute() / "coldsnap" / "reviews"
        self._markers = self._folder / "unfinished"

    async def put(self, review: StoredReview) -> None:
        await self._run("write", lambda: self._put(review))

    def _put(self, review: StoredReview) -> None:
        name, document = _name(review), review.document.encode()
        fields = {field: getattr(review, field) for field in ReviewHead.model_fields}
        head = json.dumps({"format": _FORMAT, "bytes": len(document), "review": fields})
        if review.unfinished:
            replace_file(self._markers / name, b"", temporary=self._markers / f"{name}.tmp")
        replace_file(self._folder / name, b"%s\n%s\n" % (head.encode(), document))
        if not review.unfinished:
            (self._markers / name).unlink(missing_ok=True)

    async def get(self, review_id: str) -> StoredReview | None:
        prefix = f"{_stem(review_id)}."
        found = await self._select(lambda name: name.startswith(prefix), strict=True)
        return next((review for review in found if review.review_id == review_id), None)

    async def find(
        self, workspace_id: str, session_id: str | None = None
    ) -> Sequence[StoredReview]:
        infix = f".{_digest(workspace_id)}.{'' if session_id is None else _digest(session_id)}"
        # To pass over a Session's own reviews would be to overwrite them, and to pay again.
        found = await self._select(lambda name: infix in name, strict=session_id is not None)
        return [
            review
            for review in found
            if review.workspace_id == workspace_id and session_id in (None, review.session_id)
        ]

    async def unfinished(self) -> Sequence[StoredReview]:
        def work() -> list[StoredReview]:
            marked = self._each(_names(self._markers), StoredReview)
            return [review for review in marked if review.unfinished]

        return await self._run("read", work)

    async def latest_receipts(self, revisions: Mapping[str, str]) -> Mapping[str, ReceiptSummary]:
        return await self._run(
            "read", lambda: summarize(self._each(_names(self._folder), ReviewHead), revisions)
        )

    @asynccontextmanager
    async def lock(self, name: str) -> AsyncIterator[None]:
        if not _PLAIN.fullmatch(name):
            raise ValueError(f"{name!r} is not a lock's name")
        path = self._folder / "locks" / name
        lock, pause = FileLock(path), 0.002
        try:
            while not await self._run("lock", lock.try_acquire):
                await anyio.sleep(pause)
                pause = min(pause * 2, 0.1)
            try:
                yield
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
                review = _read(self._folder, name, StoredReview)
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

    async def _select(self, wanted: Callable[[str], bool], *, strict: bool) -> list[StoredReview]:
        def work() -> list[StoredReview]:
            return list(self._each(filter(wanted, _names(self._folder)), StoredReview, strict))

        return await self._run("read", work)

    def _each(
        self, names: Iterable[str], kind: type[Entry], strict: bool = False
    ) -> Iterator[Entry]:
        """Passes over damaged files; unless `strict`, also over newer and forbidden ones."""
        fatal = _PASSING + _OUT_OF_REACH if strict else _PASSING
        for position, name in enumerate(names):
            if position % 256 == 0:
                check_cancelled()
            try:
                yield _read(self._folder, name, kind)
            except UnsupportedFormat:
                if strict:
                    raise
            except _UNREADABLE as error:
                # A review that is fine, but out of reach for now, must not read as absent.
                if isinstance(error, OSError) and error.errno in fatal:
                    raise

    async def _run(self, verb: str, work: Callable[[], Result]) -> Result:
        try:
            return await run_blocking(work)
        except OSError as error:
            raise BackendError(f"cannot {verb} the reviews in {self._folder}: {error}") from error
