"""A review's head as both stores keep it. A change to the public model must not change this."""

from collections.abc import Mapping
from operator import is_
from typing import Any

import msgspec

from coldsnap.ports.errors import UnsupportedFormat
from coldsnap.ports.results import ReceiptSummary
from coldsnap.ports.reviews import ReviewHead, summarize


class _StoredHead(msgspec.Struct, forbid_unknown_fields=True):
    """The names and their order are the stored format."""

    review_id: str
    session_id: str
    source_revision: str
    workspace_id: str
    state: str | None
    attempt: int
    unfinished: bool
    updated_at: int
    completed_at: int | None


def dump_head(head: ReviewHead) -> dict[str, Any]:
    return {name: getattr(head, name) for name in _StoredHead.__struct_fields__}


def load_head(stored: object, subject: str) -> dict[str, Any]:
    """The fields for a `ReviewHead`, from decoded JSON. Raises ValueError if it is damaged.

    Any object that we cannot understand is UnsupportedFormat: it may be another release's receipt.
    """
    if not isinstance(stored, dict):
        raise ValueError("its head is not a JSON object")
    try:
        return msgspec.structs.asdict(msgspec.convert(stored, _StoredHead, strict=False))
    except msgspec.ValidationError as error:
        raise UnsupportedFormat(
            f"{subject} has a form that this release does not know; upgrade coldsnap"
        ) from error


class Summaries:
    """`summarize`, done again only for the Sessions whose heads or revision have changed.

    It is quick if an unchanged head is the same object as before. Threads may share it.
    """

    def __init__(self) -> None:
        self._last: tuple[list[ReviewHead], dict[str, str], dict[str, ReceiptSummary]]
        self._last = ([], {}, {})

    def of(
        self, heads: list[ReviewHead], revisions: Mapping[str, str]
    ) -> dict[str, ReceiptSummary]:
        old_heads, old_revisions, old_receipts = self._last
        revisions, changed = dict(revisions), set[str]()
        if revisions != old_revisions:
            changed.update(key for key, _ in revisions.items() ^ old_revisions.items())
        if len(heads) != len(old_heads) or not all(map(is_, heads, old_heads)):
            old, new = ({id(head): head for head in each} for each in (old_heads, heads))
            changed.update((old.get(key) or new[key]).session_id for key in old.keys() ^ new.keys())
        receipts = old_receipts
        if changed:
            receipts = {key: value for key, value in receipts.items() if key not in changed}
            receipts |= summarize((head for head in heads if head.session_id in changed), revisions)
        self._last = (heads, revisions, receipts)
        return dict(receipts)
