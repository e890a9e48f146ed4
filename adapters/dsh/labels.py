"""Titles and archive flags, from the files in which DSH caches them.

They decide nothing, so one that cannot be read is simply absent.
"""

import os
import re
from typing import Any

import msgspec

from coldsnap.adapters._files import open_regular
from coldsnap.adapters.dsh.layout import revision_of
from coldsnap.ports import Limits, jsontext
from coldsnap.ports.text import well_formed

_CACHEABLE_ID = re.compile(r"[A-Za-z0-9_-]+")
_FIRST_READ = 32 << 10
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
        self._archived: tuple[str | None, frozenset[str]] = (None, frozenset())

    def title_path(self, session_id: str) -> str | None:
        if self._storages and _CACHEABLE_ID.fullmatch(session_id):
            return f"{self._storages}/session_projcache/sessions/{session_id}.json"
        return None

    def title(self, path: str) -> str | None:
        text = _read(path)
        try:
            return _decode_title_file(text).record.rows.title.val
        except (msgspec.DecodeError, ValueError, RecursionError):
            title = self._dig(text, "record", "rows", "title", "val")
            return well_formed(title) if isinstance(title, str) else None

    def archived_ids(self) -> frozenset[str]:
        if not self._storages:
            return frozenset()
        path = f"{self._storages}/workspace.json"
        known_revision, ids = self._archived
        if (revision := file_revision(path)) != known_revision:
            listed = self._dig(_read(path), "global", "archivedSessionIds")
            listed = listed if isinstance(listed, list) else []
            ids = frozenset(entry for entry in listed if isinstance(entry, str))
            self._archived = (revision, ids)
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


def file_revision(path: str) -> str | None:
    try:
        return revision_of(os.stat(path))
    except OSError:
        return None


def _read(path: str) -> bytes:
    try:
        with open_regular(path) as file:
            text = file.read(_FIRST_READ)
            return text + file.read(_MAX_BYTES) if len(text) == _FIRST_READ else text
    except OSError:
        return b""
