"""The folder of review files that releases 0.1 and 0.2 kept. All of it blocks.

Upgrading puts a plain file in its place, at which those releases fail before they ask a model or
write anything. The folder waits under another name until the journal is on disk, so after a kill
at any point one of the two is whole.
"""

import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from anyio.from_thread import check_cancelled

from coldsnap.journal.sqlite import SqliteJournal
from coldsnap.journal.tables import CONSEQUENCE
from coldsnap.ports.errors import JournalDamaged
from coldsnap.runtime.backoff import Busy
from coldsnap.system.files import create_file, open_regular, patiently, remove_file, sync
from coldsnap.system.stamps import Stamp, stamp_of, statuses_in

_NOTICE = b"Reviews are in journal.sqlite. This file keeps coldsnap 0.2 and older out.\n"


class OldReviews:
    def __init__(self, folder: Path) -> None:
        self._in_use = folder / "reviews"
        self._retired = folder / "reviews.old"
        self._view: tuple[dict[str, Stamp], SqliteJournal] | None = None

    def exists(self) -> bool:
        return self._in_use.is_dir() or self._retired.is_dir()

    def view(self) -> SqliteJournal:
        """A journal in memory that holds them. Raises Busy if they change meanwhile."""
        stamps = self._stamps()
        if (known := self._view) is None or known[0] != stamps:
            known = stamps, SqliteJournal.in_memory()
            try:
                if stamps:
                    _import(known[1], list(stamps))
            except (FileNotFoundError, NotADirectoryError):
                raise Busy from None
            self._view = known
        return known[1]

    def shut_out_writers(self) -> None:
        from coldsnap.system.exchange import NO_EXCHANGE, exchange

        if self._in_use.is_dir() and not self._retired.is_dir():
            remove_file(self._retired)
            create_file(self._retired, _NOTICE)
            try:  # With no moment between, in which a running 0.2 would find no reviews.
                exchange(self._in_use, self._retired)
            except OSError as error:
                if error.errno not in NO_EXCHANGE:  # Then 0.2 cannot commit here either.
                    raise
                remove_file(self._retired)
                patiently(os.rename, self._in_use, self._retired)
        if not self._in_use.is_file():
            self.require_unused()
            shutil.rmtree(self._in_use, ignore_errors=True)
            create_file(self._in_use, _NOTICE)
        sync(self._in_use.parent)

    def delete(self) -> None:
        """Once the journal holds them, so that no copy is left that forgetting would miss."""
        if self._retired.is_dir():
            shutil.rmtree(self._retired)
        if not self._in_use.is_file():
            self.require_unused()
            self.shut_out_writers()
            shutil.rmtree(self._retired, ignore_errors=True)
        self._view = None

    def require_unused(self) -> None:
        if any(self._in_use.glob("*.jsonl")):
            raise JournalDamaged(
                f"{self._in_use} holds reviews of an earlier release, beside the journal that "
                f"took their place. {CONSEQUENCE}. Stop that release, and delete the folder"
            )

    def _stamps(self) -> dict[str, Stamp]:
        folder = self._retired if self._retired.is_dir() else self._in_use
        if not folder.is_dir():
            if self._retired.is_dir():
                raise Busy
            return {}
        try:
            files = statuses_in(folder, lambda name: name.endswith(".jsonl"))
            return {str(folder / name): stamp_of(status) for name, status in files.items()}
        except (FileNotFoundError, NotADirectoryError):
            raise Busy from None


def _import(journal: SqliteJournal, paths: list[str]) -> None:
    from coldsnap.journal.old_formats import OldDocument, import_documents, reading

    def documents() -> Iterator[OldDocument]:
        for path in paths:
            check_cancelled()
            with open_regular(path) as file, reading(path):
                head, document = file.read().strip().splitlines()  # Git may have added a CR.
                review_id = json.loads(head)["review"]["review_id"]
            yield OldDocument(review_id, document, path)

    journal.transact(lambda sql: import_documents(sql, documents()), write=True)
