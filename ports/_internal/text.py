"""Rules for text that several layers share."""

import re

_SURROGATE = re.compile("[\ud800-\udfff]")
# Terminal controls other than tab and LF, and the marks that reorder text.
_CONTROLS = "\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
# Among other fields, a line must not break or change direction, and must be encodable.
UNPRINTABLE = re.compile(f"[{_CONTROLS}\t\n\u2028\u2029\u061c\u200e\u200f\ud800-\udfff]")
# Tag characters hide text from a person, while a model still reads it.
_INVISIBLE = re.compile(f"[{_CONTROLS}\U000e0000-\U000e007f]")
PRIVATE_TAG = re.compile(r"(?i:</?private(?:\s[^<>]*+)?>)")


def printable(text: str) -> str:
    """One line that shows as it is: anything else is written as an escape."""
    return UNPRINTABLE.sub(_escape, text)


def visible(text: str) -> str:
    """Many lines, with each control character but LF and tab written as an escape."""
    return _INVISIBLE.sub(_escape, text.replace("\r\n", "\n"))


def _escape(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]


def well_formed(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot carry, with U+FFFD."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)


def end_with_one_newline(text: str) -> str:
    """Drop trailing line breaks and add one LF. Inner CRs stay."""
    return text.rstrip("\r\n") + "\n"


def shared_start(first: str, second: str) -> int:
    """How many characters both begin with. Python 3.15 deprecates `os.path.commonprefix`."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((at for at, (one, other) in pairs if one != other), min(len(first), len(second)))


def length_prefix(data: bytes) -> bytes:
    """The 4-byte big-endian length that keeps hashed fields from running together."""
    return len(data).to_bytes(4, "big")
