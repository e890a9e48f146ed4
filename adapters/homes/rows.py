"""Logs of JSON rows in another program's vocabulary."""

import re
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any, Generic, TypeVar

import msgspec

from coldsnap.adapters.homes.lines import Lines
from coldsnap.ports import CorruptSession, Limits
from coldsnap.ports._internal import jsontext
from coldsnap.ports._internal.dates import to_time
from coldsnap.ports.limits import limit_exceeded

Row = dict[str, Any]
Fields = TypeVar("Fields", bound=msgspec.Struct)

UUID = "[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}"

_HUMAN = re.compile("user|human", re.IGNORECASE)
_LONG = 1 << 20
_START_OF_STRING = re.compile(rb'"(?:[^"\\]|\\u....|\\[^u]){0,1000}')
_raw_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode
_raw_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


def row_of(line: bytes) -> Row | None:
    """None if the line is not a JSON object."""
    try:
        row = jsontext.decode(line.removeprefix(BOM_UTF8))
    except (ValueError, RecursionError):
        return None
    return row if isinstance(row, dict) else None


def may_be_torn(text: bytes) -> bool:
    """Whether text that no newline ends can be a row that is still being written."""
    return text[:1] in b"{" and b"\r" not in text.rstrip()


class Picker(Generic[Fields]):
    """Takes a few fields from a line, much faster than the whole row can be built."""

    def __init__(self, fields: type[Fields]) -> None:
        self._fields = fields
        self._decode = msgspec.json.Decoder(fields).decode

    def pick(self, line: bytes) -> Fields | None:
        try:
            return self._decode(line)
        except (msgspec.DecodeError, ValueError, RecursionError):
            with suppress(msgspec.ValidationError):
                return msgspec.convert(row_of(line), self._fields)
        return None


class JsonRows:
    """A log's rows. Agents resume past a line that is not one, and so does this.

    Args:
        said: Where the texts of the conversation lie, such as `/message/content`. Any other text
            of over a megabyte, a tool's output or an image, is cut short without being built.
    """

    def __init__(self, lines: Lines, limits: Limits, said: Collection[str] = ()) -> None:
        self._said = said
        self._broken = self._first_broken = 0
        self._lines = lines
        self._limits = limits

    def __iter__(self) -> Iterator[Row]:
        number = 0
        for batch in self._lines:
            batch.reverse()
            while batch:
                number += 1
                blank = not batch[-1] or batch[-1].isspace()
                # Taken out, so that a long line is freed before its row is used.
                if (row := self._row(batch.pop())) is not None:
                    yield row
                    del row
                elif not blank:
                    self._broken += 1
                    self._first_broken = self._first_broken or number
        if (row := self._row(self._lines.unfinished)) is not None:  # Or else a torn write.
            yield row

    def _row(self, line: bytes) -> Row | None:
        if jsontext.nests_deeper(line, self._limits.max_depth):
            raise limit_exceeded(self._limits, "max_depth", "a line")
        if len(line) > _LONG and line.startswith(b"{"):
            with suppress(msgspec.DecodeError, ValueError, RecursionError):
                return members(self._abridged(memoryview(line), ""))
        return row_of(line)

    def _abridged(self, text: memoryview, path: str) -> object:
        if len(text) > _LONG:
            if text[0] == ord("{"):
                pairs = _raw_members(text).items()
                return {key: self._abridged(memoryview(raw), f"{path}/{key}") for key, raw in pairs}
            if text[0] == ord("["):
                return [self._abridged(memoryview(raw), path) for raw in _raw_items(text)]
            if path not in self._said and (start := _START_OF_STRING.match(text)):
                return jsontext.decode(start[0] + b'"')
        return jsontext.decode(text)

    def damage(self) -> CorruptSession | None:
        """Afterwards: what was passed over."""
        if not self._broken:
            return None
        more = f", as are {self._broken - 1:,} more" if self._broken > 1 else ""
        return CorruptSession(f"line {self._first_broken} is not JSON and is passed over{more}")


def string(value: object) -> str:
    return value if isinstance(value, str) else ""


def members(value: object) -> Row:
    return value if isinstance(value, dict) else {}


def objects(value: object) -> list[Row]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def time_of(timestamp: object) -> int | None:
    try:
        return to_time(string(timestamp))
    except (ValueError, OverflowError):
        return None


@lru_cache(maxsize=256)
def release_of(version: object) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", str(version))[:3]))


def looks_human(value: object, depth: int = 4) -> bool:
    """Whether a row of an unknown kind names a user as its author."""
    return depth > 0 and any(
        _HUMAN.search(member) and key in ("type", "role", "kind", "author", "speaker")
        if isinstance(member, str)
        else looks_human(member, depth - 1)
        for key, member in members(value).items()
    )
