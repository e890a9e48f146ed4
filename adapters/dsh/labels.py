"""Titles and archive flags, from the files in which DSH caches them.

They decide nothing, so one that cannot be read is simply absent.
"""

import os
import re
from typing import Any

import msgspec

from coldsnap.ports import Limits
from coldsnap.ports._internal import jsontext
from coldsnap.ports._internal.text import well_formed
from coldsnap.system.files import read_start
from coldsnap.system.stamps import Stamp, file_stamp, stamp_of

_CACHEABLE_ID = re.compile(r"[A-Za-z0-9_-]+")
_MAX_BYTES = 16 << 20


class _Cell(msgspec.Struct, gc=False):
    val: str | None


class _Rows(msgspec.Struct, gc=False):
    title: _Cell


class _Record(msgspec.Struct, gc=False):
    rows: _Rows


class _TitleFile(msgspec.Struct, gc=False):
    record: _Record


_decode_title_file = msgspec.json.Decoder(_TitleFile).decode


class Labels:
    def __init__(self, home: str | None, limits: Limits) -> None:
        self._storages = home and os.path.join(home, "storages")
        self._limits = limits
        self._archived: tuple[Stamp | None, frozenset[str]] = (None, frozenset())

    def title_path(self, session_id: str) -> str | None:
        if self._storages and _CACHEABLE_ID.fullmatch(session_id):
            return f"{self._storages}/session_projcache/sessions/{session_id}.json"
        return None

    def title(self, path: str) -> tuple[Stamp | None, str | None]:
        """The title, and the stamp of the file that it was read from."""
        stamp, text = _read(path)
        try:
            return stamp, _decode_title_file(text).record.rows.title.val if text else None
        except (msgspec.DecodeError, ValueError, RecursionError):
            title = self._dig(text, "record", "rows", "title", "val")
            return stamp, well_formed(title) if isinstance(title, str) else None

    def archived_ids(self) -> frozenset[str]:
        if not self._storages:
            return frozenset()
        path = f"{self._storages}/workspace.json"
        known, ids = self._archived
        if file_stamp(path) != known:
            stamp, text = _read(path)
            listed = self._dig(text, "global", "archivedSessionIds")
            listed = listed if isinstance(listed, list) else []
            ids = frozenset(entry for entry in listed if isinstance(entry, str))
            self._archived = (stamp, ids)
        return ids

    def _dig(self, text: bytes, *keys: str) -> Any:
        if jsontext.nests_deeper(text, self._limits.max_depth):
            return None
        try:
            value = jsontext.decode(text.removeprefix(b"\xef\xbb\xbf"))
        except (ValueError, RecursionError):
            return None
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        return value


def _read(path: str) -> tuple[Stamp | None, bytes]:
    try:
        status = os.stat(path)
        return stamp_of(status), read_start(path, status, min(status.st_size, _MAX_BYTES))
    except OSError:
        return None, b""
