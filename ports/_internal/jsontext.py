"""JSON as logs really hold it: lone surrogates, invalid UTF-8 and any depth."""

import json
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any, NoReturn

import msgspec

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEP = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_SLICE = 1 << 16


def _as_dict(value: object) -> dict[Any, Any]:
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} is not JSON")


def _reject_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


def _integer(digits: str) -> int | float:
    try:
        return int(digits)
    except ValueError:  # Too many digits for Python; JavaScript reads it as a float too.
        return float(digits)


_DECODER = json.JSONDecoder(parse_constant=_reject_constant, parse_int=_integer)
# Not msgspec: it would quietly turn NaN into null and a set or a date into something else.
_ENCODER = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_as_dict
)


def encode(value: object) -> bytes:
    """One line of JSON. Raises TypeError or ValueError for what JSON cannot hold."""
    return _ENCODER.encode(value).encode("utf-8", "backslashreplace")


def decode(text: bytes | memoryview) -> Any:
    """Lone surrogates are kept, and invalid UTF-8 reads as U+FFFD. Raises ValueError."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, ValueError):
        return _DECODER.decode(str(text, "utf-8", "replace"))


def nests_deeper(text: bytes, levels: int) -> bool:
    """Whether arrays and objects nest past `levels`, in linear time and without recursion."""
    # Each level takes two bytes. A shorter text that only opens them is not JSON anyway.
    if len(text) <= 2 * levels or text.count(b"{") + text.count(b"[") <= levels:
        return False
    depth, in_string, carried = 0, False, b""
    for start in range(0, len(text), _SLICE):
        piece = (carried + text[start : start + _SLICE]).replace(b"\\\\", b"")
        carried = b"\\" if piece.endswith(b"\\") else b""
        runs = piece.replace(b'\\"', b"").translate(None, _NOT_STRUCTURE).split(b'"')
        brackets = b"".join(runs[in_string::2])
        depths = list(accumulate(map(_STEP.__getitem__, brackets), initial=depth))
        if max(depths) > levels:
            return True
        depth, in_string = depths[-1], in_string ^ (len(runs) % 2 == 0)
    return False


def first_too_deep(lines: Sequence[bytes], levels: int) -> int | None:
    """The index of the first line that nests past `levels`."""
    shortest = 2 * levels
    # replace() finds a byte with memchr, so it counts quicker than count(). But it makes copies.
    suspects = (
        line
        for line in lines
        if (size := len(line)) > shortest
        if size > _SLICE or size - len(line.replace(b"[", b"{").replace(b"{", b"")) > levels
    )
    return next((lines.index(line) for line in suspects if nests_deeper(line, levels)), None)
